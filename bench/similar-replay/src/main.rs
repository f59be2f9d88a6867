//! Replays embedded questions through the rule for similar questions, for `bench/ragweir_bench/similar`.
//!
//! The rule's modules are the bridge's own files. Only Redis is replaced: by an exact search, and by
//! a tally in memory. Each line of input is a [`Trial`], and is answered by a line with its [`Report`].

#![allow(
    dead_code,
    reason = "the bridge uses more of its modules than a replay does"
)]

#[path = "../../../redis-bridge/src/similar/calibration.rs"]
mod calibration;
#[path = "../../../redis-bridge/src/similar/evidence.rs"]
mod evidence;
#[path = "../../../redis-bridge/src/similar/formats.rs"]
mod formats;
#[path = "../../../redis-bridge/src/similar/geometry.rs"]
mod geometry;
#[path = "../../../redis-bridge/src/similar/guard.rs"]
mod guard;
mod memory;
#[path = "../../../redis-bridge/src/similar/outcome.rs"]
mod outcome;
#[path = "../../../redis-bridge/src/similar/tally.rs"]
mod tally;

use std::error::Error;
use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::formats::{DocumentSet, IndexedQuestion};
use crate::memory::{Counts, Index};
use crate::outcome::ComparisonOutcome;

#[derive(Deserialize)]
struct Trial {
    /// Each one's text, and the documents of the backend's answer.
    questions: Vec<(String, Vec<String>)>,
    /// A file with a row of signed bytes for each question.
    vectors: PathBuf,
    max_mismatch: f64,
    /// Chooses the audits.
    seed: u64,
}

/// Each has an item for each question.
#[derive(Default, Serialize)]
struct Report {
    /// The place of the question whose answer it got.
    sources: Vec<Option<usize>>,
    questions_to_open: Vec<Option<u64>>,
}

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let trial: Trial = serde_json::from_str(&line?)?;
        let vectors = Bytes::from(std::fs::read(&trial.vectors)?);
        println!("{}", serde_json::to_string(&replay(&trial, &vectors))?);
    }
    Ok(())
}

/// Takes the steps of the bridge's `find_similar` and `filled`. No answer expires or is purged.
fn replay(trial: &Trial, vectors: &Bytes) -> Report {
    let (mut index, mut counts, mut report) =
        (Index::default(), Counts::default(), Report::default());
    let mut random = fastrand::Rng::with_seed(trial.seed);
    let width = vectors.len() / trial.questions.len().max(1);
    for (place, (text, documents)) in trial.questions.iter().enumerate() {
        let vector = vectors.slice(place * width..(place + 1) * width);
        let mut record = IndexedQuestion {
            guard: Bytes::copy_from_slice(&guard::digest(b"", text)),
            documents: DocumentSet::named(documents.iter().map(String::as_str)),
            ..IndexedQuestion::default()
        };
        record.entry.stored_ms = place as u64;
        let neighbours = index.search(&vector);
        let candidate = evidence::weigh(&neighbours, &record.guard).ok();
        let level = candidate.as_ref().and_then(tally::stored_level);
        counts.add(tally::compared(level), trial.max_mismatch);
        let tally = counts.read();
        let estimate = tally.estimate(trial.max_mismatch);
        (report.questions_to_open).push(tally.outlook(&estimate).questions_to_open);

        if let Some(candidate) = candidate {
            let source = &candidate.sources[0].record;
            let outcome = tally::decide(&estimate, &candidate, random.f64());
            if outcome == ComparisonOutcome::Hit {
                report.sources.push(Some(source.entry.stored_ms as usize));
                continue;
            }
            let matched = source.documents.agree_with(&record.documents);
            if let Some(level) = level {
                counts.add(tally::checked(level, matched), trial.max_mismatch);
            }
            record.mismatched = !matched && outcome != ComparisonOutcome::Unproven;
        }
        report.sources.push(None);
        index.add(vector, record);
    }
    report
}
