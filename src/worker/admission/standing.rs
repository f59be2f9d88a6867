//! Refuses a call that must not be made, whatever its tenant has left.

use super::quote::Quote;
use super::step::{Gate, Step, Verdict};
use crate::denial::Denial;
use crate::outcome::{Overload, Refusal};
use crate::policy::{OutageMode, Purpose, Unit};
use crate::worker::event::Resolution;

pub struct Standing;

impl Step for Standing {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let (info, policy, settings) = (
            gate.order.info.clone(),
            &gate.services.policy,
            &gate.guards.settings,
        );
        // A request has been checked as it came. A refresh is made from one that came long ago.
        if gate.order.client().is_none() {
            gate.order.charges.apply(settings.of(&info.tenant, policy));
            if gate.is_suspended() {
                return Verdict::Refuse(Resolution::Denied(Denial::Suspended));
            }
        }
        // A worker that has never reached the books would serve a suspended or spent tenant as any other.
        let needs_books = info.route.account.is_some() || !gate.order.charges.budgets().is_empty();
        if needs_books && !settings.were_ever_known() && info.route.outage.mode != OutageMode::Allow
        {
            return Verdict::Refuse(Resolution::Unavailable(Refusal::Outage));
        }
        let unread = gate.services.capacity.memory.unread.borrow();
        if gate.order.client().is_some() && unread.are_backed_up(&info.tenant, info.route.index) {
            return Verdict::Refuse(Resolution::Overloaded(Overload::UnreadReplies));
        }
        let may_cost = info.expected.purpose != Purpose::Free;
        match (may_cost && info.route.limits_by(Unit::Spend))
            .then(|| Quote::in_money(&info, &policy.prices))
        {
            Some(Err(unpriced)) => Verdict::Refuse(Resolution::Denied(unpriced)),
            Some(Ok(_)) | None => Verdict::Pass,
        }
    }
}
