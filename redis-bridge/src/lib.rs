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
mod similar;
mod store;
mod tls;

pub use options::Options;
pub use server::{Server, init_logging, termination};

/// For the project's own command and tests. It may change freely.
#[doc(hidden)]
pub mod internal {
    pub use crate::batch::Bridge;
    pub use crate::purge::{Purge, PurgeError};
    pub use crate::redis::RedisStore;
    pub use crate::store::*;
    pub use crate::tls::install_tls_provider;
}
