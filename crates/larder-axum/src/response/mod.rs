//! Cached responses. A handler is a loader, so its response takes over the guards of its cached reads.

mod handler;
mod key;
mod rules;
mod stored;

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, Response};
use futures_util::future::BoxFuture;
use larder_core::{EarlyRefresh, Keyspace, Origin, Policy, observe};
use larder_sqlx::{Db, Dialect, Scope};
use parking_lot::Mutex;
use tower::{Layer, Service};

use self::handler::{Handled, Handler, HandlerSource};
use self::key::{Callers, Key, Varying};
use self::stored::{Conditions, Stored};
use crate::cause::Cause;
use crate::status;

/// Caches a route's responses, and answers without running its handler.
///
/// A response is invalidated with every cached read that the handler made, so it is never older than a commit
/// that has returned. The layer sees nothing else: not the clock, not a query on the bare pool, and no header
/// that `Vary` does not name. **Authorization goes outside it**, since nothing inside runs on a hit.
///
/// If the request's extensions hold a [`Scope`], the response is cached in that, and the handler may read through it.
///
/// It follows RFC 9111's rules for a shared cache, and `Cache-Status` says why a response was not cached.
/// Those that could be get an `ETag`, which is the same on all nodes.
///
/// ```
/// # use axum::{Router, extract::State, routing::get};
/// # use larder::{Db, web::ResponseCacheLayer};
/// # use larder_docs::*; run(async |db| {
/// let sku = async |State(db): State<Db<_>>| match db.repo::<Product>().get(1).await {
///     Ok(Some(product)) => Ok(product.sku.clone()),
///     _ => Err(axum::http::StatusCode::NOT_FOUND),
/// };
/// let cached = get(sku).layer(ResponseCacheLayer::new(&db, "sku_page"));
/// let app: Router = Router::new().route("/sku", cached).with_state(db);
/// # Ok(()) });
/// ```
#[must_use]
pub struct ResponseCacheLayer<DB: Dialect> {
    db: Arc<Db<DB>>,
    keyspace: Keyspace,
    callers: Callers,
    /// Shared by clones, since axum may apply a layer anew for each request.
    varying: Arc<Varying>,
    max_body_size: usize,
    headers: bool,
}

impl<DB: Dialect> ResponseCacheLayer<DB> {
    /// `name` stands for the route in statistics and metrics, and keeps its entries apart from those of other
    /// layers. For a TTL other than the cache's, pass [`db.with_policy(..)`](Db::with_policy).
    pub fn new(db: &Db<DB>, name: &'static str) -> Self {
        Self {
            db: Arc::new(db.clone()),
            keyspace: keyspace(name, ""),
            callers: Callers::Anonymous,
            varying: Arc::default(),
            max_body_size: 1 << 20,
            headers: true,
        }
    }

    /// Caches for each caller apart, also if the request has `Authorization` or `Cookie`.
    ///
    /// `identify` gives all that the response may depend on, such as the id of the user whom a layer further
    /// out has authenticated. If it gives `None`, the request is not cached.
    pub fn per_caller(
        self,
        identify: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { callers: Callers::Identified(Arc::new(identify)), ..self }
    }

    /// Like [`per_caller`](Self::per_caller), for responses that all callers in one [`Scope`] may share. A layer
    /// further out puts that in the request's extensions. A request without one is not cached.
    pub fn per_scope(self) -> Self {
        self.per_caller(|request| request.extensions.get::<Scope>().map(|_| String::new()))
    }

    /// Says that the response is the same for all callers, whatever their `Authorization` or `Cookie`.
    pub fn public(self) -> Self {
        Self { callers: Callers::All, ..self }
    }

    /// Keeps these responses apart from those of any other version. Give it your build's id, or a new release
    /// serves what the old one rendered until that is invalidated or expires.
    pub fn version(self, version: impl fmt::Display) -> Self {
        Self { keyspace: keyspace(self.keyspace.label(), &version.to_string()), ..self }
    }

    /// A body of more bytes than this is passed on uncached. Default: 1 MiB.
    pub fn max_body_size(self, max_body_size: usize) -> Self {
        Self { max_body_size, ..self }
    }

    /// Whether responses get `Cache-Status` and `Server-Timing`. Default: true.
    pub fn status_headers(self, headers: bool) -> Self {
        Self { headers, ..self }
    }

    fn key<In: HttpBody>(&self, request: Request<In>) -> (Request<In>, Result<Key, Cause>) {
        let (head, body) = request.into_parts();
        let key = rules::check_request(&head, body.size_hint().exact())
            .and_then(|()| Key::of(&head, &self.callers, &self.varying));
        (Request::from_parts(head, body), key)
    }

