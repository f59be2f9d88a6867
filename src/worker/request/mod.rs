//! One client's request: admitted, and then answered, waiting or forwarded. [`Request::step`] is the
//! whole machine, and every state that it can lead to is named in this file.

mod conclusion;
mod intake;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Command, CommandResult, Digest};

use self::conclusion::Client;
use self::intake::known_refusal;
pub use self::intake::{deny, refuse_body, take_in};
use super::effect::RequestId;
use super::embeddings::{EmbeddingBatch, Next};
use super::event::{
    Addressee, CallEvent, CallId, Fill, FlightEvent, FlightId, Order, Reach, RequestEvent,
    Resolution, Sender, Waiter,
};
use super::fill;
use super::guards::Facilities;
use super::info::{Caching, RequestInfo};
use super::limits::{Charges, Closing};
use super::response::{Awaited, CommandId, Response};
use super::services::Services;
use crate::key;
use crate::outcome::{Bypass, Miss, Outcome, Overload, Refusal, Tier};
use crate::policy::OutageMode;
use crate::time::Time;

pub struct Request {
    id: RequestId,
    info: Rc<RequestInfo>,
    /// Its call has them while it is `Forwarded`.
    charges: Charges,
    /// A digest of the conversation's earlier questions.
    history: Option<Bytes>,
    batch: Option<Box<EmbeddingBatch>>,
    pub awaited: Awaited,
    /// What it is about to reply with.
    resolution: Option<Resolution>,
    time_in_queue: Option<Duration>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    New,
    /// The bridge is bringing the tenants' settings.
    Learning,
    /// The bridge is taking from its buckets, or bringing recent marks.
    Admitting,
    /// Its client left while it was `Admitting`, and it may yet be owed a refund.
    Refunding,
    /// The bridge is recording its question in its conversation.
    Recalling,
    /// The bridge is bringing a page of its inputs' vectors.
    Fetching,
    Waiting {
        flight: FlightId,
        since: Time,
    },
    /// It has a call, which may yet be refused its tokens or slots.
    Forwarded(CallId),
    Done,
}

impl Request {
    pub fn new(id: RequestId, info: RequestInfo, charges: Charges, is_informed: bool) -> Self {
        Self {
            id,
            info: Rc::new(info),
            charges,
            history: None,
            batch: None,
            awaited: Awaited::default(),
            resolution: None,
            time_in_queue: None,
            state: if is_informed {
                State::New
            } else {
                State::Learning
            },
        }
    }

