//! Brings the components of a resolved toolchain into the store. Planning goes component by component, since a key holds
//! the outputs of the dependencies; whatever can fail without compiling is tried before the first compile.

mod audit;
mod compile_commands;
pub mod component;
mod copy;
mod diff;
pub mod jobs;
pub mod log;
pub mod output;
pub mod patch;
pub mod sandbox;
mod schedule;
pub mod sharing;
pub mod targets;
pub mod timings;
pub mod worktree;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::jobs::{Budget, JobServer};
use self::patch::Probes;
use self::sandbox::{Identity, Sandbox};
use self::sharing::Sharing;
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::Fetcher;
use crate::load::recipe::Kind;
use crate::plan::Manifest;
use crate::progress;
use crate::resolve::Resolved;
use crate::resolve::component::Component;
use crate::store::{PatchRecord, Provenance, Record, Store};

pub struct Builder<'a> {
    pub fetcher: &'a Fetcher,
    pub resolved: &'a Resolved,
    /// Names the folders of this toolchain's logs and build trees.
    pub label: &'a str,
    pub budget: Budget,
    pub use_sandbox: bool,
    pub keep_trees: bool,
    /// Whether no tree is reused, not even that of a source which is being worked on.
    pub starts_clean: bool,
    pub rebuild: Option<Rebuild>,
    pub sharing: Sharing<'a>,
    pub workshop: OnceLock<Workshop>,
}

/// How `verify` builds a second time.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Rebuild {
    /// With no compiler cache
    Cold,
    /// With the compiler cache
    Ccache,
    /// In a tree that has built an edit to some sources first
    Incremental,
}

/// What compiling needs, and a run with nothing to compile does without.
pub struct Workshop {
    pub sandbox: Sandbox,
    pub jobs: JobServer,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Built,
    Cached,
    Pulled,
    Prebuilt,
}

#[derive(Clone, Serialize)]
pub struct Finished {
    pub name: String,
    pub key: Digest,
    pub digest: Digest,
    pub outcome: Outcome,
    /// Whether this run put it into the store.
    #[serde(skip)]
    pub is_new: bool,
    pub size: u64,
    pub patches: Vec<PatchRecord>,
    pub provenance: Provenance,
}

pub type Done = BTreeMap<String, Finished>;

/// What the store holds before anything is built.
#[derive(Default)]
pub struct Survey {
    pub done: Done,
    /// Of every component whose dependencies are done, be it done itself or not.
    pub manifests: BTreeMap<String, Manifest>,
}

impl Finished {
    fn new(component: &Component, record: Record, outcome: Outcome) -> Self {
        let Record { digest, size, patches, provenance, manifest, .. } = record;
        let is_new = outcome != Outcome::Cached;
        let outcome = if component.prebuilt { Outcome::Prebuilt } else { outcome };
        Self { name: component.name.clone(), key: manifest.key(), digest, outcome, is_new, size, patches, provenance }
    }
}

/// The output of each dependency, or `None` while one is not done.
pub fn outputs_for(component: &Component, done: &Done) -> Option<BTreeMap<String, Digest>> {
    component.all_depends.iter().map(|name| Some((name.clone(), done.get(name)?.digest))).collect()
}

