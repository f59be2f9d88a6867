//! What an answer's events say, added up as they pass.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::json::{Capture, Captured, Scanner, Seen};
use crate::policy::{Check, Choices, End, Listed, Route, VersionSource};
use crate::tokens::Estimate;

/// Longer than any text that a condition compares.
const LONGEST_KEPT: usize = 260;
const MOST_DOCUMENTS: usize = 4096;
const MOST_SESSIONS: usize = 8;
const LAST_EVENT: &[u8] = b"[DONE]";

pub struct Findings {
    route: Rc<Route>,
    scanner: Scanner,
    event: Event,
    pub failed: bool,
    /// Something that had to be JSON was not.
    pub malformed: bool,
    pub done: bool,
    /// The latest event says that more should follow.
    pub unfinished: bool,
    /// The latest event was `[DONE]`, after which nothing comes.
    pub closed: bool,
    pub facts: Facts,
    /// The text of events that were not JSON.
    plain_output: Estimate,
    /// The output that had been seen when usage was last reported.
    output_at_report: u64,
}

#[derive(Default)]
struct Event {
    name: Vec<u8>,
    start: Vec<u8>,
    as_text: Estimate,
}

#[derive(Default)]
pub struct Facts {
    /// Each with the lowest version that it was given.
    pub documents: BTreeMap<String, Option<i64>>,
    pub unlisted_documents: bool,
    /// By their place in the route's `answer.versions`.
    pub versions: BTreeMap<usize, String>,
    pub versions_disagree: bool,
    pub sessions: Vec<String>,
    counts: BTreeMap<usize, u64>,
    /// Bits, by the choice's index.
    begun_choices: u128,
    finished_choices: u128,
}

impl Findings {
    pub fn new(route: Rc<Route>) -> Self {
        Self {
            scanner: Scanner::new(route.reading.pointers.clone()),
            route,
            event: Event::default(),
            failed: false,
            malformed: false,
            done: false,
            unfinished: false,
            closed: false,
            facts: Facts::default(),
            plain_output: Estimate::default(),
            output_at_report: 0,
        }
    }

    pub fn name(&mut self, piece: &[u8]) {
        keep_start(&mut self.event.name, piece);
    }

    pub fn data(&mut self, piece: &[u8]) {
        keep_start(&mut self.event.start, piece);
        self.scanner.feed(piece);
        if !self.event.looks_like_json() {
            self.event.as_text.add(piece);
        }
    }

    pub fn is_in_event(&self) -> bool {
        !self.event.start.is_empty()
    }

    pub fn end_line(&mut self) {
        let blank = self.scanner.is_blank();
        let is_json = self.end_event();
        self.malformed |= !is_json && !blank && !self.closed && !self.done;
    }

    /// Says whether the event was JSON.
    pub fn end_event(&mut self) -> bool {
        let event = std::mem::take(&mut self.event);
        let (name, data) = (event.name.trim_ascii(), event.start.trim_ascii());
        if name.is_empty() && data.is_empty() {
            self.scanner.restart();
            return false;
        }
        let reading = &self.route.reading;
        let output = self.scanner.output().tokens();
        let captured = self.scanner.finish();
        let is_json = captured.is_some();
        let captured = Slots(captured.unwrap_or_default());
        if self.facts.read(&self.route, captured) {
            self.output_at_report = output + self.plain_output.tokens();
        }
        self.closed = data == LAST_EVENT;
        let holds = |check: &Check| match check {
            Check::At(slot, test) => captured
                .values(*slot)
                .any(|value| test.passes(value.seen())),
            Check::Event(wanted) => name == wanted.as_bytes(),
            Check::Data(wanted) => data == wanted.trim().as_bytes(),
            Check::End(End::Choices) => self.closed && self.facts.has_finished_every_choice(),
            Check::End(End::Body) => false,
        };
        self.failed |= reading.error_when.iter().any(holds);
        self.done |= reading.done_when.iter().any(holds);
        self.unfinished = reading.unfinished_when.iter().any(holds);
        match (is_json || self.closed, event.looks_like_json()) {
            (true, _) => {}
            (false, true) => self.malformed = true,
            (false, false) => self.plain_output += event.as_text,
        }
        self.scanner.restart();
        is_json
    }

    pub fn reported_tokens(&self) -> Option<u64> {
        self.facts
            .counts
            .values()
            .copied()
            .reduce(u64::saturating_add)
    }

    pub fn output_tokens(&self) -> u64 {
        self.scanner.output().tokens() + self.plain_output.tokens()
    }

    pub fn unreported_tokens(&self) -> u64 {
        self.output_tokens().saturating_sub(self.output_at_report)
    }
}

impl Event {
    fn looks_like_json(&self) -> bool {
        self.start.trim_ascii_start().starts_with(b"{")
    }
}

