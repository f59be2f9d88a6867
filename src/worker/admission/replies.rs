//! Sets aside what Envoy may have to hold of a batch's reply, which a client can leave unread.

use super::step::{Close, Gate, Step, Verdict};
use crate::outcome::Overload;
use crate::pool::Loan;
use crate::worker::event::Resolution;

/// Envoy stops reading from the backend when it holds so much of one reply.
const ENVOYS_BUFFER: usize = 64 << 20;

#[derive(Default)]
pub struct RoomForReply(Option<Loan>);

impl Step for RoomForReply {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let Some(batch) = gate.order.batch.as_ref().filter(|batch| !batch.is_edited) else {
            return Verdict::Pass;
        };
        let pool = &gate.services.capacity.memory.coming_replies;
        self.0 = pool.lend(
            &gate.order.info.tenant,
            batch.reply_bytes.min(ENVOYS_BUFFER),
        );
        match self.0 {
            Some(_) => Verdict::Pass,
            None => Verdict::Refuse(Resolution::Overloaded(Overload::UnreadReplies)),
        }
    }

    fn close(&mut self, _: Close, _: &mut Gate<'_>) {
        self.0 = None;
    }
}
