//! Pays a request's charges: from an allowance, from Redis, or in an outage from this worker's share.

mod bucket;
mod charges;
mod gauge;
mod shortage;

use std::time::Duration;

use ragweir_protocol::{Charge, CommandResult, Correction, Corrections, Take, Taken};

pub use self::bucket::BucketRef;
pub use self::charges::Charges;
use self::charges::{Line, Paid};
use self::gauge::Gauge;
use self::shortage::Shortage;
use super::response::Response;
use crate::collections::{Cache, Seed};
use crate::policy::{OutageMode, Unit};
use crate::time::Time;

/// A forgotten gauge costs one take.
const MOST_GAUGES: usize = 32_768;

/// Keeps a backend's absurd count exact in Redis's doubles.
pub const MOST_USED: u64 = 1 << 40;

/// Nobody knows when a slot will be free.
const SLOT_WAIT: Duration = Duration::from_secs(1);

pub struct Limits {
    gauges: Cache<Box<[u8]>, Gauge>,
    siblings: u32,
}

pub struct OverLimit {
    /// Among the route's limits. Of several, the one that takes longest to allow the request.
    pub index: usize,
    pub wait: Duration,
}

/// How a request ended, as far as its buckets care.
#[derive(Clone, Copy)]
pub enum Closing {
    /// A refused request is charged nothing.
    Refused,
    /// The LLM tokens that it used, and how many of them the provider read from its own cache.
    Used { tokens: u64, cached: u64 },
    /// It keeps its reservation, or is charged this many if that is more.
    AtLeast(u64),
}

impl Limits {
    pub fn new(seed: Seed) -> Self {
        Self {
            gauges: seed.cache(MOST_GAUGES),
            siblings: 1,
        }
    }

    pub fn set_siblings(&mut self, workers: u32) {
        self.siblings = workers;
    }

    fn with_gauge<T>(&mut self, bucket: &BucketRef, act: impl FnOnce(&mut Gauge) -> T) -> T {
        if let Some(mut gauge) = self.gauges.get_mut(bucket.name()) {
            return act(&mut gauge);
        }
        let mut gauge = Gauge::default();
        let result = act(&mut gauge);
        self.gauges.insert(bucket.name().into(), gauge);
        result
    }

    /// Charges the request itself, to allowances where there are any. The rest becomes due.
    pub fn arrive(&mut self, charges: &mut Charges, now: Time) {
        for line in &mut charges.lines {
            self.with_gauge(&line.bucket, |gauge| match line.bucket.limit.unit {
                Unit::Requests if gauge.spend_allowance(now) => {
                    line.paid = Some(Paid::Allowance { at: now });
                    line.level = gauge.recent_level(now);
                }
                Unit::Requests => line.due = Some(1),
                Unit::LlmTokens => {
                    line.level = gauge.recent_level(now);
                    line.due = line.level.is_none().then_some(0);
                }
                Unit::Concurrent | Unit::Spend => {}
            });
        }
    }

    /// What Redis would say, if a bucket of requests is known to be empty. [`Self::close`] follows.
    pub fn known_refusal(&mut self, charges: &mut Charges, now: Time) -> Option<OverLimit> {
        let refusal = |line: &Line| {
            let (bucket, quota) = (&line.bucket, line.bucket.quota);
            line.due.filter(|_| line.unit() == Unit::Requests)?;
            let missing = (self.gauges.get_mut(bucket.name())?).known_shortage(quota, now)?;
            Some(over_limit(bucket, missing, quota.per_second()))
        };
        let over = (charges.lines.iter().filter_map(refusal)).max_by_key(|over| over.wait)?;
        for (_, line) in charges.take_due() {
            let gauge = self.gauges.get(line.bucket.name());
            let level = gauge.and_then(|gauge| gauge.highest_level(line.bucket.quota, now));
            // Whatever the bucket that refuses still has is for requests that have gone ahead.
            line.level = match line.bucket.index == over.index {
                true => level.map(f64::fract),
                false => level,
            };
        }
        Some(over)
    }

    /// The command for all that is due. Its response goes to [`Self::pay`].
    pub fn take(&mut self, charges: &Charges, now: Time) -> Take {
        let charge = |line: &Line| {
            Some(Charge {
                cost: line.due?,
                bucket: line.bucket.in_redis(),
                ahead: match line.unit() {
                    Unit::Requests => self.with_gauge(&line.bucket, |gauge| {
                        if let Some(shortage) = &mut gauge.shortage {
                            shortage.note_take();
                        }
                        gauge.draw_ahead(line.bucket.quota, now)
                    }),
                    Unit::LlmTokens | Unit::Spend | Unit::Concurrent => 0,
                },
            })
        };
        Take {
            tenant: charges.tenant.to_string(),
            holder: charges.holder,
            charges: charges.lines.iter().filter_map(charge).collect(),
        }
    }

    /// Nothing is due afterwards. After a refusal, [`Self::close`] refunds.
    pub fn pay(
        &mut self,
        charges: &mut Charges,
        response: &Response,
        mode: OutageMode,
        now: Time,
    ) -> Result<(), OverLimit> {
        let refusals = match (&response.result, mode) {
            (Some(CommandResult::Taken(taken)), _) => {
                self.pay_in_redis(charges, taken, response.sent)
            }
            (_, OutageMode::Allow) => Vec::new(),
            // Under `deny` too, for the local answers that `serve_without_purges` allows.
            (_, OutageMode::Local | OutageMode::Deny) => self.pay_from_share(charges, now),
        };
        charges.take_due().for_each(drop);
        (refusals.into_iter().max_by_key(|over| over.wait)).map_or(Ok(()), Err)
    }

