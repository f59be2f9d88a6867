//! A route, as written and as validated.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::rc::Rc;

use ragweir_protocol::{Digest, Hasher, is_tenant_name};
use serde::Deserialize;

use super::account::{self, ProviderAccount, SharedObjects};
use super::answer::WrittenAnswer;
use super::cache::Cache;
use super::calls::Calls;
use super::condition::Condition;
use super::credentials::Credentials;
use super::error::{Fault, Location, wrong};
use super::gateway::{Authentication, Backend, Gateway};
use super::item_shape::ItemShape;
use super::limits::{self, Limit, Unit};
use super::matcher::Matcher;
use super::mode::Mode;
use super::preset::{Api, Presets};
use super::queue::Priority;
use super::reading::Reading;
use super::source::{Question, Source};
use super::values::{HeaderName, LARGEST_COUNT, Name, Several, Span, Text, from_word, key_lines};
use crate::json::{Paths, Pointer};

const DEFAULT_RESERVE: u64 = 1000;
const MOST_LIMITS: usize = 16;
/// `max_body` and `max_answer`.
const USUAL_SIZES: [usize; 2] = [512 << 10, 1 << 20];
/// For 2,048 inputs of 8 KiB, and their vectors of 3,072 numbers with a line each.
const SIZES_FOR_ITEMS: [usize; 2] = [16 << 20, 192 << 20];

/// A route picks out some requests, and says how to cache and limit them.
#[derive(Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Route")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenRoute {
    /// The route's name in metrics and logs.
    name: Name,
    /// Which requests the route takes. Write one of `path`, `prefix` and `envoy_route`.
    #[serde(rename = "match")]
    matcher: Matcher,
    /// Where this route's tenant comes from. Default: the policy's `tenant`.
    tenant: Option<Source>,
    /// The preset for the API that the backend speaks. Without it, a route that has the key to OpenAI's or
    /// Anthropic's API passes only calls that are free. Default: `json`.
    api: Option<Api>,
    /// Headers that pass although the gateway holds the backend's key: a client's address, its choice
    /// of an account or project, or an answer's word on the account and its quota.
    #[serde(default)]
    pass_headers: Vec<HeaderName>,
    /// `shadow` counts what would happen and changes no reply. Default: `enforce`.
    #[serde(default)]
    mode: Mode,
    /// Where the question is: a string, or a list of parts with `text`. No preset has one, and
    /// `normalize`, `time_sensitive`, `conversation` and `similar` need it.
    question: Option<Question>,
    /// Where the name of the knowledge base comes from, for purges. An array names several. Past
    /// 256 names or 16 KiB, an answer counts as having none.
    namespace: Option<Source>,
    /// Up to 16 names from the policy's `limits`.
    limits: Option<Several<Text>>,
    /// In the queues of its limits, a request waits for as long as one of a higher priority does.
    /// Default: `normal`.
    priority: Option<Priority>,
    /// The LLM tokens to reserve for output when the request names no maximum. At most 10^12.
    /// Default: `1000`, or `0` for an `api` of embeddings.
    reserve_tokens: Option<u64>,
    /// The LLM tokens that the backend adds to each prompt. They are reserved, and charged when it
    /// reports no usage. At most 10^12. Default: `1500` for `dify`, `ragflow` and `lightrag`, else
    /// `0`.
    context_tokens: Option<u64>,
    /// A chat stream has its usage only if it is asked for. So ragweir asks, and keeps the extra event from a client
    /// that did not. Write `false` for a backend that refuses `stream_options`. Default: `true`.
    ask_for_usage: Option<bool>,
    /// How to read the backend's answers. Default: the preset's.
    #[serde(default)]
    answer: WrittenAnswer,
    #[serde(default)]
    outage: Outage,
    /// How to cache answers. Leave it out to only limit.
    cache: Option<Cache>,
}

/// What happens while Redis or the bridge is out of reach.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Outage {
    /// `local` forwards requests, and each worker enforces its share of the limits. `allow`
    /// forwards them without limits. `deny` replies 503. Default: `local`.
    pub mode: OutageMode,
    /// The most calls that a worker has open for this route in an outage. Further requests get a
    /// 503. Default: no cap.
    pub max_in_flight: Option<NonZeroU32>,
    /// How long into an outage a worker still serves fresh entries from its local cache, even under
    /// `deny`. A purge made meanwhile does not reach them. Default: `0s`.
    pub serve_without_purges: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum OutageMode {
    #[default]
    Local,
    Allow,
    Deny,
}

from_word!(OutageMode);

