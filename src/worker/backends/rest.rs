//! A backend that keeps refusing is asked last for a while. It is still asked, so no call fails for that.

use std::time::Duration;

use crate::time::Time;

const REFUSALS_IN_A_ROW: u8 = 3;
const REST: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Rest {
    refusals: u8,
    until: Time,
    /// When the latest call that it has served began.
    last_served: Time,
}

impl Rest {
    pub fn is_resting(&self, now: Time) -> bool {
        now < self.until
    }

    pub fn left(&self, now: Time) -> Duration {
        self.until.since(now)
    }

    /// After a rest, one call tries it. The others stay away until that has been answered.
    pub fn note_call(&mut self, now: Time) {
        if self.refusals >= REFUSALS_IN_A_ROW && !self.is_resting(now) {
            self.until = now + REST;
        }
    }

    /// A refusal is heard of only with the next backend's answer, and may be outdated by then.
    pub fn note_refusal(&mut self, call_began: Time, now: Time) {
        if call_began >= self.last_served {
            self.refusals = self.refusals.saturating_add(1);
            self.note_call(now);
        }
    }

    pub fn note_answer(&mut self, call_began: Time) {
        *self = Self {
            last_served: self.last_served.max(call_began),
            ..Self::default()
        };
    }
}
