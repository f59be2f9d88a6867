//! Which model an answer names, and which of its tokens are of which kind.

use std::rc::Rc;

use ragweir_protocol::TokenSplit;

use super::captures::Captures;
use crate::forecast::model_name;
use crate::json::Testable;
use crate::policy::Details;

/// The largest of each count so far, since streams give running totals.
#[derive(Default)]
pub struct Breakdown {
    pub model: Option<Rc<str>>,
    pub input: u64,
    cached_input: u64,
    cache_write: u64,
    cache_write_long: u64,
    reasoning: u64,
}

impl Breakdown {
    pub fn read(&mut self, details: &Details, event: Captures<'_>) {
        if self.model.is_none() {
            self.model = details
                .model
                .iter()
                .flat_map(|&slot| event.names(slot))
                .next()
                .map(model_name);
        }
        for (known, slots) in [
            (&mut self.input, &details.input),
            (&mut self.cached_input, &details.cached_input),
            (&mut self.cache_write, &details.cache_write),
            (&mut self.cache_write_long, &details.cache_write_long),
            (&mut self.reasoning, &details.reasoning),
        ] {
            let sum = |&slot: &usize| {
                event
                    .values(slot)
                    .filter_map(|count| count.seen().as_count())
                    .fold(0, u64::saturating_add)
            };
            *known = slots.iter().map(sum).fold(*known, u64::max);
        }
    }

    /// The parts add up to `total`, whatever the backend has claimed. All that is not input is output,
    /// since some providers count reasoning only in their total.
    pub fn split(&self, total: u64, input: u64) -> TokenSplit {
        let take = |from: &mut u64, part: u64| {
            let taken = part.min(*from);
            *from -= taken;
            taken
        };
        let mut output = total;
        let mut input = take(&mut output, input);
        let cached_input = take(&mut input, self.cached_input);
        let mut cache_write = take(&mut input, self.cache_write.max(self.cache_write_long));
        let cache_write_long = take(&mut cache_write, self.cache_write_long);
        let reasoning = take(&mut output, self.reasoning);
        TokenSplit {
            input,
            cached_input,
            cache_write,
            cache_write_long,
            output,
            reasoning,
        }
    }
}
