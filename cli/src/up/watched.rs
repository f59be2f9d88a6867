//! The parts of Envoy's config that lie in files of their own, and their replacement on SIGHUP.
//! No listener changes, so no connection closes, and the filter's old copy finishes what it began.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::timeout;

use super::admin::EnvoyAdmin;
use super::probe;
use crate::envoy::{
    BackendFlags, Deployment, Extent, Frame, GatewayArgs, GatewayFiles, Resource, render,
};

const ENVOY_PATIENCE: Duration = Duration::from_secs(30);

pub struct WatchedConfig {
    gateway: GatewayArgs,
    backends: BackendFlags,
    deployment: Deployment,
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
    GatewayFiles::read(gateway, backends, Some(listen))?.with_jwks_text(gateway)
}

impl WatchedConfig {
    pub fn write(
        files: GatewayFiles,
        (gateway, backends): (GatewayArgs, BackendFlags),
        deployment: Deployment,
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
        };
        for resource in config.resources() {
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
        let files = read_files(&self.gateway, &self.backends, self.deployment.listen)?;
        self.frame.must_hold(&files)?;
        self.version += 1;
        let replaced = self.replace(&files, envoy).await;
        match replaced {
            Ok(()) => self.in_force = files,
            Err(_) => {
                self.version += 1;
                self.replace(&self.in_force, envoy).await?;
            }
        }
        replaced
    }

    /// Envoy must know a new route before the filter names it.
    fn resources(&self) -> impl Iterator<Item = Resource> + use<> {
        let authenticates = !self.in_force.api_keys.is_empty() || self.gateway.jwks.is_some();
        let all = [
            authenticates.then_some(Resource::Auth),
            (self.in_force.backends.needs_route_names).then_some(Resource::Routes),
            Some(Resource::Ragweir),
        ];
        all.into_iter().flatten()
    }

    async fn replace(&self, files: &GatewayFiles, envoy: &EnvoyAdmin) -> Result<()> {
        for resource in self.resources() {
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
            Resource::Routes => r"^http\.[^.]+\.rds\.backends\.".to_owned(),
            filter => format!(r"^extension_config_discovery\.http_filter\.{filter}\."),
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
                return Some(true);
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
