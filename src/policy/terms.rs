//! A policy's **terms** are its limits, plans and time zone. A tenant's **settings**, which the admin
//! API keeps, stand over them. Filters and bridges both read the two with this code.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;

use super::document::Document;
use super::error::{Fault, Location, choose, wrong};
use super::limits::{self, Limit, Override, Quota, WrittenLimit, WrittenOverrides};
use super::values::{Name, Text, Zone};

const SECTIONS: [&str; 5] = ["limits", "plans", "prices", "tenants", "time_zone"];
/// Without their `tenants`, larger terms only show those tenants the wrong amounts in the admin API.
const LARGEST_ANNOUNCED: usize = 4 << 20;

/// The JSON that a filter announces.
pub fn announcement(mut policy: BTreeMap<String, Value>) -> String {
    policy.retain(|name, _| SECTIONS.contains(&&**name));
    let json = |policy: &BTreeMap<_, _>| serde_json::to_string(policy).unwrap_or_default();
    if json(&policy).len() > LARGEST_ANNOUNCED {
        policy.remove("tenants");
    }
    json(&policy)
}

#[derive(Default)]
pub struct Terms {
    /// In the order of their names.
    pub limits: Vec<Rc<Limit>>,
    pub plans: BTreeSet<String>,
    pub has_prices: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenTerms {
    limits: BTreeMap<Name, WrittenLimit>,
    plans: WrittenOverrides,
    tenants: WrittenOverrides,
    prices: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSettings {
    plan: Option<Text>,
    limits: Option<BTreeMap<String, Override>>,
    #[expect(dead_code, reason = "only its type is checked here")]
    suspended: Option<bool>,
}

impl Terms {
    pub fn parse(json: &str) -> Option<Self> {
        let written: WrittenTerms =
            serde_json::from_value(serde_json::from_str(json).ok()?).ok()?;
        let limits = limits::validate(written.limits, &written.plans, &written.tenants).ok()?;
        Some(Self {
            limits: limits.into_iter().map(Rc::new).collect(),
            plans: written.plans.into_keys().collect(),
            has_prices: !written.prices.is_empty(),
        })
    }

    /// Costs a small part of a whole parse.
    pub fn time_zone_in(json: &str) -> Option<String> {
        #[derive(Deserialize)]
        struct Zoned {
            time_zone: Zone,
        }
        let Zoned { time_zone } = serde_json::from_str(json).ok()?;
        Some(time_zone.0.to_owned())
    }

    /// Adds what only another gateway's policy has.
    pub fn include(&mut self, other: Self) {
        self.limits.extend(other.limits);
        self.limits.sort_by(|one, other| one.name.cmp(&other.name));
        self.limits
            .dedup_by(|later, earlier| later.name == earlier.name);
        self.plans.extend(other.plans);
        self.has_prices |= other.has_prices;
    }

    /// The error names the field at fault, and a fix.
    pub fn check(&self, settings: &Value) -> Result<(), String> {
        let checked =
            Document::read_value(settings.clone()).and_then(|written| self.check_names(written));
        checked.map_err(|fault| fault.to_string())
    }

    fn check_names(&self, settings: WrittenSettings) -> Result<(), Fault> {
        if let Some(plan) = settings.plan.filter(|plan| !self.plans.contains(&plan.0)) {
            let problem = format!("the policy has no plan `{}`", plan.escape_debug());
            let fix = choose(&plan, self.plans.iter().map(String::as_str));
            return Err(wrong(problem, fix).at(Location::default().field("plan")));
        }
        for (name, amount) in settings.limits.iter().flatten() {
            let at = Location::default().field("limits").field(name);
            if let Some(limit) = self
                .limits
                .get(limits::position(&self.limits, name, at.clone())?)
            {
                limit.replacement(amount, at)?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Settings {
    pub suspended: bool,
    pub plan: Option<String>,
    /// `None` is unlimited.
    quotas: Vec<(Name, Option<Quota>)>,
}

impl Settings {
    /// What does not fit these limits is left out, since the policy may have changed since.
    pub fn read(json: &str, limits: &[Rc<Limit>]) -> Self {
        let written: Value = serde_json::from_str(json).unwrap_or_default();
        let quota = |limit: &Rc<Limit>| {
            let amount =
                Override::deserialize(written.get("limits")?.get(&*limit.name)?.clone()).ok()?;
            Some((
                limit.name.clone(),
                limit.replacement(&amount, Location::default()).ok()?,
            ))
        };
        let plan = written
            .get("plan")
            .and_then(|plan| Text::deserialize(plan.clone()).ok());
        Self {
            suspended: written.get("suspended") == Some(&Value::Bool(true)),
            plan: plan.map(|plan| plan.0),
            quotas: limits.iter().filter_map(quota).collect(),
        }
    }

    /// `plan` is the request's. `None` is unlimited.
    pub fn quota(&self, limit: &Limit, tenant: &str, plan: Option<&str>) -> Option<Quota> {
        let own = self.quotas.iter().find(|(name, _)| *name == limit.name);
        let set = own
            .map(|(_, quota)| *quota)
            .or_else(|| limit.of_plan(self.plan.as_ref()?));
        set.unwrap_or_else(|| limit.quota(tenant, plan.filter(|_| self.plan.is_none())))
    }
}
