//! Turns pinned sources into trees in the store. This is the only part of a build that uses the network.

pub mod archive;
pub mod conda;
pub mod download;
pub mod folder;
mod merge;
pub mod mirrors;
mod page;
pub mod repository;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use self::download::{Downloader, Meter};
use self::mirrors::Mirrors;
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::toolchain::{CondaPackage, Host, VersionFrom};
use crate::patterns::{self, Part};
use crate::progress::{self, Task};
use crate::resolve::sources::{Archive, Origin, Source};
use crate::store::Store;
use crate::store::cache::{self, write_json};
use crate::store::tree::Tree;
use crate::{layout, parallel};

pub const PARALLEL_DOWNLOADS: usize = 8;
const MOST_SOURCES_SHOWN: usize = 24;
/// Libraries look for data under their prefix, and the machine's own copy is the only one with a fixed place.
const CONDA_SOURCE_PREFIX: &str = "/usr";

pub struct Fetcher {
    pub store: Store,
    pub mirrors: Mirrors,
    pub downloader: Downloader,
    pub offline: bool,
    /// The parts already read in this run, so that a folder is seen in one state throughout.
    unpacked: Mutex<BTreeMap<Digest, Arc<Tree>>>,
}

/// Some files of a source that a build needs.
#[derive(Clone)]
pub struct Need<'a> {
    pub source: &'a Source,
    pub part: Part,
}

impl Need<'_> {
    pub fn id(&self) -> Digest {
        Digest::of_json(&(self.source.origin.pin(), &self.part))
    }
}

/// A file to download.
pub struct Wanted {
    pub name: String,
    pub sha256: Digest,
    pub urls: Vec<String>,
}

impl Fetcher {
    pub fn new(store: Store, mirrors: Mirrors, offline: bool) -> Self {
        Self {
            downloader: Downloader::new(store.cache.clone(), offline),
            store,
            mirrors,
            offline,
            unpacked: Mutex::default(),
        }
    }

    fn index_file(&self, need: &Need) -> PathBuf {
        self.store.cache.internal(format!("sources/{}.json", need.id()))
    }

    pub fn is_unpacked(&self, need: &Need) -> bool {
        matches!(need.source.origin, Origin::Folder(_)) || self.index_file(need).exists()
    }

    /// The files that are not in the cache yet, of those that hold `source`.
    pub fn missing_files(&self, source: &Source) -> Vec<Wanted> {
        match &source.origin {
            Origin::Archive(archive) if !self.downloader.path(archive.sha256).exists() => {
                vec![Wanted {
                    name: source.name.clone(),
                    sha256: archive.sha256,
                    urls: self.mirrors.of_archive(archive),
                }]
            }
            Origin::Conda(packages) => self.missing_packages(packages),
            _ => Vec::new(),
        }
    }

    pub fn missing_packages(&self, packages: &[CondaPackage]) -> Vec<Wanted> {
        let missing = packages.iter().filter(|package| !self.downloader.path(package.sha256).exists());
        missing
            .map(|package| Wanted {
                name: package.file.to_string(),
                sha256: package.sha256,
                urls: self.mirrors.of_conda_package(package),
            })
            .collect()
    }

    pub fn download(&self, mut files: Vec<Wanted>) -> Result<()> {
        files.sort_by_key(|file| file.sha256);
        files.dedup_by_key(|file| file.sha256);
        if files.is_empty() {
            return Ok(());
        }
        let meter = Meter::start(&format!("{} file{}", files.len(), if files.len() == 1 { "" } else { "s" }));
        let get =
            |file: &Wanted| Some((file.name.clone(), self.downloader.get(file.sha256, &file.urls, &meter).err()?));
        self.report_missing(parallel::map(&files, PARALLEL_DOWNLOADS, get).into_iter().flatten().collect())
    }

    /// Passes a result on, with advice on mirrors if the remote was at fault.
    pub fn unless_unreachable<T>(&self, what: &str, result: Result<T>) -> Result<T> {
        result
            .map_err(|error| if error.is::<Failure>() { error } else { missing(vec![(what.to_owned(), error)]).into() })
    }

    pub fn report_missing(&self, failures: Vec<(String, anyhow::Error)>) -> Result<()> {
        if failures.is_empty() { Ok(()) } else { Err(missing(failures).into()) }
    }

    /// Downloads and unpacks whatever the store lacks. Each origin is read once, for all its parts.
    pub fn prepare(&self, needs: &[Need]) -> Result<()> {
        let mut by_origin: BTreeMap<String, Vec<&Need>> = BTreeMap::new();
        for need in needs.iter().filter(|need| !self.is_unpacked(need)) {
            by_origin.entry(need.source.origin.pin()).or_default().push(need);
        }
        self.download(by_origin.values().flat_map(|needs| self.missing_files(needs[0].source)).collect())?;
        // An image's base has a hundred packages, which would bury all other messages.
        let crowd = (by_origin.len() > MOST_SOURCES_SHOWN)
            .then(|| Task::start("sources", &format!("unpacking {}", by_origin.len())));
        let failures = parallel::map(&Vec::from_iter(by_origin.into_values()), PARALLEL_DOWNLOADS, |needs| {
            Some((needs[0].source, self.unpack(needs, crowd.is_none()).err()?))
        });
        let mut unreachable = Vec::new();
        for (source, error) in failures.into_iter().flatten() {
            if !matches!(source.origin, Origin::Git(_) | Origin::Merge(_)) || error.is::<Failure>() {
                return Err(error.context(format!("cannot unpack the source `{}`", source.name)));
            }
            unreachable.push((source.name.clone(), error));
        }
        self.report_missing(unreachable)
    }

