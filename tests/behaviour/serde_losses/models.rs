use larder::Origin;
use larder_tests::{Backend, Log, each_database};
use serde_json::value::RawValue;
use sqlx::types::Json;

use super::{Millis, Secret, Settings, secret};
use crate::schemas::site::{Site, by_dialect};
use crate::shortcuts::traced;

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_hooks")]
struct Hook {
    #[cache(id)]
    id: i64,
    token: Secret,
    spare: Option<Secret>,
    delay: Millis,
    settings: Json<Settings>,
    payload: Json<Box<RawValue>>,
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_sessions")]
struct Session {
    #[cache(id)]
    token: Secret,
    #[cache(index)]
    owner: i64,
}

async fn site<DB: Backend + larder::Dialect>() -> Site<DB> {
    let rest = r#"'{"theme": "dark", "key": "inner"}', '{"a": [1, 2.50]}'"#;
    Site::new(&format!(
        "CREATE TABLE lossy_hooks (id BIGINT PRIMARY KEY, token {{text}}, spare {{text}}, delay BIGINT,
             settings {json}, payload {json});
         INSERT INTO lossy_hooks VALUES (1, 'old', 'other', 2000, {rest}), (2, '123', NULL, 2500, {rest}),
             (3, '\"quoted\"', NULL, 0, {rest}), (4, 'old', NULL, 1, {rest});
         CREATE TABLE lossy_sessions (token {{text}} PRIMARY KEY, owner BIGINT);
         INSERT INTO lossy_sessions VALUES ('mine', 1), ('***', 2)",
        json = by_dialect::<DB>("JSONB", "JSON", "TEXT"),
    ))
    .await
}

fn content(hook: &Hook) -> (&str, Option<&str>, i64, &str, &str) {
    let spare = hook.spare.as_ref().map(|spare| spare.0.as_str());
    (&hook.token.0, spare, hook.delay.0, &hook.settings.key.0, hook.payload.get())
}

each_database!(
    #[tokio::test]
    async fn modify_writes_a_change_that_serde_does_not_show() {
        let site = site::<DB>().await;
        let hooks = site.writer.repo::<Hook>();
        hooks.modify(1, |hook| hook.token = secret("new")).await.unwrap();
        hooks.modify(1, |hook| hook.delay = Millis(2001)).await.unwrap();
        let written = "SELECT delay FROM lossy_hooks WHERE token = 'new'";
        assert_eq!(DB::integers(site.writer.pool(), written).await.unwrap(), [2001]);

        let mut tx = site.writer.begin().await.unwrap();
        tx.modify::<Hook>(1, |hook| hook.token = secret("new")).await.unwrap();
        assert_eq!(tx.commit().await.unwrap().guards().len(), 0);
    }

    #[tokio::test]
    async fn masked_and_raw_columns_come_from_redis_as_the_database_holds_them() {
        let site = site::<DB>().await;
        for id in [1, 3] {
            let loaded = site.local.repo::<Hook>().get(id).await.unwrap().unwrap();
            let cached = site.remote.cached_only().repo::<Hook>().get(id).await.unwrap().unwrap();
            assert_eq!(content(&cached), content(&loaded));
            assert_eq!(cached.settings.key.0, "inner");
        }
    }

    #[tokio::test]
    async fn a_value_that_cannot_come_back_stays_in_its_process_with_one_warning() {
        let (log, site) = (Log::warnings(), site::<DB>().await);
        let (local, other) = (site.local.repo::<Hook>(), site.writer.repo::<Hook>());
        local.get(1).await.unwrap();
        local.get_many([2, 4]).await.unwrap();
        assert_eq!(
            log.count("::Hook` stays out of Redis: the column `delay`"),
            1,
            "{}",
            log.text()
        );
        assert_eq!(site.local.stats().uncacheable, 2);
        assert_eq!(traced(local.get(2)).await.1, Origin::Local);

        let (hook, origin) = traced(other.get(2)).await;
        assert_eq!((hook.unwrap().unwrap().delay, origin), (Millis(2500), Origin::Load));
        other.modify(2, |hook| hook.delay = Millis(3500)).await.unwrap();
        assert_eq!(local.get(2).await.unwrap().unwrap().delay, Millis(3500));
    }

    #[tokio::test]
    async fn an_index_lists_no_row_under_a_masked_id() {
        let site = site::<DB>().await;
        for node in [&site.local, &site.writer] {
            let found = node.repo::<Session>().by_owner(1).await.unwrap();
            assert_eq!(found[0].token.0, "mine");
            assert!(node.cached_only().repo::<Session>().by_owner(1).await.is_ok());
        }
    }
);

