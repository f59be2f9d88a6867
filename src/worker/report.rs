//! All that a worker tells the operator: counters, log lines, each request's record, and tokens by tenant.

use std::fmt::Display;
use std::rc::Rc;
use std::time::Duration;

use ragweir_protocol::{HotKey, Report, StoreStatus, Usage};

use super::effect::RequestId;
use crate::advice::Advisor;
use crate::answer::Obstacle;
use crate::collections::{Map, Seed};
use crate::metrics::{BackendMetric, Counter, Counters, Metric};
use crate::outcome::{Event, Outcome, Overload, Unstored};
use crate::policy::{Policy, Route};
use crate::telemetry::{Journal, Tokens};
use crate::time::Time;

/// With this many, the report to the bridge leaves early.
const MOST_TENANTS: usize = 4096;

const REPEAT_WARNINGS_AFTER: Duration = Duration::from_secs(10);

/// A route's index, a reason, and whether it lies in the `request` or in the `answer`.
pub type Reason = (usize, &'static str, &'static str);

pub struct Reporter {
    worker: u64,
    counters: Counters,
    advisor: Advisor,
    warnings: Vec<String>,
    /// When each kind of warning that could flood the log may next be given.
    next_warnings: Map<String, Time>,
    /// Why requests and answers were not cached, by route, since the last round.
    reasons: Map<Reason, u64>,
    pub journal: Journal,
    /// Since the last report to the bridge.
    by_tenant: Map<Rc<str>, Tokens>,
}

impl Reporter {
    pub fn new(policy: &Policy, worker: u64, seed: Seed) -> Self {
        Self {
            worker,
            counters: Counters::new(seed),
            advisor: Advisor::new(policy.routes.len(), seed),
            warnings: Vec::new(),
            next_warnings: seed.map(),
            reasons: seed.map(),
            journal: Journal(policy.reports_requests().then(|| seed.map())),
            by_tenant: seed.map(),
        }
    }

    pub fn arrived(&mut self, request: RequestId, tenant: &Rc<str>, user: Option<&Rc<str>>) {
        if let Some(record) = self.journal.of(request) {
            (record.tenant, record.user) = (Some(tenant.clone()), user.cloned());
        }
    }

    pub fn outcome(&mut self, request: RequestId, route: &Route, outcome: Outcome, now: Time) {
        self.counters.add(route, Metric::Outcome(outcome), 1);
        if let Some(record) = self.journal.of(request) {
            record.outcome = Some(outcome);
        }
        match outcome {
            Outcome::Hit(_) => self.advisor.hit(route),
            Outcome::Bypass(why) => {
                *self
                    .reasons
                    .entry((route.index, why.into(), "request"))
                    .or_default() += 1;
                self.warnings.extend(self.advisor.bypassed(route, why, now));
            }
            _ => {}
        }
    }

    pub fn split_by_credentials(&mut self, route: &Route, now: Time) {
        self.warnings
            .extend(self.advisor.split_by_credentials(route, now));
    }

    pub fn key_refused(&mut self, variable: &str, now: Time) {
        self.warn_seldom(variable, now, format_args!("the backend refuses the key in the variable {variable}: give it a valid key, and restart"));
    }

    pub fn unrecorded(&mut self, tenant: &str, now: Time) {
        let line = format_args!(
            "too many objects of tenant {tenant:?} wait for Redis, so it cannot use some"
        );
        self.warn_seldom("unrecorded objects", now, line);
    }

    pub fn event(&mut self, route: &Route, event: Event) {
        self.counters.add(route, Metric::Event(event), 1);
    }

    /// `index` is the limit's among the route's.
    pub fn over_limit(&mut self, route: &Route, index: usize) {
        self.counters.add(route, Metric::Refusal(index), 1);
    }

    pub fn queue(&mut self, route: &Route, metric: Metric, amount: i64) {
        self.counters.step(route, metric, amount);
    }

    pub fn backend(&mut self, index: usize, metric: BackendMetric, amount: i64) {
        self.counters
            .step_for(index, Metric::Backend(metric), amount);
    }

    pub fn no_hop(&mut self, now: Time) {
        self.warn_seldom("no hop", now, "Envoy's routes do not lead to the policy's `backends`, so no call fails over: copy them from `ragweir envoy --parts`");
    }

