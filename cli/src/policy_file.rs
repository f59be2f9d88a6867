//! Reads a policy from disk, for every command that takes one.

use std::path::Path;

use anyhow::{Result, anyhow};
use ragweir::internal::Gateway;
use ragweir::policy::Policy;

pub struct PolicyFile {
    /// What the filter is given, comments included, so that its line numbers are the file's.
    pub text: String,
    pub policy: Policy,
}

impl PolicyFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_for(path, &Gateway::default())
    }

    pub fn read_for(path: &Path, gateway: &Gateway) -> Result<Self> {
        let name = path.display();
        let text = crate::text_file::read(path)?;
        let policy =
            Policy::parse_for(&text, gateway).map_err(|error| anyhow!("{name}: {error}"))?;
        for [hidden, earlier] in policy.hidden_routes() {
            eprintln!(
                "warning: {name}: no request reaches the route `{hidden}`, because `{earlier}` matches first"
            );
        }
        Ok(Self { text, policy })
    }
}
