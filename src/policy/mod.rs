//! The policy: YAML in, validated types out.

pub(crate) mod account;
mod answer;
pub(crate) mod backends;
mod cache;
pub(crate) mod calls;
mod condition;
mod credentials;
mod document;
mod error;
pub(crate) mod gateway;
mod hidden;
mod item_shape;
pub(crate) mod limits;
mod matcher;
mod mode;
pub(crate) mod outline;
pub(crate) mod path;
pub(crate) mod preset;
mod prices;
mod queue;
mod reading;
pub(crate) mod route;
mod sections;
mod source;
pub(crate) mod terms;
mod tools;
pub(crate) mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::LARGEST_ANSWER;
use serde::Deserialize;

use self::account::ObjectPattern;
pub(crate) use self::account::{ProviderAccount, REQUEST_OVERRIDES, SharedObjects};
pub(crate) use self::backends::{Affinity, Backend, Lineup};
use self::backends::{Backends, WrittenBackend};
pub(crate) use self::cache::{Cache, Directive, Fallback, Normalize, OnWaitTimeout};
pub(crate) use self::calls::Purpose;
pub(crate) use self::condition::{Condition, End};
pub(crate) use self::credentials::Credentials;
use self::document::Document;
pub use self::error::PolicyError;
use self::error::{Fault, Location};
use self::gateway::{Authentication, Collector, Gateway};
pub(crate) use self::item_shape::ItemShape;
pub(crate) use self::limits::{Limit, Quota, Unit};
use self::limits::{WrittenLimit, WrittenOverrides};
pub(crate) use self::matcher::{Matcher, Target};
pub(crate) use self::mode::Mode;
pub(crate) use self::preset::Api;
use self::preset::Presets;
use self::prices::WrittenPrice;
pub(crate) use self::prices::{Price, Prices, is_standard_tier};
pub(crate) use self::reading::{
    Check, Choices, Listed, Made, Modality, Reading, Report, Runs, Sum, VersionSource,
};
pub(crate) use self::route::{OutageMode, Route};
use self::route::{Surroundings, WrittenRoute};
pub(crate) use self::source::{Question, Source};
pub(crate) use self::terms::Settings;
pub(crate) use self::tools::Tool;
pub(crate) use self::values::{Glob, glob_matches};
use self::values::{HeaderName, Name, Several, Size, Span, Text, Zone, from_word};

use crate::api_keys::FileKeys;

const MIB: u64 = 1 << 20;

