//! The tower layers.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{Request, Response, StatusCode};
use axum::response::Html;
use axum::routing::get;
use larder::Freshness;
use larder::web::{RequestLayer, ResponseCacheLayer};
use tokio::net::TcpListener;
use tower::{Layer, ServiceExt, service_fn};

use crate::contenders::{Contender, Larder};
use crate::load::{Ids, call, throughput};
use crate::ratios::{Turns, alternate};
use crate::rig::{ROWS, Rig};
use crate::shop::wrk;

const READS: usize = 10;

async fn ten_reads(mut contender: impl Contender, ids: [i64; READS]) -> Result<i64> {
    let mut sum = 0;
    for id in ids {
        sum += contender.read(id).await?;
    }
    Ok(sum)
}

call!(Bare<C>(C), |contender, ids| ten_reads(contender.clone(), [(); READS].map(|()| ids.draw())).await);
call!(Layered(Larder), |larder, ids| {
    let handler = service_fn(|request: Request<(Larder, [i64; READS])>| async {
        let (larder, ids) = request.into_body();
        ten_reads(larder, ids).await.map(Response::new)
    });
    let request = Request::new((larder.clone(), [(); READS].map(|()| ids.draw())));
    Ok(RequestLayer::new().layer(handler).oneshot(request).await?.into_body())
});

/// Ten reads in a row, with a distant Redis.
pub async fn requests(rig: &Rig, ids: &Ids) -> Result<Turns> {
    let (rig, all) = (rig.with_distant_redis()?, Vec::from_iter(1..=ROWS));
    let (larder, mut peer) = (rig.larder(Freshness::Checked).await?, rig.hand_written().await?);
    larder.products.get_many(&all).await?;
    peer.fill(&all).await?;
    let (ours, theirs, turn) = (Layered(larder), Bare(peer), Duration::from_millis(200));
    alternate(
        15,
        async || throughput(&ours, ids, 1, turn).await,
        async || throughput(&theirs, ids, 1, turn).await,
    )
    .await
}

/// About 3 KiB, from ten rows.
async fn render(larder: &Larder, first: i64) -> Result<String> {
    let mut page = String::from("<!doctype html>");
    for product in larder.products.get_many(first..first + READS as i64).await? {
        let it = product.context("a row is missing")?;
        page += &format!(
            "<article><h2>{}</h2><p>{}</p><small>{}</small><b>{}</b></article>",
            it.name, it.description, it.sku, it.price_cents
        );
    }
    Ok(page)
}

/// A cached page under `wrk`, against a route that gives the same body from a constant.
pub async fn responses(rig: &Rig) -> Result<Turns> {
    let larder = rig.larder(Freshness::leased()).await?;
    let constant: &str = render(&larder, 1).await?.leak();
    let page = async |State(larder), Path(first)| {
        render(&larder, first).await.map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let app = Router::new()
        .route("/cached/{first}", get(page).layer(ResponseCacheLayer::new(&larder.db, "page")))
        .route("/constant/{first}", get(async move || Html(constant)))
        .with_state(larder.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let server = tokio::spawn(axum::serve(listener, app).into_future());
    let rate = async |route: &str| wrk(&format!("http://{address}/{route}/1")).await;
    let turns = alternate(15, async || rate("cached").await, async || rate("constant").await).await;
    server.abort();
    ensure!(larder.db.stats_by_name()["page"].loads == 1, "the page was not cached");
    turns
}