    fn unpack(&self, needs: &[&Need], is_shown: bool) -> Result<()> {
        let source = needs[0].source;
        let _lock = self
            .store
            .cache
            .lock(&format!("unpack-{}", Digest::of(source.origin.pin())), &format!("unpacking {}", source.name))?;
        if needs.iter().all(|need| self.is_unpacked(need)) {
            return Ok(());
        }
        let stage = if matches!(source.origin, Origin::Git(_)) { "fetching" } else { "unpacking" };
        let _task = is_shown.then(|| Task::start(&source.name, stage));
        let wanted = |path: &str| needs.iter().any(|need| need.part.place(path).is_some());
        let files_of = |commit| {
            repository::unpack(self, commit, &wanted, &|folder| needs.iter().all(|need| need.part.rules_out(folder)))
        };
        let whole = match &source.origin {
            Origin::Archive(archive) => archive::unpack(&self.store, &self.verified(archive.sha256)?, &wanted)
                .map_err(|error| self.disown(archive, error))?,
            Origin::Git(commit) => files_of(commit)?,
            Origin::Merge(commits) => {
                merge::merge(&self.store, &[files_of(&commits[0])?, files_of(&commits[1])?, files_of(&commits[2])?])?
            }
            Origin::Conda(packages) => {
                let scratch = self.store.cache.scratch_folder()?;
                self.install_packages(packages, scratch.path(), Path::new(CONDA_SOURCE_PREFIX))?;
                self.store.absorb(scratch.path(), wanted)?
            }
            Origin::Folder(_) => unreachable!("folders are read when they are used"),
        };
        for need in needs {
            let mut tree = whole.part(&need.part);
            if matches!(source.origin, Origin::Conda(_)) && need.part.paths.is_empty() {
                // They are no part of what the packages install, so only a recipe that names them gets them.
                tree.graft(conda::LICENSES, Tree::default());
            }
            write_json(&self.index_file(need), &self.store.add_tree(&tree)?)?;
            self.remember(need, tree);
        }
        if let Origin::Archive(Archive { sha256, first_use_pin: Some(_), .. }) = source.origin {
            cache::remove(&self.downloader.path(sha256))?;
        }
        Ok(())
    }

