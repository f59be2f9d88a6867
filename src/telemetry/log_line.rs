//! The filter's part of a line in the request log. Envoy adds the time, the status and the duration.

use ragweir_protocol::Amount;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Exchange, RequestRecord};
use crate::outcome::Outcome;
use crate::policy::Policy;

/// Holds members of a JSON object, each followed by a comma.
pub const LOG_PROPERTY: &str = "ragweir_log";

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    tenant: Option<&'a str>,
    user: Option<&'a str>,
    route: Option<&'a str>,
    model: Option<&'a str>,
    outcome: Option<&'a str>,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    shadow: bool,
    backend: Option<&'a str>,
    attempts: usize,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    spend: Box<RawValue>,
    saved: Box<RawValue>,
    estimated: bool,
    provider_request_id: Option<&'a str>,
    first_byte_ms: Option<u64>,
}

/// What Envoy's access logs can read of a request, by name.
pub fn properties(
    record: &RequestRecord,
    exchange: &Exchange,
    policy: &Policy,
) -> Vec<(&'static str, String)> {
    let mut properties = vec![(
        LOG_PROPERTY,
        members(record, exchange).filter(|_| policy.has_request_log),
    )];
    if policy.access_log && record.outcome.is_some() {
        properties.extend([
            ("ragweir_tenant", record.tenant.as_deref().map(String::from)),
            (
                "ragweir_outcome",
                record.outcome.map(|outcome| <&str>::from(outcome).into()),
            ),
            (
                "ragweir_reason",
                record.outcome.map(|outcome| outcome.reason().into()),
            ),
            (
                "ragweir_tokens_charged",
                Some(record.tokens.charged.to_string()),
            ),
            (
                "ragweir_tokens_saved",
                Some(record.tokens.saved.to_string()),
            ),
        ]);
    }
    properties
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

fn members(record: &RequestRecord, exchange: &Exchange) -> Option<String> {
    let exact = |amount: Amount| RawValue::from_string(amount.to_string()).ok();
    let line = Line {
        id: &exchange.id,
        tenant: record.tenant.as_deref(),
        user: record.user.as_deref(),
        route: record.route.as_ref().map(|route| &*route.name),
        model: record.model.as_deref().or(record.asked_model.as_deref()),
        outcome: record.outcome.map(<&str>::from),
        reason: record.outcome.map(Outcome::reason),
        shadow: record.is_shadows,
        backend: record.call.backend.as_deref(),
        attempts: record.call.attempts,
        input_tokens: record.counts.input_tokens,
        cached_tokens: record.counts.cached_tokens,
        output_tokens: record.counts.output_tokens,
        spend: exact(record.counts.spend)?,
        saved: exact(record.counts.saved)?,
        estimated: record.is_estimate,
        provider_request_id: record.call.providers_id.as_deref(),
        first_byte_ms: exchange.first_byte.map(ragweir_protocol::millis),
    };
    let object = serde_json::to_string(&line).ok()?;
    // Some readers end a line at these too.
    let members = object.strip_prefix('{')?.strip_suffix('}')?;
    let escape = |text: String, end: char| match text.contains(end) {
        true => text.replace(end, &format!("\\u{:04x}", u32::from(end))),
        false => text,
    };
    Some(
        ['\u{85}', '\u{2028}', '\u{2029}']
            .into_iter()
            .fold(format!("{members},"), escape),
    )
}
