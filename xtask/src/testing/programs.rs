//! Suites in which each file is a program. Each is built once for its content, its commands and the root.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::bytes::Regex;

use super::case::{Case, Criteria, first_failure};
use super::plan::{OUTPUT, PROGRAM, Plan, ProgramRule};
use super::result::Level;
use super::{BUILD_TIME_LIMIT, Bench, is_worth_remembering};
use crate::digest::Digest;
use crate::patterns;
use crate::progress::Task;
use crate::store::cache::{self, read_json, write_json};
use crate::store::tree::{Node, Tree};
use crate::store::utf8;

/// Automake's convention, which CTest and Meson users know too.
const SKIP_CODE: i32 = 77;

pub fn build(bench: &Bench, plan: &Plan, tree: &Tree, task: &Task) -> Result<Vec<Case>> {
    let rule_for = |path: &str| {
        plan.steps
            .programs
            .iter()
            .rfind(|rule| patterns::below(path, &plan.tests).is_some_and(|inner| rule.files.matches(inner)))
    };
    let programs: BTreeMap<&String, &ProgramRule> =
        tree.0.keys().filter_map(|path| Some((path, rule_for(path)?))).collect();
    let shared = shared_content(bench, plan, tree, &programs)?;
    let stem = |path: &str| {
        path.rsplit_once('.')
            .filter(|(_, extension)| !extension.contains('/'))
            .map_or(path, |(stem, _)| stem)
            .to_owned()
    };
    let mut stems: BTreeMap<String, usize> = BTreeMap::new();
    programs.keys().for_each(|path| *stems.entry(stem(path)).or_default() += 1);
    let name_of = |path: &str| {
        let name = if stems[&stem(path)] > 1 { path.to_owned() } else { stem(path) };
        patterns::below(&name, &plan.tests).unwrap_or(&name).to_owned()
    };
    let selected: Vec<_> = programs
        .iter()
        .map(|(path, rule)| (name_of(path), *path, *rule))
        .filter(|(name, ..)| plan.selects(bench, name))
        .collect();
    let build_one = |(name, path, rule): &(String, &String, &ProgramRule)| {
        let folder =
            plan.build.join("programs").join(Digest::of_json(&(path, &tree.0[*path], shared, &rule.build)).short());
        let (source, output) = (plan.sources.join(path), folder.join(name.rsplit('/').next().unwrap_or(name)));
        let (source, output) = (utf8(&source)?, utf8(&output)?);
        let fill = |words: &[String]| {
            words.iter().map(|word| word.replace(PROGRAM, source).replace(OUTPUT, output)).collect::<Vec<_>>()
        };
        let memory = folder.with_extension("json");
        let failure = match read_json::<Option<(String, String)>>(&memory)? {
            Some(failure) if failure.is_some() || std::path::Path::new(output).exists() => failure,
            _ => {
                cache::created(folder.clone())?;
                let failure = first_failure(
                    rule.build.iter().map(|words| plan.command(&fill(words)).folder(&folder)),
                    BUILD_TIME_LIMIT,
                )?;
                if is_worth_remembering(failure.as_ref()) {
                    write_json(&memory, &failure)?;
                }
                failure
            }
        };
        Ok(match failure {
            Some((reason, output)) => Case::failed(name, format!("it does not build: {reason}"), output),
            None => Case {
                name: name.clone(),
                command: [vec![output.to_owned()], fill(&rule.arguments)].concat(),
                folder: utf8(&folder)?.to_owned(),
                timeout: plan.timeout,
                criteria: Criteria { skip_code: Some(SKIP_CODE), ..Criteria::default() },
                reached: Level::Built,
                ..Case::default()
            },
        })
    };
    task.map(&selected, bench.jobs, build_one).into_iter().collect()
}

/// The digest of every file that a program other than itself might read: the rest of the tree, and any program that a
/// file or a command mentions.
fn shared_content(
    bench: &Bench,
    plan: &Plan,
    tree: &Tree,
    programs: &BTreeMap<&String, &ProgramRule>,
) -> Result<Digest> {
    if !plan.inputs.is_empty() && plan.inputs.iter().all(|input| !input.source.is_local()) && plan.own_files.is_empty()
    {
        return Ok(tree.digest());
    }
    let include = Regex::new(r"(?m-u)^\s*#\s*include.*$")?;
    let mut mentions: Vec<u8> =
        plan.steps.programs.iter().flat_map(|rule| rule.build.concat()).flat_map(String::into_bytes).collect();
    for entry in tree.0.values() {
        if let Node::File(blob) = &entry.node {
            mentions.extend(include.find_iter(&bench.store().read(blob)?).flat_map(|line| line.as_bytes()));
        }
    }
    let is_mentioned =
        |path: &str| memchr::memmem::find(&mentions, path.rsplit('/').next().unwrap_or(path).as_bytes()).is_some();
    Ok(Digest::of_json(&Vec::from_iter(
        tree.0.iter().filter(|(path, _)| !programs.contains_key(path) || is_mentioned(path)),
    )))
}
