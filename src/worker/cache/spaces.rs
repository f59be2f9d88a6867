//! Notices that the model behind a name has been swapped, so that old and new vectors are never mixed.

use std::time::Duration;

use ragweir_protocol::{Digest, Item};

use crate::collections::{Cache, Seed};
use crate::items::dimensions;
use crate::time::Time;

const MOST_KNOWN: usize = 4096;

/// All that a vector and its answer show of the model that made them.
#[derive(Clone)]
pub struct Space {
    dimensions: usize,
    model: String,
    /// Of one vector, as it is spelled.
    bytes: usize,
}

/// For each kind of request, the space of the latest vector that this worker has seen, and when that was made.
pub struct Spaces(Cache<Digest, (Space, Time)>);

impl Space {
    pub fn of(item: &Item) -> Self {
        Self {
            dimensions: dimensions(&item.vector),
            model: item.model.clone(),
            bytes: item.vector.len(),
        }
    }

    /// One model may be named with and without a suffix, as OpenAI's `ada-002` and `ada-002-v2` are.
    pub fn holds(&self, item: &Item) -> bool {
        (self.model.starts_with(&item.model) || item.model.starts_with(&self.model))
            && self.dimensions == dimensions(&item.vector)
    }
}

impl Spaces {
    pub fn new(seed: Seed) -> Self {
        Self(seed.cache(MOST_KNOWN))
    }

    pub fn vector_bytes(&self, key: &Digest) -> Option<usize> {
        Some(self.0.get(key)?.0.bytes)
    }

    /// The newest space among these vectors and those that were seen before under the same key.
    pub fn newest<'a>(
        &mut self,
        key: Digest,
        items: impl Iterator<Item = &'a Item>,
        now: Time,
    ) -> Option<Space> {
        // One that has just come from the backend has no lifetime yet.
        let newest = items.min_by_key(|item| (item.fresh_ms > 0, item.age_ms))?;
        let made = now - Duration::from_millis(newest.age_ms);
        if let Some((space, _)) = self.0.get(&key).filter(|(_, known)| *known > made) {
            return Some(space.clone());
        }
        self.0.insert(key, (Space::of(newest), made));
        Some(Space::of(newest))
    }
}
