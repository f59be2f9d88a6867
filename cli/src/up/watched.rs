//! The parts of Envoy's config that lie in files of their own, and their replacement on SIGHUP.
//! No listener changes, so no connection closes, and the filter's old copy finishes what it began.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::admin::EnvoyAdmin;
use super::probe;
use crate::envoy::{
    BackendFlags, Deployment, Extent, Frame, GatewayArgs, GatewayFiles, Resource, render,
};

const ENVOY_PATIENCE: Duration = Duration::from_secs(30);
const WARMING_CLUSTERS: &str = r"^cluster_manager\.warming_clusters$";

pub struct WatchedConfig {
    gateway: GatewayArgs,
    backends: BackendFlags,
    deployment: Deployment,
    /// The variables whose keys Envoy was given without the space around them.
    tidied: BTreeSet<String>,
    folder: PathBuf,
    frame: Frame,
    in_force: GatewayFiles,
    version: u64,
}

pub fn read_files(
    gateway: &GatewayArgs,
    backends: &BackendFlags,
    listen: SocketAddr,
) -> Result<GatewayFiles> {
    let policy = crate::text_file::read(&gateway.policy)?;
    GatewayFiles::read(policy, gateway, backends, Some(listen))?.with_texts(gateway)
}

impl WatchedConfig {
    pub fn write(
        files: GatewayFiles,
        (gateway, backends): (GatewayArgs, BackendFlags),
        deployment: Deployment,
        tidied: BTreeSet<String>,
        folder: &Path,
    ) -> Result<Self> {
        let config = Self {
            frame: Frame::of(&files)?,
            in_force: files,
            folder: folder.to_owned(),
            version: 0,
            gateway,
            backends,
            deployment,
            tidied,
        };
        for resource in config.resources(&config.in_force) {
            config.publish(resource, &config.in_force)?;
        }
        Ok(config)
    }

    pub fn bootstrap(&self) -> Result<String> {
        let folder = &self.folder;
        self.render(&self.in_force, Extent::Watching { folder })
    }

    /// On an error, what was in force still is.
    pub async fn reload(&mut self, envoy: &EnvoyAdmin) -> Result<()> {
        let mut files = read_files(&self.gateway, &self.backends, self.deployment.listen)?;
        self.frame.must_hold(&files)?;
        files.check_keys(&self.backends, |variable| {
            let is_tidy = env::var(variable.name()) == Ok(variable.value()?);
            ensure!(
                is_tidy || self.tidied.contains(variable.name()),
                "{variable} has space around its key, which only a restart removes"
            );
            Ok(())
        })?;
        files.backends.keep_backends_of(&self.in_force.backends);
        self.version += 1;
        let replaced = self.replace(&self.in_force, &files, envoy).await;
        match replaced {
            Ok(()) => self.in_force = files,
            Err(_) => {
                self.version += 1;
                self.replace(&files, &self.in_force, envoy).await?;
            }
        }
        replaced
    }

    /// Envoy must know a new route before the filter names it. But while the `old` filter names none, a client could.
    fn resources(&self, old: &GatewayFiles) -> Vec<Resource> {
        use Resource::*;
        let last = match old.backends.needs_route_names {
            true => [OwnRoutes, Routes, Ragweir],
            false => [Ragweir, OwnRoutes, Routes],
        };
        (old.certificate.as_ref().map(|_| Certificate))
            .into_iter()
            .chain(old.jwks.as_ref().map(|_| Auth))
            .chain([Clusters, Hops])
            .chain(last)
            .collect()
    }

    async fn replace(
        &self,
        old: &GatewayFiles,
        files: &GatewayFiles,
        envoy: &EnvoyAdmin,
    ) -> Result<()> {
        for resource in self.resources(old) {
            let taken = timeout(ENVOY_PATIENCE, self.offer(resource, files, envoy)).await;
            let is_taken = taken.context("Envoy did not read its new config in time")??;
            ensure!(
                is_taken,
                "Envoy refused its new `{resource}` config, and has logged why"
            );
        }
        Ok(())
    }

    async fn offer(
        &self,
        resource: Resource,
        files: &GatewayFiles,
        envoy: &EnvoyAdmin,
    ) -> Result<bool> {
        let scope = match resource {
            Resource::Certificate => r"^sds\.certificate\.".to_owned(),
            Resource::Clusters => r"^cluster_manager\.cds\.".to_owned(),
            Resource::Hops | Resource::OwnRoutes | Resource::Routes => {
                format!(r"^http\.[^.]+\.rds\.{resource}\.")
            }
            Resource::Auth | Resource::Ragweir => {
                format!(r"^extension_config_discovery\.http_filter\.{resource}\.")
            }
        };
        let (refusals, version) = (
            scope.clone() + "update_(rejected|failure)$",
            scope + "version_text$",
        );
        let refused_before = envoy.sum(&refusals).await;
        self.publish(resource, files)?;
        let verdict = async || {
            if envoy
                .values(&version)
                .await
                .contains(&self.version.to_string())
            {
                return (envoy.sum(WARMING_CLUSTERS).await == 0).then_some(true);
            }
            (envoy.sum(&refusals).await > refused_before).then_some(false)
        };
        Ok(probe::until(verdict).await)
    }

    /// Envoy watches for a rename, and so never reads half a file.
    fn publish(&self, resource: Resource, files: &GatewayFiles) -> Result<()> {
        let version = self.version;
        let draft = self.folder.join("draft");
        fs::write(
            &draft,
            self.render(files, Extent::Watched { resource, version })?,
        )?;
        Ok(fs::rename(
            draft,
            self.folder.join(format!("{resource}.yaml")),
        )?)
    }

    fn render(&self, files: &GatewayFiles, extent: Extent<'_>) -> Result<String> {
        render(files, &self.gateway, &self.deployment, extent)
    }
}
