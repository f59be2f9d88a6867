//! The API keys that tenants are issued. They are kept with the books, and only as digests.

mod api;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::Router;
use ragweir_bridge_core::{BridgeState, OptionalPart, Performing, RedisStore, Script, Unavailable};
use ragweir_protocol::{Command, CommandResult, KeyChange, KeyNews, Position};
use redis::{Cmd, FromRedisValue};
use tokio::time::Instant;

use crate::accounts::{RunsScripts, script};

script!(SCRIPT, "keys.lua");
const KEYS: [&str; 5] = [
    "ragweir:{keys}:records",
    "ragweir:{keys}:by-tenant",
    "ragweir:{keys}:changes",
    "ragweir:{keys}:revoked",
    "ragweir:{keys}:head",
];
const PAGE: usize = 1000;
/// The bridge reads the purge log this often anyway.
const LOG_READ_AGE: Duration = Duration::from_millis(1500);

/// Its number, and the key's id, expiry and tenant.
type Change = (u64, String, u64, String);

pub struct ApiKeys {
    state: Arc<BridgeState<RedisStore>>,
    /// The first key that is issued brings a warning, if Redis could lose it.
    has_checked_redis: AtomicBool,
}

impl ApiKeys {
    pub fn new(state: Arc<BridgeState<RedisStore>>) -> Self {
        Self {
            state,
            has_checked_redis: AtomicBool::new(false),
        }
    }

    async fn run<T: FromRedisValue>(
        &self,
        action: &str,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        self.state
            .store
            .run(&SCRIPT, &KEYS, |command| arguments(command.arg(action)))
            .await
    }

    /// After a restart, a failover or a restore the purge log has a new epoch, and workers read all afresh.
    async fn news(&self, since: Position) -> Result<KeyNews, Unavailable> {
        let log_epoch = self
            .state
            .read_log_within(LOG_READ_AGE)
            .await?
            .position
            .epoch;
        let page = self.run("since", |command| _ = command.arg(since.sequence).arg(PAGE));
        let (epoch, last, changes, revoked): (u64, u64, Vec<Change>, Vec<String>) = page.await?;
        let epoch = epoch ^ log_epoch;
        if since.sequence > 0 && (epoch != since.epoch || last < since.sequence) {
            let position = Position {
                epoch: !since.epoch,
                sequence: 0,
            };
            return Ok(KeyNews {
                position,
                changes: Vec::new(),
                has_more: true,
            });
        }
        let sequence = changes
            .last()
            .map_or(since.sequence, |(number, ..)| *number);
        let change = |(_, id, expires_ms, tenant)| KeyChange {
            digest: hex::decode(id).unwrap_or_default().into(),
            tenant,
            expires_ms: Some(expires_ms).filter(|&ms| ms > 0),
        };
        let revoked = revoked.into_iter().map(|id| (0, id, 0, String::new()));
        Ok(KeyNews {
            position: Position { epoch, sequence },
            has_more: changes.len() == PAGE,
            changes: changes.into_iter().chain(revoked).map(change).collect(),
        })
    }
}

impl OptionalPart for ApiKeys {
    fn perform<'a>(&'a self, command: &'a Command, _: Instant) -> Option<Performing<'a>> {
        let Command::Keys(since) = command else {
            return None;
        };
        Some(Box::pin(async {
            self.news(*since).await.map(CommandResult::Keys)
        }))
    }

    fn routes(self: Arc<Self>) -> Router {
        api::routes(self)
    }
}
