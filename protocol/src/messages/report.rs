//! What only the worker sees.

use bytes::Bytes;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Report {
    #[prost(fixed64, tag = "1")]
    pub worker: u64,
    #[prost(message, repeated, tag = "2")]
    pub usage: Vec<Usage>,
    #[prost(message, repeated, tag = "3")]
    pub hot: Vec<HotKey>,
}

/// LLM tokens since the last report.
#[derive(Clone, PartialEq, Message)]
pub struct Usage {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub charged: u64,
    #[prost(uint64, tag = "3")]
    pub saved: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct HotKey {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub route: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub key: Bytes,
    #[prost(uint64, tag = "4")]
    pub hits: u64,
}
