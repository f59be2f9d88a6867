//! Chooses the order in which a call asks its route's backends, and counts what each of them does.
//!
//! Envoy makes the attempts, in the order of an [`Itinerary`]. Its own balancers will not do: they never try
//! an ejected host after the others have refused, and cannot hold one call to one host.

mod itinerary;
mod load;
mod rest;

use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{Amount, BackendNews, BackendUse, Counts, Hasher, millis};

pub use self::itinerary::{BACKEND_HEADER, ITINERARY_HEADER, ITINERARY_PROPERTY, Itinerary};
use self::load::Load;
use self::rest::Rest;
use super::GatewayMemory;
use super::report::Reporter;
use crate::headers::Headers;
use crate::metrics::BackendMetric;
use crate::policy::{Backend, Lineup, Policy};
use crate::time::Time;

/// A backend keeps its prompts until it has this many times the others' load, and these calls on top.
const MOST_IMBALANCE: f64 = 2.0;
const SPARE_CALLS: f64 = 2.0;
/// The status page lists a backend even if nothing is sent to it.
const NEWS_OF_THE_IDLE: Duration = Duration::from_secs(60);

/// What a call brings to the choice of its backend.
pub enum Preference<'a> {
    Pinned(&'a Rc<Backend>),
    Affinity(u64),
    LeastLoad,
}

pub struct Balancer {
    /// By [`Backend::index`].
    known: Vec<Known>,
    load: Load,
    random: fastrand::Rng,
    next_news: Time,
    has_retired: bool,
}

struct Known {
    /// Of its name, and so the same on every gateway.
    hash: u64,
    rest: Rest,
    is_shown_resting: bool,
    /// Since the bridge was last told.
    used: BackendUse,
}

impl Balancer {
    pub fn new(policy: &Policy, mut random: fastrand::Rng) -> Self {
        let known = |name: &String| Known {
            hash: Hasher::new("backend")
                .field(name)
                .finish()
                .first_chunk()
                .map_or(0, |bytes| u64::from_le_bytes(*bytes)),
            rest: Rest::default(),
            is_shown_resting: false,
            used: BackendUse::default(),
        };
        let known = Vec::from_iter(policy.backend_names.iter().map(known));
        Self {
            load: Load::new(
                random.u64(..),
                known.iter().map(|known| known.hash).collect(),
            ),
            known,
            random,
            next_news: Time::LONG_AGO,
            has_retired: false,
        }
    }

    fn known(&mut self, backend: &Backend) -> Option<&mut Known> {
        self.known.get_mut(backend.index?)
    }

    /// `None` for a `--backend` that stands alone, of which nothing is counted.
    pub fn plan(
        &mut self,
        lineup: &Rc<Lineup>,
        preference: Preference<'_>,
        report: &mut Reporter,
        now: Time,
    ) -> Option<Itinerary> {
        lineup.backends.first()?.index?;
        let stops = match preference {
            Preference::Pinned(backend) => Vec::from([backend.clone()]),
            _ if !lineup.has_several() => lineup.backends.clone(),
            Preference::Affinity(hash) => self.order(lineup, Some(hash), now),
            Preference::LeastLoad => self.order(lineup, None, now),
        };
        let first = stops.first()?;
        self.known(first)?.rest.note_call(now);
        self.count(first, BackendMetric::Calls, 1, report);
        let open = self.load.open(first)?;
        Some(Itinerary::new(stops, lineup.clone(), open, now))
    }

