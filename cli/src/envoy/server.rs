//! One backend as Envoy must know it, whether the policy or a flag describes it.

use anyhow::{Context, Result};
use ragweir::internal::{Backend, Origin};
use ragweir_protocol::Hasher;

use super::backend_flags::BackendFlags;
use super::provider_key::KeyVariable;
use super::target::Target;

pub const DEFAULT_CLUSTER: &str = "backend";

pub struct Server {
    pub name: String,
    pub cluster: String,
    pub target: Target,
    pub key: Option<KeyVariable>,
    pub key_header: Option<String>,
}

impl Server {
    pub fn of(backend: &Backend, flags: &BackendFlags) -> Result<Self> {
        let (target, key_header, owner) = match &backend.origin {
            Origin::Policy { url, key_header } => (Target::parse(url)?, key_header.as_ref(), None),
            Origin::Flag { route, place } => {
                let (owner, targets) = flags.targets_of(route).context("no --backend is given")?;
                let header = flags
                    .key_headers
                    .get(&Some(route.clone()))
                    .or(flags.key_headers.get(&None));
                (targets[*place].clone(), header, owner)
            }
        };
        let cluster = match (&*backend.name, owner) {
            ("", None) => DEFAULT_CLUSTER.to_owned(),
            ("", Some(route)) => format!("{DEFAULT_CLUSTER}_{route}"),
            // During a reload, a route with the old key must not lead to the new server of that name.
            (name, _) => {
                let digest = Hasher::new("target")
                    .field(serde_json::to_vec(&target)?)
                    .finish();
                format!("{DEFAULT_CLUSTER}_{name}_{}", hex::encode(&digest[..4]))
            }
        };
        Ok(Self {
            name: backend.name.clone(),
            cluster,
            target,
            key: backend.key.as_deref().map(KeyVariable::parse).transpose()?,
            key_header: key_header.cloned(),
        })
    }
}