/// A policy tells ragweir who is asking, what to cache and what to limit.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Policy")
)]
#[serde(deny_unknown_fields)]
struct Written {
    /// Where the tenant's name comes from. Write it here or on each route, and have authentication
    /// set it before ragweir runs. A request without it gets a 401. It gets a 400 if the name is
    /// repeated, is `*`, `.` or `..`, is not UTF-8, has control characters or is over 256 bytes.
    tenant: Option<Source>,
    /// Where the name of the tenant's own end user comes from, for usage and the request log. It is cut at 256
    /// bytes. Default: none.
    user: Option<Source>,
    /// Write `true` if something before ragweir checks each client and sets its tenant. `--api-keys`,
    /// `--jwks` and a tenant from an `api_key`, a `claim` or `metadata` say so too. Otherwise a hit needs the same
    /// credentials as the miss before it. Default: `false`.
    #[serde(default)]
    authenticated: bool,
    /// The backends that routes can name. If no route names any, all of them share every route's load.
    #[serde(default)]
    backends: BTreeMap<Name, WrittenBackend>,
    /// Your own objects at the provider, which every tenant may use in a call and none may change.
    /// `["*"]` lets tenants use and change each other's too. Default: none.
    shared_objects: Option<Several<ObjectPattern>>,
    /// `refuse` gives a 404 to a request that no route takes. Default: `pass`.
    #[serde(default)]
    other_requests: OtherRequests,
    /// The headers that tell one caller from another. Default: `[authorization, x-api-key, api-key,
    /// x-goog-api-key, cookie]`.
    credential_headers: Option<Vec<HeaderName>>,
    /// The only cookies that tell one caller from another. Set it if an analytics cookie changes
    /// with each request. Default: all.
    credential_cookies: Option<Vec<Glob>>,
    /// How the filter reaches the bridge.
    #[serde(default)]
    bridge: WrittenBridge,
    /// A larger request skips the cache, and is still limited and checked. At most `64MiB`. Default: `512KiB`, or
    /// `16MiB` on a route with `per_item`.
    max_body: Option<Size>,
    /// A larger answer is passed on and not stored. You may write at most `16MiB`. Default: `1MiB`,
    /// or `192MiB` on a route with `per_item`, which stores an answer in parts.
    max_answer: Option<Size>,
    /// The memory in which each worker keeps copies of entries. `0` turns it off. At most `256MiB`.
    /// Default: `32MiB`.
    local_cache: Option<Size>,
    /// Write `false` where Envoy's `allow_on_headers_stop_iteration` cannot be set, and put Envoy's
    /// buffer filter after ragweir. Default: `true`.
    hold_headers: Option<bool>,
    /// Writes the request log to standard output, and gives your own Envoy's access log its fields. Default: `false`.
    #[serde(default)]
    access_log: bool,
    /// The limits that routes can name. Routes that name the same limit share its bucket.
    #[serde(default)]
    limits: BTreeMap<Name, WrittenLimit>,
    /// What each model's tokens cost. Budgets of money and the record of usage need these.
    #[serde(default)]
    prices: Vec<WrittenPrice>,
    /// The zone whose midnight ends a day, for budgets and usage. Default: `UTC`.
    time_zone: Option<Zone>,
    /// Where the name of a request's plan comes from. A missing or unknown plan gets the amounts in
    /// `limits`. Without this, only the admin API gives a tenant a plan.
    plan: Option<Source>,
    /// For each plan, the amounts, bursts and weights that replace those in `limits`.
    #[serde(default)]
    plans: WrittenOverrides,
    /// For single tenants, the amounts, bursts and weights that replace those of `limits` and of their plan.
    #[serde(default)]
    tenants: WrittenOverrides,
    /// The first route that matches takes the request. None takes a CORS preflight.
    routes: Vec<WrittenRoute>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum OtherRequests {
    #[default]
    Pass,
    Refuse,
}

from_word!(OtherRequests);

#[derive(Default, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Bridge")
)]
#[serde(deny_unknown_fields)]
struct WrittenBridge {
    /// The Envoy cluster that leads to the bridge. Default: `ragweir_bridge`.
    cluster: Option<Text>,
    /// How long the bridge and Redis may answer nothing before requests go on as in an outage. It
    /// must allow for one round trip to Redis. At most `20s`. Default: `250ms`.
    timeout: Option<Span>,
}

/// A validated policy.
#[derive(Clone, Debug)]
pub struct Policy {
    bridge_cluster: String,
    pub(crate) bridge_timeout: Duration,
    pub(crate) local_cache: u64,
    hold_headers: bool,
    pub(crate) access_log: bool,
    pub(crate) has_request_log: bool,
    pub(crate) collector: Option<Collector>,
    /// `None` without `--api-keys`.
    pub(crate) file_keys: Option<FileKeys>,
    pub(crate) has_conversations: bool,
    pub(crate) routes: Vec<Rc<Route>>,
    pub(crate) other_requests: OtherRequests,
    /// Those that are written in it.
    pub(crate) backends: Vec<Rc<Backend>>,
    /// Of those, and of several that `--backend` gives one route.
    pub(crate) backend_names: Vec<String>,
    /// These two are for the requests that no route takes.
    pub(crate) other_lineup: Option<Rc<Lineup>>,
    pub(crate) other_account: Option<Rc<ProviderAccount>>,
    pub(crate) limits: Vec<Rc<Limit>>,
    pub(crate) prices: Prices,
    pub(crate) time_zone: &'static str,
    /// As they are announced.
    pub(crate) terms: String,
}

