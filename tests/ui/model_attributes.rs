use larder::Cached;
use sqlx::FromRow;

#[derive(FromRow, Cached)]
struct NoTable {
    #[cache(id)]
    id: i64,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct NoId {
    name: String,
}

#[derive(FromRow, Cached)]
#[cache(tabel = "t", colour = "red", id)]
struct Misspelled {
    #[cache(primary_key)]
    id: i64,
    #[cache(uniqe, ttl = "1m")]
    sku: String,
}

#[derive(FromRow, Cached)]
#[cache(table = "shop.products", schema = "\"Shop\"", version = "2", jitter = 10, lock = "no")]
#[cache(ttl = "0s", missing_ttl = 30, stale_if_error = "2y", stale_while_reloading = "5M")]
#[cache(early_refresh = "sometimes", write_through, write_through = false)]
struct BadValues {
    #[cache(id = true)]
    id: i64,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct BadRoles {
    #[cache(id)]
    id: Option<i64>,
    #[cache(version, generated)]
    stamp: i64,
    #[cache(version)]
    revision: i64,
    #[cache(version)]
    other_revision: i64,
    #[cache(soft_delete)]
    state: String,
}

#[derive(FromRow)]
struct Address {
    city: String,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct BadColumns {
    #[cache(id)]
    id: i64,
    #[sqlx(rename = "id")]
    number: i64,
    #[sqlx(flatten)]
    address: Address,
    #[sqlx(json)]
    #[cache(index)]
    tags: Vec<String>,
    #[sqlx(skip)]
    #[cache(unique)]
    scratch: String,
}

#[derive(FromRow, Cached)]
#[cache(table = "t", unique(sellerid, sku), index(sku, sku), index(SKU, seller_id))]
#[cache(index(sku, seller_id, order_by(down(id))), index(seller_id, id, name = "get"))]
struct BadIndexes {
    #[cache(id, unique)]
    id: i64,
    #[cache(unique(order_by(id)), index)]
    #[sqlx(rename = "SKU")]
    sku: String,
    #[cache(index(sku))]
    seller_id: i64,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct Generic<T> {
    #[cache(id)]
    id: T,
}

#[derive(FromRow, Cached)]
struct Unnamed(i64);

// None of the mistakes above causes an error where the model is used.
async fn uses(repo: MisspelledRepo<sqlx::Sqlite>) {
    fn stored<M: larder::Stored<sqlx::Sqlite>>() {}
    stored::<NoTable>();
    stored::<NoId>();
    stored::<BadColumns>();
    stored::<Generic<i64>>();
    stored::<Unnamed>();
    let _ = (repo.get(1).await, repo.by_sku("A-1").await);
}

fn main() {}
