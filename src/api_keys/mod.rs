//! Tenants' API keys: where clients put them, and whose each is.

mod file;
mod issued;

use ragweir_protocol::ISSUED_KEY_PREFIX;

pub use self::file::FileKeys;
pub use self::issued::{IssuedKeys, KeyLists};
use crate::headers::Headers;

/// Holds the tenant of a request's key, in place of whatever the client sent.
pub const TENANT_HEADER: &str = "x-tenant-id";

/// Where the clients of OpenAI, Anthropic, Azure and Google put theirs.
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "api-key", "x-goog-api-key"];

/// One for each of those headers at most.
pub fn presented(headers: &Headers) -> impl Iterator<Item = &[u8]> {
    KEY_HEADERS
        .into_iter()
        .filter_map(|name| headers.first(name))
        .map(without_scheme)
}

pub fn is_issued(key: &[u8]) -> bool {
    key.starts_with(ISSUED_KEY_PREFIX.as_bytes())
}

/// The names of the headers that no backend may be sent. Envoy joins some that a client sends twice.
pub fn headers_with_issued(headers: &Headers) -> impl Iterator<Item = &'static str> {
    KEY_HEADERS
        .into_iter()
        .filter(|name| headers.list(name).map(without_scheme).any(is_issued))
}

fn without_scheme(value: &[u8]) -> &[u8] {
    match value.split_at_checked("bearer ".len()) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key.trim_ascii(),
        _ => value,
    }
}
