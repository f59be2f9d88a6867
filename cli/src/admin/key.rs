//! `ragweir key`.

use anyhow::ensure;
use ragweir_feeds::{AdminArgs, print};
use ragweir_protocol::is_tenant_name;
use reqwest::Method;
use serde_json::json;

use super::fields::Fields;
use super::table::{Column, table};

const KEYS: [Column; 4] = [
    ("ID", "id"),
    ("NAME", "name"),
    ("CREATED", "created_at"),
    ("EXPIRES", "expires_at"),
];

#[derive(clap::Subcommand)]
pub enum KeyCommand {
    /// Issue a key and print it. It is never shown again
    Add {
        #[command(flatten)]
        of: OfTenant,
        /// What it is for
        #[arg(long)]
        name: Option<String>,
        /// When it stops working, like 2027-06-30 or 2027-06-30T12:00:00Z [default: never]
        #[arg(long, value_name = "WHEN")]
        expires_at: Option<String>,
    },
    /// Show a tenant's keys, without the keys themselves
    List {
        #[command(flatten)]
        of: OfTenant,
    },
    /// Make a key stop working
    Revoke {
        #[command(flatten)]
        of: OfTenant,
        /// The key's id, from `ragweir key list`
        id: String,
    },
}

#[derive(clap::Args)]
pub struct OfTenant {
    /// The tenant
    tenant: String,
    #[command(flatten)]
    admin: AdminArgs,
}

impl KeyCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        let (Self::Add { of, .. } | Self::List { of } | Self::Revoke { of, .. }) = &self;
        let (admin, tenant) = (of.admin.client()?, &*of.tenant);
        ensure!(
            is_tenant_name(tenant),
            "no tenant can have the name {tenant:?}"
        );
        let keys = ["tenants", tenant, "keys"];
        match &self {
            Self::Add {
                name, expires_at, ..
            } => {
                let wanted = json!({ "name": name, "expires_at": expires_at });
                let issued: Fields = admin
                    .call(admin.request(Method::POST, &keys).json(&wanted))
                    .await?;
                eprintln!(
                    "The key has the id {}, and is shown only now.",
                    issued.cell("id")
                );
                print(&(issued.cell("key") + "\n"))
            }
            Self::List { .. } => {
                let listed: Fields = admin.call(admin.request(Method::GET, &keys)).await?;
                print(&table(&KEYS, &listed.get::<Vec<Fields>>("keys")))
            }
            Self::Revoke { id, .. } => {
                admin
                    .call::<Fields>(admin.request(Method::DELETE, &[&keys[..], &[id]].concat()))
                    .await?;
                print("The key is revoked on every gateway.\n")
            }
        }
    }
}
