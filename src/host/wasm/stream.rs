//! One HTTP stream's callbacks.

use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};
use ragweir_protocol::LIVE_HEADER;

use super::current::{Current, buffer};
use super::pairs::{headers, send};
use super::shared::Shared;
use super::wasi;
use crate::api_keys::TENANT_HEADER;
use crate::headers::Headers;
use crate::host::{ChunkAction, HeadersAction, RequestAction, StreamId};
use crate::request::{Incoming, ROUTE_HEADER, destination};
use crate::telemetry::REQUEST_ID_HEADER;
use crate::time::Time;

/// A body that is edited in place must fit Envoy's buffer limit, which is 1 MiB unless it is set.
const LARGEST_EDIT: usize = 1_000_000;

pub struct Stream {
    id: StreamId,
    shared: Rc<Shared>,
    /// These two are kept only if requests are reported.
    began: Option<Time>,
    first_byte: Option<Time>,
}

impl Stream {
    pub fn new(id: StreamId, shared: Rc<Shared>) -> Self {
        Self {
            id,
            shared,
            began: None,
            first_byte: None,
        }
    }

    fn note_first_byte(&mut self) {
        if self.began.is_some() {
            self.first_byte.get_or_insert_with(wasi::now);
        }
    }

    fn is_followed(&self) -> bool {
        self.shared.quietly(|filter| filter.follows(self.id)) == Some(true)
    }

    /// Editing a header makes Envoy choose its route again. A client's own is replaced or removed.
    fn name_route(&self) {
        self.shared.with(|filter| {
            let name = destination(filter.worker.policy(), &Current).header_value();
            _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, ROUTE_HEADER, name);
        });
    }

    fn request_body(&self, size: Option<usize>, ended: bool) -> Action {
        if !self.is_followed() {
            return Action::Continue;
        }
        self.go_on(
            self.shared
                .with(|filter| filter.request_body(wasi::now, self.id, &Current, size, ended)),
        )
    }

    fn go_on(&self, action: Option<RequestAction>) -> Action {
        if let Some(RequestAction::Continue) = action {
            self.shared.name_backends(self.id);
        }
        obey(action)
    }

    fn response_body(&self, size: Option<usize>, ended: bool) -> Action {
        let chunk = self.shared.with(|filter| {
            let bytes = match (filter.reads_response(self.id), size) {
                (true, Some(size)) => buffer(BufferType::HttpResponseBody, size),
                _ if ended && filter.follows(self.id) => Vec::new(),
                _ => return ChunkAction::Untouched,
            };
            filter.response_body(wasi::now(), self.id, &bytes, ended)
        });
        match (chunk, size) {
            (Some(ChunkAction::Replaced(bytes)), Some(size)) => {
                _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, size, &bytes)
            }
            (Some(ChunkAction::Dropped), size) => {
                if let Some(size @ 1..) = size {
                    _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, size, &[]);
                }
                // To continue would release the headers.
                return Action::Pause;
            }
            // Once a response has begun, a local reply skips the other filters, such as CORS.
            (Some(ChunkAction::Reply(reply)), Some(size))
                if ended && reply.body.len() <= LARGEST_EDIT =>
            {
                let framing = [
                    (":status", reply.status.to_string()),
                    ("content-length", reply.body.len().to_string()),
                ];
                replace_response_headers(
                    &Headers::from_iter(framing)
                        .iter()
                        .chain(reply.headers.iter())
                        .collect(),
                );
                _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, size, &reply.body)
            }
            (Some(ChunkAction::Reply(reply)), _) => return obey(Some(RequestAction::Reply(reply))),
            (Some(ChunkAction::Abort), _) => {
                _ = hostcalls::reset_http_response();
                return Action::Pause;
            }
            _ => {}
        }
        Action::Continue
    }

    fn end(&self) {
        if self.is_followed() {
            self.shared
                .with(|filter| filter.stream_ended(wasi::now(), self.id, &Current));
        }
    }
}

