//! Feeds of ready-made toolchains: which entries there are, in what order, and which one the user means.

pub mod entry;
pub mod listing;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::civil::Date;
use regex::Regex;

use self::entry::Entry;
use self::listing::Listed;
use crate::arch::Target;
use crate::digest::Digest;
use crate::error::{Failure, Status};
use crate::fetch::{Fetcher, report_missing};
use crate::load::document::Text;
use crate::load::feed::{self, Listing};
use crate::load::workspace::{self, Workspace};
use crate::store::cache::{read_json, write_json};
use crate::{progress, version};

/// For so long a listing is not asked for again. GitHub allows 60 requests an hour without a token.
const FRESH_FOR: Duration = Duration::from_secs(15 * 60);
/// The feed whose families also tell apart the files of a plain folder.
const FAMILY_SOURCE: &str = "therock";
const ANY_DATE: &str = r"(?:^|\D)(?<date>(?:19|20)\d\d[-_.]?\d\d[-_.]?\d\d)";

pub struct Feed {
    /// What the user called it, which also selects it again.
    pub reference: String,
    pub written: feed::Feed,
    /// Those that serve the chosen targets, oldest first.
    pub entries: Vec<Entry>,
    /// The names that several listings have, each for a build of its own.
    shared_names: BTreeSet<String>,
}

/// Where to look when a day has no entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lean {
    Earlier,
    Later,
}

/// `FEED@ENTRY`, split.
pub fn split_reference(reference: &str) -> Option<(&str, &str)> {
    reference.rsplit_once('@').filter(|_| !Path::new(reference).is_file())
}

/// The day that `text` names, if it has the shape of one. A mistyped day is an error, never a name or a commit.
pub fn parse_day(text: &str) -> Result<Option<Date>> {
    let is_dashed = Regex::new(r"^\d{1,4}[-/]\d{1,2}[-/]\d{1,4}$")?.is_match(text);
    match text.parse() {
        Ok(day) if is_dashed || Regex::new(r"^20\d{6}$")?.is_match(text) => Ok(Some(day)),
        Err(_) if is_dashed => bail!(Failure::input(format!("`{text}` is not a day")).hint("write it as YYYY-MM-DD")),
        _ => Ok(None),
    }
}

impl Feed {
    /// `reference` is a feed's name, a feed file, or a folder of archives or installs.
    pub fn open(workspace: &Workspace, fetcher: &Fetcher, reference: &str, targets: &[Target]) -> Result<Self> {
        let (written, base) = read(workspace, reference)?;
        let regex = |text: &Option<Text>| {
            text.as_ref().map(|text| Regex::new(text).map_err(|error| text.error(error.to_string()))).transpose()
        };
        let (pattern, exclude, any_date) = (regex(&written.pattern)?, regex(&written.exclude)?, Regex::new(ANY_DATE)?);
        let (any_processor, any_version) = (Regex::new("gfx[0-9a-fX]+")?, Regex::new(r"\d+(\.\d+)+")?);
        let (mut entries, mut failures) = (Vec::new(), Vec::new());
        for (rank, listing) in written.listing.iter().enumerate() {
            let listed = match remembered_or_listed(workspace, fetcher, listing, &base) {
                Ok(listed) => listed,
                Err(error) if Failure::of(&error).status == Status::BadInput => {
                    return Err(error);
                }
                Err(error) => {
                    failures.push((format!("the listing `{}` of {reference}", listing.name), error));
                    continue;
                }
            };
            for Listed { name, content } in listed
                .into_iter()
                .filter(|listed| !exclude.as_ref().is_some_and(|exclude| exclude.is_match(&listed.name)))
            {
                let found = pattern.as_ref().unwrap_or(&any_date).captures(&name);
                if pattern.is_some() && found.is_none() {
                    continue;
                }
                let part = |part: &str| Some(found.as_ref()?.name(part)?.as_str().to_owned());
                let date = part("date").and_then(|date| date.replace(['-', '_', '.'], "").parse().ok());
                let found_in_name = |pattern: &Regex| Some(pattern.find(&name)?.as_str().to_owned());
                let known_family = written
                    .families
                    .values()
                    .flatten()
                    .filter(|family| name.contains(*family))
                    .max_by_key(|family| family.len());
                let named_family = || known_family.cloned().or_else(|| found_in_name(&any_processor));
                let version = part("version").or_else(|| found_in_name(&any_version));
                let version =
                    version.unwrap_or_else(|| name.trim_start_matches(|c: char| !c.is_ascii_digit()).to_owned());
                entries.push(Entry {
                    family: part("family").or_else(named_family),
                    date,
                    version,
                    listing: listing.name.to_string(),
                    rank,
                    name,
                    content,
                    is_shadowed: false,
                });
            }
        }
        if entries.is_empty() {
            report_missing(failures)?;
        } else {
            failures.iter().for_each(|(what, error)| progress::warn(format!("going on without {what}: {error:#}")));
        }
        let mut feed = Self { reference: reference.to_owned(), written, entries, shared_names: BTreeSet::new() };
        feed.arrange(targets)?;
        Ok(feed)
    }

