//! Streams that are held until the worker has decided, and what each may be told when.
//!
//! A reply to a stream that has gone kills the VM, so only a stream in this table is spoken to, and
//! only once. A callback answers only for its own stream, and all else waits in the outbox.

use std::collections::VecDeque;
use std::time::Duration;

use ragweir_protocol::LIVE_HEADER;

use super::action::{ChunkAction, Effect, HeadersAction, MOST_REPLIES, RequestAction, StreamId};
use super::bodies::Bodies;
use super::slices::Slices;
use super::upload::{Recipient, Upload};
use crate::answer::{Finish, Undecodable};
use crate::body::LARGEST_BODY;
use crate::collections::{Map, Seed};
use crate::denial::Denial;
use crate::headers::{Headers, OF_COMPRESSED_BYTES};
use crate::policy::{Policy, Route};
use crate::pool::{Loan, Pool};
use crate::reply::{KEY_HEADER, Reply};
use crate::request::Incoming;
use crate::time::Time;
use crate::worker::{Decision, Departure, TICK};

/// A body that has not begun by then may be one that Envoy holds back, and would never show.
const BODY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Enforced {
    streams: Map<StreamId, Stream>,
    /// Streams with something to be told outside their own callback.
    outbox: VecDeque<StreamId>,
    /// Streams that were admitted in the middle of their body, and when.
    mid_body: VecDeque<(Time, StreamId)>,
    bodies: Bodies,
    holds_headers: bool,
}

struct Stream {
    phase: Phase,
    upload: Upload,
    /// For a large body, while Envoy may hold that.
    room: Option<Loan>,
    flow: Flow,
    opening: Opening,
}

enum Phase {
    Held,
    /// Envoy has yet to be told.
    Decided(Decision),
    Forwarded,
    /// The client gets what the watcher hands on: the answer inflated, or without an event.
    Rewriting,
    /// The backend has another body than the client sent.
    Edited,
    /// So its response is not passed on. These are the headers for the joined one.
    Joining(Headers),
    /// It has gone to the relay, whose response gets these headers.
    Relayed(Option<Headers>),
}

/// How far Envoy has got with the request's body.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Awaited {
        since: Time,
    },
    Begun,
    /// It was resumed between two chunks. Envoy may drop the next unless that is held and resumed too.
    Stepped,
    SteppedAndHeld,
    Ended,
}

impl Enforced {
    pub fn new(policy: &Policy, held_bodies: Pool, seed: Seed) -> Self {
        Self {
            streams: seed.map(),
            outbox: VecDeque::new(),
            mid_body: VecDeque::new(),
            bodies: Bodies::new(held_bodies),
            holds_headers: policy.hold_headers(),
        }
    }

    pub fn open(&mut self, now: Time, id: StreamId, upload: Upload, opening: Opening) {
        let flow = if opening.ended {
            Flow::Ended
        } else {
            Flow::Awaited { since: now }
        };
        let stream = Stream {
            phase: Phase::Held,
            upload,
            room: None,
            flow,
            opening,
        };
        self.streams.insert(id, stream);
    }

