//! Envoy's callbacks. Here a stream becomes enforced, a shadow, or both if a shadow route has a guard.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::action::{ChunkAction, Effect, HeaderEdits, HeadersAction, RequestAction, StreamId};
use super::enforced::{Enforced, Opening};
use super::shadow::{Shadows, shadow_id};
use super::taps::Taps;
use super::upload::{self, Upload};
use crate::answer::Finish;
use crate::api_keys::{self, TENANT_HEADER};
use crate::collections::{Map, Seed};
use crate::denial::Denial;
use crate::headers::Headers;
use crate::memory::UnreadReplies;
use crate::policy::{
    Lineup, Mode, OtherRequests, Policy, ProviderAccount, REQUEST_OVERRIDES, Route,
};
use crate::reply::Reply;
use crate::request::{self, Asked, Incoming, READY_PATH, Routing};
use crate::telemetry::{self, Exchange, REQUEST_ID_HEADER, RequestRecord};
use crate::time::Time;
use crate::worker::{BACKEND_HEADER, CallId, CalloutId, Decision, Itinerary, Setup, TICK, Worker};

const LATE_BODY_CHECKS: Duration = Duration::from_secs(1);

pub struct Filter {
    pub worker: Worker,
    enforced: Enforced,
    shadows: Shadows,
    /// Streams whose response, if it comes, is to a call with the gateway's key.
    keyed: Map<StreamId, Rc<ProviderAccount>>,
    /// Of the streams that go to a backend without a call of the worker's.
    itineraries: Map<StreamId, Itinerary>,
    taps: Taps,
    unread: Rc<RefCell<UnreadReplies>>,
    effects: Vec<Effect>,
    /// A tick old at most, which spares a request a look at the clock.
    latest: Time,
    last_tick: Time,
    /// What Envoy was last told.
    tick_period: Duration,
    next_late_body_check: Time,
    warned_of_late_bodies: bool,
    last_was_routed: bool,
}

/// A request whose headers have come.
#[derive(Clone, Copy)]
struct Opened {
    id: StreamId,
    ended: bool,
    /// Backends differ on which route it is for.
    is_ambiguous: bool,
}

impl Filter {
    pub fn new(policy: Policy, setup: Setup<'_>) -> Self {
        let seed = Seed(setup.random_seed);
        Self {
            enforced: Enforced::new(&policy, setup.memory.held_bodies.clone(), seed),
            shadows: Shadows::new(setup.memory.shadow_copies.clone(), seed),
            keyed: seed.map(),
            itineraries: seed.map(),
            taps: Taps::default(),
            unread: setup.memory.unread.clone(),
            worker: Worker::new(policy, setup),
            effects: Vec::new(),
            latest: Time::from_micros(0),
            last_tick: Time::from_micros(0),
            tick_period: TICK,
            next_late_body_check: Time::from_micros(0),
            warned_of_late_bodies: false,
            last_was_routed: false,
        }
    }

    /// Gives each of the worker's decisions to its stream.
    fn pass_on_decisions(&mut self, now: Time) {
        while let Some((id, decision)) = self.worker.next_decision() {
            if self.enforced.follows(id) {
                if matches!(decision, Decision::Reply(_) | Decision::Relay(..)) {
                    self.keyed.remove(&id);
                }
                self.enforced.decide(id, decision);
            } else {
                self.shadows.decide(now, id, &decision, &mut self.worker);
            }
        }
    }

    /// Whether the filter has anything more to do with the stream.
    pub fn follows(&self, id: StreamId) -> bool {
        self.enforced.follows(id)
            || self.shadows.follows(shadow_id(id))
            || self.keyed.contains_key(&id)
            || self.itineraries.contains_key(&id)
            || self.unread.borrow().has(id)
    }

    /// The backends that a stream is to ask, if it has several. Envoy must know them before it goes on.
    pub fn itinerary(&mut self, id: StreamId) -> Option<String> {
        self.itineraries
            .get(&id)
            .or_else(|| self.worker.itinerary_of(id))?
            .header_value()
    }

    fn pass_unheld(&mut self, clock: impl Fn() -> Time, id: StreamId, lineup: Option<Rc<Lineup>>) {
        if let Some(record) = self.worker.journal().of(id) {
            record.is_passed_on = true;
        }
        if let Some(lineup) = lineup.filter(|_| self.worker.policy().names_backends()) {
            self.itineraries.extend(
                self.worker
                    .plan_itinerary(clock(), &lineup)
                    .map(|itinerary| (id, itinerary)),
            );
        }
    }

