//! How many calls this gateway has open at each backend. A worker knows its own exactly, and its siblings' as of
//! the last tick.

use std::rc::Rc;
use std::time::Duration;

use prost::Message;

use crate::policy::Backend;
use crate::time::Time;
use crate::worker::GatewayMemory;

const SLOT: u16 = u16::MAX;
/// The calls of a worker that has crashed count for so long.
const LAPSE: Duration = Duration::from_secs(2);

/// Counts as one call for as long as it exists.
pub struct OpenCall(#[expect(dead_code, reason = "its references are counted")] Rc<()>);

pub struct Load {
    worker: u64,
    /// By [`Backend::index`].
    backends: Vec<Counted>,
}

struct Counted {
    hash: u64,
    own: Rc<()>,
    siblings: u64,
}

#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(fixed64, tag = "1")]
    worker: u64,
    #[prost(fixed64, tag = "2")]
    backend: u64,
    #[prost(uint64, tag = "3")]
    calls: u64,
    #[prost(uint64, tag = "4")]
    lapses_at: u64,
}

impl Counted {
    fn own_calls(&self) -> u64 {
        Rc::strong_count(&self.own) as u64 - 1
    }
}

impl Load {
    pub fn new(worker: u64, hashes: Vec<u64>) -> Self {
        let counted = |hash| Counted {
            hash,
            own: Rc::default(),
            siblings: 0,
        };
        Self {
            worker,
            backends: hashes.into_iter().map(counted).collect(),
        }
    }

    pub fn open(&self, backend: &Backend) -> Option<OpenCall> {
        Some(OpenCall(self.backends.get(backend.index?)?.own.clone()))
    }

    pub fn of(&self, backend: &Backend) -> f64 {
        let counted = backend.index.and_then(|index| self.backends.get(index));
        counted.map_or(0, |counted| counted.own_calls() + counted.siblings) as f64
    }

    /// Publishes this worker's calls, and reads those of the others.
    pub fn exchange(&mut self, memory: &dyn GatewayMemory, now: Time) {
        if self.backends.len() < 2 {
            return;
        }
        let (worker, lapses_at) = (self.worker, (now + LAPSE).micros());
        memory.update(SLOT, &mut |bytes| {
            let mut entries = Record::decode(bytes).unwrap_or_default().entries;
            entries.retain(|entry| entry.worker != worker && now.micros() < entry.lapses_at);
            for counted in &mut self.backends {
                let (backend, calls) = (counted.hash, counted.own_calls());
                counted.siblings = entries
                    .iter()
                    .filter(|entry| entry.backend == backend)
                    .map(|entry| entry.calls)
                    .sum();
                entries.extend((calls > 0).then_some(Entry {
                    worker,
                    backend,
                    calls,
                    lapses_at,
                }));
            }
            Record { entries }.encode_to_vec()
        });
    }
}
