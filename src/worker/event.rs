//! All that the three machines say to each other. They know each other only by id.
//!
//! A message is delivered before the host's callback returns. The bridge's response always comes later.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Digest, Ending, Position, Published, Store};

use super::batch::Batch;
use super::cache::{CachedAnswer, Vouched};
use super::conversations::Gap;
use super::effect::{Decision, RequestId};
use super::info::RequestInfo;
use super::limits::{Charges, OverBudget, OverLimit};
use super::queue::{QueueName, Turn};
use super::response::Response;
use crate::answer::{Finish, Watcher};
use crate::budget::Loan;
use crate::denial::Denial;
use crate::headers::Headers;
use crate::items::Vectors;
use crate::outcome::{Outcome, Overload, Refusal};
use crate::policy::Route;
use crate::time::Time;

/// Also the token of the flight's lease.
pub type FlightId = u64;
pub type CallId = u64;

pub enum Message {
    Request(RequestId, RequestEvent),
    NewFlight(FlightId, Digest, Rc<RequestInfo>),
    Flight(FlightId, FlightEvent),
    NewCall(CallId, Box<Order>),
    Call(CallId, CallEvent),
}

/// Who gets the bridge's response to a command.
pub enum Addressee {
    Request(RequestId),
    Flight(FlightId),
    Peek(FlightId),
    Follow(FlightId),
    Call(CallId),
    Gap(Gap),
    Account(Rc<str>),
    Settings,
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
    Begin(Reach),
    Turn(Turn),
    /// Its pause for an object's record is over.
    AskAgain,
    /// Envoy holds more of its tenant's bodies than that tenant's share.
    NoRoomForBody,
    Bridge(Response),
    Shed,
    /// `replaceable` if the client has seen nothing of it yet.
    ResponseBegan {
        watcher: Box<Watcher>,
        replaceable: bool,
    },
    /// The watcher has been fed.
    ResponseWentOn,
    /// These five are for a live call.
    TapBegan(Headers, Box<Watcher>),
    TapWentOn {
        chunk: Bytes,
        ended: bool,
    },
    TapClosed,
    /// Its callout has ended, and the tap never saw it.
    Untapped,
    /// `None` if the relay was not reached.
    Published(Option<Published>),
    ClientLeft(Departure),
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
    Unpriced,
    Suspended,
    /// With the place of that limit among the route's.
    Unqueued(Refusal, usize),
    Unavailable(Refusal),
    Overloaded(Overload),
    Fallback,
}

/// How a client's stream ended before its response did.
#[derive(Clone, Copy)]
pub struct Departure {
    pub finish: Finish,
    pub reached_backend: bool,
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

/// What a backend call is made from.
pub struct Order {
    pub sender: Sender,
    pub info: Rc<RequestInfo>,
    pub charges: Charges,
    /// What the request counts as, if the call is made.
    pub outcome: Outcome,
    pub fill: Option<Box<Fill>>,
    /// With the body that the backend gets in place of the client's, if any.
    pub batch: Option<(Box<Batch>, Option<Bytes>)>,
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

/// A whole answer, on its way to the cache.
pub struct Filled {
    pub answer: CachedAnswer,
    /// `None` in an outage.
    pub store: Option<Box<Store>>,
    pub loan: Loan,
}
