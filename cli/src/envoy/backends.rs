//! Which backend each of the policy's routes goes to, and with which key: Envoy's clusters and routes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ragweir::internal::{Api, RouteOutline, withheld_headers};
use ragweir::policy::Policy;
use serde::Serialize;

use super::backend_flags::BackendFlags;
use super::provider_key::{self, KeyVariable};
use super::target::Target;

pub const DEFAULT_CLUSTER: &str = "backend";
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
    clusters: Vec<Cluster>,
    /// The routes that differ from `default`, by name.
    by_route: BTreeMap<String, Destination>,
    default: Option<Destination>,
    /// Whether Envoy needs the filter to tell it each request's route.
    pub needs_route_names: bool,
    /// What a backend that is sent a key never gets from a client.
    credentials: BTreeSet<String>,
    /// Only if a backend has TLS.
    authorities: Option<PathBuf>,
}

#[derive(Serialize)]
struct Cluster {
    name: String,
    targets: Vec<Target>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Destination {
    cluster: String,
    base_path: String,
    sees_own_host: bool,
    retries: usize,
    key: Option<Key>,
}

#[derive(Clone, PartialEq, Serialize)]
struct Key {
    variable: KeyVariable,
    header: String,
    /// Beside credentials.
    withheld: Vec<&'static str>,
}

impl Backends {
    /// Envoy sets `claim_headers` itself, so they reach every backend.
    pub fn plan(flags: &BackendFlags, policy: &Policy, claim_headers: &[String]) -> Result<Self> {
        let routes = policy.route_outlines();
        check_names(flags, &routes)?;
        let planner = Planner::new(flags, &routes, claim_headers)?;
        let mut by_route = BTreeMap::new();
        for route in &routes {
            by_route.insert(route.name.to_owned(), planner.destination_of(route)?);
        }
        planner.check_all_is_used(&by_route)?;
        let default = planner.default_destination();
        by_route.retain(|_, destination| Some(&*destination) != default.as_ref());

        let named = routes.iter().flat_map(|route| &route.credential_headers);
        let credentials = named.chain(&USUAL_CREDENTIALS);
        let has_tls = flags.targets.values().flatten().any(|to| to.has_tls);
        let cluster = |(route, targets): (&Option<String>, &Vec<Target>)| Cluster {
            name: cluster_name(route.as_deref()),
            targets: targets.clone(),
        };
        Ok(Self {
            clusters: flags.targets.iter().map(cluster).collect(),
            by_route,
            default,
            // From the flags alone, since a reload cannot change it.
            needs_route_names: !flags.keys.is_empty()
                || (flags.targets.iter())
                    .any(|(route, to)| route.is_some() || !to[0].base_path.is_empty()),
            credentials: (credentials.filter(|name| !name.starts_with(':')))
                .map(|name| name.to_string())
                .collect(),
            authorities: has_tls.then(authorities).transpose()?,
        })
    }

    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.clusters.iter().map(|cluster| &*cluster.name)
    }

    /// Whether a request that is sent straight to the default cluster arrives as it should.
    pub fn are_direct(&self) -> bool {
        !self.needs_route_names && self.default.as_ref().is_some_and(|to| !to.sees_own_host)
    }

    /// Set-ups that work, but seldom as their operator hopes.
    pub fn warnings(&self, policy: &Policy) -> Vec<String> {
        let warning = |route: RouteOutline<'_>| {
            let base_path = &self
                .by_route
                .get(route.name)
                .or(self.default.as_ref())?
                .base_path;
            let (_, last) = base_path.rsplit_once('/')?;
            (route.path.split('/').nth(1) == Some(last)).then(|| {
                format!(
                    "the route `{}` reaches its backend as {base_path}{}, since the URL's path goes \
                     before the request's",
                    route.name, route.path
                )
            })
        };
        policy
            .route_outlines()
            .into_iter()
            .filter_map(warning)
            .collect()
    }
}

struct Planner<'a> {
    flags: &'a BackendFlags,
    claim_headers: &'a [String],
    /// For each backend, the first route that names its API. Routes that name none follow that one.
    leaders: BTreeMap<Option<&'a str>, &'a RouteOutline<'a>>,
}

