//! What ragweir's filter and bridge share. It is internal to the project: the stable surface is the
//! wire format, not these types.

mod amount;
pub mod bucket;
mod digest;
pub mod entry;
mod messages;
pub mod packed;

use std::time::Duration;

pub use amount::Amount;
pub use digest::{Digest, Hasher, ShortDigest};
pub use messages::*;

/// Raised only for a change that an older peer would misread. New fields and operations are not one:
/// a bridge skips fields that it does not know, and answers such operations with `Unsupported`.
pub const VERSION: u32 = 1;

pub const BATCH_PATH: &str = "/v1/batch";

/// Holds the secret that a bridge off loopback asks of filters.
pub const SECRET_VARIABLE: &str = "RAGWEIR_BRIDGE_SECRET";

/// How long a read of the purge log vouches for answers, and so how long a purge takes to return.
/// An allowance drawn ahead lasts as long.
pub const WINDOW: Duration = Duration::from_millis(200);

/// How long a fill lease or a concurrency slot outlives its last renewal.
pub const LEASE: Duration = Duration::from_secs(3);

/// The same for a worker's places and slots in a queue. Another worker needs a moment to see them lapse.
pub const MEMBERSHIP: Duration = Duration::from_millis(2800);

/// How long a budget's hold outlives its last renewal.
pub const HOLD: Duration = Duration::from_secs(30);

/// Of the budgets that are nearly spent, so many of the latest are remembered.
pub const MOST_NEARLY_SPENT: usize = 32_768;

/// How long nobody queues on a key whose answer could not be stored.
pub const PASS: Duration = Duration::from_secs(5);

/// The longest that a bridge holds a waiting lookup before it says that the lease is still taken.
pub const LONGEST_HOLD: Duration = Duration::from_secs(2);

/// A policy's `max_answer` is at most this, so that any stored answer fits in a batch.
pub const LARGEST_ANSWER: usize = 16 << 20;
/// A larger one travels by itself, apart from small commands.
pub const LARGE_ANSWER: usize = 32 << 10;
/// A batch, or its replies, takes no further answer once it is this large.
pub const FULL_BATCH: usize = 8 << 20;
/// Also the largest response that Envoy buffers from a bridge.
pub const LARGEST_BATCH: usize = 32 << 20;
pub const MOST_OPERATIONS: usize = 256;

pub const LONGEST_TENANT: usize = 256;

/// Stands for every tenant in a purge, and so cannot name one.
pub const EVERY_TENANT: &str = "*";

/// A URL cannot hold one or two dots as a segment, so the admin API could not name such a tenant.
pub fn is_tenant_name(name: &str) -> bool {
    (1..=LONGEST_TENANT).contains(&name.len())
        && ![EVERY_TENANT, ".", ".."].contains(&name)
        && !name.chars().any(char::is_control)
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