    pub fn request_headers(
        &mut self,
        clock: impl Fn() -> Time,
        id: StreamId,
        incoming: &impl Incoming,
        ended: bool,
    ) -> (RequestAction, HeaderEdits) {
        if !self.unread.borrow().is_empty()
            && let Some(connection) = incoming.serial_connection()
        {
            self.unread.borrow_mut().connection_asks_again(connection);
        }
        let routing = request::route(self.worker.policy(), incoming, self.last_was_routed);
        self.last_was_routed = matches!(routing, Routing::Routed(_));
        let mut edits = HeaderEdits::default();
        let action = match routing {
            Routing::Routed(routed) => {
                let request = Opened {
                    id,
                    ended,
                    is_ambiguous: routed.is_ambiguous,
                };
                let (route, mut headers) = (routed.route.clone(), routed.headers);
                self.worker.journal().open(id, Some(&route));
                if self.worker.checks_keys()
                    && let Err(refusal) =
                        self.check_key(&clock, id, Some(&route), &mut headers, &mut edits)
                {
                    return (RequestAction::Reply(refusal), edits);
                }
                self.open(clock, request, route, headers, incoming, &mut edits)
            }
            Routing::Unclear => self.deny(id, &Denial::PathAmbiguous),
            Routing::ReadinessCheck => {
                RequestAction::Reply(Reply::readiness(self.worker.is_ready(clock())))
            }
            // Nothing authenticates or limits a preflight.
            Routing::Preflight
                if !ended && incoming.header("content-length").as_deref() != Some(b"0") =>
            {
                self.deny(id, &Denial::PreflightWithBody)
            }
            Routing::Preflight => {
                edits.removed.extend(REQUEST_OVERRIDES);
                if self.worker.checks_keys() {
                    edits.removed.extend(
                        api_keys::headers_with_issued(&incoming.headers()).chain([TENANT_HEADER]),
                    );
                }
                RequestAction::Continue
            }
            Routing::Unrouted => self.open_unrouted(clock, id, incoming, &mut edits),
        };
        (action, edits)
    }

    fn deny(&mut self, id: StreamId, denial: &Denial) -> RequestAction {
        self.worker.journal().open(id, None);
        self.worker.journal().refuse(id, denial.kind().1);
        RequestAction::Reply(Reply::denied(denial))
    }

    /// Puts the key's tenant in `headers`. They keep the key, which tells callers apart.
    fn check_key(
        &mut self,
        clock: impl Fn() -> Time,
        id: StreamId,
        route: Option<&Route>,
        headers: &mut Headers,
        edits: &mut HeaderEdits,
    ) -> Result<(), Reply> {
        self.latest = clock();
        edits.tenant = self.worker.authenticate(self.latest, id, route, headers)?;
        if self.worker.policy().uses_issued_keys() {
            edits.removed.extend(api_keys::headers_with_issued(headers));
        }
        // The backend may trust this header on every route.
        let is_clients = edits.tenant.is_none()
            && route.is_some_and(|route| {
                route.tenant.header() == Some(TENANT_HEADER)
                    && (route.is_authenticated || !route.is_exempt)
            });
        if !is_clients && headers.has(TENANT_HEADER) {
            *headers = headers.without(TENANT_HEADER);
            edits.removed.push(TENANT_HEADER);
        }
        if let Some(tenant) = &edits.tenant {
            headers.push(TENANT_HEADER, &**tenant);
            self.worker
                .journal()
                .of(id)
                .into_iter()
                .for_each(|record| record.tenant = Some(tenant.clone()));
        }
        Ok(())
    }

    fn open_unrouted(
        &mut self,
        clock: impl Fn() -> Time,
        id: StreamId,
        incoming: &impl Incoming,
        edits: &mut HeaderEdits,
    ) -> RequestAction {
        self.worker.journal().open(id, None);
        if self.worker.checks_keys()
            && let Err(refusal) = self.check_key(&clock, id, None, &mut incoming.headers(), edits)
        {
            return RequestAction::Reply(refusal);
        }
        let policy = self.worker.policy();
        if policy.other_requests == OtherRequests::Refuse {
            return self.deny(id, &Denial::NoRoute);
        }
        self.keyed
            .extend(policy.other_account.clone().map(|account| (id, account)));
        // With a key, Envoy refuses nearly all such requests itself.
        let lineup = policy
            .other_lineup
            .clone()
            .filter(|_| policy.other_account.is_none());
        self.pass_unheld(clock, id, lineup);
        RequestAction::Continue
    }

