//! Finds what has been damaged in the cache, and forgets it together with all that was made from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use serde::Serialize;

use super::cache::{self, children, read_json};
use super::checkout::Checkout;
use super::{Record, Store};
use crate::digest::Digest;

#[derive(Default, Serialize)]
pub struct Findings {
    pub checked: usize,
    pub damaged: Vec<PathBuf>,
    /// The components that will be built or pulled again.
    pub components: BTreeSet<String>,
}

/// The digest that a file of ours is named after.
pub fn digest_in_name(file: &Path) -> Option<Digest> {
    let name = file.file_name()?.to_str()?;
    name.strip_suffix(".x").or(name.strip_suffix(".json")).unwrap_or(name).parse().ok()
}

impl Store {
    /// Unless it is a `dry_run`, the caller must have the cache to itself.
    pub fn check(&self, dry_run: bool) -> Result<Findings> {
        let cache = &self.cache;
        let named_by_content = [cache.internal("trees"), cache.internal("layers/blobs"), cache.downloads()];
        let folders = children(&cache.internal("files")).into_iter().chain(named_by_content);
        let files =
            Vec::from_iter(folders.flat_map(|folder| children(&folder)).filter(|file| digest_in_name(file).is_some()));
        let is_damaged = |file: &&PathBuf| Digest::of_file(file).ok() != digest_in_name(file);
        let mut damaged: BTreeSet<PathBuf> = files.par_iter().filter(is_damaged).cloned().collect();

        let mut known = BTreeMap::new();
        let mut is_whole = |digest: Digest| {
            *known.entry(digest).or_insert_with(|| {
                self.tree(digest).is_ok_and(|tree| {
                    tree.blobs().all(|blob| self.has(&blob) && !damaged.contains(&self.blob_path(&blob)))
                })
            })
        };
        let listings =
            |name: &str| children(&cache.internal(name)).into_iter().filter(|file| digest_in_name(file).is_some());
        let is_spoilt = |file: &PathBuf| !read_json(file).ok().flatten().is_some_and(&mut is_whole);
        let mut forgotten = Vec::from_iter(listings("sources").filter(is_spoilt));
        let (mut records, mut spoilt) = (Vec::new(), BTreeSet::new());
        for file in listings("keys") {
            match read_json::<Record>(&file)
                .ok()
                .flatten()
                .filter(|record| Some(record.manifest.key()) == digest_in_name(&file))
            {
                Some(record) => {
                    spoilt.extend((!is_whole(record.digest)).then(|| record.digest.to_string()));
                    records.push((file, record));
                }
                None => forgotten.push(file),
            }
        }
        // Nothing tells when the damage happened, so what was built against a damaged output is not trusted either.
        let mut components = BTreeSet::new();
        for (file, record) in records {
            if spoilt.contains(&record.digest.to_string())
                || record.manifest.0.values().any(|input| spoilt.contains(input))
            {
                forgotten.push(file);
                components.insert(record.component);
            }
        }
        let mut checked = files.len();
        for checkout in self.checkouts() {
            checked += checkout.tree().0.len();
            damaged.extend(checkout.rotten());
        }
        if damaged.is_empty() {
            damaged.extend(forgotten.iter().cloned());
        }
        if !dry_run && !damaged.is_empty() {
            // Objects in a kept tree may come from a damaged dependency, and the stamps of local folders name stored files.
            let states =
                self.kept_trees().into_iter().map(|tree| tree.join("state/build.json")).filter(|_| !spoilt.is_empty());
            let first = forgotten.into_iter().chain(states).chain([cache.internal("folders")]);
            first.chain(damaged.iter().cloned()).try_for_each(|path| cache::remove(&path))?;
        }
        Ok(Findings { checked, damaged: damaged.into_iter().collect(), components })
    }

    pub(super) fn kept_trees(&self) -> Vec<PathBuf> {
        self.cache
            .tree_folders()
            .iter()
            .flat_map(|folder| children(folder))
            .flat_map(|label| children(&label))
            .collect()
    }

    /// The folders that hold copies of stored files: assembled roots, and the dependencies in kept build trees.
    fn checkouts(&self) -> impl Iterator<Item = Checkout> {
        let roots = children(&self.cache.assembled("")).into_iter().map(|root| Checkout::of_root(&root));
        let in_trees =
            self.kept_trees().into_iter().map(|tree| Checkout::open(tree.join("root"), tree.join("state/root.json")));
        roots.chain(in_trees).flatten()
    }
}
