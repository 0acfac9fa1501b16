//! Rows that foreign keys delete or change are invalidated, with and without capture.

use larder_tests::each_database;

use super::site::{Site, ids, swept};

larder::cache_key! {
    Staff(town_id: i64) -> i64 = "cascade:town:{town_id}:staff";
}

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "cascade_lands")]
struct Land {
    #[cache(id)]
    id: i64,
    name: String,
}

/// Two levels below a land. The towns in between have no model.
#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "cascade_clerks", invalidates(Staff(town_id)))]
struct Clerk {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    town_id: Option<i64>,
    #[cache(index)]
    boss_id: Option<i64>,
}

const ALL: &[&str] = &["cascade_lands", "cascade_towns", "cascade_clerks"];

/// No table, every table, and each level alone.
const CAPTURED: [&[&str]; 5] =
    [&[], ALL, &["cascade_lands"], &["cascade_towns"], &["cascade_clerks"]];

/// A town's id is its land's, so that a new key travels two levels.
fn schema(on_delete: &str) -> String {
    format!(
        "CREATE TABLE cascade_lands (id BIGINT PRIMARY KEY, name {{text}} NOT NULL);
         CREATE TABLE cascade_towns (id BIGINT PRIMARY KEY,
             FOREIGN KEY (id) REFERENCES cascade_lands (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE cascade_clerks (id BIGINT PRIMARY KEY, town_id BIGINT, boss_id BIGINT,
             FOREIGN KEY (town_id) REFERENCES cascade_towns (id) ON DELETE {on_delete} ON UPDATE CASCADE,
             FOREIGN KEY (boss_id) REFERENCES cascade_clerks (id) ON DELETE {on_delete});
         INSERT INTO cascade_lands VALUES (1, 'north'), (2, 'south');
         INSERT INTO cascade_towns VALUES (1), (2);
         INSERT INTO cascade_clerks VALUES (1, 1, NULL), (2, 2, 1), (3, 2, 2), (4, 2, NULL);"
    )
}

each_database!(
    /// The clerks of no town and of towns 1, 2 and 9, after checking all else that is cached of them.
    async fn clerks_by_town(site: &Site<DB>) -> Vec<Vec<i64>> {
        let read = site.read(async |db| {
            let clerks = db.repo::<Clerk>();
            let staff = db.fetch(Staff(1), |cx| async move {
                let count = "SELECT COUNT(*) FROM cascade_clerks WHERE town_id = 1";
                Ok(sqlx::query_scalar(count).fetch_one(cx.pool()).await?)
            });
            let towns = db.query_as::<(i64,)>("SELECT id FROM cascade_towns ORDER BY id");
            Ok((
                clerks.by_town_id_many([None, Some(1), Some(2), Some(9)]).await?,
                clerks.by_boss_id_many([None, Some(1), Some(2)]).await?,
                clerks.get_many(1..=4).await?,
                staff.await?,
                towns.depends_on_table("cascade_towns").fetch_all().await?,
            ))
        });
        read.await.0.iter().map(|clerks| ids(clerks)).collect()
    }

    async fn warm_site(on_delete: &str, captured: &[&str]) -> Site<DB> {
        let site = Site::capturing(&schema(on_delete), captured).await;
        assert_eq!(clerks_by_town(&site).await, [vec![], vec![1], vec![2, 3, 4], vec![]]);
        site
    }

    #[tokio::test]
    async fn a_delete_cascades_through_every_level() {
        for captured in CAPTURED {
            let site = warm_site("CASCADE", captured).await;
            site.writer.repo::<Land>().delete(1).await.unwrap();
            assert_eq!(clerks_by_town(&site).await, [vec![], vec![], vec![4], vec![]]);
        }
    }

    #[tokio::test]
    async fn children_show_null_after_set_null() {
        for captured in [&[], ALL] {
            let site = warm_site("SET NULL", captured).await;
            site.writer.repo::<Land>().delete(1).await.unwrap();
            assert_eq!(clerks_by_town(&site).await, [vec![1], vec![], vec![2, 3, 4], vec![]]);
            site.writer.repo::<Clerk>().delete(2).await.unwrap();
            assert_eq!(clerks_by_town(&site).await, [vec![1], vec![], vec![3, 4], vec![]]);
        }
    }

    #[tokio::test]
    async fn a_new_key_cascades_and_other_updates_leave_the_children_cached() {
        for captured in [&[], ALL] {
            let site = warm_site("CASCADE", captured).await;
            let mut tx = site.writer.begin().await.unwrap();
            tx.modify::<Land>(1, |land| land.name = "up".into()).await.unwrap();
            assert!(tx.commit().await.unwrap().guards().all(|name| !name.contains("clerks")));
            site.writer.repo::<Land>().modify(1, |land| land.id = 9).await.unwrap();
            assert_eq!(clerks_by_town(&site).await, [vec![], vec![], vec![2, 3, 4], vec![1]]);
        }
    }

    #[tokio::test]
    async fn raw_sql_cascades_whether_it_is_declared_or_captured() {
        for captured in [&[], ALL] {
            let site = warm_site("CASCADE", captured).await;
            let mut tx = site.writer.begin().await.unwrap();
            sqlx::query("DELETE FROM cascade_lands WHERE id = 2").execute(&mut *tx).await.unwrap();
            if captured.is_empty() {
                tx.invalidate_row::<Land>(2);
            }
            let committed = tx.commit().await.unwrap();
            assert_eq!(clerks_by_town(&site).await, [vec![], vec![1], vec![], vec![]]);
            let triggers_saw_it =
                !captured.is_empty() && <DB as larder_tests::Backend>::DIALECT != "mysql";
            assert_eq!(swept(&committed, "cascade_clerks"), !triggers_saw_it);
        }
    }
);

#[tokio::test]
async fn postgres_a_key_on_a_partition_or_an_heir_cascades_into_its_root() {
    for (root, child) in [
        ("PARTITION BY RANGE (id)", "PARTITION OF cascade_clerks DEFAULT"),
        ("", "() INHERITS (cascade_clerks)"),
    ] {
        let site = Site::<sqlx::Postgres>::new(&format!(
            "CREATE TABLE cascade_lands (id BIGINT PRIMARY KEY, name TEXT);
             CREATE TABLE cascade_clerks (id BIGINT PRIMARY KEY, town_id BIGINT, boss_id BIGINT) {root};
             CREATE TABLE some_clerks {child};
             ALTER TABLE some_clerks ADD FOREIGN KEY (town_id) REFERENCES cascade_lands ON DELETE CASCADE;
             INSERT INTO cascade_lands VALUES (1, 'north'); INSERT INTO some_clerks VALUES (1, 1, NULL)"
        ))
        .await;
        assert!(site.read(async |db| db.repo::<Clerk>().get(1).await).await.is_some());
        site.writer.repo::<Land>().delete(1).await.unwrap();
        assert!(site.read(async |db| db.repo::<Clerk>().get(1).await).await.is_none());
    }
}

#[tokio::test]
async fn postgres_a_row_that_leaves_the_partition_that_a_key_points_at_cascades_as_deleted() {
    let site = Site::<sqlx::Postgres>::new(
        "CREATE TABLE cascade_lands (id BIGINT PRIMARY KEY, name TEXT) PARTITION BY RANGE (id);
         CREATE TABLE near PARTITION OF cascade_lands FOR VALUES FROM (0) TO (10);
         CREATE TABLE far PARTITION OF cascade_lands DEFAULT;
         CREATE TABLE cascade_clerks (id BIGINT PRIMARY KEY, boss_id BIGINT,
             town_id BIGINT REFERENCES near ON DELETE CASCADE);
         INSERT INTO cascade_lands VALUES (1, 'north'); INSERT INTO cascade_clerks VALUES (1, NULL, 1)",
    )
    .await;
    assert!(site.read(async |db| db.repo::<Clerk>().get(1).await).await.is_some());
    site.writer.repo::<Land>().modify(1, |land| land.id = 11).await.unwrap();
    assert!(site.read(async |db| db.repo::<Clerk>().get(1).await).await.is_none());
}
