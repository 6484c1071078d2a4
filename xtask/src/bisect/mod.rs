//! Finds the change that broke or mended something: over a feed's entries, over one source's commits, or between two
//! toolchains. A candidate counts as bad only if it has the bad end's failure; what cannot be told leaves a range.

pub mod commits;
pub mod components;
pub mod ends;
mod history;
pub mod job;
pub mod journal;
pub mod nightlies;
mod observe;
pub mod report;
pub mod search;
pub mod trial;
pub mod verdict;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use self::journal::Journal;
use self::observe::Setting;
use self::search::{Search, Side};
use self::trial::Trial;
use self::verdict::{Observation, Quarry, Seen, Verdict};
use crate::digest::Digest;
use crate::error::Failure;
use crate::feeds::entry::Handle;
use crate::load::toolchain::Toolchain;
use crate::options::Choice;
use crate::resolve::sources::{self, Override};
use crate::session::{Chosen, Session};
use crate::store::cache;
use crate::{parallel, progress};

/// For the ends, when the user sets no limit. Later candidates get [`PATIENCE`] times what the slower end took.
const END_TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
const SHORTEST_TIME_LIMIT: Duration = Duration::from_secs(60);
const PATIENCE: f64 = 10.0;

/// A toolchain with some of its sources replaced.
#[derive(Clone)]
pub struct State {
    pub toolchain: Arc<Toolchain>,
    pub overrides: BTreeMap<String, Override>,
}

impl State {
    pub fn of(toolchain: Toolchain) -> Self {
        Self { toolchain: Arc::new(toolchain), overrides: BTreeMap::new() }
    }

    pub fn with(&self, source: &str, replacement: Override) -> Self {
        let mut state = self.clone();
        state.overrides.insert(source.to_owned(), replacement);
        state
    }

    pub fn sources(&self) -> Result<sources::Sources> {
        sources::resolve(&self.toolchain.source, &self.overrides)
    }

    /// With the user's other choices, and narrowed to the components `only` if any are named.
    pub fn resolve(&self, session: &Session, choice: &Choice, only: &[String]) -> Result<Chosen> {
        let choice = Choice { overrides: self.overrides.clone(), ..choice.clone() };
        session.resolve(Toolchain::clone(&self.toolchain), &choice, only)
    }
}

#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    Entry(Handle<'a>),
    Built(&'a State),
}

#[derive(Serialize)]
pub struct Step {
    pub name: String,
    pub verdict: &'static str,
    pub reason: Option<String>,
    pub log: Option<PathBuf>,
    /// Whether the verdict is that of an earlier candidate with the same inputs or output.
    pub reused: bool,
}

pub struct Hunt<'a> {
    pub trial: Trial<'a>,
    /// The components to build, or none for all.
    pub only: &'a [String],
    pub any_failure: bool,
    /// Names the folders of the root and the logs.
    pub label: String,
    pub journal: Journal,
    pub quarry: Option<Quarry>,
    pub steps: Vec<Step>,
    time_limit: Duration,
    /// What is known of each candidate in this run, by the keys of the journal.
    met: Vec<Digest>,
    /// How long each candidate after the first took, where it took work.
    durations: Vec<f64>,
    /// While this is set, a candidate that needs a job joins it, and its observation ends in [`Queued`].
    queue: Option<Vec<Errand>>,
}

/// A candidate on its way to a job.
struct Errand {
    name: String,
    inputs: Digest,
    order: job::Order,
    log: PathBuf,
}

#[derive(Debug)]
struct Queued;

impl std::fmt::Display for Queued {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("the candidate waits for a job")
    }
}

impl<'a> Hunt<'a> {
    pub fn new(trial: Trial<'a>, only: &'a [String], any_failure: bool, label: String, journal: Journal) -> Self {
        Self {
            trial,
            only,
            any_failure,
            label,
            journal,
            quarry: None,
            steps: Vec::new(),
            time_limit: END_TIME_LIMIT,
            met: Vec::new(),
            durations: Vec::new(),
            queue: None,
        }
    }

