//! A build's dealings with other machines: pulling from the shared cache, pushing to it, and handing components to jobs.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Builder, Done, Finished};
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::PARALLEL_DOWNLOADS;
use crate::launch::Launcher;
use crate::load::recipe::Kind;
use crate::parallel;
use crate::progress::{self, Task};
use crate::remote::{Offer, Remote};
use crate::resolve::brief::Brief;
use crate::resolve::component::Component;
use crate::store::Record;

#[derive(Clone, Copy, Default)]
pub struct Sharing<'a> {
    pub remote: Option<&'a Remote>,
    /// Whether each component is pushed as soon as it is built.
    pub pushes: bool,
    pub launcher: Option<&'a Launcher>,
}

impl Sharing<'_> {
    fn is_only_reading(&self) -> bool {
        !self.pushes && self.launcher.is_none()
    }
}

/// Asks a job to build one component, and to push it.
#[derive(Serialize, Deserialize)]
pub struct BuildOrder {
    pub brief: Brief,
    pub label: String,
    pub component: String,
    pub key: Digest,
}

#[derive(Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "kebab-case")]
pub enum Push {
    Pushed,
    AlreadyThere,
    Withheld(String),
}

/// Why a finished component must stay on this machine.
pub fn flaw(component: &Component, done: &Done) -> Option<String> {
    let own = done.get(&component.name).and_then(|finished| finished.provenance.flaw());
    own.map(|flaw| format!("it was built {flaw}")).or_else(|| {
        component.all_depends.iter().find_map(|name| {
            Some(format!("it depends on {name}, which was built {}", done.get(name)?.provenance.flaw()?))
        })
    })
}

impl Builder<'_> {
    /// Pulls each wanted component that the remote has, all at once, and gives their keys.
    pub(super) fn pull(&self, wanted: &impl Fn(&Component) -> bool, done: &Done) -> Result<BTreeSet<Digest>> {
        let offers = self.offers(wanted, done)?;
        let remote = self.sharing.remote.filter(|_| !offers.is_empty());
        Ok(remote.map(|remote| remote.pull(self.store(), &offers)).unwrap_or_default())
    }

    /// What the remote has of the wanted components. A record holds its output's digest, so the keys above it follow before
    /// any file has moved.
    pub fn offers(&self, wanted: &impl Fn(&Component) -> bool, done: &Done) -> Result<Vec<Offer>> {
        let Some(remote) = self.sharing.remote else { return Ok(Vec::new()) };
        let mut digests: BTreeMap<String, Digest> =
            done.iter().map(|(name, finished)| (name.clone(), finished.digest)).collect();
        let mut waiting = Vec::from_iter(
            self.resolved
                .components
                .iter()
                .filter(|component| wanted(component) && !done.contains_key(&component.name)),
        );
        let mut offers = Vec::new();
        loop {
            let is_ready =
                |component: &mut &Component| component.all_depends.iter().all(|name| digests.contains_key(name));
            let ready = Vec::from_iter(waiting.extract_if(.., is_ready));
            if ready.is_empty() {
                return Ok(offers);
            }
            let mut asked = Vec::new();
            for component in ready {
                let outputs = component.all_depends.iter().map(|name| (name.clone(), digests[name])).collect();
                let manifest = self.manifest(component, &outputs)?;
                match self.stored(component, &manifest)? {
                    Some(record) => drop(digests.insert(component.name.clone(), record.digest)),
                    None => asked.push((&component.name, manifest.key())),
                }
            }
            if !asked.is_empty() && self.sharing.is_only_reading() {
                remote.expect_to_exist();
            }
            let answers =
                parallel::map(&asked, PARALLEL_DOWNLOADS, |(name, key)| Some((*name, remote.offer(name, *key)?)));
            for (name, offer) in answers.into_iter().flatten() {
                digests.insert(name.clone(), offer.record.digest);
                offers.push(offer);
            }
        }
    }

    pub(super) fn pull_one(&self, component: &Component, key: Digest) -> Result<Option<Record>> {
        let Some((remote, offer)) =
            self.sharing.remote.and_then(|remote| Some((remote, remote.offer(&component.name, key)?)))
        else {
            return Ok(None);
        };
        remote.pull(self.store(), &[offer]);
        self.store().record(key)
    }

    /// Pushes each finished component that was a clean build.
    pub fn push<'d>(&self, remote: &Remote, done: &'d Done) -> Result<Vec<(&'d Finished, Push)>> {
        let finished =
            self.resolved.components.iter().filter_map(|component| Some((component, done.get(&component.name)?)));
        let push = |(component, finished): (&Component, &'d Finished)| {
            let outcome = match flaw(component, done) {
                Some(reason) => Push::Withheld(reason),
                None if self.push_key(remote, finished.key)? => Push::Pushed,
                None => Push::AlreadyThere,
            };
            Ok((finished, outcome))
        };
        finished.map(push).collect()
    }

    pub(super) fn push_key(&self, remote: &Remote, key: Digest) -> Result<bool> {
        let Some(record) = self.store().record(key)? else { bail!("the record of {key} has left the store") };
        remote.push(self.store(), &record, self.budget.jobs)
    }

    /// Whether a job would build it. What needs this machine's folders, or leaves a tree for the user, is built here.
    pub(super) fn is_for_a_job(&self, component: &Component) -> bool {
        let stays = |component: &Component| {
            self.keep_trees || component.debug || component.inputs.iter().any(|input| input.source.is_local())
        };
        let involved = |other: &&Component| other.name == component.name || component.all_depends.contains(&other.name);
        self.sharing.launcher.is_some()
            && component.kind != Kind::Copy
            && !self.resolved.components.iter().filter(involved).any(stays)
    }

    /// Has a job build the component from the dependencies in `done`, and pulls the result. Gives `None` if the remote has
    /// another output for one of those, so that a job would not build the same thing.
    pub(super) fn launch(&self, component: &Component, key: Digest, done: &Done) -> Result<Option<Record>> {
        let Sharing { remote: Some(remote), launcher: Some(launcher), .. } = self.sharing else {
            bail!("a launcher needs a remote")
        };
        for name in &component.all_depends {
            let Finished { key, digest, .. } = done[name];
            if !self.push_key(remote, key)?
                && remote.offer(name, key).is_some_and(|offer| offer.record.digest != digest)
            {
                progress::warn(format!(
                    "the remote's {name} differs from ours, so {} is built here; see `gfxforge verify`",
                    component.name
                ));
                return Ok(None);
            }
        }
        let (name, task) = (&component.name, Task::start(&component.name, "building in a job"));
        let order =
            BuildOrder { brief: Brief::of(self.resolved), label: self.label.to_owned(), component: name.clone(), key };
        launcher.run::<()>("build", &order, name, &self.store().cache.log(self.label, &format!("{name}.job")))?;
        drop(task);
        remote.trust_again(key);
        let lost =
            || Failure::surroundings(format!("a job built {name}, but it cannot be pulled from {}", remote.name));
        Ok(Some(self.pull_one(component, key)?.ok_or_else(lost)?))
    }
}
