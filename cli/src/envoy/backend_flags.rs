//! The flags that name backends and their keys, each for one route or for all the rest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ragweir::internal::{BackendFlag, MOST_BACKENDS, RouteOutline, is_providers_host};
use reqwest::header::HeaderName;

use super::provider_key::KeyVariable;
use super::target::Target;

// These are parsed here and not by clap, whose errors quote what was typed.
#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct BackendArgs {
    /// The RAG or LLM server: HOST:PORT, or an http or https URL whose path goes before each request's.
    /// With ROUTE= it serves that route. Repeat it to share the load. It is short for the policy's
    /// `backends`. With neither, `ragweir envoy` assumes 127.0.0.1:8000
    #[arg(long = "backend", value_name = "[ROUTE=]TARGET")]
    backends: Vec<String>,
    /// The environment variable that holds the provider's key, which replaces the client's credentials
    #[arg(long = "backend-key", value_name = "[ROUTE=]VARIABLE")]
    keys: Vec<String>,
    /// The header for that key, if the route's `api` does not tell
    #[arg(
        long = "backend-key-header",
        value_name = "[ROUTE=]HEADER",
        requires = "keys"
    )]
    key_headers: Vec<String>,
}

/// `None` stands for the routes that are not named.
pub type ByRoute<T> = BTreeMap<Option<String>, T>;

pub struct BackendFlags {
    pub targets: ByRoute<Vec<Target>>,
    pub keys: ByRoute<KeyVariable>,
    pub key_headers: ByRoute<String>,
}

impl BackendFlags {
    /// The servers of a backend that a flag names, and the name under which they were given.
    pub fn targets_of(&self, name: &str) -> Option<(Option<&str>, &[Target])> {
        let own = self.targets.get_key_value(&Some(name.to_owned()));
        let (owner, targets) = own.or(self.targets.get_key_value(&None))?;
        Some((owner.as_deref(), targets))
    }

    /// A key with no `ROUTE=` belongs to the backend with none. One provider must not get another's.
    fn key_of(&self, name: &str) -> Option<&KeyVariable> {
        let takes_default = self.targets_of(name)?.0.is_none() || self.spreads_default_key();
        (self.keys.get(&Some(name.to_owned()))).or(self.keys.get(&None).filter(|_| takes_default))
    }

    fn spreads_default_key(&self) -> bool {
        self.keys.contains_key(&None) && !self.targets.contains_key(&None)
    }

    /// A route with a key of its own does not follow another to its backend.
    pub fn lacks_target(&self, route: &str) -> bool {
        self.keys.contains_key(&Some(route.to_owned())) && self.targets_of(route).is_none()
    }

    pub fn need_route_names(&self) -> bool {
        let is_special = |(route, to): (&Option<String>, &Vec<Target>)| {
            route.is_some() || to.len() > 1 || !to[0].base_path.is_empty()
        };
        !self.keys.is_empty() || self.targets.iter().any(is_special)
    }

    /// Refuses a flag whose `ROUTE=` is not in the policy.
    pub fn check_names(&self, routes: &[RouteOutline<'_>]) -> Result<()> {
        let known = Vec::from_iter(routes.iter().map(|route| route.name));
        let check = |flag: &str, route: &Option<String>| match route.as_deref() {
            Some(name) if !known.contains(&name) => {
                let known = known.join(", ");
                bail!("{flag}: the policy has no route {name:?}. Its routes: {known}")
            }
            _ => Ok(()),
        };
        (self.targets.keys()).try_for_each(|route| check("--backend", route))?;
        (self.keys.keys()).try_for_each(|route| check("--backend-key", route))?;
        (self.key_headers.keys()).try_for_each(|route| check("--backend-key-header", route))
    }

    /// As the filter is told of them. The empty name stands for all that no flag names.
    pub fn for_filter(&self) -> BTreeMap<String, BackendFlag> {
        let backend = |name: &Option<String>| {
            let name = name.clone().unwrap_or_default();
            let (_, targets) = self.targets_of(&name)?;
            let backend = BackendFlag {
                server: self.targets.values().position(|other| other == targets)?,
                key: self
                    .key_of(&name)
                    .map(|variable| variable.name().to_owned()),
                is_provider: targets
                    .iter()
                    .any(|target| is_providers_host(&target.at.host)),
                names: targets
                    .iter()
                    .filter(|_| targets.len() > 1)
                    .map(Target::name)
                    .collect(),
            };
            Some((name, backend))
        };
        self.targets
            .keys()
            .chain(self.keys.keys())
            .filter_map(backend)
            .collect()
    }
}

impl BackendArgs {
    pub fn assume(&mut self, target: &str) {
        if self.backends.is_empty() {
            self.backends.push(target.to_owned());
        }
    }

    pub fn parse(&self) -> Result<BackendFlags> {
        let mut targets = ByRoute::<Vec<Target>>::new();
        for (index, flag) in self.backends.iter().enumerate() {
            let (route, text) = split(flag);
            let place = || match self.backends.len() {
                1 => "--backend".to_owned(),
                _ => format!("--backend number {}", index + 1),
            };
            let target = Target::parse(text).with_context(place)?;
            let others = targets.entry(route).or_default();
            if !others.contains(&target) {
                let is_distinct = others.iter().all(|other| other.name() != target.name());
                ensure!(
                    is_distinct,
                    "{}: an earlier one has the same host and path",
                    place()
                );
                ensure!(
                    others.len() < MOST_BACKENDS,
                    "{}: a route can have at most {MOST_BACKENDS}",
                    place()
                );
                others.push(target);
            }
        }
        let header = |text: &str| {
            let name = HeaderName::try_from(text).ok();
            let name = name.filter(|name| name != "host");
            Ok(name
                .context("write a header's name, such as x-api-key")?
                .to_string())
        };
        let flags = BackendFlags {
            targets,
            keys: one_each(&self.keys, KeyVariable::parse).context("--backend-key")?,
            key_headers: one_each(&self.key_headers, header).context("--backend-key-header")?,
        };
        let mut unkeyed =
            (flags.targets.iter()).filter(|(route, _)| !flags.keys.contains_key(route));
        let first = unkeyed.next().map(|(_, targets)| targets);
        ensure!(
            !flags.spreads_default_key() || unkeyed.all(|(_, targets)| Some(targets) == first),
            "--backend-key: the routes have different backends, so write ROUTE=VARIABLE"
        );
        Ok(flags)
    }
}

fn one_each<T>(flags: &[String], parse: impl Fn(&str) -> Result<T>) -> Result<ByRoute<T>> {
    let mut values = ByRoute::new();
    for (route, text) in flags.iter().map(|flag| split(flag)) {
        let is_first = values.insert(route, parse(text)?).is_none();
        ensure!(is_first, "it is given twice for the same routes");
    }
    Ok(values)
}

fn split(flag: &str) -> (Option<String>, &str) {
    match flag.split_once('=') {
        Some((route, rest)) if !route.contains([':', '/']) => {
            (Some(route.trim().to_owned()), rest.trim())
        }
        _ => (None, flag.trim()),
    }
}
