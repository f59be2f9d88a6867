//! Keeps the ledger up with the log, and knows how old its last complete read is.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{LogRead, Marks, Position, WINDOW, millis};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::ledger::{Ledger, Validity};
use super::prepared::Purge;
use super::tags::LoggedPurge;
use crate::store::{Appended, LogPage, Store, Unavailable};

/// One read serves all batches that arrive this soon after it. The rest of the window is the workers'.
const READ_REUSE: Duration = Duration::from_millis(50);

/// Added to a purge's wait, for clocks that run at slightly different speeds.
const CLOCK_MARGIN: Duration = Duration::from_millis(2);

const LOG_BYTES: usize = 128 << 20;

/// While the ledger catches up, limits and whatever an earlier read covers are still served.
const BYTES_BETWEEN_YIELDS: usize = 16 << 10;

/// A read of the log that reached its head.
#[derive(Clone, Copy, Debug)]
pub struct CompleteRead {
    pub position: Position,
    sent: Instant,
    answered: Instant,
    store_ms: u64,
}

impl CompleteRead {
    /// The time on the log's clock, which is the only one that all bridges share.
    pub fn now_ms(&self) -> u64 {
        self.store_ms + millis(self.sent.elapsed())
    }

    pub fn reported(&self, arrived: Instant) -> LogRead {
        let micros = |gap: Duration| i64::try_from(gap.as_micros()).unwrap_or(i64::MAX);
        LogRead {
            position: self.position,
            sent_us: micros(self.sent - arrived) - micros(arrived - self.sent),
        }
    }
}

#[derive(Default)]
pub struct Follower {
    state: Mutex<Followed>,
    /// Held across a read, so that a crowd of batches shares one.
    reading: tokio::sync::Mutex<()>,
    longest_lifetime_ms: AtomicU64,
}

#[derive(Default)]
struct Followed {
    ledger: Ledger,
    read: Option<CompleteRead>,
}

impl Follower {
    /// A read that is recent enough for a batch that arrived at `arrived`.
    pub async fn recent(
        &self,
        store: &impl Store,
        arrived: Instant,
    ) -> Result<CompleteRead, Unavailable> {
        self.read_until(store, |read| read.sent + READ_REUSE >= arrived)
            .await
    }

    /// The same, and at or past `born`, which another bridge may have reported.
    pub async fn reaching(
        &self,
        store: &impl Store,
        arrived: Instant,
        born: Position,
    ) -> Result<CompleteRead, Unavailable> {
        self.read_until(store, |read| {
            let Position { epoch, sequence } = read.position;
            let reached = epoch == born.epoch && sequence >= born.sequence;
            read.sent >= arrived || (reached && read.sent + READ_REUSE >= arrived)
        })
        .await
    }

    async fn read_until(
        &self,
        store: &impl Store,
        will_do: impl Fn(&CompleteRead) -> bool,
    ) -> Result<CompleteRead, Unavailable> {
        let last_read = || self.state.lock().read.filter(&will_do);
        if let Some(read) = last_read() {
            return Ok(read);
        }
        let _turn = self.reading.lock().await;
        loop {
            if let Some(read) = last_read() {
                return Ok(read);
            }
            let after = self.state.lock().ledger.position();
            let sent = Instant::now();
            let page = store.read_log(after, self.longest_lifetime()).await?;
            self.apply(&page).await;
            let mut state = self.state.lock();
            state.read = (state.ledger.position() == page.head).then_some(CompleteRead {
                position: page.head,
                sent,
                answered: Instant::now(),
                store_ms: page.now_ms,
            });
        }
    }

    /// It may be dropped half way. The next read then goes on from the last record that was added.
    async fn apply(&self, page: &LogPage) {
        {
            let mut state = self.state.lock();
            state
                .read
                .take_if(|read| read.position.epoch != page.head.epoch);
            state.ledger.turn_to(page);
        }
        let mut bytes = 0;
        for record in &page.records {
            if bytes >= BYTES_BETWEEN_YIELDS {
                bytes = 0;
                yield_now().await;
            }
            self.state.lock().ledger.add(record, page);
            bytes += record.purge.len();
        }
    }

    /// Returns once the purge is in force on every gateway.
    pub async fn purge(&self, store: &impl Store, purge: &Purge) -> Result<Position, Unavailable> {
        let position = self.append(store, &purge.tenant, &purge.record).await?;
        sleep(WINDOW + CLOCK_MARGIN).await;
        Ok(position)
    }

    /// Makes workers look up their local copies of the tenant's answers again.
    pub async fn announce_refetch(
        &self,
        store: &impl Store,
        tenant: &str,
    ) -> Result<Position, Unavailable> {
        self.append(store, tenant, &LoggedPurge::of_refetch(tenant).pack())
            .await
    }

    async fn append(
        &self,
        store: &impl Store,
        tenant: &str,
        purge: &[u8],
    ) -> Result<Position, Unavailable> {
        let appended = Appended {
            tenant,
            purge,
            most_bytes: LOG_BYTES,
        };
        store.append_log(appended, self.longest_lifetime()).await
    }

    /// Changes whenever the ledger hears of a refetch.
    pub fn last_refetch(&self) -> u64 {
        self.state.lock().ledger.last_refetch()
    }

    /// Takes `read` as proof that the ledger is at least that recent.
    pub fn judge(&self, key: &[u8], entry: &Entry, read: &CompleteRead) -> Validity {
        self.state.lock().ledger.judge(key, entry, read.now_ms())
    }

    pub fn marks(&self, since: Position, read: &CompleteRead, arrived: Instant) -> Option<Marks> {
        Some(Marks {
            clock_ms: read.store_ms + millis(read.answered.elapsed()),
            ..self
                .state
                .lock()
                .ledger
                .marks(since, read.reported(arrived))?
        })
    }

    pub fn ledger_size(&self) -> usize {
        self.state.lock().ledger.size()
    }

    /// Has the log keep purges for as long as such an entry can live.
    pub fn note_lifetime(&self, lifetime_ms: u64) {
        self.longest_lifetime_ms
            .fetch_max(lifetime_ms, Ordering::Relaxed);
    }

    fn longest_lifetime(&self) -> Duration {
        Duration::from_millis(self.longest_lifetime_ms.load(Ordering::Relaxed))
    }
}
