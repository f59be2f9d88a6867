//! Which backends each of the policy's routes goes to, and with which keys: Envoy's clusters and routes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ragweir::internal::{Api, Lineup, Outline, RouteOutline, withheld_headers};
use ragweir::policy::Policy;
use serde::Serialize;

use super::backend_flags::BackendFlags;
use super::provider_key::{self, KeyVariable};
use super::server::Server;
use super::target::Target;

const AUTHORITIES_VARIABLE: &str = "SSL_CERT_FILE";
/// Beside the policy's `credential_headers`.
const USUAL_CREDENTIALS: [&str; 6] = [
    "api-key",
    "authorization",
    "cookie",
    "proxy-authorization",
    "x-api-key",
    "x-goog-api-key",
];

#[derive(Serialize)]
pub struct Backends {
    clusters: BTreeMap<String, Target>,
    /// The routes that differ from `default`, by name.
    by_route: BTreeMap<String, Destination>,
    default: Option<Destination>,
    /// Where the hop listener sends each attempt. The first that fits counts.
    hops: Vec<Hop>,
    /// Whether Envoy needs the filter to tell it each request's route.
    pub needs_route_names: bool,
    /// What a route with a key never passes on from a client.
    credentials: BTreeSet<String>,
    /// Only if a backend has TLS.
    authorities: Option<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Destination {
    /// With several, the way leads through the hop listener.
    stops: Vec<Stop>,
    /// Only with several.
    refusals: Vec<u16>,
    /// Beside credentials. `None` if the gateway holds no key for any stop.
    withheld: Option<Vec<&'static str>>,
}

/// One backend, as one route reaches it.
#[derive(Clone, PartialEq, Serialize)]
struct Stop {
    name: String,
    cluster: String,
    target: Target,
    key: Option<Key>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Key {
    variable: KeyVariable,
    header: String,
}

#[derive(Clone, Serialize)]
struct Hop {
    /// Only if that route reaches the backend otherwise than the rest.
    route: Option<String>,
    stop: Stop,
    /// A reload has removed it.
    is_retired: bool,
}

impl Backends {
    /// Envoy sets `claim_headers` itself, so they reach every backend.
    pub fn plan(flags: &BackendFlags, policy: &Policy, claim_headers: &[String]) -> Result<Self> {
        let outline = policy.outline();
        flags.check_names(&outline.routes)?;
        let planner = Planner {
            flags,
            outline: &outline,
            claim_headers,
        };
        let mut by_route = BTreeMap::new();
        for route in &outline.routes {
            let lineup = route.lineup.filter(|_| !flags.lacks_target(route.name));
            let lineup = lineup.with_context(|| {
                format!("the route `{0}` has no backend: name some in its `backends`, or add --backend {0}=TARGET", route.name)
            })?;
            by_route.insert(
                route.name.to_owned(),
                planner.destination(Some(route), lineup)?,
            );
        }
        check_keys_are_used(flags, &by_route)?;
        let default = outline
            .other_lineup
            .map(|lineup| planner.destination(None, lineup))
            .transpose()?;
        let stops = by_route.values().chain(&default).flat_map(|to| &to.stops);
        let clusters =
            BTreeMap::from_iter(stops.map(|stop| (stop.cluster.clone(), stop.target.clone())));
        let hops = hops(&by_route, default.as_ref());
        by_route.retain(|_, destination| Some(&*destination) != default.as_ref());

        let named = outline
            .routes
            .iter()
            .flat_map(|route| &route.credential_headers);
        let credentials = named.chain(&USUAL_CREDENTIALS);
        Ok(Self {
            authorities: clusters
                .values()
                .any(|to| to.has_tls)
                .then(authorities)
                .transpose()?,
            clusters,
            by_route,
            default,
            hops,
            needs_route_names: flags.need_route_names() || !outline.backends.is_empty(),
            credentials: (credentials.filter(|name| !name.starts_with(':')))
                .map(|name| name.to_string())
                .collect(),
        })
    }

    /// Requests that began before a reload may still name the backends that it removes.
    pub fn keep_backends_of(&mut self, earlier: &Self) {
        let hops = earlier.hops.iter().filter(|hop| !hop.is_retired);
        let gone = hops.filter(|old| self.hops.iter().all(|new| new.stop.name != old.stop.name));
        self.hops.extend(Vec::from_iter(gone.map(|hop| Hop {
            is_retired: true,
            ..hop.clone()
        })));
        let stops = earlier
            .by_route
            .values()
            .chain(&earlier.default)
            .flat_map(|to| &to.stops);
        self.clusters
            .extend(stops.map(|stop| (stop.cluster.clone(), stop.target.clone())));
        self.authorities = self.authorities.take().or(earlier.authorities.clone());
    }

    pub fn has_cluster(&self, name: &str) -> bool {
        self.clusters.contains_key(name)
    }

    /// Whether a request that is sent straight to the default cluster arrives as it should.
    pub fn are_direct(&self) -> bool {
        !self.needs_route_names
            && self
                .default
                .iter()
                .flat_map(|to| &to.stops)
                .all(|stop| !stop.target.is_url)
    }