    fn open(
        &mut self,
        clock: impl Fn() -> Time,
        request: Opened,
        route: Rc<Route>,
        headers: Headers,
        incoming: &impl Incoming,
        edits: &mut HeaderEdits,
    ) -> RequestAction {
        let id = request.id;
        if route.is_exempt && upload::tenant_by_headers(&route, &headers, incoming).is_empty() {
            self.pass_unheld(clock, id, route.lineup.clone());
            return RequestAction::Continue;
        }
        let enforced = match route.mode {
            Mode::Enforce => Some(route),
            Mode::Shadow => {
                let shadow = Opened {
                    id: shadow_id(id),
                    ..request
                };
                self.worker.journal().open(shadow.id, Some(&route));
                let upload = self.take_in(&clock, shadow, route.clone(), headers.clone(), incoming);
                self.shadows.open(shadow.id, upload, route.is_inspected());
                self.keyed
                    .extend(route.account.clone().map(|account| (id, account)));
                if route.guard.is_none() {
                    self.pass_unheld(&clock, id, route.lineup.clone());
                }
                route.guard.clone()
            }
        };
        if let Some(route) = enforced {
            self.keyed
                .extend(route.account.clone().map(|account| (id, account)));
            edits.asks_for_identity = route.reads_answers() && headers.has("accept-encoding");
            let may_edit =
                !route.calls.hides_usage.is_empty() && !self.worker.policy().hold_headers();
            let opening = Opening::new(&route, &headers, request.ended);
            let upload = self.take_in(&clock, request, route, headers, incoming);
            edits.drops_length = may_edit && upload.is_reading();
            self.enforced.open(self.latest, id, upload, opening);
        }
        self.pass_on_decisions(self.latest);
        self.enforced.headers_action(id)
    }

    /// Hands the request to the worker, unless that has to wait for its body.
    fn take_in(
        &mut self,
        clock: impl Fn() -> Time,
        request: Opened,
        route: Rc<Route>,
        headers: Headers,
        incoming: &impl Incoming,
    ) -> Upload {
        let id = request.id;
        match upload::body_by_headers(&route, &headers, incoming, request.ended) {
            _ if request.is_ambiguous => {
                self.worker.refuse_path(id, &route);
                Upload::PASSING
            }
            Some(body) => {
                self.latest = clock();
                let to = self.worker.for_stream(id, self.latest);
                Upload::not_awaited(&Asked::new(&route, &headers, body, incoming), to)
            }
            None => {
                let tenant = || upload::tenant_by_headers(&route, &headers, incoming);
                let room =
                    (route.mode == Mode::Shadow).then(|| self.shadows.copies.open(&tenant()));
                Upload::awaited(route, headers, room)
            }
        }
    }

    /// `size` is how much of the body Envoy has at hand. `None` stands for the trailers.
    pub fn request_body(
        &mut self,
        clock: impl Fn() -> Time,
        id: StreamId,
        incoming: &impl Incoming,
        size: Option<usize>,
        ended: bool,
    ) -> RequestAction {
        let now = clock();
        let to = self.worker.for_stream(shadow_id(id), now);
        self.shadows.request_body(incoming, size, ended, to);
        let to = self.worker.for_stream(id, now);
        self.enforced.request_body(incoming, size, ended, to, clock);
        self.pass_on_decisions(now);
        let action = self.enforced.body_action(id);
        if matches!(action, RequestAction::Continue) {
            self.shadows.body_passed(shadow_id(id));
        }
        action
    }

    /// After a tick: a stream whose large body may now be read, with [`Self::read_waiting_body`] in its context.
    pub fn next_waiting_body(&mut self) -> Option<StreamId> {
        loop {
            let id = self.enforced.slices().next()?;
            if self.enforced.follows(id) {
                return Some(id);
            }
        }
    }

    pub fn read_waiting_body(
        &mut self,
        clock: impl Fn() -> Time,
        id: StreamId,
        incoming: &impl Incoming,
    ) {
        let now = clock();
        let to = self.worker.for_stream(id, now);
        self.enforced.read_waiting_body(incoming, to, clock);
        self.pass_on_decisions(now);
    }

