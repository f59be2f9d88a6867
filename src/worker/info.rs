//! All that the worker keeps of a request once it has been read.

use std::cell::Cell;
use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{Consumption, Found};

use super::backends::ITINERARY_HEADER;
use super::call::UsageRequest;
use super::effect::{BodyEdit, CALL_HEADER};
use super::limits::Charges;
use crate::answer::{Expected, Finish, Room, Watcher};
use crate::api_keys;
use crate::body::{Demands, Facts};
use crate::denial::Denial;
use crate::forecast::Forecast;
use crate::headers::Headers;
use crate::items::{Inputs, Vectors};
use crate::key::{self, Comparable, Keyed, Turn};
use crate::objects::ObjectUse;
use crate::outcome::Bypass;
use crate::policy::{Cache, Price, Prices, Route, Unit};
use crate::pool::{Loan, Pool};
use crate::request::{Asked, Body, Freshness};
use crate::telemetry::REQUEST_ID_HEADER;
use crate::time::Time;

/// Past either of these an answer counts as having no namespace, so that any namespace's purge voids it.
const MOST_NAMESPACES: usize = 256;
const MOST_NAMESPACE_BYTES: usize = 16 << 10;

const OF_ONE_EXCHANGE: [&str; 3] = ["traceparent", "x-request-id", REQUEST_ID_HEADER];

/// The estimate of a prompt whose body was not read whole. The host raises it as the body passes.
pub type PassingPrompt = Rc<Cell<u64>>;

#[derive(Clone, Copy)]
pub enum Caching {
    /// The route only limits.
    Off,
    Bypass(Bypass),
    Lookup(Keyed),
    /// The request said `no-cache`, or the like.
    Refetch(Keyed),
    /// Each of its inputs has a key.
    Items(Keyed),
}

impl Caching {
    pub fn keyed(self) -> Option<Keyed> {
        match self {
            Self::Lookup(keyed) | Self::Refetch(keyed) | Self::Items(keyed) => Some(keyed),
            Self::Off | Self::Bypass(_) => None,
        }
    }
}

/// What was worked out before it was clear that a request is no local hit.
pub struct Arrival {
    pub tenant: Rc<str>,
    pub started: Time,
    pub caching: Caching,
    pub freshness: Freshness,
    /// If the body was parsed for its key, now or earlier.
    pub known: Option<Facts>,
    pub inputs: Option<Box<Inputs>>,
    pub passing_prompt: Option<PassingPrompt>,
}

pub struct RequestInfo {
    pub route: Rc<Route>,
    pub tenant: Rc<str>,
    pub user: Option<Rc<str>>,
    pub started: Time,
    pub caching: Caching,
    pub freshness: Freshness,
    pub expected: Expected,
    /// Empty if the request names none, and `None` if its body was not read, as on a route that neither
    /// caches nor counts tokens.
    pub model: Option<Rc<str>>,
    demands: Option<Rc<Demands>>,
    /// It starts a batch or a job. Known only under a budget of money.
    pub is_deferred: bool,
    pub usage_request: Option<Box<UsageRequest>>,
    /// Calls with the same one go to the same backend.
    pub affinity: Option<u64>,
    /// Only on a route that tracks them.
    pub objects: Option<ObjectUse>,
    pub callers: Vec<String>,
    pub namespaces: Vec<String>,
    pub sessions: Vec<String>,
    pub turn: Option<Turn>,
    pub comparable: Option<Comparable>,
    pub saved: Option<SavedRequest>,
    /// For a call that outlives its client.
    pub live: Option<SavedRequest>,
    pub inputs: Option<Box<Inputs>>,
    forecast: Cell<Forecast>,
    passing_prompt: Option<PassingPrompt>,
}

/// The request itself, for the worker to send. It never leaves the worker's memory otherwise.
pub struct SavedRequest {
    pub headers: Headers,
    pub body: Bytes,
    /// Its buckets, with nothing due or paid.
    pub charges: Charges,
    _loan: Loan,
}

