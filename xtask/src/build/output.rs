//! Shapes what a build installed into the component's output, and holds it to the recipe's expectations.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use object::{Object, ObjectSymbol};
use regex::bytes::{NoExpand, Regex};

use crate::error::Failure;
use crate::fetch::conda;
use crate::patterns;
use crate::resolve::steps::{Expectations, OutputRules};
use crate::store::Store;
use crate::store::tree::{self, Entry, Node, Role, Tree};

const LICENSES: &str = "share/licenses";

impl OutputRules {
    pub fn keeps(&self, path: &str) -> bool {
        (self.keep.is_empty() || self.keep.matches(path)) && !self.drop.matches(path)
    }

    fn moved(&self, path: &str) -> String {
        let rest_after = |from: &str| if path == from { Some("") } else { patterns::below(path, from) };
        let applicable =
            self.moves.iter().filter_map(|(from, to)| Some((from.len(), patterns::join(to, rest_after(from)?))));
        applicable.max().map_or_else(|| path.to_owned(), |(_, moved)| moved)
    }
}

/// `root` is the install prefix as the build saw it.
pub fn shape(store: &Store, installed: Tree, rules: &OutputRules, root: &str) -> Result<Tree> {
    let mut tree = Tree::default();
    for (path, entry) in installed.0.into_iter().filter(|(path, _)| rules.keeps(path)) {
        let moved = rules.moved(&path);
        if moved.is_empty() {
            bail!(Failure::input(format!("`output.move` gives the file `{path}` no name")));
        }
        if tree.0.insert(moved.clone(), entry.clone()).is_some_and(|other| other != entry) {
            bail!(Failure::failed(format!("`output.move` puts two different files at `{moved}`")));
        }
    }
    for replacement in &rules.replace {
        let from = Regex::new(&replacement.from)?;
        for (_, entry) in tree.0.iter_mut().filter(|(path, _)| replacement.files.matches(path)) {
            replace_in(store, entry, &from, &replacement.to)?;
        }
    }
    for (path, text) in &rules.write {
        tree.insert(path.clone(), store.add_text(text.as_bytes())?);
    }
    for (path, target) in &rules.link {
        tree.insert(path.clone(), Node::Link(target.clone()));
    }
    let root_pattern = Regex::new(&regex::escape(root))?;
    for (path, entry) in &mut tree.0 {
        let folder = patterns::parent(path);
        if let Node::Link(target) = &mut entry.node {
            if let Some(inner) = patterns::below(&format!("{target}/"), root).and_then(patterns::normalize) {
                *target = tree::relative(folder, &inner);
            }
        } else if let Some(own_folder) = own_folder_variable(path) {
            replace_in(store, entry, &root_pattern, &format!("{own_folder}/{}", tree::relative(folder, "")))?;
        }
        entry.role = match () {
            () if rules.build_only.matches(path) => Role::BuildOnly,
            () if rules.runtime.matches(path) => Role::Runtime,
            () => Role::Devel,
        };
    }
    Ok(tree)
}

pub fn is_license(path: &str) -> bool {
    patterns::below(path, LICENSES).is_some()
}

/// The licence texts among a component's sources, at their places in its output.
pub fn licenses(component: &str, sources: &BTreeMap<String, Tree>, rules: &OutputRules) -> Tree {
    let mut found = Tree::default();
    for (source, tree) in sources {
        let folder = if source == component { String::new() } else { format!("{source}/") };
        for path in tree.0.keys().filter(|path| rules.licenses.matches(path)) {
            let place =
                format!("{LICENSES}/{component}/{folder}{}", patterns::below(path, conda::LICENSES).unwrap_or(path));
            found.0.extend(tree.file(path).map(|blob| (place, Entry { node: Node::File(blob), role: Role::Runtime })));
        }
    }
    found
}

/// How a file of this kind refers to the folder that it is in.
fn own_folder_variable(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "cmake" => Some("${CMAKE_CURRENT_LIST_DIR}"),
        "pc" => Some("${pcfiledir}"),
        _ => None,
    }
}

