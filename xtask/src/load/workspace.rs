//! Finds data files. A workspace's own files add to the built-in ones, or replace them by name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use include_dir::{Dir, include_dir};
use serde::de::DeserializeOwned;

use super::document::{self, Text};
use crate::error::{Failure, InputFile};
use crate::patterns;

pub const CONFIG_FILE: &str = "gfxforge.toml";

/// What messages put before the path of a file that is inside the program.
const BUILT_IN_MARK: &str = "<built-in>/";

static BUILT_IN: [(&str, Dir); 3] = [
    ("recipes", include_dir!("$CARGO_MANIFEST_DIR/recipes")),
    ("toolchains", include_dir!("$CARGO_MANIFEST_DIR/toolchains")),
    ("patches", include_dir!("$CARGO_MANIFEST_DIR/patches")),
];

pub struct Workspace {
    /// `None` where only the built-in files exist.
    pub root: Option<PathBuf>,
}

impl Workspace {
    /// The given folder, or else the nearest one around the current folder that looks like a workspace.
    pub fn find(given: Option<&Path>) -> Result<Self> {
        if let Some(folder) = given {
            if !folder.is_dir() {
                bail!(Failure::input(format!("the workspace `{}` is not a folder", folder.display())));
            }
            return Ok(Self { root: Some(fs_err::canonicalize(folder)?) });
        }
        let is_workspace = |folder: &&Path| {
            folder.join(CONFIG_FILE).is_file()
                || (folder.join("recipes").is_dir() && folder.join("toolchains").is_dir())
        };
        Ok(Self { root: std::env::current_dir()?.ancestors().find(is_workspace).map(Path::to_owned) })
    }

    pub fn has_own_files(&self) -> bool {
        self.root.as_ref().is_some_and(|root| BUILT_IN.iter().any(|(folder, _)| root.join(folder).is_dir()))
    }

    /// Of the data files, be they built in or the workspace's, the one at `path`, exactly as it is saved.
    pub fn find_text(&self, path: &str) -> Result<String> {
        let in_folder = |folder| self.files(folder).into_iter().map(move |file| format!("{folder}/{file}"));
        let known = Vec::from_iter(BUILT_IN.iter().flat_map(|(folder, _)| in_folder(folder)));
        let path = path.trim_start_matches(BUILT_IN_MARK);
        if !known.iter().any(|file| file == path) {
            bail!(Failure::unknown("file", path, known));
        }
        self.text(path)
    }

    /// The workspace's own file at `path`, if it has one.
    pub fn own_file(&self, path: &str) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(patterns::normalize(path)?)).filter(|file| file.is_file())
    }

    /// A file's bytes, as they would be had it been saved with LF and without a byte-order mark.
    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if let Some(file) = self.own_file(path) {
            return Ok(Some(as_saved_on_linux(fs_err::read(file)?)));
        }
        let built_in = built_in(path).and_then(|(folder, inner)| folder.get_file(inner));
        Ok(built_in.map(|file| as_saved_on_linux(file.contents().to_vec())))
    }

    /// A file that is known to exist, exactly as it is saved.
    pub fn text(&self, path: &str) -> Result<String> {
        match self.own_file(path) {
            Some(file) => Ok(fs_err::read_to_string(file)?),
            None => Ok(String::from_utf8(self.read(path)?.unwrap_or_default())?),
        }
    }

    /// The file that `name` refers to inside `folder`.
    pub fn read_named(&self, what: &str, folder: &str, name: &Text) -> Result<Vec<u8>> {
        match self.read(&format!("{folder}/{name}"))? {
            Some(bytes) => Ok(bytes),
            None => bail!(name.unknown(what, self.files(folder)).hint(format!("it is looked for under {folder}/"))),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let name = if self.own_file(path).is_some() { path.to_owned() } else { format!("{BUILT_IN_MARK}{path}") };
        self.read(path)?.map(|bytes| parse_bytes(name, bytes)).transpose()
    }

    /// The TOML file called `name` in `folder`.
    pub fn parse_named<T: DeserializeOwned>(&self, what: &str, folder: &str, name: &Text) -> Result<T> {
        self.parse_if_named(folder, name)?.ok_or_else(|| name.unknown(what, self.names(folder)).into())
    }

    pub fn parse_if_named<T: DeserializeOwned>(&self, folder: &str, name: &str) -> Result<Option<T>> {
        if is_name(name) { self.parse(&format!("{folder}/{name}.toml")) } else { Ok(None) }
    }

    /// Every file under `folder`, at any depth, by its path from there.
    pub fn files(&self, folder: &str) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        if let Some((top, inner)) = built_in(folder) {
            let mut pending: Vec<&Dir> =
                if inner.is_empty() { Some(top) } else { top.get_dir(inner) }.into_iter().collect();
            while let Some(dir) = pending.pop() {
                pending.extend(dir.dirs());
                let paths = dir.files().filter_map(|file| patterns::below(file.path().to_str()?, inner));
                found.extend(paths.map(str::to_owned));
            }
        }
        if let Some(top) = self.root.as_ref().map(|root| root.join(folder)) {
            let entries = walkdir::WalkDir::new(&top).min_depth(1).follow_links(true).into_iter().flatten();
            let files = entries.filter(|entry| entry.file_type().is_file());
            found.extend(files.filter_map(|entry| Some(entry.path().strip_prefix(&top).ok()?.to_str()?.to_owned())));
        }
        found
    }

    /// The names of the TOML files directly in `folder`.
    pub fn names(&self, folder: &str) -> Vec<String> {
        let files = self.files(folder);
        files
            .iter()
            .filter_map(|file| file.strip_suffix(".toml"))
            .filter(|name| is_name(name))
            .map(str::to_owned)
            .collect()
    }
}

/// Names become folders and parts of options, so they hold nothing that either would misread.
pub fn is_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
}

pub fn parse_file<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = fs_err::read(path).map_err(|error| Failure::input(error.to_string()))?;
    parse_bytes(path.display().to_string(), bytes)
}

pub fn parse_bytes<T: DeserializeOwned>(name: String, bytes: Vec<u8>) -> Result<T> {
    let text = String::from_utf8(as_saved_on_linux(bytes)).map_err(|error| {
        Failure::input(format!("{name} is not UTF-8: {error}")).hint("save it as UTF-8, as TOML requires")
    })?;
    Ok(document::parse(InputFile { name, text })?)
}

fn built_in(path: &str) -> Option<(&'static Dir<'static>, &str)> {
    let (top, inner) = path.split_once('/').unwrap_or((path, ""));
    BUILT_IN.iter().find(|(name, _)| *name == top).map(|(_, folder)| (folder, inner))
}

/// Only the first line decides, because a patch for a CRLF file has such endings in its hunks alone.
pub fn as_saved_on_linux(bytes: Vec<u8>) -> Vec<u8> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let lines = || bytes.split_inclusive(|&byte| byte == b'\n');
    if !lines().next().is_some_and(|line| line.ends_with(b"\r\n")) {
        return bytes.to_vec();
    }
    lines()
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]))
        .flatten()
        .copied()
        .collect()
}