impl RequestInfo {
    /// Fails if the route's guards cannot read the request, or see at once that it must not pass.
    pub fn new(
        arrival: Arrival,
        user: Option<Rc<str>>,
        asked: &Asked<'_>,
        charges: &Charges,
        pool: &Pool,
    ) -> Result<Self, Denial> {
        let route = asked.route;
        let passing = (arrival.passing_prompt.as_ref())
            .map(|tokens| Forecast::of_prompt(tokens.get(), route));
        let facts = arrival.known.as_ref().unwrap_or_else(|| asked.facts());
        if let Some(why) = facts.refusal(|| asked.need()) {
            return Err(Denial::Unreadable(why.clone()));
        }
        let objects = (route.objects.as_ref())
            .map(|shared| ObjectUse::of(asked, facts.mentions.as_deref(), shared))
            .transpose()?;
        let (forecast, model) = (
            passing.unwrap_or(facts.forecast),
            (asked.model_in_path().or(facts.model.clone())).filter(|_| route.is_inspected()),
        );
        let named = model.as_deref().unwrap_or_default();
        let mut info = Self {
            usage_request: UsageRequest::of(asked, forecast, &arrival.tenant, named),
            demands: facts.demands.clone(),
            affinity: asked.affinity(&arrival.tenant, named, facts),
            is_deferred: route.limits_by(Unit::Spend)
                && route.calls.is_deferred(asked.method(), asked.path()),
            turn: (route.cache.as_ref()).and_then(|cache| key::turn(asked, cache, &arrival.tenant)),
            route: route.clone(),
            tenant: arrival.tenant,
            user,
            started: arrival.started,
            caching: arrival.caching,
            freshness: arrival.freshness,
            expected: Expected {
                purpose: asked.purpose(),
                makes: objects.as_ref().map(|used| used.makes).unwrap_or_default(),
                stream: route.reads_answers() && asked.wants_stream(forecast),
                prepares: asked.prepares(forecast),
            },
            model,
            objects,
            callers: Vec::new(),
            namespaces: Vec::new(),
            sessions: Vec::new(),
            comparable: None,
            saved: None,
            live: None,
            inputs: arrival.inputs,
            forecast: Cell::new(forecast),
            passing_prompt: arrival.passing_prompt,
        };
        if let (Some(cache), Some(keyed)) = (&route.cache, info.caching.keyed()) {
            info.callers = asked.caller_names();
            info.namespaces = namespaces(asked).unwrap_or_default();
            // Any other request that names a session has no key.
            if info.turn.is_some() {
                info.sessions = key::sessions(asked, cache);
            }
            if cache.similar.is_some() && !keyed.time_sensitive {
                info.comparable = key::comparable(asked, cache, &info.tenant);
            }
            // Sent again later, a conversation's question would follow other ones.
            if cache.refresh_cluster.is_some()
                && route.mode.rules().refreshes
                && info.turn.is_none()
            {
                info.saved =
                    SavedRequest::of(asked, charges, &OF_ONE_EXCHANGE, pool.open(&info.tenant));
            }
            if info.follows_streams() {
                info.live = SavedRequest::of(asked, charges, &[], pool.open(&info.tenant));
            }
        }
        Ok(info)
    }

    pub fn cache(&self) -> Option<&Cache> {
        self.route.cache.as_ref()
    }

    pub fn follows_streams(&self) -> bool {
        self.expected.stream
            && self.route.mode.rules().edits
            && self.cache().is_some_and(|cache| cache.live)
    }

    /// As it was when the request arrived.
    pub fn forecast(&self) -> Forecast {
        self.forecast.get()
    }

    /// The backend is sent only a part of its prompt.
    pub fn narrow_to(&self, prompt: u64) {
        self.forecast.set(Forecast::of_prompt(prompt, &self.route));
    }

    /// With all of the body that has passed since.
    pub fn latest_forecast(&self) -> Forecast {
        let latest = |tokens: &PassingPrompt| Forecast::of_prompt(tokens.get(), &self.route);
        self.passing_prompt.as_ref().map_or(self.forecast(), latest)
    }

    /// For a response that has begun. What it keeps of the answer is lent from `pool`.
    pub fn watcher(&self, headers: &Headers, ended: bool, pool: &Pool) -> Box<Watcher> {
        let room = self.caching.keyed().map(|_| Room {
            max_answer: self.route.max_answer,
            loan: pool.open(&self.tenant),
        });
        let mut watcher = Box::new(Watcher::new(&self.route, self.expected, headers, room));
        if let Some(inputs) = self.inputs.as_ref().filter(|_| watcher.status() == 200) {
            let room = inputs
                .room
                .take()
                .unwrap_or_else(|| pool.open(&self.tenant));
            watcher.collect_vectors(Vectors::new(inputs.shape, room));
        }
        if self.usage_edit().is_some() {
            watcher.hide_usage();
        }
        if ended {
            watcher.end(Finish::Complete);
        }
        watcher
    }

