//! Takes a call's tokens and slots from its buckets, and corrects them to what it has used.

use ragweir_protocol::Command;

use super::step::{Close, Gate, News, Step, Used, Verdict};
use crate::worker::event::Resolution;
use crate::worker::limits::Closing;

/// What has been taken is noted in the order's `charges`, beside what its request has paid.
pub struct Reservation;

impl Step for Reservation {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let (charges, info) = (&mut gate.order.charges, &gate.order.info);
        charges.reserve(info.forecast(), info.expected.purpose);
        if !charges.are_due() {
            return Verdict::Pass;
        }
        let take = gate.guards.limits.take(charges, gate.services.now);
        gate.ask(Command::Take(take))
    }

    fn hear(&mut self, news: News, gate: &mut Gate<'_>) -> Verdict {
        let News::Reply(response) = news else {
            return Verdict::Wait;
        };
        let (charges, mode) = (&mut gate.order.charges, gate.order.info.route.outage.mode);
        match gate
            .guards
            .limits
            .pay(charges, &response, mode, gate.services.now)
        {
            Ok(()) => Verdict::Pass,
            Err(over) => gate.refuse_over(Resolution::OverLimit(over)),
        }
    }

    fn renew(&mut self, gate: &mut Gate<'_>) {
        if let Some(renewal) = gate.order.charges.slot_renewal() {
            gate.services.link.tell(Command::Renew(renewal));
        }
    }

    fn close(&mut self, close: Close, gate: &mut Gate<'_>) {
        let closing = match close {
            Close::Refused => Closing::Refused,
            Close::Unmade => Closing::Used {
                tokens: 0,
                cached: 0,
            },
            Close::Made(used) if used.is_unknown => {
                Closing::AtLeast(gate.order.info.latest_forecast().prompt)
            }
            Close::Made(Used { tokens, cached, .. }) => Closing::Used { tokens, cached },
        };
        gate.guards
            .close_charges(&mut gate.order.charges, closing, gate.services);
    }
}
