//! Where a Redis is, from one URL or several, and how to connect to it whatever its topology.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, bail};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::sentinel::{Sentinel, SentinelNodeConnectionInfo};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ConnectionInfo, InfoDict,
    IntoConnectionInfo, ProtocolVersion, PushInfo, RedisConnectionInfo, RedisResult, TlsMode,
    Value,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Has no `Debug`, and its `Display` leaves credentials out.
pub struct Address {
    nodes: Vec<ConnectionInfo>,
    sentinel: Option<Monitored>,
}

struct Monitored {
    master: String,
    /// How to sign in to the Sentinels. The URL's own credentials are for the data nodes.
    login: RedisConnectionInfo,
}

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Address {
    pub fn parse(urls: &str) -> anyhow::Result<Self> {
        let (mut nodes, mut master) = (Vec::new(), None);
        let mut login = RedisConnectionInfo::default();
        for text in urls.split(',') {
            // The text may hold a password, so no message repeats it.
            let url = redis::parse_redis_url(text.trim()).context(
                "not a Redis URL: write redis://[USER:PASSWORD@]HOST:PORT, or rediss:// for TLS, \
                 and percent-encode any , @ / ? # in the password",
            )?;
            for (name, value) in url.query_pairs() {
                match &*name {
                    "master" => master = Some(value.into_owned()),
                    "sentinel_username" => login = login.set_username(value),
                    "sentinel_password" => login = login.set_password(value),
                    "db" | "user" | "pass" if url.scheme().contains("unix") => {}
                    _ => bail!(
                        "a Redis URL takes only the parameters master, sentinel_username and \
                         sentinel_password"
                    ),
                }
            }
            let node = url.into_connection_info()?;
            // RESP3 lets one connection carry both commands and the channel that wakes waiters.
            let settings = node.redis_settings().clone();
            nodes.push(node.set_redis_settings(settings.set_protocol(ProtocolVersion::RESP3)));
        }
        if master.is_none() && login.password().is_some() {
            bail!("sentinel_password needs master=NAME beside it");
        }
        let sentinel = master.map(|master| Monitored { master, login });
        Ok(Self { nodes, sentinel })
    }

    pub async fn connect(&self, on_push: impl OnPush) -> anyhow::Result<Connection> {
        if let Some(monitored) = &self.sentinel {
            let primary = self.ask_sentinels(monitored).await?;
            return Ok(Connection::Single(single(&primary, on_push).await?));
        }
        let mut failure = anyhow::anyhow!("no Redis is named");
        for node in &self.nodes {
            match self.connect_through(node, on_push.clone()).await {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn connect_through(
        &self,
        node: &ConnectionInfo,
        on_push: impl OnPush,
    ) -> anyhow::Result<Connection> {
        let mut connection = single(&Client::open(node.clone())?, on_push.clone()).await?;
        let info = redis::cmd("INFO");
        let info = info.query_async::<InfoDict>(&mut connection);
        let info = tokio::time::timeout(CONNECT_TIMEOUT, info).await??;
        if info.contains_key(&"sentinel_masters") {
            bail!("this is a Sentinel: add ?master=NAME to its URL");
        }
        if info.get("cluster_enabled") != Some(1) {
            if info.get::<String>("role").as_deref() != Some("master") {
                bail!("this is a replica: name the primary, or Sentinels with ?master=NAME");
            }
            return Ok(Connection::Single(connection));
        }
        let client = ClusterClient::builder(self.nodes.clone())
            .use_protocol(ProtocolVersion::RESP3)
            .connection_timeout(CONNECT_TIMEOUT)
            // The library would also resend a script that was cut off and may have run.
            .retries(0)
            .push_sender(on_push)
            .build()?;
        Ok(Connection::Cluster(client.get_async_connection().await?))
    }

    async fn ask_sentinels(&self, monitored: &Monitored) -> anyhow::Result<Client> {
        let mut failure = anyhow::anyhow!("no Sentinel is named");
        // One at a time, so that a frozen Sentinel costs only its own timeout.
        for node in &self.nodes {
            let mut data = SentinelNodeConnectionInfo::default()
                .set_redis_connection_info(node.redis_settings().clone());
            if let ConnectionAddr::TcpTls { insecure, .. } = node.addr() {
                data = data.set_tls_mode(if *insecure {
                    TlsMode::Insecure
                } else {
                    TlsMode::Secure
                });
            }
            let sentinel = node.clone().set_redis_settings(monitored.login.clone());
            let mut sentinel = Sentinel::build(vec![sentinel])?;
            let primary = sentinel.async_master_for(&monitored.master, Some(&data));
            match tokio::time::timeout(CONNECT_TIMEOUT, primary).await {
                Ok(Ok(primary)) => return Ok(primary),
                Ok(Err(error)) => failure = error.into(),
                Err(elapsed) => failure = elapsed.into(),
            }
        }
        Err(failure)
    }
}

pub trait OnPush: Fn(PushInfo) -> Result<(), ()> + Clone + Send + Sync + 'static {}
impl<F: Fn(PushInfo) -> Result<(), ()> + Clone + Send + Sync + 'static> OnPush for F {}

async fn single(client: &Client, on_push: impl OnPush) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        // Each batch and each health check has a deadline of its own.
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024)
        .set_push_sender(on_push);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

impl Connection {
    pub async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Single(connection) => connection.send_packed_command(command).await,
            Self::Cluster(connection) => connection.req_packed_command(command).await,
        }?
        .extract_error()
    }

    pub async fn subscribe(&mut self, channel: &str) -> RedisResult<()> {
        match self {
            Self::Single(connection) => connection.subscribe(channel).await,
            Self::Cluster(connection) => connection.subscribe(channel).await,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<_> = self.nodes.iter().map(|n| n.addr().to_string()).collect();
        f.write_str(&nodes.join(","))
    }
}
