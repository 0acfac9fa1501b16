//! A policy is part of each read.

use larder_tests::eventually;

use super::*;

const BY_MEMBERSHIP: &str = "CREATE POLICY own ON tenant_docs
    USING (org IN (SELECT org FROM tenant_members WHERE who = current_setting('app.who')))";

const BY_FUNCTION: &str = "
CREATE FUNCTION caller() RETURNS text LANGUAGE sql STABLE AS $$ SELECT nullif(current_setting('app.who', true), '') $$;
CREATE VIEW own_orgs AS SELECT org FROM tenant_members WHERE who = caller();
GRANT ALL ON own_orgs TO PUBLIC;
CREATE POLICY own ON tenant_docs USING (EXISTS (SELECT FROM own_orgs WHERE own_orgs.org = tenant_docs.org))";

/// The policy of the one table leads to the other's.
const BY_TWO_POLICIES: &str = "
CREATE TABLE tenant_people (who TEXT PRIMARY KEY); INSERT INTO tenant_people VALUES ('x'); GRANT ALL ON tenant_people TO PUBLIC;
ALTER TABLE tenant_members ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON tenant_members USING (who = current_setting('app.who') AND who IN (SELECT who FROM tenant_people));
CREATE POLICY own ON tenant_docs USING (org IN (SELECT org FROM tenant_members))";

fn x() -> Scope {
    member().set("app.who", "x")
}

#[tokio::test]
async fn a_write_to_what_a_policy_reads_invalidates() {
    for (policies, last) in [
        (BY_MEMBERSHIP, "DELETE FROM tenant_members"),
        (BY_FUNCTION, "UPDATE tenant_members SET who = 'y'"),
        (BY_TWO_POLICIES, "DELETE FROM tenant_people"),
    ] {
        let site = docs(policies).await;
        let seen = async || site.read(async |db| visible(&db.scoped(x())).await).await;
        assert_eq!(seen().await, [1]);
        write(&site.writer, "INSERT INTO tenant_members VALUES ('x', 'b')").await;
        assert_eq!(seen().await, [1, 2]);
        site.writer.repo::<Doc>().modify(3, |doc| doc.n = 31).await.unwrap();
        assert_eq!(origin(n(&site.local.scoped(x()), 1)).await, Origin::Local);
        write(&site.writer, last).await;
        assert_eq!(seen().await, [0; 0]);
    }
}

#[tokio::test]
async fn a_policy_that_reads_anything_else_is_not_cached_and_says_why() {
    let procedural = "CREATE FUNCTION allowed() RETURNS bool LANGUAGE plpgsql STABLE AS 'BEGIN RETURN true; END';";
    for (condition, cause) in [
        ("now() > '2020-01-01'", "calls `now`"),
        ("current_setting('app.other', true) IS NULL", "the setting `app.other`"),
        ("current_setting('app.' || org, true) IS NULL", "whose name it computes"),
        ("allowed()", "calls `allowed`"),
    ] {
        let site = docs(&format!(
            "{procedural} CREATE POLICY own ON tenant_docs USING (org = 'a' AND {condition})"
        ))
        .await;
        let db = site.local.scoped(x());
        let declared = || {
            db.query_scalar::<i64>("SELECT count(*) FROM tenant_docs")
                .depends_on::<Doc>()
                .fetch_one()
        };
        for _ in 0..2 {
            assert_eq!((visible(&db).await.unwrap(), *declared().await.unwrap()), (vec![1], 2));
        }
        let explained = db.repo::<Doc>().explain(1).await.unwrap().uncached_because.unwrap();
        assert!(explained.contains(cause) && db.stats().hits() == 0, "{explained}");
        assert!(db.health().uncached_because.contains(&explained));
    }
}

#[tokio::test]
async fn a_query_may_read_the_settings_and_the_role_of_its_scope() {
    let site = docs(BY_SETTING).await;
    for name in ["a", "b"] {
        let sql = "SELECT current_user || ' ' || current_setting('app.org')";
        let seen = site
            .read(async |db| db.scoped(org(name)).query_scalar::<String>(sql).fetch_one().await)
            .await;
        assert_eq!(*seen, format!("larder_member {name}"));
    }
}

#[tokio::test]
async fn a_new_function_or_policy_is_noticed() {
    let site = docs(BY_FUNCTION).await;
    let db = site.local.scoped(x());
    for (change, expected) in [
        (
            "CREATE OR REPLACE FUNCTION caller() RETURNS text LANGUAGE sql STABLE AS $$ SELECT 'y' $$",
            None,
        ),
        ("ALTER POLICY own ON tenant_docs USING (true)", Some(10)),
    ] {
        eventually("it is cached", async || origin(n(&db, 1)).await == Origin::Local).await;
        assert_ne!(n(&db, 1).await.unwrap(), expected);
        site.database.execute(change).await;
        eventually(change, async || n(&db, 1).await.unwrap() == expected).await;
    }
}

/// The rows are not compared, since Postgres itself keeps the old policies in a prepared statement.
#[tokio::test]
async fn a_change_among_the_members_of_a_policys_role_invalidates() {
    let group = format!("larder_group_{}", fastrand::u32(..));
    let site = docs(&format!(
        "CREATE ROLE {group}; CREATE POLICY all_of ON tenant_docs TO {group} USING (true)"
    ))
    .await;
    let db = site.local.scoped(x());
    for change in
        [format!("GRANT {group} TO larder_member"), format!("REVOKE {group} FROM larder_member")]
    {
        eventually("it is cached", async || origin(n(&db, 1)).await == Origin::Local).await;
        site.database.execute(&change).await;
        eventually(&change, async || n(&db.cached_only(), 1).await.is_err()).await;
    }
    site.database.execute(&format!("DROP POLICY all_of ON tenant_docs; DROP ROLE {group}")).await;
}
