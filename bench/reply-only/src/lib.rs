//! The least that a Wasm filter can do, for the benchmarks to compare with. With a configuration, it answers
//! each request with that text. Without, it copies each body and each chunk in, and passes them on.

use std::hint::black_box;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| -> Box<dyn RootContext> { Box::<Floor>::default() });
}}

#[derive(Clone, Default)]
struct Floor {
    answer: Rc<[u8]>,
}

impl Floor {
    fn act_on_request(&self, size: usize, end_of_stream: bool) -> Action {
        if end_of_stream && self.answer.is_empty() {
            black_box(self.get_http_request_body(0, size));
            return Action::Continue;
        }
        if end_of_stream {
            let headers = vec![("content-type", "application/json")];
            self.send_http_response(200, headers, Some(&self.answer));
        }
        Action::Pause
    }
}

impl Context for Floor {}

impl RootContext for Floor {
    fn on_configure(&mut self, _size: usize) -> bool {
        self.answer = self.get_plugin_configuration().unwrap_or_default().into();
        true
    }

    fn create_http_context(&self, _id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(self.clone()))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

impl HttpContext for Floor {
    fn on_http_request_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        self.act_on_request(0, end_of_stream)
    }

    fn on_http_request_body(&mut self, size: usize, end_of_stream: bool) -> Action {
        self.act_on_request(size, end_of_stream)
    }

    fn on_http_response_body(&mut self, size: usize, _end_of_stream: bool) -> Action {
        if self.answer.is_empty() {
            black_box(self.get_http_response_body(0, size));
        }
        Action::Continue
    }
}
