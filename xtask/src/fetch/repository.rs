//! Git sources. Commits arrive shallow and without their files; then only the wanted files are fetched, and read
//! straight from git's objects, where no line-ending or filter setting can touch them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::Fetcher;
use super::mirrors::redacted;
use crate::digest::Digest;
use crate::error::Failure;
use crate::process::Command;
use crate::resolve::sources::{Commit, commit_hash};
use crate::store::tree::{Node, Tree};
use crate::{git, patterns};

const SUBMODULE_MODE: &str = "160000";
const LINK_MODE: &str = "120000";
const EXECUTABLE_MODE: &str = "100755";

/// Our bare copy of a remote repository, locked for as long as this value lives.
pub struct Repository<'a> {
    fetcher: &'a Fetcher,
    url: String,
    folder: PathBuf,
    _lock: File,
}

struct Listed {
    mode: String,
    object: String,
    path: String,
}

impl<'a> Repository<'a> {
    /// The copy that holds single commits and their files.
    pub fn snapshots(fetcher: &'a Fetcher, url: &str) -> Result<Self> {
        Self::open(fetcher, url, "snapshots")
    }

    /// The copy that holds whole histories, but no files. Git cannot keep both kinds in one repository.
    pub fn history(fetcher: &'a Fetcher, url: &str) -> Result<Self> {
        Self::open(fetcher, url, "history")
    }

    fn open(fetcher: &'a Fetcher, url: &str, kind: &str) -> Result<Self> {
        let (cache, name) = (&fetcher.store.cache, format!("{}-{kind}", Digest::of(url).short()));
        let lock = cache.lock(&name, &format!("fetching from {}", redacted(url)))?;
        let folder = crate::store::cache::created(cache.internal("git"))?.join(name);
        if !folder.exists() {
            let scratch = cache.scratch_folder()?;
            git::with_users_settings(
                scratch.path(),
                ["init", "--quiet", "--bare", "--template=", "--object-format=sha1", "new"],
            )
            .read()?;
            fs_err::rename(scratch.path().join("new"), &folder)?;
        }
        // We hold the lock, so git's own are the litter of one that was killed.
        let entries =
            walkdir::WalkDir::new(&folder).into_iter().filter_entry(|entry| entry.file_name() != "objects").flatten();
        for entry in entries.filter(|entry| entry.path().extension().is_some_and(|ending| ending == "lock")) {
            crate::store::cache::remove(entry.path())?;
        }
        Ok(Self { fetcher, url: url.to_owned(), folder, _lock: lock })
    }

    /// Git with no way to the network, so that nothing is fetched one object at a time or against `--offline`.
    pub fn git(&self, arguments: &[&str]) -> Command {
        git::with_users_settings(&self.folder, ["--git-dir=."])
            .args(arguments)
            .env([("GIT_ALLOW_PROTOCOL", "none"), ("GIT_NO_LAZY_FETCH", "1")])
    }

