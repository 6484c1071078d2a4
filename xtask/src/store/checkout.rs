//! Keeps a folder equal to a tree. A file is written only if its content must change, so its time changes exactly then,
//! and a file that someone else changed is noticed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::cache::{self, read_json, with_parent, write_json};
use super::tree::{Node, Tree};
use super::{Store, read_node};
use crate::error::Failure;
use crate::patterns;

/// Inside an assembled root, so that it still knows its own files after it is moved or the cache is gone.
pub const ROOT_STATE: &str = ".gfxforge/v1";

/// What `stat` says of a file. While it stays the same, so does the content.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, u32, i64);

impl Stamp {
    pub fn new(metadata: &std::fs::Metadata, nanoseconds: i64) -> Self {
        Self(metadata.ino(), metadata.len(), metadata.mode(), nanoseconds)
    }

    pub fn of(path: &Path) -> Option<Self> {
        let metadata = std::fs::symlink_metadata(path).ok()?;
        Some(Self::new(&metadata, metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec())))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Copy,
    /// For sources and roots, where damage would live on after the store is mended.
    CheckedCopy,
    /// For dependencies, whose times would reach an output as those in a precompiled header do. Each file gets the same
    /// time, so no build that outlives a change to them may compare it.
    TimelessCopy,
    /// Likewise, but only for folders that nothing can write to.
    HardLink,
}

pub struct Checkout {
    folder: PathBuf,
    state_file: PathBuf,
    /// What we last wrote at each path.
    written: BTreeMap<String, (Node, Stamp)>,
    /// Where a killed run may have left parts of files.
    unfinished: Vec<PathBuf>,
}

/// How a folder differs from what was last written to it.
#[derive(Default)]
pub struct Drift {
    pub edited: Vec<String>,
    pub missing: Vec<String>,
}

impl Checkout {
    pub fn open(folder: PathBuf, state_file: PathBuf) -> Result<Self> {
        let mut checkout =
            Self { written: read_json(&state_file)?.unwrap_or_default(), folder, state_file, unfinished: Vec::new() };
        // What a killed run had written is ours too, and no edit of the user's.
        for (name, node) in read_json::<BTreeMap<String, Node>>(&checkout.intent_file())?.unwrap_or_default() {
            let path = checkout.folder.join(&name);
            checkout.unfinished.push(aside(&path));
            if let Some(stamp) = Stamp::of(&path).filter(|_| read_node(&path).is_ok_and(|found| found == node)) {
                checkout.written.insert(name, (node, stamp));
            }
        }
        Ok(checkout)
    }

    /// Lists what is about to be written, until the state says that it has been.
    fn intent_file(&self) -> PathBuf {
        self.state_file.with_extension("intent")
    }

    pub fn of_root(prefix: &Path) -> Result<Self> {
        Self::open(prefix.to_owned(), prefix.join(ROOT_STATE).join("files.json"))
    }

