//! What an answer's events say, added up as they pass.

use std::rc::Rc;

use super::captures::Captures;
use super::facts::Facts;
use super::made::MadeIds;
use super::split::Breakdown;
use super::tools::ToolCounts;
use super::usage::Usage;
use crate::json::{EstimateOf, Scanner};
use crate::policy::{Check, End, Route};
use crate::tokens::Estimate;

/// Longer than any text that a condition compares.
const LONGEST_KEPT: usize = 260;
/// In tokens. A client can have the model write a notice's words, so a longer text is never free.
const LONGEST_NOTICE: u64 = 150;
const LAST_EVENT: &[u8] = b"[DONE]";

pub struct Findings {
    route: Rc<Route>,
    scanner: Scanner,
    event: Event,
    pub signs: Signs,
    pub facts: Facts,
    pub made: MadeIds,
    pub usage: Usage,
    pub breakdown: Breakdown,
    pub tools: ToolCounts,
    pub events: u64,
    /// How many of them were JSON.
    pub documents: u64,
    /// The generated text of the events that have ended.
    text: Estimate,
    /// The text that had been seen when usage was last reported.
    text_at_report: u64,
}

/// Which of the route's conditions have held.
#[derive(Default)]
pub struct Signs {
    pub failed: bool,
    pub unusable: bool,
    pub acted: bool,
    pub echoed: bool,
    /// Something that had to be JSON was not.
    pub malformed: bool,
    /// Something stood where the route's `output` points.
    pub output: bool,
    /// The model has produced something, if only reasoning.
    pub generated: bool,
    pub free: bool,
    pub ungenerated: bool,
    pub ran: bool,
    pub callers_fault: bool,
    pub pending: bool,
    pub underreports: bool,
    pub done: bool,
    /// `[DONE]` has come.
    pub closed: bool,
    /// The latest event says that more should follow.
    pub unfinished: bool,
    /// The latest event holds the usage and nothing else.
    pub only_usage: bool,
}

#[derive(Default)]
struct Event {
    name: Vec<u8>,
    start: Vec<u8>,
    as_text: Estimate,
}

/// An event that has ended, as conditions see it.
struct Ended<'a> {
    name: &'a [u8],
    data: &'a [u8],
    captures: Captures<'a>,
    choices_finished: bool,
}

impl Ended<'_> {
    fn meets_any(&self, checks: &[Check]) -> bool {
        checks.iter().any(|check| self.meets(check))
    }

    fn meets(&self, check: &Check) -> bool {
        match check {
            Check::At(slot, test) => self.captures.values(*slot).any(|value| test.passes(value)),
            Check::Event(wanted) => self.name == wanted.as_bytes(),
            Check::Data(wanted) => self.data == wanted.trim().as_bytes(),
            Check::End(End::Choices) => self.data == LAST_EVENT && self.choices_finished,
            Check::End(End::Body) => false,
            Check::All(parts) => parts.iter().all(|part| self.meets(part)),
            Check::Not(part) => !self.meets(part),
        }
    }
}

impl Findings {
    pub fn new(route: Rc<Route>, facts: Facts, made: MadeIds) -> Self {
        let (paths, sought) = (route.reading.paths.clone(), route.reading.sought.clone());
        Self {
            scanner: Scanner::new(paths, sought, EstimateOf::Output),
            route,
            event: Event::default(),
            signs: Signs::default(),
            facts,
            made,
            usage: Usage::default(),
            breakdown: Breakdown::default(),
            tools: ToolCounts::default(),
            events: 0,
            documents: 0,
            text: Estimate::default(),
            text_at_report: 0,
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
        !self.event.start.trim_ascii().is_empty()
    }

    pub fn has_whole_document(&self) -> bool {
        self.scanner.is_whole()
    }

    pub fn end_line(&mut self) {
        let blank = self.scanner.is_blank();
        let is_whole = self.end_event();
        self.signs.malformed |= !is_whole && !blank && !self.signs.done;
    }

    /// Says whether the event showed its own end: it was JSON, or `[DONE]`.
    pub fn end_event(&mut self) -> bool {
        let event = std::mem::take(&mut self.event);
        let (name, data) = (event.name.trim_ascii(), event.start.trim_ascii());
        if name.is_empty() && data.is_empty() {
            self.scanner.restart();
            return false;
        }
        let (reading, signs) = (&self.route.reading, &mut self.signs);
        let scanned = self.scanner.text();
        let captured = self.scanner.finish();
        let (is_json, is_last) = (captured.is_some(), data == LAST_EVENT);
        let captures = Captures(captured.unwrap_or_default());
        self.facts.read(reading, captures);
        self.made.read(&reading.made, captures);
        let ended = Ended {
            name,
            data,
            captures,
            choices_finished: self.facts.has_finished_every_choice(),
        };
        let is_text = !(is_json || is_last || event.looks_like_json());
        let ungenerated = ended.meets_any(&reading.ungenerated_when);
        let text = match is_text {
            _ if ungenerated => Estimate::default(),
            true => event.as_text,
            false => scanned,
        };
        let failed = ended.meets_any(&reading.error_when);
        let free = ended.meets_any(&reading.free_when);
        let output = ended.meets_any(&reading.output);
        signs.generated |= match free {
            _ if ungenerated => false,
            true => output && text.tokens() > LONGEST_NOTICE,
            false => output || (!failed && text.tokens() > 0),
        };
        signs.ungenerated |= ungenerated;
        signs.ran |= ended.meets_any(&reading.ran_when);
        signs.callers_fault |= ended.meets_any(&reading.callers_fault_when);
        signs.failed |= failed;
        signs.free |= free;
        signs.output |= output;
        signs.unusable |= ended.meets_any(&reading.unusable_when);
        signs.pending |= ended.meets_any(&reading.pending_when);
        signs.underreports |= ended.meets_any(&reading.underreports_when);
        signs.acted |= ended.meets_any(&reading.acted_when);
        signs.echoed |= ended.meets_any(&reading.echoes);
        let ends_stream = ended.meets_any(&reading.done_when);
        let is_object = is_json && event.looks_like_json();
        let may_be_text =
            |names: &Vec<String>| names.iter().any(|allowed| allowed.as_bytes() == name);
        // Clients read nothing after the end.
        signs.malformed |= !(is_object
            || is_last
            || ends_stream
            || signs.done
            || reading.text_events.as_ref().is_none_or(may_be_text));
        signs.done |= ends_stream;
        signs.unfinished = ended.meets_any(&reading.unfinished_when);
        signs.only_usage = ended.meets_any(&reading.only_usage_when);
        signs.closed |= is_last;
        signs.malformed |= !is_json && event.looks_like_json();
        if ended.meets_any(&reading.repeats_when) {
            self.text.raise_to(text);
        } else {
            self.text += text;
        }
        self.breakdown.read(reading, captures);
        self.tools.read(reading, captures);
        if self.usage.read(&reading.usage, captures) {
            self.text_at_report = self.text.tokens();
        }
        self.events += 1;
        self.documents += u64::from(is_json);
        self.scanner.restart();
        is_json || is_last
    }

    pub fn output_tokens(&self) -> u64 {
        self.text.tokens()
    }

    pub fn unreported_tokens(&self) -> u64 {
        self.output_tokens().saturating_sub(self.text_at_report)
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