    #[rustfmt::skip]
    pub fn step(&mut self, event: RequestEvent, with: &mut Facilities<'_>) {
        use RequestEvent::*;
        use State::*;
        self.state = match (self.state, event) {
            // Once admitted it is Recalling, in a conversation. Then `seek` makes it Waiting, Forwarded or Done.
            (New,       Arrived)          => self.admit(with),
            (Learning,  Arrived)          => { with.guards.settings.wait(self.id); Learning }
            (Learning,  Learnt(reach))    => self.learnt(reach, with),
            (Learning,  ClientLeft(_))    => Done,
            (Admitting, Bridge(response)) => self.pay(&response, with),
            (Admitting, ClientLeft(_))    => Refunding,
            (Refunding, Bridge(response)) => { self.refund_if_refused(&response, with); Done }
            (Recalling, Bridge(response)) => self.recalled(response, with.services),
            (Fetching,  Bridge(response)) => self.fetched(response, with.services),
            (Recalling | Fetching, ClientLeft(_)) => Done,
            (Refunding, Shed)             => Done,
            (Admitting | Recalling | Fetching, Shed) => self.conclude(Resolution::Overloaded(Overload::Commands)),

            (Waiting { .. }, NotTaken(waiter))             => self.wait_in_new_flight(waiter, with.services),
            (Waiting { .. }, Resolved(resolution, reach))  => self.resolve(resolution, reach, with.services),
            (Waiting { .. }, SentOn(outcome, fill, reach)) => self.forward(outcome, Some(fill), reach, with.services),
            (Waiting { flight, since }, ClientLeft(_))     => { with.services.mail.tell_flight(flight, FlightEvent::Leave(self.id, since)); Done }

            (Forwarded(call), Decided(decision)) => { with.services.mail.decide(self.id, decision); Forwarded(call) }
            (Forwarded(_), CallResolved(resolution, charges, waited)) => { (self.charges, self.time_in_queue) = (charges, waited); self.conclude(resolution) }
            (Forwarded(_), CallEnded)                => Done,
            (Forwarded(call), ClientLeft(departure)) => { with.services.mail.tell_call(call, CallEvent::ClientLeft(departure)); Done }

            (state, _) => state,
        };
        if let Some(resolution) = self.resolution.take() {
            let model = self.info.model.as_deref().unwrap_or_default();
            let client = Client { model, user: self.info.user.as_ref(), time_in_queue: self.time_in_queue, ..Client::unread(self.id, &self.info.route, &self.info.tenant) };
            client.reply(resolution, &mut self.charges, with);
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    pub fn info(&self) -> &RequestInfo {
        &self.info
    }

    pub fn call(&self) -> Option<CallId> {
        match self.state {
            State::Forwarded(call) => Some(call),
            _ => None,
        }
    }

    fn ask(&self, command: Command, services: &mut Services) -> CommandId {
        let command = services
            .link
            .ask(command, &self.info.tenant, Addressee::Request(self.id));
        self.awaited.set(command);
        command
    }

    fn learnt(&mut self, reach: Reach, with: &mut Facilities<'_>) -> State {
        let settings = with
            .guards
            .settings
            .of(&self.info.tenant, &with.services.policy);
        self.charges.apply(settings);
        let is_suspended = settings.is_some_and(|settings| settings.suspended);
        match (known_refusal(is_suspended, &mut self.charges, with), reach) {
            (Some(refusal), _) => self.conclude(refusal),
            (None, Reach::Bridge) => self.admit(with),
            (None, Reach::Outage) => self.pay(&Response::NONE, with),
        }
    }

    fn admit(&mut self, with: &mut Facilities<'_>) -> State {
        let info = self.info.clone();
        let (key_to_look_up, needs_marks) = match info.caching {
            _ if info.turn.is_some() => (None, false),
            // Its call takes all that is due, in one step.
            Caching::Off | Caching::Bypass(_) => return self.seek(Reach::Bridge, with.services),
            Caching::Refetch(_) => (None, true),
            Caching::Items(_) => (None, false),
            Caching::Lookup(keyed) => {
                let local = with
                    .services
                    .cache
                    .local
                    .fresh(&keyed.key, with.services.now);
                let is_likely_hit = local.is_some_and(|answer| {
                    with.services.cache.marks.leave_alone(answer, &info.tenant)
                });
                ((!is_likely_hit).then_some(keyed.key), is_likely_hit)
            }
        };
        if self.charges.are_due() {
            let take = with.guards.limits.take(&self.charges, with.services.now);
            let take = self.ask(Command::Take(take), with.services);
            // The lookup shares the take's callout. The request joins its flight once admitted.
            if let Some(key) = key_to_look_up.filter(|_| !with.services.link.is_down())
                && with.services.mail.joinable_flight(&key).is_none()
            {
                with.services
                    .mail
                    .open_flight(key, info, FlightEvent::LookAfterTake(take));
            }
            State::Admitting
        } else if needs_marks && !with.services.cache.marks.cover(with.services.now) {
            self.ask(Command::Sync(()), with.services);
            State::Admitting
        } else {
            self.admitted(Reach::Bridge, with.services)
        }
    }

    fn pay(&mut self, response: &Response, with: &mut Facilities<'_>) -> State {
        let (reach, mode) = (Reach::after(response), self.info.route.outage.mode);
        match with
            .guards
            .limits
            .pay(&mut self.charges, response, mode, with.services.now)
        {
            Ok(()) => self.admitted(reach, with.services),
            // A share is no verdict on the tenant, on a route that does not limit by shares.
            Err(_) if reach == Reach::Outage && mode == OutageMode::Deny => {
                self.conclude(Resolution::Unavailable(Refusal::Outage))
            }
            Err(over) => self.conclude(Resolution::OverLimit(over)),
        }
    }

    fn refund_if_refused(&mut self, response: &Response, with: &mut Facilities<'_>) {
        let mode = self.info.route.outage.mode;
        if let Err(over) =
            with.guards
                .limits
                .pay(&mut self.charges, response, mode, with.services.now)
        {
            with.services
                .report
                .over_limit(&self.info.route, over.index);
            with.guards
                .close_charges(&mut self.charges, Closing::Refused, with.services);
        }
    }

    fn admitted(&mut self, reach: Reach, services: &mut Services) -> State {
        match (self.info.turn.as_ref().zip(self.info.cache()), reach) {
            (None, _) => self.seek(reach, services),
            (Some(_), Reach::Outage) => self.forward_unrecorded(reach, services),
            (Some((turn, cache)), Reach::Bridge) => {
                let recall =
                    (services.cache.conversations).recall(&turn.conversation, turn.question, cache);
                self.ask(Command::Recall(recall), services);
                State::Recalling
            }
        }
    }

    fn recalled(&mut self, response: Response, services: &mut Services) -> State {
        let Some(CommandResult::Recalled(history)) = response.result else {
            return self.forward_unrecorded(Reach::after(&response), services);
        };
        if services.cache.conversations.are_in_doubt(self.info.started) {
            return self.forward(
                Outcome::Bypass(Bypass::Outage),
                None,
                Reach::Bridge,
                services,
            );
        }
        // A slice would keep a whole batch's replies alive.
        self.history = Some(Bytes::copy_from_slice(&history));
        self.seek(Reach::Bridge, services)
    }

    fn forward_unrecorded(&mut self, reach: Reach, services: &mut Services) -> State {
        if let Some(turn) = &self.info.turn {
            (services.cache.conversations).open_gap(
                turn.conversation,
                &self.info.route,
                services.now,
            );
        }
        self.forward(Outcome::Bypass(Bypass::Outage), None, reach, services)
    }

    /// Finds an admitted request its answer: in the local cache, through a flight, or at the backend.
    fn seek(&mut self, reach: Reach, services: &mut Services) -> State {
        let key = match self.info.caching {
            Caching::Off => return self.forward(Outcome::Admitted, None, reach, services),
            Caching::Bypass(why) => {
                return self.forward(Outcome::Bypass(why), None, reach, services);
            }
            Caching::Refetch(_) => return self.refetch(reach, services),
            Caching::Items(_) if reach == Reach::Outage => {
                return self.forward(Outcome::Bypass(Bypass::Outage), None, reach, services);
            }
            Caching::Items(_) => {
                let batch =
                    EmbeddingBatch::new(services.capacity.memory.answers.open(&self.info.tenant));
                return self.fetch(Box::new(batch), services);
            }
            Caching::Lookup(keyed) => self.within_history(&keyed.key),
        };
        services.cache.hot.count(key, &self.info, services.now);
        let Some(hit) =
            services
                .cache
                .local_hit(&key, &self.info, reach == Reach::Outage, services.now)
        else {
            return self.wait(key, reach, services);
        };
        services.cache.hot.note(&key, &hit);
        services.keep_marks_recent();
        self.conclude(Resolution::Answer(hit, Outcome::Hit(Tier::Local)))
    }

    fn fetched(&mut self, response: Response, services: &mut Services) -> State {
        let reach = Reach::after(&response);
        let (Some(CommandResult::Items(page)), Some(mut batch)) =
            (response.result, self.batch.take())
        else {
            return self.forward(Outcome::Bypass(Bypass::Outage), None, reach, services);
        };
        match batch.learn(*page, response.sent, &self.info) {
            true => self.fetch(batch, services),
            false => self.conclude(Resolution::Overloaded(Overload::Bodies)),
        }
    }

    /// Asks for the next page of vectors. After the last, it answers, or sends the missing inputs on.
    fn fetch(&mut self, batch: Box<EmbeddingBatch>, services: &mut Services) -> State {
        let info = self.info.clone();
        let Some(inputs) = &info.inputs else {
            return self.forward(
                Outcome::Bypass(Bypass::BadInput),
                None,
                Reach::Bridge,
                services,
            );
        };
        let may_edit = services.policy.hold_headers() && info.route.mode.rules().edits;
        match batch.next(
            inputs,
            &info,
            may_edit,
            (&mut services.cache, &services.capacity.memory.answers),
            services.now,
        ) {
            Next::Page(batch, page) => {
                self.batch = Some(batch);
                self.ask(Command::FetchItems(page), services);
                State::Fetching
            }
            Next::Hit(hit) => self.conclude(Resolution::Answer(hit, Outcome::Hit(Tier::Redis))),
            Next::NoRoom => self.conclude(Resolution::Overloaded(Overload::Bodies)),
            Next::Call(batch, miss) => {
                self.batch = Some(batch);
                self.forward(Outcome::Miss(miss), None, Reach::Bridge, services)
            }
        }
    }

    fn wait(&mut self, key: Digest, reach: Reach, services: &mut Services) -> State {
        let waiter = Waiter {
            request: self.id,
            info: self.info.clone(),
            key,
            history: self.history.clone(),
            reach,
            is_short_of_tokens: self.charges.are_short_of(self.info.forecast()),
        };
        let Some(flight) = services.mail.joinable_flight(&key) else {
            return self.wait_in_new_flight(waiter, services);
        };
        services.mail.tell_flight(flight, FlightEvent::Join(waiter));
        State::Waiting {
            flight,
            since: services.now,
        }
    }

    fn wait_in_new_flight(&self, waiter: Waiter, services: &mut Services) -> State {
        let flight =
            services
                .mail
                .open_flight(waiter.key, self.info.clone(), FlightEvent::Join(waiter));
        State::Waiting {
            flight,
            since: services.now,
        }
    }

    fn resolve(&mut self, resolution: Resolution, reach: Reach, services: &mut Services) -> State {
        match &resolution {
            Resolution::Answer(answer, _) if !answer.suits(self.info.freshness, services.now) => {
                self.refetch(reach, services)
            }
            _ => self.conclude(resolution),
        }
    }

    fn refetch(&mut self, reach: Reach, services: &mut Services) -> State {
        let key = (self.info.caching.keyed()).map(|keyed| self.within_history(&keyed.key));
        let mut fill = key.map(|key| fill::alone(key, reach, None, services));
        fill.iter_mut().for_each(|fill| fill.is_refetch = true);
        self.forward(Outcome::Miss(Miss::NoCache), fill, reach, services)
    }

    fn forward(
        &mut self,
        outcome: Outcome,
        fill: Option<Box<Fill>>,
        reach: Reach,
        services: &mut Services,
    ) -> State {
        if let (Some(inputs), None) = (&self.info.inputs, &self.batch) {
            inputs.pass_through();
        }
        let order = Order {
            id: services.mail.next_call_id(),
            sender: Sender::Client(self.id),
            info: self.info.clone(),
            charges: self.charges.take(),
            reach,
            began: services.now,
            outcome,
            fill,
            batch: self.batch.take(),
            time_in_queue: None,
            pinned_to: None,
            itinerary: None,
        };
        State::Forwarded(services.mail.begin_call(order))
    }

    fn conclude(&mut self, resolution: Resolution) -> State {
        self.resolution = Some(resolution);
        State::Done
    }

    fn within_history(&self, key: &Digest) -> Digest {
        key::within_history(key, self.history.as_deref())
    }
}
