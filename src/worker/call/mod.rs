//! One call to the backend, made by a client or detached: it reserves tokens and slots, watches the
//! response, and settles. [`Call::step`] is the whole machine.

mod fill;
mod hold;
mod items;
mod live;
mod publisher;
mod queueing;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Command, CommandResult, Consumption, Ending, LARGE_ANSWER, OpenStream, Renew,
};

use self::fill::Peeked;
use self::hold::{Hold, Used};
use self::live::Live;
use self::queueing::{Entry, Queueing};
use super::accounts::Counted;
use super::batch::Batch;
use super::cache::{CachedAnswer, Vouched};
use super::effect::{Callout, CalloutId, Decision, RequestId};
use super::event::{
    Addressee, CallEvent, CallId, Departure, Fill, Order, Reach, RequestEvent, Resolution, Sender,
};
use super::info::RequestInfo;
use super::limits::{Charges, Closing, MOST_USED};
use super::objects::{self, ObjectCheck, Verdict};
use super::queue::Turn;
use super::report::Tokens;
use super::response::Response;
use super::services::Services;
use crate::answer::{Failure, Finish, Watcher};
use crate::headers::Headers;
use crate::outcome::{Bypass, Event, Outcome, Overload, Refusal, Staleness, Tier};
use crate::policy::{OutageMode, Purpose, Unit};
use crate::reply;
use crate::time::Time;

/// A refresh has no client whose patience could end it.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Call {
    id: CallId,
    sender: Sender,
    info: Rc<RequestInfo>,
    charges: Charges,
    objects: ObjectCheck,
    hold: Hold,
    queueing: Queueing,
    began: Time,
    outcome: Outcome,
    /// Taken once it is clear what becomes of the answer.
    fill: Option<Box<Fill>>,
    batch: Option<Box<Batch>>,
    edited_body: Option<Bytes>,
    live: Option<Box<Live>>,
    state: State,
}

enum State {
    New,
    /// The bridge is looking whose the objects are that it names.
    Checking,
    /// The bridge is setting its price aside in its budgets.
    Budgeting,
    /// The same, and its client has left.
    Deserted,
    /// The bridge is taking its tokens and slots.
    Reserving,
    /// Its client left while it was `Reserving`, and what it gets must be given back.
    Abandoned,
    /// It waits for a slot.
    Queued,
    /// Its wait is over, with a slot or with this refusal. The bridge looks whether its answer has come meanwhile.
    Rechecking(Option<Refusal>),
    /// The relay is opening a stream for its answer.
    Opening,
    /// The backend may have the request, and has not begun to respond.
    Sent,
    Receiving(Box<Watcher>),
    /// It is settled, and the relay has yet to get the end of its stream.
    Flushing,
    Done,
}

impl Call {
    pub fn new(id: CallId, order: Order) -> Self {
        let Order {
            sender,
            info,
            charges,
            outcome,
            fill,
            batch,
        } = order;
        let (batch, edited_body) = batch.unzip();
        Self {
            id,
            sender,
            info,
            charges,
            outcome,
            fill,
            batch,
            edited_body: edited_body.flatten(),
            live: None,
            objects: ObjectCheck::default(),
            hold: Hold::default(),
            queueing: Queueing::default(),
            began: Time::default(),
            state: State::New,
        }
    }

