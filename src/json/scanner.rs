//! Picks values out of JSON that arrives in pieces, in bounded memory however large it is.

use std::iter::repeat_with;
use std::rc::Rc;

use memchr::memmem;

use super::paths::{Paths, Set, places};
use super::template::{Gap, Kind, MOST_GAPS, Template};
use super::text::{is_number, is_space, is_word, is_zero, plain_run, unescape};
use super::{Seen, Testable, Visitor};
use crate::tokens::Estimate;

/// Answers may nest deeper than requests, since nothing here recurses.
const DEEPEST: usize = 512;
const LONGEST_CAPTURE: usize = 1024;
const MOST_CAPTURES: usize = 4096;

/// Members that hold generated text in the common APIs.
const OUTPUT_MEMBERS: [&[u8]; 17] = [
    b"answer",
    b"arguments",
    b"completion",
    b"content",
    b"delta",
    b"generated_text",
    b"message",
    b"output",
    b"partial_json",
    b"reasoning",
    b"reasoning_content",
    b"refusal",
    b"response",
    b"result",
    b"text",
    b"thinking",
    b"token",
];

/// Whatever text lies within one of these was not generated.
const QUOTING_MEMBERS: [&[u8]; 4] = [b"error", b"logprobs", b"reference", b"references"];

/// Which text a scanner estimates the tokens of.
#[derive(Clone, Copy, PartialEq)]
pub enum EstimateOf {
    Output,
    /// Every name, string and number.
    Everything,
}

/// What one pointer matched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Captured {
    pub values: Vec<Capture>,
    /// How many elements its last `*` ranged over, matched or not.
    pub candidates: u32,
    /// Values past the bound were dropped.
    pub overflowed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Capture {
    value: Value,
    /// Which of the candidates it was found in.
    pub candidate: u32,
    /// Only the start of a long string is kept.
    pub cut: bool,
    filled: bool,
    /// Which of the sought texts are in the whole string.
    found: Vec<Rc<str>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Simple(Seen<'static>),
    Number(String),
    Text(String),
}

impl Testable for Capture {
    fn seen(&self) -> Seen<'_> {
        match &self.value {
            Value::Simple(seen) => *seen,
            Value::Number(spelling) => Seen::Number(spelling),
            Value::Text(text) => Seen::Text(text),
        }
    }

    fn is_filled(&self) -> bool {
        self.filled
    }

    /// Only for a text that the scanner sought.
    fn contains(&self, text: &str) -> bool {
        self.found.iter().any(|found| **found == *text)
    }
}

/// The lossy conversion is several times slower, and only text that was cut or is not UTF-8 needs it.
fn text_of(token: &[u8]) -> String {
    let checked = simdutf8::basic::from_utf8(token);
    checked.map_or_else(
        |_| String::from_utf8_lossy(token).into_owned(),
        str::to_owned,
    )
}

struct Frame {
    object: bool,
    children: usize,
    filled: bool,
    quoting: bool,
    /// The pointers that lead into this container.
    alive: Set,
    /// For pointers that want the last element, how many values they held when the array began.
    rewind: Vec<(usize, usize)>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Value,
    ValueOrClose,
    Name,
    NameOrClose,
    Colon,
    AfterValue,
    Word,
    String(Escape),
    Invalid,
}

#[derive(Clone, Copy, PartialEq)]
enum Escape {
    None,
    Begun,
    Unicode { digits: u8, unit: u16 },
}

pub struct Scanner<V = ()> {
    pub visitor: V,
    paths: Rc<Paths>,
    search: Search,
    estimate_of: EstimateOf,
    captured: Vec<Captured>,
    frames: Vec<Frame>,
    state: State,
    /// The pointers that lead to or through the value being read.
    alive: Set,
    in_name: bool,
    in_output: bool,
    in_quote: bool,
    /// The name, word or wanted string being read.
    token: Vec<u8>,
    keep_token: bool,
    token_cut: bool,
    token_filled: bool,
    high_surrogate: Option<u16>,
    text: Estimate,
    /// The pointers whose values leave no gap in a template. With `None`, no gaps are noted.
    read_closely: Option<Set>,
    gaps: Vec<Gap>,
    /// How many bytes of the piece remain: now, and where the value began.
    left: usize,
    left_at_value: usize,
}