impl Policy {
    /// Reads YAML, or the same as JSON.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        Self::parse_for(text, &Gateway::default())
    }

    /// For the project's own command. It may change freely.
    #[doc(hidden)]
    pub fn parse_for(text: &str, gateway: &Gateway) -> Result<Self, PolicyError> {
        let (text, file_keys) = FileKeys::split_from(text);
        let document = Document::parse(text)?;
        let terms = terms::announcement(document.read().unwrap_or_default());
        let policy = document
            .read()
            .and_then(|written: Written| written.validate(terms, gateway));
        Ok(Self {
            file_keys: (gateway.authentication == Some(Authentication::KeyFile))
                .then_some(file_keys),
            ..policy.map_err(|fault| document.locate(fault))?
        })
    }

    /// A JSON Schema of the policy, for editors.
    #[cfg(feature = "schema")]
    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Written).as_value())
    }

    pub fn bridge_cluster(&self) -> &str {
        &self.bridge_cluster
    }

    pub fn refresh_clusters(&self) -> Vec<&str> {
        let mut names: Vec<_> = self
            .caches()
            .filter_map(|c| c.refresh_cluster.as_deref())
            .collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn route_names(&self) -> Vec<&str> {
        self.routes.iter().map(|route| &*route.name).collect()
    }

    /// For the project's own command. It may change freely.
    #[doc(hidden)]
    pub fn outline(&self) -> outline::Outline<'_> {
        outline::Outline::of(self)
    }

    /// The largest that any route reads.
    pub fn max_body(&self) -> usize {
        self.routes
            .iter()
            .map(|route| route.max_body)
            .max()
            .unwrap_or_default()
    }

    /// For the project's own command. It may change freely.
    #[doc(hidden)]
    pub fn has_live_streams(&self) -> bool {
        self.caches().any(|cache| cache.live)
    }

    fn caches(&self) -> impl Iterator<Item = &Cache> {
        self.routes.iter().flat_map(|route| &route.cache)
    }

    pub(crate) fn names_backends(&self) -> bool {
        !self.backend_names.is_empty()
    }

    pub(crate) fn has_budgets(&self) -> bool {
        self.limits.iter().any(|limit| limit.each.is_some())
    }

    pub fn hold_headers(&self) -> bool {
        self.hold_headers
    }

    /// Each route that no request can reach, with the earlier one that takes its requests.
    pub fn hidden_routes(&self) -> Vec<[&str; 2]> {
        let name = |place| self.routes.get(place).map(|route: &Rc<Route>| &*route.name);
        hidden::find(self.routes.iter().map(|route| &route.matcher))
            .into_iter()
            .filter_map(|[hidden, first]| Some([name(hidden)?, name(first)?]))
            .collect()
    }

    /// The longest that a request waits, for the answer to an identical one or for a slot.
    pub fn longest_wait(&self) -> Duration {
        let limits = self.routes.iter().flat_map(|route| &route.limits);
        let queues = limits.filter_map(|limit| limit.queue);
        self.caches()
            .map(Cache::wait)
            .chain(queues.map(|queue| queue.wait()))
            .max()
            .unwrap_or_default()
    }

    /// For the project's own command. It may change freely.
    #[doc(hidden)]
    pub fn has_request_log(&self) -> bool {
        self.has_request_log
    }

    /// Whether anything is told of each request when it ends.
    pub(crate) fn reports_requests(&self) -> bool {
        self.has_request_log || self.collector.is_some()
    }

    /// For the project's own command. It may change freely.
    #[doc(hidden)]
    pub fn uses_issued_keys(&self) -> bool {
        self.routes.iter().any(|route| route.withholds_issued_keys)
    }

    pub fn uses_claims(&self) -> bool {
        let mut sources = self.routes.iter().flat_map(|route| route.sources());
        sources.any(|source| matches!(source, Source::Claim(_)))
    }
}

