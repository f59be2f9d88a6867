//! Asks the books whose the objects are that a call names, and where. The call is refused unless all are its
//! tenant's, and is pinned to the backend that made them.
//!
//! - An id counts by its member's name, at any depth and in any letter case. Otherwise a new kind of content,
//!   or a lenient server, hides one.
//! - The first record of an id stands, and an id that the request named is not recorded. Otherwise an answer
//!   that repeats an id gives it away.
//! - An unknown id is asked for again for 0.8 s. Otherwise a client that is quicker than its settlement gets a
//!   404.
//! - A path of a known collection that no rule knows is refused. Otherwise a provider's new list shows every
//!   tenant's objects.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{CheckObjects, Command, CommandResult, Ownership, ShortDigest};

use super::step::{Gate, News, Step, Verdict};
use crate::api_call::Makes;
use crate::denial::Denial;
use crate::objects::ObjectUse;
use crate::outcome::Refusal;
use crate::policy::{Backend, Lineup};
use crate::worker::event::Resolution;

/// A client may use an id at once, on any gateway, while its record is still on the way to Redis. So an
/// unknown one is asked for again after each of these.
const PAUSES_MS: [u64; 4] = [20, 80, 200, 500];
/// Where nothing is guarded, an id that was made elsewhere is usual, and must not wait as long.
const UNGUARDED_PAUSES: usize = 2;

#[derive(Default)]
pub struct ObjectCheck {
    pauses: usize,
}

impl Step for ObjectCheck {
    fn begin(&mut self, gate: &mut Gate<'_>) -> Verdict {
        let info = &gate.order.info;
        let has_several = info
            .route
            .lineup
            .as_ref()
            .is_some_and(|lineup| lineup.has_several());
        // A refresh sends again what has passed already.
        let Some(used) = info
            .objects
            .as_ref()
            .filter(|_| has_several || gate.order.client().is_some())
        else {
            return Verdict::Pass;
        };
        let needs_room = used.makes == Makes::Lasting && gate.guards.may_be_full(&info.tenant);
        if !(used.names_any() || needs_room || (has_several && used.belongs_at_home)) {
            return self.pin(&Ownership::default(), gate);
        }
        let joined =
            |ids: &BTreeMap<ShortDigest, _>| Bytes::from_iter(ids.keys().flatten().copied());
        gate.ask(Command::CheckObjects(CheckObjects {
            tenant: info.tenant.to_string(),
            references: joined(&used.references),
            labels: joined(&used.labels),
            is_unguarded: !info.route.guards_objects(),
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
            (true, _) => return self.pin(ownership, gate),
            _ if !info.route.guards_objects() && self.pauses == UNGUARDED_PAUSES => {
                return self.pin(ownership, gate);
            }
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

    fn pin(&self, ownership: &Ownership, gate: &mut Gate<'_>) -> Verdict {
        let info = &gate.order.info;
        let known = info.objects.as_ref().zip(info.route.lineup.as_deref());
        match known.map_or(Ok(None), |(used, lineup)| {
            backend_for(used, ownership, lineup)
        }) {
            Ok(backend) => gate.order.pinned_to = backend.cloned(),
            Err(denial) => return Verdict::Refuse(Resolution::Denied(denial)),
        }
        Verdict::Pass
    }
}

/// `None` if any will do. The first backend has the operator's own objects, and whatever has no record.
fn backend_for<'a>(
    used: &ObjectUse,
    ownership: &Ownership,
    lineup: &'a Lineup,
) -> Result<Option<&'a Rc<Backend>>, Denial> {
    let mut makers = ownership.made_at.iter().map(|name| lineup.find(name));
    if let Some(maker) = makers.next() {
        let is_reachable = maker.is_some() && makers.all(|other| other == maker);
        return is_reachable.then_some(maker).ok_or(Denial::ObjectsApart);
    }
    let first = lineup.backends.first();
    Ok(match used.belongs_at_home {
        _ if used.names_shared || !ownership.unknown.is_empty() => first,
        true => ownership
            .homes
            .iter()
            .find_map(|name| lineup.find(name))
            .or(first),
        false => None,
    })
}
