//! Fits the worker into Envoy. All that is true only of Envoy and proxy-wasm is here.
//!
//! [`Filter`] follows Envoy's callbacks and does no I/O, so that tests can drive it. `wasm` only
//! translates between it and the host's functions.
//!
//! What Envoy and its SDK do not forgive:
//!
//! - A reply to a stream that has gone kills the VM. So the filter keeps its own table of open streams.
//! - Replies nest on the stack, and about 300 in one callback kill the VM. So the filter sends 32, then wakes
//!   itself through its own queue.
//! - A callout from a stream's context never calls back once that stream is gone. So the filter calls out from
//!   the root context only.
//! - A queue wakes its reader at the end of the event loop's turn. So the filter batches that turn's operations
//!   into one callout.
//! - After a resume in the middle of a request's body, the next chunk can be dropped if it is not held. So the
//!   filter lets the next chunk carry the decision. If none comes within 50 ms it resumes, and then holds and
//!   resumes each later one. It never resumes a response.
//! - A callout's timer runs while the worker is too busy to send it. So the filter gives Envoy a long timeout,
//!   and keeps the real one itself.
//! - Without `allow_on_headers_stop_iteration`, a held request's body is never shown. So the filter asks after
//!   2 s whether Envoy has any of it, and only then goes on without it.
//! - The SDK's text getters panic on a header that is not UTF-8. So the filter reads bytes.
//! - A response that is held counts against the buffer limit. So the filter drops each chunk of an answer that
//!   it joins. It edits the last in place, or sends more than 1 MB as a local reply.
//! - Editing an empty error response in place hangs. So the filter replaces it with a local reply.
//! - Envoy and the filter would match some spellings of a path to different routes. So the filter names the
//!   route in a header, where routes have backends or keys of their own.
//! - A reload makes a second root context in the same VM. So the filter keeps one filter for each root. The
//!   only global lists them, for the tap.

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
