//! `build`: the whole pipeline, a rehearsal of it, or single Ninja targets.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::Answer;
use crate::assemble::{self, ACTIVATION_SCRIPT};
use crate::build::targets::{self, Targets};
use crate::build::timings::Timeline;
use crate::build::worktree::WorkTree;
use crate::build::{Builder, Done, Finished, Outcome, patch};
use crate::error::Failure;
use crate::load::recipe::Kind;
use crate::options::Choice;
use crate::process::quote;
use crate::progress;
use crate::resolve::sources::Origin;
use crate::resolve::usage::Usage;
use crate::session::Session;
use crate::store::cache::write_atomically;

#[derive(clap::Args)]
pub struct Options {
    /// Build only this component and what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    /// Build just this Ninja target, and leave it in the component's build tree
    #[arg(long, value_name = "COMPONENT:TARGET", conflicts_with = "prefix")]
    target: Vec<String>,
    /// Assemble the root in this folder [default: one under the cache's roots/]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Write a page with the timeline and its critical path, among the logs
    #[arg(long, conflicts_with_all = ["target", "dry_run"])]
    timings: bool,
    /// Push what the remote lacks
    #[arg(long, conflicts_with_all = ["target", "dry_run"])]
    push: bool,
    /// Say what would be downloaded and built, and do neither
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let ninja_targets = targets::parse(&options.target)?;
    let only: Vec<String> = options.only.iter().chain(ninja_targets.keys()).cloned().collect();
    let destination = options.push.then(|| session.require_remote()).transpose()?;
    let mut chosen = session.choose(&Choice { only_looking: options.dry_run, ..options.choice.clone() }, &only)?;
    chosen.pushes = options.push;
    let builder = session.builder(&chosen);
    if !ninja_targets.is_empty() && !options.dry_run {
        return build_targets(&builder, &ninja_targets);
    }
    let mut usage = Usage::of(&chosen.resolved, &session.workspace)?;
    if !only.is_empty() {
        // A check may use any part of the toolchain.
        usage.checks.clear();
    }
    let prefix = options.prefix.as_ref().map_or_else(|| Ok(session.default_prefix(&chosen)), std::path::absolute)?;
    if prefix.to_str().is_none_or(|prefix| prefix.contains(':')) {
        bail!(Failure::input(format!(
            "`{}` cannot be the prefix: its folders go on PATH, so it must be UTF-8 with no `:`",
            prefix.display()
        )));
    }
    if options.dry_run {
        assemble::check_prefix(&prefix)?;
        return rehearse(&builder, prefix);
    }
    let (done, root) = session.realize(&chosen, &usage, prefix)?;
    warn_of_unused_edits(&builder, &done)?;
    let components = builder.in_order(&done);
    let mut text = progress::table(&components.iter().map(|finished| summary_row(finished)).collect::<Vec<_>>());
    if !usage.checks.is_empty() {
        let place = if root.was_checked_elsewhere { " where it was pushed from" } else { "" };
        text += &format!("\nChecks passed{place}: {}.\n", usage.checks.len());
    }
    let pushed = destination.map(|remote| super::cache::push_all(&builder, remote, &done, Some(&usage))).transpose()?;
    text.extend(pushed.as_ref().map(|pushed| format!("\n{}", pushed.text)));
    let mut databases = BTreeMap::new();
    for component in chosen
        .resolved
        .components
        .iter()
        .filter(|component| component.debug || component.inputs.iter().any(|input| input.source.is_local()))
    {
        if let Some(database) =
            builder.kept_tree(component).map(|tree| tree.join("compile_commands.json")).filter(|file| file.exists())
        {
            text += &format!("For editors, {} has {}\n", component.name, database.display());
            databases.insert(&component.name, database);
        }
    }
    let timeline = options.timings.then(|| Timeline::new(&chosen.resolved.components));
    let page = session.store().cache.log(&chosen.label, "timings").with_extension("html");
    if let Some(timeline) = &timeline {
        write_atomically(&page, timeline.page(&chosen.describe()).as_bytes())?;
        text.extend(
            (!timeline.critical_path.is_empty())
                .then(|| format!("\nCritical path: {}", timeline.critical_path.join(", "))),
        );
        text += &format!("\nThe timeline is in {}\n", page.display());
    }
    let script = quote(&root.prefix.join(ACTIVATION_SCRIPT).to_string_lossy());
    text += &format!("\nThe toolchain is in {}\nTo use it in this shell:  . {script}\n", root.prefix.display());
    let checks: Vec<&String> = usage.checks.iter().map(|check| &check.name).collect();
    let targets: Vec<String> = chosen.resolved.targets.iter().map(ToString::to_string).collect();
    let json = json!({
        "toolchain": chosen.resolved.toolchain.name, "arch": targets, "prefix": root.prefix, "digest": root.digest,
        "components": components, "checks": checks, "compile-commands": databases,
        "timings-file": timeline.as_ref().map(|_| &page), "timings": timeline,
        "checked-elsewhere": root.was_checked_elsewhere, "push": pushed.map(|pushed| pushed.json),
    });
    Ok(Answer::new(text, json))
}

