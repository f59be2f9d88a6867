//! Sends a flight's waiters to the relay, while its fill has a live stream that they may see.

use bytes::Bytes;
use ragweir_protocol::{Answer, Command, CommandResult, Digest, Lifetimes, Stream};

use crate::outcome::Event;
use crate::worker::cache::{CachedAnswer, Vouch};
use crate::worker::event::{Addressee, FlightId};
use crate::worker::info::RequestInfo;
use crate::worker::response::Response;
use crate::worker::services::Services;

#[derive(Default)]
pub struct Following {
    is_asking: bool,
    /// Asking again would gain these waiters nothing.
    is_in_vain: bool,
    /// What they save is known only once the answer is whole.
    followers: usize,
}

impl Following {
    pub fn has_followers(&self) -> bool {
        self.followers > 0
    }

    /// There is a new waiter, or news of the fill.
    pub fn try_again(&mut self) {
        self.is_in_vain = false;
    }

    pub fn fill_failed(&mut self) {
        self.followers = 0;
    }

    /// Each reply brings marks too, which vouch for those who had joined by then.
    pub fn ask(
        &mut self,
        flight: FlightId,
        key: &Digest,
        info: &RequestInfo,
        services: &mut Services,
    ) {
        if info.follows_streams()
            && !self.is_in_vain
            && !std::mem::replace(&mut self.is_asking, true)
        {
            services.link.ask(
                Command::Follow(Bytes::copy_from_slice(key)),
                &info.tenant,
                Addressee::Follow(flight),
            );
        }
    }

    /// The head of the stream, which must be vouched for like any answer, and the token for the rest.
    pub fn answered(
        &mut self,
        response: Response,
        key: Digest,
        info: &RequestInfo,
        services: &Services,
    ) -> Option<(CachedAnswer, String)> {
        self.is_asking = false;
        let Some(CommandResult::Stream(Stream { token, head })) = response.result else {
            self.is_in_vain = true;
            return None;
        };
        let (head, cache) = head.zip(info.cache())?;
        let (answer, vouch) = (
            Answer {
                headers: head.headers,
                ..Answer::default()
            },
            Vouch::of_stream(head.born),
        );
        let stream = CachedAnswer::new(
            Some(key),
            answer,
            services.now,
            Lifetimes::default(),
            cache,
            vouch,
        );
        self.is_in_vain = !services.cache.marks.leave_alone(&stream, &info.tenant);
        Some((stream, token))
    }

    pub fn add_followers(&mut self, count: usize, info: &RequestInfo, services: &mut Services) {
        self.followers += count;
        (0..count).for_each(|_| services.report.event(&info.route, Event::Follow));
    }

    pub fn count_savings(&mut self, answer: &Answer, info: &RequestInfo, services: &mut Services) {
        let Some(consumption) = &answer.consumption else {
            return;
        };
        for _ in 0..std::mem::take(&mut self.followers) {
            services.count_savings(None, info, consumption);
        }
    }
}
