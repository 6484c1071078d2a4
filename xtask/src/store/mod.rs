//! The immutable store: key → record, digest → tree, and hash → file. Everything appears by rename, and a thing is
//! written only after all that it refers to.

pub mod cache;
mod check;
pub mod checkout;
pub mod evict;
pub mod tarball;
pub mod tree;

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::cache::{Cache, read_json, with_parent, write_atomically, write_json};
use self::tree::{Blob, Node, Tree};
use crate::digest::Digest;
use crate::error::Failure;
use crate::plan::Manifest;
use crate::resolve::substitute::Files;

/// Up to this size a file is hashed in memory first, which saves writing one that is already stored.
const SMALL_FILE: u64 = 4 << 20;

#[derive(Clone)]
pub struct Store {
    pub cache: Cache,
}

/// What came of building a key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub component: String,
    pub digest: Digest,
    pub size: u64,
    pub patches: Vec<PatchRecord>,
    pub provenance: Provenance,
    pub manifest: Manifest,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PatchRecord {
    pub name: String,
    pub outcome: PatchOutcome,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PatchOutcome {
    Applied,
    NotNeeded,
    AlreadyUpstream,
}

impl std::fmt::Display for PatchOutcome {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Applied => "applied",
            Self::NotNeeded => "not needed",
            Self::AlreadyUpstream => "already upstream",
        })
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Provenance {
    pub seconds: f64,
    pub sandboxed: bool,
    /// Built in a tree that held the objects of other inputs.
    pub incremental: bool,
    /// Built from a folder on this machine.
    pub local: bool,
    /// Built away from the canonical path, so its bytes may differ from other people's.
    pub displaced: bool,
}

impl Provenance {
    /// How it was built, if that makes it unfit to share.
    pub fn flaw(&self) -> Option<&'static str> {
        let flaws = [
            (self.local, "from a local folder"),
            (self.incremental, "in a reused tree"),
            (self.displaced, "away from the canonical path"),
        ];
        flaws.into_iter().find(|(holds, _)| *holds).map(|(_, flaw)| flaw)
    }
}

impl Store {
    pub fn blob_path(&self, blob: &Blob) -> PathBuf {
        let name = format!("{}{}", blob.sha256, if blob.executable { ".x" } else { "" });
        self.cache.internal(format!("files/{}/{name}", &name[..2]))
    }

    pub fn has(&self, blob: &Blob) -> bool {
        std::fs::metadata(self.blob_path(blob)).is_ok_and(|found| found.len() == blob.size)
    }

    pub fn read(&self, blob: &Blob) -> Result<Vec<u8>> {
        Ok(fs_err::read(self.blob_path(blob))?)
    }

    /// Writes out a stored file, and then fails if it was not what its name says.
    pub fn copy_checked(&self, blob: &Blob, writer: impl Write) -> std::io::Result<()> {
        let path = self.blob_path(blob);
        if Digest::of_copy(fs_err::File::open(&path)?, writer)? != blob.sha256 {
            return Err(std::io::Error::other(format!(
                "{} is damaged; `gfxforge cache check` mends the cache",
                path.display()
            )));
        }
        Ok(())
    }

    /// Stores the next bytes of `reader` only if they are `blob`.
    pub fn add_expected(&self, reader: impl Read, blob: &Blob) -> Result<()> {
        let mut file = self.cache.scratch_file()?;
        let found = Digest::of_copy(reader.take(blob.size), &mut file)?;
        ensure!(found == blob.sha256 && file.as_file().metadata()?.len() == blob.size, "a file has the wrong checksum");
        self.adopt(file.into_temp_path().as_ref(), blob)
    }

    pub fn add_bytes(&self, bytes: &[u8], executable: bool) -> Result<Blob> {
        let blob = Blob { sha256: Digest::of(bytes), size: bytes.len() as u64, executable };
        if !self.has(&blob) {
            let mut file = self.cache.scratch_file()?;
            file.write_all(bytes).context("cannot write to the store")?;
            self.adopt(file.into_temp_path().as_ref(), &blob)?;
        }
        Ok(blob)
    }

    /// A text that we wrote or that a workspace holds. It is a program if it starts like one.
    pub fn add_text(&self, bytes: &[u8]) -> Result<Node> {
        self.add_bytes(bytes, bytes.starts_with(b"#!")).map(Node::File)
    }

    pub fn add_texts(&self, files: &Files) -> Result<Tree> {
        files.iter().map(|(path, bytes)| Ok((path.clone(), self.add_text(bytes)?))).collect()
    }

    pub fn add_stream(&self, mut reader: impl Read, expected_size: u64, executable: bool) -> Result<Blob> {
        if expected_size <= SMALL_FILE {
            let mut bytes = Vec::with_capacity(expected_size as usize);
            reader.read_to_end(&mut bytes)?;
            return self.add_bytes(&bytes, executable);
        }
        let mut file = self.cache.scratch_file()?;
        let sha256 = Digest::of_copy(reader, &mut file).context("cannot copy a file into the store")?;
        let blob = Blob { sha256, size: file.as_file().metadata()?.len(), executable };
        self.adopt(file.into_temp_path().as_ref(), &blob)?;
        Ok(blob)
    }