    /// Fetches the refspecs or objects in `wanted`, from each mirror in turn.
    fn fetch(&self, options: &[&str], wanted: &[String]) -> Result<()> {
        let mut setbacks = Vec::new();
        for url in self.fetcher.mirrors.rewritten(&self.url) {
            let is_local = url.starts_with('/') || url.starts_with("file://");
            if self.fetcher.offline && !is_local {
                setbacks.push(format!("{}: not tried, because of `--offline`", redacted(&url)));
                continue;
            }
            let fetch = git::with_users_settings(&self.folder, ["--git-dir=.", "-c", "protocol.version=2", "-c"])
                .args([format!("remote.origin.url={url}")])
                .args(["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300", "-c", "protocol.ext.allow=never"])
                .args(["fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--stdin"])
                .args(options)
                // A checkout's own settings would refuse to send a history without its files.
                .args(is_local.then_some("--upload-pack=git -c uploadpack.allowFilter=true upload-pack"))
                .args(["origin"]);
            match fetch.input(wanted.join("\n") + "\n").may_prompt().read() {
                Ok(_) => return Ok(()),
                Err(error) => setbacks.push(redacted(&format!("{url}: {error}"))),
            }
        }
        bail!("{}", setbacks.join("\n"))
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        self.git(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")])
            .read_text()
            .ok()
    }

    /// Makes sure of the commit and, with `depth` above one, of its parents.
    fn fetch_commit(&self, hash: &str, depth: u32) -> Result<()> {
        let name = format!("refs/depth-{depth}/{hash}");
        if self.commit_of(&name).is_none() {
            self.fetch(&["--filter=blob:none", &format!("--depth={depth}")], &[format!("+{hash}:{name}")])?;
        }
        Ok(())
    }

    /// The commit that a branch, tag or other ref of the remote names now or, offline, named when it was last seen.
    pub fn follow(&self, reference: &str) -> Result<String> {
        if reference.starts_with(['-', '+', '^']) || reference.contains(|c: char| c.is_whitespace() || ":*".contains(c))
        {
            bail!(Failure::input(format!("`{reference}` is not a commit, branch, tag or ref")));
        }
        let name = format!("refs/named/{}", Digest::of(reference).short());
        let options: &[&str] =
            if self.keeps_history() { &["--filter=tree:0"] } else { &["--filter=blob:none", "--depth=1"] };
        match self.fetch(options, &[format!("+{reference}:{name}")]) {
            Ok(()) => self.commit_of(&name).with_context(|| format!("`{reference}` is not a commit")),
            Err(error) if error.to_string().contains("couldn't find remote ref") => {
                bail!(Failure::input(format!("{} has no branch, tag or ref `{reference}`", redacted(&self.url))))
            }
            Err(error) => self.commit_of(&name).filter(|_| self.fetcher.offline).ok_or(error),
        }
    }

    /// Where a branch stood at the end of a day, in UTC.
    pub fn as_of(&self, branch: &str, date: &str) -> Result<String> {
        let before = format!("--before={date}T23:59:59Z");
        let hash =
            self.git(&["rev-list", "--first-parent", "--max-count=1", &before, &self.follow(branch)?]).read_text()?;
        if hash.is_empty() {
            bail!(Failure::input(format!("`{branch}` of {} has no commit by {date}", redacted(&self.url))));
        }
        Ok(hash)
    }

    fn keeps_history(&self) -> bool {
        self.folder.to_string_lossy().ends_with("history")
    }

    /// The commit that an abbreviated hash stands for, among those of the remote's branches and tags.
    pub fn expand(&self, abbreviated: &str) -> Result<Option<String>> {
        if self.commit_of(abbreviated).is_none() {
            self.fetch(
                &["--filter=tree:0"],
                &["+refs/heads/*:refs/heads/*".into(), "+refs/tags/*:refs/tags/*".into()],
            )?;
        }
        Ok(self.commit_of(abbreviated))
    }

    pub fn fetch_history(&self, hash: &str) -> Result<()> {
        let name = format!("refs/whole/{hash}");
        if self.commit_of(&name).is_some() {
            return Ok(());
        }
        self.fetch(&["--filter=tree:0"], &[format!("+{hash}:{name}")]).map_err(|error| {
            match error.to_string().contains("not our ref") {
                true => Failure::input(format!("{} has no commit {hash}", redacted(&self.url))).into(),
                false => error,
            }
        })
    }

    pub fn is_ancestor(&self, ancestor: &str, descendant: &str) -> Result<bool> {
        self.fetch_history(descendant)?;
        Ok(self.git(&["merge-base", "--is-ancestor", ancestor, descendant]).output()?.status.success())
    }

    fn list(&self, hash: &str) -> Result<Vec<Listed>> {
        let listing = self.git(&["ls-tree", "-r", "-z", "--full-tree", hash]).read()?;
        let parse = |record: &str| {
            let (facts, path) = record.split_once('\t')?;
            let mut facts = facts.split(' ');
            let path = patterns::normalize(path)?;
            Some(Listed { mode: facts.next()?.to_owned(), object: facts.nth(1)?.to_owned(), path })
        };
        git::records(&listing)
            .map(|record| parse(&record).with_context(|| format!("commit {hash} has a bad entry: {record}")))
            .collect()
    }

    /// Fetches, in one request, those of `objects` that `hash` holds and we lack.
    fn fetch_files(&self, hash: &str, objects: &BTreeSet<&str>) -> Result<()> {
        let listing = self
            .git(&["rev-list", "--objects", "--missing=print", "--no-object-names", "--no-walk", hash])
            .read_text()?;
        let missing =
            listing.lines().filter_map(|line| line.strip_prefix('?')).filter(|object| objects.contains(object));
        let missing: Vec<String> = missing.map(str::to_owned).collect();
        if missing.is_empty() { Ok(()) } else { self.fetch(&["--filter=blob:none", "--refetch"], &missing) }
    }

    fn read_files(&self, files: &[&Listed]) -> Result<Tree> {
        let request: String = files.iter().map(|file| format!("{}\n", file.object)).collect();
        self.git(&["cat-file", "--batch", "--buffer"]).input(request).pipe(|output| {
            let read_one = |file: &&Listed| {
                let mut header = String::new();
                output.read_line(&mut header)?;
                let size: u64 = header
                    .trim()
                    .rsplit(' ')
                    .next()
                    .and_then(|size| size.parse().ok())
                    .with_context(|| format!("git lacks {}", file.path))?;
                let content = (&mut *output).take(size);
                let node = match file.mode.as_str() {
                    LINK_MODE => Node::Link(std::io::read_to_string(content)?),
                    mode => Node::File(self.fetcher.store.add_stream(content, size, mode == EXECUTABLE_MODE)?),
                };
                output.read_exact(&mut [0])?;
                Ok((file.path.clone(), node))
            };
            files.iter().map(read_one).collect()
        })
    }

    /// The URL of the submodule at `path`, as the commit's `.gitmodules` gives it.
    fn submodule_url(&self, hash: &str, path: &str) -> Result<String> {
        let settings = self.git(&["config", "-z", "--list", "--blob", &format!("{hash}:.gitmodules")]).read()?;
        let settings: Vec<_> = git::records(&settings).collect();
        let settings = || settings.iter().filter_map(|setting| setting.split_once('\n'));
        let section = settings().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| value == path));
        let url = settings()
            .find_map(|(key, value)| (key.strip_suffix(".url") == section && section.is_some()).then_some(value));
        let url = url.with_context(|| format!(".gitmodules has no URL for `{path}`"))?;
        if !url.starts_with("./") && !url.starts_with("../") {
            return Ok(url.to_owned());
        }
        let mut base = self.url.trim_end_matches('/').to_owned();
        for part in url.split('/').filter(|part| *part != ".") {
            match (part, base.rfind(['/', ':'])) {
                ("..", Some(end)) => base.truncate(if base[end..].starts_with(':') { end + 1 } else { end }),
                _ => base = format!("{base}{}{part}", if base.ends_with(':') { "" } else { "/" }),
            }
        }
        Ok(base)
    }

    /// What the commit changed, as a patch.
    pub fn patch(&self, hash: &str) -> Result<Vec<u8>> {
        self.fetch_commit(hash, 2)?;
        // The parent is read from the commit itself, since a later shallow fetch can cut git's own link to it.
        let commit = self.git(&["cat-file", "commit", hash]).read_text()?;
        let parent = commit
            .lines()
            .find_map(|line| line.strip_prefix("parent "))
            .with_context(|| format!("{hash} has no parent"))?;
        let changes = self.git(&["diff-tree", "-r", "--no-renames", parent, hash]).read_text()?;
        let objects = changes.lines().flat_map(|line| line.split(' ').skip(2).take(2)).collect();
        [parent, hash].iter().try_for_each(|side| self.fetch_files(side, &objects))?;

        self.git(&["diff-tree", "-p", "--binary", "--no-renames", parent, hash]).read()
    }
}

