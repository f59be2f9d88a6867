//! Decides whether a call may be made, and gives back what it was granted when it is over.
//!
//! A call passes the [`steps`] in order. Each may let it pass, make it wait or refuse it, and keeps what it
//! has granted until the call's [`Permit`] is closed. A request that the cache answers makes no call.
//!
//! A new step is a file here and a line in [`steps`]. If it has an error of its own, add that to `Denial`.

mod buckets;
mod budgets;
mod objects;
mod outage;
mod queues;
mod quote;
mod replies;
mod standing;
mod step;

pub use self::step::{Close, Used, Verdict};
use self::step::{Gate, News, Pending, Step};
use super::event::{AdmissionEvent, Order, Resolution};
use super::guards::Facilities;
use crate::outcome::Overload;

/// What costs least to refuse comes first, and no slot is held while something else is waited for.
fn steps() -> Vec<Box<dyn Step>> {
    vec![
        Box::new(standing::Standing),
        Box::new(objects::ObjectCheck::default()),
        Box::new(budgets::BudgetHold::of_tenant()),
        Box::new(budgets::BudgetHold::of_all_tenants()),
        Box::new(buckets::Reservation),
        Box::new(queues::Queueing::default()),
        Box::new(replies::RoomForReply::default()),
        Box::new(outage::OutageCap::default()),
    ]
}

/// All that one call has been granted so far. Nothing else gives back a hold, tokens or a slot.
pub struct Permit {
    /// Empty once it is closed.
    steps: Vec<Box<dyn Step>>,
    /// How many of them have let the call pass.
    passed: usize,
    pending: Option<Pending>,
    /// It is closed like this as soon as the bridge has said what its last command took.
    closing: Option<Close>,
}

impl Permit {
    pub fn new() -> Self {
        Self {
            steps: steps(),
            passed: 0,
            pending: None,
            closing: None,
        }
    }

    /// Goes through the remaining steps as far as it can now. `Pass` means that the call may be sent.
    pub fn advance(&mut self, order: &mut Order, with: &mut Facilities<'_>) -> Verdict {
        let gate = &mut Gate::new(order, &mut self.pending, with);
        while let Some(step) = self.steps.get_mut(self.passed) {
            match step.begin(gate) {
                Verdict::Pass => self.passed += 1,
                verdict => return verdict,
            }
        }
        Verdict::Pass
    }

    /// Tells the step that is waiting, and goes on if that then lets the call pass.
    pub fn hear(
        &mut self,
        event: AdmissionEvent,
        order: &mut Order,
        with: &mut Facilities<'_>,
    ) -> Verdict {
        let news = match event {
            AdmissionEvent::Reply(command, completion) => {
                let Some(pending) = self.pending.take_if(|pending| pending.command == command)
                else {
                    return Verdict::Wait;
                };
                pending.news(completion, order)
            }
            AdmissionEvent::Ruling(ruling) => Some(News::Ruling(ruling)),
            AdmissionEvent::PauseEnded => Some(News::PauseEnded),
        };
        let verdict = match (news, self.steps.get_mut(self.passed)) {
            (Some(news), Some(step)) => {
                step.hear(news, &mut Gate::new(order, &mut self.pending, with))
            }
            (None, _) => Verdict::Refuse(Resolution::Overloaded(Overload::Commands)),
            (_, None) => Verdict::Wait,
        };
        match (self.closing, verdict) {
            (Some(close), _) => {
                self.close(close, order, with);
                Verdict::Wait
            }
            (None, Verdict::Pass) => {
                (self.passed, self.pending) = (self.passed + 1, None);
                self.advance(order, with)
            }
            (None, verdict) => verdict,
        }
    }

    /// Keeps what has been granted from lapsing. Call it once a second.
    pub fn renew(&mut self, order: &mut Order, with: &mut Facilities<'_>) {
        let gate = &mut Gate::new(order, &mut self.pending, with);
        self.steps.iter_mut().for_each(|step| step.renew(gate));
    }

    /// Gives back all that was granted and not used. Only the first call counts. While a command that
    /// may grant something is unanswered, [`Self::hear`] does this when its reply comes.
    pub fn close(&mut self, close: Close, order: &mut Order, with: &mut Facilities<'_>) {
        let close = *self.closing.get_or_insert(close);
        if self.pending.is_none_or(|pending| !pending.must_be_awaited) {
            let gate = &mut Gate::new(order, &mut self.pending, with);
            self.steps
                .drain(..)
                .for_each(|mut step| step.close(close, gate));
        }
    }

    pub fn is_closed(&self) -> bool {
        self.steps.is_empty()
    }
}
