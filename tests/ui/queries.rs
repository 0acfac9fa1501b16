async fn undeclared(db: larder::Db<sqlx::Sqlite>) {
    let _ = db.query_as::<(i64,)>("SELECT count(*) FROM products").fetch_one().await;
}

fn main() {}
