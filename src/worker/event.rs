//! All that the three machines say to each other. They know each other only by id.
//!
//! A message is delivered before the host's callback returns. The bridge's response always comes later.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Digest, Ending, Position, Published, Store};

use super::backends::{ITINERARY_HEADER, Itinerary};
use super::budgets::OverBudget;
use super::cache::{CachedAnswer, Gap, Vouched};
use super::effect::{Decision, RequestId};
use super::embeddings::EmbeddingBatch;
use super::info::{RequestInfo, SavedRequest};
use super::limits::{Charges, OverLimit};
use super::link::Completion;
use super::queue::{QueueName, Ruling};
use super::response::{CommandId, Response};
use crate::answer::{Finish, Watcher};
use crate::denial::Denial;
use crate::headers::Headers;
use crate::items::Vectors;
use crate::outcome::{Outcome, Overload, Refusal};
use crate::policy::{Backend, Route};
use crate::pool::Loan;
use crate::time::Time;

/// Also the token of the flight's lease.
pub type FlightId = u64;
pub type CallId = u64;

pub enum Message {
    Request(RequestId, RequestEvent),
    NewFlight(FlightId, Digest, Rc<RequestInfo>),
    Flight(FlightId, FlightEvent),
    NewCall(Box<Order>),
    Call(CallId, CallEvent),
}

/// Who gets the bridge's response to a command. A machine takes it only if it still awaits that very command.
pub enum Addressee {
    Request(RequestId),
    Flight(FlightId),
    Peek(FlightId),
    Follow(FlightId),
    Admission(CallId),
    OpenStream(CallId),
    Gap(Gap),
    Account(Rc<str>),
    Settings,
    /// With the position that was asked about.
    Keys(Position),
    Announcer,
    Queue(QueueName),
    Grants,
    Items(StoredItems),
}

/// A page of vectors on its way to the cache. They count as their tenant's until it has arrived.
pub struct StoredItems {
    pub route: Rc<Route>,
    pub _vectors: Rc<Vectors>,
}

pub enum RequestEvent {
    Arrived,
    /// The tenants' settings are as current as they can be made.
    Learnt(Reach),
    Bridge(Response),
    /// Its command could not be served in time, though there is no outage.
    Shed,
    /// The flight that it asked to join cannot vouch for it.
    NotTaken(Waiter),
    /// Its flight has an answer for it, or has given up.
    Resolved(Resolution, Reach),
    /// Its flight sends it to the backend.
    SentOn(Outcome, Box<Fill>, Reach),
    /// Its call tells the host what to do with its stream.
    Decided(Decision),
    /// Its call is not made after all, or its response is replaced. It may have waited so long for a slot.
    CallResolved(Resolution, Charges, Option<Duration>),
    CallEnded,
    ClientLeft(Departure),
}

pub enum FlightEvent {
    Join(Waiter),
    /// A request, and when it joined.
    Leave(RequestId, Time),
    /// Look the key up, if the take with this id admits the request that is about to join.
    LookAfterTake(u64),
    /// The key is hot, and goes stale within so long.
    RefreshDue(Duration),
    Bridge(Response),
    Shed,
    Peeked(Response),
    /// The bridge has said whether the fill has a stream to follow.
    Followed(Response),
    WaitTimedOut,
    /// The fill has nothing to store.
    FillEnded(Ending),
    Filled(Box<Filled>),
}

pub enum CallEvent {
    Begin,
    Admission(AdmissionEvent),
    /// Envoy holds more of its tenant's bodies than that tenant's share.
    NoRoomForBody,
    /// `replaceable` if the client has seen nothing of it yet.
    ResponseBegan {
        watcher: Box<Watcher>,
        replaceable: bool,
    },
    /// The watcher has been fed.
    ResponseWentOn,
    Live(LiveEvent),
    ClientLeft(Departure),
    /// The gateway is about to be stopped.
    Stop,
}

#[cfg_attr(
    target_pointer_width = "64",
    expect(clippy::large_enum_variant, reason = "nearly all are replies")
)]
pub enum AdmissionEvent {
    Reply(CommandId, Completion),
    Ruling(Ruling),
    PauseEnded,
}

pub enum LiveEvent {
    /// The relay has opened a stream for the answer, or could not.
    Opened(Response),
    /// With the headers that ragweir adds.
    TapBegan {
        headers: Headers,
        added: Headers,
        watcher: Box<Watcher>,
    },
    TapWentOn {
        chunk: Bytes,
        ended: bool,
    },
    TapClosed,
    /// Its callout has ended, and the tap never saw it.
    Untapped,
    /// `None` if the relay was not reached.
    Published(Option<Published>),
}

