//! Finds out what a root really has, by asking its programs and compiling against its headers. The questions are data,
//! in the TOML files of patches/probes/.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::assemble::check::system_path;
use crate::load::document::{Settings, Text, merge_settings};
use crate::load::workspace::Workspace;
use crate::parallel;
use crate::process::Command;
use crate::resolve::sources::Sources;
use crate::resolve::substitute::Scope;
use crate::resolve::usage::Usage;
use crate::store::Store;
use crate::store::cache;
use crate::store::checkout::write_tree;

const FOLDER: &str = "patches/probes";
const BUILT_IN: &str = "facts";
const YES: &str = "yes";
const NO: &str = "no";

/// Answers by the name of the fact. `None` where the root lacks what the question needs.
pub type Facts = BTreeMap<String, Option<String>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Questions {
    #[serde(default)]
    vars: Settings,
    fact: BTreeMap<Text, Question>,
}

impl Questions {
    /// The built-in file's, and on top of them those of the other files.
    fn load(workspace: &Workspace) -> Result<Self> {
        let parse = |name: &str| workspace.parse_named::<Self>("file", FOLDER, &name.into());
        let mut all = parse(BUILT_IN)?;
        for name in workspace.names(FOLDER).iter().filter(|name| *name != BUILT_IN) {
            let more = parse(name)?;
            merge_settings(&mut all.vars, &more.vars);
            all.fact.extend(more.fact);
        }
        Ok(all)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    /// Another fact, without which this one cannot be told.
    needs: Option<Text>,
    run: Vec<Vec<Text>>,
    /// Picks the answer out of the output. Without it, the answer is whether every command succeeds.
    pattern: Option<Text>,
}

pub fn facts(
    workspace: &Workspace,
    store: &Store,
    prefix: &Path,
    usage: &Usage,
    jobs: usize,
    wanted: impl Fn(&str) -> bool,
) -> Result<Facts> {
    let questions = Questions::load(workspace)?;
    let no_sources = Sources::new();
    let mut scope = Scope::new(workspace, &no_sources, &[], &questions.vars, "../files");
    scope.fixed.extend([
        ("prefix".into(), crate::store::utf8(prefix)?.to_owned()),
        ("probes".into(), "../files/probes".into()),
    ]);
    for name in workspace.files(FOLDER) {
        scope.files.insert(format!("probes/{name}"), workspace.read_named("probe", FOLDER, &name.as_str().into())?);
    }
    let mut waiting = Vec::new();
    for (name, question) in questions.fact.iter().filter(|(name, _)| wanted(name)) {
        let pattern = question
            .pattern
            .as_ref()
            .map(|pattern| regex::Regex::new(pattern).map_err(|error| pattern.error(error.to_string())));
        waiting.push((name, &question.needs, scope.commands(&question.run)?, pattern.transpose()?));
    }
    let scratch = store.cache.scratch_folder()?;
    write_tree(store, &store.add_texts(&scope.files)?, &scratch.path().join("files"))?;
    let environment = usage.environment(prefix, [("PATH".into(), system_path()?), ("LC_ALL".into(), "C".into())]);
    let own_folders = usage.folders("PATH", prefix);

    let mut facts = Facts::new();
    while !waiting.is_empty() {
        let ready: Vec<_> = waiting
            .extract_if(.., |(_, needs, ..)| needs.as_ref().is_none_or(|needed| facts.contains_key(needed.as_str())))
            .collect();
        if ready.is_empty() {
            let needed = waiting[0].1.as_ref().context("only a fact that needs another can wait")?;
            anyhow::bail!(needed.unknown("fact", facts.keys()));
        }
        let answers = parallel::map(&ready, jobs, |(name, needs, commands, pattern)| -> Result<_> {
            if needs.as_ref().is_some_and(|needed| facts[needed.as_str()].as_deref().is_none_or(|answer| answer == NO))
            {
                return Ok(None);
            }
            let folder = cache::created(scratch.path().join(crate::digest::Digest::of(name.as_str()).short()))?;
            let mut output = Vec::new();
            for words in commands {
                let Some(words) = within_root(words, &own_folders) else { return Ok(None) };
                let result = Command::new(words).folder(&folder).env(&environment).env([("HOME", &folder)]).output()?;
                if !result.status.success() {
                    return Ok(pattern.is_none().then(|| NO.to_owned()));
                }
                output = [result.stdout, result.stderr].concat();
            }
            Ok(pattern
                .as_ref()
                .map_or(Some(YES.to_owned()), |pattern| answer_in(&String::from_utf8_lossy(&output), pattern)))
        });
        for ((name, ..), answer) in ready.iter().zip(answers) {
            facts.insert(name.to_string(), answer?);
        }
    }
    Ok(facts)
}

/// A program written as `root:NAME` must be the root's own, since the machine's would answer for another toolchain.
fn within_root(words: &[String], folders: &[String]) -> Option<Vec<String>> {
    let Some(name) = words[0].strip_prefix("root:") else { return Some(words.to_vec()) };
    let program = folders.iter().map(|folder| format!("{folder}/{name}")).find(|path| Path::new(path).is_file())?;
    Some([&[program], &words[1..]].concat())
}

fn answer_in(output: &str, pattern: &regex::Regex) -> Option<String> {
    let found: Vec<&str> =
        pattern.captures_iter(output).filter_map(|found| Some(found.get(1).or(found.get(0))?.as_str())).collect();
    (!found.is_empty()).then(|| found.join(" "))
}
