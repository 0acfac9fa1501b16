async fn wrong_argument(db: larder::Db<sqlx::Postgres>) {
    let _ = larder::query_scalar!("SELECT $1::int8", "seven").fetch_one(&db).await;
}

async fn missing_argument(db: larder::Db<sqlx::Postgres>) {
    let _ = larder::query_scalar!("SELECT $1::int8 + $2::int8", 7_i64).fetch_one(&db).await;
}

fn main() {}
