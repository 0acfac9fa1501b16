//! What surrounds the shop's routes: health, metrics, the layers and a clean stop.

use std::io;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::routing::get;
use axum::{BoxError, Json, Router, middleware};
use larder::web::{Dashboard, RequestLayer};
use larder::{Db, Dialect, Freshness};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::{assets, error, input};

/// How long requests under way may take once the shop is told to stop.
const GRACE: Duration = Duration::from_secs(5);

pub fn router<DB: Dialect>(
    routes: Router,
    db: Db<DB>,
    config: &Config,
    metrics: PrometheusHandle,
) -> Router {
    let (store, freshness) = match (&config.redis_url, config.freshness) {
        (None, _) => ("in-process", None),
        (Some(_), Freshness::Checked) => ("Redis", Some("checked")),
        (Some(_), _) => ("Redis", Some("leased")),
    };
    let dashboard = Dashboard::new(&db);
    // Always 200: without Redis the shop is slower, and still right.
    let health = async move || {
        let caching = db.health().caching;
        Json(
            json!({ "database": DB::NAME, "store": store, "freshness": freshness, "caching": caching }),
        )
    };
    routes
        .route("/health", get(health))
        .route("/metrics", get(async move || metrics.render()))
        .route_service("/larder", dashboard)
        .merge(assets::routes())
        .layer(DefaultBodyLimit::max(input::MAX_BODY_BYTES))
        .layer(middleware::map_response(error::refusals_as_json))
        .layer(RequestLayer::new())
}

/// Collects what the shop and Larder record. Call it before the cache is built.
pub fn record_metrics() -> Result<PrometheusHandle, BoxError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    // Samples pile up unless they are scraped or drained.
    let upkept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkept.run_upkeep();
        }
    });
    Ok(metrics)
}

/// Serves until SIGTERM or Ctrl-C.
pub async fn serve(router: Router, address: &str) -> Result<(), BoxError> {
    let stop_signal = stop_signal()?;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on {address:?}, from LISTEN: {error}"))?;
    tracing::info!("the shop is open at http://{}", listener.local_addr()?);

    let (stop, stopped) = oneshot::channel::<()>();
    let server = axum::serve(listener, router).with_graceful_shutdown(async {
        let _ = stopped.await;
    });
    let deadline = async {
        stop_signal.await;
        drop(stop);
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        result = server => result?,
        () = deadline => tracing::warn!("stopping with requests still under way"),
    }
    Ok(())
}

#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
