//! Picks values out of JSON that arrives in pieces, in bounded memory however large it is.

use std::rc::Rc;

use super::Seen;
use super::pointer::{Index, Pointer, Step};
use super::text::{is_number, is_space, is_word, plain_run, unescape};
use crate::tokens::Estimate;

/// Answers may nest deeper than requests, since nothing here recurses.
const DEEPEST: usize = 512;
const LONGEST_CAPTURE: usize = 1024;
const MOST_CAPTURES: usize = 4096;

/// Members that hold generated text in the common APIs.
const OUTPUT_MEMBERS: [&[u8]; 16] = [
    b"answer",
    b"arguments",
    b"completion",
    b"content",
    b"delta",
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
}

#[derive(Clone, Debug, PartialEq)]
enum Value {
    Simple(Seen<'static>),
    Number(String),
    Text(String),
}

impl Capture {
    pub fn seen(&self) -> Seen<'_> {
        match &self.value {
            Value::Simple(seen) => *seen,
            Value::Number(spelling) => Seen::Number(spelling),
            Value::Text(text) => Seen::Text(text),
        }
    }
}

/// A set of pointers, by their places in the scanner's list.
type Set = u64;

fn places(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        place
    })
}

struct Frame {
    object: bool,
    children: usize,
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

pub struct Scanner {
    pointers: Rc<[Pointer]>,
    captured: Vec<Captured>,
    frames: Vec<Frame>,
    state: State,
    /// The pointers that lead to or through the value being read.
    alive: Set,
    in_name: bool,
    in_output: bool,
    /// The name, word or wanted string being read.
    token: Vec<u8>,
    keep_token: bool,
    token_cut: bool,
    high_surrogate: Option<u16>,
    output: Estimate,
}

impl Scanner {
    pub const MOST_POINTERS: usize = Set::BITS as usize;

    pub fn new(pointers: Rc<[Pointer]>) -> Self {
        let mut scanner = Self {
            captured: vec![Captured::default(); pointers.len()],
            pointers,
            frames: Vec::new(),
            state: State::Value,
            alive: 0,
            in_name: false,
            in_output: false,
            token: Vec::new(),
            keep_token: false,
            token_cut: false,
            high_surrogate: None,
            output: Estimate::default(),
        };
        scanner.restart();
        scanner
    }

    /// Readies it for the next document. The estimate of the output carries on.
    pub fn restart(&mut self) {
        self.captured.fill(Captured::default());
        self.frames.clear();
        self.state = State::Value;
        self.in_output = false;
        let unused = Self::MOST_POINTERS.saturating_sub(self.pointers.len());
        self.alive = Set::MAX.checked_shr(unused as u32).unwrap_or(0);
    }

    /// Nothing but whitespace has come.
    pub fn is_blank(&self) -> bool {
        self.state == State::Value && self.frames.is_empty()
    }

    /// What each pointer matched, if exactly one whole document was fed.
    pub fn finish(&mut self) -> Option<&[Captured]> {
        self.feed(b" ");
        let whole = self.state == State::AfterValue && self.frames.is_empty();
        whole.then_some(&self.captured)
    }

