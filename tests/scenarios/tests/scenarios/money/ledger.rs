//! A plain record of every request and fault, and the promises that it must show to be kept.
//!
//! It counts in tokens of output. Each costs 0.001, and each tenant may spend 1 a day.

use std::collections::BTreeSet;
use std::time::Duration;

pub const BUDGET: u64 = 1000;
/// After a fault, a worker needs a probe and two settlements to tell Redis what it lacks.
const RECOVERY: Duration = Duration::from_secs(7);
/// An idle worker asks every 10 s which budgets are nearly spent.
const NEWS_SPREADS: Duration = Duration::from_secs(14);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    /// One gateway's own calls pass the budget.
    GatewayOvershot,
    /// A call was admitted past the budget while nothing was wrong.
    FleetOvershot,
    SpentBudgetReopened,
    UnseenTenantGotOverATenth,
    RefusedWithMoneyLeft,
    BookedTwice,
    LostUnstated,
    BudgetDiffersFromUsage,
    HoldLeftBehind,
}

#[derive(Clone, Default)]
pub struct Request {
    pub tenant: &'static str,
    pub gateway: usize,
    pub day: i8,
    pub asked: Duration,
    pub maximum: u64,
    pub is_made: bool,
    /// What its call is to be charged, and when that ended.
    pub ended: Option<(u64, Duration)>,
}

pub struct Fault {
    pub began: Duration,
    pub ended: Duration,
    pub cuts_off: CutOff,
}

/// Who gets no reply from Redis at all.
#[derive(Clone, Copy, PartialEq)]
pub enum CutOff {
    Nobody,
    Gateway(usize),
    Everybody,
}

#[derive(Default)]
pub struct Ledger {
    pub requests: Vec<Request>,
    pub faults: Vec<Fault>,
    /// Gateways that were killed, or that said as they stopped that they had lost usage.
    pub lossy: BTreeSet<usize>,
    pub breaches: BTreeSet<Breach>,
}

impl Ledger {
    pub fn require(&mut self, holds: bool, breach: Breach) {
        self.breaches.extend((!holds).then_some(breach));
    }

    /// The most that a tenant's calls of one day have cost or can cost, of those that count.
    pub fn cost(&self, tenant: &str, day: i8, counts: impl Fn(&Request) -> bool) -> u64 {
        let calls = self
            .requests
            .iter()
            .filter(|call| call.is_made && (call.tenant, call.day) == (tenant, day));
        let cost = |call: &Request| call.ended.map_or(call.maximum, |(charged, _)| charged);
        calls.filter(|call| counts(call)).map(cost).sum()
    }

    pub fn must_be_booked(&self, call: &Request) -> bool {
        !self.lossy.contains(&call.gateway)
    }

    /// A request has reached the backend.
    pub fn admit(&mut self, number: usize, now: Duration) {
        self.requests[number].is_made = true;
        let new = self.requests[number].clone();
        let own = self.cost(new.tenant, new.day, |call| call.gateway == new.gateway);
        self.require(own <= BUDGET, Breach::GatewayOvershot);
        let is_recent = |fault: &Fault| new.asked < fault.ended + RECOVERY;
        if !self.faults.iter().any(is_recent) {
            let all = self.cost(new.tenant, new.day, |call| self.must_be_booked(call));
            self.require(all <= BUDGET, Breach::FleetOvershot);
        }
        let blinds = |fault: &Fault| {
            [CutOff::Everybody, CutOff::Gateway(new.gateway)].contains(&fault.cuts_off)
                && fault.began < new.asked
                && now < fault.ended
        };
        if let Some(outage) = self.faults.iter().position(blinds) {
            self.judge_in_outage(&new, own, outage);
        }
    }

    fn judge_in_outage(&mut self, new: &Request, own: u64, outage: usize) {
        let began = self.faults[outage].began;
        let showed_it = |other: &Request| {
            (other.tenant, other.gateway) == (new.tenant, new.gateway) && other.asked <= began
        };
        let is_seen = self.requests.iter().any(showed_it);
        self.require(
            is_seen || own <= BUDGET / 10,
            Breach::UnseenTenantGotOverATenth,
        );
        // Calls that an earlier fault kept from Redis may have spent it with no gateway knowing.
        let is_old = |call: &Request| {
            self.must_be_booked(call) && call.ended.is_some_and(|(_, at)| at + NEWS_SPREADS < began)
        };
        let is_spent = outage == 0 && self.cost(new.tenant, new.day, is_old) > BUDGET * 9 / 10;
        self.require(!is_spent, Breach::SpentBudgetReopened);
    }
}
