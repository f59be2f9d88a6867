//! The operator's account at a backend whose key the gateway holds. All tenants act as that one account,
//! so the backend cannot keep them apart, and the gateway must.

use std::rc::Rc;

use super::error::wrong;
use super::values::{HeaderName, from_text, glob_matches};
use crate::headers::Headers;

/// These give a client's address away.
const ADDRESS_HEADERS: [&str; 13] = [
    "cf-connecting-ip",
    "cf-connecting-ipv6",
    "cloudfront-viewer-address",
    "fastly-client-ip",
    "forwarded",
    "true-client-ip",
    "x-azure-clientip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-envoy-external-address",
    "x-forwarded-for",
    "x-original-forwarded-for",
    "x-real-ip",
];

/// With one of these, a client would choose which account or project is used and billed.
const ACCOUNT_HEADERS: [&str; 10] = [
    "anthropic-user-profile-id",
    "anthropic-workspace-id",
    "chatgpt-account-id",
    "lightrag-workspace",
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
    "x-portkey-config",
    "x-portkey-provider",
    "x-portkey-virtual-key",
];

/// With one of these, a backend could serve another call than the one that was checked.
pub const REQUEST_OVERRIDES: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The headers of an answer that describe the account or its quota.
const OF_THE_ACCOUNT: [&str; 15] = [
    "anthropic-fast-*",
    "anthropic-organization-id",
    "anthropic-priority-*",
    "anthropic-ratelimit-*",
    "anthropic-workspace-id",
    "llm_provider-*",
    "openai-organization",
    "openai-project",
    "ratelimit",
    "ratelimit-*",
    "x-codex-*",
    "x-litellm-key-*",
    "x-rate-limit-*",
    "x-ratelimit-*",
    "x-ratelimitbysize-*",
];

/// What Envoy removes, beside credentials, from a request that it sends with the gateway's key.
pub fn withheld_headers() -> impl Iterator<Item = &'static str> {
    ADDRESS_HEADERS
        .into_iter()
        .chain(ACCOUNT_HEADERS)
        .chain(REQUEST_OVERRIDES)
}

/// Whether `pass_headers` can make a difference to it.
pub(super) fn is_ever_removed(name: &str) -> bool {
    withheld_headers()
        .chain(OF_THE_ACCOUNT)
        .any(|glob| glob_matches(glob, name.as_bytes()))
        && !name.contains('*')
}

#[derive(Debug)]
pub struct ProviderAccount {
    /// For the log.
    pub key_variable: String,
    pub pass_headers: Vec<HeaderName>,
    /// The route names no `api`, so nothing could count what a call costs.
    pub passes_only_free_calls: bool,
    /// Whether tenants' objects are kept apart.
    pub guards_objects: bool,
}

/// The operator's own objects.
#[derive(Clone, Debug)]
pub struct SharedObjects(pub Rc<[ObjectPattern]>);

#[derive(Clone, Debug)]
pub struct ObjectPattern(String);

from_text!(ObjectPattern, {
    "description": "An object's id, or its start and a `*`.",
    "type": "string", "minLength": 1, "examples": ["vs_abc123", "file-docs*"]
}, |text| {
    let text = text.trim();
    let start = text.strip_suffix('*').unwrap_or(text);
    let is_valid = !text.is_empty() && start.bytes().all(|byte| byte.is_ascii_graphic() && !b"*,".contains(&byte));
    let pattern = is_valid.then(|| ObjectPattern(text.to_owned()));
    pattern.ok_or_else(|| wrong("not an id", "write each id by itself, or its start and a *, like [vs_abc123, \"file-docs*\"]"))
});

impl SharedObjects {
    pub fn are_all(&self) -> bool {
        self.0.iter().any(|pattern| pattern.0 == "*")
    }

    /// Without a bare `*`, which says nothing of where an object is.
    pub fn named(&self) -> Self {
        Self(
            self.0
                .iter()
                .filter(|pattern| pattern.0 != "*")
                .cloned()
                .collect(),
        )
    }

    pub fn include(&self, id: &[u8]) -> bool {
        self.0.iter().any(|pattern| glob_matches(&pattern.0, id))
    }
}

impl ProviderAccount {
    /// For a route that guards nothing itself.
    pub fn unguarded(key_variable: &str, pass_headers: Vec<HeaderName>) -> Self {
        Self {
            key_variable: key_variable.to_owned(),
            pass_headers,
            passes_only_free_calls: false,
            guards_objects: false,
        }
    }

    /// An answer's headers without those that are for the operator alone, and the names of those.
    pub fn screen(&self, headers: &Headers) -> (Headers, Vec<String>) {
        let is_private = |name: &[u8]| {
            OF_THE_ACCOUNT.iter().any(|glob| glob_matches(glob, name))
                && self
                    .pass_headers
                    .iter()
                    .all(|passed| passed.as_bytes() != name)
        };
        let (mut kept, mut removed) = (Headers::with_room(), Vec::new());
        for (name, value) in headers.iter() {
            match is_private(name) {
                true => removed.push(String::from_utf8_lossy(name).into_owned()),
                false => kept.push(name, value),
            }
        }
        (kept, removed)
    }
}