    pub fn follows(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    pub fn reads_response(&self, id: StreamId) -> bool {
        let stream = self.streams.get(&id);
        stream.is_some_and(|stream| stream.opening.reads_response && stream.is_forwarded())
    }

    pub fn decide(&mut self, id: StreamId, decision: Decision) {
        if let Some(stream) = self.streams.get_mut(&id) {
            stream.phase = Phase::Decided(match (decision, &mut stream.phase) {
                (Decision::Joined(body), Phase::Joining(headers)) => Decision::Reply(Reply {
                    status: 200,
                    headers: std::mem::take(headers),
                    body,
                }),
                (decision, _) => decision,
            });
            self.outbox.push_back(id);
        }
    }

    // The request.

    pub fn headers_action(&mut self, id: StreamId) -> RequestAction {
        // Envoy's buffer filter then holds the headers, and would otherwise never show the body.
        if !self.holds_headers
            && self
                .streams
                .get(&id)
                .is_some_and(|stream| stream.upload.is_reading())
        {
            return RequestAction::Continue;
        }
        self.action(id)
    }

    pub fn request_body(
        &mut self,
        incoming: &impl Incoming,
        size: Option<usize>,
        ended: bool,
        to: Recipient<'_>,
        clock: impl Fn() -> Time,
    ) {
        let id = to.id;
        let Some(stream) = self.streams.get_mut(&id) else {
            return;
        };
        (stream.upload).receive(incoming, size, ended);
        if stream.upload.head().is_some() {
            (self.bodies).account_for(&mut stream.upload, &mut stream.room, incoming, to, clock);
        } else if matches!(stream.phase, Phase::Held) {
            self.bodies
                .account_for_unread(stream.upload.received(), &mut stream.room, to);
        } else if stream.is_forwarded() && stream.opening.may_be_sent_again && !ended {
            let copied = stream.upload.received().min(LARGEST_BODY);
            self.bodies.account_for_unread(copied, &mut stream.room, to);
        }
        stream.flow = match stream.flow {
            Flow::Stepped | Flow::SteppedAndHeld => {
                self.outbox.push_back(id);
                Flow::SteppedAndHeld
            }
            _ if ended => Flow::Ended,
            _ => Flow::Begun,
        };
    }

    pub fn slices(&mut self) -> &mut Slices {
        &mut self.bodies.slices
    }

    pub fn tick_period(&self) -> Duration {
        self.bodies.slices.tick_period()
    }

    pub fn read_waiting_body(
        &mut self,
        incoming: &impl Incoming,
        to: Recipient<'_>,
        clock: impl Fn() -> Time,
    ) {
        if let Some(stream) = self.streams.get_mut(&to.id) {
            self.bodies.read(&mut stream.upload, incoming, to, clock);
        }
    }

    pub fn body_action(&mut self, id: StreamId) -> RequestAction {
        if (self.streams.get(&id)).is_some_and(|stream| stream.flow == Flow::SteppedAndHeld) {
            return RequestAction::Hold;
        }
        let action = self.action(id);
        if let (RequestAction::Continue, Some(stream)) = (&action, self.streams.get_mut(&id)) {
            stream.upload.released();
        }
        action
    }

    /// For the stream whose callback is running.
    fn action(&mut self, id: StreamId) -> RequestAction {
        let phase = self.streams.get(&id).map(|stream| &stream.phase);
        // The root context makes every edit.
        if let Some(Phase::Decided(Decision::ForwardAsking(_))) = phase {
            return RequestAction::Hold;
        }
        self.outbox.pop_back_if(|last| *last == id);
        match self.announce(id) {
            Some(Decision::Reply(reply)) => RequestAction::Reply(reply),
            None if (self.streams.get(&id))
                .is_some_and(|stream| matches!(stream.phase, Phase::Held)) =>
            {
                RequestAction::Hold
            }
            _ => RequestAction::Continue,
        }
    }

    /// Takes the decision that Envoy is about to be told, so that it is told only once.
    fn announce(&mut self, id: StreamId) -> Option<Decision> {
        let stream = self.streams.get_mut(&id)?;
        let decision = match std::mem::replace(&mut stream.phase, Phase::Forwarded) {
            Phase::Decided(decision) => decision,
            other => {
                stream.phase = other;
                return None;
            }
        };
        match decision {
            Decision::Reply(_) => _ = self.streams.remove(&id),
            Decision::ForwardEdited(_) => stream.phase = Phase::Edited,
            Decision::Relay(_, ref reply) => {
                (stream.phase, stream.room) = (Phase::Relayed(Some(reply.head())), None)
            }
            Decision::Forward | Decision::ForwardAsking(_) | Decision::Joined(_) => {}
        }
        Some(decision)
    }

    pub fn late_bodies(&self, now: Time) -> impl Iterator<Item = StreamId> {
        let is_late = move |stream: &Stream| {
            stream.upload.is_reading()
                && matches!(stream.flow, Flow::Awaited { since } if now >= since + BODY_PATIENCE)
        };
        let late = self
            .streams
            .iter()
            .filter(move |(_, stream)| self.holds_headers && is_late(stream));
        late.map(|(id, _)| *id)
    }

    /// Says whether Envoy holds the body back. A client that is merely late is waited for.
    pub fn body_overdue(&mut self, incoming: &impl Incoming, to: Recipient<'_>) -> bool {
        let waiting = (self.streams.get_mut(&to.id)).filter(|stream| stream.upload.is_reading());
        (waiting.filter(|_| has_received_body(incoming)))
            .map(|stream| stream.upload.give_up(incoming, to))
            .is_some()
    }

    // The outbox.

    pub fn has_work(&self) -> bool {
        !self.outbox.is_empty()
    }

    pub fn drain_outbox(&mut self, now: Time, effects: &mut Vec<Effect>) {
        let sets_length = self.holds_headers;
        let most = effects.len() + MOST_REPLIES;
        while effects.len() < most
            && let Some(id) = self.outbox.pop_front()
        {
            let Some(stream) = self.streams.get_mut(&id) else {
                continue;
            };
            let has_body = stream.upload.received() > 0;
            match stream.flow {
                Flow::SteppedAndHeld => {
                    stream.flow = Flow::Stepped;
                    effects.push(Effect::Resume(id));
                    // Otherwise Envoy's buffer filter comes next, and leaves the bytes where they are.
                    if self.holds_headers {
                        stream.upload.released();
                    }
                }
                _ if stream.is_admitted_mid_body() => self.mid_body.push_back((now, id)),
                _ => effects.extend(self.announce(id).map(|decision| match decision {
                    Decision::Forward | Decision::Joined(_) => Effect::Resume(id),
                    Decision::ForwardAsking(edit) => Effect::ResumeEdited {
                        id,
                        edit,
                        sets_length,
                    },
                    Decision::ForwardEdited(body) => Effect::ResumeWith(id, body),
                    Decision::Relay(token, _) => Effect::Divert {
                        id,
                        token,
                        has_body,
                    },
                    Decision::Reply(reply) => Effect::Reply(id, reply),
                })),
            }
        }
    }

    /// The next chunk carries the decision. But a client may send none until it has had a reply.
    pub fn resume_stalled_uploads(&mut self, now: Time) {
        while let Some((_, id)) = (self.mid_body).pop_front_if(|(since, _)| now >= *since + TICK) {
            let stalled = self.streams.get_mut(&id);
            if let Some(stream) = stalled.filter(|stream| stream.is_admitted_mid_body()) {
                (stream.phase, stream.flow) = (Phase::Forwarded, Flow::SteppedAndHeld);
                self.outbox.push_back(id);
            }
        }
    }

    // The response.

    pub fn response_headers(
        &mut self,
        headers: &Headers,
        ended: bool,
        to: Recipient<'_>,
    ) -> HeadersAction {
        let Recipient { worker, id, now } = to;
        if let Some(Stream {
            phase: Phase::Relayed(head),
            ..
        }) = self.streams.get_mut(&id)
        {
            return match head.take() {
                Some(head) if headers.has(LIVE_HEADER) => HeadersAction::Rewritten(head),
                Some(_) => HeadersAction::Replaced(Reply::denied(&Denial::StreamLost)),
                None => HeadersAction::Untouched,
            };
        }
        let Some(stream) = self
            .streams
            .get_mut(&id)
            .filter(|stream| stream.is_forwarded())
        else {
            // Our own reply, or one that Envoy made while we held the request.
            worker.client_left(now, id, Departure::of_client(false));
            self.streams.remove(&id);
            return HeadersAction::Untouched;
        };
        (stream.room, stream.opening.may_be_sent_again) = (None, false);
        let annotated = (worker.watcher(id, headers, ended))
            .and_then(|watcher| Some((worker.annotate(id, headers, &watcher)?, watcher)));
        let Some((set, mut watcher)) = annotated else {
            return HeadersAction::Untouched;
        };
        // The backend's own would be taken for ours.
        let is_foreign = headers.has(KEY_HEADER) && !set.has(KEY_HEADER);
        let mut remove = Vec::from_iter(is_foreign.then_some(KEY_HEADER));
        if matches!(stream.phase, Phase::Edited) && watcher.status() == 200 {
            remove.extend(OF_COMPRESSED_BYTES);
            stream.phase = Phase::Joining(headers.passed_on(&set, &remove));
            worker.response_began(now, id, watcher, false);
            return HeadersAction::Held;
        }
        if stream.opening.needs_inflating && watcher.is_gzip() {
            watcher.hand_on_inflated();
        }
        if watcher.hands_on() && !watcher.is_over() {
            stream.phase = Phase::Rewriting;
            remove.extend(OF_COMPRESSED_BYTES);
        }
        worker.response_began(now, id, watcher, true);
        HeadersAction::Edited {
            set,
            remove: remove.into_iter().map(str::to_owned).collect(),
        }
    }

    /// The reply that the worker has put in place of the response, if it has.
    pub fn replacement(&mut self, id: StreamId) -> Option<Reply> {
        match self.announce(id)? {
            Decision::Reply(reply) => Some(reply),
            _ => None,
        }
    }

    pub fn response_body(&mut self, chunk: &[u8], ended: bool, to: Recipient<'_>) -> ChunkAction {
        let Recipient { worker, id, now } = to;
        let phase = self.streams.get(&id).map(|stream| &stream.phase);
        match (phase, worker.response_body(now, id, chunk, ended)) {
            (Some(Phase::Joining(_)), _) => ChunkAction::Dropped,
            (Some(Phase::Rewriting), Some(Ok(bytes))) if bytes != chunk => {
                ChunkAction::Replaced(bytes)
            }
            (Some(Phase::Rewriting), Some(Err(Undecodable))) => ChunkAction::Abort,
            _ => ChunkAction::Untouched,
        }
    }

    /// `finish` is asked only if the stream ended early.
    pub fn close(&mut self, finish: impl FnOnce() -> Finish, to: Recipient<'_>) {
        let Recipient { worker, id, now } = to;
        if let Some(stream) = self.streams.remove(&id).filter(|_| worker.knows(id)) {
            let departure = Departure {
                finish: finish(),
                reached_backend: stream.is_forwarded(),
            };
            worker.client_left(now, id, departure);
        }
    }
}

/// Envoy's count of a request's bytes is that of its headers' names and values, and of its body so far.
fn has_received_body(incoming: &impl Incoming) -> bool {
    let headers = incoming.headers();
    let size: usize = (headers.iter().map(|(name, value)| name.len() + value.len())).sum();
    let total = incoming.property(&["request", "total_size"]);
    (total.and_then(|total| total.try_into().ok()))
        .is_none_or(|total| u64::from_le_bytes(total) > size as u64)
}

/// What a stream keeps of its request's headers.
#[derive(Clone, Copy)]
pub struct Opening {
    ended: bool,
    reads_response: bool,
    /// Its client cannot read a response in gzip.
    needs_inflating: bool,
    /// Envoy keeps a copy of its body for another backend.
    may_be_sent_again: bool,
}

impl Opening {
    pub fn new(route: &Route, headers: &Headers, ended: bool) -> Self {
        let reads_response = route.reads_answers();
        Self {
            ended,
            reads_response,
            needs_inflating: reads_response && !headers.accepts_gzip(),
            may_be_sent_again: route
                .lineup
                .as_ref()
                .is_some_and(|lineup| lineup.has_several()),
        }
    }
}

impl Stream {
    fn is_forwarded(&self) -> bool {
        matches!(
            self.phase,
            Phase::Forwarded | Phase::Rewriting | Phase::Edited | Phase::Joining(_)
        )
    }

    fn is_admitted_mid_body(&self) -> bool {
        matches!(
            (&self.phase, self.flow),
            (Phase::Decided(Decision::Forward), Flow::Begun)
        )
    }
}
