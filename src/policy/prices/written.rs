//! A price as a policy has it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::price::{Price, Tier, is_standard_tier};
use super::rates::Rates;
use crate::policy::Tool;
use crate::policy::error::{Fault, Location, wrong};
use crate::policy::values::{Decimal, Name, Text};

const MILLION: u128 = 1_000_000;

/// A struct with a field for each kind of token. Serde's `flatten` would lose the place of an error.
macro_rules! with_rates {
    ($(#[$meta:meta])* $name:ident as $title:literal { $($before:tt)* } { $($after:tt)* }) => {
        $(#[$meta])*
        #[derive(Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = $title))]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($before)*
            /// For the prompt.
            input: Decimal,
            /// For the part of the prompt that the provider read from its own cache.
            cached_input: Option<Decimal>,
            /// For the part that it wrote to that cache.
            cache_write: Option<Decimal>,
            /// For what it wrote there for its longer lifetime, such as Anthropic's hour.
            cache_write_long: Option<Decimal>,
            /// For audio in the prompt.
            audio_input: Option<Decimal>,
            /// For what the model generated.
            output: Option<Decimal>,
            /// For the part of that which was reasoning.
            reasoning: Option<Decimal>,
            /// For the part that was audio.
            audio_output: Option<Decimal>,
            $($after)*
        }

        impl $name {
            fn rates(&self, at: &Location) -> Result<Rates<Option<u64>>, Fault> {
                let each = |field, written: Option<Decimal>| written.map(|price| for_one_token(price, at.field(field))).transpose();
                Ok(Rates {
                    input: each("input", Some(self.input))?,
                    cached_input: each("cached_input", self.cached_input)?,
                    cache_write: [each("cache_write", self.cache_write)?, each("cache_write_long", self.cache_write_long)?],
                    audio_input: each("audio_input", self.audio_input)?,
                    output: each("output", self.output)?,
                    reasoning: each("reasoning", self.reasoning)?,
                    audio_output: each("audio_output", self.audio_output)?,
                    ..Rates::default()
                })
            }
        }
    };
}

with_rates! {
    /// A price is for a million tokens, in your own currency, with at most six decimals. A kind of input that
    /// you leave out costs what `input` does, and a kind of output what `output` does. Anthropic's cache writes
    /// cost 1.25 times `input`, and those for an hour twice.
    WrittenPrice as "Price" {
        /// The model's name, in any case. It also takes that name with a date. `*` stands for any text, and
        /// alone takes every call that no other price does.
        pub(super) model: Text,
    } {
        /// The price of the whole call, once its prompt is long.
        long_prompt: Option<WrittenLongPrompt>,
        /// Prices by the `service_tier` or `speed` that served the call, such as `priority`, `flex` or `fast`.
        #[serde(default)]
        tiers: BTreeMap<Name, WrittenTier>,
        /// The price of one use of `web_search`, `web_fetch`, `file_search`, `code_interpreter`,
        /// `code_execution`, `image_generation` or `google_maps`, or of one `grounded_prompt` of Gemini's.
        #[serde(default)]
        tools: BTreeMap<Tool, Decimal>,
    }
}

with_rates! {
    /// A kind of token that you leave out keeps its ratio to `input`, or to `output`.
    WrittenTier as "Tier" {} {
        /// Default: the model's, raised or lowered as this tier is.
        long_prompt: Option<WrittenLongPrompt>,
    }
}

with_rates! {
    /// A kind of token that you leave out keeps its ratio to `input`, or to `output`.
    WrittenLongPrompt as "LongPrompt" {
        /// A prompt of more tokens than this is long. Cached ones count.
        above: u64,
    } {}
}

fn for_one_token(per_million: Decimal, at: Location) -> Result<u64, Fault> {
    let trillionths = per_million.0.in_trillionths();
    let fix = "give the price of a million tokens, with at most six decimals";
    at.require(trillionths.is_multiple_of(MILLION), "too fine", fix)?;
    Ok((trillionths / MILLION) as u64)
}

impl WrittenPrice {
    pub(super) fn validate(&self, at: &Location) -> Result<Price, Fault> {
        let standard = tier(Rates::standard(self.rates(at)?), &self.long_prompt, at)?;
        let mut price = Price {
            standard,
            ..Price::default()
        };
        for (name, written) in &self.tiers {
            let (at, name) = (at.field("tiers").field(name), name.to_ascii_lowercase());
            let is_own = !is_standard_tier(&name) && name != "auto";
            at.require(is_own, "this tier has the model's own price", "remove it")?;
            let mut tier = tier(
                standard.rates.varied(written.rates(&at)?),
                &written.long_prompt,
                &at,
            )?;
            let risen = |(above, long)| (above, tier.rates.rising_like(standard.rates, long));
            tier.long_prompt = tier.long_prompt.or(standard.long_prompt.map(risen));
            let is_new = price.tiers.insert(name, tier).is_none();
            at.require(is_new, "named twice", "remove one")?;
        }
        for (&tool, each) in &self.tools {
            let too_large = |_| {
                wrong("too large", "give the price of one use")
                    .at(at.field("tools").field(tool.into()))
            };
            let each = each.0.in_trillionths().try_into().map_err(too_large)?;
            price.tools.insert(tool, each);
        }
        Ok(price)
    }
}

fn tier(
    rates: Rates,
    long_prompt: &Option<WrittenLongPrompt>,
    at: &Location,
) -> Result<Tier, Fault> {
    let long = |long: &WrittenLongPrompt| {
        Ok((
            long.above,
            rates.varied(long.rates(&at.field("long_prompt"))?),
        ))
    };
    let long_prompt = long_prompt.as_ref().map(long).transpose()?;
    Ok(Tier { rates, long_prompt })
}
