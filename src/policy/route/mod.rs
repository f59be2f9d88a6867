//! A validated route, and what follows from its settings.

mod written;

use std::num::NonZeroU32;
use std::rc::Rc;

use ragweir_protocol::{Digest, Hasher};
use serde::Deserialize;

pub use self::written::{Surroundings, WrittenRoute};
use super::account::{ProviderAccount, SharedObjects};
use super::backends::{Affinity, Lineup};
use super::cache::Cache;
use super::calls::Calls;
use super::condition::Condition;
use super::credentials::Credentials;
use super::error::{Fault, Location};
use super::item_shape::ItemShape;
use super::limits::{Limit, Unit};
use super::matcher::Matcher;
use super::mode::Mode;
use super::preset::Api;
use super::queue::Priority;
use super::reading::Reading;
use super::source::{Question, Source};
use super::values::{HeaderName, Name, Span, from_word, key_lines};
use crate::json::{Paths, Pointer};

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
    pub user: Option<Source>,
    /// Only if one of the route's limits has plans.
    pub plan: Option<Source>,
    pub credentials: Credentials,
    /// Something before ragweir has checked the client, and set its tenant.
    pub is_authenticated: bool,
    /// Some route of the policy takes them.
    pub withholds_issued_keys: bool,
    /// `None` if neither the policy nor the gateway says where it goes.
    pub lineup: Option<Rc<Lineup>>,
    /// Only with several backends.
    pub affinity: Option<Affinity>,
    /// Only if the gateway holds a key for its backends.
    pub account: Option<Rc<ProviderAccount>>,
    /// The operator's own, if the books are to record who made each other object, and where.
    pub objects: Option<SharedObjects>,
    /// It keeps its requests from later routes, needs no tenant, and turns away only a suspended one.
    pub is_exempt: bool,
    /// It neither caches, limits nor counts. It only turns away what must not reach the backend.
    pub only_guards: bool,
    /// A shadow route holds no request, so this one guards the account and chooses the backend in its place.
    pub guard: Option<Rc<Self>>,
    /// The places in the body that the tenant, the user, the plan, the affinity and limits' `per` come from.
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
            .chain(&self.user)
            .chain(&self.plan)
            .chain(per)
            .chain(cache)
            .chain(self.affinity.as_ref().and_then(Affinity::source))
    }

    pub fn limits_by(&self, unit: Unit) -> bool {
        self.limits.iter().any(|limit| limit.unit == unit)
    }

    /// Whether the filter judges this route's answers, and works out what they cost.
    pub fn is_inspected(&self) -> bool {
        self.cache.is_some() || self.counts_tokens()
    }

    pub fn reads_answers(&self) -> bool {
        self.is_inspected() || self.objects.is_some()
    }

    pub fn counts_tokens(&self) -> bool {
        let knows_usage = !self.reading.usage.is_empty() || self.tokens_header.is_some();
        self.reserves_tokens() || (knows_usage && !self.only_guards)
    }

    /// An unknown API that names no model and counts no tokens may run none.
    pub fn is_priced(&self, model: &str) -> bool {
        self.api != Api::Json || !model.is_empty() || self.counts_tokens()
    }

    /// Whether a tenant can reach only its own.
    pub fn guards_objects(&self) -> bool {
        self.account
            .as_ref()
            .is_some_and(|account| account.guards_objects)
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
        self.reads_answers() || !self.guarded_pointers.is_empty() || self.affinity.is_some()
    }

    /// Whether a call takes slots or tokens that other tenants need too.
    pub fn shares_capacity(&self) -> bool {
        (self.limits.iter()).any(|limit| {
            limit.all_tenants && (limit.unit != Unit::Requests || limit.each.is_some())
        })
    }

    fn check_sources(&self, at: &Location) -> Result<(), Fault> {
        at.require(
            self.sources()
                .skip(1)
                .all(|source| *source != Source::ApiKey),
            "`api_key` can name only the tenant",
            "write `caller` to tell a tenant's keys apart",
        )?;
        // A limit may be shared with routes that have the parameter; here its requests share a bucket.
        let optional = |source: &Source| {
            let mut per = self.limits.iter().filter_map(|limit| limit.per.as_ref());
            per.any(|other| std::ptr::eq(other, source))
        };
        for source in self
            .sources()
            .filter(|source| !optional(source) && !self.is_exempt)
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
