//! A connection to one Redis that mends itself. While it is down, commands fail at once.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, RedisError, ServerErrorKind, Value};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{Connection, is, is_forbidden};
use super::finder::Finder;
use super::keeper::{Keeper, QUIET_PERIOD};
use super::keys;
use super::pulse::Pulse;
use super::scan::{KeyScan, ScanError};
use crate::metrics::Metrics;
use crate::store::Unavailable;

/// A worker that is in doubt pings this often.
const JUST_NOW: Duration = Duration::from_millis(50);

/// A Lua script, sent whole only when Redis does not have it.
pub struct Script {
    source: String,
    hash: String,
}

impl Script {
    /// Lua in Redis has no modules, so a line such as `--include clock.lua` stands for that file.
    pub fn new(source: &str) -> Self {
        let source = source
            .replace("--include clock.lua", include_str!("lua/clock.lua"))
            .replace("--include shares.lua", include_str!("lua/shares.lua"));
        Self {
            hash: redis::Script::new(&source).get_hash().to_owned(),
            source,
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }
}

pub struct ManagedConnection {
    connection: watch::Receiver<Option<Connection>>,
    /// Asks for a health check now.
    suspect: Arc<Notify>,
    pulse: Pulse,
    keeper: JoinHandle<()>,
    last_complaint: std::sync::Mutex<Option<Instant>>,
    metrics: Metrics,
}

impl ManagedConnection {
    pub fn open(finder: Arc<Finder>, metrics: Metrics) -> Self {
        Self::start(finder, metrics, Keeper::run)
    }

    /// A second connection to the same Redis, which is made only while this one is there.
    pub fn twin(&self, finder: Arc<Finder>) -> Self {
        let first = self.connection.clone();
        Self::start(finder, self.metrics.clone(), |keeper| keeper.follow(first))
    }

    fn start<F: Future<Output = ()> + Send + 'static>(
        finder: Arc<Finder>,
        metrics: Metrics,
        keep: impl FnOnce(Keeper) -> F,
    ) -> Self {
        let (current, connection) = watch::channel(None);
        let (suspect, pulse) = (Arc::new(Notify::new()), Pulse::default());
        let keeper = Keeper {
            finder,
            current,
            suspect: suspect.clone(),
            pulse: pulse.clone(),
        };
        Self {
            connection,
            suspect,
            pulse,
            keeper: tokio::spawn(keep(keeper)),
            last_complaint: None.into(),
            metrics,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
    }

    pub fn connected(&self) -> impl Future<Output = ()> + use<> {
        let mut connection = self.connection.clone();
        async move { _ = connection.wait_for(Option::is_some).await }
    }

    pub async fn ping(&self) -> Result<(), Unavailable> {
        if !self.pulse.has_beaten_within(JUST_NOW) {
            // With a key, so that a Cluster asks one node: that of the log, which every batch needs.
            self.query::<i64>(redis::cmd("PTTL").arg(keys::LOG)).await?;
        }
        Ok(())
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Unavailable> {
        self.decode(self.send(command).await?)
    }

    pub async fn scan(&self, pattern: &str) -> Result<KeyScan, ScanError> {
        KeyScan::begin(self.connection.clone(), pattern).await
    }

    /// A section of `INFO`, in a Cluster from the node of the log's slot. `None` if it is forbidden.
    pub async fn info(&self, section: &str) -> Result<Option<InfoDict>, Unavailable> {
        let mut connection = self.connection.borrow().clone().ok_or(Unavailable)?;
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
        let mut reply = self.send(&command("EVALSHA", &script.hash)).await?;
        if reply
            .as_ref()
            .is_err_and(|e| is(e, ServerErrorKind::NoScript))
        {
            // EVAL loads and runs in one step, so a second flush cannot come between them.
            reply = Box::pin(self.send(&command("EVAL", &script.source))).await?;
        }
        self.decode(reply)
    }

    /// The inner error is Redis's or the connection's. The outer one means that there is no connection.
    pub async fn send(&self, command: &Cmd) -> Result<Result<Value, RedisError>, Unavailable> {
        let mut connection = self.connection.borrow().clone().ok_or(Unavailable)?;
        let started = Instant::now();
        let reply = connection.send(command).await;
        let now = Instant::now();
        self.metrics.redis_latency(now - started);
        // One node of a Cluster says nothing of the others.
        if reply.is_ok() && matches!(connection, Connection::Single(_)) {
            self.pulse.beat(now);
        }
        Ok(reply)
    }

    pub fn decode<T: FromRedisValue>(
        &self,
        reply: Result<Value, RedisError>,
    ) -> Result<T, Unavailable> {
        let decoded = reply.and_then(|value| Ok(T::from_redis_value(value)?));
        decoded.map_err(|error| {
            self.metrics.redis_error();
            self.suspect.notify_one();
            self.complain(&error);
            Unavailable
        })
    }

    fn complain(&self, error: &RedisError) {
        let Ok(mut last) = self.last_complaint.lock() else {
            return;
        };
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
        self.keeper.abort();
    }
}
