//! `ragweir up`: Envoy, a bridge and a Redis, which start and stop as one.

mod admin;
mod child;
mod data_dir;
mod drain;
mod envoy;
mod port;
mod probe;
mod redis;
mod signals;
mod watched;

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::fs::{OpenOptions, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use ragweir::internal::READY_PATH;
use ragweir_bridge::{Server, init_logging};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{error, info, warn};

use crate::envoy::{BackendArgs, Deployment, GatewayArgs};
use admin::EnvoyAdmin;
use child::{Children, Ending};
use data_dir::{DataDir, DataOptions};
use port::{ANY_LOOPBACK_PORT, ClaimedPort};
use signals::{Stop, Stops};
use watched::WatchedConfig;

/// After this the gateway is announced anyway, and each route's `outage` mode applies.
const REDIS_PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "up")]
pub struct UpArgs {
    #[command(flatten)]
    gateway: GatewayArgs,
    /// Where clients connect; port 0 is any [default: 127.0.0.1:10000, or a free port]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// The bridge's admin API [default: 127.0.0.1:9701, or a free port]
    #[arg(long, value_name = "ADDR")]
    admin: Option<SocketAddr>,
    /// Where Envoy's statistics and its health can be read [default: 127.0.0.1:9901, or a free port]
    #[arg(long, value_name = "ADDR")]
    envoy_admin: Option<SocketAddr>,
    #[command(flatten)]
    data: DataOptions,
    #[command(flatten)]
    envoy: envoy::EnvoyOptions,
    #[command(flatten)]
    backends: BackendArgs,
    #[command(flatten, next_help_heading = "Bridge")]
    bridge: ragweir_bridge::Options,
}

struct Gateway {
    config: WatchedConfig,
    envoy: EnvoyAdmin,
    bridge: JoinHandle<()>,
    is_stopping: Arc<AtomicBool>,
    _ports: [ClaimedPort; 3],
}

// Children are spawned from the main thread only: see `child::die_with_parent`.
#[tokio::main]
pub async fn run(args: UpArgs) -> Result<()> {
    init_logging(false);
    let (mut stops, hangups) = (Stops::listen()?, signal(SignalKind::hangup())?);
    let rotations = signal(SignalKind::user_defined1())?;
    // It holds the bridge's secret and the certificate's key, in Envoy's config, and the private sockets.
    let directory = (tempfile::Builder::new().prefix("ragweir-"))
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    // Its lock must outlast Redis.
    let data = OnceCell::new();
    let children = Children::default();

    let life = async {
        tokio::select! {
            gateway = start(args, directory.path(), &data, &children) => gateway?,
            _ = stops.next() => return Ok(()),
        }
        .serve(hangups, rotations, stops)
        .await
    };
    let result = tokio::select! {
        result = life => result,
        death = children.first_death() => Err(match data.get() {
            Some(data) => death.context(format!("a part has died; Redis logs to {}/redis.log", data.path.display())),
            None => death,
        }),
    };
    children.stop().await;
    result
}

impl Gateway {
    async fn serve(
        mut self,
        mut hangups: Signal,
        mut rotations: Signal,
        mut stops: Stops,
    ) -> Result<()> {
        let reloads = async {
            loop {
                let is_reload = tokio::select! {
                    _ = hangups.recv() => true,
                    _ = rotations.recv() => false,
                };
                self.envoy.post("/reopen_logs").await;
                if !is_reload {
                    continue;
                }
                match self.config.reload(&self.envoy).await {
                    Ok(()) => info!("reloaded the policy and the keys"),
                    Err(why) => error!("the reload changed nothing: {why:#}"),
                }
            }
        };
        let stop = tokio::select! {
            stop = stops.next() => stop,
            ended = &mut self.bridge => return ended.context("the bridge stopped"),
            () = reloads => return Ok(()),
        };
        if let Stop::AfterRequests = stop {
            tokio::select! {
                drained = drain::drain(&self.envoy, &self.is_stopping) => drained?,
                _ = stops.next() => {}
            }
        }
        Ok(())
    }
}