    pub fn tree(&self) -> Tree {
        self.written.iter().map(|(path, (node, _))| (path.clone(), node.clone())).collect()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub fn written(&self, path: &str) -> Option<&Node> {
        self.written.get(path).map(|(node, _)| node)
    }

    pub fn drift(&self) -> Drift {
        let changed: Vec<(&String, bool)> = self
            .written
            .par_iter()
            .filter_map(|(name, (node, stamp))| {
                let path = self.folder.join(name);
                match Stamp::of(&path) {
                    None => Some((name, false)),
                    Some(now) if now == *stamp || read_node(&path).is_ok_and(|found| found == *node) => None,
                    Some(_) => Some((name, true)),
                }
            })
            .collect();
        let those = |exists: bool| {
            changed.iter().filter(|(_, found)| *found == exists).map(|(name, _)| (*name).clone()).collect()
        };
        Drift { edited: those(true), missing: those(false) }
    }

    /// The files whose content is wrong although nothing has touched them since we wrote them.
    pub fn rotten(&self) -> Vec<PathBuf> {
        let if_rotten = |(name, (node, stamp)): (&String, &(Node, Stamp))| {
            Some(self.folder.join(name))
                .filter(|path| Stamp::of(path) == Some(*stamp) && read_node(path).ok().as_ref() != Some(node))
        };
        self.written.par_iter().filter_map(if_rotten).collect()
    }

    /// The paths that `update` would overwrite or remove although they hold something that we did not write.
    pub fn in_the_way(&self, tree: &Tree, drift: &Drift) -> Vec<String> {
        let differs =
            |name: &str| read_node(&self.folder.join(name)).ok().as_ref() != tree.0.get(name).map(|entry| &entry.node);
        let is_foreign = |name: &str| {
            // A folder that holds only our files gives way when they go, and a path below a link of ours is not there.
            let is_ours = |inner: &str| self.written.contains_key(&patterns::join(name, inner));
            let under_our_link = name.match_indices('/').any(|(end, _)| self.written.contains_key(&name[..end]));
            match std::fs::symlink_metadata(self.folder.join(name)) {
                _ if under_our_link => false,
                Ok(metadata) if metadata.is_dir() => !super::list_files(&self.folder.join(name))
                    .is_ok_and(|inner| inner.iter().all(|inner| is_ours(inner))),
                Ok(_) => differs(name),
                Err(_) => false,
            }
        };
        let changing =
            |name: &&String| tree.0.get(*name).map(|entry| &entry.node) != self.written(name) && differs(name);
        let new = tree.0.keys().filter(|name| !self.written.contains_key(*name) && is_foreign(name));
        drift.edited.iter().filter(changing).chain(new).cloned().collect()
    }

    /// Makes the folder equal to `tree`, undoing whatever else has changed the files.
    pub fn restore(&mut self, store: &Store, tree: &Tree, method: Method) -> Result<()> {
        cache::mark_used(&self.folder);
        let drift = self.drift();
        self.update(store, tree, drift.edited.iter().chain(&drift.missing), method)
    }

    /// Makes the folder equal to `tree`, and writes the `stale` paths again even where the tree has not changed.
    pub fn update<'a>(
        &mut self,
        store: &Store,
        tree: &Tree,
        stale: impl IntoIterator<Item = &'a String>,
        method: Method,
    ) -> Result<()> {
        if let Some((outer, inner)) = tree.non_folder_parent() {
            bail!(Failure::failed(format!("`{inner}` needs `{outer}` to be a folder, but that is a file or a link")));
        }
        if !self.unfinished.is_empty() {
            self.unfinished.drain(..).try_for_each(|path| cache::remove(&path))?;
            self.save()?;
        }
        let stale: std::collections::BTreeSet<&String> = stale.into_iter().collect();
        let keeps = |name: &String, node: &Node| {
            !stale.contains(name) && tree.0.get(name).is_some_and(|entry| entry.node == *node)
        };
        let outdated: Vec<String> =
            self.written.extract_if(.., |name, (node, _)| !keeps(name, node)).map(|(name, _)| name).collect();
        let wanted: Vec<_> = tree.0.iter().filter(|(name, _)| !self.written.contains_key(*name)).collect();
        if outdated.is_empty() && wanted.is_empty() {
            return Ok(fs_err::create_dir_all(&self.folder)?);
        }
        write_json(&self.intent_file(), &BTreeMap::from_iter(wanted.iter().map(|(name, entry)| (name, &entry.node))))?;
        for name in outdated.iter().filter(|name| !tree.0.contains_key(*name)) {
            cache::remove(&self.folder.join(name))?;
            let folders = Path::new(name).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
            folders.take_while(|folder| std::fs::remove_dir(self.folder.join(folder)).is_ok()).for_each(drop);
        }
        let written = wanted.into_par_iter().map(|(name, entry)| {
            let path = self.folder.join(name);
            write_node(store, &entry.node, &path, method)
                .with_context(|| format!("cannot write {}", path.display()))?;
            Ok((name.clone(), (entry.node.clone(), Stamp::of(&path).context("a file vanished as it was written")?)))
        });
        self.written.extend(written.collect::<Result<Vec<_>>>()?);
        self.save()
    }

    fn save(&self) -> Result<()> {
        write_json(&self.state_file, &self.written)?;
        Ok(cache::remove(&self.intent_file())?)
    }
}

/// Writes `tree` into a folder that is used once.
pub fn write_tree(store: &Store, tree: &Tree, folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    tree.0.iter().try_for_each(|(name, entry)| Ok(write_node(store, &entry.node, &folder.join(name), Method::Copy)?))
}

fn aside(path: &Path) -> PathBuf {
    path.with_added_extension("~new")
}

fn fix_time(path: &Path) -> std::io::Result<()> {
    fs_err::File::open(path)?.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(super::tarball::TIME))
}

/// The node appears whole or not at all, so that a killed run leaves nothing that looks like a user's edit.
fn write_node(store: &Store, node: &Node, path: &Path, method: Method) -> std::io::Result<()> {
    if let (Node::File(blob), Method::HardLink) = (node, method)
        && with_parent(path, || std::fs::hard_link(store.blob_path(blob), path)).is_ok()
    {
        return fix_time(path);
    }
    let aside = &aside(path);
    cache::remove(aside)?;
    match node {
        Node::Link(target) => with_parent(path, || std::os::unix::fs::symlink(target, aside))?,
        Node::File(blob) => {
            if method == Method::CheckedCopy {
                store.copy_checked(blob, std::io::sink())?;
            }
            // `copy` shares the blocks on file systems that can.
            with_parent(path, || fs_err::copy(store.blob_path(blob), aside))?;
        }
    }
    if matches!((node, method), (Node::File(_), Method::TimelessCopy | Method::HardLink)) {
        fix_time(aside)?;
    }
    fs_err::rename(aside, path).or_else(|_| cache::remove(path).and_then(|()| fs_err::rename(aside, path)))
}
