//! Looking answers up, claiming their fill, and storing them.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, try_join};
use ragweir_protocol as protocol;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::packed::HEAD_LEN;
use ragweir_protocol::{
    Digest, Ending, Found, LARGE_ANSWER, LONGEST_HOLD, Lease, Looked, Lookup, StoreStatus, Stored,
};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, timeout_at};

use crate::purge::{CompleteRead, Validity, tags_of};
use crate::state::BridgeState;
use crate::store::{
    CallTimes, Claim, Claimed, Fetch, FillEnd, FillEnded, Store, Unavailable, digest,
};

/// An entry as it was fetched, and what it is worth.
struct Fetched {
    packed: Bytes,
    read: CompleteRead,
    found: Option<Found>,
    /// Not 0 for an entry that is larger than the worker is ready for.
    unfetched_bytes: u32,
}

impl Fetched {
    fn needs_fill(&self, lookup: &Lookup) -> bool {
        let is_fresh =
            |found: &Found| found.age_ms.saturating_add(lookup.ahead_ms) < found.lifetimes.fresh_ms;
        self.unfetched_bytes == 0 && !self.found.as_ref().is_some_and(is_fresh)
    }

    fn looked(self, lease: Lease, failures: u32, arrived: Instant) -> Looked {
        Looked {
            read: self.read.reported(arrived),
            found: self.found,
            lease: lease.into(),
            failures,
            unfetched_bytes: self.unfetched_bytes,
        }
    }
}

pub async fn look_up(
    state: &BridgeState<impl Store>,
    lookup: &Lookup,
    refused: impl Future<Output = bool>,
    arrived: Instant,
) -> Result<Looked, Unavailable> {
    let key = digest(&lookup.key)?;
    // Subscribed before the fetch and the claim, so that an ending just after them is not missed.
    let mut endings = lookup.wait.then(|| state.store.endings());
    let (both, refused) = join(read_and_fetch(state, key, lookup, arrived), refused).await;
    let (read, fetch) = both?;
    let fetch = if refused { Fetch::Whole(None) } else { fetch };
    let fetched = appraise(state, key, fetch, read, lookup.ttl_ms);
    // By its size, this is the large entry that the worker already knows to be of no use.
    if let Some(endings) = &mut endings
        && fetched.unfetched_bytes == lookup.most_bytes
        && lookup.most_bytes != 0
    {
        _ = Box::pin(timeout_at(arrived + LONGEST_HOLD, ending_of(key, endings))).await;
    }
    if refused || lookup.token == 0 || !fetched.needs_fill(lookup) {
        return Ok(fetched.looked(Lease::NotClaimed, 0, arrived));
    }
    Box::pin(claim(state, key, lookup, fetched, endings, arrived)).await
}

async fn claim(
    state: &BridgeState<impl Store>,
    key: &Digest,
    lookup: &Lookup,
    mut fetched: Fetched,
    mut endings: Option<Receiver<Digest>>,
    arrived: Instant,
) -> Result<Looked, Unavailable> {
    let hold_until = arrived + LONGEST_HOLD;
    while fetched.needs_fill(lookup) {
        let claim = Claim {
            token: lookup.token,
            seen: fetched.packed.get(..HEAD_LEN).unwrap_or(&fetched.packed),
            failed: lookup.failed,
            give_up_at: lookup.give_up_at,
        };
        if let Claimed::Decided {
            lease,
            failures,
            expires_in,
        } = state.store.claim(key, claim).await?
        {
            let now = Instant::now();
            match &mut endings {
                Some(endings) if lease == Lease::Taken && now < hold_until => {
                    let expiry = now + expires_in + Duration::from_millis(1);
                    _ = timeout_at(hold_until.min(expiry), ending_of(key, endings)).await;
                }
                _ => return Ok(fetched.looked(lease, failures, arrived)),
            }
        }
        let (read, fetch) = read_and_fetch(state, key, lookup, Instant::now()).await?;
        fetched = appraise(state, key, fetch, read, lookup.ttl_ms);
    }
    Ok(fetched.looked(Lease::NotClaimed, 0, arrived))
}

