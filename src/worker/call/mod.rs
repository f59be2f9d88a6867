//! One call to the backend, for a client or for a refresh: it asks for admission, is sent, is watched and
//! is settled. [`Call::step`] is the whole machine.

mod asking;
mod delivery;
mod pace;
mod settlement;

use ragweir_protocol::Ending;

pub use self::asking::UsageRequest;
use self::delivery::Delivery;
pub use self::pace::Paces;
use super::admission::{Close, Permit, Verdict};
use super::backends::{Itinerary, Preference};
use super::effect::RequestId;
use super::event::{CallEvent, Departure, Fill, LiveEvent, Order, RequestEvent, Resolution};
use super::fill;
use super::guards::Facilities;
use super::info::RequestInfo;
use super::live::Progress;
use super::services::Services;
use crate::answer::{Failure, Finish, Watcher};
use crate::denial::Denial;
use crate::headers::Headers;
use crate::outcome::{Bypass, Event, Outcome, Overload, Refusal, Staleness};
use crate::reply;
use crate::time::Time;

pub struct Call {
    order: Order,
    permit: Permit,
    delivery: Delivery,
    sent: Time,
    state: State,
}

enum State {
    /// Its permit is going through the steps of admission.
    Admitting,
    /// The backend may have the request, and has not begun to respond.
    Sent,
    Receiving(Box<Watcher>),
    /// It is kept until its permit is closed, and the relay has all of a live stream.
    Ended,
}

