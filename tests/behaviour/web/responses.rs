//! Cached responses follow their reads, on every node.

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::routing::get;
use futures_util::future::join_all;
use larder::web::RequestLayer;
use larder::{Policy, testing};
use larder_tests::{Gate, eventually};
use tower::{Layer, Service};

use super::*;

#[tokio::test]
async fn a_response_is_shared_by_nodes_until_a_write_touches_its_reads() {
    let world = World::<Sqlite>::new().await;
    let (first, second) = (node(&world).await, node(&world).await);
    let finish = |price, _: &Request| {
        let mut response =
            ([("x-shelf", "a"), ("connection", "x-hop"), ("x-hop", "1")], price).into_response();
        response.headers_mut().append("x-shelf", b"\xff"[..].try_into().unwrap());
        response
    };
    let [a, b] = [&first, &second].map(|db| App::of_price(db, layer(db), finish));
    let loaded = a.get(&[]).await;
    assert_eq!(loaded.header("cache-status"), "larder; fwd=miss; detail=database");
    set_price(&first, 2, 201).await;
    for (app, tier) in [(&a, "memory"), (&b, "redis"), (&b, "memory")] {
        let hit = app.get(&[]).await;
        assert_eq!((hit.status, &*hit.body, hit.detail()), (200, "100", tier));
        for name in ["etag", "content-type", "x-shelf", "cache-control"] {
            assert!(hit.headers.get_all(name).iter().eq(loaded.headers.get_all(name)), "{name}");
        }
        assert_eq!((hit.header("x-hop"), hit.header("cache-control")), ("", "no-cache"));
    }
    assert_eq!((a.runs(), b.runs(), first.stats_by_name()["page"].hits()), (1, 0, 1));

    set_price(&first, 1, 101).await;
    assert_eq!([b.get(&[]).await.body, a.get(&[]).await.body], ["101", "101"]);
}

#[tokio::test]
async fn a_known_tag_gets_304_from_any_node_and_whether_or_not_it_hits() {
    let world = World::<Sqlite>::new().await;
    let (first, second) = (node(&world).await, node(&world).await);
    let (a, b) = (App::plain(&first), App::plain(&second));
    let tag = a.get(&[]).await.header("etag").to_owned();
    second.pause();
    for sent in [tag.clone(), format!("W/{tag}"), format!(r#""other" , {tag}"#), "*".into()] {
        for app in [&a, &b] {
            let reply = app.get(&[("if-none-match", &sent)]).await;
            assert_eq!((reply.status, &*reply.body, reply.header("etag")), (304, "", &*tag));
            assert_eq!(
                (reply.header("content-type"), reply.header("cache-control")),
                ("", "no-cache")
            );
        }
    }
    assert_eq!(send(&a.router, "HEAD /", &[]).await.header("etag"), tag);
    set_price(&first, 1, 101).await;
    let changed = a.get(&[("if-none-match", &tag)]).await;
    assert_eq!((changed.status, &*changed.body), (200, "101"));
    // That request's condition has left no mark on the entry.
    first.invalidate_all().await.unwrap();
    assert_eq!(a.get(&[("if-none-match", changed.header("etag"))]).await.status, 304);
    let whole = a.get(&[]).await;
    assert_eq!((&*whole.body, whole.detail()), ("101", "memory"));
}

/// Its handler reads the price, waits at the gate, and sets a cookie if the request has `x-name`.
fn gated(db: &Db<Sqlite>, gate: &Gate) -> App {
    let gate = gate.clone();
    App::new(db, layer(db), move |db, request| {
        let gate = gate.clone();
        async move {
            let price = price(&db, 1).await;
            gate.pass().await;
            (
                request.headers().get("x-name").map(|name| [("set-cookie", name.clone())]),
                price.to_string(),
            )
        }
    })
}

#[tokio::test]
async fn concurrent_misses_on_two_nodes_run_the_handler_once() {
    let (world, gate) = (World::<Sqlite>::new().await, Gate::new());
    let apps = [gated(&node(&world).await, &gate), gated(&node(&world).await, &gate)];
    let requests = join_all((0..20).map(|at| apps[at % 2].get(&[])));
    let (replies, ()) = tokio::join!(requests, async {
        gate.reached().await;
        gate.open();
    });
    assert!(replies.iter().all(|reply| reply.body == "100"));
    assert_eq!(apps[0].runs() + apps[1].runs(), 1);
}

#[tokio::test]
async fn those_who_wait_for_a_response_that_is_not_cached_get_their_own() {
    let (world, gate) = (World::<Sqlite>::new().await, Gate::new());
    let app = &gated(&node(&world).await, &gate);
    let names = ["a", "b", "c", "d"];
    let requests = join_all(names.map(async |name| app.get(&[("x-name", name)]).await));
    let (replies, ()) = tokio::join!(requests, async {
        gate.reached().await;
        gate.open();
    });
    assert_eq!(Vec::from_iter(replies.iter().map(|it| it.header("set-cookie"))), names);
    assert!(replies.iter().all(|reply| reply.detail() == "set-cookie"));
}

#[tokio::test]
async fn a_commit_while_the_handler_runs_leaves_no_old_response() {
    let (world, gate) = (World::<Sqlite>::new().await, Gate::new());
    let (db, writer) = (node(&world).await, node(&world).await);
    let app = gated(&db, &gate);
    let (early, late) = tokio::join!(app.get(&[]), async {
        gate.reached().await;
        set_price(&writer, 1, 101).await;
        tokio::join!(app.get(&[]), async { gate.open() }).0
    });
    assert_eq!(
        [early.body, late.body, App::plain(&writer).get(&[]).await.body],
        ["100", "101", "101"]
    );
}

#[tokio::test]
async fn a_client_that_hangs_up_holds_up_nobody() {
    let (world, gate) = (World::<Sqlite>::new().await, Gate::new());
    let app = gated(&node(&world).await, &gate);
    let leader = tokio::spawn({
        let app = app.clone();
        async move { app.get(&[]).await }
    });
    gate.reached().await;
    let (reply, ()) = tokio::join!(app.get(&[]), async {
        leader.abort();
        gate.open();
    });
    assert_eq!((&*reply.body, app.runs()), ("100", 2));
}

#[tokio::test]
async fn a_cache_that_fails_leaves_the_request_to_the_handler() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    let refusing = App::of_price(&db, layer(&db.cached_only()), |price, _| price.into_response());
    let reply = refusing.get(&[]).await;
    assert_eq!((&*reply.body, reply.detail()), ("100", "unavailable"));

    let app = App::plain(&db);
    app.get(&[]).await;
    drop(world.redis);
    eventually("Redis is missed", async || app.get(&[]).await.detail() == "uncached-read").await;
    set_price(&db, 1, 101).await;
    assert_eq!(app.get(&[]).await.body, "101");
}

