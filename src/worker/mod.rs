//! One worker's share of ragweir, for any host. Events, time and randomness go in; decisions and
//! callouts come out.
//!
//! Three machines do the work: a `request`, the `flight` that identical requests share, and a `call` to
//! the backend. This file holds their tables, and the loop that hands each its events.

mod accounts;
mod admission;
mod authentication;
mod backends;
mod budgets;
mod cache;
mod call;
mod callouts;
mod capacity;
mod effect;
mod embeddings;
mod event;
mod fill;
mod flight;
mod guards;
mod info;
mod limits;
mod link;
mod live;
mod mail;
mod queue;
mod recent_count;
mod report;
mod request;
mod response;
mod services;
mod unwritten;
mod upkeep;

use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::Counts;

use self::accounts::Announcer;
use self::backends::Preference;
pub use self::backends::{BACKEND_HEADER, ITINERARY_HEADER, ITINERARY_PROPERTY, Itinerary};
use self::budgets::Balances;
pub use self::budgets::GatewayMemory;
pub use self::cache::HashSecret;
use self::call::Call;
pub use self::effect::{
    BodyEdit, CALL_HEADER, Callout, CalloutId, Decision, LIVE_CLUSTER, RequestId, TICK,
};
use self::event::{AdmissionEvent, CallEvent, FlightId, LiveEvent, Message, RequestEvent};
pub use self::event::{CallId, Departure};
use self::flight::Flight;
use self::guards::{Facilities, Guards};
pub use self::info::PassingPrompt;
pub use self::link::FleetClock;
use self::request::Request;
use self::services::Services;
use crate::answer::{Undecodable, Watcher};
use crate::collections::{Map, Seed};
use crate::denial::Denial;
use crate::headers::Headers;
use crate::memory::Memory;
use crate::metrics::{Counter, Gauges};
use crate::policy::{Lineup, Policy, ProviderAccount, Route};
use crate::reply::Reply;
use crate::request::{Asked, Incoming};
use crate::telemetry::{Exchange, Journal, RequestRecord, Spans};
use crate::time::Time;

pub struct Worker {
    requests: Map<RequestId, Box<Request>>,
    flights: Map<FlightId, Box<Flight>>,
    calls: Map<CallId, Box<Call>>,
    guards: Guards,
    services: Services,
    announcer: Announcer,
    /// As of the last round.
    unbooked: Counts,
    next_round: Time,
    was_down: bool,
    has_retired: bool,
}

/// What a worker is given by its host, beside the policy.
pub struct Setup<'a> {
    pub random_seed: u64,
    pub hash_secret: HashSecret,
    pub bridge_secret: Option<&'a str>,
    /// The values of `COLLECTOR_VARIABLES`.
    pub collector_variables: [Option<String>; 2],
    pub memory: Memory,
    pub gateway_memory: Rc<dyn GatewayMemory>,
    /// It dates usage until a bridge has told the fleet's time.
    pub own_clock: FleetClock,
}

/// Steps one machine, if it is still there, and drops it when it is done.
macro_rules! step {
    ($table:expr, $id:expr, $($argument:expr),+) => {
        if let Some(machine) = $table.get_mut(&$id) {
            machine.step($($argument),+);
            if machine.is_done() {
                $table.remove(&$id);
            }
        }
    };
}

impl Worker {
    pub fn new(policy: Policy, setup: Setup<'_>) -> Self {
        let mut random = fastrand::Rng::with_seed(setup.random_seed);
        let seed = Seed(random.u64(..));
        let balances = Balances::new(
            setup.gateway_memory.clone(),
            random.u64(..),
            policy.bridge_cluster(),
            seed,
        );
        Self {
            requests: seed.map(),
            flights: seed.map(),
            calls: seed.map(),
            announcer: Announcer::new(&policy),
            guards: Guards::new(balances, random.fork(), seed),
            services: Services::new(Rc::new(policy), random, seed, setup),
            unbooked: Counts::default(),
            next_round: Time::default(),
            was_down: false,
            has_retired: false,
        }
    }

