//! The ids of the objects that an answer's call has made.

use std::collections::BTreeSet;

use ragweir_protocol::Life;

use super::captures::Captures;
use crate::api_call::Makes;
use crate::policy::Made;

const MOST_IDS: usize = 4096;

pub struct MadeIds {
    makes: Makes,
    /// A stream repeats them.
    seen: BTreeSet<Box<str>>,
    new: Vec<(Box<str>, Life)>,
}

impl MadeIds {
    pub fn new(makes: Makes) -> Self {
        Self {
            makes,
            seen: BTreeSet::new(),
            new: Vec::new(),
        }
    }

    pub fn read(&mut self, slots: &Made, event: Captures<'_>) {
        let own = match self.makes {
            Makes::Nothing => return,
            Makes::Parts | Makes::IfAsked => None,
            Makes::Expiring => Some((&slots.own, Life::Expiring)),
            Makes::Lasting => Some((&slots.own, Life::Lasting)),
        };
        let parts = [
            (&slots.expiring, Life::Expiring),
            (&slots.lasting, Life::Lasting),
        ];
        for (slots, life) in own.into_iter().chain(parts) {
            for id in slots.iter().flat_map(|&slot| event.names(slot)) {
                if self.seen.len() < MOST_IDS && !self.seen.contains(id) {
                    self.seen.insert(id.into());
                    self.new.push((id.into(), life));
                }
            }
        }
    }

    pub fn has_new(&self) -> bool {
        !self.new.is_empty()
    }

    /// Those that have come since the last call.
    pub fn take_new(&mut self) -> Vec<(Box<str>, Life)> {
        std::mem::take(&mut self.new)
    }
}
