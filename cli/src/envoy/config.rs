//! Fills in the templates of Envoy's config.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ragweir::internal::{
    BACKEND_HEADER, COLLECTOR_CLUSTER, COLLECTOR_VARIABLES, FileKeys, GATEWAY_VARIABLE, Gateway,
    ITINERARY_HEADER, ITINERARY_PROPERTY, LIVE_CLUSTER, LIVE_HEADER, LIVE_PATH, LOG_PROPERTY,
    NAME_ROUTES_VARIABLE, READY_PATH, REQUEST_ID_HEADER, ROUTE_HEADER, TAP_CONFIGURATION,
    UNCLEAR_ROUTE,
};
use ragweir_protocol::SECRET_VARIABLE;
use serde::Serialize;

use super::backends::Backends;
use super::certificate::Certificate;
use super::collector::CollectorCluster;
use super::endpoint::Endpoint;
use super::gateway::GatewayArgs;
use super::gateway_files::GatewayFiles;
use super::server::DEFAULT_CLUSTER;

const TEMPLATE: &str = concat!(
    include_str!("templates/common.j2"),
    include_str!("templates/backends.j2"),
    include_str!("templates/telemetry.j2"),
    include_str!("templates/tls.j2"),
    include_str!("templates/failover.j2"),
    include_str!("templates/routes.j2"),
    include_str!("templates/admin.j2"),
    include_str!("templates/config.j2"),
);
const REFRESH_CLUSTER: &str = "ragweir_refresh";
const HOP_CLUSTER: &str = "ragweir_hop";
const RELAY_CLUSTER: &str = "ragweir_relay";
/// Room for what a fast client uploads while the filter waits for the bridge.
const BUFFER_HEADROOM: usize = 64 << 20;
/// The largest HTTP/2 window.
const BUFFER_CEILING: usize = i32::MAX as usize;
/// What a client gets to send a whole request, which is enough for 64 MiB at 2 Mbit/s.
const UPLOAD_SECONDS: u64 = 300;
/// A model may think for minutes before its first byte.
const SILENCE_SECONDS: u64 = 600;
/// For Envoy itself, and for tenants who behave.
const SHARED_HEAP_MIB: u64 = 512;
/// One tenant's share of a worker's bodies and waiting requests must set off no overload action.
const WORKER_HEAP_MIB: u64 = 512;

/// Where each part is, as Envoy sees it, and how large Envoy is.
#[derive(Serialize)]
pub struct Deployment {
    #[serde(skip)]
    pub listen: SocketAddr,
    #[serde(skip)]
    pub envoy_admin: SocketAddr,
    pub admin_socket: PathBuf,
    pub bridge: Endpoint,
    /// Without it, the filter reads the one in Envoy's environment.
    pub bridge_secret: Option<String>,
    pub wasm: PathBuf,
    pub workers: NonZeroU16,
}

impl Deployment {
    /// Where the gateway's own machine reaches it.
    pub fn own_address(&self) -> SocketAddr {
        let ip = match self.listen.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.listen.port())
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(tag = "extent", rename_all = "lowercase")]
pub enum Extent<'a> {
    Whole,
    /// Only what ragweir adds to a listener that already works.
    Parts,
    /// The whole, less the resources that Envoy is to watch in this folder.
    Watching {
        folder: &'a Path,
    },
    Watched {
        resource: Resource,
        version: u64,
    },
}

/// A part of the config that a running Envoy can replace without closing a connection.
#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Resource {
    Certificate,
    Auth,
    Clusters,
    Hops,
    /// For the calls that the filter makes itself.
    OwnRoutes,
    Routes,
    Ragweir,
}

/// What a policy decides of the listener and the clusters, which stay as they are until a restart.
#[derive(Serialize)]
pub struct Frame {
    hold_headers: bool,
    has_live_streams: bool,
    has_request_log: bool,
    buffer_bytes: usize,
    request_seconds: u64,
    bridge_cluster: String,
    refresh_clusters: BTreeSet<String>,
}

impl Frame {
    pub fn of(files: &GatewayFiles) -> Result<Self> {
        let (policy, backends) = (&files.policy.policy, &files.backends);
        let mut refresh_clusters = BTreeSet::from_iter(policy.refresh_clusters());
        refresh_clusters.insert(REFRESH_CLUSTER);
        if backends.are_direct() {
            refresh_clusters.remove(DEFAULT_CLUSTER);
        }
        let is_backend = |name: &str| name == HOP_CLUSTER || backends.has_cluster(name);
        ensure!(
            !refresh_clusters.iter().any(|name| is_backend(name)),
            "a refresh that goes straight to a backend's cluster would lack its host, path and key: \
             write `refresh_cluster: {REFRESH_CLUSTER}`"
        );
        let bridge_cluster = policy.bridge_cluster();
        for name in [LIVE_CLUSTER, RELAY_CLUSTER]
            .into_iter()
            .filter(|_| policy.has_live_streams())
        {
            ensure!(
                bridge_cluster != name && !refresh_clusters.contains(name),
                "live streams need the cluster name {name:?}: give yours another"
            );
        }
        ensure!(
            !is_backend(bridge_cluster) && !refresh_clusters.contains(bridge_cluster),
            "the cluster name {bridge_cluster:?} is taken: give bridge.cluster another"
        );
        Ok(Self {
            hold_headers: policy.hold_headers(),
            has_live_streams: policy.has_live_streams(),
            has_request_log: policy.has_request_log(),
            buffer_bytes: policy
                .max_body()
                .saturating_add(BUFFER_HEADROOM)
                .min(BUFFER_CEILING),
            // Both timers run on while the filter holds a request: the first if it has no body.
            request_seconds: UPLOAD_SECONDS + policy.longest_wait().as_secs(),
            bridge_cluster: bridge_cluster.to_owned(),
            refresh_clusters: refresh_clusters.into_iter().map(str::to_owned).collect(),
        })
    }

