//! The routes on SQLite with the in-process cache.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request};
use larder::Freshness;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::ServiceExt;

use crate::config::{Config, DatabaseUrl};
use crate::{app, database, server, with_cache};

struct Shop {
    router: Router,
    _folder: TempDir,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    /// A body that is not JSON is held as a string.
    body: Value,
}

impl Reply {
    fn is_hit(&self) -> bool {
        self.headers["cache-status"].to_str().unwrap().contains("; hit")
    }

    fn field_of_each(&self, field: &str) -> Vec<i64> {
        self.body.as_array().unwrap().iter().map(|row| row[field].as_i64().unwrap()).collect()
    }
}

fn url_in(folder: &TempDir) -> String {
    format!("sqlite:{}/shop.db", folder.path().display())
}

impl Shop {
    async fn open() -> Self {
        let (folder, config) = (TempDir::new().unwrap(), Config::from_variables(|_| None).unwrap());
        let pool = database::sqlite(&url_in(&folder)).await.unwrap();
        let db = with_cache(&config, pool).await.unwrap();
        let metrics = PrometheusBuilder::new().build_recorder().handle();
        let router = server::router(app::routes(db.clone()), db, &config, metrics);
        Self { router, _folder: folder }
    }

    /// `line` is a method and a path.
    async fn send(&self, line: &str, body: Value) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/json");
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let request = request.body(body).unwrap();
        let (head, body) = self.router.clone().oneshot(request).await.unwrap().into_parts();
        let bytes = to_bytes(body, usize::MAX).await.unwrap();
        let body = serde_json::from_slice(&bytes);
        let body = body.unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    async fn get(&self, path: &str) -> Reply {
        self.send(&format!("GET {path}"), Value::Null).await
    }
}

fn teapot(sku: &str, category_id: i64) -> Value {
    json!({ "sku": sku, "name": "Teapot", "category_id": category_id, "price_cents": 5, "stock": 3 })
}

fn order(items: &[(i64, i64)]) -> Value {
    let item = |(id, quantity): &(i64, i64)| json!({ "product_id": id, "quantity": quantity });
    json!({ "items": items.iter().map(item).collect::<Value>() })
}

