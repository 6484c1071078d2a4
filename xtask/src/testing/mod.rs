//! Takes each test as far as the machine allows: built, loaded, and emulated or run. A level that was not reached is
//! never reported, and a test that did not run has not passed.

pub mod baseline;
pub mod bundle;
pub mod campaign;
pub mod case;
mod ctest;
mod harness;
mod lit;
pub mod plan;
mod programs;
pub mod report;
mod reproducer;
pub mod result;
pub mod runner;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::{Regex, RegexSet};
use serde::{Deserialize, Serialize};

use self::case::{Batch, Case};
use self::plan::Plan;
use self::result::{CONFIGURE, Outcome, TestResult};
use self::runner::Runner;
use crate::arch::Target;
use crate::assemble::check::system_path;
use crate::digest::Digest;
use crate::fetch::Fetcher;
use crate::load::suite::{Harness, Kind};
use crate::load::toolchain::Host;
use crate::load::workspace::Workspace;
use crate::process::Command;
use crate::progress::Task;
use crate::resolve::usage::Usage;
use crate::store::checkout::Stamp;
use crate::store::{self, Store, utf8};

/// Seconds for one command that builds a test. It is there for a compiler that hangs.
const BUILD_TIME_LIMIT: f64 = 3600.0;

/// The root under test.
pub struct Subject {
    pub prefix: PathBuf,
    /// Changes whenever a test built against the root could come out differently.
    pub id: Digest,
    /// The environment of `run`, with nothing inherited.
    env: BTreeMap<String, String>,
}

impl Subject {
    /// `content` identifies the root's files, if that is known without looking at them.
    pub fn new(prefix: PathBuf, usage: &Usage, content: Option<Digest>) -> Result<Self> {
        let stamps = || {
            anyhow::Ok(Digest::of_json(&BTreeMap::from_iter(
                store::list_files(&prefix)?.into_iter().map(|path| (path.clone(), Stamp::of(&prefix.join(path)))),
            )))
        };
        let path = system_path()?;
        let compiler = Command::new(["g++", "--version"]).env([("PATH", &path)]).read_text()?;
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let env = usage
            .environment(&prefix, [("PATH".into(), path)])
            .into_iter()
            .map(|(name, value)| (text(name), text(value)))
            .collect();
        Ok(Self { id: Digest::of_json(&(&prefix, content.map_or_else(stamps, Ok)?, compiler)), prefix, env })
    }
}

/// What building tests needs.
pub struct Bench<'a> {
    pub workspace: &'a Workspace,
    pub fetcher: &'a Fetcher,
    pub host: &'a Host,
    pub harness: &'a Harness,
    pub subject: Subject,
    /// Holds the suites' sources and builds.
    pub folder: PathBuf,
    pub filter: Option<Regex>,
    pub finalize_for: Target,
    pub jobs: usize,
}

/// Tests that only need running.
#[derive(Serialize, Deserialize)]
pub struct Prepared {
    pub toolchain: String,
    pub batches: Vec<Batch>,
    /// The program that lists GPUs, if the root can have one.
    pub devices: Option<Case>,
}

