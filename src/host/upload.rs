//! Takes in a request's body as Envoy shows it, and hands the request to the worker.

use std::ops::Range;
use std::rc::Rc;

use crate::body::{BodyScanner, LARGEST_BODY, Need};
use crate::headers::Headers;
use crate::objects;
use crate::outcome::Bypass;
use crate::policy::{Api, Route};
use crate::pool::Loan;
use crate::request::{self, Asked, Body, Incoming};
use crate::time::Time;
use crate::worker::{PassingPrompt, RequestId, Worker};

/// Whom a request goes to, and when.
pub struct Recipient<'a> {
    pub worker: &'a mut Worker,
    pub id: RequestId,
    pub now: Time,
}

impl Worker {
    pub(super) fn for_stream(&mut self, id: RequestId, now: Time) -> Recipient<'_> {
        let worker = self;
        Recipient { worker, id, now }
    }
}

pub struct Upload {
    /// Envoy shows these bytes again while it holds a stream.
    shown_before: usize,
    received: usize,
    stage: Stage,
}

enum Stage {
    /// The worker gets the request when its body is whole.
    Reading(Reading),
    /// As much of the body has come as the worker needs. It has yet to be looked at.
    Ready(Reading),
    /// The worker has it without its body, which is estimated as it passes.
    Metering(Box<BodyScanner>, PassingPrompt),
    Passing,
}

struct Reading {
    route: Rc<Route>,
    headers: Headers,
    /// Envoy keeps the body only of a stream that is held.
    copy: Option<(Vec<u8>, Loan)>,
    /// The bytes that Envoy shows and `copy` lacks.
    uncopied: Range<usize>,
    /// Within `max_body`.
    fits: bool,
    /// Guards read all of it, however little the cache wants it. `None` until that matters.
    is_guarded: Option<bool>,
}

/// What a request's headers say of its body. `None` if the worker should wait for that.
pub fn body_by_headers(
    route: &Rc<Route>,
    headers: &Headers,
    incoming: &impl Incoming,
    ended: bool,
) -> Option<Body<'static>> {
    if ended {
        return Some(Body::Whole(&[]));
    }
    let why = why_unread(route, headers, route.max_body)?;
    let unseen = Asked::new(route, headers, Body::Unread(why), incoming);
    if unseen.need() != Need::Nothing && !headers.has("upgrade") {
        return match unreadable_even_for_guards(headers) {
            // No body can change its refusal.
            None if objects::check_call(&unseen).is_err() => Some(Body::Unread(why)),
            why => why.map(Body::Unread),
        };
    }
    // Only the start of a large body shows whether to reserve for a picture or for a book.
    let is_estimated = why == Bypass::TooLarge && route.reserves_tokens();
    // Headers alone must not hold what other tenants need.
    let must_be_earnest = route.shares_capacity() && !is_duplex(route, headers);
    (!is_estimated && !must_be_earnest).then_some(Body::Unread(why))
}

fn unreadable_even_for_guards(headers: &Headers) -> Option<Bypass> {
    match headers.codings().next() {
        Some(_) if !headers.is_gzip() => Some(Bypass::Compressed),
        _ => (headers.number("content-length")? > LARGEST_BODY as u64).then_some(Bypass::TooLarge),
    }
}

fn why_unread(route: &Route, headers: &Headers, max_body: usize) -> Option<Bypass> {
    match route.needs_body() {
        true => request::unreadable_body(headers, max_body),
        false => Some(Bypass::Method),
    }
}

/// Such a client may send no body before it has a response. No provider's preset is for gRPC.
fn is_duplex(route: &Route, headers: &Headers) -> bool {
    let is_grpc = headers.media_type().starts_with(b"application/grpc");
    headers.has("upgrade") || (is_grpc && matches!(route.api, Api::Json))
}

/// Requests whose tenant is in their body, or that have none, count together.
pub fn tenant_by_headers(
    route: &Rc<Route>,
    headers: &Headers,
    incoming: &impl Incoming,
) -> Rc<str> {
    let asked = Asked::new(route, headers, Body::Unread(Bypass::LateBody), incoming);
    asked.tenant().unwrap_or_default()
}

impl Upload {
    pub const PASSING: Self = Self::at(Stage::Passing);

    const fn at(stage: Stage) -> Self {
        Self {
            shown_before: 0,
            received: 0,
            stage,
        }
    }

    /// With `room`, it keeps its own copy of the body there.
    pub fn awaited(route: Rc<Route>, headers: Headers, room: Option<Loan>) -> Self {
        Self::at(Stage::Reading(Reading {
            route,
            headers,
            copy: room.map(|loan| (Vec::new(), loan)),
            uncopied: 0..0,
            fits: true,
            is_guarded: None,
        }))
    }

