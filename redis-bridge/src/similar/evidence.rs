//! Whether a question's neighbours point to one answer, and how clearly.

use bytes::Bytes;

use super::calibration::LEVELS;
use super::formats::IndexedQuestion;
use super::geometry::{self, RESOLUTION};
use super::outcome::ComparisonOutcome;

pub const NEIGHBOURS: usize = 32;
/// The cost of weighing grows with the square of this, and more neighbours add little.
const WEIGHED: usize = 24;
const WITNESSES: usize = 3;
/// A cosine of 0.7. However well its neighbours agree, a question further off is another question.
const FURTHEST_SOURCE: f64 = 0.3;
/// The nearest supporters, whose distances from each other are their topic's spread.
const CLUSTER: usize = 5;
const MOST_SPREADS: f64 = 1.5;
/// A mismatch closes the questions that have it among so many nearest neighbours.
const NEIGHBOURHOOD: usize = 8;
const MARGIN_WEIGHT: f64 = 0.25;
const TOP_SCORE: f64 = 1.2;

pub struct Neighbour {
    pub key: Bytes,
    pub distance: f64,
    /// A signed byte for each dimension. Empty if Redis withholds it.
    pub vector: Bytes,
    pub record: IndexedQuestion,
    /// It can then speak against a hit, but not for one.
    pub purged: bool,
}

/// The answer that a question's neighbours point to.
pub struct Candidate<'n> {
    /// Whose answers may be served, nearest first.
    pub sources: Vec<&'n Neighbour>,
    /// It only ranks candidates, and what each level is worth is measured. So a change to how it is
    /// computed needs new fields in the tally.
    pub level: u32,
    /// Why it may not be served at any level.
    pub doubt: Option<ComparisonOutcome>,
}

/// `neighbours` are nearest first.
pub fn weigh<'n>(
    neighbours: &'n [Neighbour],
    guard: &[u8],
) -> Result<Candidate<'n>, ComparisonOutcome> {
    let nearest = neighbours.first().ok_or(ComparisonOutcome::NoAgreement)?;
    let agrees = |n: &&Neighbour| n.agrees_with(nearest);
    let heard = || neighbours.iter().filter(|n| !(n.purged && agrees(n)));
    let voters = Vec::from_iter(heard().take(WEIGHED));
    let supporters = Vec::from_iter((0..voters.len()).filter(|&i| agrees(&voters[i])));
    if supporters.len() < WITNESSES || !voters[supporters[0]].is_close() {
        return Err(ComparisonOutcome::NoAgreement);
    }
    let alike = heard().filter(|n| n.record.guard == guard && n.is_close());
    let sources = Vec::from_iter(alike.take_while(agrees).take(WITNESSES));
    if sources.is_empty() {
        return Err(ComparisonOutcome::Guarded);
    }
    let vectors = Vec::from_iter(voters.iter().map(|n| &n.vector[..]));
    if vectors.iter().any(|vector| vector.is_empty()) {
        return Err(ComparisonOutcome::Unproven);
    }
    let between = geometry::distances(&vectors);
    let outlier =
        lies_outside(&voters, &supporters, &between).then_some(ComparisonOutcome::Outlier);
    let disputed = is_disputed(&voters, nearest).then_some(ComparisonOutcome::Disputed);
    Ok(Candidate {
        doubt: disputed.or(outlier),
        level: level(&voters, &supporters, &between),
        sources,
    })
}

impl Neighbour {
    fn agrees_with(&self, other: &Self) -> bool {
        self.record.documents.agree_with(&other.record.documents)
    }

    fn is_close(&self) -> bool {
        self.distance <= FURTHEST_SOURCE
    }
}

/// The supporters' lead over the strongest rival, in weight and in distance. Distances count in
/// units of their own mean, so the level does not depend on a model's scale of cosines.
fn level(voters: &[&Neighbour], supporters: &[usize], between: &[Vec<f64>]) -> u32 {
    let distances = Vec::from_iter(voters.iter().map(|n| n.distance));
    let reach = mean(distances.iter().copied()) + RESOLUTION;
    let weights = geometry::weights(&distances, between, reach);
    let objectors = Vec::from_iter((0..voters.len()).filter(|i| !supporters.contains(i)));
    let camp = |&i: &usize| {
        let allies = (objectors.iter()).filter(|&&j| j == i || voters[j].agrees_with(voters[i]));
        allies.map(|&j| weights[j]).sum()
    };
    let support: f64 = supporters.iter().map(|&i| weights[i]).sum();
    let lead = support - objectors.iter().map(camp).fold(0.0, f64::max);
    // The furthest stands in for an objector just out of sight.
    let objection = distances[*objectors.first().unwrap_or(&(voters.len() - 1))];
    let margin = objection - mean(supporters.iter().take(WITNESSES).map(|&i| distances[i]));
    let score = (lead + MARGIN_WEIGHT * margin / reach) / TOP_SCORE;
    // The cast takes what is negative to 0.
    ((score * f64::from(LEVELS)) as u32).min(LEVELS - 1)
}

