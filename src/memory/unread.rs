//! The large replies that Envoy may still hold, because their clients have not read them.
//!
//! Envoy does not tell a filter when it has written a reply. So one counts until something shows that it is
//! gone: its connection brings another request, Envoy's statistics show next to nothing unwritten, or a slow
//! client would have read it by now. Envoy drops the clients that are slower still once its memory fills.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::time::Time;

/// The kernel takes most of a smaller one at once.
pub const LARGE_REPLY: usize = 1 << 20;
/// A tenant is given no further one once it has as much as is left of this.
const SHARED_BYTES: usize = 256 << 20;
/// Until there is this much, a tenant that has none is given one all the same.
const MOST_BYTES: usize = 384 << 20;
const NEXT_TO_NOTHING: usize = 32 << 20;
const SLOW_BYTES_A_SECOND: usize = 1_000_000;
const LEAST_TIME: Duration = Duration::from_secs(4);
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct UnreadReplies {
    /// By their streams.
    replies: BTreeMap<u32, Reply>,
    next_question: Time,
}

struct Reply {
    tenant: Rc<str>,
    route: usize,
    bytes: usize,
    /// When its stream ended, and the id of its connection if that carries one request at a time.
    ended: Option<(Time, Option<u64>)>,
}

impl UnreadReplies {
    pub fn is_empty(&self) -> bool {
        self.replies.is_empty()
    }

    pub fn has(&self, stream: u32) -> bool {
        self.replies.contains_key(&stream)
    }

    pub fn has_room_for(&self, tenant: &str) -> bool {
        let own = self.bytes_where(|reply| *reply.tenant == *tenant);
        let all = self.bytes_where(|_| true);
        own + all < SHARED_BYTES || (own == 0 && all < MOST_BYTES)
    }

    /// Whether another call on this route is likely to bring a reply that there is no room for.
    pub fn are_backed_up(&self, tenant: &str, route: usize) -> bool {
        self.replies.values().any(|reply| reply.route == route) && !self.has_room_for(tenant)
    }

    fn bytes_where(&self, counts: impl Fn(&Reply) -> bool) -> usize {
        let counted = self.replies.values().filter(|reply| counts(reply));
        counted
            .map(|reply| reply.bytes)
            .fold(0, usize::saturating_add)
            .min(usize::MAX / 2)
    }

    /// Envoy has been given so much of this stream's reply.
    pub fn count(&mut self, stream: u32, tenant: &Rc<str>, route: usize, bytes: usize) {
        if bytes > LARGE_REPLY {
            self.replies.insert(
                stream,
                Reply {
                    tenant: tenant.clone(),
                    route,
                    bytes,
                    ended: None,
                },
            );
        }
    }

    pub fn stream_ended(
        &mut self,
        stream: u32,
        connection: impl FnOnce() -> Option<u64>,
        now: Time,
    ) {
        if let Some(reply) = self.replies.get_mut(&stream) {
            reply.ended.get_or_insert_with(|| (now, connection()));
        }
    }

    /// Envoy closes a connection that asks on and on without reading.
    pub fn connection_asks_again(&mut self, connection: u64) {
        self.replies
            .retain(|_, reply| reply.ended.is_none_or(|(_, own)| own != Some(connection)));
    }

    /// Says whether to ask Envoy how much it has yet to write.
    pub fn tick(&mut self, now: Time) -> bool {
        self.replies.retain(|_, reply| {
            let time_to_read =
                LEAST_TIME + Duration::from_secs((reply.bytes / SLOW_BYTES_A_SECOND) as u64);
            reply.ended.is_none_or(|(at, _)| now < at + time_to_read)
        });
        let is_due = now >= self.next_question
            && self.bytes_where(|reply| reply.ended.is_some()) > NEXT_TO_NOTHING;
        if is_due {
            self.next_question = now + BETWEEN_QUESTIONS;
        }
        is_due
    }

    /// Some time after it was `asked`, all of Envoy had so many bytes left to write.
    pub fn hear_of_unwritten(&mut self, bytes: u64, asked: Time) {
        if bytes < NEXT_TO_NOTHING as u64 {
            self.replies
                .retain(|_, reply| reply.ended.is_none_or(|(at, _)| at >= asked));
        }
    }
}
