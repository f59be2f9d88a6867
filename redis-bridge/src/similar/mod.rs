//! Answers to similar questions. `evidence` finds a candidate among a question's neighbours,
//! `calibration` says whether such candidates have been right often enough, and each backend answer
//! then teaches both.

mod calibration;
mod calls;
mod embedder;
mod erasure;
mod evidence;
mod formats;
mod geometry;
mod guard;
mod index;
mod metrics;
mod options;
mod outcome;
mod outlook;
mod tally;

use std::sync::{Arc, Once};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::join;
use parking_lot::Mutex;
use ragweir_bridge_core::{
    BridgeState, CompleteRead, OptionalPart, Performing, RedisStore, Store, Unavailable, digest,
};
use ragweir_protocol::entry::Entry;
use ragweir_protocol::{
    self as protocol, Command, CommandResult, Compare, Compared, EVERY_TENANT, Found, Hasher,
};
use tokio::time::{Instant, timeout};

use self::calibration::MismatchEstimate;
use self::embedder::Embedder;
pub use self::erasure::erase_void_questions;
use self::evidence::{Candidate, Neighbour};
use self::formats::{Comparison, DocumentSet, IndexedQuestion, Prediction, SimilarRule};
use self::index::Near;
use self::metrics::SimilarMetrics;
pub use self::options::SimilarOptions;
use self::outcome::ComparisonOutcome;

const LEARNING_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_VECTOR_SETS: Duration = Duration::from_secs(10);

pub struct SimilarQuestions {
    state: Arc<BridgeState<RedisStore>>,
    /// `None` without `--embeddings`. Every comparison then misses.
    embedder: Option<Embedder>,
    most_questions: u32,
    metrics: SimilarMetrics,
    /// When Redis last said that it has no vector sets.
    unsupported: Mutex<Option<Instant>>,
}

/// Why a comparison found nothing to serve.
enum NoHit {
    Missed(ComparisonOutcome),
    Unavailable,
}

impl From<ComparisonOutcome> for NoHit {
    fn from(outcome: ComparisonOutcome) -> Self {
        Self::Missed(outcome)
    }
}

impl From<Unavailable> for NoHit {
    fn from(_: Unavailable) -> Self {
        Self::Unavailable
    }
}

impl SimilarQuestions {
    pub fn new(
        options: &SimilarOptions,
        state: Arc<BridgeState<RedisStore>>,
    ) -> anyhow::Result<Self> {
        let url = options.url.as_deref().filter(|url| !url.is_empty());
        Ok(Self {
            embedder: url.map(|url| Embedder::new(url, options)).transpose()?,
            most_questions: options.most_questions,
            metrics: state.metrics.register(SimilarMetrics::new),
            unsupported: Mutex::default(),
            state,
        })
    }

    async fn compare(&self, compare: &Compare, arrived: Instant) -> Result<Compared, Unavailable> {
        let mut comparison = Comparison::default();
        let (outcome, found, key, read) = match self.find_similar(compare, &mut comparison).await {
            Ok((found, key, read)) => (ComparisonOutcome::Hit, Some(found), key, read),
            Err(NoHit::Missed(why)) => {
                (why, None, Bytes::new(), self.state.read_log(arrived).await?)
            }
            Err(NoHit::Unavailable) => return Err(Unavailable),
        };
        self.metrics.comparison(outcome);
        let can_teach = found.is_none() && !comparison.vector.is_empty();
        Ok(Compared {
            read: read.reported(arrived),
            found,
            key,
            comparison: if can_teach {
                comparison.pack(&compare.tenant)
            } else {
                Bytes::new()
            },
        })
    }

