//! The tower layers and the dashboard.

mod dashboard;
mod requests;
mod responses;
mod rules;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use larder::Db;
use larder::web::ResponseCacheLayer;
use larder_tests::world::World;
use sqlx::Sqlite;
use tower::ServiceExt;

use crate::shortcuts::{price, set_price, without_outbox};

#[derive(Debug)]
struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl Reply {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The tier that answered, or why the response is not cached.
    fn detail(&self) -> &str {
        self.header("cache-status").split_once("detail=").map_or("", |(_, detail)| detail)
    }
}

/// `line` is a method and a path.
async fn send(router: &Router, line: &str, headers: &[(&str, &str)]) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(path);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = router.clone().oneshot(request.body(Body::empty()).unwrap()).await;
    let (head, body) = response.unwrap().into_parts();
    let body = String::from_utf8_lossy(&to_bytes(body, usize::MAX).await.unwrap()).into();
    Reply { status: head.status.as_u16(), headers: head.headers, body }
}

async fn node(world: &World<Sqlite>) -> Db<Sqlite> {
    without_outbox(world.database.pool(4).await, world.cache()).await
}

/// A handler behind the response cache, on every path and for every method.
#[derive(Clone)]
struct App {
    router: Router,
    runs: Arc<AtomicUsize>,
}

impl App {
    fn new<F: Future<Output: IntoResponse> + Send + 'static>(
        db: &Db<Sqlite>,
        layer: ResponseCacheLayer<Sqlite>,
        handler: impl Fn(Db<Sqlite>, Request) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let (db, runs) = (db.clone(), Arc::new(AtomicUsize::new(0)));
        let counted = runs.clone();
        let handler = move |request: Request| async move {
            counted.fetch_add(1, SeqCst);
            handler(db, request).await.into_response()
        };
        Self { router: Router::new().fallback_service(any(handler).layer(layer)), runs }
    }

    /// Gives the price of product 1, as `finish` dresses it.
    fn of_price(
        db: &Db<Sqlite>,
        layer: ResponseCacheLayer<Sqlite>,
        finish: impl Fn(String, &Request) -> Response + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(db, layer, move |db, request| {
            let finish = finish.clone();
            async move { finish(price(&db, 1).await.to_string(), &request) }
        })
    }

    fn plain(db: &Db<Sqlite>) -> Self {
        Self::of_price(db, layer(db), |price, _| price.into_response())
    }

    async fn get(&self, headers: &[(&str, &str)]) -> Reply {
        send(&self.router, "GET /", headers).await
    }

    fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }
}

fn layer(db: &Db<Sqlite>) -> ResponseCacheLayer<Sqlite> {
    ResponseCacheLayer::new(db, "page")
}
