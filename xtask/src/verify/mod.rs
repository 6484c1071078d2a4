//! Builds components again in other surroundings, and compares the bytes. The rebuild is another process, so that whatever
//! gfxforge itself takes from its environment is varied too.

pub mod compare;
pub mod expected;

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::build::{Builder, Done, Rebuild, outputs_for};
use crate::digest::Digest;
use crate::error::Failure;
use crate::launch::Launcher;
use crate::resolve::brief::Brief;
use crate::resolve::component::Component;
use crate::session::Session;
use crate::store::cache;
use crate::{parallel, progress};

/// The parts of a cache that a rebuild shares: pinned inputs, and files by their hashes. No record and no build tree.
const SHARED: [&str; 6] = ["files", "trees", "hosts", "git", "commits", "feeds"];
const OTHER_SURROUNDINGS: [(&str, &str); 6] = [
    ("TZ", "XYZ-13:45"),
    ("LANG", "tr_TR.UTF-8"),
    ("LC_ALL", "C.UTF-8"),
    ("USER", "another-user"),
    ("LOGNAME", "another-user"),
    // Two processes cannot share the progress bars.
    ("CI", "1"),
];

#[derive(Serialize, Deserialize)]
pub struct RebuildOrder {
    pub brief: Brief,
    pub mode: Rebuild,
    /// For each component, the outputs of its dependencies. They are the first build's, so a difference does not spread.
    pub outputs: BTreeMap<String, BTreeMap<String, Digest>>,
}

#[derive(Serialize, Deserialize)]
pub struct Rebuilt {
    pub digest: Digest,
    pub sandboxed: bool,
}

pub fn rebuild(
    session: &Session,
    builder: &Builder,
    components: &[&Component],
    done: &Done,
    mode: Rebuild,
) -> Result<BTreeMap<String, Rebuilt>> {
    let (first, scratch) = (&session.store().cache, session.store().cache.scratch_folder()?);
    let second = cache::Cache::at(&cache::created(scratch.path().join("another caché"))?)?;
    let mut links = Vec::from_iter(SHARED.map(|name| (first.internal(name), second.internal(name))));
    links.push((first.downloads(), second.downloads()));
    links.extend((mode != Rebuild::Cold).then(|| (first.compiler_cache(), second.compiler_cache())));
    for (shared, link) in links {
        let shared = cache::created(shared)?;
        cache::with_parent(&link, || fs_err::os::unix::fs::symlink(&shared, &link))?;
    }
    // One more job might not fit the memory of a large machine, and one fewer would halve a small one.
    let jobs = if builder.budget.jobs > 2 { builder.budget.jobs - 1 } else { builder.budget.jobs + 1 };
    let options = [session.general_options(), vec![OsString::from(format!("--jobs={jobs}"))]].concat();
    let with_umask = ["/bin/sh", "-c", r#"umask 077 && exec "$@""#, "sh"].map(String::from);
    let mut launcher = Launcher::new(with_umask.into(), options, &second.root, 1)?;
    launcher.command = launcher.command.env(OTHER_SURROUNDINGS);
    let outputs =
        components.iter().filter_map(|component| Some((component.name.clone(), outputs_for(component, done)?)));
    let order = RebuildOrder { brief: Brief::of(builder.resolved), mode, outputs: outputs.collect() };
    progress::finish();
    let answer = launcher.try_once("rebuild", &order, None)?;
    second.tree_folders().iter().try_for_each(|trees| cache::remove(trees))?;
    match answer.map_err(|ending| Failure::surroundings(format!("the rebuild gave no answer: {ending}")))? {
        Ok(rebuilt) => Ok(rebuilt),
        Err(failure) => {
            let mut kept = Failure::new(failure.status, format!("the rebuild failed: {failure}"));
            if let Some(log) = &failure.log {
                let copy = first.log(builder.label, "rebuild");
                cache::with_parent(&copy, || fs_err::copy(log, &copy))?;
                kept = kept.hint(format!("the log is {}", copy.display()));
            }
            Err(kept.into())
        }
    }
}

/// The other process's side.
pub fn serve(builder: &Builder, order: &RebuildOrder) -> Result<BTreeMap<String, Rebuilt>> {
    let components = Vec::from_iter(
        builder.resolved.components.iter().filter(|component| order.outputs.contains_key(&component.name)),
    );
    builder.prepare(&components)?;
    let rebuild = |component: &&Component| {
        let outputs = &order.outputs[&component.name];
        let Some(record) = builder.make(component, builder.manifest(component, outputs)?, outputs, || false)? else {
            unreachable!("nothing calls it off")
        };
        Ok((component.name.clone(), Rebuilt { digest: record.digest, sandboxed: record.provenance.sandboxed }))
    };
    parallel::map(&components, builder.most_at_once(), rebuild).into_iter().collect()
}
