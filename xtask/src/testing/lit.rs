//! Suites that LLVM's lit runs. It is asked for its tests first, so that one filter means the same for every kind of suite.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::bytes::Regex;
use serde::Deserialize;

use super::Bench;
use super::case::Capped;
use super::plan::Plan;
use super::result::{CONFIGURE, Level, Outcome, TestResult};
use crate::process;
use crate::progress::{Task, Unit};
use crate::store::cache::{self, read_json, write_atomically};

/// What `lit --output` writes.
#[derive(Deserialize)]
struct Report {
    tests: Vec<Reported>,
}

#[derive(Deserialize)]
struct Reported {
    name: String,
    code: String,
    elapsed: Option<f64>,
    output: Option<String>,
}

pub fn run(bench: &Bench, plan: &Plan, retries: u32, task: &Task) -> Result<Vec<TestResult>> {
    let result = |name: &str| TestResult {
        suite: plan.name.clone(),
        name: name.to_owned(),
        arch: plan.target.as_ref().map(ToString::to_string),
        ..TestResult::default()
    };
    let listing = plan.command(&plan.steps.lit).args(["--show-tests"]).output()?;
    if !listing.status.success() {
        let mut failed = result(CONFIGURE);
        failed.fail(
            format!("lit {}", process::describe(listing.status)),
            Capped::of(&String::from_utf8_lossy(&listing.stderr)),
        );
        return Ok(vec![failed]);
    }
    let listing = String::from_utf8_lossy(&listing.stdout);
    let listed = listing.lines().filter_map(|line| Some((line.trim(), line.trim().split_once(" :: ")?.1)));
    let mut results: BTreeMap<&str, TestResult> = listed
        .filter(|(_, name)| plan.selects(bench, name))
        .map(|(full_name, name)| (full_name, result(name)))
        .collect();
    for attempt in 0..=retries {
        let wanted: Vec<&str> = results
            .iter()
            .filter(|(_, result)| attempt == 0 || result.outcome == Outcome::Fail)
            .map(|(name, _)| *name)
            .collect();
        if wanted.is_empty() {
            break;
        }
        let (mut reported, complaint) = run_named(bench, plan, &wanted, task)?;
        for (name, result) in results.iter_mut().filter(|(name, _)| wanted.binary_search(name).is_ok()) {
            match reported.remove(*name) {
                Some(test) => record(test, attempt > 0, result),
                None => result.fail("lit gave no result for it", complaint.clone()),
            }
        }
    }
    Ok(results.into_values().collect())
}

/// The results by full name, and lit's own output.
fn run_named(bench: &Bench, plan: &Plan, names: &[&str], task: &Task) -> Result<(BTreeMap<String, Reported>, String)> {
    let (options, report) = (plan.build.join("lit-options"), plan.build.join("lit-results.json"));
    cache::remove(&report)?;
    // In a file, because thousands of names are too long for one argument.
    let alternatives: Vec<String> = names.iter().map(|name| regex::escape(name)).collect();
    write_atomically(&options, format!("--filter=^(?-i:{})$\n", alternatives.join("|")).as_bytes())?;
    let command =
        plan.command(&plan.steps.lit).args([format!("-j{}", bench.jobs), format!("--timeout={}", plan.timeout as u64)]);
    let (progress, mut output) = (Regex::new(r"(?-u)^[A-Z]+: .* \((\d+) of \d+\)\n")?, Capped::default());
    command.args(["@lit-options", "--output=lit-results.json"]).stream(|line| {
        match progress.captures(line) {
            Some(found) => task.advance(String::from_utf8_lossy(&found[1]).parse()?, names.len() as u64, Unit::Steps),
            None => output.push(line),
        }
        Ok(())
    })?;
    let tests = read_json::<Report>(&report)?.into_iter().flat_map(|report| report.tests);
    Ok((tests.map(|test| (test.name.clone(), test)).collect(), output.text()))
}

fn record(test: Reported, is_retry: bool, result: &mut TestResult) {
    (result.seconds, result.reached) = (test.elapsed.unwrap_or_default(), Level::Ran);
    let output = Capped::of(&test.output.unwrap_or_default());
    match test.code.as_str() {
        "PASS" | "XFAIL" | "FLAKYPASS" => {
            result.pass();
            result.flaky = is_retry || test.code == "FLAKYPASS";
        }
        "UNSUPPORTED" | "SKIPPED" | "EXCLUDED" => {
            result.reached = Level::None;
            result.skip(output.lines().next().unwrap_or("lit did not run it"));
        }
        "TIMEOUT" => result.fail("it timed out", output),
        "XPASS" => result.fail("it should fail, and did not", output),
        code => result.fail(format!("lit reports {code}"), output),
    }
}
