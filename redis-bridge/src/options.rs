//! The settings that `ragweir-bridge` and `ragweir up` share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::accounts::AccountsOptions;
use crate::similar::SimilarOptions;
use crate::warnings::WebhookOptions;

/// Has no `Debug`, since a URL may hold a password.
#[derive(Clone, Default, clap::Args)]
#[group(id = "bridge_options")]
#[non_exhaustive]
pub struct Options {
    /// Redis, as redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS. For a Cluster, one or
    /// more nodes with commas between. For Sentinel, the Sentinels with ?master=NAME. Without it,
    /// ragweir-bridge uses redis://127.0.0.1:6379, and `ragweir up` starts a Redis of its own
    #[arg(
        long,
        env = "RAGWEIR_REDIS",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub redis: Option<String>,

    /// A second Redis for the purge log, buckets, budgets and usage, out of reach of the cache's evictions
    #[arg(
        long,
        env = "RAGWEIR_CONTROL_REDIS",
        hide_env_values = true,
        value_name = "URL"
    )]
    pub control_redis: Option<String>,

    /// What filters must present, in place of what RAGWEIR_BRIDGE_SECRET holds.
    #[arg(skip)]
    pub secret: Option<String>,

    /// Set it to have filters settle their open calls, before their Envoy is stopped.
    #[arg(skip)]
    pub gateway_is_stopping: Arc<AtomicBool>,

    #[command(flatten)]
    pub(crate) accounts: AccountsOptions,
    #[command(flatten)]
    pub(crate) warnings: WebhookOptions,
    #[command(flatten)]
    pub(crate) similar: SimilarOptions,
}
