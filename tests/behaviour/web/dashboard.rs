use larder::web::Dashboard;

use super::*;

#[tokio::test]
async fn the_dashboard_shows_counts_and_causes_and_no_value() {
    let world = World::<Sqlite>::new().await;
    let db = node(&world).await;
    set_price(&db, 1, 987_654_321).await;
    let app = App::of_price(&db, ResponseCacheLayer::new(&db, "<page>"), |price, _| {
        price.into_response()
    });
    for headers in [&[][..], &[], &[], &[], &[("cookie", "a=b")]] {
        send(&app.router, "GET /?token=hidden", headers).await;
    }
    for price in [1, 2] {
        let sql = "SELECT count(*) FROM products WHERE price > 0 AND sku <> 'hidden'";
        db.query_scalar::<i64>(sql).fetch_one().await.unwrap();
        set_price(&db, 2, price).await;
    }
    db.query_scalar::<i64>("SELECT random()").fetch_one().await.unwrap();
    db.pause();

    let router = Router::new().route_service("/", Dashboard::new(&db));
    let Reply { body, headers, .. } = send(&router, "GET /", &[]).await;
    let section = |title: &str| body.split("<h2>").find(|it| it.starts_with(title)).unwrap();
    for (title, text) in [
        ("Health", "paused"),
        ("Health", "main.products"),
        ("Not cached", "random"),
        ("Not cached", "<code>&lt;page&gt;</code>, 1 ×: the request has"),
        ("Wasted reloads", "dashboard.rs"),
        ("Wasted reloads", "<td>1</td><td>2</td>"),
        ("Reads", "&lt;page&gt;</code></td><td>75.0%</td><td>3</td><td>1</td><td>1</td>"),
    ] {
        assert!(section(title).contains(text), "{text} in {}", section(title));
    }
    assert!(["987654321", "hidden", "<page>", "http"].iter().all(|text| !body.contains(text)));
    assert!(!db.stats_by_name()["Product"].load_time.is_zero());
    assert_eq!(headers["cache-control"], "no-store");
    assert_eq!(send(&router, "POST /", &[]).await.status, 405);
}
