//! Merges the components' outputs into one ROCm root, and checks that the root works.

pub mod check;
pub mod offload;
pub mod shell;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::build::{Done, output};
use crate::digest::Digest;
use crate::error::Failure;
use crate::progress::{self, Task};
use crate::resolve::usage::Usage;
use crate::store::Store;
use crate::store::cache::{self, read_json, write_json};
use crate::store::checkout::{Checkout, Method, ROOT_STATE};
use crate::store::tree::{Role, Tree};

pub const ACTIVATION_SCRIPT: &str = "activate";

pub struct Root {
    pub prefix: PathBuf,
    /// Identifies all that was put into it.
    pub digest: Digest,
    /// Whether the user has changed files of it since.
    pub edited: bool,
    /// Whether its checks passed on the machine that pushed it, and were not run on this one.
    pub was_checked_elsewhere: bool,
}

/// Refuses a folder that holds something which we did not assemble.
pub fn check_prefix(prefix: &Path) -> Result<()> {
    // A run that was killed may have made only the outer folder of our state.
    let is_our_start = |entry: std::fs::DirEntry| {
        Path::new(ROOT_STATE).starts_with(entry.file_name())
            && entry.path().is_dir()
            && cache::children(&entry.path()).is_empty()
    };
    let is_empty = std::fs::read_dir(prefix)
        .map_or(!prefix.exists(), |mut entries| entries.all(|entry| entry.is_ok_and(is_our_start)));
    if !is_empty && !prefix.join(ROOT_STATE).is_dir() {
        bail!(
            Failure::input(format!(
                "{} is not empty, and is not a toolchain that this version of gfxforge assembled",
                prefix.display()
            ))
            .hint("give `--prefix` a new or empty folder")
        );
    }
    Ok(())
}

/// For a root that belongs to us alone, where whatever a test has changed is put back.
pub fn assemble_scratch(store: &Store, done: &Done, usage: &Usage, prefix: &Path) -> Result<Root> {
    let checkout = Checkout::of_root(prefix)?;
    let edited = checkout.drift().edited;
    let is_foreign =
        |path: &String| edited.contains(path) || (checkout.written(path).is_none() && !path.starts_with(ROOT_STATE));
    crate::store::list_files(prefix)?
        .iter()
        .filter(|path| is_foreign(path))
        .try_for_each(|path| cache::remove(&prefix.join(path)))?;
    assemble(store, done, usage, prefix)
}

/// The files of a root that belong to no component.
pub fn generated_files(usage: &Usage) -> BTreeMap<String, String> {
    usage.write.clone().into_iter().chain([(ACTIVATION_SCRIPT.into(), shell::activation_script(usage))]).collect()
}

/// All the files of a root.
pub fn tree(store: &Store, done: &Done, usage: &Usage) -> Result<Tree> {
    let mut tree = output::merge(store, done.iter().map(|(name, finished)| (name, &finished.digest)))?;
    tree.0.retain(|_, entry| entry.role != Role::BuildOnly);
    for (path, text) in generated_files(usage) {
        tree.insert(path, store.add_text(text.as_bytes())?);
    }
    Ok(tree)
}

pub fn assemble(store: &Store, done: &Done, usage: &Usage, prefix: &Path) -> Result<Root> {
    let outputs = BTreeMap::from_iter(done.iter().map(|(name, finished)| (name, finished.digest)));
    let generated = generated_files(usage);
    let mut root = Root {
        prefix: prefix.to_owned(),
        edited: false,
        was_checked_elsewhere: false,
        digest: Digest::of_json(&(&outputs, &generated)),
    };

    check_prefix(prefix)?;
    let state = cache::created(prefix.join(ROOT_STATE))?;
    let _lock = cache::lock(&state.join("lock"), "assembling the same root")?;
    let mut checkout = Checkout::of_root(prefix)?;
    cache::mark_used(&state);
    let drift = checkout.drift();
    if read_json(&state.join("digest.json"))? != Some(root.digest) || !drift.missing.is_empty() {
        let _task = Task::start("root", "assembling");
        let tree = tree(store, done, usage)?;
        let in_the_way = checkout.in_the_way(&tree, &drift);
        if !in_the_way.is_empty() {
            bail!(
                Failure::failed(format!(
                    "updating {} would overwrite your changes to {}",
                    prefix.display(),
                    progress::some_of(&in_the_way)
                ))
                .hint("every component is built and stored; move or delete those files, or give `build` another `--prefix`")
            );
        }
        cache::remove(&state.join("digest.json"))?;
        checkout.update(store, &tree, &drift.missing, Method::CheckedCopy)?;
        write_json(&state.join("digest.json"), &root.digest)?;
    }
    if !drift.edited.is_empty() {
        let edited = checkout.drift().edited;
        root.edited = !edited.is_empty();
        if root.edited {
            progress::warn(format!(
                "{} has been edited, and is left so: {}; delete a file to get it back",
                prefix.display(),
                progress::some_of(&edited)
            ));
        }
    }
    Ok(root)
}
