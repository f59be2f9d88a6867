//! One call to the backend, for a client or for a refresh: it asks for admission, is sent, is watched and
//! is settled. [`Call::step`] is the whole machine.

mod delivery;
mod settlement;

use ragweir_protocol::Ending;

use self::delivery::Delivery;
use super::admission::{Close, Permit, Verdict};
use super::effect::Decision;
use super::event::{CallEvent, Departure, LiveEvent, Order, RequestEvent, Resolution};
use super::fill;
use super::guards::Guards;
use super::info::RequestInfo;
use super::live::Progress;
use super::services::Services;
use crate::answer::{Failure, Finish, Watcher};
use crate::headers::Headers;
use crate::outcome::{Bypass, Event, Outcome, Overload, Refusal, Staleness};
use crate::reply::{self, Reply};

pub struct Call {
    order: Order,
    permit: Permit,
    delivery: Delivery,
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
            state: State::Admitting,
        }
    }

    #[rustfmt::skip]
    pub fn step(&mut self, event: CallEvent, guards: &mut Guards, services: &mut Services) {
        use CallEvent::*;
        use State::*;
        let Self { order, permit, delivery, state } = self;
        self.state = match (std::mem::replace(state, Ended), event) {
            (Admitting, Begin)            => { let verdict = permit.advance(order, guards, services); self.obey(verdict, guards, services) }
            (Admitting, Admission(event)) => { let verdict = permit.hear(event, order, guards, services); self.obey(verdict, guards, services) }
            (Admitting, NoRoomForBody)    => self.refuse(Resolution::Overloaded(Overload::Bodies), guards, services),
            (Admitting, Stop)             => self.refuse(Resolution::Unavailable(Refusal::Overloaded), guards, services),
            (Admitting, ClientLeft(_))    => self.withdraw(Close::Unmade, guards, services),
            (Ended,     Admission(event)) => { permit.hear(event, order, guards, services); Ended }

            (Sent, ResponseBegan { watcher, replaceable }) => self.begin_receiving(watcher, replaceable, guards, services),
            (Receiving(watcher), ResponseWentOn)           => self.receive(watcher, guards, services),
            (state @ (Sent | Receiving(_)), Stop)          => self.cut_off(state, guards, services),
            (state, Live(event))                           => self.follow_stream(state, event, guards, services),
            (state, ClientLeft(departure)) => match delivery.client_left(departure, services) {
                Some(departure) => self.end_early(state, departure, guards, services),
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
        added
    }

    /// Once a second.
    pub fn renew(&mut self, guards: &mut Guards, services: &mut Services) {
        self.permit.renew(&mut self.order, guards, services);
        self.delivery.renew(services);
    }

    // Admission.

    fn obey(&mut self, verdict: Verdict, guards: &mut Guards, services: &mut Services) -> State {
        match verdict {
            Verdict::Wait => State::Admitting,
            Verdict::Refuse(resolution) => self.refuse(resolution, guards, services),
            Verdict::Pass => {
                if self
                    .order
                    .fill
                    .as_ref()
                    .is_some_and(|fill| fill.born.is_none())
                {
                    self.order.outcome = Outcome::Bypass(Bypass::Outage);
                }
                self.delivery = Delivery::send(&mut self.order, services);
                State::Sent
            }
        }
    }

    fn refuse(
        &mut self,
        resolution: Resolution,
        guards: &mut Guards,
        services: &mut Services,
    ) -> State {
        let (resolution, close) = match (resolution, fill::servable_stale(&self.order, services)) {
            // Asking for others' objects costs requests.
            (resolution @ (Resolution::Answer(..) | Resolution::Denied(_)), _) => {
                (resolution, Close::Unmade)
            }
            // With a stale answer at hand, it would only have refreshed that for others.
            (_, Some(stale)) => (
                Resolution::Answer(stale, Outcome::Stale(Staleness::WhileRevalidate)),
                Close::Unmade,
            ),
            (refusal, None) => (refusal, Close::Refused),
        };
        let state = self.withdraw(close, guards, services);
        match self.order.client() {
            Some(_) => self.resolve(resolution, services),
            None => services
                .report
                .event(&self.order.info.route, Event::RefreshSkipped),
        }
        state
    }

    /// The call is not made after all.
    fn withdraw(&mut self, close: Close, guards: &mut Guards, services: &mut Services) -> State {
        self.permit.close(close, &mut self.order, guards, services);
        if let Some(fill) = self.order.fill.take() {
            fill::end(&fill, Ending::Left, services);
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
        guards: &mut Guards,
        services: &mut Services,
    ) -> State {
        let is_replaced = replaceable && watcher.failure() == Some(Failure::Status);
        let stand_in = fill::stale(&self.order, services, |answer| {
            is_replaced && answer.stands_in_for_errors(services.now)
        });
        match (self.order.client(), stand_in) {
            (Some(_), Some(stale)) => {
                watcher.end(Finish::Complete);
                self.resolve(Resolution::StandIn(stale, watcher.status()), services);
            }
            (Some(request), None) => services.report.outcome(
                request,
                &self.order.info.route,
                self.order.outcome,
                services.now,
            ),
            (None, _) => {}
        }
        self.receive(watcher, guards, services)
    }

    /// Acts on whatever the response has shown so far, and settles the call if that is all.
    fn receive(
        &mut self,
        mut watcher: Box<Watcher>,
        guards: &mut Guards,
        services: &mut Services,
    ) -> State {
        let order = &mut self.order;
        settlement::record_objects(&order.info, &mut watcher, services);
        // Waiters are let go as soon as it is clear that they will get nothing from this call.
        if let Some(obstacle) = watcher.obstacle()
            && let Some(fill) = order.fill.take()
        {
            fill::spoil(&fill, &order.info, obstacle.clone(), &watcher, services);
        }
        if !watcher.is_over() {
            return State::Receiving(watcher);
        }
        let (used, consumption) = settlement::count(order, &watcher, services);
        self.permit
            .close(Close::Made(used), order, guards, services);
        self.delivery
            .finish(order, &mut watcher, consumption, services);
        services.mail.tell_client(order, RequestEvent::CallEnded);
        State::Ended
    }

    /// Nobody waits for the rest of the response.
    fn end_early(
        &mut self,
        state: State,
        departure: Departure,
        guards: &mut Guards,
        services: &mut Services,
    ) -> State {
        match state {
            State::Sent => {
                let silence = self.order.info.silence(departure.reached_backend);
                self.begin_receiving(silence, false, guards, services)
            }
            State::Receiving(mut watcher) => {
                watcher.end(departure.finish);
                self.receive(watcher, guards, services)
            }
            State::Admitting | State::Ended => state,
        }
    }

    /// Its client gets nothing that would not be charged.
    fn cut_off(&mut self, state: State, guards: &mut Guards, services: &mut Services) -> State {
        if !matches!(self.delivery, Delivery::Live(_)) {
            let refusal = Reply::unavailable(Refusal::Overloaded, services.random.f64());
            services
                .mail
                .tell_client(&self.order, RequestEvent::Decided(Decision::Reply(refusal)));
        }
        self.end_early(state, Departure::CUT, guards, services)
    }

    /// A live call hears of its response through the tap, and ends when nobody listens.
    fn follow_stream(
        &mut self,
        mut state: State,
        event: LiveEvent,
        guards: &mut Guards,
        services: &mut Services,
    ) -> State {
        match (
            self.delivery
                .hear(event, state.watcher(), &self.order, services),
            state,
        ) {
            (Progress::Began(watcher), State::Sent) => {
                self.begin_receiving(watcher, true, guards, services)
            }
            (Progress::WentOn, State::Receiving(watcher)) => {
                self.receive(watcher, guards, services)
            }
            (Progress::Stopped(departure), state) => {
                self.end_early(state, departure, guards, services)
            }
            (_, state) => state,
        }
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
