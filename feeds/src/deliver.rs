//! Puts a batch of changes in force, and singles out those that the bridge will not take.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use futures_util::{StreamExt, stream};

use crate::admin::{Admin, AdminError};
use crate::batch;
use crate::metrics::FeedMetrics;
use crate::progress::Interruption;
use crate::purge::Purge;

/// The longest that one batch may take.
pub const DEADLINE: Duration = Duration::from_secs(30);
/// Each purge takes 200 ms, nearly all of it waiting.
const CONCURRENT_PURGES: usize = 64;
/// A refusal is rarely cured by asking again, but during an upgrade another bridge may answer.
const ATTEMPTS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// A refused request is cut into this many, until the change at fault stands alone.
const SPLIT_INTO: usize = 16;

/// The bridge's reason for each refused change, by its index in the batch.
pub type Refusals = BTreeMap<usize, String>;

pub struct Courier {
    pub admin: Admin,
    pub metrics: FeedMetrics,
}

impl Courier {
    /// On success every change is in force or refused. On an error, send the whole batch again:
    /// a part of it, sent later, could bring back a version that the rest has replaced.
    pub async fn deliver(&self, changes: &[Purge]) -> Result<Refusals, Interruption> {
        tokio::time::timeout(DEADLINE, self.deliver_in_order(changes))
            .await
            .with_context(|| format!("the bridge took more than {DEADLINE:?} over one batch"))
            .flatten()
            .map_err(Interruption::of_bridge)
    }

    async fn deliver_in_order(&self, changes: &[Purge]) -> anyhow::Result<Refusals> {
        let mut refusals = Refusals::new();
        loop {
            let live: Vec<_> = (0..changes.len())
                .filter(|index| !refusals.contains_key(index))
                .collect();
            let mut sent: Vec<_> = live.iter().map(|&index| changes[index].clone()).collect();
            batch::drop_superseded_versions(&mut sent);
            let refused = self.send(&sent).await?;

            // A refused change supersedes nothing, so a version dropped for its sake is still owed.
            let dropped_any = live
                .iter()
                .zip(&sent)
                .any(|(&index, sent)| changes[index] != *sent);
            let settled = refused.is_empty() || !dropped_any;
            for (index, reason) in refused {
                refusals.insert(live[index], reason);
            }
            if settled {
                return Ok(refusals);
            }
        }
    }

    async fn send(&self, changes: &[Purge]) -> anyhow::Result<Refusals> {
        let mut refusals = Refusals::new();
        let mut groups = batch::group(changes);
        let mut attempts = vec![0; changes.len()];
        while !groups.is_empty() {
            let mut replies = stream::iter(std::mem::take(&mut groups))
                .map(|members| async {
                    let purge = batch::merge(changes, &members);
                    (self.admin.purge(&purge).await, members)
                })
                .buffer_unordered(CONCURRENT_PURGES);
            while let Some((reply, members)) = replies.next().await {
                match (reply, members.as_slice()) {
                    (Ok(()), _) => drop(self.metrics.purges.inc()),
                    (Err(AdminError::Unavailable(error)), _) => return Err(error),
                    (Err(AdminError::Refused(reason)), &[index]) => {
                        attempts[index] += 1;
                        if attempts[index] < ATTEMPTS {
                            groups.push(members);
                        } else {
                            refusals.insert(index, reason);
                        }
                    }
                    (Err(AdminError::Refused(_)), _) => {
                        let size = members.len().div_ceil(SPLIT_INTO);
                        groups.extend(members.chunks(size).map(Vec::from));
                    }
                }
            }
            if !groups.is_empty() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
        Ok(refusals)
    }
}
