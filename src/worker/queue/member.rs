//! A worker's part in one queue: its places, its slots, and keeping Redis told of both.
//!
//! One piece of news is on its way at a time, so Redis hears things in order. News that got no reply is
//! sent again, which does no harm.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{self as protocol, Bucket, MEMBERSHIP, QueueNews, QueueState, millis};

use super::place::{Place, Ruling};
use super::share::Share;
use crate::outcome::Refusal;
use crate::policy::OutageMode;
use crate::time::Time;
use crate::worker::effect::TICK;

const RENEW_EVERY: Duration = Duration::from_secs(1);
/// A grant that is heard later might lapse before the worker can renew it.
const TRUSTED_FOR: Duration = MEMBERSHIP.saturating_sub(Duration::from_millis(600));
/// One lost reply is no outage.
const FAILURES_TO_GO_ALONE: u32 = 2;
/// Keeps each script short.
const MOST_NEWS: usize = 256;

/// A call's id.
pub type Holder = u64;
pub type Rulings = Vec<(Holder, Ruling)>;

pub struct Member {
    pub slots: Bucket,
    owner: Rc<str>,
    /// A place's id is this plus its holder.
    pub membership: u64,
    retired: u64,
    waiting: BTreeMap<Holder, Waiting>,
    waiting_by_tenant: BTreeMap<Rc<str>, u32>,
    unsent: Vec<Holder>,
    /// With the id of the slot.
    running: BTreeMap<Holder, (u64, Place)>,
    left: Vec<protocol::Place>,
    on_its_way: Option<(Vec<Holder>, Vec<protocol::Place>)>,
    next_news: Time,
    next_renewal: Time,
    /// `None` until Redis has answered for this membership.
    trusted_until: Option<Time>,
    failures: u32,
    share: Share,
}

struct Waiting {
    place: Place,
    /// It was not granted at once.
    has_waited: bool,
}

impl Member {
    pub fn new(slots: Bucket, owner: Rc<str>, membership: u64) -> Self {
        Self {
            slots,
            owner,
            membership,
            retired: 0,
            waiting: BTreeMap::new(),
            waiting_by_tenant: BTreeMap::new(),
            unsent: Vec::new(),
            running: BTreeMap::new(),
            left: Vec::new(),
            on_its_way: None,
            next_news: Time::LONG_AGO,
            next_renewal: Time::LONG_AGO,
            trusted_until: None,
            failures: 0,
            share: Share::default(),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty() && !self.is_alone()
    }

    pub fn is_over(&self) -> bool {
        let is_told = self.left.is_empty() || self.is_alone();
        self.waiting.is_empty() && self.running.is_empty() && self.on_its_way.is_none() && is_told
    }

    fn is_alone(&self) -> bool {
        self.failures >= FAILURES_TO_GO_ALONE
    }

    pub fn go_alone(&mut self) {
        self.failures = self.failures.max(FAILURES_TO_GO_ALONE);
    }

    pub fn enter(&mut self, holder: Holder, place: Place, siblings: u32, rulings: &mut Rulings) {
        let count = self
            .waiting_by_tenant
            .entry(place.tenant.clone())
            .or_default();
        let may_wait = *count < place.most_waiting && place.deadline.is_some();
        *count += 1;
        let (refusal, waits_alone) = (place.refusal(), place.outage == OutageMode::Local);
        self.waiting.insert(
            holder,
            Waiting {
                place,
                has_waited: false,
            },
        );
        self.unsent.push(holder);
        if self.is_alone() {
            match waits_alone {
                true => self.serve_share(siblings, rulings),
                false => self.grant(holder, true, rulings),
            }
            match self.waiting.get_mut(&holder) {
                Some(waiting) if may_wait => waiting.has_waited = true,
                _ => self.refuse(holder, refusal, rulings),
            }
        }
    }

    /// Gives up a place or frees a slot. A call that was not made has `used` nothing.
    pub fn leave(&mut self, holder: Holder, used: u64, siblings: u32, rulings: &mut Rulings) {
        if let Some((id, place)) = self.running.remove(&holder) {
            self.left
                .push(place.to_message(id, used as f64 - place.tokens as f64));
        } else {
            self.give_up(holder);
        }
        if self.is_alone() {
            self.serve_share(siblings, rulings);
        }
    }

    fn remove(&mut self, holder: Holder) -> Option<Waiting> {
        let waiting = self.waiting.remove(&holder)?;
        match self.waiting_by_tenant.get_mut(&waiting.place.tenant) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.waiting_by_tenant.remove(&waiting.place.tenant),
        }
        Some(waiting)
    }

