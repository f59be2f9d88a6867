//! What a worker asks of its host.

use std::time::Duration;

use bytes::Bytes;

use crate::headers::Headers;
use crate::reply::Reply;
use crate::time::Time;

/// How often the host calls `Worker::tick`.
pub const TICK: Duration = Duration::from_millis(50);

/// The Envoy cluster for calls that outlive their client. It leads to the backend past a **tap**, through
/// which the host shows the worker the response as it comes.
pub const LIVE_CLUSTER: &str = "ragweir_live";
/// Tells the tap which call a request is.
pub const CALL_HEADER: &str = "ragweir-call";

/// The host chooses it.
pub type RequestId = u32;

/// What becomes of a request.
#[derive(Debug)]
pub enum Decision {
    Forward,
    /// With an edit that asks for the stream's usage.
    ForwardAsking(BodyEdit),
    /// With this body. A response of status 200 is then held back, for `Joined` or `Reply`.
    ForwardEdited(Bytes),
    /// The body of the response that was held back.
    Joined(Bytes),
    /// It goes to the relay with this token. The reply has no body, which the relay gives.
    Relay(String, Reply),
    /// After `Forward`, it takes the place of the response.
    Reply(Reply),
}

/// Envoy can change a body without a copy only at its ends.
#[derive(Clone, Debug)]
pub struct BodyEdit {
    /// Of the body as it is.
    pub size: usize,
    /// So many of its first bytes give way to `start`.
    pub replaced: usize,
    pub start: Bytes,
}

impl BodyEdit {
    pub fn new_size(&self) -> usize {
        self.size.saturating_sub(self.replaced) + self.start.len()
    }

    pub fn apply(&self, body: &[u8]) -> Bytes {
        let rest = body.get(self.replaced..).unwrap_or_default();
        [&self.start, rest].concat().into()
    }
}

/// An HTTP call that the worker makes for itself.
#[derive(Debug)]
pub struct Callout {
    pub id: CalloutId,
    pub cluster: String,
    pub headers: Headers,
    pub body: Bytes,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CalloutId {
    Bridge(u64),
    Refresh(u64),
    Live(u64),
    Publish(u64),
    Spans,
    /// With the time at which it was asked.
    Unwritten(Time),
}
