//! What an answer's events say, added up as they pass.

use std::rc::Rc;

use super::captures::Captures;
use super::facts::Facts;
use super::made::MadeIds;
use super::split::Breakdown;
use super::tools::ToolCounts;
use super::usage::Usage;
use crate::json::{EstimateOf, Scanner, Template};
use crate::policy::{Check, End, Route};
use crate::tokens::Estimate;

/// Longer than any text that a condition compares.
const LONGEST_KEPT: usize = 260;
/// In tokens. A client can have the model write a notice's words, so a longer text is never free.
const LONGEST_NOTICE: u64 = 150;
const LONGEST_FIRST_PIECE: usize = 2048;
const LAST_EVENT: &[u8] = b"[DONE]";

pub struct Findings {
    route: Rc<Route>,
    scanner: Scanner,
    event: Event,
    /// Of the last event that was scanned, if another like it would add nothing but its text.
    template: Template,
    template_name: Vec<u8>,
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
    pieces: usize,
    /// Its first piece, unless that is long.
    first: Vec<u8>,
    /// That piece fits the template, with this output, and has not been scanned.
    fitted: Option<Estimate>,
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
        let mut scanner = Scanner::new(paths, sought, EstimateOf::Output);
        scanner.note_gaps(route.reading.read_closely);
        Self {
            scanner,
            template: Template::default(),
            template_name: Vec::new(),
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
        if piece.is_empty() {
            return;
        }
        self.scan_fitted();
        keep_start(&mut self.event.start, piece);
        self.event.pieces += 1;
        if self.event.pieces == 1 && piece.len() <= LONGEST_FIRST_PIECE {
            self.event.first.extend_from_slice(piece);
            self.event.fitted = self.template.fit(piece);
        }
        if self.event.fitted.is_none() {
            self.scanner.feed(piece);
        }
        if !self.event.looks_like_json() {
            self.event.as_text.add(piece);
        }
    }

    /// The event is not just like the template after all.
    fn scan_fitted(&mut self) {
        if self.event.fitted.take().is_some() {
            self.scanner.feed(&self.event.first);
        }
    }

    pub fn is_in_event(&self) -> bool {
        !self.event.start.trim_ascii().is_empty()
    }

    pub fn has_whole_document(&self) -> bool {
        self.event.fitted.is_some() || self.scanner.is_whole()
    }

    pub fn end_line(&mut self) {
        let blank = self.scanner.is_blank();
        let is_whole = self.end_event();
        self.signs.malformed |= !is_whole && !blank && !self.signs.done;
    }

    /// Says whether the event showed its own end: it was JSON, or `[DONE]`.
    pub fn end_event(&mut self) -> bool {
        if let Some(output) = self
            .event
            .fitted
            .filter(|_| self.event.name == self.template_name)
        {
            self.text += output;
            (self.events, self.documents) = (self.events + 1, self.documents + 1);
            self.event.clear();
            return true;
        }
        self.scan_fitted();
        let mut event = std::mem::take(&mut self.event);
        let shows_its_end = self.judge(&event);
        event.clear();
        self.event = event;
        shows_its_end
    }

    fn judge(&mut self, event: &Event) -> bool {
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
        let repeats = ended.meets_any(&reading.repeats_when);
        if repeats {
            self.text.raise_to(text);
        } else {
            self.text += text;
        }
        self.breakdown.read(reading, captures);
        let uses_tool = self.tools.read(reading, captures);
        let reports_usage = self.usage.read(&reading.usage, captures);
        if reports_usage {
            self.text_at_report = self.text.tokens();
        }
        self.template.clear();
        // All else that an event tells comes to the same when it is told twice.
        let only_adds_text =
            signs.generated && !(ungenerated || repeats || uses_tool || reports_usage);
        if is_object && only_adds_text && event.pieces == 1 {
            self.scanner.make_template(&event.first, &mut self.template);
            self.template_name.clone_from(&event.name);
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
    /// Keeps its buffers.
    fn clear(&mut self) {
        [&mut self.name, &mut self.start, &mut self.first]
            .into_iter()
            .for_each(Vec::clear);
        (self.as_text, self.pieces, self.fitted) = Default::default();
    }

    fn looks_like_json(&self) -> bool {
        self.start.trim_ascii_start().starts_with(b"{")
    }
}

fn keep_start(kept: &mut Vec<u8>, piece: &[u8]) {
    let room = LONGEST_KEPT.saturating_sub(kept.len());
    kept.extend(piece.get(..room).unwrap_or(piece));
}
