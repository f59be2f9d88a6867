//! One filter, as its root context and its streams reach it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use proxy_wasm::hostcalls;
use ragweir_protocol::{Hasher, SECRET_VARIABLE};

use super::memory::{self, SharedData};
use super::{siblings, wasi};
use crate::host::{Filter, StreamId};
use crate::policy::Policy;
use crate::policy::gateway::GATEWAY_VARIABLE;
use crate::request::NAME_ROUTES_VARIABLE;
use crate::telemetry::COLLECTOR_VARIABLES;
use crate::worker::{FleetClock, HashSecret, ITINERARY_PROPERTY, Setup};

pub struct Shared {
    filter: RefCell<Filter>,
    /// Enqueuing to it wakes the root at the end of this turn of the event loop.
    queue: u32,
    woken: Cell<bool>,
    /// Shared data that counts the workers which serve this policy.
    census: String,
    counted: Cell<bool>,
    pub names_routes: bool,
    pub has_live_streams: bool,
    pub reports_requests: bool,
    names_backends: bool,
}

impl Shared {
    pub fn start(configuration: Vec<u8>) -> Result<Self, String> {
        let census = format!(
            "ragweir.workers.{}",
            hex::encode(Hasher::new("census").field(&configuration).finish_short())
        );
        let text = String::from_utf8(configuration)
            .ok()
            .filter(|text| !text.contains(|c| ('\u{1}'..'\t').contains(&c)));
        let text = text.ok_or(
            "the configuration is not text: give the policy as a google.protobuf.StringValue",
        )?;
        let gateway = wasi::variable(GATEWAY_VARIABLE)
            .map(|json| serde_json::from_str(&json))
            .transpose();
        let gateway = gateway.map_err(|why| {
            format!("{GATEWAY_VARIABLE} is not as `ragweir envoy` prints it: {why}")
        })?;
        let policy = Policy::parse_for(&text, &gateway.unwrap_or_default())
            .map_err(|error| error.to_string())?;
        let random = wasi::random().zip(wasi::random());
        let (seed, secret) = random.ok_or("the host gives no random numbers")?;
        let (seed, secret) = (u64::from_le_bytes(seed), HashSecret(secret));
        // A queue wakes only the last context that registered its name.
        let queue = hostcalls::register_shared_queue(&format!("ragweir.{seed:x}"));
        let has_live_streams = policy.has_live_streams();
        let (names_backends, reports_requests) =
            (policy.names_backends(), policy.reports_requests());
        let bridge_secret = wasi::variable(SECRET_VARIABLE);
        let filter = Filter::new(
            policy,
            Setup {
                random_seed: seed,
                hash_secret: secret,
                bridge_secret: bridge_secret.as_deref(),
                collector_variables: COLLECTOR_VARIABLES.map(wasi::variable),
                memory: siblings::memory(),
                gateway_memory: Rc::new(SharedData),
                own_clock: FleetClock::new(wasi::date(), wasi::now()),
            },
        );
        Ok(Self {
            filter: RefCell::new(filter),
            queue: queue.map_err(|_| "the host gives no queue")?,
            woken: Cell::new(false),
            census,
            counted: Cell::new(false),
            has_live_streams,
            reports_requests,
            names_backends,
            names_routes: names_backends || wasi::variable(NAME_ROUTES_VARIABLE).is_some(),
        })
    }

    /// `None` if Envoy called back from within another callback, which it does not do.
    pub fn with<T>(&self, act: impl FnOnce(&mut Filter) -> T) -> Option<T> {
        let mut filter = self.filter.try_borrow_mut().ok()?;
        let result = act(&mut filter);
        let has_work = filter.has_work();
        drop(filter);
        if has_work && !self.woken.replace(true) {
            _ = hostcalls::enqueue_shared_queue(self.queue, Some(b"!"));
        }
        Some(result)
    }

    /// For what gives the root nothing to do.
    pub fn quietly<T>(&self, act: impl FnOnce(&mut Filter) -> T) -> Option<T> {
        Some(act(&mut *self.filter.try_borrow_mut().ok()?))
    }

    /// For the stream that is the effective context, just before it goes on.
    pub fn name_backends(&self, id: StreamId) {
        if self.names_backends
            && let Some(names) = self.quietly(|filter| filter.itinerary(id)).flatten()
        {
            _ = hostcalls::set_property(vec![ITINERARY_PROPERTY], Some(names.as_bytes()));
        }
    }

    pub fn note_woken(&self) {
        self.woken.set(false);
    }

    /// A worker counts from its first stream, since the main thread has a root context too.
    pub fn join_census(&self) {
        if !self.counted.replace(true) {
            self.take_census(1);
        }
    }

    pub fn is_counted(&self) -> bool {
        self.counted.get()
    }

    /// Changes the count of workers, and tells the worker what it is now.
    pub fn take_census(&self, change: i32) {
        let mut count = 0;
        memory::update(&self.census, |bytes| {
            count = bytes
                .try_into()
                .map_or(0, u32::from_le_bytes)
                .saturating_add_signed(change);
            (change != 0).then(|| count.to_le_bytes().into())
        });
        self.with(|filter| filter.worker.set_siblings(count));
    }
}
