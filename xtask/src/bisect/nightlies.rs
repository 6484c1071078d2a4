//! Bisection over a feed's entries, and the way from two neighbours on into commits.

use std::sync::Arc;

use anyhow::{Result, bail};

use super::report::{Estimate, Finding};
use super::search::{Search, Side};
use super::{Candidate, Hunt, side};
use crate::error::Failure;
use crate::feeds::entry::{Entry, Handle};
use crate::feeds::{Feed, Lean, parse_day};
use crate::fetch::download::Meter;
use crate::session::Session;

/// The entries from one end to the other, oldest first.
pub struct Series<'a> {
    session: &'a Session,
    pub feed: &'a Feed,
    entries: Vec<&'a Entry>,
    old_is_good: bool,
}

impl<'a> Series<'a> {
    pub fn new(session: &'a Session, feed: &'a Feed, good: &str, bad: &str) -> Result<Self> {
        // A day with no entry gives way outwards, so that the range still holds the change.
        let day_of = |end: &str| {
            anyhow::Ok(parse_day(end)?.or_else(|| feed.entries[feed.select(end, Lean::Earlier).ok()?].date))
        };
        let [for_good, for_bad] =
            if day_of(good)? <= day_of(bad)? { [Lean::Earlier, Lean::Later] } else { [Lean::Later, Lean::Earlier] };
        let (good, bad) = (feed.select(good, for_good)?, feed.select(bad, for_bad)?);
        if good == bad {
            bail!(Failure::input(format!("`--good` and `--bad` are the same entry, {}", feed.entries[good].name)));
        }
        let in_series = |index: &usize| [good, bad].contains(index) || !feed.entries[*index].is_shadowed;
        let entries = (good.min(bad)..=good.max(bad)).filter(in_series).map(|index| &feed.entries[index]).collect();
        Ok(Self { session, feed, entries, old_is_good: good < bad })
    }

    fn handle(&self, index: usize) -> Handle<'a> {
        self.session.feed_entry(self.feed, self.entries[index])
    }

    fn name(&self, index: usize) -> String {
        self.feed.name_of(self.entries[index])
    }

    /// The two as the good one and the bad one.
    fn by_verdict(&self, old: usize, new: usize) -> [usize; 2] {
        if self.old_is_good { [old, new] } else { [new, old] }
    }

    pub fn estimate(&self) -> Result<Estimate> {
        let (length, inner_steps) = (self.entries.len(), Search::new(self.entries.len()).steps_left());
        let sizes = self.handle(0).size()?.zip(self.handle(length - 1).size()?);
        let bytes = |entries: u32| sizes.map(|(first, last)| u64::from(entries) * (first + last) / 2);
        // Each step after the first also downloads, in part or whole, the one of two candidates that is not needed.
        let most = (inner_steps * 2).saturating_sub(1).min(length as u32 - 2) + 2;
        Ok(Estimate {
            candidates: length,
            steps: inner_steps + 2,
            bytes: bytes(inner_steps + 2),
            most_bytes: bytes(most),
            ..Estimate::default()
        })
    }

    /// Does `work` while the entries `ahead` download. `work` also says which of them is still wanted.
    fn while_downloading<T>(
        &self,
        ahead: &[Option<usize>],
        work: impl FnOnce() -> Result<(T, Option<usize>)>,
    ) -> Result<T> {
        std::thread::scope(|scope| {
            let start = |&index: &usize| {
                let (meter, handle) = (Arc::new(Meter::unseen()), self.handle(index));
                let theirs = meter.clone();
                // A failure is met again, and reported, if the entry's turn comes.
                scope.spawn(move || handle.prefetch(theirs).ok());
                (index, meter)
            };
            let downloads: Vec<_> = ahead.iter().flatten().map(start).collect();
            let result = work();
            let wanted = result.as_ref().ok().and_then(|(_, wanted)| *wanted);
            downloads.iter().filter(|(index, _)| Some(*index) != wanted).for_each(|(_, meter)| meter.cancel());
            result.map(|(value, _)| value)
        })
    }

    /// The finding, and its two neighbours as the good one and the bad one.
    pub fn run(&self, hunt: &mut Hunt) -> Result<(Finding, [Handle<'a>; 2])> {
        let length = self.entries.len();
        let ([good, bad], first) = (self.by_verdict(0, length - 1), Search::new(length).next());
        let end = |index: usize| (self.name(index), Candidate::Entry(self.handle(index)));
        let (good_end, bad_end) = (end(good), end(bad));
        self.while_downloading(&[first], || {
            hunt.check_ends((&good_end.0, good_end.1), (&bad_end.0, bad_end.1)).map(|()| ((), first))
        })?;
        let (before, after) = hunt.narrow(length, self.old_is_good, |hunt, index, search| {
            self.while_downloading(&[Side::Old, Side::New].map(|side| search.next_if(index, side)), || {
                let verdict = hunt.verdict(&self.name(index), Candidate::Entry(self.handle(index)))?;
                let next = search.next_if(index, side(&verdict, self.old_is_good));
                Ok((verdict, next))
            })
        })?;
        let mut finding =
            Finding::of_entries(Vec::from_iter((before..=after).map(|index| self.name(index))), self.old_is_good);
        if let (Some(early), Some(late)) = (self.entries[before].date, self.entries[after].date) {
            let without = (late - early).get_days() - (after - before) as i32;
            finding.notes.extend(
                (early == late)
                    .then(|| "The two have the same date, so their order is only that of their names.".to_owned()),
            );
            finding
                .notes
                .extend((without > 0).then(|| format!("The feed has no entry on {without} of the days between them.")));
        }
        Ok((finding, self.by_verdict(before, after).map(|index| self.handle(index))))
    }
}
