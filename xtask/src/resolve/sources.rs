//! Checks that each source of a toolchain is pinned, and follows `from` to where its bytes come from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::load::document::Text;
use crate::load::recipe::Patch;
use crate::load::toolchain::{self, CondaPackage, DebianFile};
use crate::load::workspace::is_name;
use crate::patterns;

#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub version: Option<String>,
    pub origin: Origin,
    /// The folder of the origin that is this source's top.
    pub subdir: String,
    /// Where other revisions can be had.
    pub repository: Option<String>,
    /// The folder of that repository that is this source's top, even if a local folder stands in for it.
    pub repository_subdir: String,
    /// The patches of the pin, each with the folder of its paths that is this source's top.
    pub patches: Vec<(Patch, String)>,
    /// Whether the command line replaced the toolchain's pin.
    pub overridden: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Archive(Archive),
    Conda(Vec<CondaPackage>),
    Git(Commit),
    /// A merge base, and the two commits to merge. Only a bisection makes these.
    Merge(Box<[Commit; 3]>),
    Folder(PathBuf),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archive {
    pub sha256: Digest,
    pub urls: Vec<String>,
    pub debian: Option<Box<DebianFile>>,
    pub first_use_pin: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub url: String,
    pub hash: String,
    pub submodules: bool,
}

impl Source {
    /// All of an origin, with nothing else known about it.
    pub fn whole(name: &str, origin: Origin) -> Self {
        Self {
            name: name.to_owned(),
            version: None,
            origin,
            subdir: String::new(),
            repository: None,
            repository_subdir: String::new(),
            patches: Vec::new(),
            overridden: false,
        }
    }

    /// Whether it is expected to change from one run to the next.
    pub fn is_being_worked_on(&self) -> bool {
        self.overridden || self.is_local()
    }

    pub fn is_local(&self) -> bool {
        matches!(self.origin, Origin::Folder(_))
    }
}

impl Archive {
    pub fn urls_of(table: &toolchain::Source) -> Result<Vec<String>> {
        let urls = table.url.iter().flat_map(|url| &url.items).map(|url| match url::Url::parse(url) {
            Ok(parsed) if ["http", "https", "file"].contains(&parsed.scheme()) => Ok(url.trim().to_owned()),
            _ => Err(url
                .error(format!("`{url}` is not an http, https or file URL"))
                .hint("for a file on this machine, write `file:///FOLDER/FILE`")),
        });
        Ok(urls.collect::<Result<_, _>>()?)
    }
}

impl Origin {
    /// What fixes the content, wherever it is fetched from. A folder's content is known only by reading it.
    pub fn pin(&self) -> String {
        match self {
            Self::Archive(archive) => format!("sha256 {}", archive.sha256),
            Self::Conda(packages) => format!("conda {}", Digest::of_json(packages)),
            Self::Git(Commit { hash, submodules: false, .. }) => format!("commit {hash}"),
            Self::Git(Commit { hash, submodules: true, .. }) => format!("commit {hash} with submodules"),
            Self::Merge(commits) => {
                format!("merge of {} into {} from {}", commits[2].hash, commits[1].hash, commits[0].hash)
            }
            Self::Folder(folder) => format!("folder {}", folder.display()),
        }
    }
}

/// What `--source` puts in the place of a pin.
#[derive(Clone, Serialize, Deserialize)]
pub enum Override {
    /// It is the top of the source, even of one that is a part of another.
    Folder(PathBuf),
    Pin(Origin),
}

impl Override {
    pub fn folder(&self) -> Option<&PathBuf> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }
}

pub type Sources = BTreeMap<String, Source>;

pub fn find<'a>(sources: &'a Sources, name: &Text) -> Result<&'a Source> {
    let unknown =
        || name.unknown("source", sources.keys()).hint(format!("pin it under `[source.{name}]` in the toolchain"));
    Ok(sources.get(name.as_str()).ok_or_else(unknown)?)
}

pub fn resolve(written: &BTreeMap<Text, toolchain::Source>, overrides: &BTreeMap<String, Override>) -> Result<Sources> {
    written.keys().map(|name| Ok((name.to_string(), follow(name, written, overrides, &mut Vec::new())?))).collect()
}

