//! What is told of each request when it ends: a line in the request log, and a span.

mod journal;
mod log_line;
mod otlp;
mod spans;

use std::time::Duration;

pub use self::journal::{Journal, RequestRecord, Tokens};
pub use self::log_line::{LOG_PROPERTY, properties};
pub use self::spans::{COLLECTOR_CLUSTER, COLLECTOR_VARIABLES, Spans};

/// Envoy sets it on each request before any filter runs, and copies it to the reply.
pub const REQUEST_ID_HEADER: &str = "ragweir-request-id";

/// What only the host knows of a request.
pub struct Exchange {
    pub id: String,
    /// `None` if the client got nothing, or its request never came to the filter.
    pub first_byte: Option<Duration>,
}
