//! The consumer group's commands.

use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use redis::aio::MultiplexedConnection;
use redis::streams::{
    StreamInfoGroup, StreamInfoGroupsReply, StreamMaxlen, StreamPendingReply, StreamRangeReply,
    StreamReadOptions,
};
use redis::{AsyncCommands, AsyncConnectionConfig, RedisResult, Script};
use tokio::time::{Instant, sleep, timeout_at};

use super::message::{MAX_PURGE_BYTES, Message};
use crate::metrics::Backlog;

const TIMEOUT: Duration = Duration::from_secs(5);
const BLOCK_MILLISECONDS: usize = 1000;
const BATCH_MESSAGES: usize = 256;
const MAX_DEAD_LETTERS: usize = 100_000;
/// Feeds take turns, so they can share one name, and restarts leave no consumers behind.
const CONSUMER: &str = "ragweir-feed";

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("renew.lua")));

pub struct StreamNames {
    pub stream: String,
    pub group: String,
    pub dead_letters: String,
}

pub enum StreamTurn {
    PurgeBatch(Vec<Message>),
    Empty,
    /// An earlier batch is neither acknowledged nor old enough to take over.
    Taken,
}

/// How long a claimed batch is this feed's alone, unless the claim is renewed.
#[derive(Clone, Copy)]
pub struct Tenure {
    pub since: Instant,
    pub lasts: Duration,
}

pub struct ConsumerGroup<'a> {
    redis: MultiplexedConnection,
    names: &'a StreamNames,
}

impl<'a> ConsumerGroup<'a> {
    /// A new group starts at the stream's beginning: what was sent before the first feed still counts.
    pub async fn join(client: &redis::Client, names: &'a StreamNames) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT));
        let mut redis = client
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        match redis
            .xgroup_create_mkstream::<_, _, _, ()>(&names.stream, &names.group, "0")
            .await
        {
            Err(error) if error.code() != Some("BUSYGROUP") => Err(error),
            _ => Ok(Self { redis, names }),
        }
    }

    pub async fn claim(&mut self, reclaim_after: Duration) -> RedisResult<StreamTurn> {
        type Fields = (String, Option<Vec<u8>>, Option<Vec<u8>>);
        let batch: Option<Vec<Fields>> = CLAIM
            .key(&self.names.stream)
            .arg(&self.names.group)
            .arg(CONSUMER)
            .arg(reclaim_after.as_millis() as u64)
            .arg(BATCH_MESSAGES)
            .arg(MAX_PURGE_BYTES + 1)
            .invoke_async(&mut self.redis)
            .await?;
        Ok(match batch {
            None => StreamTurn::Taken,
            Some(batch) if batch.is_empty() => StreamTurn::Empty,
            Some(batch) => StreamTurn::PurgeBatch(
                batch
                    .into_iter()
                    .map(|(id, format, purge)| Message { id, format, purge })
                    .collect(),
            ),
        })
    }

    /// Renews the claim until that fails or is late. Another feed may then send newer versions.
    pub async fn keep_renewing(
        &mut self,
        messages: &[Message],
        claim: Tenure,
    ) -> anyhow::Result<Infallible> {
        const LAPSED: &str = "a batch's claim lapsed: raise --reclaim-after if this recurs";
        let ids: Vec<_> = messages.iter().map(|message| &message.id).collect();
        let mut renew = RENEW.key(&self.names.stream);
        renew.arg(&self.names.group).arg(CONSUMER).arg(&ids);
        let mut lapses = claim.since + claim.lasts;
        loop {
            sleep(claim.lasts / 4).await;
            let sent = Instant::now();
            ensure!(sent < lapses, LAPSED);
            let renewed = timeout_at(lapses, renew.invoke_async::<()>(&mut self.redis));
            renewed.await.context(LAPSED)??;
            lapses = sent + claim.lasts;
        }
    }

    /// A script cannot block, so this peeks past the last delivered message without taking any.
    pub async fn wait_for_message(&mut self) -> anyhow::Result<()> {
        let after = self.info().await?.last_delivered_id;
        let options = StreamReadOptions::default()
            .count(1)
            .block(BLOCK_MILLISECONDS);
        Ok(self
            .redis
            .xread_options(&[&self.names.stream], &[after], &options)
            .await?)
    }

    pub async fn acknowledge(&mut self, messages: &[Message]) -> RedisResult<()> {
        let ids: Vec<_> = messages.iter().map(|message| &message.id).collect();
        self.redis
            .xack(&self.names.stream, &self.names.group, &ids)
            .await
    }

    pub async fn set_aside(&mut self, message: &Message, reason: &str) -> RedisResult<()> {
        let fields = [
            ("format", message.format.as_deref().unwrap_or_default()),
            ("purge", message.purge.as_deref().unwrap_or_default()),
            ("id", message.id.as_bytes()),
            ("error", reason.as_bytes()),
        ];
        self.redis
            .xadd_maxlen(
                &self.names.dead_letters,
                StreamMaxlen::Approx(MAX_DEAD_LETTERS),
                "*",
                &fields,
            )
            .await
    }

    pub async fn backlog(&mut self) -> anyhow::Result<Backlog> {
        let StreamNames {
            stream,
            group,
            dead_letters,
        } = self.names;
        let info = self.info().await?;
        let unread: StreamRangeReply = self
            .redis
            .xrange_count(stream, format!("({}", info.last_delivered_id), "+", 1)
            .await?;
        let oldest = match self.redis.xpending(stream, group).await? {
            StreamPendingReply::Data(held) => Some(held.start_id),
            _ => unread.ids.first().map(|entry| entry.id.clone()),
        };
        // An id starts with the millisecond, on Redis's clock, at which its message was added.
        let added = oldest.and_then(|id| id.split_once('-')?.0.parse::<f64>().ok());
        let (seconds, microseconds): (f64, f64) =
            redis::cmd("TIME").query_async(&mut self.redis).await?;
        Ok(Backlog {
            // After XDEL, Redis cannot count the unread messages; then at least the first is known.
            pending: (info.pending + info.lag.unwrap_or(unread.ids.len())) as i64,
            lag_seconds: added.map_or(0.0, |added| seconds + microseconds / 1e6 - added / 1e3),
            dead_letters: self.redis.xlen(dead_letters).await?,
        })
    }

    async fn info(&mut self) -> anyhow::Result<StreamInfoGroup> {
        let reply: StreamInfoGroupsReply = self.redis.xinfo_groups(&self.names.stream).await?;
        reply
            .groups
            .into_iter()
            .find(|info| info.name == self.names.group)
            .context("the consumer group is gone")
    }
}
