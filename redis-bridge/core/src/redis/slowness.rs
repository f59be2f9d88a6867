//! Tells the operator when round trips to Redis stay slow, and when they no longer do.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, timeout};

use super::RedisStore;
use super::keeper::{CHECK_EVERY, CHECK_TIMEOUT, QUIET_PERIOD};
use crate::metrics::Metrics;

const SLOW: Duration = Duration::from_millis(50);
/// So many round trips in a row begin or end it, which one pause of Redis or the bridge does not.
const IN_A_ROW: u32 = 4;

/// Times the slower Redis, and in a Cluster the slowest shard.
pub async fn watch_round_trips(store: &RedisStore, metrics: &Metrics) {
    let (mut slowness, ping) = (Slowness::default(), redis::cmd("PING"));
    loop {
        sleep(CHECK_EVERY).await;
        let sent = Instant::now();
        let both = [Some(&store.cache), store.control.as_ref()];
        let pings = try_join_all(both.into_iter().flatten().map(|redis| redis.send(&ping)));
        // No answer is an outage, which has its own log line.
        let Ok(Ok(_)) = timeout(CHECK_TIMEOUT, pings).await else {
            continue;
        };
        let round_trip = sent.elapsed();
        let ms = round_trip.as_millis();
        match slowness.note(round_trip, Instant::now()) {
            Some(true) => tracing::warn!(
                "Redis is slow: a round trip takes {ms} ms, and every request that needs Redis waits for it"
            ),
            Some(false) => tracing::info!("Redis is quick again: a round trip takes {ms} ms"),
            None => {}
        }
        metrics.redis_slow.set(slowness.is_slow.into());
    }
}

#[derive(Default)]
struct Slowness {
    is_slow: bool,
    /// Round trips in a row that speak against `is_slow`.
    contrary: u32,
    logged_as_slow: bool,
    last_warning: Option<Instant>,
}

impl Slowness {
    /// Returns whether Redis is slow, if that is to be logged now.
    fn note(&mut self, round_trip: Duration, now: Instant) -> Option<bool> {
        let agrees = (round_trip > SLOW) == self.is_slow;
        self.contrary = if agrees { 0 } else { self.contrary + 1 };
        if self.contrary == IN_A_ROW {
            (self.is_slow, self.contrary) = (!self.is_slow, 0);
        }
        let too_soon = self.is_slow && self.last_warning.is_some_and(|at| now < at + QUIET_PERIOD);
        if self.is_slow == self.logged_as_slow || self.contrary > 0 || too_soon {
            return None;
        }
        self.logged_as_slow = self.is_slow;
        if self.is_slow {
            self.last_warning = Some(now);
        }
        Some(self.is_slow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is logged, and after which of the round trips.
    fn lines(round_trips_ms: &[u64]) -> Vec<(u32, bool)> {
        let (mut slowness, began) = (Slowness::default(), Instant::now());
        let note = |(number, &ms)| {
            let slow = slowness.note(Duration::from_millis(ms), began + CHECK_EVERY * number)?;
            Some((number, slow))
        };
        (1..).zip(round_trips_ms).filter_map(note).collect()
    }

    #[test]
    fn pauses_are_not_slowness() {
        assert_eq!(lines(&[900, 900, 900, 1].repeat(10)), []);
    }

    #[test]
    fn slowness_that_returns_at_once_is_logged_after_the_quiet_period() {
        let flapping = [[60; 4], [1; 4]].concat().repeat(2);
        let lines = lines(&[flapping, vec![60; 30]].concat());
        assert_eq!(lines, [(4, true), (8, false), (24, true)]);
    }
}
