//! Says whether a call fits a budget, by the gateway's record of it and by what Redis has said, if anything.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    Amount, Balance, HOLD, Hasher, MOST_NEARLY_SPENT, NearlySpent, ShortDigest,
};

use super::record::{GatewayMemory, Record};
use crate::collections::{Cache, Map, Seed};
use crate::time::Time;
use crate::worker::limits::BucketRef;

/// One budget's part in one call.
pub struct Claim {
    pub budget: BucketRef,
    pub cost: Amount,
    /// Where its cost is only a guess, the call makes do with what is left, down to this.
    pub least: Amount,
    /// Its record, and when it was counted there as open.
    admitted: Option<(ShortDigest, Time)>,
}

/// What is known of a budget from elsewhere, as a call asks for it.
#[derive(Clone, Copy)]
pub enum Told<'a> {
    /// With when it was asked for.
    Balance(&'a Balance, Time),
    /// Redis is out of reach.
    Nothing,
    /// The same, on a route that then drops its limits.
    NoLimit,
}

pub struct OverBudget {
    /// Among the route's limits.
    pub index: usize,
    /// `None` if waiting a little may be enough.
    pub resets_in: Option<Duration>,
}

pub struct Balances {
    memory: Rc<dyn GatewayMemory>,
    worker: u64,
    /// Filters of one Envoy that use different bridges have different books.
    books: Box<str>,
    /// What this worker's open calls can cost, by their budgets.
    open: Map<ShortDigest, Amount>,
    renewed: Time,
    /// The fleet's budgets of which less than a tenth is left, with when each resets.
    nearly_spent: Cache<Bytes, Time>,
}

impl Claim {
    pub fn new(budget: &BucketRef, least: Amount, cost: Amount) -> Self {
        Self {
            budget: budget.clone(),
            cost,
            least,
            admitted: None,
        }
    }

    pub fn of_request(budget: &BucketRef) -> Self {
        Self::new(budget, Amount::of_count(1), Amount::of_count(1))
    }
}

impl Balances {
    pub fn new(memory: Rc<dyn GatewayMemory>, worker: u64, books: &str, seed: Seed) -> Self {
        Self {
            memory,
            worker,
            books: books.into(),
            open: seed.map(),
            renewed: Time::LONG_AGO,
            nearly_spent: seed.cache(MOST_NEARLY_SPENT),
        }
    }

    fn record_of(&self, budget: &BucketRef) -> ShortDigest {
        let hasher = Hasher::new("budget").field(&*self.books).field(budget.id());
        hasher
            .field(budget.owner())
            .field([budget.period() as u8])
            .finish_short()
    }

    /// Counts the claim as open if it fits. [`Self::close`] must follow either way.
    pub fn admit(
        &mut self,
        claim: &mut Claim,
        told: Told<'_>,
        now: Time,
    ) -> Result<(), OverBudget> {
        let (name, size) = (self.record_of(&claim.budget), claim.budget.quota.budget);
        let own = self.open.get(&name).copied().unwrap_or(Amount::ZERO);
        let is_closed = matches!(told, Told::Nothing) && self.is_nearly_spent(&claim.budget, now);
        let admitted = Record::update(&*self.memory, name, now, |record| {
            record.set_open(self.worker, own, now);
            if let Told::Balance(balance, asked) = told {
                record.learn(balance, asked, now);
            }
            let left = |size: Amount| size - record.spent - record.open();
            let room = match told {
                Told::Balance(balance, _) => left(size).min(size - balance.spent - balance.held),
                Told::NoLimit => claim.cost,
                Told::Nothing if is_closed => Amount::ZERO,
                Told::Nothing if record.resets_in(now).is_none() => left(size.tenth()),
                Told::Nothing => left(size) - record.held_elsewhere,
            };
            if claim.least > room {
                return Err(record
                    .resets_in(now)
                    .filter(|_| record.spent + claim.least > size));
            }
            record.set_open(self.worker, own + claim.cost.min(room), now);
            Ok(claim.cost.min(room))
        });
        let refusal = |resets_in| OverBudget {
            index: claim.budget.index,
            resets_in,
        };
        claim.cost = admitted.unwrap_or(Err(None)).map_err(refusal)?;
        claim.admitted = Some((name, now));
        self.open.insert(name, own + claim.cost);
        Ok(())
    }

    /// Counts what was used in place of the claim.
    pub fn close(&mut self, claim: &Claim, used: Amount, now: Time) {
        let (name, admitted, cost) = match claim.admitted {
            Some((name, admitted)) => (name, admitted, claim.cost),
            None if used == Amount::ZERO => return,
            None => (self.record_of(&claim.budget), now, Amount::ZERO),
        };
        let own = self.open.remove(&name).unwrap_or(Amount::ZERO) - cost;
        self.open
            .extend((own > Amount::ZERO).then_some((name, own)));
        Record::update(&*self.memory, name, now, |record| {
            record.set_open(self.worker, own, now);
            record.spend(used, admitted);
        });
    }

    pub fn hear_of(&mut self, nearly_spent: &[NearlySpent], now: Time) {
        for NearlySpent {
            digest,
            resets_in_ms,
        } in nearly_spent
        {
            self.nearly_spent.insert(
                Bytes::copy_from_slice(digest),
                now + Duration::from_millis(*resets_in_ms),
            );
        }
    }

    fn is_nearly_spent(&self, budget: &BucketRef, now: Time) -> bool {
        let digest = NearlySpent::digest_of(
            budget.owner(),
            budget.id(),
            budget.period(),
            budget.quota.budget,
        );
        self.nearly_spent
            .get(&digest)
            .is_some_and(|resets| now < *resets)
    }

    /// Keeps this worker's open calls from lapsing. Call it once a second.
    pub fn renew(&mut self, now: Time) {
        if now >= self.renewed + HOLD / 3 {
            self.renewed = now;
            for (&name, &own) in &self.open {
                Record::update(&*self.memory, name, now, |record| {
                    record.set_open(self.worker, own, now)
                });
            }
        }
    }
}
