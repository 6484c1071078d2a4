//! Moves the pins of a toolchain. All changes are made to a copy in memory, so a failure leaves the file as it was.

pub mod debian;
pub mod host;
pub mod pin_file;
pub mod therock;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};

use self::pin_file::{PinFile, replace_version, rewrite};
use crate::error::Failure;
use crate::fetch::download::Meter;
use crate::fetch::repository::Repository;
use crate::fetch::{Fetcher, PARALLEL_DOWNLOADS, report_missing, unless_unreachable};
use crate::load::toolchain::{self, Location, Toolchain};
use crate::load::workspace::{self, Workspace};
use crate::resolve::sources::{self, Archive, Commit, Origin, Source};

pub struct Update<'a> {
    workspace: &'a Workspace,
    fetcher: &'a Fetcher,
    /// The toolchain's own file and those that it extends, as they were.
    chain: Vec<(Location, Toolchain)>,
    /// The toolchain as it was.
    pub before: Toolchain,
    pub file: PinFile,
    /// Sources whose URLs need a hash.
    unhashed: Vec<String>,
}

impl<'a> Update<'a> {
    pub fn new(
        workspace: &'a Workspace,
        fetcher: &'a Fetcher,
        chain: Vec<(Location, Toolchain)>,
        text: String,
    ) -> Result<Self> {
        let before = Toolchain::folded(chain.iter().map(|(_, toolchain)| toolchain.clone()));
        Ok(Self { workspace, fetcher, chain, before, file: PinFile::parse(text)?, unhashed: Vec::new() })
    }

    fn written(&self, name: &str) -> Result<toolchain::Source> {
        let source = self.before.source.get(name).cloned();
        source.ok_or_else(|| Failure::unknown("source", name, self.before.source.keys()).into())
    }

    /// Makes sure that the file has the source itself. A base serves other toolchains too, so it is never edited.
    pub fn own(&mut self, name: &str) -> Result<&mut PinFile> {
        if !self.file.has_source(name) {
            let (base, _) = self
                .chain
                .iter()
                .find(|(_, toolchain)| toolchain.source.contains_key(name))
                .context("no file has it")?;
            self.file.inherit_source(name, &PinFile::parse(base.text(self.workspace)?)?)?;
            let folder = base.folder(self.workspace);
            if folder != self.chain[0].0.folder(self.workspace) {
                self.anchor_source(name, &folder)?;
            }
        }
        Ok(&mut self.file)
    }

    /// Moves each source that tracks a branch, and pins each that has no pin yet.
    pub fn all(&mut self, date: Option<&str>) -> Result<()> {
        for (name, source) in self.before.source.clone() {
            if source.track.is_some()
                || (source.url.is_some() && source.sha256.is_none())
                || (source.git.is_some() && source.commit.is_none())
            {
                self.source(&name, None, date)?;
            }
        }
        Ok(())
    }

    /// Moves one source to `revision`, or else along its branch. An archive without a revision is hashed again.
    pub fn source(&mut self, name: &str, revision: Option<&str>, date: Option<&str>) -> Result<()> {
        let source = self.written(name)?;
        let cannot = |reason: String| Failure::input(format!("cannot update `{name}`: {reason}"));
        if let Some(whole) = &source.from {
            bail!(cannot(format!("it is a part of `{whole}`")).hint(format!("update `{whole}`")));
        }
        if source.git.is_some() {
            let revision = revision
                .or(source.track.as_deref())
                .or(source.commit.is_none().then_some("HEAD"))
                .ok_or_else(|| cannot("it tracks no branch".into()).hint(format!("give `{name}@REV`")))?;
            let url = sources::repository(&source).context("a git source has a repository")?;
            let found = match date {
                Some(date) => Repository::history(self.fetcher, &url)?.as_of(revision, date),
                None => crate::fetch::repository::find_revision(self.fetcher, &url, revision),
            };
            let hash = unless_unreachable(name, found)?;
            return self.set_commit(name, &hash);
        }
        if source.url.is_none() || source.debian.is_some() {
            bail!(cannot("only git sources and plain URLs can be moved".into()).hint("edit its table by hand"));
        }
        if let Some(new) = revision {
            let old = source
                .version
                .as_deref()
                .filter(|old| names_version(&source, old))
                .map(str::to_owned)
                .or(self.release());
            let old = old.filter(|old| names_version(&source, old));
            let old = old.ok_or_else(|| {
                cannot("its URL does not hold its version".into())
                    .hint("edit the URL, remove `sha256`, and update again")
            })?;
            self.move_archive(name, &old, new.trim_start_matches(|c: char| !c.is_ascii_digit()))?;
        }
        self.unhashed.push(name.to_owned());
        Ok(())
    }

