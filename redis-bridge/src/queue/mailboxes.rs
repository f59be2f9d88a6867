//! Grants on their way to workers. Any bridge may be asked for them, so each keeps all for a moment.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use ragweir_protocol::{Grant, LONGEST_HOLD};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// By then the worker has heard of it in the reply to its own news.
const KEPT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Mailboxes(Mutex<Boxes>);

#[derive(Default)]
struct Boxes {
    by_worker: HashMap<u64, Mailbox>,
    swept: Option<Instant>,
}

#[derive(Default)]
struct Mailbox {
    grants: Vec<(Instant, Grant)>,
    bell: Arc<Notify>,
}

impl Mailboxes {
    /// A worker's mailbox. Now and then it first drops old grants, and the mailboxes that nobody waits at.
    fn of(&self, worker: u64) -> MappedMutexGuard<'_, Mailbox> {
        let mut boxes = self.0.lock();
        if boxes.swept.is_none_or(|at| at.elapsed() > KEPT_FOR) {
            boxes.swept = Some(Instant::now());
            boxes.by_worker.retain(|_, mailbox| {
                mailbox.grants.retain(|(at, _)| at.elapsed() < KEPT_FOR);
                !mailbox.grants.is_empty() || Arc::strong_count(&mailbox.bell) > 1
            });
        }
        MutexGuard::map(boxes, |boxes| boxes.by_worker.entry(worker).or_default())
    }

    pub fn deliver(&self, worker: u64, grant: Grant) {
        let mut mailbox = self.of(worker);
        mailbox.grants.push((Instant::now(), grant));
        mailbox.bell.notify_one();
    }

    /// Waits a while for the first.
    pub async fn collect(&self, worker: u64) -> Vec<Grant> {
        let bell = self.of(worker).bell.clone();
        let first = async {
            loop {
                let grants = std::mem::take(&mut self.of(worker).grants);
                if !grants.is_empty() {
                    return Vec::from_iter(grants.into_iter().map(|(_, grant)| grant));
                }
                bell.notified().await;
            }
        };
        timeout(LONGEST_HOLD, first).await.unwrap_or_default()
    }
}
