//! Reads a policy from disk, for every command that takes one.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use ragweir::policy::Policy;

pub struct PolicyFile {
    /// What the filter is given, comments included, so that its line numbers are the file's.
    pub text: String,
    pub policy: Policy,
}

impl PolicyFile {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
        // Windows editors and shells write UTF-16, or UTF-8 behind a byte-order mark.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!malformed, "{name} is not valid text: save it as UTF-8");
        let policy = Policy::parse(&text).map_err(|error| anyhow!("{name}: {error}"))?;
        for [hidden, earlier] in policy.hidden_routes() {
            eprintln!(
                "warning: {name}: no request reaches the route `{hidden}`, because `{earlier}` matches first"
            );
        }
        Ok(Self {
            text: text.into_owned(),
            policy,
        })
    }
}
