//! One worker's share of ragweir, for any host. Events, time and randomness go in; decisions and
//! callouts come out.
//!
//! Three machines do the work: a `request`, the `flight` that identical requests share, and a `call` to
//! the backend. This file holds their tables, and the loop that hands each its events.

mod accounts;
mod batch;
mod cache;
mod call;
mod capacity;
mod conversations;
mod effect;
mod event;
mod flight;
mod info;
mod limits;
mod link;
mod objects;
mod queue;
mod recent_count;
mod report;
mod request;
mod response;
mod services;
mod spaces;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message as _;
use ragweir_protocol::{Command, CommandResult, Published, Replies, StoreStatus};

use self::accounts::Announcer;
pub use self::cache::HashSecret;
use self::call::Call;
pub use self::effect::{CALL_HEADER, Callout, CalloutId, Decision, LIVE_CLUSTER, RequestId, TICK};
use self::event::{Addressee, CallEvent, FlightEvent, FlightId, Message, Reach, RequestEvent};
pub use self::event::{CallId, Departure};
use self::flight::Flight;
pub use self::info::PassingPrompt;
use self::link::Completion;
pub use self::report::LogFields;
use self::request::Request;
use self::response::Response;
use self::services::Services;
use crate::answer::{Undecodable, Watcher};
use crate::collections::{Map, Seed};
use crate::denial::Denial;
use crate::headers::Headers;
use crate::metrics::Counter;
use crate::policy::{Account, Policy, Route};
use crate::reply::Reply;
use crate::request::Asked;
use crate::time::Time;

/// Leases, slots and reports are renewed this often.
const ROUND: Duration = Duration::from_secs(1);

pub struct Worker {
    requests: Map<RequestId, Box<Request>>,
    flights: Map<FlightId, Box<Flight>>,
    calls: Map<CallId, Box<Call>>,
    services: Services,
    announcer: Announcer,
    next_round: Time,
    was_down: bool,
}

/// Steps one machine, if it is still there, and drops it when it is done.
macro_rules! step {
    ($table:expr, $id:expr, $event:expr, $services:expr) => {
        if let Some(machine) = $table.get_mut(&$id) {
            machine.step($event, $services);
            if machine.is_done() {
                $table.remove(&$id);
            }
        }
    };
}

impl Worker {
    pub fn new(
        policy: Policy,
        random_seed: u64,
        hash_secret: HashSecret,
        bridge_secret: Option<&str>,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(random_seed);
        let seed = Seed(random.u64(..));
        Self {
            announcer: Announcer::new(&policy),
            was_down: false,
            requests: seed.map(),
            flights: seed.map(),
            calls: seed.map(),
            services: Services::new(policy, random, seed, hash_secret, bridge_secret),

            next_round: Time::default(),
        }
    }

    /// Delivers a message, and then all that follow from it.
    fn run(&mut self, now: Time, first: Option<Message>) {
        let services = &mut self.services;
        services.now = now;
        services.output.messages.extend(first);
        while let Some(message) = services.next_message() {
            match message {
                Message::Request(id, event) => step!(self.requests, id, event, services),
                Message::Flight(id, event) => step!(self.flights, id, event, services),
                Message::Call(id, event) => step!(self.calls, id, event, services),
                Message::NewFlight(id, key, info) => {
                    _ = self
                        .flights
                        .insert(id, Box::new(Flight::new(id, key, info)))
                }
                Message::NewCall(id, order) => {
                    _ = self.calls.insert(id, Box::new(Call::new(id, *order)))
                }
            }
        }
        if services.accounts.are_urgent() {
            services.settle_accounts(false);
        }
        if services.report.is_full() {
            self.report();
        }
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
        self.services.now = now;
        let arrived = request::take_in(id, asked, passing_prompt, &mut self.services).map(
            |(info, charges, is_informed)| {
                self.requests
                    .insert(id, Box::new(Request::new(id, info, charges, is_informed)));
                Message::Request(id, RequestEvent::Arrived)
            },
        );
        self.run(now, arrived);
    }

    /// For a request whose path backends read in different ways.
    pub fn refuse_path(&mut self, id: RequestId, route: &Route) {
        request::deny(id, route, &Denial::PathAmbiguous, &mut self.services);
    }

    /// For a request whose tenant has too many bytes of bodies held by the host.
    pub fn refuse_body(&mut self, now: Time, id: RequestId, route: &Route, tenant: &Rc<str>) {
        self.services.now = now;
        request::refuse_body(id, route, tenant, &mut self.services);
    }

    /// For a request that it has already, whose body has gone on growing while it waits.
    pub fn refuse_growing_body(&mut self, now: Time, id: RequestId) {
        self.run(
            now,
            self.call_of(id)
                .map(|call| Message::Call(call, CallEvent::NoRoomForBody)),
        );
    }