    /// The response, and its `Cache-Status`.
    async fn answer<S, In, Out>(
        &self,
        inner: &Mutex<S>,
        request: Request<In>,
    ) -> Result<(Response<Body>, Option<HeaderValue>), S::Error>
    where
        S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
            + Clone
            + Send
            + 'static,
        In: HttpBody + Send + 'static,
        Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (request, key) = self.key(request);
        let conditions = Conditions::of(request.headers());
        let scope = request.extensions().get::<Scope>().filter(|_| key.is_ok());
        let scoped = scope.map(|scope| Box::new(self.db.scoped(scope.clone())));
        // Made on demand, since a plain local hit needs none.
        let (mut request, mut handler) = (Some(request), None);
        let mut get_handler = || {
            let new = || Handler::new(inner.lock().clone(), request.take());
            handler.get_or_insert_with(new).clone()
        };
        let key = match &key {
            Ok(key) => key,
            Err(cause) => return Ok((get_handler().run_uncached().await?, self.count(*cause))),
        };
        let db = scoped.as_deref().unwrap_or(&self.db);
        let (found, observed) = observe(pin!(self.read(db, key, &mut get_handler))).await;
        let status = observed.origin().map(status::of_origin);
        if let Some(stored) = found.as_ref().filter(|_| observed.origin() < Some(Origin::Load)) {
            return Ok((conditions.apply(stored.to_response()), status));
        }
        let handler = get_handler();
        match handler.outcome() {
            Some(Handled { response, uncached }) => {
                let response = conditions.apply(response?);
                Ok((response, uncached.map_or(status, |cause| self.count(cause))))
            }
            None => Ok((handler.run_uncached().await?, self.count(Cause::UNAVAILABLE))),
        }
    }

    /// `None` if the response is not shared, or the cache has failed.
    async fn read<E: Send + 'static>(
        &self,
        db: &Db<DB>,
        key: &Key,
        handler: impl FnOnce() -> Handler<E>,
    ) -> Option<Arc<Stored>> {
        let source = || async {
            db.__check_models().await?;
            let (keyspace, varying) = (self.keyspace.clone(), self.varying.clone());
            Ok(HandlerSource::new(keyspace, handler(), key.clone(), varying, self.max_body_size))
        };
        let read = db.__read();
        let value = read.get_one(&self.keyspace, &key.text, source).await.ok()?;
        read.done();
        value?.downcast().ok()
    }

    fn count(&self, cause: Cause) -> Option<HeaderValue> {
        self.db.__engine().count_uncached(self.keyspace.label(), cause.words);
        status::of_cause(cause)
    }
}

fn keyspace(name: &'static str, version: &str) -> Keyspace {
    /// A handler must not run in the background, away from its request and the layers around it.
    static POLICY: Policy = Policy::new()
        .early_refresh(EarlyRefresh::Off)
        .stale_while_reloading(Duration::ZERO)
        .stale_if_error(Duration::ZERO);
    Keyspace::of_values::<Stored>(name, &format!("{name:?} {version}"), &POLICY)
}

impl<DB: Dialect> Clone for ResponseCacheLayer<DB> {
    fn clone(&self) -> Self {
        Self {
            db: self.db.clone(),
            keyspace: self.keyspace.clone(),
            callers: self.callers.clone(),
            varying: self.varying.clone(),
            ..*self
        }
    }
}

impl<DB: Dialect> fmt::Debug for ResponseCacheLayer<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.keyspace.label();
        f.debug_struct("ResponseCacheLayer").field("name", &name).finish_non_exhaustive()
    }
}

impl<S, DB: Dialect> Layer<S> for ResponseCacheLayer<DB> {
    type Service = ResponseCache<S, DB>;

    fn layer(&self, inner: S) -> ResponseCache<S, DB> {
        ResponseCache(Arc::new((self.clone(), Mutex::new(inner))))
    }
}

/// The service of a [`ResponseCacheLayer`].
///
/// It is always ready. A request that needs the inner service clones that, and waits until the clone is.
#[derive(Debug)]
pub struct ResponseCache<S, DB: Dialect>(Arc<(ResponseCacheLayer<DB>, Mutex<S>)>);

impl<S, DB: Dialect> Clone for ResponseCache<S, DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, DB: Dialect, In, Out> Service<Request<In>> for ResponseCache<S, DB>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send, Error: Send>
        + Clone
        + Send
        + 'static,
    In: HttpBody + Send + 'static,
    Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let shared = self.0.clone();
        Box::pin(async move {
            let ((route, inner), began) = (&*shared, Instant::now());
            let (mut response, status) = route.answer(inner, request).await?;
            if route.headers {
                status::add(response.headers_mut(), status, began);
            }
            Ok(response)
        })
    }
}