    /// The regular backends, then the fallbacks, and last those of either kind that rest.
    fn order(&mut self, lineup: &Lineup, affinity: Option<u64>, now: Time) -> Vec<Rc<Backend>> {
        let hash = affinity.unwrap_or_else(|| self.random.u64(..));
        let known = |backend: &Backend| self.known.get(backend.index?);
        let mut ranked = Vec::from_iter(lineup.backends.iter().enumerate().filter_map(
            |(place, backend)| {
                let known = known(backend)?;
                let tier = (known.rest.is_resting(now), place >= lineup.regular);
                Some((tier, distance(hash, known.hash, backend.weight), backend))
            },
        ));
        ranked.sort_unstable_by(|one, other| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        let mut order = Vec::with_capacity(ranked.len());
        for tier in ranked.chunk_by(|one, other| one.0 == other.0) {
            let mut tier =
                Vec::from_iter(tier.iter().map(|&(.., backend)| {
                    (backend, self.load.of(backend), f64::from(backend.weight))
                }));
            let (all_calls, all_weight) =
                tier.iter().fold((0.0, 0.0), |sum, (_, calls, weight)| {
                    (sum.0 + calls, sum.1 + weight)
                });
            // Both sorts are stable, so a prompt that spills over always spills onto the same backend.
            match affinity {
                Some(_) => tier.sort_by_key(|&(_, calls, weight)| {
                    let others = (all_calls - calls) / (all_weight - weight).max(1.0);
                    calls > MOST_IMBALANCE * others * weight + SPARE_CALLS
                }),
                None => tier.sort_by(|one, other| (one.1 / one.2).total_cmp(&(other.1 / other.2))),
            }
            order.extend(tier.into_iter().map(|(backend, ..)| backend.clone()));
        }
        order
    }

    /// Learns from a response's headers who has answered, and so who has refused before.
    pub fn hear(
        &mut self,
        itinerary: &mut Itinerary,
        headers: &Headers,
        report: &mut Reporter,
        now: Time,
    ) {
        let status = headers.number(":status").unwrap_or_default();
        let Some(journey) = itinerary.arrive(headers) else {
            if status < 400 && itinerary.header_value().is_some() {
                report.no_hop(now);
            }
            return;
        };
        let is_refusal = journey
            .refusals
            .iter()
            .any(|&refusal| u64::from(refusal) == status);
        for (place, backend) in journey.asked.iter().enumerate() {
            let went_on = place + 1 < journey.asked.len();
            self.count(backend, BackendMetric::Calls, (place > 0).into(), report);
            self.count(
                backend,
                BackendMetric::Refusals,
                (went_on || is_refusal).into(),
                report,
            );
            self.count(backend, BackendMetric::Failovers, went_on.into(), report);
            let Some(known) = self.known(backend) else {
                continue;
            };
            match status {
                // A client can cause this at every backend, and must not make them rest for others.
                500 => {}
                502 | 504 => known.rest.note_refusal(journey.began, now),
                _ if went_on || is_refusal => known.rest.note_refusal(journey.began, now),
                _ => known.rest.note_answer(journey.began),
            }
        }
        let open = journey
            .asked
            .last()
            .and_then(|backend| self.load.open(backend));
        itinerary.count_as(open);
    }

    /// What a call that has ended says of its backend's prompt cache.
    pub fn count_use(&mut self, itinerary: &Itinerary, used: &Counts, report: &mut Reporter) {
        let Some(backend) = itinerary.backend() else {
            return;
        };
        self.count(
            backend,
            BackendMetric::InputTokens,
            used.input_tokens,
            report,
        );
        self.count(
            backend,
            BackendMetric::CachedTokens,
            used.cached_tokens,
            report,
        );
        if let Some(known) = self.known(backend) {
            let millionths = |amount: Amount| (amount.in_trillionths() / 1_000_000) as u64;
            known.used.prompt_cache_saved += used.prompt_cache_saved;
            self.count(
                backend,
                BackendMetric::PromptCacheSavedMillionths,
                millionths(used.prompt_cache_saved),
                report,
            );
        }
    }

    fn count(
        &mut self,
        backend: &Backend,
        metric: BackendMetric,
        amount: u64,
        report: &mut Reporter,
    ) {
        let Some((index, Known { used, .. })) = backend.index.zip(self.known(backend)) else {
            return;
        };
        report.backend(index, metric, amount.try_into().unwrap_or(i64::MAX));
        let count = match metric {
            BackendMetric::Calls => &mut used.calls,
            BackendMetric::Refusals => &mut used.refusals,
            BackendMetric::Failovers => &mut used.failovers,
            BackendMetric::InputTokens => &mut used.input_tokens,
            BackendMetric::CachedTokens => &mut used.cached_tokens,
            BackendMetric::PromptCacheSavedMillionths | BackendMetric::Resting => return,
        };
        *count = count.saturating_add(amount);
    }

    pub fn tick(&mut self, memory: &dyn GatewayMemory, report: &mut Reporter, now: Time) {
        self.load.exchange(memory, now);
        for (index, known) in self.known.iter_mut().enumerate() {
            let is_resting = known.rest.is_resting(now) && !self.has_retired;
            let was_resting = std::mem::replace(&mut known.is_shown_resting, is_resting);
            report.backend(
                index,
                BackendMetric::Resting,
                i64::from(is_resting) - i64::from(was_resting),
            );
        }
    }

    /// Its gauges must not outlast it.
    pub fn retire(&mut self) {
        self.has_retired = true;
    }

    pub fn is_idle(&self) -> bool {
        !self.known.iter().any(|known| known.is_shown_resting)
    }

    /// For the bridge, if anything has happened.
    pub fn take_news(&mut self, policy: &Policy, now: Time) -> Option<BackendNews> {
        let is_due = now >= self.next_news && !self.has_retired;
        if is_due {
            self.next_news = now + NEWS_OF_THE_IDLE;
        }
        let news = |(known, name): (&mut Known, &String)| {
            let used = Some(std::mem::take(&mut known.used))
                .filter(|used| is_due || *used != BackendUse::default())?;
            Some(BackendUse {
                name: name.clone(),
                rests_for_ms: millis(known.rest.left(now)),
                ..used
            })
        };
        let backends = Vec::from_iter(
            self.known
                .iter_mut()
                .zip(&policy.backend_names)
                .filter_map(news),
        );
        (!backends.is_empty()).then_some(BackendNews { backends })
    }
}

/// Weighted rendezvous hashing: a hash goes to the nearest backend, so one that leaves takes only its own along.
fn distance(hash: u64, backend: u64, weight: u32) -> f64 {
    let mixed = siphasher::sip::SipHasher13::new_with_keys(backend, 0).hash(&hash.to_le_bytes());
    let uniform = ((mixed >> 11) + 1) as f64 / (1_u64 << 53) as f64;
    -uniform.ln() / f64::from(weight)
}
