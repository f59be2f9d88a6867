//! The flags that choose a gateway's HTTP filters.

use std::path::PathBuf;

use serde::Serialize;

#[derive(clap::Args, Serialize)]
pub struct GatewayArgs {
    /// The policy, as YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub policy: PathBuf,
    /// Require one of the API keys in this file, and set x-tenant-id to its tenant. Each line is
    /// TENANT=KEY
    #[arg(
        long = "api-keys",
        value_name = "FILE",
        conflicts_with = "jwks",
        help_heading = "Authentication"
    )]
    #[serde(skip)]
    pub api_keys_file: Option<PathBuf>,
    /// The same for one key, which other users of the machine can see; repeatable
    #[arg(
        long = "api-key",
        value_name = "TENANT=KEY",
        conflicts_with = "jwks",
        help_heading = "Authentication"
    )]
    #[serde(skip)]
    pub api_keys: Vec<String>,
    /// Require a JWT signed by a key in this JSON Web Key Set
    #[arg(long, value_name = "FILE", help_heading = "Authentication")]
    pub jwks: Option<PathBuf>,
    /// Require this `iss` claim
    #[arg(
        long,
        value_name = "ISSUER",
        requires = "jwks",
        help_heading = "Authentication"
    )]
    jwt_issuer: Option<String>,
    /// Require one of these `aud` claims; repeatable
    #[arg(
        long = "jwt-audience",
        value_name = "AUDIENCE",
        requires = "jwks",
        help_heading = "Authentication"
    )]
    jwt_audiences: Vec<String>,
    /// Pass a verified claim to the backend in a header; repeatable
    #[arg(
        long = "claim-header",
        value_name = "CLAIM=HEADER",
        value_parser = pair,
        requires = "jwks",
        help_heading = "Authentication"
    )]
    pub claim_headers: Vec<(String, String)>,
    /// Have Envoy, not the backend, handle CORS for this origin; repeatable
    #[arg(long = "cors-origin", value_name = "ORIGIN")]
    cors_origins: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.into(), value.into()))
        }
        _ => Err("expected two values joined by ="),
    }
}
