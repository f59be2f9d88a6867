//! Reads the fields of `multipart/form-data` as it passes, and skips its files.
//!
//! Servers differ on every odd spelling of a form. So this takes only the plain one that clients write.

use memchr::memmem;

use crate::headers::{Headers, split_once, unquoted};

const LONGEST_HEAD: usize = 8 << 10;
const LONGEST_VALUE: usize = 1024;

pub struct Form {
    /// A line feed, two hyphens and the boundary.
    delimiter: Vec<u8>,
    /// What has come and is not yet understood.
    pending: Vec<u8>,
    state: State,
}

enum State {
    Preamble,
    /// After a delimiter.
    Head,
    /// With the field's name and the start of its value.
    Value(Vec<u8>, Vec<u8>),
    Ended,
    Invalid,
}

impl Form {
    /// `None` unless the request is labelled as one.
    pub fn announced_by(headers: &Headers) -> Option<Self> {
        (headers.media_type() == b"multipart/form-data").then_some(())?;
        let kind = headers.first("content-type")?;
        let is_named_once =
            memmem::find_iter(&kind.to_ascii_lowercase(), b"boundary=").count() == 1;
        let boundary = headers
            .parameters_of_type("boundary")
            .next()
            .filter(|boundary| !boundary.is_empty());
        Some(Self {
            delimiter: [b"\n--", boundary.unwrap_or_default()].concat(),
            pending: b"\r\n".to_vec(),
            state: if is_named_once && boundary.is_some() {
                State::Preamble
            } else {
                State::Invalid
            },
        })
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.state, State::Ended) && self.pending.is_empty()
    }

    /// `field` gets each part's name, and the start of its value.
    pub fn feed(&mut self, piece: &[u8], mut field: impl FnMut(&[u8], &[u8])) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(piece);
        let mut rest = &pending[..];
        while let Some(after) = self.step(rest, &mut field) {
            rest = after;
        }
        self.pending = self.keep(rest).to_vec();
    }

    /// Reads up to the next change of state, if that has come.
    fn step<'a>(
        &mut self,
        bytes: &'a [u8],
        field: &mut impl FnMut(&[u8], &[u8]),
    ) -> Option<&'a [u8]> {
        let around = |mark: &[u8]| {
            let (before, rest) = bytes.split_at_checked(memmem::find(bytes, mark)?)?;
            Some((before, rest.get(mark.len()..)?))
        };
        let rest;
        (self.state, rest) = match &mut self.state {
            State::Preamble => match around(&self.delimiter)? {
                (b"\r", rest) => (State::Head, rest),
                (_, rest) => (State::Invalid, rest),
            },
            State::Head => match bytes.strip_prefix(b"--") {
                Some(rest) => (State::Ended, rest),
                None => {
                    let (head, rest) = around(b"\r\n\r\n")?;
                    let name =
                        field_name(head).filter(|_| memmem::find(head, &self.delimiter).is_none());
                    (
                        name.map_or(State::Invalid, |name| {
                            State::Value(name.to_vec(), Vec::new())
                        }),
                        rest,
                    )
                }
            },
            State::Value(name, value) => {
                // Some servers take a delimiter that has no line end before it.
                let (last, rest) = around(self.delimiter.get(1..)?)?;
                let last = last.strip_suffix(b"\r\n");
                keep_start(value, last.unwrap_or_default());
                field(name, value);
                (last.map_or(State::Invalid, |_| State::Head), rest)
            }
            State::Ended | State::Invalid => return None,
        };
        Some(rest)
    }

    /// Of bytes that change no state, those that the next piece may give a meaning.
    fn keep<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        match &mut self.state {
            State::Value(_, value) => {
                let sure = bytes.len().saturating_sub(self.delimiter.len() + 1);
                let (content, unsure) = bytes.split_at_checked(sure).unwrap_or_default();
                keep_start(value, content);
                unsure
            }
            State::Preamble | State::Head if bytes.len() <= LONGEST_HEAD => bytes,
            State::Ended if bytes.trim_ascii().is_empty() => &[],
            _ => {
                self.state = State::Invalid;
                &[]
            }
        }
    }
}

fn keep_start(value: &mut Vec<u8>, more: &[u8]) {
    let room = LONGEST_VALUE.saturating_sub(value.len());
    value.extend(more.get(..room).unwrap_or(more));
}

/// `head` is a part's headers, each after a line end.
fn field_name(head: &[u8]) -> Option<&[u8]> {
    let mut name = None;
    for line in head.strip_prefix(b"\r\n")?.split(|&byte| byte == b'\n') {
        let (header, value) = split_once(line, b':');
        match &header.to_ascii_lowercase()[..] {
            b"content-disposition" if name.is_none() => name = Some(name_in(value.trim_ascii())?),
            b"content-type" | b"content-length" => {}
            b"content-transfer-encoding" if matches!(value.trim_ascii(), b"binary" | b"8bit") => {}
            _ => return None,
        }
    }
    name
}

fn name_in(disposition: &[u8]) -> Option<&[u8]> {
    let mut parameters = disposition
        .split(|&byte| byte == b';')
        .map(<[u8]>::trim_ascii);
    (parameters.next()? == b"form-data").then_some(())?;
    let name = unquoted(parameters.next()?.strip_prefix(b"name=")?);
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.[]".contains(byte);
    // A lenient server splits at a semicolon within quotes too.
    let names_again = |parameter: &[u8]| {
        let (key, _) = split_once(split_once(parameter, b'=').0, b'*');
        key.trim_ascii().eq_ignore_ascii_case(b"name")
    };
    (name.iter().all(is_plain) && !parameters.any(names_again)).then_some(name)
}
