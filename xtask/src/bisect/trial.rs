//! Puts one root to the test: with the user's command, with a suite, or by having built it at all.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use regex::bytes::{NoExpand, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::verdict::{Check, Observation, Seen, Symptom};
use crate::build::targets::Targets;
use crate::diagnose::{Finding, Kind, diagnose};
use crate::error::Failure;
use crate::load::suite::Harness;
use crate::options::{Choice, RootChoice};
use crate::process::{self, Command};
use crate::resolve::brief::Whole;
use crate::resolve::usage::Usage;
use crate::session::Session;
use crate::store::cache::with_parent;
use crate::testing::campaign::{Campaign, Selection};
use crate::testing::case::Capped;
use crate::testing::report::full_name;
use crate::testing::result::{Level, Outcome, STAGES};
use crate::testing::runner::Wish;

/// With this status a command says that it cannot judge the candidate, as it would to git.
const SKIP_CODE: i32 = 125;
const ASSERTIONS_FACT: &str = "llvm.assertions";
const DETAIL_LINES: usize = 12;
/// A log stops growing here, though the output is still searched for `--match`.
const LONGEST_LOG: usize = 256 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub enum Test {
    Command(Vec<String>),
    Suites {
        names: Vec<String>,
        filter: Option<String>,
        runner: Option<String>,
        sources: Box<Whole>,
    },
    /// Of just these Ninja targets, if there are any.
    BuildFails(Targets),
}

pub struct Trial<'a> {
    pub session: &'a Session,
    pub harness: &'a Harness,
    pub choice: Choice,
    pub test: Test,
    pub pattern: Option<Regex>,
    pub repeat: u32,
    /// The user's own limit, in seconds.
    pub timeout: Option<u32>,
}

