//! What the filter must know of the Envoy around it. `ragweir up` and `ragweir envoy` write this from their
//! flags alone, so it holds for every policy that a reload may bring.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{Fault, Location};
use super::source::Source;
use crate::api_keys::TENANT_HEADER;

/// Holds a [`Gateway`] as JSON, in the filter's environment.
pub const GATEWAY_VARIABLE: &str = "RAGWEIR_GATEWAY";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gateway {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// By the name of a route. The empty name stands for all others.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backends: BTreeMap<String, BackendFlag>,
    /// Envoy writes a line for each request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_request_log: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collector: Option<Collector>,
}

/// Where spans are posted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collector {
    pub authority: String,
    pub path: String,
}

/// How each client is checked before its request is looked at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Authentication {
    /// By the filter, against the digests that follow the policy.
    KeyFile,
    /// By Envoy. With the headers that it sets to claims.
    Jwks(Vec<String>),
    /// In either way. `ragweir explain` has no need to know which.
    Any,
}

/// What `--backend` and `--backend-key` say for one route.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackendFlag {
    /// Routes that lead to the same servers have the same number.
    pub server: usize,
    /// The variable that holds its key, if the gateway has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Its host is known to be OpenAI's or Anthropic's, whatever the routes say of its API.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_provider: bool,
    /// A name for each of its servers, if it has several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
}

impl Authentication {
    /// Whoever has passed must not be able to choose a tenant.
    pub(super) fn check(&self, tenant: &Source, at: Location) -> Result<(), Fault> {
        let (headers, fix) = match self {
            Self::Any => return Ok(()),
            Self::KeyFile => (
                &[TENANT_HEADER.to_owned()][..],
                format!("an API key sets {TENANT_HEADER}, so write `tenant: {{ header: {TENANT_HEADER} }}`"),
            ),
            Self::Jwks(headers) => (
                &headers[..],
                "under --jwks, write `tenant: { claim: NAME }`, or name a header that --claim-header sets".to_owned(),
            ),
        };
        let is_verified = match tenant {
            Source::Header(name) => headers.iter().any(|set| set.eq_ignore_ascii_case(name)),
            source => source.is_verified() || matches!(source, Source::Value(_)),
        };
        at.require(
            is_verified,
            "this is not what the gateway verifies, so any client could choose its tenant",
            &fix,
        )
    }
}
