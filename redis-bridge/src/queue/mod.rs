//! Queues for the slots of `concurrent` limits. `queue.lua` decides, and this wakes the worker that has won.

mod api;
mod mailboxes;
pub mod script;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use futures_util::future::BoxFuture;
use ragweir_bridge_core::{
    BridgeState, Database, OptionalPart, Performing, RedisStore, Unavailable,
};
use ragweir_protocol::{Command, CommandResult, Grants, QueueNews};
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::mailboxes::Mailboxes;
use self::script::{GRANTS_CHANNEL, QUEUE, read_grant};

pub struct Queues {
    state: Arc<BridgeState<RedisStore>>,
    mailboxes: Mailboxes,
    /// Until a worker has queued, the bridge listens for no grants.
    first_use: Notify,
}

impl Queues {
    pub fn new(state: Arc<BridgeState<RedisStore>>) -> Self {
        Self {
            state,
            mailboxes: Mailboxes::default(),
            first_use: Notify::new(),
        }
    }

    async fn tell(&self, news: &QueueNews) -> Result<CommandResult, Unavailable> {
        let store = &self.state.store;
        let output = store.run_script(Database::Control, &QUEUE, |command| {
            script::tell(command, news)
        });
        script::state(output.await?).map(CommandResult::Queued)
    }

    async fn await_grants(&self, worker: u64) -> Result<CommandResult, Unavailable> {
        Ok(CommandResult::Granted(Grants {
            grants: self.mailboxes.collect(worker).await,
        }))
    }

    async fn listen(&self) {
        self.first_use.notified().await;
        let store = &self.state.store;
        let grants = store.subscribe(Database::Control, GRANTS_CHANNEL, read_grant);
        let deliver = |(worker, grant)| self.mailboxes.deliver(worker, grant);
        grants.for_each(deliver).await;
    }
}

impl OptionalPart for Queues {
    fn perform<'a>(&'a self, command: &'a Command, _: Instant) -> Option<Performing<'a>> {
        let performing: Performing<'a> = match command {
            Command::Queue(news) => Box::pin(self.tell(news)),
            Command::AwaitGrants(worker) => Box::pin(self.await_grants(*worker)),
            _ => return None,
        };
        self.first_use.notify_one();
        Some(performing)
    }

    fn background(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.listen())
    }

    fn routes(self: Arc<Self>) -> Router {
        let router = Router::new().route("/v1/queues", get(api::list));
        router.with_state(self.state.clone())
    }
}
