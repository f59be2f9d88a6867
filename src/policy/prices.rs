//! What each model's tokens cost.

use ragweir_protocol::{Amount, TokenSplit};
use serde::Deserialize;
use wildmatch::WildMatch;

use super::error::{Fault, Location};
use super::values::{Decimal, Text};

const MILLION: u128 = 1_000_000;

/// A price is for a million tokens, in your own currency, with at most six decimals. A call gets the
/// first price that matches its answer's model, or else the first that matches its request's.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Price")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenPrice {
    /// The model's name, in any case. `*` stands for any text, and alone also matches a call that
    /// names no model.
    model: Text,
    /// For the prompt.
    input: Decimal,
    /// For the part of the prompt that the provider read from its own cache. Default: `input`.
    cached_input: Option<Decimal>,
    /// For the part that it wrote to that cache. Default: `input`.
    cache_write: Option<Decimal>,
    /// For what it wrote there for its longer lifetime, such as Anthropic's hour. Default: `cache_write`.
    cache_write_long: Option<Decimal>,
    /// For what the model generated. Default: `input`.
    output: Option<Decimal>,
    /// For the part of that which was reasoning. Default: `output`.
    reasoning: Option<Decimal>,
}

/// Trillionths for one token of each kind, in the order of [`TokenSplit`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price([u64; 6]);

#[derive(Clone, Debug)]
pub struct Prices(Vec<(WildMatch, Price)>);

impl Prices {
    pub fn validate(written: Vec<WrittenPrice>) -> Result<Self, Fault> {
        let mut prices: Vec<(WildMatch, Price)> = Vec::new();
        for (index, price) in written.into_iter().enumerate() {
            let at = Location::default().field("prices").item(index);
            let each = |field, written: Option<Decimal>, default| {
                let Some(per_million) = written.map(|amount| amount.0.in_trillionths()) else {
                    return Ok(default);
                };
                let fix = "give the price of a million tokens, with at most six decimals";
                at.field(field)
                    .require(per_million % MILLION == 0, "too fine", fix)?;
                Ok::<_, Fault>((per_million / MILLION) as u64)
            };
            let input = each("input", Some(price.input), 0)?;
            let cached = each("cached_input", price.cached_input, input)?;
            let write = each("cache_write", price.cache_write, input)?;
            let write_long = each("cache_write_long", price.cache_write_long, write)?;
            let output = each("output", price.output, input)?;
            let reasoning = each("reasoning", price.reasoning, output)?;
            let model = price.model.trim();
            let is_reachable =
                model.contains('?') || !prices.iter().any(|(earlier, _)| earlier.matches(model));
            at.field("model").require(
                is_reachable,
                "an earlier price matches all of these models",
                "move this one above it",
            )?;
            prices.push((
                WildMatch::new_case_insensitive(model),
                Price([input, cached, write, write_long, output, reasoning]),
            ));
        }
        Ok(Self(prices))
    }

    pub fn are_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `asked` is empty if it is the same as `model`.
    pub fn of(&self, model: &str, asked: &str) -> Option<Price> {
        let first = |name| self.0.iter().find(|(pattern, _)| pattern.matches(name));
        first(model)
            .or_else(|| first(asked))
            .map(|(_, price)| *price)
    }

    /// For a call whose model could not be read, which must never be the cheaper for it.
    pub fn highest(&self) -> Price {
        let of_kind = |kind: usize| {
            self.0
                .iter()
                .filter_map(|(_, price)| price.0.get(kind).copied())
                .max()
        };
        Price(std::array::from_fn(|kind| of_kind(kind).unwrap_or(0)))
    }
}

impl Price {
    pub fn of(self, tokens: &TokenSplit) -> Amount {
        Amount::of_trillionths(self.trillionths(tokens))
    }

    /// For sums over many hits, which then need no division each.
    pub fn trillionths(self, tokens: &TokenSplit) -> u128 {
        let TokenSplit {
            input,
            cached_input,
            cache_write,
            cache_write_long,
            output,
            reasoning,
        } = *tokens;
        let counts = [
            input,
            cached_input,
            cache_write,
            cache_write_long,
            output,
            reasoning,
        ];
        let used = counts
            .into_iter()
            .zip(self.0)
            .filter(|&(count, _)| count > 0);
        used.map(|(count, each)| u128::from(count) * u128::from(each))
            .fold(0, u128::saturating_add)
    }

    /// The most that so many tokens can cost, whatever their kinds.
    pub fn at_most(self, input: u64, output: u64) -> Amount {
        let [plain, cached, write, write_long, text, reasoning] = self.0;
        let dearest = Self([
            plain.max(cached).max(write).max(write_long),
            0,
            0,
            0,
            text.max(reasoning),
            0,
        ]);
        dearest.of(&TokenSplit {
            input,
            output,
            ..TokenSplit::default()
        })
    }
}