impl<'a> Planner<'a> {
    fn new(
        flags: &'a BackendFlags,
        routes: &'a [RouteOutline<'a>],
        claim_headers: &'a [String],
    ) -> Result<Self> {
        let mut planner = Self {
            flags,
            claim_headers,
            leaders: BTreeMap::new(),
        };
        let (plain, named): (Vec<_>, Vec<_>) = routes.iter().partition(|r| r.api == Api::Json);
        for route in named.into_iter().chain(plain) {
            let (owner, _) = planner.backend_of(route)?;
            planner.leaders.entry(owner).or_insert(route);
        }
        let mut unkeyed =
            (flags.targets.iter()).filter(|(route, _)| !flags.keys.contains_key(route));
        let first = unkeyed.next().map(|(_, targets)| targets);
        ensure!(
            !flags.spreads_default_key() || unkeyed.all(|(_, targets)| Some(targets) == first),
            "--backend-key: the routes have different backends, so write ROUTE=VARIABLE"
        );
        Ok(planner)
    }

    fn backend_of(&self, route: &RouteOutline<'_>) -> Result<(Option<&'a str>, &'a [Target])> {
        // A route with a key of its own does not follow another to its backend.
        let has_own_key = self.flags.keys.contains_key(&Some(route.name.to_owned()));
        let backend = route
            .backend
            .filter(|backend| *backend == route.name || !has_own_key);
        backend
            .and_then(|name| self.flags.targets_of(name))
            .with_context(|| {
                format!(
                    "the route `{0}` has no backend: add --backend {0}=TARGET",
                    route.name
                )
            })
    }

    fn destination_of(&self, route: &RouteOutline<'_>) -> Result<Destination> {
        let (owner, targets) = self.backend_of(route)?;
        let speaker = self
            .leaders
            .get(&owner)
            .copied()
            .filter(|_| route.api == Api::Json);
        let variable = route.backend.and_then(|name| self.flags.key_of(name));
        let key = variable
            .map(|variable| self.key(variable, Some(route), speaker.unwrap_or(route), targets));
        Ok(Destination::new(owner, targets, key))
    }

    fn default_destination(&self) -> Option<Destination> {
        let targets = self.flags.targets.get(&None)?;
        let keyed = self.flags.keys.get(&None).zip(self.leaders.get(&None));
        let key = keyed.map(|(variable, leader)| self.key(variable, None, leader, targets));
        Some(Destination::new(None, targets, key))
    }

    fn key(
        &self,
        variable: &KeyVariable,
        route: Option<&RouteOutline<'_>>,
        speaker: &RouteOutline<'_>,
        targets: &[Target],
    ) -> Key {
        let names = [
            route.map(|route| route.name),
            route.and_then(|route| route.backend),
            None,
        ];
        let chosen = names
            .iter()
            .find_map(|name| self.flags.key_headers.get(&name.map(str::to_owned)));
        let usual = || provider_key::header_for(speaker.api, &targets[0], &speaker.path).to_owned();
        let is_passed = |name: &&str| {
            route.is_some_and(|route| route.passed_headers.contains(name))
                || self
                    .claim_headers
                    .iter()
                    .any(|set| set.eq_ignore_ascii_case(name))
        };
        Key {
            variable: variable.clone(),
            header: chosen.cloned().unwrap_or_else(usual),
            withheld: withheld_headers().filter(|name| !is_passed(name)).collect(),
        }
    }

    fn check_all_is_used(&self, by_route: &BTreeMap<String, Destination>) -> Result<()> {
        for route in self.flags.key_headers.keys().flatten() {
            ensure!(
                by_route.get(route).is_some_and(|to| to.key.is_some()),
                "--backend-key-header: the route `{route}` has no --backend-key"
            );
        }
        if let Some(variable) = self.flags.keys.get(&None) {
            let mut keys = by_route.values().filter_map(|to| to.key.as_ref());
            ensure!(
                keys.any(|key| key.variable == *variable),
                "--backend-key: every route has a backend or a key of its own, so write ROUTE=VARIABLE"
            );
        }
        Ok(())
    }
}

impl Destination {
    fn new(owner: Option<&str>, targets: &[Target], key: Option<Key>) -> Self {
        let sees_own_host = targets.iter().any(|target| target.is_url);
        Self {
            cluster: cluster_name(owner),
            base_path: targets[0].base_path.clone(),
            sees_own_host,
            // A URL's name often has several addresses.
            retries: match targets.len() {
                1 if !sees_own_host => 0,
                count => count.max(2),
            },
            key,
        }
    }
}

fn cluster_name(route: Option<&str>) -> String {
    route.map_or(DEFAULT_CLUSTER.into(), |route| {
        format!("{DEFAULT_CLUSTER}_{route}")
    })
}

/// Refuses a flag whose `ROUTE=` is not in the policy.
fn check_names(flags: &BackendFlags, routes: &[RouteOutline<'_>]) -> Result<()> {
    let known = Vec::from_iter(routes.iter().map(|route| route.name));
    let check = |flag: &str, route: &Option<String>| match route.as_deref() {
        Some(name) if !known.contains(&name) => {
            let known = known.join(", ");
            bail!("{flag}: the policy has no route {name:?}. Its routes: {known}")
        }
        _ => Ok(()),
    };
    (flags.targets.keys()).try_for_each(|route| check("--backend", route))?;
    (flags.keys.keys()).try_for_each(|route| check("--backend-key", route))?;
    (flags.key_headers.keys()).try_for_each(|route| check("--backend-key-header", route))
}

/// The file of certificate authorities that a backend's certificate is checked against.
fn authorities() -> Result<PathBuf> {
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
