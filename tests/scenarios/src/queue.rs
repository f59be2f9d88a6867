//! The bridge's own queue script, in a real Redis, on the paused clock.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use ragweir_bridge::internal::{Mailboxes, queue_script};
use ragweir_bridge_core::{OptionalPart, Unavailable};
use ragweir_protocol::{Command, CommandResult, Grants, QueueNews};
use tokio::time::Instant;

use crate::server::BlockingRedis;
use crate::weather::Weather;

pub const BRIDGES: usize = 2;

pub struct QueueRedis {
    pub server: BlockingRedis,
    script: Mutex<String>,
}

/// One bridge's way to it.
pub struct QueuePart {
    pub redis: Arc<QueueRedis>,
    pub weather: Weather,
    pub began: Instant,
    pub bridge: usize,
    pub mailboxes: Arc<[Mailboxes; BRIDGES]>,
}

impl QueueRedis {
    pub fn start() -> Arc<Self> {
        Arc::new(Self {
            server: BlockingRedis::start(),
            script: Mutex::default(),
        })
    }

    /// Empties Redis. `edit` replaces a piece of the script, to take a rule out.
    pub fn reset(&self, edit: Option<[&str; 2]>) {
        let edits = [
            [
                "--include clock.lua",
                "local function clock() return tonumber(ARGV[#ARGV]) end",
            ],
            [
                "redis.pcall('PUBLISH', channel,",
                "redis.call('RPUSH', 'published',",
            ],
        ];
        let source = edit.into_iter().chain(edits).fold(
            queue_script::SOURCE.to_owned(),
            |source, [old, new]| {
                assert!(
                    source.contains(old) || edit.is_some_and(|[taken, _]| taken.contains(old)),
                    "the script lacks {old}"
                );
                source.replace(old, new)
            },
        );
        self.flush();
        *self.script.lock().unwrap() = self.query(redis::cmd("SCRIPT").arg("LOAD").arg(source));
    }

    pub fn flush(&self) {
        self.query(&redis::cmd("FLUSHALL"))
    }

    pub fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> T {
        self.server.query(command)
    }
}

impl QueuePart {
    async fn tell(&self, news: &QueueNews) -> Result<CommandResult, Unavailable> {
        self.weather.carry().await;
        let mut command = redis::cmd("EVALSHA");
        queue_script::tell(command.arg(&*self.redis.script.lock().unwrap()), news);
        // A request may have arrived before the world began.
        let output = self
            .redis
            .query(command.arg(self.began.elapsed().as_micros() as u64 + 1_000_000_000));
        let published: Option<Vec<Vec<u8>>> = self
            .redis
            .query(redis::cmd("LPOP").arg("published").arg(1000));
        for (worker, grant) in published
            .iter()
            .flatten()
            .filter_map(|message| queue_script::read_grant(message))
        {
            for bridge in 0..BRIDGES {
                let (weather, mailboxes) = (self.weather.clone(), self.mailboxes.clone());
                tokio::spawn(async move {
                    weather.carry().await;
                    mailboxes[bridge].deliver(worker, grant);
                });
            }
        }
        self.weather.carry().await;
        queue_script::state(output).map(CommandResult::Queued)
    }
}

impl OptionalPart for QueuePart {
    fn perform<'a>(
        &'a self,
        command: &'a Command,
        _: Instant,
    ) -> Option<BoxFuture<'a, Result<CommandResult, Unavailable>>> {
        match command {
            Command::Queue(news) => Some(Box::pin(self.tell(news))),
            Command::AwaitGrants(worker) => Some(Box::pin(async {
                Ok(CommandResult::Granted(Grants {
                    grants: self.mailboxes[self.bridge].collect(*worker).await,
                }))
            })),
            _ => None,
        }
    }
}
