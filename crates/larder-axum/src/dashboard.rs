//! A page for operators. It shows names and counts, and never a key or a value.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY};
use axum::http::{Method, Request, Response, StatusCode};
use axum::response::{Html, IntoResponse};
use larder_core::Stats;
use larder_sqlx::{Db, Dialect, Health};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tower::Service;

const MOST_WASTEFUL: usize = 10;

/// Serves a page about this node: its health, the hit rate, loads and time of each model, query and route,
/// the most wasted reloads, and what is not cached and why.
///
/// It shows no cached value and needs no other asset. It does name tables and source files, so mount it behind
/// your own authorization.
///
/// ```
/// # use larder_docs::*; run(async |db| {
/// let admin: axum::Router = axum::Router::new().route_service("/larder", larder::web::Dashboard::new(&db));
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct Dashboard<DB: Dialect>(Db<DB>);

impl<DB: Dialect> Dashboard<DB> {
    /// The page for this `Db`.
    pub fn new(db: &Db<DB>) -> Self {
        Self(db.clone())
    }

    fn page(&self) -> Markup {
        let (health, total) = (self.0.health(), self.0.stats());
        let mut by_name = Vec::from_iter(self.0.stats_by_name());
        by_name.sort_by_key(|(_, stats)| Reverse(stats.load_time));
        let namespace = &self.0.__engine().settings().namespace;
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { "Larder: " (namespace) }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(include_str!("dashboard.css"))) }
                }
                body {
                    h1 { "Larder: " (namespace) }
                    p { "This node, since it started: " strong { (hit_rate(&total)) } " hits, and "
                        (total.loads) " loads that took " (time(total.load_time)) "." }
                    (health_of(&health))
                    (self.uncached(&health, &by_name))
                    (self.wasted(&by_name))
                    (self.reads(&by_name))
                }
            }
        }
    }

    fn uncached(&self, health: &Health, by_name: &[(&'static str, Stats)]) -> Markup {
        let mut causes = health.uncached_because.clone();
        for (name, stats) in by_name {
            let of_route = self.0.__engine().uncached_counts(name).into_iter();
            causes.extend(of_route.map(|(cause, count)| format!("`{name}`, {count} ×: {cause}")));
            if let count @ 1.. = stats.uncacheable {
                let cause =
                    "the value is too large, or serde might alter it and it stays out of Redis";
                causes.push(format!("`{name}`, {count} ×: {cause}"));
            }
        }
        html! {
            h2 { "Not cached" }
            @if causes.is_empty() { p { "Nothing." } }
            ul { @for cause in &causes { li { (with_code(cause)) } } }
        }
    }

    fn wasted(&self, by_name: &[(&'static str, Stats)]) -> Markup {
        let mut wasteful =
            Vec::from_iter(by_name.iter().filter(|(_, it)| it.unchanged_reloads > 0));
        wasteful.sort_by_key(|(_, stats)| Reverse(stats.unchanged_reloads));
        let rows = wasteful.into_iter().take(MOST_WASTEFUL);
        let rows =
            rows.map(|(name, it)| (*name, [it.unchanged_reloads, it.loads].map(|n| n.to_string())));
        html! {
            h2 { "Wasted reloads" }
            p { (with_code("A write invalidated these queries, and the reload found nothing new. `explain` tells what would narrow them.")) }
            (self.table(["Wasted", "Loads"], rows.collect()))
        }
    }

    fn reads(&self, by_name: &[(&'static str, Stats)]) -> Markup {
        let cells = |it: &Stats| {
            let mean = it.load_time.div_f64(it.loads.max(1) as f64);
            let [hits, misses, loads, failed] =
                [it.hits(), it.misses(), it.loads, it.failed_loads].map(|n| n.to_string());
            [hit_rate(it), hits, misses, loads, failed, time(it.load_time), time(mean)]
        };
        let columns = ["Hit rate", "Hits", "Misses", "Loads", "Failed", "Load time", "Mean"];
        html! {
            h2 { "Reads" }
            (self.table(columns, by_name.iter().map(|(name, it)| (*name, cells(it))).collect()))
        }
    }

    fn table<const N: usize>(&self, columns: [&str; N], rows: Vec<(&str, [String; N])>) -> Markup {
        html! {
            @if rows.is_empty() { p { "None yet." } } @else {
                div.scroll { table {
                    tr { th { "Name" } @for column in columns { th { (column) } } }
                    @for (name, cells) in rows {
                        tr {
                            td {
                                code { (name) }
                                @if let Some(at) = self.0.__location_of_query(name) { " " small { (at) } }
                            }
                            @for cell in cells { td { (cell) } }
                        }
                    }
                } }
            }
        }
    }
}

fn health_of(health: &Health) -> Markup {
    let state = match health {
        Health { caching: true, .. } => "in use",
        Health { paused: true, .. } => "paused",
        Health { breaker_open: true, .. } => "waiting for Redis",
        _ => "not in use",
    };
    let Health { outbox_rows, audit_mismatches, audited, buffered_rows, rejected_writes, .. } =
        health;
    let uncaptured = &health.uncaptured_tables;
    let local_tier = match health.local_tier {
        true => format!("{:.1} MiB", health.local_bytes as f64 / 1_048_576.0),
        false => "off".to_owned(),
    };
    let facts = [
        ("Cache", state.to_owned(), !health.caching),
        ("Local tier", local_tier, false),
        ("Pending guards", health.pending_guards.to_string(), health.pending_guards > 0),
        (
            "Outbox",
            format!("{outbox_rows} rows, oldest {}", time(health.outbox_age)),
            health.outbox_age > Duration::from_secs(1),
        ),
        (
            "Write-behind",
            format!("{buffered_rows} rows, {rejected_writes} rejected"),
            *rejected_writes > 0,
        ),
        ("Audit", format!("{audit_mismatches} wrong of {audited}"), *audit_mismatches > 0),
        (
            "Tables without capture",
            if uncaptured.is_empty() { "none".to_owned() } else { uncaptured.join(", ") },
            !uncaptured.is_empty(),
        ),
    ];
    html! {
        h2 { "Health" }
        dl { @for (name, fact, is_amiss) in facts { div.amiss[is_amiss] { dt { (name) } dd { (fact) } } } }
        @if health.replica_loads > 0 { p { "Replicas have answered " (health.replica_loads) " loads." } }
        ul { @for cause in &health.unused_replicas { li { (with_code(cause)) } } }
    }
}

/// Larder's messages put names between backticks.
fn with_code(message: &str) -> Markup {
    html! {
        @for (at, piece) in message.split('`').enumerate() {
            @if at % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

/// A reader that waited for another's load was no hit.
fn hit_rate(stats: &Stats) -> String {
    match stats.hits() + stats.misses() + stats.shared_loads {
        0 => "–".to_owned(),
        reads => format!("{:.1}%", 100.0 * stats.hits() as f64 / reads as f64),
    }
}

fn time(duration: Duration) -> String {
    if duration.is_zero() { "0ms".to_owned() } else { format!("{duration:.1?}") }
}

impl<DB: Dialect> Clone for Dashboard<DB> {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl<DB: Dialect, In> Service<Request<In>> for Dashboard<DB> {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let no_assets = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
        let headers = [(CACHE_CONTROL, "no-store"), (CONTENT_SECURITY_POLICY, no_assets)];
        ready(Ok(match *request.method() {
            Method::GET | Method::HEAD => {
                (headers, Html(self.page().into_string())).into_response()
            }
            _ => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")]).into_response(),
        }))
    }
}
