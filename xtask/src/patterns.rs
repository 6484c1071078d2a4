//! Globs over paths in a tree. A pattern that matches a folder matches all that it holds.

use globset::{Glob, GlobBuilder, GlobSet};
use serde::Serialize;

use crate::error::Failure;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Patterns {
    written: Vec<String>,
    #[serde(skip)]
    globs: Vec<Glob>,
    /// Compiled on first use, which a run with nothing to build never reaches.
    #[serde(skip)]
    set: std::sync::OnceLock<GlobSet>,
}

impl Patterns {
    pub fn push(&mut self, pattern: &str) -> Result<(), Failure> {
        let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
        if pattern.starts_with('/') {
            return Err(Failure::input(format!("the pattern `{pattern}` can match nothing"))
                .hint("write it from the top of the tree, with no `/` in front"));
        }
        for glob in [pattern.to_owned(), format!("{pattern}/**")] {
            let glob = GlobBuilder::new(&glob).literal_separator(true).empty_alternates(true).build();
            self.globs.push(glob.map_err(|error| Failure::input(format!("bad pattern: {}", error.kind())))?);
        }
        self.written.push(pattern.to_owned());
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.written.is_empty()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.set.get_or_init(|| GlobSet::new(&self.globs).expect("each glob was parsed")).is_match(path)
    }
}

impl std::fmt::Display for Patterns {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.written.join(", "))
    }
}

/// The part of a source that one recipe uses.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Part {
    /// The folder that becomes the top; empty for the source's own.
    pub subdir: String,
    pub paths: Patterns,
    pub skip: Patterns,
}

impl Part {
    /// Just the file at `path` under `subdir`.
    pub fn of_file(subdir: &str, path: &str) -> Result<Self, Failure> {
        let mut paths = Patterns::default();
        paths.push(&globset::escape(path))?;
        Ok(Self { subdir: subdir.to_owned(), paths, skip: Patterns::default() })
    }

    /// Where a path of the whole source lands in this part, if it belongs to it.
    pub fn place<'a>(&self, path: &'a str) -> Option<&'a str> {
        below(path, &self.subdir).filter(|inner| self.selects(inner))
    }

    /// Whether it is certain that nothing inside `folder`, a path of the whole source, belongs to this part.
    pub fn rules_out(&self, folder: &str) -> bool {
        let Some(inner) = below(folder, &self.subdir) else {
            return below(&format!("{}/", self.subdir), folder).is_none();
        };
        let inner_folder = format!("{inner}/");
        let may_reach = |pattern: &String| {
            let literal = pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
            literal.starts_with(&inner_folder) || inner_folder.starts_with(literal)
        };
        self.skip.matches(inner) || !(self.paths.is_empty() || self.paths.written.iter().any(may_reach))
    }

    pub fn selects(&self, inner_path: &str) -> bool {
        (self.paths.is_empty() || self.paths.matches(inner_path)) && !self.skip.matches(inner_path)
    }
}

/// The rest of `path` if it lies inside `folder`. The empty folder is the top.
pub fn below<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

/// `path` without `.`, `..` and repeated slashes, or `None` if it is absolute or climbs out of the tree.
pub fn normalize(path: &str) -> Option<String> {
    if path.starts_with('/') {
        return None;
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

pub fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() { format!("{folder}{path}") } else { format!("{folder}/{path}") }
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
