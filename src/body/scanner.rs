//! Reads a body of any size and coding from its pieces, in bounded memory.

use std::rc::Rc;

use super::form::Form;
use super::{Facts, LARGEST_BODY, Members, Unreadable};
use crate::forecast::model_name;
use crate::gzip::{self, Inflater};
use crate::headers::Headers;
use crate::json::{Captured, EstimateOf, Pointer, Scanner, Seen, Testable};
use crate::policy::Route;
use crate::tokens::{ATTACHMENT, tokens_in};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct BodyScanner {
    route: Rc<Route>,
    inflater: Option<Inflater>,
    json: Scanner<Members>,
    form: Option<Form>,
    form_model: Option<Rc<str>>,
    /// It is labelled as a file, which is believed once it proves not to be JSON.
    is_upload: bool,
    has_foreign_charset: bool,
    failure: Option<Unreadable>,
    announced: u64,
    received: u64,
    decoded: u64,
    /// How many of the first bytes were those of a byte-order mark.
    marked: usize,
}

/// All that a body has shown.
pub struct Scanned {
    pub facts: Facts,
    /// The texts at each of the route's `guarded_pointers`.
    pub sources: Vec<Vec<String>>,
}

impl BodyScanner {
    /// Inflating can cost a thousand times what a body did, so it is for guards alone.
    pub fn new(route: &Rc<Route>, headers: &Headers, may_inflate: bool) -> Self {
        let is_compressed = headers.codings().next().is_some();
        let inflater = (may_inflate && headers.is_gzip()).then(|| Inflater::new(LARGEST_BODY));
        let paths = route.guarded_paths.clone();
        Self {
            route: route.clone(),
            failure: (is_compressed && inflater.is_none()).then_some(Unreadable::Coding),
            inflater,
            json: Scanner::with_visitor(
                paths,
                Rc::default(),
                EstimateOf::Everything,
                Members::new(route),
            ),
            form: Form::announced_by(headers),
            form_model: None,
            is_upload: headers.is_upload(),
            has_foreign_charset: headers.has_foreign_charset(),
            announced: headers.number("content-length").unwrap_or(0),
            received: 0,
            decoded: 0,
            marked: 0,
        }
    }

    pub fn feed(&mut self, piece: &[u8]) {
        self.received += piece.len() as u64;
        match self.inflater {
            Some(_) => piece
                .chunks(gzip::PIECE)
                .for_each(|part| self.inflate(part, false)),
            None if self.failure.is_none() => self.read(piece),
            None => {}
        }
    }

    fn inflate(&mut self, part: &[u8], is_last: bool) {
        let Some(inflater) = self.inflater.as_mut().filter(|_| self.failure.is_none()) else {
            return;
        };
        match inflater.inflate(part, is_last) {
            Some(inflated) => self.read(&inflated),
            None if inflater.is_past_its_bound() => self.failure = Some(Unreadable::TooLarge),
            None => self.failure = Some(Unreadable::Damaged),
        }
    }

    fn read(&mut self, bytes: &[u8]) {
        let mut text = bytes;
        if self.decoded == self.marked as u64 {
            let mark = BYTE_ORDER_MARK.iter().skip(self.marked);
            let length = mark
                .zip(bytes)
                .take_while(|(one, other)| one == other)
                .count();
            (self.marked, text) = (
                self.marked + length,
                bytes.get(length..).unwrap_or_default(),
            );
        }
        self.decoded += bytes.len() as u64;
        self.json.feed(text);
        if let Some(form) = &mut self.form {
            form.feed(bytes, |name, value| {
                if name == b"model" {
                    self.form_model = Some(model_name(&String::from_utf8_lossy(value)));
                }
                (self.json.visitor.mentions.iter_mut()).for_each(|ids| ids.field(name, value));
            });
        }
    }

    /// The prompt's estimate. What is yet to come is taken to be like the last of what has.
    pub fn tokens(&self) -> u64 {
        let (seen, size) = (self.json.text(), self.announced.max(self.received));
        let is_unread = self.received == 0 || self.failure.is_some() || self.json.has_failed();
        match (is_unread, self.is_upload) {
            (true, true) => tokens_in(size).min(ATTACHMENT).max(seen.tokens()),
            (true, false) => tokens_in(size.max(self.decoded)).max(seen.tokens()),
            (false, _) if seen.is_in_attachment() => seen.tokens(),
            (false, _) => seen.tokens() + tokens_in(size - self.received),
        }
    }

    /// Call it once the whole body has been fed.
    pub fn finish(mut self) -> Scanned {
        self.inflate(&[], true);
        let route = self.route.clone();
        let captured = self.json.finish().map(<[Captured]>::to_vec);
        let captured = captured.filter(|_| [0, BYTE_ORDER_MARK.len()].contains(&self.marked));
        let prompt = self.tokens();
        let failure = self.failure.or(match (&captured, &self.form) {
            (Some(_), _) => None,
            (None, Some(form)) => (!form.is_whole()).then_some(Unreadable::BadForm),
            (None, None) => Some(Unreadable::NotJson),
        });
        if failure.is_some() {
            return Scanned {
                facts: Facts::unread(prompt, failure, &route),
                sources: Vec::new(),
            };
        }
        let attached = self.json.text().attached_bytes();
        let mut facts = self.json.visitor.into_facts(prompt, attached, &route);
        if captured.is_none() {
            facts.model = self.form_model;
        }
        let sources = route.guarded_pointers.iter().zip(captured.iter().flatten());
        let sources: Result<_, _> = sources
            .map(|(pointer, found)| texts(pointer, found))
            .collect();
        let charset = self.has_foreign_charset.then_some(Unreadable::Charset);
        facts.doubt = facts.doubt.or(sources.as_ref().err().cloned()).or(charset);
        Scanned {
            facts,
            sources: sources.unwrap_or_default(),
        }
    }
}

fn texts(pointer: &Pointer, found: &Captured) -> Result<Vec<String>, Unreadable> {
    let name = || pointer.to_string().into();
    if found.values.len() > 1 && !pointer.has_wildcard() {
        return Err(Unreadable::Repeated(name()));
    }
    let text = |value: &crate::json::Capture| match value.seen() {
        _ if value.cut || found.overflowed => None,
        Seen::Null => Some(String::new()),
        Seen::Bool(truth) => Some(truth.to_string()),
        Seen::Number(text) | Seen::Text(text) => Some(text.to_owned()),
        Seen::Array | Seen::Object => None,
    };
    found
        .values
        .iter()
        .map(text)
        .collect::<Option<_>>()
        .ok_or_else(|| Unreadable::OddSource(name()))
}
