//! What a bridge needs of Redis. Each method is one atomic step there.

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Bucket, Charge, Correction, Digest, Ending, Lease, Level, Position, Recall, TenantMark,
};
use tokio::sync::broadcast;
use tokio::time::timeout;

/// The store did not answer. The step may have run all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unavailable;

/// Work that takes longer than `limit` counts as [`Unavailable`].
pub async fn within<T, E: From<Unavailable>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    timeout(limit, work).await.map_err(|_| Unavailable)?
}

/// A key of the wrong length leaves its operation unanswered.
pub fn digest(bytes: &[u8]) -> Result<&Digest, Unavailable> {
    bytes.try_into().map_err(|_| Unavailable)
}

/// A step in the store.
pub trait StoreStep<T>: Future<Output = Result<T, Unavailable>> + Send {}
impl<T, F: Future<Output = Result<T, Unavailable>> + Send> StoreStep<T> for F {}

pub trait Store: Send + Sync + 'static {
    /// Reads the purges after `after`, or from the start if that is in another epoch. Purges are
    /// kept for `longest` or more.
    fn read_log(&self, after: Position, longest: Duration) -> impl StoreStep<LogPage>;
    fn append_log(&self, purge: Appended<'_>, longest: Duration) -> impl StoreStep<Position>;

    /// Succeeds if each Redis has just answered something, or answers now.
    fn ping(&self) -> impl StoreStep<()>;

    fn get(&self, key: &Digest) -> impl StoreStep<Option<Bytes>>;
    fn get_at_most(&self, key: &Digest, bytes: usize) -> impl StoreStep<Fetch>;
    fn claim(&self, key: &Digest, claim: Claim<'_>) -> impl StoreStep<Claimed>;
    /// Says whether the token still holds the lease.
    fn renew_lease(&self, key: &Digest, token: u64) -> impl StoreStep<bool>;
    fn finish(&self, key: &Digest, token: u64, how: FillEnd<'_>) -> impl StoreStep<FillEnded>;
    /// Keys whose lease has ended while somebody waited. It may skip some.
    fn endings(&self) -> broadcast::Receiver<Digest>;

    /// Charges all of one owner's buckets, or none.
    fn take(&self, owner: Owner<'_>, charges: &[&Charge]) -> impl StoreStep<Vec<Level>>;
    fn settle(&self, owner: Owner<'_>, corrections: &[&Correction]) -> impl StoreStep<()>;
    fn renew_slots(&self, owner: Owner<'_>, slots: &[&Bucket]) -> impl StoreStep<()>;

    /// Returns bytes that are equal only for the same conversation and the same earlier questions.
    fn recall(&self, recall: &Recall) -> impl StoreStep<Bytes>;

    /// Replaces a worker's list of hot keys, which lasts for `lifetime`.
    fn put_hot(&self, worker: u64, list: &[u8], lifetime: Duration) -> impl StoreStep<()>;
    fn hot(&self) -> impl StoreStep<Vec<Bytes>>;
}

#[derive(Clone, Copy, Debug)]
pub struct Appended<'a> {
    pub tenant: &'a str,
    pub purge: &'a [u8],
    /// Of the whole log. A tenant that holds more than is left free has its oldest purges folded.
    pub most_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogPage {
    pub head: Position,
    /// Purges up to this sequence are gone.
    pub trimmed: u64,
    /// A purge that is missing after this sequence is covered by one of the `folds`.
    pub folded_after: u64,
    /// Each stands for a purge of all of a tenant's answers. Those already read past are left out.
    pub folds: Vec<TenantMark>,
    pub now_ms: u64,
    /// In order. They may end before `head`, and then another page follows.
    pub records: Vec<LogRecord>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogRecord {
    pub sequence: u64,
    pub at_ms: u64,
    pub purge: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fetch {
    Whole(Option<Bytes>),
    /// The entry has this many bytes, or fewer if Redis would not say.
    TooLarge(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub token: u64,
    /// The head of the entry that led to the claim, empty for none.
    pub seen: &'a [u8],
    pub failed: bool,
    pub give_up_at: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claimed {
    /// The entry is no longer the one seen.
    Changed,
    Decided {
        lease: Lease,
        failures: u32,
        /// Of another's lease.
        expires_in: Duration,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum FillEnd<'a> {
    Store {
        entry: &'a [u8],
        lifetime: Duration,
        call: CallTimes,
    },
    Release(Ending),
}

/// For so long after a refetch, no call that was under way beside it replaces its answer.
pub const REFETCH_MEMORY: Duration = Duration::from_secs(3600);

/// When an answer's backend call ran, on the log's clock. A refetch's answer gives way only to a
/// refetch that began later, or to another call that began after it was stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallTimes {
    pub began_ms: u64,
    pub ended_ms: u64,
    pub is_refetch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillEnded {
    pub stored: bool,
    pub held_lease: bool,
    /// It gave way to the answer of a refetch.
    pub superseded: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Owner<'a> {
    /// `None` for the buckets that all tenants share.
    pub tenant: Option<&'a str>,
    /// Who holds the concurrency slots.
    pub holder: u64,
}
