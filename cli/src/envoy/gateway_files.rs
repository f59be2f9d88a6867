//! All that a gateway reads from files, at its start and at each reload, checked against its flags.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use ragweir::internal::{Authentication, Gateway};
use ragweir::policy::Policy;
use serde_json::Value;

use super::api_keys::{self, ApiKeys};
use super::backend_flags::BackendFlags;
use super::backends::Backends;
use super::certificate::Certificate;
use super::collector::CollectorCluster;
use super::gateway::GatewayArgs;
use super::provider_key::KeyVariable;
use crate::policy_file::PolicyFile;

pub struct GatewayFiles {
    pub policy: PolicyFile,
    /// What the filter is told of the flags.
    pub for_filter: Gateway,
    pub flags_need_route_names: bool,
    pub api_keys: ApiKeys,
    pub backends: Backends,
    /// The key set's text. Without it, Envoy reads the file itself.
    pub jwks: Option<String>,
    /// The same for the certificate.
    pub certificate: Option<Certificate>,
    pub collector: Option<CollectorCluster>,
}

impl GatewayFiles {
    /// `listen` is `None` where the listener is not ours.
    pub fn read(
        policy_text: String,
        gateway: &GatewayArgs,
        backends: &BackendFlags,
        listen: Option<SocketAddr>,
    ) -> Result<Self> {
        let api_keys = api_keys::gather(&gateway.api_keys, gateway.api_keys_file.as_deref())?;
        let claim_headers = Vec::from_iter(
            gateway
                .claim_headers
                .iter()
                .map(|(_, header)| header.clone()),
        );
        let collector = gateway
            .otlp
            .as_deref()
            .filter(|url| !url.is_empty())
            .map(CollectorCluster::parse);
        let collector = collector.transpose().context("--otlp")?;
        let for_filter = Gateway {
            authentication: match gateway.jwks {
                Some(_) => Some(Authentication::Jwks(claim_headers.clone())),
                None => (!api_keys.is_empty()).then_some(Authentication::KeyFile),
            },
            backends: backends.for_filter(),
            has_request_log: gateway.request_log.is_some(),
            collector: collector.as_ref().map(CollectorCluster::for_filter),
        };
        let policy = PolicyFile::parse(
            gateway.policy.display().to_string(),
            policy_text,
            &for_filter,
        )?;
        let flags_need_route_names = backends.need_route_names();
        let backends = Backends::plan(backends, &policy.policy, &claim_headers)?;
        if let Some(listen) = listen {
            check_exposure(&policy.policy, listen)?;
        }
        for warning in backends.warnings(&policy.policy) {
            eprintln!("warning: {warning}");
        }
        Ok(Self {
            policy,
            for_filter,
            flags_need_route_names,
            api_keys,
            backends,
            jwks: None,
            certificate: None,
            collector,
        })
    }

    /// Runs `check` on each variable that is to hold a backend's key, and says where one that fails is named.
    pub fn check_keys(
        &self,
        flags: &BackendFlags,
        mut check: impl FnMut(&KeyVariable) -> Result<()>,
    ) -> Result<()> {
        flags
            .keys
            .values()
            .try_for_each(&mut check)
            .context("--backend-key")?;
        self.policy.check_keys(check)
    }

    /// Where they would change nothing for the filter, a printed config is clearer without them.
    pub fn forget_plain_flags(&mut self, flags: &BackendFlags) {
        let has_several = flags.targets.values().any(|targets| targets.len() > 1);
        if flags.keys.is_empty() && !has_several && self.policy.policy.outline().backends.is_empty()
        {
            self.for_filter.backends.clear();
        }
    }

    /// Envoy ignores an update that only names the same file again.
    pub fn with_texts(mut self, gateway: &GatewayArgs) -> Result<Self> {
        let pair = gateway.tls_cert.as_deref().zip(gateway.tls_key.as_deref());
        self.certificate = pair
            .map(|(chain, key)| Certificate::read(chain, key))
            .transpose()?;
        if let Some(path) = &gateway.jwks {
            let text = crate::text_file::read(path).context("--jwks")?;
            let set: Value = serde_json::from_str(&text)
                .with_context(|| format!("{} is not JSON", path.display()))?;
            ensure!(
                set["keys"].as_array().is_some_and(|keys| !keys.is_empty()),
                "{} is not a JSON Web Key Set: it lists no `keys`",
                path.display()
            );
            self.jwks = Some(set.to_string());
        }
        Ok(self)
    }
}

/// Refuses to listen beyond loopback if some route trusts clients that nothing has checked.
fn check_exposure(policy: &Policy, listen: SocketAddr) -> Result<()> {
    let routes = policy.outline().routes;
    match routes
        .iter()
        .find_map(|route| Some((route.name, route.danger?)))
    {
        Some((route, danger)) if !listen.ip().to_canonical().is_loopback() => bail!(
            "--listen {listen} is not a loopback address, and whoever reaches it could {danger} on the route \
             `{route}`: write `tenant: api_key`, give --api-keys or --jwks, or write `authenticated: true` if something \
             before ragweir checks each client and sets its tenant"
        ),
        _ => Ok(()),
    }
}
