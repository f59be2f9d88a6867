//! The worker's own HTTP calls: sending them, and handing each reply to whoever asked.

use bytes::Bytes;
use ragweir_protocol::{Command, CommandResult, StoreStatus};

use super::Worker;
use super::effect::{Callout, CalloutId};
use super::event::{
    Addressee, AdmissionEvent, CallEvent, FlightEvent, LiveEvent, Message, Reach, RequestEvent,
};
use super::link::Completion;
use super::live::published_in;
use super::response::CommandId;
use super::unwritten;
use crate::headers::Headers;
use crate::telemetry::Spans;
use crate::time::Time;

impl Worker {
    /// Whether [`Self::deliver_responses`] and [`Self::take_callouts`] should be called soon.
    pub fn has_work(&self) -> bool {
        let services = &self.services;
        services.link.has_work()
            || self.guards.queues.has_news()
            || !services.mail.callouts.is_empty()
            || !services.mail.ended_taps.is_empty()
            || services.report.has_warnings()
    }

    /// The later this is called, the more commands share a callout.
    pub fn take_callouts(&mut self) -> Vec<Callout> {
        let (services, mut callouts) = (&mut self.services, Vec::new());
        for (name, news) in self.guards.queues.take_news(services.now) {
            services.ask_for_worker(Command::Queue(Box::new(news)), Addressee::Queue(name));
        }
        while let Some(batch) = services
            .link
            .next_batch(services.cache.marks.position(), services.now)
        {
            callouts.push(services.bridge_callout(
                CalloutId::Bridge(batch.id),
                batch.body,
                batch.timeout,
            ));
        }
        callouts.append(&mut services.mail.callouts);
        callouts
    }

    /// `headers` is empty if the call could not be made, or was cut off.
    pub fn callout_answered(&mut self, now: Time, id: CalloutId, headers: &Headers, body: Bytes) {
        let (services, status) = (&mut self.services, headers.number(":status"));
        match id {
            CalloutId::Bridge(id) => {
                services
                    .link
                    .answered(now, id, status, body, &mut services.cache.marks);
                services.accounts.set_clock(services.link.clock());
            }
            CalloutId::Unwritten(asked) => {
                if let Some(bytes) = unwritten::bytes_in(&body).filter(|_| status == Some(200)) {
                    services
                        .capacity
                        .memory
                        .unread
                        .borrow_mut()
                        .hear_of_unwritten(bytes, asked);
                }
            }
            CalloutId::Spans => {
                services.spans.iter_mut().for_each(Spans::answered);
                if status.is_none_or(|status| status >= 300) {
                    services.report.spans_lost(status, now);
                }
            }
            CalloutId::Live(id) => self.tell_live_call(now, id, LiveEvent::Untapped),
            CalloutId::Publish(id) => {
                let reply = published_in(body).filter(|_| status == Some(200));
                self.tell_live_call(now, id, LiveEvent::Published(reply));
            }
            CalloutId::Refresh(id) => {
                let (Ok(headers) | Err(headers)) = self.screen_own(now, id, headers.clone());
                if let Some(mut watcher) = self.watcher_of_call(id, &headers, false) {
                    _ = watcher.feed(&body, true);
                    self.tell_call(
                        now,
                        id,
                        CallEvent::ResponseBegan {
                            watcher,
                            replaceable: false,
                        },
                    );
                }
            }
        }
    }

    /// Gives the machines what the bridge has said, or that it has failed.
    pub fn deliver_responses(&mut self, now: Time) {
        self.services.now = now;
        while let Some((addressee, command, completion)) = self.services.link.next_completion() {
            let message = self.deliver(addressee, command, completion, now);
            self.run(now, message);
            self.await_grants();
        }
    }

