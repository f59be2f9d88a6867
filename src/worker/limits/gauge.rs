//! What a worker knows of one bucket, and what it may admit without asking.

use ragweir_protocol::bucket::{self, faded};
use ragweir_protocol::{Bucket, Level, WINDOW};

use super::shortage::Shortage;
use crate::policy::Quota;
use crate::time::Time;
use crate::worker::recent_count::RecentCount;

/// With fewer requests than this in a window, an allowance would mostly expire unused.
const BUSY: u64 = 4;

/// An allowance is at most this part of the burst.
const PARTS_OF_BURST: u64 = 20;

/// In an outage, an even split counts for as much as this many requests of evidence.
const EVEN_SPLIT_WEIGHT: f64 = 4.0;

#[derive(Default)]
pub struct Gauge {
    level: Level,
    /// When the take that reported `level` was sent.
    read_at: Time,
    /// This worker's part of `level.recent`.
    own_use: f64,
    demand: RecentCount,
    allowance: u64,
    allowance_until: Time,
    drawing_until: Time,
    pub slots_held: u64,
    pub shortage: Option<Box<Shortage>>,
    outage: Option<Outage>,
}

/// The bucket that stands in while Redis is out of reach.
struct Outage {
    state: bucket::State,
    own_use: f64,
    fleet_use: f64,
}

impl Gauge {
    /// The level, if it was read recently enough to show to a client.
    pub fn recent_level(&self, now: Time) -> Option<f64> {
        let unspent = if now < self.allowance_until {
            self.allowance
        } else {
            0
        };
        (now < self.read_at + WINDOW).then_some(self.level.tokens + unspent as f64)
    }

    /// The most that the bucket can have refilled to, if it has ever been read.
    pub fn highest_level(&self, quota: Quota, now: Time) -> Option<f64> {
        let refill = now.since(self.read_at).as_secs_f64() * quota.per_second();
        (self.read_at > Time::LONG_AGO)
            .then(|| (self.level.tokens + refill).min(quota.burst as f64))
    }

    /// By how many tokens the bucket is known to be short of one more request.
    pub fn known_shortage(&mut self, quota: Quota, now: Time) -> Option<f64> {
        self.shortage.as_ref()?;
        let most = self.highest_level(quota, now)?;
        (self.shortage.as_mut()?).missing(quota, most, self.read_at, now)
    }

    pub fn spend_allowance(&mut self, now: Time) -> bool {
        self.demand.add(now, WINDOW);
        let allowed = self.allowance > 0 && now < self.allowance_until;
        self.allowance -= u64::from(allowed);
        allowed
    }

    /// For a request that was refused after all. `spent` is when it was let through.
    pub fn restore_allowance(&mut self, spent: Time) {
        self.allowance += u64::from(self.allowance_until <= spent + WINDOW);
    }

    /// How much to draw ahead with the next take. Only one take at a time does.
    pub fn draw_ahead(&mut self, quota: Quota, now: Time) -> u64 {
        let demand = self.demand.count(now, WINDOW);
        if demand < BUSY || now < self.drawing_until {
            return 0;
        }
        self.drawing_until = now + WINDOW;
        let refill = (quota.per_second() * WINDOW.as_secs_f64()) as u64;
        demand.min(refill).min(quota.burst / PARTS_OF_BURST)
    }

    pub fn learn(&mut self, level: Level, spent: u64, sent: Time) {
        if level.drawn_ahead > 0 {
            (self.allowance, self.allowance_until) = (level.drawn_ahead, sent + WINDOW);
            self.drawing_until = Time::LONG_AGO;
        }
        let spent = spent.saturating_add(level.drawn_ahead) as f64;
        self.own_use = faded(self.own_use, sent.since(self.read_at).as_secs_f64()) + spent;
        if sent >= self.read_at {
            (self.level, self.read_at) = (level, sent);
        }
        if let Some(shortage) = &mut self.shortage {
            shortage.note_level();
        }
        self.outage = None;
    }

    /// This worker's share of the bucket, refilled to `now`. `cost` is what one request takes.
    pub fn share(
        &mut self,
        quota: Quota,
        cost: u64,
        siblings: u32,
        now: Time,
    ) -> (&mut bucket::State, Bucket) {
        let idle = now.since(self.read_at).as_secs_f64();
        let (own_use, fleet_use) = match &self.outage {
            Some(outage) => (outage.own_use, outage.fleet_use),
            None => (faded(self.own_use, idle), faded(self.level.recent, idle)),
        };
        let weight = EVEN_SPLIT_WEIGHT * cost.max(1) as f64;
        let share =
            ((own_use + weight / f64::from(siblings.max(1))) / (fleet_use + weight)).min(1.0);
        let bucket = Bucket {
            burst: ((quota.burst as f64 * share) as u64).max(1),
            rate: quota.per_second() * share,
            ..Bucket::default()
        };
        let fullness = (self.level.tokens + idle * quota.per_second()) / quota.burst as f64;
        let outage = self.outage.get_or_insert_with(|| Outage {
            state: bucket::State::new(fullness.min(1.0) * bucket.burst as f64, now.micros()),
            own_use,
            fleet_use,
        });
        outage.state.refill(&bucket, now.micros());
        (&mut outage.state, bucket)
    }
}