impl Bench<'_> {
    fn store(&self) -> &Store {
        &self.fetcher.store
    }

    fn host_tools(&self) -> Result<PathBuf> {
        self.fetcher.host_tools(self.host)
    }

    /// The values of `${prefix}` and `${host}`.
    fn names(&self) -> Result<BTreeMap<String, String>> {
        Ok([
            ("prefix".into(), utf8(&self.subject.prefix)?.into()),
            ("host".into(), utf8(&self.fetcher.host_folder(self.host))?.into()),
        ]
        .into())
    }

    /// The environment for building and running in `folder`.
    fn environment(&self, folder: &Path, target: Option<&Target>) -> BTreeMap<String, String> {
        let mut env = self.subject.env.clone();
        env.entry("PATH".into())
            .or_default()
            .push_str(&format!(":{}/bin", self.fetcher.host_folder(self.host).display()));
        env.extend(["HOME", "TMPDIR"].map(|name| (name.to_owned(), folder.join("tmp").display().to_string())));
        env.extend(self.harness.env.clone());
        let features = target.iter().flat_map(|target| &target.features).map(|(name, on)| feature_word(name, *on));
        env.extend(features.filter_map(|feature| self.harness.feature_env.get(&feature).cloned()).flatten());
        env
    }

    pub fn devices_program(&self) -> Result<Option<Case>> {
        if self.harness.devices.is_empty() {
            return Ok(None);
        }
        let Some((mut commands, folder)) = self.harness_commands(std::slice::from_ref(&self.harness.devices), None)?
        else {
            return Ok(None);
        };
        let env = self.environment(&folder, None);
        Ok(Some(Case {
            command: commands.remove(0),
            folder: utf8(&folder)?.to_owned(),
            env,
            timeout: 120.0,
            ..Case::default()
        }))
    }

    /// Builds a suite's tests and loads their code. The folders stay ours while `then` uses the batch.
    pub fn build<T>(&self, plan: &Plan, then: impl FnOnce(Batch, &Task) -> Result<T>) -> Result<T> {
        let task = Task::start(&plan.label(), "building");
        let laid_out = plan.lay_out(self)?;
        if plan.steps.kind != Kind::Programs || plan.uses(&self.fetcher.host_folder(self.host)) {
            self.host_tools()?;
        }
        let (mut cases, in_order) = match (plan.prepare(&laid_out.tree)?, plan.steps.kind) {
            (Some((reason, output)), _) => (vec![Case::failed(CONFIGURE, reason, output)], false),
            (None, Kind::Ctest) => ctest::build(self, plan, &laid_out.tree, &task)?,
            (None, Kind::Programs) => (programs::build(self, plan, &laid_out.tree, &task)?, false),
            (None, Kind::Lit) => (Vec::new(), false),
        };
        if let Some(target) = &plan.target {
            task.stage("loading");
            harness::load_all(self, plan, target, &mut cases, &task)?;
        }
        for (_, output) in cases.iter_mut().filter_map(|case| case.failure.as_mut()) {
            *output = plan.with_users_paths(self.workspace, output);
        }
        then(plan.batch(cases, in_order), &task)
    }

    pub fn test(&self, plan: &Plan, runner: &Runner, retries: u32) -> Result<Vec<TestResult>> {
        self.build(plan, |batch, task| {
            task.stage("running");
            let is_lit = plan.steps.kind == Kind::Lit && batch.cases.is_empty();
            let results = if is_lit {
                lit::run(self, plan, retries, task)?
            } else {
                runner.run(self.harness, &batch, self.jobs, retries, task)?
            };
            with_known_causes(results, &batch)
        })
    }
}

pub fn with_known_causes(mut results: Vec<TestResult>, batch: &Batch) -> Result<Vec<TestResult>> {
    let known = RegexSet::new(batch.known_failures.iter().map(|(pattern, _)| pattern))?;
    for result in results.iter_mut().filter(|result| result.outcome == Outcome::Fail) {
        result.known_cause =
            known.matches(&result.name).iter().next().map(|index| batch.known_failures[index].1.clone());
    }
    Ok(results)
}

fn feature_word(name: &str, on: bool) -> String {
    format!("{name}{}", if on { '+' } else { '-' })
}

/// Whether the same input would fail the same way again, which a lack of time, memory or disk would not.
fn is_worth_remembering(failure: Option<&(String, String)>) -> bool {
    failure.is_none_or(|(reason, output)| {
        let is_exhaustion =
            crate::diagnose::diagnose(output.as_bytes(), None).is_ok_and(|diagnosis| diagnosis.shows_exhaustion());
        !is_exhaustion && !["timed out", "signal 9", "signal 15"].iter().any(|accident| reason.contains(accident))
    })
}