#[tokio::test]
async fn a_policy_or_max_age_ends_a_response_sooner() {
    let world = World::<Sqlite>::new().await;
    let db = testing::db(world.database.pool(2).await).await.unwrap();
    let brief = db.with_policy(Policy::new().ttl(Duration::from_secs(60)));
    let aging = |price, _: &Request| {
        ([("cache-control", "max-age=900, S-MaxAge=60")], price).into_response()
    };
    let apps = [
        App::plain(&db),
        App::of_price(&db, layer(&brief).version("policy"), |price, _| {
            ([("cache-control", "max-age=900")], price).into_response()
        }),
        App::of_price(&db, layer(&db).version("header"), aging),
    ];
    for skipped in [0, 30, 31] {
        testing::advance_clock(&db, Duration::from_secs(skipped));
        join_all(apps.iter().map(|app| app.get(&[]))).await;
    }
    assert_eq!(apps.map(|app| app.runs()), [1, 2, 2]);
}

#[tokio::test]
async fn nested_routes_stay_apart_and_two_layers_report_once() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    let route = |id| {
        let reader = db.clone();
        let handler = get(async move || price(&reader, id).await.to_string());
        Router::new().route("/price", handler.layer(layer(&db)))
    };
    let router = Router::new().nest("/a", route(1)).nest("/b", route(2)).layer(RequestLayer::new());
    for (line, price, tier) in [
        ("GET /a/price", "100", "database"),
        ("GET /b/price", "200", "database"),
        ("GET /a/price", "100", "memory"),
    ] {
        let reply = send(&router, line, &[]).await;
        assert_eq!((&*reply.body, reply.detail()), (price, tier));
        assert_eq!(
            ["cache-status", "server-timing"].map(|it| reply.headers.get_all(it).iter().count()),
            [1, 1]
        );
    }
}

#[tokio::test]
async fn a_hit_tells_its_age_and_stays_private_and_is_not_refreshed_in_the_background() {
    let world = World::<Sqlite>::new().await;
    let lenient = Policy::new().stale_while_reloading(Duration::from_secs(600));
    let db = without_outbox(world.database.pool(2).await, world.cache().policy(lenient)).await;
    let aged = |price, _: &Request| {
        ([("cache-control", "max-age=60"), ("age", "50")], price).into_response()
    };
    let app = App::of_price(&db, layer(&db).per_caller(|_| Some("a".into())), aged);
    app.get(&[]).await;
    let hit = app.get(&[]).await;
    assert!(hit.detail() == "memory" && hit.header("age").parse::<u64>().unwrap() >= 50);
    assert!(hit.headers.get_all("cache-control").iter().eq(["max-age=60", "private"]));
    testing::advance_clock(&db, Duration::from_secs(11));
    assert_eq!(app.get(&[]).await.detail(), "database");
}

#[tokio::test]
async fn a_handler_that_waits_takes_no_turn_from_loads() {
    let (world, gate) = (World::<Sqlite>::new().await, Gate::new());
    // A request that gave up its wait would run the handler all the same.
    let cache = world.cache().max_loads(1).load_wait(Duration::from_secs(600));
    let db = without_outbox(world.database.pool(2).await, cache).await;
    let app = gated(&db, &gate);
    let requests =
        join_all(["GET /a", "GET /b", "GET /c"].map(|line| send(&app.router, line, &[])));
    tokio::join!(requests, async {
        gate.reached_by(3).await;
        gate.open();
    });
}

/// Counts how often it is readied, and refuses a call that has not been.
#[derive(Default)]
struct Strict {
    router: Router,
    is_ready: bool,
    readied: Arc<AtomicUsize>,
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { router: self.router.clone(), is_ready: false, readied: self.readied.clone() }
    }
}

impl Service<Request> for Strict {
    type Response = Response;
    type Error = Infallible;
    type Future = <Router as Service<Request>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.is_ready = true;
        self.readied.fetch_add(1, SeqCst);
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready));
        self.router.call(request)
    }
}

#[tokio::test]
async fn only_a_request_that_reaches_the_inner_service_waits_for_it() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    let cache = layer(&db);
    let router = Router::new().fallback(async move || price(&db, 1).await.to_string());
    let inner = Strict { router, ..Strict::default() };
    let readied = inner.readied.clone();
    let app = Router::new().fallback_service(cache.layer(inner));
    for (line, times) in [("GET /", 1), ("GET /", 1), ("POST /", 2)] {
        assert_eq!((&*send(&app, line, &[]).await.body, readied.load(SeqCst)), ("100", times));
    }
}
