//! `ragweir envoy`, and the Envoy config that it shares with `ragweir up`.

mod api_keys;
mod backend_flags;
mod backends;
mod certificate;
mod collector;
mod config;
mod endpoint;
mod gateway;
mod gateway_files;
mod provider_key;
mod server;
mod target;

use std::io::Write;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use anyhow::Result;
use ragweir::policy::Policy;

pub use backend_flags::{BackendArgs, BackendFlags};
pub use config::{Deployment, Extent, Frame, Resource, render};
use endpoint::Endpoint;
pub use gateway::GatewayArgs;
pub use gateway_files::GatewayFiles;
pub use provider_key::KeyVariable;
pub use target::Target;

const USUAL_BACKEND: &str = "127.0.0.1:8000";

#[derive(clap::Args)]
pub struct EnvoyArgs {
    #[command(flatten)]
    gateway: GatewayArgs,
    /// Where ragweir-bridge listens
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9700")]
    bridge: Endpoint,
    /// Where clients connect
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:10000")]
    listen: SocketAddr,
    /// Where Envoy's statistics and its health can be read. All else of its admin interface is on a
    /// private socket, /tmp/ragweir-envoy-PORT.sock
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9901")]
    envoy_admin: SocketAddr,
    /// Where Envoy will find the filter's module
    #[arg(long, value_name = "FILE", default_value = "ragweir.wasm")]
    wasm: PathBuf,
    /// How many worker threads Envoy will have, which sizes its memory cap
    #[arg(long, value_name = "N", default_value = "8")]
    workers: NonZeroU16,
    /// Print only the parts to paste into your own config
    #[arg(long)]
    parts: bool,
    #[command(flatten)]
    backends: BackendArgs,
}

pub fn run(mut args: EnvoyArgs) -> Result<()> {
    // It may be a pipe, which can be read only once.
    let text = crate::text_file::read(&args.gateway.policy)?;
    if Policy::parse(&text).is_ok_and(|policy| policy.outline().backends.is_empty()) {
        args.backends.assume(USUAL_BACKEND);
    }
    let backends = args.backends.parse()?;
    let mut files = GatewayFiles::read(
        text,
        &args.gateway,
        &backends,
        (!args.parts).then_some(args.listen),
    )?;
    files.check_keys(&backends, |variable| {
        // The config may be for another machine.
        if !variable.is_set() && variable.looks_like_a_name() {
            eprintln!("note: {variable} is not set here. Envoy needs it in its environment");
            return Ok(());
        }
        variable.value().map(drop)
    })?;
    files.forget_plain_flags(&backends);
    if files.policy.policy.uses_claims() && args.gateway.jwks.is_none() {
        eprintln!(
            "note: the policy reads claims. Give --jwks, or put your own jwt_authn first, with \
             `payload_in_metadata: jwt_payload`"
        );
    }
    let deployment = Deployment {
        listen: args.listen,
        envoy_admin: args.envoy_admin,
        admin_socket: format!("/tmp/ragweir-envoy-{}.sock", args.envoy_admin.port()).into(),
        bridge: args.bridge,
        bridge_secret: None,
        wasm: args.wasm,
        workers: args.workers,
    };
    let extent = if args.parts {
        Extent::Parts
    } else {
        Extent::Whole
    };
    let config = render(&files, &args.gateway, &deployment, extent)?;
    Ok(std::io::stdout().write_all(config.as_bytes())?)
}
