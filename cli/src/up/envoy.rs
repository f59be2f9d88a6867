//! Starts Envoy.

use std::collections::BTreeMap;
use std::fs;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::process::Command;
use tokio::time::timeout;

use super::admin::EnvoyAdmin;
use super::child::{Children, Ending};

#[derive(clap::Args)]
#[group(id = "envoy")]
pub struct EnvoyOptions {
    /// Envoy's worker threads [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroU16>,
    /// For Envoy's own messages; the filter's are always shown
    #[arg(long, value_name = "LEVEL", default_value = "warn", value_parser = ["debug", "info", "warn", "error"])]
    envoy_log_level: String,
}

impl EnvoyOptions {
    /// Envoy's own default ignores a container's CPU quota.
    pub fn workers(&self) -> Result<NonZeroU16> {
        match self.workers {
            Some(workers) => Ok(workers),
            None => Ok(std::thread::available_parallelism()?.try_into()?),
        }
    }

    fn component_levels(&self) -> &'static str {
        match &*self.envoy_log_level {
            // At `debug` these print each request's headers or the config, and so keys and tokens.
            "debug" => "wasm:info,config:info,http:info,jwt:info,router:info",
            // `misc` warns of each part of Envoy's API that is marked as work in progress.
            "warn" => "wasm:info,misc:error",
            _ => "wasm:info",
        }
    }
}

/// Returns once its workers are serving.
pub async fn start(
    config: &str,
    options: EnvoyOptions,
    variables: BTreeMap<String, String>,
    directory: &Path,
    ending: Ending,
    admin: &EnvoyAdmin,
    children: &Children,
) -> Result<()> {
    let config_file = directory.join("envoy.yaml");
    fs::write(&config_file, config)?;
    let workers = options.workers()?.to_string();
    let mut command = Command::new("envoy");
    command
        .arg("--config-path")
        .arg(&config_file)
        .args(["--concurrency", &workers])
        .args(["--log-level", &options.envoy_log_level])
        .args(["--component-log-level", options.component_levels()])
        // Otherwise the line that says why a backend cannot be reached comes 10 s late.
        .args(["--file-flush-interval-msec", "500"])
        .envs(variables)
        // Hot restart claims a machine-wide id, which a second Envoy would clash with.
        .arg("--disable-hot-restart");
    children.spawn(
        &mut command,
        ending,
        "install Envoy 1.36 or later (`make demo` leaves one in .tools/bin)",
    )?;

    let ready = timeout(Duration::from_secs(60), admin.get("/ready")).await;
    ready.map(drop).context("envoy did not become ready")
}