    pub fn session(&self) -> &'a Session {
        self.trial.session
    }

    /// Tests both ends, and learns from them what failure to look for.
    pub fn check_ends(&mut self, good: (&str, Candidate), bad: (&str, Candidate)) -> Result<()> {
        self.check_ends_with(good.0, bad.0, |hunt, is_good| {
            if is_good { hunt.observe(good.0, good.1) } else { hunt.observe(bad.0, bad.1) }
        })
    }

    pub fn check_ends_with(
        &mut self,
        good: &str,
        bad: &str,
        mut observe: impl FnMut(&mut Self, bool) -> Result<(Observation, bool)>,
    ) -> Result<()> {
        self.time_limit = END_TIME_LIMIT;
        progress::note(format!("checking the bad end, {bad}"));
        let (at_bad, bad_reused) = observe(self, false)?;
        if let Seen::CannotStart(reason) = &at_bad.seen {
            anyhow::bail!(
                Failure::input(reason).hint("the command runs in the current folder, with the candidate first on PATH")
            );
        }
        progress::note(format!("checking the good end, {good}"));
        let (at_good, good_reused) = observe(self, true)?;
        let quarry = Quarry::new((good, &at_good), (bad, &at_bad), self.any_failure)?;
        progress::note(format!("looking for: {}", quarry.symptom().1.summary));
        let slower = if quarry.symptom().1.timed_out { at_good.seconds } else { at_good.seconds.max(at_bad.seconds) };
        self.time_limit = Duration::from_secs_f64(slower * PATIENCE).max(SHORTEST_TIME_LIMIT);
        self.quarry = Some(quarry);
        self.judge(bad, &at_bad, bad_reused);
        self.judge(good, &at_good, good_reused);
        Ok(())
    }

    pub fn verdict(&mut self, name: &str, candidate: Candidate) -> Result<Verdict> {
        let (observation, reused) = self.observe(name, candidate)?;
        Ok(self.judge(name, &observation, reused))
    }

    pub fn judge(&mut self, name: &str, observation: &Observation, reused: bool) -> Verdict {
        let quarry = self.quarry.as_ref().expect("the ends are checked first");
        let (verdict, is_blind) =
            (quarry.judge(observation), quarry.symptom().1.is_assertion && observation.has_assertions.is_none());
        let (word, reason) = match &verdict {
            Verdict::Good => ("good", is_blind.then(|| "it is not known to have assertions".into())),
            Verdict::Bad => ("bad", None),
            Verdict::Untestable(reason) => ("untestable", reason.lines().next().map(str::to_owned)),
        };
        if !self.steps.iter().any(|step| step.name == name) {
            let why = reason.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
            progress::note(format!(
                "{name}: {word}{why}{}",
                if reused { ", as an earlier candidate that is the same" } else { "" }
            ));
            self.steps.push(Step {
                name: name.to_owned(),
                verdict: word,
                reason,
                log: observation.log.clone(),
                reused,
            });
        }
        verdict
    }

    /// Searches a series of `length` whose ends are known. `verdict_at` is also shown the search, to look ahead in it.
    pub fn narrow(
        &mut self,
        length: usize,
        old_is_good: bool,
        mut verdict_at: impl FnMut(&mut Self, usize, &Search) -> Result<Verdict>,
    ) -> Result<(usize, usize)> {
        let mut search = Search::new(length);
        while search.next().is_some() {
            let slots = self.session().launcher.as_ref().map_or(1, |launcher| launcher.slots);
            let (steps, (before, after)) = (search.rounds_left(slots), search.bounds());
            let mean =
                self.durations.iter().skip(1).sum::<f64>() / self.durations.len().saturating_sub(1).max(1) as f64;
            let time = if mean > 0.0 {
                format!(", about {}", progress::duration((mean * f64::from(steps)).ceil()))
            } else {
                String::new()
            };
            progress::note(format!(
                "{} suspects, about {steps} step{} left{time}",
                after - before,
                if steps == 1 { "" } else { "s" }
            ));
            let indices = search.next_several(slots);
            if indices.len() > 1 {
                self.observe_together(&indices, |hunt, index| verdict_at(hunt, index, &search))?;
            }
            for index in indices {
                let verdict = verdict_at(self, index, &search)?;
                search.record(index, side(&verdict, old_is_good));
            }
        }
        Ok(search.bounds())
    }

    /// Fills the journal for several candidates at once. Only the series knows what each is, so `ask` is run for each up to
    /// the point where it would start a job.
    fn observe_together(
        &mut self,
        indices: &[usize],
        mut ask: impl FnMut(&mut Self, usize) -> Result<Verdict>,
    ) -> Result<()> {
        self.queue = Some(Vec::new());
        let asked = indices.iter().try_for_each(|&index| match ask(self, index) {
            Err(error) if !error.is::<Queued>() => Err(error),
            _ => Ok(()),
        });
        let queue = self.queue.take().unwrap_or_default();
        asked.and_then(|()| self.run_jobs(queue))
    }

    /// Whatever the other jobs have found is kept, even if one fails.
    fn run_jobs(&mut self, mut errands: Vec<Errand>) -> Result<()> {
        let (started, session) = (Instant::now(), self.session());
        let Some(launcher) = session.launcher.as_ref().filter(|_| !errands.is_empty()) else { return Ok(()) };
        errands.iter_mut().enumerate().for_each(|(slot, errand)| errand.order.slot = slot);
        progress::note(format!(
            "in jobs: {}",
            progress::some_of(&Vec::from_iter(errands.iter().map(|errand| &errand.name)))
        ));
        let reports = parallel::map(&errands, launcher.slots, |Errand { name, order, log, .. }| {
            launcher.run::<job::Report>("observe", order, name, &log.with_extension("job.log"))
        });
        let record = |(errand, report): (&Errand, Result<job::Report>)| {
            let job::Report { observation, output, log } = report?;
            cache::write_atomically(&errand.log, log.as_bytes())?;
            let log = observation.log.as_ref().map(|_| errand.log.clone());
            self.journal
                .record(&Vec::from_iter([errand.inputs].into_iter().chain(output)), &Observation { log, ..observation })
        };
        let recorded = Vec::from_iter(errands.iter().zip(reports).map(record));
        self.durations.push(started.elapsed().as_secs_f64());
        recorded.into_iter().collect()
    }

    /// What the candidate does, and whether another candidate of this run had already shown it.
    pub fn observe(&mut self, name: &str, candidate: Candidate) -> Result<(Observation, bool)> {
        let (started, began) = (Instant::now(), SystemTime::now());
        let file_name: String =
            name.replace(|c: char| !c.is_alphanumeric() && !"-.@+".contains(c), "_").chars().take(120).collect();
        let log = self.session().store().cache.log(&self.label, &file_name);
        let setting = Setting { root: self.root(), log, time_limit: self.time_limit, pushes: false };
        let mut keys = Vec::new();
        let observed = match self.observe_afresh(name, candidate, &setting, &mut keys) {
            Err(error) if error.is::<Queued>() => return Err(error),
            observed => observed,
        };
        let reused = keys.iter().any(|key| self.met.contains(key));
        if self.queue.is_none() {
            self.met.extend(&keys);
        }
        // Before the ends are known, bad input is the user's and not the candidate's.
        let is_its_own = self.quarry.is_some() || !keys.is_empty();
        let observation = observed.or_else(|error| self.trial.observe_failure(error, &setting, is_its_own))?;
        if keys.iter().any(|key| self.journal.get(*key).is_none()) {
            self.journal.record(&keys, &observation)?;
            self.durations.extend((!reused).then(|| started.elapsed().as_secs_f64()));
            self.session().hold_to_budget(began)?;
        }
        Ok((observation, reused))
    }

    /// Adds to `keys` the digest of the candidate's inputs and then of its output, and stops at one that the journal has.
    fn observe_afresh(
        &mut self,
        name: &str,
        candidate: Candidate,
        setting: &Setting,
        keys: &mut Vec<Digest>,
    ) -> Result<Observation> {
        let (subject, inputs) = self.trial.subject(candidate, self.only)?;
        keys.push(inputs);
        if self.journal.get(inputs).is_none() && self.session().launcher.is_some() {
            let order = job::Order::new(&self.trial, &subject, &self.label, self.time_limit);
            let errand = Errand { name: name.to_owned(), inputs, order, log: setting.log.clone() };
            let Some(queue) = &mut self.queue else {
                self.run_jobs(vec![errand])?;
                return self.journal.get(inputs).context("the job's answer was just recorded");
            };
            if queue.iter().all(|other| other.inputs != inputs) {
                queue.push(errand);
            }
            anyhow::bail!(Queued);
        }
        let known = |output: Digest| {
            keys.push(output);
            self.journal.get(output)
        };
        self.journal.get(inputs).map_or_else(|| self.trial.try_out(&subject, setting, known), Ok)
    }

    fn root(&self) -> PathBuf {
        self.session().store().cache.assembled(&self.label)
    }

    /// Ends a bisection that will not be resumed.
    pub fn close(self) -> Result<(Vec<Step>, Option<Quarry>)> {
        cache::remove(&self.root())?;
        self.journal.close()?;
        Ok((self.steps, self.quarry))
    }
}

pub fn side(verdict: &Verdict, old_is_good: bool) -> Side {
    match verdict {
        Verdict::Untestable(_) => Side::Untestable,
        _ if (*verdict == Verdict::Good) == old_is_good => Side::Old,
        _ => Side::New,
    }
}
