//! What each tenant has used, from its counting until a bridge has acknowledged it.
//!
//! An owner has one settlement on its way at a time, which is sent again unchanged until it is
//! acknowledged. So Redis tells a repeat by the worker's last sequence number alone.
//!
//! The money scenarios take each of these rules out in turn, and require that a schedule then fails.
//!
//! - A call's price is **held** in Redis before it is sent, under an id that a settlement releases. A hold that
//!   is not renewed lapses. Otherwise parallel calls overshoot, or a dead gateway blocks a budget.
//! - A call must also fit the gateway's own record (`worker/budgets/`), which Envoy's shared data keeps.
//!   Otherwise an outage, a second worker or a reload opens a budget again.
//! - A renewal carries the hold's cost, and places it if Redis lacks it. Otherwise a call that began in a
//!   pause, or outlasts an outage, holds nothing.
//! - The books list the budgets that are nearly spent, and the list travels with the settings. Otherwise a
//!   gateway that has not seen a tenant reopens its budget in an outage.
//! - One script applies a settlement's holds, spend and rows, and records its sequence number. Otherwise a
//!   crash counts half a call.
//! - A settlement that fails is no sign of an outage. Otherwise one damaged account turns everyone's cache off.
//! - A request goes by settings that are at most 600 ms old, from a bridge's copy that is read every 200 ms.
//!   Otherwise a local hit escapes a suspension.
//! - Each worker announces its policy's terms every 10 s, and the bridge reads them with the filter's own code.
//!   Otherwise the admin API accepts what no gateway understands.
//!
//! Buckets are no part of a settlement. A command of their own corrects them, and is never sent again, because
//! they refill anyway.

mod announcer;
mod settings;
mod tally;

use std::rc::Rc;

use ragweir_protocol::{Amount, Counts, EVERY_TENANT, ObjectChange, Settlement};

pub use self::announcer::Announcer;
pub use self::settings::TenantSettings;
pub use self::tally::UsageEntry;
use self::tally::{Moment, Tally, Use};
use super::limits::BucketRef;
use super::link::FleetClock;
use super::report::Reason;
use crate::collections::{Map, Seed};
use crate::outcome::Refusal;
use crate::policy::{Policy, Route};
use crate::time::Time;

/// Only a long outage brings so many together. Further tenants are then counted in the totals alone.
const MOST_OWNERS: usize = 100_000;

pub struct Accounts {
    policy: Rc<Policy>,
    clock: FleetClock,
    worker: u64,
    last_sequence: u64,
    accounts: Map<Rc<str>, Account>,
    /// Owners with a backend call to settle, which does not wait for the next round.
    urgent: Vec<Rc<str>>,
    everyone: Rc<str>,
}

#[derive(Default)]
struct Account {
    tally: Tally,
    unacknowledged: Option<Box<Settlement>>,
    is_on_its_way: bool,
    is_urgent: bool,
}

impl Accounts {
    pub fn new(policy: Rc<Policy>, worker: u64, clock: FleetClock, seed: Seed) -> Self {
        Self {
            policy,
            clock,
            worker,
            last_sequence: 0,
            accounts: seed.map(),
            urgent: Vec::new(),
            everyone: EVERY_TENANT.into(),
        }
    }

    pub fn set_clock(&mut self, clock: Option<FleetClock>) {
        self.clock = clock.unwrap_or(self.clock);
    }

    /// Since 1970, on the fleet's clock.
    pub fn date_ms(&self, at: Time) -> u64 {
        self.clock.ms_at(at)
    }

    pub fn everyone(&self) -> Rc<str> {
        self.everyone.clone()
    }

    pub fn owner(&self, is_of_all_tenants: bool, tenant: &Rc<str>) -> Rc<str> {
        if is_of_all_tenants {
            self.everyone()
        } else {
            tenant.clone()
        }
    }

    fn tally(&mut self, owner: &Rc<str>) -> &mut Tally {
        let has_room = self.accounts.len() < MOST_OWNERS || self.accounts.contains_key(owner);
        let owner = if has_room { owner } else { &self.everyone };
        &mut self.accounts.entry(owner.clone()).or_default().tally
    }

    pub fn count(&mut self, route: &Route, tenant: &Rc<str>, entry: &UsageEntry<'_>, at: Time) {
        // A request that is refused before its body is read may have no tenant yet.
        if route.only_guards || tenant.is_empty() {
            return;
        }
        let (at, policy) = (Moment::at(at, self.clock), self.policy.clone());
        let prices = route.is_priced(entry.model).then_some(&policy.prices);
        if route.mode.rules().counts_for_tenant {
            self.tally(tenant).count(at, route.index, entry, prices);
        } else {
            let entry = UsageEntry {
                plan: None,
                user: None,
                ..*entry
            };
            self.tally(&self.everyone())
                .count(at, route.index, &entry, prices);
        }
    }

    /// The budget has refused a call until its period ends.
    pub fn note_spent(&mut self, owner: &Rc<str>, budget: &BucketRef, at: Time) {
        if budget.limit.warn_at.is_some() {
            let refusal = Use::of_refusal(budget, Moment::at(at, self.clock));
            self.tally(owner).use_budget(refusal);
        }
    }

