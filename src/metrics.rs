//! The filter's counters. They are added up here and handed to Envoy on each tick, so a request makes
//! no host call for them. Envoy's `stats_tags` turn parts of each name into labels.

use crate::collections::{Map, Seed};
use crate::outcome::{Event, Outcome, Unstored};
use crate::policy::{Policy, Route};

/// A gauge of workers whose breaker is open.
pub const IN_OUTAGE: &str = "ragweir.workers_in_outage";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counted {
    Outcome(Outcome),
    Unstored(Unstored),
    Event(Event),
    /// The limit's place among the route's.
    Refusal(usize),
    /// These three are of a limit's queue. The first two are gauges, and the last is a histogram.
    Waiting(usize),
    SlotsInUse(usize),
    WaitedMs(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// One series. [`Counter::name`] spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Counter {
    route: usize,
    counted: Counted,
}

pub struct Counters {
    steps: Map<Counter, i64>,
    samples: Vec<(Counter, i64)>,
}

impl Counters {
    pub fn new(seed: Seed) -> Self {
        Self {
            steps: seed.map(),
            samples: Vec::new(),
        }
    }

    pub fn add(&mut self, route: &Route, counted: Counted, amount: u64) {
        self.step(route, counted, amount.try_into().unwrap_or(i64::MAX));
    }

    pub fn step(&mut self, route: &Route, counted: Counted, amount: i64) {
        if route.only_guards {
            return;
        }
        let counter = Counter {
            route: route.index,
            counted,
        };
        if counter.kind() == Kind::Histogram {
            self.samples.push((counter, amount));
        } else if amount != 0 {
            let count = self.steps.entry(counter).or_default();
            *count = count.saturating_add(amount);
        }
    }

    /// Steps, and samples of histograms. A gauge that is back where it was has a step of 0.
    pub fn take(&mut self) -> Vec<(Counter, i64)> {
        self.steps.drain().chain(self.samples.drain(..)).collect()
    }
}

impl Counter {
    pub fn kind(self) -> Kind {
        match self.counted {
            Counted::Waiting(_) | Counted::SlotsInUse(_) => Kind::Gauge,
            Counted::WaitedMs(_) => Kind::Histogram,
            _ => Kind::Counter,
        }
    }

    pub fn name(self, policy: &Policy) -> Option<String> {
        let route = policy.routes.get(self.route)?;
        let of_limit =
            |place: usize, what| Some(format!("limit.{}.{what}", route.limits.get(place)?.name.0));
        let what = match self.counted {
            Counted::Outcome(outcome) => {
                format!(
                    "outcome.{}.reason.{}",
                    <&str>::from(outcome),
                    outcome.reason()
                )
            }
            Counted::Unstored(why) => format!("unstored.reason.{}", <&str>::from(why)),
            Counted::Event(event) => format!("event.{}", <&str>::from(event)),
            Counted::Refusal(place) => of_limit(place, "refusals")?,
            Counted::Waiting(place) => of_limit(place, "queue_waiting")?,
            Counted::SlotsInUse(place) => of_limit(place, "queue_slots_in_use")?,
            Counted::WaitedMs(place) => of_limit(place, "queue_wait_ms")?,
        };
        let mark = route.mode.rules().metric_mark;
        Some(format!("ragweir.route.{}.{mark}{what}", route.name.0))
    }
}
