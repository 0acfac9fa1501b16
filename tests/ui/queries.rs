async fn wrong_argument(db: larder::Db<sqlx::Postgres>) {
    let _ = larder::query_scalar!("SELECT $1::int8", "seven").fetch_one(&db).await;
}

async fn wrong_column(db: larder::Db<sqlx::Postgres>) {
    let _ = larder::query_scalar!("SELECT nmae FROM pg_class").fetch_one(&db).await;
}

fn main() {}
