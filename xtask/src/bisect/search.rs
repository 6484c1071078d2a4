//! The search itself, as a pure function of what is known so far.

/// Which end a candidate behaves like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
    Untestable,
}

/// Untestable candidates come in stretches, so what lies between two of them is this much less worth a try.
const DOUBT: usize = 8;

/// What is known of a series whose first candidate is old and whose last is new.
#[derive(Clone)]
pub struct Search(Vec<Option<Side>>);

impl Search {
    pub fn new(length: usize) -> Self {
        let mut known = vec![None; length.max(2)];
        known[0] = Some(Side::Old);
        known[length.max(2) - 1] = Some(Side::New);
        Self(known)
    }

    pub fn record(&mut self, index: usize, side: Side) {
        self.0[index] = Some(side);
    }

    /// The closest pair of an old and a new candidate. The change lies after the first, and no later than the second.
    pub fn bounds(&self) -> (usize, usize) {
        let after = self.0.iter().position(|side| *side == Some(Side::New)).expect("the last is new");
        (self.0[..after].iter().rposition(|side| *side == Some(Side::Old)).expect("the first is old"), after)
    }

    /// The candidate to try next, or `None` once all between the bounds have been tried.
    pub fn next(&self) -> Option<usize> {
        self.next_several(1).pop()
    }

    /// Up to `count` candidates to try at once, which cut the most promising gap into equal parts.
    pub fn next_several(&self, count: usize) -> Vec<usize> {
        let (before, after) = self.bounds();
        let tried: Vec<usize> = (before..=after).filter(|&index| self.0[index].is_some()).collect();
        let promise =
            |gap: &&[usize]| (gap[1] - gap[0] - 1) * if gap[0] == before || gap[1] == after { DOUBT } else { 1 };
        let Some(&[start, end]) = tried.windows(2).max_by_key(promise) else { return Vec::new() };
        let parts = (count + 1).min(end - start);
        (1..parts).map(|cut| start + (end - start) * cut / parts).collect()
    }

    /// The candidate that would follow `index` if that turned out to be on `side`.
    pub fn next_if(&self, index: usize, side: Side) -> Option<usize> {
        let mut search = self.clone();
        search.record(index, side);
        search.next()
    }

    /// How many tries remain if none is untestable.
    pub fn steps_left(&self) -> u32 {
        self.rounds_left(1)
    }

    /// Likewise, with `count` candidates tried at once in each round.
    pub fn rounds_left(&self, count: usize) -> u32 {
        let (before, after) = self.bounds();
        let untried = self.0[before..after].iter().filter(|side| side.is_none()).count();
        untried.checked_ilog(count + 1).map_or(0, |rounds| rounds + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The final bounds, and how many candidates were tried.
    fn run(truth: &[Side]) -> ((usize, usize), u32) {
        let (mut search, mut tried) = (Search::new(truth.len()), std::collections::BTreeSet::new());
        while let Some(index) = search.next() {
            assert!(tried.insert(index) && index > 0 && index < truth.len() - 1);
            search.record(index, truth[index]);
        }
        (search.bounds(), tried.len() as u32)
    }

    fn series(length: usize, culprit: usize) -> Vec<Side> {
        (0..length).map(|index| if index < culprit { Side::Old } else { Side::New }).collect()
    }

    #[test]
    fn with_no_gaps_it_takes_no_more_steps_than_it_says() {
        for length in 2..130 {
            for culprit in 1..length {
                let (bounds, steps) = run(&series(length, culprit));
                assert_eq!(bounds, (culprit - 1, culprit));
                assert!(steps <= Search::new(length).steps_left());
            }
        }
    }

    #[test]
    fn whatever_the_gaps_the_bounds_hold_the_culprit_and_are_the_tightest_there_are() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let length = random.usize(2..120);
            let (culprit, scattered) = (random.usize(1..length), random.f32().powi(3));
            let stretches: Vec<_> =
                (0..random.usize(..4)).map(|_| (random.usize(..length), random.usize(..length / 2 + 1))).collect();
            let mut truth = series(length, culprit);
            for (index, side) in truth.iter_mut().enumerate().take(length - 1).skip(1) {
                if random.f32() < scattered
                    || stretches.iter().any(|(start, span)| (*start..start + span).contains(&index))
                {
                    *side = Side::Untestable;
                }
            }
            let before = truth.iter().rposition(|side| *side == Side::Old).unwrap();
            let after = truth.iter().position(|side| *side == Side::New).unwrap();
            assert_eq!(run(&truth).0, (before, after));
            assert!(before < culprit && culprit <= after);
        }
    }

    #[test]
    fn several_at_once_find_the_same_bounds_in_the_rounds_that_were_promised() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..5000 {
            let (length, count, has_gaps) = (random.usize(2..200), random.usize(1..9), random.bool());
            let mut truth = series(length, random.usize(1..length));
            truth[1..length - 1]
                .iter_mut()
                .filter(|_| has_gaps && random.bool())
                .for_each(|side| *side = Side::Untestable);
            let (mut search, mut rounds) = (Search::new(length), 0);
            while search.next().is_some() {
                search.next_several(count).into_iter().for_each(|index| search.record(index, truth[index]));
                rounds += 1;
            }
            assert_eq!(search.bounds(), run(&truth).0);
            assert!(has_gaps || rounds <= Search::new(length).rounds_left(count));
        }
    }

    #[test]
    fn a_series_that_changes_back_and_forth_still_ends_at_a_real_change() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..5000 {
            let middle: Vec<Side> =
                (0..random.usize(..40)).map(|_| [Side::Old, Side::New, Side::Untestable][random.usize(..3)]).collect();
            let truth = [&[Side::Old][..], &middle, &[Side::New]].concat();
            let ((before, after), _) = run(&truth);
            assert_eq!((truth[before], truth[after]), (Side::Old, Side::New));
            assert!(truth[before + 1..after].iter().all(|side| *side == Side::Untestable));
        }
    }

    #[test]
    fn a_broken_stretch_away_from_the_culprit_is_not_walked_through() {
        for culprit in (1..300).chain(702..1000) {
            let mut truth = series(1000, culprit);
            truth[300..701].fill(Side::Untestable);
            let (bounds, steps) = run(&truth);
            assert!(bounds == (culprit - 1, culprit) && steps <= 60, "{culprit}: {steps}");
        }
    }
}
