//! The name of everything that accounts keep in the control Redis. None of it has a lifetime, so no
//! `volatile-*` policy evicts it. An owner's keys share the Cluster slot of its buckets.

use ragweir_bridge_core::keys;
use ragweir_protocol::EVERY_TENANT;

use super::calendar::Month;

pub const MONTHS: &str = "ragweir:usage:{all}:months";
pub const MONTHS_KEPT: &str = "ragweir:usage:{all}:kept";
pub const NEARLY_SPENT: &str = "ragweir:account:{all}:nearly-spent";
/// An id must have one owner in the whole fleet, so these share a slot, which is not that of the others.
pub const OBJECTS: [&str; 4] = [
    "ragweir:{objects}:records",
    "ragweir:{objects}:by-use",
    "ragweir:{objects}:counts",
    "ragweir:{objects}:oldest",
];
pub const SETTINGS: [&str; 3] = [
    "ragweir:settings:{all}:values",
    "ragweir:settings:{all}:changes",
    "ragweir:settings:{all}:head",
];
pub const TERMS: [&str; 3] = [
    "ragweir:terms:{all}:values",
    "ragweir:terms:{all}:seen",
    "ragweir:terms:{all}:since",
];

pub struct OwnerKeys(String);

impl OwnerKeys {
    pub fn of(owner: &str) -> Self {
        Self(keys::owner(
            Some(owner).filter(|owner| *owner != EVERY_TENANT),
        ))
    }

    /// In the order of `account.lua`.
    pub fn account(&self) -> [String; 9] {
        [
            "profile", "receipts", "holds", "expiries", "day", "week", "month", "traffic",
            "reasons",
        ]
        .map(|part| format!("ragweir:account:{{{}}}:{part}", self.0))
    }

    pub fn usage(&self, month: Month) -> String {
        format!("ragweir:usage:{{{}}}:{month}", self.0)
    }

    pub fn users(&self, month: Month) -> String {
        self.usage(month) + ":users"
    }
}

/// The tenants that have an account in that month.
pub fn tenants(month: Month) -> String {
    format!("ragweir:usage:{{all}}:tenants:{month}")
}
