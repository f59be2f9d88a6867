//! How to read a backend's answers: a route's `api` and `answer`.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;

use super::condition::{Condition, End, Test};
use super::document::Document;
use super::error::{Fault, Place, wrong};
use super::values::{HeaderName, Several, from_word};
use crate::json::{Pointer, Scanner};

#[derive(
    Clone, Copy, Debug, Default, strum::EnumString, strum::VariantNames, strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Api {
    #[default]
    Json,
    OpenaiChat,
    OpenaiResponses,
    OpenaiEmbeddings,
    AnthropicMessages,
    Ollama,
    Dify,
    Ragflow,
    Lightrag,
}

from_word!(Api);

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub headers: Vec<HeaderName>,
    pub reserve_tokens: Option<u64>,
    answer: WrittenAnswer,
}

pub struct Presets(BTreeMap<String, Preset>);

impl Presets {
    pub fn load() -> Result<Self, Fault> {
        let document = Document::parse(include_str!("presets.yaml"));
        let broken = |error| wrong(format!("the presets are broken ({error})"), "report it");
        let document = document.map_err(|error| broken(error).at(Place::default()))?;
        document.read().map(Self)
    }

    pub fn get(&self, api: Api) -> Preset {
        self.0.get(<&str>::from(api)).cloned().unwrap_or_default()
    }
}

/// In a stream, pointers apply to each SSE event or NDJSON line.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Answer")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenAnswer {
    /// The id of every document that was given to the model.
    documents: Option<Pointer>,
    /// Their versions, as integers, in the same order.
    document_versions: Option<Pointer>,
    /// Versions that the answer declares, to compare with `cache.versions` and with purges.
    versions: Option<BTreeMap<String, Declared>>,
    /// Counts to add up. In a stream, and within an inner list, the latest wins.
    llm_tokens: Option<Several<Several<Pointer>>>,
    /// Any of these makes a 200 a failure. Default: `{ at: /error }`.
    error_when: Option<Several<Condition>>,
    /// Any of these makes a stream whole. Without one, streams are not stored.
    done_when: Option<Several<Condition>>,
    /// Any of these, in a plain answer or a stream's last event, shows that it was cut short.
    unfinished_when: Option<Several<Condition>>,
    /// Further places where an answer may hand out a session's id.
    session_ids: Option<Several<Pointer>>,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Declared {
    ResponseHeader(HeaderName),
    At(Pointer),
}

/// The place of a pointer in [`Reading::pointers`].
pub type Slot = usize;

/// An `answer` block, ready for the scanner.
#[derive(Debug)]
pub struct Reading {
    pub pointers: Rc<[Pointer]>,
    pub documents: Option<Listed>,
    pub document_versions: Option<Listed>,
    pub versions: Vec<(String, VersionSource)>,
    pub llm_tokens: Vec<Vec<Slot>>,
    pub error_when: Vec<Check>,
    pub done_when: Vec<Check>,
    pub unfinished_when: Vec<Check>,
    pub session_ids: Vec<Slot>,
    pub choices: Option<Choices>,
    /// Everything here that decides what is stored and how it is tagged, for the key.
    pub fingerprint: Vec<String>,
}

impl Reading {
    /// Whether an answer that is not JSON must be a wrong one.
    pub fn expects_json(&self) -> bool {
        self.documents.is_some() || !self.llm_tokens.is_empty()
    }
}

/// Values that a pointer names either one by one or as an array.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub direct: Slot,
    pub elements: Slot,
}

#[derive(Clone, Copy, Debug)]
pub struct Choices {
    pub each: Slot,
    pub indexes: Slot,
    pub finish_reasons: Slot,
}

#[derive(Debug)]
pub enum VersionSource {
    Header(HeaderName),
    Body(Slot),
}

#[derive(Debug)]
pub enum Check {
    At(Slot, Test),
    Event(String),
    Data(String),
    End(End),
}

#[derive(Default)]
struct Slots(Vec<Pointer>);

impl Slots {
    fn of(&mut self, pointer: &Pointer) -> Slot {
        self.0
            .iter()
            .position(|other| other == pointer)
            .unwrap_or_else(|| {
                self.0.push(pointer.clone());
                self.0.len() - 1
            })
    }

    fn listed(&mut self, pointer: &Pointer) -> Listed {
        Listed {
            direct: self.of(pointer),
            elements: self.of(&pointer.elements()),
        }
    }

    fn choices(&mut self) -> Option<Choices> {
        Some(Choices {
            each: self.of(&Pointer::parse("/choices/*")?),
            indexes: self.of(&Pointer::parse("/choices/*/index")?),
            finish_reasons: self.of(&Pointer::parse("/choices/*/finish_reason")?),
        })
    }

