//! Purges: how they are asked for, written to the log, followed and applied to entries.
//!
//! These rules keep the promise that no request gets a purged answer. The scenarios take each out in turn, and
//! require that an old answer is then served.
//!
//! - An entry records **born**, the log's position before its backend call began, and is void if one of its
//!   tags has a later mark. Otherwise a slow fill stores the old answer after the purge.
//! - **Vouching**: an answer that a request did not fetch rests on a read of the log that was sent less than
//!   200 ms before the request started, or later. Otherwise the local cache, a shared lookup or a shared fill
//!   serves what was just purged.
//! - A purge returns 200 ms after it commits. Otherwise a read from just before it still vouches.
//! - A read is timed from when it was sent, and the bridge reports its age. Otherwise a delayed reply looks
//!   fresh, or two windows add up.
//! - A missing log, or a new replication id, starts a new random **epoch** that voids everything. Otherwise a
//!   restart or failover forgets a purge.
//! - Whatever is older than the trimmed part of the log is void. Otherwise a new bridge never hears of a purge.
//! - A tenant's folded purges void all its earlier answers, on a bridge that has not read them. Otherwise a new
//!   bridge never hears of those purges.
//! - A gap in the log that no fold is known to cover counts as trimmed. Otherwise an older bridge's trimming,
//!   or lost shares, hide a purge.
//! - An answer with unknown documents or no namespace counts as affected. Otherwise a purge misses what it
//!   cannot name.
//! - A refetch logs a purge of nothing, and a lookup that hears of one fetches its entry again. Otherwise a
//!   local cache keeps the replaced answer.
//! - Redis remembers for an hour when a key's last refetch ran, and turns away calls that overlapped it.
//!   Otherwise a slow fill brings the replaced answer back.
//! - An answer that declares an older version is turned away, whenever it was born. Otherwise a lagging replica
//!   refills the old answer.
//!
//! A second key holds the log's **shares**: the bytes of the 64 tenants that hold most of it. When one holds
//! more than is left free, its oldest purges are deleted and **folded** into one mark for that tenant. A bridge
//! that has read a purge keeps its exact marks. The shares also record how many purges the log lacks, which
//! shows when anything else has removed one.

mod bulk;
mod follower;
mod ledger;
mod prepared;
mod request;
mod tags;

pub use bulk::{BulkPurges, Busy};
pub use follower::{CompleteRead, Follower};
pub use ledger::Validity;
pub use prepared::Purge;
pub use request::{LARGEST_REQUEST, PurgeError};
pub use tags::{spare_from_namespace_purges, tags_of};