impl Trial<'_> {
    pub fn parse_pattern(pattern: &str) -> Result<Regex, Failure> {
        RegexBuilder::new(pattern)
            .multi_line(true)
            .crlf(true)
            .build()
            .map_err(|error| Failure::input(format!("`--match`: {error}")))
    }

    /// A failure in any of the repeats counts.
    pub fn observe(&self, prefix: &Path, usage: &Usage, log: PathBuf, default_limit: Duration) -> Result<Observation> {
        let mut observation = Observation { log: Some(log.clone()), ..Observation::of(Seen::one(None)) };
        match &self.test {
            Test::BuildFails(_) => return Ok(Observation::of(Seen::one(None))),
            Test::Command(words) => {
                let limit = self.timeout.map_or(default_limit, |seconds| Duration::from_secs(seconds.into()));
                observation.used_own_program = usage
                    .folders("PATH", prefix)
                    .iter()
                    .any(|folder| !words[0].contains('/') && Path::new(folder).join(&words[0]).is_file());
                for _ in 0..self.repeat {
                    let started = Instant::now();
                    observation.seen = self.run_command(words, prefix, usage, &log, limit)?;
                    observation.seconds = observation.seconds.max(started.elapsed().as_secs_f64());
                    if !matches!(observation.seen, Seen::Tested(_)) || observation.first_failure().is_some() {
                        break;
                    }
                }
            }
            Test::Suites { names, filter, runner, sources } => {
                let filter = filter.as_deref().map(regex::Regex::new).transpose()?;
                let selection = Selection {
                    suites: names,
                    filter: filter.as_ref(),
                    timeout: self.timeout,
                    finalize_for: None,
                    sources_from: Some(&sources.0),
                };
                observation.seen = self.run_suites(&selection, runner.as_deref(), prefix, &log)?;
            }
        }
        let facts = crate::probe::facts(&self.session.workspace, self.session.store(), prefix, usage, 1, |name| {
            name == ASSERTIONS_FACT
        })?;
        observation.has_assertions = facts.get(ASSERTIONS_FACT).cloned().flatten().map(|mode| mode == "ON");
        Ok(observation)
    }

    fn run_command(&self, words: &[String], prefix: &Path, usage: &Usage, log: &Path, limit: Duration) -> Result<Seen> {
        let command = Command::new(words).env(usage.environment(prefix, std::env::vars_os())).env(&self.harness.env);
        let (mut file, mut written, mut matched, mut trouble) =
            (std::io::BufWriter::new(with_parent(log, || fs_err::File::create(log))?), 0, false, Ok(()));
        let on_line = |line: &[u8]| {
            matched |= self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(line.trim_ascii_end()));
            written += line.len();
            if written <= LONGEST_LOG && trouble.is_ok() {
                trouble = file.write_all(line);
            }
            true
        };
        let ending = command.stream_within(limit, on_line, true);
        trouble.and_then(|()| file.flush())?;
        let what_happened = match ending {
            Err(error) => return Ok(Seen::CannotStart(error.to_string())),
            Ok(Some(status)) if status.success() => return Ok(Seen::one(None)),
            Ok(Some(status)) if status.code() == Some(SKIP_CODE) => {
                return Ok(Seen::Untestable(format!("the command exited with status {SKIP_CODE}")));
            }
            Ok(Some(status)) => format!("the command {}", process::describe(status)),
            Ok(None) => format!("the command timed out after {} s", limit.as_secs()),
        };
        let symptom = self.symptom(&what_happened, &fs_err::read(log)?, prefix)?;
        Ok(Seen::one(Some(Symptom { matches: symptom.matches.map(|in_log| in_log || matched), ..symptom })))
    }

    fn run_suites(&self, selection: &Selection, runner: Option<&str>, prefix: &Path, log: &Path) -> Result<Seen> {
        let wish = Wish::parse(self.harness, runner)?;
        let choice = RootChoice {
            root: Some(prefix.to_owned()),
            choice: Choice { arch: self.choice.arch.clone(), host: self.choice.host.clone(), ..Choice::default() },
        };
        let (mut checks, mut outputs) = (BTreeMap::<String, Check>::new(), String::new());
        let run = Campaign::with(self.session, self.harness, &choice, selection, |campaign| {
            let runner = campaign.runner(&wish)?;
            for _ in 0..self.repeat {
                for result in campaign.run(&runner, 0)? {
                    let name = full_name(&result);
                    if checks.get(&name).is_some_and(|check| check.failure.is_some()) {
                        continue;
                    }
                    let reason = result.reason.as_deref().unwrap_or_default();
                    let failure = (result.outcome == Outcome::Fail)
                        .then(|| self.symptom(reason, result.output.as_bytes(), prefix))
                        .transpose()?;
                    outputs
                        .extend(failure.as_ref().map(|_| format!("gfxforge: {name}: {reason}\n{}\n", result.output)));
                    checks.insert(name, Check { reached: result.reached, failure });
                }
            }
            // A stage that passes must be seen to, or its failure at the bad end would have nothing to differ from.
            let plans = if checks.is_empty() { &[] } else { &campaign.plans[..] };
            for plan in plans {
                for name in STAGES.map(|stage| format!("{}: {stage}", plan.label())) {
                    if checks.entry(name).or_insert(Check { reached: Level::None, failure: None }).failure.is_some() {
                        break;
                    }
                }
            }
            Ok(())
        });
        crate::store::cache::write_atomically(log, outputs.as_bytes())?;
        match run {
            Err(error) if Failure::of(&error).status == crate::error::Status::Failed => {
                Ok(Seen::Untestable(format!("{error:#}")))
            }
            Err(error) => Err(error),
            Ok(()) if checks.is_empty() => Ok(Seen::Untestable("no test was selected".into())),
            Ok(()) => Ok(Seen::Tested(checks)),
        }
    }

    /// Fails if the machine, not the candidate, is at fault.
    pub fn symptom(&self, what_happened: &str, output: &[u8], prefix: &Path) -> Result<Symptom> {
        // Installs lie in different folders, which must not make their failures differ.
        let anywhere =
            Regex::new(&regex::escape(&prefix.to_string_lossy()))?.replace_all(output, NoExpand(b"/ROCM_PATH"));
        let diagnosis = diagnose(&anywhere[..], None)?;
        let finding = diagnosis.main_finding();
        if diagnosis.findings.iter().any(|finding| finding.kind == Kind::DiskFull) {
            anyhow::bail!(Failure::surroundings(format!("the disk is full\n{diagnosis}")));
        }
        let tail = Capped::of(&String::from_utf8_lossy(output));
        let tail: Vec<&str> = tail.lines().collect();
        let timed_out = what_happened.contains("timed out");
        Ok(Symptom {
            summary: finding.filter(|_| !timed_out).map_or(what_happened.to_owned(), Finding::headline),
            details: if finding.is_some() {
                diagnosis.to_string()
            } else {
                tail[tail.len().saturating_sub(DETAIL_LINES)..].join("\n")
            },
            signature: finding.filter(|_| !timed_out).map(|finding| finding.signature.clone()),
            is_assertion: finding.is_some_and(|finding| finding.kind == Kind::Assertion),
            timed_out,
            matches: self.pattern.as_ref().map(|pattern| pattern.is_match(output)),
        })
    }
}
