//! The bridge's Prometheus metrics. Every label has a bounded set of values.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use ragweir_protocol::packed::Unreadable;
use ragweir_protocol::{EVERY_TENANT, StoreStatus, Usage};

/// Later tenants are counted together under `*`, which names no tenant.
const MOST_TENANTS: usize = 1000;

type Labelled<const N: usize> = Family<[(&'static str, &'static str); N], Counter>;
type ByTenant = Family<[(&'static str, String); 1], Counter>;

#[derive(Clone)]
pub struct Metrics(Arc<Instruments>);

pub struct Instruments {
    registries: Mutex<Registries>,
    batches: Counter,
    operations: Counter,
    unavailable: Counter,
    pub(crate) redis_latency: Histogram,
    pub(crate) redis_errors: Counter,
    pub(crate) entry_sizes: Histogram,
    stores: Labelled<1>,
    decode_errors: Labelled<1>,
    pub(crate) version_mismatches: Counter,
    pub(crate) lost_leases: Counter,
    purges: Labelled<2>,
    tokens_charged: ByTenant,
    tokens_saved: ByTenant,
    tenants: Mutex<HashSet<String>>,
    pub(crate) refused_batches: Labelled<1>,
    pub(crate) ledger_marks: Gauge,
    pub(crate) deferred_purges: Counter,
    pub(crate) redis_slow: Gauge,
    pub(crate) ready: Gauge,
}

pub struct Registries {
    pub public: Registry,
    /// For metrics whose labels name tenants, which only the admin token may read.
    pub private: Registry,
}

/// Registers a metric, and returns the handle that updates it.
pub fn add_with<M: Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

/// The same for a metric that needs no settings.
pub fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    add_with(registry, name, help, M::default())
}

impl Default for Metrics {
    fn default() -> Self {
        let [mut public, mut private] = ["ragweir_bridge"; 2].map(Registry::with_prefix);
        let r = &mut public;
        let latency = Histogram::new(exponential_buckets(0.000_125, 2.0, 13));
        let sizes = Histogram::new(exponential_buckets(256.0, 4.0, 9));
        let metrics = Self(Arc::new(Instruments {
            batches: add(r, "batches", "Batches from workers"),
            operations: add(r, "operations", "Operations in those batches"),
            unavailable: add(
                r,
                "unavailable",
                "Operations that Redis did not serve in time",
            ),
            redis_latency: add_with(r, "redis_seconds", "Latency of Redis commands", latency),
            redis_errors: add(r, "redis_errors", "Redis commands that failed"),
            entry_sizes: add_with(r, "entry_bytes", "Sizes of stored entries", sizes),
            stores: add(
                r,
                "stores",
                "Fills whose whole answer was offered for storing",
            ),
            decode_errors: add(r, "decode_errors", "Unreadable entries, served as misses"),
            version_mismatches: add(
                r,
                "version_mismatches",
                "Answers and entries with a purged version",
            ),
            lost_leases: add(r, "lost_leases", "Fills that outlived their lease"),
            purges: add(r, "purges", "Purges asked of this bridge"),
            tokens_charged: add(
                &mut private,
                "llm_tokens_charged",
                "LLM tokens that backends used",
            ),
            tokens_saved: add(
                &mut private,
                "llm_tokens_saved",
                "LLM tokens that the cache saved",
            ),
            tenants: Mutex::default(),
            refused_batches: add(r, "refused_batches", "Batches turned away"),
            ledger_marks: add(r, "ledger_marks", "Purge marks held in memory"),
            deferred_purges: add(r, "deferred_purges", "Large purges told to come again"),
            redis_slow: add(r, "redis_slow", "1 while round trips to Redis stay slow"),
            ready: add(
                r,
                "ready",
                "1 while Redis answers and the purge log is read",
            ),
            registries: Mutex::new(Registries { public, private }),
        }));
        // Rates and alerts miss the first step of a series that begins at 1.
        for why in [
            Unreadable::Damaged,
            Unreadable::UnknownFormat,
            Unreadable::NoKey,
        ] {
            metrics.decode_errors(why);
        }
        for (soft, in_force) in [(false, false), (false, true), (true, false), (true, true)] {
            metrics.purges(soft, in_force);
        }
        metrics
    }
}

impl Deref for Metrics {
    type Target = Instruments;

    fn deref(&self) -> &Instruments {
        &self.0
    }
}

impl Instruments {
    /// Lets an optional part add metrics of its own.
    pub fn register<T>(&self, add: impl FnOnce(&mut Registries) -> T) -> T {
        add(&mut self.registries.lock())
    }

    pub(crate) fn render(&self, may_name_tenants: bool) -> Result<String, std::fmt::Error> {
        let (registries, mut text) = (self.registries.lock(), String::new());
        encode_registry(&mut text, &registries.public)?;
        if may_name_tenants {
            encode_registry(&mut text, &registries.private)?;
        }
        encode_eof(&mut text)?;
        Ok(text)
    }

    pub(crate) fn batch(&self, asked: usize, answered: usize) {
        self.batches.inc();
        self.operations.inc_by(asked as u64);
        self.unavailable.inc_by((asked - answered) as u64);
    }

    pub(crate) fn store(&self, status: StoreStatus) {
        let result = match status {
            StoreStatus::Stored => "stored",
            StoreStatus::Purged => "purged",
            StoreStatus::VersionMismatch => "version-mismatch",
            StoreStatus::NoRoom => "no-room",
            StoreStatus::Superseded => "superseded",
        };
        self.stores.get_or_create(&[("result", result)]).inc();
    }

    pub fn unreadable(&self, why: Unreadable) {
        self.decode_errors(why).inc();
    }

    fn decode_errors(&self, why: Unreadable) -> Counter {
        let reason = match why {
            Unreadable::Damaged => "damaged",
            Unreadable::NoKey => "no-key",
            Unreadable::UnknownFormat => "unknown-format",
        };
        self.decode_errors
            .get_or_create_owned(&[("reason", reason)])
    }

    pub(crate) fn purge(&self, soft: bool, in_force: bool) {
        self.purges(soft, in_force).inc();
    }

    fn purges(&self, soft: bool, in_force: bool) -> Counter {
        let kind = if soft { "soft" } else { "hard" };
        let result = if in_force { "in-force" } else { "failed" };
        let labels = [("kind", kind), ("result", result)];
        self.purges.get_or_create_owned(&labels)
    }

    pub(crate) fn usage(&self, usage: &[Usage]) {
        for usage in usage {
            let labels = [("tenant", self.tenant_label(&usage.tenant))];
            let charged = self.tokens_charged.get_or_create_owned(&labels);
            charged.inc_by(usage.charged);
            self.tokens_saved.get_or_create(&labels).inc_by(usage.saved);
        }
    }

    pub fn tenant_label(&self, tenant: &str) -> String {
        let mut tenants = self.tenants.lock();
        if !tenants.contains(tenant) {
            if tenants.len() >= MOST_TENANTS {
                return EVERY_TENANT.to_owned();
            }
            tenants.insert(tenant.to_owned());
        }
        tenant.to_owned()
    }
}
