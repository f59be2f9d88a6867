use std::fmt;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{Wrong, wrong};
use super::values::{HeaderName, Several, Text, read_as};
use crate::api_keys::TENANT_HEADER;
use crate::json::Pointer;

/// A source says where in a request a value comes from. An empty or null value counts as missing.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A header. The client chooses it, unless a filter before ragweir overwrites it.
    Header(HeaderName),
    /// A cookie, which the client chooses.
    Cookie(Text),
    /// A claim that Envoy's JWT filter has verified, with `payload_in_metadata: jwt_payload`.
    /// `/a/b` names a nested one. A number from 2^53 up counts as missing, since Envoy rounds it.
    Claim(Text),
    /// Envoy's dynamic metadata, or else that of its route. Write a namespace and a key, and
    /// further keys for a nested value.
    Metadata(MetadataPath),
    /// A query parameter, which the client chooses.
    Query(Text),
    /// A `{NAME}` segment of the route's path.
    Param(Text),
    /// A value in the body. It is missing if the body is not JSON.
    Body(Pointer),
    /// Always this text.
    Value(Text),
    /// A digest of the `credential_headers`, the `credential_cookies` and the verified claims. It
    /// leaves out `exp`, `iat`, `nbf`, `jti` and `auth_time`, so a renewed token is the same
    /// caller.
    Caller,
    /// The client's address, as Envoy trusts it. IPv6 addresses count by their /64.
    ClientIp,
    /// Only for `tenant`: the tenant of the key that the client sends, from `ragweir key add`. The backend gets
    /// that name in `x-tenant-id`, and never the key.
    ApiKey,
}

impl Source {
    /// Only the gateway can have set it.
    pub fn is_verified(&self) -> bool {
        matches!(self, Self::Claim(_) | Self::Metadata(_) | Self::ApiKey)
    }

    /// The one in which the backend gets it.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Header(name) => Some(name),
            Self::ApiKey => Some(TENANT_HEADER),
            _ => None,
        }
    }

    pub fn is_written_by_client(&self) -> bool {
        matches!(
            self,
            Self::Header(_) | Self::Cookie(_) | Self::Query(_) | Self::Param(_) | Self::Body(_)
        )
    }
}

/// This spelling joins the key, so it must not change.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header {name}"),
            Self::Cookie(name) => write!(f, "cookie {name}"),
            Self::Claim(name) => write!(f, "claim {name}"),
            Self::Metadata(path) => {
                f.write_str("metadata")?;
                path.steps().try_for_each(|step| write!(f, " {step}"))
            }
            Self::Query(name) => write!(f, "query {name}"),
            Self::Param(name) => write!(f, "param {name}"),
            Self::Body(pointer) => write!(f, "body {pointer}"),
            Self::Value(text) => write!(f, "value {text}"),
            Self::Caller => f.write_str("caller"),
            Self::ClientIp => f.write_str("client_ip"),
            Self::ApiKey => f.write_str("api_key"),
        }
    }
}

/// A namespace and a key, and further keys for a nested value.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "Vec<Text>")]
pub struct MetadataPath(Vec<Text>);

impl MetadataPath {
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|step| &**step)
    }
}

impl TryFrom<Vec<Text>> for MetadataPath {
    type Error = Wrong;

    fn try_from(steps: Vec<Text>) -> Result<Self, Wrong> {
        let path = (steps.len() >= 2).then_some(Self(steps));
        path.ok_or_else(|| wrong("no key is named", "write [NAMESPACE, KEY]"))
    }
}

/// Who may see whose answers: anyone in the tenant, or requests whose sources have equal values.
#[derive(Clone, Debug)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename_all = "snake_case")
)]
pub enum Share {
    Tenant,
    #[cfg_attr(feature = "schema", schemars(untagged))]
    Equal(Several<Source>),
}

impl Share {
    pub fn sources(&self) -> &[Source] {
        match self {
            Self::Tenant => &[],
            Self::Equal(sources) => sources,
        }
    }
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let unclear = || {
            let fix = "write caller, tenant, or sources such as [{ claim: groups }]";
            serde::de::Error::custom(wrong("does not say who shares", fix))
        };
        match Value::deserialize(from)? {
            Value::String(word) => match word.trim().to_lowercase().as_str() {
                "tenant" => Ok(Self::Tenant),
                word => read_as::<_, D::Error>(word.into())
                    .map(Self::Equal)
                    .map_err(|_| unclear()),
            },
            Value::Array(sources) if sources.is_empty() || sources.contains(&"tenant".into()) => {
                Err(unclear())
            }
            sources @ (Value::Array(_) | Value::Object(_)) => read_as(sources).map(Self::Equal),
            _ => Err(unclear()),
        }
    }
}

/// Where the question is: a pointer into the body, or a query parameter.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
pub enum Question {
    Body(Pointer),
    Query { query: Text },
}

impl<'de> Deserialize<'de> for Question {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Named {
            Body(Pointer),
            Query(Text),
        }
        match Value::deserialize(from)? {
            named @ Value::Object(_) => Ok(match read_as(named)? {
                Named::Body(pointer) => Self::Body(pointer),
                Named::Query(query) => Self::Query { query },
            }),
            pointer => read_as(pointer).map(Self::Body),
        }
    }
}

/// This spelling joins the key, so it must not change.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(pointer) => write!(f, "body {pointer}"),
            Self::Query { query } => write!(f, "query {query}"),
        }
    }
}
