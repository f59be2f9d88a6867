//! A worker's copy of the issued keys. It has all of them and keeps them current by itself, so no request waits
//! for one, and a wrong one costs no lookup.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{KEY_LAG, KeyNews, Position, ShortDigest};

use crate::time::Time;

const BETWEEN_QUESTIONS: Duration = Duration::from_millis(200);
/// The filter that asked may be gone by then.
const LONGEST_ANSWER: Duration = Duration::from_secs(2);

/// The copies in one VM, by their bridge's cluster. They outlast a reload.
#[derive(Clone, Default)]
pub struct KeyLists(Rc<RefCell<BTreeMap<String, Rc<RefCell<IssuedKeys>>>>>);

impl KeyLists {
    pub fn of(&self, cluster: &str) -> Rc<RefCell<IssuedKeys>> {
        self.0
            .borrow_mut()
            .entry(cluster.to_owned())
            .or_default()
            .clone()
    }
}

type Keys = BTreeMap<ShortDigest, Key>;

struct Key {
    tenant: Rc<str>,
    expires_ms: u64,
}

#[derive(Default)]
pub struct IssuedKeys {
    keys: Keys,
    /// A new epoch's, which take their place once all have come.
    coming: Option<Keys>,
    position: Position,
    /// When the last question was sent that left nothing more to learn.
    whole_at: Option<Time>,
    next_question: Option<Time>,
}

impl IssuedKeys {
    pub fn tenant_of(&self, digest: &ShortDigest, now_ms: u64) -> Option<Rc<str>> {
        let key = self
            .keys
            .get(digest)
            .filter(|key| now_ms < key.expires_ms)?;
        Some(key.tenant.clone())
    }

    pub fn were_ever_known(&self) -> bool {
        self.whole_at.is_some()
    }

    /// Whether every key that the admin API has returned is here.
    pub fn are_current(&self, now: Time) -> bool {
        self.whole_at.is_some_and(|at| now < at + KEY_LAG)
    }

    /// The position to ask from, if it is time.
    pub fn take_due(&mut self, now: Time) -> Option<Position> {
        self.next_question.is_none_or(|due| now >= due).then(|| {
            self.next_question = Some(now + LONGEST_ANSWER);
            self.position
        })
    }

    /// Without news, the keys stay as they were last known.
    pub fn learn(&mut self, since: Position, news: Option<KeyNews>, asked: Time) {
        self.next_question = Some(asked + BETWEEN_QUESTIONS);
        let Some(news) = news.filter(|_| since == self.position) else {
            return;
        };
        if news.position.epoch != since.epoch {
            self.coming = Some(Keys::new());
        }
        self.position = news.position;
        for change in news.changes {
            let Ok(digest) = ShortDigest::try_from(&*change.digest) else {
                continue;
            };
            let expires_ms = change.expires_ms.unwrap_or(u64::MAX);
            // The old list serves until the new one is whole, so it must lose a revoked key too.
            if change.tenant.is_empty() {
                self.keys.remove(&digest);
            }
            let keys = self.coming.as_mut().unwrap_or(&mut self.keys);
            match change.tenant.is_empty() {
                true => keys.remove(&digest),
                false => keys.insert(
                    digest,
                    Key {
                        tenant: change.tenant.into(),
                        expires_ms,
                    },
                ),
            };
        }
        if news.has_more {
            self.next_question = None;
        } else {
            self.keys = self
                .coming
                .take()
                .unwrap_or_else(|| std::mem::take(&mut self.keys));
            self.whole_at = Some(asked);
        }
    }
}
