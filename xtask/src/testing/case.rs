//! A test that has been built and is ready to run, here or on another machine.

use std::collections::{BTreeMap, VecDeque};
use std::process::ExitStatus;
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::{RegexSet, RegexSetBuilder};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::result::{Level, TestResult};
use crate::process::{self, Command};

/// Of a long output, this much is kept of the start and as much of the end.
const KEPT_BYTES: usize = 16 << 10;
/// A longer output is searched in pieces of this size, each as if it were all.
const SEARCHED_AT_ONCE: usize = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Case {
    pub name: String,
    pub command: Vec<String>,
    pub folder: String,
    /// Beyond the suite's own.
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub unset: std::collections::BTreeSet<String>,
    pub timeout: f64,
    pub criteria: Criteria,
    /// The tests that must not have failed before it.
    pub fixtures: Vec<String>,
    pub reached: Level,
    pub has_device_code: bool,
    /// Why it got no further, and the output that shows it.
    pub failure: Option<(String, String)>,
}

/// What decides a run, besides the exit code.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Criteria {
    pub disabled: bool,
    pub will_fail: bool,
    pub skip_code: Option<i32>,
    pub pass_patterns: Vec<String>,
    pub fail_patterns: Vec<String>,
    pub skip_patterns: Vec<String>,
}

/// The cases of one suite for one target.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Batch {
    pub suite: String,
    /// Set exactly if the tests need a GPU.
    pub arch: Option<String>,
    pub env: BTreeMap<String, String>,
    pub in_order: bool,
    /// Patterns for whole names, each with the cause of those tests' failures.
    pub known_failures: Vec<(String, String)>,
    pub cases: Vec<Case>,
}

impl Case {
    pub fn failed(name: &str, reason: impl Into<String>, output: String) -> Self {
        Self { name: name.to_owned(), failure: Some((reason.into(), output)), ..Self::default() }
    }
}

/// The start and the end of an output of any length.
#[derive(Default)]
pub struct Capped {
    start: Vec<u8>,
    end: VecDeque<u8>,
    dropped: usize,
}

impl Capped {
    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.start.len()));
        self.start.extend_from_slice(first);
        self.end.extend(rest);
        let excess = self.end.len().saturating_sub(KEPT_BYTES);
        self.end.drain(..excess);
        self.dropped += excess;
    }

    pub fn text(mut self) -> String {
        if self.dropped > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }

    pub fn of(text: &str) -> String {
        let mut capped = Self::default();
        capped.push(text.as_bytes());
        capped.text()
    }
}

/// Runs the commands in turn, each within `limit` seconds. On a failure it gives the reason and the output.
pub fn first_failure(commands: impl IntoIterator<Item = Command>, limit: f64) -> Result<Option<(String, String)>> {
    for command in commands {
        let mut output = Capped::default();
        let collect = |line: &[u8]| {
            output.push(line);
            true
        };
        let ending = match command.stream_within(std::time::Duration::from_secs_f64(limit), collect, true)? {
            Some(status) if status.success() => continue,
            Some(status) => process::describe(status),
            None => format!("timed out after {limit} s"),
        };
        let program = std::path::Path::new(&command.words[0]).file_name().unwrap_or_default().display();
        let mut output = format!("gfxforge: running {command}\n{}", output.text());
        output.extend(super::reproducer::make(&command, &output)?);
        return Ok(Some((format!("`{program}` {ending}"), output)));
    }
    Ok(None)
}

/// Looks for the criteria's patterns in all of an output, even in what is not kept.
pub struct Watch {
    sets: [RegexSet; 3],
    seen: [bool; 3],
    unsearched: Vec<u8>,
}

/// A pattern of CMake's in our syntax. There a backslash only quotes, and not in brackets; a brace is just a brace.
fn from_cmake(pattern: &str) -> String {
    static SPECIAL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s)\\(.)|\[(\^?)(.[^\]]*)\]|[{}]").expect("it is fixed"));
    let translate = |found: &Captures| match (found.get(1), found.get(3)) {
        (Some(quoted), _) => regex::escape(quoted.as_str()),
        (_, Some(members)) => format!("[{}{}]", &found[2], regex::escape(members.as_str()).replace(r"\-", "-")),
        _ => regex::escape(&found[0]),
    };
    SPECIAL.replace_all(pattern, translate).into_owned()
}

impl Criteria {
    pub fn watch(&self) -> Result<Watch, regex::Error> {
        let set = |patterns: &[String]| {
            RegexSetBuilder::new(patterns.iter().map(|pattern| from_cmake(pattern))).dot_matches_new_line(true).build()
        };
        Ok(Watch {
            sets: [set(&self.pass_patterns)?, set(&self.fail_patterns)?, set(&self.skip_patterns)?],
            seen: [false; 3],
            unsearched: Vec::new(),
        })
    }

    /// Judges a run as CTest does.
    pub fn judge(&self, status: ExitStatus, mut watch: Watch, output: String, result: &mut TestResult) {
        watch.search();
        let [passed, failed, skipped] = watch.seen;
        if skipped || (self.skip_code.is_some() && status.code() == self.skip_code) {
            return result.skip("it skipped itself");
        }
        let complaint = match () {
            () if status.code().is_none() => return result.fail(format!("it {}", process::describe(status)), output),
            () if failed => Some("its output matches a pattern for failure".to_owned()),
            () if !self.pass_patterns.is_empty() => (!passed).then(|| "its output lacks the expected text".to_owned()),
            () => (!status.success()).then(|| format!("it {}", process::describe(status))),
        };
        match (complaint, self.will_fail) {
            (Some(reason), false) => result.fail(reason, output),
            (None, true) => result.fail("it should fail, and did not", output),
            _ => result.pass(),
        }
    }
}

impl Watch {
    fn search(&mut self) {
        let text = std::mem::take(&mut self.unsearched);
        self.sets.iter().zip(&mut self.seen).for_each(|(set, seen)| *seen |= set.is_match(&text));
    }

    pub fn see_line(&mut self, line: &[u8]) {
        if self.sets.iter().any(|set| !set.is_empty()) {
            if self.unsearched.len() > SEARCHED_AT_ONCE {
                self.search();
            }
            self.unsearched.extend_from_slice(line);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_ctest() {
        for (pattern, output, matches) in [
            ("[^a-z]Error", "Error: x\n", false),
            ("[^a-z]Error", "x\nError\n", true),
            ("^b", "a\nb\n", false),
            ("a.b\n$", "a\nb\n", true),
            (r"a\<b\>", "a<b>", true),
            ("x[[]1[]]", "x[1]", true),
            (r"\d[\&]{2}", r"d\{2}", true),
            ("[a-c]+[x-]", "abc-", true),
        ] {
            let mut watch = Criteria { pass_patterns: vec![pattern.into()], ..Criteria::default() }.watch().unwrap();
            output.split_inclusive('\n').for_each(|line| watch.see_line(line.as_bytes()));
            watch.search();
            assert_eq!(watch.seen[0], matches, "{pattern}");
        }
    }
}
