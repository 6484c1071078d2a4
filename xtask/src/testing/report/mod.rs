//! One run's results, summed up for each kind of reader. Names and output come from tests, so every format escapes them.

pub mod html;
pub mod junit;
pub mod markdown;
pub mod terminal;

use std::collections::BTreeMap;

use serde::Serialize;

use super::result::{Change, Level, Outcome, TestResult, word};

#[derive(Serialize)]
pub struct Report {
    pub format: u32,
    pub toolchain: String,
    pub tests: Vec<TestResult>,
}

/// Tests that failed, or went missing, for one cause.
pub struct Cause<'a> {
    pub title: String,
    pub change: Change,
    pub tests: Vec<&'a TestResult>,
}

/// The table of suites by target.
pub struct Grid {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Report {
    /// Why the run fails, if it does.
    pub fn complaint(&self) -> Option<String> {
        let count = |change| self.with_change(change).count();
        let problems = counted([(count(Change::NewFailure), "newly failing"), (count(Change::Missing), "missing")]);
        match () {
            () if !problems.is_empty() => Some(problems),
            () if self.tests.is_empty() => Some("no test was selected".into()),
            () if self.tests.iter().all(|test| test.outcome == Outcome::NotRun && test.reached == Level::None) => {
                Some("nothing was checked".into())
            }
            () => None,
        }
    }

    pub fn headline(&self) -> String {
        let total = tally(&self.tests.iter().collect::<Vec<_>>());
        match self.complaint() {
            Some(complaint) if total.is_empty() => format!("Failed: {complaint}."),
            Some(complaint) => format!("Failed: {complaint}. In all, {total}."),
            None if self.tests.iter().any(|test| test.reached >= Level::Emulated) => {
                format!("No new failures: {total}.")
            }
            None => format!("No new failures, but no test ran: {total}."),
        }
    }

    pub fn with_change(&self, change: Change) -> impl Iterator<Item = &TestResult> {
        self.tests.iter().filter(move |test| test.change == change)
    }

    pub fn grid(&self) -> Grid {
        let mut cells: BTreeMap<(&str, Option<&str>), Vec<&TestResult>> = BTreeMap::new();
        self.tests.iter().for_each(|test| cells.entry((&test.suite, test.arch.as_deref())).or_default().push(test));
        let targets = std::collections::BTreeSet::from_iter(cells.keys().map(|(_, target)| *target));
        let mut suites: Vec<&str> = cells.keys().map(|(suite, _)| *suite).collect();
        suites.dedup();
        let row = |suite: &str| {
            [suite.to_owned()]
                .into_iter()
                .chain(
                    targets.iter().map(|target| cells.get(&(suite, *target)).map_or("-".into(), |tests| tally(tests))),
                )
                .collect()
        };
        Grid {
            header: ["suite"]
                .into_iter()
                .chain(targets.iter().map(|target| target.unwrap_or("no GPU needed")))
                .map(str::to_owned)
                .collect(),
            rows: suites.into_iter().map(row).collect(),
        }
    }

    /// New failures first, then missing tests, then known failures; within each, the commonest cause first.
    pub fn causes(&self) -> Vec<Cause<'_>> {
        let mut causes = Vec::new();
        for change in [Change::NewFailure, Change::Missing, Change::KnownFailure] {
            let mut groups: BTreeMap<String, Vec<&TestResult>> = BTreeMap::new();
            for test in self.with_change(change) {
                let signature = test
                    .diagnosis
                    .as_ref()
                    .and_then(|diagnosis| diagnosis.signature())
                    .filter(|_| test.known_cause.is_none());
                groups.entry(signature.map_or_else(|| test.cause(), str::to_owned)).or_default().push(test);
            }
            let start = causes.len();
            causes.extend(groups.into_values().map(|tests| Cause { title: tests[0].cause(), change, tests }));
            causes[start..].sort_by_key(|cause| std::cmp::Reverse(cause.tests.len()));
        }
        causes
    }

    /// Lists that are worth a look although they fail nothing.
    pub fn remarks(&self) -> Vec<(&'static str, Vec<&TestResult>)> {
        let lists = [
            ("Fixed", self.with_change(Change::Fixed).collect::<Vec<_>>()),
            ("No longer run", self.tests.iter().filter(|test| test.no_longer_run).collect()),
            ("Flaky", self.tests.iter().filter(|test| test.flaky).collect()),
        ];
        lists.into_iter().filter(|(_, tests)| !tests.is_empty()).collect()
    }

    /// How many tests were not run, for each reason.
    pub fn reasons_not_run(&self) -> BTreeMap<&str, usize> {
        let mut reasons = BTreeMap::new();
        for test in self.tests.iter().filter(|test| test.outcome == Outcome::NotRun && test.change != Change::Missing) {
            *reasons.entry(test.reason.as_deref().unwrap_or_default()).or_default() += 1;
        }
        reasons
    }
}

impl Cause<'_> {
    /// Such as "3 new failures".
    pub fn count(&self) -> String {
        let noun =
            if self.change == Change::Missing { "missing test".into() } else { word(self.change).replace('-', " ") };
        format!("{} {noun}{}", self.tests.len(), if self.tests.len() == 1 { "" } else { "s" })
    }
}

pub fn full_name(test: &TestResult) -> String {
    format!("{}: {}", test.group(), test.name)
}

/// Such as "10 pass, 1 fail, 3 not run (2 loaded, 1 built)".
fn tally(tests: &[&TestResult]) -> String {
    let count = |wanted: &dyn Fn(&TestResult) -> bool| tests.iter().filter(|test| wanted(test)).count();
    let not_run = |test: &TestResult| test.outcome == Outcome::NotRun && test.change != Change::Missing;
    let at = |level| count(&|test| not_run(test) && test.reached == level);
    let levels = counted([(at(Level::Loaded), "loaded"), (at(Level::Built), "built")]);
    let passed =
        |emulated: bool| count(&|test| test.outcome == Outcome::Pass && (test.reached == Level::Emulated) == emulated);
    counted([
        (passed(false), "pass"),
        (passed(true), "pass emulated"),
        (count(&|test| test.change == Change::NewFailure), "fail"),
        (count(&|test| test.change == Change::KnownFailure), "known to fail"),
        (count(&|test| test.change == Change::Missing), "missing"),
        (count(&not_run), &if levels.is_empty() { "not run".into() } else { format!("not run ({levels})") }),
    ])
}

fn counted<const N: usize>(counts: [(usize, &str); N]) -> String {
    counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect::<Vec<_>>()
        .join(", ")
}

/// `text` without colour codes, and with a mark for each character that could steer a terminal or that XML forbids.
pub fn printable(text: &str) -> String {
    let is_allowed = |c: char| (!c.is_control() || "\n\t".contains(c)) && !"\u{fffe}\u{ffff}".contains(c);
    anstream::adapter::strip_str(text).to_string().replace("\r\n", "\n").replace(|c| !is_allowed(c), "\u{fffd}")
}
