//! The clock of the Redis that holds the purge log, which is the only one that a fleet shares.

use std::time::Duration;

use crate::time::Time;

/// For so long the quickest reply counts, since every delay sets a reading back.
const BEST_OF: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct FleetClock {
    read_at: Time,
    reading_ms: u64,
}

impl FleetClock {
    pub fn new(reading_ms: u64, read_at: Time) -> Self {
        Self {
            read_at,
            reading_ms,
        }
    }

    /// A reading of 0 is none.
    pub fn learn(known: Option<Self>, reading_ms: u64, now: Time) -> Option<Self> {
        let is_better =
            |known: &Self| now < known.read_at + BEST_OF && known.ms_at(now) > reading_ms;
        let new = (reading_ms > 0).then_some(Self::new(reading_ms, now));
        known.filter(is_better).or(new).or(known)
    }

    /// In ms since 1970. The clock had reached this by then.
    pub fn ms_at(&self, time: Time) -> u64 {
        let us = |gap: Duration| gap.as_micros() as u64;
        let micros = self
            .reading_ms
            .saturating_mul(1000)
            .saturating_add(us(time.since(self.read_at)));
        micros.saturating_sub(us(self.read_at.since(time))) / 1000
    }
}