impl Written {
    fn validate(self, terms: String, gateway: &Gateway) -> Result<Policy, Fault> {
        let top = Location::default();
        let size = |field, written: Option<Size>, least, most: u64| {
            let fix = format!("write {least} byte or more, and at most {}MiB", most / MIB);
            let is_in_range = written.is_none_or(|size| (least..=most).contains(&size.0));
            top.field(field)
                .require(is_in_range, "out of range", &fix)?;
            Ok::<_, Fault>(written.map(|size| size.0))
        };
        // A VM has 1 GiB in all, and parsing a body takes a multiple of its size.
        let max_body = size("max_body", self.max_body, 1, 64 * MIB)?;
        let max_answer = size("max_answer", self.max_answer, 1, LARGEST_ANSWER as u64)?;
        let local_cache = size("local_cache", self.local_cache, 0, 256 * MIB)?.unwrap_or(32 * MIB);
        let bridge_timeout = self
            .bridge
            .timeout
            .map_or(Duration::from_millis(250), |t| t.0);
        let sensible =
            (Duration::from_millis(1)..=Duration::from_secs(20)).contains(&bridge_timeout);
        top.field("bridge").field("timeout").require(
            sensible,
            "out of range",
            "write 1ms to 20s",
        )?;

        let has_plan = self.plan.is_some();
        let fix = "add `plans`, or remove this";
        top.field("plan").require(
            !has_plan || !self.plans.is_empty(),
            "there are no plans",
            fix,
        )?;
        let limits = limits::validate(self.limits, &self.plans, &self.tenants)?;

        let limits = Vec::from_iter(limits.into_iter().map(Rc::new));
        let prices = Prices::validate(self.prices)?;
        for limit in limits.iter().filter(|limit| limit.unit == Unit::Spend) {
            let fix = r#"add `prices`, like [{ model: "*", input: 5, output: 15 }]"#;
            top.field("limits").field(&limit.name).require(
                !prices.are_empty(),
                "no model has a price",
                fix,
            )?;
        }
        let around = Surroundings {
            tenant: self.tenant.as_ref(),
            user: self.user.as_ref(),
            authentication: gateway.authentication.as_ref(),
            is_authenticated: self.authenticated || gateway.authentication.is_some(),
            has_issued_keys: self
                .routes
                .iter()
                .any(|route| route.takes_issued_keys(self.tenant.as_ref())),
            shared_objects: SharedObjects(
                self.shared_objects.as_deref().unwrap_or_default().into(),
            ),
            plan: self.plan.as_ref(),
            credentials: &Credentials::new(self.credential_headers, self.credential_cookies),
            limits: &limits,
            presets: &Presets::load()?,
            has_local_cache: local_cache > 0,
            holds_headers: self.hold_headers.unwrap_or(true),
            max_body: max_body.map(|bytes| bytes as usize),
            max_answer: max_answer.map(|bytes| bytes as usize),
        };

        let fix = "add one, like { name: ask, match: { path: /v1/ask }, limits: [rpm] }";
        top.field("routes")
            .require(!self.routes.is_empty(), "there are no routes", fix)?;
        let mut routes: Vec<Rc<Route>> = Vec::new();
        let mut names = BTreeSet::new();
        let choices = Vec::from_iter(self.routes.iter().map(WrittenRoute::choice));
        let backends = Backends::validate(self.backends, &choices, gateway)?;
        for (index, (route, served)) in self.routes.into_iter().zip(&backends.by_route).enumerate()
        {
            let route = route.validate(index, served, &around)?;
            let unique = names.insert(route.name.clone());
            let at = top.field("routes").item(index).field("name");
            at.require(unique, "another route has this name", "rename one")?;
            routes.push(Rc::new(route));
        }

        Ok(Policy {
            bridge_cluster: self
                .bridge
                .cluster
                .map_or("ragweir_bridge".into(), |name| name.0),
            bridge_timeout,
            local_cache,
            hold_headers: self.hold_headers.unwrap_or(true),
            access_log: self.access_log,
            has_request_log: self.access_log || gateway.has_request_log,
            collector: gateway.collector.clone(),
            file_keys: None,
            has_conversations: routes
                .iter()
                .flat_map(|route| &route.cache)
                .any(|cache| cache.conversation.is_some()),
            routes,
            other_requests: self.other_requests,
            other_account: (backends
                .other
                .as_ref()
                .and_then(|lineup| lineup.key_variables()))
            .map(|key| Rc::new(ProviderAccount::unguarded(&key, Vec::new()))),
            other_lineup: backends.other,
            backends: backends.written,
            backend_names: backends.names,
            limits,
            prices,
            time_zone: self.time_zone.map_or("UTC", |zone| zone.0),
            terms,
        })
    }
}
