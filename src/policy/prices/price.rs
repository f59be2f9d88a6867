//! One model's price, and what a call costs by it.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use ragweir_protocol::Consumption;

use super::rates::{Rate, Rates};
use crate::policy::Tool;

/// A call in one of these costs no more than the standard price.
const CHEAPER_TIERS: [&str; 2] = ["batch", "flex"];
/// A project's or a workspace's settings can give it to a request that names no tier.
const AUTOMATIC_TIER: &str = "priority";

/// What OpenAI, Anthropic, Groq and Google call the tier that has a model's own price.
pub fn is_standard_tier(name: &str) -> bool {
    [
        "default",
        "standard",
        "standard_only",
        "on_demand",
        "unspecified",
    ]
    .contains(&name)
}

#[derive(Debug, Default)]
pub struct Price {
    pub(super) standard: Tier,
    pub(super) tiers: BTreeMap<String, Tier>,
    /// In trillionths for each use.
    pub(super) tools: BTreeMap<Tool, u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tier {
    pub rates: Rates,
    /// For a call whose prompt has more tokens than this.
    pub long_prompt: Option<(u64, Rates)>,
}

/// In trillionths.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Charge {
    pub total: u128,
    /// The part that rests on a default price.
    pub by_default: u128,
}

impl AddAssign<(u64, Rate)> for Charge {
    fn add_assign(&mut self, (count, rate): (u64, Rate)) {
        if count > 0 {
            let cost = u128::from(count) * u128::from(rate.each);
            self.total = self.total.saturating_add(cost);
            self.by_default =
                self.by_default
                    .saturating_add(if rate.is_default { cost } else { 0 });
        }
    }
}

impl Tier {
    fn rates_for(&self, prompt: u64) -> &Rates {
        match &self.long_prompt {
            Some((above, rates)) if prompt > *above => rates,
            _ => &self.rates,
        }
    }
}

impl Price {
    /// For one of a consumption's lines.
    pub fn of(&self, line: &Consumption) -> Charge {
        let (prompt, mut charge) = (line.tokens.all_input(), Charge::default());
        let guessed;
        let rates = match self.tiers.get(&line.tier) {
            Some(tier) => tier.rates_for(prompt),
            None if line.tier.is_empty() => self.standard.rates_for(prompt),
            None => {
                let is_dearer = !CHEAPER_TIERS.contains(&&*line.tier);
                guessed = self.highest_rates(prompt, |_| is_dearer);
                &guessed
            }
        };
        for used in rates.of(&line.tokens, line.is_anthropics) {
            charge += used;
        }
        let tools = line
            .tools
            .iter()
            .filter_map(|used| Some((used.tool.parse().ok()?, used.count)));
        for (tool, count) in tools.clone() {
            let (each, is_default) = (self.of_tool(tool), false);
            charge += (count, Rate { each, is_default });
        }
        // A fee that nobody knows leaves all of the call in doubt.
        if !tools.into_iter().all(|(tool, _)| self.covers_tool(tool)) {
            charge.by_default = charge.total;
        }
        charge
    }

    /// How much more the tokens that came from the provider's cache would have cost as plain input.
    pub fn saved_by_prompt_cache(&self, line: &Consumption) -> u128 {
        if line.tokens.cached_input == 0 {
            return 0;
        }
        let mut plain = line.clone();
        plain.tokens.input = plain
            .tokens
            .input
            .saturating_add(std::mem::take(&mut plain.tokens.cached_input));
        self.of(&plain).total.saturating_sub(self.of(line).total)
    }

    pub fn of_tool(&self, tool: Tool) -> u64 {
        self.tools.get(&tool).copied().unwrap_or(0)
    }

    /// Whether a request for this tier is known to cost no more than is charged.
    pub fn covers_tier(&self, name: &str) -> bool {
        self.tiers.contains_key(name) || is_standard_tier(name) || CHEAPER_TIERS.contains(&name)
    }

    pub fn covers_tool(&self, tool: Tool) -> bool {
        let has = |tool| self.tools.contains_key(&tool);
        match tool {
            Tool::WebSearch | Tool::GroundedPrompt => {
                has(Tool::WebSearch) || has(Tool::GroundedPrompt)
            }
            // It costs only its tokens.
            Tool::WebFetch => true,
            other => has(other),
        }
    }

    /// The most that a token of input and one of output can cost, for a request that names these tiers.
    pub fn dearest(
        &self,
        prompt: u64,
        service_tier: &str,
        speed: &str,
        writes_anthropics_cache: bool,
    ) -> [u64; 2] {
        let service_tier = if service_tier.is_empty() {
            AUTOMATIC_TIER
        } else {
            service_tier
        };
        let mut rates = self.highest_rates(prompt, |name| name == service_tier || name == speed);
        // The prompt may prove shorter than this.
        rates.raise_to(self.standard.rates);
        rates.dearest(writes_anthropics_cache)
    }

    /// Of the standard tier and those that `counts`.
    fn highest_rates(&self, prompt: u64, counts: impl Fn(&str) -> bool) -> Rates {
        let named = self.tiers.iter().filter(|(name, _)| counts(name));
        let mut highest = Rates::default();
        for tier in named.map(|(_, tier)| tier).chain([&self.standard]) {
            highest.raise_to(*tier.rates_for(prompt));
        }
        highest
    }

    pub(super) fn raise_to(&mut self, other: &Self) {
        self.standard.rates.raise_to(other.standard.rates);
        (self.standard.rates).raise_to(*other.standard.rates_for(u64::MAX));
        for (&tool, &each) in &other.tools {
            self.tools.insert(tool, each.max(self.of_tool(tool)));
        }
    }
}