fn follow<'a>(
    reference: &'a Text,
    written: &'a BTreeMap<Text, toolchain::Source>,
    overrides: &BTreeMap<String, Override>,
    trail: &mut Vec<&'a str>,
) -> Result<Source> {
    let Some((name, table)) = written.get_key_value(reference) else {
        bail!(reference.unknown("source", written.keys()))
    };
    if !is_name(name) {
        bail!(name.error("a source's name may hold only letters, digits and `-_.+`"));
    }
    if trail.contains(&name.as_str()) {
        bail!(toolchain::cycle("sources come from", trail, reference));
    }
    trail.push(name);
    check_form(name, table)?;
    let mut source = match &table.from {
        Some(whole) => follow(whole, written, overrides, trail)?,
        None => Source { repository: repository(table), ..Source::whole(name, origin(name, table)?) },
    };
    source.name = name.to_string();
    if let Some(version) = table.version.as_ref().filter(|version| crate::version::numbers(version).is_empty()) {
        bail!(
            version.error(format!(
                "the version `{version}` does not start with a number, so recipes could not compare it"
            ))
        );
    }
    source.version = table.version.as_ref().map(Text::to_string).or(source.version);
    let subdir = table.subdir.as_ref().map_or(Ok(String::new()), inner_path)?;
    let tops = source.patches.iter_mut().map(|(_, top)| top).chain([&mut source.subdir, &mut source.repository_subdir]);
    tops.for_each(|top| *top = patterns::join(top, &subdir));
    source.patches.extend(table.patch.iter().map(|patch| (patch.clone(), String::new())));
    if let Some(replacement) = overrides.get(name.as_str()) {
        source.overridden = true;
        match replacement {
            Override::Pin(origin) => source.origin = origin.clone(),
            Override::Folder(folder) => {
                (source.origin, source.subdir) = (Origin::Folder(folder.clone()), String::new())
            }
        }
    }
    Ok(source)
}

fn check_form(name: &Text, table: &toolchain::Source) -> Result<()> {
    let is_archive = table.url.is_some() || table.debian.is_some();
    let forms = [is_archive, table.conda.is_some(), table.git.is_some(), table.path.is_some(), table.from.is_some()];
    if forms.iter().filter(|&&given| given).count() != 1 {
        bail!(
            name.error(format!("the source `{name}` must say in exactly one way where it comes from"))
                .hint("give it one of `url`, `debian`, `conda`, `git`, `path` and `from`")
        );
    }
    if table.sha256.is_some() && !is_archive {
        bail!(name.error("`sha256` pins only a `url` or a `debian` file"));
    }
    if (table.commit.is_some() || table.track.is_some() || table.submodules) && table.git.is_none() {
        bail!(name.error("`commit`, `track` and `submodules` need `git`"));
    }
    Ok(())
}

fn origin(name: &Text, table: &toolchain::Source) -> Result<Origin> {
    let unpinned = |key: &str| {
        name.error(format!("the source `{name}` is not pinned"))
            .hint(format!("add its `{key}`, or have `gfxforge update` add it"))
    };
    if let Some(packages) = &table.conda {
        return Ok(Origin::Conda(packages.clone()));
    }
    if let Some(path) = &table.path {
        let folder = fs_err::canonicalize(table.folder.join(path.as_str()));
        return Ok(Origin::Folder(folder.unwrap_or_else(|_| table.folder.join(path.as_str()))));
    }
    if let Some(url) = &table.git {
        let hash = commit_hash(table.commit.as_ref().ok_or_else(|| unpinned("commit"))?)?;
        return Ok(Origin::Git(Commit { url: git_url(url, table), hash, submodules: table.submodules }));
    }
    let urls = Archive::urls_of(table)?;
    Ok(Origin::Archive(Archive {
        sha256: table.sha256.ok_or_else(|| unpinned("sha256"))?,
        urls,
        debian: table.debian.clone().map(Box::new),
        first_use_pin: table.first_use_pin.clone(),
    }))
}

/// A repository on this machine is found from the toolchain's file, as `path` is.
fn git_url(url: &str, table: &toolchain::Source) -> String {
    if url.contains(':') { url.to_owned() } else { table.folder.join(url).display().to_string() }
}

pub fn repository(table: &toolchain::Source) -> Option<String> {
    let named = table.git.as_ref().or(table.repository.as_ref()).map(|url| git_url(url, table));
    let mut urls = table.url.iter().flat_map(|url| &url.items);
    named.or_else(|| urls.find_map(|url| Some(format!("{}.git", url.split_once("/archive/")?.0))))
}

pub fn commit_hash(text: &Text) -> Result<String> {
    let hash = text.trim().to_ascii_lowercase();
    if hash.len() != 40 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        bail!(
            text.error(format!("`{text}` does not pin a commit")).hint("give all 40 digits; a branch goes in `track`")
        );
    }
    Ok(hash)
}

/// A path that stays inside the tree that it is relative to.
pub fn inner_path(text: &Text) -> Result<String> {
    patterns::normalize(text)
        .ok_or_else(|| text.error(format!("`{text}` must be a relative path inside its tree")).into())
}