    /// Redis may have granted it meanwhile, and then takes back the charge.
    fn give_up(&mut self, holder: Holder) -> bool {
        let waiting = self.remove(holder);
        let id = self.membership.wrapping_add(holder);
        self.left.extend(
            waiting
                .as_ref()
                .map(|Waiting { place, .. }| place.to_message(id, -(place.tokens as f64))),
        );
        waiting.is_some()
    }

    fn refuse(&mut self, holder: Holder, refusal: Refusal, rulings: &mut Rulings) {
        if self.give_up(holder) {
            rulings.push((holder, Ruling::Refused(refusal)));
        }
    }

    fn grant(&mut self, holder: Holder, in_outage: bool, rulings: &mut Rulings) {
        if let Some(Waiting {
            place, has_waited, ..
        }) = self.remove(holder)
        {
            self.running
                .insert(holder, (self.membership.wrapping_add(holder), place));
            rulings.push((
                holder,
                Ruling::Granted {
                    has_waited,
                    in_outage,
                },
            ));
        }
    }

    fn serve_share(&mut self, siblings: u32, rulings: &mut Rulings) {
        let share = (self.slots.burst / u64::from(siblings.max(1))).max(1);
        while (self.running.len() as u64) < share
            && let Some(holder) = self.share.next(
                self.waiting
                    .iter()
                    .map(|(&holder, waiting)| (holder, &waiting.place)),
            )
        {
            self.grant(holder, true, rulings);
        }
    }

    /// Another worker's news has given this one a slot.
    pub fn hear_of_grant(&mut self, id: u64, now: Time, rulings: &mut Rulings) {
        let holder = id.wrapping_sub(self.membership);
        if let (Some(waiting), true) = (
            self.waiting.get_mut(&holder),
            self.trusted_until.is_some_and(|end| now < end),
        ) {
            waiting.has_waited = true;
            self.grant(holder, false, rulings);
        }
    }

    pub fn tick(&mut self, now: Time, siblings: u32, rulings: &mut Rulings) {
        if self.is_alone() {
            // A route that does not limit by shares decides for itself.
            for holder in self.holders(|waiting| waiting.place.outage != OutageMode::Local) {
                self.grant(holder, true, rulings);
            }
            self.serve_share(siblings, rulings);
            self.waiting
                .values_mut()
                .for_each(|waiting| waiting.has_waited = true);
            self.unsent
                .retain(|holder| self.waiting.contains_key(holder));
            // They have lapsed by the time that there are more.
            self.left.truncate(MOST_NEWS);
        }
        for holder in self.holders(|waiting| {
            waiting.has_waited && waiting.place.deadline.is_none_or(|end| now >= end)
        }) {
            self.refuse(holder, Refusal::QueueTimeout, rulings);
        }
    }

    fn holders(&self, is_wanted: impl Fn(&Waiting) -> bool) -> Vec<Holder> {
        self.waiting
            .iter()
            .filter(|(_, waiting)| is_wanted(waiting))
            .map(|(&holder, _)| holder)
            .collect()
    }

    pub fn has_news(&self, now: Time) -> bool {
        let has_changed = !(self.unsent.is_empty() && self.left.is_empty()) && self.failures == 0;
        self.on_its_way.is_none() && (has_changed || now >= self.next_news)
    }

    /// Whether Redis may have dropped this membership's places, or has fewer than the worker.
    pub fn has_lost_track(&self, now: Time) -> bool {
        self.trusted_until.is_some_and(|end| now >= end)
    }

