//! Sends a live call's answer to the relay, one message at a time and so in order.
//!
//! It does not go by the link, since the stream should go on while Redis is out of reach.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use ragweir_protocol::{
    Batch, Command, CommandResult, LIVE_WINDOW, Operation, Piece, Publish, Published, Replies,
    StreamEnd, StreamHead, VERSION, millis,
};

use crate::worker::effect::CalloutId;
use crate::worker::event::CallId;
use crate::worker::services::Services;

const TIMEOUT: Duration = Duration::from_secs(2);
/// Each try may reach another bridge.
const MOST_TRIES: u32 = 3;

pub struct Publisher {
    /// Empty until the relay has opened the stream.
    pub token: String,
    tenant: Rc<str>,
    number: u64,
    unsent: Vec<u8>,
    /// Until it is sent.
    pub head: Option<StreamHead>,
    pub is_private: bool,
    pub is_closed: bool,
    pub end: StreamEnd,
    /// A message should leave even if there is nothing new.
    pub is_due: bool,
    on_its_way: Option<Publish>,
    failures: u32,
    is_over: bool,
}

impl Publisher {
    pub fn new(tenant: Rc<str>) -> Self {
        Self {
            token: String::new(),
            tenant,
            number: 0,
            unsent: Vec::new(),
            head: None,
            is_private: false,
            is_closed: false,
            end: StreamEnd::NotYet,
            is_due: false,
            on_its_way: None,
            failures: 0,
            is_over: false,
        }
    }

    /// All has been sent, or the relay is lost, whose listeners then soon see the stream break.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn give_up(&mut self) {
        (self.is_over, self.unsent) = (true, Vec::new());
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.unsent.extend_from_slice(bytes);
        if self.is_over || self.unsent.len() > 2 * LIVE_WINDOW {
            self.give_up();
        }
    }

    pub fn flush(&mut self, call: CallId, services: &mut Services) {
        let has_piece = !self.unsent.is_empty() || self.end != StreamEnd::NotYet;
        if self.token.is_empty() {
            self.is_over |= has_piece;
            return;
        }
        if self.is_over || self.on_its_way.is_some() || !(has_piece || self.is_due) {
            return;
        }
        let later = self
            .unsent
            .split_off(self.unsent.len().min(LIVE_WINDOW / 4));
        let end = if later.is_empty() {
            self.end
        } else {
            StreamEnd::NotYet
        };
        let bytes = std::mem::replace(&mut self.unsent, later).into();
        self.on_its_way = Some(Publish {
            token: self.token.clone(),
            tenant: self.tenant.to_string(),
            number: self.number,
            piece: has_piece.then_some(Piece {
                bytes,
                is_private: self.is_private,
                end: end.into(),
            }),
            head: self.head.take(),
            is_closed: self.is_closed || self.is_private || self.end != StreamEnd::NotYet,
        });
        (self.number, self.is_due, self.failures) = (self.number + u64::from(has_piece), false, 0);
        self.send(call, services);
    }

    fn send(&self, call: CallId, services: &mut Services) {
        let command = self
            .on_its_way
            .clone()
            .map(|publish| Command::Publish(Box::new(publish)));
        let batch = Batch {
            version: VERSION,
            timeout_ms: millis(TIMEOUT),
            operations: vec![Operation { id: 1, command }],
            ..Batch::default()
        };
        let callout =
            services.bridge_callout(CalloutId::Publish(call), batch.encode_to_vec(), TIMEOUT);
        services.mail.callouts.push(callout);
    }

    pub fn arrived(&mut self) {
        let last = self.on_its_way.take().and_then(|publish| publish.piece);
        self.is_over |= last.is_some_and(|piece| piece.end() != StreamEnd::NotYet);
    }

    pub fn failed(&mut self, call: CallId, services: &mut Services) {
        self.failures += 1;
        match self.failures < MOST_TRIES && !self.is_over {
            true => self.send(call, services),
            false => self.give_up(),
        }
    }
}

/// What the relay has replied to one message.
pub fn published_in(body: Bytes) -> Option<Published> {
    match Replies::decode(body).ok()?.replies.pop()?.result? {
        CommandResult::Published(published) => Some(published),
        _ => None,
    }
}
