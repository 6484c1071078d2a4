//! The cache folder: where each kind of thing lives, and the two ways to change it safely, by rename and under a lock.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempDir};

use crate::digest::Digest;
use crate::error::Failure;
use crate::{layout, progress};

/// The version of every format inside the cache. It names the folder that holds them.
const FORMAT: u32 = 1;

static DELETIONS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub struct Cache {
    pub root: PathBuf,
    /// Every run holds a shared lock on this, and eviction an exclusive one.
    presence: Arc<OnceLock<File>>,
}

impl Cache {
    pub fn at(folder: &Path) -> Result<Self> {
        let root = std::path::absolute(folder)?;
        let root = std::fs::canonicalize(&root).unwrap_or(root);
        if root.to_str().is_none_or(|path| path.contains(':')) {
            bail!(Failure::input(format!(
                "the cache cannot be `{}`: its folders go on PATH, so it must be UTF-8 with no `:`",
                root.display()
            )));
        }
        refuse_newer(&root, FORMAT)?;
        Ok(Self { root, presence: Arc::default() })
    }

    /// A folder or file whose format is ours.
    pub fn internal(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(format!("v{FORMAT}")).join(path)
    }

    /// Verified files, each named by its SHA-256.
    pub fn downloads(&self) -> PathBuf {
        self.root.join("downloads")
    }

    pub fn assembled(&self, label: &str) -> PathBuf {
        self.root.join("roots").join(label)
    }

    pub fn log(&self, label: &str, name: &str) -> PathBuf {
        self.root.join("logs").join(label).join(format!("{name}.log"))
    }

    pub fn compiler_cache(&self) -> PathBuf {
        self.root.join("ccache")
    }

    /// A folder on the cache's file system, so that what is made in it can be renamed into place.
    pub fn scratch_folder(&self) -> Result<TempDir> {
        self.presence()?;
        Ok(tempfile::tempdir_in(created(self.internal("tmp"))?)?)
    }

    pub fn scratch_file(&self) -> Result<NamedTempFile> {
        self.presence()?;
        let folder = self.internal("tmp");
        Ok(NamedTempFile::new_in(&folder).or_else(|_| NamedTempFile::new_in(created(folder)?))?)
    }

    /// Takes a folder away in one step. Deleting a build tree takes seconds, so that happens while the run goes on.
    pub fn discard(&self, path: &Path) -> Result<()> {
        let bin = self.scratch_folder()?;
        if std::fs::rename(path, bin.path().join("discarded")).is_ok() {
            DELETIONS.lock().push(std::thread::spawn(|| drop(bin)));
        }
        Ok(remove(path)?)
    }

    /// The folders to build in without a sandbox, best first.
    pub fn real_bases(&self) -> [PathBuf; 3] {
        [
            layout::BASE.into(),
            format!("{}-{}", layout::BASE, rustix::process::geteuid().as_raw()).into(),
            self.internal("base"),
        ]
    }

    /// Where build trees rest: in the cache, or beside the real folder that they are moved into.
    pub fn tree_folder(&self, real_base: Option<&Path>) -> PathBuf {
        let cache_id = Digest::of(self.root.to_string_lossy().as_bytes()).short();
        real_base.map_or_else(|| self.root.join("work"), |base| base.join("trees").join(cache_id))
    }

    /// Wherever trees may rest, for finding one without trying the sandbox.
    pub fn tree_folders(&self) -> [PathBuf; 4] {
        let [canonical, users, inside_cache] = self.real_bases();
        [None, Some(canonical), Some(users), Some(inside_cache)].map(|base| self.tree_folder(base.as_deref()))
    }

    /// Tells eviction that this run relies on what it finds in the cache. A cache that does not exist yet has nothing to rely on.
    pub fn announce_use(&self) -> Result<()> {
        if self.internal("").is_dir() {
            self.presence()?;
            if !self.litter().is_empty() {
                self.alone(false, || self.sweep())?;
            }
        }
        Ok(())
    }