    /// Enters all its places anew, each with its age. A late word of the old ones is then ignored.
    pub fn start_afresh(&mut self, membership: u64) {
        (self.retired, self.membership, self.trusted_until) = (self.membership, membership, None);
        self.unsent = self.waiting.keys().copied().collect();
        self.next_renewal = Time::LONG_AGO;
    }

    /// The reply goes to [`Self::answered`].
    pub fn take_news(&mut self, worker: u64, now: Time) -> QueueNews {
        self.unsent
            .retain(|holder| self.waiting.contains_key(holder));
        let entered = Vec::from_iter(self.unsent.drain(..self.unsent.len().min(MOST_NEWS)));
        let left = Vec::from_iter(self.left.drain(..self.left.len().min(4 * MOST_NEWS)));
        let spell = |holder: &Holder| {
            let Waiting {
                place, has_waited, ..
            } = self.waiting.get(holder)?;
            let waited = now.since(place.arrived);
            Some(protocol::Place {
                // Otherwise the order of their arrival at Redis is the more exact.
                waited_ms: if *has_waited || waited > RENEW_EVERY {
                    millis(waited)
                } else {
                    0
                },
                most_waiting: match place.deadline {
                    None => 0,
                    Some(_) if *has_waited => u32::MAX,
                    Some(_) => place.most_waiting,
                },
                ..place.to_message(self.membership.wrapping_add(*holder), place.tokens as f64)
            })
        };
        let is_renewal = now >= self.next_renewal || self.failures > 0;
        let news = QueueNews {
            tenant: self.owner.to_string(),
            slots: self.slots.clone(),
            worker,
            membership: self.membership,
            retired: self.retired,
            entered: entered.iter().filter_map(spell).collect(),
            left: left.clone(),
            running: self
                .running
                .values()
                .filter(|_| is_renewal)
                .map(|(id, _)| *id)
                .collect(),
        };
        if is_renewal {
            self.next_renewal = now + RENEW_EVERY;
        }
        self.on_its_way = Some((entered, left));
        news
    }

    pub fn answered(
        &mut self,
        state: Option<QueueState>,
        sent: Time,
        now: Time,
        rulings: &mut Rulings,
    ) {
        let (entered, left) = self.on_its_way.take().unwrap_or_default();
        let Some(state) = state else {
            self.unsent.splice(..0, entered);
            self.left.extend(left);
            self.failures = self.failures.saturating_add(1);
            self.next_news = now
                + if self.is_alone() {
                    5 * TICK
                } else {
                    Duration::ZERO
                };
            return;
        };
        if self.is_alone() {
            // It has granted itself slots since that news left.
            (self.share, self.next_renewal) = (Share::default(), now);
        }
        (self.failures, self.retired, self.trusted_until) = (0, 0, Some(sent + TRUSTED_FOR));
        self.next_news = self
            .next_renewal
            .min(now + Duration::from_millis(state.look_again_ms));
        for id in state.granted {
            let holder = id.wrapping_sub(self.membership);
            if self.waiting.contains_key(&holder) && !self.has_lost_track(now) {
                self.grant(holder, false, rulings);
            } else if !self.running.contains_key(&holder)
                && self.left.iter().all(|place| place.id != id)
            {
                self.left.push(protocol::Place {
                    id,
                    ..protocol::Place::default()
                });
            }
        }
        for id in state.turned_away {
            let holder = id.wrapping_sub(self.membership);
            rulings.extend(
                self.remove(holder)
                    .map(|waiting| (holder, Ruling::Refused(waiting.place.refusal()))),
            );
        }
        for holder in entered {
            if let Some(waiting) = self.waiting.get_mut(&holder) {
                waiting.has_waited = true;
            }
        }
        let unsent = self
            .unsent
            .iter()
            .filter(|holder| self.waiting.contains_key(holder))
            .count();
        if state.waiting < self.waiting.len().saturating_sub(unsent) as u64 {
            (self.trusted_until, self.next_news) = (Some(Time::LONG_AGO), now);
        }
    }
}
