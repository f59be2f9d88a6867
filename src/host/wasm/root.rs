//! The root context: one filter's ticks, its callouts and its metrics.

use std::rc::Rc;

use bytes::Bytes;
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType, MapType, MetricType};

use super::current::{Current, buffer, divert, edit_body, replace_body};
use super::pairs::{headers, send};
use super::shared::Shared;
use super::stream::Stream;
use super::tap::Tap;
use super::{siblings, wasi};
use crate::collections::{Map, Seed};
use crate::headers::Headers;
use crate::host::{Effect, Filter, TAP_CONFIGURATION};
use crate::metrics::{Counter, GAUGES, Kind};
use crate::time::Time;
use crate::worker::{Callout, CalloutId, TICK, Worker};

/// Shared data: when a worker of this Envoy last had a conversation's question unrecorded.
const GAPS: &str = "ragweir.gaps";

pub struct Root {
    shared: Option<Rc<Shared>>,
    callouts: Map<u32, CalloutId>,
    metrics: Map<Counter, u32>,
    /// Each with the part that this worker has added to it.
    gauges: [(Option<u32>, i64); GAUGES.len()],
    retiring: bool,
    is_tap: bool,
}

impl Default for Root {
    fn default() -> Self {
        Self {
            shared: None,
            callouts: Seed(0).map(),
            metrics: Seed(0).map(),
            gauges: Default::default(),
            retiring: false,
            is_tap: false,
        }
    }
}

impl Root {
    /// Lets the worker act on an event, then carries out what it asks for.
    fn run(&mut self, event: impl FnOnce(&mut Filter)) {
        let Some(shared) = self.shared.clone() else {
            return;
        };
        let effects = shared.with(|filter| {
            if filter.worker.keeps_conversations() {
                hear_of_gaps(&mut filter.worker);
            }
            event(filter);
            let now = wasi::now();
            let effects = filter.drain(now);
            // Before any such question is let through to the backend.
            if filter.worker.has_gaps() {
                _ = hostcalls::set_shared_data(GAPS, Some(&now.micros().to_le_bytes()), None);
            }
            effects
        });
        let resume = |id| {
            shared.name_backends(id);
            _ = hostcalls::resume_http_request();
        };
        for effect in effects.unwrap_or_default() {
            match effect {
                Effect::Call(callout) => self.dispatch(&shared, &callout),
                Effect::Warn(line) => log::warn!("{line}"),
                Effect::Resume(id) if enter(id) => resume(id),
                Effect::ResumeWith(id, body) if enter(id) => {
                    replace_body(&body);
                    resume(id);
                }
                Effect::ResumeEdited {
                    id,
                    edit,
                    sets_length,
                } if enter(id) => {
                    edit_body(&edit, sets_length);
                    resume(id);
                }
                Effect::Divert {
                    id,
                    token,
                    has_body,
                } if enter(id) => {
                    divert(&token, has_body);
                    _ = hostcalls::resume_http_request();
                }
                Effect::Reset(id) if enter(id) => _ = hostcalls::reset_http_request(),
                Effect::Reply(id, reply) if enter(id) => send(&reply),
                Effect::Revisit(id) if enter(id) => {
                    _ = shared.with(|filter| filter.body_overdue(id, &Current))
                }
                _ => {}
            }
        }
    }

    fn dispatch(&mut self, shared: &Shared, callout: &Callout) {
        let body = Some(&*callout.body).filter(|body| !body.is_empty());
        match hostcalls::dispatch_http_call(
            &callout.cluster,
            as_text(&callout.headers),
            body,
            Vec::new(),
            callout.timeout,
        ) {
            Ok(token) => _ = self.callouts.insert(token, callout.id),
            // Such a call never calls back.
            Err(_) => {
                shared.with(|filter| {
                    filter.callout_answered(
                        wasi::now(),
                        callout.id,
                        &Headers::default(),
                        Bytes::new(),
                    )
                });
            }
        }
    }

