//! One probe for each request.

use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::http::{Request, Response};
use futures_util::future::BoxFuture;
use larder_core::read::{REQUEST_TRUST, in_request_for, observe};
use tower::{Layer, Service};

use crate::status;

/// Lets all the reads of a request share one probe.
///
/// They see every commit that returned before the request began, and its own. The request ends with the
/// response's head, so each read of a streamed body or a socket has its own probe again.
///
/// ```
/// # use axum::{Router, routing::get};
/// let app: Router = Router::new().route("/", get("Hello")).layer(larder::web::RequestLayer::new());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RequestLayer {
    trust: Duration,
    headers: bool,
}

impl RequestLayer {
    /// With the defaults. It serves every `Db` that the handlers use.
    pub fn new() -> Self {
        Self { trust: REQUEST_TRUST, headers: true }
    }

    /// For how long a request can miss a commit that returns elsewhere while it runs. Default: 250 ms.
    pub fn trust_for(self, trust: Duration) -> Self {
        Self { trust, ..self }
    }

    /// Whether responses get `Server-Timing`, and a `Cache-Status` that tells the farthest place that a read
    /// had to go. Default: true.
    pub fn status_headers(self, headers: bool) -> Self {
        Self { headers, ..self }
    }
}

impl Default for RequestLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for RequestLayer {
    type Service = RequestService<S>;

    fn layer(&self, inner: S) -> RequestService<S> {
        RequestService { inner, settings: *self }
    }
}

/// The service of a [`RequestLayer`].
#[derive(Clone, Debug)]
pub struct RequestService<S> {
    inner: S,
    settings: RequestLayer,
}

impl<S, In, Out> Service<Request<In>> for RequestService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send + 'static>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (RequestLayer { trust, headers }, began) = (self.settings, Instant::now());
        let handling = in_request_for(trust, self.inner.call(request));
        if !headers {
            return Box::pin(handling);
        }
        Box::pin(async move {
            let (response, observed) = observe(handling).await;
            let mut response = response?;
            if !status::is_added(response.headers()) {
                status::add(
                    response.headers_mut(),
                    observed.origin().map(status::of_origin),
                    began,
                );
            }
            Ok(response)
        })
    }
}