async fn read_and_fetch(
    state: &BridgeState<impl Store>,
    key: &Digest,
    lookup: &Lookup,
    arrived: Instant,
) -> Result<(CompleteRead, Fetch), Unavailable> {
    let last_refetch = state.log.last_refetch();
    let (read, fetched) =
        try_join(state.read_log(arrived), fetch(&state.store, key, lookup)).await?;
    if state.log.last_refetch() == last_refetch {
        return Ok((read, fetched));
    }
    // The entry may be from before that refetch, and this read would vouch for it ever after.
    Ok((read, Box::pin(fetch(&state.store, key, lookup)).await?))
}

async fn fetch(store: &impl Store, key: &Digest, lookup: &Lookup) -> Result<Fetch, Unavailable> {
    match lookup.most_bytes {
        0 => Box::pin(store.get(key)).await.map(Fetch::Whole),
        // A worker does not count held lookups among the bytes that it has on their way.
        _ if lookup.wait => store.get_at_most(key, LARGE_ANSWER).await,
        most => store.get_at_most(key, most as usize).await,
    }
}

fn appraise(
    state: &BridgeState<impl Store>,
    key: &Digest,
    fetch: Fetch,
    read: CompleteRead,
    ttl_ms: u64,
) -> Fetched {
    let (packed, unfetched_bytes) = match fetch {
        Fetch::Whole(packed) => (packed, 0),
        Fetch::TooLarge(size) => (None, u32::try_from(size).unwrap_or(u32::MAX)),
    };
    let found = packed
        .as_ref()
        .and_then(|packed| state.servable(key, state.unpack(key, packed)?, &read, ttl_ms));
    Fetched {
        packed: packed.unwrap_or_default(),
        read,
        found,
        unfetched_bytes,
    }
}

/// Also returns the entry, if it was stored.
pub async fn store_answer(
    state: &BridgeState<impl Store>,
    fill: &protocol::Store,
    arrived: Instant,
) -> Result<(Stored, Option<Entry>), Unavailable> {
    let key = digest(&fill.key)?;
    let lifetime_ms = fill.lifetimes.total_ms().max(1);
    state.log.note_lifetime(lifetime_ms);
    let read = state.log.reaching(&state.store, arrived, fill.born);
    let read = read.await?;
    let entry = Entry {
        born: fill.born,
        tenant: fill.origin.tenant.clone(),
        tags: tags_of(&fill.origin),
        stored_ms: read.now_ms(),
        lifetimes: fill.lifetimes,
        answer: fill.answer.clone(),
    };
    let packed;
    let (how, otherwise) = match state.log.judge(key, &entry, &read) {
        Validity::Valid => {
            packed = state.codec.pack(key, &entry).ok_or(Unavailable)?;
            state.metrics.entry_sizes.observe(packed.len() as f64);
            let how = FillEnd::Store {
                entry: &packed,
                lifetime: Duration::from_millis(lifetime_ms),
                call: CallTimes {
                    began_ms: match fill.began_ms {
                        0 => entry.stored_ms.saturating_sub(fill.answer.fill_ms),
                        known => known,
                    },
                    ended_ms: entry.stored_ms,
                    is_refetch: fill.is_refetch,
                },
            };
            (how, StoreStatus::NoRoom)
        }
        Validity::Void | Validity::StaleSince(_) => {
            (FillEnd::Release(Ending::Left), StoreStatus::Purged)
        }
        Validity::Outdated { .. } => {
            state.metrics.version_mismatches.inc();
            (
                FillEnd::Release(Ending::Unstorable),
                StoreStatus::VersionMismatch,
            )
        }
    };
    let finished = state.store.finish(key, fill.token, how).await?;
    if fill.token != 0 && !finished.held_lease {
        state.metrics.lost_leases.inc();
    }
    if finished.stored && fill.is_refetch {
        state
            .log
            .announce_refetch(&state.store, &entry.tenant)
            .await?;
    }
    let status = match finished {
        FillEnded { stored: true, .. } => StoreStatus::Stored,
        FillEnded {
            superseded: true, ..
        } => StoreStatus::Superseded,
        _ => otherwise,
    };
    state.metrics.store(status);
    let stored = Stored {
        read: read.reported(arrived),
        status: status.into(),
    };
    Ok((stored, finished.stored.then_some(entry)))
}

/// Also returns when endings were missed, since this one may have been among them.
async fn ending_of(key: &Digest, endings: &mut Receiver<Digest>) {
    while endings.recv().await.is_ok_and(|ended| ended != *key) {}
}
