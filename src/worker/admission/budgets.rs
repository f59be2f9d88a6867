//! Sets aside the most that a call can cost in its budgets, and charges them what it did cost.
//!
//! A call must fit twice: in Redis, which knows the whole fleet, and in this gateway's own balances, which
//! know its own calls even while Redis does not.

use std::rc::Rc;

use bytes::Bytes;
use ragweir_protocol::{Amount, Balance, BudgetCharge, Command, CommandResult, HOLD, PlaceHold};

use super::quote::Quote;
use super::step::{Close, Gate, News, Step, Verdict};
use crate::denial::Denial;
use crate::policy::{OutageMode, Purpose, Unit};
use crate::time::Time;
use crate::worker::budgets::{Claim, Told};
use crate::worker::event::Resolution;
use crate::worker::limits::BucketRef;

/// A call's hold on the budgets of one owner: its tenant, or all tenants together.
#[derive(Default)]
pub struct BudgetHold {
    is_of_all_tenants: bool,
    claims: Vec<Claim>,
    /// When Redis is next told of the hold. `None` until the call fits.
    renew_at: Option<Time>,
}

impl BudgetHold {
    pub fn of_tenant() -> Self {
        Self::default()
    }

    pub fn of_all_tenants() -> Self {
        Self {
            is_of_all_tenants: true,
            ..Self::default()
        }
    }

    fn owner(&self, gate: &Gate<'_>) -> Rc<str> {
        gate.services
            .accounts
            .owner(self.is_of_all_tenants, &gate.order.info.tenant)
    }
}

impl Step for BudgetHold {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let budgets = gate.order.charges.budgets().iter();
        let of_owner = budgets.filter(|budget| budget.limit.all_tenants == self.is_of_all_tenants);
        let claims = of_owner.filter_map(|budget| claim_on(budget, gate).transpose());
        self.claims = match claims.collect() {
            Ok(claims) => claims,
            Err(denial) => return Verdict::Refuse(Resolution::Denied(denial)),
        };
        if self.claims.is_empty() {
            return Verdict::Pass;
        }
        let charge = |claim: &Claim| BudgetCharge {
            budget: Bytes::copy_from_slice(claim.budget.id()),
            period: claim.budget.period().into(),
            size: claim.budget.quota.budget,
            cost: claim.cost,
            is_guess: claim.least < claim.cost,
        };
        gate.ask(Command::PlaceHold(PlaceHold {
            owner: self.owner(gate).to_string(),
            hold: gate.order.charges.holder(),
            time_zone: gate.services.policy.time_zone.to_owned(),
            charges: self.claims.iter().map(charge).collect(),
        }))
    }

    fn hear(&mut self, news: News, gate: &mut Gate<'_>) -> Verdict {
        let News::Reply(response) = news else {
            return Verdict::Wait;
        };
        let balances: &[Balance] = match &response.result {
            Some(CommandResult::Balances(found)) => &found.balances,
            _ => &[],
        };
        let (now, mode) = (gate.services.now, gate.order.info.route.outage.mode);
        let owner = self.owner(gate);
        // Claims that fit stay open until `close`, even if another does not.
        let admit = |(index, claim): (usize, &mut Claim)| {
            let told = match balances.get(index) {
                Some(balance) => Told::Balance(balance, response.sent),
                None if mode == OutageMode::Allow => Told::NoLimit,
                None => Told::Nothing,
            };
            let over = gate.guards.balances.admit(claim, told, now).err()?;
            if over.resets_in.is_some() {
                gate.services
                    .accounts
                    .note_spent(&owner, &claim.budget, now);
            }
            Some(over)
        };
        let refusals = self.claims.iter_mut().enumerate().filter_map(admit);
        if let Some(over) = refusals.max_by_key(|over| over.resets_in) {
            return gate.refuse_over(Resolution::OverBudget(over));
        }
        // A hold that Redis lacks is placed by its first renewal.
        self.renew_at = Some(if balances.is_empty() {
            now
        } else {
            now + HOLD / 3
        });
        Verdict::Pass
    }

    fn renew(&mut self, gate: &mut Gate<'_>) {
        let now = gate.services.now;
        if self.renew_at.is_some_and(|due| now >= due) {
            self.renew_at = Some(now + HOLD / 3);
            let costs = self.claims.iter().map(|claim| (&claim.budget, claim.cost));
            let owner = self.owner(gate);
            gate.services.accounts.renew(
                &owner,
                gate.order.charges.holder(),
                costs,
                gate.order.began,
            );
        }
    }

    fn close(&mut self, close: Close, gate: &mut Gate<'_>) {
        if self.claims.is_empty() {
            return;
        }
        let (owner, order) = (self.owner(gate), &*gate.order);
        for claim in &self.claims {
            let amount = match (close, claim.budget.limit.unit) {
                (Close::Refused | Close::Unmade, _) => Amount::ZERO,
                (Close::Made(used), Unit::Spend) => used.spend,
                (Close::Made(used), Unit::LlmTokens) => {
                    Amount::of_count(claim.budget.limit.weigh(used.tokens, used.cached))
                }
                (Close::Made(_), Unit::Requests | Unit::Concurrent) => Amount::of_count(1),
            };
            gate.guards
                .charge_budget(claim, amount, &owner, order.began, gate.services);
        }
        // Even if no reply has come, Redis may have placed it.
        gate.services
            .accounts
            .release(&owner, order.charges.holder());
    }
}

/// `None` if the call takes nothing from this budget.
fn claim_on(budget: &BucketRef, gate: &Gate<'_>) -> Result<Option<Claim>, Denial> {
    let (info, size) = (&gate.order.info, budget.quota.budget);
    let quote = match (budget.limit.unit, info.expected.purpose) {
        (Unit::Requests, _) => return Ok(gate.order.client().map(|_| Claim::of_request(budget))),
        (Unit::Concurrent, _) | (_, Purpose::Free) => return Ok(None),
        (Unit::LlmTokens, _) => Quote::in_tokens(info),
        (Unit::Spend, _) => Quote::in_money(info, &gate.services.policy.prices)?,
    };
    let (least, most) = quote.least_and_most(info);
    match (least > size)
        .then(|| quote.largest_maximum(size, info))
        .flatten()
    {
        Some(largest) => Err(Denial::MaximumOverBudget {
            budget: budget.limit.name.to_string(),
            largest,
        }),
        None => Ok(Some(Claim::new(budget, least, most))),
    }
}
