//! The flags that name backends and their keys, each for one route or for all the rest.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ragweir::internal::Backend;
use reqwest::header::HeaderName;

use super::provider_key::{self, KeyVariable};
use super::target::Target;

// These are parsed here and not by clap, whose errors quote what was typed.
#[derive(clap::Args)]
#[command(next_help_heading = "Backends")]
pub struct BackendArgs {
    /// The RAG or LLM server: HOST:PORT, or an http or https URL whose path goes before each request's.
    /// With ROUTE= it serves that route. Repeat it to share the load. `ragweir up` needs one, and
    /// `ragweir envoy` assumes 127.0.0.1:8000
    #[arg(long = "backend", value_name = "[ROUTE=]TARGET")]
    pub backends: Vec<String>,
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
    pub fn key_of(&self, name: &str) -> Option<&KeyVariable> {
        let takes_default = self.targets_of(name)?.0.is_none() || self.spreads_default_key();
        (self.keys.get(&Some(name.to_owned()))).or(self.keys.get(&None).filter(|_| takes_default))
    }

    pub fn spreads_default_key(&self) -> bool {
        self.keys.contains_key(&None) && !self.targets.contains_key(&None)
    }

    /// As the filter is told of them. The empty name stands for all that no flag names.
    pub fn for_filter(&self) -> BTreeMap<String, Backend> {
        let backend = |name: &Option<String>| {
            let name = name.clone().unwrap_or_default();
            let (_, targets) = self.targets_of(&name)?;
            let backend = Backend {
                server: self.targets.values().position(|other| other == targets)?,
                key: self
                    .key_of(&name)
                    .map(|variable| variable.name().to_owned()),
                is_provider: targets.iter().any(provider_key::is_at_provider),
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
            ensure!(
                others
                    .iter()
                    .all(|other| other.base_path == target.base_path),
                "{}: backends that share a load need the same base path",
                place()
            );
            if !others.contains(&target) {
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
        Ok(BackendFlags {
            targets,
            keys: one_each(&self.keys, KeyVariable::parse).context("--backend-key")?,
            key_headers: one_each(&self.key_headers, header).context("--backend-key-header")?,
        })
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
