//! What the machines share: the clock, the link, the caches, the limits, and a way to reach each other.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Amount, BATCH_PATH, Command, Digest, Ending, Release, WINDOW};

use super::accounts::{Accounts, Counted, Moment, TenantSettings};
use super::cache::{CachedAnswer, HashSecret, HotKeys, KnownKeys, LocalCache, Marks, Vouched};
use super::capacity::Capacity;
use super::conversations::Conversations;
use super::effect::{Callout, CalloutId, Decision, RequestId, TICK};
use super::event::{
    Addressee, CallEvent, CallId, Fill, FlightEvent, FlightId, Message, Order, Reach, RequestEvent,
};
use super::info::RequestInfo;
use super::limits::{Balances, BucketRef, Charges, Closing, Limits};
use super::link::Link;
use super::objects::ObjectGuard;
use super::queue::Queues;
use super::report::Reporter;
use super::spaces::Spaces;
use crate::answer::{Finish, Room, Watcher};
use crate::collections::{Map, Seed};
use crate::headers::Headers;
use crate::items::Vectors;
use crate::outcome::Refusal;
use crate::policy::{Policy, Route};
use crate::time::Time;

pub struct Services {
    pub policy: Rc<Policy>,
    pub now: Time,
    pub random: fastrand::Rng,
    pub link: Link<Addressee>,
    pub local: LocalCache,
    pub marks: Marks,
    pub hot: HotKeys,
    pub known_keys: KnownKeys,
    pub spaces: Spaces,
    pub limits: Limits,
    pub balances: Balances,
    pub queues: Queues,
    pub objects: ObjectGuard,
    pub accounts: Accounts,
    pub settings: TenantSettings,
    pub conversations: Conversations,
    pub capacity: Capacity,
    pub report: Reporter,
    pub output: Output,
    /// Live calls that the tap has yet to see, by the name that it will ask for.
    pub awaiting_tap: Map<u64, CallId>,
    bridge_headers: Headers,
    /// The flight that a new request for each key joins.
    joinable: Map<Digest, FlightId>,
    last_call: CallId,
}

/// What the machines have said, in order, until the worker's loop or its host takes it.
#[derive(Default)]
pub struct Output {
    pub messages: VecDeque<Message>,
    pub decisions: VecDeque<(RequestId, Decision)>,
    /// Apart from the link's.
    pub callouts: Vec<Callout>,
    /// Live calls whose response is no longer wanted.
    pub ended_taps: Vec<CallId>,
}

impl Services {
    pub fn new(
        policy: Policy,
        mut random: fastrand::Rng,
        seed: Seed,
        secret: HashSecret,
        bridge_secret: Option<&str>,
    ) -> Self {
        Self {
            now: Time::default(),
            link: Link::new(policy.bridge_timeout),
            local: LocalCache::new(policy.local_cache, seed),
            marks: Marks::new(seed),
            hot: HotKeys::new(seed),
            known_keys: KnownKeys::new(seed, secret),
            spaces: Spaces::new(seed),
            limits: Limits::new(seed),
            balances: Balances::new(seed),
            queues: Queues::new(random.fork(), seed),
            objects: ObjectGuard::default(),
            accounts: Accounts::new(random.u64(..), seed),
            settings: TenantSettings::new(seed),
            conversations: Conversations::new(random.fork()),
            capacity: Capacity::new(policy.routes.len()),
            report: Reporter::new(&policy, random.u64(..), seed),
            output: Output::default(),
            awaiting_tap: seed.map(),
            bridge_headers: bridge_headers(bridge_secret),
            joinable: seed.map(),
            last_call: 0,
            random,
            policy: Rc::new(policy),
        }
    }

    /// Never 0, which the protocol takes for none.
    pub fn token(&mut self) -> u64 {
        self.random.u64(1..)
    }

    pub fn bridge_callout(&self, id: CalloutId, body: Vec<u8>, timeout: Duration) -> Callout {
        let (cluster, headers) = (
            self.policy.bridge_cluster().to_owned(),
            self.bridge_headers.clone(),
        );
        Callout {
            id,
            cluster,
            headers,
            body: body.into(),
            timeout,
        }
    }

    pub fn decide(&mut self, request: RequestId, decision: Decision) {
        self.output.decisions.push_back((request, decision));
    }

