//! The tap: this module's second plugin, on the internal listener that live calls pass. A callout gives its
//! response only at the end, so the tap hands each chunk to the filter that made the call.
//!
//! Envoy runs both on one worker and in one VM, which is how they reach each other.

use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType, MapType};

use super::current::{Current, buffer};
use super::pairs::{headers, send};
use super::shared::Shared;
use super::{siblings, wasi};
use crate::denial::Denial;
use crate::headers::number;
use crate::host::StreamId;
use crate::reply::Reply;
use crate::request::Incoming;
use crate::worker::{CALL_HEADER, CallId};

pub struct Tap {
    id: StreamId,
    call: Option<(Rc<Shared>, CallId)>,
}

impl Tap {
    pub fn new(id: StreamId) -> Self {
        Self { id, call: None }
    }

    fn body(&self, size: usize, ended: bool) -> Action {
        if let Some((shared, call)) = &self.call {
            let chunk = buffer(BufferType::HttpResponseBody, size);
            shared.with(|filter| filter.tap_body(wasi::now(), *call, chunk.into(), ended));
            // The callout would otherwise keep it all.
            if size > 0 {
                _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, size, &[]);
            }
        }
        Action::Continue
    }
}

impl HttpContext for Tap {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let name = Current.header(CALL_HEADER).and_then(|name| number(&name));
        let claim = |shared: Rc<Shared>| {
            let call = shared.with(|filter| filter.claim_tap(name?, self.id))??;
            Some((shared, call))
        };
        self.call = siblings::all().into_iter().find_map(claim);
        if self.call.is_none() {
            send(&Reply::denied(&Denial::StreamLost));
            return Action::Pause;
        }
        _ = hostcalls::remove_map_value(MapType::HttpRequestHeaders, CALL_HEADER);
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, ended: bool) -> Action {
        if let Some((shared, call)) = &self.call {
            let headers = headers(MapType::HttpResponseHeaders);
            shared.with(|filter| filter.tap_headers(wasi::now(), *call, headers, ended));
            _ = hostcalls::remove_map_value(MapType::HttpResponseHeaders, "content-length");
        }
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, ended: bool) -> Action {
        self.body(size, ended)
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.body(0, true)
    }
}

impl Context for Tap {
    fn on_done(&mut self) -> bool {
        if let Some((shared, call)) = self.call.take() {
            shared.with(|filter| filter.tap_ended(wasi::now(), call));
        }
        true
    }
}
