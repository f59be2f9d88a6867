//! Identical requests in one worker share a flight: one lookup, one place in the queue for the key's
//! lease, and one fill. A flight outlives any of its requests. [`Flight::step`] is the whole machine.

mod comparison;
mod waiters;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Command, CommandResult, Digest, Ending, LARGE_ANSWER, Lease, Looked, Lookup, Position, Renew,
    StoreStatus, millis,
};

use self::waiters::Waiters;
use super::cache::{CachedAnswer, Vouch};
use super::event::{
    Addressee, Fill, Filled, FlightEvent, FlightId, Order, Reach, RequestEvent, Resolution, Sender,
    Waiter,
};
use super::fill;
use super::info::RequestInfo;
use super::live::Following;
use super::response::{Awaited, Response};
use super::services::Services;
use crate::outcome::{Event, Miss, Outcome, Overload, Refusal, Staleness, Tier, Unstored};
use crate::policy::OnWaitTimeout;
use crate::pool::Loan;
use crate::time::Time;

/// After this many backend failures in a row, the waiters are not tried one by one.
const FAILURES_IN_A_ROW: u32 = 2;

pub struct Flight {
    id: FlightId,
    key: Digest,
    /// Of the request that opened it.
    info: Rc<RequestInfo>,
    waiters: Waiters,
    following: Following,
    /// The stored answer, as last seen. It may be stale.
    stored: Option<CachedAnswer>,
    /// The size of entry that it is ready for. A large one has to be asked for by its size.
    most_bytes: u32,
    /// For a hot key: how long before it goes stale an answer is refreshed.
    ahead: Duration,
    /// The count of the key's failures at which to give up. 0 until the first lookup is back.
    give_up_at: u32,
    /// Failures that Redis could not be told of.
    local_failures: u32,
    pub awaited: Awaited,
    pub awaited_peek: Awaited,
    state: State,
}

enum State {
    New,
    /// The bridge is looking the key up, and claiming its lease if there is no fresh entry.
    Looking,
    /// It has the lease, and the bridge seeks the answer to a similar question.
    Comparing {
        born: Position,
    },
    /// Someone is calling the backend.
    AwaitingFill(Filler),
    /// The same, while the bridge reads the stale entry again for waiters that joined too late for
    /// the last read to vouch for them.
    Peeking(Filler),
    /// The bridge is judging and storing the new answer.
    Storing(Storing),
    Done,
}

#[derive(Clone, Copy)]
enum Filler {
    AnotherWorker,
    /// One of this flight's calls, which has the lease.
    Own {
        began: Time,
    },
    /// The same with no lease, so nothing will be stored.
    InOutage {
        began: Time,
    },
}

struct Storing {
    answer: CachedAnswer,
    /// It names versions, which only a bridge can judge.
    is_versioned: bool,
    _loan: Loan,
}

impl Flight {
    pub fn new(id: FlightId, key: Digest, info: Rc<RequestInfo>) -> Self {
        Self {
            id,
            key,
            info,
            waiters: Waiters::default(),
            following: Following::default(),
            stored: None,
            most_bytes: LARGE_ANSWER as u32,
            ahead: Duration::ZERO,
            give_up_at: 0,
            local_failures: 0,
            awaited: Awaited::default(),
            awaited_peek: Awaited::default(),
            state: State::New,
        }
    }