/// As with rust_decimal's `serde-float`.
#[derive(Debug, serde::Deserialize, sqlx::Type)]
#[sqlx(transparent)]
struct Rounded(rust_decimal::Decimal);

impl serde::Serialize for Rounded {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(self.0.try_into().unwrap())
    }
}

/// Written to the second, and read to any precision.
#[derive(Debug, serde::Deserialize, sqlx::Type)]
#[sqlx(transparent)]
struct Coarse(chrono::DateTime<chrono::Utc>);

impl serde::Serialize for Coarse {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.0.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
    }
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_payments")]
struct Payment {
    #[cache(id)]
    id: i64,
    amount: Rounded,
    paid: Coarse,
}

each_database!(
    #[on(postgres, mysql)]
    mod numbers {
        #[tokio::test]
        async fn rounded_decimals_and_times_come_from_redis_with_every_digit() {
            let amounts = ["-123456789012345678.500010", "0.000001", "10000.000000", "0.500000"];
            let row = |(id, amount)| format!("({id}, {amount}, '2024-02-29 23:59:58.000123')");
            let site = Site::<DB>::new(&format!(
                "CREATE TABLE lossy_payments (id BIGINT PRIMARY KEY, amount DECIMAL(26, 6), paid {});
                 INSERT INTO lossy_payments VALUES {}",
                by_dialect::<DB>("TIMESTAMPTZ", "DATETIME(6)", ""),
                Vec::from_iter((0..).zip(amounts).map(row)).join(", ")
            ))
            .await;
            for (id, amount) in (0..).zip(amounts) {
                site.local.repo::<Payment>().get(id).await.unwrap();
                let cached = site.remote.cached_only().repo::<Payment>().get(id).await;
                let cached = cached.unwrap().unwrap();
                assert_eq!(cached.amount.0.to_string(), amount);
                assert_eq!(cached.paid.0.timestamp_subsec_micros(), 123);
            }
        }
    }
);

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "lossy_lists")]
struct Lists {
    #[cache(id)]
    id: i64,
    tokens: Vec<Option<Secret>>,
    settings: Vec<Json<Settings>>,
    payload: Box<RawValue>,
}

#[tokio::test]
async fn postgres_arrays_of_masked_values_come_from_redis_whole() {
    let site = Site::<sqlx::Postgres>::new(
        r#"CREATE TABLE lossy_lists (id BIGINT PRIMARY KEY, tokens TEXT[], settings JSONB[], payload JSON);
           INSERT INTO lossy_lists VALUES (1, '{a,NULL}', ARRAY['{"theme": "", "key": "b"}'::jsonb], '[1,  2]')"#,
    )
    .await;
    site.local.repo::<Lists>().get(1).await.unwrap();
    let row = site.remote.cached_only().repo::<Lists>().get(1).await.unwrap().unwrap();
    let tokens = Vec::from_iter(row.tokens.iter().map(|it| it.as_ref().map(|it| it.0.as_str())));
    assert_eq!(tokens, [Some("a"), None]);
    assert_eq!((row.settings[0].key.0.as_str(), row.payload.get()), ("b", "[1,  2]"));
}
