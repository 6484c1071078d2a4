//! Decides which of a component's patches are needed, and applies them in order.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use super::diff::Diff;
use crate::error::Failure;
use crate::fetch::repository::Repository;
use crate::fetch::{Fetcher, Need, folder, unless_unreachable};
use crate::patterns::Part;
use crate::resolve::component::{Component, Input};
use crate::resolve::conditions::Open;
use crate::resolve::patches::{Body, Patch};
use crate::resolve::sources::{Commit, Origin, Source};
use crate::store::tree::Tree;
use crate::store::{PatchOutcome, PatchRecord, Store, cache};

/// A component's sources by name, and what became of each patch that has been decided.
#[derive(Default)]
pub struct Patched {
    pub sources: BTreeMap<String, Tree>,
    pub records: Vec<PatchRecord>,
    /// The name of each patch that does not apply, and an account of why.
    pub conflicts: Vec<(String, String)>,
}

/// The source files that a component reads, those that hold its patches included.
pub fn needs(component: &Component) -> Result<Vec<Need<'_>>> {
    let mut needs: Vec<Need> = component.inputs.iter().map(need_of).collect();
    for patch in &component.patches {
        if let Some(Body::InArchive { archive, path }) = &patch.body {
            needs.push(need_of_file(archive, path)?);
        }
    }
    Ok(needs)
}

pub fn need_of(input: &Input) -> Need<'_> {
    Need { source: &input.source, part: input.part.clone() }
}

fn need_of_file<'a>(source: &'a Source, path: &str) -> Result<Need<'a>> {
    Ok(Need { source, part: Part::of_file(&source.subdir, path)? })
}

/// What is known of the probes when patches are applied.
#[derive(Clone, Copy)]
pub enum Probes<'a> {
    /// The ones that compile.
    Answered(&'a BTreeSet<String>),
    /// Leave out a patch that waits for a probe, and with it the later ones that touch the same files.
    Unanswered,
    /// Try every patch, as if each probe had asked for it.
    Ignored,
}

/// Applies the component's patches, all or none.
pub fn apply_all(fetcher: &Fetcher, component: &Component, probes: Probes) -> Result<Patched> {
    let patched = try_all(fetcher, component, probes)?;
    if let Some((_, conflict)) = patched.conflicts.first() {
        let name = &component.name;
        let hint =
            format!("write it again in `gfxforge shell {name}`, or give it a condition in the recipe of `{name}`");
        bail!(Failure::failed(conflict).hint(hint));
    }
    Ok(patched)
}

/// Applies those of the component's patches that apply, and lists the others.
pub fn try_all(fetcher: &Fetcher, component: &Component, probes: Probes) -> Result<Patched> {
    let mut patched = Patched::default();
    for input in &component.inputs {
        let tree = fetcher.tree(&need_of(input))?;
        if tree.0.is_empty() {
            let part =
                if input.part.subdir.is_empty() { String::new() } else { format!(" under `{}`", input.part.subdir) };
            bail!(
                Failure::input(format!(
                    "the source `{}` has no files{part} that `{}` uses",
                    input.source.name, component.name
                ))
                .hint("check `subdir` in the toolchain, and `paths` in the recipe")
            );
        }
        patched.sources.insert(input.source.name.clone(), Tree::clone(&tree));
    }
    let mut series = Vec::new();
    for patch in &component.patches {
        let (Some(body), Some(input)) =
            (&patch.body, component.inputs.iter().find(|input| input.source.name == patch.source))
        else {
            continue;
        };
        let need = judge(fetcher, patch, &input.source, probes)?;
        let diff =
            (need != Necessity::No).then(|| Diff::read(text_of(fetcher, body)?, patch, &input.part)).transpose()?;
        series.push((patch, &input.source, need, diff));
    }
    let mut unsettled_files = BTreeSet::new();
    for (index, (patch, source, need, diff)) in series.iter().enumerate() {
        let mut record = |outcome| patched.records.push(PatchRecord { name: patch.name.clone(), outcome });
        let Some(diff) = diff else {
            record(PatchOutcome::NotNeeded);
            continue;
        };
        let touched = || diff.used.iter().map(|path| (&patch.source, path));
        if *need == Necessity::Later || touched().any(|file| unsettled_files.contains(&file)) {
            unsettled_files.extend(touched());
            continue;
        }
        let tree = patched.sources.get_mut(&patch.source).context("every input was read above")?;
        let later = series[index + 1..]
            .iter()
            .filter(|(other, ..)| other.source == patch.source)
            .filter_map(|(.., diff)| diff.as_ref());
        match diff.apply(&fetcher.store, tree)? {
            Ok(outcome) => record(outcome),
            Err(_) if is_beneath(&fetcher.store, diff, later, tree.clone())? => record(PatchOutcome::AlreadyUpstream),
            Err(_) if *need == Necessity::IfItFits => record(PatchOutcome::NotNeeded),
            Err(complaint) => {
                let Source { name, version, origin, .. } = source;
                let version = version.as_ref().map_or(String::new(), |version| format!(" {version}"));
                let conflict = format!(
                    "the patch {} does not apply to {name}{version} ({})\n{complaint}",
                    patch.name,
                    origin.pin()
                );
                patched.conflicts.push((patch.name.clone(), conflict));
            }
        }
    }
    Ok(patched)
}