    /// Scratch files and folders. If no other run uses the cache, they are those of runs that were killed.
    pub fn litter(&self) -> Vec<PathBuf> {
        let mut litter = children(&self.internal("tmp"));
        litter.retain(|path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".tmp")));
        litter
    }

    /// The caller must have the cache to itself. What cannot be removed yet stays for the next run.
    pub fn sweep(&self) {
        self.litter().iter().for_each(|path| remove(path).unwrap_or_default());
    }

    fn presence(&self) -> Result<&File> {
        if let Some(file) = self.presence.get() {
            return Ok(file);
        }
        let file = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .read(true)
            .open(created(self.internal(""))?.join("in-use"))?;
        file.file().lock_shared()?;
        Ok(self.presence.get_or_init(|| file.into_file()))
    }

    /// Does `work` while no other run uses the cache. Without `wait` it gives `None` if one does.
    pub fn alone<T>(&self, wait: bool, work: impl FnOnce() -> T) -> Result<Option<T>> {
        // Changing a lock's kind lets go of it for a moment. This one keeps others from evicting in that moment.
        let turn = fs_err::File::create(created(self.internal("locks"))?.join("evict"))?.into_file();
        if turn.try_lock().is_err() {
            if !wait {
                return Ok(None);
            }
            self.presence()?.unlock()?;
            turn.lock()?;
        }
        let presence = self.presence()?;
        let mut is_alone = presence.try_lock().is_ok();
        if !is_alone && wait {
            progress::note("waiting for the other runs that use this cache");
            is_alone = presence.lock().is_ok();
        }
        let result = is_alone.then(work);
        presence.lock_shared()?;
        Ok(result)
    }

    pub fn lock(&self, name: &str, what: &str) -> Result<File> {
        let folder = created(self.internal("locks"))?;
        self.presence()?;
        lock(&folder.join(name), what)
    }
}

pub fn finish_deleting() {
    let deletions = std::mem::take(&mut *DELETIONS.lock());
    deletions.into_iter().for_each(|deletion| drop(deletion.join()));
}

/// Holds a lock until the file is dropped or the process dies. `what` says what another run would be doing.
pub fn lock(path: &Path, what: &str) -> Result<File> {
    let file = fs_err::OpenOptions::new().create(true).append(true).open(path)?.into_file();
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            progress::note(format!("waiting for another run that is {what}"));
            file.lock()?;
        }
        Err(TryLockError::Error(error)) => {
            return Err(error).with_context(|| format!("cannot lock {}", path.display()));
        }
    }
    Ok(file)
}

pub fn created(folder: PathBuf) -> io::Result<PathBuf> {
    fs_err::create_dir_all(&folder).map(|()| folder)
}

/// Runs `create`, making the parent of `path` only if that turns out to be needed.
pub fn with_parent<T>(path: &Path, mut create: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    match create() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs_err::create_dir_all(path.parent().unwrap_or(path))?;
            create()
        }
        result => result,
    }
}

/// Removes a file, link or folder, if there is one.
pub fn remove(path: &Path) -> io::Result<()> {
    match std::fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs_err::remove_dir_all(path),
        Ok(_) => fs_err::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Replaces a file in one step, so that no reader sees part of it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    replace_file(path, |file| Ok(file.write_all(bytes)?))
}

pub fn replace_file<T>(path: &Path, write: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    // A device or a pipe, such as /dev/stdout, is written to, never replaced.
    if std::fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir()) {
        return write(fs_err::OpenOptions::new().write(true).open(path)?.file_mut());
    }
    let path = &std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(path);
    let permissions = std::fs::metadata(path).map_or(std::fs::Permissions::from_mode(0o644), |old| old.permissions());
    let mut file = with_parent(path, || tempfile::Builder::new().permissions(permissions.clone()).tempfile_in(folder))?;
    let value = write(file.as_file_mut()).with_context(|| format!("cannot write {}", path.display()))?;
    file.persist(path)?;
    Ok(value)
}

/// Puts a finished scratch file at its place.
pub fn keep(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
    with_parent(path, || fs_err::rename(file.path(), path))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, &serde_json::to_vec(value)?)
}

/// Eviction goes by modification times, and takes what was marked longest ago.
pub fn mark_used(path: &Path) {
    File::open(path).and_then(|file| file.set_modified(std::time::SystemTime::now())).ok();
}

pub fn read_and_mark_used<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    mark_used(path);
    read_json(path)
}

pub fn damaged(path: &Path, how: impl std::fmt::Display) -> Failure {
    Failure::surroundings(format!("{} is damaged: {how}", path.display()))
        .hint("`gfxforge cache check` mends the cache; or delete the file")
}

pub fn children(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Refuses a folder that has a part `vN` of a later format than ours.
pub fn refuse_newer(folder: &Path, ours: u32) -> Result<()> {
    let version =
        |part: PathBuf| part.file_name()?.to_str()?.strip_prefix('v')?.parse::<u32>().ok().filter(|_| part.is_dir());
    match children(folder).into_iter().filter_map(version).max().filter(|newest| *newest > ours) {
        Some(newest) => {
            bail!(Failure::other_format(folder.display(), newest, ours).hint("use a newer gfxforge, or another folder"))
        }
        None => Ok(()),
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs_err::read(path) {
        Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes).map_err(|error| damaged(path, error))?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}