    pub fn body_overdue(&mut self, id: StreamId, incoming: &impl Incoming) {
        let to = self.worker.for_stream(id, self.latest);
        if self.enforced.body_overdue(incoming, to)
            && !std::mem::replace(&mut self.warned_of_late_bodies, true)
        {
            self.effects.push(Effect::Warn(
                "Envoy has not shown a request's body after 2 s, so it is not cached: \
                 set allow_on_headers_stop_iteration in Envoy, or hold_headers: false in the policy"
                    .to_owned(),
            ));
        }
        self.pass_on_decisions(self.latest);
    }

    pub fn response_headers(
        &mut self,
        now: Time,
        id: StreamId,
        headers: &Headers,
        ended: bool,
    ) -> HeadersAction {
        if self.worker.policy().names_backends() || self.worker.policy().reports_requests() {
            self.worker
                .backend_answered(now, id, self.itineraries.get_mut(&id), headers);
            if headers.has(BACKEND_HEADER) {
                let action = self.screen_response(now, id, &headers.without(BACKEND_HEADER), ended);
                return action.without(Vec::from([BACKEND_HEADER.to_owned()]));
            }
        }
        self.screen_response(now, id, headers, ended)
    }

    fn screen_response(
        &mut self,
        now: Time,
        id: StreamId,
        headers: &Headers,
        ended: bool,
    ) -> HeadersAction {
        let account = self.keyed.remove(&id);
        match account.map(|account| self.worker.screen(now, &account, headers)) {
            None => self.begin_response(now, id, headers, ended),
            Some(Ok((kept, private))) => {
                self.begin_response(now, id, &kept, ended).without(private)
            }
            Some(Err(failure)) => match self.begin_response(now, id, &failure, true) {
                stand_in @ HeadersAction::Replaced(_) => stand_in,
                _ => HeadersAction::Replaced(Reply::denied(&Denial::KeyRefused)),
            },
        }
    }

    fn begin_response(
        &mut self,
        now: Time,
        id: StreamId,
        headers: &Headers,
        ended: bool,
    ) -> HeadersAction {
        let to = self.worker.for_stream(shadow_id(id), now);
        self.shadows.response_headers(headers, ended, to);
        let to = self.worker.for_stream(id, now);
        let action = self.enforced.response_headers(headers, ended, to);
        self.pass_on_decisions(now);
        (self.enforced.replacement(id)).map_or(action, HeadersAction::Replaced)
    }

    /// Whether [`Self::response_body`] wants the chunks' bytes.
    pub fn reads_response(&self, id: StreamId) -> bool {
        let shadow = shadow_id(id);
        (self.enforced.reads_response(id) && self.worker.knows(id))
            || (self.shadows.reads_response(shadow) && self.worker.knows(shadow))
    }

    /// Trailers are an empty last chunk.
    pub fn response_body(
        &mut self,
        now: Time,
        id: StreamId,
        chunk: &[u8],
        ended: bool,
    ) -> ChunkAction {
        let to = self.worker.for_stream(shadow_id(id), now);
        self.shadows.response_body(chunk, ended, to);
        let to = self.worker.for_stream(id, now);
        let action = self.enforced.response_body(chunk, ended, to);
        self.pass_on_decisions(now);
        match action {
            ChunkAction::Dropped => self
                .enforced
                .replacement(id)
                .map_or(action, ChunkAction::Reply),
            action => action,
        }
    }

    /// The stream is gone, and must not be spoken to again.
    pub fn stream_ended(&mut self, now: Time, id: StreamId, incoming: &impl Incoming) {
        let finish = || finish(incoming);
        self.keyed.remove(&id);
        self.itineraries.remove(&id);
        self.shadows
            .close(finish, self.worker.for_stream(shadow_id(id), now));
        self.enforced.close(finish, self.worker.for_stream(id, now));
        self.pass_on_decisions(now);
        self.unread
            .borrow_mut()
            .stream_ended(id, || incoming.serial_connection(), now);
    }

    /// Call it for each stream that has ended, if the policy reports requests.
    pub fn take_record(&mut self, id: StreamId) -> Option<RequestRecord> {
        let journal = self.worker.journal();
        let shadow = journal.take(shadow_id(id));
        Some(journal.take(id)?.with_shadow(shadow))
    }

