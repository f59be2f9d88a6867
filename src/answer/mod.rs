//! Watches a response pass, and answers three questions apart: whether the backend failed, whether
//! the answer may be stored, and what it cost.

mod broken_json;
mod captures;
mod consumption;
mod cookies;
mod cost;
mod expected;
mod facts;
mod findings;
mod framing;
mod head;
mod made;
mod obstacle;
mod split;
mod tools;
mod usage;
mod usage_event;

use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{Answer, Document, Header, Life};

pub use self::consumption::is_anthropics;
pub use self::cost::Cost;
pub use self::expected::Expected;
use self::facts::Facts;
use self::findings::Findings;
use self::framing::Framing;
use self::head::Storable;
use self::made::MadeIds;
pub use self::obstacle::Obstacle;
use self::usage_event::UsageEventFilter;
use crate::gzip::{self, Inflater};
use crate::headers::Headers;
use crate::items::{Vectors, has_blank_vector};
use crate::outcome::Unstored;
use crate::policy::Route;
use crate::pool::{Loan, Pool};

const MOST_INFLATED: usize = 32 << 20;

/// How a backend failed. After two failures in a row its waiters are spared a retry, so an answer that
/// only cannot be stored must never count as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A 5xx, 408 or 429.
    Status,
    ErrorInside,
    /// It stopped in the middle, and gave no reason.
    BrokeOff,
}

/// Room to keep an answer in.
pub struct Room {
    pub max_answer: usize,
    /// It grows with the answer.
    pub loan: Loan,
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
    expected: Expected,
    status: u16,
    framing: Framing,
    coding: Coding,
    hands_on: bool,
    usage_filter: Option<UsageEventFilter>,
    /// It is an error, whose text names the option that asks for usage.
    blames_asking: bool,
    is_silence: bool,
    /// It is neither called JSON nor streamed, so it may be stored as it is.
    may_be_opaque: bool,
    /// With these, only the envelope is read, and nothing is buffered.
    vectors: Option<Box<Vectors>>,
    tokens_in_head: Option<u64>,
    findings: Findings,
    size: u64,
    buffered: Result<Buffered, Obstacle>,
    finish: Option<Finish>,
    broke_off: bool,
    /// It lacks the ending that its API promises, though the backend may have meant to end it there.
    lacks_ending: bool,
}

enum Coding {
    Identity,
    Gzip(Box<Inflater>),
    Unreadable,
}

struct Buffered {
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
    pub fn new(
        route: &Rc<Route>,
        expected: Expected,
        headers: &Headers,
        room: Option<Room>,
    ) -> Self {
        let status = headers
            .number(":status")
            .and_then(|status| status.try_into().ok())
            .unwrap_or(502);
        let media_type = headers.media_type();
        let framing = Framing::new(&media_type, expected.stream);
        let coding = match headers.codings().next() {
            None => Coding::Identity,
            Some(_) if headers.is_gzip() => Coding::Gzip(Box::new(Inflater::new(MOST_INFLATED))),
            Some(_) => Coding::Unreadable,
        };
        let keep = || -> Result<_, Obstacle> {
            head::check_status(status)?;
            let (room, cache) = room.zip(route.cache.as_ref()).ok_or(Unstored::NoRoom)?;
            let head = head::storable(headers, route, cache)?;
            if let Some(is_stream) = framing.announces_stream() {
                head.check_framing(route, is_stream)?;
            }
            if matches!(coding, Coding::Unreadable) {
                return Err(Unstored::Compressed.into());
            }
            if headers
                .number("content-length")
                .is_some_and(|size| size > room.max_answer as u64)
            {
                return Err(Unstored::TooLarge.into());
            }
            Ok(Buffered {
                head,
                body: Vec::new(),
                max_answer: room.max_answer,
                loan: room.loan,
            })
        };
        Self {
            buffered: keep(),
            may_be_opaque: !media_type.ends_with(b"json") && headers.has("content-length"),
            findings: Findings::new(
                route.clone(),
                Facts::of_head(&route.reading, headers),
                MadeIds::new(expected.makes),
            ),
            route: route.clone(),
            expected,
            status,
            framing,
            coding,
            hands_on: false,
            usage_filter: None,
            blames_asking: false,
            is_silence: false,
            vectors: None,
            tokens_in_head: route
                .tokens_header
                .as_ref()
                .and_then(|name| headers.number(name))
                .filter(|_| status == 200),
            size: 0,
            finish: None,
            broke_off: false,
            lacks_ending: false,
        }
    }

