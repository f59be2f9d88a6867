use std::ops::{Add, Sub};
use std::time::Duration;

/// A moment on one worker's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    /// Earlier than anything that the clock reads.
    pub const LONG_AGO: Self = Self(i64::MIN / 2);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub fn micros(self) -> u64 {
        self.0.max(0).unsigned_abs()
    }

    pub fn shifted(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Zero if `earlier` is not.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(Self(self.0.saturating_sub(earlier.0)).micros())
    }
}

/// So that nothing has happened lately, and all that is done at intervals is due.
impl Default for Time {
    fn default() -> Self {
        Self::LONG_AGO
    }
}

fn micros(duration: Duration) -> i64 {
    let whole = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
    (whole.saturating_mul(1_000_000)).saturating_add(duration.subsec_micros().into())
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.shifted(micros(duration))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        self.shifted(-micros(duration))
    }
}
