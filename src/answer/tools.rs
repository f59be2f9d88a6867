//! How often an answer has used each tool that the provider runs.

use ragweir_protocol::ToolUse;

use super::captures::Captures;
use crate::json::Testable;
use crate::policy::{Check, Reading, Tool};

/// In the order of the reading's tools.
#[derive(Default)]
pub struct ToolCounts(Vec<Uses>);

#[derive(Clone, Default)]
struct Uses {
    /// By the answer's own count, or its list of all that it holds.
    total: Option<u64>,
    /// For a stream that ends before that.
    events: u64,
}

impl ToolCounts {
    /// Says whether the event itself counts as a use.
    pub fn read(&mut self, reading: &Reading, event: Captures<'_>) -> bool {
        let mut is_use = false;
        self.0.resize(reading.tools.len(), Uses::default());
        let meeting = |checks: &[Check]| {
            let count = |check: &Check| match check {
                Check::At(slot, test) => event
                    .values(*slot)
                    .filter(|&value| test.passes(value))
                    .count() as u64,
                _ => 0,
            };
            checks.iter().map(count).sum::<u64>()
        };
        for (uses, (_, signs)) in self.0.iter_mut().zip(&reading.tools) {
            let counts = signs.counts.iter().flat_map(|&slot| event.values(slot));
            let counted = counts.filter_map(|count| count.seen().as_count()).max();
            let listed = Some(meeting(&signs.items)).filter(|&items| items > 0);
            let charged = listed.map(|items| items.saturating_sub(meeting(&signs.free_items)));
            uses.total = uses.total.max(counted).max(charged);
            let events = meeting(&signs.events);
            (uses.events, is_use) = (uses.events + events, is_use || events > 0);
        }
        is_use
    }

    /// `is_asked` says whether the request offered a tool.
    pub fn uses(&self, reading: &Reading, is_asked: impl Fn(Tool) -> bool) -> Vec<ToolUse> {
        let used = self
            .0
            .iter()
            .zip(&reading.tools)
            .filter_map(|(uses, (tool, signs))| {
                let implied = u64::from(signs.once_if_asked && is_asked(*tool));
                let count = uses.total.unwrap_or(uses.events.max(implied));
                (count > 0).then(|| ToolUse {
                    tool: <&str>::from(tool).to_owned(),
                    count,
                })
            });
        used.collect()
    }
}
