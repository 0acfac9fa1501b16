use larder::{Cached, cache_key};
use sqlx::FromRow;

#[derive(Clone, serde::Serialize, serde::Deserialize, sqlx::Type)]
#[sqlx(transparent)]
struct NotKey(i64);

#[derive(sqlx::Type)]
#[sqlx(transparent)]
struct NotSerde(i64);

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct OneWay(i64);

impl From<i64> for OneWay {
    fn from(number: i64) -> Self {
        Self(number)
    }
}

cache_key! {
    Stats(category_id: i64) -> u8 = "stats:{category_id}";
    Top -> u8 = "top";
    BadArgument(id: NotKey) -> u8 = "a:{id}";
    BadValue -> NotSerde = "b";
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
#[cache(invalidates(Stats(category_id)))]
#[cache(invalidates(Stats))]
#[cache(invalidates(Top(id)))]
#[cache(invalidates(String))]
struct BadDeclarations {
    #[cache(id)]
    id: i64,
    category_id: i32,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct BadFields {
    #[cache(id)]
    id: i64,
    secret: NotSerde,
    #[cache(version)]
    revision: String,
    #[sqlx(try_from = "i64")]
    converted: OneWay,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct BadId {
    #[cache(id)]
    id: NotKey,
}

#[derive(FromRow, Cached)]
#[cache(table = "t")]
struct BadIndex {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    owner: NotKey,
}

fn main() {}