    /// Set-ups that work, but seldom as their operator hopes.
    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let warning = |route: RouteOutline<'_>| {
            let stops = &self
                .by_route
                .get(route.name)
                .or(self.default.as_ref())?
                .stops;
            let is_repeated = |base_path: &&String| {
                base_path
                    .rsplit_once('/')
                    .is_some_and(|(_, last)| route.path.split('/').nth(1) == Some(last))
            };
            let base_path = stops
                .iter()
                .map(|stop| &stop.target.base_path)
                .find(is_repeated)?;
            Some(format!(
                "the route `{}` reaches its backend as {base_path}{}, since the URL's path goes \
                 before the request's",
                route.name, route.path
            ))
        };
        policy
            .outline()
            .routes
            .into_iter()
            .filter_map(warning)
            .collect()
    }
}

struct Planner<'a> {
    flags: &'a BackendFlags,
    outline: &'a Outline<'a>,
    claim_headers: &'a [String],
}

impl Planner<'_> {
    /// Without a `route`, it is for the requests that none takes.
    fn destination(
        &self,
        route: Option<&RouteOutline<'_>>,
        lineup: &Lineup,
    ) -> Result<Destination> {
        let servers = lineup
            .backends
            .iter()
            .map(|backend| Server::of(backend, self.flags));
        let stops = servers
            .map(|server| Ok(self.stop(server?, route)))
            .collect::<Result<Vec<_>>>()?;
        let is_passed = |name: &&str| {
            route.is_some_and(|route| route.passed_headers.contains(name))
                || self
                    .claim_headers
                    .iter()
                    .any(|set| set.eq_ignore_ascii_case(name))
        };
        let has_key = stops.iter().any(|stop| stop.key.is_some());
        Ok(Destination {
            refusals: lineup
                .refusals
                .iter()
                .copied()
                .filter(|_| stops.len() > 1)
                .collect(),
            withheld: has_key.then(|| withheld_headers().filter(|name| !is_passed(name)).collect()),
            stops,
        })
    }

    fn stop(&self, server: Server, route: Option<&RouteOutline<'_>>) -> Stop {
        let header = || {
            let of_route =
                route.and_then(|route| self.flags.key_headers.get(&Some(route.name.to_owned())));
            of_route
                .or(server.key_header.as_ref())
                .cloned()
                .unwrap_or_else(|| {
                    let speaker = route
                        .filter(|route| route.api != Api::Json)
                        .or_else(|| self.leader(&server))
                        .or(route);
                    let (api, path) =
                        speaker.map_or((Api::Json, ""), |speaker| (speaker.api, &speaker.path));
                    provider_key::header_for(api, &server.target, path).to_owned()
                })
        };
        Stop {
            key: server.key.clone().map(|variable| Key {
                variable,
                header: header(),
            }),
            name: server.name,
            cluster: server.cluster,
            target: server.target,
        }
    }

    /// The first route to this server that names its API, or else the first at all. Routes that name none follow it.
    fn leader(&self, server: &Server) -> Option<&RouteOutline<'_>> {
        let leads_there = |route: &&RouteOutline<'_>| {
            let mut backends = route.lineup.iter().flat_map(|lineup| &lineup.backends);
            backends.any(|backend| {
                Server::of(backend, self.flags).is_ok_and(|other| other.cluster == server.cluster)
            })
        };
        self.outline
            .routes
            .iter()
            .filter(leads_there)
            .min_by_key(|route| route.api == Api::Json)
    }
}

fn hops(by_route: &BTreeMap<String, Destination>, default: Option<&Destination>) -> Vec<Hop> {
    let destinations = default
        .map(|to| (None, to))
        .into_iter()
        .chain(by_route.iter().map(|(name, to)| (Some(name), to)));
    let (mut exceptions, mut usual) = (Vec::new(), Vec::<Hop>::new());
    for (route, to) in destinations.filter(|(_, to)| to.stops.len() > 1) {
        for stop in &to.stops {
            let hop = |route: Option<&String>| Hop {
                route: route.cloned(),
                stop: stop.clone(),
                is_retired: false,
            };
            match usual.iter().find(|other| other.stop.name == stop.name) {
                Some(other) if other.stop == *stop => {}
                Some(_) => exceptions.push(hop(route)),
                None => usual.push(hop(None)),
            }
        }
    }
    [exceptions, usual].concat()
}

fn check_keys_are_used(
    flags: &BackendFlags,
    by_route: &BTreeMap<String, Destination>,
) -> Result<()> {
    for route in flags.key_headers.keys().flatten() {
        ensure!(
            by_route.get(route).is_some_and(|to| to.withheld.is_some()),
            "--backend-key-header: the route `{route}` has no --backend-key"
        );
    }
    if let Some(variable) = flags.keys.get(&None) {
        let mut keys = by_route
            .values()
            .flat_map(|to| &to.stops)
            .filter_map(|stop| stop.key.as_ref());
        ensure!(
            keys.any(|key| key.variable == *variable),
            "--backend-key: every route has a backend or a key of its own, so write ROUTE=VARIABLE"
        );
    }
    Ok(())
}

/// The file of certificate authorities that a backend's certificate is checked against.
pub fn authorities() -> Result<PathBuf> {
    let named = std::env::var_os(AUTHORITIES_VARIABLE).filter(|path| !path.is_empty());
    let file = named
        .map(PathBuf::from)
        .or_else(|| openssl_probe::probe().cert_file);
    let file = file.with_context(|| {
        format!("this system lists no certificate authorities: install ca-certificates, or set {AUTHORITIES_VARIABLE}")
    })?;
    std::fs::File::open(&file)
        .with_context(|| format!("{AUTHORITIES_VARIABLE}: cannot read {}", file.display()))?;
    Ok(std::path::absolute(file)?)
}
