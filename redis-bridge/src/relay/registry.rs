use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ragweir_protocol::Digest;

/// Finds things by name for as long as somebody else holds them.
#[derive(Default)]
pub struct Registry<T>(Mutex<HashMap<Digest, Weak<T>>>);

impl<T: Default> Registry<T> {
    pub fn get(&self, name: &Digest) -> Option<Arc<T>> {
        self.0.lock().get(name)?.upgrade()
    }

    /// Also says whether it is new.
    pub fn get_or_make(&self, name: Digest) -> (Arc<T>, bool) {
        let mut map = self.0.lock();
        if let Some(known) = map.get(&name).and_then(Weak::upgrade) {
            return (known, false);
        }
        if map.len() == map.capacity() {
            map.retain(|_, thing| thing.strong_count() > 0);
        }
        let new = Arc::default();
        map.insert(name, Arc::downgrade(&new));
        (new, true)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}
