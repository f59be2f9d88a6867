//! Reads from whichever context is the effective one.

use std::ops::Range;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use ragweir_protocol::LIVE_HEADER;

use super::pairs::headers;
use crate::headers::Headers;
use crate::request::Incoming;
use crate::telemetry::REQUEST_ID_HEADER;
use crate::worker::BodyEdit;

/// The request of whichever stream is the effective context.
pub struct Current;

impl Incoming for Current {
    fn header(&self, name: &str) -> Option<Vec<u8>> {
        hostcalls::get_map_value_bytes(MapType::HttpRequestHeaders, name).ok()?
    }

    fn headers(&self) -> Headers {
        headers(MapType::HttpRequestHeaders)
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.to_vec()).ok()?
    }

    fn body(&self, part: Range<usize>) -> Option<Vec<u8>> {
        let read = || hostcalls::get_buffer(BufferType::HttpRequestBody, part.start, part.len());
        (!part.is_empty()).then(|| read().ok()?)?
    }
}

pub fn buffer(kind: BufferType, size: usize) -> Vec<u8> {
    let bytes = (size > 0).then(|| hostcalls::get_buffer(kind, 0, size).ok()?);
    bytes.flatten().unwrap_or_default()
}

/// Of a request that is held with its headers.
pub fn replace_body(body: &[u8]) {
    set_length(body.len());
    // Envoy drains no more than it has.
    _ = hostcalls::set_buffer(BufferType::HttpRequestBody, 0, u32::MAX as usize, body);
}

pub fn edit_body(edit: &BodyEdit, sets_length: bool) {
    if sets_length {
        set_length(edit.new_size());
    }
    _ = hostcalls::set_buffer(BufferType::HttpRequestBody, 0, edit.replaced, &edit.start);
}

fn set_length(length: usize) {
    let length = length.to_string();
    _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, "content-length", Some(&length));
}

/// Editing a header makes Envoy choose its route again.
pub fn divert(token: &str, has_body: bool) {
    // Envoy needs the first to route at all, and logs and spans show the others.
    const KEPT: [&str; 6] = [
        REQUEST_ID_HEADER,
        "traceparent",
        "x-forwarded-proto",
        "x-forwarded-for",
        "x-request-id",
        "user-agent",
    ];
    let all = headers(MapType::HttpRequestHeaders);
    let names = all.iter().filter_map(|(name, _)| str::from_utf8(name).ok());
    for name in names.filter(|name| !name.starts_with(':') && !KEPT.contains(name)) {
        _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, name);
    }
    _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, LIVE_HEADER, Some(token));
    if has_body {
        replace_body(&[]);
    }
}
