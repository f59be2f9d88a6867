//! How fast each model generates, by which a call whose usage never came pays for its time.

use std::rc::Rc;
use std::time::Duration;

use crate::collections::{Cache, Seed};
use crate::worker::info::RequestInfo;

const USUAL_TOKENS_A_SECOND: f64 = 100.0;
/// A shorter call shows only the network.
const SHORTEST_CALL: Duration = Duration::from_millis(100);
/// What the earlier calls count for, beside each new one.
const FADING: f64 = 0.98;
const MOST_MODELS: usize = 1024;

type RouteAndModel = (usize, Option<Rc<str>>);

/// The output of recent whole calls, and their seconds.
pub struct Paces(Cache<RouteAndModel, (f64, f64)>);

impl Paces {
    pub fn new(seed: Seed) -> Self {
        Self(seed.cache(MOST_MODELS))
    }

    pub fn learn(&mut self, info: &RequestInfo, output: u64, took: Duration) {
        if took >= SHORTEST_CALL && output > 0 {
            let name = (info.route.index, info.model.clone());
            let (tokens, seconds) = self.0.get(&name).copied().unwrap_or_default();
            let sums = (
                tokens * FADING + output as f64,
                seconds * FADING + took.as_secs_f64(),
            );
            self.0.insert(name, sums);
        }
    }

    pub fn tokens_in(&self, info: &RequestInfo, took: Duration) -> u64 {
        let known = self.0.get(&(info.route.index, info.model.clone()));
        let pace = known.map_or(USUAL_TOKENS_A_SECOND, |(tokens, seconds)| tokens / seconds);
        (pace * took.as_secs_f64()) as u64
    }
}
