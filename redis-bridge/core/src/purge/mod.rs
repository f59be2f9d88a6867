//! Purges: how they are asked for, written to the log, followed and applied to entries.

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
