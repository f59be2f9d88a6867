//! `ragweir hot`.

use std::num::NonZeroU32;

use ragweir_feeds::{AdminArgs, print};
use reqwest::Method;
use serde::Deserialize;

use super::fields::Fields;
use super::table::table;

/// List the keys that are asked for most, on routes with `cache.hot`
#[derive(clap::Args)]
pub struct HotArgs {
    /// Only this tenant's keys
    #[arg(long)]
    tenant: Option<String>,
    /// Only this route's keys
    #[arg(long)]
    route: Option<String>,
    /// How many keys to list
    #[arg(long, default_value = "20")]
    limit: NonZeroU32,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Deserialize)]
struct HotList {
    keys: Vec<Fields>,
}

impl HotArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.admin.client()?;
        let request = admin
            .request(Method::GET, &["hot"])
            .query(&[("limit", self.limit)])
            .query(&[("tenant", self.tenant), ("route", self.route)]);
        let HotList { keys } = admin.call(request).await?;
        if keys.is_empty() {
            eprintln!("No key is hot. Only routes with `cache.hot` count theirs.");
        }
        let columns = [
            ("#HITS", "hits"),
            ("TENANT", "tenant"),
            ("ROUTE", "route"),
            ("KEY", "key"),
        ];
        print(&table(&columns, &keys))
    }
}