async fn start(
    mut args: UpArgs,
    directory: &Path,
    data: &OnceCell<DataDir>,
    children: &Children,
) -> Result<Gateway> {
    let backends = args.backends.parse()?;
    let files = watched::read_files(
        &args.gateway,
        &backends,
        args.listen.unwrap_or(ANY_LOOPBACK_PORT),
    )?;
    let mut provider_keys = BTreeMap::new();
    files.check_keys(&backends, |variable| {
        provider_keys.insert(variable.name().to_owned(), variable.value()?);
        Ok(())
    })?;
    if files.policy.policy.uses_claims() && args.gateway.jwks.is_none() {
        warn!("the policy reads claims, and without --jwks no request has any");
    }
    if let Some(path) = args.gateway.log_file() {
        let log = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path);
        log.with_context(|| format!("--request-log: cannot write {}", path.display()))?;
    }
    // Envoy writes the last lines of its log as it stops.
    let ending = if files.policy.policy.has_request_log() {
        Ending::Asked
    } else {
        Ending::Killed
    };
    let has_tls = files.certificate.is_some();
    let listen = ClaimedPort::for_envoy(args.listen, 10000).context("--listen")?;
    let admin = ClaimedPort::claim(args.admin, 9701).context("--admin")?;
    let envoy_admin = ClaimedPort::for_envoy(args.envoy_admin, 9901).context("--envoy-admin")?;

    let shown_stores = start_stores(&mut args, directory, data, children).await?;
    // Other users of the machine can reach the bridge's port, which reads and writes every tenant's cache.
    let mut secret = [0; 32];
    getrandom::fill(&mut secret)?;
    args.bridge.secret = Some(hex::encode(secret));
    let is_stopping = args.bridge.gateway_is_stopping.clone();
    let bridge = Server::bind(args.bridge, ANY_LOOPBACK_PORT, admin.address).await?;
    let admin_address = bridge.admin_address();

    let deployment = Deployment {
        listen: listen.address,
        envoy_admin: envoy_admin.address,
        admin_socket: directory.join("envoy.sock"),
        bridge: bridge.listen_address().into(),
        bridge_secret: Some(hex::encode(secret)),
        wasm: directory.join("ragweir.wasm"),
        workers: args.envoy.workers()?,
    };
    std::fs::write(&deployment.wasm, crate::wasm::MODULE)?;
    let envoy = EnvoyAdmin::new(&deployment.admin_socket)?;
    let own_address = deployment.own_address();
    let shown_socket = deployment.admin_socket.display().to_string();
    let config = WatchedConfig::write(
        files,
        (args.gateway, backends),
        deployment,
        provider_keys.keys().cloned().collect(),
        directory,
    )?;
    let bridge = tokio::spawn(bridge.run(std::future::pending()));

    envoy::start(
        &config.bootstrap()?,
        args.envoy,
        provider_keys,
        directory,
        ending,
        &envoy,
        children,
    )
    .await?;
    if timeout(REDIS_PATIENCE, probe::get(own_address, has_tls, READY_PATH))
        .await
        .is_err()
    {
        warn!("Redis does not answer; serving in outage mode until it does");
    }
    println!(
        "ready listen={} admin={admin_address} envoy-admin={} {shown_stores} envoy-socket={shown_socket}",
        listen.address, envoy_admin.address
    );
    Ok(Gateway {
        config,
        envoy,
        bridge,
        is_stopping,
        _ports: [listen, admin, envoy_admin],
    })
}

/// Starts each Redis that the bridge was not given. Returns what the `ready` line says of them.
async fn start_stores(
    args: &mut UpArgs,
    directory: &Path,
    data: &OnceCell<DataDir>,
    children: &Children,
) -> Result<String> {
    let bridge = &mut args.bridge;
    if let Some(url) = &bridge.redis {
        return Ok(format!("redis={}", redis::without_credentials(url)));
    }
    let opened = match bridge.control_redis {
        None => args.data.open(&args.gateway.policy)?,
        Some(_) => None,
    };
    let data = opened.map(|opened| data.get_or_init(|| opened));
    let url = redis::start(&directory.join("redis.sock"), None, children).await?;
    let mut shown = format!("redis={}", bridge.redis.insert(url));
    if let Some(data) = data {
        let url = redis::start(&directory.join("control.sock"), Some(&data.path), children).await?;
        shown += &format!(" control-redis={}", bridge.control_redis.insert(url));
    }
    Ok(shown)
}