#[derive(Debug)]
pub struct Route {
    pub index: usize,
    pub name: Name,
    pub matcher: Matcher,
    pub mode: Mode,
    pub tenant: Source,
    /// Only if one of the route's limits has plans.
    pub plan: Option<Source>,
    pub credentials: Credentials,
    /// Something before ragweir has checked the client, and set its tenant.
    pub is_authenticated: bool,
    /// Which of the gateway's backends it goes to.
    pub backend: Option<String>,
    /// Only if the gateway holds that backend's key.
    pub account: Option<Rc<ProviderAccount>>,
    /// It neither caches, limits nor counts. It only turns away what must not reach the backend.
    pub only_guards: bool,
    /// A shadow route refuses nothing, so this one guards the account in its place.
    pub guard: Option<Rc<Self>>,
    /// The places in the body that the tenant, the plan and limits' `per` come from.
    pub guarded_pointers: Vec<Pointer>,
    pub guarded_paths: Rc<Paths>,
    pub api: Api,
    pub calls: Calls,
    /// These seven are the preset's.
    pub acts_when: Vec<Condition>,
    pub prepares_unless: Vec<Condition>,
    pub selectors: Vec<HeaderName>,
    pub sessions: Vec<Pointer>,
    pub streams_by_default: bool,
    pub means_its_headers: bool,
    pub tokens_header: Option<HeaderName>,
    /// Only if it caches `per_item`.
    pub items: Option<ItemShape>,
    pub max_body: usize,
    pub max_answer: usize,
    pub question: Option<Question>,
    pub namespace: Option<Source>,
    pub limits: Vec<Rc<Limit>>,
    pub priority: Priority,
    pub reserve_tokens: u64,
    pub context_tokens: u64,
    pub reading: Reading,
    pub outage: Outage,
    pub cache: Option<Cache>,
    /// Of all that decides which answer a request gets. A change starts the route's cache afresh.
    pub digest: Digest,
}

/// What the policy as a whole gives each route.
pub struct Surroundings<'a> {
    pub tenant: Option<&'a Source>,
    pub authentication: Option<&'a Authentication>,
    pub is_authenticated: bool,
    pub shared_objects: SharedObjects,
    pub plan: Option<&'a Source>,
    pub credentials: &'a Credentials,
    pub limits: &'a [Rc<Limit>],
    pub presets: &'a Presets,
    pub has_local_cache: bool,
    pub holds_headers: bool,
    pub max_body: Option<usize>,
    pub max_answer: Option<usize>,
}

/// Where a route's requests go.
#[derive(Default)]
pub struct Served<'a> {
    name: Option<&'a str>,
    backend: Option<&'a Backend>,
    /// Some route to the same servers has a provider's preset.
    serves_provider: bool,
}

impl<'a> Served<'a> {
    pub fn each(routes: &[WrittenRoute], gateway: &'a Gateway) -> Vec<Self> {
        let apis = Vec::from_iter(routes.iter().map(|route| (&*route.name, route.api)));
        let names = gateway.backend_names(&apis);
        let backend = |name: Option<&str>| gateway.backends.get(name?);
        let of_providers = (routes.iter().zip(&names))
            .filter(|(route, _)| route.api.is_some_and(Api::is_providers));
        let providers =
            BTreeSet::from_iter(of_providers.filter_map(|(_, name)| Some(backend(*name)?.server)));
        let served = |name| Self {
            name,
            backend: backend(name),
            serves_provider: backend(name)
                .is_some_and(|backend| providers.contains(&backend.server)),
        };
        names.into_iter().map(served).collect()
    }
}

impl WrittenRoute {
    pub fn validate(
        self,
        index: usize,
        served: &Served<'_>,
        around: &Surroundings<'_>,
    ) -> Result<Route, Fault> {
        let tenant = self.tenant.as_ref().or(around.tenant);
        let mut account = self.account(tenant, served, around);
        let needs_guard = |account: &mut ProviderAccount| {
            self.mode == Mode::Shadow
                && (account.objects.is_some() || account.passes_only_free_calls)
        };
        let mut guard = None;
        if let Some(guarded) = account.take_if(needs_guard) {
            account = Some(ProviderAccount::unguarded(
                &guarded.key_variable,
                Vec::new(),
            ));
            let mut route = self
                .bare()
                .with_account(Some(guarded), index, served, around)?;
            route.only_guards = true;
            guard = Some(Rc::new(route));
        }
        Ok(Route {
            guard,
            ..self.with_account(account, index, served, around)?
        })
    }

