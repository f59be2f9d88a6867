//! Fits the worker into Envoy. All that is true only of Envoy and proxy-wasm is here.
//!
//! [`Filter`] follows Envoy's callbacks and does no I/O, so that tests can drive it. `wasm` only
//! translates between it and the host's functions.

mod action;
mod bodies;
mod enforced;
mod filter;
mod shadow;
mod slices;
mod taps;
mod upload;
#[cfg(feature = "envoy")]
mod wasm;

pub use self::action::{ChunkAction, Effect, HeadersAction, MOST_REPLIES, RequestAction, StreamId};
pub use self::filter::Filter;
pub use self::taps::TAP_CONFIGURATION;