    pub fn tell_request(&mut self, id: RequestId, event: RequestEvent) {
        self.output.messages.push_back(Message::Request(id, event));
    }

    pub fn tell_flight(&mut self, id: FlightId, event: FlightEvent) {
        self.output.messages.push_back(Message::Flight(id, event));
    }

    pub fn tell_call(&mut self, id: CallId, event: CallEvent) {
        self.output.messages.push_back(Message::Call(id, event));
    }

    pub fn begin_call(&mut self, order: Order, reach: Reach) -> CallId {
        self.last_call += 1;
        let id = self.last_call;
        (self.output.messages).push_back(Message::NewCall(id, Box::new(order)));
        self.tell_call(id, CallEvent::Begin(reach));
        id
    }

    pub fn joinable_flight(&self, key: &Digest) -> Option<FlightId> {
        self.joinable.get(key).copied()
    }

    /// Later requests for the key join this one.
    pub fn open_flight(
        &mut self,
        key: Digest,
        info: Rc<RequestInfo>,
        first: FlightEvent,
    ) -> FlightId {
        let id = self.open_private_flight(key, info, first);
        self.joinable.insert(key, id);
        id
    }

    pub fn open_private_flight(
        &mut self,
        key: Digest,
        info: Rc<RequestInfo>,
        first: FlightEvent,
    ) -> FlightId {
        let id = self.token();
        (self.output.messages).push_back(Message::NewFlight(id, key, info));
        self.tell_flight(id, first);
        id
    }

    pub fn refresh_hot_keys(&mut self) {
        for (key, info, lead) in
            (self.hot).take_due(self.now, |key| self.joinable.contains_key(key))
        {
            // The bridge's idea of the answer's age may be a tick behind.
            self.open_flight(key, info, FlightEvent::RefreshDue(lead + TICK));
        }
    }

    pub fn close_flight(&mut self, key: &Digest, id: FlightId) {
        if self.joinable_flight(key) == Some(id) {
            self.joinable.remove(key);
        }
    }

    /// A token of 0 stands for no lease.
    pub fn release(&mut self, key: &Digest, token: FlightId, ending: Ending) {
        self.link.tell(Command::Release(Release {
            key: Bytes::copy_from_slice(key),
            token,
            ending: ending.into(),
        }));
    }

    /// For a request that goes to the backend without a lease.
    pub fn fill_alone(&self, key: Digest, reach: Reach, stale: Option<CachedAnswer>) -> Box<Fill> {
        Box::new(Fill {
            key,
            born: (reach == Reach::Bridge).then(|| self.marks.position()),
            began: self.now,
            stale,
            flight: None,
            is_refetch: false,
            comparison: Bytes::new(),
        })
    }

    pub fn local_hit(&self, key: &Digest, info: &RequestInfo, reach: Reach) -> Option<Vouched> {
        let unheard = match reach {
            Reach::Bridge => Duration::ZERO,
            Reach::Outage => info.route.outage.serve_without_purges.0,
        };
        let answer = self.local.fresh(key, self.now)?;
        answer.suits(info.freshness, self.now).then_some(())?;
        (self.marks).vouch_in_outage(answer, &info.tenant, info.started, unheard)
    }

    pub fn keep(&mut self, key: Digest, answer: &CachedAnswer) {
        self.local.insert(key, answer);
        self.hot.note(&key, answer);
    }

    /// Asks before the marks run out, so that steady local hits never wait for the bridge.
    pub fn keep_marks_recent(&mut self) {
        let soon = self.now + WINDOW / 4;
        if !self.marks.cover(soon) && !self.link.asked_since(self.now - WINDOW / 4) {
            self.link.tell(Command::Sync(()));
        }
    }

    pub fn close_charges(&mut self, charges: &mut Charges, closing: Closing) {
        if let Some(settle) = self.limits.close(charges, closing, self.now) {
            self.link.tell(Command::Settle(settle));
        }
    }

    /// Whether a request may go by the settings at hand. It asks for new ones in good time.
    pub fn knows_settings(&mut self) -> bool {
        if self.link.is_down() {
            return true;
        }
        if let Some(since) = self.settings.take_due(self.now) {
            self.link.ask(
                Command::Settings(since),
                &self.accounts.everyone(),
                Addressee::Settings,
            );
        }
        self.settings.are_current(self.now)
    }

