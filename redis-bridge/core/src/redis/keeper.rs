//! Keeps a managed connection alive: checks its health, and connects afresh when it fails.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use redis::ConnectionInfo;
use tokio::sync::{Notify, watch};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, sleep, timeout};

use super::backoff::Backoff;
use super::connection::{Connection, is_forbidden, settings};
use super::finder::Finder;
use super::pulse::Pulse;
use super::{keys, sentinel};

pub const CHECK_EVERY: Duration = Duration::from_millis(500);
pub const CHECK_TIMEOUT: Duration = Duration::from_secs(1);
/// However many commands fail.
const LEAST_BETWEEN_CHECKS: Duration = Duration::from_millis(100);
/// The least time between two complaints in the log.
pub const QUIET_PERIOD: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub finder: Arc<Finder>,
    pub current: watch::Sender<Option<Connection>>,
    /// Asks for a health check now.
    pub suspect: Notify,
    pub pulse: Pulse,
}

impl Keeper {
    pub fn connected(&self) -> impl Future<Output = ()> + use<> {
        let mut current = self.current.subscribe();
        async move { _ = current.wait_for(Option::is_some).await }
    }

    pub async fn run(self: Arc<Self>) {
        let redis = self.finder.address.to_string();
        let mut reported: Option<(String, Instant)> = None;
        let mut backoff = Backoff::new();
        loop {
            let error = match timeout(CONNECT_TIMEOUT, self.connect()).await {
                Ok(Ok((connection, node))) => {
                    tracing::info!(redis, node = %node.addr(), "connected to Redis");
                    (reported, backoff) = (None, Backoff::new());
                    self.current.send_replace(Some(connection.clone()));
                    let error = tokio::select! {
                        error = self.watch(connection, &node) => error,
                        error = self.deposed(&node) => error,
                    };
                    self.current.send_replace(None);
                    error
                }
                Ok(Err(error)) => error,
                Err(elapsed) => elapsed.into(),
            };
            let error = without_arguments(&error);
            let is_news =
                |(last, at): &(String, Instant)| *last != error && at.elapsed() > QUIET_PERIOD;
            if reported.as_ref().is_none_or(is_news) {
                tracing::warn!(
                    redis,
                    error,
                    "Redis is unreachable; trying until it is back"
                );
                reported = Some((error, Instant::now()));
            }
            backoff.pause().await;
        }
    }

    /// Keeps a second connection for as long as the `first` lasts. That one's keeper watches the
    /// server and tells the log, since a check here may wait long behind a large entry.
    pub async fn follow(self: Arc<Self>, mut first: watch::Receiver<Option<Connection>>) {
        let mut backoff = Backoff::new();
        while first.wait_for(Option::is_some).await.is_ok() {
            if let Ok(Ok((mut connection, _))) = timeout(CONNECT_TIMEOUT, self.connect()).await {
                backoff = Backoff::new();
                self.current.send_replace(Some(connection.clone()));
                let ping = redis::cmd("PING");
                let while_it_answers = async {
                    while let Ok(Ok(_)) = timeout(CONNECT_TIMEOUT, connection.send(&ping)).await {
                        _ = timeout(CHECK_EVERY, self.suspect.notified()).await;
                    }
                };
                tokio::select! {
                    () = while_it_answers => {}
                    _ = first.changed() => {}
                }
                self.current.send_replace(None);
            }
            backoff.pause().await;
        }
    }

    async fn connect(&self) -> anyhow::Result<(Connection, ConnectionInfo)> {
        let node = self.finder.find(&settings()).await?;
        let mut connection = if node.in_cluster {
            Connection::to_cluster_of(node.info.clone()).await?
        } else {
            Connection::Single(node.connection)
        };
        self.check(&mut connection, &node.info).await?;
        Ok((connection, node.info))
    }

    /// Returns why the connection is no longer of use.
    async fn watch(&self, mut connection: Connection, node: &ConnectionInfo) -> anyhow::Error {
        loop {
            _ = timeout(CHECK_EVERY, self.suspect.notified()).await;
            if let Err(error) = self.check(&mut connection, node).await {
                return error;
            }
            sleep(LEAST_BETWEEN_CHECKS).await;
        }
    }

    async fn deposed(&self, node: &ConnectionInfo) -> anyhow::Error {
        let address = &self.finder.address;
        match &address.sentinel {
            Some(monitored) => sentinel::deposed(&address.nodes, monitored, node.addr()).await,
            None => std::future::pending().await,
        }
        anyhow::anyhow!("the Sentinels name another primary")
    }

    async fn check(
        &self,
        connection: &mut Connection,
        node: &ConnectionInfo,
    ) -> anyhow::Result<()> {
        // A script that may write, which a demoted primary refuses though its sockets stay open.
        let mut script = redis::cmd("EVAL");
        script.arg("#!lua flags=allow-oom\nreturn 1");
        script.arg(1).arg(keys::LOG);
        match self.unless_silent(connection.send(&script)).await? {
            Err(error) if is_forbidden(&error) => anyhow::bail!(
                "Redis must allow EVAL with `#!lua flags=allow-oom` on the keys ragweir:*, and does \
                 not: {}",
                without_arguments(&error.into())
            ),
            reply => reply?,
        };
        // The library mends a Cluster's closed connections, but would wait for ever on a silent one,
        // and never learn who has taken over its slots.
        let primaries = timeout(CHECK_TIMEOUT, connection.ping_primaries()).await?;
        self.finder.remember(&primaries, node);
        Ok(())
    }

    /// Waits for as long as replies to the commands ahead keep coming, which are finitely many.
    async fn unless_silent<T>(&self, reply: impl Future<Output = T>) -> Result<T, Elapsed> {
        let mut reply = pin!(reply);
        loop {
            match timeout(CHECK_TIMEOUT, &mut reply).await {
                Err(_) if self.pulse.has_beaten_within(CHECK_TIMEOUT / 2) => {}
                result => return result,
            }
        }
    }
}

/// A server or proxy that does not know `HELLO` quotes its arguments, and the password is one.
fn without_arguments(error: &anyhow::Error) -> String {
    let text = error.to_string();
    if text.contains("unknown command") {
        return "the server lacks a command: ragweir needs Redis 7 or later, with RESP3".to_owned();
    }
    text
}
