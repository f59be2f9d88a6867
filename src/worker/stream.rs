//! A request's passage through Envoy, up to the filter's verdict. Shadow mode is decided here.

use std::rc::Rc;
use std::time::Duration;

use super::effect::{Effect, Record, StreamId, Verdict};
use super::request::RequestId;
use super::{MOST_REPLIES, TICK, Worker};
use crate::headers::Headers;
use crate::outcome::Bypass;
use crate::policy::{Mode, Route};
use crate::reply::Reply;
use crate::request::{self, Asked, Body, Incoming};
use crate::time::Time;

/// A body that has not begun by then is not waited for. It never begins if Envoy holds it back.
const BODY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Stream {
    pub phase: Phase,
    upload: Upload,
    pub shadow: bool,
    /// It did not ask for gzip, and the filter reads its answer.
    pub needs_inflating: bool,
    pub record: Record,
}

pub enum Phase {
    Reading(Reading),
    Deciding,
    /// Envoy has yet to be told. `None` lets the request through.
    Decided(Option<Reply>),
    Passing,
    /// The answer came compressed, and the client cannot read that.
    Inflating,
    /// Only the access log is left.
    Over,
}

pub struct Reading {
    route: Rc<Route>,
    headers: Headers,
    since: Time,
    /// Envoy keeps the body for a stream that is held. A shadow has to keep its own.
    copy: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Upload {
    Awaited,
    /// This many bytes have come.
    Begun(usize),
    /// It was resumed between two chunks. Envoy may drop the next unless that is held and resumed too.
    Relayed {
        holding: bool,
    },
    Ended,
}

impl Worker {
    /// Also says whether to ask the backend for an answer that is not compressed.
    pub fn request_headers(
        &mut self,
        clock: impl FnOnce() -> Time,
        id: StreamId,
        incoming: &impl Incoming,
        ended: bool,
    ) -> (Verdict, bool) {
        let routed = request::route(&self.policy, incoming, self.last_was_routed);
        self.last_was_routed = routed.is_some();
        let Some((route, headers)) = routed else {
            return (Verdict::Continue, false);
        };
        let route = route.clone();
        let shadow = route.mode == Mode::Shadow;
        let ask_for_identity = !shadow && route.is_inspected() && headers.has("accept-encoding");
        let unread = match (ended, route.needs_body()) {
            (true, _) => Some(Body::Whole(&[])),
            (false, false) => Some(Body::Unread(Bypass::Method)),
            (false, true) => {
                request::unreadable_body(&headers, self.policy.max_body()).map(Body::Unread)
            }
        };
        let mut stream = Stream {
            phase: Phase::Deciding,
            upload: if ended {
                Upload::Ended
            } else {
                Upload::Awaited
            },
            shadow,
            needs_inflating: route.is_inspected() && !headers.accepts_gzip(),
            record: Record::default(),
        };
        let Some(body) = unread else {
            stream.phase = Phase::Reading(Reading {
                route,
                headers,
                // A tick old at most, which spares a look at the clock.
                since: self.now,
                copy: Vec::new(),
            });
            self.streams.insert(id, stream);
            let hold = self.policy.hold_headers() && !shadow;
            return (
                if hold {
                    Verdict::Hold
                } else {
                    Verdict::Continue
                },
                ask_for_identity,
            );
        };
        self.now = clock();
        self.streams.insert(id, stream);
        self.take_in(id, &Asked::new(&route, &headers, body, incoming), 0);
        (self.verdict(id), ask_for_identity)
    }

    /// `size` is how much of the body Envoy has at hand. `None` stands for the trailers.
    pub fn request_body(
        &mut self,
        now: Time,
        id: StreamId,
        incoming: &impl Incoming,
        size: Option<usize>,
        ended: bool,
    ) -> Verdict {
        self.now = now;
        let Some(stream) = self.streams.get_mut(&id) else {
            return Verdict::Continue;
        };
        let before = match &mut stream.upload {
            Upload::Relayed { holding } => {
                *holding = true;
                self.outbox.push_back(id);
                return Verdict::Hold;
            }
            Upload::Begun(size) => *size,
            Upload::Awaited | Upload::Ended => 0,
        };
        let total = if stream.shadow {
            before.saturating_add(size.unwrap_or(0))
        } else {
            size.unwrap_or(before)
        };
        stream.upload = if ended {
            Upload::Ended
        } else {
            Upload::Begun(total)
        };
        let too_large = total > self.policy.max_body();
        if let (Phase::Reading(reading), true, false) =
            (&mut stream.phase, stream.shadow, too_large)
        {
            reading.copy.extend(
                size.and_then(|size| incoming.body(size))
                    .unwrap_or_default(),
            );
        }
        if (ended || too_large)
            && let Some(mut reading) = stream.stop_reading()
        {
            if !stream.shadow && !too_large && total > 0 {
                reading.copy = incoming.body(total).unwrap_or_default();
            }
            let body = match (too_large, reading.copy.len() == total) {
                (true, _) => Body::Unread(Bypass::TooLarge),
                (false, true) => Body::Whole(&reading.copy),
                (false, false) => Body::Unread(Bypass::NotJson),
            };
            self.take_in(
                id,
                &Asked::new(&reading.route, &reading.headers, body, incoming),
                total,
            );
        }
        self.verdict(id)
    }

