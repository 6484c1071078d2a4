//! Applies patches to trees with `git apply`, which allows no fuzz. The work is done on copies of just the files that a
//! patch touches, so a conflict leaves the source as it was.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};

use crate::error::Failure;
use crate::fetch::repository::Repository;
use crate::fetch::{Fetcher, Need, folder};
use crate::patterns::{self, Part};
use crate::resolve::component::{Component, Input};
use crate::resolve::conditions::Open;
use crate::resolve::patches::{Body, Patch};
use crate::resolve::sources::{Origin, Source};
use crate::store::checkout::write_tree;
use crate::store::tree::Tree;
use crate::store::{PatchOutcome, PatchRecord, Store, cache};
use crate::{git, progress};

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
        let hint = format!("write it again for this pin, or give it a condition in the recipe of `{}`", component.name);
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
    let mut unsettled_files = BTreeSet::new();
    for patch in &component.patches {
        let (Some(body), Some(input)) =
            (&patch.body, component.inputs.iter().find(|input| input.source.name == patch.source))
        else {
            continue;
        };
        let mut record = |outcome| patched.records.push(PatchRecord { name: patch.name.clone(), outcome });
        let need = judge(fetcher, patch, &input.source, probes)?;
        if need == Necessity::No {
            record(PatchOutcome::NotNeeded);
            continue;
        }
        let diff = Diff::read(text_of(fetcher, body)?, patch)?;
        let touched = || diff.paths.iter().map(|path| (&patch.source, path.clone()));
        if need == Necessity::Later || touched().any(|file| unsettled_files.contains(&file)) {
            unsettled_files.extend(touched());
            continue;
        }
        let tree = patched.sources.get_mut(&patch.source).context("every input was read above")?;
        match diff.apply(&fetcher.store, tree, &input.part, patch.top.as_deref())? {
            Ok(outcome) => record(outcome),
            Err(_) if need == Necessity::IfItFits => record(PatchOutcome::NotNeeded),
            Err(complaint) => {
                let Source { name, version, origin, .. } = &input.source;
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

fn has_commit(fetcher: &Fetcher, source: &Source, commit: &str) -> Result<Option<bool>> {
    match &source.origin {
        Origin::Git(pin) => {
            let answer = Repository::history(fetcher, &pin.url)?.is_ancestor(commit, &pin.hash);
            fetcher.unless_unreachable(&format!("the history of {}", source.name), answer).map(Some)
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
                cache::write_atomically(&kept, &fetcher.unless_unreachable(&format!("commit {}", commit.hash), text)?)?;
            }
            Ok(fs_err::read(kept)?)
        }
    }
}

struct Diff {
    text: Vec<u8>,
    strip: String,
    /// Every path that it reads or writes.
    paths: BTreeSet<String>,
}

impl Diff {
    fn read(mut text: Vec<u8>, patch: &Patch) -> Result<Self> {
        // Editors drop the last newline, and git calls that a corrupt patch.
        if !text.ends_with(b"\n") {
            text.push(b'\n');
        }
        let mut diff = Self { text, strip: format!("-p{}", patch.strip), paths: BTreeSet::new() };
        for direction in ["--no-reverse", "--reverse"] {
            let listing = git::standalone("/".as_ref(), ["apply", "--numstat", "-z", &diff.strip, direction])
                .input(diff.text.clone())
                .read();
            let listing = listing.map_err(|error| Failure::input(format!("{} is not a patch: {error}", patch.name)))?;
            for record in git::records(&listing) {
                let path = record.splitn(3, '\t').last().and_then(patterns::normalize);
                diff.paths.insert(
                    path.ok_or_else(|| Failure::input(format!("the patch {} reaches outside its source", patch.name)))?,
                );
            }
        }
        Ok(diff)
    }

    /// The inner error is git's account of a conflict.
    fn apply(
        &self,
        store: &Store,
        tree: &mut Tree,
        part: &Part,
        top: Option<&str>,
    ) -> Result<Result<PatchOutcome, String>> {
        let inside = |path| patterns::below(path, top.unwrap_or_default());
        // A borrowed commit often changes tests too, which the recipe does not unpack.
        let (used, unused): (Vec<&String>, Vec<&String>) =
            self.paths.iter().partition(|path| inside(path).is_some_and(|inner| part.selects(inner)));
        if used.is_empty() {
            let complaint =
                || format!("  it changes only files that the recipe does not unpack: {}", progress::some_of(&unused));
            return Ok(top.map(|_| PatchOutcome::NotNeeded).ok_or_else(complaint));
        }
        let scratch = store.cache.scratch_folder()?;
        let source = scratch.path().join(top.unwrap_or_default());
        let touched = used.iter().filter_map(|path| tree.0.get_key_value(inside(path)?));
        let touched = Tree(touched.map(|(path, entry)| (path.clone(), entry.clone())).collect());
        write_tree(store, &touched, &source)?;
        let apply = |options: &[&str]| {
            let excluded = unused.iter().map(|path| format!("--exclude={}", globset::escape(path)));
            git::standalone(scratch.path(), ["apply", "--whitespace=nowarn", &self.strip])
                .args(excluded)
                .args(options)
                .input(self.text.clone())
                .output()
        };
        let forward = apply(&["--verbose"])?;
        if forward.status.success() {
            tree.0.retain(|path, _| !touched.0.contains_key(path));
            tree.0.extend(store.absorb(&source, |_| true)?.0);
            return Ok(Ok(PatchOutcome::Applied));
        }
        if apply(&["--reverse", "--check"])?.status.success() {
            return Ok(Ok(PatchOutcome::AlreadyUpstream));
        }
        let complaint = String::from_utf8_lossy(&forward.stderr);
        let lines = complaint
            .lines()
            .filter(|line| !line.starts_with("Checking patch") && !line.ends_with("patch does not apply"));
        let reworded = lines.map(|line| {
            line.replace("error: patch failed:", "the hunk that fails is at")
                .replace("error: while searching for:", "the source lacks these lines:")
        });
        Ok(Err(reworded
            .take(30)
            .map(|line| format!("  {}", line.trim_start_matches("error: ")))
            .collect::<Vec<_>>()
            .join("\n")))
    }
}

/// A patch that turns `before` into `after`.
pub fn diff(store: &Store, before: &Tree, after: &Tree) -> Result<Vec<u8>> {
    let scratch = store.cache.scratch_folder()?;
    write_tree(store, before, &scratch.path().join("a"))?;
    write_tree(store, after, &scratch.path().join("b"))?;
    let output =
        git::standalone(scratch.path(), ["diff", "--no-index", "--no-prefix", "--no-renames", "--binary", "a", "b"])
            .output()?;
    match output.status.code() {
        Some(0 | 1) => Ok(output.stdout),
        _ => bail!("git diff failed: {}", String::from_utf8_lossy(&output.stderr)),
    }
}
