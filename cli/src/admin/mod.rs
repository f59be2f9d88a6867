//! The commands that talk to a bridge's admin API. Its client is in `ragweir_feeds`, since feeds use it too.

mod fields;
pub mod hot;
pub mod key;
pub mod purge;
pub mod status;
mod table;
pub mod tenant;
pub mod usage;