/// Looks for texts in a string of any length.
struct Search {
    sought: Rc<[Rc<str>]>,
    found: Vec<Rc<str>>,
    /// The end of the string so far, where one of them may have begun.
    tail: Vec<u8>,
}

impl Search {
    fn feed(&mut self, piece: &[u8]) {
        let Some(longest) = self.sought.iter().map(|text| text.len()).max() else {
            return;
        };
        self.tail.extend_from_slice(piece);
        for text in self.sought.iter() {
            if !self.found.contains(text) && memmem::find(&self.tail, text.as_bytes()).is_some() {
                self.found.push(text.clone());
            }
        }
        self.tail.drain(..self.tail.len().saturating_sub(longest));
    }
}

impl Scanner {
    /// The strings that `paths` match are searched for each of `sought`.
    pub fn new(paths: Rc<Paths>, sought: Rc<[Rc<str>]>, estimate_of: EstimateOf) -> Self {
        Self::with_visitor(paths, sought, estimate_of, ())
    }
}

impl<V: Visitor> Scanner<V> {
    pub fn with_visitor(
        paths: Rc<Paths>,
        sought: Rc<[Rc<str>]>,
        estimate_of: EstimateOf,
        visitor: V,
    ) -> Self {
        Self {
            visitor,
            captured: Vec::from_iter(repeat_with(Captured::default).take(paths.count())),
            alive: paths.all(),
            paths,
            search: Search {
                sought,
                found: Vec::new(),
                tail: Vec::new(),
            },
            estimate_of,
            frames: Vec::new(),
            state: State::Value,
            in_name: false,
            in_output: false,
            in_quote: false,
            token: Vec::new(),
            keep_token: false,
            token_cut: false,
            token_filled: false,
            high_surrogate: None,
            text: Estimate::default(),
            read_closely: None,
            gaps: Vec::new(),
            left: 0,
            left_at_value: 0,
        }
    }

    pub fn note_gaps(&mut self, read_closely: Option<Set>) {
        self.read_closely = read_closely;
    }

    /// For a document that has just been fed in one piece.
    pub fn make_template(&self, document: &[u8], template: &mut Template) {
        if self.read_closely.is_some() {
            template.set(document, &self.gaps);
        }
    }

    fn note_gap(&mut self, kind: Kind) {
        let pointing = self.alive & self.paths.ending_within(self.frames.len());
        // A value at the top fills no container that a pointer could name.
        let is_filled = Some(self.token_filled)
            .filter(|_| pointing != 0 || self.frames.len() > 1 || self.paths.ending_within(0) != 0);
        if self.gaps.len() < MOST_GAPS {
            match self.read_closely.map(|read| read & pointing) {
                Some(0) => self.gaps.push(Gap {
                    start: self.left_at_value,
                    end: self.left,
                    kind,
                    is_filled,
                }),
                // Its tokens would go uncounted.
                Some(_) if kind == Kind::Output => self.gaps.resize(
                    MOST_GAPS,
                    Gap {
                        start: 0,
                        end: 0,
                        kind,
                        is_filled,
                    },
                ),
                _ => {}
            }
        }
    }

    /// Readies it for the next document.
    pub fn restart(&mut self) {
        for captured in &mut self.captured {
            captured.values.clear();
            (captured.candidates, captured.overflowed) = (0, false);
        }
        self.frames.clear();
        self.gaps.clear();
        self.state = State::Value;
        (self.in_output, self.in_quote, self.text) = (false, false, Estimate::default());
        self.alive = self.paths.all();
    }

    /// Nothing but whitespace has come.
    pub fn is_blank(&self) -> bool {
        self.state == State::Value && self.frames.is_empty()
    }

    /// What each pointer matched, if exactly one whole document was fed.
    pub fn finish(&mut self) -> Option<&[Captured]> {
        self.feed(b" ");
        self.is_whole().then_some(&self.captured)
    }

    pub fn is_whole(&self) -> bool {
        self.state == State::AfterValue && self.frames.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        self.state == State::Invalid
    }

