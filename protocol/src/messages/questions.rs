//! A question beside others: earlier ones of its conversation, and similar ones.

use bytes::Bytes;
use prost::Message;

use super::{Found, LogRead};

/// Adds a question to a conversation and asks what came before it.
#[derive(Clone, PartialEq, Message)]
pub struct Recall {
    #[prost(bytes = "bytes", tag = "1")]
    pub conversation: Bytes,
    /// A digest.
    #[prost(bytes = "bytes", tag = "2")]
    pub question: Bytes,
    #[prost(uint32, tag = "3")]
    pub window: u32,
    #[prost(uint64, tag = "4")]
    pub keep_ms: u64,
    /// Names the conversation if it is new, so that a lost one is not taken for an earlier one.
    #[prost(fixed64, tag = "5")]
    pub nonce: u64,
}

/// Asks for the answer to a similar question. It travels alone, since it waits for an embedding.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub route: String,
    /// A digest of the key without the question.
    #[prost(bytes = "bytes", tag = "3")]
    pub partition: Bytes,
    #[prost(string, tag = "4")]
    pub question: String,
    #[prost(double, tag = "5")]
    pub max_mismatch: f64,
    #[prost(uint64, tag = "6")]
    pub ttl_ms: u64,
    /// A digest of the route's answer-affecting policy. Evidence under another does not count.
    #[prost(bytes = "bytes", tag = "7")]
    pub policy: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Compared {
    #[prost(message, required, tag = "1")]
    pub read: LogRead,
    #[prost(message, optional, tag = "2")]
    pub found: Option<Found>,
    /// On a miss, what the bridge needs to learn from the answer. The worker only hands it back.
    #[prost(bytes = "bytes", tag = "3")]
    pub comparison: Bytes,
    /// The key of the answer that was found.
    #[prost(bytes = "bytes", tag = "4")]
    pub key: Bytes,
}
