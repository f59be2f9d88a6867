//! The API keys that the admin API has issued. Only their digests are stored or sent.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;

use super::Position;
use crate::{Hasher, ShortDigest};

/// Begins every issued key, so that one is known for what it is wherever a client puts it.
pub const ISSUED_KEY_PREFIX: &str = "rwk_";

/// A worker calls a key wrong only if it has read the list within so long. Issuing and revoking take as long.
pub const KEY_LAG: Duration = Duration::from_millis(900);

/// Keys are found by it, so it must not change.
pub fn api_key_digest(key: &[u8]) -> ShortDigest {
    Hasher::new("api key").field(key).finish_short()
}

/// A page of what has changed since a position.
#[derive(Clone, PartialEq, Message)]
pub struct KeyNews {
    /// In another epoch than the one asked about, the list starts afresh with this page.
    #[prost(message, required, tag = "1")]
    pub position: Position,
    #[prost(message, repeated, tag = "2")]
    pub changes: Vec<KeyChange>,
    #[prost(bool, tag = "3")]
    pub has_more: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyChange {
    #[prost(bytes = "bytes", tag = "1")]
    pub digest: Bytes,
    /// Empty if the key is revoked.
    #[prost(string, tag = "2")]
    pub tenant: String,
    /// In ms since 1970.
    #[prost(uint64, optional, tag = "3")]
    pub expires_ms: Option<u64>,
}
