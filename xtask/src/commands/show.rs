//! `show`: what a choice resolves to, without fetching or building anything.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::Answer;
use crate::build::Finished;
use crate::digest::Digest;
use crate::options::Choice;
use crate::resolve::component::Component;
use crate::resolve::patches::Patch;
use crate::session::Session;
use crate::{arch, progress};

#[derive(clap::Args)]
pub struct Options {
    /// Show this component's manifest: everything that enters its key
    component: Option<String>,
    /// Print only a key for CI caches, which changes exactly when something would be rebuilt
    #[arg(long)]
    key: bool,
    /// Print a recipe, toolchain or other data file as it is written, to start your own from
    #[arg(long, value_name = "PATH", conflicts_with_all = ["component", "key"])]
    file: Option<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    if let Some(path) = &options.file {
        let text = session.workspace.find_text(path)?;
        return Ok(Answer::new(&text, json!({"file": path, "text": text})));
    }
    let chosen =
        session.choose(&Choice { only_looking: true, ..options.choice.clone() }, options.component.as_slice())?;
    let (resolved, builder) = (&chosen.resolved, session.builder(&chosen));
    let key = builder.input_key()?;
    if options.key {
        return Ok(Answer::new(format!("{key}\n"), json!({"key": key})));
    }
    let mut survey = builder.survey()?;
    if let Some(name) = &options.component {
        let manifest = survey
            .manifests
            .remove(name)
            .map_or_else(|| builder.manifest(resolved.component(name)?, &BTreeMap::new()), Ok)?;
        let text: String = manifest.0.iter().map(|(input, value)| format!("{input} = {value}\n")).collect();
        return Ok(Answer::new(text, json!({"name": name, "manifest": manifest})));
    }
    let (mut rows, mut patch_rows, mut components) = (Vec::new(), Vec::new(), Vec::new());
    for component in &resolved.components {
        let finished = survey.done.get(&component.name);
        let main = component.main_source.as_ref().map(|name| &resolved.sources[name]);
        let depends: Vec<&str> = component.depends.iter().map(|name| name.as_str()).collect();
        rows.push(vec![
            format!("  {}", component.name),
            main.and_then(|source| source.version.clone()).unwrap_or_default(),
            if finished.is_some() { "in the store" } else { "not built" }.into(),
            if depends.is_empty() { String::new() } else { format!("needs {}", depends.join(", ")) },
        ]);
        let mut patches = Vec::new();
        for patch in &component.patches {
            let (verdict, reason) = (verdict(patch, finished), reason(patch));
            patch_rows.push(vec![format!("  {}", component.name), patch.name.clone(), verdict.clone(), reason.clone()]);
            patches.push(json!({"name": patch.name, "verdict": verdict, "reason": reason}));
        }
        components.push(describe(
            component,
            finished,
            survey.manifests.get(&component.name).map(|manifest| manifest.key()),
            patches,
        ));
    }
    let used: BTreeMap<_, _> = resolved
        .components
        .iter()
        .flat_map(|component| &component.inputs)
        .map(|input| (&input.source.name, &input.source))
        .collect();
    let source_rows = used.values().map(|source| {
        vec![
            format!("  {}", source.name),
            source.version.clone().unwrap_or_default(),
            source.origin.pin(),
            source.subdir.clone(),
        ]
    });
    let mut text = format!(
        "{}: {}\n",
        resolved.toolchain.name,
        resolved.toolchain.description.as_deref().unwrap_or("no description")
    );
    text += &format!(
        "\nComponents, in build order:\n{}\nSources:\n{}",
        progress::table(&rows),
        progress::table(&source_rows.collect::<Vec<_>>())
    );
    if !patch_rows.is_empty() {
        text += &format!("\nPatches:\n{}", progress::table(&patch_rows));
    }
    let sources = used.values().map(|source| json!({"name": source.name, "version": source.version, "pin": source.origin.pin(), "subdir": source.subdir}));
    let json = json!({
        "toolchain": resolved.toolchain.name, "key": key, "arch": arch::joined(&resolved.targets, ",").split_terminator(',').collect::<Vec<_>>(),
        "variants": resolved.variants, "host": resolved.host.name, "prefix": session.default_prefix(&chosen),
        "components": components, "sources": sources.collect::<Vec<_>>(),
    });
    Ok(Answer::new(text, json))
}

fn describe(component: &Component, finished: Option<&Finished>, key: Option<Digest>, patches: Vec<Value>) -> Value {
    json!({
        "name": component.name, "depends": component.depends, "prebuilt": component.prebuilt, "source": component.main_source,
        "license": component.recipe.license, "key": key, "digest": finished.map(|finished| finished.digest), "patches": patches,
    })
}

fn verdict(patch: &Patch, finished: Option<&Finished>) -> String {
    match finished.and_then(|finished| finished.patches.iter().find(|record| record.name == patch.name)) {
        _ if patch.body.is_none() => "does not apply".into(),
        Some(record) => record.outcome.to_string(),
        None if patch.verdict.open.is_empty() => "applies".into(),
        None => "undecided".into(),
    }
}

fn reason(patch: &Patch) -> String {
    let verdict = &patch.verdict;
    if !verdict.unmet.is_empty() {
        return verdict.unmet.join("; ");
    }
    let reasons: Vec<String> =
        verdict.met.iter().cloned().chain(verdict.open.iter().map(|open| format!("applies if {open}"))).collect();
    if reasons.is_empty() { "it has no condition".into() } else { reasons.join("; ") }
}
