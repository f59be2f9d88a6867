//! The backends, and which of them each route goes to. `--backend` is a short way to write the same.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::error::{Fault, Location, choose, wrong};
use super::gateway::{BackendFlag, Gateway};
use super::preset::Api;
use super::source::Source;
use super::values::{HeaderName, Name, Text, read_as};

/// For one route. Their names travel in a header.
pub const MOST_BACKENDS: usize = 64;
const HEAVIEST: u32 = 1000;
const PROVIDERS_DOMAINS: [&str; 4] = [
    ".anthropic.com",
    ".openai.azure.com",
    ".openai.com",
    ".services.ai.azure.com",
];

/// A server or a provider's account that routes can name.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Backend")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenBackend {
    /// An http or https URL, whose path goes before each request's. `HOST:PORT` keeps the client's `Host`.
    url: Text,
    /// The name of the environment variable that holds its key, which replaces the client's credentials.
    key: Option<Text>,
    /// The header for that key. Default: the one that the route's `api` takes.
    key_header: Option<HeaderName>,
    /// Its part of the load, from 1 to 1,000. Default: `1`.
    weight: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub struct Backend {
    /// Empty for a `--backend` that stands alone.
    pub name: String,
    /// Its place among the policy's names, if it has one.
    pub index: Option<usize>,
    pub weight: u32,
    /// The variable that holds it.
    pub key: Option<String>,
    pub origin: Origin,
    /// Equal for backends that lead to the same server.
    server: String,
    is_at_provider: bool,
}

#[derive(Debug, PartialEq)]
pub enum Origin {
    Policy {
        url: String,
        key_header: Option<String>,
    },
    /// The route that the flag names, which is empty for none, and this one's place among that route's flags.
    Flag { route: String, place: usize },
}

/// A route's backends in the order in which they are written, and then those of its `fallback`.
#[derive(Clone, Debug, PartialEq)]
pub struct Lineup {
    pub backends: Vec<Rc<Backend>>,
    /// How many of them are no fallback.
    pub regular: usize,
    /// After one of these statuses, a call goes on to the next.
    pub refusals: Vec<u16>,
}

/// What makes calls go to the same backend.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename_all = "snake_case")
)]
pub enum Affinity {
    None,
    #[cfg_attr(feature = "schema", schemars(skip))]
    PromptStart,
    #[cfg_attr(feature = "schema", schemars(untagged))]
    Source(Source),
}

/// What a route says of its backends.
pub struct Choice<'a> {
    pub route: &'a str,
    pub api: Option<Api>,
    pub backends: Option<&'a [Text]>,
    pub fallback: Option<&'a [Text]>,
}

/// Where a route's requests go.
pub struct Served {
    pub lineup: Option<Rc<Lineup>>,
    /// Some route to the same servers has a provider's preset.
    pub serves_provider: bool,
    /// One of its backends is among several on some route.
    pub shares_load: bool,
}

pub struct Backends {
    /// By [`Backend::index`].
    pub names: Vec<String>,
    /// The policy's own.
    pub written: Vec<Rc<Backend>>,
    pub by_route: Vec<Served>,
    /// For the requests that no route takes.
    pub other: Option<Rc<Lineup>>,
}

/// Whether it is OpenAI's, Anthropic's, or Azure's for their models.
pub fn is_providers_host(host: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    PROVIDERS_DOMAINS
        .iter()
        .any(|domain| host.ends_with(domain))
}

impl Affinity {
    pub fn source(&self) -> Option<&Source> {
        match self {
            Self::Source(source) => Some(source),
            Self::None | Self::PromptStart => None,
        }
    }
}

impl<'de> Deserialize<'de> for Affinity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let unclear = |_: D::Error| {
            let fix = "write none, or a source such as { header: x-session-id }";
            serde::de::Error::custom(wrong("does not say what to go by", fix))
        };
        match Value::deserialize(from)? {
            Value::String(word) => match word.trim().to_lowercase().as_str() {
                "none" => Ok(Self::None),
                word => read_as(word.into()).map(Self::Source).map_err(unclear),
            },
            source @ Value::Object(_) => read_as(source).map(Self::Source),
            other => read_as(other).map(Self::Source).map_err(unclear),
        }
    }
}

impl Lineup {
    fn new(backends: Vec<Rc<Backend>>, regular: usize) -> Self {
        Self {
            backends,
            regular,
            refusals: Vec::new(),
        }
    }