    fn account(
        &self,
        tenant: Option<&Source>,
        served: &Served<'_>,
        around: &Surroundings<'_>,
    ) -> Option<ProviderAccount> {
        let backend = served.backend?;
        let is_providers = self
            .api
            .is_none_or(|api| api == Api::Json || api.is_providers())
            && (served.serves_provider || backend.is_provider);
        let has_tenants =
            !matches!(tenant, Some(Source::Value(_))) && !around.shared_objects.are_all();
        Some(ProviderAccount {
            passes_only_free_calls: self.api.is_none() && served.serves_provider,
            objects: (is_providers && has_tenants).then(|| around.shared_objects.clone()),
            ..ProviderAccount::unguarded(backend.key.as_ref()?, self.pass_headers.clone())
        })
    }

    /// The same requests, enforced, with no cache and no limits.
    fn bare(&self) -> Self {
        Self {
            name: self.name.clone(),
            matcher: self.matcher.clone(),
            tenant: self.tenant.clone(),
            api: self.api,
            pass_headers: Vec::new(),
            mode: Mode::Enforce,
            question: None,
            namespace: None,
            limits: None,
            priority: None,
            reserve_tokens: None,
            context_tokens: None,
            ask_for_usage: None,
            answer: WrittenAnswer::default(),
            outage: Outage::default(),
            cache: None,
        }
    }

