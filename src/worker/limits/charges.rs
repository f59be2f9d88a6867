//! One request's account with its buckets: what is due, what has been paid, and what to give back.

use std::rc::Rc;

use ragweir_protocol::Renew;

use super::bucket::BucketRef;
use crate::forecast::Forecast;
use crate::policy::{Purpose, Settings, Unit};
use crate::reply::Standing;
use crate::request::{Asked, Value};
use crate::time::Time;

pub struct Charges {
    pub(super) tenant: Rc<str>,
    /// Names its slots.
    pub(super) holder: u64,
    /// The request's, if one of the route's limits has it.
    plan: Option<Rc<str>>,
    /// Each of the route's limits is in one of these four.
    pub(super) lines: Vec<Line>,
    budgets: Vec<BucketRef>,
    /// The tenant's own come first, and then by name, so that no two calls wait for each other's slots.
    queues: Vec<BucketRef>,
    unlimited: Vec<BucketRef>,
}

pub(super) struct Line {
    pub bucket: BucketRef,
    /// Yet to be taken. 0 only asks for the level.
    pub due: Option<u64>,
    pub paid: Option<Paid>,
    pub level: Option<f64>,
}

#[derive(Clone, Copy)]
pub(super) enum Paid {
    Allowance { at: Time },
    Redis { cost: u64, stamp: u64 },
    Share { cost: u64, stamp: u64 },
}

impl Paid {
    pub fn cost(self) -> u64 {
        match self {
            Self::Allowance { .. } => 1,
            Self::Redis { cost, .. } | Self::Share { cost, .. } => cost,
        }
    }
}

impl Line {
    fn new(bucket: BucketRef, level: Option<f64>) -> Self {
        Self {
            bucket,
            due: None,
            paid: None,
            level,
        }
    }

    pub fn unit(&self) -> Unit {
        self.bucket.limit.unit
    }
}

impl Charges {
    pub fn new(
        asked: &Asked<'_>,
        tenant: &Rc<str>,
        holder: u64,
        settings: Option<&Settings>,
    ) -> Self {
        let route = asked.route;
        let is_known = |plan: &&str| {
            route
                .limits
                .iter()
                .any(|limit| limit.of_plan(plan).is_some())
        };
        let plan = match route.plan.as_ref().map(|source| asked.value(source)) {
            Some(Value::Text(name)) => str::from_utf8(&name).ok().filter(is_known).map(Rc::from),
            _ => None,
        };
        let mut charges = Self {
            holder,
            plan,
            ..Self::none(tenant)
        };
        BucketRef::each(asked, tenant).for_each(|bucket| charges.add(bucket, settings));
        charges
    }

    pub fn none(tenant: &Rc<str>) -> Self {
        Self {
            tenant: tenant.clone(),
            holder: 0,
            plan: None,
            lines: Vec::new(),
            budgets: Vec::new(),
            queues: Vec::new(),
            unlimited: Vec::new(),
        }
    }

    fn add(&mut self, bucket: BucketRef, settings: Option<&Settings>) {
        let (limit, plan) = (&bucket.limit, self.plan.as_deref());
        let quota = match settings {
            Some(settings) => settings.quota(limit, &self.tenant, plan),
            None => limit.quota(&self.tenant, plan),
        };
        let (is_budget, mut bucket) = (limit.each.is_some(), bucket);
        bucket.quota = quota.unwrap_or(bucket.quota);
        match quota {
            None => self.unlimited.push(bucket),
            Some(_) if is_budget => self.budgets.push(bucket),
            Some(_) if bucket.limit.queue.is_some() => {
                self.queues.push(bucket);
                self.queues.sort_by(|one, other| {
                    (one.limit.all_tenants, one.name())
                        .cmp(&(other.limit.all_tenants, other.name()))
                });
            }
            Some(_) => self.lines.push(Line::new(bucket, None)),
        }
    }

