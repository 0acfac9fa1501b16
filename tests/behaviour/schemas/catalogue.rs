//! A model that does not fit its table is refused, with the reason.

use larder::{Cache, Db};
use larder_tests::{Backend, TestDatabase, each_database};
use sqlx::pool::PoolOptions;
use sqlx::{MySql, Postgres};

use super::site::{assert_refused, by_dialect, lone_node};

#[derive(Debug, PartialEq, sqlx::FromRow, larder::Cached)]
#[cache(table = "checked_members")]
struct Member {
    #[cache(id, generated)]
    id: i64,
    #[cache(unique)]
    email: String,
}

fn member(email: &str) -> Member {
    Member { id: 0, email: email.into() }
}

each_database!(
    async fn check(database: &TestDatabase<DB>) -> larder::Result<Db<DB>> {
        let cache = Cache::builder("test").build().await?;
        Db::builder(database.pool(1).await, cache).check::<Member>().build().await
    }

    #[tokio::test]
    async fn start_up_names_what_the_table_lacks() {
        let database = TestDatabase::<DB>::new().await;
        assert_refused(check(&database).await, "`checked_members` does not exist");
        let not_unique = "`Member` takes (email) to be unique";
        for (columns, reason) in [
            ("id {id}, mail {text}", "reads the column `email`"),
            ("id BIGINT, email {text} UNIQUE", "`Member` takes (id) to be unique"),
            ("id {id}, email {text}", not_unique),
            ("id {id}, email {text}, team BIGINT, UNIQUE (email, team)", not_unique),
        ] {
            database.execute(&format!("CREATE TABLE checked_members ({columns})")).await;
            assert_refused(check(&database).await, reason);
            database.execute("DROP TABLE checked_members").await;
        }
    }

    #[tokio::test]
    async fn first_use_fails_until_a_migration_makes_the_model_fit() {
        let database = TestDatabase::<DB>::new().await;
        let members = lone_node(database.pool(1).await).await.unwrap().repo::<Member>();
        assert_refused(members.get(1).await, "does not exist");
        database
            .execute(
                "CREATE TABLE people (id {id}, email {text});
                 CREATE VIEW checked_members AS SELECT * FROM people",
            )
            .await;
        assert_refused(members.get(1).await, "is not a table");
        database
            .execute(
                "DROP VIEW checked_members; ALTER TABLE people RENAME TO checked_members;
                 CREATE INDEX plain ON checked_members (email)",
            )
            .await;
        assert_refused(members.insert(&member("a")).await, "or declare it as `index`");
        database.execute("CREATE UNIQUE INDEX enforced ON checked_members (email)").await;
        members.insert(&member("a")).await.unwrap();
        assert_eq!(members.by_email("a").await.unwrap().unwrap().id, 1);
    }

    #[tokio::test]
    async fn a_unique_index_on_an_expression_of_the_column_counts() {
        let database = TestDatabase::<DB>::new().await;
        database.execute("CREATE TABLE checked_members (id {id}, email {text})").await;
        let index = "CREATE UNIQUE INDEX folded ON checked_members (lower(email))";
        let generated = "ALTER TABLE checked_members
            ADD folded VARCHAR(255) AS (lower(email)) VIRTUAL, ADD UNIQUE (folded)";
        database.execute(by_dialect::<DB>(index, generated, index)).await;
        let members = check(&database).await.unwrap().repo::<Member>();
        members.insert(&member("Ann")).await.unwrap();
        assert!(members.insert(&member("ANN")).await.unwrap_err().is_unique_violation());
        assert!(members.by_email("Ann").await.unwrap().is_some());
        assert_eq!(members.by_email("ann").await.unwrap(), None);
    }

    #[tokio::test]
    async fn an_index_of_some_rows_does_not_make_a_column_unique() {
        let database = TestDatabase::<DB>::new().await;
        database.execute("CREATE TABLE checked_members (id {id}, email {text}, paid INT)").await;
        let index = "CREATE UNIQUE INDEX payers ON checked_members (email) WHERE paid = 1";
        let generated = "ALTER TABLE checked_members
            ADD payer VARCHAR(255) AS (IF(paid = 1, email, NULL)) VIRTUAL, ADD UNIQUE (payer)";
        database.execute(by_dialect::<DB>(index, generated, index)).await;
        assert_refused(check(&database).await, "takes (email) to be unique");
    }
);

#[tokio::test]
async fn postgres_rows_that_inheritance_lets_share_an_id_are_an_error() {
    let database = TestDatabase::<Postgres>::new().await;
    database
        .execute(
            "CREATE TABLE checked_members (id {id}, email TEXT UNIQUE);
             CREATE TABLE former () INHERITS (checked_members);
             INSERT INTO checked_members VALUES (1, 'a'); INSERT INTO former VALUES (1, 'b')",
        )
        .await;
    let members = lone_node(database.pool(1).await).await.unwrap().repo::<Member>();
    assert_refused(members.get(1).await, "several rows");
    assert_refused(members.delete(1).await, "several rows");
}

#[tokio::test]
async fn mysql_tables_without_transactions_are_refused() {
    let database = TestDatabase::<MySql>::new().await;
    let table = "CREATE TABLE checked_members (id {id}, email VARCHAR(50) UNIQUE) ENGINE = MyISAM";
    database.execute(table).await;
    let members = lone_node(database.pool(1).await).await.unwrap().repo::<Member>();
    assert_refused(members.get(1).await, "MyISAM, which has no transactions");
    database.execute("ALTER TABLE checked_members ENGINE = InnoDB").await;
    assert_eq!(members.get(1).await.unwrap(), None);
}

#[tokio::test]
async fn mysql_sessions_that_could_load_old_or_uncommitted_rows_are_refused() {
    let database = TestDatabase::<MySql>::new().await;
    for (setting, reason) in [
        ("SET autocommit = 0", "`autocommit` is OFF"),
        ("SET completion_type = 'CHAIN'", "`completion_type` is CHAIN"),
        ("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", "is READ-UNCOMMITTED"),
    ] {
        let pool = PoolOptions::<MySql>::new()
            .after_connect(move |connection, _| MySql::run_script(connection, setting))
            .connect(database.url());
        assert_refused(lone_node(pool.await.unwrap()).await, reason);
    }
}

#[tokio::test]
async fn mysql_cannot_insert_with_a_generated_id_that_it_does_not_report() {
    let database = TestDatabase::<MySql>::new().await;
    database
        .execute(
            "CREATE TABLE checked_members (id BIGINT PRIMARY KEY DEFAULT 7, email {text} UNIQUE);
             INSERT INTO checked_members VALUES (1, 'a')",
        )
        .await;
    let members = lone_node(database.pool(1).await).await.unwrap().repo::<Member>();
    assert_refused(members.insert(&member("b")).await, "only an AUTO_INCREMENT id");
    assert_eq!(members.get(7).await.unwrap(), None);
    members.modify(1, |member| member.email = "c".into()).await.unwrap();
    assert_eq!(members.by_email("c").await.unwrap().unwrap().id, 1);
}