fn obey(action: Option<RequestAction>) -> Action {
    match action {
        None | Some(RequestAction::Continue) => Action::Continue,
        Some(RequestAction::Hold) => Action::Pause,
        Some(RequestAction::Reply(reply)) => {
            send(&reply);
            Action::Pause
        }
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, ended: bool) -> Action {
        self.began = self.shared.reports_requests.then(wasi::now);
        // Only the filter may send a request to the relay.
        if self.shared.has_live_streams && Current.header(LIVE_HEADER).is_some() {
            _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, LIVE_HEADER);
        }
        // First, so that a request that is saved for a refresh has the header too.
        if self.shared.names_routes {
            self.name_route();
        }
        let opened = self
            .shared
            .with(|filter| filter.request_headers(wasi::now, self.id, &Current, ended));
        let (action, edits) = opened.unzip();
        let edits = edits.unwrap_or_default();
        if let Some(RequestAction::Reply(_)) = action {
            return obey(action);
        }
        for name in edits.removed {
            _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, name);
        }
        if let Some(tenant) = edits.tenant {
            _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, TENANT_HEADER, Some(&tenant));
        }
        if edits.drops_length {
            _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, "content-length");
        }
        if edits.asks_for_identity {
            _ = hostcalls::set_map_value(
                MapType::HttpRequestHeaders,
                "accept-encoding",
                Some("identity"),
            );
        }
        self.go_on(action)
    }

    fn on_http_request_body(&mut self, size: usize, ended: bool) -> Action {
        self.request_body(Some(size), ended)
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.request_body(None, true)
    }

    fn on_http_response_headers(&mut self, _: usize, ended: bool) -> Action {
        if ended {
            self.note_first_byte();
        }
        if !self.is_followed() && self.began.is_none() {
            return Action::Continue;
        }
        let map = MapType::HttpResponseHeaders;
        let headers = headers(map);
        match self
            .shared
            .with(|filter| filter.response_headers(wasi::now(), self.id, &headers, ended))
        {
            None | Some(HeadersAction::Untouched) => {}
            Some(HeadersAction::Edited { set, remove }) => {
                (remove.iter()).for_each(|name| _ = hostcalls::remove_map_value(map, name));
                for (name, value) in set.iter() {
                    _ = hostcalls::set_map_value_bytes(
                        map,
                        str::from_utf8(name).unwrap_or_default(),
                        Some(value),
                    );
                }
            }
            Some(HeadersAction::Rewritten(head)) => replace_response_headers(&head),
            Some(HeadersAction::Held) => return Action::Pause,
            Some(HeadersAction::Replaced(reply)) => return obey(Some(RequestAction::Reply(reply))),
        }
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, ended: bool) -> Action {
        self.note_first_byte();
        self.response_body(Some(size), ended)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.response_body(None, true)
    }

    /// Envoy calls it also for a request that an earlier filter has answered.
    fn on_log(&mut self) {
        self.end();
        if self.shared.reports_requests {
            let first_byte = self
                .first_byte
                .zip(self.began)
                .map(|(at, began)| at.since(began));
            let properties = self
                .shared
                .with(|filter| filter.report(self.id, first_byte, &Current));
            for (name, value) in properties.unwrap_or_default() {
                _ = hostcalls::set_property(vec![name], Some(value.as_bytes()));
            }
        }
    }
}

impl Context for Stream {
    /// A stream that Envoy recreates for an internal redirect is not logged first.
    fn on_done(&mut self) -> bool {
        self.end();
        if self.shared.reports_requests {
            self.shared.quietly(|filter| filter.take_record(self.id));
        }
        true
    }
}

fn replace_response_headers(head: &Headers) {
    let id = hostcalls::get_map_value_bytes(MapType::HttpResponseHeaders, REQUEST_ID_HEADER)
        .ok()
        .flatten();
    let id = id.as_deref().filter(|_| !head.has(REQUEST_ID_HEADER));
    let named = head
        .iter()
        .chain(id.map(|id| (REQUEST_ID_HEADER.as_bytes(), id)))
        .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)));
    _ = hostcalls::set_map_bytes(MapType::HttpResponseHeaders, named.collect());
}
