//! `ragweir tenant`.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::admin::{Admin, AdminArgs};
use crate::fields::Fields;
use crate::table::table;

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
    pub fn run(self) -> anyhow::Result<()> {
        // A URL cannot hold these as a segment.
        ensure!(
            !matches!(&*self.name, "" | "." | ".."),
            "{:?} cannot be named here",
            self.name
        );
        let tenant = crate::block_on(self.exchange(&self.admin.client()?))??;
        if tenant.get::<Option<bool>>("seen") == Some(false) {
            eprintln!(
                "note: no request of the tenant {:?} has been seen. Check its spelling",
                self.name
            );
        }
        crate::print(&describe(&tenant))
    }

    async fn exchange(&self, admin: &Admin) -> anyhow::Result<Fields> {
        let request = |method| admin.request(method, &["tenants", &self.name]);
        let first = if self.reset {
            Method::DELETE
        } else {
            Method::GET
        };
        let tenant = admin.call(request(first)).await?;
        match self.patch(&tenant)? {
            patch if patch.is_empty() => Ok(tenant),
            patch => Ok(admin.call(request(Method::PATCH).json(&patch)).await?),
        }
    }

    /// It names only what the flags do, so that another operator's change to the rest holds too.
    fn patch(&self, tenant: &Fields) -> anyhow::Result<Map<String, Value>> {
        let limits: BTreeMap<String, Fields> = tenant.get("limits");
        let mut amounts = Map::new();
        let of_limits = self.limit.iter().map(|named| (named, None));
        for ((name, amount), field) in
            of_limits.chain(self.weight.iter().map(|named| (named, Some("weight"))))
        {
            let change = amounts.entry(name).or_insert(Value::Null);
            if amount.eq_ignore_ascii_case("unlimited") {
                *change = json!("unlimited");
            } else if !amount.is_empty() {
                let known = || Vec::from_iter(limits.keys().cloned()).join(", ");
                let unit = limits.get(name).and_then(|limit| limit.text("unit"));
                let unit = unit.with_context(|| {
                    format!("the policy has no limit {name:?}; it has: {}", known())
                })?;
                *change = Some(change.take())
                    .filter(Value::is_object)
                    .unwrap_or_default();
                change[field.unwrap_or(&unit)] = amount
                    .parse::<u64>()
                    .map_or(json!(amount), |count| json!(count));
            }
        }
        let changes = [
            ("limits", (!amounts.is_empty()).then_some(amounts.into())),
            (
                "plan",
                (self.plan.as_ref()).map(|plan| json!(Some(plan).filter(|plan| !plan.is_empty()))),
            ),
            (
                "suspended",
                (self.suspend || self.resume).then(|| json!(self.suspend.then_some(true))),
            ),
        ];
        Ok(changes
            .into_iter()
            .filter_map(|(name, change)| Some((name.to_owned(), change?)))
            .collect())
    }
}

fn describe(tenant: &Fields) -> String {
    let limit = |(name, limit): (String, Fields)| {
        let time = limit
            .text("each")
            .or(limit.text("seconds").map(|seconds| format!("{seconds} s")));
        let scope = [
            time.map(|time| format!("each {time}")),
            limit.text("per").map(|source| format!("per {source}")),
            limit
                .get::<bool>("all_tenants")
                .then(|| "all tenants".to_owned()),
            limit
                .text("weight")
                .map(|weight| format!("weight {weight}")),
        ];
        let amount = limit
            .text("amount")
            .unwrap_or_else(|| "unlimited".to_owned());
        let scope = Vec::from_iter(scope.into_iter().flatten()).join(", ");
        [
            vec![name, amount],
            limit.cells(&["unit"]),
            vec![scope],
            limit.cells(&["left", "resets_at"]),
        ]
        .concat()
    };
    let limits = tenant
        .get::<BTreeMap<String, Fields>>("limits")
        .into_iter()
        .map(limit);
    let refusals: Vec<Fields> = tenant.get("refusals");
    let refusal = |refusal: &Fields| refusal.cells(&["at", "route", "code", "limit", "count"]);
    [
        table(
            &["TENANT", "PLAN", "SUSPENDED", "SETTINGS"],
            [tenant.cells(&["tenant", "plan", "suspended", "settings"])],
        ),
        table(
            &["LIMIT", "#AMOUNT", "UNIT", "FOR", "#LEFT", "FULL AGAIN"],
            limits,
        ),
        match refusals.is_empty() {
            true => "Nothing has been refused.\n".to_owned(),
            false => table(
                &["LAST REFUSED", "ROUTE", "CODE", "LIMIT", "#TIMES"],
                refusals.iter().map(refusal),
            ),
        },
    ]
    .join("\n")
}
