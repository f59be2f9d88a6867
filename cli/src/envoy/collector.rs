//! Where `--otlp` has spans sent.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ragweir::internal::Collector;
use serde::Serialize;

use super::backends::authorities;
use super::target::Target;

const TRACES_PATH: &str = "/v1/traces";

#[derive(Serialize)]
pub struct CollectorCluster {
    target: Target,
    /// Only with TLS.
    authorities: Option<PathBuf>,
}

impl CollectorCluster {
    pub fn parse(url: &str) -> Result<Self> {
        ensure!(
            url.contains("://") && !url.contains(['@', '?']),
            "write a URL like http://localhost:4318, and put any credentials in OTEL_EXPORTER_OTLP_HEADERS"
        );
        let target = Target::parse(url.trim())?;
        Ok(Self {
            authorities: target.has_tls.then(authorities).transpose()?,
            target,
        })
    }

    pub fn for_filter(&self) -> Collector {
        Collector {
            authority: self.target.authority.clone(),
            path: format!(
                "{}{TRACES_PATH}",
                self.target.base_path.trim_end_matches(TRACES_PATH)
            ),
        }
    }
}