    fn checks(&mut self, conditions: &[Condition]) -> Vec<Check> {
        let check = |condition: &Condition| match condition.clone() {
            Condition::At(pointer, test) => Check::At(self.of(&pointer), test),
            Condition::Event(name) => Check::Event(name),
            Condition::Data(text) => Check::Data(text),
            Condition::End(end) => Check::End(end),
        };
        conditions.iter().map(check).collect()
    }
}

impl WrittenAnswer {
    pub fn validate(self, preset: &Preset, at: &Place) -> Result<Reading, Fault> {
        let preset = preset.answer.clone();
        let documents = self.documents.or(preset.documents);
        let document_versions = self.document_versions.or(preset.document_versions);
        let versions = self.versions.or(preset.versions).unwrap_or_default();
        let llm_tokens = self.llm_tokens.or(preset.llm_tokens);
        let any_error = || {
            Some(Several::One(Condition::At(
                Pointer::parse("/error")?,
                Test::Present,
            )))
        };
        let error_when = self.error_when.or(preset.error_when).or_else(any_error);
        let error_when = error_when.as_deref().unwrap_or_default();
        let done_when = self.done_when.or(preset.done_when);
        let done_when = done_when.as_deref().unwrap_or_default();
        let unfinished_when = self.unfinished_when.or(preset.unfinished_when);
        let unfinished_when = unfinished_when.as_deref().unwrap_or_default();
        let usual_ids = ["/session_id", "/conversation_id", "/conversation"];
        let mut session_ids: Vec<_> = usual_ids.into_iter().filter_map(Pointer::parse).collect();
        session_ids.extend_from_slice(
            self.session_ids
                .or(preset.session_ids)
                .as_deref()
                .unwrap_or_default(),
        );

        let paired = documents.is_some() || document_versions.is_none();
        let fix = "add `documents`, like /sources/*/id";
        at.field("document_versions")
            .require(paired, "versions need their documents", fix)?;
        for (name, flaws) in [
            ("error_when", error_when),
            ("unfinished_when", unfinished_when),
        ] {
            let no_end = !flaws.iter().any(|c| matches!(c, Condition::End(_)));
            at.field(name)
                .require(no_end, "`end` is never a flaw", "move it to `done_when`")?;
        }

        let mut fingerprint = Vec::new();
        fingerprint.extend(documents.iter().map(|p| format!("documents {p}")));
        fingerprint.extend(
            document_versions
                .iter()
                .map(|p| format!("document_versions {p}")),
        );
        fingerprint.extend(error_when.iter().map(|c| format!("error_when {c}")));
        fingerprint.extend(done_when.iter().map(|c| format!("done_when {c}")));
        fingerprint.extend(
            unfinished_when
                .iter()
                .map(|c| format!("unfinished_when {c}")),
        );
        fingerprint.extend(session_ids.iter().map(|p| format!("session_ids {p}")));
        fingerprint.extend(versions.iter().map(|(name, declared)| match declared {
            Declared::ResponseHeader(header) => format!("declared {name} header {}", header.0),
            Declared::At(pointer) => format!("declared {name} at {pointer}"),
        }));

        let mut slots = Slots::default();
        let by_choices = done_when
            .iter()
            .any(|c| matches!(c, Condition::End(End::Choices)));
        let reading = Reading {
            documents: documents.map(|pointer| slots.listed(&pointer)),
            document_versions: document_versions.map(|pointer| slots.listed(&pointer)),
            versions: Vec::from_iter(versions.into_iter().map(|(name, declared)| match declared {
                Declared::ResponseHeader(header) => (name, VersionSource::Header(header)),
                Declared::At(pointer) => (name, VersionSource::Body(slots.of(&pointer))),
            })),
            llm_tokens: (llm_tokens.as_deref().unwrap_or_default().iter())
                .map(|count| count.iter().map(|pointer| slots.of(pointer)).collect())
                .collect(),
            error_when: slots.checks(error_when),
            done_when: slots.checks(done_when),
            unfinished_when: slots.checks(unfinished_when),
            session_ids: session_ids
                .iter()
                .map(|pointer| slots.of(pointer))
                .collect(),
            choices: by_choices.then(|| slots.choices()).flatten(),
            fingerprint,
            pointers: slots.0.into(),
        };
        let few = reading.pointers.len() <= Scanner::MOST_POINTERS;
        at.clone()
            .require(few, "too many different pointers", "use at most 50")?;
        Ok(reading)
    }
}
