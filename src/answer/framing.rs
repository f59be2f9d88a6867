//! Cuts an answer into events, wherever its chunks happen to end. Nothing here holds a whole event.

use memchr::{memchr, memchr2};

use super::findings::Findings;

const LONGEST_FIELD_NAME: usize = 16;

pub enum Framing {
    /// The whole body is one event.
    Single,
    /// NDJSON.
    Lines,
    /// Server-sent events.
    Events(Sse),
}

#[derive(Default)]
pub struct Sse {
    field: Field,
    name: Vec<u8>,
    /// One space after the colon is not part of the value.
    after_colon: bool,
    after_return: bool,
    in_event: bool,
    has_data: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Field {
    /// Its name is still being read.
    #[default]
    Unknown,
    Data,
    Event,
    Other,
}

impl Framing {
    pub fn of(media_type: &[u8]) -> Self {
        let subtype = media_type.strip_prefix(b"application/").unwrap_or_default();
        match subtype.strip_prefix(b"x-").unwrap_or(subtype) {
            b"ndjson" | b"jsonl" | b"jsonlines" | b"json-lines" | b"stream+json" => Self::Lines,
            _ if media_type == b"text/event-stream" => Self::Events(Sse::default()),
            _ => Self::Single,
        }
    }

    pub fn is_stream(&self) -> bool {
        !matches!(self, Self::Single)
    }

    pub fn feed(&mut self, mut bytes: &[u8], findings: &mut Findings) {
        match self {
            Self::Single => findings.data(bytes),
            Self::Events(sse) => sse.feed(bytes, findings),
            Self::Lines => {
                while let Some((line, [_, rest @ ..])) =
                    memchr(b'\n', bytes).and_then(|end| bytes.split_at_checked(end))
                {
                    findings.data(line);
                    findings.end_line();
                    bytes = rest;
                }
                findings.data(bytes);
            }
        }
    }

    /// Whether what has come so far ends with a whole event.
    pub fn is_between_events(&self, findings: &Findings) -> bool {
        match self {
            Self::Single => true,
            Self::Lines => !findings.is_in_event(),
            // After a lone CR, the LF may be what was cut off.
            Self::Events(sse) => !sse.in_event && !sse.after_return && sse.is_at_line_start(),
        }
    }
}

impl Sse {
    fn is_at_line_start(&self) -> bool {
        self.field == Field::Unknown && self.name.is_empty()
    }

    fn feed(&mut self, mut bytes: &[u8], findings: &mut Findings) {
        while let Some((&byte, rest)) = bytes.split_first() {
            let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
            let after_colon = std::mem::take(&mut self.after_colon);
            match (byte, self.field) {
                (b'\n', _) if after_return => {}
                (b'\n' | b'\r', _) => self.end_line(findings),
                (b' ', _) if after_colon => {}
                (b':', Field::Unknown) => self.begin_value(findings),
                (_, Field::Unknown) if self.name.len() < LONGEST_FIELD_NAME => self.name.push(byte),
                (_, Field::Unknown) => {}
                (_, field) => {
                    let end =
                        memchr2(b'\n', b'\r', bytes).and_then(|end| bytes.split_at_checked(end));
                    let (value, after) = end.unwrap_or((bytes, &[]));
                    match field {
                        Field::Data => findings.data(value),
                        Field::Event => findings.name(value),
                        _ => {}
                    }
                    bytes = after;
                    continue;
                }
            }
            bytes = rest;
        }
    }

    fn begin_value(&mut self, findings: &mut Findings) {
        let name = &self.name[..];
        self.after_colon = true;
        // A comment is not part of any event.
        self.in_event |= !name.is_empty();
        self.field = match name {
            b"data" => {
                if std::mem::replace(&mut self.has_data, true) {
                    findings.data(b"\n");
                }
                Field::Data
            }
            b"event" => Field::Event,
            // Not in the standard, but llama.cpp reports failures so.
            b"error" => {
                findings.failed = true;
                Field::Other
            }
            _ => Field::Other,
        };
    }

    fn end_line(&mut self, findings: &mut Findings) {
        if self.is_at_line_start() {
            findings.end_event();
            (self.in_event, self.has_data) = (false, false);
        } else if self.field == Field::Unknown {
            self.begin_value(findings);
        }
        self.name.clear();
        (self.field, self.after_colon) = (Field::Unknown, false);
    }
}