    pub fn moment(&self, time: Time) -> Moment {
        Moment::at(time, self.link.clock())
    }

    pub fn owner(&self, budget: &BucketRef, tenant: &Rc<str>) -> Rc<str> {
        match budget.limit.all_tenants {
            true => self.accounts.everyone(),
            false => tenant.clone(),
        }
    }

    pub fn count(
        &mut self,
        route: &Route,
        tenant: &Rc<str>,
        charges: &Charges,
        counted: Counted<'_>,
        at: Time,
    ) {
        // A request that is refused before its body is read may have no tenant yet.
        if route.mode.rules().counts_for_tenant && !route.only_guards && !tenant.is_empty() {
            let at = self.moment(at);
            let tally = self.accounts.tally(tenant);
            tally.count(
                at,
                &Counted {
                    route: route.index,
                    ..counted
                },
                &self.policy.prices,
            );
            charges.plan().inspect(|plan| tally.note_plan(plan));
        }
    }

    pub fn note_refusal(&mut self, route: &Route, tenant: &Rc<str>, refusal: Refusal, limit: &str) {
        if route.mode.rules().counts_for_tenant && !tenant.is_empty() {
            let at = self.moment(self.now);
            self.accounts
                .tally(tenant)
                .note(at, route.index, refusal.into(), limit, 1);
        }
    }

    pub fn use_budget(
        &mut self,
        budget: &BucketRef,
        tenant: &Rc<str>,
        amount: Amount,
        is_held: bool,
        at: Time,
    ) {
        let (owner, at) = (self.owner(budget, tenant), self.moment(at));
        let period = budget.limit.each.unwrap_or_default();
        if amount > Amount::ZERO
            && !self
                .accounts
                .tally(&owner)
                .use_budget(at, budget.id(), period, amount, is_held)
        {
            self.report.uncharged(&budget.limit.name, self.now);
        }
    }

    /// Late, so that a slot that is freed and a place that is entered in one turn are told together.
    pub fn tell_queues(&mut self) {
        for (name, news) in self.queues.take_news(self.now) {
            self.link.ask(
                Command::Queue(Box::new(news)),
                &self.accounts.everyone(),
                Addressee::Queue(name),
            );
        }
    }

    pub fn await_grants(&mut self) {
        if let Some(worker) = self.queues.take_await(self.now) {
            self.link.ask(
                Command::AwaitGrants(worker),
                &self.accounts.everyone(),
                Addressee::Grants,
            );
        }
    }

    /// The next message, which may be a turn that has come in a queue.
    pub fn next_message(&mut self) -> Option<Message> {
        if self.output.messages.is_empty() {
            for (call, turn) in self.queues.take_turns() {
                self.tell_call(call, CallEvent::Turn(turn));
            }
        }
        self.output.messages.pop_front()
    }

    /// Sends the settlements of backend calls, or `all` that there are.
    pub fn settle_accounts(&mut self, all: bool) {
        match self.link.clock() {
            _ if self.link.is_down() => {}
            _ if self.link.meets_old_bridge() => self.accounts.discard(),
            None if all && !self.accounts.are_settled() => self.link.tell(Command::Sync(())),
            None => {}
            Some(clock) => {
                for (owner, settlement) in
                    self.accounts
                        .take_due(all, &self.policy, clock, clock.ms_at(self.now))
                {
                    self.link.ask(
                        Command::Settlement(settlement),
                        &owner,
                        Addressee::Account(owner.clone()),
                    );
                }
            }
        }
    }

    pub fn watcher(&self, info: &RequestInfo, headers: &Headers, ended: bool) -> Box<Watcher> {
        let room = info.caching.keyed().map(|_| Room {
            max_answer: info.route.max_answer,
            loan: self.capacity.answers.open(&info.tenant),
        });
        let mut watcher = Box::new(Watcher::new(&info.route, info.expected, headers, room));
        if let Some(inputs) = info.inputs.as_ref().filter(|_| watcher.status() == 200) {
            watcher.lift(Vectors::new(
                inputs.shape,
                self.capacity.answers.open(&info.tenant),
            ));
        }
        if ended {
            watcher.end(Finish::Complete);
        }
        watcher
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