    #[rustfmt::skip]
    pub fn step(&mut self, event: FlightEvent, services: &mut Services) {
        use FlightEvent::*;
        use State::*;
        // Whatever ends or outlasts the wait for a fill, those who are here have had that wait.
        if matches!(self.state, AwaitingFill(_) | Peeking(_)) && matches!(event, Bridge(_) | Filled(_) | FillEnded(_) | WaitTimedOut) {
            self.waiters.note_wait(services.now);
        }
        if matches!(event, Join(_) | Bridge(_)) {
            self.following.try_again();
        }
        self.state = match (std::mem::replace(&mut self.state, Done), event) {
            (New, Join(waiter))        => self.begin(waiter, services),
            (New, LookAfterTake(take)) => self.look(Lookup { if_admitted: take, ..self.lookup() }, services),
            (New, RefreshDue(ahead))   => { self.ahead = ahead; self.look(self.lookup(), services) }
            (New, Filled(filled))      => self.store(*filled, services),

            (Looking,            Bridge(response)) => self.looked(response, services),
            (Comparing { born }, Bridge(response)) => self.compared(born, response, services),
            (Storing(storing),   Bridge(response)) => self.stored(storing, response, services),
            (Storing(storing),   Shed)             => self.store_shed(storing, services),
            (_,                  Shed)             => self.shed(services),

            // The bridge tells of another worker's fill, and a call tells of its own.
            (AwaitingFill(_) | Peeking(_),           Bridge(response))  => self.looked(response, services),
            (AwaitingFill(_) | Peeking(_),           Filled(filled))    => self.store(*filled, services),
            (AwaitingFill(filler) | Peeking(filler), FillEnded(ending)) => self.fill_ended(filler, ending, services),
            (Peeking(filler),                        Peeked(response))  => self.peeked(filler, response, services),

            (state, Followed(response))    => self.followed(state, response, services),
            (state, Join(waiter))          => self.join(state, waiter, services),
            (state, Leave(request, since)) => { self.waiters.remove(request, since); state }
            (state, WaitTimedOut)          => { self.end_long_waits(services); state }
            // A peek that has been overtaken.
            (state, _) => state,
        };
        if self.state.may_stream() && !self.waiters.is_empty() {
            self.following.ask(self.id, &self.key, &self.info, services);
        }
        if self.is_done() {
            services.mail.close_flight(&self.key, self.id);
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// Whether it should be sent [`FlightEvent::WaitTimedOut`].
    pub fn is_overdue(&self, now: Time) -> bool {
        let is_contended = match self.state {
            State::AwaitingFill(_) => true,
            // An answer is near.
            State::Peeking(_) | State::Storing(_) => false,
            _ => self.waiters.have_waited(),
        };
        is_contended && self.has_long_waiter(now)
    }

    pub fn lease_renewal(&self) -> Option<Renew> {
        let has_lease = matches!(
            self.state,
            State::Comparing { .. }
                | State::Storing(_)
                | State::AwaitingFill(Filler::Own { .. })
                | State::Peeking(Filler::Own { .. })
        );
        has_lease.then(|| Renew {
            key: Bytes::copy_from_slice(&self.key),
            token: self.id,
            ..Renew::default()
        })
    }

    // Joining and waiting.

    fn begin(&mut self, waiter: Waiter, services: &mut Services) -> State {
        let reach = waiter.reach;
        self.waiters.add(waiter, None, services.now);
        match reach {
            Reach::Bridge => self.look(self.lookup(), services),
            Reach::Outage => self.go_on_in_outage(services),
        }
    }

    fn join(&mut self, state: State, waiter: Waiter, services: &mut Services) -> State {
        let Waiter { request, reach, .. } = waiter;
        if !state.takes(&waiter) {
            services
                .mail
                .tell_request(request, RequestEvent::NotTaken(waiter));
            return state;
        }
        let servable = self.servable(services).filter(|_| state.filler().is_some());
        let vouch_for = |answer| services.cache.vouch_for(answer, &waiter.info);
        if let Some(answer) = servable.as_ref().and_then(vouch_for) {
            let outcome = by_age(&answer, services.now);
            services.mail.tell_request(
                request,
                RequestEvent::Resolved(Resolution::Answer(answer, outcome), reach),
            );
            return state;
        }
        let Some(place) = services.capacity.waiters.lend(&self.info.tenant, 1) else {
            (services.report).event(&self.info.route, Event::TooManyWaiters);
            let resolution = self
                .impatient()
                .unwrap_or(Resolution::Overloaded(Overload::Waiters));
            services
                .mail
                .tell_request(request, RequestEvent::Resolved(resolution, reach));
            return state;
        };
        self.waiters.add(waiter, Some(place), services.now);
        match state {
            State::AwaitingFill(filler) if servable.is_some() => self.peek(filler, services),
            _ => state,
        }
    }

    fn followed(&mut self, state: State, response: Response, services: &mut Services) -> State {
        let stream = self
            .following
            .answered(response, self.key, &self.info, services);
        if let Some((head, token)) = stream.filter(|_| state.may_stream()) {
            let before = self.waiters.len();
            self.waiters.resolve(services, |waiter, _, services| {
                let head = services.cache.vouch_for(&head, &waiter.info)?;
                Some(Resolution::Follow(head, token.clone()))
            });
            self.following
                .add_followers(before - self.waiters.len(), &self.info, services);
        }
        state
    }

    fn has_long_waiter(&self, now: Time) -> bool {
        let wait = (self.info.cache()).map_or(Duration::ZERO, |cache| cache.wait());
        (self.waiters.first()).is_some_and(|(since, _)| now >= since + wait)
    }

    fn end_long_waits(&mut self, services: &mut Services) {
        while self.has_long_waiter(services.now)
            && let Some(waiter) = self.waiters.pop(services)
        {
            services.report.event(&self.info.route, Event::WaitTimeout);
            match self.impatient() {
                Some(resolution) => services.mail.tell_request(
                    waiter.request,
                    RequestEvent::Resolved(resolution, waiter.reach),
                ),
                None => self.send_alone(&waiter, Miss::WaitTimeout, services),
            }
        }
    }

    /// What the route gives a request that may wait no longer, unless it sends that to the backend.
    fn impatient(&self) -> Option<Resolution> {
        match self.info.cache()?.on_wait_timeout {
            OnWaitTimeout::Reject => Some(Resolution::Unavailable(Refusal::WaitTimeout)),
            OnWaitTimeout::Fallback(_) => Some(Resolution::Fallback),
            OnWaitTimeout::Forward => None,
        }
    }

    fn send_alone(&self, waiter: &Waiter, why: Miss, services: &mut Services) {
        let fill = fill::alone(self.key, waiter.reach, self.stored.clone(), services);
        services.mail.tell_request(
            waiter.request,
            RequestEvent::SentOn(Outcome::Miss(why), fill, waiter.reach),
        );
    }

    // Looking up.

    fn lookup(&self) -> Lookup {
        Lookup {
            key: Bytes::copy_from_slice(&self.key),
            token: self.id,
            ttl_ms: self.info.cache().map_or(0, |cache| millis(cache.ttl.0)),
            ahead_ms: millis(self.ahead),
            give_up_at: self.give_up_at,
            most_bytes: self.most_bytes,
            ..Lookup::default()
        }
    }

    fn ask(&self, command: Command, services: &mut Services) {
        self.awaited.set(
            services
                .link
                .ask(command, &self.info.tenant, Addressee::Flight(self.id)),
        );
    }

    fn look(&self, lookup: Lookup, services: &mut Services) -> State {
        self.ask(Command::Lookup(lookup), services);
        State::Looking
    }

    /// For the waiters that the last read was too old for, if there are any.
    fn look_again(&self, services: &mut Services) -> State {
        if self.waiters.is_empty() {
            return State::Done;
        }
        self.look(self.lookup(), services)
    }

    fn looked(&mut self, response: Response, services: &mut Services) -> State {
        let Some(CommandResult::Looked(looked)) = response.result else {
            return self.go_on_in_outage(services);
        };
        if looked.unfetched_bytes > 0 {
            self.most_bytes = looked.unfetched_bytes;
            return self.look(self.lookup(), services);
        }
        let (lease, born) = (looked.lease(), looked.read.position);
        if self.give_up_at == 0 && lease != Lease::NotClaimed {
            self.give_up_at = looked.failures.saturating_add(FAILURES_IN_A_ROW);
        }
        self.learn(looked, response.sent, services);
        if lease == Lease::Won {
            return self.won_lease(born, services);
        }
        let is_served = self.hand_out_stored(services)
            || (self.waiters.is_empty() && !self.following.has_followers());
        match lease {
            Lease::Taken if !is_served => {
                self.ask(
                    Command::Lookup(Lookup {
                        wait: true,
                        ..self.lookup()
                    }),
                    services,
                );
                State::AwaitingFill(Filler::AnotherWorker)
            }
            Lease::Pass if !is_served => self.send_all_alone(services),
            Lease::Failing if !is_served => self.give_up(Reach::Bridge, services),
            _ => self.look_again(services),
        }
    }

    fn shed(&mut self, services: &mut Services) -> State {
        (self.waiters).resolve(services, |_, _, _| {
            Some(Resolution::Overloaded(Overload::Commands))
        });
        State::Done
    }

    fn peek(&self, filler: Filler, services: &mut Services) -> State {
        if self.waiters.is_empty() {
            return State::AwaitingFill(filler);
        }
        let lookup = Lookup {
            token: 0,
            ..self.lookup()
        };
        self.awaited_peek.set(services.link.ask(
            Command::Lookup(lookup),
            &self.info.tenant,
            Addressee::Peek(self.id),
        ));
        State::Peeking(filler)
    }

    fn peeked(&mut self, filler: Filler, response: Response, services: &mut Services) -> State {
        if let Some(CommandResult::Looked(looked)) = response.result {
            if looked.unfetched_bytes > 0 {
                self.most_bytes = looked.unfetched_bytes;
                return self.peek(filler, services);
            }
            self.learn(looked, response.sent, services);
            if self.hand_out_stored(services) {
                return self.peek(filler, services);
            }
        }
        State::AwaitingFill(filler)
    }

    /// Keeps what a lookup found, in the flight and, if it is fresh, in the local cache.
    fn learn(&mut self, looked: Looked, sent: Time, services: &mut Services) {
        let vouch = Vouch::of_read(looked.read, sent);
        let (lease, is_stored) = (looked.lease(), looked.found.is_some());
        let found = looked.found.and_then(|found| self.info.review(found));
        // The bridge grants no lease beside a fresh entry, so one that is not allowed has to go.
        if is_stored && found.is_none() && lease == Lease::NotClaimed {
            services.release(&self.key, 0, Ending::Denied);
        }
        let found = found.zip(self.info.cache());
        self.stored = found.map(|(found, cache)| {
            CachedAnswer::found(Some(self.key), found, cache, vouch, services.now)
        });
        match &self.stored {
            Some(answer) if answer.is_fresh(services.now) => {
                self.following
                    .count_savings(&answer.answer, &self.info, services);
                services.cache.keep(self.key, answer)
            }
            _ => services.cache.local.remove(&self.key),
        }
    }

    fn servable(&self, services: &Services) -> Option<CachedAnswer> {
        (self.stored.clone()).filter(|answer| answer.is_servable(services.now))
    }

    /// Says whether the stored answer can be served.
    fn hand_out_stored(&mut self, services: &mut Services) -> bool {
        let servable = self.servable(services);
        if let Some(answer) = &servable {
            self.waiters
                .hand_out(answer, by_age(answer, services.now), services);
        }
        servable.is_some()
    }

    // Filling.

    fn won_lease(&mut self, born: Position, services: &mut Services) -> State {
        self.following.fill_failed();
        let is_hot = !std::mem::take(&mut self.ahead).is_zero();
        let nobody_must_wait =
            self.servable(services).is_some() || (is_hot && self.waiters.is_empty());
        if self.info.saved.is_some() && nobody_must_wait {
            return self.refresh_in_background(born, is_hot, services);
        }
        let first = self.waiters.first().filter(|_| self.stored.is_none());
        match first.and_then(|(_, waiter)| comparison::of(waiter, services)) {
            Some(compare) => {
                self.ask(Command::Compare(compare), services);
                State::Comparing { born }
            }
            None => self.appoint_filler(Some(born), Bytes::new(), services),
        }
    }

    fn compared(&mut self, born: Position, response: Response, services: &mut Services) -> State {
        let Some(CommandResult::Compared(compared)) = response.result else {
            return self.appoint_filler(Some(born), Bytes::new(), services);
        };
        let found = compared.found.and_then(|found| self.info.review(found));
        let Some((found, cache)) = found.zip(self.info.cache()) else {
            return self.appoint_filler(
                Some(born),
                Bytes::copy_from_slice(&compared.comparison),
                services,
            );
        };
        let answer = CachedAnswer::found(
            Digest::try_from(&*compared.key).ok(),
            found,
            cache,
            Vouch::of_read(compared.read, response.sent),
            services.now,
        );
        self.waiters
            .hand_out(&answer, Outcome::Hit(Tier::Similar), services);
        if self.waiters.is_empty() {
            services.release(&self.key, self.id, Ending::Left);
        }
        self.look_again(services)
    }

    fn refresh_in_background(
        &mut self,
        born: Position,
        is_hot: bool,
        services: &mut Services,
    ) -> State {
        self.hand_out_stored(services);
        let room = services
            .capacity
            .room_to_refresh(&self.key, &self.info.tenant);
        let Some((room, saved)) = room.zip(self.info.saved.as_ref()) else {
            services
                .report
                .event(&self.info.route, Event::RefreshSkipped);
            services.release(&self.key, self.id, Ending::Left);
            return self.look_again(services);
        };
        let event = if is_hot {
            Event::HotRefresh
        } else {
            Event::Refresh
        };
        services.report.event(&self.info.route, event);
        let order = Order {
            id: services.mail.next_call_id(),
            reach: Reach::Bridge,
            began: services.now,
            time_in_queue: None,
            pinned_to: None,
            itinerary: None,
            sender: Sender::Detached(room),
            info: self.info.clone(),
            charges: saved.charges.afresh(services.token()),
            outcome: Outcome::Miss(Miss::Expired),
            fill: Some(self.fill(Some(born), Bytes::new(), services.now)),
            batch: None,
        };
        services.mail.begin_call(order);
        self.peek(
            Filler::Own {
                began: services.now,
            },
            services,
        )
    }

    /// Sends the first waiter to the backend. The others get the stale answer meanwhile, if they may.
    /// Without `born` there is an outage, and no lease.
    fn appoint_filler(
        &mut self,
        born: Option<Position>,
        comparison: Bytes,
        services: &mut Services,
    ) -> State {
        let Some(first) = self.waiters.pop(services) else {
            if born.is_some() {
                services.release(&self.key, self.id, Ending::Left);
            }
            return State::Done;
        };
        let (began, miss) = (
            services.now,
            self.stored.as_ref().map_or(Miss::Absent, |_| Miss::Expired),
        );
        let sent_on = RequestEvent::SentOn(
            Outcome::Miss(miss),
            self.fill(born, comparison, began),
            first.reach,
        );
        services.mail.tell_request(first.request, sent_on);
        match (self.hand_out_stored(services), born) {
            (true, Some(_)) => self.peek(Filler::Own { began }, services),
            (false, Some(_)) => State::AwaitingFill(Filler::Own { began }),
            (_, None) => State::AwaitingFill(Filler::InOutage { began }),
        }
    }

    fn fill(&self, born: Option<Position>, comparison: Bytes, began: Time) -> Box<Fill> {
        Box::new(Fill {
            key: self.key,
            born,
            began,
            stale: self.stored.clone(),
            flight: Some(self.id),
            is_refetch: false,
            comparison,
        })
    }

    /// The bridge is out of reach. Waiters get what the local cache may still give, or share one call.
    fn go_on_in_outage(&mut self, services: &mut Services) -> State {
        self.waiters
            .iter_mut()
            .for_each(|waiter| waiter.reach = Reach::Outage);
        self.waiters.resolve(services, |waiter, _, services| {
            let hit = services
                .cache
                .local_hit(&waiter.key, &waiter.info, true, services.now)?;
            Some(Resolution::Answer(hit, Outcome::Hit(Tier::Local)))
        });
        if self.local_failures >= FAILURES_IN_A_ROW {
            return self.give_up(Reach::Outage, services);
        }
        self.appoint_filler(None, Bytes::new(), services)
    }

    fn fill_ended(&mut self, filler: Filler, ending: Ending, services: &mut Services) -> State {
        let has_lease = matches!(filler, Filler::Own { .. });
        let is_worth_retrying = matches!(ending, Ending::Left | Ending::Failed);
        self.local_failures += u32::from(ending == Ending::Failed);
        if is_worth_retrying && !self.waiters.is_empty() {
            services.report.event(&self.info.route, Event::HandOver);
            return match has_lease {
                true => self.look(
                    Lookup {
                        failed: ending == Ending::Failed,
                        ..self.lookup()
                    },
                    services,
                ),
                false => {
                    self.awaited
                        .set(services.link.fail(Addressee::Flight(self.id)));
                    State::Looking
                }
            };
        }
        if ending == Ending::Denied {
            self.stored = None;
            services.cache.local.remove(&self.key);
        }
        if has_lease {
            services.release(&self.key, self.id, ending);
        }
        self.send_all_alone(services)
    }

    /// Sends every waiter to the backend, since waiting would gain them nothing.
    fn send_all_alone(&mut self, services: &mut Services) -> State {
        while let Some(waiter) = self.waiters.pop(services) {
            self.send_alone(&waiter, Miss::Pass, services);
        }
        State::Done
    }

    /// The backend keeps failing, so waiters get the stale answer or a 503.
    fn give_up(&mut self, reach: Reach, services: &mut Services) -> State {
        if let Some(stale) =
            (self.stored.clone()).filter(|answer| answer.stands_in_for_errors(services.now))
        {
            self.waiters
                .hand_out(&stale, Outcome::Stale(Staleness::IfError), services);
            if reach == Reach::Bridge {
                return self.look_again(services);
            }
        }
        self.waiters.resolve(services, |_, _, _| {
            Some(Resolution::Unavailable(Refusal::BackendFailing))
        });
        State::Done
    }

    // Storing.

    fn store(&mut self, filled: Filled, services: &mut Services) -> State {
        let Filled {
            answer,
            store,
            loan,
        } = filled;
        self.following
            .count_savings(&answer.answer, &self.info, services);
        let Some(store) = store else {
            services
                .report
                .unstored(&self.info.route, Unstored::Outage, services.now);
            self.waiters.hand_out(&answer, Outcome::Collapsed, services);
            return self.look_again(services);
        };
        services.cache.local.remove(&self.key);
        let origin = &store.origin;
        let is_versioned = origin.index_version.is_some()
            || origin.documents.iter().any(|used| used.version.is_some());
        self.ask(Command::Store(store), services);
        State::Storing(Storing {
            answer,
            is_versioned,
            _loan: loan,
        })
    }

    fn store_shed(&mut self, storing: Storing, services: &mut Services) -> State {
        (services.report).unstored(&self.info.route, Unstored::NoRoom, services.now);
        if !storing.is_versioned {
            (self.waiters).hand_out(&storing.answer, Outcome::Collapsed, services);
        }
        services.release(&self.key, self.id, Ending::Left);
        self.shed(services)
    }

    fn stored(&mut self, storing: Storing, response: Response, services: &mut Services) -> State {
        let Storing {
            mut answer,
            is_versioned,
            ..
        } = storing;
        let judged = match response.result {
            Some(CommandResult::Stored(stored)) => {
                Some((stored.status(), Vouch::of_read(stored.read, response.sent)))
            }
            _ => None,
        };
        services.report.store_ended(
            &self.info.route,
            judged.map(|(status, _)| status),
            services.now,
        );
        match judged {
            Some((StoreStatus::VersionMismatch, _)) => return self.send_all_alone(services),

            // A replica that lags can give an old version even to a call that began after its purge.
            Some((StoreStatus::Purged, _)) if is_versioned => return self.look_again(services),
            Some((StoreStatus::Superseded, _)) => return self.look_again(services),
            Some((StoreStatus::Stored | StoreStatus::NoRoom, read)) => {
                answer.vouch = read;
                services.cache.keep(self.key, &answer);
            }
            // It has only its call's start to vouch for it.
            Some((StoreStatus::Purged, _)) | None => {}
        }
        self.local_failures = 0;
        self.waiters
            .hand_out(&answer, Outcome::Hit(Tier::Local), services);
        self.look_again(services)
    }
}

impl State {
    fn filler(&self) -> Option<Filler> {
        match *self {
            Self::AwaitingFill(filler) | Self::Peeking(filler) => Some(filler),
            _ => None,
        }
    }

    fn may_stream(&self) -> bool {
        matches!(
            self.filler(),
            Some(Filler::AnotherWorker | Filler::Own { .. })
        )
    }

    /// In an outage nothing can vouch for a fill but its own start.
    fn takes(&self, waiter: &Waiter) -> bool {
        match (self.filler(), waiter.reach) {
            (Some(Filler::InOutage { began }), _)
            | (Some(Filler::Own { began }), Reach::Outage) => {
                Vouch::of_call(began).covers(waiter.info.started)
            }
            (_, Reach::Outage) => matches!(self, Self::Looking),
            (_, Reach::Bridge) => true,
        }
    }
}

fn by_age(answer: &CachedAnswer, now: Time) -> Outcome {
    if answer.is_fresh(now) {
        Outcome::Hit(Tier::Redis)
    } else {
        Outcome::Stale(Staleness::WhileRevalidate)
    }
}
