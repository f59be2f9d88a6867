//! One model's entry in the list, as a price and all that a price cannot express.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ragweir_protocol::Amount;
use serde_json::{Map, Value};

/// How the list's field for each kind of token begins, and the price's field. Longer names come first.
const KINDS: [(&str, &str); 9] = [
    ("input_cost_per_token_cache_hit", "cached_input"),
    ("input_cost_per_token", "input"),
    ("cache_read_input_token_cost", "cached_input"),
    (
        "cache_creation_input_token_cost_above_1hr",
        "cache_write_long",
    ),
    ("cache_creation_input_token_cost", "cache_write"),
    ("input_cost_per_audio_token", "audio_input"),
    ("output_cost_per_token", "output"),
    ("output_cost_per_reasoning_token", "reasoning"),
    ("output_cost_per_audio_token", "audio_output"),
];
const TIERS: [&str; 3] = ["flex", "priority", "ultrafast"];
/// A field with one of these in its name bears on the bill.
const OF_MONEY: [&str; 4] = ["cost", "pricing", "multiplier", "free_requests"];
const LARGEST_PRICE: f64 = 1e6;

pub struct Listing {
    /// As its provider's API names it.
    pub model: String,
    /// The lines of YAML below `model`.
    pub price: Option<String>,
    pub omissions: Vec<String>,
}

/// In trillionths for one token.
type Rates = BTreeMap<&'static str, u128>;

/// By the number of tokens above which they hold, which is 0 for the plain ones.
type Tier = BTreeMap<u64, Rates>;

#[derive(Default)]
struct Reader {
    /// The standard one has no name.
    tiers: BTreeMap<&'static str, Tier>,
    tools: Rates,
    /// What Anthropic's fast mode multiplies every rate by.
    fast: Option<f64>,
    omissions: Vec<String>,
}

impl Listing {
    pub fn read(key: &str, entry: &Value) -> Result<Self> {
        let fields = entry
            .as_object()
            .context("this is no object: give it fields such as input_cost_per_token")?;
        let provider = fields.get("litellm_provider").and_then(Value::as_str);
        let plain = provider.and_then(|provider| key.strip_prefix(provider)?.strip_prefix('/'));
        let (model, mut reader) = (plain.unwrap_or(key).to_lowercase(), Reader::default());
        for (field, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            reader
                .field(field, value, fields)
                .with_context(|| field.escape_debug().to_string())?;
        }
        let price = reader
            .price()
            .filter(|_| !model.contains(['*', '?']) && !model.trim().is_empty());
        if price.is_none() {
            reader.omissions =
                vec!["an entry that is not one model with a price for its tokens".to_owned()];
        }
        Ok(Self {
            model,
            price,
            omissions: reader.omissions,
        })
    }
}

