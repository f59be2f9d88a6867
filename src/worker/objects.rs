//! Keeps each object at the provider to the tenant that made it: asks the books whose the objects are that
//! a call names, and records those that it makes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use ragweir_protocol::{
    CheckObjects, CommandResult, Life, ObjectChange, ShortDigest, object_digest,
};

use super::event::CallId;
use crate::answer::Watcher;
use crate::api_call::Makes;
use crate::denial::Denial;
use crate::objects::ObjectUse;
use crate::time::Time;

/// A client may use an id at once, on any gateway, while its record is still on the way to Redis. So an
/// unknown one is asked for again after each of these.
const PAUSES_MS: [u64; 4] = [20, 80, 200, 500];

#[derive(Default)]
pub struct ObjectGuard {
    /// The calls that are to ask again, by when.
    paused: BTreeSet<(Time, CallId)>,
    /// Tenants that were last seen with as many lasting objects as they may have.
    full: BTreeSet<Rc<str>>,
}

/// One call's way past the guard.
#[derive(Default)]
pub struct ObjectCheck {
    pauses: usize,
}

pub enum Verdict {
    Pass,
    /// The call is told when to ask again.
    Wait,
    Deny(Denial),
    /// Nobody can say whose the objects are.
    Outage,
}

impl ObjectGuard {
    /// What to ask the books. `None` if the call may go on without.
    pub fn question(&self, tenant: &str, used: &ObjectUse) -> Option<CheckObjects> {
        let joined =
            |ids: &BTreeMap<ShortDigest, _>| Bytes::from_iter(ids.keys().flatten().copied());
        let needs_room = used.makes == Makes::Lasting && self.full.contains(tenant);
        (used.names_any() || needs_room).then(|| CheckObjects {
            tenant: tenant.to_owned(),
            references: joined(&used.references),
            labels: joined(&used.labels),
        })
    }

    pub fn judge(
        &mut self,
        (call, check): (CallId, &mut ObjectCheck),
        tenant: &Rc<str>,
        used: &ObjectUse,
        result: Option<&CommandResult>,
        now: Time,
    ) -> Verdict {
        self.hear(tenant, result);
        let Some(CommandResult::Ownership(ownership)) = result else {
            return Verdict::Outage;
        };
        let not_found = |digest: &[u8]| {
            let id = used.references.get(digest).or(used.labels.get(digest));
            Verdict::Deny(Denial::ObjectNotFound(id.cloned().unwrap_or_default()))
        };
        if !ownership.foreign.is_empty() {
            return not_found(&ownership.foreign);
        }
        match (ownership.unknown.is_empty(), PAUSES_MS.get(check.pauses)) {
            (true, _) if ownership.is_full && used.makes == Makes::Lasting => {
                Verdict::Deny(Denial::TooManyObjects)
            }
            (true, _) => Verdict::Pass,
            (false, None) => not_found(&ownership.unknown),
            (false, Some(&pause)) => {
                check.pauses += 1;
                self.paused
                    .insert((now + Duration::from_millis(pause), call));
                Verdict::Wait
            }
        }
    }

    /// Of any command that may say how full a tenant's records are.
    pub fn hear(&mut self, tenant: &Rc<str>, result: Option<&CommandResult>) {
        match result {
            Some(CommandResult::Ownership(ownership)) if ownership.is_full => {
                _ = self.full.insert(tenant.clone())
            }
            Some(CommandResult::Ownership(_)) => _ = self.full.remove(tenant),
            _ => {}
        }
    }

    /// A call whose pause is over.
    pub fn next_due(&mut self, now: Time) -> Option<CallId> {
        self.paused.first().filter(|(due, _)| *due <= now)?;
        self.paused.pop_first().map(|(_, call)| call)
    }
}

/// What a response has shown since the last call, for the books.
pub fn changes(used: &ObjectUse, watcher: &mut Watcher) -> Vec<ObjectChange> {
    if !watcher.is_success() {
        return Vec::new();
    }
    let made = watcher
        .take_made()
        .into_iter()
        .map(|(id, life)| (object_digest(id.as_bytes()), life));
    let deleted = used.deletes.filter(|_| watcher.is_unbroken());
    let change = |(digest, life): (ShortDigest, Life)| ObjectChange {
        digest: Bytes::copy_from_slice(&digest),
        life: life.into(),
    };
    (made.filter(|(digest, _)| !used.names(digest)))
        .chain(deleted.map(|digest| (digest, Life::Deleted)))
        .map(change)
        .collect()
}
