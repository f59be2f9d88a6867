//! Finds a request's route.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use super::incoming::{Incoming, split_target};
use crate::headers::Headers;
use crate::policy::path::{self, Segments};
use crate::policy::{Matcher, Policy, Route, Source, Target};

/// Set in the filter's environment, it has the filter write each request's [`Destination`] in a header.
pub const NAME_ROUTES_VARIABLE: &str = "RAGWEIR_NAME_ROUTES";
pub const ROUTE_HEADER: &str = "ragweir-route";
/// That header's value for [`Destination::Unclear`]. No route can have this name.
pub const UNCLEAR_ROUTE: &str = "?";

/// The filter answers this itself, for a health check.
pub const READY_PATH: &str = "/_ragweir/ready";

pub enum Routing<'p> {
    /// With the first route that matches.
    Routed(Routed<'p>),
    Unrouted,
    /// Its route needs no API key, and a backend might read its path as one that does.
    Unclear,
    Preflight,
    ReadinessCheck,
}

impl<'p> Routing<'p> {
    pub fn routed(self) -> Option<Routed<'p>> {
        match self {
            Self::Routed(routed) => Some(routed),
            _ => None,
        }
    }
}

pub struct Routed<'p> {
    pub route: &'p Rc<Route>,
    pub headers: Headers,
    /// Backends differ on which route this is, or on its parameters.
    pub is_ambiguous: bool,
}

/// Where Envoy is to send a request, on a gateway whose routes have backends or keys of their own.
#[derive(Debug, PartialEq)]
pub enum Destination<'p> {
    Route(&'p str),
    Unrouted,
    /// A backend might read the path as one outside the route, and serve that with the route's key.
    Unclear,
}

impl<'p> Destination<'p> {
    pub fn header_value(&self) -> Option<&'p str> {
        match self {
            Self::Route(name) => Some(name),
            Self::Unrouted => None,
            Self::Unclear => Some(UNCLEAR_ROUTE),
        }
    }
}

struct Match<'p> {
    route: &'p Rc<Route>,
    is_ambiguous: bool,
    /// Some reading of the path fits no route, or climbs out of a folder.
    may_stray: bool,
}

/// When a match is `likely`, all headers are fetched at once, and otherwise the path alone at first.
pub fn route<'p>(policy: &'p Policy, incoming: &impl Incoming, likely: bool) -> Routing<'p> {
    let all = likely.then(|| incoming.headers());
    let found = match header(incoming, all.as_ref(), ":path") {
        Some(target) if split_target(&target).0 == READY_PATH.as_bytes() => {
            return Routing::ReadinessCheck;
        }
        Some(target) => find(policy, incoming, all.as_ref(), &target),
        None => None,
    };
    let Some(Match {
        route,
        is_ambiguous,
        may_stray,
    }) = found
    else {
        return if is_preflight(incoming, all.as_ref()) {
            Routing::Preflight
        } else {
            Routing::Unrouted
        };
    };
    let headers = all.unwrap_or_else(|| incoming.headers());
    match is_preflight(incoming, Some(&headers)) {
        true => Routing::Preflight,
        false if (is_ambiguous || may_stray) && is_keyless(Some(route)) => Routing::Unclear,
        false => Routing::Routed(Routed {
            route,
            headers,
            is_ambiguous: is_ambiguous && !route.is_exempt,
        }),
    }
}

/// Whether requests pass there without an issued key, which elsewhere they need.
fn is_keyless(route: Option<&Rc<Route>>) -> bool {
    route.is_some_and(|route| route.withholds_issued_keys && route.tenant != Source::ApiKey)
}

fn header<'a>(
    incoming: &impl Incoming,
    all: Option<&'a Headers>,
    name: &str,
) -> Option<Cow<'a, [u8]>> {
    match all {
        Some(headers) => headers.first(name).map(Cow::Borrowed),
        None => incoming.header(name).map(Cow::Owned),
    }
}

fn is_preflight(incoming: &impl Incoming, all: Option<&Headers>) -> bool {
    let header = |name| header(incoming, all, name);
    header(":method").as_deref() == Some(b"OPTIONS")
        && header("origin").is_some()
        && header("access-control-request-method").is_some()
}