    /// Leaves in `comparison` whatever the backend's answer could teach.
    async fn find_similar(
        &self,
        compare: &Compare,
        comparison: &mut Comparison,
    ) -> Result<(Found, Bytes, CompleteRead), NoHit> {
        let (rule, near) = self.search(compare, comparison).await?;
        let read = self.state.read_log(Instant::now()).await?;
        let neighbours = near
            .into_iter()
            .map(|near| self.neighbour(comparison, near, &read));
        let neighbours: Vec<_> = neighbours.collect();
        comparison.replaces = evidence::superseded(&neighbours);
        let offer = async {
            let candidate = evidence::weigh(&neighbours, &comparison.guard)?;
            let (found, source) = self.first_fresh(&candidate, read, compare.ttl_ms).await?;
            Ok::<_, NoHit>((candidate, found, source))
        };
        let offer = offer.await;
        let level = offer
            .as_ref()
            .ok()
            .and_then(|(candidate, ..)| tally::stored_level(candidate));
        let fields = tally::compared(level);
        let noted = index::rules(&self.state.store, &compare.tenant, Some(&rule));
        let (estimate, _) = join(self.count(&compare.tenant, &rule, &fields), noted).await;
        let (candidate, found, source) = offer?;

        let outcome = tally::decide(&estimate?, &candidate, fastrand::f64());
        if outcome == ComparisonOutcome::Hit {
            return Ok((found, source.key.clone(), read));
        }
        let documents = &source.record.documents;
        comparison.withheld = (outcome != ComparisonOutcome::Unproven).then(|| documents.clone());
        comparison.prediction = level.map(|level| Prediction {
            rule,
            level,
            documents: documents.clone(),
            audit: outcome == ComparisonOutcome::Audit,
        });
        Err(outcome.into())
    }

    fn neighbour(&self, comparison: &Comparison, near: Near, read: &CompleteRead) -> Neighbour {
        let record = IndexedQuestion::unpack(&comparison.index, &near.key, &near.packed);
        // Unreadable, it has unknown documents, and so speaks against any hit.
        let record = record
            .inspect_err(|why| self.state.metrics.unreadable(*why))
            .unwrap_or_default();
        Neighbour {
            purged: self.state.is_purged(&near.key, &record.entry, read),
            key: near.key,
            distance: near.distance,
            vector: near.vector,
            record,
        }
    }

    async fn first_fresh<'n>(
        &self,
        candidate: &Candidate<'n>,
        read: CompleteRead,
        ttl_ms: u64,
    ) -> Result<(Found, &'n Neighbour), NoHit> {
        for source in &candidate.sources {
            let key = digest(&source.key)?;
            let packed = self.state.store.get(key).await?;
            let entry = packed.and_then(|packed| self.state.codec.unpack(key, &packed).ok());
            // A refresh may since have stored an answer from other documents under this key.
            let entry = entry.filter(|entry| entry.tags == source.record.entry.tags);
            let found = entry.and_then(|entry| self.state.servable(key, entry, &read, ttl_ms));
            if let Some(found) = found.filter(|found| found.age_ms < found.lifetimes.fresh_ms) {
                return Ok((found, source));
            }
        }
        Err(ComparisonOutcome::Gone.into())
    }

    async fn search(
        &self,
        compare: &Compare,
        comparison: &mut Comparison,
    ) -> Result<(SimilarRule, Vec<Near>), NoHit> {
        let embedder = self.embedder.as_ref().ok_or_else(not_configured)?;
        let unsupported = || self.unsupported.lock();
        if unsupported().is_some_and(|since| since.elapsed() < RETRY_VECTOR_SETS) {
            return Err(ComparisonOutcome::NoVectorSets.into());
        }
        let began = Instant::now();
        let embedding = embedder.embed(&compare.tenant, &compare.question).await?;
        self.metrics
            .embedding_latency
            .observe(began.elapsed().as_secs_f64());

        let name = |purpose, parts: &[&[u8]]| {
            let hasher = Hasher::new(purpose)
                .field(&compare.tenant)
                .field(embedding.model);
            Bytes::copy_from_slice(&hasher.fields(parts).finish())
        };
        let rule = SimilarRule {
            id: name("similar rule", &[compare.route.as_bytes(), &compare.policy]),
            route: compare.route.clone(),
            max_mismatch: compare.max_mismatch,
        };
        let searching = Comparison {
            index: name("similar index", &[&compare.partition]),
            vector: embedding.vector.into(),
            guard: Bytes::copy_from_slice(&guard::digest(&compare.partition, &compare.question)),
            lifetime_ms: compare.ttl_ms.max(1),
            ..Comparison::default()
        };
        let near = index::search(&self.state.store, &searching).await?;
        let earlier = std::mem::replace(&mut *unsupported(), near.is_none().then(Instant::now));
        if near.is_none() && earlier.is_none() {
            tracing::warn!(
                "Redis has no vector sets, or this user may not use them, so questions match only exactly: `similar` needs Redis 8"
            );
        }
        let near = near.ok_or(ComparisonOutcome::NoVectorSets)?;
        if near.iter().any(|near| near.vector.is_empty()) {
            static TOLD: Once = Once::new();
            TOLD.call_once(|| {
                tracing::warn!("Redis withholds vectors, so questions match only exactly: allow VEMB in its scripts")
            });
        }
        *comparison = searching;
        Ok((rule, near))
    }

    async fn count(
        &self,
        tenant: &str,
        rule: &SimilarRule,
        fields: &[String],
    ) -> Result<MismatchEstimate, Unavailable> {
        let tally = index::count(&self.state.store, rule, fields).await?;
        let estimate = tally.estimate(rule.max_mismatch);
        let label = self.state.metrics.tenant_label(tenant);
        if label != EVERY_TENANT {
            self.metrics.estimate(label, &rule.route, &tally, &estimate);
        }
        Ok(estimate)
    }
}

