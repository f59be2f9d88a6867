//! The bridge between ragweir's filter and Redis. [`Server`] and [`Options`] are its public surface.

mod batch;
mod cache;
mod hot;
mod http;
mod limits;
mod metrics;
mod options;
mod purge;
mod redis;
mod server;
mod store;

pub use options::Options;
pub use server::{Server, init_logging, termination};

/// For the project's own tests, which join real bridges to workers in memory. It may change freely.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::Bridge;
    pub use crate::purge::{Purge, PurgeError};
    pub use crate::redis::RedisStore;
    pub use crate::store::*;
}