/// The first questions of a new topic have only an old topic's neighbours, and those all agree.
fn lies_outside(voters: &[&Neighbour], supporters: &[usize], between: &[Vec<f64>]) -> bool {
    let cluster = || supporters.iter().copied().take(CLUSTER);
    let pairs = cluster().flat_map(|i| cluster().filter(move |&j| j < i).map(move |j| (i, j)));
    let spread = mean(pairs.map(|(i, j)| between[i][j])) + RESOLUTION;
    mean(cluster().map(|i| voters[i].distance)) > MOST_SPREADS * spread
}

/// A mismatch stands until enough nearer supporters have been answered since.
fn is_disputed(voters: &[&Neighbour], nearest: &Neighbour) -> bool {
    let mut around = voters.iter().enumerate().take(NEIGHBOURHOOD);
    around.any(|(place, other)| {
        let since = |n: &&&Neighbour| n.record.entry.stored_ms > other.record.entry.stored_ms;
        let nearer = voters[..place].iter().filter(|n| n.agrees_with(nearest));
        other.record.mismatched
            && !other.agrees_with(nearest)
            && nearer.filter(since).count() < WITNESSES
    })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
    sum / count
}

/// The purged ones among the nearest. A new answer says more about that place than they do.
pub fn superseded(neighbours: &[Neighbour]) -> Vec<Bytes> {
    let purged = neighbours.iter().take(WITNESSES).filter(|n| n.purged);
    purged.map(|n| n.key.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::formats::DocumentSet;
    use super::ComparisonOutcome::*;
    use super::*;

    /// Each word is a neighbour's document, with `!` if it is purged, `#` if its guard differs, `?`
    /// if it was a mismatch and `+` if it is recent. They lie 0.1 from each other.
    fn neighbours(nearest: f64, words: &str) -> Vec<Neighbour> {
        let neighbour = |(place, word): (usize, &str)| {
            let mut record = IndexedQuestion {
                guard: word.matches('#').collect::<String>().into(),
                documents: DocumentSet::named(word.matches(char::is_alphabetic)),
                mismatched: word.contains('?'),
                ..IndexedQuestion::default()
            };
            record.entry.stored_ms = word.contains('+').into();
            Neighbour {
                key: place.to_string().into(),
                distance: nearest + 0.01 * place as f64,
                vector: [vec![90], vec![0; place], vec![30]].concat().into(),
                record,
                purged: word.contains('!'),
            }
        };
        words.split(' ').enumerate().map(neighbour).collect()
    }

    fn source(nearest: f64, words: &str) -> Result<Bytes, ComparisonOutcome> {
        let neighbours = neighbours(nearest, words);
        let candidate = weigh(&neighbours, b"")?;
        (candidate.doubt).map_or(Ok(candidate.sources[0].key.clone()), Err)
    }

    #[test]
    fn three_unpurged_neighbours_must_agree_with_the_nearest() {
        assert_eq!(source(0.1, "a a b a"), Ok("0".into()));
        assert_eq!(source(0.1, "a! a a a"), Ok("1".into()));
        for words in ["a a", "b a a a", "a a a! b", "b! a a a", "- - -"] {
            assert_eq!(source(0.1, words), Err(NoAgreement), "{words}");
        }
    }

    #[test]
    fn the_source_is_close_and_the_nearest_with_the_same_guard() {
        assert_eq!(source(0.1, "a# a# b# a"), Ok("3".into()));
        assert_eq!(source(0.1, "a# a# a# b a"), Err(Guarded));
        assert_eq!(source(0.31, "a a a"), Err(NoAgreement));
    }

    #[test]
    fn an_outlier_and_the_neighbours_of_a_mismatch_are_in_doubt() {
        assert_eq!(source(0.16, "a a a a a"), Err(Outlier));
        assert_eq!(source(0.1, "a+ a+ a b? a+"), Err(Disputed));
        for words in ["a+ a+ a+ b?", "a? a? a? b", "a a a a a a a a b?"] {
            assert_eq!(source(0.1, words), Ok("0".into()), "{words}");
        }
    }

    #[test]
    fn objectors_lower_the_levels_and_purged_supporters_do_not_raise_them() {
        let levels = ["a a a a a a", "a a a a! a! a!", "a a a b! b b", "a b a a b"]
            .map(|words| weigh(&neighbours(0.1, words), b"").unwrap().level);
        // Stored tallies count by these, so they must not change.
        assert_eq!(levels, [18, 13, 7, 4]);
    }

    #[test]
    fn there_is_no_candidate_if_redis_withholds_a_vector() {
        let mut neighbours = neighbours(0.1, "a a a");
        neighbours[1].vector.clear();
        assert_eq!(weigh(&neighbours, b"").err(), Some(Unproven));
    }
}