impl OptionalPart for SimilarQuestions {
    fn perform<'a>(&'a self, command: &'a Command, arrived: Instant) -> Option<Performing<'a>> {
        let Command::Compare(compare) = command else {
            return None;
        };
        let compared = self.compare(compare, arrived);
        Some(Box::pin(compared.map_ok(CommandResult::Compared)))
    }

    /// Checks the comparison's prediction, and indexes its question if the answer was `stored`.
    fn filled(self: Arc<Self>, fill: &protocol::Store, stored: Option<&Entry>) {
        if self.embedder.is_none() {
            return;
        }
        let Some(comparison) = Comparison::unpack(&fill.origin.tenant, &fill.comparison) else {
            return;
        };
        let documents = DocumentSet::of(&fill.origin);
        let record = stored.cloned().map(|mut entry| {
            entry.answer = protocol::Answer::default();
            // It will never be served, and its tags may be many.
            if !documents.are_known() {
                entry.tags.clear();
            }
            IndexedQuestion {
                guard: comparison.guard.clone(),
                documents: documents.clone(),
                mismatched: (comparison.withheld.as_ref())
                    .is_some_and(|w| !w.agree_with(&documents)),
                entry,
            }
        });
        let (tenant, key) = (fill.origin.tenant.clone(), fill.key.to_vec());
        tokio::spawn(timeout(LEARNING_TIMEOUT, async move {
            let check = async {
                let prediction = comparison.prediction.as_ref()?;
                let matched = prediction.documents.agree_with(&documents);
                let fields = tally::checked(prediction.level, matched);
                self.count(&tenant, &prediction.rule, &fields).await.ok()?;
                self.metrics.check(prediction.audit, matched);
                Some(())
            };
            let (store, most) = (&self.state.store, self.most_questions);
            let index = async {
                index::add(store, &comparison, &key, &record?, most)
                    .await
                    .ok()
            };
            join(check, index).await;
        }));
    }

    fn routes(self: Arc<Self>) -> Router {
        let router = Router::new().route("/v1/similar", get(outlook::report));
        router.with_state(self.state.clone())
    }
}

fn not_configured() -> ComparisonOutcome {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!("a route has `similar` but this bridge has no --embeddings, so questions match only exactly");
    });
    ComparisonOutcome::Off
}
