//! A component's build tree: what is put into it, when it may be reused, and the edits that users make in it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::diff;
use crate::digest::Digest;
use crate::patterns;
use crate::resolve::component::Input;
use crate::store::cache::{self, read_json, write_json};
use crate::store::checkout::{Checkout, Method};
use crate::store::tree::Tree;
use crate::store::{self, Store};

/// What the objects in the build folder were made from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lineage {
    /// Tools, options and dependencies. No tree outlives a change to them: Ninja does not know, for one, that device code
    /// depends on the libraries of the compiler that made it.
    pub configuration: Digest,
    /// The patched sources. Ninja follows changes to them.
    pub contents: Digest,
    /// The sources' paths, and the content of those that CMake reads. It remembers defaults and globs from one run to the next.
    pub project: Digest,
}

impl Lineage {
    pub fn new(configuration: Digest, sources: &Tree) -> Self {
        let is_cmakes = |path: &str| ["CMakeLists.txt", ".cmake"].iter().any(|ending| path.ends_with(ending));
        let project = Vec::from_iter(sources.0.iter().map(|(path, entry)| (path, is_cmakes(path).then_some(entry))));
        Self { configuration, contents: sources.digest(), project: Digest::of_json(&project) }
    }
}

#[derive(Serialize, Deserialize)]
struct State {
    lineage: Lineage,
    configured: bool,
    incremental: bool,
    /// Whether the user has had a shell in it, and may have changed the cache entries.
    entered: bool,
    /// Whether the commands that follow Ninja have begun.
    #[serde(default)]
    past_ninja: bool,
}

pub struct WorkTree<'a> {
    store: &'a Store,
    folder: &'a Path,
}

impl<'a> WorkTree<'a> {
    pub fn at(store: &'a Store, folder: &'a Path) -> Self {
        Self { store, folder }
    }

    fn checkout(&self, name: &str) -> Result<Checkout> {
        Checkout::open(self.folder.join(name), self.folder.join(format!("state/{name}.json")))
    }

    /// Makes the folder `name` equal to `tree`, undoing whatever else has changed the files.
    pub fn fill(&self, name: &str, tree: &Tree, method: Method) -> Result<()> {
        self.checkout(name)?.restore(self.store, tree, method)
    }

    /// Empties the folder `name`.
    pub fn clear(&self, name: &str) -> Result<()> {
        ["json", "intent"]
            .iter()
            .try_for_each(|ending| cache::remove(&self.folder.join(format!("state/{name}.{ending}"))))?;
        cache::remove(&self.folder.join(name))?;
        Ok(fs_err::create_dir_all(self.folder.join(name))?)
    }

    fn state_file(&self) -> PathBuf {
        self.folder.join("state/build.json")
    }

    pub fn serves(&self, lineage: &Lineage) -> Result<bool> {
        Ok(self.state().ok().is_some_and(|state| state.lineage == *lineage) && !self.checkout("src")?.is_empty())
    }

    /// Keeps the build folder if it may serve `lineage`, and otherwise empties it and the sources.
    pub fn adopt(&self, lineage: Lineage, may_be_incremental: bool) -> Result<()> {
        let state = match self.state().ok() {
            // Only Ninja knows which of its outputs are whole, so a build that stopped anywhere else starts again.
            Some(old) if old.lineage == lineage && !old.incremental && old.configured && !old.past_ninja => {
                return Ok(());
            }
            Some(old) if old.lineage.configuration == lineage.configuration && may_be_incremental => {
                let configured = old.configured && !old.entered && old.lineage.project == lineage.project;
                State { lineage, configured, incremental: true, entered: false, past_ninja: false }
            }
            _ => {
                self.distrust()?;
                ["build", "src", "home"].iter().try_for_each(|name| self.clear(name))?;
                State { lineage, configured: false, incremental: false, entered: false, past_ninja: false }
            }
        };
        write_json(&self.state_file(), &state)
    }

