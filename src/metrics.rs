//! The filter's counters. They are added up here and handed to Envoy on each tick, so a request makes
//! no host call for them. Envoy's `stats_tags` turn parts of each name into labels.

use ragweir_protocol::Amount;

use crate::collections::{Map, Seed};
use crate::outcome::{Event, Outcome, Unstored};
use crate::policy::{Policy, Route};

/// The names of [`Gauges`], in the order of its values.
pub const GAUGES: [&str; 3] = [
    "ragweir.workers_in_outage",
    "ragweir.unbooked_requests",
    "ragweir.unbooked_spend_millionths",
];

/// One worker's part of the gauges that belong to no route.
pub struct Gauges {
    pub in_outage: bool,
    /// Those whose usage Redis does not have yet, with the calls that are open.
    pub unbooked_requests: u64,
    pub unbooked_spend: Amount,
}

impl Gauges {
    pub fn values(&self) -> [i64; 3] {
        let millionths = self.unbooked_spend.in_trillionths().div_ceil(1_000_000);
        [
            self.in_outage.into(),
            self.unbooked_requests.into(),
            millionths,
        ]
        .map(|value| value.min(1 << 53) as i64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Metric {
    Outcome(Outcome),
    Unstored(Unstored),
    Event(Event),
    /// The limit's index among the route's.
    Refusal(usize),
    /// These three are of a limit's queue. The first two are gauges, and the last is a histogram.
    Waiting(usize),
    SlotsInUse(usize),
    WaitedMs(usize),
    Backend(BackendMetric),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum BackendMetric {
    Calls,
    Refusals,
    /// The refusals after which another backend was asked.
    Failovers,
    InputTokens,
    CachedTokens,
    PromptCacheSavedMillionths,
    /// A gauge: at how many workers it rests.
    Resting,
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
    /// The index of its route, or of its backend.
    subject: usize,
    metric: Metric,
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

    pub fn add(&mut self, route: &Route, metric: Metric, amount: u64) {
        self.step(route, metric, amount.try_into().unwrap_or(i64::MAX));
    }

    pub fn step(&mut self, route: &Route, metric: Metric, amount: i64) {
        if !route.only_guards {
            self.step_for(route.index, metric, amount);
        }
    }

    pub fn step_for(&mut self, subject: usize, metric: Metric, amount: i64) {
        let counter = Counter { subject, metric };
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
        match self.metric {
            Metric::Waiting(_)
            | Metric::SlotsInUse(_)
            | Metric::Backend(BackendMetric::Resting) => Kind::Gauge,
            Metric::WaitedMs(_) => Kind::Histogram,
            _ => Kind::Counter,
        }
    }

    pub fn name(self, policy: &Policy) -> Option<String> {
        if let Metric::Backend(what) = self.metric {
            let backend = policy.backend_names.get(self.subject)?;
            return Some(format!("ragweir.backend.{backend}.{}", <&str>::from(what)));
        }
        let route = policy.routes.get(self.subject)?;
        let of_limit =
            |index: usize, what| Some(format!("limit.{}.{what}", route.limits.get(index)?.name.0));
        let what = match self.metric {
            Metric::Outcome(outcome) => {
                format!(
                    "outcome.{}.reason.{}",
                    <&str>::from(outcome),
                    outcome.reason()
                )
            }
            Metric::Unstored(why) => format!("unstored.reason.{}", <&str>::from(why)),
            Metric::Event(event) => format!("event.{}", <&str>::from(event)),
            Metric::Refusal(index) => of_limit(index, "refusals")?,
            Metric::Waiting(index) => of_limit(index, "queue_waiting")?,
            Metric::SlotsInUse(index) => of_limit(index, "queue_slots_in_use")?,
            Metric::WaitedMs(index) => of_limit(index, "queue_wait_ms")?,
            Metric::Backend(_) => return None,
        };
        let mark = route.mode.rules().metric_mark;
        Some(format!("ragweir.route.{}.{mark}{what}", route.name.0))
    }
}
