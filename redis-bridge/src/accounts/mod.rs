//! The books: budgets, usage, tenants' settings and objects, and their part of the admin API.

mod announced;
mod api;
mod books;
mod calendar;
mod durability;
mod keys;
mod nearly_spent;
mod objects;
mod options;
mod scripts;
mod service;
mod settings;

use std::sync::Arc;

use axum::Router;
use futures_util::future::BoxFuture;
use ragweir_bridge_core::{OptionalPart, Unavailable};
use ragweir_protocol::{Command, CommandResult};
use tokio::time::Instant;

pub use self::announced::Announced;
pub use self::api::{ApiError, in_time, parameters};
pub use self::books::Books;
pub use self::calendar::Month;
pub use self::nearly_spent::NearlySpentCopy;
pub use self::objects::{ObjectBounds, ObjectRecords};
pub use self::options::AccountsOptions;
pub use self::scripts::RunsScripts;
pub use self::service::Bookkeeper;

impl OptionalPart for Bookkeeper {
    fn perform<'a>(
        &'a self,
        command: &'a Command,
        _: Instant,
    ) -> Option<BoxFuture<'a, Result<CommandResult, Unavailable>>> {
        use Command::{Announce, CheckObjects, PlaceHold, Settings, Settlement};
        matches!(
            command,
            PlaceHold(_) | Settlement(_) | Settings(_) | Announce(_) | CheckObjects(_)
        )
        .then(|| Box::pin(self.serve(command)) as _)
    }

    fn routes(self: Arc<Self>) -> Router {
        api::routes(self)
    }

    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.run_background())
    }
}
