//! A request as the policy sees it: its route, and the value of each source.

mod caller;
mod metadata;
mod query;
mod value;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use ragweir_protocol::is_tenant_name;

pub use self::metadata::Metadata;
pub use self::query::Parameter;
pub use self::value::Value;
use crate::headers::{Headers, split_once};
use crate::json::Tree;
use crate::outcome::{Bypass, Refusal};
use crate::policy::{Policy, Route, Source, resolved};
use crate::tokens::Forecast;

/// What Envoy knows of the request whose callback is running. Each call costs, so none is made twice.
pub trait Incoming {
    fn header(&self, name: &str) -> Option<Vec<u8>>;
    fn headers(&self) -> Headers;
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    /// The `size` bytes that Envoy holds for the filter.
    fn body(&self, size: usize) -> Option<Vec<u8>>;
}

/// The first route that matches, and the request's headers. `None` passes untouched.
/// When a match is `likely`, all headers are fetched at once, and otherwise the path alone at first.
pub fn route<'p>(
    policy: &'p Policy,
    incoming: &impl Incoming,
    likely: bool,
) -> Option<(&'p Rc<Route>, Headers)> {
    let all = likely.then(|| incoming.headers());
    let header = |name| match &all {
        Some(headers) => headers.first(name).map(Cow::Borrowed),
        None => incoming.header(name).map(Cow::Owned),
    };
    let target = header(":path")?;
    let path = resolved(split_target(&target).0);
    let (method, envoy_route) = (OnceCell::new(), OnceCell::new());
    let route = policy.routes.iter().find(|route| {
        let chosen = |name: &str| {
            let chosen = envoy_route.get_or_init(|| incoming.property(&["xds", "route_name"]));
            chosen.as_deref() == Some(name.as_bytes())
        };
        let used = |listed: &str| {
            method.get_or_init(|| header(":method")).as_deref() == Some(listed.as_bytes())
        };
        let methods = &route.matcher.methods;
        route.matcher.target.matches(&path, chosen)
            && (methods.is_empty() || methods.iter().any(|listed| used(listed)))
    })?;
    let headers = (!route.is_exempt()).then(|| all.unwrap_or_else(|| incoming.headers()))?;
    let is_preflight = headers.first(":method") == Some(b"OPTIONS")
        && headers.has("origin")
        && headers.has("access-control-request-method");
    (!is_preflight).then_some((route, headers))
}

/// The path and the query.
fn split_target(target: &[u8]) -> (&[u8], &[u8]) {
    split_once(split_once(target, b'#').0, b'?')
}

/// Why the headers alone show that the body is not worth reading.
pub fn unreadable_body(headers: &Headers, max_body: usize) -> Option<Bypass> {
    const NEVER_JSON: [&[u8]; 5] = [
        b"multipart/",
        b"audio/",
        b"image/",
        b"video/",
        b"application/grpc",
    ];
    let kind = headers.first("content-type").unwrap_or_default();
    let is_kind = |start: &&[u8]| {
        kind.get(..start.len())
            .is_some_and(|k| k.eq_ignore_ascii_case(start))
    };
    if headers.has("upgrade") {
        Some(Bypass::Method)
    } else if headers.codings().next().is_some() {
        Some(Bypass::Compressed)
    } else if NEVER_JSON.iter().any(is_kind) {
        Some(Bypass::NotJson)
    } else {
        let too_large = headers.number("content-length")? > max_body as u64;
        too_large.then_some(Bypass::TooLarge)
    }
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    Whole(&'a [u8]),
    Unread(Bypass),
}

pub struct Asked<'a> {
    pub route: &'a Rc<Route>,
    pub headers: &'a Headers,
    pub body: Body<'a>,
    incoming: &'a dyn Incoming,
    tree: OnceCell<Result<Option<Tree<'a>>, Bypass>>,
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
            metadata: OnceCell::new(),
            caller: OnceCell::new(),
        }
    }

    /// `Ok(None)` for a request without a body.
    pub fn parsed(&self) -> Result<Option<&Tree<'a>>, Bypass> {
        let parsed = self.tree.get_or_init(|| match self.body {
            Body::Whole([]) => Ok(None),
            Body::Whole(bytes) => Tree::parse(bytes).map(Some),
            Body::Unread(why) => Err(why),
        });
        parsed.as_ref().map(Option::as_ref).map_err(|why| *why)
    }

    pub fn tree(&self) -> Option<&Tree<'a>> {
        self.parsed().ok().flatten()
    }

    /// `size` is the body's, as far as it is known.
    pub fn forecast(&self, size: u64) -> Forecast {
        let reserve = self.route.reserve_tokens;
        match self.route.is_inspected().then(|| self.tree()).flatten() {
            Some(tree) => Forecast::of_body(tree, reserve),
            None => Forecast::of_size(size, reserve),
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

    pub fn caller(&self) -> Option<&str> {
        let digest = || {
            caller::digest(
                self.headers,
                &self.route.credential_headers,
                self.metadata()?,
            )
        };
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
            Source::Cookie(name) => Value::of_lines(self.cookies(name)),
            Source::Query(name) => self.parameter(name),
            Source::Param(name) => Value::of_lines(self.path_parameter(name)),
            Source::Body(pointer) => self.tree().map_or(Value::Missing, |tree| {
                Value::of_nodes(&tree.select(pointer))
            }),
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

    pub fn parameter(&self, name: &str) -> Value<'a> {
        let named = self
            .parameters()
            .filter(|parameter| *parameter.name == *name.as_bytes());
        Value::of_lines(named.map(|parameter| parameter.value()))
    }

    fn cookies(&self, wanted: &str) -> impl Iterator<Item = Cow<'a, [u8]>> {
        let pairs = self
            .headers
            .all("cookie")
            .flat_map(|line| line.split(|&byte| byte == b';'));
        pairs.filter_map(move |pair| {
            let (name, value) = split_once(pair, b'=');
            let value = value.trim_ascii();
            let unquoted = value
                .strip_prefix(b"\"")
                .and_then(|rest| rest.strip_suffix(b"\""));
            (name.trim_ascii() == wanted.as_bytes()).then(|| unquoted.unwrap_or(value).into())
        })
    }

    fn path_parameter(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        let place = self.route.matcher.target.param(name)?;
        Some(
            resolved(self.path())
                .split(|&byte| byte == b'/')
                .nth(place)?
                .to_vec()
                .into(),
        )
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