    pub fn tenant_of(&self, id: RequestId) -> Option<&Rc<str>> {
        Some(&self.requests.get(&id)?.info().tenant)
    }

    pub fn next_decision(&mut self) -> Option<(RequestId, Decision)> {
        self.services.output.decisions.pop_front()
    }

    /// Whether the request has yet to be decided, or its response to end.
    pub fn knows(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }

    /// For [`Self::response_began`].
    pub fn watcher(&self, id: RequestId, headers: &Headers, ended: bool) -> Option<Box<Watcher>> {
        Some(
            self.services
                .watcher(self.requests.get(&id)?.info(), headers, ended),
        )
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
        let event = CallEvent::ResponseBegan {
            watcher,
            replaceable,
        };
        self.run(now, self.call_of(id).map(|call| Message::Call(call, event)));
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
        let handed_on = self.calls.get_mut(&call)?.watcher()?.feed(chunk, ended);
        self.run(now, Some(Message::Call(call, CallEvent::ResponseWentOn)));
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
        account: &Account,
        headers: &Headers,
    ) -> Result<(Headers, Vec<String>), Headers> {
        if headers.number(":status") != Some(401) {
            return Ok(account.screen(headers));
        }
        self.services.report.key_refused(&account.key_variable, now);
        Err(Reply::key_refused().head())
    }

    /// The same for a call that the worker has made itself.
    fn screen_own(&mut self, now: Time, id: CallId, headers: Headers) -> Result<Headers, Headers> {
        match self
            .calls
            .get(&id)
            .and_then(|call| call.info().route.account.clone())
        {
            Some(account) => self.screen(now, &account, &headers).map(|(kept, _)| kept),
            None => Ok(headers),
        }
    }

    /// `None` unless the policy has `access_log`. Call it once for each request.
    pub fn take_log_fields(&mut self, id: RequestId) -> Option<LogFields> {
        self.services.report.take_log_fields(id)
    }

    fn call_of(&self, id: RequestId) -> Option<CallId> {
        self.requests.get(&id)?.call()
    }

    // The response to a live call, which passes the tap.

    /// `name` is the value of [`CALL_HEADER`]. `None` if it is no call of this worker's.
    pub fn claim_tap(&mut self, name: u64) -> Option<CallId> {
        self.services.awaiting_tap.remove(&name)
    }

    pub fn tap_began(&mut self, now: Time, id: CallId, headers: Headers, ended: bool) {
        match self.screen_own(now, id, headers) {
            Ok(headers) => self.show_tap(now, id, headers, ended),
            Err(failure) => {
                self.show_tap(now, id, failure, false);
                self.tap_went_on(now, id, Reply::key_refused().body, true);
            }
        }
    }

    fn show_tap(&mut self, now: Time, id: CallId, headers: Headers, ended: bool) {
        let watcher = self
            .calls
            .get(&id)
            .map(|call| self.services.watcher(call.info(), &headers, ended));
        self.run(
            now,
            watcher.map(|watcher| Message::Call(id, CallEvent::TapBegan(headers, watcher))),
        );
    }

    pub fn tap_went_on(&mut self, now: Time, id: CallId, chunk: Bytes, ended: bool) {
        self.run(
            now,
            Some(Message::Call(id, CallEvent::TapWentOn { chunk, ended })),
        );
    }

    /// Before the response had ended.
    pub fn tap_closed(&mut self, now: Time, id: CallId) {
        self.run(now, Some(Message::Call(id, CallEvent::TapClosed)));
    }

    /// Calls whose response, if it has not ended, is to be cancelled.
    pub fn take_ended_taps(&mut self) -> Vec<CallId> {
        std::mem::take(&mut self.services.output.ended_taps)
    }

    // The worker's own calls, and its clock.

    /// Whether [`Self::deliver_responses`] and the two takes after it should be called soon.
    pub fn has_work(&self) -> bool {
        let Services {
            link,
            output,
            report,
            ..
        } = &self.services;
        link.has_work()
            || self.services.queues.has_news()
            || !output.callouts.is_empty()
            || !output.ended_taps.is_empty()
            || report.has_warnings()
    }

