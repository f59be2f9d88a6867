//! Serves a worker's batch: all its operations at once, within the worker's deadline.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use ragweir_protocol::{
    Batch, Command, CommandResult, FULL_BATCH, Hasher, Operation, OperationReply, Position, Renew,
    Replies, Taken,
};
use tokio::time::{Instant, timeout_at};

use crate::codec::InTheClear;
use crate::metrics::Metrics;
use crate::part::OptionalPart;
use crate::purge::Purge;
use crate::state::BridgeState;
use crate::store::{FillEnd, Store, Unavailable, digest};
use crate::{cache, hot, limits};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Bridge<S> {
    pub(crate) state: Arc<BridgeState<S>>,
    pub(crate) parts: Vec<Arc<dyn OptionalPart>>,
}

impl<S: Store> Bridge<S> {
    /// With no optional part.
    pub fn new(store: S) -> Self {
        let state = BridgeState::new(store, Metrics::default(), Box::new(InTheClear));
        Self::of(Arc::new(state))
    }

    pub fn of(state: Arc<BridgeState<S>>) -> Self {
        Self {
            state,
            parts: Vec::new(),
        }
    }

    #[must_use]
    pub fn with(mut self, part: Arc<dyn OptionalPart>) -> Self {
        self.parts.push(part);
        self
    }

    pub async fn serve(&self, batch: Batch) -> Replies {
        let state = &*self.state;
        let arrived = Instant::now();
        // The last tenth is for the way back, so that what did finish still reaches the worker.
        let allowed = Duration::from_millis(batch.timeout_ms).min(LONGEST_TIMEOUT) * 9 / 10;
        let deadline = arrived + allowed;
        if batch.ping {
            return Replies {
                pong: timeout_at(deadline, state.store.ping()).await == Ok(Ok(())),
                ..Replies::default()
            };
        }

        let takes: Vec<_> = batch
            .operations
            .iter()
            .filter_map(|operation| match &operation.command {
                Some(Command::Take(take)) => {
                    Some((operation.id, limits::take(&state.store, take).shared()))
                }
                _ => None,
            })
            .collect();
        let taken = |id: u64| {
            let take = takes.iter().find(|(other, _)| *other == id);
            take.map(|(_, take)| take.clone())
        };
        let replies = batch.operations.iter().map(|operation| {
            let result = timeout_at(deadline, self.perform(operation, taken, arrived));
            result.map(|result| {
                Some(OperationReply {
                    id: operation.id,
                    result: Some(result.ok()?.ok()?),
                })
            })
        });
        let is_aside =
            |operation: &Operation| operation.command.as_ref().is_some_and(Command::is_aside);
        let read = async {
            match &batch.operations[..] {
                [only] if is_aside(only) => None,
                _ => timeout_at(deadline, state.read_log(arrived))
                    .await
                    .ok()?
                    .ok(),
            }
        };
        let (read, replies) = join(read, join_all(replies)).await;

        let mut replies: Vec<_> = replies.into_iter().flatten().collect();
        withhold_excess(&mut replies);
        state.metrics.batch(batch.operations.len(), replies.len());
        Replies {
            marks: read.and_then(|read| state.log.marks(batch.since, &read, arrived)),
            replies,
            pong: false,
            keeps_books: true,
        }
    }

    async fn perform<T: Future<Output = Result<Taken, Unavailable>>>(
        &self,
        operation: &Operation,
        taken: impl Fn(u64) -> Option<T>,
        arrived: Instant,
    ) -> Result<CommandResult, Unavailable> {
        let state = &*self.state;
        let store = &state.store;
        let Some(command) = &operation.command else {
            return Ok(CommandResult::Unsupported(()));
        };
        match command {
            Command::Take(_) => {
                let take = taken(operation.id).ok_or(Unavailable)?;
                return take.await.map(CommandResult::Taken);
            }
            Command::Lookup(lookup) => {
                let refused = async {
                    match taken(lookup.if_admitted) {
                        Some(take) => take.await.is_ok_and(|taken| !taken.admitted()),
                        // Its take went in another batch. An admitted request looks again.
                        None => lookup.if_admitted != 0,
                    }
                };
                let looked = cache::look_up(state, lookup, refused, arrived).await?;
                return Ok(CommandResult::Looked(looked));
            }
            // The rarer steps are boxed, so that a batch of lookups does not carry their state.
            Command::Store(fill) => {
                let (stored, entry) = Box::pin(cache::store_answer(state, fill, arrived)).await?;
                for part in &self.parts {
                    part.clone().filled(fill, entry.as_ref());
                }
                return Ok(CommandResult::Stored(stored));
            }
            Command::Recall(recall) => {
                let earlier = Box::pin(store.recall(recall)).await?;
                let digest = Hasher::new("history").field(earlier).finish();
                return Ok(CommandResult::Recalled(Bytes::copy_from_slice(&digest)));
            }
            Command::Sync(()) => drop(state.read_log(arrived).await?),
            Command::Correct(settle) => Box::pin(limits::settle(store, settle)).await?,
            Command::Release(release) => {
                let (key, how) = (digest(&release.key)?, FillEnd::Release(release.ending()));
                Box::pin(store.finish(key, release.token, how)).await?;
            }
            Command::Renew(renew) => Box::pin(self.renew(renew)).await?,
            Command::Report(report) => {
                state.metrics.usage(&report.usage);
                Box::pin(hot::record(store, report)).await?;
            }
            _ => {
                let performing = self
                    .parts
                    .iter()
                    .find_map(|part| part.perform(command, arrived));
                return match performing {
                    Some(performing) => performing.await,
                    None => Ok(CommandResult::Unsupported(())),
                };
            }
        }
        Ok(CommandResult::Done(()))
    }

    async fn renew(&self, renew: &Renew) -> Result<(), Unavailable> {
        let state = &*self.state;
        if !renew.key.is_empty() {
            let key = digest(&renew.key)?;
            state.store.renew_lease(key, renew.token).await?;
        }
        limits::renew(&state.store, renew).await
    }

    /// Returns once the purge is in force on every gateway.
    pub async fn purge(&self, purge: &Purge) -> Result<Position, Unavailable> {
        let state = &*self.state;
        let result = state.log.purge(&state.store, purge).await;
        state.metrics.purge(purge.soft, result.is_ok());
        result
    }
}

/// A worker that is given neither an answer nor the lease looks again.
fn withhold_excess(replies: &mut [OperationReply]) {
    let mut size = 0;
    for reply in replies {
        if let Some(CommandResult::Looked(looked)) = &mut reply.result {
            looked.found.take_if(|_| size >= FULL_BATCH);
            size += looked
                .found
                .as_ref()
                .map_or(0, |found| found.answer.body.len());
        }
    }
}
