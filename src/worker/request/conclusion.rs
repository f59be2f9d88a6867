//! The reply with which a request ends, when it gets no response of its own from the backend.

use std::rc::Rc;
use std::time::Duration;

use crate::headers::Headers;
use crate::memory::LARGE_REPLY;
use crate::outcome::{Outcome, Overload, Refusal, Staleness};
use crate::policy::{OnWaitTimeout, Route};
use crate::reply::{self, Replayed, Reply};
use crate::telemetry::Tokens;
use crate::worker::accounts::UsageEntry;
use crate::worker::cache::Vouched;
use crate::worker::effect::{Decision, RequestId};
use crate::worker::event::Resolution;
use crate::worker::guards::Facilities;
use crate::worker::limits::{Charges, Closing};
use crate::worker::services::Services;

/// What `Cache-Status` says of a backend that this request did not call, and that keeps failing.
const FAILING_BACKEND: u16 = 503;

pub struct Client<'a> {
    pub id: RequestId,
    pub route: &'a Route,
    pub tenant: &'a Rc<str>,
    pub user: Option<&'a Rc<str>>,
    /// The one that it asked for, if that is known.
    pub model: &'a str,
    pub time_in_queue: Option<Duration>,
}

impl<'a> Client<'a> {
    pub fn unread(id: RequestId, route: &'a Route, tenant: &'a Rc<str>) -> Self {
        Self {
            id,
            route,
            tenant,
            user: None,
            model: "",
            time_in_queue: None,
        }
    }

    pub fn reply(&self, resolution: Resolution, charges: &mut Charges, with: &mut Facilities<'_>) {
        let services = &mut *with.services;
        let resolution = self.unless_backed_up(resolution, services);
        let (limit, chance) = (self.limit(&resolution), services.random.f64());
        let refused = |refusal, reply| (Outcome::Refused(refusal), reply);
        let unavailable = |refusal| refused(refusal, Reply::unavailable(refusal, chance));
        let (outcome, mut reply) = match &resolution {
            Resolution::Answer(answer, outcome) => {
                self.replay(answer, *outcome, FAILING_BACKEND, services)
            }
            Resolution::Follow(head, _) => {
                self.replay(head, Outcome::Collapsed, FAILING_BACKEND, services)
            }
            &Resolution::StandIn(ref answer, status) => {
                self.replay(answer, Outcome::Stale(Staleness::IfError), status, services)
            }
            Resolution::OverLimit(over) => refused(
                Refusal::RateLimitExceeded,
                Reply::over_limit(limit, over.wait, chance),
            ),
            Resolution::OverBudget(over) => refused(
                Refusal::InsufficientQuota,
                Reply::over_budget(limit, over.resets_in, chance),
            ),
            &Resolution::Unqueued(why, _) => refused(why, Reply::unqueued(why, limit, chance)),
            Resolution::Denied(denial) => refused(denial.kind().1, Reply::denied(denial)),
            &Resolution::Unavailable(refusal) => unavailable(refusal),
            &Resolution::Overloaded(overload) => {
                (services.report).overloaded(self.tenant, overload, services.now);
                unavailable(Refusal::Overloaded)
            }
            Resolution::Fallback => match self
                .route
                .cache
                .as_ref()
                .map(|cache| &cache.on_wait_timeout)
            {
                Some(OnWaitTimeout::Fallback(fallback)) => {
                    (Outcome::Fallback, Reply::fallback(fallback))
                }
                _ => unavailable(Refusal::WaitTimeout),
            },
        };
        self.account_for(&resolution, outcome, charges, with);
        let Facilities { guards, services } = with;
        let mut retry_after = None;
        if let Outcome::Refused(_) = outcome {
            guards.close_charges(charges, Closing::Refused, services);
            retry_after = reply.headers.number("retry-after");
        }
        if self.time_in_queue.is_some() {
            reply::write_time_in_queue(self.time_in_queue, &Headers::default(), &mut reply.headers);
        }
        reply::write_limits(charges.standings(), retry_after, &mut reply.headers);
        services
            .report
            .outcome(self.id, self.route, outcome, services.now);
        services.count_unread(self.id, self.route, self.tenant, reply.body.len());
        let decision = match resolution {
            Resolution::Follow(_, token) => Decision::Relay(token, reply),
            _ => Decision::Reply(reply),
        };
        services.mail.decide(self.id, decision);
    }

    fn unless_backed_up(&self, resolution: Resolution, services: &Services) -> Resolution {
        let is_large = matches!(&resolution, Resolution::Answer(cached, _) if cached.answer.body.len() > LARGE_REPLY);
        match is_large
            && !services
                .capacity
                .memory
                .unread
                .borrow()
                .has_room_for(self.tenant)
        {
            true => Resolution::Overloaded(Overload::UnreadReplies),
            false => resolution,
        }
    }

    /// The name of the one that has refused it, if any has.
    fn limit(&self, resolution: &Resolution) -> &str {
        let limit = resolution
            .limit()
            .and_then(|index| self.route.limits.get(index));
        limit.map_or("", |limit| &limit.name)
    }

    fn account_for(
        &self,
        resolution: &Resolution,
        outcome: Outcome,
        charges: &Charges,
        with: &mut Facilities<'_>,
    ) {
        let services = &mut *with.services;
        let mut entry = UsageEntry {
            plan: charges.plan(),
            model: self.model,
            user: self.user,
            requests: 1,
            ..UsageEntry::default()
        };
        if let Resolution::Answer(cached, _)
        | Resolution::StandIn(cached, _)
        | Resolution::Follow(cached, _) = resolution
        {
            entry.hits = 1;
            if let Some(consumption) = &cached.answer.consumption {
                (entry.model, entry.asked_model) = (&consumption.model, &consumption.asked_model);
                entry.saved =
                    (outcome != Outcome::Stale(Staleness::IfError)).then_some(&**consumption);
            }
        }
        if let Outcome::Refused(refusal) = outcome {
            (resolution.limit()).inspect(|&index| services.report.over_limit(self.route, index));
            entry.refused = 1;
            let (limit, now) = (self.limit(resolution), services.now);
            (services.accounts).note_refusal(self.route, self.tenant, refusal, limit, now);
        } else if let Resolution::StandIn(..) = resolution {
            // Its call has counted it.
            entry.requests = 0;
        } else {
            with.guards.count_request(charges, self.tenant, services);
        }
        services.count(Some(self.id), self.route, self.tenant, &entry, services.now);
    }

    fn replay(
        &self,
        cached: &Vouched,
        outcome: Outcome,
        backend_status: u16,
        services: &mut Services,
    ) -> (Outcome, Reply) {
        if outcome != Outcome::Stale(Staleness::IfError) {
            let tokens = Tokens::saved(cached.answer.llm_tokens);
            services
                .report
                .tokens(Some(self.id), self.route, self.tenant, tokens);
        }
        let reply = Reply::replaying(&Replayed {
            answer: &cached.answer,
            key: cached.key.as_ref(),
            outcome,
            age: services.now.since(cached.stored),
            fresh_for: cached.stale_at.since(cached.stored),
            backend_status,
        });
        (outcome, reply)
    }
}
