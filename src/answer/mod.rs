//! Watches a response pass, and tells whether it was whole, what it cost and which documents it used.

mod findings;
mod framing;
mod gzip;
mod head;

use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{Document, Header};

use self::findings::Findings;
use self::framing::Framing;
use self::gzip::Inflater;
use self::head::Storable;
use crate::budget::{Budget, Loan};
use crate::headers::Headers;
use crate::outcome::Unstored;
use crate::policy::{Check, End, Route, VersionSource};
use crate::tokens::{Forecast, tokens_in};

/// Room to keep an answer in.
pub struct Room<'a> {
    pub max_answer: usize,
    pub budget: &'a Budget,
}

/// How a response ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Complete,
    /// The backend or a timeout cut it off.
    Cut,
    ClientLeft,
}

/// The compressed answer is damaged, or inflates past its bound.
pub struct Undecodable;

pub struct Watcher {
    route: Rc<Route>,
    status: u16,
    framing: Framing,
    coding: Coding,
    hands_on: bool,
    /// It is neither called JSON nor streamed, so it may be stored as it is.
    may_be_opaque: bool,
    findings: Findings,
    size: u64,
    /// Bytes of a byte-order mark, which may be cut across chunks like anything else.
    skipped: u64,
    kept: Result<Kept, Unstored>,
    finish: Option<Finish>,
}

enum Coding {
    Identity,
    Gzip(Box<Inflater>),
    Unreadable,
}

struct Kept {
    head: Storable,
    body: Vec<u8>,
    max_answer: usize,
    loan: Loan,
}

/// A complete, successful answer.
pub struct Whole {
    pub headers: Vec<Header>,
    pub body: Vec<u8>,
    pub max_age: Option<Duration>,
    pub never_stale: bool,
    pub documents: Vec<Document>,
    pub unlisted_documents: bool,
    pub found_nothing: bool,
    pub index_version: Option<String>,
    pub loan: Loan,
}

impl Watcher {
    /// Without `room` it only counts tokens.
    pub fn new(route: &Rc<Route>, headers: &Headers, room: Option<Room<'_>>) -> Self {
        let status = headers
            .number(":status")
            .and_then(|status| status.try_into().ok())
            .unwrap_or(502);
        let media_type = headers.media_type();
        let framing = Framing::of(&media_type);
        let mut codings = headers.codings();
        let coding = match (
            codings.next().map(<[u8]>::to_ascii_lowercase).as_deref(),
            codings.next(),
        ) {
            (None, _) => Coding::Identity,
            (Some(b"gzip" | b"x-gzip"), None) => Coding::Gzip(Box::new(Inflater::new())),
            _ => Coding::Unreadable,
        };
        let keep = || {
            head::check_status(status)?;
            let (room, cache) = room.zip(route.cache.as_ref()).ok_or(Unstored::NoRoom)?;
            let head = head::storable(headers, route, cache, framing.is_stream())?;
            if matches!(coding, Coding::Unreadable) {
                return Err(Unstored::Compressed);
            }
            if headers
                .number("content-length")
                .is_some_and(|size| size > room.max_answer as u64)
            {
                return Err(Unstored::TooLarge);
            }
            Ok(Kept {
                head,
                body: Vec::new(),
                max_answer: room.max_answer,
                loan: room.budget.lend(0).ok_or(Unstored::NoRoom)?,
            })
        };
        Self {
            kept: keep(),
            may_be_opaque: !media_type.ends_with(b"json") && headers.has("content-length"),
            findings: read_headers(route, headers),
            route: route.clone(),
            status,
            framing,
            coding,
            hands_on: false,
            size: 0,
            skipped: 0,
            finish: None,
        }
    }

    /// For a stream that ended before any response began.
    pub fn of_silence(route: &Rc<Route>, reached_backend: bool) -> Self {
        // Only a call that may have been working on an answer costs tokens.
        let status = if reached_backend { "200" } else { "499" };
        let mut watcher = Self::new(route, &Headers::from_iter([(":status", status)]), None);
        watcher.kept = Err(Unstored::ClientLeft);
        watcher
    }

    pub fn status(&self) -> u16 {
        self.status
    }

    pub fn is_gzip(&self) -> bool {
        matches!(self.coding, Coding::Gzip(_))
    }

    /// From now on, [`Self::feed`] returns what it inflates.
    pub fn hand_on_inflated(&mut self) {
        self.hands_on = true;
    }

    pub fn feed(&mut self, chunk: &[u8], is_last: bool) -> Result<Vec<u8>, Undecodable> {
        let fed = match self.coding {
            Coding::Identity => {
                self.read(chunk);
                Ok(Vec::new())
            }
            _ => self.inflate(chunk, is_last).ok_or(Undecodable),
        };
        if fed.is_err() {
            self.coding = Coding::Unreadable;
            self.size += chunk.len() as u64;
            self.spoil(Unstored::Compressed);
        }
        if is_last {
            self.end(Finish::Complete);
        }
        fed
    }

    fn inflate(&mut self, chunk: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let mut handed_on = Vec::new();
        let pieces = chunk.chunks(gzip::PIECE).map(|piece| (piece, false));
        for (piece, ends) in pieces.chain(is_last.then_some((&[][..], true))) {
            let Coding::Gzip(inflater) = &mut self.coding else {
                return None;
            };
            let inflated = inflater.inflate(piece, ends)?;
            self.read(&inflated);
            if self.hands_on {
                handed_on.try_reserve(inflated.len()).ok()?;
                handed_on.extend_from_slice(&inflated);
            }
        }
        Some(handed_on)
    }

