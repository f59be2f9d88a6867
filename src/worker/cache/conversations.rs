//! Records each question of a conversation, and learns which came before it.
//!
//! A **gap** is a question that reached the backend and could not be recorded. Until a marker is in
//! that conversation's record its history is too short, and could find the answer to an earlier turn.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{Digest, Hasher, Recall, millis};

use crate::policy::{Cache, Policy, Route};
use crate::time::Time;

/// A conversation's record lasts this long after its last question, unless its answers last longer.
const LIFETIME: Duration = Duration::from_secs(3600);

const MOST_GAPS: usize = 10_000;

/// A worker with open gaps says so on every tick. This allows for one that is held up.
const NEWS_LASTS: Duration = Duration::from_millis(500);

/// A conversation, and the index of its route.
pub type Gap = (Digest, usize);

pub struct Conversations {
    random: fastrand::Rng,
    unsent: BTreeSet<Gap>,
    unconfirmed: usize,
    /// Gaps past the bound are never closed, so they count as open while an answer can last.
    forgotten_until: Time,
    /// When this worker or a sibling last had a gap.
    last_open: Time,
}

impl Conversations {
    pub fn new(random: fastrand::Rng) -> Self {
        Self {
            random,
            unsent: BTreeSet::new(),
            unconfirmed: 0,
            forgotten_until: Time::LONG_AGO,
            last_open: Time::LONG_AGO,
        }
    }

    /// A question that is not known gets a random digest, which no other history has.
    pub fn recall(
        &mut self,
        conversation: &Digest,
        question: Option<Digest>,
        cache: &Cache,
    ) -> Recall {
        let nonce = self.random.u64(1..);
        let unknown = || Hasher::new("gap").field(nonce.to_le_bytes()).finish();
        Recall {
            conversation: Bytes::copy_from_slice(conversation),
            question: Bytes::copy_from_slice(&question.unwrap_or_else(unknown)),
            window: (cache.conversation.as_ref()).map_or(0, |conversation| conversation.window()),
            keep_ms: millis(cache.ttl.0.max(LIFETIME)),
            nonce,
        }
    }

    pub fn open_gap(&mut self, conversation: Digest, route: &Route, now: Time) {
        let gap = (conversation, route.index);
        if self.unsent.len() < MOST_GAPS || self.unsent.contains(&gap) {
            self.unsent.insert(gap);
        } else if let Some(cache) = &route.cache {
            let stale = cache.stale_while_revalidate.0.max(cache.stale_if_error.0);
            self.forgotten_until = self.forgotten_until.max(now + cache.ttl.0 + stale);
        }
    }

    /// The caller sends the marker, and then calls [`Self::marker_answered`].
    pub fn next_marker(&mut self, policy: &Policy) -> Option<(Gap, Recall)> {
        let gap @ (conversation, route) = self.unsent.pop_first()?;
        let cache = policy.routes.get(route)?.cache.as_ref()?;
        self.unconfirmed += 1;
        Some((gap, self.recall(&conversation, None, cache)))
    }

    pub fn marker_answered(&mut self, gap: Gap, is_recorded: bool, now: Time) {
        self.unconfirmed = self.unconfirmed.saturating_sub(1);
        self.unsent.extend((!is_recorded).then_some(gap));
        self.note_gaps(now);
    }

    pub fn have_gaps(&self, now: Time) -> bool {
        !self.unsent.is_empty() || self.unconfirmed > 0 || now < self.forgotten_until
    }

    pub fn note_gaps(&mut self, at: Time) {
        self.last_open = self.last_open.max(at);
    }

    /// Whether the history that a request was given may lack a question.
    pub fn are_in_doubt(&self, started: Time) -> bool {
        self.have_gaps(started) || started < self.last_open + NEWS_LASTS
    }
}
