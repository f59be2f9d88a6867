//! `ragweir tenant`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use ragweir_feeds::{AdminArgs, print};
use reqwest::Method;
use serde_json::{Map, Value, json};

use super::fields::Fields;
use super::table::{Column, align, table};

const SETTINGS: [Column; 4] = [
    ("TENANT", "tenant"),
    ("PLAN", "plan"),
    ("SUSPENDED", "suspended"),
    ("SETTINGS", "settings"),
];
const LIMITS: [&str; 6] = ["LIMIT", "#AMOUNT", "UNIT", "FOR", "#LEFT", "FULL AGAIN"];
const REFUSALS: [Column; 5] = [
    ("LAST REFUSED", "at"),
    ("ROUTE", "route"),
    ("CODE", "code"),
    ("LIMIT", "limit"),
    ("#TIMES", "count"),
];

/// Show a tenant's limits and latest refusals, or change its plan, limits or suspension
#[derive(clap::Args)]
pub struct TenantArgs {
    /// The tenant
    name: String,
    /// Put it on this plan of the policy; "" leaves the plan to the policy again
    #[arg(long)]
    plan: Option<String>,
    /// Give it an amount of its own, like month=80, rpm=900/min or tpm=unlimited; `NAME=` removes it; repeatable
    #[arg(long, value_name = "NAME=AMOUNT", value_parser = named_amount)]
    limit: Vec<(String, String)>,
    /// Give it a weight in the queue of a limit that all tenants share, like gpu=4; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = named_amount)]
    weight: Vec<(String, String)>,
    /// Refuse all its requests, hits too
    #[arg(long)]
    suspend: bool,
    /// End its suspension
    #[arg(long, conflicts_with = "suspend")]
    resume: bool,
    /// Remove all its settings, so that only the policy counts
    #[arg(long, conflicts_with_all = ["plan", "limit", "weight", "suspend", "resume"])]
    reset: bool,
    #[command(flatten)]
    admin: AdminArgs,
}

fn named_amount(text: &str) -> Result<(String, String), String> {
    let (name, amount) = text
        .split_once('=')
        .ok_or("write NAME=AMOUNT, such as month=80")?;
    Ok((name.trim().to_owned(), amount.trim().to_owned()))
}

impl TenantArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let name = &*self.name;
        // A URL cannot hold these as a segment.
        ensure!(
            !matches!(name, "" | "." | ".."),
            "{name:?} cannot be named here"
        );
        let admin = self.admin.client()?;
        let request = |method| admin.request(method, &["tenants", name]);
        let first = match self.reset {
            true => Method::DELETE,
            false => Method::GET,
        };
        let mut tenant: Fields = admin.call(request(first)).await?;
        let patch = self.patch(&tenant.get("limits"))?;
        if !patch.is_empty() {
            tenant = admin.call(request(Method::PATCH).json(&patch)).await?;
        }
        if tenant.get::<Option<bool>>("seen") == Some(false) {
            eprintln!(
                "note: no request of the tenant {name:?} has been seen. Unless it is new, check its spelling"
            );
        }
        print(&describe(&tenant))
    }

    /// It names only what the flags do, so that another operator's change to the rest holds too.
    fn patch(&self, limits: &BTreeMap<String, Fields>) -> anyhow::Result<Map<String, Value>> {
        let mut amounts = Map::new();
        let of_limits = self.limit.iter().map(|named| (named, None));
        let of_weights = self.weight.iter().map(|named| (named, Some("weight")));
        for ((name, amount), field) in of_limits.chain(of_weights) {
            let change = amounts.entry(name).or_insert(Value::Null);
            if amount.eq_ignore_ascii_case("unlimited") {
                *change = json!("unlimited");
            } else if !amount.is_empty() {
                let unit = limits.get(name).and_then(|limit| limit.text("unit"));
                let unit = unit.with_context(|| {
                    let known = Vec::from_iter(limits.keys().cloned()).join(", ");
                    format!("the policy has no limit {name:?}; it has: {known}")
                })?;
                if !change.is_object() {
                    *change = json!({});
                }
                let count = amount.parse::<u64>();
                change[field.unwrap_or(&unit)] = count.map_or(json!(amount), Value::from);
            }
        }
        let mut patch = Map::new();
        if !amounts.is_empty() {
            patch.insert("limits".into(), amounts.into());
        }
        if let Some(plan) = &self.plan {
            patch.insert("plan".into(), json!((!plan.is_empty()).then_some(plan)));
        }
        if self.suspend || self.resume {
            patch.insert("suspended".into(), json!(self.suspend.then_some(true)));
        }
        Ok(patch)
    }
}

fn describe(tenant: &Fields) -> String {
    let limits: BTreeMap<String, Fields> = tenant.get("limits");
    let limits = align(&LIMITS, limits.into_iter().map(limit_row));
    let refusals: Vec<Fields> = tenant.get("refusals");
    let refusals = match refusals.is_empty() {
        true => "Nothing has been refused.\n".to_owned(),
        false => table(&REFUSALS, &refusals),
    };
    [table(&SETTINGS, [tenant]), limits, refusals].join("\n")
}

fn limit_row((name, limit): (String, Fields)) -> Vec<String> {
    let seconds = limit.text("seconds").map(|seconds| format!("{seconds} s"));
    let (period, weight) = (limit.text("each").or(seconds), limit.text("weight"));
    let is_shared: bool = limit.get("all_tenants");
    let scope = [
        period.map(|period| format!("each {period}")),
        limit.text("per").map(|source| format!("per {source}")),
        is_shared.then(|| "all tenants".to_owned()),
        weight.map(|weight| format!("weight {weight}")),
    ];
    let scope = Vec::from_iter(scope.into_iter().flatten()).join(", ");
    let amount = limit.text("amount").unwrap_or("unlimited".to_owned());
    let [unit, left, resets_at] = ["unit", "left", "resets_at"].map(|name| limit.cell(name));
    vec![name, amount, unit, scope, left, resets_at]
}