    fn read(&mut self, mut bytes: &[u8]) {
        if let Ok(kept) = &mut self.kept {
            if kept.body.len().saturating_add(bytes.len()) > kept.max_answer {
                self.spoil(Unstored::TooLarge);
            } else if kept.loan.grow(bytes.len()) {
                kept.body.extend_from_slice(bytes);
            } else {
                self.spoil(Unstored::NoRoom);
            }
        }
        let mark = "\u{feff}".as_bytes().iter().skip(self.size.min(3) as usize);
        let marked = if self.size == self.skipped {
            bytes.iter().zip(mark).take_while(|(a, b)| a == b).count()
        } else {
            0
        };
        self.size += bytes.len() as u64;
        self.skipped += marked as u64;
        bytes = bytes.get(marked..).unwrap_or_default();
        self.framing.feed(bytes, &mut self.findings);
        if self.findings.failed {
            self.spoil(Unstored::ErrorInside);
        }
    }

    pub fn end(&mut self, mut finish: Finish) {
        if self.finish.is_some() {
            return;
        }
        let between_events = self.framing.is_between_events(&self.findings);
        // OpenAI's clients hang up on `[DONE]`, often before the framing has ended.
        if finish == Finish::ClientLeft
            && self.findings.closed
            && self.findings.done
            && between_events
        {
            finish = Finish::Complete;
        }
        self.finish = Some(finish);
        // An unfinished last event makes nothing whole, but its usage counts.
        let is_json = self.findings.end_event();
        let reading = &self.route.reading;
        let ends_with_body = reading
            .done_when
            .iter()
            .any(|check| matches!(check, Check::End(End::Body)));
        let done = self.findings.done || (ends_with_body && self.size > self.skipped);
        let is_stream = self.framing.is_stream();
        let opaque = self.may_be_opaque && !reading.expects_json() && self.size > 0;
        let flaw = match finish {
            _ if self.findings.failed => Unstored::ErrorInside,
            Finish::ClientLeft => Unstored::ClientLeft,
            Finish::Cut => Unstored::CutShort,
            Finish::Complete if self.findings.unfinished => Unstored::CutShort,
            Finish::Complete if is_stream && !(done && between_events) => Unstored::CutShort,
            Finish::Complete if self.findings.malformed || !(is_stream || is_json || opaque) => {
                Unstored::NotJson
            }
            Finish::Complete => return,
        };
        self.spoil(flaw);
    }

    /// The first reason stands.
    fn spoil(&mut self, why: Unstored) {
        if self.kept.is_ok() {
            self.kept = Err(why);
        }
    }

    pub fn is_over(&self) -> bool {
        self.finish.is_some()
    }

    /// Why it will not be stored, as soon as that is known.
    pub fn flaw(&self) -> Option<Unstored> {
        self.kept.as_ref().err().copied()
    }

    /// The LLM tokens that the call used. `None` if nothing shows how far it got.
    pub fn tokens(&self, forecast: Forecast) -> Option<u64> {
        let complete = self.finish == Some(Finish::Complete);
        let output = match (self.findings.reported_tokens(), &self.coding) {
            _ if !(200..300).contains(&self.status) => return Some(0),
            (Some(reported), _)
                if complete && (self.findings.done || !self.framing.is_stream()) =>
            {
                return Some(reported);
            }
            (Some(reported), _) => {
                return Some(reported.saturating_add(self.findings.unreported_tokens()));
            }
            (None, Coding::Unreadable) => tokens_in(self.size).max(forecast.output),
            (None, _) if complete || self.framing.is_stream() => self.findings.output_tokens(),
            (None, _) => return None,
        };
        Some(forecast.prompt.saturating_add(output))
    }

    /// `sessions` are those that the request was already in. Call it once, when the answer is over.
    pub fn take_whole(&mut self, sessions: &[String]) -> Result<Whole, Unstored> {
        let kept = std::mem::replace(&mut self.kept, Err(Unstored::NoRoom))?;
        let facts = std::mem::take(&mut self.findings.facts);
        if facts.sessions.iter().any(|id| !sessions.contains(id)) {
            return Err(Unstored::NewSession);
        }
        let reading = &self.route.reading;
        let mut index_version = None;
        for (place, version) in facts.versions {
            let name = reading.versions.get(place).map_or("", |(name, _)| name);
            let expected = self
                .route
                .cache
                .as_ref()
                .and_then(|cache| cache.versions.get(name));
            if facts.versions_disagree || expected.is_some_and(|expected| **expected != version) {
                return Err(Unstored::VersionMismatch);
            }
            if name == "index" {
                index_version = Some(version);
            }
        }
        let document = |(id, version)| Document { id, version };
        Ok(Whole {
            headers: kept.head.headers,
            body: kept.body,
            max_age: kept.head.max_age,
            never_stale: kept.head.never_stale,
            found_nothing: reading.documents.is_some()
                && facts.documents.is_empty()
                && !facts.unlisted_documents,
            documents: facts.documents.into_iter().map(document).collect(),
            unlisted_documents: facts.unlisted_documents,
            index_version,
            loan: kept.loan,
        })
    }
}

fn read_headers(route: &Rc<Route>, headers: &Headers) -> Findings {
    let mut findings = Findings::new(route.clone());
    let facts = &mut findings.facts;
    for line in headers.all("surrogate-key") {
        facts.unlisted_documents |= str::from_utf8(line).is_err();
        let line = String::from_utf8_lossy(line);
        line.split_ascii_whitespace()
            .for_each(|id| facts.add_document(id, None));
    }
    for (place, (_, source)) in route.reading.versions.iter().enumerate() {
        if let VersionSource::Header(name) = source {
            let versions = headers.all(name).filter(|version| !version.is_empty());
            versions.for_each(|version| facts.declare(place, &String::from_utf8_lossy(version)));
        }
    }
    findings
}
