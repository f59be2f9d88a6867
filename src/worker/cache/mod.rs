//! What a worker remembers of answers, and of the purges that void them.

mod answer;
mod conversations;
mod hot;
mod keys;
mod local;
mod marks;
mod spaces;
mod vouch;

use std::time::Duration;

use ragweir_protocol::Digest;

pub use self::answer::CachedAnswer;
use self::conversations::Conversations;
pub use self::conversations::Gap;
use self::hot::HotKeys;
pub use self::keys::HashSecret;
use self::keys::KnownKeys;
use self::local::LocalCache;
pub use self::marks::{Marks, Vouched};
pub use self::spaces::Spaces;
pub use self::vouch::Vouch;
use super::info::RequestInfo;
use crate::collections::Seed;
use crate::policy::Policy;
use crate::time::Time;

pub struct Caches {
    pub local: LocalCache,
    pub marks: Marks,
    pub hot: HotKeys,
    pub known_keys: KnownKeys,
    pub spaces: Spaces,
    pub conversations: Conversations,
}

impl Caches {
    pub fn new(policy: &Policy, random: fastrand::Rng, seed: Seed, secret: HashSecret) -> Self {
        Self {
            local: LocalCache::new(policy.local_cache, seed),
            marks: Marks::new(seed),
            hot: HotKeys::new(seed),
            known_keys: KnownKeys::new(seed, secret),
            spaces: Spaces::new(seed),
            conversations: Conversations::new(random),
        }
    }

    pub fn empty(&mut self) {
        self.local.empty();
        self.known_keys.empty();
    }

    pub fn local_hit(
        &self,
        key: &Digest,
        info: &RequestInfo,
        in_outage: bool,
        now: Time,
    ) -> Option<Vouched> {
        let unheard = match in_outage {
            true => info.route.outage.serve_without_purges.0,
            false => Duration::ZERO,
        };
        let answer = self.local.fresh(key, now)?;
        answer.suits(info.freshness, now).then_some(())?;
        (self.marks).vouch_in_outage(answer, &info.tenant, info.started, unheard)
    }

    /// The answer, if this request may be given it.
    pub fn vouch_for(&self, answer: &CachedAnswer, info: &RequestInfo) -> Option<Vouched> {
        self.marks.vouch_for(answer, &info.tenant, info.started)
    }

    pub fn keep(&mut self, key: Digest, answer: &CachedAnswer) {
        self.local.insert(key, answer);
        self.hot.note(&key, answer);
    }
}