/// A component that is built says this itself, as it saves the edits.
fn warn_of_unused_edits(builder: &Builder, done: &Done) -> Result<()> {
    for component in builder.resolved.components.iter().filter(|component| !done[&component.name].is_new) {
        let Some(folder) = builder.kept_tree(component) else { continue };
        let (tree, name) = (WorkTree::at(builder.store(), &folder), &component.name);
        if tree.was_entered() && !tree.edits(&component.inputs)?.is_empty() {
            progress::warn(format!(
                "edits in the build tree of {name} are not part of this build; `gfxforge patch {name}` makes a patch of them"
            ));
        }
    }
    Ok(())
}

pub fn summary_row(finished: &Finished) -> Vec<String> {
    let outcome = match finished.outcome {
        Outcome::Built => format!("built in {}", progress::duration(finished.provenance.seconds)),
        Outcome::Cached => "cached".into(),
        Outcome::Pulled => "pulled".into(),
        Outcome::Prebuilt => "prebuilt".into(),
    };
    let patches = finished.patches.iter().map(|patch| format!("{} ({})", patch.name, patch.outcome));
    vec![
        finished.name.clone(),
        outcome,
        progress::bytes(finished.size),
        finished.digest.short(),
        patches.collect::<Vec<_>>().join(", "),
    ]
}

fn build_targets(builder: &Builder, targets: &Targets) -> Result<Answer> {
    let (done, folders) = targets::build(builder, targets)?;
    let line = |(name, folder): (&String, &PathBuf)| {
        format!("{name}: built {} in {}\n", targets[name].join(", "), folder.display())
    };
    Ok(Answer::new(
        String::from_iter(folders.iter().map(line)),
        json!({"components": builder.in_order(&done), "build-folders": folders}),
    ))
}

fn rehearse(builder: &Builder, prefix: PathBuf) -> Result<Answer> {
    let (survey, fetcher) = (builder.survey()?, builder.fetcher);
    let offers = builder.offers(&|_| true, &survey.done)?;
    let (mut rows, mut components, mut downloads) = (Vec::new(), Vec::new(), BTreeMap::new());
    let mut needs_tools = false;
    for component in &builder.resolved.components {
        let (name, key) = (&component.name, survey.manifests.get(&component.name).map(|manifest| manifest.key()));
        if let Some(finished) = survey.done.get(name) {
            rows.push(summary_row(finished));
            components.push(json!(finished));
            continue;
        }
        if let Some(record) = offers.iter().map(|offer| &offer.record).find(|record| record.component == *name) {
            rows.push(vec![name.clone(), "would pull".into(), progress::bytes(record.size)]);
            components.push(json!({"name": name, "key": record.manifest.key(), "digest": record.digest, "outcome": "pending", "patches": record.patches, "in-remote": true}));
            continue;
        }
        let plan = match key {
            _ if component.prebuilt => "would take it prebuilt",
            Some(_) => "would build",
            None => "would build, unless its dependencies come out as before",
        };
        rows.push(vec![name.clone(), plan.into()]);
        components.push(json!({"name": name, "key": key, "digest": null, "outcome": "pending", "patches": []}));
        needs_tools |= component.kind != Kind::Copy;
        for need in patch::needs(component)?.iter().filter(|need| !fetcher.is_unpacked(need)) {
            if matches!(need.source.origin, Origin::Git(_)) || !fetcher.missing_files(need.source).is_empty() {
                downloads.entry(need.source.origin.pin()).or_insert(need.source.name.clone());
            }
        }
    }
    let mut downloads: Vec<String> = downloads.into_values().collect();
    downloads.sort();
    let host = &builder.resolved.host;
    if needs_tools && !fetcher.host_folder(host).exists() && !fetcher.missing_packages(&host.packages).is_empty() {
        downloads.push("host tools".into());
    }
    let mut text = progress::table(&rows);
    if !downloads.is_empty() {
        text += &format!("\nWould download: {}\n", downloads.join(", "));
    }
    text += &format!("\nThe toolchain would be in {}\n", prefix.display());
    Ok(Answer::new(text, json!({"prefix": prefix, "components": components, "downloads": downloads, "dry-run": true})))
}
