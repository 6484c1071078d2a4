//! Built tests in one file, for running on another machine with no compiling.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Prepared;
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::archive;
use crate::patterns;
use crate::store::checkout::{Checkout, Method};
use crate::store::tarball::{self, Compression, Compressor};
use crate::store::tree::Tree;
use crate::store::{self, Store, utf8};

const FORMAT: u32 = 1;
const MANIFEST: &str = "bundle.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Manifest {
    format: u32,
    /// Where the folders `root` and `tests` were on the machine that packed them.
    root_was: String,
    tests_were: String,
    /// A root that we did not build is not packed, since we cannot tell which of its files programs need.
    has_root: bool,
    prepared: serde_json::Value,
}

pub struct Contents<'a> {
    pub prepared: &'a Prepared,
    pub prefix: &'a Path,
    /// The files of the root that programs need when they run.
    pub runtime: Option<Tree>,
    pub tests: &'a Path,
    /// The folders under `tests` that the cases use.
    pub folders: Vec<PathBuf>,
}

pub fn pack(store: &Store, contents: Contents, file: &Path) -> Result<()> {
    let mut tree = Tree::default();
    let has_root = contents.runtime.is_some();
    // From the root itself, since the user may have edited it.
    for path in contents.runtime.iter().flat_map(|runtime| runtime.0.keys()) {
        tree.insert(format!("root/{path}"), store.add_copy(&contents.prefix.join(path))?);
    }
    let is_needed = |path: &String| {
        let is_ours = ["loaded/", "tmp/"].iter().any(|folder| path.starts_with(folder));
        !is_ours && !path.split('/').any(|part| part == "CMakeFiles") && !path.ends_with(".ninja")
    };
    for folder in &contents.folders {
        let place = utf8(folder.strip_prefix(contents.tests)?)?;
        for path in
            store::list_files(folder)?.into_iter().filter(|path| place.starts_with("sources/") || is_needed(path))
        {
            // A link may lead anywhere on this machine, so what it leads to is packed.
            if let Some(real) = std::fs::canonicalize(folder.join(&path)).ok().filter(|real| real.is_file()) {
                tree.insert(format!("tests/{place}/{path}"), store.add_copy(&real)?);
            }
        }
        tree.insert(format!("tests/{place}/tmp/.keep"), store.add_text(b"")?);
    }
    // A tree has no empty folders.
    let working_folders =
        contents.prepared.batches.iter().flat_map(|batch| &batch.cases).map(|case| Path::new(&case.folder));
    for folder in
        working_folders.filter(|folder| folder.is_dir()).filter_map(|folder| folder.strip_prefix(contents.tests).ok())
    {
        let place = patterns::normalize(utf8(folder)?).unwrap_or_default();
        tree.insert(format!("tests/{place}/.keep"), store.add_text(b"")?);
    }
    let (root_was, tests_were) = (utf8(contents.prefix)?.to_owned(), utf8(contents.tests)?.to_owned());
    let manifest =
        Manifest { format: FORMAT, root_was, tests_were, has_root, prepared: serde_json::to_value(contents.prepared)? };
    tree.insert(MANIFEST.into(), store.add_text(&serde_json::to_vec(&manifest)?)?);
    store::cache::replace_file(file, |file| {
        let compressor =
            tarball::write(store, &tree, "bundle", &Default::default(), Compressor::new(Compression::Zstd, file))?;
        Ok(compressor.finish().map(drop)?)
    })
}

/// Unpacks a bundle into the cache. Gives its tests with their paths moved there, and the root that they use: `root` if
/// one is given, and else the bundle's own.
pub fn unpack(store: &Store, file: &Path, root: Option<&Path>) -> Result<(Prepared, PathBuf)> {
    let not_a_bundle =
        |reason: String| Failure::input(format!("{} is not a bundle from `test --pack`: {reason}", file.display()));
    let tree = archive::unpack(store, file, &|_| true).map_err(|error| not_a_bundle(format!("{error:#}")))?;
    let manifest = store.read(&tree.file(MANIFEST).ok_or_else(|| not_a_bundle(format!("it has no {MANIFEST}")))?)?;
    let manifest: serde_json::Value =
        serde_json::from_slice(&manifest).map_err(|error| not_a_bundle(error.to_string()))?;
    if manifest["format"] != FORMAT {
        bail!(Failure::other_format(file.display(), &manifest["format"], FORMAT));
    }
    let mut manifest: Manifest = serde_json::from_value(manifest).map_err(|error| not_a_bundle(error.to_string()))?;
    if root.is_none() && !manifest.has_root {
        bail!(
            Failure::input("this bundle was packed against an installed ROCm, which it does not hold")
                .hint("name the same release here with `--root DIR`")
        );
    }
    let name = Digest::short(&tree.digest());
    let folder = store.cache.internal("bundles").join(&name);
    let _lock = store.cache.lock(&format!("bundle-{name}"), "unpacking the same bundle")?;
    Checkout::open(folder.clone(), folder.with_extension("json"))?.restore(store, &tree, Method::Copy)?;
    let (prefix, tests) = (root.map_or(folder.join("root"), Path::to_owned), folder.join("tests"));
    let moves = aho_corasick::AhoCorasick::builder()
        .match_kind(aho_corasick::MatchKind::LeftmostLongest)
        .build([&manifest.root_was, &manifest.tests_were])?;
    let places = [utf8(&prefix)?, utf8(&tests)?];
    rewrite_strings(&mut manifest.prepared, &|text| moves.replace_all(text, &places));
    Ok((serde_json::from_value(manifest.prepared).context("the bundle's list of tests is damaged")?, prefix))
}

fn rewrite_strings(value: &mut serde_json::Value, change: &impl Fn(&str) -> String) {
    match value {
        serde_json::Value::String(text) => *text = change(text),
        serde_json::Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, change)),
        serde_json::Value::Object(table) => table.values_mut().for_each(|item| rewrite_strings(item, change)),
        _ => {}
    }
}
