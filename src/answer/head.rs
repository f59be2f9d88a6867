//! What a response's status and headers say about storing it.

use std::time::Duration;

use ragweir_protocol::Header;

use super::cookies;
use super::obstacle::Obstacle;
use crate::headers::{Headers, number};
use crate::outcome::Unstored;
use crate::policy::{Cache, Directive, Route, Source};

/// Either every key has these, or no request that is cached does: a preflight's, and those with which
/// Next.js navigates between pages.
const HARMLESS_TO_VARY_ON: [&str; 11] = [
    "accept-encoding",
    "access-control-request-headers",
    "access-control-request-method",
    "content-type",
    "host",
    "next-router-prefetch",
    "next-router-segment-prefetch",
    "next-router-state-tree",
    "next-url",
    "origin",
    "rsc",
];

/// Google's front end adds these to every answer.
const VARIED_BY_HABIT: [&str; 2] = ["referer", "x-origin"];

/// A hit carries the decoded body, framed anew.
const NOT_REPLAYED: [&str; 2] = ["content-encoding", "content-length"];
/// These describe the compressed bytes, if the answer came so.
const DIGESTS: [&str; 2] = ["content-digest", "content-md5"];

pub struct Storable {
    pub headers: Vec<Header>,
    pub max_age: Option<Duration>,
    pub never_stale: bool,
    /// It says `no-cache`, which servers put on every stream by habit.
    only_as_stream: bool,
}

pub fn check_status(status: u16) -> Result<(), Unstored> {
    match status {
        200 => Ok(()),
        401 | 403 => Err(Unstored::Denied),
        408 | 429 | 500.. => Err(Unstored::BackendError),
        _ => Err(Unstored::Status),
    }
}

pub fn storable(headers: &Headers, route: &Route, cache: &Cache) -> Result<Storable, Obstacle> {
    if let Some(name) = cookies::first_personal(headers, &cache.ignore_cookies) {
        return Err(Obstacle::naming(Unstored::SetCookie, name));
    }
    let heeded = |directive: Directive| !cache.ignore_cache_control.contains(&directive);
    let says = |directive: &str| headers.directive(directive).is_some();
    let forbids = |directive: Directive| heeded(directive) && says(directive.into());
    let max_age = (headers.directive("s-maxage")).or_else(|| headers.directive("max-age"));
    let age = headers.number("age").unwrap_or(0);
    let max_age = max_age
        .map(|seconds| number(seconds).unwrap_or(0).saturating_sub(age))
        // Beside `no-cache`, 0 only says the same again.
        .filter(|&seconds| heeded(Directive::MaxAge) && (seconds > 0 || !says("no-cache")));
    let mut forbidding = Vec::from_iter([Directive::NoStore, Directive::Private]);
    forbidding.retain(|&directive| forbids(directive));
    forbidding.extend((max_age == Some(0)).then_some(Directive::MaxAge));
    if !forbidding.is_empty() {
        let names = Vec::from_iter(forbidding.iter().map(<&str>::from)).join(", ");
        return Err(Obstacle::naming(Unstored::CacheControl, names.as_bytes()));
    }
    let mut varied = headers.list("vary").map(<[u8]>::to_ascii_lowercase);
    if let Some(name) = varied.find(|name| !is_keyed(name, route, cache)) {
        return Err(Obstacle::naming(Unstored::Vary, &name));
    }
    Ok(Storable {
        headers: replayed(headers, cache).ok_or(Unstored::BadHeader)?,
        max_age: max_age.map(Duration::from_secs),
        never_stale: says("must-revalidate") || says("proxy-revalidate"),
        only_as_stream: route.means_its_headers && forbids(Directive::NoCache),
    })
}

impl Storable {
    /// The rest of the checks, which need to know whether the answer is a stream.
    pub fn check_framing(&self, route: &Route, is_stream: bool) -> Result<(), Obstacle> {
        match is_stream {
            true if route.reading.done_when.is_empty() => Err(Unstored::NoDoneWhen.into()),
            false if self.only_as_stream => {
                Err(Obstacle::naming(Unstored::CacheControl, b"no-cache"))
            }
            _ => Ok(()),
        }
    }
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
    HARMLESS_TO_VARY_ON.into_iter().any(is_it)
        || (!route.means_its_headers && VARIED_BY_HABIT.into_iter().any(is_it))
        || (cache.headers.iter().chain(&route.selectors)).any(|header| is_it(header))
        || sources.chain(conversation).any(|source| match source {
            Source::Caller => route.credentials.are_in(name),
            source => source.header().is_some_and(is_it),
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
