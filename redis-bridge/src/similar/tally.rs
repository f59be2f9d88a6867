//! What is counted for one tenant's route, and what follows from it.

use serde::Serialize;

use super::calibration::{MismatchEstimate, MismatchTally};
use super::evidence::Candidate;
use super::outcome::ComparisonOutcome;

/// Added to a level in the names of its fields. Stored tallies may hold counts of another scale below
/// this, which are ignored.
const LEVEL_OFFSET: u32 = 32;

/// The level that a candidate is counted under. The counts describe what may be served, so one that
/// is in doubt has none.
pub fn stored_level(candidate: &Candidate) -> Option<u32> {
    candidate
        .doubt
        .is_none()
        .then_some(candidate.level + LEVEL_OFFSET)
}

/// The fields to which a comparison adds one.
pub fn compared(stored_level: Option<u32>) -> Vec<String> {
    match stored_level {
        Some(level) => vec![format!("{level}:seen"), "age".into(), "questions".into()],
        None => vec!["questions".into()],
    }
}

/// The fields to which the backend's answer adds one.
pub fn checked(stored_level: u32, matched: bool) -> Vec<String> {
    let mut fields = vec![format!("{stored_level}:checked")];
    if !matched {
        fields.push(format!("{stored_level}:wrong"));
    }
    fields
}

#[derive(Default)]
pub struct RouteTally {
    pub questions: f64,
    levels: MismatchTally,
}

#[derive(Serialize)]
pub struct Outlook {
    pub max_mismatch: f64,
    pub open: bool,
    pub questions_to_open: Option<u64>,
    pub share_served: f64,
}

impl RouteTally {
    /// Empty, and so closed, if any count is damaged.
    pub fn read<'a>(fields: impl Iterator<Item = (&'a String, f64)>) -> Self {
        let mut tally = Self::default();
        for (field, count) in fields {
            if !(count.is_finite() && count >= 0.0) {
                return Self::default();
            }
            let level = field.split_once(':');
            match level.and_then(|(level, name)| Some((level.parse::<u32>().ok()?, name))) {
                Some((level @ LEVEL_OFFSET.., name)) => {
                    tally.levels.set(level - LEVEL_OFFSET, name, count)
                }
                None if field == "questions" => tally.questions = count,
                _ => {}
            }
        }
        tally
    }

    pub fn estimate(&self, max_mismatch: f64) -> MismatchEstimate {
        self.levels.estimate(max_mismatch)
    }

    pub fn outlook(&self, estimate: &MismatchEstimate) -> Outlook {
        let share = (self.levels.seen() / self.questions.max(1.0)).min(1.0);
        // The index began empty, so candidates now come about twice as often as on average.
        let questions = estimate.candidates_to_open / (2.0 * share).min(1.0);
        let foreseen = questions.is_finite().then_some(questions.ceil() as u64);
        Outlook {
            max_mismatch: estimate.max_mismatch,
            open: estimate.is_open(),
            questions_to_open: estimate.is_open().then_some(0).or(foreseen),
            share_served: estimate.served_share * share,
        }
    }
}

/// `chance` is uniform between 0 and 1.
pub fn decide(
    estimate: &MismatchEstimate,
    candidate: &Candidate,
    chance: f64,
) -> ComparisonOutcome {
    match (estimate.audited(candidate.level), candidate.doubt) {
        (_, Some(doubt)) if estimate.is_open() => doubt,
        (None, _) => ComparisonOutcome::Unproven,
        (Some(share), _) if chance < share => ComparisonOutcome::Audit,
        _ => ComparisonOutcome::Hit,
    }
}