    fn facilities(&mut self, now: Time) -> Facilities<'_> {
        let (guards, services) = (&mut self.guards, &mut self.services);
        services.now = now;
        Facilities { guards, services }
    }

    /// Delivers a message, and then all that follow from it.
    fn run(&mut self, now: Time, first: Option<Message>) {
        self.services.now = now;
        self.services.mail.messages.extend(first);
        while let Some(message) = self.next_message() {
            let (guards, services) = (&mut self.guards, &mut self.services);
            let with = &mut Facilities { guards, services };
            match message {
                Message::Request(id, event) => step!(self.requests, id, event, with),
                Message::Flight(id, event) => step!(self.flights, id, event, with.services),
                Message::Call(id, event) => {
                    step!(self.calls, id, event, with)
                }
                Message::NewFlight(id, key, info) => {
                    _ = self
                        .flights
                        .insert(id, Box::new(Flight::new(id, key, info)))
                }
                Message::NewCall(order) => {
                    _ = self.calls.insert(order.id, Box::new(Call::new(*order)))
                }
            }
        }
        if self.services.accounts.are_urgent() {
            self.settle_accounts(false);
        }
        if self.services.report.is_full() {
            self.report();
        }
    }

    fn next_message(&mut self) -> Option<Message> {
        let mail = &mut self.services.mail;
        if mail.messages.is_empty() {
            for (call, ruling) in self.guards.queues.take_rulings() {
                mail.tell_call(call, CallEvent::Admission(AdmissionEvent::Ruling(ruling)));
            }
        }
        mail.messages.pop_front()
    }

    fn tell_call(&mut self, now: Time, id: CallId, event: CallEvent) {
        self.run(now, Some(Message::Call(id, event)));
    }

    fn tell_live_call(&mut self, now: Time, id: CallId, event: LiveEvent) {
        self.tell_call(now, id, CallEvent::Live(event));
    }

    fn tell_call_of(&mut self, now: Time, id: RequestId, event: CallEvent) {
        self.run(now, self.call_of(id).map(|call| Message::Call(call, event)));
    }

    // A client's request and its response. Each may leave decisions to take.

    /// `passing_prompt` is for a body that was not read whole.
    pub fn request(
        &mut self,
        now: Time,
        id: RequestId,
        asked: &Asked<'_>,
        passing_prompt: Option<PassingPrompt>,
    ) {
        let request = request::take_in(id, asked, passing_prompt, &mut self.facilities(now));
        let arrived = request.map(|request| {
            self.requests.insert(id, Box::new(request));
            Message::Request(id, RequestEvent::Arrived)
        });
        self.run(now, arrived);
    }

    /// For a request whose path backends read in different ways.
    pub fn refuse_path(&mut self, id: RequestId, route: &Route) {
        request::deny(id, route, &Denial::PathAmbiguous, &mut self.services);
    }

    /// For a request whose tenant has too many bytes of bodies held by the host.
    pub fn refuse_body(&mut self, now: Time, id: RequestId, route: &Route, tenant: &Rc<str>) {
        request::refuse_body(id, route, tenant, &mut self.facilities(now));
    }

    /// For a request that it has already, whose body has gone on growing while it waits.
    pub fn refuse_growing_body(&mut self, now: Time, id: RequestId) {
        self.tell_call_of(now, id, CallEvent::NoRoomForBody);
    }

    pub fn tenant_of(&self, id: RequestId) -> Option<&Rc<str>> {
        Some(&self.requests.get(&id)?.info().tenant)
    }

    pub fn next_decision(&mut self) -> Option<(RequestId, Decision)> {
        self.services.mail.decisions.pop_front()
    }

    /// Whether the request has yet to be decided, or its response to end.
    pub fn knows(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }

    /// For [`Self::response_began`].
    pub fn watcher(&self, id: RequestId, headers: &Headers, ended: bool) -> Option<Box<Watcher>> {
        let info = self.requests.get(&id)?.info();
        Some(info.watcher(headers, ended, &self.services.capacity.memory.answers))
    }

    fn watcher_of_call(&self, id: CallId, headers: &Headers, ended: bool) -> Option<Box<Watcher>> {
        let info = self.calls.get(&id)?.info();
        Some(info.watcher(headers, ended, &self.services.capacity.memory.answers))
    }

    /// The same, for a response that never began.
    pub fn silence(&self, id: RequestId, departure: Departure) -> Option<Box<Watcher>> {
        Some(
            self.requests
                .get(&id)?
                .info()
                .silence(departure.reached_backend),
        )
    }

    /// The headers to add to a forwarded request's response.
    pub fn annotate(
        &self,
        id: RequestId,
        response: &Headers,
        watcher: &Watcher,
    ) -> Option<Headers> {
        Some(
            self.calls
                .get(&self.call_of(id)?)?
                .annotate(response, watcher),
        )
    }

    /// If it is `replaceable`, the worker may decide on a reply in its place.
    pub fn response_began(
        &mut self,
        now: Time,
        id: RequestId,
        watcher: Box<Watcher>,
        replaceable: bool,
    ) {
        self.tell_call_of(
            now,
            id,
            CallEvent::ResponseBegan {
                watcher,
                replaceable,
            },
        );
    }

    /// Returns what the watcher hands on, or `None` if nothing watches this response.
    pub fn response_body(
        &mut self,
        now: Time,
        id: RequestId,
        chunk: &[u8],
        ended: bool,
    ) -> Option<Result<Vec<u8>, Undecodable>> {
        let call = self.call_of(id)?;
        let watcher = self.calls.get_mut(&call)?.watcher()?;
        let handed_on = watcher.feed(chunk, ended);
        if watcher.has_news() {
            self.tell_call(now, call, CallEvent::ResponseWentOn);
        }
        Some(handed_on)
    }

    pub fn client_left(&mut self, now: Time, id: RequestId, departure: Departure) {
        self.run(
            now,
            Some(Message::Request(id, RequestEvent::ClientLeft(departure))),
        );
    }

    /// A response's headers as a tenant may see them, and the names of those that it may not. Fails with
    /// the head of a failure if the backend has refused the gateway's key.
    pub fn screen(
        &mut self,
        now: Time,
        account: &ProviderAccount,
        headers: &Headers,
    ) -> Result<(Headers, Vec<String>), Headers> {
        if headers.number(":status") != Some(401) {
            return Ok(account.screen(headers));
        }
        self.services.report.key_refused(&account.key_variable, now);
        Err(Reply::denied(&Denial::KeyRefused).head())
    }

    /// The same for a call that the worker has made itself.
    fn screen_own(
        &mut self,
        now: Time,
        id: CallId,
        mut headers: Headers,
    ) -> Result<Headers, Headers> {
        if let Some(itinerary) = self.calls.get_mut(&id).and_then(|call| call.itinerary()) {
            self.services
                .balancer
                .hear(itinerary, &headers, &mut self.services.report, now);
            headers = headers.without(BACKEND_HEADER);
        }
        if let Some(call) = self.calls.get_mut(&id)
            && let Some(request) = call.client()
        {
            self.services
                .report
                .journal
                .call(request, call.itinerary().as_deref(), Some(&headers));
        }
        match self
            .calls
            .get(&id)
            .and_then(|call| call.info().route.account.clone())
        {
            Some(account) => self.screen(now, &account, &headers).map(|(kept, _)| kept),
            None => Ok(headers),
        }
    }

    fn call_of(&self, id: RequestId) -> Option<CallId> {
        self.requests.get(&id)?.call()
    }

    // Backends that have names.

    /// For a request that goes to a backend with no call of the worker's.
    pub fn plan_itinerary(&mut self, now: Time, lineup: &Rc<Lineup>) -> Option<Itinerary> {
        let Services {
            balancer, report, ..
        } = &mut self.services;
        balancer.plan(lineup, Preference::LeastLoad, report, now)
    }

    /// That of a request's call, once that has been admitted.
    pub fn itinerary_of(&mut self, id: RequestId) -> Option<&Itinerary> {
        Some(self.calls.get_mut(&self.call_of(id)?)?.itinerary()?)
    }

    /// For any response to a client's request. `own` is the request's itinerary if it has no call.
    pub fn backend_answered(
        &mut self,
        now: Time,
        id: RequestId,
        own: Option<&mut Itinerary>,
        headers: &Headers,
    ) {
        let call = self.call_of(id).and_then(|call| self.calls.get_mut(&call));
        if call.as_ref().is_some_and(|call| call.is_live()) {
            return;
        }
        let Services {
            balancer, report, ..
        } = &mut self.services;
        let is_sent = call.as_ref().is_some_and(|call| call.is_sent());
        let mut itinerary = own.or(call.and_then(|call| call.itinerary()));
        if let Some(itinerary) = &mut itinerary {
            balancer.hear(itinerary, headers, report, now);
        }
        if is_sent
            || report
                .journal
                .of(id)
                .is_some_and(|record| record.is_passed_on)
        {
            report.journal.call(id, itinerary.as_deref(), Some(headers));
        }
    }

    // The response to a live call, which passes the tap.

    /// `name` is the value of [`CALL_HEADER`]. `None` if it is no call of this worker's.
    pub fn claim_tap(&mut self, name: u64) -> Option<CallId> {
        self.services.mail.awaiting_tap.remove(&name)
    }

    pub fn tap_began(&mut self, now: Time, id: CallId, headers: Headers, ended: bool) {
        match self.screen_own(now, id, headers) {
            Ok(headers) => self.show_tap(now, id, headers, ended),
            Err(failure) => {
                self.show_tap(now, id, failure, false);
                self.tap_went_on(now, id, Reply::denied(&Denial::KeyRefused).body, true);
            }
        }
    }

    fn show_tap(&mut self, now: Time, id: CallId, headers: Headers, ended: bool) {
        if let Some((watcher, call)) = self
            .watcher_of_call(id, &headers, ended)
            .zip(self.calls.get(&id))
        {
            let added = call.annotate(&headers, &watcher);
            self.tell_live_call(
                now,
                id,
                LiveEvent::TapBegan {
                    headers,
                    added,
                    watcher,
                },
            );
        }
    }

    pub fn tap_went_on(&mut self, now: Time, id: CallId, chunk: Bytes, ended: bool) {
        self.tell_live_call(now, id, LiveEvent::TapWentOn { chunk, ended });
    }

    /// Before the response had ended.
    pub fn tap_closed(&mut self, now: Time, id: CallId) {
        self.tell_live_call(now, id, LiveEvent::TapClosed);
    }

    /// Calls whose response, if it has not ended, is to be cancelled.
    pub fn take_ended_taps(&mut self) -> Vec<CallId> {
        std::mem::take(&mut self.services.mail.ended_taps)
    }

    // What the operator sees.

    pub fn journal(&mut self) -> &mut Journal {
        &mut self.services.report.journal
    }

    /// For a request that has ended.
    pub fn trace(&mut self, record: &RequestRecord, exchange: &Exchange, incoming: &impl Incoming) {
        let services = &mut self.services;
        match services
            .spans
            .as_mut()
            .map(|spans| (spans.add(record, exchange, incoming), spans.are_many()))
        {
            Some((false, _)) => services.report.spans_lost(None, services.now),
            Some((true, true)) => services.send_spans(),
            _ => {}
        }
    }

    pub fn random_id(&mut self) -> String {
        hex::encode(self.services.random.u128(..).to_le_bytes())
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        self.services.report.take_warnings()
    }

    /// What has been counted since the last call.
    pub fn take_counts(&mut self) -> Vec<(Counter, i64)> {
        self.services.report.take_counts()
    }

    pub fn gauges(&self) -> Gauges {
        let unbooked = Some(self.unbooked).filter(|_| !self.services.accounts.are_settled());
        let Counts {
            requests, spend, ..
        } = unbooked.unwrap_or_default();
        Gauges {
            in_outage: self.services.link.is_down(),
            unbooked_requests: requests.saturating_add(self.calls.len() as u64),
            unbooked_spend: spend,
        }
    }

    // The worker among its siblings, and its end.

    pub fn policy(&self) -> &Policy {
        &self.services.policy
    }

    /// How many workers of this gateway serve requests. In an outage they split each bucket.
    pub fn set_siblings(&mut self, workers: u32) {
        self.guards.limits.set_siblings(workers);
        self.guards.queues.set_siblings(workers);
    }

    /// Whether it can serve every route. A later outage is for each route's `outage` to deal with.
    pub fn is_ready(&mut self, now: Time) -> bool {
        self.services.now = now;
        self.guards.refresh_settings(&mut self.services);
        let keys = self.services.issued_keys.as_ref();
        self.guards.settings.were_ever_known()
            && keys.is_none_or(|keys| keys.borrow().were_ever_known())
    }

    pub fn keeps_conversations(&self) -> bool {
        self.services.policy.has_conversations
    }

    /// Whether a conversation's question has gone unrecorded. The host tells the other workers.
    pub fn has_gaps(&self) -> bool {
        self.services
            .cache
            .conversations
            .have_gaps(self.services.now)
    }

    /// When a worker of this gateway last had gaps.
    pub fn hear_of_gaps(&mut self, at: Time) {
        self.services.cache.conversations.note_gaps(at);
    }

    /// A newer filter has started in this VM, and needs the room.
    pub fn empty_caches(&mut self) {
        self.services.cache.empty();
    }

    /// Nothing would be lost if the worker were dropped.
    pub fn is_idle(&self) -> bool {
        let is_busy = self.has_work()
            || self.services.link.is_waiting()
            || self.has_gaps()
            || !self.services.spans.iter().all(Spans::are_sent)
            || !self.services.balancer.is_idle()
            || !self.services.accounts.are_settled()
            || !self.guards.queues.are_over();
        !is_busy && self.requests.is_empty() && self.flights.is_empty() && self.calls.is_empty()
    }
}
