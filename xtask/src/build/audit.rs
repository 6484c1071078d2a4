//! Holds each output to what makes a root movable and self-contained, before it is stored.

use std::io::Read;

use aho_corasick::AhoCorasick;
use anyhow::{Result, bail};
use rayon::prelude::*;

use super::sandbox::GLIBC_LIBRARIES;
use crate::error::Failure;
use crate::resolve::steps::AuditRules;
use crate::store::Store;
use crate::store::tree::{Blob, Node, Tree};
use crate::{elf, patterns, version};

const OLDEST_GLIBC: [u64; 2] = [2, 28];
const LOADER: &str = "ld-linux-x86-64.so.2";
/// Other programs follow the paths in these. In a binary, a source's path is only a name in a message.
const FOLLOWED_ENDINGS: [&str; 9] = [".cmake", ".pc", ".la", ".cfg", ".sh", ".py", ".pl", ".pm", ".bash"];
const MOST_SHOWN: usize = 20;

struct Audit<'a> {
    store: &'a Store,
    /// The output together with its dependencies.
    root: Tree,
    rules: &'a AuditRules,
    cache_paths: AhoCorasick,
    base: &'a str,
}

/// `base` is the folder that the build happened in, as it saw it.
pub fn audit(store: &Store, output: &Tree, dependencies: &Tree, rules: &AuditRules, base: &str) -> Result<()> {
    // The cache's own name may be as common a text as `/cache`.
    let folders = [
        store.cache.internal(""),
        store.cache.compiler_cache(),
        store.cache.downloads(),
        store.cache.tree_folder(None),
    ];
    let folders =
        folders.iter().map(|folder| folder.to_string_lossy().into_owned()).filter(|folder| !base.starts_with(folder));
    let root = Tree(dependencies.0.clone().into_iter().chain(output.0.clone()).collect());
    let audit = Audit { store, root, rules, cache_paths: AhoCorasick::new(folders)?, base };
    let faults_at = |(path, entry): (&String, &crate::store::tree::Entry)| {
        let mut faults = match &entry.node {
            _ if rules.exempt.matches(path) => Vec::new(),
            Node::Link(target) => Vec::from_iter(audit.link_fault(path, target)),
            Node::File(blob) => audit.file_faults(path, blob)?,
        };
        faults.extend(dependencies.0.contains_key(path).then(|| "is also installed by a dependency".to_owned()));
        Ok(Vec::from_iter(faults.into_iter().map(|fault| format!("`{path}` {fault}"))))
    };
    let mut faults = output.0.par_iter().map(faults_at).collect::<Result<Vec<_>>>()?.concat();
    faults.extend(
        audit.root.non_folder_parent().map(|(outer, inner)| format!("`{inner}` needs `{outer}` to be a folder")),
    );
    if faults.len() > MOST_SHOWN {
        let rest = faults.split_off(MOST_SHOWN);
        faults.push(format!("and {} more", rest.len()));
    }
    if !faults.is_empty() {
        bail!(
            Failure::failed(format!("its output would not work everywhere:\n  {}", faults.join("\n  ")))
                .hint("mend it under `[output]` in the recipe, or allow it under `[audit]` (docs/recipes.md)")
        );
    }
    Ok(())
}

impl Audit<'_> {
    fn link_fault(&self, path: &str, target: &str) -> Option<String> {
        let place = if self.root.resolve(path).is_none() { "outside the root" } else { "nowhere" };
        (!self.root.has(path)).then(|| format!("is a link that leads {place}: {target}"))
    }

    fn file_faults(&self, path: &str, blob: &Blob) -> Result<Vec<String>> {
        let open = || fs_err::File::open(self.store.blob_path(blob));
        let (mut start, mut faults) = (Vec::new(), Vec::new());
        open()?.take(4).read_to_end(&mut start)?;
        if holds(open()?, &self.cache_paths)? {
            faults.push(format!("holds the path of the cache, {}", self.store.cache.root.display()));
        }
        let is_followed = start.starts_with(b"#!") || FOLLOWED_ENDINGS.iter().any(|ending| path.ends_with(ending));
        if is_followed && holds(open()?, &AhoCorasick::new([format!("{}/", self.base)])?)? {
            faults.push(format!("holds the path of the build, {}", self.base));
        }
        if start == b"\x7fELF"
            && let Some(linking) = elf::linking(open()?.into_file())
        {
            faults.extend(self.linking_faults(path, &linking));
        }
        Ok(faults)
    }

    fn linking_faults(&self, path: &str, linking: &elf::Linking) -> Vec<String> {
        let (mut faults, mut folders) = (Vec::new(), Vec::new());
        for entry in &linking.search_path {
            match entry.strip_prefix("$ORIGIN").or(entry.strip_prefix("${ORIGIN}")) {
                Some(rest) => folders.push(format!("{}/{rest}", patterns::parent(path))),
                None => faults.push(format!("has `{entry}` in its RUNPATH, which does not start from $ORIGIN")),
            }
        }
        let is_given = |name: &str| {
            name == LOADER
                || GLIBC_LIBRARIES.contains(&name)
                || self.rules.libraries.iter().any(|allowed| allowed == name)
        };
        let is_found = |name: &str| {
            !name.contains('/') && folders.iter().any(|folder| self.root.file(&format!("{folder}/{name}")).is_some())
        };
        let absent = linking.needed.iter().filter(|name| !is_given(name) && !is_found(name));
        faults.extend(absent.map(|name| format!("needs {name}, which is neither glibc's nor on its RUNPATH")));
        let glibc = linking.symbol_versions.iter().filter_map(|name| name.strip_prefix("GLIBC_"));
        let newest = glibc
            .max_by_key(|name| version::numbers(name))
            .filter(|name| version::numbers(name)[..] > OLDEST_GLIBC[..]);
        faults.extend(newest.map(|version| format!("needs glibc {version}, and a root runs on 2.28")));
        faults
    }
}

/// Searches piece by piece, which is many times faster than the library's own search of a stream.
fn holds(mut reader: impl Read, texts: &AhoCorasick) -> std::io::Result<bool> {
    let mut window = Vec::new();
    while reader.by_ref().take(1 << 18).read_to_end(&mut window)? > 0 {
        if texts.is_match(&window) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(texts.max_pattern_len()));
    }
    Ok(false)
}
