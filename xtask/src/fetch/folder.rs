//! Reads a local folder, with its uncommitted edits, and never writes to it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use rayon::prelude::*;

use crate::digest::Digest;
use crate::error::Failure;
use crate::store::cache::{read_json, write_json};
use crate::store::checkout::{ROOT_STATE, Stamp};
use crate::store::tree::{Node, Tree};
use crate::store::{self, Store};
use crate::{git, patterns};

/// A file changed this recently could change again within the same tick of a coarse clock.
const TOO_FRESH_TO_TRUST: Duration = Duration::from_secs(2);

/// `selection` identifies what `wanted` picks, so that each selection remembers its own files.
pub fn read(store: &Store, folder: &Path, selection: Digest, wanted: &(dyn Fn(&str) -> bool + Sync)) -> Result<Tree> {
    if !folder.is_dir() {
        bail!(Failure::input(format!("the source folder `{}` does not exist", folder.display())));
    }
    let memory = store.cache.internal(format!("folders/{selection}.json"));
    let known: BTreeMap<String, (Node, Stamp)> = read_json(&memory)?.unwrap_or_default();
    let trusted_before = (SystemTime::now() - TOO_FRESH_TO_TRUST).duration_since(UNIX_EPOCH)?.as_nanos() as i64;
    let own_cache = store.cache.root.strip_prefix(folder).ok().and_then(Path::to_str);
    let listed = list(folder)?;
    let roots = listed.iter().filter_map(|name| Some(name.split_once(ROOT_STATE)?.0.strip_suffix('/')?.to_owned()));
    let ours = std::collections::BTreeSet::from_iter(roots.chain(own_cache.map(str::to_owned)));
    let is_ours = |name: &str| ours.iter().any(|folder| patterns::below(name, folder).is_some());
    let read_one = |name: String| {
        let path = folder.join(&name);
        // Git also lists files that have been deleted.
        let metadata =
            std::fs::symlink_metadata(&path).ok().filter(|metadata| metadata.is_file() || metadata.is_symlink())?;
        // Unlike the modification time, no program can set this one back.
        let changed = metadata.ctime() * 1_000_000_000 + metadata.ctime_nsec();
        let stamp = Stamp::new(&metadata, if changed < trusted_before { changed } else { 0 });
        let remembered = known.get(&name).filter(|(_, old)| *old == stamp && changed < trusted_before);
        let node = remembered.map_or_else(|| store.add_copy(&path), |(node, _)| Ok(node.clone()));
        Some(node.map(|node| (name, (node, stamp))))
    };
    let names = listed.into_par_iter().filter(|name| wanted(name) && !is_ours(name));
    let found: BTreeMap<String, (Node, Stamp)> = names.filter_map(read_one).collect::<Result<_>>()?;
    if found != known {
        write_json(&memory, &found)?;
    }
    Ok(found.into_iter().map(|(name, (node, _))| (name, node)).collect())
}

/// What git would see in the folder or, where git has no opinion, everything.
fn list(folder: &Path) -> Result<Vec<String>> {
    let is_top = folder.join(".git").exists();
    let not_ignored = || {
        git::with_users_settings(folder, ["check-ignore", "--quiet", "."])
            .output()
            .is_ok_and(|output| output.status.code() == Some(1))
    };
    let is_tracked = is_top || (folder.ancestors().any(|outer| outer.join(".git").exists()) && not_ignored());
    if !is_tracked {
        return store::list_files(folder);
    }
    let listing =
        git::with_users_settings(folder, ["ls-files", "-z", "--stage", "--others", "--exclude-standard"]).read()?;
    let mut names = Vec::new();
    for record in git::records(&listing) {
        let staged =
            record.split_once('\t').filter(|(facts, _)| facts.split(' ').count() == 3 && facts.starts_with('1'));
        let name = staged.map_or(&*record, |(_, name)| name);
        // Submodules and other nested repositories are listed as one entry.
        if name.ends_with('/') || staged.is_some_and(|(facts, _)| facts.starts_with("160000")) {
            let name = name.trim_end_matches('/');
            let nested = if folder.join(name).join(".git").exists() {
                list(&folder.join(name))?
            } else {
                store::list_files(&folder.join(name))?
            };
            names.extend(nested.iter().map(|inner| patterns::join(name, inner)));
        } else {
            names.push(name.to_owned());
        }
    }
    Ok(names)
}

/// Whether the checkout's history has the commit. A folder that is not a checkout has no history to ask.
pub fn has_commit(folder: &Path, commit: &str) -> Result<Option<bool>> {
    let git = |arguments: &[&str]| {
        git::with_users_settings(folder, arguments).env([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", "none")])
    };
    // A repository around the folder that does not track it is some other project's.
    if git(&["ls-files", "--error-unmatch", "."]).read().is_err() {
        return Ok(None);
    }
    if git(&["merge-base", "--is-ancestor", commit, "HEAD"]).output()?.status.success() {
        return Ok(Some(true));
    }
    let is_whole = git(&["rev-parse", "--is-shallow-repository"]).read_text().is_ok_and(|answer| answer == "false");
    Ok(is_whole.then_some(false))
}
