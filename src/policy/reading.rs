//! An `answer` block and its preset, made ready for the scanner.

use std::rc::Rc;

use serde::Deserialize;

use super::condition::{Condition, End, Test};
use super::item_shape::ItemShape;
use super::tools::{Tool, ToolSigns};
use super::values::HeaderName;
use crate::json::{Paths, Pointer, Set};

/// The place of a pointer in [`Reading::paths`].
pub type Slot = usize;

/// Counts to add up. Each is at one of several places, and in a stream the latest wins.
pub type Sum = Vec<Vec<Slot>>;

pub type ToolChecks = ToolSigns<Vec<Slot>, Vec<Check>>;

#[derive(Debug)]
pub struct Reading {
    pub paths: Rc<Paths>,
    /// The texts that a `contains` looks for.
    pub sought: Rc<[Rc<str>]>,
    /// Two events mean the same if they differ only in values that none of these point at. `None` if any
    /// difference can matter.
    pub read_closely: Option<Set>,
    pub documents: Vec<Listed>,
    /// Of the first of `documents`.
    pub document_versions: Option<Listed>,
    pub retrieves_nothing: bool,
    pub versions: Vec<(String, VersionSource)>,
    /// Each is one way in which a backend reports the same call.
    pub usage: Vec<Report>,
    pub details: Details,
    pub tools: Vec<(Tool, ToolChecks)>,
    pub runs: Option<Runs>,
    /// Of the prompt, of its cached part, and of the output.
    pub modalities: Vec<[Modality; 3]>,
    /// The event holds the usage and nothing else.
    pub only_usage_when: Vec<Check>,
    /// Empty unless the route guards objects.
    pub made: Made,
    pub output: Vec<Check>,
    pub error_when: Vec<Check>,
    pub unusable_when: Vec<Check>,
    pub done_when: Vec<Check>,
    pub unfinished_when: Vec<Check>,
    pub callers_fault_when: Vec<Check>,
    pub ungenerated_when: Vec<Check>,
    pub ran_when: Vec<Check>,
    pub free_when: Vec<Check>,
    pub pending_when: Vec<Check>,
    pub underreports_when: Vec<Check>,
    pub repeats_when: Vec<Check>,
    pub acted_when: Vec<Check>,
    /// The answer repeats something that the route leaves out of its keys.
    pub echoes: Vec<Check>,
    pub text_events: Option<Vec<String>>,
    pub has_generated_json: bool,
    pub vectors: Option<ItemShape>,
    pub session_ids: Vec<Slot>,
    pub choices: Option<Choices>,
    /// What the route itself says about storing and tagging, and which preset it has, for the key.
    pub fingerprint: Vec<String>,
    /// Names the preset's rules, which are not in the key.
    pub stamp: u64,
}

impl Reading {
    /// Whether an answer that is not JSON must be a wrong one.
    pub fn expects_json(&self) -> bool {
        !(self.documents.is_empty() && self.usage.is_empty() && self.output.is_empty())
    }

    pub fn ends_with_body(&self) -> bool {
        (self.done_when.iter()).any(|check| matches!(check, Check::End(End::Body)))
    }
}

#[derive(Debug)]
pub enum Report {
    Total(Sum),
    Parts { input: Sum, output: Sum },
}

/// Where an answer says more about its usage than how large it is. Of several places, the largest count wins.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Details<Places = Vec<Slot>> {
    pub model: Places,
    /// The whole prompt, where `usage` does not tell it.
    pub input: Places,
    pub cached_input: Places,
    /// With `cache_write_long`.
    pub cache_write: Places,
    pub cache_write_long: Places,
    pub reasoning: Places,
    pub audio_input: Places,
    pub audio_output: Places,
    /// Input that is free if the answer has searched the web.
    pub search_results: Places,
    /// Of these two, the latest wins.
    pub service_tier: Places,
    pub speed: Places,
}

/// Anthropic's list of each time that a model ran for the answer.
#[derive(Debug)]
pub struct Runs {
    pub model: Slot,
    /// Plain input, cached input, cache writes, those of them for an hour, and output.
    pub counts: [Slot; 5],
}

/// One of Gemini's lists of tokens by their kind.
#[derive(Debug)]
pub struct Modality {
    pub name: Slot,
    pub count: Slot,
}

/// Where an answer has the ids of the objects that its call has made.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Made<Places = Vec<Slot>> {
    /// Of the object that the answer describes.
    pub own: Places,
    pub expiring: Places,
    pub lasting: Places,
}

/// Values that a pointer names either one by one or as an array.
#[derive(Clone, Copy, Debug)]
pub struct Listed {
    pub direct: Slot,
    pub elements: Slot,
    /// Where the list itself is, which shows an empty one from none.
    pub list: Slot,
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
    All(Vec<Self>),
    Not(Box<Self>),
}