    /// For a stream that ended before any response began.
    pub fn of_silence(route: &Rc<Route>, expected: Expected, reached_backend: bool) -> Self {
        // Only a call that may have been working on an answer costs tokens.
        let status = if reached_backend { "200" } else { "499" };
        let headers = Headers::from_iter([(":status", status)]);
        let mut watcher = Self::new(route, expected, &headers, None);
        (watcher.buffered, watcher.finish) =
            (Err(Unstored::ClientLeft.into()), Some(Finish::ClientLeft));
        watcher.is_silence = true;
        watcher
    }

    /// Watches a stored answer again, for today's rules and for what an earlier release did not note.
    pub fn of_stored(route: &Rc<Route>, expected: Expected, stored: &Answer) -> Self {
        let replayed = stored
            .headers
            .iter()
            .map(|header| (&header.name, &header.value));
        let mut headers = Headers::from_iter(replayed);
        headers.push(":status", "200");
        headers.push("content-length", stored.body.len().to_string());
        let room = Room {
            max_answer: usize::MAX,
            loan: Pool::new(usize::MAX).open(&Rc::default()),
        };
        let mut watcher = Self::new(route, expected, &headers, Some(room));
        _ = watcher.feed(&stored.body, true);
        watcher
    }

    /// No response began, so its status is made up.
    pub(crate) fn is_silence(&self) -> bool {
        self.is_silence
    }

    pub fn status(&self) -> u16 {
        self.status
    }

    /// The bytes so far. A stream comes slowly enough for any client, and counts as none.
    pub(crate) fn bulk(&self) -> usize {
        match self.framing.is_stream(&self.findings) {
            true => 0,
            false => self.size.try_into().unwrap_or(usize::MAX),
        }
    }

    /// Most events of a stream give its call nothing to act on.
    pub(crate) fn has_news(&self) -> bool {
        self.is_over()
            || self.obstacle().is_some()
            || self.bulk() > 0
            || self.findings.made.has_new()
    }

    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The ids of the objects that the call has made, as far as they are new.
    pub(crate) fn take_made(&mut self) -> Vec<(Box<str>, Life)> {
        self.findings.made.take_new()
    }

    pub fn is_gzip(&self) -> bool {
        matches!(self.coding, Coding::Gzip(_))
    }

    /// From now on, [`Self::feed`] returns what it inflates.
    pub fn hand_on_inflated(&mut self) {
        self.hands_on = true;
    }

    /// Neither the client nor the cache gets the event that holds only the usage.
    pub fn hide_usage(&mut self) {
        if self.status == 200 && !matches!(self.coding, Coding::Unreadable) {
            (self.hands_on, self.usage_filter) = (true, Some(UsageEventFilter::new()));
        }
    }

    /// Whether the client gets what [`Self::feed`] returns, in place of the response's own bytes.
    pub fn hands_on(&self) -> bool {
        self.hands_on
    }

    /// Backends that do not know `stream_options` answer so.
    pub(crate) fn is_bad_request(&self) -> bool {
        matches!(self.status, 400 | 422)
    }

    pub(crate) fn blames_asking(&self) -> bool {
        self.blames_asking
    }

    pub fn feed(&mut self, chunk: &[u8], is_last: bool) -> Result<Vec<u8>, Undecodable> {
        let mut fed = match self.coding {
            Coding::Identity => Ok(self.read(chunk).unwrap_or_default()),
            _ => self.inflate(chunk, is_last).ok_or(Undecodable),
        };
        if fed.is_err() {
            self.coding = Coding::Unreadable;
            self.size += chunk.len() as u64;
            self.spoil(Unstored::Compressed);
        }
        if is_last {
            if let (Ok(handed_on), Some(filter)) = (&mut fed, &mut self.usage_filter) {
                let rest = filter.take_rest();
                self.keep(&rest);
                handed_on.extend(rest);
            }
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
            let kept = self.read(&inflated).unwrap_or(inflated);
            if self.hands_on {
                handed_on.try_reserve(kept.len()).ok()?;
                handed_on.extend_from_slice(&kept);
            }
        }
        Some(handed_on)
    }

