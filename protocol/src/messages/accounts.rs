//! Budgets, usage and tenants' settings.

use std::ops::{AddAssign, SubAssign};

use bytes::Bytes;
use prost::{Enumeration, Message};

use super::{ObjectChange, TokenSplit};
use crate::{Amount, Hasher};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Period {
    Day = 0,
    Week = 1,
    Month = 2,
}

/// Sets an amount aside in each of one owner's budgets, or in none.
#[derive(Clone, PartialEq, Message)]
pub struct PlaceHold {
    /// A tenant, or `*` for the budgets that all tenants share.
    #[prost(string, tag = "1")]
    pub owner: String,
    /// Names what is set aside, until a settlement releases it.
    #[prost(fixed64, tag = "2")]
    pub hold: u64,
    #[prost(string, tag = "3")]
    pub time_zone: String,
    #[prost(message, repeated, tag = "4")]
    pub charges: Vec<BudgetCharge>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BudgetCharge {
    #[prost(bytes = "bytes", tag = "1")]
    pub budget: Bytes,
    #[prost(enumeration = "Period", tag = "2")]
    pub period: i32,
    #[prost(message, required, tag = "3")]
    pub size: Amount,
    #[prost(message, required, tag = "4")]
    pub cost: Amount,
    /// Nothing shows what the call can cost, so whatever is left of the budget will do for it.
    #[prost(bool, tag = "5")]
    pub is_guess: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct BalanceList {
    /// One for each charge, as it was before.
    #[prost(message, repeated, tag = "1")]
    pub balances: Vec<Balance>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Balance {
    #[prost(message, required, tag = "1")]
    pub spent: Amount,
    /// Set aside for calls that are under way.
    #[prost(message, required, tag = "2")]
    pub held: Amount,
    #[prost(uint64, tag = "3")]
    pub resets_in_ms: u64,
    /// This budget refused.
    #[prost(bool, tag = "4")]
    pub short: bool,
    /// The length of the period.
    #[prost(uint64, tag = "5")]
    pub period_ms: u64,
    /// When Redis began to count this period. It is later for the next, and after Redis has lost its data.
    #[prost(uint64, tag = "6")]
    pub opened_ms: u64,
}

/// What a worker has counted for one owner. It is sent until it is acknowledged, and counts once.
#[derive(Clone, PartialEq, Message)]
pub struct Settlement {
    /// A tenant, or `*` for the shared budgets and the fleet's totals.
    #[prost(string, tag = "1")]
    pub owner: String,
    #[prost(fixed64, tag = "2")]
    pub worker: u64,
    /// Rises with each of the worker's. It is also about when this one was made, in µs since 1970.
    #[prost(uint64, tag = "3")]
    pub sequence: u64,
    #[prost(string, tag = "4")]
    pub time_zone: String,
    #[prost(fixed64, repeated, tag = "5")]
    pub released: Vec<u64>,
    #[prost(fixed64, repeated, tag = "6")]
    pub renewed: Vec<u64>,
    #[prost(message, repeated, tag = "7")]
    pub uses: Vec<BudgetUse>,
    #[prost(message, repeated, tag = "8")]
    pub rows: Vec<UsageRow>,
    #[prost(message, repeated, tag = "9")]
    pub notes: Vec<Note>,
    /// The plan that the tenant's latest request named.
    #[prost(string, tag = "10")]
    pub plan: String,
    #[prost(message, repeated, tag = "11")]
    pub objects: Vec<ObjectChange>,
    /// For each of `renewed`: what to set aside if Redis lacks that hold.
    #[prost(message, repeated, tag = "12")]
    pub renewed_costs: Vec<HoldCosts>,
    /// For `*`: what routes in shadow mode would have done.
    #[prost(message, repeated, tag = "13")]
    pub shadow_rows: Vec<UsageRow>,
}

#[derive(Clone, PartialEq, Message)]
pub struct HoldCosts {
    #[prost(message, repeated, tag = "1")]
    pub costs: Vec<BudgetUse>,
}

/// A budget that no gateway may spend from in an outage, until its period ends.
#[derive(Clone, PartialEq, Message)]
pub struct NearlySpent {
    /// From [`Self::digest_of`].
    #[prost(bytes = "bytes", tag = "1")]
    pub digest: Bytes,
    #[prost(uint64, tag = "2")]
    pub resets_in_ms: u64,
}

impl NearlySpent {
    /// A budget that has been raised is no longer nearly spent, so its size is part of this.
    pub fn digest_of(owner: &str, budget: &[u8], period: Period, size: Amount) -> Bytes {
        let hasher = Hasher::new("nearly spent")
            .field(owner)
            .field(budget)
            .field([period as u8]);
        Bytes::copy_from_slice(
            &hasher
                .field(size.in_trillionths().to_le_bytes())
                .finish_short(),
        )
    }
}

/// Times in a settlement are in ms since 1970.
#[derive(Clone, PartialEq, Message)]
pub struct BudgetUse {
    #[prost(bytes = "bytes", tag = "1")]
    pub budget: Bytes,
    #[prost(enumeration = "Period", tag = "2")]
    pub period: i32,
    #[prost(uint64, tag = "3")]
    pub at_ms: u64,
    #[prost(message, required, tag = "4")]
    pub amount: Amount,
    /// The budget's, if the fleet is to hear when less than a tenth of it is left.
    #[prost(message, optional, tag = "5")]
    pub size: Option<Amount>,
    /// The operator is warned once so much is spent.
    #[prost(message, optional, tag = "6")]
    pub warn_at: Option<Amount>,
    /// The budget has refused a call until its period ends.
    #[prost(bool, tag = "7")]
    pub has_refused: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct UsageRow {
    #[prost(uint64, tag = "1")]
    pub at_ms: u64,
    #[prost(string, tag = "2")]
    pub route: String,
    #[prost(string, tag = "3")]
    pub model: String,
    #[prost(message, required, tag = "4")]
    pub counts: Counts,
    /// The parts of `counts` that are some end user's.
    #[prost(message, repeated, tag = "5")]
    pub users: Vec<UserUsage>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UserUsage {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(message, required, tag = "2")]
    pub counts: Counts,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Counts {
    #[prost(uint64, tag = "1")]
    pub requests: u64,
    #[prost(uint64, tag = "2")]
    pub hits: u64,
    #[prost(uint64, tag = "3")]
    pub refused: u64,
    #[prost(uint64, tag = "4")]
    pub input_tokens: u64,
    #[prost(uint64, tag = "5")]
    pub output_tokens: u64,
    #[prost(message, required, tag = "6")]
    pub spend: Amount,
    #[prost(message, required, tag = "7")]
    pub saved: Amount,
    /// These two are parts of the input, and the next is a part of the output.
    #[prost(uint64, tag = "8")]
    pub cached_tokens: u64,
    #[prost(uint64, tag = "9")]
    pub cache_write_tokens: u64,
    #[prost(uint64, tag = "10")]
    pub reasoning_tokens: u64,
    /// Calls that the backend answered with an error, or broke off.
    #[prost(uint64, tag = "11")]
    pub failed: u64,
    /// The part of `spend` that rests on an estimate or on a default price.
    #[prost(message, required, tag = "12")]
    pub estimated_spend: Amount,
    /// How much more `cached_tokens` would have cost as plain input.
    #[prost(message, required, tag = "13")]
    pub prompt_cache_saved: Amount,
}

impl Counts {
    pub fn of_tokens(tokens: &TokenSplit) -> Self {
        Self {
            input_tokens: tokens.all_input(),
            output_tokens: tokens.all_output(),
            cached_tokens: tokens.cached_input,
            cache_write_tokens: tokens.cache_write.saturating_add(tokens.cache_write_long),
            reasoning_tokens: tokens.reasoning,
            ..Self::default()
        }
    }

    fn combine(
        &mut self,
        other: Self,
        counts: impl Fn(u64, u64) -> u64,
        amounts: impl Fn(Amount, Amount) -> Amount,
    ) {
        *self = Self {
            requests: counts(self.requests, other.requests),
            hits: counts(self.hits, other.hits),
            refused: counts(self.refused, other.refused),
            input_tokens: counts(self.input_tokens, other.input_tokens),
            output_tokens: counts(self.output_tokens, other.output_tokens),
            cached_tokens: counts(self.cached_tokens, other.cached_tokens),
            cache_write_tokens: counts(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: counts(self.reasoning_tokens, other.reasoning_tokens),
            failed: counts(self.failed, other.failed),
            spend: amounts(self.spend, other.spend),
            saved: amounts(self.saved, other.saved),
            estimated_spend: amounts(self.estimated_spend, other.estimated_spend),
            prompt_cache_saved: amounts(self.prompt_cache_saved, other.prompt_cache_saved),
        };
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.combine(more, u64::saturating_add, |one, other| one + other);
    }
}

/// It stops at zero.
impl SubAssign for Counts {
    fn sub_assign(&mut self, part: Self) {
        self.combine(part, u64::saturating_sub, |one, other| one - other);
    }
}

/// The model or the user of whatever is counted past a bound on their names.
pub const OTHERS: &str = "(other)";

/// A tenant's refusals, or the fleet's answers that were not stored.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(uint64, tag = "1")]
    pub at_ms: u64,
    #[prost(string, tag = "2")]
    pub route: String,
    #[prost(string, tag = "3")]
    pub reason: String,
    /// The limit that refused, or for the fleet whether the `request` or the `answer` was the cause.
    #[prost(string, tag = "4")]
    pub cause: String,
    #[prost(uint64, tag = "5")]
    pub count: u64,
}

/// Tells the admin API of a policy's limits, plans and time zone.
#[derive(Clone, PartialEq, Message)]
pub struct Announce {
    #[prost(bytes = "bytes", tag = "1")]
    pub digest: Bytes,
    /// JSON. It is left out once it is known.
    #[prost(string, tag = "2")]
    pub terms: String,
}

/// How far a worker knows the tenants' settings, and the budgets that are nearly spent.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct SettingsCursor {
    #[prost(fixed64, tag = "1")]
    pub epoch: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(uint64, tag = "3")]
    pub nearly_spent: u64,
}

/// What has changed since a [`SettingsCursor`].
#[derive(Clone, PartialEq, Message)]
pub struct SettingsNews {
    #[prost(message, required, tag = "1")]
    pub cursor: SettingsCursor,
    /// These are all the settings that there are.
    #[prost(bool, tag = "2")]
    pub is_whole: bool,
    #[prost(message, repeated, tag = "3")]
    pub changes: Vec<SettingsChange>,
    #[prost(message, repeated, tag = "4")]
    pub nearly_spent: Vec<NearlySpent>,
    /// The bridge's only gateway is about to be stopped, and must now settle the calls that are still open.
    #[prost(bool, tag = "5")]
    pub is_stopping: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct SettingsChange {
    #[prost(string, tag = "1")]
    pub tenant: String,
    /// JSON, or empty for none.
    #[prost(string, tag = "2")]
    pub settings: String,
}