impl Call {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            permit: Permit::new(),
            delivery: Delivery::Direct,
            sent: Time::LONG_AGO,
            state: State::Admitting,
        }
    }

    #[rustfmt::skip]
    pub fn step(&mut self, event: CallEvent, with: &mut Facilities<'_>) {
        use CallEvent::*;
        use State::*;
        let Self { order, permit, delivery, state, .. } = self;
        self.state = match (std::mem::replace(state, Ended), event) {
            (Admitting, Begin)            => { let verdict = permit.advance(order, with); self.obey(verdict, with) }
            (Admitting, Admission(event)) => { let verdict = permit.hear(event, order, with); self.obey(verdict, with) }
            (Admitting, NoRoomForBody)    => self.refuse(Resolution::Overloaded(Overload::Bodies), with),
            (Admitting, Stop)             => self.refuse(Resolution::Unavailable(Refusal::Overloaded), with),
            (Admitting, ClientLeft(_))    => self.withdraw(Close::Unmade, with),
            (Ended,     Admission(event)) => { permit.hear(event, order, with); Ended }

            (Sent, ResponseBegan { watcher, replaceable }) => self.begin_receiving(watcher, replaceable, with),
            (Sent, NoRoomForBody)                          => self.cut_off(Sent, Departure::of_client(false), with),
            (Receiving(watcher), ResponseWentOn)           => self.receive(watcher, with),
            (state @ (Sent | Receiving(_)), Stop)          => self.cut_off(state, Departure::CUT, with),
            (state, Live(event))                           => self.follow_stream(state, event, with),
            (state, ClientLeft(departure)) => match delivery.client_left(departure, with.services) {
                Some(departure) => self.end_early(state, departure, with),
                None => state,
            },

            (state, _) => state,
        };
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Ended) && self.permit.is_closed() && self.delivery.is_over()
    }

    pub fn info(&self) -> &RequestInfo {
        &self.order.info
    }

    pub fn client(&self) -> Option<RequestId> {
        self.order.client()
    }

    pub fn is_sent(&self) -> bool {
        matches!(self.state, State::Sent)
    }

    pub fn is_live(&self) -> bool {
        matches!(self.delivery, Delivery::Live(_))
    }

    pub fn itinerary(&mut self) -> Option<&mut Itinerary> {
        self.order.itinerary.as_mut()
    }

    /// Whoever feeds it then sends [`CallEvent::ResponseWentOn`].
    pub fn watcher(&mut self) -> Option<&mut Watcher> {
        self.state.watcher()
    }

    /// The headers that ragweir adds to the response.
    pub fn annotate(&self, response: &Headers, watcher: &Watcher) -> Headers {
        let (order, mut added) = (&self.order, Headers::with_room());
        let key = self
            .delivery
            .key(order)
            .filter(|_| watcher.obstacle().is_none());
        reply::write_forwarded_status(order.outcome, response, &mut added);
        reply::write_key(key.as_ref(), &mut added);
        reply::write_time_in_queue(order.time_in_queue, response, &mut added);
        reply::write_limits(
            order.charges.standings(),
            response.number("retry-after"),
            &mut added,
        );
        let asking = order.info.usage_request.as_ref();
        if asking.is_some_and(|request| request.may_be_refused(watcher)) {
            reply::write_retry_at_once(&mut added);
        }
        added
    }

    /// Once a second.
    pub fn renew(&mut self, with: &mut Facilities<'_>) {
        self.permit.renew(&mut self.order, with);
        self.delivery.renew(with.services);
    }

    // Admission.

    fn obey(&mut self, verdict: Verdict, with: &mut Facilities<'_>) -> State {
        match verdict {
            Verdict::Wait => State::Admitting,
            Verdict::Refuse(resolution) => self.refuse(resolution, with),
            Verdict::Pass => {
                if (self.order.fill.as_deref()).is_some_and(Fill::began_in_outage) {
                    self.order.outcome = Outcome::Bypass(Bypass::Outage);
                }
                self.order.itinerary = self.choose_backends(with.services);
                if let Some(request) = self.order.client() {
                    with.services
                        .report
                        .journal
                        .call(request, self.order.itinerary.as_ref(), None);
                }
                self.delivery = Delivery::send(&mut self.order, with.services);
                self.sent = with.services.now;
                State::Sent
            }
        }
    }

    /// A shadow's call only watches a request that is on its way already.
    fn choose_backends(&self, services: &mut Services) -> Option<Itinerary> {
        let info = &self.order.info;
        let lineup = info
            .route
            .lineup
            .as_ref()
            .filter(|_| info.route.mode.rules().edits)?;
        let preference = match (&self.order.pinned_to, info.affinity) {
            (Some(backend), _) => Preference::Pinned(backend),
            (None, Some(hash)) => Preference::Affinity(hash),
            (None, None) => Preference::LeastLoad,
        };
        services
            .balancer
            .plan(lineup, preference, &mut services.report, services.now)
    }

    fn refuse(&mut self, resolution: Resolution, with: &mut Facilities<'_>) -> State {
        let stale = fill::servable_stale(&self.order, with.services)
            .filter(|_| resolution.is_for_want_of_means());
        let (resolution, close) = match (resolution, stale) {
            // The call would only have refreshed that for others.
            (_, Some(stale)) => (
                Resolution::Answer(stale, Outcome::Stale(Staleness::WhileRevalidate)),
                Close::Unmade,
            ),
            // Asking for others' objects costs requests.
            (
                resolution @ (Resolution::Answer(..)
                | Resolution::Denied(
                    Denial::ObjectNotFound(_) | Denial::TooManyObjects,
                )),
                None,
            ) => (resolution, Close::Unmade),
            (refusal, None) => (refusal, Close::Refused),
        };
        let state = self.withdraw(close, with);
        match self.order.client() {
            Some(_) => self.resolve(resolution, with.services),
            None => with
                .services
                .report
                .event(&self.order.info.route, Event::RefreshSkipped),
        }
        state
    }

    /// The call is not made after all.
    fn withdraw(&mut self, close: Close, with: &mut Facilities<'_>) -> State {
        self.permit.close(close, &mut self.order, with);
        if let Some(fill) = self.order.fill.take() {
            fill::end(&fill, Ending::Left, with.services);
        }
        State::Ended
    }

    /// Has its request reply by itself.
    fn resolve(&self, resolution: Resolution, services: &mut Services) {
        let Order {
            charges,
            time_in_queue,
            ..
        } = &self.order;
        let resolved = RequestEvent::CallResolved(resolution, charges.afresh(0), *time_in_queue);
        services.mail.tell_client(&self.order, resolved);
    }

    // The response.

    /// `replaceable` if the client has seen nothing of it, so that a stale answer can stand in for a failure.
    fn begin_receiving(
        &mut self,
        mut watcher: Box<Watcher>,
        replaceable: bool,
        with: &mut Facilities<'_>,
    ) -> State {
        learn_of_asking(&self.order.info, &watcher, with.services);
        let is_replaced = replaceable && watcher.failure() == Some(Failure::Status);
        let stand_in = fill::stale(&self.order, with.services, |answer| {
            is_replaced && answer.stands_in_for_errors(with.services.now)
        });
        match (self.order.client(), stand_in) {
            (Some(_), Some(stale)) => {
                watcher.end(Finish::Complete);
                self.resolve(Resolution::StandIn(stale, watcher.status()), with.services);
            }
            (Some(request), None) => with.services.report.outcome(
                request,
                &self.order.info.route,
                self.order.outcome,
                with.services.now,
            ),
            (None, _) => {}
        }
        self.receive(watcher, with)
    }

    /// Acts on whatever the response has shown so far, and settles the call if that is all.
    fn receive(&mut self, mut watcher: Box<Watcher>, with: &mut Facilities<'_>) -> State {
        let order = &mut self.order;
        settlement::record_objects(order, &mut watcher, with.services);
        if let Some(request) = order
            .client()
            .filter(|_| !self.delivery.has_lost_its_client())
            .filter(|_| order.batch.as_ref().is_none_or(|batch| !batch.is_edited))
        {
            with.services.count_unread(
                request,
                &order.info.route,
                &order.info.tenant,
                watcher.bulk(),
            );
        }
        // Waiters are let go as soon as it is clear that they will get nothing from this call.
        if let Some(obstacle) = watcher.obstacle()
            && let Some(fill) = order.fill.take()
        {
            fill::spoil(
                &fill,
                &order.info,
                obstacle.clone(),
                &watcher,
                with.services,
            );
        }
        if !watcher.is_over() {
            return State::Receiving(watcher);
        }
        learn_of_asking(&order.info, &watcher, with.services);
        let took = with.services.now.since(self.sent);
        let (used, consumption) = settlement::count(order, &watcher, took, with.services);
        self.permit.close(Close::Made(used), order, with);
        self.delivery
            .finish(order, &mut watcher, consumption, with.services);
        with.services
            .mail
            .tell_client(order, RequestEvent::CallEnded);
        State::Ended
    }

    /// Nobody waits for the rest of the response.
    fn end_early(
        &mut self,
        state: State,
        departure: Departure,
        with: &mut Facilities<'_>,
    ) -> State {
        match state {
            State::Sent => {
                let silence = self.order.info.silence(departure.reached_backend);
                self.begin_receiving(silence, false, with)
            }
            State::Receiving(mut watcher) => {
                watcher.end(departure.finish);
                self.receive(watcher, with)
            }
            State::Admitting | State::Ended => state,
        }
    }

    /// Its client gets nothing that would not be charged.
    fn cut_off(&mut self, state: State, departure: Departure, with: &mut Facilities<'_>) -> State {
        if !self.is_live() {
            let refusal = RequestEvent::Decided(with.services.overloaded());
            with.services.mail.tell_client(&self.order, refusal);
        }
        self.end_early(state, departure, with)
    }

    /// A live call hears of its response through the tap, and ends when nobody listens.
    fn follow_stream(
        &mut self,
        mut state: State,
        event: LiveEvent,
        with: &mut Facilities<'_>,
    ) -> State {
        match (
            self.delivery
                .hear(event, state.watcher(), &self.order, with.services),
            state,
        ) {
            (Progress::Began(watcher), State::Sent) => self.begin_receiving(watcher, true, with),
            (Progress::WentOn, State::Receiving(watcher)) => self.receive(watcher, with),
            (Progress::Stopped(departure), state) => self.end_early(state, departure, with),
            (_, state) => state,
        }
    }
}

fn learn_of_asking(info: &RequestInfo, watcher: &Watcher, services: &Services) {
    if let Some(request) = &info.usage_request {
        request.learn(watcher, &*services.gateway_memory, services.now);
    }
}

impl State {
    fn watcher(&mut self) -> Option<&mut Watcher> {
        match self {
            Self::Receiving(watcher) => Some(watcher),
            _ => None,
        }
    }
}
