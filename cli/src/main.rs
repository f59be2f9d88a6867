//! The `ragweir` command.

mod admin;
mod envoy;
mod explain;
mod init;
mod policy_file;
mod prices;
mod template;
mod text_file;
mod up;
mod wasm;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ragweir::policy::Policy;

use crate::policy_file::PolicyFile;

/// A tenant-safe answer cache and rate limiter for RAG and LLM backends, in Envoy.
#[derive(Parser)]
#[command(name = "ragweir", version)]
enum Cli {
    /// Write a first policy, and show how to start the gateway
    Init(init::InitArgs),
    /// Run Envoy with the filter, a bridge and, unless given one, a private Redis
    Up(Box<up::UpArgs>),
    /// Validate a policy
    Check {
        file: PathBuf,
    },
    /// Show a request's route, tenant, caller and key, or why two requests differ
    Explain(Box<explain::ExplainArgs>),
    /// Print the policy's JSON Schema, for editors
    Schema,
    Prices(prices::PricesArgs),
    /// Print an Envoy config, or the parts to paste into your own
    Envoy(Box<envoy::EnvoyArgs>),
    Purge(Box<admin::purge::PurgeArgs>),
    Feed(Box<ragweir_feeds::FeedArgs>),
    Hot(admin::hot::HotArgs),
    Usage(admin::usage::UsageArgs),
    Tenant(admin::tenant::TenantArgs),
    /// Issue, list and revoke the keys for `tenant: api_key`
    #[command(subcommand)]
    Key(admin::key::KeyCommand),
    Status(admin::status::StatusArgs),
    /// Write the filter's Wasm module to a file
    Wasm {
        file: PathBuf,
    },
}

impl Cli {
    fn run(self) -> Result<()> {
        match self {
            Self::Init(args) => init::run(args),
            Self::Up(args) => up::run(*args),
            Self::Check { file } => {
                let routes = PolicyFile::read(&file)?.policy.route_names().join(", ");
                Ok(writeln!(
                    stdout(),
                    "{} is valid. Routes: {routes}",
                    file.display()
                )?)
            }
            Self::Explain(args) => explain::run(*args),
            Self::Schema => Ok(stdout().write_all(Policy::schema().as_bytes())?),
            Self::Prices(args) => args.run(),
            Self::Envoy(args) => envoy::run(*args),
            Self::Purge(args) => block_on(args.run()),
            Self::Feed(args) => {
                ragweir_bridge::init_logging(false);
                block_on(args.run())
            }
            Self::Hot(args) => block_on(args.run()),
            Self::Usage(args) => block_on(args.run()),
            Self::Tenant(args) => block_on(args.run()),
            Self::Key(command) => block_on(command.run()),
            Self::Status(args) => block_on(args.run()),
            Self::Wasm { file } => std::fs::write(&file, wasm::MODULE)
                .with_context(|| format!("cannot write {}", file.display())),
        }
    }
}

/// Runs a command that spends its time waiting, for which one thread is plenty.
fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    outcome
}

fn main() -> ExitCode {
    ragweir_bridge::internal::install_tls_provider();
    match Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