fn replace_in(store: &Store, entry: &mut Entry, from: &Regex, to: &str) -> Result<()> {
    if let Node::File(blob) = &mut entry.node
        && let std::borrow::Cow::Owned(changed) = from.replace_all(&store.read(blob)?, NoExpand(to.as_bytes()))
    {
        *blob = store.add_bytes(&changed, blob.executable)?;
    }
    Ok(())
}

pub fn check_files(store: &Store, output: &Tree, expect: &Expectations) -> Result<()> {
    let absent =
        expect.files.iter().filter(|pattern| !output.0.keys().any(|path| pattern.matches(path) && output.has(path)));
    let mut unmet: Vec<String> = absent.map(|pattern| format!("no file matches `{pattern}`")).collect();
    for (path, symbols) in &expect.symbols {
        let Some(blob) = output.file(path) else {
            unmet.push(format!("there is no file `{path}`"));
            continue;
        };
        let reader = object::ReadCache::new(std::fs::File::open(store.blob_path(&blob))?);
        let Ok(elf) = object::File::parse(&reader) else {
            unmet.push(format!("`{path}` is not an ELF file"));
            continue;
        };
        let all = elf.dynamic_symbols().chain(elf.symbols()).filter(|symbol| !symbol.is_undefined());
        let defined: BTreeSet<&str> = all
            .filter_map(|symbol| symbol.name().ok())
            .filter(|name| symbols.iter().any(|wanted| wanted == name))
            .collect();
        unmet.extend(
            symbols
                .iter()
                .filter(|name| !defined.contains(name.as_str()))
                .map(|name| format!("`{path}` does not define `{name}`")),
        );
    }
    report(&unmet)
}

pub fn check_cache(cmake_cache: &str, expected: &BTreeMap<String, String>) -> Result<()> {
    let entries = cmake_cache.lines().filter_map(|line| line.split_once('='));
    let actual: BTreeMap<&str, &str> =
        entries.filter_map(|(key, value)| Some((key.rsplit_once(':')?.0, value))).collect();
    let unmet = expected.iter().filter_map(|(key, wanted)| match actual.get(key.as_str()) {
        Some(value) if value == wanted || truth(value).is_some_and(|truth| Some(truth) == truth_of_word(wanted)) => {
            None
        }
        Some(value) => Some(format!("CMake's {key} is `{value}`, not `{wanted}`")),
        None => Some(format!("CMake's cache has no {key}, which should be `{wanted}`")),
    });
    report(&unmet.collect::<Vec<_>>())
}

/// A value as CMake's `if` takes a constant.
pub fn truth(value: &str) -> Option<bool> {
    truth_of_word(value).or_else(|| (value.is_empty() || value.ends_with("NOTFOUND")).then_some(false))
}

fn truth_of_word(value: &str) -> Option<bool> {
    match value.to_ascii_uppercase().as_str() {
        "1" | "ON" | "YES" | "TRUE" | "Y" => Some(true),
        "0" | "OFF" | "NO" | "FALSE" | "N" => Some(false),
        _ => None,
    }
}

pub fn report(unmet: &[String]) -> Result<()> {
    if !unmet.is_empty() {
        bail!(Failure::failed(format!("it lacks what its recipe expects:\n  {}", unmet.join("\n  "))));
    }
    Ok(())
}

/// The outputs of several components as one root.
pub fn merge<'a>(
    store: &Store,
    outputs: impl IntoIterator<Item = (&'a String, &'a crate::digest::Digest)>,
) -> Result<Tree> {
    let mut merged = Tree::default();
    let mut owners: Vec<(&String, Tree)> = Vec::new();
    for (name, digest) in outputs {
        let tree = store.tree(*digest)?;
        for (path, entry) in &tree.0 {
            if merged.0.insert(path.clone(), entry.clone()).is_some() {
                let owner = owners.iter().find(|(_, tree)| tree.0.contains_key(path)).map_or("", |(owner, _)| owner);
                bail!(
                    Failure::failed(format!("`{owner}` and `{name}` both install `{path}`"))
                        .hint("drop one of them under `[output]` in its recipe")
                );
            }
        }
        owners.push((name, tree));
    }
    Ok(merged)
}
