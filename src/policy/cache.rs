//! A route's `cache`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use serde::Deserialize;

use super::condition::Condition;
use super::error::{Fault, Location};
use super::source::{Question, Share, Source};
use super::values::{Glob, HeaderName, Percent, Several, Span, Text, from_word, key_lines};
use crate::json::Pointer;

/// These describe one exchange, or are set anew on each hit.
const NEVER_REPLAYED: [&str; 12] = [
    "age",
    "cache-status",
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "ragweir-key",
    "ratelimit",
    "ratelimit-policy",
    "set-cookie",
    "transfer-encoding",
    "upgrade",
];

/// A route's `cache` says who shares an answer, and for how long.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Cache {
    /// The longest that an entry is fresh. The answer's `max-age` or `s-maxage` shortens this.
    pub ttl: Span,
    /// Who may see whose answers within a tenant: everyone (`tenant`), or only requests for which
    /// these sources are equal, such as `caller`. Arrays compare as sets.
    pub share: Share,
    /// A request is cached only if all of these hold for its body. Default: always.
    when: Option<Several<Condition>>,
    /// Shortens each entry's `ttl` at random by up to this much, so that entries do not expire
    /// together. Default: `20%`.
    jitter: Option<Percent>,
    /// How long after its `ttl` an entry is still served while one call refreshes it. Default:
    /// `0s`.
    #[serde(default)]
    pub stale_while_revalidate: Span,
    /// How long after its `ttl` an entry stands in for a 408, 429 or 5xx, a timeout or a failed
    /// connection. Default: `0s`.
    #[serde(default)]
    pub stale_if_error: Span,
    /// The `ttl` of an answer whose list of documents is present and empty. It is never served
    /// stale. Default: `10s`.
    empty_ttl: Option<Span>,
    /// Further request headers that change the answer, and so join the key.
    #[serde(default)]
    pub headers: Vec<HeaderName>,
    /// Further headers of the answer that a hit repeats, beside `Content-*`, `Cache-Control`,
    /// `Vary` and `Access-Control-*`.
    #[serde(default)]
    pub replay_headers: Vec<HeaderName>,
    /// Names and values that join the key, so changing one starts the route's cache afresh.
    #[serde(default)]
    pub versions: BTreeMap<String, Text>,
    /// Parts of the body that do not change the answer, and so stay out of the key.
    #[serde(default)]
    pub ignore: Vec<Pointer>,
    /// Cookies that do not keep an answer out of the cache, beside those of known CDNs and load
    /// balancers. A hit never sets one.
    #[serde(default)]
    pub ignore_cookies: Vec<Glob>,
    /// Directives in an answer's Cache-Control that this route overrules.
    #[serde(default)]
    pub ignore_cache_control: Vec<Directive>,
    /// Further places where a request names a session that the backend keeps. It is then not cached.
    #[serde(default)]
    pub session_ids: Vec<Source>,
    /// What does not matter in the `question`. `whitespace` trims it and collapses runs of spaces,
    /// except between quotes; a question of several lines keeps its layout. `width` is for
    /// fullwidth ASCII. Default: `[whitespace]`.
    normalize: Option<Vec<Normalize>>,
    /// How long a request waits for the answer to an identical one. Default: `60s`, and the
    /// `queue.wait` of the route's limits on top.
    wait: Option<Span>,
    #[serde(default)]
    pub on_wait_timeout: OnWaitTimeout,
    /// The Envoy cluster for refreshes in the background. `ragweir up` and `ragweir envoy` provide
    /// `ragweir_refresh`.
    pub refresh_cluster: Option<Text>,
    pub hot: Option<Hot>,
    pub time_sensitive: Option<TimeSensitive>,
    pub conversation: Option<Conversation>,
    pub similar: Option<Similar>,
    /// Caches each input of a batch of embeddings by itself, so that the backend gets only the new ones.
    /// It needs the `api` `openai-embeddings`, `ollama-embed` or `tei`, and goes with no option
    /// for waiting, stale answers or similar questions. Default: `false`.
    #[serde(default)]
    pub per_item: bool,
    /// Requests that wait for a streamed answer get it as it is generated, and its call goes on while any
    /// of their clients listens. It needs `hold_headers`, and a route without `answer.versions`. Default: `false`.
    #[serde(default)]
    pub live: bool,
}

