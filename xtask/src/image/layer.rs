//! Compressed layers, each made once and kept in the cache under the digest of what it holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Hashing};
use crate::oci::{self, Descriptor};
use crate::parallel;
use crate::progress::Task;
use crate::store::Store;
use crate::store::cache::{self, Cache, read_json, write_json};
use crate::store::tarball::{self, Compression, Compressor};
use crate::store::tree::Tree;

/// Raised whenever the same files would give another layer.
const LAYER_VERSION: u32 = 1;
/// Each uses all cores to compress. A few at once keep those busy while one reads and hashes.
const MOST_AT_ONCE: usize = 3;

pub struct Layer {
    pub name: String,
    pub descriptor: Descriptor,
    /// The digest of the tar stream before compression.
    pub content: Digest,
    pub file: PathBuf,
}

/// Files, and empty folders with their modes.
pub type Contents = (Tree, BTreeMap<String, u32>);

pub struct Plan<'a> {
    pub name: String,
    /// Stands for the contents, which are gathered only if the layer is not in the cache.
    pub identity: Digest,
    pub top: &'static str,
    pub contents: Box<dyn Fn() -> Result<Contents> + Sync + 'a>,
}

#[derive(Serialize, Deserialize)]
struct Made {
    digest: Digest,
    size: u64,
    content: Digest,
}

impl Plan<'_> {
    pub fn of_tree(name: String, top: &'static str, tree: Tree) -> Self {
        Self { name, identity: tree.digest(), top, contents: Box::new(move || Ok((tree.clone(), BTreeMap::new()))) }
    }
}

pub fn blob_path(cache: &Cache, digest: Digest) -> PathBuf {
    cache.internal(format!("layers/blobs/{digest}"))
}

pub fn make_all(store: &Store, plans: &[Plan]) -> Result<Vec<Layer>> {
    parallel::map(plans, MOST_AT_ONCE, |plan| make(store, plan)).into_iter().collect()
}

fn make(store: &Store, plan: &Plan) -> Result<Layer> {
    let cache = &store.cache;
    let index = cache.internal(format!("layers/{}.json", Digest::of_json(&(LAYER_VERSION, plan.top, plan.identity))));
    let is_there =
        |made: &Made| std::fs::metadata(blob_path(cache, made.digest)).is_ok_and(|found| found.len() == made.size);
    let made = match read_json(&index).ok().flatten().filter(is_there) {
        Some(made) => made,
        None => {
            let (tree, folders) = (plan.contents)()?;
            let _task = Task::start(&plan.name, "making a layer");
            let writer = Hashing::new(Compressor::new(Compression::Gzip, Hashing::new(cache.scratch_file()?)));
            let (content, _, compressor) = tarball::write(store, &tree, plan.top, &folders, writer)?.finish();
            let (digest, size, file) = compressor.finish()?.finish();
            cache::keep(file, &blob_path(cache, digest))?;
            let made = Made { digest, size, content };
            write_json(&index, &made).map(|()| made)?
        }
    };
    let file = blob_path(cache, made.digest);
    cache::mark_used(&file);
    Ok(Layer {
        name: plan.name.clone(),
        descriptor: Descriptor::new(oci::GZIP_LAYER, made.digest, made.size),
        content: made.content,
        file,
    })
}