/// Envoy could match paths itself, but would then disagree with the filter about some spellings.
pub fn destination<'p>(policy: &'p Policy, incoming: &impl Incoming) -> Destination<'p> {
    let Some(target) = incoming.header(":path") else {
        return Destination::Unrouted;
    };
    match find(policy, incoming, None, &target) {
        Some(found) if found.is_ambiguous || found.may_stray => Destination::Unclear,
        Some(found) => Destination::Route(&found.route.name),
        None if path::climbs(split_target(&target).0) => Destination::Unclear,
        None => Destination::Unrouted,
    }
}

fn find<'p>(
    policy: &'p Policy,
    incoming: &impl Incoming,
    all: Option<&Headers>,
    target: &[u8],
) -> Option<Match<'p>> {
    let written = split_target(target).0;
    let (method, envoy_route) = (OnceCell::new(), OnceCell::new());
    let is_chosen = |name: &str| {
        let chosen = envoy_route.get_or_init(|| incoming.property(&["xds", "route_name"]));
        chosen.as_deref() == Some(name.as_bytes())
    };
    let takes_the_rest = |route: &Route| {
        let used = || {
            method
                .get_or_init(|| header(incoming, all, ":method"))
                .as_deref()
        };
        let Matcher {
            methods,
            header: wanted,
            ..
        } = &route.matcher;
        (methods.is_empty()
            || methods
                .iter()
                .any(|listed| used() == Some(listed.as_bytes())))
            && wanted
                .as_ref()
                .is_none_or(|name| header(incoming, all, name).is_some())
    };
    let first = |segments: &[&[u8]]| {
        let routes = || policy.routes.iter();
        let takes = |route: &&Rc<Route>| {
            route
                .matcher
                .target
                .matches(segments.iter().copied(), is_chosen)
                && takes_the_rest(route)
        };
        let exact = routes().find(takes);
        if exact.is_some_and(|route| matches!(route.matcher.target, Target::Path(_))) {
            return exact;
        }
        // Some backends take it for an earlier route's path, whose key or limits it must not slip past.
        let mut earlier = routes().take(exact.map_or(usize::MAX, |route| route.index));
        let nearly_takes = |route: &&Rc<Route>| {
            let is_stricter = match (is_keyless(Some(route)), is_keyless(exact)) {
                (own, exact) if own == exact => !route.is_exempt,
                (own, _) => !own,
            };
            is_stricter && route.matcher.target.matches_loosely(segments) && takes_the_rest(route)
        };
        earlier.find(nearly_takes).or(exact)
    };
    if path::is_plain(written) {
        return Some(Match {
            route: first(&Vec::from_iter(written.split(|&byte| byte == b'/')))?,
            is_ambiguous: false,
            may_stray: false,
        });
    }
    let readings = path::readings(written);
    let count = readings.len();
    let routed = Vec::from_iter(readings.into_iter().filter_map(|reading| {
        let route = first(&Vec::from_iter(reading.iter().map(|segment| &**segment)))?;
        Some((route, parameters(route, reading)))
    }));
    let may_stray = routed.len() < count || path::climbs(written);
    let (route, is_ambiguous) = strictest(routed)?;
    Some(Match {
        route,
        is_ambiguous,
        may_stray,
    })
}

fn parameters<'a>(route: &Route, reading: Segments<'a>) -> Segments<'a> {
    let places = reading.into_iter().enumerate();
    let chosen = places.filter(|(place, _)| route.matcher.target.is_param(*place));
    chosen.map(|(_, segment)| segment).collect()
}

/// Of the routes that the readings of a path lead to, one that enforces; and whether they differ.
fn strictest<'p>(routed: Vec<(&'p Rc<Route>, Segments<'_>)>) -> Option<(&'p Rc<Route>, bool)> {
    let laxity = |route: &Route| (route.is_exempt, route.mode);
    let (route, parameters) = routed.iter().min_by_key(|(route, _)| laxity(route))?;
    let differs =
        |(other, theirs): &(&Rc<Route>, _)| other.index != route.index || theirs != parameters;
    Some((route, routed.iter().any(differs)))
}