    #[rustfmt::skip]
    pub fn step(&mut self, event: CallEvent, services: &mut Services) {
        use CallEvent::*;
        use State::*;
        self.state = match (std::mem::replace(&mut self.state, Done), event) {
            (New,       Begin(reach))     => self.begin(reach, services),
            (Checking,  Bridge(response)) => self.checked(&response, services),
            (Checking,  AskAgain)         => self.check(Reach::Bridge, services),
            (Checking,  ClientLeft(_))    => self.drop_out(Closing::Used(0), services),
            (Budgeting, Bridge(response)) => self.budgeted(&response, services),
            (Budgeting, ClientLeft(_))    => Deserted,
            (Deserted,  Bridge(_) | Shed) => self.drop_out(Closing::Used(0), services),
            (Reserving, Bridge(response)) => self.pay(&response, services),
            (Reserving, ClientLeft(_))    => Abandoned,
            (Abandoned, Bridge(response)) => self.give_back(&response, services),
            (Checking | Budgeting | Reserving, Shed) => self.call_off(Resolution::Overloaded(Overload::Commands), services),
            (Abandoned, Shed)             => self.drop_out(Closing::Refused, services),

            (Queued, CallEvent::Turn(turn))         => self.take_turn(turn, services),
            (Queued, NoRoomForBody)                 => self.call_off(Resolution::Overloaded(Overload::Bodies), services),
            (Queued, Bridge(response))              => self.peeked(response, services).unwrap_or(Queued),
            (Rechecking(refusal), Bridge(response)) => self.rechecked(refusal, response, services),
            (Rechecking(refusal), Shed)             => self.end_queueing(refusal, Reach::Bridge, services),
            (Queued | Rechecking(_) | Opening, ClientLeft(_)) => self.drop_out(Closing::Used(0), services),

            (Opening, Bridge(response)) => self.opened(response, services),
            (Opening, Shed) => self.dispatch(services),

            // A live call hears of its response through the tap, and ends when nobody listens.
            (Sent, TapBegan(headers, watcher)) => self.tap_began(&headers, watcher, services),
            (Sent, Untapped) => self.untapped(services),
            (Receiving(watcher), TapWentOn { chunk, ended }) => self.tap_went_on(&chunk, ended, watcher, services),
            (state @ (Sent | Receiving(_)), TapClosed) => self.stop(state, Finish::Cut, services),
            (state @ (Sent | Receiving(_)), ClientLeft(_)) if self.live.is_some() => self.while_heard(state, services, Live::client_left),
            (state @ (Sent | Receiving(_) | Flushing), Published(reply)) => self.while_heard(state, services, |live, services| live.published(reply, services)),

            (Sent, ResponseBegan { watcher, replaceable }) => self.begin_receiving(watcher, replaceable, services),
            // Silence counts as a response that has ended.
            (Sent, ClientLeft(departure))                  => self.begin_receiving(self.info.silence(departure.reached_backend), false, services),
            (Receiving(watcher), ResponseWentOn)           => self.receive(watcher, services),
            (Receiving(watcher), ClientLeft(departure))    => self.cut_off(watcher, departure, services),

            (state, _) => state,
        };
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    pub fn info(&self) -> &RequestInfo {
        &self.info
    }

    /// Whoever feeds it then sends [`CallEvent::ResponseWentOn`].
    pub fn watcher(&mut self) -> Option<&mut Watcher> {
        match &mut self.state {
            State::Receiving(watcher) => Some(watcher),
            _ => None,
        }
    }

    /// The headers that ragweir adds to the response.
    pub fn annotate(&self, response: &Headers, watcher: &Watcher) -> Headers {
        let mut added = Headers::with_room();
        reply::write_forwarded_status(self.outcome, response, &mut added);
        let may_be_stored = |fill: &&Fill| fill.born.is_some() && watcher.obstacle().is_none();
        let fill = self.fill.as_deref().filter(may_be_stored);
        let inputs = self
            .info
            .inputs
            .as_deref()
            .filter(|_| self.batch.is_some() && watcher.obstacle().is_none());
        reply::write_key(
            fill.map(|fill| fill.key)
                .or(inputs.and_then(Batch::key))
                .as_ref(),
            &mut added,
        );
        reply::write_time_in_queue(self.queueing.waited(), response, &mut added);
        reply::write_limits(
            self.charges.standings(),
            response.number("retry-after"),
            &mut added,
        );
        added
    }

    pub fn slot_renewal(&self) -> Option<Renew> {
        self.charges.slot_renewal()
    }

    /// Once a second.
    pub fn keep_up(&mut self, services: &mut Services) {
        self.hold.renew(services);
        self.live.iter_mut().for_each(|live| live.keep_up(services));
        if matches!(self.state, State::Queued) {
            // Its tenant may be suspended before its turn comes.
            services.knows_settings();
        }
        let (State::Queued, Some(fill)) = (&self.state, self.fill_to_recheck()) else {
            return;
        };
        // While its flight has the lease, only a refetch can store its answer, and that is in the purge log.
        let has_news = fill
            .born
            .is_some_and(|born| services.marks.have_news(&self.info.tenant, born));
        if has_news || services.local.fresh(&fill.key, services.now).is_some() {
            fill::peek(fill, self.id, LARGE_ANSWER as u32, &self.info, services);
        }
    }

    fn begin(&mut self, reach: Reach, services: &mut Services) -> State {
        let (info, is_request) = (&self.info, self.client().is_some());
        self.began = services.now;
        if !is_request {
            self.charges
                .apply(services.settings.of(&info.tenant, &services.policy));
            if self.is_suspended(services) {
                return self.call_off(Resolution::Suspended, services);
            }
        }
        // A suspended tenant, or one with settings of its own, would be served as any other.
        let costs_money = info.route.account.is_some() || info.route.limits_by(Unit::Spend);
        if costs_money
            && !services.settings.were_ever_known()
            && info.route.outage.mode != OutageMode::Allow
        {
            return self.call_off(Resolution::Unavailable(Refusal::Outage), services);
        }
        let needs_price =
            info.route.limits_by(Unit::Spend) && info.expected.purpose != Purpose::Free;
        let price = needs_price.then(|| info.price(&services.policy.prices, ""));
        if price == Some(None) {
            return self.call_off(Resolution::Unpriced, services);
        }
        self.hold = Hold::new(
            &self.charges,
            info,
            price.flatten().unwrap_or_default(),
            is_request,
            services.now,
        );
        self.check(reach, services)
    }

    /// A refresh sends again what has passed already.
    fn check(&mut self, reach: Reach, services: &mut Services) -> State {
        let (tenant, used) = (
            &self.info.tenant,
            self.info
                .objects
                .as_ref()
                .filter(|_| self.client().is_some()),
        );
        let Some(question) = used.and_then(|used| services.objects.question(tenant, used)) else {
            return self.budget(reach, services);
        };
        match reach {
            Reach::Bridge => {
                _ = services.link.ask(
                    Command::CheckObjects(question),
                    tenant,
                    Addressee::Call(self.id),
                )
            }
            Reach::Outage => services.link.fail(Addressee::Call(self.id)),
        }
        State::Checking
    }

    fn checked(&mut self, response: &Response, services: &mut Services) -> State {
        let verdict = self.info.objects.as_ref().map_or(Verdict::Pass, |used| {
            let check = (self.id, &mut self.objects);
            services.objects.judge(
                check,
                &self.info.tenant,
                used,
                response.result.as_ref(),
                services.now,
            )
        });
        match verdict {
            Verdict::Pass => self.budget(Reach::Bridge, services),
            Verdict::Wait => State::Checking,
            Verdict::Deny(denial) => {
                self.resolve(Resolution::Denied(denial), Closing::Used(0), services)
            }
            Verdict::Outage => self.call_off(Resolution::Unavailable(Refusal::Outage), services),
        }
    }

    /// At first sight, since a client may use an id while its stream goes on.
    fn record_objects(&self, watcher: &mut Watcher, services: &mut Services) {
        let (tenant, used) = (&self.info.tenant, self.info.objects.as_ref());
        let changes = used
            .map(|used| objects::changes(used, watcher))
            .unwrap_or_default();
        if !changes.is_empty() {
            if !services.accounts.tally(tenant).record(changes) {
                services.report.unrecorded(tenant, services.now);
            }
            services.accounts.hurry(tenant);
        }
    }

    fn is_suspended(&self, services: &mut Services) -> bool {
        let settings = services.settings.of(&self.info.tenant, &services.policy);
        settings.is_some_and(|settings| settings.suspended)
    }

    fn budget(&mut self, reach: Reach, services: &mut Services) -> State {
        match self.hold.ask(self.id, &self.info.tenant, reach, services) {
            true => State::Budgeting,
            false => self.reserve(reach, services),
        }
    }

    fn budgeted(&mut self, response: &Response, services: &mut Services) -> State {
        let reach = Reach::after(response);
        let Err(over) = self.hold.take(response, &self.info, services) else {
            return self.budget(reach, services);
        };
        self.refuse(Resolution::OverBudget(over), reach, services)
    }

    fn reserve(&mut self, reach: Reach, services: &mut Services) -> State {
        self.charges
            .reserve(self.info.forecast(), self.info.expected.purpose);
        match (self.charges.are_due(), reach) {
            (false, _) => self.queue(reach, services),
            (true, Reach::Outage) => {
                services.link.fail(Addressee::Call(self.id));
                State::Reserving
            }
            (true, Reach::Bridge) => {
                let take = services.limits.take(&self.charges, services.now);
                services.link.ask(
                    Command::Take(take),
                    &self.info.tenant,
                    Addressee::Call(self.id),
                );
                State::Reserving
            }
        }
    }

    fn pay(&mut self, response: &Response, services: &mut Services) -> State {
        let mode = self.info.route.outage.mode;
        let paid = services
            .limits
            .pay(&mut self.charges, response, mode, services.now);
        let reach = Reach::after(response);
        match paid {
            Ok(()) => self.queue(reach, services),
            Err(over) => self.refuse(Resolution::OverLimit(over), reach, services),
        }
    }

    fn queue(&mut self, reach: Reach, services: &mut Services) -> State {
        // Whoever has a stale answer at hand would only be refreshing it.
        let is_refresh = || self.client().is_none() || self.servable_stale(services).is_some();
        let may_wait = !(self.charges.queues().is_empty() || is_refresh());
        match self.queueing.enter_next(
            self.id,
            self.charges.queues(),
            &self.info,
            may_wait,
            services,
        ) {
            Entry::Entered => State::Queued,
            Entry::Through => self.send(reach, services),
            Entry::NoRoom => self.call_off(Resolution::Overloaded(Overload::Waiters), services),
        }
    }

    fn take_turn(&mut self, turn: Turn, services: &mut Services) -> State {
        let (has_waited, reach, refusal) = match turn {
            Turn::Granted {
                has_waited,
                in_outage: false,
            } => (has_waited, Reach::Bridge, None),
            Turn::Granted {
                has_waited,
                in_outage: true,
            } => (has_waited, Reach::Outage, None),
            Turn::Refused(refusal) => (
                refusal == Refusal::QueueTimeout,
                Reach::Bridge,
                Some(refusal),
            ),
        };
        self.queueing
            .end_wait(self.charges.queues(), has_waited, &self.info, services);
        if refusal.is_none() {
            self.queueing
                .take_slot(self.charges.queues(), &self.info, services);
        }
        match self
            .fill_to_recheck()
            .filter(|_| has_waited && reach == Reach::Bridge)
        {
            Some(fill) => {
                fill::peek(fill, self.id, LARGE_ANSWER as u32, &self.info, services);
                State::Rechecking(refusal)
            }
            None => self.end_queueing(refusal, reach, services),
        }
    }

    fn fill_to_recheck(&self) -> Option<&Fill> {
        self.fill
            .as_deref()
            .filter(|fill| !fill.is_refetch && self.client().is_some())
    }

    /// `None` unless the request has been answered.
    fn peeked(&mut self, response: Response, services: &mut Services) -> Option<State> {
        let fill = self.fill.as_deref_mut()?;
        match fill::peeked(fill, response, &self.info, services) {
            Peeked::Fresh(answer) => {
                return Some(self.resolve(
                    Resolution::Answer(answer, Outcome::Hit(Tier::Redis)),
                    Closing::Used(0),
                    services,
                ));
            }
            Peeked::Large(size) => fill::peek(fill, self.id, size, &self.info, services),
            Peeked::Nothing => {}
        }
        None
    }

    fn rechecked(
        &mut self,
        refusal: Option<Refusal>,
        response: Response,
        services: &mut Services,
    ) -> State {
        let asks_again = matches!(&response.result, Some(CommandResult::Looked(looked)) if looked.unfetched_bytes > 0);
        match self.peeked(response, services) {
            Some(answered) => answered,
            None if asks_again => State::Rechecking(refusal),
            None => self.end_queueing(refusal, Reach::Bridge, services),
        }
    }

    fn end_queueing(
        &mut self,
        refusal: Option<Refusal>,
        reach: Reach,
        services: &mut Services,
    ) -> State {
        match refusal {
            Some(refusal) => self.call_off(
                Resolution::Unqueued(refusal, self.queueing.place(self.charges.queues())),
                services,
            ),
            None if self.is_suspended(services) => self.call_off(Resolution::Suspended, services),
            None => self.queue(reach, services),
        }
    }

    /// In an outage, the route's own refusal comes first.
    fn refuse(&mut self, refusal: Resolution, reach: Reach, services: &mut Services) -> State {
        let of_outage = self
            .outage_refusal(reach, services)
            .map(Resolution::Unavailable);
        self.call_off(of_outage.unwrap_or(refusal), services)
    }

    fn give_back(&mut self, response: &Response, services: &mut Services) -> State {
        let mode = self.info.route.outage.mode;
        _ = services
            .limits
            .pay(&mut self.charges, response, mode, services.now);
        self.drop_out(Closing::Used(0), services)
    }

    fn send(&mut self, reach: Reach, services: &mut Services) -> State {
        if let Some(refusal) = self.outage_refusal(reach, services) {
            return self.call_off(Resolution::Unavailable(refusal), services);
        }
        if self.fill.as_ref().is_some_and(|fill| fill.born.is_none()) {
            self.outcome = Outcome::Bypass(Bypass::Outage);
        }
        match self
            .fill
            .as_deref()
            .filter(|fill| fill.flight.is_some() && fill.born.is_some())
        {
            Some(fill)
                if self.info.live.is_some()
                    && self.client().is_some()
                    && reach == Reach::Bridge =>
            {
                let open = OpenStream {
                    key: Bytes::copy_from_slice(&fill.key),
                    tenant: self.info.tenant.to_string(),
                };
                services.link.ask(
                    Command::OpenStream(open),
                    &self.info.tenant,
                    Addressee::Call(self.id),
                );
                State::Opening
            }
            _ => self.dispatch(services),
        }
    }

    /// Without a stream, the request goes to the backend itself.
    fn opened(&mut self, response: Response, services: &mut Services) -> State {
        let born = self.fill.as_ref().and_then(|fill| fill.born);
        if let (Some(CommandResult::Stream(stream)), Some(request), Some(born)) =
            (response.result, self.client(), born)
            && !stream.token.is_empty()
        {
            self.live = Live::start(self.id, request, stream.token, born, &self.info, services)
                .map(Box::new);
        }
        self.dispatch(services)
    }

    fn dispatch(&mut self, services: &mut Services) -> State {
        services.capacity.call_opened(&self.info.route);
        match self.sender {
            Sender::Client(_) if self.live.is_some() => {}
            Sender::Client(request) => {
                let decision = self
                    .edited_body
                    .take()
                    .map_or(Decision::Forward, Decision::ForwardEdited);
                services.tell_request(request, RequestEvent::Decided(decision))
            }
            Sender::Detached(_) => services.output.callouts.extend(self.refresh()),
        }
        State::Sent
    }

    fn outage_refusal(&self, reach: Reach, services: &Services) -> Option<Refusal> {
        let (route, outage) = (&self.info.route, &self.info.route.outage);
        match outage.max_in_flight {
            _ if reach == Reach::Bridge && !services.link.is_down() => None,
            _ if outage.mode == OutageMode::Deny || self.client().is_none() => {
                Some(Refusal::Outage)
            }
            Some(most) if services.capacity.open_calls(route) >= most.get() => {
                Some(Refusal::MaxInFlight)
            }
            _ => None,
        }
    }

    fn refresh(&self) -> Option<Callout> {
        let saved = self.info.saved.as_ref()?;
        Some(Callout {
            id: CalloutId::Refresh(self.id),
            cluster: self.info.cache()?.refresh_cluster.as_deref()?.to_owned(),
            headers: saved.headers.clone(),
            body: saved.body.clone(),
            timeout: REFRESH_TIMEOUT,
        })
    }

    fn call_off(&mut self, refusal: Resolution, services: &mut Services) -> State {
        if self.client().is_none() {
            services
                .report
                .event(&self.info.route, Event::RefreshSkipped);
            return self.drop_out(Closing::Refused, services);
        }
        // With a stale answer at hand, it would only have refreshed that for others.
        match self.servable_stale(services) {
            Some(stale) => self.resolve(
                Resolution::Answer(stale, Outcome::Stale(Staleness::WhileRevalidate)),
                Closing::Used(0),
                services,
            ),
            None => self.resolve(refusal, Closing::Refused, services),
        }
    }

    fn servable_stale(&self, services: &Services) -> Option<Vouched> {
        self.stale(services, |answer| {
            answer.is_servable(services.now) && answer.suits(self.info.freshness, services.now)
        })
    }

    fn resolve(
        &mut self,
        resolution: Resolution,
        closing: Closing,
        services: &mut Services,
    ) -> State {
        let state = self.drop_out(closing, services);
        if let Some(request) = self.client() {
            services.tell_request(
                request,
                RequestEvent::CallResolved(resolution, self.charges.take(), self.queueing.waited()),
            );
        }
        state
    }

    /// The call is not made after all.
    fn drop_out(&mut self, closing: Closing, services: &mut Services) -> State {
        services.close_charges(&mut self.charges, closing);
        self.hold
            .close(None, &self.info.tenant, self.began, services);
        self.queueing
            .leave(self.id, self.charges.queues(), None, &self.info, services);
        if let Some(fill) = self.fill.take() {
            fill::end(&fill, Ending::Left, services);
        }
        State::Done
    }

    fn tap_began(
        &mut self,
        headers: &Headers,
        mut watcher: Box<Watcher>,
        services: &mut Services,
    ) -> State {
        let added = self.annotate(headers, &watcher);
        self.live
            .iter_mut()
            .for_each(|live| live.began(headers, &added, &mut watcher, services));
        self.begin_receiving(watcher, true, services)
    }

    fn tap_went_on(
        &mut self,
        chunk: &[u8],
        ended: bool,
        mut watcher: Box<Watcher>,
        services: &mut Services,
    ) -> State {
        self.live
            .iter_mut()
            .for_each(|live| live.went_on(chunk, ended, &mut watcher, &self.info, services));
        self.receive(watcher, services)
    }

    /// Envoy lacks what live streams need, so the request goes to the backend itself.
    fn untapped(&mut self, services: &mut Services) -> State {
        let Some(live) = self
            .live
            .take_if(|live| services.awaiting_tap.remove(&live.tap).is_some())
        else {
            return State::Sent;
        };
        services.report.no_tap(services.now);
        match self.client().filter(|_| live.has_first_client()) {
            Some(request) => {
                services.tell_request(request, RequestEvent::Decided(Decision::Forward))
            }
            None => return self.begin_receiving(self.info.silence(false), false, services),
        }
        State::Sent
    }

    /// `is_heard` tells the live call something, and says whether anybody may still be listening.
    fn while_heard(
        &mut self,
        state: State,
        services: &mut Services,
        is_heard: impl FnOnce(&mut Live, &mut Services) -> bool,
    ) -> State {
        match (
            self.live
                .as_mut()
                .is_none_or(|live| is_heard(live, services)),
            state,
        ) {
            (_, State::Flushing) => self.flush(),
            (true, state) => state,
            (false, state) => self.stop(state, Finish::ClientLeft, services),
        }
    }

    fn stop(&mut self, state: State, finish: Finish, services: &mut Services) -> State {
        match state {
            State::Receiving(watcher) => self.cut_off(
                watcher,
                Departure {
                    finish,
                    reached_backend: true,
                },
                services,
            ),
            _ => self.begin_receiving(self.info.silence(true), false, services),
        }
    }

    fn flush(&self) -> State {
        match &self.live {
            Some(live) if !live.is_over() => State::Flushing,
            _ => State::Done,
        }
    }

    fn begin_receiving(
        &mut self,
        mut watcher: Box<Watcher>,
        replaceable: bool,
        services: &mut Services,
    ) -> State {
        let is_replaced = replaceable && watcher.failure() == Some(Failure::Status);
        let stand_in = self.stale(services, |answer| {
            is_replaced && answer.stands_in_for_errors(services.now)
        });
        match (self.client(), stand_in) {
            (Some(request), Some(stale)) => {
                watcher.end(Finish::Complete);
                let resolution = Resolution::StandIn(stale, watcher.status());
                services.tell_request(
                    request,
                    RequestEvent::CallResolved(
                        resolution,
                        self.charges.afresh(0),
                        self.queueing.waited(),
                    ),
                );
            }
            (Some(request), None) => {
                services
                    .report
                    .outcome(request, &self.info.route, self.outcome, services.now)
            }
            (None, _) => {}
        }
        self.receive(watcher, services)
    }

    fn cut_off(
        &mut self,
        mut watcher: Box<Watcher>,
        departure: Departure,
        services: &mut Services,
    ) -> State {
        watcher.end(departure.finish);
        self.receive(watcher, services)
    }

    /// Acts on whatever the response has shown so far.
    fn receive(&mut self, mut watcher: Box<Watcher>, services: &mut Services) -> State {
        self.record_objects(&mut watcher, services);
        // Waiters are let go as soon as it is clear that they will get nothing from this call.
        if let Some(obstacle) = watcher.obstacle()
            && let Some(fill) = self.fill.take()
        {
            fill::spoil(&fill, &self.info, obstacle.clone(), &watcher, services);
        }
        if !watcher.is_over() {
            return State::Receiving(watcher);
        }
        let consumption = self.settle(&watcher, services);
        self.live
            .iter_mut()
            .for_each(|live| live.end(&watcher, &self.info, services));
        if let Some(batch) = self.batch.take() {
            let ended = items::Ended {
                client: self.client(),
                info: &self.info,
                charges: &self.charges,
                consumption,
            };
            if let Some((decision, request)) = ended
                .finish(*batch, &mut watcher, services)
                .zip(self.client())
            {
                services.tell_request(request, RequestEvent::Decided(decision));
            }
        } else if let Some(fill) = self.fill.take() {
            match watcher.take_whole(&self.info.sessions) {
                Ok(whole) => fill::complete(*fill, &self.info, whole, consumption, services),
                Err(obstacle) => fill::spoil(&fill, &self.info, obstacle, &watcher, services),
            }
        }
        if let Some(request) = self.client() {
            services.tell_request(request, RequestEvent::CallEnded);
        }
        self.flush()
    }

    /// Returns what the call is charged.
    fn settle(&mut self, watcher: &Watcher, services: &mut Services) -> Consumption {
        let (route, forecast) = (&self.info.route, self.info.latest_forecast());
        let (closing, charged) = match watcher.cost(forecast).tokens() {
            _ if !route.is_inspected() => (Closing::Used(0), 0),
            Some(tokens) => (Closing::Used(tokens), tokens),
            None => {
                let reserved =
                    (self.charges.reserved_tokens()).unwrap_or(forecast.reservation(u64::MAX));
                (
                    Closing::AtLeast(forecast.prompt),
                    reserved.max(forecast.prompt),
                )
            }
        };
        services.close_charges(&mut self.charges, closing);
        services.report.tokens(
            self.client(),
            route,
            &self.info.tenant,
            Tokens { charged, saved: 0 },
        );
        services.capacity.call_closed(route);
        self.queueing.leave(
            self.id,
            self.charges.queues(),
            Some(charged),
            &self.info,
            services,
        );
        let asked = self.info.model.as_deref().unwrap_or_default();
        let consumption = watcher.consumption(charged.min(MOST_USED), forecast, asked);
        self.account_for(&consumption, services);
        consumption
    }

    fn account_for(&mut self, consumption: &Consumption, services: &mut Services) {
        let (info, tokens) = (&self.info, &consumption.tokens);
        let price = info.price(&services.policy.prices, &consumption.model);
        let used = Used {
            requests: self.client().is_some().into(),
            tokens: tokens.all_input() + tokens.all_output(),
            spend: price.unwrap_or_default().of(tokens),
        };
        let counted = Counted {
            model: &consumption.model,
            asked_model: &consumption.asked_model,
            requests: used.requests,
            used: Some((tokens, used.spend)),
            ..Counted::default()
        };
        services.count(
            &info.route,
            &info.tenant,
            &self.charges,
            counted,
            self.began,
        );
        self.hold
            .close(Some(used), &info.tenant, self.began, services);
        services.accounts.hurry(&info.tenant);
    }

    /// The answer that the call is to replace, if its client may be given that.
    fn stale(
        &self,
        services: &Services,
        will_do: impl Fn(&CachedAnswer) -> bool,
    ) -> Option<Vouched> {
        let answer = self
            .fill
            .as_ref()?
            .stale
            .as_ref()
            .filter(|answer| will_do(answer))?;
        services
            .marks
            .vouch_for(answer, &self.info.tenant, self.info.started)
    }

    fn client(&self) -> Option<RequestId> {
        match self.sender {
            Sender::Client(request) => Some(request),
            Sender::Detached(_) => None,
        }
    }
}