    pub fn overloaded(&mut self, tenant: &str, overload: Overload, now: Time) {
        let what = match overload {
            Overload::Waiters => "requests that wait for another's answer or for a slot",
            Overload::Bodies => "bytes of request bodies or vectors held",
            Overload::UnreadReplies => "bytes of replies that its clients may not have read",
            Overload::Commands => "requests that wait for the bridge",
        };
        let line =
            format_args!("tenant {tenant:?} is refused as overloaded: it has too many {what}");
        self.warn_seldom("an overload", now, line);
    }

    pub fn no_tap(&mut self, now: Time) {
        self.warn_seldom("no tap", now, "Envoy lacks the cluster ragweir_live, its listener or its tap, so streams are not live: copy them from `ragweir envoy --parts`");
    }

    pub fn uncharged(&mut self, budget: &str, now: Time) {
        let line = format_args!(
            "too many uses of the budget {budget} wait for Redis, so some go uncharged"
        );
        self.warn_seldom("uncharged uses", now, line);
    }

    /// `status` is the collector's, or Envoy's if that did not answer.
    pub fn spans_lost(&mut self, status: Option<u64>, now: Time) {
        let cause = status.map_or("does not keep up".to_owned(), |status| {
            format!("gives a {status}")
        });
        let line = format_args!(
            "spans are dropped, since the collector {cause}. It must take OTLP over HTTP, usually at port 4318"
        );
        self.warn_seldom("lost spans", now, line);
    }

    fn warn_seldom(&mut self, kind: &str, now: Time, line: impl Display) {
        if self.next_warnings.get(kind).is_none_or(|due| now >= *due) {
            (self.next_warnings).insert(kind.to_owned(), now + REPEAT_WARNINGS_AFTER);
            self.warn(line.to_string());
        }
    }

    pub fn take_reasons(&mut self) -> Vec<(Reason, u64)> {
        self.reasons.drain().collect()
    }

    /// `status` is `None` if the bridge did not answer.
    pub fn store_ended(&mut self, route: &Route, status: Option<StoreStatus>, now: Time) {
        let why = match status {
            Some(StoreStatus::Stored) => {
                self.event(route, Event::Stored);
                return self.advisor.stored(route);
            }
            Some(StoreStatus::NoRoom) => Unstored::NoRoom,
            Some(StoreStatus::Purged) => Unstored::Purged,
            Some(StoreStatus::Superseded) => Unstored::Superseded,
            Some(StoreStatus::VersionMismatch) => Unstored::VersionMismatch,
            None => Unstored::Outage,
        };
        self.unstored(route, why, now);
    }

    pub fn unstored(&mut self, route: &Route, obstacle: impl Into<Obstacle>, now: Time) {
        let obstacle = obstacle.into();
        *self
            .reasons
            .entry((route.index, obstacle.why.into(), "answer"))
            .or_default() += 1;
        self.counters.add(route, Metric::Unstored(obstacle.why), 1);
        self.warnings
            .extend(self.advisor.unstored(route, &obstacle, now));
    }

    /// A refresh has no `request`.
    pub fn tokens(
        &mut self,
        request: Option<RequestId>,
        route: &Route,
        tenant: &Rc<str>,
        tokens: Tokens,
    ) {
        if tokens == Tokens::default() {
            return;
        }
        self.counters
            .add(route, Metric::Event(Event::TokensCharged), tokens.charged);
        self.counters
            .add(route, Metric::Event(Event::TokensSaved), tokens.saved);
        if let Some(record) = request.and_then(|request| self.journal.of(request)) {
            record.tokens.add(tokens);
        }
        if route.mode.rules().counts_for_tenant {
            self.by_tenant
                .entry(tenant.clone())
                .or_default()
                .add(tokens);
        }
    }

    pub fn warn(&mut self, line: String) {
        self.warnings.push(line);
    }

    pub fn has_warnings(&self) -> bool {
        !self.warnings.is_empty()
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    pub fn take_counts(&mut self) -> Vec<(Counter, i64)> {
        self.counters.take()
    }

    pub fn is_full(&self) -> bool {
        self.by_tenant.len() >= MOST_TENANTS
    }

    /// What the bridge's metrics and `ragweir hot` need, if there is any.
    pub fn take_report(&mut self, hot: Vec<HotKey>) -> Option<Report> {
        let usage = |(tenant, Tokens { charged, saved }): (Rc<str>, _)| Usage {
            tenant: tenant.to_string(),
            charged,
            saved,
        };
        let usage = Vec::from_iter(self.by_tenant.drain().map(usage));
        let worker = self.worker;
        (!(usage.is_empty() && hot.is_empty())).then_some(Report { worker, usage, hot })
    }
}