    /// Keeps, of each day, the entries of the best family for the targets, and sorts them.
    fn arrange(&mut self, targets: &[Target]) -> Result<()> {
        if self.entries.iter().any(|entry| entry.date.is_some()) {
            let undated =
                Vec::from_iter(self.entries.extract_if(.., |entry| entry.date.is_none()).map(|entry| entry.name));
            if !undated.is_empty() {
                progress::warn(format!(
                    "{} is ordered by date, which leaves out {}",
                    self.reference,
                    progress::some_of(&undated)
                ));
            }
        } else {
            self.entries.retain(|entry| !version::numbers(&entry.version).is_empty());
        }
        let families = BTreeSet::from_iter(self.entries.iter().filter_map(|entry| entry.family.clone()));
        if families.len() > 1 || (!families.is_empty() && !targets.is_empty()) {
            let serving = |target: &Target| {
                let listed = |key: &str| self.written.families.get(key).into_iter().flatten().cloned();
                Vec::from_iter(
                    [target.processor.clone()].into_iter().chain(listed(&target.processor)).chain(listed("*")),
                )
            };
            let mut best_first = serving(&crate::arch::require_some(targets)?[0]);
            best_first.retain(|family| targets.iter().all(|target| serving(target).contains(family)));
            let rank = |entry: &Entry| {
                entry
                    .family
                    .as_ref()
                    .map_or(Some(usize::MAX), |family| best_first.iter().position(|other| other == family))
            };
            let mut best: BTreeMap<Option<Date>, usize> = BTreeMap::new();
            for (entry, rank) in self.entries.iter().filter_map(|entry| Some((entry, rank(entry)?))) {
                best.entry(entry.date).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
            }
            self.entries
                .retain(|entry| rank(entry).is_some_and(|rank| entry.date.is_none() || best[&entry.date] == rank));
            if self.entries.is_empty() {
                bail!(
                    Failure::input(format!(
                        "the feed {} has no entry for {}",
                        self.reference,
                        crate::arch::joined(targets, " and ")
                    ))
                    .hint(format!("its families are {}", Vec::from_iter(families).join(", ")))
                );
            }
        }
        if self.entries.is_empty() {
            bail!(
                Failure::input(format!("the feed {} is empty", self.reference))
                    .hint("an entry is a tar archive or a folder with a date or a version in its name")
            );
        }
        self.entries.sort_by_cached_key(|entry| {
            (entry.date, version::numbers(&entry.version), !entry.is_prerelease(), entry.name.clone(), entry.rank)
        });
        let preferred: BTreeMap<(Option<Date>, &str), usize> = BTreeMap::new();
        let preferred = self.entries.iter().fold(preferred, |mut preferred, entry| {
            preferred.entry(entry.slot()).and_modify(|rank| *rank = entry.rank.max(*rank)).or_insert(entry.rank);
            preferred
        });
        self.shared_names = self
            .entries
            .windows(2)
            .filter(|pair| pair[0].name == pair[1].name)
            .map(|pair| pair[0].name.clone())
            .collect();
        let shadowed: Vec<bool> = self.entries.iter().map(|entry| entry.rank < preferred[&entry.slot()]).collect();
        self.entries.iter_mut().zip(shadowed).for_each(|(entry, shadowed)| entry.is_shadowed = shadowed);
        Ok(())
    }

    /// The shortest text that selects this entry and no other.
    pub fn name_of(&self, entry: &Entry) -> String {
        if self.shared_names.contains(&entry.name) { entry.full_name() } else { entry.name.clone() }
    }

