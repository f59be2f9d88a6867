//! `ragweir prices`: a policy's `prices`, from a price list in LiteLLM's JSON format.

mod listing;

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};
use wildmatch::WildMatch;

use self::listing::Listing;
use crate::text_file;

/// An entry that only describes the format.
const SAMPLE: &str = "sample_spec";
const MOST_NAMED: usize = 3;

/// Print `prices` for a policy, from a price list in LiteLLM's JSON format
#[derive(clap::Args)]
pub struct PricesArgs {
    /// The list, such as LiteLLM's model_prices_and_context_window.json
    file: PathBuf,
    /// The models to price, as the list names them. `*` stands for any text. Repeat it for several
    #[arg(long = "model", value_name = "PATTERN", required = true)]
    patterns: Vec<String>,
}

impl PricesArgs {
    pub fn run(self) -> Result<()> {
        let file = self.file.display();
        let list: Map<String, Value> = serde_json::from_str(&text_file::read(&self.file)?)
            .with_context(|| {
                format!("{file} is no price list: give a JSON object with an entry for each model")
            })?;
        let mut prices: BTreeMap<String, String> = BTreeMap::new();
        let mut omissions: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (key, entry) in self.chosen(&list)? {
            let mut listing =
                Listing::read(key, entry).with_context(|| format!("{file}: {key:?}"))?;
            if let Some(price) = listing.price.take()
                && *prices.entry(listing.model).or_insert_with(|| price.clone()) != price
            {
                listing.omissions = vec!["a model whose name has another price already".to_owned()];
            }
            for omission in listing.omissions {
                omissions.entry(omission).or_default().push(key);
            }
        }
        for (omission, keys) in omissions {
            let others = keys
                .len()
                .checked_sub(MOST_NAMED)
                .filter(|&others| others > 0);
            let others = others.map_or(String::new(), |others| format!(" and {others} more"));
            let named = keys[..keys.len().min(MOST_NAMED)].join(", ");
            eprintln!(
                "left out: {}, for {}{others}",
                omission.escape_debug(),
                named.escape_debug()
            );
        }
        ensure!(
            !prices.is_empty(),
            "none of these models has a price for its tokens"
        );
        let entry = |(model, price)| format!("  - model: {}\n{price}", Value::String(model));
        let entries = String::from_iter(prices.into_iter().map(entry));
        Ok(write!(stdout(), "prices:\n{entries}")?)
    }

    /// A model's own maker lists it under its plain name, so those come first.
    fn chosen<'a>(&self, list: &'a Map<String, Value>) -> Result<Vec<(&'a String, &'a Value)>> {
        let mut chosen = BTreeMap::new();
        for pattern in &self.patterns {
            let wanted = WildMatch::new_case_insensitive(pattern.trim());
            let found = Vec::from_iter(
                list.iter()
                    .filter(|(key, _)| *key != SAMPLE && wanted.matches(key)),
            );
            ensure!(
                !found.is_empty(),
                "no model in {} matches {pattern:?}: names may begin with their provider, so try \"*{pattern}*\"",
                self.file.display()
            );
            chosen.extend(found);
        }
        let mut chosen = Vec::from_iter(chosen);
        chosen.sort_by_key(|(key, _)| key.contains('/'));
        Ok(chosen)
    }
}
