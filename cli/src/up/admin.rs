//! Envoy's admin interface, on its private socket. Nothing here has a deadline of its own.

use std::path::Path;

use anyhow::Result;
use reqwest::Client;

use super::probe;

pub struct EnvoyAdmin(Client);

impl EnvoyAdmin {
    pub fn new(socket: &Path) -> Result<Self> {
        Ok(Self(probe::client().unix_socket(socket).build()?))
    }

    /// The sum of the counters and gauges whose names match the expression.
    pub async fn sum(&self, names: &str) -> u64 {
        let values = self.values(names).await;
        values
            .iter()
            .filter_map(|value| value.parse::<u64>().ok())
            .sum()
    }

    pub async fn values(&self, names: &str) -> Vec<String> {
        let request = || self.0.get("http://envoy/stats").query(&[("filter", names)]);
        let page = probe::first_success(request).await;
        let value = |line: &str| Some(line.split_once(": ")?.1.trim_matches('"').to_owned());
        page.lines().filter_map(value).collect()
    }

    pub async fn get(&self, path: &str) -> String {
        probe::first_success(|| self.0.get(format!("http://envoy{path}"))).await
    }

    pub async fn post(&self, path: &str) {
        probe::first_success(|| self.0.post(format!("http://envoy{path}"))).await;
    }
}
