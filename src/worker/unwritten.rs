//! Asks Envoy's admin interface how many bytes it has yet to write to its clients. An Envoy that `ragweir` has
//! not configured has no such cluster, and the question then goes unanswered.

use std::time::Duration;

use bytes::Bytes;

use super::effect::{Callout, CalloutId};
use crate::headers::Headers;
use crate::time::Time;

const CLUSTER: &str = "ragweir_admin";
const PATH: &str = "/stats?type=Gauges&filter=(gateway.downstream_cx_tx_bytes_buffered|^http2.pending_send_bytes)$";

pub fn question(now: Time) -> Callout {
    Callout {
        id: CalloutId::Unwritten(now),
        cluster: CLUSTER.to_owned(),
        headers: Headers::from_iter([(":method", "GET"), (":path", PATH), (":authority", "envoy")]),
        body: Bytes::new(),
        timeout: Duration::from_secs(1),
    }
}

/// Adds up lines like `NAME: 123`.
pub fn bytes_in(page: &[u8]) -> Option<u64> {
    let values = str::from_utf8(page)
        .ok()?
        .lines()
        .filter_map(|line| line.rsplit_once(": ")?.1.parse().ok());
    values.reduce(u64::saturating_add)
}
