//! Which requests and responses are cached, and under which key.

use std::convert::Infallible;

use axum::http::StatusCode;
use futures_util::stream;
use larder_tests::world::Product;

use super::*;

fn echo(name: &'static str) -> impl Fn(String, &Request) -> Response + Clone {
    move |_, request| {
        format!("{:?}", Vec::from_iter(request.headers().get_all(name))).into_response()
    }
}

/// Two requests both reach the handler, and say why.
async fn assert_uncached(app: &App, line: &str, headers: &[(&str, &str)], cause: &str) -> Reply {
    let before = app.runs();
    send(&app.router, line, headers).await;
    let reply = send(&app.router, line, headers).await;
    assert_eq!((reply.detail(), app.runs() - before), (cause, 2), "{line} {headers:?} {reply:?}");
    reply
}

#[tokio::test]
async fn some_requests_neither_use_nor_fill_the_cache() {
    let world = World::<Sqlite>::new().await;
    let app = App::plain(&node(&world).await);
    app.get(&[]).await;
    assert_uncached(&app, "POST /", &[], "method").await;
    for (header, cause) in [
        (("authorization", "Bearer x"), "credentials"),
        (("cookie", "a=b"), "credentials"),
        (("range", "bytes=0-1"), "request"),
        (("if-match", "*"), "request"),
        (("upgrade", "websocket"), "request"),
        (("cache-control", "max-age=0, No-Store"), "request"),
    ] {
        assert_eq!(assert_uncached(&app, "GET /", &[header], cause).await.body, "100");
    }
    let with_body = app.router.clone().oneshot(Request::new(Body::from("a search"))).await.unwrap();
    assert_eq!(with_body.headers()["cache-status"], "larder; fwd=bypass; detail=request");
    // A reload in a browser is answered with what is known to be current.
    assert_eq!(app.get(&[("cache-control", "no-cache")]).await.detail(), "memory");
}

#[tokio::test]
async fn some_responses_are_passed_on_as_they_are() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    for (header, cause) in [
        (("set-cookie", "a=b"), "set-cookie"),
        (("cache-control", "public,NO-STORE"), "cache-control"),
        (("cache-control", r#"private="x-user""#), "cache-control"),
        (("cache-control", "no-cache"), "cache-control"),
        (("cache-control", "max-age=0"), "cache-control"),
        (("cache-control", "max-age=soon"), "cache-control"),
        (("expires", "0"), "cache-control"),
        (("vary", "accept, *"), "vary"),
        (("vary", "no name"), "vary"),
    ] {
        let app = App::of_price(&db, layer(&db), move |price, _| ([header], price).into_response());
        let reply = assert_uncached(&app, "GET /", &[], cause).await;
        assert_eq!((&*reply.body, reply.header(header.0)), ("100", header.1));
    }
    for status in [201, 206, 302, 404, 500].map(|code| StatusCode::from_u16(code).unwrap()) {
        let app = App::of_price(&db, layer(&db), move |price, _| (status, price).into_response());
        assert_eq!(assert_uncached(&app, "GET /", &[], "status").await.status, status);
    }
    let large = App::of_price(&db, layer(&db).max_body_size(2), |price, _| price.into_response());
    assert_eq!(assert_uncached(&large, "GET /", &[], "too-large").await.body, "100");
    let streaming = |price, _: &Request| {
        Body::from_stream(stream::iter([Ok::<_, Infallible>(price)])).into_response()
    };
    let streaming = App::of_price(&db, layer(&db), streaming);
    assert_eq!(assert_uncached(&streaming, "GET /", &[], "stream").await.body, "100");
}

#[tokio::test]
async fn a_handler_must_make_cached_reads_and_nothing_else() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    let app = App::new(&db, layer(&db), async |db, request| {
        if request.uri() != "/nothing" {
            price(&db, 1).await;
        }
        match request.uri().path() {
            "/bypass" => _ = price(&db.bypass(), 2).await,
            "/random" => _ = db.query_scalar::<i64>("SELECT random()").fetch_one().await.unwrap(),
            "/failure" => {
                _ = db.query_scalar::<i64>("SELECT nothing").fetch_one().await.unwrap_err()
            }
            "/write" => _ = db.repo::<Product>().delete(9).await.unwrap(),
            "/transaction" => _ = db.begin().await.unwrap(),
            _ => {}
        }
    });
    for (line, cause) in [
        ("GET /nothing", "no-cached-read"),
        ("GET /bypass", "uncached-read"),
        ("GET /random", "uncached-read"),
        ("GET /failure", "uncached-read"),
        ("GET /write", "write"),
        ("GET /transaction", "write"),
    ] {
        assert_uncached(&app, line, &[], cause).await;
    }
}