    /// Gives the machines what the bridge has said, or that it has failed.
    pub fn deliver_responses(&mut self, now: Time) {
        self.services.now = now;
        while let Some((addressee, completion)) = self.services.link.next_completion() {
            use Completion::{Response as Got, Shed};
            let message = match (addressee, completion) {
                (Addressee::Request(id), Got(got)) => {
                    Message::Request(id, RequestEvent::Bridge(got))
                }
                (Addressee::Request(id), Shed) => Message::Request(id, RequestEvent::Shed),
                (Addressee::Flight(id), Got(got)) => Message::Flight(id, FlightEvent::Bridge(got)),
                (Addressee::Flight(id), Shed) => Message::Flight(id, FlightEvent::Shed),
                (Addressee::Peek(id), Got(got)) => Message::Flight(id, FlightEvent::Peeked(got)),
                (Addressee::Peek(id), Shed) => {
                    Message::Flight(id, FlightEvent::Peeked(Response::NONE))
                }
                (Addressee::Follow(id), completion) => {
                    Message::Flight(id, FlightEvent::Followed(completion.response()))
                }
                (Addressee::Call(id), Got(got)) => Message::Call(id, CallEvent::Bridge(got)),
                (Addressee::Call(id), Shed) => Message::Call(id, CallEvent::Shed),
                (Addressee::Account(owner), completion) => {
                    let result = completion.response().result;
                    self.services.objects.hear(&owner, result.as_ref());
                    self.services.accounts.answered(&owner, result.is_some());
                    self.run(now, None);
                    continue;
                }
                (Addressee::Queue(name), completion) => {
                    let response = completion.response();
                    if response.result == Some(CommandResult::Unsupported(())) {
                        self.services.report.old_bridge(now);
                    }
                    self.services.queues.answered(&name, response, now);
                    self.run(now, None);
                    self.services.await_grants();
                    continue;
                }
                (Addressee::Grants, completion) => {
                    self.services
                        .queues
                        .hear_of_grants(completion.response(), now);
                    self.run(now, None);
                    self.services.await_grants();
                    continue;
                }
                (Addressee::Items(page), completion) => {
                    let status = match completion {
                        Got(Response {
                            result: Some(CommandResult::Stored(stored)),
                            ..
                        }) => Some(stored.status()),
                        Got(_) => None,
                        Shed => Some(StoreStatus::NoRoom),
                    };
                    self.services.report.store_ended(&page.route, status, now);
                    continue;
                }
                (Addressee::Announcer, completion) => {
                    let result = completion.response().result;
                    // Redis is there, so an idle worker can become ready.
                    if result.is_some() && !self.services.settings.were_ever_known() {
                        self.services.knows_settings();
                    }
                    self.announcer.answered(result, now);
                    continue;
                }
                (Addressee::Settings, completion) => {
                    // Being shed is no sign of an outage.
                    let reach = match &completion {
                        Got(response) => Reach::after(response),
                        Shed => Reach::Bridge,
                    };
                    for id in self.services.settings.learn(completion.response()) {
                        self.run(now, Some(Message::Request(id, RequestEvent::Learnt(reach))));
                    }
                    continue;
                }
                (Addressee::Gap(gap), completion) => {
                    let is_recorded = matches!(completion, Got(got) if got.result.is_some());
                    (self.services.conversations).marker_answered(gap, is_recorded, now);
                    continue;
                }
            };
            self.run(now, Some(message));
        }
    }

    /// The later this is called, the more commands share a callout.
    pub fn take_callouts(&mut self) -> Vec<Callout> {
        self.services.tell_queues();
        let (services, mut callouts) = (&mut self.services, Vec::new());
        while let Some(batch) = services
            .link
            .next_batch(services.marks.position(), services.now)
        {
            callouts.push(services.bridge_callout(
                CalloutId::Bridge(batch.id),
                batch.body,
                batch.timeout,
            ));
        }
        callouts.append(&mut services.output.callouts);
        callouts
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        self.services.report.take_warnings()
    }

    /// What has been counted since the last call.
    pub fn take_counts(&mut self) -> Vec<(Counter, i64)> {
        self.services.report.take_counts()
    }

    /// `headers` is empty if the call could not be made, or was cut off.
    pub fn callout_answered(&mut self, now: Time, id: CalloutId, headers: &Headers, body: Bytes) {
        let services = &mut self.services;
        match id {
            CalloutId::Bridge(id) => services.link.answered(
                now,
                id,
                headers.number(":status"),
                body,
                &mut services.marks,
            ),
            CalloutId::Live(id) => self.run(now, Some(Message::Call(id, CallEvent::Untapped))),
            CalloutId::Publish(id) => {
                let reply = published(body).filter(|_| headers.number(":status") == Some(200));
                self.run(now, Some(Message::Call(id, CallEvent::Published(reply))));
            }
            CalloutId::Refresh(id) => {
                let (Ok(headers) | Err(headers)) = self.screen_own(now, id, headers.clone());
                let began = self.calls.get(&id).map(|call| {
                    let mut watcher = self.services.watcher(call.info(), &headers, false);
                    _ = watcher.feed(&body, true);
                    Message::Call(
                        id,
                        CallEvent::ResponseBegan {
                            watcher,
                            replaceable: false,
                        },
                    )
                });
                self.run(now, began);
            }
        }
    }

