//! Which levels of evidence may be served, from how often their candidates were wrong.
//!
//! Levels are sampled unevenly: a closed one at every candidate, an open one by audits. So each level's
//! rate is weighted by its traffic, and the bound uses the effective sample size of those weights.
//!
//! A level says how far a candidate's supporters lead the strongest rival. Every level starts closed. One that
//! has done no worse than the level above pools its checks with that, so the levels form one curve. They open
//! from the top, as far down as the bound on their joint mismatch rate stays within the limit.

pub const LEVELS: u32 = 32;

/// The normal quantile of the one-sided confidence, 80%.
const CONFIDENCE_Z: f64 = 0.842;
const FEWEST_AUDITS: f64 = 0.025;
/// More for the lowest open level, and half as many two levels up. Most mismatches are there, and a
/// level that opened by luck would otherwise stay open for want of checks.
const EDGE_AUDITS: f64 = 0.1;
/// A level this many times over the limit stays closed, even if better ones would make up for it.
const PLAINLY_BAD: f64 = 10.0;
/// Opening stops at a step this many times over the limit. Its rate is well measured, since it is
/// closed, while the room for it may come from a lucky run of audits.
const LAST_STEP: f64 = 3.0;

/// The count of candidates at which a tally is halved. Its audits then hold ten to twenty mismatches
/// at the limit: enough to measure by, and few enough for new traffic to outweigh.
pub fn memory(max_mismatch: f64) -> u64 {
    (400.0 / max_mismatch) as u64
}

#[derive(Clone, Copy, Default)]
struct Counts {
    seen: f64,
    checked: f64,
    wrong: f64,
}

#[derive(Default)]
pub struct MismatchTally([Counts; LEVELS as usize]);

/// Of the open levels. While none is open, of those that come closest to opening.
pub struct MismatchEstimate {
    pub max_mismatch: f64,
    pub mismatch: f64,
    pub bound: f64,
    pub open_share: f64,
    /// The open share without its audits.
    pub served_share: f64,
    /// If those to come are like those so far. Infinite if no levels would ever open.
    pub candidates_to_open: f64,
    /// A bit for each level.
    open: u32,
}

impl MismatchTally {
    pub fn set(&mut self, level: u32, name: &str, count: f64) {
        let Some(counts) = self.0.get_mut(level as usize) else {
            return;
        };
        match name {
            "seen" => counts.seen = count,
            "checked" => counts.checked = count,
            "wrong" => counts.wrong = count,
            _ => {}
        }
        // A check can arrive after its candidate was halved.
        counts.seen = counts.seen.max(counts.checked);
    }

    pub fn seen(&self) -> f64 {
        self.0.iter().map(|counts| counts.seen).sum()
    }

    /// Opens levels from the top, as far down as the bound on all of them together allows.
    pub fn estimate(&self, max_mismatch: f64) -> MismatchEstimate {
        let mut best = MismatchEstimate {
            max_mismatch,
            mismatch: 0.0,
            bound: 1.0,
            open_share: 0.0,
            served_share: 0.0,
            candidates_to_open: f64::INFINITY,
            open: 0,
        };
        let (all, mut levels, mut steps) = (self.seen(), 0, Vec::new());
        for (level, &counts) in self.0.iter().enumerate().rev() {
            let Counts { checked, wrong, .. } = counts;
            let plainly_bad = wrong >= 2.0 && wrong > PLAINLY_BAD * max_mismatch * checked;
            if checked < 1.0 || (plainly_bad && best.is_open()) {
                continue;
            }
            levels |= u32::from(!plainly_bad) << level;
            steps.push(counts);
            let Counts { checked, wrong, .. } = pool(&mut steps);
            if best.is_open() && wrong >= 3.0 && wrong > LAST_STEP * max_mismatch * checked {
                break;
            }
            let sum = |term: fn(&Counts) -> f64| steps.iter().map(term).sum::<f64>();
            let traffic = sum(|step| step.seen);
            let mismatch = sum(|step| step.seen * step.wrong / step.checked) / traffic;
            let samples = traffic * traffic / sum(|step| step.seen * step.seen / step.checked);
            let bound = upper_bound(mismatch, samples);
            if bound <= max_mismatch {
                (best.mismatch, best.bound) = (mismatch, bound);
                (best.open_share, best.open) = (traffic / all, levels);
            } else if !best.is_open() {
                let lacking = samples_to_prove(mismatch, max_mismatch) - samples;
                let candidates = lacking.max(1.0) * all / traffic;
                best.candidates_to_open = best.candidates_to_open.min(candidates);
                if bound <= best.bound {
                    (best.mismatch, best.bound) = (mismatch, bound);
                }
            }
        }
        let served = |(level, of): (u32, &Counts)| Some(of.seen * (1.0 - best.audited(level)?));
        let served = (0..).zip(&self.0).filter_map(served);
        best.served_share = served.fold(0.0, |share, served| share + served / all);
        best
    }
}

/// Makes the levels one curve that does not fall towards the bottom: the last step joins the one above
/// if it did no worse, and they share their checks. One that did worse than chance explains stays apart.
/// Returns the last step.
fn pool(steps: &mut Vec<Counts>) -> Counts {
    while let [.., upper, lower] = &mut steps[..] {
        let (checked, wrong) = (upper.checked + lower.checked, upper.wrong + lower.wrong);
        let expected = upper.checked * wrong / checked;
        let is_in_order = upper.wrong * lower.checked < lower.wrong * upper.checked;
        if is_in_order || upper.wrong > most_expected(expected) {
            break;
        }
        (upper.seen, upper.checked, upper.wrong) = (upper.seen + lower.seen, checked, wrong);
        steps.pop();
    }
    steps.last().copied().unwrap_or_default()
}

