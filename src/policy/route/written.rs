//! A route as it is written, and its validation.

use std::rc::Rc;

use ragweir_protocol::{Digest, is_tenant_name};
use serde::Deserialize;

use super::{Outage, Route};
use crate::json::{Paths, Pointer};
use crate::policy::account::{self, ProviderAccount, SharedObjects};
use crate::policy::answer::WrittenAnswer;
use crate::policy::backends::{Affinity, Choice, Served};
use crate::policy::cache::Cache;
use crate::policy::calls::Calls;
use crate::policy::credentials::Credentials;
use crate::policy::error::{Fault, Location, wrong};
use crate::policy::gateway::Authentication;
use crate::policy::limits::{self, Limit};
use crate::policy::matcher::Matcher;
use crate::policy::mode::Mode;
use crate::policy::preset::{Api, Presets};
use crate::policy::queue::Priority;
use crate::policy::source::{Question, Source};
use crate::policy::values::{HeaderName, LARGEST_COUNT, Name, Several, Text};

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
    /// Where this route's end user comes from. Default: the policy's `user`.
    user: Option<Source>,
    /// The preset for the API that the backend speaks. Without it, a route that has the key to OpenAI's or
    /// Anthropic's API passes only calls that are free. Default: `json`.
    api: Option<Api>,
    /// Names from the policy's `backends`. They share the load, and take the calls that another refuses.
    /// Default: those of `--backend`, or of the first route for the same provider's APIs.
    backends: Option<Several<Text>>,
    /// Further names, which are asked only after all of `backends`.
    fallback: Option<Several<Text>>,
    /// Calls with the same value of this source go to the same backend. `none` goes by load alone.
    /// Default: the start of the prompt for an `api` of chat, else `none`.
    affinity: Option<Affinity>,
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

/// What the policy as a whole gives each route.
pub struct Surroundings<'a> {
    pub tenant: Option<&'a Source>,
    pub user: Option<&'a Source>,
    pub authentication: Option<&'a Authentication>,
    pub is_authenticated: bool,
    pub has_issued_keys: bool,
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

impl WrittenRoute {
    pub fn validate(
        self,
        index: usize,
        served: &Served,
        around: &Surroundings<'_>,
    ) -> Result<Route, Fault> {
        let tenant = self.tenant.as_ref().or(around.tenant);
        let mut account = self.account(tenant, served, around);
        let is_guarded = account
            .as_ref()
            .is_some_and(|account| account.guards_objects || account.passes_only_free_calls);
        let is_steered = served.shares_load && self.api.is_some_and(|api| api != Api::Json);
        let mut guard = None;
        if self.mode == Mode::Shadow && (is_guarded || is_steered) {
            let unguarded = account
                .as_ref()
                .map(|account| ProviderAccount::unguarded(&account.key_variable, Vec::new()));
            let guarded = std::mem::replace(&mut account, unguarded);
            let mut route = self.bare().with_account(guarded, index, served, around)?;
            route.only_guards = true;
            guard = Some(Rc::new(route));
        }
        Ok(Route {
            guard,
            ..self.with_account(account, index, served, around)?
        })
    }

    /// `usual` is the policy's `tenant`.
    pub fn takes_issued_keys(&self, usual: Option<&Source>) -> bool {
        self.tenant.as_ref().or(usual) == Some(&Source::ApiKey)
    }

    pub fn choice(&self) -> Choice<'_> {
        Choice {
            route: &self.name,
            api: self.api,
            backends: self.backends.as_deref(),
            fallback: self.fallback.as_deref(),
        }
    }

    fn account(
        &self,
        tenant: Option<&Source>,
        served: &Served,
        around: &Surroundings<'_>,
    ) -> Option<ProviderAccount> {
        let has_tenants =
            !matches!(tenant, Some(Source::Value(_))) && !around.shared_objects.are_all();
        Some(ProviderAccount {
            passes_only_free_calls: self.api.is_none() && served.serves_provider,
            guards_objects: self.reaches_objects(served) && has_tenants,
            ..ProviderAccount::unguarded(
                &served.lineup.as_ref()?.key_variables()?,
                self.pass_headers.clone(),
            )
        })
    }

    fn reaches_objects(&self, served: &Served) -> bool {
        let is_at_provider = served
            .lineup
            .as_ref()
            .is_some_and(|lineup| lineup.is_at_provider());
        self.api
            .is_none_or(|api| api == Api::Json || api.is_providers())
            && (served.serves_provider || is_at_provider)
    }

    fn affinity(&mut self, served: &Served, at: &Location) -> Result<Option<Affinity>, Fault> {
        let has_several = served
            .lineup
            .as_ref()
            .is_some_and(|lineup| lineup.has_several());
        let names_source = matches!(self.affinity, Some(Affinity::Source(_)));
        at.field("affinity").require(
            has_several || !names_source || self.backends.is_none(),
            "this route has one backend",
            "name several in `backends`, or remove this",
        )?;
        let usual = self
            .api
            .is_some_and(Api::is_chat)
            .then_some(Affinity::PromptStart);
        let chosen = self.affinity.take().or(usual);
        Ok(chosen.filter(|affinity| has_several && *affinity != Affinity::None))
    }

    /// The same requests, enforced, with no cache and no limits.
    fn bare(&self) -> Self {
        Self {
            name: self.name.clone(),
            matcher: self.matcher.clone(),
            tenant: self.tenant.clone(),
            user: None,
            api: self.api,
            backends: None,
            fallback: None,
            affinity: self.affinity.clone(),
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
        served: &Served,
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
        let is_exempt = self.cache.is_none() && limits.is_empty() && account.is_none();
        if let Some(authentication) = around.authentication.filter(|_| !is_exempt) {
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
        // What a backend's prompt cache has served is known only from its answers.
        let only_guards = is_exempt && !(served.shares_load && api != Api::Json);
        let mut preset = around.presets.get(api);
        if account
            .as_ref()
            .is_some_and(|account| account.passes_only_free_calls)
        {
            let providers = around.presets.get(Api::OpenaiChat);
            (preset.generates, preset.free) = (providers.generates, providers.free);
        }
        // A shadow route leaves both to its guard.
        let is_enforced = self.mode == Mode::Enforce;
        let affinity = self.affinity(served, &at)?.filter(|_| is_enforced);
        let tracks_objects = account
            .as_ref()
            .is_some_and(|account| account.guards_objects)
            || (is_enforced && served.shares_load && self.reaches_objects(served));
        if tracks_objects {
            preset.answer.makes = around.presets.objects_made();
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
            withholds_issued_keys: around.has_issued_keys,
            lineup: served.lineup.clone(),
            affinity,
            objects: tracks_objects.then(|| around.shared_objects.named()),
            is_exempt,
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
            user: self.user.or(around.user.cloned()).filter(|_| !only_guards),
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
        route.check_sources(&at)?;
        route.digest = route.fingerprint();
        let per = route.limits.iter().filter_map(|limit| limit.per.as_ref());
        let guarded = per
            .chain([&route.tenant])
            .chain(&route.plan)
            .filter(|_| !is_exempt);
        for source in guarded
            .chain(&route.user)
            .chain(route.affinity.as_ref().and_then(Affinity::source))
        {
            if let Source::Body(pointer) = source {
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