    /// Takes up the tenant's latest settings. Nothing may be due or paid yet.
    pub fn apply(&mut self, settings: Option<&Settings>) {
        let Self {
            lines,
            budgets,
            queues,
            unlimited,
            ..
        } = self;
        let mut all = Vec::from_iter(
            lines
                .drain(..)
                .map(|line| line.bucket)
                .chain(budgets.drain(..))
                .chain(queues.drain(..))
                .chain(unlimited.drain(..)),
        );
        all.sort_by_key(|bucket| bucket.index);
        all.into_iter()
            .for_each(|bucket| self.add(bucket, settings));
    }

    /// The same buckets and levels, with nothing due or paid. A `holder` of 0 is for a copy that takes nothing.
    pub fn afresh(&self, holder: u64) -> Self {
        let lines = (self.lines.iter()).map(|line| Line::new(line.bucket.clone(), line.level));
        Self {
            tenant: self.tenant.clone(),
            holder,
            plan: self.plan.clone(),
            lines: lines.collect(),
            budgets: self.budgets.clone(),
            queues: self.queues.clone(),
            unlimited: self.unlimited.clone(),
        }
    }

    /// Leaves none behind.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::none(&self.tenant))
    }

    pub fn holder(&self) -> u64 {
        self.holder
    }

    pub fn plan(&self) -> Option<&Rc<str>> {
        self.plan.as_ref()
    }

    pub fn queues(&self) -> &[BucketRef] {
        &self.queues
    }

    pub fn budgets(&self) -> &[BucketRef] {
        &self.budgets
    }

    pub fn are_due(&self) -> bool {
        self.lines.iter().any(|line| line.due.is_some())
    }

    /// Adds what a backend call takes.
    pub fn reserve(&mut self, forecast: Forecast, purpose: Purpose) {
        for line in &mut self.lines {
            match line.unit() {
                Unit::Requests | Unit::Spend => {}
                Unit::LlmTokens if purpose == Purpose::Free => {}
                Unit::LlmTokens => line.due = Some(forecast.reservation(line.bucket.quota.burst)),
                Unit::Concurrent => line.due = Some(1),
            }
        }
    }

    /// The most that any bucket of LLM tokens has given up.
    pub fn reserved_tokens(&self) -> Option<u64> {
        self.of(Unit::LlmTokens)
            .filter_map(|line| line.paid)
            .map(Paid::cost)
            .max()
    }

    /// Whether a bucket of LLM tokens was last seen with too few for such a call.
    pub fn are_short_of(&self, forecast: Forecast) -> bool {
        self.of(Unit::LlmTokens).any(|line| {
            let reservation = forecast.reservation(line.bucket.quota.burst);
            line.level.is_some_and(|level| level < reservation as f64)
        })
    }

    pub fn standings(&self) -> impl Iterator<Item = Standing<'_>> + Clone {
        self.lines.iter().filter_map(|line| {
            Some(Standing {
                name: &line.bucket.limit.name,
                unit: line.unit(),
                quota: line.bucket.quota,
                tokens: line.level?,
            })
        })
    }

    pub fn slot_renewal(&self) -> Option<Renew> {
        let held = (self.of(Unit::Concurrent))
            .filter(|line| matches!(line.paid, Some(Paid::Redis { .. })));
        let slots = Vec::from_iter(held.map(|line| line.bucket.in_redis()));
        (!slots.is_empty()).then(|| Renew {
            token: self.holder,
            tenant: self.tenant.to_string(),
            slots,
            ..Renew::default()
        })
    }

    /// Each line that is due, and its cost. It is then due no more.
    pub(super) fn take_due(&mut self) -> impl Iterator<Item = (u64, &mut Line)> {
        (self.lines.iter_mut()).filter_map(|line| Some((line.due.take()?, line)))
    }

    fn of(&self, unit: Unit) -> impl Iterator<Item = &Line> {
        self.lines.iter().filter(move |line| line.unit() == unit)
    }
}
