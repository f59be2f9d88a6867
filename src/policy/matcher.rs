//! Which requests a route takes.

use serde::Deserialize;

use super::error::{Wrong, wrong};
use super::path::resolved;
use super::values::{HeaderName, Method, Several, Text};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written")
)]
#[serde(try_from = "Written")]
pub struct Matcher {
    pub target: Target,
    /// Empty for any.
    pub methods: Vec<Method>,
    pub header: Option<HeaderName>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Path(Vec<Segment>),
    Prefix(Vec<u8>),
    EnvoyRoute(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Literal(Vec<u8>),
    Param(String),
}

/// One of `path`, `prefix` and `envoy_route`.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "MatchFields")
)]
#[serde(deny_unknown_fields)]
struct Written {
    /// The whole path. A `{NAME}` segment matches any one segment.
    path: Option<Text>,
    /// The start of the path.
    prefix: Option<Text>,
    /// The name of the route that Envoy chose.
    envoy_route: Option<Text>,
    /// The HTTP methods to take. Default: any.
    methods: Option<Several<Method>>,
    /// Takes only requests that have this header. It tells apart two APIs that have the same path.
    header: Option<HeaderName>,
}

impl TryFrom<Written> for Matcher {
    type Error = Wrong;

    fn try_from(written: Written) -> Result<Self, Wrong> {
        let target = match (written.path, written.prefix, written.envoy_route) {
            (Some(path), None, None) => Target::Path(segments(&written_path(&path)?)?),
            (None, Some(prefix), None) if prefix.contains(['{', '}']) => {
                return Err(wrong("a prefix has no {NAME} segments", "use `path`"));
            }
            (None, Some(prefix), None) => Target::Prefix(written_path(&prefix)?),
            (None, None, Some(name)) => Target::EnvoyRoute(name.0),
            _ => {
                let fix = "give exactly one of path, prefix and envoy_route";
                return Err(wrong("not one way to match", fix));
            }
        };
        let methods = written.methods.map(|methods| methods.to_vec());
        if methods.as_ref().is_some_and(Vec::is_empty) {
            return Err(wrong(
                "no method would match",
                "list one, or leave `methods` out",
            ));
        }
        Ok(Self {
            target,
            methods: methods.unwrap_or_default(),
            header: written.header,
        })
    }
}

fn written_path(text: &str) -> Result<Vec<u8>, Wrong> {
    if !text.starts_with('/') || text.contains(['?', '#', '*']) {
        let fix = "start it with /, leave out any query, and use `prefix` or {NAME} in place of *";
        return Err(wrong("not a path", fix));
    }
    Ok(resolved(text.trim_end().as_bytes()).join(&b'/'))
}

fn segments(path: &[u8]) -> Result<Vec<Segment>, Wrong> {
    let mut segments = Vec::new();
    for part in path.split(|&byte| byte == b'/') {
        let name = part
            .strip_prefix(b"{")
            .and_then(|rest| rest.strip_suffix(b"}"));
        let inner = name.unwrap_or(part);
        let segment = match name {
            Some(name) => Segment::Param(String::from_utf8_lossy(name).into_owned()),
            None => Segment::Literal(part.to_vec()),
        };
        let unusable = name.is_some() && (inner.is_empty() || segments.contains(&segment));
        if unusable || inner.contains(&b'{') || inner.contains(&b'}') {
            let fix = "give each parameter a whole segment and its own name, like /kb/{kb}/ask";
            return Err(wrong("the braces do not make a parameter", fix));
        }
        segments.push(segment);
    }
    Ok(segments)
}

impl Segment {
    /// Text that it matches. A parameter's is matched by no literal, since none has braces.
    pub fn example(&self) -> &[u8] {
        match self {
            Self::Literal(literal) => literal,
            Self::Param(_) => b"{}",
        }
    }
}

impl Matcher {
    /// Whether every request that `later` takes is plainly one that this takes.
    pub fn hides(&self, later: &Self) -> bool {
        let listed = |method| self.methods.contains(method);
        let methods = self.methods.is_empty()
            || (!later.methods.is_empty() && later.methods.iter().all(listed));
        let targets = match (&self.target, &later.target) {
            (Target::Prefix(prefix), Target::Prefix(longer)) => longer.starts_with(prefix),
            (Target::Prefix(_) | Target::Path(_), Target::Path(segments)) => {
                let example = segments.iter().map(Segment::example);
                self.target.matches(example, |_| false)
            }
            (earlier, later) => earlier == later,
        };
        methods && targets && (self.header.is_none() || self.header == later.header)
    }
}

impl Target {
    /// `parts` are a path's segments. `envoy_route` is asked only if it matters.
    pub fn matches<'a>(
        &self,
        parts: impl Iterator<Item = &'a [u8]>,
        envoy_route: impl FnOnce(&str) -> bool,
    ) -> bool {
        self.matches_by(<[u8]>::eq, parts, envoy_route)
    }

    /// As Express and ASP.NET read a path: in any letter case, and with or without a slash at its end.
    pub fn matches_loosely(&self, parts: &[&[u8]]) -> bool {
        let bare = parts.strip_suffix(&[&b""[..]]).unwrap_or(parts);
        let slashed = bare.iter().copied().chain([&b""[..]]);
        let same = <[u8]>::eq_ignore_ascii_case;
        self.matches_by(same, bare.iter().copied(), |_| false)
            || (matches!(self, Self::Path(_)) || bare.len() < parts.len())
                && self.matches_by(same, slashed, |_| false)
    }

    fn matches_by<'a>(
        &self,
        same: impl Fn(&[u8], &[u8]) -> bool,
        mut parts: impl Iterator<Item = &'a [u8]>,
        envoy_route: impl FnOnce(&str) -> bool,
    ) -> bool {
        match self {
            Self::Prefix(prefix) => {
                let mut wanted = prefix.split(|&byte| byte == b'/');
                let last = wanted.next_back().unwrap_or_default();
                wanted.all(|segment| parts.next().is_some_and(|part| same(part, segment)))
                    && (parts.next().and_then(|part| part.get(..last.len())))
                        .is_some_and(|start| same(start, last))
            }
            Self::EnvoyRoute(name) => envoy_route(name),
            Self::Path(segments) => {
                let fits = |segment: &Segment| match (segment, parts.next()) {
                    (Segment::Literal(literal), Some(part)) => same(literal, part),
                    (Segment::Param(_), Some(part)) => !part.is_empty(),
                    (_, None) => false,
                };
                segments.iter().all(fits) && parts.next().is_none()
            }
        }
    }

    /// Whether the client chooses the path's segment at this place.
    pub fn is_param(&self, place: usize) -> bool {
        matches!(self, Self::Path(segments) if matches!(segments.get(place), Some(Segment::Param(_))))
    }

    /// Which of the path's segments the parameter is.
    pub fn param(&self, name: &str) -> Option<usize> {
        let Self::Path(segments) = self else {
            return None;
        };
        let is_it = |segment: &Segment| matches!(segment, Segment::Param(other) if other == name);
        segments.iter().position(is_it)
    }
}