    fn state(&self) -> Result<State> {
        read_json(&self.state_file())?.ok_or_else(|| anyhow::anyhow!("{} vanished", self.state_file().display()))
    }

    pub fn is_configured(&self) -> Result<bool> {
        Ok(self.state()?.configured && self.folder.join("build/build.ninja").exists())
    }

    pub fn is_incremental(&self) -> Result<bool> {
        Ok(self.state()?.incremental)
    }

    pub fn was_entered(&self) -> bool {
        self.state().is_ok_and(|state| state.entered)
    }

    pub fn set_configured(&self) -> Result<()> {
        write_json(&self.state_file(), &State { configured: true, ..self.state()? })
    }

    /// Makes the next build start from an empty build folder.
    pub fn distrust(&self) -> Result<()> {
        Ok(cache::remove(&self.state_file())?)
    }

    pub fn set_past_ninja(&self) -> Result<()> {
        write_json(&self.state_file(), &State { past_ninja: true, ..self.state()? })
    }

    /// Adds a function to a few sources, spread over the tree, and gives the sources as they were.
    pub fn edit_some_sources(&self) -> Result<Tree> {
        const EDITED: usize = 8;
        let sources = self.checkout("src")?.tree();
        let is_compiled =
            |path: &&String| [".c", ".cc", ".cpp", ".cl", ".hip"].iter().any(|ending| path.ends_with(ending));
        let paths =
            Vec::from_iter(sources.0.keys().filter(is_compiled).filter(|path| sources.0[*path].blob().is_some()));
        for (index, path) in paths.iter().enumerate().step_by(paths.len().div_ceil(EDITED).max(1)) {
            let mut file = fs_err::OpenOptions::new().append(true).open(self.folder.join("src").join(path))?;
            writeln!(file, "\n__attribute__((used)) static int gfxforge_edit_{index}(void) {{ return {index}; }}")?;
        }
        Ok(sources)
    }

    /// Notes that someone may change the tree by hand, so that no clean build trusts its objects.
    pub fn set_entered(&self) -> Result<()> {
        write_json(&self.state_file(), &State { incremental: true, entered: true, ..self.state()? })
    }

    /// What has been changed, added or deleted in the sources, as a patch for each source.
    pub fn edits(&self, inputs: &[Input]) -> Result<BTreeMap<String, Vec<u8>>> {
        let checkout = self.checkout("src")?;
        let drift = checkout.drift();
        let added = store::list_files(checkout.folder())?
            .into_iter()
            .filter(|path| checkout.written(path).is_none() && !is_litter(path));
        let added: Vec<String> = if checkout.is_empty() { Vec::new() } else { added.collect() };
        let mut changes: BTreeMap<&str, (Tree, Tree)> = BTreeMap::new();
        for path in drift.edited.iter().chain(&drift.missing).chain(&added) {
            // An extra source may lie inside the main one. A tree that is left from another recipe may have neither.
            let known = inputs
                .iter()
                .filter_map(|input| Some((input.source.name.as_str(), patterns::below(path, &input.place)?)));
            let Some((place, inner)) = known.min_by_key(|(_, inner)| inner.len()).or(path.split_once('/')) else {
                continue;
            };
            let (before, after) = changes.entry(place).or_default();
            if let Some(node) = checkout.written(path) {
                before.insert(inner.to_owned(), node.clone());
            }
            if !drift.missing.contains(path) {
                after.insert(inner.to_owned(), self.store.add_copy(&checkout.folder().join(path))?);
            }
        }
        changes
            .into_iter()
            .map(|(place, (before, after))| Ok((place.to_owned(), diff::between(self.store, &before, &after)?)))
            .collect()
    }
}

/// What editors and interpreters leave beside the files that they open.
fn is_litter(path: &str) -> bool {
    ["~", ".swp", ".orig", ".rej", ".pyc", ".~new"].iter().any(|ending| path.ends_with(ending))
}
