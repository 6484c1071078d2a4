//! What happened to one test. A list of these is both the JSON report and a baseline.

use serde::{Deserialize, Serialize};

use crate::diagnose::{Diagnosis, Finding, diagnose};

/// Failures of a whole suite are reported as tests of these names, in this order. While they do not fail, they are absent.
pub const STAGES: [&str; 2] = [CONFIGURE, BUILD];
pub const CONFIGURE: &str = "(configure)";
pub const BUILD: &str = "(build)";

/// How far a test got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    #[default]
    #[value(skip)]
    None,
    /// It compiled and linked, with code for the target
    Built,
    /// comgr read its code objects
    Loaded,
    /// It executed under an emulator
    Emulated,
    /// It executed
    Ran,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail,
    #[default]
    NotRun,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    NewFailure,
    KnownFailure,
    Fixed,
    Missing,
    #[default]
    None,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct TestResult {
    pub suite: String,
    pub name: String,
    /// `None` for a test that does not depend on a GPU target.
    #[serde(default)]
    pub arch: Option<String>,
    pub outcome: Outcome,
    #[serde(default)]
    pub reached: Level,
    #[serde(default)]
    pub change: Change,
    /// It failed, and passed when tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
    /// It passed in the baseline, and now skips itself or is disabled.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_longer_run: bool,
    #[serde(default)]
    pub seconds: f64,
    /// Why it failed or did not run, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What the suite says of this failure, if it expects it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_cause: Option<String>,
    #[serde(default, skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Diagnosis>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
    /// Whether it stopped short only because this machine or toolchain could take it no further.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_back: bool,
    #[serde(skip)]
    pub lacks_device_code: bool,
}

/// The word that JSON has for one of the enums here.
pub fn word(value: impl Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| Some(value.as_str()?.to_owned())).unwrap_or_default()
}

impl TestResult {
    pub fn fail(&mut self, reason: impl Into<String>, output: String) {
        self.diagnosis = diagnose(output.as_bytes(), None).ok().filter(|diagnosis| !diagnosis.findings.is_empty());
        (self.outcome, self.reason, self.output) = (Outcome::Fail, Some(reason.into()), output);
    }

    pub fn skip(&mut self, reason: impl Into<String>) {
        (self.outcome, self.reason) = (Outcome::NotRun, Some(reason.into()));
    }

    pub fn pass(&mut self) {
        (self.outcome, self.reason) = (Outcome::Pass, None);
    }

    pub fn fails_the_run(&self) -> bool {
        matches!(self.change, Change::NewFailure | Change::Missing)
    }

    /// The suite and the target.
    pub fn group(&self) -> String {
        self.arch.as_ref().map_or(self.suite.clone(), |arch| format!("{} ({arch})", self.suite))
    }

    /// One line on what went wrong.
    pub fn cause(&self) -> String {
        let diagnosed = self.diagnosis.as_ref().and_then(Diagnosis::main_finding).map(Finding::headline);
        self.known_cause.clone().or(diagnosed).or(self.reason.clone()).unwrap_or_default()
    }
}
