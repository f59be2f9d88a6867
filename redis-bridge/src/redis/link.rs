//! A connection to one Redis that mends itself. While it is down, commands fail at once.

use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, ServerErrorKind, Value};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::address::{Address, Connection, OnPush};
use super::keys;
use crate::metrics::Metrics;
use crate::store::Unavailable;

const CHECK_EVERY: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);
const QUIET_PERIOD: Duration = Duration::from_secs(10);

/// A Lua script, sent whole only when Redis does not have it.
pub struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        Self {
            source,
            hash: redis::Script::new(source).get_hash().to_owned(),
        }
    }
}

pub struct Link {
    connection: watch::Receiver<Option<Connection>>,
    /// Asks for a health check now.
    suspect: Arc<Notify>,
    keeper: JoinHandle<()>,
    last_complaint: std::sync::Mutex<Option<Instant>>,
    metrics: Metrics,
}

impl Link {
    pub fn open(address: Address, on_push: impl OnPush, metrics: Metrics) -> Self {
        let (current, connection) = watch::channel(None);
        let suspect = Arc::new(Notify::new());
        let keeper = Keeper {
            address,
            current,
            suspect: suspect.clone(),
        };
        Self {
            connection,
            suspect,
            keeper: tokio::spawn(keeper.run(on_push)),
            last_complaint: None.into(),
            metrics,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.borrow().is_some()
    }

    pub async fn connected(&self) {
        _ = self.connection.clone().wait_for(Option::is_some).await;
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Unavailable> {
        self.decode(self.send(command).await?)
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
            reply = Box::pin(self.send(&command("EVAL", script.source))).await?;
        }
        self.decode(reply)
    }

    /// The inner error is Redis's or the connection's. The outer one means that there is no connection.
    pub async fn send(&self, command: &Cmd) -> Result<Result<Value, RedisError>, Unavailable> {
        let mut connection = self.connection.borrow().clone().ok_or(Unavailable)?;
        let started = Instant::now();
        let mut reply = connection.send(command).await;
        // A redirected command did not run, and the library has learnt its new place since.
        if reply.as_ref().is_err_and(|e| is(e, ServerErrorKind::Moved)) {
            Box::pin(sleep(Duration::from_millis(10))).await;
            reply = Box::pin(connection.send(command)).await;
        }
        self.metrics.redis_latency(started.elapsed());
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

impl Drop for Link {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

fn is(error: &RedisError, kind: ServerErrorKind) -> bool {
    error.kind() == ErrorKind::Server(kind)
}

struct Keeper {
    address: Address,
    current: watch::Sender<Option<Connection>>,
    suspect: Arc<Notify>,
}

impl Keeper {
    async fn run(self, on_push: impl OnPush) {
        let redis = self.address.to_string();
        let mut reported = false;
        loop {
            let error = match timeout(CONNECT_TIMEOUT, self.connect(on_push.clone())).await {
                Ok(Ok(connection)) => {
                    tracing::info!(redis, "connected to Redis");
                    reported = false;
                    self.current.send_replace(Some(connection.clone()));
                    let error = self.watch(connection).await;
                    self.current.send_replace(None);
                    error
                }
                Ok(Err(error)) => error,
                Err(elapsed) => elapsed.into(),
            };
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!(redis, %error, "Redis is unreachable; trying until it is back");
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn connect(&self, on_push: impl OnPush) -> anyhow::Result<Connection> {
        let mut connection = self.address.connect(on_push).await?;
        check(&mut connection).await?;
        match connection.subscribe(keys::ENDINGS_CHANNEL).await {
            Err(error) if is(&error, ServerErrorKind::NoPerm) => tracing::warn!(
                "this Redis user may not subscribe, so waiters are woken late: grant it &ragweir:*"
            ),
            subscribed => subscribed?,
        }
        Ok(connection)
    }

    /// Returns why the connection is no longer of use.
    async fn watch(&self, mut connection: Connection) -> anyhow::Error {
        loop {
            _ = timeout(CHECK_EVERY, self.suspect.notified()).await;
            if let Err(error) = check(&mut connection).await {
                return error;
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }
}

/// A script that may write, which a demoted primary refuses though its sockets stay open. In a Cluster
/// it goes to the log's shard; trouble with another shard is the library's to mend.
async fn check(connection: &mut Connection) -> anyhow::Result<()> {
    let mut command = redis::cmd("EVAL");
    command.arg("#!lua flags=allow-oom\nreturn 1");
    command.arg(1).arg(keys::LOG);
    match timeout(CHECK_TIMEOUT, connection.send(&command)).await? {
        Err(error) if error.redirect_node().is_none() => Err(error.into()),
        _ => Ok(()),
    }
}
