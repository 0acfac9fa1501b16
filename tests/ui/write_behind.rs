use larder::Cached;
use sqlx::FromRow;

#[derive(FromRow, Cached)]
#[cache(table = "t", write_behind(add))]
struct Misused {
    #[cache(id, write_behind(add))]
    id: i64,
    #[cache(write_behind)]
    views: i64,
    #[cache(write_behind(max))]
    seen: String,
    #[cache(write_behind(add), write_behind(set))]
    likes: i64,
    #[cache(version, write_behind(add))]
    revision: i64,
    #[cache(index(name = "add_views"))]
    topic: i64,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct NotCounters {
    #[cache(id)]
    id: i64,
    #[cache(write_behind(add))]
    score: f64,
    #[cache(write_behind(add))]
    views: Option<i64>,
}

// None of the mistakes above causes an error where the model is used.
async fn uses(repo: MisusedRepo<sqlx::Sqlite>) {
    let _ = (repo.add_views(1, 1).await, repo.set_seen(1, String::new()).await);
}

fn main() {}
