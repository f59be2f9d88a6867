use std::ops::Range;

use crate::headers::{Headers, split_once};

/// What Envoy knows of the request whose callback is running. Each call costs, so none is made twice.
pub trait Incoming {
    fn header(&self, name: &str) -> Option<Vec<u8>>;
    fn headers(&self) -> Headers;
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    /// Part of the bytes that Envoy holds for the filter.
    fn body(&self, part: Range<usize>) -> Option<Vec<u8>>;

    /// The id of its connection, if that carries one request at a time.
    fn serial_connection(&self) -> Option<u64> {
        self.property(&["request", "protocol"])
            .filter(|protocol| protocol.starts_with(b"HTTP/1"))?;
        Some(u64::from_le_bytes(
            self.property(&["connection", "id"])?.try_into().ok()?,
        ))
    }

    /// As [`Self::body`], with only a little of it in the filter's memory at a time.
    fn pieces(&self, part: Range<usize>, each: &mut dyn FnMut(&[u8])) {
        const PIECE: usize = 64 << 10;
        for start in part.clone().step_by(PIECE) {
            each(
                &self
                    .body(start..part.end.min(start + PIECE))
                    .unwrap_or_default(),
            );
        }
    }
}

/// The path and the query.
pub fn split_target(target: &[u8]) -> (&[u8], &[u8]) {
    split_once(split_once(target, b'#').0, b'?')
}