    /// Stores a copy of a file or link, leaving it as it is.
    pub fn add_copy(&self, path: &Path) -> Result<Node> {
        let metadata = fs_err::symlink_metadata(path)?;
        if !metadata.is_file() {
            return read_node(path);
        }
        self.add_stream(fs_err::File::open(path)?, metadata.len(), is_executable(metadata.mode())).map(Node::File)
    }

    /// Stores the wanted files of a folder that is about to be deleted, by moving them.
    pub fn absorb(&self, folder: &Path, wanted: impl Fn(&str) -> bool + Sync) -> Result<Tree> {
        let absorb_one = |name: String| {
            let path = folder.join(&name);
            let node = read_node(&path)?;
            // A file with other names could be changed through them later.
            if let Node::File(blob) = &node
                && (fs_err::metadata(&path)?.nlink() > 1 || self.adopt(&path, blob).is_err())
            {
                self.add_copy(&path)?;
            }
            Ok((name, node))
        };
        let nodes: Result<Vec<_>> =
            list_files(folder)?.into_par_iter().filter(|name| wanted(name)).map(absorb_one).collect();
        Ok(nodes?.into_iter().collect())
    }

    fn adopt(&self, file: &Path, blob: &Blob) -> Result<()> {
        let path = self.blob_path(blob);
        if !self.has(blob) {
            fs_err::set_permissions(file, permissions(blob))?;
            with_parent(&path, || fs_err::rename(file, &path))?;
        }
        Ok(())
    }

    pub fn add_tree(&self, tree: &Tree) -> Result<Digest> {
        let bytes = serde_json::to_vec(tree)?;
        let digest = Digest::of(&bytes);
        write_atomically(&self.cache.internal(format!("trees/{digest}.json")), &bytes)?;
        Ok(digest)
    }

    pub fn tree(&self, digest: Digest) -> Result<Tree> {
        let path = self.cache.internal(format!("trees/{digest}.json"));
        let bytes = std::fs::read(&path).ok().filter(|bytes| Digest::of(bytes) == digest);
        Ok(serde_json::from_slice(
            &bytes.ok_or_else(|| cache::damaged(&path, "it is missing or has the wrong checksum"))?,
        )?)
    }

    pub fn record(&self, key: Digest) -> Result<Option<Record>> {
        cache::read_and_mark_used(&self.cache.internal(format!("keys/{key}.json")))
    }

    fn latest_keys_file(&self, toolchain: &str) -> PathBuf {
        self.cache.internal(format!("latest/{toolchain}.json"))
    }

    /// The key that each component had when a toolchain was last built, with whatever options.
    pub fn latest_keys(&self, toolchain: &str) -> Result<BTreeMap<String, Digest>> {
        Ok(read_json(&self.latest_keys_file(toolchain))?.unwrap_or_default())
    }

    pub fn remember_keys(&self, toolchain: &str, latest: impl Iterator<Item = (String, Digest)>) -> Result<()> {
        let before = self.latest_keys(toolchain)?;
        let after: BTreeMap<String, Digest> = before.clone().into_iter().chain(latest).collect();
        if after == before { Ok(()) } else { write_json(&self.latest_keys_file(toolchain), &after) }
    }

    pub fn add_record(&self, record: &Record) -> Result<()> {
        write_json(&self.cache.internal(format!("keys/{}.json", record.manifest.key())), record)
    }
}

pub fn is_executable(mode: u32) -> bool {
    mode & 0o100 != 0
}

fn permissions(blob: &Blob) -> Permissions {
    Permissions::from_mode(if blob.executable { 0o755 } else { 0o644 })
}

/// What is at `path` now, without storing it.
pub fn read_node(path: &Path) -> Result<Node> {
    let metadata = fs_err::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(Node::Link(utf8(&fs_err::read_link(path)?)?.to_owned()));
    }
    if !metadata.is_file() {
        bail!("{} is neither a file nor a link", path.display());
    }
    Ok(Node::File(Blob {
        sha256: Digest::of_file(path)?,
        size: metadata.len(),
        executable: is_executable(metadata.mode()),
    }))
}

/// The files and links under `folder`, less those of git's own. A folder that does not exist has none.
pub fn list_files(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if folder.is_dir() {
        for entry in
            walkdir::WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| entry.file_name() != ".git")
        {
            let entry = entry?;
            if entry.file_type().is_file() || entry.file_type().is_symlink() {
                names.push(utf8(entry.path().strip_prefix(folder)?)?.to_owned());
            }
        }
    }
    Ok(names)
}

pub fn utf8(path: &Path) -> Result<&str> {
    path.to_str().ok_or_else(|| Failure::input(format!("the name `{}` is not UTF-8", path.display())).into())
}