impl MismatchEstimate {
    pub fn is_open(&self) -> bool {
        self.open != 0
    }

    /// The share of a level's candidates that are audited. `None` if it is closed.
    pub fn audited(&self, level: u32) -> Option<f64> {
        let above_edge = || f64::from(level - self.open.trailing_zeros());
        (self.open >> level & 1 == 1)
            .then(|| FEWEST_AUDITS + EDGE_AUDITS * 0.5_f64.powf(above_edge() / 2.0))
    }
}

fn upper_bound(mismatch: f64, samples: f64) -> f64 {
    (most_expected(mismatch * samples) / samples).min(1.0)
}

/// To within 2%. Infinite if that is more than a tally remembers.
fn samples_to_prove(mismatch: f64, max_mismatch: f64) -> f64 {
    let sizes = (0..280).map(|step| most_expected(0.0) / max_mismatch * 1.02_f64.powi(step));
    let mut sizes = sizes.skip(1).take_while(|_| mismatch < max_mismatch);
    let enough = sizes.find(|&samples| upper_bound(mismatch, samples) <= max_mismatch);
    enough.unwrap_or(f64::INFINITY)
}

/// The upper confidence limit of a Poisson mean, in Byar's approximation.
fn most_expected(observed: f64) -> f64 {
    let n = observed + 1.0;
    n * (1.0 - 1.0 / (9.0 * n) + CONFIDENCE_Z / (3.0 * n.sqrt())).powi(3)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOSED: [u32; 0] = [];

    /// Rows of a level and its counts of seen, checked and wrong.
    fn estimate(rows: &[(u32, [f64; 3])]) -> MismatchEstimate {
        let mut tally = MismatchTally::default();
        for (level, counts) in rows {
            (["seen", "checked", "wrong"].iter().zip(counts))
                .for_each(|(name, count)| tally.set(*level, name, *count));
        }
        tally.estimate(0.01)
    }

    fn open_levels(rows: &[(u32, [f64; 3])]) -> Vec<u32> {
        let estimate = estimate(rows);
        Vec::from_iter((0..LEVELS).filter(|&level| estimate.audited(level).is_some()))
    }

    #[test]
    fn it_opens_only_on_enough_sound_evidence() {
        assert_eq!(open_levels(&[]), CLOSED);
        assert_eq!(open_levels(&[(9, [9000.0, 155.0, 0.0])]), CLOSED);
        assert_eq!(open_levels(&[(9, [165.0, 165.0, 0.0])]), [9]);
        assert_eq!(open_levels(&[(9, [165.0, 165.0, 1.0])]), CLOSED);
    }

    #[test]
    fn levels_share_their_checks_unless_the_higher_is_clearly_worse() {
        let lower = (9, [600.0, 600.0, 1.0]);
        assert_eq!(open_levels(&[(20, [2000.0, 50.0, 1.0]), lower]), [9, 20]);
        assert_eq!(open_levels(&[(20, [2000.0, 50.0, 3.0]), lower]), CLOSED);
    }

    #[test]
    fn it_foresees_how_many_candidates_it_lacks() {
        let (good, bad) = ((20, [60.0, 60.0, 0.0]), (9, [60.0, 60.0, 9.0]));
        assert!((200.0..210.0).contains(&estimate(&[good, bad]).candidates_to_open));
        assert!(estimate(&[bad]).candidates_to_open.is_infinite());
    }

    #[test]
    fn a_level_weighs_as_its_traffic_and_not_as_its_checks() {
        let good = (20, [2000.0, 2000.0, 0.0]);
        assert_eq!(open_levels(&[good, (9, [200.0, 200.0, 5.0])]), [9, 20]);
        assert_eq!(open_levels(&[good, (9, [4000.0, 200.0, 5.0])]), [20]);
    }

    #[test]
    fn good_levels_do_not_open_an_unchecked_or_plainly_bad_one() {
        let good = (20, [9000.0, 9000.0, 0.0]);
        let (unchecked, bad) = ([5.0, 0.0, 0.0], [5.0, 5.0, 2.0]);
        let rows = [(25, bad), good, (9, unchecked), (8, bad)];
        assert_eq!(open_levels(&rows), [20]);
        assert_eq!(open_levels(&[good, (9, [100.0, 100.0, 4.0])]), [20]);
    }

    /// The hits and mismatches among candidates whose level gives their risk.
    fn replay(seed: u64, risk: fn(f64) -> f64) -> (u32, u32) {
        let (mut random, mut tally) = (fastrand::Rng::with_seed(seed), MismatchTally::default());
        let (mut hits, mut mismatched) = (0, 0);
        for _ in 0..600 {
            let estimate = tally.estimate(0.01);
            for _ in 0..10 {
                let level = random.u32(..LEVELS);
                let wrong = u32::from(random.f64() < risk(level.into()));
                let counts = &mut tally.0[level as usize];
                counts.seen += 1.0;
                if random.f64() >= estimate.audited(level).unwrap_or(1.0) {
                    (hits, mismatched) = (hits + 1, mismatched + wrong);
                } else {
                    counts.checked += 1.0;
                    counts.wrong += f64::from(wrong);
                }
            }
        }
        (hits, mismatched)
    }

    #[test]
    fn served_mismatches_stay_within_the_limit_in_most_runs() {
        let runs = (0..50).map(|seed| replay(seed, |level| 0.2 * 0.75_f64.powf(level)));
        let held = runs.filter(|&(hits, wrong)| hits > 3000 && wrong * 100 <= hits);
        assert!(held.count() >= 40);
    }

    #[test]
    fn little_is_served_where_every_level_is_over_the_limit() {
        let hits: u32 = (0..20).map(|seed| replay(seed, |_| 0.025).0).sum();
        assert!(hits < 20 * 6000 / 50, "{hits}");
    }
}
