//! Holds the cache to a size, by forgetting what was used longest ago. Only what can be made again is ever removed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use serde::Serialize;

use super::cache::{self, children, read_json};
use super::check::digest_in_name;
use super::checkout::{Checkout, ROOT_STATE};
use super::tree::Tree;
use super::{Record, Store, list_files};
use crate::digest::Digest;

/// Something that is kept or forgotten as a whole.
struct Item {
    /// Removed in this order.
    paths: Vec<PathBuf>,
    used: SystemTime,
    /// Its own bytes, apart from the stored files that it refers to.
    size: u64,
    tree: Option<Digest>,
}

#[derive(Default, Serialize)]
pub struct Eviction {
    pub before: u64,
    pub after: u64,
    /// Builds, sources, downloads and roots.
    pub removed: usize,
}

pub fn size_of(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.metadata().ok())
        .filter(|metadata| metadata.is_file());
    files.map(|metadata| metadata.len()).sum()
}

fn modified(path: &Path) -> SystemTime {
    std::fs::metadata(path).and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Store {
    /// The folders that count against the budget, by what they hold.
    pub fn budgeted_folders(&self) -> [(&'static str, PathBuf); 6] {
        let cache = &self.cache;
        [
            ("store", cache.internal("files")),
            ("roots", cache.assembled("")),
            ("downloads", cache.downloads()),
            ("image layers", cache.internal("layers")),
            ("tests", cache.internal("tests")),
            ("bundles", cache.internal("bundles")),
        ]
    }

    pub fn budgeted_size(&self) -> u64 {
        self.budgeted_folders().iter().map(|(_, folder)| size_of(folder)).sum()
    }

    /// Forgets the oldest things until the rest fits `budget`, but nothing that was used since `spared_since`. The caller
    /// must have the cache to itself.
    pub fn evict(&self, budget: u64, spared_since: SystemTime, dry_run: bool) -> Result<Eviction> {
        let before = self.budgeted_size();
        let (mut files, mut trees) = (self.files_behind_build_trees()?, HashSet::new());
        let mut items = self.items()?;
        items.sort_by_key(|item| std::cmp::Reverse(item.used));
        let stored: BTreeMap<PathBuf, u64> = children(&self.cache.internal("files"))
            .iter()
            .flat_map(|folder| children(folder))
            .filter(|file| digest_in_name(file).is_some())
            .map(|file| (file.clone(), size_of(&file)))
            .collect();
        let bytes_of = |files: &HashSet<PathBuf>| files.iter().filter_map(|file| stored.get(file)).sum::<u64>();
        // What no item accounts for, such as an edited root, stays.
        let mut total = before
            .saturating_sub(stored.values().sum::<u64>() + items.iter().map(|item| item.size).sum::<u64>())
            + bytes_of(&files);
        let mut doomed = Vec::new();
        for item in &items {
            let tree = item
                .tree
                .filter(|tree| !trees.contains(tree))
                .map(|tree| self.tree(tree))
                .transpose()?
                .unwrap_or_default();
            let new_files: HashSet<PathBuf> = self.files_of(&tree).filter(|file| !files.contains(file)).collect();
            let cost = item.size + bytes_of(&new_files);
            if cost == 0 || total + cost <= budget || item.used >= spared_since {
                total += cost;
                files.extend(new_files);
                trees.extend(item.tree);
            } else {
                doomed.push(item);
            }
        }
        if !dry_run {
            // What refers to a file goes before the file, so that being killed here leaves nothing that dangles.
            doomed
                .iter()
                .flat_map(|item| &item.paths)
                .chain([&self.cache.internal("folders")])
                .try_for_each(|path| self.discard(path))?;
            let is_kept = |file: &PathBuf| digest_in_name(file).is_none_or(|tree| trees.contains(&tree));
            children(&self.cache.internal("trees"))
                .iter()
                .filter(|file| !is_kept(file))
                .try_for_each(|file| cache::remove(file))?;
            stored.keys().filter(|file| !files.contains(*file)).try_for_each(|file| cache::remove(file))?;
        }
        Ok(Eviction { before, after: total, removed: doomed.len() })
    }

    /// One at a time, since there may be thousands.
    fn discard(&self, path: &Path) -> Result<()> {
        if path.is_dir() {
            self.cache.discard(path).map(|()| cache::finish_deleting())
        } else {
            Ok(cache::remove(path)?)
        }
    }

    fn files_of<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = PathBuf> + 'a {
        tree.blobs().map(|blob| self.blob_path(&blob))
    }

    /// The originals of the sources in kept build trees, without which a user's edits there could not be saved as a patch.
    fn files_behind_build_trees(&self) -> Result<HashSet<PathBuf>> {
        let mut files = HashSet::new();
        for tree in self.kept_trees() {
            files.extend(self.files_of(&Checkout::open(tree.join("src"), tree.join("state/src.json"))?.tree()));
        }
        Ok(files)
    }

    fn items(&self) -> Result<Vec<Item>> {
        let (cache, mut items) = (&self.cache, Vec::new());
        let listing = |file: PathBuf, tree| Item { used: modified(&file), paths: vec![file], size: 0, tree };
        let is_ours = |file: &PathBuf| digest_in_name(file).is_some();
        for file in children(&cache.internal("keys")).into_iter().filter(is_ours) {
            items.push(listing(file.clone(), read_json::<Record>(&file)?.map(|record| record.digest)));
        }
        for file in children(&cache.internal("sources")).into_iter().filter(is_ours) {
            items.push(listing(file.clone(), read_json(&file)?));
        }
        let own_bytes = |path: PathBuf, used| Item { size: size_of(&path), paths: vec![path], used, tree: None };
        let is_download = |file: &PathBuf| {
            file.file_stem().and_then(|stem| stem.to_str()).is_some_and(|stem| stem.parse::<Digest>().is_ok())
        };
        items.extend(
            [cache.downloads(), cache.internal("layers/blobs")]
                .iter()
                .flat_map(|folder| children(folder))
                .filter(is_download)
                .map(|file| own_bytes(file.clone(), modified(&file))),
        );
        for folder in ["tests/builds", "tests/sources", "tests/tools", "bundles"]
            .iter()
            .flat_map(|name| children(&cache.internal(name)))
            .filter(|path| path.is_dir())
        {
            items.push(Item {
                paths: vec![folder.with_extension("json"), folder.clone()],
                ..own_bytes(folder.clone(), modified(&folder))
            });
        }
        for root in children(&cache.assembled("")) {
            let checkout = Checkout::of_root(&root)?;
            let is_ours = |path: &String| checkout.written(path).is_some() || path.starts_with(ROOT_STATE);
            if root.join(ROOT_STATE).is_dir()
                && cache::refuse_newer(&root.join(ROOT_STATE).with_file_name(""), 1).is_ok()
                && checkout.drift().edited.is_empty()
                && list_files(&root)?.iter().all(is_ours)
            {
                items.push(own_bytes(root.clone(), modified(&root.join(ROOT_STATE))));
            }
        }
        Ok(items)
    }
}
