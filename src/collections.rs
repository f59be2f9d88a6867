//! Maps that take their seed from the host. On wasm32 the standard one is the same in every instance.

use foldhash::fast::FixedState;
use quick_cache::UnitWeighter;

pub type Map<K, V> = std::collections::HashMap<K, V, FixedState>;

/// Bounded by weight. It keeps what is used often.
pub type Cache<K, V, W = UnitWeighter> = quick_cache::unsync::Cache<K, V, W, FixedState>;

#[derive(Clone, Copy)]
pub struct Seed(pub u64);

impl Seed {
    pub fn map<K, V>(self) -> Map<K, V> {
        Map::with_hasher(FixedState::with_seed(self.0))
    }

    pub fn cache<K: Eq + std::hash::Hash, V>(self, items: usize) -> Cache<K, V> {
        self.weighted_cache(items as u64, UnitWeighter)
    }

    pub fn weighted_cache<K: Eq + std::hash::Hash, V, W: quick_cache::Weighter<K, V>>(
        self,
        weight: u64,
        weighter: W,
    ) -> Cache<K, V, W> {
        let hasher = FixedState::with_seed(self.0);
        Cache::with(weight, weighter, hasher, Default::default())
    }
}