    /// For a stream that ended before any response began.
    pub fn silence(&self, reached_backend: bool) -> Box<Watcher> {
        Box::new(Watcher::of_silence(
            &self.route,
            self.expected,
            reached_backend,
        ))
    }

    /// The edit that asks for its stream's usage, once its call has been sent with that.
    pub fn usage_edit(&self) -> Option<&BodyEdit> {
        self.usage_request.as_ref()?.edit()
    }

    /// What the worker sends the backend in the client's place.
    pub fn body_to_send(&self, saved: &SavedRequest) -> Bytes {
        self.usage_edit()
            .map_or_else(|| saved.body.clone(), |edit| edit.apply(&saved.body))
    }

    pub fn consumption(&self, watcher: &Watcher, tokens: u64, forecast: Forecast) -> Consumption {
        watcher.consumption(
            tokens,
            forecast,
            self.model.as_deref().unwrap_or_default(),
            &self.demands(),
        )
    }

    pub fn demands(&self) -> Rc<Demands> {
        self.demands.clone().unwrap_or_default()
    }

    /// For one line of what its call has used. Under a budget of money, a model that is not known is not free.
    pub fn price<'p>(&self, prices: &'p Prices, line: &Consumption) -> Option<&'p Rc<Price>> {
        let known = match (&self.model, &*line.model) {
            (_, model) if !self.route.is_priced(model) => return None,
            (None, "") => None,
            (_, model) => prices.of(model, &line.asked_model),
        };
        let must_pay = self.model.is_none() || self.route.limits_by(Unit::Spend);
        known.or(must_pay.then(|| prices.highest()))
    }

    /// What a lookup found, if today's rules allow it.
    pub fn review(&self, mut found: Found) -> Option<Found> {
        let answer = &mut found.answer;
        if answer.rules != self.route.reading.stamp {
            let mut watcher = Watcher::of_stored(&self.route, self.expected, answer);
            watcher.take_whole(&self.sessions).ok()?;
            let consumption = self.consumption(&watcher, answer.llm_tokens, self.forecast());
            answer.consumption.get_or_insert(Box::new(consumption));
        }
        Some(found)
    }
}

fn namespaces(asked: &Asked<'_>) -> Option<Vec<String>> {
    let names = asked.value(asked.route.namespace.as_ref()?).names();
    let bytes: usize = names.iter().map(String::len).sum();
    (names.len() <= MOST_NAMESPACES && bytes <= MOST_NAMESPACE_BYTES).then_some(names)
}

impl SavedRequest {
    fn of(asked: &Asked<'_>, charges: &Charges, left_out: &[&str], mut loan: Loan) -> Option<Self> {
        const SET_ANEW: [&str; 6] = [
            "accept-encoding",
            "content-length",
            "expect",
            "transfer-encoding",
            CALL_HEADER,
            ITINERARY_HEADER,
        ];
        let Body::Whole(body) = asked.body else {
            return None;
        };
        loan.grow(body.len() + asked.headers.size()).then_some(())?;
        let with_keys = Vec::from_iter(
            api_keys::headers_with_issued(asked.headers)
                .filter(|_| asked.route.withholds_issued_keys),
        );
        let is_kept = |name: &[u8]| {
            SET_ANEW
                .iter()
                .chain(left_out)
                .chain(&with_keys)
                .all(|other| other.as_bytes() != name)
                && !name.starts_with(b"if-")
        };
        let mut headers: Headers = asked
            .headers
            .iter()
            .filter(|(name, _)| is_kept(name))
            .collect();
        headers.push("accept-encoding", "identity");
        // A callout's headers must be text.
        let is_text = headers
            .iter()
            .all(|(_, value)| str::from_utf8(value).is_ok());
        is_text.then(|| Self {
            headers,
            body: Bytes::copy_from_slice(body),
            charges: charges.afresh(0),
            _loan: loan,
        })
    }
}
