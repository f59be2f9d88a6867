//! The vectors of a batch of embeddings, each of which is an entry of its own.

use bytes::Bytes;
use prost::Message;

use super::{Answer, LogRead, Store};

/// A longer vector is not stored.
pub const LARGEST_ITEM: usize = 256 << 10;
pub const ITEMS_IN_A_PAGE: usize = 2048;

#[derive(Clone, PartialEq, Message)]
pub struct FetchItems {
    /// One after the other.
    #[prost(bytes = "bytes", tag = "1")]
    pub keys: Bytes,
    #[prost(uint64, tag = "2")]
    pub ttl_ms: u64,
    /// The page ends before a vector that would pass this.
    #[prost(uint32, tag = "3")]
    pub most_bytes: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ItemPage {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    /// One for each of the first keys. It has no vector if there is no fresh entry.
    #[prost(message, repeated, tag = "2")]
    pub items: Vec<Item>,
    /// The first entry that was found, without its vector.
    #[prost(message, optional, tag = "3")]
    pub head: Option<Answer>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Item {
    /// As the backend spelled it.
    #[prost(bytes = "bytes", tag = "1")]
    pub vector: Bytes,
    /// Its part of what its batch cost.
    #[prost(uint64, tag = "2")]
    pub llm_tokens: u64,
    #[prost(uint64, tag = "3")]
    pub age_ms: u64,
    #[prost(uint64, tag = "4")]
    pub fresh_ms: u64,
    /// As its answer named it.
    #[prost(string, tag = "5")]
    pub model: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct StoreItems {
    /// What the items have in common. Its `key` is all of theirs, one after the other.
    #[prost(message, required, tag = "1")]
    pub common: Store,
    #[prost(message, repeated, tag = "2")]
    pub items: Vec<Item>,
}