    pub fn note_refusal(
        &mut self,
        route: &Route,
        tenant: &Rc<str>,
        refusal: Refusal,
        limit: &str,
        at: Time,
    ) {
        if route.mode.rules().counts_for_tenant && !tenant.is_empty() {
            let at = Moment::at(at, self.clock);
            self.tally(tenant)
                .note(at, route.index, refusal.into(), limit, 1);
        }
    }

    /// Why the fleet's requests and answers were not cached.
    pub fn note_reasons(&mut self, reasons: Vec<(Reason, u64)>, at: Time) {
        let (at, everyone) = (Moment::at(at, self.clock), self.everyone());
        for ((route, reason, cause), count) in reasons {
            self.tally(&everyone).note(at, route, reason, cause, count);
        }
    }

    /// Says whether there was room.
    pub fn use_budget(
        &mut self,
        owner: &Rc<str>,
        budget: &BucketRef,
        amount: Amount,
        at: Time,
    ) -> bool {
        let at = Moment::at(at, self.clock);
        amount == Amount::ZERO || self.tally(owner).use_budget(Use::new(budget, amount, at))
    }

    pub fn renew<'a>(
        &mut self,
        owner: &Rc<str>,
        hold: u64,
        costs: impl Iterator<Item = (&'a BucketRef, Amount)>,
        began: Time,
    ) {
        let began = Moment::at(began, self.clock);
        let costs = costs.map(|(budget, cost)| Use::new(budget, cost, began));
        self.tally(owner).renew(hold, costs.collect());
    }

    pub fn release(&mut self, owner: &Rc<str>, hold: u64) {
        self.tally(owner).release(hold);
        self.hurry(owner);
    }

    /// Says whether there was room.
    pub fn record_objects(&mut self, tenant: &Rc<str>, changes: Vec<ObjectChange>) -> bool {
        let had_room = self.tally(tenant).record(changes);
        self.hurry(tenant);
        had_room
    }

    /// Its next settlement does not wait for the next round.
    pub fn hurry(&mut self, owner: &Rc<str>) {
        if let Some(account) = self
            .accounts
            .get_mut(owner)
            .filter(|account| !account.is_urgent)
        {
            account.is_urgent = true;
            self.urgent.push(owner.clone());
        }
    }

    pub fn are_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    pub fn are_settled(&self) -> bool {
        self.accounts.is_empty()
    }

    /// What tenants have used and Redis has not acknowledged.
    pub fn unbooked(&self) -> Counts {
        let mut sum = Counts::default();
        for (_, account) in self
            .accounts
            .iter()
            .filter(|(owner, _)| **owner != self.everyone)
        {
            let sent = account.unacknowledged.iter().flat_map(|sent| &sent.rows);
            (sent.map(|row| row.counts).chain(account.tally.counts()))
                .for_each(|counts| sum += counts);
        }
        sum
    }

    /// The settlements to send now. Each is followed by [`Self::answered`].
    pub fn take_due(&mut self, all: bool, now: Time) -> Vec<(Rc<str>, Box<Settlement>)> {
        let now_ms = self.clock.ms_at(now);
        let mut owners = std::mem::take(&mut self.urgent);
        if all {
            // The totals go last, since the others add to them.
            owners.clear();
            owners.extend(
                self.accounts
                    .keys()
                    .filter(|owner| **owner != self.everyone)
                    .cloned(),
            );
            owners.push(self.everyone());
        }
        let due = |owner: Rc<str>| Some((owner.clone(), self.next_settlement(&owner, now_ms)?));
        owners.into_iter().filter_map(due).collect()
    }

    fn next_settlement(&mut self, owner: &Rc<str>, now_ms: u64) -> Option<Box<Settlement>> {
        let account = self
            .accounts
            .get_mut(owner)
            .filter(|account| !account.is_on_its_way)?;
        account.is_on_its_way = true;
        if let Some(again) = &account.unacknowledged {
            return Some(again.clone());
        }
        let tally = std::mem::take(&mut account.tally);
        self.last_sequence = (self.last_sequence + 1).max(now_ms.saturating_mul(1000));
        let settlement = Box::new(Settlement {
            owner: owner.to_string(),
            worker: self.worker,
            sequence: self.last_sequence,
            time_zone: self.policy.time_zone.to_owned(),
            ..tally.to_message(&self.policy)
        });
        (account.unacknowledged, account.is_urgent) = (Some(settlement.clone()), false);
        if *owner != self.everyone && tally.has_rows() {
            self.tally(&self.everyone()).add_totals(&tally);
        }
        Some(settlement)
    }

    /// One that is not acknowledged is sent again in the next round.
    pub fn answered(&mut self, owner: &Rc<str>, is_acknowledged: bool) {
        let Some(account) = self.accounts.get_mut(owner) else {
            return;
        };
        account.is_on_its_way = false;
        if is_acknowledged {
            account.unacknowledged = None;
            if account.tally.is_empty() {
                self.accounts.remove(owner);
            } else if account.is_urgent {
                self.urgent.push(owner.clone());
            }
        }
    }
}
