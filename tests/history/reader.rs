//! Reads of every kind, each handed to the judge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use fastrand::Rng;
use larder::web::{RequestLayer, ResponseCacheLayer};
use larder::{Cx, Db, Origin, Result, in_request, observe};
use larder_tests::{Backend, PATIENCE, each_database};
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};

use crate::database::Database;
use crate::items::{
    CODES, Filter, HOT_ITEMS, ITEMS, Inventory, Item, ItemByShelf, Page, SHELVES, Shelf, Stock,
};
use crate::judge::Violation;
use crate::node::Node;
use crate::plan::Pace;

const ON_SHELF: &str = "SELECT id, code, shelf, version, attempt FROM items WHERE shelf = ?";

const PLACED: &str = "SELECT i.id, i.code, i.shelf, i.version, i.attempt
    FROM places p JOIN items i ON i.id = p.id WHERE p.shelf = ?";

#[derive(Clone, Copy, Debug)]
pub enum Read {
    Row(i64),
    Rows([i64; 3]),
    Unique(i64),
    Index(i64),
    Indexes([i64; 2]),
    Composed(i64),
    Nested(i64),
    Declared(i64),
    Query(i64),
    QueryOfTable(i64),
    Inferred(i64),
    Join(i64),
    OwnSql,
    /// Rows in turn and then a composed value, as one request.
    Request([i64; 3]),
    /// A shelf, through the response cache.
    Response(i64),
}

type Answer = Vec<(Filter, Vec<Item>)>;

/// Picks a read, repeats it until `stay` has passed, and picks another.
pub async fn read_forever<DB: Reads>(node: Arc<Node<DB>>, stay: Duration, mut random: Rng) {
    let Pace { burst, read_pause, .. } = node.role.pace;
    let mut made = 0_usize;
    loop {
        let id = random.i64(0..ITEMS);
        let id = if random.u8(..8) == 0 { id % HOT_ITEMS } else { id };
        let read = Read::near(id, &mut random);
        if node.aside.is_none() && random.u8(..64) == 0 {
            // As when a client hangs up. Others may be waiting for this read's load.
            let _ = timeout(Duration::from_millis(1), read_once(&node, id, read)).await;
        }
        let until = Instant::now() + stay;
        loop {
            read_once(&node, id, read).await;
            made += 1;
            if made.is_multiple_of(burst) {
                tokio::time::sleep(read_pause).await;
            }
            if Instant::now() >= until {
                break;
            }
        }
    }
}

async fn read_once<DB: Reads>(node: &Node<DB>, id: i64, read: Read) {
    let read = if node.aside.is_some() { Read::Row(id) } else { read };
    let judge = &node.judge;
    let began = judge.begin();
    let (answer, origin) = match &node.aside {
        Some(aside) => {
            let load = async { DB::read(read, &node.db.bypass()).await.unwrap().remove(0).1.pop() };
            let (row, origin) = aside.get(id, load).await;
            (Ok(vec![(Filter::Id(id), Vec::from_iter(row))]), Some(origin))
        }
        None => match timeout(PATIENCE, observe(DB::read(read, &node.db))).await {
            Ok((answer, observed)) => (answer, observed.origin()),
            Err(_) => return judge.report(Violation::Failed, began, format!("{read:?} hung")),
        },
    };
    let answer = match answer {
        Ok(answer) => answer,
        Err(error) => return judge.failed(began, format!("{read:?}"), &error),
    };
    for (filter, rows) in answer {
        if let Some((violation, detail)) = judge.check(began, filter, &rows) {
            let read = format!("{read:?} from {origin:?} gave {rows:?} for {filter:?}");
            judge.report(violation, began, format!("{read}; {detail}"));
        }
    }
    let tier = match origin {
        Some(Origin::Local) => 0,
        Some(Origin::Redis) => 1,
        _ => 2,
    };
    node.log().reads[tier].add(1);
}

impl Read {
    fn near(id: i64, random: &mut Rng) -> Self {
        match random.u8(..30) {
            0 => Self::Rows([id, random.i64(0..ITEMS), random.i64(0..ITEMS)]),
            1 => Self::Index(id % SHELVES),
            2 => Self::Composed(id % SHELVES),
            3 => Self::Nested(id % SHELVES),
            4 => Self::Declared(id % SHELVES),
            5 => Self::Query(id % SHELVES),
            // Every write invalidates it, so one key is misses enough.
            6 => Self::QueryOfTable(0),
            7 => Self::Indexes([id % SHELVES, random.i64(0..SHELVES)]),
            8..11 => Self::Unique(id * CODES + random.i64(0..CODES)),
            11 => Self::Inferred(id % SHELVES),
            12..15 => Self::Join(id % SHELVES),
            15 => Self::OwnSql,
            16..19 => Self::Request([random.i64(0..ITEMS), id, id % SHELVES]),
            19..21 => Self::Response(id % SHELVES),
            _ => Self::Row(id),
        }
    }
}

#[async_trait]
pub trait Reads: Database {
    async fn read(read: Read, db: &Db<Self>) -> Result<Answer>;
}

