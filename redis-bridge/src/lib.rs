//! The bridge between ragweir's filter and Redis. [`Server`] and [`Options`] are its public surface.
//!
//! What every bridge does is in the crate `ragweir-bridge-core`. This one adds the flags and the
//! optional parts, each of which is a module here and one line in `server.rs`.

mod accounts;
mod api_keys;
mod backends;
mod erasure;
mod items;
mod options;
mod process;
mod queue;
mod relay;
mod sealing;
mod server;
mod similar;
mod status_page;
mod tls;
mod warnings;

pub use options::Options;
pub use process::{init_logging, termination};
pub use server::Server;

/// For the project's own command. It may change freely.
#[doc(hidden)]
pub mod internal {
    pub use crate::accounts::{
        Books, Month, NearlySpentCopy, ObjectBounds, ObjectRecords, RunsScripts,
    };
    pub use crate::items::Items;
    pub use crate::queue::{Mailboxes, script as queue_script};
    pub use crate::tls::install_tls_provider;
}
