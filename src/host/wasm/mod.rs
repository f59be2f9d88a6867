//! Translation between proxy-wasm and the filter, and nothing else.

mod current;
mod memory;
mod pairs;
mod root;
mod shared;
mod siblings;
mod stream;
mod tap;
mod wasi;

use proxy_wasm::traits::RootContext;
use proxy_wasm::types::LogLevel;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(LogLevel::Warn);
    proxy_wasm::set_root_context(|_| -> Box<dyn RootContext> { Box::<root::Root>::default() });
}}