    pub fn set_commit(&mut self, name: &str, hash: &str) -> Result<()> {
        let source = self.written(name)?;
        if source.commit.as_ref().is_some_and(|old| old.eq_ignore_ascii_case(hash)) {
            return Ok(());
        }
        self.own(name)?.set(name, "commit", hash)?;
        let Some(version_from) = &source.version_from else { return Ok(()) };
        let url = sources::repository(&source).context("a git source has a repository")?;
        let origin = Origin::Git(Commit { url, hash: hash.to_owned(), submodules: false });
        let version = self.fetcher.version_of(&Source::whole(name, origin), version_from)?.ok_or_else(|| {
            version_from.file.error(format!("the new `{name}` lacks this file, or the pattern finds no version in it"))
        })?;
        self.set_version(name, source.version.as_deref(), &version)
    }

    /// Sets the version of a source, and of its parts that repeated the old one.
    fn set_version(&mut self, name: &str, old: Option<&str>, new: &str) -> Result<()> {
        let names = if old == Some(new) { Vec::new() } else { self.before.with_version_of(name, old) };
        names.iter().try_for_each(|name| self.own(name)?.set(name, "version", new))
    }

    fn move_archive(&mut self, name: &str, old: &str, new: &str) -> Result<()> {
        rewrite(self.own(name)?.source(name)?.get_mut("url"), |url| replace_version(url, old, new));
        self.set_version(name, Some(old), new)
    }

    /// The version that most of the archives' URLs hold.
    fn release(&self) -> Option<String> {
        let mut votes: BTreeMap<&str, usize> = BTreeMap::new();
        for source in self.before.source.values() {
            if let Some(version) = source.version.as_deref().filter(|version| names_version(source, version)) {
                *votes.entry(version).or_default() += 1;
            }
        }
        votes.into_iter().max_by_key(|(_, count)| *count).map(|(version, _)| version.to_owned())
    }

    /// Moves every archive of the toolchain's release to the release `new`.
    pub fn move_to_release(&mut self, new: &str) -> Result<()> {
        let old = self.release().ok_or_else(|| {
            Failure::input(format!("`{}` has no archives whose URLs name a release", self.before.name))
        })?;
        for (name, source) in self.before.source.clone() {
            if names_version(&source, &old) && source.debian.is_none() {
                self.move_archive(&name, &old, new)?;
                self.unhashed.push(name.to_string());
            }
        }
        for key in ["description", "aliases"] {
            rewrite(self.file.top().get_mut(key), |text| replace_version(text, &old, new));
        }
        Ok(())
    }

    /// Keeps the file's relative paths right when it is saved at `destination`.
    pub fn anchor_relative_paths(&mut self, destination: &Path) -> Result<()> {
        let folder = self.chain[0].0.folder(self.workspace);
        if destination.parent() != Some(&folder) {
            rewrite(self.file.top().get_mut("extends"), |base| {
                if base.ends_with(".toml") { anchored(&folder, base) } else { base.to_owned() }
            });
            for name in self.before.source.keys().filter(|name| self.file.has_source(name)).cloned().collect::<Vec<_>>()
            {
                self.anchor_source(&name, &folder)?;
            }
        }
        Ok(())
    }

    fn anchor_source(&mut self, name: &str, folder: &Path) -> Result<()> {
        let table = self.file.source(name)?;
        ["git", "repository", "path"]
            .iter()
            .for_each(|key| rewrite(table.get_mut(key), |place| anchored(folder, place)));
        Ok(())
    }

    /// The toolchain as it is with the changes so far.
    fn current(&self) -> Result<Toolchain> {
        let (location, original) = &self.chain[0];
        let own = location.complete(
            self.workspace,
            workspace::parse_bytes(format!("the updated {}", original.name), self.file.text().into_bytes())?,
        );
        Ok(Toolchain::folded([own].into_iter().chain(self.chain[1..].iter().map(|(_, base)| base.clone()))))
    }

    /// Downloads the archives that moved and pins them, and gives the new toolchain.
    pub fn finish(&mut self) -> Result<Toolchain> {
        if !self.unhashed.is_empty() {
            let (current, meter) = (self.current()?, Meter::start("the new archives"));
            let written = self.unhashed.iter().map(|name| Archive::urls_of(&current.source[name.as_str()]));
            let written = written.collect::<Result<Vec<_>>>()?;
            let hash = |urls: &Vec<String>| {
                let urls: Vec<String> = urls.iter().flat_map(|url| self.fetcher.mirrors.rewritten(url)).collect();
                self.fetcher.downloader.get_unpinned(&urls, &meter)
            };
            let mut failures = Vec::new();
            for (name, hashed) in
                self.unhashed.clone().into_iter().zip(crate::parallel::map(&written, PARALLEL_DOWNLOADS, hash))
            {
                match hashed {
                    Ok(sha256) if current.source[name.as_str()].sha256 == Some(sha256) => {}
                    Ok(sha256) => self.own(&name)?.set(&name, "sha256", &sha256.to_string())?,
                    Err(error) => failures.push((name, error)),
                }
            }
            report_missing(failures)?;
        }
        self.current()
    }
}

fn anchored(folder: &Path, place: &str) -> String {
    if place.contains(':') { place.to_owned() } else { folder.join(place).display().to_string() }
}

fn names_version(source: &toolchain::Source, version: &str) -> bool {
    source.url.iter().flat_map(|url| &url.items).any(|url| replace_version(url, version, "") != url.as_str())
}
