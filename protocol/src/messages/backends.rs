//! What each backend has done, for the status page.

use prost::Message;

use crate::Amount;

/// Since the worker's last news. It is sent once, and may be lost.
#[derive(Clone, PartialEq, Message)]
pub struct BackendNews {
    #[prost(message, repeated, tag = "1")]
    pub backends: Vec<BackendUse>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BackendUse {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub calls: u64,
    #[prost(uint64, tag = "3")]
    pub refusals: u64,
    #[prost(uint64, tag = "4")]
    pub failovers: u64,
    /// These three are of the answers that reported their usage.
    #[prost(uint64, tag = "5")]
    pub input_tokens: u64,
    #[prost(uint64, tag = "6")]
    pub cached_tokens: u64,
    #[prost(message, required, tag = "7")]
    pub prompt_cache_saved: Amount,
    #[prost(uint64, tag = "8")]
    pub rests_for_ms: u64,
}
