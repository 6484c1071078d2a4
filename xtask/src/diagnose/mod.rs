//! Reduces a build or test log to its first real errors.
//!
//! `lines` streams the log, `rules` says what one line means, `collect` finds where each failure begins, `failure` and
//! `crash` read the rest of it, `signature` names it, `symbols` searches the build tree and `report` words the result.
//! Memory does not grow with the log, and nothing here depends on the rest of the crate.

mod collect;
mod crash;
mod failure;
mod lines;
mod report;
mod rules;
mod signature;
mod symbols;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Reads `log` to its end. The libraries under `build_tree` are searched for any undefined symbols.
pub fn diagnose(log: impl Read, build_tree: Option<&Path>) -> io::Result<Diagnosis> {
    let mut collector = collect::Collector::default();
    lines::for_each_block(log, |text, start| collector.read_block(text, start))?;
    let mut diagnosis = collector.finish();
    if let Some(build_tree) = build_tree {
        symbols::name_defining_libraries(&mut diagnosis.findings, build_tree);
    }
    Ok(diagnosis)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    /// The first distinct failures, in the order of the log.
    pub findings: Vec<Finding>,
    /// Errors that came after `findings` was full and repeat none of them.
    pub omitted: u64,
    /// The log held too many errors to examine them all, so every count is a lower bound.
    pub flooded: bool,
}

impl Diagnosis {
    /// What tells this failure from another, or `None` if the log does not say why it failed.
    pub fn signature(&self) -> Option<&str> {
        self.main_finding().map(|finding| finding.signature.as_str())
    }

    /// Whether memory or the disk ran out, so that the failure says nothing about the code.
    pub fn shows_exhaustion(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind.is_exhaustion())
    }

    /// The finding that best explains the failure.
    pub fn main_finding(&self) -> Option<&Finding> {
        let vagueness = |finding: &&Finding| match finding.kind {
            // A test runner announces a failure before it prints the output that explains it.
            Kind::TestFailure => 2,
            Kind::Other => 1,
            _ => 0,
        };
        let explained = self.findings.iter().filter(|finding| finding.kind != Kind::StepFailed);
        explained.min_by_key(vagueness)
    }
}

impl Finding {
    /// The kind and the message, without what differs between occurrences.
    pub fn headline(&self) -> String {
        Self { location: None, count: 1, ..self.clone() }.to_string()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub message: String,
    /// The same for two failures that differ only in paths, line numbers and addresses.
    pub signature: String,
    /// How often the failure occurs. The other fields describe its first occurrence.
    pub count: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<Location>,
    /// The output that Ninja was building.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// Context from the log, such as why an overload was rejected or which pass was running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The demangled name in an undefined reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The libraries that export `symbol`, relative to the build tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub defined_in: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproducer: Option<Reproducer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    CompileError,
    ApiMismatch,
    UndefinedReference,
    LinkError,
    Assertion,
    Crash,
    VerifierError,
    OutOfMemory,
    DiskFull,
    CmakeError,
    PythonError,
    TestFailure,
    /// A build step failed and printed no cause that is recognised. Reported only when there is nothing else.
    StepFailed,
    #[default]
    Other,
}

impl Kind {
    /// The serialised name, which also starts a signature.
    pub fn name(self) -> &'static str {
        match self {
            Kind::CompileError => "compile-error",
            Kind::ApiMismatch => "api-mismatch",
            Kind::UndefinedReference => "undefined-reference",
            Kind::LinkError => "link-error",
            Kind::Assertion => "assertion",
            Kind::Crash => "crash",
            Kind::VerifierError => "verifier-error",
            Kind::OutOfMemory => "out-of-memory",
            Kind::DiskFull => "disk-full",
            Kind::CmakeError => "cmake-error",
            Kind::PythonError => "python-error",
            Kind::TestFailure => "test-failure",
            Kind::StepFailed => "step-failed",
            Kind::Other => "other",
        }
    }

    fn is_exhaustion(self) -> bool {
        matches!(self, Kind::OutOfMemory | Kind::DiskFull)
    }

    /// The process died, so a stack dump and a report of the signal may follow.
    fn is_fatal(self) -> bool {
        self.is_exhaustion() || matches!(self, Kind::Assertion | Kind::Crash | Kind::VerifierError)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub file: String,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

/// What is needed to repeat a crash. Both fields come from the log, so neither is checked or safe to run unseen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reproducer {
    /// The preprocessed sources and the script that the compiler wrote.
    pub files: Vec<String>,
    /// A shell command that runs the script or, without one, the arguments of the program that crashed.
    pub command: Option<String>,
}
