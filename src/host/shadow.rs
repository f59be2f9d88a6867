//! Streams on a route in shadow mode. Each passes at once and untouched, while the worker takes it
//! through every step. So its response can come, and end, before the worker has decided to forward it.

use super::action::StreamId;
use super::upload::{Recipient, Upload};
use crate::answer::{Finish, Watcher};
use crate::collections::{Map, Seed};
use crate::headers::Headers;
use crate::pool::Pool;
use crate::request::Incoming;
use crate::time::Time;
use crate::worker::{Decision, Departure, Worker};

/// What the worker calls a stream's shadow. The stream's own id is for its route's guard, if that has one.
/// Envoy counts its ids up, so no two open streams are this far apart.
pub fn shadow_id(stream: StreamId) -> StreamId {
    stream ^ 1 << 31
}

pub struct Shadows {
    streams: Map<StreamId, Shadow>,
    /// The responses of streams that ended before the worker had decided.
    outlived: Map<StreamId, Box<Watcher>>,
    pub copies: Pool,
}

struct Shadow {
    upload: Upload,
    reads_response: bool,
    phase: Phase,
}

enum Phase {
    /// With the response, if that has begun.
    Deciding(Option<Box<Watcher>>),
    Decided,
}

impl Shadows {
    pub fn new(copies: Pool, seed: Seed) -> Self {
        Self {
            streams: seed.map(),
            outlived: seed.map(),
            copies,
        }
    }

    pub fn open(&mut self, id: StreamId, upload: Upload, reads_response: bool) {
        self.streams.insert(
            id,
            Shadow {
                upload,
                reads_response,
                phase: Phase::Deciding(None),
            },
        );
    }

    pub fn follows(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    pub fn reads_response(&self, id: StreamId) -> bool {
        self.streams
            .get(&id)
            .is_some_and(|shadow| shadow.reads_response)
    }

    pub fn request_body(
        &mut self,
        incoming: &impl Incoming,
        size: Option<usize>,
        ended: bool,
        to: Recipient<'_>,
    ) {
        if let Some(shadow) = self.streams.get_mut(&to.id) {
            shadow.upload.receive(incoming, size, ended);
            shadow.upload.read(incoming, to);
        }
    }

    /// Envoy will not show again what it has shown of the body.
    pub fn body_passed(&mut self, id: StreamId) {
        if let Some(shadow) = self.streams.get_mut(&id) {
            shadow.upload.released();
        }
    }

    /// A reply is only counted. A request that is forwarded gets as much of its response as has come.
    pub fn decide(&mut self, now: Time, id: StreamId, decision: &Decision, worker: &mut Worker) {
        let response = match self.streams.get_mut(&id) {
            Some(shadow) => match std::mem::replace(&mut shadow.phase, Phase::Decided) {
                Phase::Deciding(response) => response,
                Phase::Decided => None,
            },
            None => self.outlived.remove(&id),
        };
        if let (Decision::Forward, Some(watcher)) = (decision, response) {
            worker.response_began(now, id, watcher, false);
        }
    }

    pub fn response_headers(&mut self, headers: &Headers, ended: bool, to: Recipient<'_>) {
        let Recipient { worker, id, now } = to;
        let Some(shadow) = self.streams.get_mut(&id) else {
            return;
        };
        match (&mut shadow.phase, worker.watcher(id, headers, ended)) {
            (Phase::Deciding(response), Some(watcher)) => *response = Some(watcher),
            (Phase::Decided, Some(watcher)) => worker.response_began(now, id, watcher, false),
            // It has had its reply, or the backend did not wait for the request's body.
            (_, None) => shadow.upload = Upload::PASSING,
        }
    }

    pub fn response_body(&mut self, chunk: &[u8], ended: bool, to: Recipient<'_>) {
        let Recipient { worker, id, now } = to;
        match self.streams.get_mut(&id).map(|shadow| &mut shadow.phase) {
            Some(Phase::Deciding(Some(watcher))) => _ = watcher.feed(chunk, ended),
            Some(_) => _ = worker.response_body(now, id, chunk, ended),
            None => {}
        }
    }

    /// `finish` is asked only if the stream may have ended early.
    pub fn close(&mut self, finish: impl FnOnce() -> Finish, to: Recipient<'_>) {
        let Recipient { worker, id, now } = to;
        let Some(shadow) = self.streams.remove(&id).filter(|_| worker.knows(id)) else {
            return;
        };
        let departure = Departure {
            finish: finish(),
            reached_backend: true,
        };
        let Phase::Deciding(response) = shadow.phase else {
            return worker.client_left(now, id, departure);
        };
        if let Some(mut watcher) = response.or_else(|| worker.silence(id, departure)) {
            watcher.end(departure.finish);
            self.outlived.insert(id, watcher);
        }
    }
}
