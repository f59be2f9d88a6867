//! The queues in which this worker's calls wait for slots. Redis decides whose turn it is. It knows no machine.

mod member;
mod place;
mod share;

use std::collections::BTreeSet;
use std::rc::Rc;

use ragweir_protocol::{CommandResult, QueueNews};

use self::member::{Holder, Member, Rulings};
pub use self::place::{Place, Ruling};
use super::effect::TICK;
use super::limits::BucketRef;
use super::response::Response;
use crate::collections::{Map, Seed};
use crate::time::Time;

pub type QueueName = Rc<[u8]>;

pub struct Queues {
    worker: u64,
    random: fastrand::Rng,
    members: Map<QueueName, Member>,
    by_membership: Map<u64, QueueName>,
    /// Those that have news for Redis.
    due: BTreeSet<QueueName>,
    rulings: Rulings,
    /// When grants may next be awaited. `None` while they are.
    next_await: Option<Time>,
    siblings: u32,
    is_down: bool,
}

impl Queues {
    pub fn new(mut random: fastrand::Rng, seed: Seed) -> Self {
        Self {
            worker: random.u64(1..),
            random,
            members: seed.map(),
            by_membership: seed.map(),
            due: BTreeSet::new(),
            rulings: Vec::new(),
            next_await: Some(Time::LONG_AGO),
            siblings: 1,
            is_down: false,
        }
    }

    pub fn set_siblings(&mut self, workers: u32) {
        self.siblings = workers;
    }

    /// Its turn comes through [`Self::take_rulings`]. Once it is granted, it must [`Self::leave`].
    pub fn enter(&mut self, bucket: &BucketRef, holder: Holder, place: Place, now: Time) {
        let member = self
            .members
            .entry(bucket.name().into())
            .or_insert_with_key(|name| {
                let membership = self.random.u64(1..);
                self.by_membership.insert(membership, name.clone());
                Member::new(bucket.in_redis(), place.tenant.clone(), membership)
            });
        member.slots.burst = bucket.quota.burst;
        if self.is_down {
            member.go_alone();
        }
        member.enter(holder, place, self.siblings, &mut self.rulings);
        self.review(bucket.name(), now);
    }

    pub fn leave(&mut self, bucket: &BucketRef, holder: Holder, used: u64, now: Time) {
        if let Some(member) = self.members.get_mut(bucket.name()) {
            member.leave(holder, used, self.siblings, &mut self.rulings);
            self.review(bucket.name(), now);
        }
    }

    fn review(&mut self, name: &[u8], now: Time) {
        let Some((name, member)) = self.members.get_key_value(name) else {
            return;
        };
        if member.is_over() {
            self.by_membership.remove(&member.membership);
            self.members.remove(&name.clone());
        } else if member.has_news(now) && !self.is_down {
            self.due.insert(name.clone());
        }
    }

    pub fn take_rulings(&mut self) -> Rulings {
        std::mem::take(&mut self.rulings)
    }

    pub fn has_news(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn are_over(&self) -> bool {
        self.members.is_empty()
    }

    /// Each reply goes to [`Self::answered`].
    pub fn take_news(&mut self, now: Time) -> Vec<(QueueName, QueueNews)> {
        let news = |name: QueueName| {
            let member = self
                .members
                .get_mut(&name)
                .filter(|member| member.has_news(now))?;
            if member.has_lost_track(now) {
                self.by_membership.remove(&member.membership);
                member.start_afresh(self.random.u64(1..));
                self.by_membership.insert(member.membership, name.clone());
            }
            Some((name, member.take_news(self.worker, now)))
        };
        std::mem::take(&mut self.due)
            .into_iter()
            .filter_map(news)
            .collect()
    }

    pub fn answered(&mut self, name: &QueueName, response: Response, now: Time) {
        let Some(member) = self.members.get_mut(name) else {
            return;
        };
        let state = match response.result {
            Some(CommandResult::Queued(state)) => Some(state),
            _ => None,
        };
        member.answered(state, response.sent, now, &mut self.rulings);
        self.review(name, now);
    }

    /// The worker's id, if it should now await grants. The reply goes to [`Self::hear_of_grants`].
    pub fn take_await(&mut self, now: Time) -> Option<u64> {
        let is_due = |next: &mut Time| {
            now >= *next && !self.is_down && self.members.values().any(Member::is_waiting)
        };
        self.next_await.take_if(is_due).map(|_| self.worker)
    }

    pub fn hear_of_grants(&mut self, response: Response, now: Time) {
        let Some(CommandResult::Granted(heard)) = response.result else {
            self.next_await = Some(now + 5 * TICK);
            return;
        };
        self.next_await = Some(now);
        for grant in heard.grants {
            let name = self.by_membership.get(&grant.membership);
            if let Some(member) = name.and_then(|name| self.members.get_mut(name)) {
                member.hear_of_grant(grant.id, now, &mut self.rulings);
            }
        }
    }

    pub fn tick(&mut self, now: Time, is_down: bool) {
        self.is_down = is_down;
        for name in Vec::from_iter(self.members.keys().cloned()) {
            if let Some(member) = self.members.get_mut(&name) {
                if is_down {
                    member.go_alone();
                }
                member.tick(now, self.siblings, &mut self.rulings);
            }
            self.review(&name, now);
        }
    }
}
