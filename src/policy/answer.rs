//! How to read a backend's answers: a route's `answer`, over its preset's.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::condition::{Condition, End, Test};
use super::error::{Fault, Location};
use super::item_shape::ItemShape;
use super::reading::{Details, Made, Reading, Report, Slots, Sum, VersionSource};
use super::tools::{Tool, ToolSigns};
use super::values::{HeaderName, Several, key_lines, read_as};
use crate::json::{Paths, Pointer, set_of};

/// In every key of format 1.
const SESSION_KEY_LINES: [&str; 3] = [
    "session_ids /session_id",
    "session_ids /conversation_id",
    "session_ids /conversation",
];

type WrittenSum = Several<Several<Pointer>>;

/// A route's `answer` says how to read what the backend sends. Each field replaces the preset's. In
/// a stream, pointers apply to each SSE event or NDJSON line. There is always room for 25 different pointers.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename = "Answer")
)]
#[serde(deny_unknown_fields)]
pub struct WrittenAnswer {
    /// The id of every document that was given to the model, or `none` if the route retrieves
    /// nothing. Past 4,096 ids, or with one missing, a purge of any document voids the entry.
    documents: Option<Documents>,
    /// The documents' versions, as integers, in the same order. It needs `documents`.
    document_versions: Option<Pointer>,
    /// Versions that the answer declares. They are compared with `cache.versions`, and `index` also
    /// with purges.
    versions: Option<BTreeMap<String, Declared>>,
    /// The token counts to add up. In a stream, and within an inner list, the latest wins.
    llm_tokens: Option<WrittenSum>,
    /// Where the generated text or tool calls are. An answer is stored only if one of these is not
    /// empty, or holds. `[]` stores an answer of any shape.
    output: Option<Several<Output>>,
    /// Any of these makes a 200 a failure of the backend. Default: `{ at: /error, not_empty: true
    /// }`.
    error_when: Option<Several<Condition>>,
    /// Any of these keeps an answer out of the cache, though the backend has not failed.
    unusable_when: Option<Several<Condition>>,
    /// Any of these makes a stream whole. Without one, streams are not stored.
    done_when: Option<Several<Condition>>,
    /// Any of these, in a plain answer or a stream's last event, shows that it was cut short.
    unfinished_when: Option<Several<Condition>>,
    /// Further places where an answer may hand out a session's id.
    session_ids: Option<Several<Pointer>>,
}

/// What a preset says of answers.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PresetAnswer {
    /// The defaults of the fields that a route can write.
    defaults: WrittenAnswer,
    /// They stand beside a route's `session_ids`.
    pub usual_session_ids: Vec<Pointer>,
    /// Usage in parts. A route's `llm_tokens` replaces this too.
    usage: Vec<WrittenParts>,
    details: Details<Vec<Pointer>>,
    tools: BTreeMap<Tool, ToolSigns>,
    /// Each time that a model ran, in the shape of Anthropic's `iterations`.
    runs: Option<Pointer>,
    /// The objects that have Gemini's lists of tokens by modality.
    modalities: Vec<Pointer>,
    /// The event is the one that a stream has only if it was asked for its usage.
    only_usage_when: Option<Several<Condition>>,
    /// The request was at fault for an error inside a 200, so the backend has not failed.
    callers_fault_when: Option<Several<Condition>>,
    /// The event's text was retrieved or is canned.
    ungenerated_when: Option<Several<Condition>>,
    /// The model has run, although the call ended in an error.
    ran_when: Option<Several<Condition>>,
    /// The model has not run, unless output came before or the text is too long for a notice.
    free_when: Option<Several<Condition>>,
    /// The model goes on working after the answer.
    pending_when: Option<Several<Condition>>,
    /// The usage that is reported is that of one choice among several.
    underreports_when: Option<Several<Condition>>,
    /// The event's text repeats what came before.
    repeats_when: Option<Several<Condition>>,
    /// The backend has changed something to give this answer.
    acted_when: Option<Several<Condition>>,
    /// With this, the API's clients fail on an event that is no JSON object, unless it has one of these names.
    text_events: Option<Vec<String>>,
    /// It is in the shape of OpenAI's, Anthropic's or Ollama's API, where the model may write JSON.
    has_generated_json: bool,
    /// Where it may have vectors.
    vectors: Option<ItemShape>,
    /// The places within which an answer repeats its request's members.
    repeats_request_in: Vec<String>,
    #[serde(skip)]
    echoes: Vec<Condition>,
    /// Where an answer has the ids of objects that its call has made.
    pub makes: Made<Vec<Pointer>>,
}

