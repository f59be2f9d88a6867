//! A request as the policy sees it: its route, and the value of each source.

mod caller;
mod freshness;
mod incoming;
mod metadata;
mod query;
mod routing;
mod value;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::rc::Rc;

use memchr::memmem;
use ragweir_protocol::{Hasher, is_tenant_name};

pub use self::freshness::Freshness;
pub use self::incoming::Incoming;
use self::incoming::split_target;
pub use self::metadata::Metadata;
pub use self::query::Parameter;
pub use self::routing::{
    Destination, NAME_ROUTES_VARIABLE, READY_PATH, ROUTE_HEADER, Routed, Routing, UNCLEAR_ROUTE,
    destination, route,
};
pub use self::value::Value;
use crate::api_call::ApiCall;
use crate::api_keys::TENANT_HEADER;
use crate::body::{BodyScanner, Facts, Need, Scanned, Unreadable};
use crate::forecast::{Forecast, model_name};
use crate::headers::Headers;
use crate::json::{Pointer, Tree};
use crate::outcome::{Bypass, Refusal};
use crate::policy::path::{self, Segments};
use crate::policy::{Api, Condition, Mode, Purpose, Route, Source};

const LONGEST_USER: usize = 256;

/// Why the headers alone show that the body is not worth reading.
pub fn unreadable_body(headers: &Headers, max_body: usize) -> Option<Bypass> {
    if headers.has("upgrade") {
        Some(Bypass::Method)
    } else if headers.codings().next().is_some() {
        Some(Bypass::Compressed)
    } else if headers.is_upload() || headers.has_foreign_charset() {
        Some(Bypass::NotJson)
    } else {
        let too_large = headers.number("content-length")? > max_body as u64;
        too_large.then_some(Bypass::TooLarge)
    }
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Whole(&'a [u8]),
    /// Envoy holds all of it, which has this size. The guards read it, and the cache does not.
    Held(usize, Bypass),
    Unread(Bypass),
}

pub struct Asked<'a> {
    pub route: &'a Rc<Route>,
    pub headers: &'a Headers,
    pub body: Body<'a>,
    incoming: &'a dyn Incoming,
    tree: OnceCell<Result<Option<Tree<'a>>, Bypass>>,
    scanned: OnceCell<Scanned>,
    api_call: OnceCell<Option<ApiCall>>,
    metadata: OnceCell<Option<Metadata>>,
    caller: OnceCell<Option<String>>,
}

impl<'a> Asked<'a> {
    pub fn new(
        route: &'a Rc<Route>,
        headers: &'a Headers,
        body: Body<'a>,
        incoming: &'a dyn Incoming,
    ) -> Self {
        Self {
            route,
            headers,
            body,
            incoming,
            tree: OnceCell::new(),
            scanned: OnceCell::new(),
            api_call: OnceCell::new(),
            metadata: OnceCell::new(),
            caller: OnceCell::new(),
        }
    }

