//! Large bodies are read in slices of time, so that other streams are served in between.
//!
//! Nothing interrupts a callback, and only a timer lets Envoy look at its sockets before the next. So
//! large bodies get a slice of time after each tick, and ticks come quickly while that is not enough.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::action::StreamId;
use crate::fair_queue::FairQueue;
use crate::worker::TICK;

/// Reading a smaller body takes about as long as the rest of its request.
pub const LARGE_BODY: usize = 16 << 10;

const SLICE: Duration = Duration::from_millis(3);
const QUICK_TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Slices {
    waiting: FairQueue<StreamId>,
    queued: BTreeSet<StreamId>,
    spent_in_slice: Duration,
    /// Since the worker's last tick.
    spent_in_round: Duration,
    is_hurried: bool,
}

impl Slices {
    /// Whether a body may be read without waiting.
    pub fn are_free(&self) -> bool {
        self.waiting.is_empty() && self.spent_in_slice < SLICE
    }

    pub fn wait(&mut self, id: StreamId, tenant: &Rc<str>, size: usize) {
        if self.queued.insert(id) {
            self.waiting.push(tenant, size, id);
        }
        self.is_hurried = true;
    }

    pub fn next(&mut self) -> Option<StreamId> {
        let id = (self.spent_in_slice < SLICE).then(|| self.waiting.pop())??;
        self.queued.remove(&id);
        Some(id)
    }

    pub fn spend(&mut self, time: Duration) {
        self.spent_in_slice += time;
        self.spent_in_round += time;
    }

    pub fn begin_slice(&mut self) {
        self.spent_in_slice = Duration::ZERO;
    }

    pub fn begin_round(&mut self) {
        let spent = std::mem::take(&mut self.spent_in_round);
        self.is_hurried = spent >= SLICE || !self.waiting.is_empty();
    }

    pub fn tick_period(&self) -> Duration {
        if self.is_hurried { QUICK_TICK } else { TICK }
    }
}