    /// Of this document so far.
    pub fn text(&self) -> Estimate {
        self.text
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            self.left = bytes.len();
            let run = match self.state {
                State::Invalid => return,
                State::String(Escape::None) => plain_run(bytes),
                State::Word => bytes.iter().take_while(|&&byte| is_word(byte)).count(),
                _ => 0,
            };
            if let Some((plain @ [_, ..], after)) = bytes.split_at_checked(run) {
                match self.state {
                    State::Word => self.keep(plain),
                    _ => self.append(plain),
                }
                bytes = after;
            } else if self.state == State::Word {
                self.state = self.end_word().unwrap_or(State::Invalid);
            } else {
                self.state = self.step(byte).unwrap_or(State::Invalid);
                bytes = rest;
            }
        }
    }

    fn step(&mut self, byte: u8) -> Option<State> {
        match (self.state, byte) {
            (State::String(escape), _) => self.in_string(escape, byte),
            _ if is_space(byte) => Some(self.state),
            (State::ValueOrClose | State::AfterValue, b']') => self.close(false),
            (State::NameOrClose | State::AfterValue, b'}') => self.close(true),
            (State::Name | State::NameOrClose, b'"') => {
                self.begin_token(true, true);
                Some(State::String(Escape::None))
            }
            (State::Colon, b':') => Some(State::Value),
            (State::AfterValue, b',') if self.frames.last()?.object => Some(State::Name),
            (State::AfterValue, b',') => Some(State::Value),
            (State::Value | State::ValueOrClose, _) => self.begin_value(byte),
            _ => None,
        }
    }

    fn begin_value(&mut self, byte: u8) -> Option<State> {
        if self.frames.last().is_some_and(|frame| !frame.object) {
            self.enter_child();
        }
        self.left_at_value = self.left - usize::from(byte == b'"');
        match byte {
            b'"' => {
                self.begin_token(false, self.alive != 0 || self.visitor.wants_text());
                Some(State::String(Escape::None))
            }
            b'[' => self.open(false).then_some(State::ValueOrClose),
            b'{' => self.open(true).then_some(State::NameOrClose),
            _ => {
                self.begin_token(false, true);
                self.keep(&[byte]);
                Some(State::Word)
            }
        }
    }

    /// Works out which pointers lead to the next member, whose name is in `token`, or element.
    fn enter_child(&mut self) {
        let level = self.paths.within(self.frames.len());
        let Some(frame) = self.frames.last_mut() else {
            return;
        };
        self.alive = 0;
        let is_named = |names: &[&[u8]]| frame.object && names.contains(&&*self.token);
        self.in_quote = frame.quoting || is_named(&QUOTING_MEMBERS);
        self.in_output = !self.in_quote && is_named(&OUTPUT_MEMBERS);
        let index = frame.children;
        frame.children = index.saturating_add(1);
        let Some(level) = level.filter(|_| frame.alive != 0) else {
            return;
        };
        for place in places(frame.alive & level.innermost_every) {
            if let Some(captured) = self.captured.get_mut(place) {
                captured.candidates = captured.candidates.saturating_add(1);
            }
        }
        if frame.object {
            self.alive = frame.alive & level.to_member(&self.token);
            return;
        }
        self.alive = frame.alive & level.to_element(index);
        for place in places(frame.alive & level.last_element) {
            let Some(captured) = self.captured.get_mut(place) else {
                continue;
            };
            match frame.rewind.iter().find(|(other, _)| *other == place) {
                Some(&(_, held)) => captured.values.truncate(held),
                None => frame.rewind.push((place, captured.values.len())),
            }
        }
    }

    fn open(&mut self, object: bool) -> bool {
        self.visitor.open(object);
        self.begin_token(false, false);
        self.capture(|_| Value::Simple(if object { Seen::Object } else { Seen::Array }));
        self.frames.push(Frame {
            object,
            children: 0,
            filled: false,
            quoting: self.in_quote,
            alive: self.alive,
            rewind: Vec::new(),
        });
        self.frames.len() <= DEEPEST
    }

    fn close(&mut self, object: bool) -> Option<State> {
        let frame = self.frames.pop().filter(|frame| frame.object == object)?;
        self.visitor.close();
        if frame.filled {
            self.fill_container();
            for place in places(frame.alive & self.paths.ending_within(self.frames.len())) {
                if let Some(captured) = self.captured.get_mut(place)
                    && let (Some(container), false) =
                        (captured.values.last_mut(), captured.overflowed)
                {
                    container.filled = true;
                }
            }
        }
        Some(State::AfterValue)
    }

    fn fill_container(&mut self) {
        if let Some(frame) = self.frames.last_mut() {
            frame.filled = true;
        }
    }

    /// Gives the value to every pointer that ends at it.
    fn capture(&mut self, value: impl Fn(String) -> Value) {
        if self.token_filled {
            self.fill_container();
        }
        for place in places(self.alive & self.paths.ending_within(self.frames.len())) {
            let Some(captured) = self.captured.get_mut(place) else {
                continue;
            };
            if captured.values.len() == MOST_CAPTURES {
                captured.overflowed = true;
                continue;
            }
            captured.values.push(Capture {
                value: value(text_of(&self.token)),
                candidate: captured.candidates,
                cut: self.token_cut,
                filled: self.token_filled,
                found: self.search.found.clone(),
            });
        }
    }

    fn begin_token(&mut self, in_name: bool, keep: bool) {
        self.token.clear();
        (self.in_name, self.keep_token, self.token_cut) = (in_name, keep, false);
        self.token_filled = false;
        self.search.found.clear();
        self.search.tail.clear();
    }

    /// The next piece of a name or a string.
    fn append(&mut self, bytes: &[u8]) {
        self.high_surrogate = None;
        self.token_filled = self.token_filled || !bytes.trim_ascii_start().is_empty();
        if self.estimate_of == EstimateOf::Everything || (self.in_output && !self.in_name) {
            self.text.add(bytes);
        }
        if self.keep_token {
            self.keep(bytes);
        }
        if self.keep_token && !self.in_name {
            self.search.feed(bytes);
            self.visitor.piece(bytes);
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = LONGEST_CAPTURE.saturating_sub(self.token.len());
        self.token_cut |= bytes.len() > room;
        self.token.extend(bytes.get(..room).unwrap_or(bytes));
    }

    fn end_word(&mut self) -> Option<State> {
        let simple = match &*self.token {
            b"null" => Some(Seen::Null),
            b"true" => Some(Seen::Bool(true)),
            b"false" => Some(Seen::Bool(false)),
            word if is_number(word) && !self.token_cut => None,
            _ => return None,
        };
        self.visitor.word(&self.token);
        self.token_filled = simple.map_or(!is_zero(&self.token), |seen| seen == Seen::Bool(true));
        if simple.is_none() && self.estimate_of == EstimateOf::Everything {
            self.text.add_tokens(1);
        }
        if simple.is_none() {
            self.note_gap(Kind::Number);
        }
        self.capture(|spelling| simple.map_or(Value::Number(spelling), Value::Simple));
        Some(State::AfterValue)
    }

    fn in_string(&mut self, escape: Escape, byte: u8) -> Option<State> {
        let next = match (escape, byte) {
            (Escape::None, b'"') if self.in_name => {
                self.text.end_text();
                self.visitor.member(&self.token);
                self.enter_child();
                return Some(State::Colon);
            }
            (Escape::None, b'"') => {
                self.text.end_text();
                if self.visitor.wants_text() {
                    self.visitor.text(&self.token);
                }
                self.note_gap(if self.in_output {
                    Kind::Output
                } else {
                    Kind::Text
                });
                self.capture(Value::Text);
                return Some(State::AfterValue);
            }
            (Escape::None, b'\\') => Escape::Begun,
            (Escape::None, _) => return None,
            (Escape::Begun, b'u') => Escape::Unicode { digits: 0, unit: 0 },
            (Escape::Begun, letter) => self.append_character(unescape(letter)?),
            (Escape::Unicode { digits, unit }, _) => {
                let unit = unit << 4 | char::from(byte).to_digit(16)? as u16;
                match digits + 1 {
                    4 => self.append_unit(unit),
                    digits => Escape::Unicode { digits, unit },
                }
            }
        };
        Some(State::String(next))
    }

    /// A lone surrogate is dropped: the answer is the backend's business, and is replayed as it came.
    fn append_unit(&mut self, unit: u16) -> Escape {
        let units = self.high_surrogate.take().into_iter().chain([unit]);
        match char::decode_utf16(units).last() {
            Some(Ok(character)) => return self.append_character(character),
            _ => self.high_surrogate = Some(unit),
        }
        Escape::None
    }

    fn append_character(&mut self, character: char) -> Escape {
        self.append(character.encode_utf8(&mut [0; 4]).as_bytes());
        Escape::None
    }
}
