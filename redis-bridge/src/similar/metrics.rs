//! The `ragweir_bridge_similar_*` metrics.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use ragweir_bridge_core::metrics::{Registries, add, add_with};

use super::calibration::MismatchEstimate;
use super::outcome::ComparisonOutcome;
use super::tally::RouteTally;

type ByRule = Family<[(&'static str, String); 2], Gauge<f64, AtomicU64>>;

pub struct SimilarMetrics {
    comparisons: Family<[(&'static str, &'static str); 1], Counter>,
    checks: Family<[(&'static str, &'static str); 2], Counter>,
    pub embedding_latency: Histogram,
    mismatch: ByRule,
    mismatch_bound: ByRule,
    open_share: ByRule,
    share_served: ByRule,
    questions_to_open: ByRule,
}

impl SimilarMetrics {
    pub fn new(registries: &mut Registries) -> Self {
        let r = registries.public.sub_registry_with_prefix("similar");
        let by_tenant = registries.private.sub_registry_with_prefix("similar");
        let latency = Histogram::new(exponential_buckets(0.002, 2.0, 10));
        let instruments = Self {
            comparisons: add(
                r,
                "comparisons",
                "Exact misses that sought a similar question",
            ),
            checks: add(r, "checks", "Would-be hits checked against the backend"),
            embedding_latency: add_with(r, "embedding_seconds", "Latency of embeddings", latency),
            mismatch: add(
                by_tenant,
                "mismatch",
                "Estimated share of hits that mismatch",
            ),
            mismatch_bound: add(
                by_tenant,
                "mismatch_bound",
                "Upper confidence bound of that share",
            ),
            open_share: add(
                by_tenant,
                "open_share",
                "Share of candidates that the rule admits",
            ),
            share_served: add(
                by_tenant,
                "share_served",
                "Share of compared questions served",
            ),
            questions_to_open: add(
                by_tenant,
                "questions_to_open",
                "Questions until the rule opens",
            ),
        };
        for outcome in <ComparisonOutcome as strum::VariantArray>::VARIANTS {
            let labels = [("outcome", outcome.into())];
            instruments.comparisons.get_or_create_owned(&labels);
        }
        instruments
    }

    pub fn comparison(&self, outcome: ComparisonOutcome) {
        let labels = [("outcome", outcome.into())];
        self.comparisons.get_or_create(&labels).inc();
    }

    pub fn check(&self, audit: bool, matched: bool) {
        let kind = if audit { "audit" } else { "miss" };
        let result = if matched { "match" } else { "mismatch" };
        let labels = [("kind", kind), ("result", result)];
        self.checks.get_or_create(&labels).inc();
    }

    pub fn estimate(
        &self,
        tenant: String,
        route: &str,
        tally: &RouteTally,
        estimate: &MismatchEstimate,
    ) {
        let outlook = tally.outlook(estimate);
        let to_open = outlook.questions_to_open.map_or(f64::NAN, |n| n as f64);
        let labels = [("tenant", tenant), ("route", route.to_owned())];
        for (family, value) in [
            (&self.mismatch, estimate.mismatch),
            (&self.mismatch_bound, estimate.bound),
            (&self.open_share, estimate.open_share),
            (&self.share_served, outlook.share_served),
            (&self.questions_to_open, to_open),
        ] {
            family.get_or_create(&labels).set(value);
        }
    }
}
