//! `cache`: sharing it, measuring it, making it smaller and mending it.

use anyhow::{Result, bail};
use bytesize::ByteSize;
use serde_json::json;

use super::Answer;
use super::build::summary_row;
use crate::assemble::check;
use crate::build::sharing::Push;
use crate::build::{Builder, Done};
use crate::cli::examples;
use crate::error::{Failure, Status};
use crate::options::Choice;
use crate::progress;
use crate::remote::Remote;
use crate::resolve::usage::Usage;
use crate::session::Session;
use crate::store::evict::size_of;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Send a toolchain's built components to the remote
    #[command(after_help = examples!("gfxforge cache push --rocm 7.0 --arch gfx1102 --remote /shared/rocm-cache"))]
    Push(Selection),
    /// Get whatever the remote has of a toolchain, and build nothing
    #[command(after_help = examples!("gfxforge cache pull --rocm 7.0 --arch gfx1102 --remote /shared/rocm-cache"))]
    Pull(Selection),
    /// Show what takes the space
    #[command(after_help = examples!("gfxforge cache size"))]
    Size,
    /// Remove what nothing uses, and then what was used longest ago until the rest fits the budget
    #[command(after_help = examples!("gfxforge cache gc --budget 50GB --dry-run"))]
    Gc {
        /// Say what would be freed, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Hash every stored file, and forget what is damaged, so that the next build makes it again
    #[command(after_help = examples!("gfxforge cache check"))]
    Check {
        /// Say what is damaged, and remove nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this component and what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, action: &Action) -> Result<Answer> {
    match action {
        Action::Push(selection) => push(session, selection),
        Action::Pull(selection) => pull(session, selection),
        Action::Size => Ok(size(session)),
        Action::Gc { dry_run } => collect(session, *dry_run),
        Action::Check { dry_run } => check(session, *dry_run),
    }
}

fn push(session: &Session, selection: &Selection) -> Result<Answer> {
    let (remote, chosen) = (session.require_remote()?, session.choose(&selection.choice, &selection.only)?);
    let builder = session.builder(&chosen);
    let done = builder.survey()?.done;
    let missing = builder.missing(&done);
    if done.is_empty() {
        bail!(
            Failure::failed("nothing of this toolchain is built")
                .hint("run `gfxforge build --push` with the same options")
        );
    }
    let usage =
        missing.is_empty().then(|| Usage::with_or_without_targets(&chosen.resolved, &session.workspace)).transpose()?;
    let mut answer = push_all(&builder, remote, &done, usage.as_ref())?;
    answer.text.extend((!missing.is_empty()).then(|| format!("Not built: {}\n", missing.join(", "))));
    answer.json["missing"] = json!(missing);
    Ok(answer)
}

/// With `usage`, the checks that the root has passed go too.
pub fn push_all(builder: &Builder, remote: &Remote, done: &Done, usage: Option<&Usage>) -> Result<Answer> {
    let (mut withheld, mut components) = (String::new(), Vec::new());
    for (finished, outcome) in builder.push(remote, done)? {
        if let Push::Withheld(reason) = &outcome {
            withheld += &format!("Not pushed: {}, because {reason}\n", finished.name);
        }
        let mut entry = json!(outcome);
        (entry["name"], entry["key"], entry["digest"]) =
            (json!(finished.name), json!(finished.key), json!(finished.digest));
        components.push(entry);
    }
    if let Some(usage) = usage.filter(|_| withheld.is_empty()) {
        check::push_passes(builder, remote, done, usage)?;
    }
    let shared = components.len() - withheld.lines().count();
    let text = format!("{withheld}{} has {shared} of {} components.\n", remote.name, builder.resolved.components.len());
    Ok(Answer::new(text, json!({"remote": remote.name, "components": components})))
}

fn pull(session: &Session, selection: &Selection) -> Result<Answer> {
    let (remote, chosen) = (session.require_remote()?, session.choose(&selection.choice, &selection.only)?);
    let builder = session.builder(&chosen);
    let done = builder.gather(&|_| true)?;
    let (components, missing) = (builder.in_order(&done), builder.missing(&done));
    let json = json!({"remote": remote.name, "components": components, "missing": missing});
    // Here there is no build to fall back on.
    if remote.trouble().is_some() || remote.has_damage() {
        bail!(
            Failure::surroundings(format!("cannot pull {} from {}", progress::some_of(&missing), remote.name))
                .with_report(json)
        );
    }
    let mut text = progress::table(&Vec::from_iter(components.iter().map(|finished| summary_row(finished))));
    text.extend((!missing.is_empty()).then(|| format!("Still to be built: {}\n", missing.join(", "))));
    Ok(Answer::new(text, json))
}

fn size(session: &Session) -> Answer {
    let (store, cache) = (session.store(), &session.store().cache);
    let others = [
        ("build trees", cache.root.join("work")),
        ("compiler cache", cache.compiler_cache()),
        ("host tools", cache.internal("hosts")),
        ("git", cache.internal("git")),
    ];
    let sizes = |folders: &[(&'static str, std::path::PathBuf)]| {
        Vec::from_iter(folders.iter().map(|(name, folder)| (*name, size_of(folder))))
    };
    let (budgeted, others) = (sizes(&store.budgeted_folders()), sizes(&others));
    let rows = |sizes: &[(&str, u64)]| {
        progress::table(&Vec::from_iter(
            sizes.iter().map(|(name, size)| vec![format!("  {name}"), progress::bytes(*size)]),
        ))
    };
    let total: u64 = budgeted.iter().map(|(_, size)| size).sum();
    let limit = session
        .size_budget
        .map_or("no budget is set".into(), |ByteSize(budget)| format!("the budget is {}", progress::bytes(budget)));
    let text = format!(
        "{}: {}; {limit}\n{}Outside the budget:\n{}",
        cache.root.display(),
        progress::bytes(total),
        rows(&budgeted),
        rows(&others)
    );
    let sizes: serde_json::Map<_, _> =
        budgeted.iter().chain(&others).map(|(name, size)| (name.replace(' ', "-"), json!(size))).collect();
    Answer::new(
        text,
        json!({"cache": cache.root, "budgeted": total, "budget": session.size_budget.map(|budget| budget.0), "sizes": sizes}),
    )
}

fn collect(session: &Session, dry_run: bool) -> Result<Answer> {
    let store = session.store();
    let evict =
        || store.evict(session.size_budget.map_or(u64::MAX, |budget| budget.0), std::time::SystemTime::now(), dry_run);
    let eviction = if dry_run {
        evict()?
    } else {
        let sweep_and_evict = || {
            store.cache.sweep();
            evict()
        };
        store.cache.alone(true, sweep_and_evict)?.transpose()?.unwrap_or_default()
    };
    let verb = if dry_run { "Would remove" } else { "Removed" };
    let mut text = format!(
        "{verb} {} items: {} -> {}\n",
        eviction.removed,
        progress::bytes(eviction.before),
        progress::bytes(eviction.after)
    );
    text.extend(
        session
            .size_budget
            .is_none()
            .then_some("To forget old builds too, give `--budget 50GB`, or set `budget` in gfxforge.toml.\n"),
    );
    Ok(Answer::new(text, json!(eviction)))
}

fn check(session: &Session, dry_run: bool) -> Result<Answer> {
    let store = session.store();
    // Others go on working unless there is something to remove.
    let mut findings = store.check(true)?;
    if !dry_run && !findings.damaged.is_empty() {
        findings = store.cache.alone(true, || store.check(false))?.transpose()?.unwrap_or_default();
    }
    let mut text: String = findings.damaged.iter().map(|file| format!("damaged: {}\n", file.display())).collect();
    text += &format!("Checked {} files; {} damaged.\n", findings.checked, findings.damaged.len());
    if !findings.components.is_empty() {
        let names = Vec::from_iter(findings.components.iter().map(String::as_str)).join(", ");
        text += &format!("{} again: {names}\n", if dry_run { "Would be built" } else { "To be built" });
    }
    let exit_code = if findings.damaged.is_empty() { 0 } else { Status::Failed as u8 };
    Ok(Answer { exit_code, ..Answer::new(text, json!(findings)) })
}
