//! The questions that a bisection asks of one source's history.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use crate::error::Failure;
use crate::feeds::parse_day;
use crate::fetch::repository::{Repository, find_revision};
use crate::fetch::{Fetcher, unless_unreachable};
use crate::git;
use crate::resolve::sources::{Commit, Origin, Override, Source};

#[derive(Clone)]
pub struct History<'a> {
    fetcher: &'a Fetcher,
    pub source: String,
    pub url: String,
    submodules: bool,
}

#[derive(Clone, Serialize)]
pub struct Revision {
    pub hash: String,
    #[serde(skip)]
    pub parents: Vec<String>,
    /// When it was committed, in seconds since 1970.
    #[serde(skip)]
    pub time: i64,
    pub author: String,
    pub date: String,
    pub subject: String,
}

impl<'a> History<'a> {
    /// `None` if the source's repository is not known. A local folder that is a checkout is its own repository.
    pub fn of(fetcher: &'a Fetcher, source: &Source) -> Option<Self> {
        let url = match &source.origin {
            Origin::Folder(folder) => {
                git::with_users_settings(folder, ["rev-parse", "--show-toplevel"]).read_text().ok()?
            }
            Origin::Git(commit) => commit.url.clone(),
            _ => source.repository.clone()?,
        };
        Some(Self {
            fetcher,
            source: source.name.clone(),
            url,
            submodules: matches!(&source.origin, Origin::Git(commit) if commit.submodules),
        })
    }

    fn reach<T>(&self, ask: impl FnOnce(&Repository) -> Result<T>) -> Result<T> {
        unless_unreachable(
            &format!("the history of {}", self.source),
            ask(&Repository::history(self.fetcher, &self.url)?),
        )
    }

    pub fn commit(&self, hash: &str) -> Commit {
        Commit { url: self.url.clone(), hash: hash.to_owned(), submodules: self.submodules }
    }

    pub fn at(&self, hash: &str) -> Override {
        Override::Pin(Origin::Git(self.commit(hash)))
    }

    /// The commit that the user means by a revision, or by a day on `branch`.
    pub fn find(&self, revision: &str, branch: &str) -> Result<String> {
        let checkout = Path::new(self.url.trim_start_matches("file://"));
        let hash = match parse_day(revision)?.filter(|_| revision.contains('-')) {
            Some(day) => self.reach(|repository| repository.as_of(branch, &day.to_string()))?,
            None if checkout.is_absolute() && checkout.is_dir() => {
                let parsed = git::with_users_settings(
                    checkout,
                    ["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")],
                )
                .read_text();
                parsed.map_err(|_| Failure::input(format!("{} has no revision `{revision}`", checkout.display())))?
            }
            None => unless_unreachable(revision, find_revision(self.fetcher, &self.url, revision))?,
        };
        self.reach(|repository| repository.fetch_history(&hash))?;
        Ok(hash)
    }

    /// The commit that a source is pinned to or, for a forge's archive, that its tag names.
    pub fn pin_of(&self, source: &Source) -> Result<Option<String>> {
        let tag_in = |url: &String| {
            Some(url.split_once("/archive/")?.1.trim_start_matches("refs/tags/").split_once(".tar")?.0.to_owned())
        };
        match &source.origin {
            Origin::Git(commit) => {
                self.reach(|repository| repository.fetch_history(&commit.hash)).map(|()| Some(commit.hash.clone()))
            }
            Origin::Archive(archive) => {
                archive.urls.iter().find_map(tag_in).map(|tag| self.find(&tag, "HEAD")).transpose()
            }
            _ => Ok(None),
        }
    }

    fn log(&self, arguments: &[&str]) -> Result<Vec<Revision>> {
        let listing = self.reach(|repository| {
            repository
                .git(&["rev-list", "--no-commit-header", "--format=%H%x00%P%x00%ct%x00%an%x00%cs%x00%s"])
                .args(arguments)
                .read()
        })?;
        let parse = |line: &str| {
            let [hash, parents, time, author, date, subject] =
                <[&str; 6]>::try_from(line.splitn(6, '\0').collect::<Vec<_>>()).ok()?;
            let parents = parents.split_whitespace().map(str::to_owned).collect();
            Some(Revision {
                hash: hash.into(),
                parents,
                time: time.parse().ok()?,
                author: author.into(),
                date: date.into(),
                subject: subject.into(),
            })
        };
        String::from_utf8_lossy(&listing)
            .split_terminator('\n')
            .map(|line| parse(line).context("git's log is not understood"))
            .collect()
    }

    pub fn revision(&self, hash: &str) -> Result<Revision> {
        self.log(&["--max-count=1", hash])?.pop().context("git gave no commit")
    }

    pub fn merge_base(&self, one: &str, other: &str) -> Result<String> {
        let output = self.reach(|repository| repository.git(&["merge-base", one, other]).output())?;
        if !output.status.success() {
            bail!(
                Failure::input(format!("{one:.12} and {other:.12} of {} have no history in common", self.source))
                    .hint("a shallow checkout needs `git fetch --unshallow`")
            );
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    /// From `old` to its descendant `new`, both included, along first parents wherever they lead back to `old`.
    pub fn path(&self, old: &str, new: &str) -> Result<Vec<Revision>> {
        let between = self.log(&["--ancestry-path", &format!("{old}..{new}")])?;
        let mut between: std::collections::HashMap<String, Revision> =
            between.into_iter().map(|revision| (revision.hash.clone(), revision)).collect();
        let (mut path, mut next) = (Vec::new(), between.remove(new));
        while let Some(revision) = next {
            next = revision
                .parents
                .iter()
                .find(|parent| *parent == old || between.contains_key(*parent))
                .and_then(|parent| between.remove(parent));
            path.push(revision);
        }
        path.push(self.revision(old)?);
        path.reverse();
        Ok(path)
    }

    /// On the way to `tip`, the last commit by `time` and the first after it.
    pub fn around(&self, tip: &str, time: i64) -> Result<Vec<String>> {
        let by_then = self.log(&["--first-parent", "--max-count=1", &format!("--min-age={time}"), tip])?.pop();
        let later = self.log(&["--first-parent", &format!("--max-age={}", time + 1), tip])?.pop();
        Ok(by_then.into_iter().chain(later).map(|revision| revision.hash).collect())
    }
}