    fn with_account(
        mut self,
        account: Option<ProviderAccount>,
        index: usize,
        served: &Served<'_>,
        around: &Surroundings<'_>,
    ) -> Result<Route, Fault> {
        let at = Location::default().field("routes").item(index);
        let tenant_at = match self.tenant {
            Some(_) => at.field("tenant"),
            None => Location::default().field("tenant"),
        };
        let Some(tenant) = self.tenant.take().or(around.tenant.cloned()) else {
            let fix = "add it at the top, like `tenant: { header: x-tenant-id }`";
            return Err(wrong("`tenant` is missing", fix).at(at));
        };
        let nameable = !matches!(&tenant, Source::Value(name) if !is_tenant_name(name));
        let fix = "use at most 256 bytes of text, other than *, . and ..";
        tenant_at.require(nameable, "not a tenant's name", fix)?;

        let limits = self.named_limits(around.limits, &at.field("limits"))?;
        let only_guards = self.cache.is_none() && limits.is_empty() && account.is_none();
        if let Some(authentication) = around.authentication.filter(|_| !only_guards) {
            authentication.check(&tenant, tenant_at)?;
        }
        for (index, name) in self.pass_headers.iter().enumerate() {
            let fix = "name in full a header of a client's address, of an account or of its quota. Credentials never pass";
            at.field("pass_headers").item(index).require(
                account::is_ever_removed(name),
                "this changes nothing",
                fix,
            )?;
        }
        let api = self.api.unwrap_or_default();
        let mut preset = around.presets.get(api);
        if let Some(account) = &account {
            if account.passes_only_free_calls {
                let providers = around.presets.get(Api::OpenaiChat);
                (preset.generates, preset.free) = (providers.generates, providers.free);
            }
            if account.objects.is_some() {
                preset.answer.makes = around.presets.objects_made();
            }
        }
        preset
            .answer
            .watch_for_echoes(self.cache.iter().flat_map(|cache| &cache.ignore));
        let (lines, stamp) = (&preset.key_lines, preset.stamp);
        let reading = (self.answer).validate(&preset.answer, lines, stamp, &at.field("answer"))?;
        let reserve_tokens = self
            .reserve_tokens
            .or(preset.reserve_tokens)
            .unwrap_or(DEFAULT_RESERVE);
        let fix = format!("write at most {LARGEST_COUNT}");
        at.field("reserve_tokens")
            .require(reserve_tokens <= LARGEST_COUNT, "too large", &fix)?;
        let context_tokens = self.context_tokens.unwrap_or(preset.context_tokens);
        at.field("context_tokens")
            .require(context_tokens <= LARGEST_COUNT, "too large", &fix)?;

        if let Some(cache) = &mut self.cache {
            cache.validate(self.question.as_ref(), &at.field("cache"))?;
            at.field("cache").field("similar").require(
                cache.similar.is_none() || !reading.documents.is_empty(),
                "similar questions are judged by their documents, and this route reads none",
                "add `answer: { documents: /sources/*/id }`, or an `api` that names documents",
            )?;
            let queues = limits.iter().filter_map(|limit| limit.queue);
            cache.allow_for_queueing(queues.map(|queue| queue.wait()).max().unwrap_or_default());
            cache.headers.extend(preset.headers);
            cache.headers.sort();
            cache.headers.dedup();
            preset
                .selectors
                .retain(|name| !cache.headers.contains(name));
            // The route says that such a member does not change the answer, so it is only a label.
            let is_ignored = |session: &Pointer| cache.ignore.iter().any(|at| at.contains(session));
            preset.sessions.retain(|session| !is_ignored(session));
        }
        if self.cache.as_ref().is_some_and(|cache| cache.live) {
            let at = at.field("cache").field("live");
            at.require(
                around.holds_headers,
                "a request can be sent to the relay only while its headers are held",
                "remove this, or `hold_headers: false`",
            )?;
            at.require(
                !reading.done_when.is_empty(),
                "this route stores no streams",
                "give it an `api` that streams, or `answer.done_when`",
            )?;
            let is_versioned = !reading.versions.is_empty() || reading.document_versions.is_some();
            at.require(
                !is_versioned,
                "an answer's versions are judged only once it is whole",
                "remove this, or the versions under `answer`",
            )?;
        }
        let per_item = self.cache.as_ref().is_some_and(|cache| cache.per_item);
        at.field("cache").field("per_item").require(
            !per_item || preset.items.is_some(),
            "this route's `api` has no batches of embeddings",
            "write `api: openai-embeddings`, `ollama-embed` or `tei`",
        )?;
        at.field("question").require(
            !per_item || self.question.is_none(),
            "this does nothing beside `per_item`",
            "remove it",
        )?;
        let [max_body, max_answer] = if per_item {
            SIZES_FOR_ITEMS
        } else {
            USUAL_SIZES
        };
        let has_answers = around.has_local_cache && self.cache.is_some() && !per_item;
        at.field("outage").field("serve_without_purges").require(
            has_answers || self.outage.serve_without_purges.0.is_zero(),
            "there is no local cache to serve",
            "remove it, or give the route a `cache` and the policy a `local_cache`",
        )?;

        let queues = limits.iter().any(|limit| limit.queue.is_some());
        let fix = "name a limit that has a `queue`, or remove this";
        at.field("priority").require(
            queues || self.priority.is_none(),
            "this route's requests never queue",
            fix,
        )?;
        at.field("ask_for_usage").require(
            self.ask_for_usage.is_none() || !preset.hides_usage.is_empty(),
            "only the streams of `api: openai-chat` have to be asked",
            "remove it",
        )?;
        let planned = limits.iter().any(|limit| limit.has_plans());
        let mut route = Route {
            index,
            name: self.name,
            api,
            is_authenticated: around.is_authenticated || tenant.is_verified(),
            backend: served.name.map(str::to_owned),
            account: account.map(Rc::new),
            only_guards,
            guard: None,
            guarded_pointers: Vec::new(),
            guarded_paths: Rc::default(),
            calls: Calls {
                generating: preset.generates,
                free: preset.free,
                writes: preset.writes,
                defers: preset.defers,
                hides_usage: preset.hides_usage,
                asks_by_get: matches!(self.question, Some(Question::Query { .. })),
            },
            acts_when: preset.acts_when,
            prepares_unless: preset.prepares_unless,
            selectors: preset.selectors,
            sessions: preset.sessions,
            streams_by_default: preset.streams_by_default,
            means_its_headers: preset.means_its_headers,
            tokens_header: preset.tokens_header,
            items: preset.items.filter(|_| per_item),
            max_body: around.max_body.unwrap_or(max_body),
            max_answer: around.max_answer.unwrap_or(max_answer),
            matcher: self.matcher,
            mode: self.mode,
            tenant,
            plan: around.plan.filter(|_| planned).cloned(),
            credentials: around.credentials.clone(),
            question: self.question,
            namespace: self.namespace,
            limits,
            priority: self.priority.unwrap_or_default(),
            reserve_tokens,
            context_tokens,
            reading,
            outage: self.outage,
            cache: self.cache,
            digest: Digest::default(),
        };
        at.field("context_tokens").require(
            route.is_inspected() || self.context_tokens.is_none(),
            "this route counts no tokens",
            "give it an `llm_tokens` limit, or remove this",
        )?;
        if self.ask_for_usage == Some(false) || !route.counts_tokens() || !route.mode.rules().edits
        {
            route.calls.hides_usage.clear();
        }
        route.check_params(&at)?;
        route.digest = route.fingerprint();
        let per = route.limits.iter().filter_map(|limit| limit.per.as_ref());
        for source in per.chain([&route.tenant]).chain(&route.plan) {
            if let Source::Body(pointer) = source
                && !only_guards
            {
                route.guarded_pointers.push(pointer.clone());
            }
        }
        route.guarded_paths = Paths::new(&route.guarded_pointers).into();
        Ok(route)
    }

