//! One entry of a feed, and how it becomes a toolchain with one pinned source, which every command can use.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use jiff::civil::Date;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Feed;
use super::listing::{self, Content};
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::download::Meter;
use crate::fetch::{Fetcher, Need, conda, unless_unreachable};
use crate::load::document::{Setting, Text};
use crate::load::toolchain::{self, CondaPackage, Toolchain};
use crate::load::workspace::Workspace;
use crate::patterns::Part;
use crate::resolve::sources::{self, Source};
use crate::store::cache::{mark_used, read_json, write_json};

/// The name of the one component and of its source.
const SOURCE: &str = "entry";
const DEFAULT_RECIPE: &str = "foreign-root";

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    pub date: Option<Date>,
    pub version: String,
    pub family: Option<String>,
    pub listing: String,
    /// The place of its listing in the feed.
    pub rank: usize,
    /// Whether a preferred listing has the same day. A bisection leaves it out unless it is named.
    pub is_shadowed: bool,
    pub content: Content,
}

/// What an entry was when it was first used, and must be from then on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Pin {
    Sha256(Digest),
    Conda { packages: Vec<CondaPackage>, size: u64 },
}

impl Entry {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.listing, self.name)
    }

    pub(super) fn is_prerelease(&self) -> bool {
        static MARK: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?i)\d[-_.~]?(rc|alpha|beta|pre)(\d|\b)").expect("it is fixed"));
        MARK.is_match(&self.name)
    }

    /// Entries with the same slot are rivals for one place in the series.
    pub(super) fn slot(&self) -> (Option<Date>, &str) {
        (self.date, if self.date.is_some() { "" } else { &self.version })
    }

    pub fn install(&self) -> Option<&PathBuf> {
        if let Content::Install(folder) = &self.content { Some(folder) } else { None }
    }
}

/// An entry, with what is needed to get it.
#[derive(Clone, Copy)]
pub struct Handle<'a> {
    pub workspace: &'a Workspace,
    pub fetcher: &'a Fetcher,
    pub feed: &'a Feed,
    pub entry: &'a Entry,
}