/// Also serves the answers to similar questions. The bridge needs `--embeddings`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Similar {
    /// The share of similar hits that may rest on other documents than the backend would have used.
    /// It must be above `0%`.
    pub max_mismatch: Percent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Normalize {
    Whitespace,
    Case,
    Width,
}

from_word!(Normalize);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames, strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Directive {
    NoStore,
    Private,
    NoCache,
    /// With `s-maxage`.
    MaxAge,
}

from_word!(Directive);

/// What a request gets once it has waited for `wait`: its own call to the backend, a 503, or a
/// fixed reply. Default: `forward`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnWaitTimeout {
    #[default]
    Forward,
    Reject,
    Fallback(Fallback),
}

#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Fallback {
    /// The reply's status, from 200 to 599. Default: `200`.
    pub status: Option<u16>,
    /// The text of the reply.
    pub body: String,
    /// The reply's `Content-Type`. Default: `application/json` if the body is JSON, else
    /// `text/plain`.
    pub content_type: Option<Text>,
}

/// Refreshes popular entries before they go stale. It needs `refresh_cluster`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Hot {
    /// How many requests to one worker make a key hot.
    pub hits: NonZeroU32,
    /// The time within which those requests must come.
    pub within: Span,
}

/// Gives questions about the present a shorter life, and never serves them stale.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TimeSensitive {
    /// The phrases that mark such a question. They match as whole words, in any case.
    pub phrases: Vec<Text>,
    /// The `ttl` of such a question. With `0s` it is not cached at all.
    pub ttl: Span,
}

/// Caches requests within a session that the backend only reads.
#[derive(Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Conversation {
    /// Where the session's id comes from.
    pub id: Source,
    /// How many earlier questions join the key, at most 64. Default: `3`.
    window: Option<u32>,
}

impl Conversation {
    pub fn window(&self) -> u32 {
        self.window.unwrap_or(3)
    }
}

impl Cache {
    pub fn when(&self) -> &[Condition] {
        self.when.as_deref().unwrap_or_default()
    }

    pub fn jitter(&self) -> f64 {
        self.jitter.map_or(0.2, |jitter| jitter.0)
    }

    pub fn empty_ttl(&self) -> Duration {
        self.empty_ttl.map_or(Duration::from_secs(10), |ttl| ttl.0)
    }

    pub fn normalize(&self) -> &[Normalize] {
        self.normalize
            .as_deref()
            .unwrap_or(&[Normalize::Whitespace])
    }

    /// The call that a request waits for may first wait this long itself.
    pub(super) fn allow_for_queueing(&mut self, queueing: Duration) {
        self.wait = self.wait.or(Some(Span(self.wait() + queueing)));
    }

    pub fn wait(&self) -> Duration {
        self.wait.map_or(Duration::from_secs(60), |wait| wait.0)
    }