/// Whether the bridge has failed a request once, and is not waited for again.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Bridge,
    Outage,
}

impl Reach {
    pub fn after(response: &Response) -> Self {
        match response.result {
            Some(_) => Self::Bridge,
            None => Self::Outage,
        }
    }
}

/// How a request ends without a response of its own from the backend.
pub enum Resolution {
    Answer(Vouched, Outcome),
    /// A stale answer, in place of a response with this status.
    StandIn(Vouched, u16),
    /// The head of a live stream, and the token with which the relay gives the rest.
    Follow(Vouched, String),
    OverLimit(OverLimit),
    OverBudget(OverBudget),
    Denied(Denial),
    /// With the index of that limit among the route's.
    Unqueued(Refusal, usize),
    Unavailable(Refusal),
    Overloaded(Overload),
    Fallback,
}

impl Resolution {
    /// Whether only the call cannot be had, so that a stale answer would still do.
    pub fn is_for_want_of_means(&self) -> bool {
        match self {
            Self::Denied(denial) => matches!(
                denial.kind().1,
                Refusal::ModelNotPriced | Refusal::MaxTokensOverBudget
            ),
            other => !matches!(other, Self::Answer(..)),
        }
    }

    /// The index, among its route's, of the limit that refuses the request.
    pub fn limit(&self) -> Option<usize> {
        match self {
            Self::OverLimit(over) => Some(over.index),
            Self::OverBudget(over) => Some(over.index),
            Self::Unqueued(_, index) => Some(*index),
            _ => None,
        }
    }
}

/// How a client's stream ended before its response did.
#[derive(Clone, Copy)]
pub struct Departure {
    pub finish: Finish,
    pub reached_backend: bool,
}

impl Departure {
    pub const CUT: Self = Self {
        finish: Finish::Cut,
        reached_backend: true,
    };

    pub fn of_client(reached_backend: bool) -> Self {
        Self {
            finish: Finish::ClientLeft,
            reached_backend,
        }
    }
}

/// A request, as its flight knows it.
pub struct Waiter {
    pub request: RequestId,
    pub info: Rc<RequestInfo>,
    pub key: Digest,
    /// A digest of the conversation's earlier questions.
    pub history: Option<Bytes>,
    pub reach: Reach,
    pub is_short_of_tokens: bool,
}

/// What a backend call is made from, and what its admission and its delivery have in common.
pub struct Order {
    pub id: CallId,
    pub sender: Sender,
    pub info: Rc<RequestInfo>,
    pub charges: Charges,
    pub reach: Reach,
    /// The call counts in this day and period.
    pub began: Time,
    /// What the request counts as, if the call is made.
    pub outcome: Outcome,
    /// Taken once it is clear what becomes of the answer.
    pub fill: Option<Box<Fill>>,
    pub batch: Option<Box<EmbeddingBatch>>,
    /// `None` if each queue granted it a slot at once.
    pub time_in_queue: Option<Duration>,
    /// The backend that has the objects which it names.
    pub pinned_to: Option<Rc<Backend>>,
    /// Once it is sent, if its backends have names.
    pub itinerary: Option<Itinerary>,
}

impl Order {
    /// For a request that the worker sends itself.
    pub fn headers_to_send(&self, saved: &SavedRequest) -> Headers {
        let mut headers = saved.headers.clone();
        if let Some(names) = self.itinerary.as_ref().and_then(Itinerary::header_value) {
            headers.push(ITINERARY_HEADER, names);
        }
        headers
    }

    pub fn client(&self) -> Option<RequestId> {
        match self.sender {
            Sender::Client(request) => Some(request),
            Sender::Detached(_) => None,
        }
    }
}

pub enum Sender {
    Client(RequestId),
    /// The worker itself, which has taken room for one more refresh.
    Detached(#[expect(dead_code, reason = "it returns when the call is dropped")] Loan),
}

/// Why a call's answer is wanted for the cache.
pub struct Fill {
    pub key: Digest,
    /// The purge log's position before the call began. `None` in an outage, when nothing is stored.
    pub born: Option<Position>,
    pub began: Time,
    pub stale: Option<CachedAnswer>,
    /// `None` for a call that nobody waits for.
    pub flight: Option<FlightId>,
    /// Its request would not take the stored answer.
    pub is_refetch: bool,
    /// What the bridge needs to learn from the answer to a question that it compared.
    pub comparison: Bytes,
}

impl Fill {
    pub fn began_in_outage(&self) -> bool {
        self.born.is_none()
    }
}

/// A whole answer, on its way to the cache.
pub struct Filled {
    pub answer: CachedAnswer,
    /// `None` in an outage.
    pub store: Option<Box<Store>>,
    pub loan: Loan,
}
