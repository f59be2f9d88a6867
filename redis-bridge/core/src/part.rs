//! Where an optional part plugs into a bridge.

use std::sync::Arc;

use axum::Router;
use futures_util::future::BoxFuture;
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{self as protocol, Command, CommandResult};
use tokio::time::Instant;

use crate::store::Unavailable;

/// A command under way.
pub type Performing<'a> = BoxFuture<'a, Result<CommandResult, Unavailable>>;

/// A feature that a bridge can do without. It reaches the store, the purge log and the metrics through
/// the bridge's [`BridgeState`](crate::BridgeState).
pub trait OptionalPart: Send + Sync {
    /// Is offered each command that the core does not perform. `None` leaves it to another part.
    fn perform<'a>(&'a self, _command: &'a Command, _arrived: Instant) -> Option<Performing<'a>> {
        None
    }

    /// Hears of each whole answer, with its entry if it was stored. Requests are waiting meanwhile, so
    /// anything slow belongs in a task of its own.
    fn filled(self: Arc<Self>, _fill: &protocol::Store, _stored: Option<&Entry>) {}

    /// Runs for as long as the bridge serves.
    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }

    /// What it adds to the admin API. These routes require the admin token, as purges do.
    fn routes(self: Arc<Self>) -> Router {
        Router::new()
    }

    /// What it serves to Envoy on the port for filters. It has to check for itself who is asking.
    fn envoy_routes(self: Arc<Self>) -> Router {
        Router::new()
    }

    /// What it serves on the admin port to anyone. These must show nothing of any tenant.
    fn public_routes(self: Arc<Self>) -> Router {
        Router::new()
    }
}
