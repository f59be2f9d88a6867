//! Keys that are asked for often, and are refreshed before they go stale.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Digest, HotKey};

use super::answer::CachedAnswer;
use crate::collections::{Cache, Seed};
use crate::pool::{Loan, Pool};
use crate::time::Time;
use crate::worker::info::RequestInfo;
use crate::worker::recent_count::RecentCount;

const MOST_COUNTED: usize = 16_384;
const MOST_HOT: usize = 1024;
const MOST_REPORTED: usize = 100;

/// For a tick, a lookup and a store, beside the backend's own time.
const MARGIN: Duration = Duration::from_millis(300);

/// After a refresh that failed or was left to another worker.
const RETRY: Duration = Duration::from_millis(250);

pub struct HotKeys {
    counts: Cache<Digest, RecentCount>,
    hot: BTreeMap<Digest, Hot>,
    places: Pool,
}

struct Hot {
    /// Of the latest request, whose credentials are the least likely to have expired.
    info: Rc<RequestInfo>,
    count: RecentCount,
    /// `None` until an answer has been seen.
    due: Option<Time>,
    lead: Duration,
    retry: Duration,
    _place: Loan,
}

impl Hot {
    /// `None` once the key has cooled.
    fn hits(&self, now: Time) -> Option<u64> {
        let rule = self.info.cache()?.hot?;
        Some(self.count.count(now, rule.within.0)).filter(|&hits| hits >= rule.hits.get().into())
    }
}

impl HotKeys {
    pub fn new(seed: Seed) -> Self {
        Self {
            counts: seed.cache(MOST_COUNTED),
            hot: BTreeMap::new(),
            places: Pool::new(MOST_HOT),
        }
    }

    pub fn count(&mut self, key: Digest, info: &Rc<RequestInfo>, now: Time) {
        let Some(rule) = info.cache().and_then(|cache| cache.hot) else {
            return;
        };
        if let Some(hot) = self.hot.get_mut(&key) {
            hot.count.add(now, rule.within.0);
            hot.info = info.clone();
            return;
        }
        let mut count = self.counts.get(&key).copied().unwrap_or_default();
        count.add(now, rule.within.0);
        self.counts.insert(key, count);
        if count.count(now, rule.within.0) >= rule.hits.get().into()
            && let Some(place) = self.places.lend(&info.tenant, 1)
        {
            let info = info.clone();
            self.hot.insert(
                key,
                Hot {
                    info,
                    count,
                    due: None,
                    lead: Duration::ZERO,
                    retry: RETRY,
                    _place: place,
                },
            );
        }
    }

    /// Learns when the key's answer goes stale.
    pub fn note(&mut self, key: &Digest, cached: &CachedAnswer) {
        let Some(hot) = self.hot.get_mut(key) else {
            return;
        };
        let fresh_for = cached.stale_at.since(cached.stored);
        let fill = Duration::from_millis(cached.answer.fill_ms).min(fresh_for);
        hot.lead = (fill * 2 + MARGIN)
            .max(fresh_for / 10)
            .min(fresh_for * 3 / 4);
        let due = cached.stale_at - hot.lead;
        if hot.due.is_none_or(|earlier| due > earlier) {
            (hot.due, hot.retry) = (Some(due), RETRY);
        }
    }

    /// The backend has refused the request, so it is not sent again unless it gets hot anew.
    pub fn forget(&mut self, key: &Digest) {
        self.hot.remove(key);
        self.counts.remove(key);
    }

    pub fn clear(&mut self) {
        self.hot.clear();
    }

    pub fn hottest(&self, now: Time) -> Vec<HotKey> {
        let row = |(key, hot): (&Digest, &Hot)| {
            Some(HotKey {
                hits: hot.hits(now)?,
                tenant: hot.info.tenant.to_string(),
                route: hot.info.route.name.to_string(),
                key: Bytes::copy_from_slice(key),
            })
        };
        let mut rows: Vec<_> = self.hot.iter().filter_map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.hits));
        rows.truncate(MOST_REPORTED);
        rows
    }

    pub fn drop_cooled(&mut self, now: Time) {
        for (key, cooled) in self.hot.extract_if(.., |_, hot| hot.hits(now).is_none()) {
            self.counts.insert(key, cooled.count);
        }
    }

    /// The keys to refresh now, each with its latest request and how far ahead it is refreshed.
    pub fn take_due(
        &mut self,
        now: Time,
        is_in_flight: impl Fn(&Digest) -> bool,
    ) -> Vec<(Digest, Rc<RequestInfo>, Duration)> {
        let mut due = Vec::new();
        for (key, hot) in &mut self.hot {
            if hot.due.is_some_and(|due| now >= due)
                && hot.info.saved.is_some()
                && !is_in_flight(key)
            {
                // Doubling spares a backend that keeps failing.
                (hot.due, hot.retry) = (Some(now + hot.retry), hot.retry.saturating_mul(2));
                due.push((*key, hot.info.clone(), hot.lead));
            }
        }
        due
    }
}
