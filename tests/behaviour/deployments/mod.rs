//! Tenants, read replicas and hosted Redis.

mod hosted;
mod policies;
mod replicas;
mod schemas;
mod scopes;
mod tls;

use larder::{Cached, Db, Origin, Result, Scope, observe};
use sqlx::{FromRow, Postgres};

use crate::schemas::site::Site;

/// Roles belong to the server, which tests share. This one may read no table of Larder's.
const MEMBER: &str = "DO $$ BEGIN CREATE ROLE larder_member; EXCEPTION WHEN duplicate_object OR unique_violation THEN END $$";

const DOCS: &str = "
CREATE TABLE tenant_docs (id BIGINT PRIMARY KEY, folder BIGINT NOT NULL, org TEXT NOT NULL, n BIGINT NOT NULL, views BIGINT NOT NULL DEFAULT 0);
CREATE TABLE tenant_members (who TEXT, org TEXT, PRIMARY KEY (who, org));
INSERT INTO tenant_docs VALUES (1, 1, 'a', 10), (2, 1, 'b', 20), (3, 2, 'a', 30);
INSERT INTO tenant_members VALUES ('x', 'a');
ALTER TABLE tenant_docs ENABLE ROW LEVEL SECURITY;
GRANT ALL ON tenant_docs, tenant_members TO PUBLIC;";

const BY_SETTING: &str =
    "CREATE POLICY own ON tenant_docs USING (org = current_setting('app.org'))";

#[derive(Clone, Debug, PartialEq, FromRow, Cached)]
#[cache(table = "tenant_docs")]
struct Doc {
    #[cache(id)]
    id: i64,
    #[cache(index)]
    folder: i64,
    org: String,
    n: i64,
    #[cache(write_behind(add))]
    views: i64,
}

async fn docs(policies: &str) -> Site<Postgres> {
    let site = Site::new(MEMBER).await;
    site.database.execute(&format!("{DOCS} {policies}")).await;
    site
}

fn member() -> Scope {
    Scope::new().role("larder_member")
}

fn org(name: impl std::fmt::Display) -> Scope {
    member().set("app.org", name)
}

async fn n(db: &Db<Postgres>, id: i64) -> Result<Option<i64>> {
    Ok(db.repo::<Doc>().get(id).await?.map(|doc| doc.n))
}

/// What a scope sees of folder 1 by a row, a list, a count and a query. They must agree.
async fn visible(db: &Db<Postgres>) -> Result<Vec<i64>> {
    let docs = db.repo::<Doc>();
    let ids = Vec::from_iter(docs.get_many([1, 2]).await?.into_iter().flatten().map(|doc| doc.id));
    let queried = db.query_scalar::<i64>("SELECT id FROM tenant_docs WHERE folder = 1 ORDER BY id");
    assert_eq!(*queried.fetch_all().await?, ids);
    assert_eq!(crate::schemas::site::ids(&docs.by_folder(1).await?), ids);
    assert_eq!(docs.count(DocByFolder(1)).await?, ids.len() as u64);
    Ok(ids)
}

async fn origin<T>(read: impl Future<Output = Result<T>>) -> Origin {
    let (read, observed) = observe(read).await;
    read.map(drop).unwrap();
    observed.origin().unwrap()
}

async fn write(db: &Db<Postgres>, sql: &'static str) {
    let mut tx = db.begin().await.unwrap();
    sqlx::raw_sql(sql).execute(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
}