    /// Another API's 500 or 502 may come after the call has had its effect.
    fn speaking(mut self, api: Option<Api>) -> Rc<Self> {
        let is_hosted = api.is_some_and(|api| api.is_providers() || api == Api::Gemini);
        self.refusals = Vec::from([429, 503, 529]);
        self.refusals.extend(self.key_variables().map(|_| 401));
        self.refusals
            .extend([500, 502].into_iter().filter(|_| is_hosted));
        Rc::new(self)
    }

    pub fn has_several(&self) -> bool {
        self.backends.len() > 1
    }

    /// For the log. `None` if the gateway holds no key for any of them.
    pub fn key_variables(&self) -> Option<String> {
        let names = BTreeSet::from_iter(
            self.backends
                .iter()
                .filter_map(|backend| backend.key.as_deref()),
        );
        (!names.is_empty()).then(|| Vec::from_iter(names).join(" or "))
    }

    pub fn is_at_provider(&self) -> bool {
        self.backends.iter().any(|backend| backend.is_at_provider)
    }

    /// The one that a record of an object names. Where either side has no name, that is the first.
    pub fn find(&self, name: &str) -> Option<&Rc<Backend>> {
        let mut backends = self.backends.iter();
        backends.find(|backend| name.is_empty() || backend.name.is_empty() || backend.name == name)
    }

    fn servers(&self) -> impl Iterator<Item = &str> {
        self.backends.iter().map(|backend| &*backend.server)
    }
}

impl WrittenBackend {
    /// The URL and the variable are checked by the command that gives them to Envoy.
    fn validate(self, name: String, index: usize) -> Result<Backend, Fault> {
        let (at, weight) = (
            Location::default().field("backends").field(&name),
            self.weight.unwrap_or(1),
        );
        let fix = format!("write 1 to {HEAVIEST}");
        at.field("weight")
            .require((1..=HEAVIEST).contains(&weight), "out of range", &fix)?;
        let fix = "add `key`, or remove this";
        at.field("key_header").require(
            self.key.is_some() || self.key_header.is_none(),
            "there is no key to send",
            fix,
        )?;
        let is_usable = self
            .key_header
            .as_ref()
            .is_none_or(|header| !header.starts_with(':'));
        at.field("key_header").require(
            is_usable,
            "no key can be sent in this",
            "write a header like x-api-key",
        )?;
        let url = self.url.trim().to_owned();
        let after_scheme = url.split_once("://").map_or(&*url, |(_, rest)| rest);
        Ok(Backend {
            name,
            index: Some(index),
            weight,
            key: self.key.map(|key| key.trim().to_owned()),
            is_at_provider: after_scheme
                .split([':', '/'])
                .next()
                .is_some_and(is_providers_host),
            server: url.clone(),
            origin: Origin::Policy {
                url,
                key_header: self.key_header.map(|header| header.0),
            },
        })
    }
}