impl Builder<'_> {
    pub fn store(&self) -> &Store {
        &self.fetcher.store
    }

    /// A source that is being worked on enters by its content, so that an edit or a commit which the recipe does not see
    /// rebuilds nothing. Only for those is anything read or fetched.
    pub fn manifest(&self, component: &Component, outputs: &BTreeMap<String, Digest>) -> Result<Manifest> {
        let mut needs = patch::needs(component)?;
        needs.retain(|need| need.source.is_being_worked_on());
        self.fetcher.prepare(&needs)?;
        let mut contents = BTreeMap::new();
        for need in &needs {
            let content = Digest::of_json(&(
                self.fetcher.tree(need)?.digest(),
                patch::history_answers(self.fetcher, component, need.source)?,
            ));
            contents
                .entry(need.source.name.clone())
                .and_modify(|all| *all = Digest::of_json(&(*all, content)))
                .or_insert(content);
        }
        Ok(Manifest::new(component, &self.resolved.host, &contents, outputs))
    }

    /// A key of all the inputs, in which each dependency stands for its own inputs, so that it needs no build.
    pub fn input_key(&self) -> Result<Digest> {
        let mut keys: BTreeMap<String, Digest> = BTreeMap::new();
        for component in &self.resolved.components {
            let dependencies = component.all_depends.iter().map(|name| (name.clone(), keys[name])).collect();
            keys.insert(component.name.clone(), self.manifest(component, &dependencies)?.key());
        }
        Ok(Digest::of_json(&keys))
    }

    /// What was built in a reused tree is kept apart, and serves only runs that would reuse a tree themselves.
    fn stored(&self, component: &Component, manifest: &Manifest) -> Result<Option<Record>> {
        match self.store().record(manifest.key())? {
            None if self.reuses_tree(component) => self.store().record(manifest.of_reused_tree().key()),
            clean => Ok(clean),
        }
    }

    pub fn survey(&self) -> Result<Survey> {
        let mut survey = Survey::default();
        for component in &self.resolved.components {
            let Some(outputs) = outputs_for(component, &survey.done) else { continue };
            let manifest = self.manifest(component, &outputs)?;
            if let Some(record) = self.stored(component, &manifest)? {
                survey.done.insert(component.name.clone(), Finished::new(component, record, Outcome::Cached));
            }
            survey.manifests.insert(component.name.clone(), manifest);
        }
        Ok(survey)
    }

    /// What the store holds, once all of the wanted that the remote has is pulled.
    pub fn gather(&self, wanted: &impl Fn(&Component) -> bool) -> Result<Done> {
        let done = self.survey()?.done;
        let pulled = self.pull(wanted, &done)?;
        if pulled.is_empty() {
            return Ok(done);
        }
        let mut done = self.survey()?.done;
        for finished in done.values_mut().filter(|finished| pulled.contains(&finished.key)) {
            finished.is_new = true;
            finished.outcome = if finished.outcome == Outcome::Cached { Outcome::Pulled } else { finished.outcome };
        }
        Ok(done)
    }

    /// Builds the wanted components that are not in the store. If one fails, the error's report lists the finished ones.
    pub fn build(&self, wanted: impl Fn(&Component) -> bool) -> Result<Done> {
        let mut done = self.gather(&wanted)?;
        let pending: Vec<&Component> = self
            .resolved
            .components
            .iter()
            .filter(|component| wanted(component) && !done.contains_key(&component.name))
            .collect();
        let for_here = Vec::from_iter(pending.iter().copied().filter(|component| !self.is_for_a_job(component)));
        let result = self.prepare(&for_here).and_then(|()| self.schedule(pending, &mut done));
        self.store().remember_keys(
            &self.resolved.toolchain.name,
            done.values().map(|finished| (finished.name.clone(), finished.key)),
        )?;
        match result {
            Ok(()) => Ok(done),
            Err(error) => {
                Err(Failure::of(&error).with_report(serde_json::json!({"components": self.in_order(&done)})).into())
            }
        }
    }

    pub fn in_order<'d>(&self, done: &'d Done) -> Vec<&'d Finished> {
        self.resolved.components.iter().filter_map(|component| done.get(&component.name)).collect()
    }

    pub fn missing(&self, done: &Done) -> Vec<&str> {
        self.resolved
            .components
            .iter()
            .map(|component| component.name.as_str())
            .filter(|name| !done.contains_key(*name))
            .collect()
    }

    /// Fetches the sources, tries the patches and installs the tools.
    pub fn prepare(&self, components: &[&Component]) -> Result<()> {
        self.prepare_sources(components)?;
        if components.iter().any(|component| component.kind != Kind::Copy) {
            self.workshop()?;
        }
        Ok(())
    }

    pub fn prepare_sources(&self, components: &[&Component]) -> Result<()> {
        let needs = components.iter().map(|component| patch::needs(component)).collect::<Result<Vec<_>>>()?;
        self.fetcher.prepare(&needs.concat())?;
        crate::parallel::map(components, self.budget.jobs, |component| {
            patch::apply_all(self.fetcher, component, Probes::Unanswered).map(drop)
        })
        .into_iter()
        .collect()
    }

    pub fn workshop(&self) -> Result<&Workshop> {
        if let Some(workshop) = self.workshop.get() {
            return Ok(workshop);
        }
        let identity = if self.rebuild.is_some() { Identity::OTHER } else { Identity::USUAL };
        let sandbox = Sandbox::choose(
            &self.store().cache,
            self.fetcher.host_tools(&self.resolved.host)?,
            self.use_sandbox,
            identity,
        )?;
        if let Sandbox::RealFolder { base, reason } = &sandbox {
            progress::note(format!("no sandbox ({reason}); components build one at a time in {}", base.display()));
        }
        let jobs = JobServer::start(self.budget.jobs)?;
        Ok(self.workshop.get_or_init(|| Workshop { sandbox, jobs }))
    }

    /// Whether the component's tree is kept and reused, because it is being worked on.
    pub fn reuses_tree(&self, component: &Component) -> bool {
        let is_worked_on = self.keep_trees
            || component.debug
            || component.inputs.iter().any(|input| input.source.is_being_worked_on());
        is_worked_on && !self.starts_clean
    }

    /// The component's build tree, if one was kept: the latest, should there be one with a sandbox and one without.
    pub fn kept_tree(&self, component: &Component) -> Option<std::path::PathBuf> {
        let homes = self.store().cache.tree_folders().map(|trees| trees.join(self.label).join(&component.name));
        homes
            .into_iter()
            .filter_map(|home| Some((home.join("state").metadata().ok()?.modified().ok()?, home)))
            .max()
            .map(|(_, home)| home)
    }
}