/// The commit of a hash, whole or abbreviated, a branch, a tag, a ref, or `pr/N` for a pull request.
pub fn find_revision(fetcher: &Fetcher, url: &str, revision: &str) -> Result<String> {
    if let Ok(hash) = commit_hash(&revision.into()) {
        return Ok(hash);
    }
    let pull_request = revision.strip_prefix("pr/").filter(|number| number.parse::<u32>().is_ok());
    let reference = pull_request.map_or(revision.to_owned(), |number| format!("refs/pull/{number}/head"));
    let followed = Repository::snapshots(fetcher, url)?.follow(&reference);
    if followed.is_err() && revision.len() >= 7 && revision.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        let expanded = Repository::history(fetcher, url)?.expand(revision)?;
        return expanded.ok_or_else(|| {
            Failure::input(format!("no branch or tag has a commit `{revision}`")).hint("give all 40 digits").into()
        });
    }
    followed
}

/// The wanted files of a commit and, if it asks for them, of its submodules.
pub fn unpack(
    fetcher: &Fetcher,
    commit: &Commit,
    wanted: &dyn Fn(&str) -> bool,
    skipped: &dyn Fn(&str) -> bool,
) -> Result<Tree> {
    let repository = Repository::snapshots(fetcher, &commit.url)?;
    repository.fetch_commit(&commit.hash, 1)?;
    let listing = repository.list(&commit.hash)?;
    let files: Vec<&Listed> =
        listing.iter().filter(|listed| listed.mode != SUBMODULE_MODE && wanted(&listed.path)).collect();
    let needed = files.iter().copied().chain(listing.iter().filter(|listed| listed.path == ".gitmodules"));
    repository.fetch_files(&commit.hash, &needed.map(|file| file.object.as_str()).collect())?;
    let mut tree = repository.read_files(&files)?;
    let links =
        listing.iter().filter(|listed| commit.submodules && listed.mode == SUBMODULE_MODE && !skipped(&listed.path));
    let submodules = links
        .map(|link| Ok((link, repository.submodule_url(&commit.hash, &link.path)?)))
        .collect::<Result<Vec<_>>>()?;
    drop(repository);
    for (link, url) in submodules {
        let submodule = Commit { url, hash: link.object.clone(), submodules: true };
        let outer = |path: &str| patterns::join(&link.path, path);
        let files = unpack(fetcher, &submodule, &|path| wanted(&outer(path)), &|path| skipped(&outer(path)));
        tree.graft(&link.path, files.with_context(|| format!("submodule {}", link.path))?);
    }
    Ok(tree)
}
