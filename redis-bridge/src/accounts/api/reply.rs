//! What the routes of accounts have in common: their patience with Redis, and exact numbers.

use std::time::Duration;

use ragweir_bridge_core::{Unavailable, within};
use ragweir_protocol::{Amount, Counts};
use serde::ser::Error;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

const REDIS_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn in_time<T, E: From<Unavailable>>(
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    within(REDIS_TIMEOUT, work).await
}

/// A JSON number with every digit, which a double would round.
#[derive(Clone, Copy)]
pub struct Exact(pub Amount);

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        RawValue::from_string(self.0.to_string())
            .map_err(S::Error::custom)?
            .serialize(to)
    }
}

#[derive(Serialize)]
pub struct Totals {
    pub requests: u64,
    pub hits: u64,
    pub refused: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub spend: Exact,
    pub saved: Exact,
    pub cached_tokens: u64,
    pub cache_write_tokens: u64,
    pub reasoning_tokens: u64,
    pub failed: u64,
    pub estimated_spend: Exact,
    pub prompt_cache_saved: Exact,
}

impl From<Counts> for Totals {
    fn from(counts: Counts) -> Self {
        Self {
            requests: counts.requests,
            hits: counts.hits,
            refused: counts.refused,
            input_tokens: counts.input_tokens,
            output_tokens: counts.output_tokens,
            spend: Exact(counts.spend),
            saved: Exact(counts.saved),
            cached_tokens: counts.cached_tokens,
            cache_write_tokens: counts.cache_write_tokens,
            reasoning_tokens: counts.reasoning_tokens,
            failed: counts.failed,
            estimated_spend: Exact(counts.estimated_spend),
            prompt_cache_saved: Exact(counts.prompt_cache_saved),
        }
    }
}
