//! The flags that shape a gateway's listener.

use std::path::{Path, PathBuf};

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
    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Write a line of JSON for each request to this file, or with - to standard output
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub request_log: Option<PathBuf>,
    /// Send a span for each request to this collector, as OTLP over HTTP
    #[arg(
        long,
        env = "OTEL_EXPORTER_OTLP_ENDPOINT",
        hide_env_values = true,
        value_name = "URL"
    )]
    #[serde(skip)]
    pub otlp: Option<String>,
    /// Have Envoy, not the backend, handle CORS for this origin; repeatable
    #[arg(long = "cors-origin", value_name = "ORIGIN")]
    cors_origins: Vec<String>,
}

impl GatewayArgs {
    /// `None` also for standard output.
    pub fn log_file(&self) -> Option<&Path> {
        self.request_log
            .as_deref()
            .filter(|path| *path != Path::new("-"))
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() && !value.is_empty() => {
            Ok((name.into(), value.into()))
        }
        _ => Err("expected two values joined by ="),
    }
}
