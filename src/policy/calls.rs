//! Which of an API's calls use LLM tokens.

use super::error::wrong;
use super::matcher::{Segment, Target};
use super::path;
use super::values::{from_text, glob_matches};

/// What a request is for, as far as its method and path tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Generates,
    /// It reserves nothing, costs nothing, and is not cached.
    Free,
    /// It reserves as if it generated, and costs nothing if its answer shows neither usage nor text.
    Unknown,
}

/// A method and the end of a path, since servers are mounted under any base.
#[derive(Clone, Debug)]
pub struct CallPattern {
    method: String,
    segments: Vec<String>,
}

from_text!(CallPattern, { "type": "string" }, |text| {
    let mut parts = text.split('/').map(|part| part.trim().to_owned());
    let method = parts.next().ok_or_else(|| wrong("not a call", "write POST /path"))?;
    Ok(CallPattern { method, segments: parts.collect() })
});

impl CallPattern {
    fn matches(&self, method: &[u8], path: &[&[u8]]) -> bool {
        let mut ends = self.segments.iter().rev().zip(path.iter().rev());
        glob_matches(&self.method, method)
            && self.segments.len() <= path.len()
            && ends.all(|(glob, segment)| glob_matches(glob, segment))
    }
}

#[derive(Debug)]
pub struct Calls {
    pub generating: Vec<CallPattern>,
    pub free: Vec<CallPattern>,
    pub writes: Vec<CallPattern>,
    pub defers: Vec<CallPattern>,
    /// Empty unless the route asks for usage.
    pub hides_usage: Vec<CallPattern>,
    /// The route has its question in the query.
    pub asks_by_get: bool,
}

impl Calls {
    pub fn is_write(&self, method: &[u8], written: &[u8], target: &Target) -> bool {
        let is_named = matches!(target, Target::Path(segments) if matches!(segments.last(), Some(Segment::Literal(_))));
        !is_named && is_loosely_among(&self.writes, method, written)
    }

    pub fn is_deferred(&self, method: &[u8], written: &[u8]) -> bool {
        is_loosely_among(&self.defers, method, written)
    }

    pub fn hides_usage(&self, method: &[u8], written: &[u8]) -> bool {
        is_loosely_among(&self.hides_usage, method, written)
    }

    pub fn purpose(&self, method: &[u8], written: &[u8], target: &Target) -> Purpose {
        let is_among = |patterns: &[CallPattern], path: Vec<&[u8]>| {
            patterns
                .iter()
                .any(|pattern| pattern.matches(method, &path))
        };
        let is_free = || {
            // A client must not be able to make a call look free by how it names a knowledge base.
            let fixed = |(place, segment)| {
                if target.is_param(place) {
                    &b"{}"[..]
                } else {
                    segment
                }
            };
            let segments = written.split(|&byte| byte == b'/').enumerate();
            path::is_plain(written) && is_among(&self.free, segments.map(fixed).collect())
        };
        let resolved = path::resolved(written);
        match method {
            _ if is_among(&self.generating, resolved.iter().map(|s| &**s).collect()) => {
                Purpose::Generates
            }
            b"GET" if self.asks_by_get => Purpose::Generates,
            b"POST" if is_free() => Purpose::Free,
            // The route names one path, so that is the one that generates.
            b"POST" if matches!(target, Target::Path(_)) => Purpose::Generates,
            b"POST" => Purpose::Unknown,
            _ => Purpose::Free,
        }
    }
}

/// In any letter case, and with any further slashes.
fn is_loosely_among(patterns: &[CallPattern], method: &[u8], written: &[u8]) -> bool {
    if patterns.is_empty() {
        return false;
    }
    let resolved = path::resolved(&written.to_ascii_lowercase());
    let segments = resolved.iter().map(|segment| &**segment);
    let path = Vec::from_iter(segments.filter(|segment| !segment.is_empty()));
    patterns
        .iter()
        .any(|pattern| pattern.matches(method, &path))
}
