//! Brings the components of a resolved toolchain into the store. Planning goes component by component, since a key holds
//! the outputs of the dependencies; whatever can fail without compiling is tried before the first compile.

mod audit;
mod compile_commands;
pub mod component;
mod diff;
pub mod jobs;
pub mod log;
pub mod output;
pub mod patch;
pub mod sandbox;
pub mod sharing;
pub mod targets;
pub mod timings;
pub mod worktree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{OnceLock, mpsc};
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::component::Job;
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

    /// How many components may build on this machine at once.
    pub fn most_at_once(&self) -> usize {
        let has_one_folder =
            self.workshop.get().is_some_and(|workshop| matches!(workshop.sandbox, Sandbox::RealFolder { .. }));
        if has_one_folder { 1 } else { self.budget.jobs }
    }

    /// Starts each component when its dependencies are done. After a failure it starts no more, and lets the others finish.
    fn schedule(&self, mut waiting: Vec<&Component>, done: &mut Done) -> Result<()> {
        let dependants = |component: &Component| {
            self.resolved.components.iter().filter(|other| other.all_depends.contains(&component.name)).count()
        };
        waiting.sort_by_key(|component| std::cmp::Reverse(dependants(component)));
        let most_running = self.sharing.launcher.map_or(self.most_at_once(), |launcher| launcher.slots);
        let (sender, results) = mpsc::channel();
        let (failed, mut first_error) = (AtomicBool::new(false), None);
        let mut running = BTreeSet::new();
        std::thread::scope(|scope| {
            loop {
                while running.len() < most_running && first_error.is_none() {
                    let is_ready =
                        |component: &&Component| component.all_depends.iter().all(|name| done.contains_key(name));
                    let Some(index) = waiting.iter().position(is_ready) else { break };
                    let below: Done =
                        waiting[index].all_depends.iter().map(|name| (name.clone(), done[name].clone())).collect();
                    let (component, sender, failed) = (waiting.remove(index), sender.clone(), &failed);
                    running.insert(component.name.as_str());
                    scope.spawn(move || {
                        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                            self.obtain(component, &below, failed)
                        }));
                        sender
                            .send((component, result.unwrap_or_else(|_| Err(anyhow::anyhow!("gfxforge crashed")))))
                            .ok();
                    });
                }
                if running.is_empty() {
                    break;
                }
                let (component, result) = results.recv().expect("this thread holds a sender");
                running.remove(component.name.as_str());
                match result {
                    Ok(finished) => done.extend(finished.map(|finished| (component.name.clone(), finished))),
                    Err(error) => {
                        failed.store(true, Ordering::SeqCst);
                        if first_error.is_some() || !running.is_empty() {
                            progress::alert(Failure::of(&error).render(progress::use_colour()));
                        }
                        if !running.is_empty() {
                            progress::note(format!(
                                "letting {} finish; Ctrl-C loses no work",
                                progress::some_of(&Vec::from_iter(&running))
                            ));
                        }
                        first_error.get_or_insert(error);
                    }
                }
            }
        });
        first_error.map_or(Ok(()), Err)
    }

    /// `below` has the component's dependencies. Gives `None` if another component failed while this one waited for its turn.
    fn obtain(&self, component: &Component, below: &Done, failed: &AtomicBool) -> Result<Option<Finished>> {
        let outputs = below.iter().map(|(name, finished)| (name.clone(), finished.digest)).collect();
        let manifest = self.manifest(component, &outputs)?;
        let (key, may_share) = (manifest.key(), sharing::flaw(component, below).is_none());
        let at_hand = || {
            let stored = self.stored(component, &manifest)?.map(|record| (record, Outcome::Cached));
            let found = if stored.is_some() {
                stored
            } else {
                self.pull_one(component, key)?.map(|record| (record, Outcome::Pulled))
            };
            Ok::<_, anyhow::Error>(found.map(|(record, outcome)| Finished::new(component, record, outcome)))
        };
        // This comes before the key's lock, which the job takes itself if it has our cache.
        if self.is_for_a_job(component) {
            if let Some(finished) = at_hand()? {
                return Ok(Some(finished));
            }
            if may_share && let Some(record) = self.launch(component, key, below)? {
                return Ok(Some(Finished::new(component, record, Outcome::Built)));
            }
            self.prepare(&[component])?;
        }
        let _lock = self.store().cache.lock(&key.to_string(), &format!("building {}", component.name))?;
        if let Some(finished) = at_hand()? {
            return Ok(Some(finished));
        }
        let Some(record) = self.make(component, &outputs, || failed.load(Ordering::SeqCst))? else { return Ok(None) };
        if let Some(remote) = self.sharing.remote.filter(|remote| self.sharing.pushes && remote.trouble().is_none())
            && may_share
            && record.provenance.flaw().is_none()
        {
            // At once, so that a later failure costs others nothing. Whoever asked tries again at the end, and reports.
            remote.push(self.store(), &record, self.budget.jobs).ok();
        }
        Ok(Some(Finished::new(component, record, Outcome::Built)))
    }

    /// Builds a component here and stores it, unless `is_called_off` when its turn comes.
    pub fn make(
        &self,
        component: &Component,
        outputs: &BTreeMap<String, Digest>,
        is_called_off: impl Fn() -> bool,
    ) -> Result<Option<Record>> {
        let (store, manifest) = (self.store(), self.manifest(component, outputs)?);
        let workshop = (component.kind != Kind::Copy).then(|| self.workshop()).transpose()?;
        let _token = workshop.map(|workshop| workshop.jobs.acquire()).transpose()?;
        if is_called_off() {
            return Ok(None);
        }
        let started = Instant::now();
        let mut job = workshop.map(|workshop| Job::start(self, workshop, component, outputs)).transpose()?;
        let built = match &mut job {
            Some(job) => job.build()?,
            None => component::copy(self, component, outputs)?,
        };
        let seconds = started.elapsed().as_secs_f64();
        let manifest = if built.provenance.incremental { manifest.of_reused_tree() } else { manifest };
        let record = Record {
            component: component.name.clone(),
            digest: store.add_tree(&built.output)?,
            size: built.output.size(),
            patches: built.patches,
            provenance: Provenance {
                seconds,
                local: component.inputs.iter().any(|input| input.source.is_local()),
                ..built.provenance
            },
            manifest,
        };
        store.add_record(&record)?;
        job.map(Job::finish).transpose()?;
        progress::note(format!("{}: done in {}", component.name, progress::duration(seconds)));
        Ok(Some(record))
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