/// Gives each different pointer its slot.
#[derive(Default)]
pub struct Slots {
    pub pointers: Vec<Pointer>,
    pub sought: Vec<Rc<str>>,
    /// Those of whose values more matters than whether they are there and filled.
    pub read_closely: Vec<Slot>,
    /// Some condition compares a whole event with JSON.
    pub compares_json: bool,
}

impl Slots {
    pub fn of(&mut self, pointer: &Pointer) -> Slot {
        let slot = self.glanced_at(pointer);
        self.read_closely.push(slot);
        slot
    }

    fn glanced_at(&mut self, pointer: &Pointer) -> Slot {
        let known = self.pointers.iter().position(|other| other == pointer);
        known.unwrap_or_else(|| {
            self.pointers.push(pointer.clone());
            self.pointers.len() - 1
        })
    }

    pub fn each(&mut self, pointers: &[Pointer]) -> Vec<Slot> {
        pointers.iter().map(|pointer| self.of(pointer)).collect()
    }

    pub fn listed(&mut self, pointer: &Pointer) -> Listed {
        Listed {
            direct: self.of(pointer),
            elements: self.of(&pointer.elements()),
            list: self.of(&pointer.list()),
        }
    }

    pub fn details(&mut self, written: &Details<Vec<Pointer>>) -> Details {
        Details {
            model: self.each(&written.model),
            input: self.each(&written.input),
            cached_input: self.each(&written.cached_input),
            cache_write: self.each(&written.cache_write),
            cache_write_long: self.each(&written.cache_write_long),
            reasoning: self.each(&written.reasoning),
            audio_input: self.each(&written.audio_input),
            audio_output: self.each(&written.audio_output),
            search_results: self.each(&written.search_results),
            service_tier: self.each(&written.service_tier),
            speed: self.each(&written.speed),
        }
    }

    pub fn tool(&mut self, written: &ToolSigns) -> ToolChecks {
        ToolSigns {
            counts: self.each(&written.counts),
            items: self.checks(&written.items),
            free_items: self.checks(&written.free_items),
            events: self.checks(&written.events),
            once_if_asked: written.once_if_asked,
        }
    }

    fn within(&mut self, holder: &Pointer, rest: &str) -> Slot {
        let inner = Pointer::parse(&format!("{holder}/{rest}"));
        self.of(inner.as_ref().unwrap_or(holder))
    }

    pub fn runs(&mut self, each: &Pointer) -> Runs {
        let counts = [
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "cache_creation/ephemeral_1h_input_tokens",
            "output_tokens",
        ];
        Runs {
            model: self.within(each, "model"),
            counts: counts.map(|name| self.within(each, name)),
        }
    }

    pub fn modalities(&mut self, usage: &Pointer) -> [Modality; 3] {
        ["prompt", "cache", "candidates"].map(|list| Modality {
            name: self.within(usage, &format!("{list}TokensDetails/*/modality")),
            count: self.within(usage, &format!("{list}TokensDetails/*/tokenCount")),
        })
    }

    pub fn made(&mut self, written: &Made<Vec<Pointer>>) -> Made {
        Made {
            own: self.each(&written.own),
            expiring: self.each(&written.expiring),
            lasting: self.each(&written.lasting),
        }
    }

    pub fn choices(&mut self) -> Option<Choices> {
        Some(Choices {
            each: self.of(&Pointer::parse("/choices/*")?),
            indexes: self.of(&Pointer::parse("/choices/*/index")?),
            finish_reasons: self.of(&Pointer::parse("/choices/*/finish_reason")?),
        })
    }

    pub fn checks(&mut self, conditions: &[Condition]) -> Vec<Check> {
        conditions.iter().map(|one| self.check(one)).collect()
    }

    pub fn check(&mut self, condition: &Condition) -> Check {
        match condition {
            Condition::At(pointer, test @ (Test::Present | Test::NotEmpty)) => {
                Check::At(self.glanced_at(pointer), test.clone())
            }
            Condition::At(pointer, test) => {
                if let Test::Contains(text) = test
                    && self.sought.iter().all(|known| **known != **text)
                {
                    self.sought.push(text.as_str().into());
                }
                Check::At(self.of(pointer), test.clone())
            }
            Condition::Event(name) => Check::Event(name.clone()),
            Condition::Data(text) => {
                self.compares_json |= text.trim_start().starts_with('{');
                Check::Data(text.clone())
            }
            Condition::End(end) => Check::End(*end),
            Condition::All(parts) => Check::All(self.checks(parts)),
            Condition::Not(part) => Check::Not(Box::new(self.check(part))),
        }
    }
}
