//! The answers that a worker serves without asking the bridge.

use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{Answer, Digest, Header};

use super::answer::CachedAnswer;
use crate::collections::{self, Seed};
use crate::time::Time;

/// What an entry costs beyond its text: its slot, its key and its allocations.
const ENTRY_OVERHEAD: usize = 600;
const HEADER_OVERHEAD: usize = 64;

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Digest, CachedAnswer> for ByBytes {
    fn weight(&self, _: &Digest, cached: &CachedAnswer) -> u64 {
        let size = |header: &Header| header.name.len() + header.value.len() + HEADER_OVERHEAD;
        let headers: usize = cached.answer.headers.iter().map(size).sum();
        (cached.answer.body.len() + headers + ENTRY_OVERHEAD) as u64
    }
}

pub struct LocalCache(
    Option<collections::Cache<Digest, CachedAnswer, ByBytes>>,
    Seed,
);

impl LocalCache {
    pub fn new(bytes: u64, seed: Seed) -> Self {
        Self(
            (bytes > 0).then(|| seed.weighted_cache(bytes, ByBytes)),
            seed,
        )
    }

    pub fn fresh(&self, key: &Digest, now: Time) -> Option<&CachedAnswer> {
        self.0
            .as_ref()?
            .get(key)
            .filter(|cached| cached.is_fresh(now))
    }

    pub fn insert(&mut self, key: Digest, cached: &CachedAnswer) {
        if let Some(cache) = &mut self.0 {
            // The body is a slice of a whole batch's replies, or of a buffer with room to spare.
            let answer = Rc::new(Answer {
                body: Bytes::copy_from_slice(&cached.answer.body),
                ..Answer::clone(&cached.answer)
            });
            cache.insert(key, cached.with(answer));
        }
    }

    pub fn empty(&mut self) {
        if let Some(cache) = &mut self.0 {
            *cache = self.1.weighted_cache(cache.capacity(), ByBytes);
        }
    }

    pub fn remove(&mut self, key: &Digest) {
        if let Some(cache) = &mut self.0 {
            cache.remove(key);
        }
    }
}
