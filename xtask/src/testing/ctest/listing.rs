//! CTest's list of tests, and what their properties mean for running them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{LIST_SCRIPT, tool};
use crate::build::output::truth;
use crate::testing::Bench;
use crate::testing::case::{Case, Criteria};
use crate::testing::plan::Plan;
use crate::testing::result::Level;

const ORDERING_PROPERTIES: [&str; 6] =
    ["DEPENDS", "FIXTURES_SETUP", "FIXTURES_REQUIRED", "FIXTURES_CLEANUP", "RUN_SERIAL", "RESOURCE_LOCK"];

#[derive(Default, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    folder: String,
    pub command: Vec<String>,
    properties: BTreeMap<String, String>,
    pub failure: Option<(String, String)>,
}

impl Listed {
    /// Stands for a failure that belongs to no one test.
    pub fn failed(name: &str, reason: &str, output: String) -> Self {
        Self { name: name.into(), failure: Some((reason.into(), output)), ..Self::default() }
    }

    pub fn needs_order(&self) -> bool {
        ORDERING_PROPERTIES.iter().any(|property| self.properties.contains_key(*property))
    }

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

pub fn list(bench: &Bench, plan: &Plan) -> Result<Vec<Listed>> {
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
        // CTest takes a relative one from the top of the build.
        if let Some(folder) = test.properties.get_mut("WORKING_DIRECTORY") {
            *folder = plan.build.join(&*folder).display().to_string();
        }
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
pub fn select(tests: &[Listed], wanted: impl Fn(&str) -> bool) -> Vec<&Listed> {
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

pub fn case(test: &Listed, all: &[Listed], plan: &Plan) -> Case {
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