    /// The index of the entry that a name, a version, a day or `latest` selects.
    pub fn select(&self, wanted: &str, lean: Lean) -> Result<usize> {
        let those = |fits: &dyn Fn(&Entry) -> bool| {
            Vec::from_iter((0..self.entries.len()).filter(|&index| fits(&self.entries[index])))
        };
        let mut found = those(&|entry| entry.name == wanted || entry.full_name() == wanted);
        if found.is_empty() {
            found = match parse_day(wanted)? {
                Some(day) => self.on_or_beside(day, lean)?,
                None if wanted == "latest" => vec![self.entries.len() - 1],
                None => those(&|entry| entry.version == wanted),
            };
        }
        if found.is_empty() {
            found = those(&|entry| {
                entry.name.contains(wanted)
                    && (entry.date.is_some() || entry.version.starts_with(&format!("{wanted}.")))
            });
        }
        let is_release = |index: &usize| !self.entries[*index].is_prerelease();
        if found.iter().any(is_release) && found.iter().all(|&index| self.entries[index].version == wanted) {
            found.retain(is_release);
        }
        match found[..] {
            [index] => Ok(index),
            [] => bail!(
                Failure::unknown(
                    &format!("entry of {}", self.reference),
                    wanted,
                    self.entries.iter().rev().take(12).map(|entry| &entry.name)
                )
                .hint(format!("`gfxforge list --feed {}` shows them all", self.reference))
            ),
            _ => {
                let names: String =
                    found.iter().take(20).map(|&index| format!("\n  {}", self.name_of(&self.entries[index]))).collect();
                bail!(
                    Failure::input(format!(
                        "`{wanted}` could mean {} entries of {}:{names}",
                        found.len(),
                        self.reference
                    ))
                    .hint("give one of these names")
                )
            }
        }
    }

    fn on_or_beside(&self, day: Date, lean: Lean) -> Result<Vec<usize>> {
        let on_day = Vec::from_iter((0..self.entries.len()).filter(|&index| self.entries[index].date == Some(day)));
        if !on_day.is_empty() {
            return Ok(on_day);
        }
        let is_dated =
            |entry: &Entry, side| !entry.is_shadowed && entry.date.is_some_and(|date| date.cmp(&day) == side);
        let earlier = self.entries.iter().rposition(|entry| is_dated(entry, std::cmp::Ordering::Less));
        let later = self.entries.iter().position(|entry| is_dated(entry, std::cmp::Ordering::Greater));
        let Some(index) = (if lean == Lean::Earlier { earlier.or(later) } else { later.or(earlier) }) else {
            bail!(Failure::input(format!("the entries of {} have versions, not dates", self.reference)));
        };
        progress::note(format!(
            "{} has no entry on {day}; using its neighbour {}",
            self.reference,
            self.name_of(&self.entries[index])
        ));
        Ok(vec![index])
    }
}

/// The feed as written, and the folder that its local listings are relative to.
fn read(workspace: &Workspace, reference: &str) -> Result<(feed::Feed, PathBuf)> {
    let path = Path::new(reference);
    if workspace.names(feed::FOLDER).iter().any(|name| name == reference) || !(path.exists() || reference.contains('/'))
    {
        return Ok((
            feed::Feed::load(workspace, &reference.into())?,
            workspace.root.clone().unwrap_or_default().join(feed::FOLDER),
        ));
    }
    if path.is_file() {
        return Ok((workspace::parse_file(path)?, path.parent().unwrap_or(path).to_owned()));
    }
    let known = feed::Feed::load(workspace, &FAMILY_SOURCE.into())?;
    let listing = vec![Listing { name: "folder".into(), folder: Some(reference.into()), ..Listing::default() }];
    Ok((feed::Feed { listing, pattern: None, ..known }, PathBuf::new()))
}

/// A listing as it was a short while ago or, if it cannot be had now, as it last was.
fn remembered_or_listed(
    workspace: &Workspace,
    fetcher: &Fetcher,
    listing: &Listing,
    base: &Path,
) -> Result<Vec<Listed>> {
    if listing.folder.is_some() {
        return listing::list(workspace, fetcher, listing, base);
    }
    let Listing { s3, index, github, conda, .. } = listing;
    let urls = [s3.as_ref().map(|bucket| &bucket.url), index.as_ref(), github.as_ref().map(|releases| &releases.url)];
    let places = (
        urls.map(|url| url.map(|url| fetcher.mirrors.rewritten(url))),
        conda.as_ref().map(|_| fetcher.mirrors.conda_channels()),
    );
    let choices = (
        s3.as_ref().map(|bucket| &bucket.prefix),
        github.as_ref().map(|releases| &releases.assets),
        conda
            .as_ref()
            .map(|series| (&series.package, &series.specs, series.versions.as_ref().map(ToString::to_string))),
    );
    let file = fetcher.store.cache.internal(format!("feeds/listings/{}.json", Digest::of_json(&(places, choices))));
    let age =
        std::fs::metadata(&file).and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_some_and(|age| age < FRESH_FOR || fetcher.offline) {
        return Ok(read_json(&file)?.unwrap_or_default());
    }
    match (listing::list(workspace, fetcher, listing, base), read_json(&file)?) {
        (Ok(listed), _) => write_json(&file, &listed).map(|()| listed),
        (Err(error), Some(earlier)) => {
            progress::warn(format!("using an earlier copy of the listing `{}`: {error:#}", listing.name));
            Ok(earlier)
        }
        (Err(error), None) => Err(error),
    }
}
