//! Collects what becomes of each request while it is open.

use std::rc::Rc;

use ragweir_protocol::{Amount, Counts};

use crate::collections::Map;
use crate::headers::Headers;
use crate::outcome::{Outcome, Refusal};
use crate::policy::Route;
use crate::worker::{Itinerary, RequestId};

/// Where OpenAI, Anthropic, Azure and Bedrock name their own.
const PROVIDERS_IDS: [&str; 4] = [
    "x-request-id",
    "request-id",
    "apim-request-id",
    "x-amzn-requestid",
];
const LONGEST_ID: usize = 256;

/// `None` unless there is a request log or a collector.
pub struct Journal(pub Option<Map<RequestId, RequestRecord>>);

#[derive(Default)]
pub struct RequestRecord {
    pub route: Option<Rc<Route>>,
    pub tenant: Option<Rc<str>>,
    pub user: Option<Rc<str>>,
    pub asked_model: Option<Rc<str>>,
    /// The one that its usage counts under.
    pub model: Option<Rc<str>>,
    pub outcome: Option<Outcome>,
    pub tokens: Tokens,
    pub counts: Counts,
    pub is_estimate: bool,
    pub is_shadows: bool,
    /// It goes to a backend with no call of the worker's.
    pub is_passed_on: bool,
    pub call: BackendCall,
}

#[derive(Default)]
pub struct BackendCall {
    /// `None` for one without a name.
    pub backend: Option<String>,
    pub attempts: usize,
    pub providers_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub charged: u64,
    pub saved: u64,
}

impl Tokens {
    pub fn charged(charged: u64) -> Self {
        Self { charged, saved: 0 }
    }

    pub fn saved(saved: u64) -> Self {
        Self { charged: 0, saved }
    }

    pub fn add(&mut self, more: Self) {
        self.charged = self.charged.saturating_add(more.charged);
        self.saved = self.saved.saturating_add(more.saved);
    }
}

impl Journal {
    pub fn open(&mut self, id: RequestId, route: Option<&Rc<Route>>) {
        if let Some(records) = &mut self.0 {
            records.entry(id).or_default().route = route.cloned();
        }
    }

    /// `None` also once the request has ended, which its call may outlive.
    pub fn of(&mut self, id: RequestId) -> Option<&mut RequestRecord> {
        self.0.as_mut()?.get_mut(&id)
    }

    pub fn refuse(&mut self, id: RequestId, refusal: Refusal) {
        if let Some(record) = self.of(id) {
            record.outcome = Some(Outcome::Refused(refusal));
        }
    }

    /// The request is on its way to a backend, or has had the `response` of one.
    pub fn call(
        &mut self,
        id: RequestId,
        itinerary: Option<&Itinerary>,
        response: Option<&Headers>,
    ) {
        if let Some(record) = self.of(id) {
            let providers_id = response.and_then(|headers| {
                PROVIDERS_IDS
                    .into_iter()
                    .find_map(|name| headers.first(name))
            });
            record.call = BackendCall {
                backend: itinerary
                    .and_then(Itinerary::backend)
                    .map(|backend| backend.name.clone()),
                attempts: itinerary.map_or(1, Itinerary::attempts),
                providers_id: providers_id
                    .filter(|id| id.len() <= LONGEST_ID)
                    .map(|id| String::from_utf8_lossy(id).into()),
            };
        }
    }

    pub fn take(&mut self, id: RequestId) -> Option<RequestRecord> {
        self.0.as_mut()?.remove(&id)
    }
}

impl RequestRecord {
    /// A shadow's record says what would have happened, unless the request was in fact refused.
    pub fn with_shadow(self, shadow: Option<Self>) -> Self {
        match shadow {
            Some(shadow) if !matches!(self.outcome, Some(Outcome::Refused(_))) => Self {
                is_shadows: true,
                // None of its money is in the books.
                counts: Counts {
                    spend: Amount::ZERO,
                    saved: Amount::ZERO,
                    ..shadow.counts
                },
                call: self.call,
                ..shadow
            },
            _ => self,
        }
    }
}