impl Reader {
    fn field(&mut self, field: &str, value: &Value, fields: &Map<String, Value>) -> Result<()> {
        match (field, kind_of(field)) {
            (_, Some((kind, tier, above))) => {
                let rate = self.trillionths(value, field)?;
                let rates = self
                    .tiers
                    .entry(tier)
                    .or_default()
                    .entry(above)
                    .or_default();
                rates.entry(kind).or_insert(rate);
            }
            ("search_context_cost_per_query", _) => {
                let sizes = value
                    .as_object()
                    .context("this is no object: give a price for each search_context_size")?;
                let fees: Vec<_> = sizes
                    .values()
                    .map(|fee| self.trillionths(fee, field))
                    .collect::<Result<_>>()?;
                if fees.iter().min() != fees.iter().max() {
                    self.omissions
                        .push("cheaper sizes of a search's context".to_owned());
                }
                let is_googles = fields
                    .get("litellm_provider")
                    .and_then(Value::as_str)
                    .is_some_and(|name| name == "gemini" || name.starts_with("vertex_ai-language"));
                let is_by_query = fields
                    .get("web_search_billing_unit")
                    .is_some_and(|unit| unit == "per_query");
                let tool = if is_googles && !is_by_query {
                    "grounded_prompt"
                } else {
                    "web_search"
                };
                self.tools
                    .extend(fees.into_iter().max().map(|fee| (tool, fee)));
            }
            ("google_maps_grounding_cost_per_query", _) => {
                let fee = self.trillionths(value, field)?;
                self.tools.insert("google_maps", fee);
            }
            ("provider_specific_entry", _) => {
                if let Some(factor) = value.get("fast") {
                    let sound = factor
                        .as_f64()
                        .filter(|factor| (1.0..=1000.0).contains(factor));
                    self.fast = Some(sound.with_context(|| {
                        format!("fast: {factor} is not a factor: write a number from 1 to 1000")
                    })?);
                }
                let names = value.as_object().into_iter().flat_map(Map::keys);
                self.omissions.extend(
                    names
                        .filter(|name| *name != "fast")
                        .map(|name| format!("{field}.{name}")),
                );
            }
            _ if OF_MONEY.iter().any(|word| field.contains(word))
                && value.as_f64() != Some(0.0) =>
            {
                let omission = if field.ends_with("_batches") {
                    "the prices of batches"
                } else {
                    field
                };
                if self.omissions.iter().all(|known| known != omission) {
                    self.omissions.push(omission.to_owned());
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn trillionths(&mut self, value: &Value, field: &str) -> Result<u128> {
        let price = value
            .as_f64()
            .filter(|price| (0.0..LARGEST_PRICE).contains(price));
        let exact = price.with_context(|| {
            format!("{value} is not a price: write a number from 0 up, like 2.5e-6")
        })? * 1e12;
        if (exact - exact.round()).abs() > 1e-3 {
            self.omissions.push(format!("the last digits of {field}"));
        }
        Ok(exact.round() as u128)
    }

    fn price(&mut self) -> Option<String> {
        let standard = self.tiers.remove("")?;
        if let Some(factor) = self.fast {
            let mut fast = standard.clone();
            (fast.values_mut().flat_map(Rates::values_mut))
                .for_each(|rate| *rate = (*rate as f64 * factor).round() as u128);
            self.tiers.insert("fast", fast);
        }
        let mut lines = self.members(&standard)?;
        let tiers = std::mem::take(&mut self.tiers);
        let tiers = Vec::from_iter(tiers.iter().filter_map(|(name, tier)| {
            Some(format!(
                "\n      {name}: {{ {} }}",
                self.members(tier)?.join(", ")
            ))
        }));
        if !tiers.is_empty() {
            lines.push(format!("tiers:{}", tiers.concat()));
        }
        if !self.tools.is_empty() {
            lines.push(format!(
                "tools: {{ {} }}",
                members_of(&self.tools, 1).join(", ")
            ));
        }
        Some(lines.iter().map(|line| format!("    {line}\n")).collect())
    }

    /// `None` if it has no price for plain input.
    fn members(&mut self, tier: &Tier) -> Option<Vec<String>> {
        const MILLION: u128 = 1_000_000;
        let mut steps = tier.iter().filter(|(_, rates)| rates.contains_key("input"));
        let plain = steps.next().filter(|(above, _)| **above == 0);
        let long = steps.next_back();
        if usize::from(plain.is_some()) + usize::from(long.is_some()) < tier.len() {
            self.omissions.push(
                "a tier or a step for long prompts that is incomplete, or one too many".to_owned(),
            );
        }
        let mut members = members_of(plain?.1, MILLION);
        members.extend(long.map(|(above, rates)| {
            format!(
                "long_prompt: {{ above: {above}, {} }}",
                members_of(rates, MILLION).join(", ")
            )
        }));
        Some(members)
    }
}

fn members_of(rates: &Rates, times: u128) -> Vec<String> {
    let mut rates = Vec::from_iter(rates);
    rates.sort_by_key(|(name, _)| !["input", "output"].contains(name));
    let member =
        |(name, rate): (_, &u128)| format!("{name}: {}", Amount::of_trillionths(rate * times));
    rates.into_iter().map(member).collect()
}

/// The kind of token, the tier and the length of prompt that a field is for.
fn kind_of(field: &str) -> Option<(&'static str, &'static str, u64)> {
    let (rest, kind) = KINDS
        .iter()
        .find_map(|(start, kind)| Some((field.strip_prefix(start)?, *kind)))?;
    let tiered = TIERS
        .iter()
        .find_map(|tier| Some((rest.strip_suffix(tier)?.strip_suffix('_')?, *tier)));
    let (rest, tier) = tiered.unwrap_or((rest, ""));
    let thousands = match rest {
        "" => 0_u32,
        _ => rest
            .strip_prefix("_above_")?
            .strip_suffix("k_tokens")?
            .parse()
            .ok()?,
    };
    Some((kind, tier, u64::from(thousands) * 1000))
}
