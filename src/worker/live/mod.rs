//! Live streams: a call whose answer goes to the relay as it comes, and the requests that follow it there.

mod call;
mod following;
mod publisher;

pub use self::call::{LiveCall, Progress};
pub use self::following::Following;
pub use self::publisher::published_in;
