//! `ragweir usage`.

use std::io::{ErrorKind, Write};

use anyhow::Context;
use ragweir_feeds::{Admin, AdminArgs, print};
use reqwest::{Method, RequestBuilder};

use super::fields::Fields;
use super::table::{Column, TOTALS, table};

const GROUPS: [Column; 4] = [
    ("DAY", "day"),
    ("TENANT", "tenant"),
    ("ROUTE", "route"),
    ("MODEL", "model"),
];

/// Show what each tenant used, by day, route and model
#[derive(clap::Args)]
pub struct UsageArgs {
    /// Only this tenant's usage
    #[arg(long)]
    tenant: Option<String>,
    /// The first day, like 2027-01-01 [default: the first of the month]
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// Split each row among the tenant's end users
    #[arg(long, value_parser = ["user"], ignore_case = true)]
    by: Option<String>,
    /// How to print it
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    admin: AdminArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
}

impl UsageArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let admin = self.admin.client()?;
        match self.format {
            Format::Table => self.print_tables(&admin).await,
            Format::Csv => self.print_csv(&admin).await,
        }
    }

    fn request(&self, admin: &Admin) -> RequestBuilder {
        let query = [
            ("tenant", &self.tenant),
            ("from", &self.from),
            ("to", &self.to),
            ("by", &self.by),
        ];
        admin.request(Method::GET, &["usage"]).query(&query)
    }

    /// One for each page, so that any number of rows takes little memory.
    async fn print_tables(&self, admin: &Admin) -> anyhow::Result<()> {
        let (mut after, mut is_empty) = (Some(String::new()), true);
        while let Some(cursor) = after {
            let page: Fields = admin
                .call(self.request(admin).query(&[("after", cursor)]))
                .await?;
            let rows: Vec<Fields> = page.get("rows");
            if !rows.is_empty() {
                let user = self.by.as_ref().map(|_| ("USER", "user"));
                print(&table(
                    &[&GROUPS[..], user.as_slice(), &TOTALS].concat(),
                    &rows,
                ))?;
                is_empty = false;
            }
            after = page.text("next");
        }
        if is_empty {
            eprintln!("Nothing was used in that time.");
        }
        Ok(())
    }

    async fn print_csv(&self, admin: &Admin) -> anyhow::Result<()> {
        let mut reply = admin
            .stream(self.request(admin).query(&[("format", "csv")]))
            .await?;
        while let Some(chunk) = reply
            .chunk()
            .await
            .context("the export broke off, and is not whole")?
        {
            match std::io::stdout().write_all(&chunk) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                written => written?,
            }
        }
        Ok(())
    }
}
