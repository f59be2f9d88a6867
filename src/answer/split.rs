//! Which model and tier an answer names, and which of its tokens are of which kind.

use std::rc::Rc;

use ragweir_protocol::{Consumption, TokenSplit};

use super::captures::Captures;
use crate::forecast::{model_name, tier_name};
use crate::json::Testable;
use crate::policy::{Modality, Reading, Runs};

/// Past these, the answer is priced as one run.
const MOST_RUNS: u32 = 256;

/// The largest of each count so far, since streams give running totals.
#[derive(Default)]
pub struct Breakdown {
    pub model: Option<Rc<str>>,
    pub input: u64,
    cached_input: u64,
    cache_write: u64,
    cache_write_long: u64,
    reasoning: u64,
    audio_input: u64,
    audio_output: u64,
    pub search_results: u64,
    pub service_tier: Option<Rc<str>>,
    pub speed: Option<Rc<str>>,
    /// Each has only its tokens, and its model if it names one.
    pub runs: Vec<Consumption>,
}

impl Breakdown {
    pub fn read(&mut self, reading: &Reading, event: Captures<'_>) {
        let details = &reading.details;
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
            (&mut self.search_results, &details.search_results),
            (&mut self.audio_input, &details.audio_input),
            (&mut self.audio_output, &details.audio_output),
        ] {
            let sum = |&slot: &usize| {
                event
                    .values(slot)
                    .filter_map(|count| count.seen().as_count())
                    .fold(0, u64::saturating_add)
            };
            *known = slots.iter().map(sum).fold(*known, u64::max);
        }
        for (known, slots) in [
            (&mut self.service_tier, &details.service_tier),
            (&mut self.speed, &details.speed),
        ] {
            let mut named = slots.iter().flat_map(|&slot| event.names(slot));
            if let Some(name) = named.next().filter(|&name| known.as_deref() != Some(name)) {
                *known = tier_name(name).or(known.take());
            }
        }
        for lists in &reading.modalities {
            let [prompt, cached, output] = lists.each_ref().map(|list| audio_in(list, event));
            self.audio_input = self.audio_input.max(prompt.saturating_sub(cached));
            self.audio_output = self.audio_output.max(output);
        }
        if let Some(runs) = reading
            .runs
            .as_ref()
            .filter(|runs| event.candidates(runs.model) > 0)
        {
            let listed = 1..=event.candidates(runs.model).min(MOST_RUNS);
            self.runs = listed.map(|index| run(runs, index, event)).collect();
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
        let audio_input = take(&mut input, self.audio_input);
        let audio_output = take(&mut output, self.audio_output);
        let reasoning = take(&mut output, self.reasoning);
        TokenSplit {
            input,
            cached_input,
            cache_write,
            cache_write_long,
            output,
            reasoning,
            audio_input,
            audio_output,
        }
    }
}

fn audio_in(list: &Modality, event: Captures<'_>) -> u64 {
    let audio = event
        .values(list.name)
        .find(|name| name.seen().as_name() == Some("AUDIO"));
    let count = audio.and_then(|name| event.of_candidate(list.count, name.candidate)?.as_count());
    count.unwrap_or(0)
}

fn run(runs: &Runs, index: u32, event: Captures<'_>) -> Consumption {
    let count = |slot| event.of_candidate(slot, index)?.as_count();
    let [input, cached_input, written, for_an_hour, output] =
        runs.counts.map(|slot| count(slot).unwrap_or(0));
    let model = event
        .of_candidate(runs.model, index)
        .and_then(|model| model.as_name());
    Consumption {
        model: model_name(model.unwrap_or_default()).to_string(),
        tokens: TokenSplit {
            input,
            cached_input,
            cache_write: written.saturating_sub(for_an_hour),
            cache_write_long: for_an_hour,
            output,
            ..TokenSplit::default()
        },
        ..Consumption::default()
    }
}
