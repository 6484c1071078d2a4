//! Finds the change that broke or mended something: over a feed's entries, over one source's commits, or between two
//! toolchains. A candidate counts as bad only if it has the bad end's failure; what cannot be told leaves a range.

pub mod commits;
pub mod components;
mod history;
pub mod journal;
pub mod nightlies;
pub mod report;
pub mod search;
pub mod trial;
pub mod verdict;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde::Serialize;

use self::journal::Journal;
use self::search::{Search, Side};
use self::trial::{Test, Trial};
use self::verdict::{Observation, Quarry, Seen, Verdict};
use crate::assemble;
use crate::cli::Choice;
use crate::digest::Digest;
use crate::error::{Failure, Status};
use crate::feeds::entry::Handle;
use crate::load::toolchain::Toolchain;
use crate::progress;
use crate::resolve::sources::Override;
use crate::resolve::usage::Usage;
use crate::session::Session;
use crate::store::cache;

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
        let verdict = self.quarry.as_ref().expect("the ends are checked first").judge(observation);
        let (word, reason) = match &verdict {
            Verdict::Good => ("good", None),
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
        while let Some(index) = search.next() {
            let (steps, (before, after)) = (search.steps_left(), search.bounds());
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
            let verdict = verdict_at(self, index, &search)?;
            search.record(index, side(&verdict, old_is_good));
        }
        Ok(search.bounds())
    }

    /// What the candidate does, and whether another candidate of this run had already shown it.
    pub fn observe(&mut self, name: &str, candidate: Candidate) -> Result<(Observation, bool)> {
        let (started, began) = (Instant::now(), SystemTime::now());
        let log = self.session().store().cache.log(
            &self.label,
            &name
                .replace(|c: char| !c.is_alphanumeric() && !"-.@+".contains(c), "_")
                .chars()
                .take(120)
                .collect::<String>(),
        );
        let mut keys = Vec::new();
        let observed = self.observe_afresh(candidate, log.clone(), &mut keys);
        let reused = keys.iter().any(|key| self.met.contains(key));
        self.met.extend(&keys);
        let observation = match observed {
            Ok(observation) => observation,
            Err(error) => self.observe_failure(error, log, !keys.is_empty())?,
        };
        if keys.iter().any(|key| self.journal.get(*key).is_none()) {
            self.journal.record(&keys, &observation)?;
            self.durations.extend((!reused).then(|| started.elapsed().as_secs_f64()));
            self.session().hold_to_budget(began)?;
        }
        Ok((observation, reused))
    }

    /// Adds to `keys` the digest of the candidate's inputs and then of its output, and stops at one that the journal has.
    fn observe_afresh(&self, candidate: Candidate, log: PathBuf, keys: &mut Vec<Digest>) -> Result<Observation> {
        let (session, choice) = (self.session(), &self.trial.choice);
        let mut known = |key: Digest| {
            keys.push(key);
            self.journal.get(key)
        };
        let chosen = match candidate {
            Candidate::Entry(handle) => match handle.entry.install() {
                Some(prefix) => {
                    let usage = Usage::of_foreign_root(&session.workspace, &session.targets(choice)?)?;
                    return known(Digest::of_json(prefix))
                        .map_or_else(|| self.trial.observe(prefix, &usage, log, self.time_limit), Ok);
                }
                None => session.resolve(
                    handle.toolchain(true)?,
                    &Choice { arch: choice.arch.clone(), ..Choice::default() },
                    &[],
                )?,
            },
            Candidate::Built(state) => session.resolve(
                Toolchain::clone(&state.toolchain),
                &Choice { overrides: state.overrides.clone(), ..choice.clone() },
                self.only,
            )?,
        };
        let builder = session.builder(&chosen);
        if let Some(observation) = known(builder.input_key()?) {
            return Ok(observation);
        }
        let done = builder.build(|_| true)?;
        if matches!(self.trial.test, Test::BuildFails) {
            return Ok(Observation::of(Seen::one(None)));
        }
        if let Some(observation) =
            known(Digest::of_json(&Vec::from_iter(done.values().map(|finished| finished.digest))))
        {
            return Ok(observation);
        }
        let usage = Usage::with_or_without_targets(&chosen.resolved, &session.workspace)?;
        let root = assemble::assemble_scratch(session.store(), &done, &usage, &self.root())?;
        self.trial.observe(&root.prefix, &usage, log, self.time_limit)
    }

    /// What it means that a candidate could not be made. If the machine is at fault, the bisection stops, to be resumed.
    fn observe_failure(&self, error: anyhow::Error, log: PathBuf, was_fetched: bool) -> Result<Observation> {
        let failure = Failure::of(&error);
        let message = failure.to_string();
        match failure.status {
            Status::Failed => {
                let output = failure.log.as_ref().and_then(|log| std::fs::read(log).ok()).unwrap_or_default();
                let output = [&output, message.as_bytes()].concat();
                if crate::diagnose::diagnose(&output[..], None)?
                    .findings
                    .iter()
                    .any(|finding| finding.kind.is_exhaustion())
                {
                    return Err(Failure::surroundings(message).into());
                }
                cache::write_atomically(&log, &output)?;
                let symptom = self.trial.symptom(message.lines().next().unwrap_or_default(), &output, &self.root())?;
                let is_the_test = matches!(self.trial.test, Test::BuildFails) && failure.log.is_some();
                Ok(Observation {
                    log: Some(log),
                    ..Observation::of(if is_the_test {
                        Seen::one(Some(symptom))
                    } else {
                        Seen::DoesNotBuild(symptom.summary)
                    })
                })
            }
            // Before the ends are known, bad input is the user's and not the candidate's.
            Status::BadInput if self.quarry.is_some() || was_fetched => {
                Ok(Observation::of(Seen::DoesNotBuild(message)))
            }
            Status::Surroundings if failure.is_gone => {
                Ok(Observation::of(Seen::Untestable(Vec::from_iter(message.split_whitespace()).join(" "))))
            }
            _ => Err(error),
        }
    }

    /// The one root that all candidates take turns in, so that a step writes only the files that differ.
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
