//! A route's `api`: one small description of each API that ragweir knows.

use std::collections::BTreeMap;

use ragweir_protocol::Hasher;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::answer::PresetAnswer;
use super::calls::CallPattern;
use super::condition::Condition;
use super::document::Document;
use super::error::{Fault, Location, wrong};
use super::item_shape::ItemShape;
use super::reading::Made;
use super::values::{HeaderName, from_word};
use crate::json::Pointer;

const RULES: &str = include_str!("presets.yaml");

/// Raised when the code comes to refuse an answer that it stored under the same `presets.yaml`.
const REVISION: u8 = 1;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    strum::EnumString,
    strum::VariantNames,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    Json,
    OpenaiChat,
    OpenaiResponses,
    OpenaiEmbeddings,
    AnthropicMessages,
    Gemini,
    Ollama,
    OllamaEmbed,
    Tei,
    Dify,
    Ragflow,
    Lightrag,
}

from_word!(Api);

/// Whose APIs one server serves together.
#[derive(Clone, Copy, PartialEq)]
pub enum Maker {
    Openai,
    Anthropic,
    Ollama,
    Other(Api),
}

impl Api {
    /// `None` if it could be any server's.
    pub fn maker(self) -> Option<Maker> {
        Some(match self {
            Self::Json => return None,
            Self::OpenaiChat | Self::OpenaiResponses | Self::OpenaiEmbeddings => Maker::Openai,
            Self::AnthropicMessages => Maker::Anthropic,
            Self::Ollama | Self::OllamaEmbed => Maker::Ollama,
            Self::Gemini | Self::Tei | Self::Dify | Self::Ragflow | Self::Lightrag => {
                Maker::Other(self)
            }
        })
    }

    /// Whether each call sends the conversation so far, which the backend may have in its prompt cache.
    pub fn is_chat(self) -> bool {
        matches!(
            self,
            Self::OpenaiChat
                | Self::OpenaiResponses
                | Self::AnthropicMessages
                | Self::Gemini
                | Self::Ollama
        )
    }

    /// Whether it is the API of a provider that keeps objects for an account.
    pub fn is_providers(self) -> bool {
        matches!(self.maker(), Some(Maker::Openai | Maker::Anthropic))
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    /// Calls that use LLM tokens. So may any other POST, unless it is `free`.
    pub generates: Vec<CallPattern>,
    pub free: Vec<CallPattern>,
    /// Calls that start work whose usage no answer shows.
    pub defers: Vec<CallPattern>,
    /// Calls whose stream has its usage only if the request's `stream_options` ask for it.
    pub hides_usage: Vec<CallPattern>,
    /// Calls that change what a server holds. They are not cached, unless the route names their very path.
    pub writes: Vec<CallPattern>,
    /// A request that meets one of these lets the provider act on the world, and is not cached.
    pub acts_when: Vec<Condition>,
    /// Request headers that join every key, beside the route's own.
    pub headers: Vec<HeaderName>,
    /// Request headers that choose an account or a model. They join the key of a request that has them.
    pub selectors: Vec<HeaderName>,
    /// Where a request names a conversation that the server keeps.
    pub sessions: Vec<Pointer>,
    /// Exceptions to the `sessions` of every preset.
    not_sessions: Vec<Pointer>,
    /// If there are any, the model runs before retrieval for a request that meets none of these.
    pub prepares_unless: Vec<Condition>,
    /// A request that does not mention `stream` asks for one.
    pub streams_by_default: bool,
    /// LLM servers send `no-cache` and `Vary: Referer` by habit, but an unknown backend may mean them.
    pub means_its_headers: bool,
    /// Only with this can a route cache `per_item`.
    pub items: Option<ItemShape>,
    /// A header of the answer that counts its tokens.
    pub tokens_header: Option<HeaderName>,
    /// The route's defaults.
    pub reserve_tokens: Option<u64>,
    pub context_tokens: u64,
    pub answer: PresetAnswer,
    #[serde(skip)]
    pub key_lines: Vec<String>,
    /// Stamped on each answer that these rules let into the cache. Never 0, which is no stamp.
    #[serde(skip)]
    pub stamp: u64,
}

pub struct Presets {
    rules: BTreeMap<String, Preset>,
    key_lines: BTreeMap<String, Vec<String>>,
    stamp: u64,
}

impl Presets {
    pub fn load() -> Result<Self, Fault> {
        let digest = Hasher::new("rules").field([REVISION]).field(RULES).finish();
        Ok(Self {
            rules: read(RULES)?,
            key_lines: read(include_str!("preset_keys.yaml"))?,
            stamp: digest.first_chunk().map_or(0, |b| u64::from_le_bytes(*b)) | 1,
        })
    }

    /// For any route that leads to a provider's API, whichever its own preset is.
    pub fn objects_made(&self) -> Made<Vec<Pointer>> {
        let rules = self.rules.get("providers");
        rules.map_or_else(Made::default, |rules| rules.answer.makes.clone())
    }

    pub fn get(&self, api: Api) -> Preset {
        let name = <&str>::from(api);
        let [mut preset, every] =
            [name, "every"].map(|name| self.rules.get(name).cloned().unwrap_or_default());
        let is_session = |pointer: &Pointer| !preset.not_sessions.contains(pointer);
        let sessions = every.sessions.into_iter().filter(is_session);
        let ids = every.answer.usual_session_ids.into_iter();
        preset.sessions.extend(sessions);
        preset
            .answer
            .usual_session_ids
            .extend(ids.filter(is_session));
        preset.key_lines = self.key_lines.get(name).cloned().unwrap_or_default();
        preset.stamp = self.stamp;
        preset
    }
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let broken = |error| wrong(format!("the presets are broken ({error})"), "report it");
    let document = Document::parse(text).map_err(|error| broken(error).at(Location::default()))?;
    document
        .read()
        .map_err(|fault| broken(document.locate(fault)).at(Location::default()))
}
