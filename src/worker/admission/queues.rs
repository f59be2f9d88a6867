//! Has a call wait for a slot in each of its queues, one after the other.
//!
//! Its answer may be stored while it waits. So it looks into the cache when there is news, and once more
//! before it takes its slot or its refusal.

use ragweir_protocol::{LARGE_ANSWER, millis};

use super::step::{Close, Gate, News, Step, Verdict};
use crate::denial::Denial;
use crate::metrics::Metric;
use crate::outcome::{Outcome, Overload, Refusal, Tier};
use crate::policy::Purpose;
use crate::pool::Loan;
use crate::time::Time;
use crate::worker::event::{Reach, Resolution};
use crate::worker::fill::{self, Peeked};
use crate::worker::info::RequestInfo;
use crate::worker::queue::{Place, Ruling};
use crate::worker::response::Response;

#[derive(Default)]
pub struct Queueing {
    /// How many of its queues have granted it a slot.
    granted: usize,
    /// When it entered the next, while it waits there.
    entered: Option<Time>,
    /// With which its last wait ended.
    refusal: Option<Refusal>,
    /// Among its tenant's waiting requests.
    room: Option<Loan>,
}

impl Step for Queueing {
    /// Enters the next queue.
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let (order, guards, services) = (&*gate.order, &mut *gate.guards, &mut *gate.services);
        let next = order.charges.queues().get(self.granted);
        let Some((bucket, queue)) = next.and_then(|bucket| Some((bucket, bucket.limit.queue?)))
        else {
            self.room = None;
            return Verdict::Pass;
        };
        let (info, forecast) = (&order.info, order.info.forecast());
        self.room = self
            .room
            .take()
            .or_else(|| services.capacity.waiters.lend(&info.tenant, 1));
        if self.room.is_none() {
            return Verdict::Refuse(Resolution::Overloaded(Overload::Waiters));
        }
        // Whoever has a stale answer at hand would only be refreshing it.
        let may_wait = order.client().is_some() && fill::servable_stale(order, services).is_none();
        // A maximum that is named by habit would keep its tenant to one slot at a time.
        let output = forecast.output.min(forecast.usual_output);
        let place = Place {
            tenant: info.tenant.clone(),
            priority: info.route.priority.into(),
            weight: bucket.quota.weight.map_or(1, u32::from).into(),
            tokens: cost_in_queue(forecast.prompt.saturating_add(output), info),
            arrived: info.started,
            deadline: Some(info.started + queue.wait())
                .filter(|end| may_wait && services.now < *end),
            most_waiting: queue.max(),
            outage: info.route.outage.mode,
        };
        guards.queues.enter(bucket, order.id, place, services.now);
        self.entered = Some(services.now);
        self.count(Metric::Waiting, 1, gate);
        Verdict::Wait
    }

    fn hear(&mut self, news: News, gate: &mut Gate<'_>) -> Verdict {
        match news {
            News::Ruling(ruling) => self.ruled(ruling, gate),
            News::Reply(response) => self.peeked(response, gate),
            News::PauseEnded => Verdict::Wait,
        }
    }

    fn renew(&mut self, gate: &mut Gate<'_>) {
        if self.entered.is_some() && fill::may_be_stored_by_now(gate.order, gate.services) {
            peek(LARGE_ANSWER as u32, gate);
        }
    }

    /// Frees its slots and gives up its place.
    fn close(&mut self, close: Close, gate: &mut Gate<'_>) {
        let used = match close {
            Close::Made(used) => cost_in_queue(used.tokens, &gate.order.info),
            Close::Refused | Close::Unmade => 0,
        };
        let entered = self.granted + usize::from(self.entered.is_some());
        self.end_wait(true, gate);
        let (order, guards, services) = (&*gate.order, &mut *gate.guards, &mut *gate.services);
        for (index, bucket) in order.charges.queues().iter().enumerate().take(entered) {
            guards.queues.leave(bucket, order.id, used, services.now);
            if index < self.granted {
                services
                    .report
                    .queue(&order.info.route, Metric::SlotsInUse(bucket.index), -1);
            }
        }
    }
}

impl Queueing {
    fn ruled(&mut self, ruling: Ruling, gate: &mut Gate<'_>) -> Verdict {
        let (has_waited, in_outage, refusal) = match ruling {
            Ruling::Granted {
                has_waited,
                in_outage,
            } => (has_waited, in_outage, None),
            Ruling::Refused(refusal) => (refusal == Refusal::QueueTimeout, false, Some(refusal)),
        };
        self.end_wait(has_waited, gate);
        self.refusal = refusal;
        gate.order.reach = if in_outage {
            Reach::Outage
        } else {
            Reach::Bridge
        };
        if refusal.is_none() {
            self.count(Metric::SlotsInUse, 1, gate);
            self.granted += 1;
        }
        let peeking = (has_waited && !in_outage).then(|| peek(LARGE_ANSWER as u32, gate));
        peeking.flatten().unwrap_or_else(|| self.go_on(gate))
    }

    fn peeked(&mut self, response: Response, gate: &mut Gate<'_>) -> Verdict {
        match fill::peeked(gate.order, response, gate.services) {
            Peeked::Fresh(answer) => {
                Verdict::Refuse(Resolution::Answer(answer, Outcome::Hit(Tier::Redis)))
            }
            Peeked::Large(size) => peek(size, gate).unwrap_or(Verdict::Wait),
            Peeked::Nothing if self.entered.is_some() => Verdict::Wait,
            Peeked::Nothing => self.go_on(gate),
        }
    }

    /// Its wait is over, and the cache has no answer.
    fn go_on(&mut self, gate: &mut Gate<'_>) -> Verdict {
        match self.refusal {
            Some(refusal) => Verdict::Refuse(Resolution::Unqueued(refusal, self.limit_index(gate))),
            None if gate.is_suspended() => Verdict::Refuse(Resolution::Denied(Denial::Suspended)),
            None => self.begin(gate),
        }
    }

    fn end_wait(&mut self, has_waited: bool, gate: &mut Gate<'_>) {
        let Some(entered) = self.entered.take() else {
            return;
        };
        let mut waited_ms = 0;
        if has_waited {
            let waited = gate.services.now.since(entered);
            *gate.order.time_in_queue.get_or_insert_default() += waited;
            waited_ms = millis(waited).try_into().unwrap_or(i64::MAX);
        }
        self.count(Metric::Waiting, -1, gate);
        self.count(Metric::WaitedMs, waited_ms, gate);
    }

    /// Among the route's limits, the one that it is waiting for.
    fn limit_index(&self, gate: &Gate<'_>) -> usize {
        gate.order
            .charges
            .queues()
            .get(self.granted)
            .map_or(0, |bucket| bucket.index)
    }

    fn count(&self, metric: fn(usize) -> Metric, step: i64, gate: &mut Gate<'_>) {
        let metric = metric(self.limit_index(gate));
        gate.services
            .report
            .queue(&gate.order.info.route, metric, step);
    }
}

/// `None` if the call's client would not take a stored answer.
fn peek(most_bytes: u32, gate: &mut Gate<'_>) -> Option<Verdict> {
    fill::peek(gate.order, most_bytes).map(|lookup| gate.look(lookup))
}

/// Where no tokens are counted, calls are. Nothing is free, or it could go first for ever.
fn cost_in_queue(tokens: u64, info: &RequestInfo) -> u64 {
    match info.route.counts_tokens() && info.expected.purpose != Purpose::Free {
        true => tokens.clamp(1, u32::MAX.into()),
        false => 1,
    }
}
