//! The requests that wait in one flight, in the order that they joined.

use std::collections::BTreeMap;

use crate::outcome::{Event, Outcome, Tier};
use crate::pool::Loan;
use crate::time::Time;
use crate::worker::cache::CachedAnswer;
use crate::worker::effect::RequestId;
use crate::worker::event::{RequestEvent, Resolution, Waiter};
use crate::worker::services::Services;

#[derive(Default)]
pub struct Waiters {
    /// By when each joined. All but the one that opened the flight have a place among their tenant's.
    queue: BTreeMap<(Time, RequestId), (Waiter, Option<Loan>)>,
    /// Whoever joined before this has waited for a backend call.
    waited_until: Time,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// The one that joined first, and when it did.
    pub fn first(&self) -> Option<(Time, &Waiter)> {
        (self.queue.first_key_value()).map(|(&(since, _), (waiter, _))| (since, waiter))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Waiter> {
        self.queue.values_mut().map(|(waiter, _)| waiter)
    }

    /// All who are here now have waited for a backend call.
    pub fn note_wait(&mut self, now: Time) {
        self.waited_until = now;
    }

    pub fn have_waited(&self) -> bool {
        self.waited_until > Time::LONG_AGO
    }

    pub fn add(&mut self, waiter: Waiter, place: Option<Loan>, now: Time) {
        self.queue.insert((now, waiter.request), (waiter, place));
    }

    pub fn remove(&mut self, request: RequestId, since: Time) {
        self.queue.remove(&(since, request));
    }

    pub fn pop(&mut self, services: &mut Services) -> Option<Waiter> {
        let ((since, _), (waiter, _)) = self.queue.pop_first()?;
        count_wait(&waiter, since < self.waited_until, services);
        Some(waiter)
    }

    /// Resolves each that `resolution` has one for. The others stay. It is told who has waited.
    pub fn resolve(
        &mut self,
        services: &mut Services,
        resolution: impl Fn(&Waiter, bool, &Services) -> Option<Resolution>,
    ) {
        self.queue.retain(|&(since, request), (waiter, _)| {
            let has_waited = since < self.waited_until;
            let Some(resolution) = resolution(waiter, has_waited, services) else {
                return true;
            };
            count_wait(waiter, has_waited, services);
            services
                .mail
                .tell_request(request, RequestEvent::Resolved(resolution, waiter.reach));
            false
        });
    }

    /// Gives the answer to each that it is vouched for.
    pub fn hand_out(&mut self, answer: &CachedAnswer, outcome: Outcome, services: &mut Services) {
        self.resolve(services, |Waiter { info, .. }, has_waited, services| {
            let vouched = services.cache.vouch_for(answer, info)?;
            Some(match outcome {
                Outcome::Hit(Tier::Local | Tier::Redis) if has_waited => {
                    Resolution::Answer(vouched, Outcome::Collapsed)
                }
                _ => Resolution::Answer(vouched, outcome),
            })
        });
    }
}

fn count_wait(waiter: &Waiter, has_waited: bool, services: &mut Services) {
    if has_waited {
        services.report.event(&waiter.info.route, Event::Wait);
    }
}