impl Handle<'_> {
    fn specs(&self) -> Result<Vec<Text>> {
        let series =
            self.feed.written.listing[self.entry.rank].conda.as_ref().context("only a conda listing has versions")?;
        listing::specs_for(self.workspace, series, &self.entry.name)
    }

    fn pin_file(&self) -> Result<PathBuf> {
        let identity = if self.entry.content == Content::CondaVersion {
            Digest::of_json(&self.specs()?)
        } else {
            Digest::of(self.url())
        };
        Ok(self.fetcher.store.cache.internal(format!(
            "feeds/pins/{}-{}.json",
            self.entry.name.replace('/', "_"),
            identity.short()
        )))
    }

    fn url(&self) -> &str {
        if let Content::Archive { url, .. } = &self.entry.content { url } else { "" }
    }

    /// The pin, if it can be had without a download.
    fn known_pin(&self) -> Result<Option<Pin>> {
        match (&self.entry.content, read_json(&self.pin_file()?)?) {
            (Content::Archive { sha256: Some(sha256), .. }, _) => Ok(Some(Pin::Sha256(*sha256))),
            (Content::CondaVersion, None) => {
                let (packages, size) =
                    unless_unreachable("conda-forge's index", conda::solve(self.fetcher, &self.specs()?))?;
                let pin = Pin::Conda { packages, size };
                write_json(&self.pin_file()?, &pin).map(|()| Some(pin))
            }
            (_, pin) => Ok(pin),
        }
    }

    fn pin(&self, meter: impl FnOnce() -> std::sync::Arc<Meter>) -> Result<Pin> {
        let file = self.pin_file()?;
        let _lock = self.fetcher.store.cache.lock(
            &format!("pin-{}", file.file_name().unwrap_or_default().display()),
            &format!("downloading {}", self.entry.name),
        )?;
        if let Some(pin) = self.known_pin()? {
            return self.check_local_archive(&pin, &file).map(|()| pin);
        }
        let hashed = self.fetcher.downloader.get_unpinned(&self.fetcher.mirrors.rewritten(self.url()), &meter());
        let pin = Pin::Sha256(unless_unreachable(&self.entry.name, hashed)?);
        write_json(&file, &pin).map(|()| pin)
    }

    /// The store would go on answering for a file in a folder that has since been replaced.
    fn check_local_archive(&self, pin: &Pin, pin_file: &Path) -> Result<()> {
        let archive = url::Url::parse(self.url())
            .ok()
            .filter(|url| url.scheme() == "file")
            .and_then(|url| url.to_file_path().ok());
        let changed =
            |path: &Path| std::fs::metadata(path).ok().map(|metadata| (metadata.ctime(), metadata.ctime_nsec()));
        let (Pin::Sha256(first), Some(archive)) =
            (pin, archive.filter(|archive| changed(archive) >= changed(pin_file)))
        else {
            return Ok(());
        };
        let now = Digest::of_file(&archive)?;
        if now != *first {
            bail!(
                Failure::surroundings(format!(
                    "{} has the wrong checksum\n  at first {first}\n  now      {now}",
                    archive.display()
                ))
                .hint(format!("if you replaced it on purpose, delete {}", pin_file.display()))
            );
        }
        mark_used(pin_file);
        Ok(())
    }

    fn source_table(&self, pin: Pin) -> toolchain::Source {
        let table = toolchain::Source {
            version: Some(self.entry.version.as_str().into()).filter(|version: &Text| !version.is_empty()),
            ..toolchain::Source::default()
        };
        match pin {
            Pin::Sha256(sha256) => toolchain::Source {
                url: Some(Setting::one(self.url())),
                sha256: Some(sha256),
                first_use_pin: self.pin_file().ok(),
                ..table
            },
            Pin::Conda { packages, .. } => toolchain::Source { conda: Some(packages), ..table },
        }
    }

    fn source(&self, pin: Pin) -> Result<Source> {
        let mut resolved = sources::resolve(&[(SOURCE.into(), self.source_table(pin))].into(), &Default::default())?;
        resolved.remove(SOURCE).context("it was just resolved")
    }

    /// The entry as a toolchain. Without `may_download`, one that has no hash yet gets a stand-in for it.
    pub fn toolchain(&self, may_download: bool) -> Result<Toolchain> {
        let table = match self.entry.install() {
            Some(folder) => {
                toolchain::Source { path: Some(crate::store::utf8(folder)?.into()), ..toolchain::Source::default() }
            }
            None if may_download => self.source_table(self.pin(|| Meter::start(&self.entry.name).into())?),
            None => self.source_table(self.known_pin()?.unwrap_or(Pin::Sha256(Digest::of(self.url())))),
        };
        // Suites take their sources from the toolchain that builds the same thing.
        let relative =
            self.feed.written.toolchain.as_ref().map(|name| Toolchain::load(self.workspace, name)).transpose()?;
        let mut source = relative.map(|relative| relative.source).unwrap_or_default();
        source.insert(SOURCE.into(), table);
        let feed_name = self.feed.reference.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        Ok(Toolchain {
            name: format!("{feed_name}@{}", self.feed.name_of(self.entry)).replace(['/', ':'], "_"),
            is_feed_entry: true,
            components: vec![SOURCE.into()],
            recipe: [(SOURCE.into(), self.feed.written.recipe.clone().unwrap_or(DEFAULT_RECIPE.into()))].into(),
            source,
            ..Toolchain::default()
        })
    }

    fn is_unpacked(&self, source: &Source) -> bool {
        self.fetcher.is_unpacked(&Need { source, part: Part::default() })
    }

    /// Downloads the entry ahead of its use, until `meter` is cancelled.
    pub fn prefetch(&self, meter: std::sync::Arc<Meter>) -> Result<()> {
        if self.entry.install().is_none() {
            let source = self.source(self.pin(|| meter.clone())?)?;
            for file in self.fetcher.missing_files(&source).iter().filter(|_| !self.is_unpacked(&source)) {
                self.fetcher.downloader.get(file.sha256, &file.urls, &meter)?;
            }
        }
        Ok(())
    }

    /// How many bytes it is to download, if that can be told.
    pub fn size(&self) -> Result<Option<u64>> {
        Ok(match &self.entry.content {
            Content::Install(_) => Some(0),
            Content::Archive { size, url, .. } => {
                size.or_else(|| self.fetcher.downloader.size(self.fetcher.mirrors.rewritten(url).first()?))
            }
            Content::CondaVersion => {
                if let Some(Pin::Conda { size, .. }) = self.known_pin()? {
                    Some(size)
                } else {
                    None
                }
            }
        })
    }

    /// The file that lists the commits which the entry was built from.
    pub fn manifest(&self) -> Result<Vec<u8>> {
        let lacking =
            || Failure::input(format!("{} has no manifest of the commits that it was built from", self.entry.name));
        let path = self.feed.written.manifest.as_ref().ok_or_else(lacking)?;
        if let Some(folder) = self.entry.install() {
            return Ok(std::fs::read(folder.join(path.as_str())).map_err(|_| lacking())?);
        }
        let source = self.source(self.pin(|| Meter::start(&self.entry.name).into())?)?;
        let need = Need { source: &source, part: Part::default() };
        self.fetcher.prepare(std::slice::from_ref(&need))?;
        let Some(blob) = self.fetcher.tree(&need)?.file(path) else { bail!(lacking()) };
        self.fetcher.store.read(&blob)
    }
}
