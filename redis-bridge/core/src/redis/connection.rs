//! One connection to a primary, or one to each node of a Cluster.

use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{
    MultipleNodeRoutingInfo, Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr,
};
use redis::{
    AsyncConnectionConfig, Client, Cmd, ConnectionInfo, ErrorKind, ProtocolVersion, RedisError,
    RedisResult, ServerErrorKind, Value,
};
use tokio::time::sleep;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_REDIRECTS: usize = 16;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

pub fn settings() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        // Each batch and each health check has a deadline of its own.
        .set_response_timeout(None)
        .set_pipeline_buffer_size(1024)
}

pub async fn dial(
    node: &ConnectionInfo,
    settings: &AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    let client = Client::open(node.clone())?;
    client
        .get_multiplexed_async_connection_with_config(settings)
        .await
}

pub fn has_kind(error: &RedisError, kind: ServerErrorKind) -> bool {
    error.kind() == ErrorKind::Server(kind)
}

/// By an ACL, or because the server or its proxy has no such command.
pub fn is_forbidden(error: &RedisError) -> bool {
    has_kind(error, ServerErrorKind::NoPerm) || has_kind(error, ServerErrorKind::ResponseError)
}

impl Connection {
    pub async fn to_cluster_of(node: ConnectionInfo) -> RedisResult<Self> {
        let client = ClusterClient::builder([node])
            .use_protocol(ProtocolVersion::RESP3)
            .connection_timeout(CONNECT_TIMEOUT)
            // The library would also resend a script that was cut off and may have run.
            .retries(0)
            .build()?;
        Ok(Self::Cluster(client.get_async_connection().await?))
    }

    pub async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        match self {
            Self::Single(node) => node.send_packed_command(command).await?.extract_error(),
            Self::Cluster(cluster) => Box::pin(follow_redirects(cluster, command)).await,
        }
    }

    /// A section of `INFO`, from the node that serves `key`.
    pub async fn info(&mut self, section: &str, key: &str) -> RedisResult<Value> {
        let mut info = redis::cmd("INFO");
        info.arg(section);
        let Self::Cluster(cluster) = self else {
            return self.send(&info).await;
        };
        // INFO is never redirected. The first command is, when the key has moved to another node.
        let mut both = redis::pipe();
        both.cmd("PTTL").arg(key).add_command(info);
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let replies = cluster.route_pipeline(both, 0, 2, node).await?;
        replies
            .into_iter()
            .try_fold(Value::Nil, |_, reply| reply.extract_error())
    }

    /// The `HOST:PORT` of a Cluster's primaries, once each has answered or failed. Never returns while
    /// one is frozen.
    pub async fn ping_primaries(&mut self) -> Vec<String> {
        let Self::Cluster(cluster) = self else {
            return Vec::new();
        };
        let to_all = RoutingInfo::MultiNode((MultipleNodeRoutingInfo::AllMasters, None));
        let Ok(Value::Map(replies)) = cluster.route_command(redis::cmd("PING"), to_all).await
        else {
            return Vec::new();
        };
        let name = |(node, _)| redis::from_redis_value(node).ok();
        replies.into_iter().filter_map(name).collect()
    }
}

/// Resends only after the errors that say that the command did not run.
async fn follow_redirects(cluster: &mut ClusterConnection, command: &Cmd) -> RedisResult<Value> {
    let mut reply = cluster.req_packed_command(command).await;
    for _ in 0..MOST_REDIRECTS {
        let error = match reply.and_then(Value::extract_error) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let target = error
            .redirect_node()
            .and_then(|(node, _)| host_and_port(node));
        reply = match (error.kind(), target) {
            (ErrorKind::Server(ServerErrorKind::Ask), Some((host, port))) => {
                // A pipeline, so that no other command comes between the two.
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command.clone());
                let node = SingleNodeRoutingInfo::ByAddress { host, port };
                let replies = cluster.route_pipeline(both, 1, 1, node).await;
                replies.map(|mut replies| replies.pop().unwrap_or(Value::Nil))
            }
            // After MOVED the library reloads its map. TRYAGAIN lasts while the slot migrates.
            (ErrorKind::Server(ServerErrorKind::Moved | ServerErrorKind::TryAgain), _) => {
                sleep(MIGRATION_PAUSE).await;
                cluster.req_packed_command(command).await
            }
            _ => return Err(error),
        };
    }
    reply?.extract_error()
}

pub fn host_and_port(node: &str) -> Option<(String, u16)> {
    let (host, port) = node.rsplit_once(':')?;
    Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
}