impl Backends {
    pub fn validate(
        written: BTreeMap<Name, WrittenBackend>,
        routes: &[Choice<'_>],
        gateway: &Gateway,
    ) -> Result<Self, Fault> {
        let mut all = Self {
            names: Vec::new(),
            written: Vec::new(),
            by_route: Vec::new(),
            other: None,
        };
        for (index, (name, backend)) in written.into_iter().enumerate() {
            all.names.push(name.0.clone());
            all.written.push(Rc::new(backend.validate(name.0, index)?));
        }
        let flagged =
            |(route, flag): (&String, _)| (route.clone(), all.lineup_of_flag(route, flag));
        let flags = BTreeMap::from_iter(gateway.backends.iter().map(flagged));
        let own = routes
            .iter()
            .enumerate()
            .map(|(index, route)| all.own_lineup(route, &flags, index));
        let own = own.collect::<Result<Vec<_>, _>>()?;
        let for_all = flags.get("").cloned().or_else(|| all.sole_lineup(&own));
        let followed = |api: Option<Api>| {
            let maker = api?.maker()?;
            let mut others = routes.iter().zip(&own);
            others.find_map(|(other, lineup)| {
                lineup
                    .clone()
                    .filter(|_| other.api.and_then(Api::maker) == Some(maker))
            })
        };
        let lineups = Vec::from_iter(routes.iter().zip(&own).map(|(route, own)| {
            let lineup = own
                .clone()
                .or_else(|| for_all.clone())
                .or_else(|| followed(route.api));
            lineup.map(|lineup| lineup.speaking(route.api))
        }));
        all.check_all_are_used(&lineups)?;
        all.by_route = Served::each(routes, &lineups);
        all.other = for_all.map(|lineup| lineup.speaking(None));
        Ok(all)
    }

    fn lineup_of_flag(&mut self, route: &str, flag: &BackendFlag) -> Lineup {
        let backend = |place: usize| {
            let name = flag.names.get(place).cloned().unwrap_or_default();
            self.names
                .extend((!name.is_empty() && !self.names.contains(&name)).then(|| name.clone()));
            Rc::new(Backend {
                index: self.names.iter().position(|other| *other == name),
                name,
                weight: 1,
                key: flag.key.clone(),
                origin: Origin::Flag {
                    route: route.to_owned(),
                    place,
                },
                server: flag.server.to_string(),
                is_at_provider: flag.is_provider,
            })
        };
        let count = flag.names.len().max(1);
        Lineup::new((0..count).map(backend).collect(), count)
    }

    /// What the route itself, or a flag with its name, says.
    fn own_lineup(
        &self,
        route: &Choice<'_>,
        flags: &BTreeMap<String, Lineup>,
        index: usize,
    ) -> Result<Option<Lineup>, Fault> {
        let at = Location::default().field("routes").item(index);
        let Some(regular) = route.backends else {
            at.field("fallback").require(
                route.fallback.is_none(),
                "there is nothing to fall back from",
                "add `backends` to this route",
            )?;
            return Ok(flags.get(route.route).cloned());
        };
        let here = at.field("backends");
        here.require(
            !flags.contains_key(route.route),
            "a flag gives this route a backend or a key too",
            "remove one of the two",
        )?;
        here.require(
            !regular.is_empty(),
            "this names no backend",
            "name one, or remove this",
        )?;
        let mut backends = Vec::new();
        for (field, names) in [
            ("backends", regular),
            ("fallback", route.fallback.unwrap_or_default()),
        ] {
            for (place, name) in names.iter().enumerate() {
                let at = at.field(field).item(place);
                let backend = self.named(name.trim(), &at)?;
                at.require(!backends.contains(backend), "named twice", "remove one")?;
                at.require(
                    backends.len() < MOST_BACKENDS,
                    "too many",
                    &format!("name at most {MOST_BACKENDS}"),
                )?;
                backends.push(backend.clone());
            }
        }
        Ok(Some(Lineup::new(backends, regular.len())))
    }

    fn named(&self, name: &str, at: &Location) -> Result<&Rc<Backend>, Fault> {
        self.written.iter().find(|backend| backend.name == name).ok_or_else(|| {
            let fix = match self.written.is_empty() {
                true => "describe it at the top, like `backends: { east: { url: https://east.example.com } }`".to_owned(),
                false => choose(name, self.written.iter().map(|backend| &*backend.name)),
            };
            wrong("the policy's `backends` has no such name", fix).at(at.clone())
        })
    }

    /// All of the policy's backends if no route names any, or those which every route that does agrees on.
    fn sole_lineup(&self, own: &[Option<Lineup>]) -> Option<Lineup> {
        self.written.first()?;
        let mut named = own.iter().flatten();
        match named.next() {
            None => Some(Lineup::new(self.written.clone(), self.written.len()))
                .filter(|all| all.regular <= MOST_BACKENDS),
            Some(first) => named.all(|other| other == first).then(|| first.clone()),
        }
    }

    fn check_all_are_used(&self, lineups: &[Option<Rc<Lineup>>]) -> Result<(), Fault> {
        let top = Location::default();
        for backend in &self.written {
            let is_used = lineups
                .iter()
                .flatten()
                .any(|lineup| lineup.backends.contains(backend));
            let fix = "name it in a route's `backends` or `fallback`, or remove it";
            top.field("backends").field(&backend.name).require(
                is_used,
                "no route goes to it",
                fix,
            )?;
        }
        Ok(())
    }
}

impl Served {
    fn each(routes: &[Choice<'_>], lineups: &[Option<Rc<Lineup>>]) -> Vec<Self> {
        let servers_where = |holds: &dyn Fn(&Choice<'_>, &Lineup) -> bool| {
            let chosen = routes.iter().zip(lineups).filter_map(|(route, lineup)| {
                lineup.as_deref().filter(|lineup| holds(route, lineup))
            });
            BTreeSet::from_iter(chosen.flat_map(Lineup::servers))
        };
        let of_providers = servers_where(&|route, _| route.api.is_some_and(Api::is_providers));
        let among_several = servers_where(&|_, lineup| lineup.has_several());
        let served = |lineup: &Option<Rc<Lineup>>| {
            let meets = |servers: &BTreeSet<&str>| {
                lineup
                    .iter()
                    .flat_map(|lineup| lineup.servers())
                    .any(|server| servers.contains(server))
            };
            Self {
                lineup: lineup.clone(),
                serves_provider: meets(&of_providers),
                shares_load: meets(&among_several),
            }
        };
        lineups.iter().map(served).collect()
    }
}
