//! What every bridge does: it serves workers' batches and the admin API from a [`Store`].
//!
//! Whatever a bridge can do without is an [`OptionalPart`] and lives in the crate `ragweir-bridge`,
//! which depends on this one. So nothing here can import such a part.
//!
//! This crate is internal to the project, and may change freely.

mod batch;
mod cache;
mod codec;
mod health;
mod hot;
mod http;
mod limits;
pub mod metrics;
mod part;
mod ports;
mod purge;
mod redis;
mod state;
mod store;

pub use self::batch::Bridge;
pub use self::cache::store_answer;
pub use self::codec::{EntryCodec, InTheClear};
pub use self::http::{ApiError, ApiQuery, read_body};
pub use self::part::{OptionalPart, Performing};
pub use self::ports::Ports;
pub use self::purge::{CompleteRead, Purge, PurgeError, spare_from_namespace_purges};
pub use self::redis::{Database, KeyScan, RedisStore, ScanError, Script, Subscription, keys};
pub use self::state::BridgeState;
pub use self::store::*;
