//! The budgets that are nearly spent. Every gateway hears of them ahead of an outage, in which it could not ask.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use ragweir_bridge_core::Unavailable;
use ragweir_protocol::{MOST_NEARLY_SPENT, NearlySpent, millis};
use tokio::time::Instant;

use super::keys;
use super::scripts::{NEARLY_SPENT, RunsScripts};

/// This bridge's copy, with when each period ends, by the order in which Redis got them.
#[derive(Default)]
pub struct NearlySpentCopy(Mutex<BTreeMap<u64, (Bytes, Instant)>>);

/// Each with when its period ends.
pub async fn add(
    redis: &impl RunsScripts,
    budgets: &[(Bytes, u64)],
    now_ms: u64,
) -> Result<(), Unavailable> {
    if budgets.is_empty() {
        return Ok(());
    }
    let added = redis.run(&NEARLY_SPENT, &[keys::NEARLY_SPENT], |command| {
        command.arg("add").arg(now_ms).arg(MOST_NEARLY_SPENT);
        for (digest, ends_ms) in budgets {
            command.arg(&digest[..]).arg(ends_ms);
        }
    });
    added.await
}

impl NearlySpentCopy {
    fn budgets(&self) -> MutexGuard<'_, BTreeMap<u64, (Bytes, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn refresh(&self, redis: &impl RunsScripts, now_ms: u64) -> Result<(), Unavailable> {
        let (last, now) = (self.budgets().keys().next_back().copied(), Instant::now());
        let later = redis.run(&NEARLY_SPENT, &[keys::NEARLY_SPENT], |command| {
            _ = command.arg("since").arg(last.unwrap_or(0))
        });
        let later: Vec<(u64, Vec<u8>, u64)> = later.await?;
        let mut budgets = self.budgets();
        for (number, digest, ends_ms) in later {
            let ends = now + Duration::from_millis(ends_ms.saturating_sub(now_ms));
            budgets.insert(number, (digest.into(), ends));
        }
        while budgets.len() > MOST_NEARLY_SPENT {
            budgets.pop_first();
        }
        Ok(())
    }

    /// Those after the cursor whose period goes on, and the next cursor.
    pub fn since(&self, cursor: u64) -> (Vec<NearlySpent>, u64) {
        let (budgets, now) = (self.budgets(), Instant::now());
        let later = budgets
            .range(cursor.saturating_add(1)..)
            .map(|(_, budget)| budget);
        let told = later
            .filter(|(_, ends)| now < *ends)
            .map(|(digest, ends)| NearlySpent {
                digest: digest.clone(),
                resets_in_ms: millis(*ends - now),
            });
        (
            told.collect(),
            budgets
                .keys()
                .next_back()
                .map_or(cursor, |&last| last.max(cursor)),
        )
    }
}
