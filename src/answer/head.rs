//! What a response's status and headers say about storing it.

use std::time::Duration;

use ragweir_protocol::Header;

use crate::headers::{Headers, number};
use crate::outcome::Unstored;
use crate::policy::{Cache, Route, Source};

/// A hit carries the decoded body, framed anew.
const NOT_REPLAYED: [&str; 2] = ["content-encoding", "content-length"];
/// These describe the compressed bytes, if the answer came so.
const DIGESTS: [&str; 2] = ["content-digest", "content-md5"];

pub struct Storable {
    pub headers: Vec<Header>,
    pub max_age: Option<Duration>,
    pub never_stale: bool,
}

pub fn check_status(status: u16) -> Result<(), Unstored> {
    match status {
        200 => Ok(()),
        401 | 403 => Err(Unstored::Denied),
        408 | 429 | 500.. => Err(Unstored::BackendError),
        _ => Err(Unstored::Status),
    }
}

pub fn storable(
    headers: &Headers,
    route: &Route,
    cache: &Cache,
    is_stream: bool,
) -> Result<Storable, Unstored> {
    let says = |directive| headers.directive(directive).is_some();
    if headers.has("set-cookie") {
        return Err(Unstored::SetCookie);
    }
    let max_age = headers
        .directive("s-maxage")
        .or_else(|| headers.directive("max-age"));
    let age = headers.number("age").unwrap_or(0);
    let max_age = max_age.map(|seconds| number(seconds).unwrap_or(0).saturating_sub(age));
    // Servers put no-cache on every stream by habit.
    if says("no-store") || says("private") || (says("no-cache") && !is_stream) || max_age == Some(0)
    {
        return Err(Unstored::CacheControl);
    }
    if !headers
        .list("vary")
        .all(|name| is_keyed(&name.to_ascii_lowercase(), route, cache))
    {
        return Err(Unstored::Vary);
    }
    if is_stream && route.reading.done_when.is_empty() {
        return Err(Unstored::NoDoneWhen);
    }
    Ok(Storable {
        headers: replayed(headers, cache).ok_or(Unstored::BadHeader)?,
        max_age: max_age.map(Duration::from_secs),
        never_stale: says("must-revalidate") || says("proxy-revalidate"),
    })
}

fn is_keyed(name: &[u8], route: &Route, cache: &Cache) -> bool {
    let is_it = |header: &str| header.as_bytes() == name;
    let conversation = cache
        .conversation
        .iter()
        .map(|conversation| &conversation.id);
    let sources = cache
        .share
        .sources()
        .iter()
        .chain([&route.tenant])
        .chain(&route.namespace);
    ["accept-encoding", "content-type", "host", "origin"]
        .into_iter()
        .any(is_it)
        || cache.headers.iter().any(|header| is_it(header))
        || sources.chain(conversation).any(|source| match source {
            Source::Header(header) => is_it(header),
            Source::Caller => route.credential_headers.iter().any(|header| is_it(header)),
            _ => false,
        })
}

/// `None` if one is not text.
fn replayed(headers: &Headers, cache: &Cache) -> Option<Vec<Header>> {
    let compressed = headers.codings().next().is_some();
    let is_replayed = |name: &str| {
        let usual = name.starts_with("content-")
            || name.starts_with("access-control-")
            || matches!(name, "cache-control" | "vary");
        let outdated = NOT_REPLAYED.contains(&name) || (compressed && DIGESTS.contains(&name));
        (usual && !outdated) || cache.replay_headers.iter().any(|listed| **listed == *name)
    };
    let named = headers
        .iter()
        .filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value)));
    let header = |(name, value): (&str, &[u8])| {
        Some(Header {
            name: name.to_owned(),
            value: str::from_utf8(value).ok()?.to_owned(),
        })
    };
    named
        .filter(|(name, _)| is_replayed(name))
        .map(header)
        .collect()
}
