//! Where the database's equality is not byte equality, its answer counts.

use larder_tests::each_database;
use sqlx::{MySql, Postgres, Sqlite};

use super::site::Site;

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "collated_words")]
struct Word {
    #[cache(id)]
    spelling: String,
    #[cache(unique)]
    code: String,
    #[cache(index)]
    topic: String,
    uses: i64,
}

fn schema(text: &str) -> String {
    format!(
        "CREATE TABLE collated_words (spelling {text} PRIMARY KEY, code {text} NOT NULL UNIQUE,
             topic {text} NOT NULL, uses BIGINT NOT NULL)"
    )
}

/// Writes a row under one spelling, and reads and writes it under another that equals it.
macro_rules! assert_same_key {
    ($site:expr, $stored:expr, $asked:expr) => {{
        let (site, stored, asked): (_, &str, &str) = ($site, $stored, $asked);
        let uses = async || {
            let found = site.read(async |db| {
                let (words, keys) = (db.repo::<Word>(), [asked, "other", stored]);
                let mut found = vec![words.get(asked).await?, words.by_code(asked).await?];
                found.push(words.by_topic(asked).await?.pop());
                for mut batch in [words.get_many(keys).await?, words.by_code_many(keys).await?] {
                    assert_eq!(batch.remove(1), None);
                    found.extend(batch);
                }
                Ok(found)
            });
            let found = found.await;
            assert!(found.iter().all(|word| *word == found[0]), "{found:?}");
            found[0].as_ref().map(|word| word.uses)
        };
        let word = |text: &str, uses| Word {
            spelling: text.into(),
            code: text.into(),
            topic: text.into(),
            uses,
        };
        let words = site.writer.repo::<Word>();
        assert_eq!(uses().await, None);
        words.insert(&word(stored, 1)).await.unwrap();
        assert_eq!(uses().await, Some(1));
        words.modify(stored, |word| word.uses = 2).await.unwrap();
        assert_eq!(uses().await, Some(2));
        words.upsert(&word(asked, 3)).await.unwrap();
        assert_eq!(uses().await, Some(3));
        assert!(words.delete(asked).await.unwrap());
        assert_eq!(uses().await, None);
    }};
}

each_database!(
    #[tokio::test]
    async fn a_case_insensitive_key_finds_what_was_written_in_another_case() {
        for captured in [&[][..], &["collated_words"]] {
            let site = Site::<DB>::capturing(&schema("{text_nocase}"), captured).await;
            assert_same_key!(site, "foo", "FOO");
        }
    }

    #[tokio::test]
    async fn a_binary_collation_keeps_case_and_spaces_apart_with_a_guard_for_each() {
        let site = Site::<DB>::new(&schema("{text}")).await;
        let keys = ["foo", "FOO", "foo ", "föö", "", "a'\"\\\n🦀"];
        for (written, key) in keys.into_iter().enumerate() {
            let found = site.read(async |db| db.repo::<Word>().get_many(keys).await).await;
            assert_eq!(found.iter().flatten().count(), written);
            let word = Word { spelling: key.into(), code: key.into(), topic: "t".into(), uses: 0 };
            site.writer.repo::<Word>().insert(&word).await.unwrap();
        }
        let found = site.read(async |db| db.repo::<Word>().get_many(keys).await).await;
        assert_eq!(Vec::from_iter(found.iter().flatten().map(|word| &word.spelling)), keys);
        site.writer.repo::<Word>().delete("foo").await.unwrap();
        assert!(site.remote.cached_only().repo::<Word>().get("FOO").await.unwrap().is_some());
    }
);

#[tokio::test]
async fn postgres_citext_ignores_case_although_sqlx_binds_text() {
    let site =
        Site::<Postgres>::new(&format!("CREATE EXTENSION citext; {}", schema("citext"))).await;
    assert_same_key!(site, "foo", "FOO");
}

#[tokio::test]
async fn postgres_char_ignores_its_padding() {
    assert_same_key!(Site::<Postgres>::new(&schema("CHAR(8)")).await, "foo", "foo  ");
}

#[tokio::test]
async fn mysql_ignores_trailing_spaces_even_in_utf8mb4_bin() {
    let site = Site::<MySql>::new(&schema("VARCHAR(20) COLLATE utf8mb4_bin")).await;
    assert_same_key!(site, "foo", "foo  ");
}

#[tokio::test]
async fn mysql_ignores_accents_in_latin1() {
    let site = Site::<MySql>::new(&schema("VARCHAR(20) CHARACTER SET latin1")).await;
    assert_same_key!(site, "café", "CAFE");
}

#[tokio::test]
async fn sqlite_rtrim_ignores_trailing_spaces() {
    assert_same_key!(Site::<Sqlite>::new(&schema("TEXT COLLATE RTRIM")).await, "foo", "foo  ");
}
