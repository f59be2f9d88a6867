//! When a connection last gave a reply. Replies come in order, so behind a backlog a ping is late
//! although Redis is there.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct Pulse(Mutex<Option<Instant>>);

impl Pulse {
    pub fn beat(&self, now: Instant) {
        *self.0.lock() = Some(now);
    }

    pub fn has_beaten_within(&self, time: Duration) -> bool {
        self.0.lock().is_some_and(|last| last.elapsed() <= time)
    }
}
