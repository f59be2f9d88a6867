//! Applies the route's `outage` to a call that is about to be sent, and counts the calls that are open for it.

use super::step::{Close, Gate, Step, Verdict};

#[derive(Default)]
pub struct OutageCap {
    is_counted: bool,
}

impl Step for OutageCap {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        if let Some(refusal) = gate.outage_refusal() {
            return Verdict::Refuse(refusal);
        }
        gate.services.capacity.call_opened(&gate.order.info.route);
        self.is_counted = true;
        Verdict::Pass
    }

    fn close(&mut self, _: Close, gate: &mut Gate<'_>) {
        if self.is_counted {
            gate.services.capacity.call_closed(&gate.order.info.route);
        }
    }
}