#[tokio::test]
async fn the_key_has_the_method_host_path_and_query() {
    let world = World::<Sqlite>::new().await;
    let app = App::plain(&node(&world).await);
    let requests: [(&str, &[(&str, &str)]); 10] = [
        ("GET /a", &[]),
        ("HEAD /a", &[]),
        ("GET /b", &[]),
        ("GET /a?x=1", &[]),
        ("GET /a?x=2", &[]),
        ("GET /a", &[("host", "one.test")]),
        ("GET /a", &[("host", "two.test")]),
        ("GET /a", &[("x-forwarded-host", "one.test")]),
        ("GET /a", &[("forwarded", "for=192.0.2.1;host=one.test")]),
        ("GET http://one.test/a", &[]),
    ];
    for tier in ["database", "memory"] {
        for (line, headers) in requests {
            assert_eq!(send(&app.router, line, headers).await.detail(), tier, "{line} {headers:?}");
        }
    }
}

#[tokio::test]
async fn what_vary_names_is_part_of_the_key_on_every_node() {
    let world = World::<Sqlite>::new().await;
    let finish = |price, request: &Request| {
        ([("vary", "Accept-Language")], echo("accept-language")(price, request)).into_response()
    };
    let name = "accept-language";
    let variants: [&[(&str, &str)]; 5] =
        [&[], &[(name, "de")], &[(name, "fr")], &[(name, "")], &[(name, "de"), (name, "fr")]];
    for tiers in [["database", "memory"], ["redis", "memory"]] {
        let db = node(&world).await;
        let app = App::of_price(&db, layer(&db), finish);
        assert_eq!(app.get(&[]).await.detail(), "vary");
        for (tier, headers) in tiers.into_iter().flat_map(|tier| variants.map(|it| (tier, it))) {
            let (reply, sent) =
                (app.get(headers).await, Vec::from_iter(headers.iter().map(|it| it.1)));
            assert_eq!((reply.detail(), &reply.body), (tier, &format!("{sent:?}")));
        }
    }
}

#[tokio::test]
async fn a_route_can_say_what_identifies_its_caller() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    let by_token = layer(&db)
        .per_caller(|request| Some(request.headers.get("authorization")?.to_str().ok()?.into()));
    let app = App::of_price(&db, by_token, echo("authorization"));
    for (caller, tier) in [("a", "database"), ("b", "database"), ("a", "memory"), ("", "database")]
    {
        let reply = app.get(&[("authorization", caller)]).await;
        assert_eq!((reply.detail(), &reply.body), (tier, &format!("{:?}", [caller])));
        assert_eq!(reply.header("cache-control"), "private, no-cache");
    }
    assert_uncached(&app, "GET /", &[], "no-caller").await;

    let public = App::of_price(&db, layer(&db).public().status_headers(false), |price, _| {
        price.into_response()
    });
    for cookie in ["a=1", "a=2"] {
        let reply = public.get(&[("cookie", cookie)]).await;
        assert_eq!((&*reply.body, reply.header("cache-status"), public.runs()), ("100", "", 1));
    }
}
