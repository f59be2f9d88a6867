//! What a call has used, in the terms in which providers charge.

use prost::Message;

/// What an answer used, so that a hit on it can be priced.
#[derive(Clone, PartialEq, Message)]
pub struct Consumption {
    /// The answer's, or else the request's.
    #[prost(string, tag = "1")]
    pub model: String,
    /// The request's, if that is another.
    #[prost(string, tag = "2")]
    pub asked_model: String,
    #[prost(message, required, tag = "3")]
    pub tokens: TokenSplit,
    /// The `service_tier` or `speed` that served it. Empty for the standard one.
    #[prost(string, tag = "4")]
    pub tier: String,
    #[prost(message, repeated, tag = "5")]
    pub tools: Vec<ToolUse>,
    /// If the answer lists each run of a model, those runs. They add up to this, and are priced in its place.
    #[prost(message, repeated, tag = "6")]
    pub runs: Vec<Consumption>,
    /// Writes to the provider's cache then cost more than other input, unless a price says otherwise.
    #[prost(bool, tag = "7")]
    pub is_anthropics: bool,
}

/// Of a tool that the provider runs.
#[derive(Clone, PartialEq, Message)]
pub struct ToolUse {
    #[prost(string, tag = "1")]
    pub tool: String,
    #[prost(uint64, tag = "2")]
    pub count: u64,
}

impl Consumption {
    /// The parts that each have one price.
    pub fn lines(&self) -> &[Self] {
        match self.runs.is_empty() {
            true => std::slice::from_ref(self),
            false => &self.runs,
        }
    }

    /// The same models, for so many tokens of plain input.
    pub fn of_input(&self, input: u64) -> Self {
        let tokens = TokenSplit {
            input,
            ..TokenSplit::default()
        };
        Self {
            tokens,
            ..self.clone()
        }
    }
}

/// Each token is in exactly one of these.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct TokenSplit {
    #[prost(uint64, tag = "1")]
    pub input: u64,
    #[prost(uint64, tag = "2")]
    pub cached_input: u64,
    #[prost(uint64, tag = "3")]
    pub cache_write: u64,
    #[prost(uint64, tag = "4")]
    pub cache_write_long: u64,
    #[prost(uint64, tag = "5")]
    pub output: u64,
    #[prost(uint64, tag = "6")]
    pub reasoning: u64,
    #[prost(uint64, tag = "7")]
    pub audio_input: u64,
    #[prost(uint64, tag = "8")]
    pub audio_output: u64,
}

impl TokenSplit {
    pub fn all_input(&self) -> u64 {
        [
            self.cached_input,
            self.cache_write,
            self.cache_write_long,
            self.audio_input,
        ]
        .into_iter()
        .fold(self.input, u64::saturating_add)
    }

    pub fn total(&self) -> u64 {
        self.all_input().saturating_add(self.all_output())
    }

    pub fn all_output(&self) -> u64 {
        (self.output.saturating_add(self.reasoning)).saturating_add(self.audio_output)
    }
}
