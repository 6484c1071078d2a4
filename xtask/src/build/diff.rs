//! One patch's text, applied to a tree with `git apply`, which allows no fuzz. The work is done on copies of just the
//! files that it touches, so a conflict leaves the tree as it was.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::bytes::Regex;

use crate::error::Failure;
use crate::patterns::{self, Part};
use crate::resolve::patches::Patch;
use crate::store::checkout::write_tree;
use crate::store::tree::Tree;
use crate::store::{PatchOutcome, Store};
use crate::{git, progress};

static BLIND_INSERTION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m-u)^@@ -[1-9]\d*,0 ").expect("it is fixed"));
static OFFSET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\(offset -?(\d+) line").expect("it is fixed"));
const COMPLAINT_LINES: usize = 30;

#[derive(Clone)]
pub struct Diff {
    text: Vec<u8>,
    strip: String,
    /// The folder of its paths that is the tree's top.
    top: String,
    /// Whether it is for a whole repository, of which the tree may have no changed file at all.
    is_for_repository: bool,
    /// The paths that it reads or writes in the tree.
    pub used: BTreeSet<String>,
    /// Those that the recipe does not unpack, such as the tests of a borrowed commit.
    unused: BTreeSet<String>,
}

/// Git's account of why a patch does not apply.
pub type Conflict = String;

impl Diff {
    pub fn read(mut text: Vec<u8>, patch: &Patch, part: &Part) -> Result<Self> {
        // Editors drop the last newline, and git calls that a corrupt patch.
        if !text.ends_with(b"\n") {
            text.push(b'\n');
        }
        if BLIND_INSERTION.is_match(&text) {
            bail!(
                Failure::input(format!(
                    "the patch {} inserts lines with no context, so their place cannot be checked",
                    patch.name
                ))
                .hint("make it again without `-U0`")
            );
        }
        let (strip, top) = (format!("-p{}", patch.strip), patch.top.clone().unwrap_or_default());
        let list = |options: &[&str]| {
            let listing = git::standalone("/".as_ref(), ["-c", "core.quotePath=false", "apply", &strip])
                .args(options)
                .input(text.clone())
                .read();
            listing.map_err(|error| Failure::input(format!("{} is not a patch: {error}", patch.name)))
        };
        let mut paths = BTreeSet::new();
        for direction in ["--no-reverse", "--reverse"] {
            for record in git::records(&list(&["--numstat", "-z", direction])?) {
                let path = record.splitn(3, '\t').last().and_then(patterns::normalize);
                paths.insert(
                    path.ok_or_else(|| Failure::input(format!("the patch {} reaches outside its source", patch.name)))?,
                );
            }
        }
        // A file that the user's own patch adds is wanted wherever it lies.
        let summary = if patch.top.is_none() {
            String::from_utf8_lossy(&list(&["--summary"])?).into_owned()
        } else {
            String::new()
        };
        let is_created = |path: &str| {
            summary.lines().any(|line| line.starts_with(" create ") && line.ends_with(&format!(" {path}")))
        };
        let (used, unused) = paths
            .into_iter()
            .partition(|path| is_created(path) || patterns::below(path, &top).is_some_and(|inner| part.selects(inner)));
        Ok(Self { text, strip, top, is_for_repository: patch.top.is_some(), used, unused })
    }

    pub fn apply(&self, store: &Store, tree: &mut Tree) -> Result<Result<PatchOutcome, Conflict>> {
        if self.used.is_empty() {
            let complaint = || {
                format!(
                    "  it changes only files that the recipe does not unpack: {}",
                    progress::some_of(&Vec::from_iter(&self.unused))
                )
            };
            return Ok(if self.is_for_repository { Ok(PatchOutcome::NotNeeded) } else { Err(complaint()) });
        }
        let as_written = self.apply_as_written(store, tree)?;
        if as_written.is_err() && !self.text.contains(&b'\r') {
            // A patch saved with CRLF throughout was read as one with LF, but may have been for a file with CRLF.
            if let Ok(outcome) = self.with_crlf_hunks().apply_as_written(store, tree)? {
                return Ok(Ok(outcome));
            }
        }
        Ok(as_written)
    }

    fn apply_as_written(&self, store: &Store, tree: &mut Tree) -> Result<Result<PatchOutcome, Conflict>> {
        let forward = self.attempt(store, tree, "--no-reverse")?;
        // Git looks through the whole file, and may find the same lines in another function than the one that is already mended.
        let backward = if matches!(forward, Ok((0, _))) { None } else { self.attempt(store, tree, "--reverse")?.ok() };
        Ok(match (forward, backward) {
            (Ok((offset, _)), Some((nearer, _))) if nearer < offset => Ok(PatchOutcome::AlreadyUpstream),
            (Ok((_, changed)), _) => {
                self.put(changed, tree);
                Ok(PatchOutcome::Applied)
            }
            (Err(_), Some(_)) => Ok(PatchOutcome::AlreadyUpstream),
            (Err(conflict), None) => Err(conflict),
        })
    }

    /// Takes the change out of the tree, and says whether it was there.
    pub fn undo(&self, store: &Store, tree: &mut Tree) -> Result<bool> {
        Ok(self.attempt(store, tree, "--reverse")?.map(|(_, changed)| self.put(changed, tree)).is_ok())
    }

    fn inner_paths(&self) -> impl Iterator<Item = &str> {
        self.used.iter().filter_map(|path| patterns::below(path, &self.top))
    }

    fn put(&self, changed: Tree, tree: &mut Tree) {
        self.inner_paths().for_each(|path| drop(tree.0.remove(path)));
        tree.0.extend(changed.0);
    }

    /// How many lines the hunks lay from their stated places, and the touched files afterwards.
    fn attempt(&self, store: &Store, tree: &Tree, direction: &str) -> Result<Result<(usize, Tree), Conflict>> {
        let scratch = store.cache.scratch_folder()?;
        let source = scratch.path().join(&self.top);
        write_tree(
            store,
            &Tree(self.inner_paths().filter_map(|path| Some((path.to_owned(), tree.0.get(path)?.clone()))).collect()),
            &source,
        )?;
        let excluded = self.unused.iter().map(|path| format!("--exclude={}", globset::escape(path)));
        let apply =
            git::standalone(scratch.path(), ["apply", "--whitespace=nowarn", "--verbose", &self.strip, direction]);
        let output = apply.args(excluded).input(self.text.clone()).output()?;
        if output.status.success() {
            let offsets = OFFSET
                .captures_iter(&output.stderr)
                .filter_map(|found| str::from_utf8(&found[1]).ok()?.parse::<usize>().ok());
            return Ok(Ok((offsets.sum(), store.absorb(&source, |_| true)?)));
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let lines = complaint
            .lines()
            .filter(|line| !line.starts_with("Checking patch") && !line.ends_with("patch does not apply"));
        let reword = |line: &str| {
            line.trim_start_matches("error: ")
                .replace("patch failed:", "the hunk that fails is at")
                .replace("while searching for:", "the source lacks these lines:")
        };
        Ok(Err(Vec::from_iter(lines.take(COMPLAINT_LINES).map(|line| format!("  {}", reword(line)))).join("\n")))
    }

    fn with_crlf_hunks(&self) -> Self {
        let convert = |line: &[u8]| match line {
            [b'-', b'-', b'-', b' ', ..] | [b'+', b'+', b'+', b' ', ..] => line.to_vec(),
            [b' ' | b'+' | b'-', .., b'\n'] => [&line[..line.len() - 1], b"\r\n"].concat(),
            _ => line.to_vec(),
        };
        Self { text: self.text.split_inclusive(|&byte| byte == b'\n').flat_map(convert).collect(), ..self.clone() }
    }
}

/// A patch that turns `before` into `after`.
pub fn between(store: &Store, before: &Tree, after: &Tree) -> Result<Vec<u8>> {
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
