//! From a request that has been read to its first state. A local hit ends here, and needs no machine.
//! So does a request that is known to be over a limit, before its body is parsed.

use std::rc::Rc;

use super::Request;
use super::conclusion::Client;
use crate::body::Facts;
use crate::denial::Denial;
use crate::forecast::Forecast;
use crate::items::Inputs;
use crate::outcome::{Outcome, Overload, Refusal, Tier};
use crate::policy::{Route, Source};
use crate::reply::Reply;
use crate::request::{Asked, Freshness};
use crate::worker::cache::Vouched;
use crate::worker::effect::{Decision, RequestId};
use crate::worker::event::Resolution;
use crate::worker::guards::Facilities;
use crate::worker::info::{Arrival, Caching, PassingPrompt, RequestInfo};
use crate::worker::limits::Charges;
use crate::worker::services::Services;
use crate::{key, objects};

/// `None` if the request has had its reply.
pub fn take_in(
    id: RequestId,
    asked: &Asked<'_>,
    passing_prompt: Option<PassingPrompt>,
    with: &mut Facilities<'_>,
) -> Option<Request> {
    let (route, services) = (asked.route, &mut *with.services);
    let tenant = (asked.tenant())
        .inspect_err(|&refusal| deny(id, route, &without_tenant(asked, refusal), services))
        .ok()?;
    let user = asked.user();
    services.report.arrived(id, &tenant, user.as_ref());
    // If the settings are old, the request is checked once they have come.
    let is_informed = with.guards.refresh_settings(services);
    let holder = services.token();
    let settings = with.guards.settings.of(&tenant, &services.policy);
    let mut charges = Charges::new(asked, &tenant, holder, settings);
    let is_suspended = settings.is_some_and(|settings| settings.suspended);
    #[allow(
        clippy::result_large_err,
        reason = "a box would cost each local hit an allocation"
    )]
    let read = || {
        if is_informed && let Some(refusal) = known_refusal(is_suspended, &mut charges, with) {
            return Err(refusal);
        }
        objects::check_call(asked).map_err(Resolution::Denied)?;
        let services = &mut *with.services;
        let arrival = arrival(asked, tenant.clone(), passing_prompt, services);
        if is_informed
            && !charges.are_due()
            && let Some(hit) = local_hit(route, &arrival, services)
        {
            services.keep_marks_recent();
            return Err(Resolution::Answer(hit, Outcome::Hit(Tier::Local)));
        }
        let pool = &services.capacity.memory.saved_requests;
        RequestInfo::new(arrival, user.clone(), asked, &charges, pool).map_err(Resolution::Denied)
    };
    match read() {
        Ok(info) => {
            if let Some(record) = with.services.report.journal.of(id) {
                record.asked_model = info.model.clone().filter(|model| !model.is_empty());
            }
            return Some(Request::new(id, info, charges, is_informed));
        }
        Err(resolution) => Client {
            user: user.as_ref(),
            ..Client::unread(id, route, &tenant)
        }
        .reply(resolution, &mut charges, with),
    }
    None
}

fn without_tenant(asked: &Asked<'_>, refusal: Refusal) -> Denial {
    let source = &asked.route.tenant;
    let unreadable =
        matches!(source, Source::Body(_)).then(|| asked.facts().refusal(|| asked.need()));
    match (unreadable.flatten(), refusal) {
        (Some(why), _) => Denial::Unreadable(why.clone()),
        (None, Refusal::TenantRequired) => Denial::TenantRequired(source.to_string()),
        (None, _) => Denial::TenantInvalid(source.to_string()),
    }
}

/// Charges the request to what the worker has at hand, unless that shows that it will be refused.
pub fn known_refusal(
    is_suspended: bool,
    charges: &mut Charges,
    with: &mut Facilities<'_>,
) -> Option<Resolution> {
    if is_suspended {
        return Some(Resolution::Denied(Denial::Suspended));
    }
    let (limits, now) = (&mut with.guards.limits, with.services.now);
    limits.arrive(charges, now);
    (charges.are_due() && !with.services.link.is_down()).then_some(())?;
    Some(Resolution::OverLimit(limits.known_refusal(charges, now)?))
}

/// For a request whose tenant is not known.
pub fn deny(id: RequestId, route: &Route, denial: &Denial, services: &mut Services) {
    let (outcome, reply) = (Outcome::Refused(denial.kind().1), Reply::denied(denial));
    services.report.outcome(id, route, outcome, services.now);
    services.mail.decide(id, Decision::Reply(reply));
}

pub fn refuse_body(id: RequestId, route: &Route, tenant: &Rc<str>, with: &mut Facilities<'_>) {
    with.services.report.arrived(id, tenant, None);
    let overloaded = Resolution::Overloaded(Overload::Bodies);
    Client::unread(id, route, tenant).reply(overloaded, &mut Charges::none(tenant), with);
}

fn arrival(
    asked: &Asked<'_>,
    tenant: Rc<str>,
    passing_prompt: Option<PassingPrompt>,
    services: &mut Services,
) -> Arrival {
    let freshness = Freshness::of(asked.headers);
    let mut inputs = None;
    let keyed = asked
        .route
        .cache
        .as_ref()
        .map(|cache| match asked.route.items {
            None => {
                let known = services.cache.known_keys.key(asked, cache, &tenant)?;
                if known.differs_by_credentials {
                    services
                        .report
                        .split_by_credentials(asked.route, services.now);
                }
                Ok((known.keyed, known.facts))
            }
            Some(shape) => {
                let (keyed, _) = key::complete(key::head(asked, cache, &tenant)?, asked, cache)?;
                let loan = services.capacity.memory.answers.open(&tenant);
                let split = inputs.insert(Box::new(Inputs::split(asked, shape, &keyed.key, loan)?));
                let forecast =
                    Forecast::of_prompt(split.tokens(&split.distinct_index).sum(), asked.route);
                Ok((
                    keyed,
                    Facts {
                        forecast,
                        ..asked.facts().clone()
                    },
                ))
            }
        });
    let (caching, known) = match keyed {
        None => (Caching::Off, None),
        Some(Err(why)) => (Caching::Bypass(why), None),
        Some(Ok((keyed, facts))) if inputs.is_some() => (Caching::Items(keyed), Some(facts)),
        Some(Ok((keyed, facts))) if freshness.refetches() => (Caching::Refetch(keyed), Some(facts)),
        Some(Ok((keyed, facts))) => (Caching::Lookup(keyed), Some(facts)),
    };
    Arrival {
        tenant,
        started: services.now,
        caching,
        freshness,
        known,
        inputs,
        passing_prompt,
    }
}

/// A conversation must record its question first, and a hot key must save its request.
fn local_hit(route: &Route, arrival: &Arrival, services: &Services) -> Option<Vouched> {
    let (Caching::Lookup(keyed), Some(cache)) = (arrival.caching, &route.cache) else {
        return None;
    };
    if cache.conversation.is_some() || cache.hot.is_some() {
        return None;
    }
    let answer = services.cache.local.fresh(&keyed.key, services.now)?;
    answer
        .suits(arrival.freshness, services.now)
        .then_some(())?;
    services
        .cache
        .marks
        .vouch_for(answer, &arrival.tenant, arrival.started)
}
