//! Queues for the slots of `concurrent` limits. `queue.lua` decides, and this wakes the worker that has won.
//!
//! It follows the Virtual Token Counter of Sheng et al., "Fairness in Serving Large Language Models" (OSDI
//! 2024). Each worker is a **member**, and sends the script its **news**: the places that it has entered and
//! left, and the slots that it still uses. Nothing in a queue outlasts its members, so its keys need no
//! migration.
//!
//! - The run that frees a slot grants it, and publishes the grant. Each waiting worker keeps one long poll open
//!   for those. Otherwise slots idle between polls.
//! - A tenant is charged its expected tokens at the grant, and corrected when the call ends. Otherwise one
//!   tenant takes every slot before its first call has ended.
//! - A tenant that returns is lifted to the least that a waiting one has had. Otherwise idling saves up credit.
//! - A slot lapses with its member, not 3 s after its grant. Otherwise a dead gateway is granted slots again
//!   and again.
//! - A worker has one piece of news on its way for each queue, and may send it again. Otherwise a lost reply
//!   enters a place twice, or frees no slot.
//! - A worker that may have lapsed takes a new membership, and enters its places again with their ages.
//!   Otherwise a late grant gives it a slot that another has.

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