fn keep_start(kept: &mut Vec<u8>, piece: &[u8]) {
    let room = LONGEST_KEPT.saturating_sub(kept.len());
    kept.extend(piece.get(..room).unwrap_or(piece));
}

/// What each of the route's pointers matched in one event.
#[derive(Clone, Copy)]
struct Slots<'a>(&'a [Captured]);

impl<'a> Slots<'a> {
    fn values(self, slot: usize) -> impl Iterator<Item = &'a Capture> {
        self.0
            .get(slot)
            .into_iter()
            .flat_map(|captured| &captured.values)
    }

    fn names(self, slot: usize) -> impl Iterator<Item = &'a str> {
        self.values(slot).filter_map(|value| value.seen().as_name())
    }

    fn of_candidate(self, slot: usize, candidate: u32) -> Option<Seen<'a>> {
        let values = &self.0.get(slot)?.values;
        let place = values.binary_search_by_key(&candidate, |value| value.candidate);
        Some(values.get(place.ok()?)?.seen())
    }

    fn candidates(self, slot: usize) -> u32 {
        self.0.get(slot).map_or(0, |captured| captured.candidates)
    }
}

impl Facts {
    /// Says whether the event reported usage.
    fn read(&mut self, route: &Route, event: Slots<'_>) -> bool {
        let reading = &route.reading;
        if let Some(ids) = reading.documents {
            self.read_documents(ids, reading.document_versions, event);
        }
        for (place, (_, source)) in reading.versions.iter().enumerate() {
            if let VersionSource::Body(slot) = source {
                event
                    .names(*slot)
                    .for_each(|version| self.declare(place, version));
            }
        }
        for id in reading
            .session_ids
            .iter()
            .flat_map(|slot| event.names(*slot))
        {
            if self.sessions.len() < MOST_SESSIONS && self.sessions.iter().all(|known| known != id)
            {
                self.sessions.push(id.to_owned());
            }
        }
        if let Some(choices) = reading.choices {
            self.read_choices(choices, event);
        }
        let mut reported = false;
        for (place, slots) in reading.llm_tokens.iter().enumerate() {
            let count = |slot: &usize| {
                event
                    .values(*slot)
                    .filter_map(|value| value.seen().as_count())
                    .reduce(u64::saturating_add)
            };
            if let Some(count) = slots.iter().find_map(count) {
                self.counts.insert(place, count);
                reported = true;
            }
        }
        reported
    }

    pub fn declare(&mut self, place: usize, version: &str) {
        let earlier = self.versions.insert(place, version.to_owned());
        self.versions_disagree |= earlier.is_some_and(|earlier| earlier != version);
    }

    pub fn add_document(&mut self, id: &str, version: Option<i64>) {
        if let Some(known) = self.documents.get_mut(id) {
            *known = known.iter().copied().chain(version).min();
        } else if self.documents.len() < MOST_DOCUMENTS {
            self.documents.insert(id.to_owned(), version);
        } else {
            self.unlisted_documents = true;
        }
    }

    /// Whatever stands where an id should and is none may be a document, which is then unlisted.
    fn read_documents(&mut self, ids: Listed, versions: Option<Listed>, event: Slots<'_>) {
        let pairs = [
            (ids.direct, versions.map(|v| v.direct)),
            (ids.elements, versions.map(|v| v.elements)),
        ];
        for (slot, versions) in pairs {
            let Some(found) = event.0.get(slot) else {
                continue;
            };
            self.unlisted_documents |=
                found.overflowed || found.candidates as usize > found.values.len();
            let versions =
                versions.filter(|&versions| event.candidates(versions) == found.candidates);
            for value in &found.values {
                let version = versions
                    .and_then(|slot| event.of_candidate(slot, value.candidate)?.as_integer());
                match (value.seen(), value.seen().as_name()) {
                    (_, Some(id)) if !value.cut => self.add_document(id, version),
                    (Seen::Array, _) if slot == ids.direct => {}
                    (Seen::Null, _) if found.candidates == 0 => {}
                    _ => self.unlisted_documents = true,
                }
            }
        }
    }

    fn read_choices(&mut self, choices: Choices, event: Slots<'_>) {
        for candidate in event.values(choices.each).map(|choice| choice.candidate) {
            let index = event
                .of_candidate(choices.indexes, candidate)
                .and_then(Seen::as_count);
            let index = index.unwrap_or(u64::from(candidate).saturating_sub(1));
            // The APIs allow at most 128 choices.
            let bit = 1 << index.min(127);
            self.begun_choices |= bit;
            if event
                .of_candidate(choices.finish_reasons, candidate)
                .and_then(Seen::as_name)
                .is_some()
            {
                self.finished_choices |= bit;
            }
        }
    }

    fn has_finished_every_choice(&self) -> bool {
        self.begun_choices != 0 && self.begun_choices == self.finished_choices
    }
}
