use std::time::Duration;

use crate::time::Time;

/// About how many things happened within the last window. It falls to zero within two.
#[derive(Clone, Copy, Default)]
pub struct RecentCount {
    began: Time,
    current: u32,
    previous: u32,
}

impl RecentCount {
    pub fn add(&mut self, now: Time, window: Duration) {
        self.advance(now, window);
        self.current = self.current.saturating_add(1);
    }

    pub fn count(mut self, now: Time, window: Duration) -> u64 {
        self.advance(now, window);
        let still_within = 1.0 - now.since(self.began).div_duration_f64(window);
        u64::from(self.current) + (f64::from(self.previous) * still_within).round() as u64
    }

    fn advance(&mut self, now: Time, window: Duration) {
        let next = self.began + window;
        if now >= next + window {
            (self.began, self.previous, self.current) = (now, 0, 0);
        } else if now >= next {
            (self.began, self.previous, self.current) = (next, self.current, 0);
        }
    }
}