    fn pay_in_redis(&mut self, charges: &mut Charges, taken: &Taken, sent: Time) -> Vec<OverLimit> {
        let (admitted, mut refusals) = (taken.admitted(), Vec::new());
        for ((cost, line), &level) in charges.take_due().zip(&taken.levels) {
            let spent = if admitted { cost } else { 0 };
            self.with_gauge(&line.bucket, |gauge| {
                gauge.learn(level, spent, sent);
                match line.unit() {
                    Unit::Concurrent => gauge.slots_held += spent,
                    Unit::Requests if level.short => {
                        gauge.shortage = Some(Box::new(Shortage::new(line.bucket.quota, sent)))
                    }
                    Unit::Requests | Unit::LlmTokens | Unit::Spend => {}
                }
            });
            line.level = Some(level.tokens + level.drawn_ahead as f64);
            if spent > 0 {
                line.paid = Some(Paid::Redis {
                    cost,
                    stamp: level.stamp,
                });
            }
            if level.short {
                let rate = line.bucket.quota.per_second();
                refusals.push(over_limit(&line.bucket, cost as f64 - level.tokens, rate));
            }
        }
        refusals
    }

    fn pay_from_share(&mut self, charges: &mut Charges, now: Time) -> Vec<OverLimit> {
        let (siblings, mut refusals) = (self.siblings, Vec::new());
        for (cost, line) in charges.take_due().filter(|(cost, _)| *cost > 0) {
            let quota = line.bucket.quota;
            self.with_gauge(&line.bucket, |gauge| {
                if line.bucket.limit.unit == Unit::Concurrent {
                    if gauge.slots_held >= (quota.burst / u64::from(siblings.max(1))).max(1) {
                        return refusals.push(over_limit(&line.bucket, 1.0, 0.0));
                    }
                    gauge.slots_held += 1;
                    line.paid = Some(Paid::Share { cost, stamp: 0 });
                    return;
                }
                let (state, bucket) = gauge.share(quota, cost, siblings, now);
                let (cost, rate) = (cost.min(bucket.burst), bucket.rate);
                let mut level = state.level(cost);
                if level.short {
                    refusals.push(over_limit(&line.bucket, cost as f64 - level.tokens, rate));
                } else {
                    level = state.take(&Charge {
                        bucket,
                        cost,
                        ahead: 0,
                    });
                    line.paid = Some(Paid::Share {
                        cost,
                        stamp: level.stamp,
                    });
                }
                line.level = Some(level.tokens);
            });
        }
        refusals
    }

    /// Frees the slots and corrects the charges. A second call finds nothing left to do.
    pub fn close(
        &mut self,
        charges: &mut Charges,
        closing: Closing,
        now: Time,
    ) -> Option<Corrections> {
        let (siblings, mut corrections) = (self.siblings, Vec::new());
        for line in &mut charges.lines {
            let (unit, Some(paid)) = (line.unit(), line.paid.take()) else {
                continue;
            };
            let used = match (closing, unit) {
                (Closing::Refused, _) | (_, Unit::Concurrent) => 0,
                (_, Unit::Requests | Unit::Spend) => continue,
                (Closing::Used { tokens, cached }, Unit::LlmTokens) => {
                    line.bucket.limit.weigh(tokens, cached)
                }
                (Closing::AtLeast(tokens), Unit::LlmTokens) => tokens.max(paid.cost()),
            };
            let further = i64::try_from(used.min(MOST_USED))
                .unwrap_or(0)
                .saturating_sub_unsigned(paid.cost());
            self.with_gauge(&line.bucket, |gauge| {
                if unit == Unit::Concurrent {
                    gauge.slots_held = gauge.slots_held.saturating_sub(1);
                }
                // The refund may be all that the next request needs.
                gauge.shortage = None;
                match paid {
                    Paid::Allowance { at } => gauge.restore_allowance(at),
                    Paid::Redis { .. } if further == 0 => {}
                    Paid::Redis { stamp, .. } => corrections.push(Correction {
                        bucket: line.bucket.in_redis(),
                        further,
                        stamp,
                    }),
                    Paid::Share { .. } if unit == Unit::Concurrent => {}
                    Paid::Share { cost, stamp } => {
                        let (state, bucket) = gauge.share(line.bucket.quota, cost, siblings, now);
                        state.correct(&bucket, further, stamp);
                    }
                }
            });
            line.level = line.level.map(|level| level - further as f64);
        }
        (!corrections.is_empty()).then(|| Corrections {
            tenant: charges.tenant.to_string(),
            corrections,
            holder: charges.holder,
        })
    }
}

fn over_limit(bucket: &BucketRef, missing: f64, rate: f64) -> OverLimit {
    let wait = Duration::try_from_secs_f64(missing / rate).unwrap_or(Duration::MAX);
    OverLimit {
        index: bucket.index,
        wait: if rate > 0.0 { wait } else { SLOT_WAIT },
    }
}