    pub(crate) fn collect_vectors(&mut self, vectors: Vectors) {
        self.vectors = Some(Box::new(vectors));
    }

    pub(crate) fn take_vectors(&mut self) -> Option<Box<Vectors>> {
        self.vectors.take()
    }

    /// Returns what is left of the bytes, if the usage is being hidden.
    fn read(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.size += bytes.len() as u64;
        let names = |name: &str| memchr::memmem::find(bytes, name.as_bytes()).is_some();
        self.blames_asking |=
            self.is_bad_request() && (names("stream_options") || names("include_usage"));
        let (framing, findings) = (&mut self.framing, &mut self.findings);
        let kept = (self.usage_filter.as_mut()).map(|filter| filter.feed(bytes, framing, findings));
        if kept.is_none() {
            let vectors = self.vectors.as_mut();
            framing.feed(
                vectors.map_or(bytes, |vectors| vectors.feed(bytes)),
                findings,
            );
        }
        self.keep(kept.as_deref().unwrap_or(bytes));
        kept
    }

    fn keep(&mut self, bytes: &[u8]) {
        if let Ok(buffered) = &mut self.buffered {
            match &self.vectors {
                _ if self.size > buffered.max_answer as u64 => self.spoil(Unstored::TooLarge),
                Some(vectors) if vectors.had_room() => {}
                None if buffered.loan.grow(bytes.len()) => buffered.body.extend_from_slice(bytes),
                _ => self.spoil(Unstored::NoRoom),
            }
        }
        if self.findings.signs.failed {
            self.spoil(Unstored::ErrorInside);
        }
        if self.findings.signs.acted {
            self.spoil(Unstored::Effects);
        }
    }

    pub fn end(&mut self, mut finish: Finish) {
        if self.finish.is_some() {
            return;
        }
        self.framing.settle(&mut self.findings);
        let between_events = self.framing.is_between_events(&self.findings);
        // Some servers leave out the line end after their last event, which then shows its own end.
        let ends_whole = self.findings.end_event() || between_events;
        let (signs, reading) = (&self.findings.signs, &self.route.reading);
        // OpenAI's clients hang up on `[DONE]`, often before the framing has ended.
        if finish == Finish::ClientLeft && signs.closed && signs.done && ends_whole {
            finish = Finish::Complete;
        }
        self.finish = Some(finish);

        let is_stream = self.framing.is_stream(&self.findings);
        let has_events = self.has_had_an_event();
        let is_done = signs.done || (reading.ends_with_body() && has_events);
        let is_cut_stream = is_stream && !(is_done && ends_whole);
        let is_json = self.findings.documents == 1 && ends_whole;
        let opaque = self.may_be_opaque && !reading.expects_json() && self.size > 0;
        let recognised = signs.output || reading.output.is_empty();
        let gave_an_ending = signs.done
            || signs.closed
            || signs.unusable
            || reading.done_when.is_empty()
            || self.findings.facts.has_finished_every_choice();
        self.lacks_ending = is_cut_stream || signs.unfinished;
        self.broke_off = match finish {
            Finish::Complete => is_cut_stream && recognised && !gave_an_ending,
            Finish::Cut => true,
            Finish::ClientLeft => false,
        };
        let Ok(buffered) = &self.buffered else {
            return;
        };
        let obstacle = match (finish, buffered.head.check_framing(&self.route, is_stream)) {
            _ if signs.failed => Unstored::ErrorInside.into(),
            _ if signs.acted => Unstored::Effects.into(),
            (Finish::ClientLeft, _) => Unstored::ClientLeft.into(),
            (Finish::Cut, _) => Unstored::CutShort.into(),
            (_, Err(obstacle)) => obstacle,
            _ if (signs.free || signs.ungenerated) && (signs.unusable || !recognised) => {
                Unstored::NotGenerated.into()
            }
            _ if signs.unusable => Unstored::Unusable.into(),
            _ if signs.unfinished || (is_cut_stream && recognised) => Unstored::CutShort.into(),
            _ if signs.malformed || !(is_stream || is_json || opaque) => Unstored::NotJson.into(),
            _ if !recognised => Unstored::NoOutput.into(),
            _ if signs.echoed => Unstored::Echo.into(),
            _ if reading.has_generated_json && broken_json::is_in(&buffered.body) => {
                Unstored::BrokenJson.into()
            }
            _ if reading
                .vectors
                .is_some_and(|shape| has_blank_vector(shape, &buffered.body)) =>
            {
                Unstored::BlankVector.into()
            }
            _ => return,
        };
        self.buffered = Err(obstacle);
    }

