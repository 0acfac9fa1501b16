//! A handler as the source of its response.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::SystemTime;

use axum::BoxError;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Method, Request, Response, StatusCode};
use axum::response::IntoResponse;
use futures_util::future::BoxFuture;
use futures_util::stream;
use http_body_util::{BodyExt, Limited};
use larder_core::codec::{LoadedValue, encode};
use larder_core::guard::Guards;
use larder_core::read::{LoadContext, Source};
use larder_core::{ErrorKind, Expiry, Keyspace};
use parking_lot::Mutex;
use tower::Service;

use super::key::{Key, Varying};
use super::rules;
use super::stored::Stored;
use crate::cause::Cause;

type Handling<E> = BoxFuture<'static, Result<Response<Body>, E>>;

/// One request's run of the inner service. Its reader keeps a clone, to get what cannot be shared.
pub(super) struct Handler<E>(Arc<Mutex<State<E>>>);

struct State<E> {
    /// Until it is run.
    call: Option<Box<dyn FnOnce() -> Handling<E> + Send>>,
    outcome: Option<Handled<E>>,
}

pub(super) struct Handled<E> {
    pub response: Result<Response<Body>, E>,
    pub uncached: Option<Cause>,
}

impl<E> Handler<E> {
    pub fn new<S, In, Out>(mut inner: S, request: Option<Request<In>>) -> Self
    where
        S: Service<Request<In>, Response = Response<Out>, Future: Send, Error = E> + Send + 'static,
        In: Send + 'static,
        Out: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let call = request.map(|request| -> Box<dyn FnOnce() -> Handling<E> + Send> {
            Box::new(|| {
                Box::pin(async move {
                    poll_fn(|context| inner.poll_ready(context)).await?;
                    Ok(inner.call(request).await?.map(Body::new))
                })
            })
        });
        Self(Arc::new(Mutex::new(State { call, outcome: None })))
    }

    fn start(&self) -> Option<Handling<E>> {
        self.0.lock().call.take().map(|call| call())
    }

    /// What it gave, if it was run as a source.
    pub fn outcome(&self) -> Option<Handled<E>> {
        self.0.lock().outcome.take()
    }

    pub async fn run_uncached(&self) -> Result<Response<Body>, E> {
        match self.start() {
            Some(handling) => handling.await,
            // Its load was cut short, as when the runtime shuts down.
            None => Ok(StatusCode::SERVICE_UNAVAILABLE.into_response()),
        }
    }
}

impl<E> Clone for Handler<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(super) struct HandlerSource<E> {
    keyspace: Keyspace,
    guards: Guards,
    handler: Handler<E>,
    key: Key,
    varying: Arc<Varying>,
    max_body_size: usize,
}

impl<E> HandlerSource<E> {
    pub fn new(
        keyspace: Keyspace,
        handler: Handler<E>,
        key: Key,
        varying: Arc<Varying>,
        max_body_size: usize,
    ) -> Self {
        let guards = Guards { common: Arc::default(), by_key: None };
        Self { keyspace, guards, handler, key, varying, max_body_size }
    }

    /// Gives the response its validator, and copies it if it may be cached.
    async fn store(
        &self,
        response: &mut Response<Body>,
        context: &LoadContext,
    ) -> Result<Stored, Cause> {
        let max_age = rules::check_response(response.status(), response.headers())?;
        let body = buffer(response.body_mut(), self.max_body_size).await?;
        // The inner service may have dropped the body that a GET would get.
        let is_whole = self.key.method == Method::GET || !body.is_empty();
        Stored::complete(response.headers_mut(), is_whole.then_some(&body), self.key.is_personal);
        if !self.varying.is_covered_by(&self.key, response.headers()) {
            return Err(Cause::VARY);
        } else if context.may_have_written() {
            return Err(Cause::WRITE);
        } else if !context.is_cacheable() {
            return Err(Cause::UNCACHED_READ);
        } else if !context.has_parts() {
            return Err(Cause::NO_READ);
        }
        let age = rules::age(response.headers());
        max_age.inspect(|max_age| context.expire(Expiry::Within(max_age.saturating_sub(age))));
        let made = max_age.and_then(|_| SystemTime::now().checked_sub(age));
        Ok(Stored::new(response.status(), response.headers(), body, made))
    }
}

/// The bytes of a body, which is left as good as it was.
async fn buffer(body: &mut Body, most: usize) -> Result<Bytes, Cause> {
    if body.size_hint().exact().ok_or(Cause::STREAM)? > most as u64 {
        return Err(Cause::TOO_LARGE);
    }
    *body = match Limited::new(std::mem::take(body), most).collect().await {
        Ok(collected) if collected.trailers().is_none() => {
            // A copy, since a slice of a larger buffer would keep all of that alive.
            let bytes = Bytes::copy_from_slice(&collected.to_bytes());
            *body = bytes.clone().into();
            return Ok(bytes);
        }
        Ok(collected) => Body::new(collected),
        Err(error) => Body::from_stream(stream::iter([Err::<Bytes, _>(error)])),
    };
    Err(Cause::STREAM)
}

impl<E: Send + 'static> Source for HandlerSource<E> {
    fn keyspace(&self) -> &Keyspace {
        &self.keyspace
    }

    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn is_loader(&self) -> bool {
        true
    }

    /// A handler may wait long for other services. Its reads take their own permits.
    fn takes_permit(&self) -> bool {
        false
    }

    fn load(
        &self,
        _: Vec<usize>,
        context: Arc<LoadContext>,
    ) -> BoxFuture<'_, larder_core::Result<Vec<Option<LoadedValue>>>> {
        Box::pin(async move {
            let twice = || ErrorKind::Other.error("a handler was asked to run twice");
            let mut response = self.handler.start().ok_or_else(twice)?.await;
            let stored = match &mut response {
                Ok(response) => self.store(response, &context).await,
                Err(_) => Err(Cause::STATUS),
            };
            if stored.is_err() {
                // It may be meant for this caller alone, so those who wait run their own handlers.
                context.keep_private();
            }
            let uncached = stored.as_ref().err().copied();
            self.handler.0.lock().outcome = Some(Handled { response, uncached });
            let as_bytes =
                |stored: &Stored| encode(stored).ok_or_else(|| "it has no encoding".into());
            Ok(vec![stored.ok().map(|stored| LoadedValue::new(stored, as_bytes))])
        })
    }
}
