//! Reads a policy from disk, for every command that takes one.

use std::path::Path;

use anyhow::{Error, Result, anyhow};
use ragweir::internal::{Backend, Gateway, Origin};
use ragweir::policy::Policy;

use crate::envoy::{KeyVariable, Target};

pub struct PolicyFile {
    name: String,
    /// What the filter is given, comments included, so that its line numbers are the file's.
    pub text: String,
    pub policy: Policy,
}

impl PolicyFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_for(path, &Gateway::default())
    }

    pub fn read_for(path: &Path, gateway: &Gateway) -> Result<Self> {
        let (name, text) = (path.display().to_string(), crate::text_file::read(path)?);
        Self::parse(name, text, gateway)
    }

    pub fn parse(name: String, text: String, gateway: &Gateway) -> Result<Self> {
        let policy =
            Policy::parse_for(&text, gateway).map_err(|error| anyhow!("{name}: {error}"))?;
        for [hidden, earlier] in policy.hidden_routes() {
            eprintln!(
                "warning: {name}: no request reaches the route `{hidden}`, because `{earlier}` matches first"
            );
        }
        let file = Self { name, text, policy };
        for backend in file.policy.outline().backends {
            if let Origin::Policy { url, .. } = &backend.origin {
                let fix = "write it like https://api.openai.com, or http://gpu-1:8000";
                Target::parse(url).map_err(|why| file.error(backend, "url", &why, fix))?;
            }
        }
        file.check_keys(|_| Ok(()))?;
        Ok(file)
    }

    /// Runs `check` on the variable of each of its backends that has a key.
    pub fn check_keys(&self, mut check: impl FnMut(&KeyVariable) -> Result<()>) -> Result<()> {
        for backend in self.policy.outline().backends {
            if let Some(name) = &backend.key {
                let fix = "name a variable in the gateway's environment that holds only the key";
                let checked = KeyVariable::parse(name).and_then(|variable| check(&variable));
                checked.map_err(|why| self.error(backend, "key", &why, fix))?;
            }
        }
        Ok(())
    }

    fn error(&self, backend: &Backend, field: &str, why: &Error, fix: &str) -> Error {
        anyhow!(
            "{}: {}",
            self.name,
            backend.error(&self.text, field, &format!("{why:#}"), fix)
        )
    }
}
