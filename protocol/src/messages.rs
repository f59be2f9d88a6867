//! The messages between a worker and a bridge. A field's tag is never changed or reused.

use bytes::Bytes;
use prost::{Enumeration, Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub struct Batch {
    #[prost(uint32, tag = "1")]
    pub version: u32,
    /// How long the worker waits for the reply.
    #[prost(uint64, tag = "2")]
    pub timeout_ms: u64,
    /// How far the worker knows which tenants were purged.
    #[prost(message, required, tag = "3")]
    pub since: Position,
    #[prost(message, repeated, tag = "4")]
    pub operations: Vec<Operation>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(oneof = "Ask", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11")]
    pub ask: Option<Ask>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Ask {
    /// Asks for nothing but the marks that come with every batch.
    #[prost(message, tag = "2")]
    Sync(()),
    #[prost(message, tag = "3")]
    Take(Take),
    #[prost(message, tag = "4")]
    Settle(Settle),
    #[prost(message, tag = "5")]
    Lookup(Lookup),
    #[prost(message, boxed, tag = "6")]
    Store(Box<Store>),
    #[prost(message, tag = "7")]
    Release(Release),
    #[prost(message, tag = "8")]
    Renew(Renew),
    #[prost(message, tag = "9")]
    Recall(Recall),
    #[prost(message, tag = "10")]
    Report(Report),
    #[prost(message, boxed, tag = "11")]
    Compare(Box<Compare>),
}

#[derive(Clone, PartialEq, Message)]
pub struct Replies {
    /// Absent when the bridge could not read the purge log.
    #[prost(message, optional, tag = "1")]
    pub marks: Option<Marks>,
    /// In the order asked. An operation that Redis could not serve is left out.
    #[prost(message, repeated, tag = "2")]
    pub replies: Vec<Reply>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Reply {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(oneof = "Said", tags = "2, 3, 4, 5, 6, 7")]
    pub said: Option<Said>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Said {
    #[prost(message, tag = "2")]
    Done(()),
    #[prost(message, tag = "3")]
    Taken(Taken),
    #[prost(message, tag = "4")]
    Looked(Looked),
    #[prost(message, tag = "5")]
    Stored(Stored),
    /// A digest of the questions that came before this one.
    #[prost(bytes = "bytes", tag = "6")]
    Recalled(Bytes),
    #[prost(message, tag = "7")]
    Compared(Compared),
}

/// A place in the purge log. Places in different epochs have no order.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Position {
    /// Never 0 in a log, so the default position is in none.
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

/// The read of the purge log that a verdict rests on.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct LogRead {
    #[prost(message, required, tag = "1")]
    pub position: Position,
    /// When the read was sent, counted from the batch's arrival. Negative for an earlier read.
    #[prost(sint64, tag = "2")]
    pub sent_us: i64,
}

/// Which tenants were purged between a batch's `since` and `read`.
#[derive(Clone, PartialEq, Message)]
pub struct Marks {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    /// Up to here any tenant may have been purged, listed or not.
    #[prost(uint64, tag = "2")]
    pub floor: u64,
    #[prost(message, repeated, tag = "3")]
    pub tenants: Vec<TenantMark>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TenantMark {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Bucket {
    /// Names the bucket among its tenant's, or among the shared ones.
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    #[prost(bool, tag = "2")]
    pub all_tenants: bool,
    #[prost(uint64, tag = "3")]
    pub burst: u64,
    /// Tokens added each second. 0 makes it `burst` concurrency slots.
    #[prost(double, tag = "4")]
    pub rate: f64,
}

impl Bucket {
    pub fn is_slots(&self) -> bool {
        self.rate <= 0.0
    }
}

/// Charges every bucket, or none.
#[derive(Clone, PartialEq, Message)]
pub struct Take {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, repeated, tag = "2")]
    pub charges: Vec<Charge>,
    /// Whose concurrency slots these are.
    #[prost(fixed64, tag = "3")]
    pub holder: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Charge {
    #[prost(message, required, tag = "1")]
    pub bucket: Bucket,
    /// 0 only reads the level, and is never refused.
    #[prost(uint64, tag = "2")]
    pub cost: u64,
    /// An allowance to draw as well, if the bucket is deep.
    #[prost(uint64, tag = "3")]
    pub ahead: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Taken {
    /// One for each charge.
    #[prost(message, repeated, tag = "1")]
    pub levels: Vec<Level>,
}

impl Taken {
    pub fn admitted(&self) -> bool {
        self.levels.iter().all(|level| !level.short)
    }
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Level {
    /// What is left. Negative is debt.
    #[prost(double, tag = "1")]
    pub tokens: f64,
    /// This bucket refused.
    #[prost(bool, tag = "2")]
    pub short: bool,
    /// Names the charge in a later refund.
    #[prost(uint64, tag = "3")]
    pub stamp: u64,
    #[prost(uint64, tag = "4")]
    pub drawn_ahead: u64,
    /// The fleet's recent use, from which a worker knows its share in an outage.
    #[prost(double, tag = "5")]
    pub recent: f64,
}

/// Corrects earlier charges and frees concurrency slots.
#[derive(Clone, PartialEq, Message)]
pub struct Settle {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, repeated, tag = "2")]
    pub corrections: Vec<Correction>,
    #[prost(fixed64, tag = "3")]
    pub holder: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Correction {
    #[prost(message, required, tag = "1")]
    pub bucket: Bucket,
    /// Negative for a refund.
    #[prost(sint64, tag = "2")]
    pub further: i64,
    #[prost(uint64, tag = "3")]
    pub stamp: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Lookup {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// Claims the fill lease under this token unless a fresh answer is found. 0 only looks.
    #[prost(fixed64, tag = "2")]
    pub token: u64,
    /// Today's `ttl`, which also binds answers stored under a longer one.
    #[prost(uint64, tag = "3")]
    pub ttl_ms: u64,
    /// Claims the lease also for an answer that goes stale within this time.
    #[prost(uint64, tag = "4")]
    pub ahead_ms: u64,
    /// Claims nothing if the `Take` with this id, in the same batch, is refused.
    #[prost(uint64, tag = "5")]
    pub if_admitted: u64,
    /// Holds the reply while another has the lease. Such a lookup travels alone.
    #[prost(bool, tag = "6")]
    pub wait: bool,
    /// The holder's last backend call failed.
    #[prost(bool, tag = "7")]
    pub failed: bool,
    /// Gives up once the key's count of failures reaches this. 0 never does.
    #[prost(uint32, tag = "8")]
    pub give_up_at: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Looked {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    #[prost(message, optional, tag = "2")]
    pub found: Option<Found>,
    #[prost(enumeration = "Lease", tag = "3")]
    pub lease: i32,
    #[prost(uint32, tag = "4")]
    pub failures: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Lease {
    NotClaimed = 0,
    Won = 1,
    Taken = 2,
    /// The last answer could not be stored, so waiting would gain nothing.
    Pass = 3,
    /// The count of failures reached `give_up_at`.
    Failing = 4,
}

#[derive(Clone, PartialEq, Message)]
pub struct Found {
    #[prost(message, required, tag = "1")]
    pub answer: Answer,
    #[prost(uint64, tag = "2")]
    pub age_ms: u64,
    /// A soft purge shortens `fresh_ms`.
    #[prost(message, required, tag = "3")]
    pub lifetimes: Lifetimes,
}

/// What a hit replays.
#[derive(Clone, PartialEq, Message)]
pub struct Answer {
    #[prost(message, repeated, tag = "1")]
    pub headers: Vec<Header>,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
    /// What the answer cost, and so what each hit saves.
    #[prost(uint64, tag = "3")]
    pub llm_tokens: u64,
    /// How long the backend took, and so how early a refresh must begin.
    #[prost(uint64, tag = "4")]
    pub fill_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// Both stale lifetimes begin when the fresh one ends.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lifetimes {
    #[prost(uint64, tag = "1")]
    pub fresh_ms: u64,
    #[prost(uint64, tag = "2")]
    pub while_revalidate_ms: u64,
    #[prost(uint64, tag = "3")]
    pub if_error_ms: u64,
}

impl Lifetimes {
    pub fn total_ms(&self) -> u64 {
        let stale = self.while_revalidate_ms.max(self.if_error_ms);
        self.fresh_ms.saturating_add(stale)
    }
}

/// Stores an answer unless a purge covers it, and ends the lease.
#[derive(Clone, PartialEq, Message)]
pub struct Store {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// 0 for a fill that held no lease.
    #[prost(fixed64, tag = "2")]
    pub token: u64,
    /// The position known before the backend call began.
    #[prost(message, required, tag = "3")]
    pub born: Position,
    #[prost(message, required, tag = "4")]
    pub origin: Origin,
    #[prost(message, required, tag = "5")]
    pub lifetimes: Lifetimes,
    #[prost(message, required, tag = "6")]
    pub answer: Answer,
    /// From `Compared`, if the question was compared.
    #[prost(bytes = "bytes", tag = "7")]
    pub ticket: Bytes,
}

/// Everything that a purge can name an answer by. Only digests of it reach Redis, the tenant aside.
#[derive(Clone, PartialEq, Message)]
pub struct Origin {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, repeated, tag = "2")]
    pub callers: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub namespaces: Vec<String>,
    #[prost(message, repeated, tag = "4")]
    pub documents: Vec<Document>,
    /// The answer may have used documents that are not listed.
    #[prost(bool, tag = "5")]
    pub unlisted_documents: bool,
    #[prost(string, optional, tag = "6")]
    pub index_version: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Document {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(sint64, optional, tag = "2")]
    pub version: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Stored {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    #[prost(enumeration = "Kept", tag = "2")]
    pub kept: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Kept {
    /// A purge came after the backend call began.
    Purged = 0,
    Yes = 1,
    VersionMismatch = 2,
    /// No purge covers it, but Redis is full.
    NoRoom = 3,
}

/// Ends a lease with nothing stored.
#[derive(Clone, PartialEq, Message)]
pub struct Release {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(fixed64, tag = "2")]
    pub token: u64,
    #[prost(enumeration = "Ending", tag = "3")]
    pub ending: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Ending {
    /// The next waiter may fill.
    Left = 0,
    /// The same, and it counts as a backend failure.
    Failed = 1,
    Unstorable = 2,
    /// Unstorable, and the backend no longer allows the stale answer either.
    Denied = 3,
}

/// Extends a lease, concurrency slots or both.
#[derive(Clone, PartialEq, Message)]
pub struct Renew {
    /// Empty when there is no lease to extend.
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    /// The lease's token, or the slots' holder.
    #[prost(fixed64, tag = "2")]
    pub token: u64,
    #[prost(string, tag = "3")]
    pub tenant: String,
    #[prost(message, repeated, tag = "4")]
    pub slots: Vec<Bucket>,
}

/// Adds a question to a conversation and asks what came before it.
#[derive(Clone, PartialEq, Message)]
pub struct Recall {
    #[prost(bytes = "bytes", tag = "1")]
    pub conversation: Bytes,
    /// A digest.
    #[prost(bytes = "bytes", tag = "2")]
    pub question: Bytes,
    #[prost(uint32, tag = "3")]
    pub window: u32,
    #[prost(uint64, tag = "4")]
    pub keep_ms: u64,
    /// Names the record if it is new, so that a lost record is not taken for an earlier one.
    #[prost(fixed64, tag = "5")]
    pub nonce: u64,
}

/// What only the worker sees.
#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(fixed64, tag = "1")]
    pub worker: u64,
    #[prost(message, repeated, tag = "2")]
    pub usage: Vec<Usage>,
    #[prost(message, repeated, tag = "3")]
    pub hot: Vec<HotKey>,
}

/// LLM tokens since the last report.
#[derive(Clone, PartialEq, Message)]
pub struct Usage {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub charged: u64,
    #[prost(uint64, tag = "3")]
    pub saved: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct HotKey {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub route: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub key: Bytes,
    #[prost(uint64, tag = "4")]
    pub hits: u64,
}

/// Asks for the answer to a similar question. It travels alone, since it waits for an embedding.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub route: String,
    /// A digest of the key without the question.
    #[prost(bytes = "bytes", tag = "3")]
    pub partition: Bytes,
    #[prost(string, tag = "4")]
    pub question: String,
    #[prost(double, tag = "5")]
    pub max_mismatch: f64,
    #[prost(uint64, tag = "6")]
    pub ttl_ms: u64,
    /// A digest of the route's answer-affecting policy. Evidence under another does not count.
    #[prost(bytes = "bytes", tag = "7")]
    pub policy: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Compared {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    #[prost(message, optional, tag = "2")]
    pub found: Option<Found>,
    /// On a miss, what the bridge needs to learn from the answer. The worker only hands it back.
    #[prost(bytes = "bytes", tag = "3")]
    pub ticket: Bytes,
}
