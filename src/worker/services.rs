//! What every machine may use. What is known of limits is apart, in `guards.rs`.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{BATCH_PATH, Command, Consumption, Digest, Ending, Release, WINDOW};

use super::accounts::{Accounts, UsageEntry};
use super::backends::Balancer;
use super::cache::Caches;
use super::call::Paces;
use super::capacity::Capacity;
use super::effect::{Callout, CalloutId, Decision, RequestId};
use super::event::{Addressee, FlightId};
use super::info::RequestInfo;
use super::link::Link;
use super::mail::Mail;
use super::report::Reporter;
use super::{GatewayMemory, Setup};
use crate::api_keys::IssuedKeys;
use crate::collections::Seed;
use crate::headers::Headers;
use crate::memory::LARGE_REPLY;
use crate::outcome::Refusal;
use crate::policy::{Policy, Route};
use crate::reply::Reply;
use crate::telemetry::{Spans, Tokens};
use crate::time::Time;

pub struct Services {
    pub policy: Rc<Policy>,
    pub now: Time,
    pub random: fastrand::Rng,
    pub link: Link<Addressee>,
    pub mail: Mail,
    pub cache: Caches,
    pub capacity: Capacity,
    pub accounts: Accounts,
    pub balancer: Balancer,
    pub paces: Paces,
    pub gateway_memory: Rc<dyn GatewayMemory>,
    pub report: Reporter,
    pub spans: Option<Spans>,
    /// `None` unless a route takes them.
    pub issued_keys: Option<Rc<RefCell<IssuedKeys>>>,
    bridge_headers: Headers,
}

impl Services {
    pub fn new(
        policy: Rc<Policy>,
        mut random: fastrand::Rng,
        seed: Seed,
        setup: Setup<'_>,
    ) -> Self {
        Self {
            now: Time::from_micros(0),
            spans: policy
                .collector
                .as_ref()
                .map(|collector| Spans::new(collector, setup.collector_variables, random.fork())),
            issued_keys: policy
                .uses_issued_keys()
                .then(|| setup.memory.issued_keys.of(policy.bridge_cluster())),
            link: Link::new(policy.bridge_timeout),
            mail: Mail::new(random.fork(), seed),
            cache: Caches::new(&policy, random.fork(), seed, setup.hash_secret),
            capacity: Capacity::new(policy.routes.len(), setup.memory, seed),
            accounts: Accounts::new(policy.clone(), random.u64(..), setup.own_clock, seed),
            report: Reporter::new(&policy, random.u64(..), seed),
            bridge_headers: bridge_headers(setup.bridge_secret),
            balancer: Balancer::new(&policy, random.fork()),
            paces: Paces::new(seed),
            gateway_memory: setup.gateway_memory,
            random,
            policy,
        }
    }

    /// Never 0, which the protocol takes for none.
    pub fn token(&mut self) -> u64 {
        self.random.u64(1..)
    }

    /// For a command that is no tenant's.
    pub fn ask_for_worker(&mut self, command: Command, addressee: Addressee) {
        self.link.ask(command, &self.accounts.everyone(), addressee);
    }

    pub fn bridge_callout(&self, id: CalloutId, body: Vec<u8>, timeout: Duration) -> Callout {
        Callout {
            id,
            cluster: self.policy.bridge_cluster().to_owned(),
            headers: self.bridge_headers.clone(),
            body: body.into(),
            timeout,
        }
    }

    /// For a call that cannot go on, since its tenant has more than its share.
    pub fn overloaded(&mut self) -> Decision {
        Decision::Reply(Reply::unavailable(Refusal::Overloaded, self.random.f64()))
    }

    /// Envoy has been given so much of this request's reply.
    pub fn count_unread(&self, request: RequestId, route: &Route, tenant: &Rc<str>, bytes: usize) {
        if bytes > LARGE_REPLY && route.mode.rules().edits {
            self.capacity
                .memory
                .unread
                .borrow_mut()
                .count(request, tenant, route.index, bytes);
        }
    }

    /// Counts what a request was spared, where that is known only once it has had its reply.
    pub fn count_savings(
        &mut self,
        client: Option<RequestId>,
        info: &RequestInfo,
        spared: &Consumption,
    ) {
        let RequestInfo { route, tenant, .. } = info;
        let entry = UsageEntry {
            saved: Some(spared),
            user: info.user.as_ref().filter(|_| client.is_some()),
            ..UsageEntry::of_model(spared)
        };
        let saved = spared.tokens.total();
        (self.report).tokens(client, route, tenant, Tokens::saved(saved));
        self.count(client, route, tenant, &entry, self.now);
    }

    /// Counts in the tenant's account and in the request's record alike, so that the log adds up to the books.
    pub fn count(
        &mut self,
        client: Option<RequestId>,
        route: &Route,
        tenant: &Rc<str>,
        entry: &UsageEntry<'_>,
        at: Time,
    ) {
        if let Some(record) = client.and_then(|request| self.report.journal.of(request)) {
            entry.add_to(
                record,
                route.is_priced(entry.model).then_some(&self.policy.prices),
            );
        }
        self.accounts.count(route, tenant, entry, at);
    }

    pub fn send_spans(&mut self) {
        self.mail
            .callouts
            .extend(self.spans.as_mut().and_then(Spans::take_batch));
    }

    /// Gives a key's lease up. A token of 0 stands for no lease.
    pub fn release(&mut self, key: &Digest, token: FlightId, ending: Ending) {
        self.link.tell(Command::Release(Release {
            key: Bytes::copy_from_slice(key),
            token,
            ending: ending.into(),
        }));
    }

    /// Asks before the marks run out, so that steady local hits never wait for the bridge.
    pub fn keep_marks_recent(&mut self) {
        let soon = self.now + WINDOW / 4;
        if !self.cache.marks.cover(soon) && !self.link.asked_since(self.now - WINDOW / 4) {
            self.link.tell(Command::Sync(()));
        }
    }
}

fn bridge_headers(secret: Option<&str>) -> Headers {
    let mut headers = Headers::from_iter([
        (":method", "POST"),
        (":path", BATCH_PATH),
        (":authority", "ragweir-bridge"),
        // Only a batch that no bridge has seen is sent again, so none runs twice.
        (
            "x-envoy-retry-on",
            "connect-failure,refused-stream,reset-before-request",
        ),
        ("x-envoy-max-retries", "3"),
    ]);
    if let Some(secret) = secret {
        headers.push("authorization", format!("Bearer {secret}"));
    }
    headers
}
