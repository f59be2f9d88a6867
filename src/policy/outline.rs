//! What `ragweir up` and `ragweir envoy` need to know of a route to send it to a backend.

use super::matcher::{Segment, Target};
use super::preset::Api;
use super::route::Route;
use super::source::Source;

pub struct RouteOutline<'a> {
    pub name: &'a str,
    pub api: Api,
    /// Its name among the gateway's backends.
    pub backend: Option<&'a str>,
    /// Its path or prefix, with `{}` for each parameter. Empty for an `envoy_route`.
    pub path: String,
    pub credential_headers: Vec<&'a str>,
    /// They reach the backend even if it is sent the gateway's key.
    pub passed_headers: Vec<&'a str>,
    /// What a stranger could do on it, if anything.
    pub danger: Option<&'static str>,
}

pub(super) fn of(route: &Route) -> RouteOutline<'_> {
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
    if let Source::Header(name) = &route.tenant {
        passed_headers.push(name);
    }
    RouteOutline {
        name: &route.name,
        api: route.api,
        backend: route.backend.as_deref(),
        path: String::from_utf8_lossy(&path).into_owned(),
        credential_headers: route.credentials.header_names().collect(),
        passed_headers,
        danger: danger(route),
    }
}

fn danger(route: &Route) -> Option<&'static str> {
    match &route.tenant {
        _ if route.is_authenticated || route.is_exempt() => None,
        source if source.is_written_by_client() => Some("name any tenant"),
        Source::ClientIp => None,
        _ => route.account.as_ref().map(|_| "use the backend's key"),
    }
}
