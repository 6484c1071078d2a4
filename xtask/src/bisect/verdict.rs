//! What was seen of a candidate, and whether that is the failure being hunted. Observations are recorded raw, since what
//! they mean depends on how the two ends behave.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::diagnose::Kind;
use crate::error::Failure;
use crate::testing::result::Level;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Observation {
    pub seen: Seen,
    /// How long the test took.
    pub seconds: f64,
    pub has_assertions: Option<bool>,
    /// Whether the command's program was the candidate's own.
    pub used_own_program: bool,
    pub log: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen {
    /// By test. A command or a build is one test with no name.
    Tested(BTreeMap<String, Check>),
    DoesNotBuild(String),
    CannotStart(String),
    Untestable(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    pub reached: Level,
    pub failure: Option<Symptom>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Symptom {
    /// One line.
    pub summary: String,
    /// The diagnosis, or else the end of the output.
    pub details: String,
    pub signature: Option<String>,
    pub is_assertion: bool,
    pub timed_out: bool,
    /// Whether the output has `--match`, if that was given.
    pub matches: Option<bool>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Verdict {
    Good,
    Bad,
    Untestable(String),
}

impl Observation {
    pub fn of(seen: Seen) -> Self {
        Self { seen, seconds: 0.0, has_assertions: None, used_own_program: false, log: None }
    }

    fn checks(&self) -> Result<&BTreeMap<String, Check>, String> {
        match &self.seen {
            Seen::Tested(checks) => Ok(checks),
            Seen::DoesNotBuild(reason) => Err(format!("it does not build: {reason}")),
            Seen::CannotStart(reason) | Seen::Untestable(reason) => Err(reason.clone()),
        }
    }

    pub fn first_failure(&self) -> Option<&Symptom> {
        self.checks().ok()?.values().find_map(|check| check.failure.as_ref())
    }
}

impl Seen {
    pub fn one(failure: Option<Symptom>) -> Self {
        Self::Tested([(String::new(), Check { reached: Level::Ran, failure })].into())
    }
}

/// The difference between the two ends.
pub struct Quarry {
    /// Each test that fails at the bad end only, with its failure there and how far it gets at the good end.
    tests: BTreeMap<String, (Symptom, Level)>,
    any_failure: bool,
    needs_assertions: bool,
    needs_own_program: bool,
}

impl Quarry {
    /// Each end is given with its name.
    pub fn new(good: (&str, &Observation), bad: (&str, &Observation), any_failure: bool) -> Result<Self> {
        let refuse = |message: String, end: &Observation| {
            end.log
                .iter()
                .fold(Failure::input(message), |failure, log| failure.hint(format!("its log is {}", log.display())))
        };
        let checks_of = |which: &str, (name, end): (&str, &Observation)| {
            end.checks()
                .cloned()
                .map_err(|reason| refuse(format!("the {which} end, {name}, cannot be tested: {reason}"), end))
        };
        let (at_good, at_bad) = (checks_of("good", good)?, checks_of("bad", bad)?);
        let differs = |(name, check): (&String, &Check)| {
            let (symptom, before) =
                (check.failure.clone()?, at_good.get(name).filter(|before| before.failure.is_none())?);
            (before.reached >= check.reached).then(|| (name.clone(), (symptom, before.reached)))
        };
        let mut tests: BTreeMap<_, _> = at_bad.iter().filter_map(differs).collect();
        if tests.is_empty() {
            bail!(match (good.1.first_failure(), bad.1.first_failure()) {
                (None, None) => refuse(
                    format!("both ends pass, so there is nothing to find between {} and {}", good.0, bad.0),
                    bad.1
                )
                .hint("if the failure comes and goes, give `--repeat N`"),
                (Some(_), None) =>
                    refuse(format!("the good end, {}, fails, and the bad end, {}, passes", good.0, bad.0), good.1)
                        .hint("swap them"),
                (None, Some(_)) =>
                    refuse(format!("the good end, {}, does not get as far as the test that fails", good.0), good.1),
                (Some(early), Some(late)) => refuse(
                    format!(
                        "both ends fail, so there is nothing to find:\n  {}: {}\n  {}: {}",
                        good.0, early.summary, bad.0, late.summary
                    ),
                    good.1
                ),
            });
        }
        tests.retain(|_, (symptom, _)| symptom.matches != Some(false));
        if tests.is_empty() {
            bail!(refuse(format!("the bad end, {}, fails, but its output lacks the text of `--match`", bad.0), bad.1));
        }
        // If the bad end's LLVM has no assertions, the one that failed is some other program's.
        let needs_assertions =
            bad.1.has_assertions == Some(true) && tests.values().all(|(symptom, _)| symptom.is_assertion);
        let quarry = Self {
            tests,
            any_failure,
            needs_assertions,
            needs_own_program: good.1.used_own_program && bad.1.used_own_program,
        };
        if let Verdict::Untestable(reason) = quarry.judge(good.1) {
            bail!(refuse(format!("the good end, {}, cannot be tested: {reason}", good.0), good.1));
        }
        Ok(quarry)
    }

    /// The failure at the bad end, and the test that has it.
    pub fn symptom(&self) -> (&str, &Symptom) {
        self.tests.iter().map(|(name, (symptom, _))| (name.as_str(), symptom)).next().expect("there is at least one")
    }

    fn is_same(&self, expected: &Symptom, found: &Symptom) -> bool {
        // A failure with no signature may well be a crash, but it is not an error that the tools put into words.
        let is_crash = found.signature.as_ref().is_some_and(|signature| signature.starts_with(Kind::Crash.name()));
        let has_same_cause = expected.signature == found.signature || (expected.signature.is_none() && is_crash);
        found.matches.unwrap_or(self.any_failure || (expected.timed_out == found.timed_out && has_same_cause))
    }

    pub fn judge(&self, observation: &Observation) -> Verdict {
        let checks = match observation.checks() {
            Ok(checks) => checks,
            Err(reason) => return Verdict::Untestable(reason),
        };
        if self.needs_own_program && !observation.used_own_program {
            return Verdict::Untestable("it lacks the program, and the machine's own would answer for it".into());
        }
        let mut doubt = None;
        for (name, (expected, reach)) in &self.tests {
            match checks.get(name) {
                Some(Check { failure: Some(found), .. }) if self.is_same(expected, found) => return Verdict::Bad,
                Some(Check { failure: Some(found), .. }) => {
                    doubt = Some(format!("it fails differently: {}", found.summary))
                }
                Some(check) if check.reached >= *reach => {}
                _ => doubt = Some(format!("{name} did not run")),
            }
        }
        let lacks_assertions = self.needs_assertions && observation.has_assertions == Some(false);
        doubt
            .or(lacks_assertions.then(|| "it has no assertions, and the failure is one".into()))
            .map_or(Verdict::Good, Verdict::Untestable)
    }
}
