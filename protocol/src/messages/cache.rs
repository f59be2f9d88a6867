//! Lookups, stores and leases.

use bytes::Bytes;
use prost::{Enumeration, Message};

use super::{Bucket, Consumption, LogRead, Position};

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
    /// Claims and gives nothing if the `Take` with this id is refused, or is not in the same batch.
    #[prost(uint64, tag = "5")]
    pub if_admitted: u64,
    /// Holds the result while another has the lease. Such a lookup travels alone, and gets no large entry.
    #[prost(bool, tag = "6")]
    pub wait: bool,
    /// The holder's last backend call failed.
    #[prost(bool, tag = "7")]
    pub failed: bool,
    /// Gives up once the key's count of failures reaches this. 0 never does.
    #[prost(uint32, tag = "8")]
    pub give_up_at: u32,
    /// Of a larger entry only the size is told, and nothing is claimed. 0 fetches any.
    #[prost(uint32, tag = "9")]
    pub most_bytes: u32,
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
    /// The size of an entry that is larger than `most_bytes`, or else 0.
    #[prost(uint32, tag = "5")]
    pub unfetched_bytes: u32,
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
    /// Names the rules under which a filter found it fit to store. 0 if that is not known.
    #[prost(fixed64, tag = "5")]
    pub rules: u64,
    #[prost(message, optional, boxed, tag = "6")]
    pub consumption: Option<Box<Consumption>>,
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
    pub comparison: Bytes,
    /// Its request would not take the stored answer, so this one is to replace that on every gateway.
    #[prost(bool, tag = "8")]
    pub is_refetch: bool,
    /// On the log's clock, the backend call began no earlier than this. 0 if that is not known.
    #[prost(uint64, tag = "9")]
    pub began_ms: u64,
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
    /// No documents listed means that it used none, and not that they are unknown.
    #[prost(bool, tag = "7")]
    pub retrieves_nothing: bool,
    /// It is one input's embedding.
    #[prost(bool, tag = "8")]
    pub is_vector: bool,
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
    #[prost(enumeration = "StoreStatus", tag = "2")]
    pub status: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum StoreStatus {
    /// A purge came after the backend call began.
    Purged = 0,
    Stored = 1,
    VersionMismatch = 2,
    /// No purge covers it, but Redis is full.
    NoRoom = 3,
    /// A refetch has stored its answer meanwhile. A filter that does not know this reads it as `Purged`.
    Superseded = 4,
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
