//! Pages of short and long lists, and bulk inserts, on tables of their own.

use std::time::Instant;

use anyhow::{Result, ensure};
use larder::{Db, Freshness, Paging};
use sqlx::{Postgres, QueryBuilder};

use crate::ratios::{Turns, alternate};
use crate::rig::Rig;

const PAIRS: usize = 61;
const PAGES_PER_TURN: usize = 50;
const BULK: usize = 1_000;

/// Product's columns, as an application would have them for new rows and lists.
#[derive(Clone, sqlx::FromRow, larder::Cached)]
#[cache(table = "listings")]
struct Listing {
    #[cache(id, generated)]
    id: i64,
    sku: String,
    name: String,
    description: String,
    #[cache(index(order_by(desc(price_cents))))]
    category_id: i64,
    price_cents: i64,
}

const CREATE: &str = "DROP TABLE IF EXISTS listings;
    CREATE TABLE listings (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sku TEXT NOT NULL, name TEXT NOT NULL,
        description TEXT NOT NULL, category_id BIGINT NOT NULL, price_cents BIGINT NOT NULL);
    CREATE INDEX ON listings (category_id, price_cents DESC, id)";

/// Category 1 gets 1,000 rows, and category 2 gets 100,000.
const FILL: &str = "INSERT INTO listings (sku, name, description, category_id, price_cents)
    SELECT 'SKU-' || n, 'Product number ' || n, repeat(md5(n::text), 5), CASE WHEN n % 101 = 0 THEN 1 ELSE 2 END, n % 9900
    FROM generate_series(1, 101000) AS n;
    ANALYZE listings";

async fn on_new_table(rig: &Rig, fill: &'static str) -> Result<Db<Postgres>> {
    for script in [CREATE, fill] {
        sqlx::raw_sql(script).execute(&rig.pool).await?;
    }
    Ok(rig.larder(Freshness::Checked).await?.db)
}

/// Cold first pages of the long list, against those of the short one.
pub async fn pages(rig: &Rig) -> Result<Turns> {
    let db = on_new_table(rig, FILL).await?;
    let listings = db.refresh().repo::<Listing>();
    let turn = async |category: i64| {
        let started = Instant::now();
        for _ in 0..PAGES_PER_TURN {
            let page = listings.page(ListingByCategoryId(category), Paging::limit(20)).await?;
            ensure!(page.rows.len() == 20, "a page is short");
        }
        Ok(PAGES_PER_TURN as f64 / started.elapsed().as_secs_f64())
    };
    let turns = alternate(PAIRS, async || turn(2).await, async || turn(1).await).await;
    db.shutdown().await?;
    turns
}

/// `insert_many` against one INSERT, which gives its rows back too if `returning`.
pub async fn inserts(rig: &Rig, returning: bool) -> Result<Turns> {
    let db = on_new_table(rig, "").await?;
    let rows = Vec::from_iter((0..BULK as i64).map(|n| Listing {
        id: 0,
        sku: format!("SKU-{n:08}"),
        name: format!("Product number {n}"),
        description: format!("{n:032x}").repeat(5),
        category_id: n % 100,
        price_cents: 100 + n,
    }));
    let ours = async || {
        let started = Instant::now();
        ensure!(db.repo::<Listing>().insert_many(&rows).await?.len() == BULK, "rows are missing");
        Ok(1.0 / started.elapsed().as_secs_f64())
    };
    let theirs = async || {
        let started = Instant::now();
        let mut insert = QueryBuilder::new(
            "INSERT INTO listings (sku, name, description, category_id, price_cents) ",
        );
        insert.push_values(&rows, |mut values, row| {
            values.push_bind(&row.sku).push_bind(&row.name).push_bind(&row.description);
            values.push_bind(row.category_id).push_bind(row.price_cents);
        });
        insert.push(if returning { " RETURNING *" } else { "" });
        insert.build_query_as::<Listing>().fetch_all(&rig.pool).await?;
        Ok(1.0 / started.elapsed().as_secs_f64())
    };
    let turns = alternate(PAIRS, ours, theirs).await;
    db.shutdown().await?;
    turns
}