#[tokio::test]
async fn the_pages_of_a_category_are_its_list() {
    let shop = Shop::open().await;
    let (mut next, mut ids) = (Some("/categories/1/products?limit=60".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = shop.get(&path).await;
        ids.extend(page.field_of_each("id"));
        let link = page.headers.get("link").map(|link| link.to_str().unwrap());
        next = link.map(|link| link[1..].strip_suffix(r#">; rel="next""#).unwrap().to_owned());
    }
    assert_eq!(ids, shop.get("/categories/1/products").await.field_of_each("id"));
    assert_eq!(shop.get("/categories/1/count").await.body, json!({ "count": ids.len() }));
    for (path, status) in
        [("1/products?after=nonsense", 400), ("1/products?limit=0", 400), ("99/count", 404)]
    {
        assert_eq!(shop.get(&format!("/categories/{path}")).await.status, status, "{path}");
    }
}

#[tokio::test]
async fn every_way_to_read_a_product_follows_its_life() {
    let shop = Shop::open().await;
    let listed = async |category: i64| {
        shop.get(&format!("/categories/{category}/products"))
            .await
            .field_of_each("id")
            .contains(&10_001)
    };
    assert!(!shop.get("/products/10001").await.is_hit());
    let absent = shop.get("/products/10001").await;
    assert!(absent.status == 404 && absent.is_hit());
    assert!(!listed(1).await && !listed(2).await);

    assert_eq!(shop.send("POST /products", teapot(" pot ", 1)).await.status, 201);
    assert_eq!(shop.get("/products/by-sku/pot").await.body["id"], 10_001);
    assert_eq!(shop.get("/products?ids=10001,0,%207,").await.field_of_each("id"), [10_001, 7]);
    assert!(listed(1).await);

    let edited =
        shop.send("PATCH /products/10001", json!({ "sku": "jug", "category_id": 2 })).await;
    let written_through = shop.get("/products/10001").await;
    assert!(written_through.is_hit());
    assert_eq!(written_through.body, edited.body);
    assert_eq!(shop.get("/products/by-sku/pot").await.status, 404);
    assert!(!listed(1).await && listed(2).await);

    assert_eq!(shop.send("DELETE /products/10001", Value::Null).await.status, 204);
    assert_eq!(shop.get("/products/10001").await.status, 404);
    assert!(!listed(2).await);
}

#[tokio::test]
async fn an_order_takes_all_of_its_stock_or_none() {
    let shop = Shop::open().await;
    let stock = shop.get("/products/100").await.body["stock"].as_i64().unwrap();
    assert_ne!(shop.get("/bestsellers").await.body[0]["product_id"], 100);

    assert_eq!(shop.send("POST /orders", order(&[(100, stock), (100, 1)])).await.status, 409);
    let untouched = shop.get("/products/100").await;
    assert!(untouched.is_hit() && untouched.body["stock"] == stock);

    assert_eq!(shop.send("POST /orders", order(&[(100, stock), (2, 1)])).await.status, 201);
    assert_eq!(shop.get("/products/100").await.body["stock"], 0);
    assert_eq!(shop.get("/bestsellers").await.body[0]["product_id"], 100);

    shop.send("DELETE /products/100", Value::Null).await;
    assert!(!shop.get("/bestsellers").await.field_of_each("product_id").contains(&100));
}

#[tokio::test]
async fn a_page_follows_its_parts_and_escapes_them() {
    let shop = Shop::open().await;
    let writes = [
        ("PATCH /categories/9", json!({ "name": "<Grains>" }), "&lt;Grains&gt;"),
        ("PATCH /products/9", json!({ "name": "<Basmati>" }), "&lt;Basmati&gt;"),
        ("POST /products/9/reviews", json!({ "rating": 5, "body": "<b>" }), "&lt;b&gt;"),
    ];
    shop.get("/products/9/page").await;
    for (line, body, shown) in writes {
        assert!(shop.get("/products/9/page").await.is_hit());
        shop.send(line, body).await;
        assert!(
            shop.get("/products/9/page").await.body.as_str().unwrap().contains(shown),
            "{line}"
        );
    }
}

#[tokio::test]
async fn capture_sees_a_discount_in_raw_sql() {
    let shop = Shop::open().await;
    let before = shop.get("/categories/3/products").await.field_of_each("price_cents");
    shop.get("/categories/4/products").await;
    let reply = shop.send("POST /categories/3/discount", json!({ "percent": 7.5 })).await;
    assert_eq!(reply.body["products"], 500);
    let invalidated = reply.headers["cache-invalidated"].to_str().unwrap();
    assert!(invalidated.len() < 1_000 && invalidated.contains("r:main.products:id:+497"));
    assert!(shop.get("/categories/4/products").await.is_hit());

    let after = shop.get("/categories/3/products").await.field_of_each("price_cents");
    assert_eq!(after, before.iter().map(|cents| cents * 925 / 1000).collect::<Vec<_>>());
}

#[tokio::test]
async fn the_top_rated_follow_reviews_and_products() {
    let shop = Shop::open().await;
    let top = async || shop.get("/categories/1/top-rated").await;
    let seeded = top().await.body;
    let ratings = Vec::from_iter(seeded.as_array().unwrap().iter().map(|it| it["rating"].as_f64()));
    assert!(
        (1..=10).contains(&ratings.len())
            && ratings.is_sorted_by(|a, b| a >= b)
            && top().await.is_hit()
    );

    let best = &seeded[0]["id"];
    shop.send(&format!("POST /products/{best}/reviews"), json!({ "rating": 1, "body": "Broke" }))
        .await;
    assert_ne!(top().await.body[0], seeded[0]);
    let best = top().await.body[0]["id"].clone();
    shop.send(&format!("PATCH /products/{best}"), json!({ "name": "Renamed" })).await;
    assert_eq!(top().await.body[0]["name"], "Renamed");
    assert_eq!(shop.get("/categories/99/top-rated").await.status, 404);
}

#[tokio::test]
async fn a_bad_request_is_told_its_cause() {
    let shop = Shop::open().await;
    let too_many_ids = format!("GET /products?ids={}", "1,".repeat(1_001));
    let cases = [
        ("GET /products/tea", Value::Null, 400, "tea"),
        ("GET /products", Value::Null, 400, "ids"),
        ("GET /products?ids=1,x", Value::Null, 400, r#""x" is not an id"#),
        (too_many_ids.as_str(), Value::Null, 400, "at most 1000"),
        ("GET /products/by-sku/a%00b", Value::Null, 400, "NUL"),
        ("GET /categories/99/products", Value::Null, 404, "category 99"),
        ("GET /basket", Value::Null, 404, "/basket"),
        ("PUT /products/1", Value::Null, 405, "PUT"),
        ("POST /products", teapot("SKU-100001", 1), 409, "sku"),
        ("POST /products", teapot("pot", 99), 422, "category_id"),
        ("POST /products", teapot(" ", 1), 422, "sku: must have 1 to 64"),
        ("POST /products", teapot(&"x".repeat(70_000), 1), 413, "65536 bytes"),
        ("PATCH /products/1", json!({ "price": 1 }), 422, "unknown field `price`"),
        ("PATCH /products/1", json!({ "stock": -1 }), 422, "stock: must be from 0"),
        ("PATCH /products/0", json!({ "stock": 1 }), 404, "Product"),
        ("POST /products/0/reviews", json!({ "rating": 5, "body": "Good" }), 404, "product 0"),
        ("POST /products/0/views", Value::Null, 404, "product 0"),
        ("POST /categories/1/discount", json!({ "percent": 101 }), 422, "percent"),
        ("POST /categories/1/discount", json!({ "percent": 7.125 }), 422, "two decimals"),
        ("POST /orders", order(&[]), 422, "items"),
        ("POST /orders", order(&[(0, 1)]), 404, "Product"),
    ];
    for (line, body, status, cause) in cases {
        let reply = shop.send(line, body).await;
        let names_cause = reply.body["error"].as_str().is_some_and(|error| error.contains(cause));
        assert!(reply.status == status && names_cause, "{line}: {} {}", reply.status, reply.body);
    }
}

#[tokio::test]
async fn two_starts_at_once_seed_once() {
    let folder = TempDir::new().unwrap();
    let url = url_in(&folder);
    let (pool, _) = tokio::try_join!(database::sqlite(&url), database::sqlite(&url)).unwrap();
    let count = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM products").fetch_one(&pool);
    assert_eq!(count.await.unwrap(), 10_000);
}

#[test]
fn variables_are_tidied_or_refused_by_name() {
    let with = |name, value: &str| Config::from_variables(|it| (it == name).then(|| value.into()));
    assert_eq!(with("FRESHNESS", " Checked\r\n").unwrap().freshness, Freshness::Checked);
    assert_eq!(with("REDIS_URL", " ").unwrap().redis_url, None);
    let database = with("DATABASE_URL", " PostgreSQL://Host/Shop\n").unwrap().database;
    assert!(matches!(database, DatabaseUrl::Postgres(url) if url == "postgres://Host/Shop"));

    assert!(with("CACHE", "Off").unwrap().paused && !with("CACHE", "").unwrap().paused);
    for (name, value) in
        [("FRESHNESS", "fresh"), ("CACHE", "maybe"), ("DATABASE_URL", "mysql://me:secret@host")]
    {
        let error = with(name, value).err().unwrap();
        assert!(error.contains(name) && !error.contains("secret"), "{error}");
    }
}

#[tokio::test]
async fn views_are_counted_at_once_and_reach_the_row_later() {
    let shop = Shop::open().await;
    for _ in 0..3 {
        assert_eq!(shop.send("POST /products/4/views", Value::Null).await.status, 202);
    }
    assert_eq!(shop.get("/products/4/views").await.body, 3);
    let flushed = async {
        while shop.get("/products/4").await.body["views"] != 3 {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), flushed).await.unwrap();
}
