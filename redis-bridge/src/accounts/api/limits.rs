//! Where a tenant stands with each limit.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ragweir::internal::{Limit, Quota, Settings, Terms, period_name};
use ragweir_bridge_core::{Owner, Store, Unavailable};
use ragweir_protocol::{Amount, Bucket, BudgetCharge, Charge, EVERY_TENANT, Period, PlaceHold};
use serde::Serialize;

use super::reply::Exact;
use crate::accounts::calendar::timestamp;
use crate::accounts::service::Bookkeeper;

/// What is left is unknown for a limit that is unlimited, or has a bucket for each value of a `per`.
#[derive(Serialize)]
pub struct Standing {
    unit: &'static str,
    /// `None` is unlimited.
    amount: Option<Exact>,
    each: Option<&'static str>,
    /// For a bucket, the time in which it gains its `amount`.
    seconds: Option<u64>,
    burst: Option<u64>,
    per: Option<String>,
    all_tenants: bool,
    /// In a queue that all tenants share.
    weight: Option<u32>,
    left: Option<Exact>,
    spent: Option<Exact>,
    held: Option<Exact>,
    resets_at: Option<String>,
    #[serde(skip)]
    quota: Option<Quota>,
    #[serde(skip)]
    period: Option<Period>,
}

pub type Standings = BTreeMap<String, Standing>;

/// `plan` is that of the tenant's latest request.
pub fn of(terms: &Terms, tenant: &str, settings: &Settings, plan: Option<&str>) -> Standings {
    let standing = |limit: &Limit| {
        let quota = settings.quota(limit, tenant, plan);
        let rate = quota.and_then(|quota| quota.rate);
        let amount = |quota: Quota| match limit.each {
            Some(_) => quota.budget,
            None => Amount::of_count(rate.map_or(quota.burst, |rate| rate.count)),
        };
        Standing {
            unit: limit.unit.into(),
            amount: quota.map(amount).map(Exact),
            each: limit.each.map(period_name),
            seconds: rate.map(|rate| rate.seconds),
            burst: rate.and(quota).map(|quota| quota.burst),
            per: limit.per.as_ref().map(ToString::to_string),
            all_tenants: limit.all_tenants,
            weight: quota
                .filter(|_| limit.all_tenants && limit.queue.is_some())
                .map(|quota| quota.weight.map_or(1, u32::from)),
            left: None,
            spent: None,
            held: None,
            resets_at: None,
            quota,
            period: limit.each,
        }
    };
    terms
        .limits
        .iter()
        .map(|limit| (limit.name.to_string(), standing(limit)))
        .collect()
}

/// Fills in what is left, and takes nothing.
pub async fn look(
    standings: &mut Standings,
    tenant: &str,
    time_zone: &str,
    accounts: &Bookkeeper,
) -> Result<(), Unavailable> {
    let now_ms = accounts.now_ms().await?;
    let each = standings
        .iter_mut()
        .map(|(name, standing)| standing.look(name, tenant, time_zone, now_ms, accounts));
    try_join_all(each).await.map(drop)
}

impl Standing {
    async fn look(
        &mut self,
        name: &str,
        tenant: &str,
        time_zone: &str,
        now_ms: u64,
        accounts: &Bookkeeper,
    ) -> Result<(), Unavailable> {
        let Some(quota) = self.quota.filter(|_| self.per.is_none()) else {
            return Ok(());
        };
        let id = Limit::plain_id(name).into();
        let tenant = (!self.all_tenants).then_some(tenant);
        let resets_in_ms = if let Some(period) = self.period {
            let hold = PlaceHold {
                owner: tenant.unwrap_or(EVERY_TENANT).to_owned(),
                hold: 0,
                time_zone: time_zone.to_owned(),
                charges: vec![BudgetCharge {
                    budget: id,
                    period: period.into(),
                    ..BudgetCharge::default()
                }],
            };
            let mut balances = accounts.books().place_hold(&hold, now_ms).await?;
            let balance = balances.pop().ok_or(Unavailable)?;
            self.left = Some(Exact(quota.budget - balance.spent - balance.held));
            (self.spent, self.held) = (Some(Exact(balance.spent)), Some(Exact(balance.held)));
            Some(balance.resets_in_ms)
        } else {
            let bucket = Bucket {
                id,
                all_tenants: self.all_tenants,
                burst: quota.burst,
                rate: quota.per_second(),
            };
            let charge = Charge {
                bucket,
                ..Charge::default()
            };
            let owner = Owner { tenant, holder: 0 };
            let mut levels = accounts.state.store.take(owner, &[&charge]).await?;
            let level = levels.pop().ok_or(Unavailable)?;
            self.left = Some(Exact(Amount::of_count(level.tokens as u64)));
            quota
                .rate
                .map(|_| ((quota.burst as f64 - level.tokens) * 1000.0 / quota.per_second()) as u64)
        };
        self.resets_at =
            resets_in_ms.map(|ms| format!("{:.0}", timestamp(now_ms.saturating_add(ms))));
        Ok(())
    }
}
