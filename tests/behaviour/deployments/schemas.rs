//! A schema for each tenant.

use larder::Capture;
use larder_tests::eventually;

use super::*;

fn tenant(name: &str) -> Scope {
    Scope::new().search_path([name, "public"])
}

fn create(schema: &str, n: i64) -> String {
    format!(
        r#"CREATE SCHEMA IF NOT EXISTS "{schema}"; CREATE TABLE "{schema}".tenant_docs (LIKE public.tenant_docs INCLUDING ALL);
           INSERT INTO "{schema}".tenant_docs VALUES (1, 1, '', {n});"#
    )
}

#[tokio::test]
async fn a_name_means_the_table_of_the_scopes_schema() {
    let site = docs(&(create("One, two", 1) + &create("three", 3))).await;
    Capture::new().all_tables_in("three").install(site.writer.pool()).await.unwrap();
    let seen = async |name: &str| {
        let queried = "SELECT n FROM tenant_docs WHERE id = 1";
        site.read(async |db| {
            let db = db.scoped(tenant(name));
            Ok([n(&db, 1).await?.unwrap(), *db.query_scalar::<i64>(queried).fetch_one().await?])
        })
        .await
    };
    assert_eq!(
        [seen("One, two").await, seen("three").await, seen("public").await],
        [[1; 2], [3; 2], [10; 2]]
    );

    let (first, third) =
        (site.writer.scoped(tenant("One, two")), site.local.scoped(tenant("three")));
    first.repo::<Doc>().modify(1, |doc| doc.n = 2).await.unwrap();
    assert_eq!((seen("One, two").await, origin(n(&third, 1)).await), ([2; 2], Origin::Local));
    write(&first, "UPDATE tenant_docs SET n = 4").await;
    assert_eq!(seen("One, two").await, [4; 2]);
    site.database.execute(r#"UPDATE "One, two".tenant_docs SET n = 5"#).await;
    first.invalidate_model::<Doc>().await.unwrap();
    assert_eq!(seen("One, two").await, [5; 2]);
    write(&site.writer, "UPDATE three.tenant_docs SET n = 6").await;
    assert_eq!(seen("three").await, [6; 2]);
    site.database.execute("UPDATE three.tenant_docs SET n = 7").await;
    eventually("capture reports it", async || n(&third, 1).await.unwrap() == Some(7)).await;
}

#[tokio::test]
async fn a_schema_that_is_created_or_migrated_later_is_noticed() {
    let site = docs(&create("other", 9)).await;
    let [late, other] = ["Late", "other"].map(|name| site.local.scoped(tenant(name)));
    assert_eq!((n(&late, 1).await.unwrap(), n(&other, 1).await.unwrap()), (Some(10), Some(9)));
    for (change, expected) in
        [(create("Late", 1), Some(1)), (r#"TRUNCATE "Late".tenant_docs"#.into(), None)]
    {
        site.database.execute(&change).await;
        eventually(&change, async || n(&late, 1).await.unwrap() == expected).await;
    }
    assert_eq!(origin(n(&other, 1)).await, Origin::Local);
}

#[tokio::test]
async fn a_node_forgets_old_kinds_of_scope_together_with_their_entries() {
    let site = docs(&create("first", 1)).await;
    let first = site.local.scoped(tenant("first"));
    n(&first, 1).await.unwrap();
    assert_eq!(origin(n(&first, 1)).await, Origin::Local);
    for other in 0..2_000 {
        drop(site.local.scoped(tenant(&other.to_string())).begin().await.unwrap());
    }
    // A look at the schema holds on to each for a moment, so it may take a few more.
    let mut more = 2_000..;
    eventually("its entries are gone", async || {
        drop(site.local.scoped(tenant(&more.next().unwrap().to_string())).begin().await.unwrap());
        origin(n(&first, 1)).await == Origin::Load
    })
    .await;
    assert_eq!(origin(n(&first, 1)).await, Origin::Local);
}

const READ: &str = "SELECT n FROM tenant_docs WHERE id = $1";

larder::cache_key! { OfTenant -> i64 = "tenant:n"; }

#[tokio::test]
async fn prepared_statements_follow_a_table_that_takes_a_name_over() {
    let site = docs("CREATE SCHEMA late").await;
    let db = site.local.scoped(tenant("late"));
    let seen = async || {
        let loader = async |cx: larder::Cx<Postgres>| {
            Ok(sqlx::query_scalar(READ).bind(1_i64).fetch_one(&cx).await?)
        };
        let mut tx = db.begin().await.unwrap();
        let raw: i64 = sqlx::query_scalar(READ).bind(1_i64).fetch_one(&mut tx).await.unwrap();
        tx.rollback().await.unwrap();
        let queried = *db.query_scalar::<i64>(READ).bind(1_i64).fetch_one().await.unwrap();
        [raw, queried, *db.fetch(OfTenant, loader).await.unwrap()]
    };
    // Often enough for each connection to have prepared it.
    for _ in 0..20 {
        assert_eq!(seen().await, [10; 3]);
    }
    site.database
        .execute("CREATE TABLE late.tenant_docs AS SELECT 1::int8 AS id, 1::int8 AS n")
        .await;
    eventually("all read the new table", async || seen().await == [1; 3]).await;
}

#[tokio::test]
async fn tenants_whose_tables_have_other_types_share_connections() {
    let site = docs(
        "CREATE SCHEMA a; CREATE TABLE a.things AS SELECT 1::int8 AS n;
         CREATE SCHEMA b; CREATE TABLE b.things AS SELECT 2::int8 AS n, 0 AS added",
    )
    .await;
    for (name, expected) in [("a", 1), ("b", 2), ("b", 2)].repeat(8) {
        let db = site.local.scoped(tenant(name));
        db.invalidate_table("things").await.unwrap();
        let found = db.query_scalar::<i64>("SELECT * FROM things").fetch_one().await.unwrap();
        assert_eq!(*found, expected);
    }
}

#[tokio::test]
async fn a_policy_stays_with_its_table_when_another_takes_the_name() {
    let site = docs(
        "CREATE POLICY own ON tenant_docs USING (org IN (SELECT org FROM tenant_members));
         CREATE SCHEMA late; GRANT ALL ON SCHEMA late TO PUBLIC",
    )
    .await;
    let db = site.local.scoped(member().search_path(["late", "public"]));
    // Describes the table, and does not yet follow its policy.
    write(&db, "UPDATE tenant_docs SET n = n").await;
    site.database.execute("CREATE TABLE late.tenant_members (org TEXT)").await;
    assert_eq!(visible(&db).await.unwrap(), [1]);
    write(&site.writer, "DELETE FROM public.tenant_members").await;
    assert_eq!(visible(&db).await.unwrap(), [0; 0]);
}

#[tokio::test]
async fn a_dropped_tenant_costs_the_others_nothing() {
    let role = format!("larder_tenant_{}", fastrand::u32(..));
    let grants = format!(
        "CREATE ROLE {role}; GRANT ALL ON SCHEMA gone TO {role}; GRANT ALL ON gone.tenant_docs TO {role}"
    );
    let site =
        docs(&(create("gone", 1) + &create("stays", 2) + &create("last", 3) + &grants)).await;
    let (gone, stays) =
        (site.local.scoped(tenant("gone").role(&role)), site.local.scoped(tenant("stays")));
    assert_eq!((n(&gone, 1).await.unwrap(), n(&stays, 1).await.unwrap()), (Some(1), Some(2)));
    site.database.execute(&format!("DROP SCHEMA gone CASCADE; DROP ROLE {role}")).await;
    eventually("it is noticed", async || n(&gone, 1).await.is_err()).await;
    // A later look shows that the one which noticed has ended.
    let last = site.local.scoped(tenant("last"));
    assert_eq!(n(&last, 1).await.unwrap(), Some(3));
    site.database.execute("TRUNCATE last.tenant_docs").await;
    eventually("a look has followed", async || n(&last, 1).await.unwrap().is_none()).await;
    assert_eq!(origin(n(&stays, 1)).await, Origin::Local);
}

#[tokio::test]
async fn a_declared_loader_is_not_cached_where_its_table_may_be_another() {
    let site = docs(&create("one", 1)).await;
    let db = site.local.scoped(tenant("one"));
    let loader = async |cx: larder::Cx<Postgres>| {
        Ok(sqlx::query_scalar(READ).bind(1_i64).fetch_one(cx.pool()).await?)
    };
    assert_eq!(*db.entry(OfTenant).depends_on::<Doc>().fetch(loader).await.unwrap(), 10);
    write(&site.writer, "UPDATE public.tenant_docs SET n = 11").await;
    assert_eq!(*db.entry(OfTenant).depends_on::<Doc>().fetch(loader).await.unwrap(), 11);
}

#[tokio::test]
async fn a_function_is_the_same_whichever_path_spells_it() {
    let function = "CREATE FUNCTION one.total() RETURNS numeric LANGUAGE sql STABLE RETURN (SELECT sum(n) FROM one.tenant_docs);";
    let site = docs(&(create("one", 1) + function)).await;
    let db = site.local.scoped(tenant("one"));
    let total = || db.query_scalar::<i64>("SELECT total()::int8").fetch_one();
    assert_eq!(*total().await.unwrap(), 1);
    site.local.query_scalar::<i64>("SELECT one.total()::int8").fetch_one().await.unwrap();
    assert_eq!(origin(total()).await, Origin::Local);
}

#[tokio::test]
async fn a_node_that_starts_after_a_tenants_migration_does_not_serve_a_value_built_before() {
    let site = docs(&create("one", 1)).await;
    let fetch = async |db: &Db<Postgres>| {
        let loader = async |cx: larder::Cx<Postgres>| Ok(n(&cx, 1).await?.unwrap_or(-1));
        *db.scoped(tenant("one")).fetch(OfTenant, loader).await.unwrap()
    };
    assert_eq!(fetch(&site.writer).await, 1);
    eventually("it is in Redis", async || {
        let entry = site.writer.scoped(tenant("one"));
        entry.entry(OfTenant).explain().await.unwrap().redis.is_some()
    })
    .await;
    site.writer.shutdown().await.unwrap();
    site.database.execute("TRUNCATE one.tenant_docs").await;
    assert_eq!(fetch(&site.remote).await, -1);
}

#[tokio::test]
#[ignore = "a measurement for the guide to tenants"]
async fn a_thousand_schemas() {
    let site = docs("").await;
    for tenant in 0..1_000 {
        site.database.execute(&create(&format!("t{tenant}"), tenant)).await;
    }
    let memory = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status.lines().find(|line| line.starts_with("VmRSS")).unwrap().to_owned()
    };
    println!("before: {}", memory());
    for (round, expected) in [(1, Origin::Load), (2, Origin::Local)] {
        let began = std::time::Instant::now();
        for at in 0..1_000 {
            assert_eq!(origin(n(&site.local.scoped(tenant(&format!("t{at}"))), 1)).await, expected);
        }
        println!("round {round}: {:?}, {}", began.elapsed(), memory());
    }
    let (last, began) = (site.local.scoped(tenant("t999")), std::time::Instant::now());
    site.database.execute("TRUNCATE t999.tenant_docs").await;
    eventually("it is noticed", async || n(&last, 1).await.unwrap().is_none()).await;
    println!("a TRUNCATE was noticed after {:?}", began.elapsed());
}
