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