each_database!(
    #[async_trait]
    impl Reads for DB {
        async fn read(read: Read, db: &Db<DB>) -> Result<Answer> {
            let items = db.repo::<Item>();
            let on_shelf = |shelf, rows| vec![(Filter::Shelf(shelf), rows)];
            Ok(match read {
                Read::Row(id) => vec![(Filter::Id(id), owned(items.get(id).await?))],
                Read::Rows(ids) => {
                    let rows = items.get_many(ids).await?;
                    assert_eq!(rows.len(), ids.len());
                    ids.into_iter().map(Filter::Id).zip(rows.into_iter().map(owned)).collect()
                }
                Read::Unique(code) => vec![(Filter::Code(code), owned(items.by_code(code).await?))],
                Read::Index(shelf) => on_shelf(shelf, owned(items.by_shelf(shelf).await?)),
                Read::Indexes(shelves) => {
                    let lists = items.by_shelf_many(shelves).await?;
                    assert_eq!(lists.len(), shelves.len());
                    shelves
                        .into_iter()
                        .map(Filter::Shelf)
                        .zip(lists.into_iter().map(owned))
                        .collect()
                }
                Read::Composed(shelf) => on_shelf(shelf, composed(db, shelf).await?),
                Read::Nested(id) => {
                    let shelf = (id + SHELVES / 2) % SHELVES;
                    let page = move |cx: Cx<DB>| async move {
                        let row = owned(cx.repo::<Item>().get(id).await?).pop();
                        Ok((row, composed(&cx, shelf).await?))
                    };
                    let (row, rows) = Arc::unwrap_or_clone(db.fetch(Page(id), page).await?);
                    vec![(Filter::Id(id), Vec::from_iter(row)), (Filter::Shelf(shelf), rows)]
                }
                Read::Declared(shelf) => {
                    let stock = move |cx: Cx<DB>| async move {
                        Ok(sqlx::query_as(DB::sql(ON_SHELF))
                            .bind(shelf)
                            .fetch_all(cx.pool())
                            .await?)
                    };
                    on_shelf(shelf, db.fetch(Stock(shelf), stock).await?.to_vec())
                }
                Read::Query(shelf) => {
                    let query = db.query_as::<Item>(DB::sql(ON_SHELF)).bind(shelf);
                    let rows = query.depends_on_lookup(ItemByShelf(shelf)).fetch_all().await?;
                    on_shelf(shelf, rows.to_vec())
                }
                Read::Inferred(shelf) | Read::Join(shelf) => {
                    let sql = if matches!(read, Read::Join(_)) { PLACED } else { ON_SHELF };
                    on_shelf(
                        shelf,
                        db.query_as::<Item>(DB::sql(sql)).bind(shelf).fetch_all().await?.to_vec(),
                    )
                }
                Read::Request([first, second, shelf]) => {
                    let reads = async {
                        let mut answer = Answer::new();
                        for id in [first, second] {
                            answer.push((Filter::Id(id), owned(items.get(id).await?)));
                            tokio::task::yield_now().await;
                        }
                        answer.push((Filter::Shelf(shelf), composed(db, shelf).await?));
                        Result::<_>::Ok(answer)
                    };
                    in_request(reads).await?
                }
                Read::Response(shelf) => on_shelf(shelf, response(db, shelf).await?),
                Read::OwnSql => {
                    let first_shelf = |cx: Cx<DB>| async move {
                        Ok(sqlx::query_as(DB::sql(PLACED)).bind(0_i64).fetch_all(&cx).await?)
                    };
                    on_shelf(0, db.fetch(Inventory, first_shelf).await?.to_vec())
                }
                Read::QueryOfTable(shelf) => {
                    let query = db.query_as::<Item>(DB::sql(ON_SHELF)).bind(shelf);
                    on_shelf(shelf, query.depends_on::<Item>().fetch_all().await?.to_vec())
                }
            })
        }
    }

    async fn response(db: &Db<DB>, shelf: i64) -> Result<Vec<Item>> {
        let items = db.repo::<Item>();
        let handler = service_fn(move |_: Request<Body>| {
            let items = items.clone();
            async move {
                let json = serde_json::to_string(&owned(items.by_shelf(shelf).await?)).unwrap();
                Result::<_>::Ok(Response::new(json))
            }
        });
        let layers = (RequestLayer::new(), ResponseCacheLayer::new(db, "shelf"));
        let request = Request::get(format!("/{shelf}")).body(Body::empty()).unwrap();
        let body = layers.layer(handler).oneshot(request).await?.into_body();
        Ok(serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap())
    }

    async fn composed(db: &Db<DB>, shelf: i64) -> Result<Vec<Item>> {
        let rows =
            move |cx: Cx<DB>| async move { Ok(owned(cx.repo::<Item>().by_shelf(shelf).await?)) };
        Ok(db.fetch(Shelf(shelf), rows).await?.to_vec())
    }
);

fn owned(rows: impl IntoIterator<Item = Arc<Item>>) -> Vec<Item> {
    rows.into_iter().map(Arc::unwrap_or_clone).collect()
}
