//! `ragweir feed redis-stream`: purge messages, read through a consumer group.

mod group;
mod message;

use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::builder::NonEmptyStringValueParser;

use self::group::{ConsumerGroup, StreamNames, StreamTurn, Tenure};
use self::message::Message;
use crate::deliver::Courier;
use crate::follow::{FollowArgs, period};
use crate::progress::{FeedProgress, Interruption};

const STANDBY_PAUSE: Duration = Duration::from_millis(100);

/// Follow a Redis Stream of purge messages
#[derive(clap::Args)]
pub struct RedisStreamArgs {
    /// A redis:// or rediss:// URL. The variable keeps a password out of `ps`
    #[arg(
        long,
        env = "RAGWEIR_STREAM_URL",
        hide_env_values = true,
        value_name = "URL"
    )]
    redis: String,
    /// The stream's key. Dead letters go to the same key with ":dead" added
    #[arg(long, default_value = "ragweir-purges", value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    stream: String,
    /// The consumer group: one for each fleet that follows the stream
    #[arg(long, default_value = "ragweir", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    group: String,
    /// How long after a feed has died or failed its batch is delivered again
    #[arg(long, default_value = "5s", value_name = "TIME", value_parser = period)]
    reclaim_after: Duration,
    #[command(flatten)]
    follow: FollowArgs,
}

impl RedisStreamArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        // Neither the URL nor the parser's complaint is quoted: either may hold part of a password.
        let client = redis::Client::open(self.redis).map_err(|_| {
            anyhow!("--redis must be redis://USER:PASSWORD@HOST:PORT/DB, or rediss:// for TLS")
        })?;
        let names = StreamNames {
            dead_letters: format!("{}:dead", self.stream),
            stream: self.stream,
            group: self.group,
        };
        let follow = async |courier: &Courier, progress: &mut FeedProgress| {
            let mut group = ConsumerGroup::join(&client, &names)
                .await
                .context("cannot follow the Redis Stream")?;
            loop {
                if courier.metrics.are_served() {
                    courier.metrics.set_backlog(group.backlog().await?);
                }
                let tenure = Tenure {
                    since: tokio::time::Instant::now(),
                    lasts: self.reclaim_after,
                };
                match group.claim(self.reclaim_after).await? {
                    StreamTurn::PurgeBatch(messages) => {
                        progress.advanced(deliver(&messages, tenure, &mut group, courier).await?)
                    }
                    StreamTurn::Empty => {
                        progress.advanced(0);
                        group.wait_for_message().await?;
                    }
                    StreamTurn::Taken => {
                        progress.stood_by();
                        tokio::time::sleep(STANDBY_PAUSE).await;
                    }
                }
            }
        };
        self.follow.run(follow).await
    }
}

/// Acknowledges the messages once each is in force or a dead letter. Returns how many are in force.
async fn deliver(
    messages: &[Message],
    tenure: Tenure,
    group: &mut ConsumerGroup<'_>,
    courier: &Courier,
) -> Result<usize, Interruption> {
    let (mut readable, mut changes, mut dead) = (Vec::new(), Vec::new(), Vec::new());
    for message in messages {
        match message.change() {
            Ok(change) => {
                readable.push(message);
                changes.push(change);
            }
            Err(reason) => dead.push((message, reason)),
        }
    }
    let refusals = tokio::select! {
        biased;
        Err(lapse) = group.keep_renewing(messages, tenure) => return Err(lapse.into()),
        refusals = courier.deliver(&changes) => refusals?,
    };
    for (index, reason) in refusals {
        dead.push((readable[index], reason));
    }

    for (message, reason) in &dead {
        group.set_aside(message, reason).await?;
    }
    if let Some((first, reason)) = dead.first() {
        tracing::error!(
            messages = dead.len(),
            first = first.id,
            reason,
            "copied to the dead-letter stream"
        );
    }
    group.acknowledge(messages).await?;
    Ok(messages.len() - dead.len())
}
