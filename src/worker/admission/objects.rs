//! Asks the books whose the objects are that a call names, and refuses it unless all are its tenant's.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{CheckObjects, Command, CommandResult, Ownership, ShortDigest};

use super::step::{Gate, News, Step, Verdict};
use crate::api_call::Makes;
use crate::denial::Denial;
use crate::outcome::Refusal;
use crate::worker::event::Resolution;

/// A client may use an id at once, on any gateway, while its record is still on the way to Redis. So an
/// unknown one is asked for again after each of these.
const PAUSES_MS: [u64; 4] = [20, 80, 200, 500];

#[derive(Default)]
pub struct ObjectCheck {
    pauses: usize,
}

impl Step for ObjectCheck {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let info = &gate.order.info;
        // A refresh sends again what has passed already.
        let Some(used) = info
            .objects
            .as_ref()
            .filter(|_| gate.order.client().is_some())
        else {
            return Verdict::Pass;
        };
        let needs_room = used.makes == Makes::Lasting && gate.guards.may_be_full(&info.tenant);
        if !used.names_any() && !needs_room {
            return Verdict::Pass;
        }
        let joined =
            |ids: &BTreeMap<ShortDigest, _>| Bytes::from_iter(ids.keys().flatten().copied());
        gate.ask(Command::CheckObjects(CheckObjects {
            tenant: info.tenant.to_string(),
            references: joined(&used.references),
            labels: joined(&used.labels),
        }))
    }

    fn hear(&mut self, news: News, gate: &mut Gate<'_>) -> Verdict {
        let News::Reply(response) = news else {
            return self.begin(gate);
        };
        match &response.result {
            Some(CommandResult::Ownership(ownership)) => self.judge(ownership, gate),
            _ => Verdict::Refuse(Resolution::Unavailable(Refusal::Outage)),
        }
    }
}

impl ObjectCheck {
    fn judge(&mut self, ownership: &Ownership, gate: &mut Gate<'_>) -> Verdict {
        let info = &gate.order.info;
        gate.guards.note_room(&info.tenant, ownership);
        let Some(used) = &info.objects else {
            return Verdict::Pass;
        };
        let not_found = |digest: &[u8]| {
            let id = used.references.get(digest).or(used.labels.get(digest));
            Denial::ObjectNotFound(id.cloned().unwrap_or_default())
        };
        let denial = match (ownership.unknown.is_empty(), PAUSES_MS.get(self.pauses)) {
            _ if !ownership.foreign.is_empty() => not_found(&ownership.foreign),
            (true, _) if ownership.is_full && used.makes == Makes::Lasting => {
                Denial::TooManyObjects
            }
            (true, _) => return Verdict::Pass,
            (false, None) => not_found(&ownership.unknown),
            (false, Some(&pause)) => {
                self.pauses += 1;
                gate.guards.pause(
                    gate.order.id,
                    gate.services.now + Duration::from_millis(pause),
                );
                return Verdict::Wait;
            }
        };
        Verdict::Refuse(Resolution::Denied(denial))
    }
}
