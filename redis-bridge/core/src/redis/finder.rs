//! Finds a node to talk to, whatever the topology.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, InfoDict, RedisResult, Value};
use tokio::time::timeout;

use super::address::Address;
use super::connection::{CONNECT_TIMEOUT, dial, host_and_port, is_forbidden};
use super::sentinel;

pub struct Finder {
    pub address: Address,
    /// A Cluster's primaries as last seen, for when every node that was named is down.
    remembered: Mutex<Vec<ConnectionInfo>>,
}

/// A primary, or any node of a Cluster.
pub struct RedisNode {
    pub info: ConnectionInfo,
    pub connection: MultiplexedConnection,
    pub in_cluster: bool,
}

impl Finder {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            remembered: Mutex::default(),
        }
    }

    pub async fn find(&self, settings: &AsyncConnectionConfig) -> anyhow::Result<RedisNode> {
        if let Some(monitored) = &self.address.sentinel {
            let primary = sentinel::primary(&self.address.nodes, monitored).await?;
            return greet(&primary, settings).await;
        }
        let failure = match first_to_answer(&self.address.nodes, settings).await {
            Ok(node) => return Ok(node),
            Err(failure) => failure,
        };
        let remembered = self.remembered.lock().clone();
        let found = first_to_answer(&remembered, settings).await;
        found.ok().filter(|node| node.in_cluster).ok_or(failure)
    }

    /// `primaries` are reached with the credentials and the TLS of `like`.
    pub fn remember(&self, primaries: &[String], like: &ConnectionInfo) {
        let sibling = |name: &String| {
            let mut addr = like.addr().clone();
            let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
                &mut addr
            else {
                return None;
            };
            (*host, *port) = host_and_port(name)?;
            Some(like.clone().set_addr(addr))
        };
        if !primaries.is_empty() {
            *self.remembered.lock() = primaries.iter().filter_map(sibling).collect();
        }
    }
}

/// All at once, so that a frozen node delays nothing.
async fn first_to_answer(
    nodes: &[ConnectionInfo],
    settings: &AsyncConnectionConfig,
) -> anyhow::Result<RedisNode> {
    ensure!(!nodes.is_empty(), "no Redis is named");
    let greetings = nodes.iter().map(|node| Box::pin(greet(node, settings)));
    Ok(select_ok(greetings).await?.0)
}

async fn greet(
    node: &ConnectionInfo,
    settings: &AsyncConnectionConfig,
) -> anyhow::Result<RedisNode> {
    let mut connection = dial(node, settings).await?;
    let (mode, role) = timeout(CONNECT_TIMEOUT, mode_and_role(&mut connection)).await??;
    if mode == "sentinel" {
        bail!("this is a Sentinel: add ?master=NAME to its URL");
    }
    let in_cluster = mode == "cluster";
    if !in_cluster && role != "master" {
        bail!("this is a replica: name the primary, or Sentinels with ?master=NAME");
    }
    Ok(RedisNode {
        info: node.clone(),
        connection,
        in_cluster,
    })
}

/// `HELLO` tells both where `INFO` is forbidden or cut short.
async fn mode_and_role(connection: &mut MultiplexedConnection) -> RedisResult<(String, String)> {
    match redis::cmd("INFO").query_async::<InfoDict>(connection).await {
        Ok(info) => {
            if let Some(role) = info.get("role") {
                let in_cluster = info.get("cluster_enabled") == Some(1);
                let mode = if in_cluster { "cluster" } else { "standalone" };
                return Ok((mode.to_owned(), role));
            }
        }
        Err(error) if is_forbidden(&error) => {}
        Err(error) => return Err(error),
    }
    let mut hello: HashMap<String, Value> =
        redis::cmd("HELLO").arg(3).query_async(connection).await?;
    let mut text = |name| {
        let value = hello.remove(name).map(redis::from_redis_value);
        value.and_then(Result::ok).unwrap_or_default()
    };
    Ok((text("mode"), text("role")))
}
