//! Answers each request with the text of its configuration, once the request's body has ended.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType};

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| -> Box<dyn RootContext> { Box::<Replier>::default() });
}}

#[derive(Clone, Default)]
struct Replier {
    answer: Rc<[u8]>,
}

impl Replier {
    fn reply_at(&self, end_of_stream: bool) -> Action {
        if end_of_stream {
            let headers = vec![("content-type", "application/json")];
            self.send_http_response(200, headers, Some(&self.answer));
        }
        Action::Pause
    }
}

impl Context for Replier {}

impl RootContext for Replier {
    fn on_configure(&mut self, _size: usize) -> bool {
        self.answer = self.get_plugin_configuration().unwrap_or_default().into();
        !self.answer.is_empty()
    }

    fn create_http_context(&self, _id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(self.clone()))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

impl HttpContext for Replier {
    fn on_http_request_headers(&mut self, _count: usize, end_of_stream: bool) -> Action {
        self.reply_at(end_of_stream)
    }

    fn on_http_request_body(&mut self, _size: usize, end_of_stream: bool) -> Action {
        self.reply_at(end_of_stream)
    }
}