    /// Makes the stream's span, and returns the properties for Envoy's access logs.
    pub fn report(
        &mut self,
        id: StreamId,
        first_byte: Option<Duration>,
        incoming: &impl Incoming,
    ) -> Vec<(&'static str, String)> {
        let record = self.take_record(id);
        if record.is_none()
            && incoming
                .header(":path")
                .is_some_and(|path| path == READY_PATH.as_bytes())
        {
            return Vec::new();
        }
        // Envoy refuses a malformed request before it has given it a route, or replaced the client's own id.
        let is_envoys = record.is_some()
            || incoming
                .property(&["xds", "route_name"])
                .is_some_and(|name| !name.is_empty());
        let given = incoming
            .header(REQUEST_ID_HEADER)
            .filter(|_| is_envoys)
            .and_then(|id| String::from_utf8(id).ok());
        let exchange = Exchange {
            id: given.unwrap_or_else(|| self.worker.random_id()),
            first_byte,
        };
        let record = record.unwrap_or_default();
        self.worker.trace(&record, &exchange, incoming);
        telemetry::properties(&record, &exchange, self.worker.policy())
    }

    // A stream that passes the tap.

    /// `None` unless `name` is that of one of this filter's live calls.
    pub fn claim_tap(&mut self, name: u64, stream: StreamId) -> Option<CallId> {
        self.worker
            .claim_tap(name)
            .inspect(|&call| self.taps.open(call, stream))
    }

    pub fn tap_headers(&mut self, now: Time, call: CallId, headers: Headers, ended: bool) {
        if ended {
            self.taps.close(call);
        }
        self.worker.tap_began(now, call, headers, ended);
        self.pass_on_decisions(now);
    }

    pub fn tap_body(&mut self, now: Time, call: CallId, chunk: Bytes, ended: bool) {
        if ended {
            self.taps.close(call);
        }
        self.worker.tap_went_on(now, call, chunk, ended);
        self.pass_on_decisions(now);
    }

    pub fn tap_ended(&mut self, now: Time, call: CallId) {
        if self.taps.close(call) {
            self.worker.tap_closed(now, call);
            self.pass_on_decisions(now);
        }
    }

    // For the root context only.

    /// `headers` is empty if the call could not be made, or was cut off.
    pub fn callout_answered(&mut self, now: Time, id: CalloutId, headers: &Headers, body: Bytes) {
        self.worker.callout_answered(now, id, headers, body);
        self.pass_on_decisions(now);
    }

    /// How often to call [`Self::tick`], if that has changed.
    pub fn new_tick_period(&mut self) -> Option<Duration> {
        let period = self.enforced.tick_period();
        (std::mem::replace(&mut self.tick_period, period) != period).then_some(period)
    }

    /// Quick ticks are only for slices. The worker gets one every [`TICK`] all the same.
    pub fn tick(&mut self, now: Time) {
        self.enforced.slices().begin_slice();
        if self.tick_period < TICK && now < self.last_tick + TICK {
            return;
        }
        self.last_tick = now;
        self.enforced.slices().begin_round();
        self.worker.tick(now);
        self.pass_on_decisions(now);
        self.enforced.resume_stalled_uploads(now);
        if now >= self.next_late_body_check {
            self.next_late_body_check = now + LATE_BODY_CHECKS;
            self.effects
                .extend(self.enforced.late_bodies(now).map(Effect::Revisit));
        }
    }

    /// Whether [`Self::drain`] should be called at the end of this turn of the event loop.
    pub fn has_work(&self) -> bool {
        let has_effects =
            !self.effects.is_empty() || self.tick_period != self.enforced.tick_period();
        has_effects || self.worker.has_work() || self.enforced.has_work() || self.taps.has_work()
    }

    pub fn drain(&mut self, now: Time) -> Vec<Effect> {
        self.latest = now;
        self.worker.deliver_responses(now);
        self.pass_on_decisions(now);
        let mut effects = Vec::from_iter(self.worker.take_callouts().into_iter().map(Effect::Call));
        effects.extend(self.worker.take_warnings().into_iter().map(Effect::Warn));
        effects.append(&mut self.effects);
        let others = effects.len();
        self.enforced.drain_outbox(now, &mut effects);
        self.taps.cancel(
            self.worker.take_ended_taps(),
            effects.len() - others,
            &mut effects,
        );
        effects
    }

    /// Nothing would be lost if the filter were dropped.
    pub fn is_idle(&self) -> bool {
        !self.has_work() && self.worker.is_idle()
    }
}

/// Why a stream ended before its response did.
fn finish(incoming: &impl Incoming) -> Finish {
    let details = incoming
        .property(&["response", "code_details"])
        .unwrap_or_default();
    match details.starts_with(b"upstream_") || details.ends_with(b"_timeout") {
        true => Finish::Cut,
        false => Finish::ClientLeft,
    }
}
