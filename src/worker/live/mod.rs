//! Live streams: a call whose answer goes to the relay as it comes, and the requests that follow it there.
//!
//! - A follower needs marks that vouch for it, with no purge of its tenant since the stream was born. Otherwise
//!   it watches an answer that was just purged.
//! - An event is published only once it is whole, and as private if it holds an error or a session's id.
//!   Otherwise a follower sees what was for one caller.
//! - Pieces are numbered, and a recording that lacks one is deleted. Otherwise a stream with a hole looks
//!   whole.
//! - A listener's response ends cleanly only on a piece that says so. Otherwise a dead gateway's stream looks
//!   whole.
//! - The first client is held until the relay has the stream, and otherwise gets the answer in one piece.
//!   Otherwise a relay that has just failed costs it its answer.
//! - A stream's token is signed with the bridge's secret. Otherwise whoever can read Redis can read a sealed
//!   stream from the relay.
//! - Pieces go to the relay in callouts of their own, which the link's breaker does not stop. Otherwise an
//!   outage of Redis breaks every stream.

mod call;
mod following;
mod publisher;

pub use self::call::{LiveCall, Progress};
pub use self::following::Following;
pub use self::publisher::published_in;
