//! What the filter asks Envoy to do.

use std::rc::Rc;

use bytes::Bytes;

use crate::headers::Headers;
use crate::reply::Reply;
use crate::worker::{BodyEdit, Callout, RequestId};

/// Replies nest on Envoy's stack, and about 300 from one callback kill the VM.
pub const MOST_REPLIES: usize = 32;

/// Envoy's id of an HTTP stream, which also names its request to the worker.
pub type StreamId = RequestId;

/// For the stream whose request callback is running.
#[derive(Debug)]
pub enum RequestAction {
    Continue,
    Hold,
    Reply(Reply),
}

/// For the headers of a request that may go to the backend.
#[derive(Debug, Default)]
pub struct HeaderEdits {
    /// That of its API key, for `x-tenant-id`.
    pub tenant: Option<Rc<str>>,
    pub removed: Vec<&'static str>,
    /// Ask for an answer that is not compressed.
    pub asks_for_identity: bool,
    /// They leave before the body, whose length may yet change.
    pub drops_length: bool,
}

/// For a response's headers.
#[derive(Debug)]
pub enum HeadersAction {
    Untouched,
    Edited {
        /// Each replaces any of its name.
        set: Headers,
        /// Before those are set.
        remove: Vec<String>,
    },
    Replaced(Reply),
    /// In place of all of them, `:status` too.
    Rewritten(Headers),
    /// Nothing of the response is passed on, and a reply follows its last chunk.
    Held,
}

impl HeadersAction {
    /// Also takes these out of the backend's own headers, if those are passed on.
    pub(super) fn without(self, names: Vec<String>) -> Self {
        match self {
            Self::Untouched => Self::Edited {
                set: Headers::default(),
                remove: names,
            },
            Self::Edited { set, remove } => Self::Edited {
                set,
                remove: [remove, names].concat(),
            },
            replaced => replaced,
        }
    }
}

/// For a chunk of a response. None is ever held back and passed on later.
#[derive(Debug)]
pub enum ChunkAction {
    Untouched,
    Replaced(Vec<u8>),
    /// Of a response that is held.
    Dropped,
    Reply(Reply),
    /// The client can be given nothing that it could read.
    Abort,
}

/// Work for the root context. All callouts of one drain come before its replies.
#[derive(Debug)]
pub enum Effect {
    Call(Callout),
    Resume(StreamId),
    /// Replace the body that Envoy holds, and resume.
    ResumeWith(StreamId, Bytes),
    /// Edit it, and resume. Its length is corrected if Envoy still holds its headers.
    ResumeEdited {
        id: StreamId,
        edit: BodyEdit,
        sets_length: bool,
    },
    Reply(StreamId, Reply),
    /// Send the request to the relay with this token, and with neither its body nor its credentials.
    Divert {
        id: StreamId,
        token: String,
        has_body: bool,
    },
    /// Of a tap's stream.
    Reset(StreamId),
    /// Call `Filter::body_overdue` in that stream's context.
    Revisit(StreamId),
    Warn(String),
}