    /// The generated text in everything that was fed.
    pub fn output(&self) -> Estimate {
        self.output
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            let run = match self.state {
                State::Invalid => return,
                State::String(Escape::None) => plain_run(bytes),
                State::Word => bytes.iter().take_while(|&&byte| is_word(byte)).count(),
                _ => 0,
            };
            if let Some((plain @ [_, ..], after)) = bytes.split_at_checked(run) {
                self.append(plain);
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
        match byte {
            b'"' => {
                self.begin_token(false, self.alive != 0);
                Some(State::String(Escape::None))
            }
            b'[' => self.open(false).then_some(State::ValueOrClose),
            b'{' => self.open(true).then_some(State::NameOrClose),
            _ => {
                self.in_output = false;
                self.begin_token(false, true);
                self.append(&[byte]);
                Some(State::Word)
            }
        }
    }

    /// Works out which pointers lead to the next member, whose name is in `token`, or element.
    fn enter_child(&mut self) {
        let depth = self.frames.len().saturating_sub(1);
        let Some(frame) = self.frames.last_mut() else {
            return;
        };
        self.alive = 0;
        self.in_output = frame.object && OUTPUT_MEMBERS.contains(&&*self.token);
        for place in places(frame.alive) {
            let steps = self
                .pointers
                .get(place)
                .and_then(|p| p.steps().get(depth..));
            let (Some([step, later @ ..]), Some(captured)) = (steps, self.captured.get_mut(place))
            else {
                continue;
            };
            let leads_here = match step {
                Step::Every => {
                    let is_last = !later.contains(&Step::Every);
                    captured.candidates = captured.candidates.saturating_add(is_last.into());
                    true
                }
                Step::Name(name, _) if frame.object => name.as_bytes() == self.token,
                Step::Name(_, Some(Index::Last)) => {
                    match frame.rewind.iter().find(|(other, _)| *other == place) {
                        Some(&(_, held)) => captured.values.truncate(held),
                        None => frame.rewind.push((place, captured.values.len())),
                    }
                    true
                }
                Step::Name(_, index) => *index == Some(Index::At(frame.children)),
            };
            self.alive |= Set::from(leads_here) << place;
        }
        frame.children = frame.children.saturating_add(1);
    }

    fn open(&mut self, object: bool) -> bool {
        self.token_cut = false;
        self.capture(|_| Value::Simple(if object { Seen::Object } else { Seen::Array }));
        self.frames.push(Frame {
            object,
            children: 0,
            alive: self.alive,
            rewind: Vec::new(),
        });
        self.frames.len() <= DEEPEST
    }

    fn close(&mut self, object: bool) -> Option<State> {
        (self.frames.pop()?.object == object).then_some(State::AfterValue)
    }

    /// Gives the value to every pointer that ends at it.
    fn capture(&mut self, value: impl Fn(String) -> Value) {
        for place in places(self.alive) {
            let steps = self.pointers.get(place).map(|p| p.steps().len());
            let captured = self.captured.get_mut(place);
            let Some(captured) = captured.filter(|_| steps == Some(self.frames.len())) else {
                continue;
            };
            if captured.values.len() == MOST_CAPTURES {
                captured.overflowed = true;
                continue;
            }
            captured.values.push(Capture {
                value: value(String::from_utf8_lossy(&self.token).into_owned()),
                candidate: captured.candidates,
                cut: self.token_cut,
            });
        }
    }

    fn begin_token(&mut self, in_name: bool, keep: bool) {
        self.token.clear();
        (self.in_name, self.keep_token, self.token_cut) = (in_name, keep, false);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.high_surrogate = None;
        if self.in_output && !self.in_name {
            self.output.add(bytes);
        }
        if self.keep_token {
            let room = LONGEST_CAPTURE.saturating_sub(self.token.len());
            self.token_cut |= bytes.len() > room;
            self.token.extend(bytes.get(..room).unwrap_or(bytes));
        }
    }

    fn end_word(&mut self) -> Option<State> {
        let simple = match &*self.token {
            b"null" => Some(Seen::Null),
            b"true" => Some(Seen::Bool(true)),
            b"false" => Some(Seen::Bool(false)),
            word if is_number(word) && !self.token_cut => None,
            _ => return None,
        };
        self.capture(|spelling| simple.map_or(Value::Number(spelling), Value::Simple));
        Some(State::AfterValue)
    }

    fn in_string(&mut self, escape: Escape, byte: u8) -> Option<State> {
        let next = match (escape, byte) {
            (Escape::None, b'"') if self.in_name => {
                self.enter_child();
                return Some(State::Colon);
            }
            (Escape::None, b'"') => {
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