    fn named_limits(&self, all: &[Rc<Limit>], at: &Location) -> Result<Vec<Rc<Limit>>, Fault> {
        let names = self.limits.as_deref().unwrap_or_default();
        let fix = format!("name at most {MOST_LIMITS}");
        at.require(names.len() <= MOST_LIMITS, "too many", &fix)?;
        let mut limits: Vec<Rc<Limit>> = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let found = limits::position(all, name, at.item(index))?;
            let new = limits.iter().all(|limit| *limit.name != **name);
            at.item(index).require(new, "named twice", "remove one")?;
            limits.extend(all.get(found).cloned());
        }
        Ok(limits)
    }
}

impl Route {
    /// Every source that a request on this route is asked for.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let cache = self.cache.iter().flat_map(|cache| {
            let conversation = cache.conversation.iter().map(|c| &c.id);
            cache
                .share
                .sources()
                .iter()
                .chain(conversation)
                .chain(&cache.session_ids)
                .chain(&self.namespace)
        });
        let per = self.limits.iter().filter_map(|limit| limit.per.as_ref());
        [&self.tenant]
            .into_iter()
            .chain(&self.plan)
            .chain(per)
            .chain(cache)
    }

    pub fn limits_by(&self, unit: Unit) -> bool {
        self.limits.iter().any(|limit| limit.unit == unit)
    }

    /// Whether the filter judges this route's answers, and works out what they cost.
    pub fn is_inspected(&self) -> bool {
        self.cache.is_some() || self.counts_tokens()
    }

    pub fn reads_answers(&self) -> bool {
        self.is_inspected() || self.guards_objects()
    }

    pub fn counts_tokens(&self) -> bool {
        let knows_usage = !self.reading.usage.is_empty() || self.tokens_header.is_some();
        self.reserves_tokens() || (knows_usage && !self.only_guards)
    }

    /// An unknown API that names no model and counts no tokens may run none.
    pub fn is_priced(&self, model: &str) -> bool {
        self.api != Api::Json || !model.is_empty() || self.counts_tokens()
    }

    pub fn guards_objects(&self) -> bool {
        self.account
            .as_ref()
            .is_some_and(|account| account.objects.is_some())
    }

    /// Otherwise the backend may be all that checks credentials, and it never sees a hit.
    pub fn may_ignore_credentials(&self) -> bool {
        let shared_by = self.cache.iter().flat_map(|cache| cache.share.sources());
        self.is_authenticated
            || shared_by
                .chain([&self.tenant])
                .any(|source| *source == Source::Caller)
    }

    pub fn reserves_tokens(&self) -> bool {
        self.limits_by(Unit::LlmTokens) || self.limits_by(Unit::Spend)
    }

    pub fn needs_body(&self) -> bool {
        self.reads_answers() || !self.guarded_pointers.is_empty()
    }

    /// Whether a call takes slots or tokens that other tenants need too.
    pub fn shares_capacity(&self) -> bool {
        (self.limits.iter()).any(|limit| {
            limit.all_tenants && (limit.unit != Unit::Requests || limit.each.is_some())
        })
    }

    /// Such a route keeps its requests from later ones, and turns away only a suspended tenant.
    pub fn is_exempt(&self) -> bool {
        self.only_guards && self.account.is_none()
    }

    fn check_params(&self, at: &Location) -> Result<(), Fault> {
        // A limit may be shared with routes that have the parameter; here its requests share a bucket.
        let optional = |source: &Source| {
            let mut per = self.limits.iter().filter_map(|limit| limit.per.as_ref());
            per.any(|other| std::ptr::eq(other, source))
        };
        for source in self
            .sources()
            .filter(|source| !optional(source) && !self.is_exempt())
        {
            if let Source::Param(name) = source {
                let name = name.escape_debug();
                at.field("match").require(
                    self.matcher.target.param(&name.to_string()).is_some(),
                    &format!("`param: {name}` is used, but this has no {{{name}}} segment"),
                    &format!("match on a path like \"/kb/{{{name}}}/ask\", or use another source"),
                )?;
            }
        }
        Ok(())
    }

    fn fingerprint(&self) -> Digest {
        let mut lines = self.reading.fingerprint.clone();
        lines.extend(self.cache.iter().flat_map(Cache::fingerprint));
        lines.push(format!("tenant {}", self.tenant));
        lines.extend(key_lines("question", &self.question));
        lines.extend(key_lines("namespace", &self.namespace));
        // The order of a list in the policy changes no answer.
        lines.sort();
        lines.dedup();
        Hasher::new("route")
            .field(&*self.name)
            .fields(lines)
            .finish()
    }
}