    /// The first reason stands.
    fn spoil(&mut self, why: Unstored) {
        if self.buffered.is_ok() {
            self.buffered = Err(why.into());
        }
    }

    pub fn is_over(&self) -> bool {
        self.finish.is_some()
    }

    /// Whether it has ended as a whole answer does, or with the backend's own word on what went wrong.
    pub(crate) fn is_unbroken(&self) -> bool {
        self.finish == Some(Finish::Complete) && (!self.broke_off || self.findings.signs.failed)
    }

    pub(crate) fn lacks_ending(&self) -> bool {
        self.lacks_ending
    }

    pub(crate) fn is_between_events(&self) -> bool {
        self.framing.is_between_events(&self.findings)
    }

    /// A comment is none.
    pub(crate) fn has_had_an_event(&self) -> bool {
        self.findings.documents > 0 || self.findings.output_tokens() > 0
    }

    /// The headers that a hit would repeat, while this is a stream that may yet be stored.
    pub(crate) fn head_of_storable_stream(&self) -> Option<&[Header]> {
        let (head, signs) = (&self.buffered.as_ref().ok()?.head, &self.findings.signs);
        let is_stream =
            self.framing.is_stream(&self.findings) && head.check_framing(&self.route, true).is_ok();
        (is_stream && !signs.unusable && !signs.malformed && !signs.echoed).then_some(&head.headers)
    }

    /// Whether it has shown something that is for its own client alone.
    pub(crate) fn is_personal(&self, sessions: &[String]) -> bool {
        let Findings { signs, facts, .. } = &self.findings;
        signs.failed
            || signs.acted
            || signs.echoed
            || facts.sessions.iter().any(|id| !sessions.contains(id))
    }

    /// Whether the backend has failed, as soon as that is known.
    pub fn failure(&self) -> Option<Failure> {
        match head::check_status(self.status) {
            Err(Unstored::BackendError) => Some(Failure::Status),
            Err(_) => None,
            Ok(()) if self.findings.signs.callers_fault => None,
            Ok(()) if self.findings.signs.failed => Some(Failure::ErrorInside),
            Ok(()) => self.broke_off.then_some(Failure::BrokeOff),
        }
    }

    /// Why the answer will not be stored, as soon as that is known.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.buffered.as_ref().err()
    }

    /// `sessions` are those that the request was already in. Call it once, when the answer is over.
    pub fn take_whole(&mut self, sessions: &[String]) -> Result<Whole, Obstacle> {
        let buffered = std::mem::replace(&mut self.buffered, Err(Unstored::NoRoom.into()))?;
        let facts = std::mem::take(&mut self.findings.facts);
        let found_nothing = facts.found_nothing();
        if facts.sessions.iter().any(|id| !sessions.contains(id)) {
            return Err(Unstored::NewSession.into());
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
                return Err(Unstored::VersionMismatch.into());
            }
            if name == "index" {
                index_version = Some(version);
            }
        }
        let document = |(id, version)| Document { id, version };
        Ok(Whole {
            headers: buffered.head.headers,
            body: buffered.body,
            max_age: buffered.head.max_age,
            never_stale: buffered.head.never_stale,
            found_nothing,
            documents: facts.documents.into_iter().map(document).collect(),
            unlisted_documents: facts.unlisted_documents,
            index_version,
            loan: buffered.loan,
        })
    }
}
