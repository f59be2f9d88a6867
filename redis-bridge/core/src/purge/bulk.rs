//! Prepares large purges one at a time, off the threads that serve batches. Tenants take turns.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use super::prepared::Purge;
use super::request::{PurgeError, tenant_of};

/// A body up to this size holds a few hundred ids at most, and waits for nothing.
const LARGEST_SMALL: usize = 2 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const MOST_WAITING: usize = 256;
const MOST_WAITING_PER_TENANT: usize = 32;
/// Every bridge must take in each record before its next lookup, so they enter the log no faster.
const LOG_BYTES_PER_SECOND: f64 = (4 << 20) as f64;

/// The purge got no turn, and nothing was purged.
#[derive(Debug, PartialEq)]
pub struct Busy;

pub struct BulkPurges {
    room: Semaphore,
    sorting: Arc<Queue<()>>,
    /// Only the first of each tenant's queues for `preparing`.
    tenants: Mutex<HashMap<String, Weak<Queue<()>>>>,
    preparing: Arc<Queue<()>>,
}

impl Default for BulkPurges {
    fn default() -> Self {
        Self {
            room: Semaphore::new(MOST_WAITING),
            sorting: Arc::default(),
            tenants: Mutex::default(),
            preparing: Arc::default(),
        }
    }
}

impl BulkPurges {
    pub async fn prepare(&self, body: Bytes) -> Result<Result<Purge, PurgeError>, Busy> {
        if body.len() <= LARGEST_SMALL {
            return Ok(Purge::parse(&body));
        }
        let deadline = Instant::now() + LONGEST_WAIT;
        let _place = self.room.try_acquire().map_err(|_| Busy)?;
        let (turn, json) = (wait(self.sorting.clone(), deadline).await?, body.clone());
        let (tenant, _) = on_other_thread(turn, move || tenant_of(&json)).await?;

        let _first = wait(self.queue_of(tenant)?, deadline).await?;
        let turn = wait(self.preparing.clone(), deadline).await?;
        let (purge, turn) = on_other_thread(turn, move || Purge::parse(&body)).await?;
        let bytes = purge.as_ref().map_or(0, |purge| purge.record.len());
        tokio::spawn(async move {
            sleep(Duration::from_secs_f64(bytes as f64 / LOG_BYTES_PER_SECOND)).await;
            drop(turn);
        });
        Ok(purge)
    }

    fn queue_of(&self, tenant: String) -> Result<Arc<Queue<()>>, Busy> {
        let mut tenants = self.tenants.lock();
        tenants.retain(|_, queue| queue.strong_count() > 0);
        let known = tenants.entry(tenant).or_default();
        if known.strong_count() >= MOST_WAITING_PER_TENANT {
            return Err(Busy);
        }
        let queue = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&queue);
        Ok(queue)
    }
}

type Turn = OwnedMutexGuard<()>;

async fn wait(queue: Arc<Queue<()>>, deadline: Instant) -> Result<Turn, Busy> {
    let turn = timeout_at(deadline, queue.lock_owned()).await;
    turn.map_err(|_| Busy)
}

/// The work keeps the turn, since it goes on when its client hangs up.
async fn on_other_thread<T: Send + 'static>(
    turn: Turn,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<(T, Turn), Busy> {
    let done = spawn_blocking(move || (work(), turn)).await;
    done.map_err(|_| Busy)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;
    use futures_util::future::{join, join_all};
    use serde_json::json;

    use super::*;

    fn body(tenant: &str, bytes: usize) -> Bytes {
        let purge = json!({"documents": ["a"], "tenant": tenant});
        format!("{:bytes$}", purge.to_string()).into()
    }

    /// The tenants of the purges that were prepared, in order. All of them arrive before the first gets its turn.
    async fn prepared(bulk: &BulkPurges, tenants: &[&str]) -> Vec<String> {
        let done = RefCell::new(Vec::new());
        let prepare = async |tenant| {
            if let Ok(purge) = bulk.prepare(body(tenant, LARGEST_SMALL + 1)).await {
                done.borrow_mut().push(purge.unwrap().tenant);
            }
        };
        let taken = bulk.preparing.lock().await;
        let release = async {
            // A paused clock moves only when every purge waits, however the threads are scheduled.
            sleep(Duration::from_secs(1)).await;
            drop(taken);
        };
        join(join_all(tenants.iter().copied().map(prepare)), release).await;
        done.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_small_purge_needs_no_turn_and_a_large_one_gives_up_on_it() {
        let bulk = BulkPurges::default();
        let _taken = bulk.preparing.lock().await;
        assert!(
            bulk.prepare(body("acme", LARGEST_SMALL))
                .now_or_never()
                .is_some()
        );
        assert_eq!(
            bulk.prepare(body("acme", LARGEST_SMALL + 1)).await.err(),
            Some(Busy)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_tenant_with_a_backlog_loses_its_own_purges_and_delays_another_by_one() {
        let tenants = [vec!["bulky"; 100], vec!["quiet"]].concat();
        let done = prepared(&BulkPurges::default(), &tenants).await;
        assert_eq!(done.len(), MOST_WAITING_PER_TENANT + 1, "{done:?}");
        assert_eq!(done[..3], ["bulky", "quiet", "bulky"]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_waiting_purges_of_all_tenants_are_bounded() {
        let names = Vec::from_iter((0..MOST_WAITING + 10).map(|number| format!("t{number}")));
        let tenants = Vec::from_iter(names.iter().map(String::as_str));
        let done = prepared(&BulkPurges::default(), &tenants).await;
        assert_eq!(done.len(), MOST_WAITING);
    }
}