/// Whether the source has the change after all, hidden by later patches that it has too.
fn is_beneath<'a>(
    store: &Store,
    diff: &Diff,
    later: impl DoubleEndedIterator<Item = &'a Diff>,
    mut tree: Tree,
) -> Result<bool> {
    for other in later.rev() {
        other.undo(store, &mut tree)?;
    }
    Ok(!diff.used.is_empty() && diff.undo(store, &mut tree)?)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Necessity {
    No,
    /// A probe will tell.
    Later,
    /// The source has no history to hold a commit range against, so its text decides.
    IfItFits,
    Yes,
}

fn judge(fetcher: &Fetcher, patch: &Patch, source: &Source, probes: Probes) -> Result<Necessity> {
    let mut necessity = Necessity::Yes;
    for condition in &patch.verdict.open {
        let (answer, wanted, otherwise) = match condition {
            Open::Compiles { probe, wanted } => match probes {
                Probes::Answered(compiling) => (Some(compiling.contains(probe.as_str())), wanted, Necessity::Yes),
                Probes::Unanswered => (None, wanted, Necessity::Later),
                Probes::Ignored => continue,
            },
            Open::HasCommit { commit, wanted } => (has_commit(fetcher, source, commit)?, wanted, Necessity::IfItFits),
        };
        necessity = necessity
            .min(answer.map_or(otherwise, |answer| if answer == *wanted { Necessity::Yes } else { Necessity::No }));
    }
    Ok(necessity)
}

/// What the history of `source` says to the commit ranges of the component's patches.
pub fn history_answers(fetcher: &Fetcher, component: &Component, source: &Source) -> Result<Vec<Option<bool>>> {
    let open = component
        .patches
        .iter()
        .filter(|patch| patch.source == source.name && patch.body.is_some())
        .flat_map(|patch| &patch.verdict.open);
    open.filter_map(|open| {
        if let Open::HasCommit { commit, .. } = open { Some(has_commit(fetcher, source, commit)) } else { None }
    })
    .collect()
}

fn has_commit(fetcher: &Fetcher, source: &Source, commit: &str) -> Result<Option<bool>> {
    match &source.origin {
        Origin::Git(pin) => {
            let answer = Repository::history(fetcher, &pin.url)?.is_ancestor(commit, &pin.hash);
            unless_unreachable(&format!("the history of {}", source.name), answer).map(Some)
        }
        Origin::Merge(commits) => {
            let in_parent = |parent: &Commit| {
                has_commit(fetcher, &Source::whole(&source.name, Origin::Git(parent.clone())), commit)
            };
            Ok(in_parent(&commits[1])?.max(in_parent(&commits[2])?))
        }
        Origin::Folder(folder) => folder::has_commit(folder, commit),
        Origin::Archive(_) | Origin::Conda(_) => Ok(None),
    }
}

fn text_of(fetcher: &Fetcher, body: &Body) -> Result<Vec<u8>> {
    match body {
        Body::Text(text) => Ok(text.clone()),
        Body::InArchive { archive, path } => match fetcher.tree(&need_of_file(archive, path)?)?.file(path) {
            Some(blob) => fetcher.store.read(&blob),
            None => bail!(Failure::input(format!("the source `{}` has no file `{path}`", archive.name))),
        },
        Body::Commit(commit) => {
            let kept = fetcher.store.cache.internal(format!("commits/{}.patch", commit.hash));
            if !kept.exists() {
                let text = Repository::snapshots(fetcher, &commit.url)?.patch(&commit.hash);
                cache::write_atomically(&kept, &unless_unreachable(&format!("commit {}", commit.hash), text)?)?;
            }
            Ok(fs_err::read(kept)?)
        }
    }
}