    /// Forgets a feed's archive that turns out not to be one, so that its hash binds no later download.
    fn disown(&self, archive: &Archive, error: anyhow::Error) -> anyhow::Error {
        use std::io::ErrorKind::{InvalidData, InvalidInput, Other, UnexpectedEof};
        let is_damage = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| [InvalidData, InvalidInput, UnexpectedEof, Other].contains(&error.kind()));
        let Some(pin) = archive.first_use_pin.as_ref().filter(|_| is_damage) else { return error };
        [pin, &self.downloader.path(archive.sha256)].iter().for_each(|file| cache::remove(file).unwrap_or_default());
        let mut failure =
            Failure::surroundings(format!("{} is damaged: {error}", mirrors::redacted(&archive.urls.join(", "))));
        failure.is_gone = true;
        failure.into()
    }

    /// A download may have been copied in from another machine, or damaged since it arrived.
    fn verified(&self, sha256: Digest) -> Result<PathBuf> {
        let path = self.downloader.path(sha256);
        cache::mark_used(&path);
        let actual = Digest::of_file(&path)?;
        if actual != sha256 {
            cache::remove(&path)?;
            bail!(
                Failure::surroundings(format!(
                    "{} had the wrong checksum\n  expected {sha256}\n  found    {actual}",
                    path.display()
                ))
                .hint("it has been removed; run again to download it")
            );
        }
        Ok(path)
    }

    /// The files of a need that has been prepared.
    pub fn tree(&self, need: &Need) -> Result<Arc<Tree>> {
        if let Some(tree) = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner).get(&need.id()) {
            return Ok(tree.clone());
        }
        let tree = match &need.source.origin {
            Origin::Folder(top) => {
                folder::read(&self.store, top, need.id(), &|path| need.part.place(path).is_some())?.part(&need.part)
            }
            _ => self.store.tree(
                cache::read_and_mark_used(&self.index_file(need))?
                    .with_context(|| format!("`{}` was not fetched", need.source.name))?,
            )?,
        };
        Ok(self.remember(need, tree))
    }

    /// The version that the source's own files give, if they give one.
    pub fn version_of(&self, source: &Source, from: &VersionFrom) -> Result<Option<String>> {
        let pattern = regex::Regex::new(&from.pattern).map_err(|error| from.pattern.error(error.to_string()))?;
        let bytes = if let Origin::Folder(folder) = &source.origin {
            std::fs::read(folder.join(from.file.as_str())).ok()
        } else {
            let need = Need { source, part: Part::of_file("", &from.file)? };
            self.prepare(std::slice::from_ref(&need))?;
            self.tree(&need)?.file(&from.file).map(|blob| self.store.read(&blob)).transpose()?
        };
        let text = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
        let numbers = Vec::from_iter(pattern.captures_iter(&text).filter_map(|found| Some(found.get(1)?.as_str())));
        Ok(Some(numbers.join(".")).filter(|version| !version.is_empty()))
    }

    /// Drops the trees that were read in this run, whose files eviction may have removed.
    pub fn forget(&self) {
        self.unpacked.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn remember(&self, need: &Need, tree: Tree) -> Arc<Tree> {
        self.unpacked.lock().unwrap_or_else(PoisonError::into_inner).entry(need.id()).or_insert(Arc::new(tree)).clone()
    }

    /// Downloads packages as needed, and installs them into `folder`, rewritten to work at `prefix`.
    fn install_packages(&self, packages: &[CondaPackage], folder: &Path, prefix: &Path) -> Result<()> {
        self.download(self.missing_packages(packages))?;
        packages.par_iter().try_for_each(|package| self.verified(package.sha256).map(drop))?;
        conda::install(&self.store.cache, packages, folder, prefix)
    }

    pub fn install_host(&self, host: &Host, folder: &Path, prefix: &Path) -> Result<()> {
        self.install_packages(&host.packages, folder, prefix)?;
        // Builds look for `sh` on PATH, and no package has one.
        let shell = folder.join("bin/sh");
        Ok(if shell.exists() { Ok(()) } else { fs_err::os::unix::fs::symlink("bash", shell) }?)
    }

    pub fn host_folder(&self, host: &Host) -> PathBuf {
        self.store.cache.internal(patterns::join("hosts", &host.digest().short()))
    }

    /// A folder with at least these packages of the host tools. The others, a compiler among them, are not fetched for it.
    pub fn some_host_tools(&self, host: &Host, names: &[&str]) -> Result<PathBuf> {
        if self.host_folder(host).exists() {
            return Ok(self.host_folder(host));
        }
        let mut wanted: BTreeSet<String> = names.iter().map(|&name| name.to_owned()).collect();
        loop {
            let (known, mut packages) = (wanted.len(), host.packages.clone());
            packages.retain(|package| wanted.contains(package.name()));
            self.download(self.missing_packages(&packages))?;
            for package in &packages {
                wanted.extend(conda::dependencies(&self.verified(package.sha256)?, package)?);
            }
            if wanted.len() == known {
                return self.host_tools(&Host { packages, ..host.clone() });
            }
        }
    }

    /// Installs the host tools, if they are not there yet, and says where they are.
    pub fn host_tools(&self, host: &Host) -> Result<PathBuf> {
        let (cache, folder) = (&self.store.cache, self.host_folder(host));
        if !folder.exists() {
            let _lock = cache.lock(&format!("host-{}", host.digest().short()), "installing the host tools")?;
            if !folder.exists() {
                self.download(self.missing_packages(&host.packages))?;
                let _task = Task::start("host tools", "installing");
                let scratch = cache.scratch_folder()?;
                let staged = scratch.path().join("host");
                self.install_host(host, &staged, Path::new(layout::HOST))?;
                cache::with_parent(&folder, || fs_err::rename(&staged, &folder))?;
            }
        }
        Ok(folder)
    }
}

/// One error for all that could not be had, so that the user can mend it all at once.
fn missing(mut failures: Vec<(String, anyhow::Error)>) -> Failure {
    const EXPLAINED: usize = 4;
    failures.sort_by_cached_key(|(name, error)| (!error.to_string().contains("wrong checksum"), name.clone()));
    let names: Vec<&String> = failures.iter().map(|(name, _)| name).collect();
    let explain = |(name, error): &(String, anyhow::Error)| {
        format!("\n  {name}:\n    {}", format!("{error:#}").replace('\n', "\n    "))
    };
    let mut details: String = failures.iter().take(EXPLAINED).map(explain).collect();
    if let Some(rest) = names.get(EXPLAINED..).filter(|rest| !rest.is_empty()) {
        details += &format!("\n  and likewise {}", progress::some_of(rest));
    }
    let mut failure = Failure::surroundings(format!("cannot get {}{details}", progress::some_of(&names)));
    failure.is_gone = failures
        .iter()
        .all(|(_, error)| error.downcast_ref::<download::Unavailable>().is_some_and(|unavailable| unavailable.is_gone));
    if details.contains("wrong checksum") {
        return failure.hint(
            "nothing is built from a file with the wrong checksum; change a pin only if you know why the file changed",
        );
    }
    failure
        .hint("name a mirror under `[mirrors]` in gfxforge.toml (docs/configuration.md)")
        .hint("or run `gfxforge fetch` with the same options on a connected machine, and copy its cache folder here")
        .hint("or choose a toolchain that comes from package archives: `gfxforge list` marks those as built")
}
