//! Suites that are CMake projects. We build all that builds, and read CTest's list to run each test ourselves.

mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::listing::{Listed, case, list, select};
use super::case::{Capped, Case, first_failure};
use super::plan::Plan;
use super::result::{BUILD, CONFIGURE};
use super::{BUILD_TIME_LIMIT, Bench, is_worth_remembering};
use crate::build::log::Log;
use crate::digest::Digest;
use crate::process::Command;
use crate::progress::Task;
use crate::store::cache::{self, read_json, write_json};
use crate::store::tree::Tree;
use crate::store::{list_files, utf8};

pub const LIST_SCRIPT: &str = "harness/ctest-list.cmake";

/// What came of building one state of the sources.
#[derive(Serialize, Deserialize)]
struct Memory {
    sources: Digest,
    /// Set if only the programs of the tests that it selects were built.
    filter: Option<String>,
    tests: Vec<Listed>,
}

/// The cases, and whether they must run in their order.
pub fn build(bench: &Bench, plan: &Plan, tree: &Tree, task: &Task) -> Result<(Vec<Case>, bool)> {
    let (file, sources) = (plan.build.join("built.json"), tree.digest());
    let filter = bench.filter.as_ref().map(ToString::to_string);
    let memory = read_json::<Memory>(&file)?;
    let earlier = memory.as_ref().map(|memory| memory.sources);
    let tests = match memory
        .filter(|memory| memory.sources == sources && (memory.filter.is_none() || memory.filter == filter))
    {
        Some(memory) => memory.tests,
        None => {
            cache::remove(&file)?;
            if earlier.is_none_or(|earlier| earlier != sources) {
                remove_stale_results(plan)?;
            }
            if let Some((reason, output)) = configure(bench, plan)? {
                return Ok((
                    vec![Case::failed(CONFIGURE, format!("the project does not configure: {reason}"), output)],
                    false,
                ));
            }
            let memory = Memory { sources, filter, tests: compile(bench, plan, task)? };
            if memory.tests.iter().all(|test| is_worth_remembering(test.failure.as_ref())) {
                write_json(&file, &memory)?;
            }
            memory.tests
        }
    };
    let in_order = tests.iter().any(Listed::needs_order);
    let selected = select(&tests, |name| plan.selects(bench, name));
    Ok((selected.into_iter().map(|test| case(test, &tests, plan)).collect(), in_order))
}

/// A program that no longer builds must not be run as it was, and CMake must not keep an option's old default. The
/// objects stay, so this costs only the links.
fn remove_stale_results(plan: &Plan) -> Result<()> {
    let is_linked = |path: &Path| {
        let mut start = [0; 18];
        let is_elf = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start.starts_with(b"\x7fELF");
        is_elf && u16::from(start[16]) != object::elf::ET_REL.0
    };
    let built = list_files(&plan.build)?
        .into_iter()
        .filter(|path| !path.starts_with("files/") && !path.contains("CMakeFiles/"));
    let stale = built
        .map(|path| plan.build.join(path))
        .filter(|path| is_linked(path))
        .chain([plan.build.join("CMakeCache.txt")]);
    Ok(stale.into_iter().try_for_each(|path| cache::remove(&path))?)
}

fn tool(bench: &Bench, name: &str) -> Result<String> {
    Ok(format!("{}/bin/{name}", utf8(&bench.host_tools()?)?))
}

fn configure(bench: &Bench, plan: &Plan) -> Result<Option<(String, String)>> {
    let defines = plan.steps.define.iter().map(|(name, value)| format!("-D{name}={value}"));
    let command = plan.command(&[tool(bench, "cmake")?]).args([
        "-G",
        "Ninja",
        "--no-warn-unused-cli",
        "-B",
        ".",
        "-S",
        &plan.steps.project,
    ]);
    let failure = first_failure(
        [command.args([format!("-DCMAKE_MAKE_PROGRAM={}", tool(bench, "ninja")?)]).args(defines)],
        BUILD_TIME_LIMIT,
    )?;
    if failure.is_some() {
        cache::remove(&plan.build.join("CMakeCache.txt"))?;
    }
    Ok(failure)
}