    /// Hands the request over at once.
    pub fn not_awaited(asked: &Asked<'_>, to: Recipient<'_>) -> Self {
        Self::at(hand_over(asked, |_| {}, to))
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.stage, Stage::Reading(_))
    }

    /// Whether it waits for [`Self::read`].
    pub fn is_ready(&self) -> bool {
        matches!(self.stage, Stage::Ready(_))
    }

    /// Then even a small body may take long to read.
    pub fn will_inflate(&self) -> bool {
        self.head().is_some_and(|(_, headers)| headers.is_gzip())
    }

    pub fn received(&self) -> usize {
        self.received
    }

    /// `None` once the worker has the request.
    pub fn head(&self) -> Option<(&Rc<Route>, &Headers)> {
        match &self.stage {
            Stage::Reading(reading) | Stage::Ready(reading) => {
                Some((&reading.route, &reading.headers))
            }
            Stage::Metering(..) | Stage::Passing => None,
        }
    }

    /// Envoy has passed on what it held.
    pub fn released(&mut self) {
        self.shown_before = 0;
    }

    /// `size` is how much of the body Envoy has at hand. `None` stands for the trailers.
    pub fn receive(&mut self, incoming: &impl Incoming, size: Option<usize>, ended: bool) {
        let new = size.map_or(0..0, |size| self.advance(size));
        match &mut self.stage {
            Stage::Reading(reading) | Stage::Ready(reading) => {
                reading.fits &= self.received <= reading.route.max_body;
                reading.take_in(incoming, new, self.received);
            }
            Stage::Metering(meter, tokens) => {
                incoming.pieces(new, &mut |piece| meter.feed(piece));
                tokens.set(meter.tokens());
            }
            Stage::Passing => {}
        }
        self.stage = match std::mem::replace(&mut self.stage, Stage::Passing) {
            Stage::Reading(mut reading) => {
                match ended || !reading.wants_more(incoming, self.received) {
                    true => Stage::Ready(reading),
                    false => Stage::Reading(reading),
                }
            }
            stage => stage,
        };
    }

    /// Hands the request over, if it is ready. The time that this takes grows with the body.
    pub fn read(&mut self, incoming: &impl Incoming, to: Recipient<'_>) {
        self.stage = match std::mem::replace(&mut self.stage, Stage::Passing) {
            Stage::Ready(reading) => reading.finish(incoming, self.received, to),
            stage => stage,
        };
    }

    /// Hands the request over without its body.
    pub fn give_up(&mut self, incoming: &impl Incoming, to: Recipient<'_>) {
        if let Stage::Reading(Reading { route, headers, .. }) = &self.stage {
            let asked = Asked::new(route, headers, Body::Unread(Bypass::LateBody), incoming);
            self.stage = hand_over(&asked, |_| {}, to);
        }
    }

    /// Where the new bytes are, among the `size` that Envoy shows.
    fn advance(&mut self, size: usize) -> Range<usize> {
        let start = Some(self.shown_before).filter(|&before| before <= size);
        let new = start.unwrap_or(0)..size;
        (self.shown_before, self.received) = (size, self.received.saturating_add(new.len()));
        new
    }
}

impl Reading {
    fn wants_more(&mut self, incoming: &impl Incoming, total: usize) -> bool {
        self.fits || (self.is_guarded(incoming) && total <= LARGEST_BODY)
    }

    fn is_guarded(&mut self, incoming: &impl Incoming) -> bool {
        let need = || {
            Asked::new(
                &self.route,
                &self.headers,
                Body::Unread(Bypass::LateBody),
                incoming,
            )
            .need()
        };
        *self
            .is_guarded
            .get_or_insert_with(|| need() != Need::Nothing)
    }

    fn take_in(&mut self, incoming: &impl Incoming, new: Range<usize>, total: usize) {
        let Some((bytes, loan)) = &mut self.copy else {
            self.uncopied = 0..total;
            return;
        };
        self.fits = self.fits && loan.grow(new.len());
        match self.fits {
            true => bytes.extend(incoming.body(new).unwrap_or_default()),
            false => self.uncopied = new,
        }
    }

    fn finish(mut self, incoming: &impl Incoming, total: usize, to: Recipient<'_>) -> Stage {
        let too_large = (!self.fits).then_some(Bypass::TooLarge);
        let unparsed = why_unread(&self.route, &self.headers, usize::MAX).or(too_large);
        let is_guarded = unparsed.is_some() && self.is_guarded(incoming);
        let asked = |body| Asked::new(&self.route, &self.headers, body, incoming);
        let copied = self.copy.as_ref().map_or(&[][..], |(bytes, _)| bytes);
        if let Some(why) = unparsed {
            let body = match total {
                _ if !is_guarded => Body::Unread(why),
                0 => Body::Whole(&[]),
                1..=LARGEST_BODY => Body::Held(total, why),
                _ => Body::Unread(Bypass::TooLarge),
            };
            let catch_up = |meter: &mut BodyScanner| {
                meter.feed(copied);
                incoming.pieces(self.uncopied.clone(), &mut |piece| meter.feed(piece));
            };
            return hand_over(&asked(body), catch_up, to);
        }
        let held = (copied.len() != total).then(|| incoming.body(0..total).unwrap_or_default());
        let body = match held.as_deref().unwrap_or(copied) {
            bytes if bytes.len() == total => Body::Whole(bytes),
            _ => Body::Unread(Bypass::NotJson),
        };
        to.worker.request(to.now, to.id, &asked(body), None);
        Stage::Passing
    }
}

fn hand_over(
    asked: &Asked<'_>,
    catch_up: impl FnOnce(&mut BodyScanner),
    to: Recipient<'_>,
) -> Stage {
    if !matches!(asked.body, Body::Unread(_))
        || !asked.route.counts_tokens()
        || asked.need() == Need::Always
    {
        to.worker.request(to.now, to.id, asked, None);
        return Stage::Passing;
    }
    let mut meter = Box::new(BodyScanner::new(asked.route, asked.headers, false));
    catch_up(&mut meter);
    let tokens = PassingPrompt::new(meter.tokens().into());
    to.worker
        .request(to.now, to.id, asked, Some(tokens.clone()));
    Stage::Metering(meter, tokens)
}
