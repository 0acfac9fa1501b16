//! How busy a server is, from the `INFO` that checks its incarnation.

use tokio::time::Instant;

use crate::incarnation::Info;

/// How far each look moves the share. All nodes act on it at once, so a quicker one would swing.
const WEIGHT: f64 = 0.125;

#[derive(Default)]
pub(crate) struct CpuUse {
    /// Of one core, as a moving average.
    pub share: f64,
    /// The seconds that its main thread had used, and when.
    last: Option<(f64, Instant)>,
}

impl CpuUse {
    pub fn note(&mut self, info: Info<'_>, now: Instant) {
        let seconds = |field| info.field(field).ok()?.parse::<f64>().ok();
        let parts = ["used_cpu_sys_main_thread", "used_cpu_user_main_thread"].map(seconds);
        let Some(used) = parts.into_iter().sum::<Option<f64>>() else { return };
        if let Some((before, then)) = self.last.replace((used, now)) {
            let share = (used - before) / now.duration_since(then).as_secs_f64();
            if share.is_finite() {
                self.share += WEIGHT * (share.clamp(0.0, 1.0) - self.share);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use redis::Value;

    use super::*;

    #[test]
    fn the_share_follows_the_main_thread_and_stays_zero_where_that_is_not_told() {
        let share_after = |suffix: &str| {
            let (mut cpu, start) = (CpuUse::default(), Instant::now());
            for second in 0..100 {
                let (sys, user) = (second as f64 * 0.5, second as f64 * 0.25);
                let text =
                    format!("used_cpu_sys{suffix}:{sys}\r\nused_cpu_user{suffix}:{user}\r\n");
                let reply = Value::BulkString(text.into());
                cpu.note(Info::new(&reply).unwrap(), start + Duration::from_secs(second));
            }
            (cpu.share * 100.0).round()
        };
        assert_eq!((share_after("_main_thread"), share_after("")), (75.0, 0.0));
    }
}