fn compile(bench: &Bench, plan: &Plan, task: &Task) -> Result<Vec<Listed>> {
    let ninja = plan.command(&[tool(bench, "ninja")?, format!("-j{}", bench.jobs), "-k0".into()]);
    let mut log = Log::create(plan.build.join("build.log"))?;
    let targets = if bench.filter.is_some() && plan.steps.build.is_empty() {
        let tests = list(bench, plan)?;
        let selected = select(&tests, |name| plan.selects(bench, name));
        // A script may start any program of the project. Those that do not build are not its fault.
        if selected
            .iter()
            .filter_map(|test| test.command.first())
            .any(|program| !Path::new(program).starts_with(&plan.build))
        {
            ninja.output()?;
        }
        needed_targets(bench, plan, &tests, selected)?
    } else {
        plan.steps.build.clone()
    };
    let all_built = log.run(&ninja.clone().args(["--"]).args(targets), "ninja", task)?.success();
    let mut tests = list(bench, plan)?;
    if all_built {
        return Ok(tests);
    }
    // An old program may still lie there, so Ninja is asked about each. That also gives each test its own errors.
    let programs = programs_of(plan, select(&tests, |name| plan.selects(bench, name)));
    let mut failures = BTreeMap::new();
    for program in programs {
        let failure = first_failure([ninja.clone().args(["--", program])], BUILD_TIME_LIMIT)?
            .filter(|(_, output)| !output.contains("unknown target"));
        failures
            .extend(failure.map(|(_, output)| (plan.build.join(program), ("it does not build".to_owned(), output))));
    }
    for test in &mut tests {
        test.failure = test.command.iter().find_map(|word| failures.get(Path::new(word))).cloned();
    }
    let output = String::from_utf8_lossy(&fs_err::read(&log.path)?).into_owned();
    let broken = Vec::from_iter(failures.keys().filter_map(|path| path.strip_prefix(&plan.build).ok()?.to_str()));
    if broken.is_empty() || has_other_failure(&ninja, &output, &broken)? {
        tests.push(Listed::failed(BUILD, "part of the project does not build", Capped::of(&output)));
    }
    Ok(tests)
}

/// Whether Ninja's `output` has a failed step that none of the `programs` needs. What it left may be stale data of any test.
fn has_other_failure(ninja: &Command, output: &str, programs: &[&str]) -> Result<bool> {
    let inputs = ninja.clone().args(["-t", "inputs", "--no-shell-escape", "--"]).args(programs).read_text()?;
    let needed = Vec::from_iter(inputs.lines().chain(programs.iter().copied()).map(|path| format!(" {path} ")));
    let mut failed = output.lines().filter_map(|line| line.strip_prefix("FAILED: [code="));
    Ok(failed.any(|outputs| !needed.iter().any(|path| outputs.contains(path))))
}

/// The files of the build folder that the tests' commands name, as Ninja knows them.
fn programs_of<'a>(plan: &Plan, tests: impl IntoIterator<Item = &'a Listed>) -> BTreeSet<&'a str> {
    let words = tests.into_iter().flat_map(|test| &test.command);
    words
        .filter_map(|word| Path::new(word).strip_prefix(&plan.build).ok()?.to_str())
        .filter(|program| !program.is_empty())
        .collect()
}

/// What `all` would build, less the programs of tests that are not selected. The rest may be data that any test reads.
fn needed_targets(bench: &Bench, plan: &Plan, tests: &[Listed], selected: Vec<&Listed>) -> Result<Vec<String>> {
    let others: BTreeSet<&str> = programs_of(plan, tests).difference(&programs_of(plan, selected)).copied().collect();
    let (mut targets, mut pending, mut seen) =
        (vec!["build.ninja".to_owned()], vec!["all".to_owned()], BTreeSet::new());
    while !pending.is_empty() {
        let answer = plan
            .command(&[tool(bench, "ninja")?])
            .args(["-t", "query"])
            .args(std::mem::take(&mut pending))
            .read_text()?;
        // Each answer is the target, then `  input: RULE` and the inputs, indented further.
        let mut lines = answer.lines().peekable();
        while let Some(line) = lines.next() {
            let Some(target) = line.strip_suffix(':').filter(|_| !line.starts_with(' ')) else { continue };
            if lines.next_if_eq(&"  input: phony").is_none() {
                targets.push(target.to_owned());
                continue;
            }
            let inputs = std::iter::from_fn(|| lines.next_if(|line| line.starts_with("    ")))
                .map(|input| input.trim_start_matches(['|', ' ']));
            pending.extend(
                inputs.filter(|input| !others.contains(input) && seen.insert((*input).to_owned())).map(str::to_owned),
            );
        }
    }
    Ok(targets)
}
