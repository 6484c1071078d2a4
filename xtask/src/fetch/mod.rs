//! Turns pinned sources into trees in the store. This is the only part of a build that uses the network.

pub mod archive;
pub mod conda;
pub mod download;
pub mod folder;
mod host;
mod merge;
pub mod mirrors;
mod missing;
mod page;
pub mod repository;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rayon::prelude::*;

use self::download::{Downloader, Meter};
use self::mirrors::Mirrors;
pub use self::missing::{report_missing, unless_unreachable};
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::toolchain::{CondaPackage, VersionFrom};
use crate::parallel;
use crate::patterns::Part;
use crate::progress::Task;
use crate::resolve::sources::{Archive, Origin, Source};
use crate::store::Store;
use crate::store::cache::{self, write_json};
use crate::store::tree::Tree;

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
        report_missing(parallel::map(&files, PARALLEL_DOWNLOADS, get).into_iter().flatten().collect())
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
        report_missing(unreachable)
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
        if let Some(tree) = self.unpacked.lock().get(&need.id()) {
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
        self.unpacked.lock().clear();
    }

    fn remember(&self, need: &Need, tree: Tree) -> Arc<Tree> {
        self.unpacked.lock().entry(need.id()).or_insert(Arc::new(tree)).clone()
    }

    /// Downloads packages as needed, and installs them into `folder`, rewritten to work at `prefix`.
    fn install_packages(&self, packages: &[CondaPackage], folder: &Path, prefix: &Path) -> Result<()> {
        self.download(self.missing_packages(packages))?;
        packages.par_iter().try_for_each(|package| self.verified(package.sha256).map(drop))?;
        conda::install(&self.store.cache, packages, folder, prefix)
    }
}
