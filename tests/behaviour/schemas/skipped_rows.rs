//! Triggers that keep a statement from writing its row: because it is redundant, to store the row
//! themselves, or to drop it.

use larder_tests::{Backend, each_database};
use rust_decimal::Decimal;
use sqlx::Postgres;
use uuid::Uuid;

use super::site::{Site, by_dialect, ids, swept};

#[derive(Clone, Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "skipped_events")]
struct Event {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    kind: String,
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "skipped_events")]
struct Numbered {
    #[cache(id, generated)]
    id: i64,
    kind: String,
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "skipped_visits")]
struct Visit {
    #[cache(id, generated)]
    id: Uuid,
    kind: String,
}

#[derive(Debug, sqlx::FromRow, larder::Cached)]
#[cache(table = "skipped_prices")]
struct Price {
    #[cache(id)]
    id: i64,
    amount: Decimal,
    name: String,
}

fn event(id: i64, kind: &str) -> Event {
    Event { id, kind: kind.into() }
}

/// A table of events, with a trigger that runs `first` and then skips the row if `when` holds.
fn skipping<DB: Backend>(event: &str, when: &str, first: &str) -> String {
    let postgres = format!(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF {when} THEN {first} RETURN NULL; END IF; RETURN NEW; END $$;
         CREATE TRIGGER skip BEFORE {event} ON skipped_events FOR EACH ROW EXECUTE FUNCTION skip()"
    );
    let sqlite = format!(
        "CREATE TRIGGER skip BEFORE {event} ON skipped_events WHEN {when}
         BEGIN {first} SELECT RAISE(IGNORE); END"
    );
    format!(
        "CREATE TABLE skipped_events (id BIGINT PRIMARY KEY, kind {{text}});
         INSERT INTO skipped_events VALUES (1, 'a'); {}",
        by_dialect::<DB>(&postgres, "", &sqlite)
    )
}

// MySQL's triggers cannot skip a row.
each_database!(
    #[on(postgres, sqlite)]
    mod skipped {
        #[tokio::test]
        async fn a_skipped_update_succeeds_only_if_the_row_holds_its_values() {
            let when = "NEW.kind = OLD.kind OR NEW.kind = 'forbidden'";
            let site = Site::<DB>::new(&skipping::<DB>("UPDATE", when, "")).await;
            let mut tx = site.writer.begin().await.unwrap();
            assert_eq!(tx.update(&event(1, "a")).await.unwrap(), event(1, "a"));
            assert_eq!(tx.upsert(&event(1, "a")).await.unwrap(), event(1, "a"));
            assert!(!swept(&tx.commit().await.unwrap(), "skipped_events"));

            let error = site.writer.repo::<Event>().update(&event(1, "forbidden")).await;
            assert!(error.unwrap_err().to_string().contains("dropped the write"));
        }

        #[tokio::test]
        async fn an_insert_that_a_trigger_makes_itself_is_returned_and_a_dropped_one_is_an_error() {
            let store = "INSERT INTO skipped_events SELECT NEW.id, lower(NEW.kind)
                WHERE NOT EXISTS (SELECT 1 FROM skipped_events WHERE id = NEW.id) AND NEW.kind <> 'X';";
            let schema = skipping::<DB>("INSERT", "NEW.kind <> lower(NEW.kind)", store);
            let site = Site::<DB>::new(&schema).await;
            let events = site.writer.repo::<Event>();
            let listed =
                async || ids(&site.read(async |db| db.repo::<Event>().by_kind("b").await).await);
            assert!(listed().await.is_empty());
            assert_eq!(events.insert(&event(2, "B")).await.unwrap(), event(2, "b"));
            assert_eq!(listed().await, [2]);
            for dropped in [event(1, "B"), event(3, "X")] {
                let error = events.insert(&dropped).await.unwrap_err();
                assert!(error.to_string().contains("dropped the write"));
            }
        }
    }
);