    /// The headroom in the buffer limit is as large as any `max_body`, so that needs no check.
    pub fn must_hold(&self, files: &GatewayFiles) -> Result<()> {
        let (new, wait) = (Self::of(files)?, files.policy.policy.longest_wait());
        let changes = [
            (new.hold_headers != self.hold_headers, "`hold_headers`"),
            (new.has_request_log != self.has_request_log, "`access_log`"),
            (
                new.has_live_streams && !self.has_live_streams,
                "a first route with `live`",
            ),
            (
                new.bridge_cluster != self.bridge_cluster,
                "`bridge.cluster`",
            ),
            (
                !new.refresh_clusters.is_subset(&self.refresh_clusters),
                "a new name for `refresh_cluster`",
            ),
            (wait.as_secs() >= self.request_seconds, "so long a `wait`"),
        ];
        for (has_changed, change) in changes {
            ensure!(
                !has_changed,
                "{change} changes Envoy's listener or clusters, and needs a restart"
            );
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Variables<'a> {
    #[serde(flatten)]
    gateway: &'a GatewayArgs,
    #[serde(flatten)]
    deployment: &'a Deployment,
    #[serde(flatten)]
    extent: Extent<'a>,
    #[serde(flatten)]
    frame: Frame,
    listen: Endpoint,
    own_address: Endpoint,
    envoy_admin: Endpoint,
    filter_variables: BTreeMap<&'a str, String>,
    checks_keys: bool,
    certificate: Option<&'a Certificate>,
    collector: Option<&'a CollectorCluster>,
    /// `None` for standard output.
    log_file: Option<&'a Path>,
    host_variables: Vec<&'a str>,
    telemetry: [&'a str; 3],
    jwks_text: Option<&'a str>,
    backends: &'a Backends,
    backends_are_direct: bool,
    policy_lines: Vec<&'a str>,
    max_body: usize,
    silence_seconds: u64,
    heap_mib: u64,
    ready_path: &'a str,
    route_header: &'a str,
    unclear_route: &'a str,
    live: [&'a str; 5],
    hop: [&'a str; 4],
}

pub fn render(
    files: &GatewayFiles,
    gateway: &GatewayArgs,
    deployment: &Deployment,
    extent: Extent<'_>,
) -> Result<String> {
    let mut configuration = files.policy.text.clone();
    if !files.api_keys.is_empty() {
        configuration += &FileKeys::appendix(&files.api_keys);
    }
    let (frame, lines) = (Frame::of(files)?, configuration.lines());
    let secret = deployment
        .bridge_secret
        .is_none()
        .then_some(SECRET_VARIABLE);
    let variables = Variables {
        gateway,
        deployment,
        extent,
        listen: deployment.listen.into(),
        own_address: deployment.own_address().into(),
        envoy_admin: deployment.envoy_admin.into(),
        filter_variables: filter_variables(files, deployment)?,
        checks_keys: !files.api_keys.is_empty() || files.policy.policy.uses_issued_keys(),
        certificate: files.certificate.as_ref(),
        collector: files.collector.as_ref(),
        log_file: gateway.log_file(),
        host_variables: secret
            .into_iter()
            .chain(files.collector.iter().flat_map(|_| COLLECTOR_VARIABLES))
            .collect(),
        telemetry: [REQUEST_ID_HEADER, LOG_PROPERTY, COLLECTOR_CLUSTER],
        jwks_text: files.jwks.as_deref(),
        backends: &files.backends,
        backends_are_direct: files.backends.are_direct(),
        policy_lines: lines.flat_map(|line| line.split('\r')).collect(),
        max_body: files.policy.policy.max_body(),
        silence_seconds: SILENCE_SECONDS.max(frame.request_seconds),
        heap_mib: SHARED_HEAP_MIB + WORKER_HEAP_MIB * u64::from(deployment.workers.get()),
        ready_path: READY_PATH,
        route_header: ROUTE_HEADER,
        unclear_route: UNCLEAR_ROUTE,
        live: [
            LIVE_CLUSTER,
            RELAY_CLUSTER,
            LIVE_HEADER,
            LIVE_PATH,
            TAP_CONFIGURATION,
        ],
        hop: [
            HOP_CLUSTER,
            ITINERARY_HEADER,
            ITINERARY_PROPERTY,
            BACKEND_HEADER,
        ],
        frame,
    };

    crate::template::fill(TEMPLATE, variables)
}

/// They rest on the flags alone. Other ones would start a new VM at a reload.
fn filter_variables(
    files: &GatewayFiles,
    deployment: &Deployment,
) -> Result<BTreeMap<&'static str, String>> {
    let mut variables = BTreeMap::new();
    if files.for_filter != Gateway::default() {
        variables.insert(GATEWAY_VARIABLE, serde_json::to_string(&files.for_filter)?);
    }
    if files.flags_need_route_names {
        variables.insert(NAME_ROUTES_VARIABLE, "true".to_owned());
    }
    if let Some(secret) = &deployment.bridge_secret {
        variables.insert(SECRET_VARIABLE, secret.clone());
    }
    Ok(variables)
}
