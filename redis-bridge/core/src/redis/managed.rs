//! A connection to one Redis that mends itself. While it is down, commands fail at once.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, InfoDict, RedisError, ServerErrorKind, Value};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{Connection, has_kind, is_forbidden};
use super::finder::Finder;
use super::keeper::{Keeper, QUIET_PERIOD};
use super::keys;
use super::scan::{KeyScan, ScanError};
use super::subscription::Subscription;
use crate::metrics::Metrics;
use crate::store::Unavailable;

/// A worker that is in doubt pings this often.
const JUST_NOW: Duration = Duration::from_millis(50);

/// A Lua script, sent whole only when Redis does not have it.
pub struct Script {
    text: &'static str,
    source: OnceLock<String>,
    hash: OnceLock<String>,
}

impl Script {
    pub const fn new(text: &'static str) -> Self {
        Self {
            text,
            source: OnceLock::new(),
            hash: OnceLock::new(),
        }
    }

    /// Lua in Redis has no modules, so a line such as `--include clock.lua` stands for that file.
    pub fn source(&self) -> &str {
        self.source.get_or_init(|| {
            self.text
                .replace("--include clock.lua", include_str!("lua/clock.lua"))
                .replace("--include shares.lua", include_str!("lua/shares.lua"))
        })
    }

    fn hash(&self) -> &str {
        self.hash
            .get_or_init(|| redis::Script::new(self.source()).get_hash().to_owned())
    }
}

pub struct ManagedConnection {
    keeper: Arc<Keeper>,
    keeping: JoinHandle<()>,
    last_complaint: Mutex<Option<Instant>>,
    metrics: Metrics,
}

impl ManagedConnection {
    pub fn open(finder: Finder, metrics: Metrics) -> Self {
        Self::start(Arc::new(finder), metrics, Keeper::run)
    }

    /// A second connection to the same Redis, which is made only while this one is there.
    pub fn twin(&self) -> Self {
        let (finder, first) = (self.keeper.finder.clone(), self.keeper.current.subscribe());
        Self::start(finder, self.metrics.clone(), |keeper| keeper.follow(first))
    }

    fn start<F: Future<Output = ()> + Send + 'static>(
        finder: Arc<Finder>,
        metrics: Metrics,
        keep: impl FnOnce(Arc<Keeper>) -> F,
    ) -> Self {
        let keeper = Arc::new(Keeper {
            finder,
            current: Default::default(),
            suspect: Default::default(),
            pulse: Default::default(),
        });
        Self {
            keeping: tokio::spawn(keep(keeper.clone())),
            keeper,
            last_complaint: Mutex::default(),
            metrics,
        }
    }

    /// Listens on a connection of its own to the same Redis, for as long as the result is kept.
    pub fn subscribe<T: Clone + Send + 'static>(
        &self,
        channel: &'static str,
        read: fn(&[u8]) -> Option<T>,
    ) -> Subscription<T> {
        let keeper = self.keeper.clone();
        Subscription::listen(keeper.finder.clone(), channel, read, move || {
            keeper.connected()
        })
    }

    pub fn is_connected(&self) -> bool {
        self.keeper.current.borrow().is_some()
    }

    pub async fn connected(&self) {
        self.keeper.connected().await
    }

    pub async fn ping(&self) -> Result<(), Unavailable> {
        if !self.keeper.pulse.has_beaten_within(JUST_NOW) {
            // With a key, so that a Cluster asks one node: that of the log, which every batch needs.
            self.query::<i64>(redis::cmd("PTTL").arg(keys::LOG)).await?;
        }
        Ok(())
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Unavailable> {
        self.decode(self.send(command).await?)
    }

    pub async fn scan(&self, pattern: &str) -> Result<KeyScan, ScanError> {
        KeyScan::begin(self.keeper.current.subscribe(), pattern).await
    }

    /// A section of `INFO`, in a Cluster from the node of the log's slot. `None` if it is forbidden.
    pub async fn info(&self, section: &str) -> Result<Option<InfoDict>, Unavailable> {
        let mut connection = self.keeper.current.borrow().clone().ok_or(Unavailable)?;
        match connection.info(section, keys::LOG).await {
            Err(error) if is_forbidden(&error) => Ok(None),
            reply => self.decode(reply),
        }
    }

    /// `arguments` adds the count of keys, the keys, and the script's arguments.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        let command = |verb: &str, script: &str| {
            let mut command = Cmd::with_capacity(16, 256);
            arguments(command.arg(verb).arg(script));
            command
        };
        let mut reply = self.send(&command("EVALSHA", script.hash())).await?;
        if reply
            .as_ref()
            .is_err_and(|e| has_kind(e, ServerErrorKind::NoScript))
        {
            // EVAL loads and runs in one step, so a second flush cannot come between them.
            reply = Box::pin(self.send(&command("EVAL", script.source()))).await?;
        }
        self.decode(reply)
    }

    /// The inner error is Redis's or the connection's. The outer one means that there is no connection.
    pub async fn send(&self, command: &Cmd) -> Result<Result<Value, RedisError>, Unavailable> {
        let mut connection = self.keeper.current.borrow().clone().ok_or(Unavailable)?;
        let started = Instant::now();
        let reply = connection.send(command).await;
        let now = Instant::now();
        let latency = (now - started).as_secs_f64();
        self.metrics.redis_latency.observe(latency);
        // One node of a Cluster says nothing of the others.
        if reply.is_ok() && matches!(connection, Connection::Single(_)) {
            self.keeper.pulse.beat(now);
        }
        Ok(reply)
    }

    pub fn decode<T: FromRedisValue>(
        &self,
        reply: Result<Value, RedisError>,
    ) -> Result<T, Unavailable> {
        let decoded = reply.and_then(|value| Ok(T::from_redis_value(value)?));
        decoded.map_err(|error| {
            self.metrics.redis_errors.inc();
            self.keeper.suspect.notify_one();
            self.complain(&error);
            Unavailable
        })
    }

    fn complain(&self, error: &RedisError) {
        let mut last = self.last_complaint.lock();
        if last.is_none_or(|at| at.elapsed() > QUIET_PERIOD) {
            *last = Some(Instant::now());
            // Only the code: Redis's message can quote the command's arguments.
            let error = error.code().unwrap_or(error.category());
            tracing::warn!(error, "a Redis command failed");
        }
    }
}

impl Drop for ManagedConnection {
    fn drop(&mut self) {
        self.keeping.abort();
    }
}
