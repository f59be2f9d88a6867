//! What a bridge's core and its optional parts share.

use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{Digest, Found};
use tokio::time::Instant;

use crate::codec::EntryCodec;
use crate::metrics::Metrics;
use crate::purge::{CompleteRead, Follower, Validity};
use crate::store::{Store, Unavailable};

pub struct BridgeState<S> {
    pub store: S,
    pub metrics: Metrics,
    pub codec: Box<dyn EntryCodec>,
    pub(crate) log: Follower,
}

impl<S: Store> BridgeState<S> {
    pub fn new(store: S, metrics: Metrics, codec: Box<dyn EntryCodec>) -> Self {
        Self {
            store,
            metrics,
            codec,
            log: Follower::default(),
        }
    }

    /// A read of the purge log that is recent enough for a batch that arrived at `arrived`.
    pub fn read_log(
        &self,
        arrived: Instant,
    ) -> impl Future<Output = Result<CompleteRead, Unavailable>> {
        self.log.recent(&self.store, arrived)
    }

    /// A read that may be `age` old, for work that no purge has to stop at once.
    pub async fn read_log_within(&self, age: Duration) -> Result<CompleteRead, Unavailable> {
        let now = Instant::now();
        self.read_log(now.checked_sub(age).unwrap_or(now)).await
    }

    /// An entry that cannot be read is counted, and is a miss.
    pub fn unpack(&self, key: &Digest, packed: &Bytes) -> Option<Entry> {
        let entry = self.codec.unpack(key, packed);
        entry.inspect_err(|why| self.metrics.unreadable(*why)).ok()
    }

    /// By a soft purge too.
    pub fn is_purged(&self, key: &[u8], entry: &Entry, read: &CompleteRead) -> bool {
        self.log.judge(key, entry, read) != Validity::Valid
    }

    /// Not even a stale answer may come of it.
    pub fn is_void(&self, key: &[u8], entry: &Entry, read: &CompleteRead) -> bool {
        matches!(
            self.log.judge(key, entry, read),
            Validity::Void | Validity::Outdated { stale_since: None }
        )
    }

    /// The entry's answer, fresh or stale, unless a purge or its age forbids serving it.
    pub fn servable(
        &self,
        key: &[u8],
        entry: Entry,
        read: &CompleteRead,
        ttl_ms: u64,
    ) -> Option<Found> {
        let age_ms = read.now_ms().saturating_sub(entry.stored_ms);
        let stale_since = match self.log.judge(key, &entry, read) {
            Validity::Valid => None,
            Validity::StaleSince(since) => Some(since),
            Validity::Void => return None,
            Validity::Outdated { stale_since } => {
                self.metrics.version_mismatches.inc();
                Some(stale_since?)
            }
        };
        let mut lifetimes = entry.lifetimes;
        lifetimes.fresh_ms = lifetimes.fresh_ms.min(ttl_ms);
        if let Some(since) = stale_since {
            let fresh_for = since.saturating_sub(entry.stored_ms).min(age_ms);
            lifetimes.fresh_ms = lifetimes.fresh_ms.min(fresh_for);
        }
        (age_ms < lifetimes.total_ms()).then_some(Found {
            answer: entry.answer,
            age_ms,
            lifetimes,
        })
    }
}