impl PresetAnswer {
    /// What is `ignored` may differ between two who share an answer, so the answer must not repeat it. Of an
    /// API that is not known to repeat anything, only members that name a person are looked for.
    pub fn watch_for_echoes<'a>(&mut self, ignored: impl Iterator<Item = &'a Pointer>) {
        for member in ignored.map(Pointer::to_string) {
            let is_personal = ["user", "email"]
                .iter()
                .any(|word| member.to_lowercase().contains(word));
            let holders = self
                .repeats_request_in
                .iter()
                .map(String::as_str)
                .chain(is_personal.then_some(""));
            let places = holders.filter_map(|holder| Pointer::parse(&format!("{holder}{member}")));
            self.echoes
                .extend(places.map(|place| Condition::At(place, Test::NotEmpty)));
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenParts {
    input: WrittenSum,
    output: Option<WrittenSum>,
}

#[derive(Clone)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(rename_all = "snake_case")
)]
enum Documents {
    None,
    #[cfg_attr(feature = "schema", schemars(untagged))]
    At(Several<Pointer>),
}

impl<'de> Deserialize<'de> for Documents {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            Value::String(word) if word.trim().eq_ignore_ascii_case("none") => Ok(Self::None),
            pointers => read_as(pointers).map(Self::At),
        }
    }
}

/// A pointer to something that must not be empty, or a condition.
#[derive(Clone)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged))]
enum Output {
    At(Pointer),
    When(Condition),
}

impl<'de> Deserialize<'de> for Output {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match Value::deserialize(from)? {
            condition @ Value::Object(_) => read_as(condition).map(Self::When),
            pointer => read_as(pointer).map(Self::At),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Declared {
    ResponseHeader(HeaderName),
    At(Pointer),
}

fn list<T>(written: &Option<Several<T>>) -> &[T] {
    written.as_deref().unwrap_or_default()
}

impl WrittenAnswer {
    pub fn validate(
        self,
        preset: &PresetAnswer,
        preset_lines: &[String],
        stamp: u64,
        at: &Location,
    ) -> Result<Reading, Fault> {
        let fingerprint = self.fingerprint(preset_lines);
        let parts = if self.llm_tokens.is_some() {
            &[]
        } else {
            &preset.usage[..]
        };
        let answer = self.over(preset.defaults.clone());
        answer.check(at)?;

        let mut slots = Slots::default();
        let mut sum = |written: &[Several<Pointer>]| -> Sum {
            written.iter().map(|count| slots.each(count)).collect()
        };
        let total = Some(list(&answer.llm_tokens)).filter(|total| !total.is_empty());
        let mut usage = Vec::from_iter(total.map(|total| Report::Total(sum(total))));
        usage.extend(parts.iter().map(|parts| Report::Parts {
            input: sum(&parts.input),
            output: sum(list(&parts.output)),
        }));
        let is_by_choices = |done: &Condition| matches!(done, Condition::End(End::Choices));
        let by_choices = list(&answer.done_when).iter().any(is_by_choices);
        let session_ids = [&preset.usual_session_ids, list(&answer.session_ids)].concat();
        let versions = answer.versions.iter().flatten();
        let reading = Reading {
            documents: Vec::from_iter(answer.documents().iter().map(|ids| slots.listed(ids))),
            document_versions: (answer.document_versions.as_ref()).map(|at| slots.listed(at)),
            retrieves_nothing: matches!(answer.documents, Some(Documents::None)),
            versions: Vec::from_iter(versions.map(|(name, declared)| match declared {
                Declared::ResponseHeader(header) => {
                    (name.clone(), VersionSource::Header(header.clone()))
                }
                Declared::At(pointer) => (name.clone(), VersionSource::Body(slots.of(pointer))),
            })),
            usage,
            output: slots.checks(&answer.output()),
            error_when: slots.checks(list(&answer.error_when)),
            unusable_when: slots.checks(list(&answer.unusable_when)),
            done_when: slots.checks(list(&answer.done_when)),
            unfinished_when: slots.checks(list(&answer.unfinished_when)),
            callers_fault_when: slots.checks(list(&preset.callers_fault_when)),
            ungenerated_when: slots.checks(list(&preset.ungenerated_when)),
            ran_when: slots.checks(list(&preset.ran_when)),
            free_when: slots.checks(list(&preset.free_when)),
            pending_when: slots.checks(list(&preset.pending_when)),
            underreports_when: slots.checks(list(&preset.underreports_when)),
            repeats_when: slots.checks(list(&preset.repeats_when)),
            session_ids: slots.each(&session_ids),
            choices: by_choices.then(|| slots.choices()).flatten(),
            acted_when: slots.checks(list(&preset.acted_when)),
            echoes: slots.checks(&preset.echoes),
            made: slots.made(&preset.makes),
            text_events: preset.text_events.clone(),
            has_generated_json: preset.has_generated_json,
            vectors: preset.vectors,
            details: slots.details(&preset.details),
            only_usage_when: slots.checks(list(&preset.only_usage_when)),
            tools: Vec::from_iter(
                preset
                    .tools
                    .iter()
                    .map(|(&tool, signs)| (tool, slots.tool(signs))),
            ),
            runs: preset.runs.as_ref().map(|each| slots.runs(each)),
            modalities: Vec::from_iter(
                preset
                    .modalities
                    .iter()
                    .map(|usage| slots.modalities(usage)),
            ),
            fingerprint,
            stamp,
            paths: Paths::new(&slots.pointers).into(),
            read_closely: (!slots.compares_json).then(|| set_of(&slots.read_closely)),
            sought: slots.sought.into(),
        };
        let few = slots.pointers.len() <= Paths::MOST_POINTERS;
        at.require(few, "too many different pointers", "use at most 25")?;
        Ok(reading)
    }

