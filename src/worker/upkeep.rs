//! What a worker does by the clock: on each tick, and in a round once a second.

use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::Command;

use super::Worker;
use super::effect::TICK;
use super::event::{Addressee, AdmissionEvent, CallEvent, FlightEvent};
use super::guards::Facilities;
use super::services::Services;
use super::unwritten;
use crate::time::Time;

const ROUND: Duration = Duration::from_secs(1);

impl Worker {
    pub fn tick(&mut self, now: Time) {
        let (guards, services) = (&mut self.guards, &mut self.services);
        services.now = now;
        if services.capacity.memory.unread.borrow_mut().tick(now) {
            services.mail.callouts.push(unwritten::question(now));
        }
        services.cache.hot.drop_cooled(now);
        services
            .balancer
            .tick(&*services.gateway_memory, &mut services.report, now);
        if let Some(line) = services.link.tick(now) {
            services.report.warn(line);
        }
        for (&id, _) in self
            .flights
            .iter()
            .filter(|(_, flight)| flight.is_overdue(now))
        {
            services.mail.tell_flight(id, FlightEvent::WaitTimedOut);
        }
        while let Some(call) = guards.next_unpaused(now) {
            services
                .mail
                .tell_call(call, CallEvent::Admission(AdmissionEvent::PauseEnded));
        }
        if guards.settings.is_stopping() {
            self.calls
                .keys()
                .for_each(|&call| services.mail.tell_call(call, CallEvent::Stop));
        }
        let is_down = services.link.is_down();
        guards.queues.tick(now, is_down);
        self.await_grants();
        if std::mem::replace(&mut self.was_down, is_down) && !is_down {
            self.settle_accounts(true);
        }
        if !is_down {
            if let Some(announce) = self.announcer.take_due(&self.services.policy, now) {
                self.services
                    .ask_for_worker(Command::Announce(announce), Addressee::Announcer);
            }
            self.refresh_keys();
            self.refresh_hot_keys();
            self.close_gaps();
        }
        self.run(now, None);
        if now >= self.next_round {
            self.next_round = now + ROUND;
            self.services.capacity.begin_round();
            self.renew();
            self.report_and_settle();
        }
    }

    /// Starts nothing new, and sends what it has. For a worker whose policy has been replaced.
    pub fn retire(&mut self) {
        self.services.cache.hot.clear();
        self.services.balancer.retire();
        self.announcer.retire();
        self.has_retired = true;
        self.report_and_settle();
    }

    fn refresh_hot_keys(&mut self) {
        let Services {
            cache, mail, now, ..
        } = &mut self.services;
        for (key, info, lead) in cache
            .hot
            .take_due(*now, |key| mail.joinable_flight(key).is_some())
        {
            // The bridge's idea of the answer's age may be a tick behind.
            mail.open_flight(key, info, FlightEvent::RefreshDue(lead + TICK));
        }
    }

    fn close_gaps(&mut self) {
        let Services {
            cache,
            link,
            policy,
            ..
        } = &mut self.services;
        while let Some((gap, marker)) = cache.conversations.next_marker(policy) {
            link.ask(Command::Recall(marker), &Rc::default(), Addressee::Gap(gap));
        }
    }

    /// Keeps leases, slots and holds from lapsing.
    fn renew(&mut self) {
        let (guards, services) = (&mut self.guards, &mut self.services);
        for renewal in self
            .flights
            .values()
            .filter_map(|flight| flight.lease_renewal())
        {
            services.link.tell(Command::Renew(renewal));
        }
        self.calls
            .values_mut()
            .for_each(|call| call.renew(&mut Facilities { guards, services }));
        guards.balances.renew(services.now);
        // A tenant may be suspended while its call waits, and the gateway may be stopped.
        if !self.calls.is_empty() {
            guards.refresh_settings(services);
        }
    }

    fn report_and_settle(&mut self) {
        self.services.send_spans();
        self.report();
        let Services {
            accounts,
            report,
            now,
            ..
        } = &mut self.services;
        accounts.note_reasons(report.take_reasons(), *now);
        self.unbooked = accounts.unbooked();
        self.settle_accounts(true);
    }

    pub(super) fn report(&mut self) {
        let Services {
            report,
            cache,
            link,
            now,
            balancer,
            policy,
            ..
        } = &mut self.services;
        if !link.is_down()
            && let Some(news) = balancer.take_news(policy, *now)
        {
            link.tell(Command::BackendNews(news));
        }
        if let Some(report) = report.take_report(cache.hot.hottest(*now)) {
            link.tell(Command::Report(report));
        }
    }
}
