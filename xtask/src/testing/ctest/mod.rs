//! Suites that are CMake projects. We build all that builds, and read CTest's list to run each test ourselves.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::case::{Capped, Case, Criteria, first_failure};
use super::plan::Plan;
use super::result::Level;
use super::{BUILD_TIME_LIMIT, Bench, is_worth_remembering};
use crate::build::log::Log;
use crate::build::output::truth;
use crate::digest::Digest;
use crate::progress::Task;
use crate::store::cache::{self, read_json, write_json};
use crate::store::tree::Tree;
use crate::store::{list_files, utf8};

pub const LIST_SCRIPT: &str = "harness/ctest-list.cmake";
const ORDERING_PROPERTIES: [&str; 6] =
    ["DEPENDS", "FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP", "RUN_SERIAL", "RESOURCE_LOCK"];

#[derive(Serialize, Deserialize)]
struct Listed {
    name: String,
    folder: String,
    command: Vec<String>,
    properties: BTreeMap<String, String>,
    failure: Option<(String, String)>,
}

/// What came of building one state of the sources.
#[derive(Serialize, Deserialize)]
struct Memory {
    sources: Digest,
    /// Set if only the programs of the tests that it selects were built.
    filter: Option<String>,
    tests: Vec<Listed>,
}

impl Listed {
    fn list(&self, property: &str) -> Vec<String> {
        self.properties
            .get(property)
            .into_iter()
            .flat_map(|value| value.split(';'))
            .filter(|item| !item.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn flag(&self, property: &str) -> bool {
        self.properties.get(property).is_some_and(|value| truth(value) == Some(true))
    }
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
                    vec![Case::failed("(configure)", format!("the project does not configure: {reason}"), output)],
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
    let in_order =
        tests.iter().any(|test| ORDERING_PROPERTIES.iter().any(|property| test.properties.contains_key(*property)));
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
        needed_targets(bench, plan)?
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
    if failures.is_empty() {
        let failure = Some((
            "part of the project does not build".into(),
            Capped::of(&String::from_utf8_lossy(&fs_err::read(&log.path)?)),
        ));
        tests.push(Listed {
            name: "(build)".into(),
            folder: String::new(),
            command: Vec::new(),
            properties: BTreeMap::new(),
            failure,
        });
    }
    Ok(tests)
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
fn needed_targets(bench: &Bench, plan: &Plan) -> Result<Vec<String>> {
    let tests = list(bench, plan)?;
    let selected = programs_of(plan, select(&tests, |name| plan.selects(bench, name)));
    let others: BTreeSet<&str> = programs_of(plan, &tests).difference(&selected).copied().collect();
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

fn list(bench: &Bench, plan: &Plan) -> Result<Vec<Listed>> {
    plan.command(&[tool(bench, "cmake")?, "-P".into(), format!("files/{LIST_SCRIPT}")]).read()?;
    let mut tests: Vec<Listed> = Vec::new();
    for record in String::from_utf8_lossy(&fs_err::read(plan.build.join("ctest-list.txt"))?).split_terminator('\x1e') {
        match record.split_terminator('\x1f').collect::<Vec<_>>().as_slice() {
            ["test", folder, name, command @ ..] => tests.push(Listed {
                name: (*name).to_owned(),
                folder: folder.trim_end_matches('/').to_owned(),
                command: command.iter().map(|word| (*word).to_owned()).collect(),
                properties: BTreeMap::new(),
                failure: None,
            }),
            ["properties", _, arguments @ ..] => {
                let (names, settings) =
                    arguments.split_at(arguments.iter().position(|word| *word == "PROPERTIES").unwrap_or(0));
                for name in names {
                    let pairs = settings
                        .get(1..)
                        .unwrap_or_default()
                        .chunks_exact(2)
                        .map(|pair| (pair[0].to_owned(), pair[1].to_owned()));
                    tests
                        .iter_mut()
                        .rfind(|test| test.name == *name)
                        .into_iter()
                        .for_each(|test| test.properties.extend(pairs.clone()));
                }
            }
            _ => bail!("CTest's list of tests has an odd record: {record}"),
        }
    }
    for test in &mut tests {
        let folder = Path::new(test.properties.get("WORKING_DIRECTORY").unwrap_or(&test.folder));
        // CTest finds a program in the test's folder before it looks on PATH.
        if let Some(program) =
            test.command.first_mut().filter(|program| program.contains('/') || folder.join(program).is_file())
        {
            *program = std::path::PathBuf::from_iter(folder.join(&*program).components()).display().to_string();
        }
    }
    // CMake asks for unique names only within a folder.
    let mut seen = BTreeSet::new();
    for test in tests.iter_mut().filter(|test| !seen.insert(test.name.clone())) {
        test.name = format!(
            "{}/{}",
            Path::new(&test.folder).strip_prefix(&plan.build).unwrap_or(Path::new("")).display(),
            test.name
        );
    }
    Ok(tests)
}

/// The wanted tests and the fixtures that they require, each after those that it must follow.
fn select(tests: &[Listed], wanted: impl Fn(&str) -> bool) -> Vec<&Listed> {
    let shares = |test: &Listed, property: &str, fixtures: &[String]| {
        test.list(property).iter().any(|fixture| fixtures.contains(fixture))
    };
    let is_wanted = |test: &Listed| test.command.is_empty() || wanted(&test.name);
    let mut waiting: Vec<&Listed> = Vec::new();
    // A fixture's own tests may require another.
    loop {
        let required =
            Vec::from_iter(BTreeSet::from_iter(waiting.iter().flat_map(|test| test.list("FIXTURES_REQUIRED"))));
        let is_fixture =
            |test: &Listed| shares(test, "FIXTURES_SETUP", &required) || shares(test, "FIXTURES_CLEANUP", &required);
        let selected = Vec::from_iter(tests.iter().filter(|test| is_wanted(test) || is_fixture(test)));
        if std::mem::replace(&mut waiting, selected).len() == waiting.len() {
            break;
        }
    }
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free = |test: &&Listed| {
            let [after, requires, cleans] =
                ["DEPENDS", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP"].map(|property| test.list(property));
            let precedes = |other: &&Listed| {
                after.contains(&other.name)
                    || shares(other, "FIXTURES_SETUP", &requires)
                    || shares(other, "FIXTURES_REQUIRED", &cleans)
            };
            [&after, &requires, &cleans].iter().all(|list| list.is_empty()) || !waiting.iter().any(precedes)
        };
        ordered.push(waiting.remove(waiting.iter().position(is_free).unwrap_or(0)));
    }
    ordered
}

fn case(test: &Listed, all: &[Listed], plan: &Plan) -> Case {
    let number = |property: &str| test.properties.get(property)?.parse::<f64>().ok();
    let (env, unset) = environment(test, plan);
    let folder = test.properties.get("WORKING_DIRECTORY").unwrap_or(&test.folder);
    Case {
        name: test.name.clone(),
        command: test.command.clone(),
        folder: folder.clone(),
        env,
        unset,
        timeout: number("TIMEOUT").filter(|&seconds| seconds > 0.0 && seconds < 1e9).unwrap_or(plan.timeout),
        criteria: Criteria {
            disabled: test.flag("DISABLED"),
            will_fail: test.flag("WILL_FAIL"),
            skip_code: number("SKIP_RETURN_CODE").map(|code| code as i32),
            pass_patterns: test.list("PASS_REGULAR_EXPRESSION"),
            fail_patterns: test.list("FAIL_REGULAR_EXPRESSION"),
            skip_patterns: test.list("SKIP_REGULAR_EXPRESSION"),
        },
        reached: if test.failure.is_none() && test.command.iter().any(|word| Path::new(word).starts_with(&plan.build)) {
            Level::Built
        } else {
            Level::None
        },
        fixtures: test
            .list("FIXTURES_REQUIRED")
            .iter()
            .flat_map(|fixture| all.iter().filter(|other| other.list("FIXTURES_SETUP").contains(fixture)))
            .map(|setup| setup.name.clone())
            .collect(),
        has_device_code: false,
        failure: test.failure.clone(),
    }
}

/// The variables to set, and those to remove.
fn environment(test: &Listed, plan: &Plan) -> (BTreeMap<String, String>, BTreeSet<String>) {
    let pairs = |property: &str| {
        Vec::from_iter(
            test.list(property)
                .iter()
                .filter_map(|setting| setting.split_once('='))
                .map(|(name, value)| (name.to_owned(), value.to_owned())),
        )
    };
    let own = BTreeMap::from_iter(pairs("ENVIRONMENT"));
    let (mut env, mut unset) = (own.clone(), BTreeSet::new());
    for (name, change) in pairs("ENVIRONMENT_MODIFICATION") {
        let (operation, value) = change.split_once(':').unwrap_or((&change, ""));
        let old =
            env.get(&name).or(plan.steps.env.get(&name)).filter(|_| !unset.contains(&name)).map_or("", String::as_str);
        let separator = match operation.split('_').next() {
            Some("path") if !old.is_empty() => ":",
            Some("cmake") if !old.is_empty() => ";",
            _ => "",
        };
        let new = match operation.rsplit('_').next() {
            Some("append") => Some(format!("{old}{separator}{value}")),
            Some("prepend") => Some(format!("{value}{separator}{old}")),
            Some("reset") => own.get(&name).cloned(),
            Some("unset") => None,
            _ => Some(value.to_owned()),
        };
        env.remove(&name);
        unset.remove(&name);
        unset.extend((operation == "unset").then(|| name.clone()));
        env.extend(new.map(|new| (name, new)));
    }
    (env, unset)
}