    fn publish_metrics(&mut self, shared: &Shared) {
        shared.with(|filter| {
            for (counter, step) in filter.worker.take_counts() {
                let kind = match counter.kind() {
                    Kind::Counter => MetricType::Counter,
                    Kind::Gauge => MetricType::Gauge,
                    Kind::Histogram => MetricType::Histogram,
                };
                let define =
                    || hostcalls::define_metric(kind, &counter.name(filter.worker.policy())?).ok();
                if let Some(metric) = self.metrics.get(&counter).copied().or_else(define) {
                    self.metrics.insert(counter, metric);
                    _ = match counter.kind() {
                        Kind::Histogram => hostcalls::record_metric(metric, step.unsigned_abs()),
                        // Envoy takes a step of 0 for an error.
                        _ if step == 0 => Ok(()),
                        Kind::Counter | Kind::Gauge => hostcalls::increment_metric(metric, step),
                    };
                }
            }
            let mut gauges = filter.worker.gauges();
            gauges.in_outage &= !self.retiring;
            for ((gauge, added), value) in self.gauges.iter_mut().zip(gauges.values()) {
                if let Some(gauge) = gauge.filter(|_| value != *added) {
                    _ = hostcalls::increment_metric(gauge, value - std::mem::replace(added, value));
                }
            }
        });
    }
}

fn hear_of_gaps(worker: &mut Worker) {
    let (bytes, _) = hostcalls::get_shared_data(GAPS).unwrap_or_default();
    if let Some(micros) = bytes.and_then(|bytes| bytes.try_into().ok()) {
        worker.hear_of_gaps(Time::from_micros(i64::from_le_bytes(micros)));
    }
}

fn as_text(headers: &Headers) -> Vec<(&str, &str)> {
    let text = |(name, value)| Some((str::from_utf8(name).ok()?, str::from_utf8(value).ok()?));
    headers.iter().filter_map(text).collect()
}

fn enter(stream: u32) -> bool {
    hostcalls::set_effective_context(stream).is_ok()
}

impl RootContext for Root {
    fn on_configure(&mut self, size: usize) -> bool {
        let configuration = buffer(BufferType::PluginConfiguration, size);
        self.is_tap = configuration.trim_ascii() == TAP_CONFIGURATION.as_bytes();
        if self.is_tap {
            return true;
        }
        match Shared::start(configuration) {
            Ok(shared) => {
                siblings::join(self.shared.insert(Rc::new(shared)));
                self.gauges =
                    GAUGES.map(|name| (hostcalls::define_metric(MetricType::Gauge, name).ok(), 0));
                self.run(|_| {});
                hostcalls::set_tick_period(TICK).is_ok()
            }
            Err(why) => {
                log::error!("the policy is refused: {why}");
                false
            }
        }
    }

    fn on_tick(&mut self) {
        let Some(shared) = self.shared.clone() else {
            return;
        };
        self.publish_metrics(&shared);
        if shared.is_counted() {
            siblings::publish_size();
        }
        if self.retiring && shared.with(|filter| filter.is_idle()) == Some(true) {
            self.shared = None;
            _ = hostcalls::set_tick_period(std::time::Duration::ZERO);
            _ = hostcalls::done();
            return;
        }
        if shared.is_counted() {
            shared.take_census(0);
        }
        self.run(|filter| filter.tick(wasi::now()));
        while let Some(id) = shared.with(Filter::next_waiting_body).flatten() {
            if enter(id) {
                shared.with(|filter| filter.read_waiting_body(wasi::now, id, &Current));
            }
        }
    }

    fn on_queue_ready(&mut self, queue: u32) {
        _ = hostcalls::dequeue_shared_queue(queue);
        if let Some(shared) = &self.shared {
            // Not in a tick, since Envoy would replace the timer that is running.
            if let Some(period) = shared.with(Filter::new_tick_period).flatten() {
                _ = hostcalls::set_tick_period(period);
            }
            shared.note_woken();
        }
        self.run(|_| {});
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        if self.is_tap {
            return Some(Box::new(Tap::new(id)));
        }
        let shared = self.shared.clone()?;
        shared.join_census();
        Some(Box::new(Stream::new(id, shared)))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, header_count: usize, size: usize, _: usize) {
        let Some(id) = self.callouts.remove(&token) else {
            return;
        };
        // Reading the headers of a call that has none is an error, on which the SDK panics.
        let headers = if header_count > 0 {
            headers(MapType::HttpCallResponseHeaders)
        } else {
            Headers::default()
        };
        let body = buffer(BufferType::HttpCallResponseBody, size);
        self.run(|filter| filter.callout_answered(wasi::now(), id, &headers, body.into()));
    }

    /// After a reload the old root stays until its last answers are stored and its tokens settled.
    fn on_done(&mut self) -> bool {
        let Some(shared) = self.shared.clone().filter(|shared| shared.is_counted()) else {
            return true;
        };
        if !std::mem::replace(&mut self.retiring, true) {
            shared.take_census(-1);
            shared.with(|filter| filter.worker.retire());
        }
        false
    }
}