    /// Returns the message for a machine, if one awaits this command.
    fn deliver(
        &mut self,
        addressee: Addressee,
        command: CommandId,
        completion: Completion,
        now: Time,
    ) -> Option<Message> {
        let (guards, services) = (&mut self.guards, &mut self.services);
        let is_shed = matches!(completion, Completion::Shed);
        if let Addressee::Admission(id) = addressee {
            return Some(Message::Call(
                id,
                CallEvent::Admission(AdmissionEvent::Reply(command, completion)),
            ));
        }
        let response = completion.response();
        match addressee {
            Addressee::Request(id) if self.requests.get(&id)?.awaited.is(command) => {
                let event = if is_shed {
                    RequestEvent::Shed
                } else {
                    RequestEvent::Bridge(response)
                };
                return Some(Message::Request(id, event));
            }
            Addressee::Flight(id) if self.flights.get(&id)?.awaited.is(command) => {
                let event = if is_shed {
                    FlightEvent::Shed
                } else {
                    FlightEvent::Bridge(response)
                };
                return Some(Message::Flight(id, event));
            }
            Addressee::Peek(id) if self.flights.get(&id)?.awaited_peek.is(command) => {
                return Some(Message::Flight(id, FlightEvent::Peeked(response)));
            }
            // A flight asks for one stream at a time, and a call opens one at most.
            Addressee::Follow(id) => {
                return Some(Message::Flight(id, FlightEvent::Followed(response)));
            }
            Addressee::OpenStream(id) => {
                return Some(Message::Call(
                    id,
                    CallEvent::Live(LiveEvent::Opened(response)),
                ));
            }
            Addressee::Request(_)
            | Addressee::Flight(_)
            | Addressee::Peek(_)
            | Addressee::Admission(_) => {}
            Addressee::Account(owner) => {
                if let Some(CommandResult::Ownership(ownership)) = &response.result {
                    guards.note_room(&owner, ownership);
                }
                services
                    .accounts
                    .answered(&owner, response.result.is_some());
            }
            Addressee::Queue(name) => guards.queues.answered(&name, response, now),
            Addressee::Grants => guards.queues.hear_of_grants(response, now),
            Addressee::Items(page) => {
                let status = match response.result {
                    Some(CommandResult::Stored(stored)) => Some(stored.status()),
                    _ => is_shed.then_some(StoreStatus::NoRoom),
                };
                services.report.store_ended(&page.route, status, now);
            }
            Addressee::Announcer => {
                // So an idle worker becomes ready, and hears of budgets that are spent.
                let needs_news =
                    !guards.settings.were_ever_known() || services.policy.has_budgets();
                if needs_news && response.result.is_some() {
                    guards.refresh_settings(services);
                }
                self.announcer.answered(response.result, now);
            }
            Addressee::Settings => {
                if let Some(CommandResult::Settings(news)) = &response.result {
                    guards.balances.hear_of(&news.nearly_spent, now);
                }
                // Being shed is no sign of an outage.
                let reach = if is_shed {
                    Reach::Bridge
                } else {
                    Reach::after(&response)
                };
                for id in guards.settings.learn(response) {
                    self.run(now, Some(Message::Request(id, RequestEvent::Learnt(reach))));
                }
            }
            Addressee::Keys(since) => {
                let news = match response.result {
                    Some(CommandResult::Keys(news)) => Some(news),
                    _ => None,
                };
                // A failure waits for the next tick. In an outage it comes at once, and would come for ever.
                let has_more = news.as_ref().is_some_and(|news| news.has_more);
                let keys = services.issued_keys.as_ref()?;
                keys.borrow_mut().learn(since, news, response.sent);
                if has_more {
                    self.refresh_keys();
                }
            }
            Addressee::Gap(gap) => {
                services
                    .cache
                    .conversations
                    .marker_answered(gap, response.result.is_some(), now)
            }
        }
        None
    }

    pub(super) fn await_grants(&mut self) {
        if let Some(worker) = self.guards.queues.take_await(self.services.now) {
            self.services
                .ask_for_worker(Command::AwaitGrants(worker), Addressee::Grants);
        }
    }

    /// Sends the settlements of backend calls, or `all` that there are.
    pub(super) fn settle_accounts(&mut self, all: bool) {
        let services = &mut self.services;
        if services.link.is_down() {
            return;
        }
        for (owner, settlement) in services.accounts.take_due(all, services.now) {
            services.link.ask(
                Command::Settlement(settlement),
                &owner,
                Addressee::Account(owner.clone()),
            );
        }
    }
}
