//! An answer in the worker's memory, and how long it may be served.

use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{Answer, Digest, Found, Lifetimes};

use super::vouch::Vouch;
use crate::policy::Cache;
use crate::request::Freshness;
use crate::time::Time;

#[derive(Clone)]
pub struct CachedAnswer {
    pub answer: Rc<Answer>,
    /// That of its entry. A batch of several embeddings has none.
    pub key: Option<Digest>,
    pub stored: Time,
    pub stale_at: Time,
    while_revalidate_until: Time,
    if_error_until: Time,
    /// The read under which it was judged.
    pub vouch: Vouch,
}

impl CachedAnswer {
    /// Today's policy also binds answers that were stored under a laxer one.
    pub fn new(
        key: Option<Digest>,
        answer: Answer,
        stored: Time,
        lifetimes: Lifetimes,
        cache: &Cache,
        vouch: Vouch,
    ) -> Self {
        let lifetime = |ms, longest: Duration| Duration::from_millis(ms).min(longest);
        let stale_at = stored + lifetime(lifetimes.fresh_ms, cache.ttl.0);
        Self {
            answer: Rc::new(answer),
            key,
            stored,
            stale_at,
            while_revalidate_until: stale_at
                + lifetime(
                    lifetimes.while_revalidate_ms,
                    cache.stale_while_revalidate.0,
                ),
            if_error_until: stale_at + lifetime(lifetimes.if_error_ms, cache.stale_if_error.0),
            vouch,
        }
    }

    pub fn found(
        key: Option<Digest>,
        found: Found,
        cache: &Cache,
        vouch: Vouch,
        now: Time,
    ) -> Self {
        let stored = now - Duration::from_millis(found.age_ms);
        Self::new(key, found.answer, stored, found.lifetimes, cache, vouch)
    }

    pub fn with(&self, answer: Rc<Answer>) -> Self {
        Self { answer, ..*self }
    }

    pub fn is_fresh(&self, now: Time) -> bool {
        now < self.stale_at
    }

    pub fn suits(&self, wanted: Freshness, now: Time) -> bool {
        wanted.accepts(now.since(self.stored), self.stale_at.since(self.stored))
    }

    /// Fresh, or stale within `stale_while_revalidate`.
    pub fn is_servable(&self, now: Time) -> bool {
        now < self.while_revalidate_until
    }

    pub fn stands_in_for_errors(&self, now: Time) -> bool {
        now < self.if_error_until
    }
}