    /// `Ok(None)` for a request without a body.
    pub fn parsed(&self) -> Result<Option<&Tree<'a>>, Bypass> {
        let parsed = self.tree.get_or_init(|| match self.body {
            Body::Whole([]) => Ok(None),
            Body::Whole(bytes) => Tree::parse(bytes).map(Some),
            Body::Held(_, why) | Body::Unread(why) => Err(why),
        });
        parsed.as_ref().map(Option::as_ref).map_err(|why| *why)
    }

    pub fn tree(&self) -> Option<&Tree<'a>> {
        self.parsed().ok().flatten()
    }

    /// What the body says. Of one that is `Unread`, only the size is known.
    pub fn facts(&self) -> &Facts {
        &self.scanned().facts
    }

    fn scanned(&self) -> &Scanned {
        self.scanned.get_or_init(|| {
            let known = |facts| Scanned {
                facts,
                sources: Vec::new(),
            };
            let scanner = || {
                BodyScanner::new(
                    self.route,
                    self.headers,
                    matches!(self.body, Body::Held(..)),
                )
            };
            match (self.body, self.tree()) {
                (Body::Whole([]), _) => known(Facts {
                    model: Some(Rc::default()),
                    ..Facts::unread(0, None, self.route)
                }),
                (_, Some(tree)) => {
                    let mut facts = Facts::of_tree(tree, self.route);
                    facts.forecast.skips_preparing = self
                        .route
                        .prepares_unless
                        .iter()
                        .any(|condition| self.meets(condition));
                    known(facts)
                }
                (Body::Whole(bytes), None) => {
                    let mut scanner = scanner();
                    scanner.feed(bytes);
                    scanner.finish()
                }
                (Body::Held(size, _), None) => {
                    let mut scanner = scanner();
                    self.incoming
                        .pieces(0..size, &mut |piece| scanner.feed(piece));
                    scanner.finish()
                }
                (body, None) => {
                    let doubt = match body {
                        Body::Unread(Bypass::TooLarge) => Unreadable::TooLarge,
                        Body::Unread(Bypass::Compressed) => Unreadable::Coding,
                        _ => Unreadable::Unseen,
                    };
                    known(Facts::unread(scanner().tokens(), Some(doubt), self.route))
                }
            }
        })
    }

    /// How far the route's guards depend on the body. The headers alone decide that.
    pub fn need(&self) -> Need {
        let route = self.route;
        let is_upload = || matches!(self.api_call(), Some(ApiCall::Known(call)) if call.is_upload);
        let names_objects = route.objects.is_some() && !is_upload();
        if names_objects && route.guards_objects() {
            return Need::Always;
        }
        let steers = names_objects
            || (route.affinity.is_some() && !self.headers.is_upload() && !is_upload());
        let least = if steers {
            Need::IfReadable
        } else {
            Need::Nothing
        };
        let has_guards = route.reserves_tokens() || !route.guarded_pointers.is_empty();
        if !has_guards || route.mode == Mode::Shadow || self.headers.has("upgrade") {
            return least;
        }
        match route.reserves_tokens().then(|| self.purpose()) {
            Some(Purpose::Generates) if route.api != Api::Json => Need::Always,
            Some(Purpose::Free) if route.guarded_pointers.is_empty() => least,
            _ if self.headers.is_upload() => least,
            _ => Need::IfJson,
        }
    }

    /// A hash that is equal for calls which should go to the same backend, on every gateway.
    pub fn affinity(&self, tenant: &str, model: &str, facts: &Facts) -> Option<u64> {
        let value = match self.route.affinity.as_ref()?.source() {
            Some(source) => Some(self.value(source))
                .filter(|value| *value != Value::Missing)?
                .encoded(),
            None => facts.start?.to_le_bytes().into(),
        };
        let digest = Hasher::new("affinity")
            .field(tenant)
            .field(model)
            .field(value)
            .finish();
        digest.first_chunk().copied().map(u64::from_le_bytes)
    }

    /// What it is in a provider's API. `None` if servers differ on that.
    pub fn api_call(&self) -> Option<&ApiCall> {
        let call = self.api_call.get_or_init(|| {
            let (method, written) = (self.method(), self.path());
            if path::is_plain(written) {
                return Some(ApiCall::of(
                    method,
                    &Vec::from_iter(written.split(|&byte| byte == b'/')),
                ));
            }
            let of_reading = |reading: Segments<'_>| {
                ApiCall::of(
                    method,
                    &Vec::from_iter(reading.iter().map(|segment| &**segment)),
                )
            };
            let mut calls = path::readings(written).into_iter().map(of_reading);
            calls
                .next()
                .filter(|first| calls.all(|other| other == *first))
        });
        call.as_ref()
    }

    /// Only a condition on the body can hold.
    pub fn meets(&self, condition: &Condition) -> bool {
        let (Condition::At(pointer, test), Some(tree)) = (condition, self.tree()) else {
            return false;
        };
        let found = tree.select(pointer);
        !found.is_empty() && found.iter().all(|node| test.passes(node))
    }

    /// Whether it holds for any of the values that it points at.
    pub fn meets_in_part(&self, condition: &Condition) -> bool {
        matches!((condition, self.tree()), (Condition::At(pointer, test), Some(tree)) if tree.select(pointer).iter().any(|node| test.passes(node)))
    }

    pub fn prepares(&self, forecast: Forecast) -> bool {
        !self.route.prepares_unless.is_empty() && !forecast.skips_preparing
    }

    pub fn purpose(&self) -> Purpose {
        // A WebSocket opens with a GET, and may then generate.
        if self.headers.has("upgrade") {
            return Purpose::Unknown;
        }
        (self.route.calls).purpose(self.method(), self.path(), &self.route.matcher.target)
    }

    pub fn method(&self) -> &'a [u8] {
        self.headers.first(":method").unwrap_or_default()
    }

    pub fn wants_stream(&self, forecast: Forecast) -> bool {
        let has =
            |text: &[u8], part: &[u8]| memmem::find(&text.to_ascii_lowercase(), part).is_some();
        let last_segment = self.path().rsplit(|&byte| byte == b'/').next();
        // Of a body that was not read, nothing is stored, and a stream's usage should still be found.
        let by_default = self.route.streams_by_default || matches!(self.body, Body::Unread(_));
        forecast.wants_stream.unwrap_or(by_default)
            || has(last_segment.unwrap_or_default(), b"stream")
            || self.parameter("stream") == Value::of_text(&b"true"[..])
            || self
                .headers
                .all("accept")
                .any(|kinds| has(kinds, b"text/event-stream"))
    }

    /// Gemini's calls have their model in the path.
    pub fn model_in_path(&self) -> Option<Rc<str>> {
        let segments = (self.route.api == Api::Gemini).then(|| path::resolved(self.path()))?;
        let last = String::from_utf8_lossy(segments.iter().rfind(|segment| !segment.is_empty())?);
        Some(model_name(last.rsplit_once(':')?.0))
    }

    /// `None` if Envoy does not hold all of the body.
    pub fn body_size(&self) -> Option<usize> {
        match self.body {
            Body::Whole(bytes) => Some(bytes.len()),
            Body::Held(size, _) => Some(size),
            Body::Unread(_) => None,
        }
    }

    pub fn body_part(&self, part: Range<usize>) -> Option<Cow<'a, [u8]>> {
        match self.body {
            Body::Whole(bytes) => bytes.get(part).map(Cow::from),
            Body::Held(..) => self.incoming.body(part).map(Cow::from),
            Body::Unread(_) => None,
        }
    }

    /// As the client spelled it.
    pub fn path(&self) -> &'a [u8] {
        split_target(self.headers.first(":path").unwrap_or_default()).0
    }

    pub fn parameters(&self) -> impl Iterator<Item = Parameter<'a>> + use<'a> {
        query::parameters(split_target(self.headers.first(":path").unwrap_or_default()).1)
    }

    pub fn tenant(&self) -> Result<Rc<str>, Refusal> {
        match self.value(&self.route.tenant) {
            Value::Missing => Err(Refusal::TenantRequired),
            Value::Text(name) => {
                let name = str::from_utf8(&name)
                    .ok()
                    .filter(|name| is_tenant_name(name));
                name.map(Rc::from).ok_or(Refusal::TenantInvalid)
            }
            _ => Err(Refusal::TenantInvalid),
        }
    }

    /// The tenant's own end user.
    pub fn user(&self) -> Option<Rc<str>> {
        let name = self
            .value(self.route.user.as_ref()?)
            .names()
            .into_iter()
            .next()?;
        let name = name.get(..name.floor_char_boundary(LONGEST_USER))?;
        Some(name.replace(char::is_control, " ").into())
    }

    pub fn caller(&self) -> Option<&str> {
        let digest = || caller::digest(self.headers, &self.route.credentials, self.metadata()?);
        self.caller
            .get_or_init(|| digest().map(hex::encode))
            .as_deref()
    }

    /// What a purge can name this request's caller by.
    pub fn caller_names(&self) -> Vec<String> {
        let mut names = self.claim("sub").names();
        names.extend(self.caller().map(str::to_owned));
        names
    }

    pub fn value<'s>(&'s self, source: &'s Source) -> Value<'s> {
        match source {
            Source::Header(name) => Value::of_lines(self.headers.all(name).map(Cow::from)),
            // The host has checked the key, and has set this.
            Source::ApiKey => Value::of_lines(self.headers.all(TENANT_HEADER).map(Cow::from)),
            Source::Cookie(wanted) => {
                let named = |(name, value): (_, &'s [u8])| {
                    (name == wanted.as_bytes()).then(|| value.into())
                };
                Value::of_lines(self.headers.cookies().filter_map(named))
            }
            Source::Query(name) => self.parameter(name),
            Source::Param(name) => Value::of_lines(self.path_parameter(name)),
            Source::Body(pointer) => match self.tree() {
                Some(tree) => Value::of_nodes(&tree.select(pointer)),
                None => self.scanned_value(pointer).unwrap_or(Value::Missing),
            },
            Source::Value(text) => Value::Text(text.as_bytes().into()),
            Source::Claim(name) => self.claim(name),
            Source::Metadata(path) => {
                let dynamic = self
                    .metadata()
                    .and_then(|metadata| metadata.get(path.steps()));
                dynamic
                    .or_else(|| {
                        self.read_metadata(&["xds", "route_metadata"])?
                            .get(path.steps())
                    })
                    .unwrap_or(Value::Missing)
            }
            Source::Caller => Value::of_lines(self.caller().map(|digest| digest.as_bytes().into())),
            Source::ClientIp => Value::of_lines(self.client_ip().map(|ip| ip.into_bytes().into())),
        }
    }

    fn scanned_value(&self, pointer: &Pointer) -> Option<Value<'_>> {
        let place = self
            .route
            .guarded_pointers
            .iter()
            .position(|guarded| guarded == pointer)?;
        let texts = self.scanned().sources.get(place)?;
        let mut values = texts.iter().map(|text| Value::of_text(text.as_bytes()));
        if texts.len() > 1 {
            Some(Value::Set(values.collect()))
        } else {
            values.next()
        }
    }

    pub fn parameter(&self, name: &str) -> Value<'a> {
        let named = self
            .parameters()
            .filter(|parameter| *parameter.name == *name.as_bytes());
        Value::of_lines(named.map(|parameter| parameter.value()))
    }

    fn path_parameter(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let (target, written) = (&self.route.matcher.target, self.path());
        let place = target.param(name)?;
        if path::is_plain(written) {
            return written
                .split(|&byte| byte == b'/')
                .nth(place)
                .map(Cow::from);
        }
        // All readings that fit the route agree, or the request has been refused.
        let fits = |reading: &Segments<'_>| {
            target.matches_loosely(&Vec::from_iter(reading.iter().map(|s| &**s)))
        };
        path::readings(written)
            .into_iter()
            .find(fits)?
            .into_iter()
            .nth(place)
    }

    fn claim(&self, name: &str) -> Value<'static> {
        self.metadata()
            .map_or(Value::Missing, |metadata| metadata.claim(name))
    }

    /// `None` if it cannot be read, which is not the same as there being none.
    fn metadata(&self) -> Option<&Metadata> {
        self.metadata
            .get_or_init(|| self.read_metadata(&["metadata"]))
            .as_ref()
    }

    fn read_metadata(&self, path: &[&str]) -> Option<Metadata> {
        prost::Message::decode(&*self.incoming.property(path).unwrap_or_default()).ok()
    }

    fn client_ip(&self) -> Option<String> {
        let address = String::from_utf8(self.incoming.property(&["source", "address"])?).ok()?;
        Some(
            match address.parse::<SocketAddr>().ok()?.ip().to_canonical() {
                IpAddr::V4(ip) => ip.to_string(),
                // One subscriber has a whole /64.
                IpAddr::V6(ip) => format!("{}/64", Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64)),
            },
        )
    }
}
