//! Metrics. Reads count into plain atomics, which a task hands to the recorder, so that a hit
//! costs the same with and without one.

use std::collections::HashMap;
use std::time::Duration;

use larder_core::Stats;
use metrics::{Label, counter, gauge};

use super::Db;
use crate::dialect::Dialect;
use crate::node::Client;

const EXPORT_EVERY: Duration = Duration::from_millis(500);

/// A metric, the label that tells its series apart, and the count.
type Series = (&'static str, Option<(&'static str, &'static str)>, u64);

fn series(stats: &Stats) -> [Series; 16] {
    let hits = |tier, count| ("larder_hits_total", Some(("tier", tier)), count);
    let misses = |reason, count| ("larder_misses_total", Some(("reason", reason)), count);
    [
        hits("local", stats.local_hits),
        hits("redis", stats.redis_hits),
        misses("absent", stats.absent),
        misses("invalidated", stats.invalidated),
        misses("expired", stats.expired),
        misses("corrupt", stats.corrupt),
        misses("unavailable", stats.unavailable),
        misses("bypassed", stats.bypassed),
        misses("uncertain", stats.uncertain),
        ("larder_stale_hits_total", None, stats.stale_hits),
        ("larder_shared_loads_total", None, stats.shared_loads),
        ("larder_loads_total", None, stats.loads),
        ("larder_failed_loads_total", None, stats.failed_loads),
        ("larder_background_loads_total", None, stats.background_loads),
        ("larder_unchanged_reloads_total", None, stats.unchanged_reloads),
        ("larder_uncacheable_total", None, stats.uncacheable),
    ]
}

pub(super) fn start<DB: Dialect>(client: &Client<DB>) {
    let mut exported: HashMap<&'static str, Stats> = HashMap::new();
    client.every(EXPORT_EVERY, move |client| {
        let db = Db { client };
        db.export_reads(&mut exported);
        db.export_health();
    });
}

impl<DB: Dialect> Db<DB> {
    fn export_reads(&self, exported: &mut HashMap<&'static str, Stats>) {
        for (cache, stats) in self.client.node.engine.stats_by_label() {
            let before = exported.insert(cache, stats).unwrap_or_default();
            for ((name, label, now), (_, _, then)) in
                series(&stats).into_iter().zip(series(&before))
            {
                if now > then {
                    let labels = [("cache", cache)]
                        .into_iter()
                        .chain(label)
                        .map(|(name, value)| Label::new(name, value));
                    let labels: Vec<Label> =
                        [Label::new("namespace", self.client.node.engine.label())]
                            .into_iter()
                            .chain(labels)
                            .collect();
                    counter!(name, labels).increment(now - then);
                }
            }
        }
    }

    fn export_health(&self) {
        let health = self.health();
        let gauges = [
            ("larder_caching", f64::from(u8::from(health.caching))),
            ("larder_breaker_open", f64::from(u8::from(health.breaker_open))),
            ("larder_pending_guards", health.pending_guards as f64),
            ("larder_outbox_rows", health.outbox_rows as f64),
            ("larder_outbox_age_seconds", health.outbox_age.as_secs_f64()),
            ("larder_buffered_rows", health.buffered_rows as f64),
            ("larder_local_bytes", health.local_bytes as f64),
        ];
        if self.client.node.database.replicas.is_some() {
            let namespace = [("namespace", self.client.node.engine.label())];
            counter!("larder_replica_loads_total", &namespace).absolute(health.replica_loads);
            gauge!("larder_unused_replicas", &namespace).set(health.unused_replicas.len() as f64);
        }
        for (name, value) in gauges {
            gauge!(name, "namespace" => self.client.node.engine.label()).set(value);
        }
    }
}