    pub(super) fn validate(&self, question: Option<&Question>, at: &Location) -> Result<(), Fault> {
        let fix = "give it a duration, or leave `cache` out";
        at.field("ttl")
            .require(!self.ttl.0.is_zero(), "nothing would be cached", fix)?;
        let on_body = self.when().iter().all(|c| matches!(c, Condition::At(..)));
        at.field("when")
            .require(on_body, "this is for answers", "write { at: POINTER }")?;
        for (index, source) in self.session_ids.iter().enumerate() {
            let varies = !matches!(source, Source::Value(_) | Source::Caller | Source::ClientIp);
            let fix = "write where the session's id is, like { header: x-thread-id }";
            let at = at.field("session_ids").item(index);
            at.require(varies, "nothing would be cached", fix)?;
        }

        for (index, name) in self.replay_headers.iter().enumerate() {
            let allowed = !name.starts_with(':') && !NEVER_REPLAYED.contains(&&**name);
            let at = at.field("replay_headers").item(index);
            at.require(allowed, "this header cannot be replayed", "remove it")?;
        }
        for (index, ignored) in self.ignore.iter().enumerate() {
            let hides = matches!(question, Some(Question::Body(q)) if ignored.contains(q));
            let problem = "this ignores the question, so every question would get one answer";
            at.field("ignore")
                .item(index)
                .require(!hides, problem, "remove it")?;
        }

        let reads_question = [
            (
                "normalize",
                self.normalize.as_ref().is_some_and(|n| !n.is_empty()),
            ),
            ("time_sensitive", self.time_sensitive.is_some()),
            ("conversation", self.conversation.is_some()),
            ("similar", self.similar.is_some()),
        ];
        for (option, used) in reads_question {
            let fix = "add it to the route, like `question: /question`";
            at.field(option)
                .require(!used || question.is_some(), "needs `question`", fix)?;
        }

        let needs_whole_answers = [
            (
                "stale_while_revalidate",
                !self.stale_while_revalidate.0.is_zero(),
            ),
            ("stale_if_error", !self.stale_if_error.0.is_zero()),
            ("empty_ttl", self.empty_ttl.is_some()),
            ("wait", self.wait.is_some()),
            (
                "on_wait_timeout",
                !matches!(self.on_wait_timeout, OnWaitTimeout::Forward),
            ),
            ("refresh_cluster", self.refresh_cluster.is_some()),
            ("hot", self.hot.is_some()),
            ("live", self.live),
        ];
        for (option, used) in needs_whole_answers.into_iter().chain(reads_question) {
            at.field(option).require(
                !(used && self.per_item),
                "this does nothing beside `per_item`",
                "remove it",
            )?;
        }
        if let OnWaitTimeout::Fallback(fallback) = &self.on_wait_timeout {
            let at = at.field("on_wait_timeout").field("fallback");
            let status = (200..600).contains(&fallback.status.unwrap_or(200));
            at.field("status")
                .require(status, "not a final status", "write 200 to 599")?;
            let mut kind = fallback.content_type.iter().flat_map(|kind| kind.chars());
            let one_line = !kind.any(char::is_control);
            at.field("content_type")
                .require(one_line, "not a header value", "write one line")?;
        }
        let is_none = matches!(self.refresh_cluster.as_deref(), Some("none" | "off"));
        at.field("refresh_cluster").require(
            !is_none,
            "this would be a cluster's name",
            "leave the field out",
        )?;
        if let Some(hot) = &self.hot {
            let fix = "add `refresh_cluster: ragweir_refresh`";
            let problem = "refreshing with no request at hand needs a cluster to call";
            at.field("hot")
                .require(self.refresh_cluster.is_some(), problem, fix)?;
            let at = at.field("hot").field("within");
            at.require(
                !hot.within.0.is_zero(),
                "no key would be hot",
                "write a time like 1m",
            )?;
        }
        if let Some(sensitive) = &self.time_sensitive {
            let at = at.field("time_sensitive").field("phrases");
            at.require(
                !sensitive.phrases.is_empty(),
                "empty",
                "list some, like [today]",
            )?;
        }
        if let Some(conversation) = &self.conversation {
            let at = at.field("conversation").field("window");
            at.require(conversation.window() <= 64, "too large", "write 64 or less")?;
        }
        if let Some(similar) = &self.similar {
            let at = at.field("similar").field("max_mismatch");
            at.require(
                similar.max_mismatch.0 > 0.0,
                "no evidence can show that",
                "write more than 0%, such as 1%",
            )?;
        }
        Ok(())
    }

    /// Everything here that decides which answer a request gets, for the key. The text must not
    /// change for a policy that an earlier release accepted.
    pub(super) fn fingerprint(&self) -> Vec<String> {
        let version = |(name, value): (&String, &Text)| format!("{} {name} {value}", name.len());
        let conversation = |c: &Conversation| format!("{} {}", c.window(), c.id);
        let directives = self.ignore_cache_control.iter().map(<&str>::from);
        [
            key_lines("share", self.share.sources()),
            key_lines("headers", &self.headers),
            key_lines("replay", &self.replay_headers),
            key_lines("ignore", &self.ignore),
            key_lines("version", self.versions.iter().map(version)),
            key_lines("normalize", self.normalize().iter().map(|&step| step as u8)),
            key_lines("conversation", self.conversation.iter().map(conversation)),
            // So that taking one of these out again withdraws the answers that it let in.
            key_lines("ignore_cookies", &self.ignore_cookies),
            key_lines("ignore_cache_control", directives),
            key_lines("session", &self.session_ids),
        ]
        .concat()
    }
}
