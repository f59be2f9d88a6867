//! An object in a reply of the admin API. Its numbers are shown as they were written, since amounts are exact.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

#[derive(Default, Deserialize)]
pub struct Fields(BTreeMap<String, Box<RawValue>>);

impl Fields {
    pub fn get<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        let value = self
            .0
            .get(name)
            .and_then(|raw| serde_json::from_str(raw.get()).ok());
        value.unwrap_or_default()
    }

    /// `None` for null.
    pub fn text(&self, name: &str) -> Option<String> {
        let raw = self
            .0
            .get(name)
            .map(|raw| raw.get())
            .filter(|raw| *raw != "null")?;
        Some(serde_json::from_str(raw).unwrap_or_else(|_| raw.to_owned()))
    }

    /// The value as a table shows it.
    pub fn cell(&self, name: &str) -> String {
        let text = self.text(name).filter(|text| !text.is_empty());
        text.unwrap_or_else(|| "-".to_owned())
    }

    pub fn set(&mut self, name: &str, text: &str) -> serde_json::Result<()> {
        self.0.insert(name.to_owned(), to_raw_value(text)?);
        Ok(())
    }
}