    pub(super) fn revisit_late_bodies(&mut self) {
        let is_late = |stream: &Stream| {
            matches!(&stream.phase, Phase::Reading(reading) if self.now >= reading.since + BODY_PATIENCE)
                && stream.upload == Upload::Awaited
                && !stream.shadow
        };
        if self.policy.hold_headers() {
            let late = self.streams.iter().filter(|(_, stream)| is_late(stream));
            self.effects
                .extend(late.map(|(id, _)| Effect::Revisit(*id)));
        }
    }

    pub fn body_overdue(&mut self, id: StreamId, incoming: &impl Incoming) {
        let Some(reading) = self.streams.get_mut(&id).and_then(Stream::stop_reading) else {
            return;
        };
        if !std::mem::replace(&mut self.warned_of_late_bodies, true) {
            self.effects.push(Effect::Warn(
                "a request's body had not begun after 2 s, so it is not cached. If that happens to \
                 all, set allow_on_headers_stop_iteration in Envoy, or hold_headers: false in the policy"
                    .to_owned(),
            ));
        }
        let body = Body::Unread(Bypass::LateBody);
        self.take_in(
            id,
            &Asked::new(&reading.route, &reading.headers, body, incoming),
            0,
        );
    }

    /// Records what a request has come to. `None` lets it through.
    pub(super) fn decide(&mut self, id: RequestId, reply: Option<Reply>) {
        let RequestId::Client(id) = id else {
            return;
        };
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.phase = Phase::Decided(reply);
            self.outbox.push_back(id);
        }
    }

    pub(super) fn record(&mut self, id: RequestId) -> Option<&mut Record> {
        match id {
            RequestId::Client(id) | RequestId::Shadow(id) if self.policy.access_log => {
                Some(&mut self.streams.get_mut(&id)?.record)
            }
            _ => None,
        }
    }

    /// For the stream whose callback is running.
    fn verdict(&mut self, id: StreamId) -> Verdict {
        self.outbox.pop_back_if(|last| *last == id);
        match self.streams.get(&id) {
            Some(stream) if stream.shadow => Verdict::Continue,
            Some(Stream {
                phase: Phase::Reading(_) | Phase::Deciding,
                ..
            }) => Verdict::Hold,
            _ => self
                .announce(id)
                .flatten()
                .map_or(Verdict::Continue, Verdict::Reply),
        }
    }

    /// Takes the decision that Envoy is about to be told, so that it is told only once.
    fn announce(&mut self, id: StreamId) -> Option<Option<Reply>> {
        let stream = self.streams.get_mut(&id)?;
        let Phase::Decided(reply) = &mut stream.phase else {
            return None;
        };
        let reply = reply.take();
        stream.phase = Phase::Passing;
        if reply.is_some() {
            self.let_go(id);
        }
        Some(reply)
    }

    pub(super) fn let_go(&mut self, id: StreamId) {
        if !self.policy.access_log {
            self.streams.remove(&id);
        } else if let Some(stream) = self.streams.get_mut(&id) {
            stream.phase = Phase::Over;
        }
    }

    pub(super) fn drain_outbox(&mut self, effects: &mut Vec<Effect>) {
        let most = effects.len() + MOST_REPLIES;
        while effects.len() < most
            && let Some(id) = self.outbox.pop_front()
        {
            let Some(stream) = self.streams.get_mut(&id) else {
                continue;
            };
            if let Upload::Relayed { holding } = &mut stream.upload {
                effects.extend(std::mem::take(holding).then_some(Effect::Resume(id)));
            } else if stream.is_admitted_mid_body() {
                self.mid_body.push_back((self.now, id));
            } else {
                let effect = |reply: Option<_>| {
                    reply.map_or(Effect::Resume(id), |reply| Effect::Reply(id, reply))
                };
                effects.extend(self.announce(id).map(effect));
            }
        }
    }

    /// The next chunk carries the verdict. But a client may send none until it has had a reply.
    pub(super) fn relay_stalled_uploads(&mut self) {
        let now = self.now;
        while let Some((_, id)) = self
            .mid_body
            .pop_front_if(|(since, _)| now >= *since + TICK)
        {
            let stalled = self.streams.get_mut(&id);
            if let Some(stream) = stalled.filter(|stream| stream.is_admitted_mid_body()) {
                (stream.phase, stream.upload) = (Phase::Passing, Upload::Relayed { holding: true });
                self.outbox.push_back(id);
            }
        }
    }
}

impl Stream {
    pub fn request(&self, id: StreamId) -> RequestId {
        if self.shadow {
            RequestId::Shadow(id)
        } else {
            RequestId::Client(id)
        }
    }

    /// Whether the backend has been given the request.
    pub fn has_passed(&self) -> bool {
        match self.phase {
            Phase::Passing | Phase::Inflating => true,
            Phase::Deciding => self.shadow,
            Phase::Reading(_) | Phase::Decided(_) | Phase::Over => false,
        }
    }

    fn is_admitted_mid_body(&self) -> bool {
        matches!(
            (&self.phase, self.upload),
            (Phase::Decided(None), Upload::Begun(_))
        )
    }

    fn stop_reading(&mut self) -> Option<Reading> {
        match std::mem::replace(&mut self.phase, Phase::Deciding) {
            Phase::Reading(reading) => Some(reading),
            other => {
                self.phase = other;
                None
            }
        }
    }
}