#[tokio::test]
async fn postgres_an_update_is_redundant_as_the_column_and_earlier_triggers_have_it() {
    let lower = "CREATE FUNCTION fold() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN NEW.name := lower(NEW.name); RETURN NEW; END $$;
        CREATE TRIGGER fold BEFORE UPDATE ON skipped_prices FOR EACH ROW EXECUTE FUNCTION fold();
        CREATE TRIGGER quiet BEFORE UPDATE ON skipped_prices FOR EACH ROW
            EXECUTE FUNCTION suppress_redundant_updates_trigger()";
    let own =
        "CREATE FUNCTION quiet() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER quiet BEFORE UPDATE ON skipped_prices FOR EACH ROW WHEN (OLD = NEW)
            EXECUTE FUNCTION quiet()";
    for (triggers, name) in [(lower, "TEA"), (own, "tea")] {
        let site = Site::<Postgres>::new(&format!(
            "CREATE TABLE skipped_prices (id BIGINT PRIMARY KEY, amount NUMERIC(8, 2), name TEXT);
             INSERT INTO skipped_prices VALUES (1, 1.5, 'tea'); {triggers}"
        ))
        .await;
        let price = Price { id: 1, amount: Decimal::new(15, 1), name: name.into() };
        let stored = site.writer.repo::<Price>().update(&price).await.unwrap();
        assert_eq!((stored.amount.to_string(), stored.name), ("1.50".into(), "tea".into()));
    }
}

#[tokio::test]
async fn postgres_an_update_that_another_trigger_drops_is_not_taken_for_redundant() {
    for body in ["RETURN CASE WHEN OLD.id = 1 THEN NULL ELSE NEW END;", "NEW := NULL; RETURN NEW;"]
    {
        let site = Site::<Postgres>::new(&format!(
            "CREATE TABLE skipped_events (id BIGINT PRIMARY KEY, kind TEXT);
             INSERT INTO skipped_events VALUES (1, 'a');
             CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$;
             CREATE TRIGGER skip BEFORE UPDATE ON skipped_events FOR EACH ROW EXECUTE FUNCTION skip();
             CREATE TRIGGER quiet BEFORE UPDATE ON skipped_events FOR EACH ROW
                 EXECUTE FUNCTION suppress_redundant_updates_trigger()"
        ))
        .await;
        let error = site.writer.repo::<Event>().update(&event(1, "b")).await.unwrap_err();
        assert!(error.to_string().contains("dropped the write"), "{body}");
    }
}

fn routed(table: &str, id: &str) -> String {
    format!(
        "CREATE TABLE {table} (id {id} PRIMARY KEY, kind TEXT);
         CREATE TABLE child () INHERITS ({table});
         CREATE FUNCTION route() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO child VALUES (NEW.*); RETURN NULL; END $$;
         CREATE TRIGGER route BEFORE INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION route()"
    )
}

#[tokio::test]
async fn postgres_an_insert_that_is_routed_to_a_child_is_returned_with_its_generated_id() {
    for id in ["BIGSERIAL", "BIGINT GENERATED BY DEFAULT AS IDENTITY"] {
        let site = Site::<Postgres>::new(&routed("skipped_events", id)).await;
        let listed =
            async || ids(&site.read(async |db| db.repo::<Event>().by_kind("a").await).await);
        assert!(listed().await.is_empty());
        let (events, new) = (site.writer.repo::<Numbered>(), Numbered { id: 0, kind: "a".into() });
        assert_eq!(events.insert(&new).await.unwrap().id, 1);
        assert_eq!(events.upsert(&new).await.unwrap().id, 2);
        site.writer.repo::<Event>().insert(&event(7, "a")).await.unwrap();
        site.writer.repo::<Event>().upsert(&event(8, "a")).await.unwrap();
        assert_eq!(listed().await, [1, 2, 7, 8]);
    }

    let site =
        Site::<Postgres>::new(&routed("skipped_visits", "UUID DEFAULT gen_random_uuid()")).await;
    let visits = site.writer.repo::<Visit>();
    for kind in ["a", "b"] {
        let stored = visits.insert(&Visit { id: Uuid::nil(), kind: kind.into() }).await.unwrap();
        assert_eq!(visits.get(stored.id).await.unwrap().unwrap().kind, kind);
    }
}