    fn over(self, preset: Self) -> Self {
        Self {
            documents: self.documents.or(preset.documents),
            document_versions: self.document_versions.or(preset.document_versions),
            versions: self.versions.or(preset.versions),
            llm_tokens: self.llm_tokens.or(preset.llm_tokens),
            output: self.output.or(preset.output),
            error_when: self.error_when.or(preset.error_when),
            unusable_when: self.unusable_when.or(preset.unusable_when),
            done_when: self.done_when.or(preset.done_when),
            unfinished_when: self.unfinished_when.or(preset.unfinished_when),
            session_ids: self.session_ids.or(preset.session_ids),
        }
    }

    fn documents(&self) -> &[Pointer] {
        match &self.documents {
            Some(Documents::At(pointers)) => pointers,
            Some(Documents::None) | None => &[],
        }
    }

    fn output(&self) -> Vec<Condition> {
        let condition = |output: &Output| match output.clone() {
            Output::At(pointer) => Condition::At(pointer, Test::NotEmpty),
            Output::When(condition) => condition,
        };
        list(&self.output).iter().map(condition).collect()
    }

    fn check(&self, at: &Location) -> Result<(), Fault> {
        let paired = !self.documents().is_empty() || self.document_versions.is_none();
        let fix = "add `documents`, like /sources/*/id";
        at.field("document_versions")
            .require(paired, "versions need their documents", fix)?;
        for (name, conditions) in [
            ("output", &self.output()[..]),
            ("error_when", list(&self.error_when)),
            ("unusable_when", list(&self.unusable_when)),
            ("unfinished_when", list(&self.unfinished_when)),
        ] {
            let no_end = !conditions.iter().any(|c| matches!(c, Condition::End(_)));
            let problem = "`end` only says that a stream is whole";
            at.field(name)
                .require(no_end, problem, "move it to `done_when`")?;
        }
        Ok(())
    }

    /// The text must not change for a policy that an earlier release accepted.
    fn fingerprint(&self, preset_lines: &[String]) -> Vec<String> {
        let documents = self.documents.as_ref().map(|documents| match documents {
            Documents::None => texts(&["none"]),
            Documents::At(pointers) => texts(pointers),
        });
        let document_versions = texts(self.document_versions.as_slice());
        let declared = |(name, declared): (&String, &Declared)| match declared {
            Declared::ResponseHeader(header) => format!("{name} header {header}"),
            Declared::At(pointer) => format!("{name} at {pointer}"),
        };
        let declared = self.versions.iter().flatten().map(declared).collect();
        let output = self.output.as_ref().map(|_| texts(&self.output()));
        let conditions = |written: &Option<Several<Condition>>| written.as_deref().map(texts);
        let unusable_when = conditions(&self.unusable_when);
        let fields = [
            ("documents", documents),
            ("document_versions", Some(document_versions)),
            ("declared", Some(declared)),
            ("output", output.map(or_none)),
            ("error_when", conditions(&self.error_when)),
            ("unusable_when", unusable_when.map(or_none)),
            ("done_when", conditions(&self.done_when)),
            ("unfinished_when", conditions(&self.unfinished_when)),
            ("session_ids", self.session_ids.as_deref().map(texts)),
        ];
        let mut lines = texts(&SESSION_KEY_LINES);
        for (field, written) in fields {
            let is_of_field = |line: &&String| line.split(' ').next() == Some(field);
            match written {
                Some(items) => lines.extend(key_lines(field, items)),
                None => lines.extend(preset_lines.iter().filter(is_of_field).cloned()),
            }
        }
        lines
    }
}

fn texts<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

/// An empty list turns the preset's rule off, which must show in the key.
fn or_none(items: Vec<String>) -> Vec<String> {
    if items.is_empty() {
        vec!["none".to_owned()]
    } else {
        items
    }
}
