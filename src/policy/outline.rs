//! What `ragweir up` and `ragweir envoy` need to know of a policy to send its routes to their backends.

use std::rc::Rc;

use super::backends::{Backend, Lineup};
use super::document::Document;
use super::error::{Location, wrong};
use super::matcher::{Segment, Target};
use super::preset::Api;
use super::route::Route;
use super::source::Source;
use super::{Policy, PolicyError};

pub struct Outline<'a> {
    pub routes: Vec<RouteOutline<'a>>,
    /// Those that are written in the policy.
    pub backends: &'a [Rc<Backend>],
    /// For the requests that no route takes.
    pub other_lineup: Option<&'a Lineup>,
}

pub struct RouteOutline<'a> {
    pub name: &'a str,
    pub api: Api,
    pub lineup: Option<&'a Lineup>,
    /// Its path or prefix, with `{}` for each parameter. Empty for an `envoy_route`.
    pub path: String,
    pub credential_headers: Vec<&'a str>,
    /// They reach the backend even if it is sent the gateway's key.
    pub passed_headers: Vec<&'a str>,
    /// What a stranger could do on it, if anything.
    pub danger: Option<&'static str>,
}

impl<'a> Outline<'a> {
    pub(super) fn of(policy: &'a Policy) -> Self {
        Self {
            routes: policy.routes.iter().map(|route| of(route)).collect(),
            backends: &policy.backends,
            other_lineup: policy.other_lineup.as_deref(),
        }
    }
}

impl Backend {
    /// An error in one of its fields, with the line that the policy's `text` has it on.
    pub fn error(&self, text: &str, field: &str, problem: &str, fix: &str) -> PolicyError {
        let at = Location::default()
            .field("backends")
            .field(&self.name)
            .field(field);
        Document::parse(text).map_or_else(
            |error| error,
            |document| document.locate(wrong(problem, fix).at(at)),
        )
    }
}

fn of(route: &Route) -> RouteOutline<'_> {
    let path = match &route.matcher.target {
        Target::Path(segments) => Vec::from_iter(segments.iter().map(Segment::example)).join(&b'/'),
        Target::Prefix(prefix) => prefix.clone(),
        Target::EnvoyRoute(_) => Vec::new(),
    };
    let accounts = route.guard.as_deref().unwrap_or(route).account.iter();
    let mut passed_headers = Vec::from_iter(
        accounts
            .flat_map(|account| &account.pass_headers)
            .map(|name| &**name),
    );
    passed_headers.extend(route.tenant.header());
    RouteOutline {
        name: &route.name,
        api: route.api,
        lineup: route.lineup.as_deref(),
        path: String::from_utf8_lossy(&path).into_owned(),
        credential_headers: route.credentials.header_names().collect(),
        passed_headers,
        danger: danger(route),
    }
}

fn danger(route: &Route) -> Option<&'static str> {
    match &route.tenant {
        _ if route.is_authenticated || route.is_exempt => None,
        source if source.is_written_by_client() => Some("name any tenant"),
        Source::ClientIp => None,
        _ => route.account.as_ref().map(|_| "use the backend's key"),
    }
}
