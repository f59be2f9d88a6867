//! From a request that has been read to its first state. A local hit ends here, and needs no machine.
//! So does a request that is known to be over a limit, before its body is parsed.

use std::rc::Rc;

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
use crate::worker::guards::Guards;
use crate::worker::info::{Arrival, Caching, PassingPrompt, RequestInfo};
use crate::worker::limits::Charges;
use crate::worker::services::Services;
use crate::{key, objects};

/// `None` if the request has had its reply. Otherwise it also says whether the tenant's settings were
/// current, and so whether [`known_refusal`] has run.
pub fn take_in(
    id: RequestId,
    asked: &Asked<'_>,
    passing_prompt: Option<PassingPrompt>,
    guards: &mut Guards,
    services: &mut Services,
) -> Option<(RequestInfo, Charges, bool)> {
    let route = asked.route;
    let tenant = match asked.tenant() {
        Ok(tenant) => tenant,
        Err(refusal) => {
            let is_in_body = matches!(route.tenant, Source::Body(_));
            match is_in_body
                .then(|| asked.facts().refusal(|| asked.need()))
                .flatten()
            {
                Some(why) => deny(id, route, &Denial::Unreadable(why.clone()), services),
                None => refuse(
                    id,
                    route,
                    refusal,
                    Reply::without_tenant(refusal, &route.tenant),
                    services,
                ),
            }
            return None;
        }
    };
    services.report.arrived(id, Some(&tenant));
    let is_informed = guards.refresh_settings(services);
    let holder = services.token();
    let settings = guards.settings.of(&tenant, &services.policy);
    let mut charges = Charges::new(asked, &tenant, holder, settings);
    let is_suspended = settings.is_some_and(|settings| settings.suspended);
    let refusal = is_informed
        .then(|| known_refusal(is_suspended, &mut charges, guards, services))
        .flatten();
    if let Some(refusal) =
        refusal.or_else(|| objects::check_call(asked).err().map(Resolution::Denied))
    {
        Client::unread(id, route, &tenant).reply(refusal, &mut charges, guards, services);
        return None;
    }
    let arrival = arrival(asked, tenant.clone(), passing_prompt, services);
    if is_informed
        && !charges.are_due()
        && let Some(hit) = local_hit(route, &arrival, services)
    {
        let resolution = Resolution::Answer(hit, Outcome::Hit(Tier::Local));
        Client::unread(id, route, &arrival.tenant).reply(
            resolution,
            &mut charges,
            guards,
            services,
        );
        services.keep_marks_recent();
        return None;
    }
    match RequestInfo::new(arrival, asked, &charges, &services.capacity.saved_requests) {
        Ok(info) => Some((info, charges, is_informed)),
        Err(denial) => {
            Client::unread(id, route, &tenant).reply(
                Resolution::Denied(denial),
                &mut charges,
                guards,
                services,
            );
            None
        }
    }
}

/// Charges the request to what the worker has at hand, unless that shows that it will be refused.
pub fn known_refusal(
    is_suspended: bool,
    charges: &mut Charges,
    guards: &mut Guards,
    services: &mut Services,
) -> Option<Resolution> {
    if is_suspended {
        return Some(Resolution::Suspended);
    }
    guards.limits.arrive(charges, services.now);
    (charges.are_due() && !services.link.is_down()).then_some(())?;
    guards
        .limits
        .known_refusal(charges, services.now)
        .map(Resolution::OverLimit)
}

/// For a request whose tenant is not known.
pub fn deny(id: RequestId, route: &Route, denial: &Denial, services: &mut Services) {
    refuse(id, route, denial.kind().1, Reply::denied(denial), services);
}

pub fn refuse_body(
    id: RequestId,
    route: &Route,
    tenant: &Rc<str>,
    guards: &mut Guards,
    services: &mut Services,
) {
    services.report.arrived(id, Some(tenant));
    let overloaded = Resolution::Overloaded(Overload::Bodies);
    Client::unread(id, route, tenant).reply(
        overloaded,
        &mut Charges::none(tenant),
        guards,
        services,
    );
}

fn refuse(id: RequestId, route: &Route, refusal: Refusal, reply: Reply, services: &mut Services) {
    services.report.arrived(id, None);
    services
        .report
        .outcome(id, route, Outcome::Refused(refusal), services.now);
    services.mail.decide(id, Decision::Reply(reply));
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
                let split = inputs.insert(Box::new(Inputs::split(asked, shape, &keyed.key)?));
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
