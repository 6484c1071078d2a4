//! Sorts results against an earlier run: new failures, known failures, fixed and missing.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;

use super::result::{Change, Level, Outcome, STAGES, TestResult};
use crate::error::Failure;
use crate::load::workspace::as_saved_on_linux;

/// The version of the JSON report, and so of baselines.
pub const FORMAT: u32 = 1;

pub fn read(file: &Path) -> Result<Vec<TestResult>> {
    #[derive(Deserialize)]
    struct Versioned {
        format: Option<u32>,
    }
    #[derive(Deserialize)]
    struct Report {
        tests: Vec<TestResult>,
    }
    let bytes = as_saved_on_linux(fs_err::read(file).map_err(|error| Failure::input(error.to_string()))?);
    let unreadable = |error: serde_json::Error| {
        Failure::input(format!("{} is not a baseline: {error}", file.display()))
            .hint("save the output of `gfxforge test --json` as UTF-8")
    };
    if let Some(newer) =
        serde_json::from_slice::<Versioned>(&bytes).map_err(unreadable)?.format.filter(|&format| format > FORMAT)
    {
        bail!(Failure::other_format(file.display(), newer, FORMAT).hint("use a newer gfxforge"));
    }
    Ok(serde_json::from_slice::<Report>(&bytes).map_err(unreadable)?.tests)
}

/// Sets each result's change, and adds those tests of the baseline that were `selected` but did not turn up.
pub fn compare(results: &mut Vec<TestResult>, baseline: &[TestResult], selected: impl Fn(&TestResult) -> bool) {
    let identity = |test: &TestResult| (test.suite.clone(), test.arch.clone(), test.name.clone());
    let mut earlier: BTreeMap<_, &TestResult> = baseline.iter().map(|test| (identity(test), test)).collect();
    for result in results.iter_mut() {
        let before = earlier.remove(&identity(result));
        result.change = change(before, result);
        result.no_longer_run = result.outcome == Outcome::NotRun
            && !result.held_back
            && before.is_some_and(|before| before.outcome == Outcome::Pass);
    }
    // A test that was already missing then has been accepted as gone.
    let absent = earlier
        .into_values()
        .filter(|test| selected(test) && test.change != Change::Missing && !STAGES.contains(&&*test.name));
    results.extend(absent.map(|test| TestResult {
        suite: test.suite.clone(),
        name: test.name.clone(),
        arch: test.arch.clone(),
        change: Change::Missing,
        reason: Some("the baseline has it, and this run does not".into()),
        ..TestResult::default()
    }));
}

fn change(before: Option<&TestResult>, now: &TestResult) -> Change {
    // An emulator stands in for a GPU.
    let depth = |test: &TestResult| test.reached.min(Level::Emulated);
    let failed_before = before.filter(|before| before.outcome == Outcome::Fail && !before.held_back);
    match (now.outcome, failed_before) {
        (Outcome::Fail, Some(before)) if depth(now) >= depth(before) => Change::KnownFailure,
        // The suite's own list holds wherever the baseline did not get as far as the failure.
        (Outcome::Fail, None)
            if now.known_cause.is_some() && before.is_none_or(|before| depth(before) < depth(now)) =>
        {
            Change::KnownFailure
        }
        (Outcome::Fail, _) => Change::NewFailure,
        (Outcome::Pass, Some(_)) => Change::Fixed,
        (Outcome::NotRun, Some(before)) if depth(now) > depth(before) => Change::Fixed,
        _ => Change::None,
    }
}

/// Fails each test that the machine held back below `required`. No baseline excuses that.
pub fn require(results: &mut [TestResult], required: Level) {
    // Some tests may skip themselves or have no code to load, but not all of them.
    let none_got_there = results.iter().all(|result| result.reached < required);
    for result in
        results.iter_mut().filter(|result| result.outcome != Outcome::Fail && result.change != Change::Missing)
    {
        let is_excused = !result.held_back || (required == Level::Loaded && result.lacks_device_code);
        if result.reached < required && (none_got_there || !is_excused) {
            result.held_back = true;
            let why = result.reason.take().map_or(String::new(), |reason| format!(": {reason}"));
            result.fail(format!("`--require {}` is not met{why}", super::result::word(required)), String::new());
            (result.change, result.known_cause) = (Change::NewFailure, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_run(random: &mut fastrand::Rng) -> Vec<TestResult> {
        let mut results = Vec::new();
        for name in (0..8).filter(|_| random.u8(..8) > 0).collect::<Vec<_>>() {
            let reached = [Level::None, Level::Built, Level::Loaded, Level::Emulated, Level::Ran][random.usize(..5)];
            let otherwise = if reached >= Level::Emulated { Outcome::Pass } else { Outcome::NotRun };
            let outcome = if random.bool() { Outcome::Fail } else { otherwise };
            results.push(TestResult { name: name.to_string(), reached, outcome, ..TestResult::default() });
        }
        results
    }

    #[test]
    fn a_run_is_no_worse_than_itself() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..500 {
            let baseline = random_run(&mut random);
            let mut results = baseline.clone();
            compare(&mut results, &baseline, |_| true);
            assert!(results.iter().all(|result| matches!(result.change, Change::None | Change::KnownFailure)));
        }
    }

    #[test]
    fn no_regression_and_no_absence_goes_unnoticed() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            let (baseline, mut results) = (random_run(&mut random), random_run(&mut random));
            let present: Vec<String> = results.iter().map(|result| result.name.clone()).collect();
            compare(&mut results, &baseline, |_| true);
            for before in &baseline {
                let now = results.iter().find(|result| result.name == before.name).unwrap();
                let regressed = now.outcome == Outcome::Fail && before.outcome != Outcome::Fail;
                assert!(now.fails_the_run() || !regressed);
                assert_eq!(now.change == Change::Missing, !present.contains(&before.name));
                assert!(
                    now.change != Change::Fixed || (before.outcome == Outcome::Fail && now.outcome != Outcome::Fail)
                );
            }
        }
    }
}