    pub fn tick(&mut self, now: Time) {
        let services = &mut self.services;
        services.now = now;
        services.capacity.tick(now);
        if let Some(line) = services.link.tick(now) {
            services.report.warn(line);
        }
        for (&id, _) in self
            .flights
            .iter()
            .filter(|(_, flight)| flight.is_overdue(now))
        {
            services.tell_flight(id, FlightEvent::WaitTimedOut);
        }
        while let Some(call) = services.objects.next_due(now) {
            services.tell_call(call, CallEvent::AskAgain);
        }
        services.hot.drop_cooled(now);
        let is_down = services.link.is_down();
        services.queues.tick(now, is_down);
        services.await_grants();
        if std::mem::replace(&mut self.was_down, is_down) && !is_down {
            services.settle_accounts(true);
        }
        if !is_down {
            if let Some(announce) = self.announcer.take_due(&services.policy, now) {
                let everyone = services.accounts.everyone();
                services
                    .link
                    .ask(Command::Announce(announce), &everyone, Addressee::Announcer);
            }
            services.refresh_hot_keys();
            self.close_gaps();
        }
        self.run(now, None);
        if now >= self.next_round {
            self.next_round = now + ROUND;
            self.services.capacity.begin_round();
            self.renew();
            self.report();
            self.settle_round();
        }
    }

    fn close_gaps(&mut self) {
        let Services {
            conversations,
            link,
            policy,
            ..
        } = &mut self.services;
        while let Some((gap, marker)) = conversations.next_marker(policy) {
            link.ask(Command::Recall(marker), &Rc::default(), Addressee::Gap(gap));
        }
    }

    fn renew(&mut self) {
        let leases = self
            .flights
            .values()
            .filter_map(|flight| flight.lease_renewal());
        let slots = self.calls.values().filter_map(|call| call.slot_renewal());
        for renewal in leases.chain(slots) {
            self.services.link.tell(Command::Renew(renewal));
        }
    }

    fn settle_round(&mut self) {
        let services = &mut self.services;
        self.calls
            .values_mut()
            .for_each(|call| call.keep_up(services));
        let (at, everyone) = (services.moment(services.now), services.accounts.everyone());
        for ((route, reason, cause), count) in services.report.take_reasons() {
            services
                .accounts
                .tally(&everyone)
                .note(at, route, reason, cause, count);
        }
        services.settle_accounts(true);
    }

    fn report(&mut self) {
        let Services {
            report,
            hot,
            link,
            now,
            ..
        } = &mut self.services;
        if let Some(report) = report.take_report(hot.hottest(*now)) {
            link.tell(Command::Report(report));
        }
    }

    // The worker among its siblings, and its end.

    pub fn policy(&self) -> &Policy {
        &self.services.policy
    }

    /// How many workers of this gateway serve requests. In an outage they split each bucket.
    pub fn set_siblings(&mut self, workers: u32) {
        self.services.limits.set_siblings(workers);
        self.services.queues.set_siblings(workers);
    }

    /// Whether it can serve every route. A later outage is for each route's `outage` to deal with.
    pub fn is_ready(&mut self, now: Time) -> bool {
        self.services.now = now;
        if !self.services.settings.were_ever_known() {
            self.services.knows_settings();
        }
        self.services.settings.were_ever_known()
    }

    pub fn in_outage(&self) -> bool {
        self.services.link.is_down()
    }

    pub fn keeps_conversations(&self) -> bool {
        self.services.policy.has_conversations
    }

    /// Whether a conversation's question has gone unrecorded. The host tells the other workers.
    pub fn has_gaps(&self) -> bool {
        self.services.conversations.have_gaps(self.services.now)
    }

    /// When a worker of this gateway last had gaps.
    pub fn hear_of_gaps(&mut self, at: Time) {
        self.services.conversations.note_gaps(at);
    }

    /// Starts nothing new, and sends what it has. For a worker whose policy has been replaced.
    pub fn retire(&mut self) {
        self.services.hot.clear();
        self.announcer.retire();
        self.report();
        self.settle_round();
    }

    /// Nothing would be lost if the worker were dropped.
    pub fn is_idle(&self) -> bool {
        let is_busy = self.has_work()
            || self.services.link.is_waiting()
            || self.has_gaps()
            || !self.services.accounts.are_settled()
            || !self.services.queues.are_over();
        !is_busy && self.requests.is_empty() && self.flights.is_empty() && self.calls.is_empty()
    }
}

fn published(body: Bytes) -> Option<Published> {
    match Replies::decode(body).ok()?.replies.pop()?.result? {
        CommandResult::Published(published) => Some(published),
        _ => None,
    }
}
