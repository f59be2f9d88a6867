//! From a request that has been read to its first step. A local hit ends here.

use std::rc::Rc;

use ragweir_protocol::{Ask, WINDOW};

use super::Worker;
use super::effect::StreamId;
use super::limits::{Draw, Tab};
use super::request::{Request, RequestId};
use super::ticket::{Caching, Identity, Ticket};
use crate::outcome::{Outcome, Tier};
use crate::policy::Mode;
use crate::reply::Reply;
use crate::request::Asked;
use crate::tokens::Forecast;

impl Worker {
    /// `received` is how much of the body has come.
    pub(super) fn take_in(&mut self, stream: StreamId, asked: &Asked<'_>, received: usize) {
        let route = asked.route;
        let id = match route.mode {
            Mode::Enforce => RequestId::Client(stream),
            Mode::Shadow => RequestId::Shadow(stream),
        };
        let tenant = match asked.tenant() {
            Ok(tenant) => tenant,
            Err(refusal) => {
                self.count(id, route, Outcome::Refused(refusal));
                return self.decide(id, Some(Reply::without_tenant(refusal, &route.tenant)));
            }
        };
        if let Some(record) = self.record(id) {
            record.tenant = Some(tenant.clone());
        }
        let (caching, forecast) = self.caching(asked, &tenant);
        let identity = Identity {
            route: route.clone(),
            draws: Draw::all(asked, &tenant),
            caching,
            tenant,
        };
        let mut tab = Tab::new(&identity, self.token());
        self.limits.arrive(&identity, &mut tab, self.now);
        if self.hit_at_once(id, &identity, &tab) {
            return;
        }
        let forecast = forecast.unwrap_or_else(|| {
            let size = asked.headers.number("content-length");
            asked.forecast(size.unwrap_or(received as u64))
        });
        let ticket = Rc::new(Ticket::new(identity, asked, forecast, &self.replay_budget));
        self.admit(Request::new(id, ticket, tab, self.now));
    }

    fn caching(&mut self, asked: &Asked<'_>, tenant: &str) -> (Caching, Option<Forecast>) {
        let Some(cache) = &asked.route.cache else {
            return (Caching::Off, None);
        };
        match self.spellings.key(asked, cache, tenant) {
            Ok((keyed, forecast)) if asked.headers.directive("no-cache").is_some() => {
                (Caching::Refetch(keyed), forecast)
            }
            Ok((keyed, forecast)) => (Caching::Lookup(keyed), forecast),
            Err(why) => (Caching::Bypass(why), None),
        }
    }

    /// Serves a fresh local answer within the allowance, without the work of a ticket.
    fn hit_at_once(&mut self, id: RequestId, identity: &Identity, tab: &Tab) -> bool {
        let (Caching::Lookup(keyed), Some(cache)) = (identity.caching, identity.cache()) else {
            return false;
        };
        if tab.is_due() || cache.conversation.is_some() || cache.hot.is_some() {
            return false;
        }
        let held = self.local.fresh(&keyed.key, self.now);
        let Some(hit) =
            held.and_then(|held| self.marks.vouch_for(held, &identity.tenant, self.now))
        else {
            return false;
        };
        let reply = self.replay(id, identity, tab, &hit, Outcome::Hit(Tier::Local), 0);
        self.decide(id, Some(reply));
        self.keep_marks_recent();
        true
    }

    /// Asks before the marks run out, so that steady local hits never wait for the bridge.
    pub(super) fn keep_marks_recent(&mut self) {
        let soon = self.now + WINDOW / 4;
        if !self.marks.cover(soon) && !self.link.asked_since(self.now - WINDOW / 4) {
            self.link.tell(Ask::Sync(()));
        }
    }
}
