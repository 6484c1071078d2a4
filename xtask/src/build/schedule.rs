//! Starts each component when its turn comes, and gets it from the store, the remote, a job or a build here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::Result;

use super::component::Job;
use super::sandbox::Sandbox;
use super::{Builder, Done, Finished, Outcome, copy, output, sharing};
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::recipe::Kind;
use crate::plan::Manifest;
use crate::progress;
use crate::resolve::component::Component;
use crate::store::{Provenance, Record};

impl Builder<'_> {
    /// How many components may build on this machine at once.
    pub fn most_at_once(&self) -> usize {
        let has_one_folder =
            self.workshop.get().is_some_and(|workshop| matches!(workshop.sandbox, Sandbox::RealFolder { .. }));
        if has_one_folder { 1 } else { self.budget.jobs }
    }

    /// Starts each component when its dependencies are done. After a failure it starts no more, and lets the others finish.
    pub(super) fn schedule(&self, mut waiting: Vec<&Component>, done: &mut Done) -> Result<()> {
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
            anyhow::Ok(found.map(|(record, outcome)| Finished::new(component, record, outcome)))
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
        let Some(record) = self.make(component, manifest, &outputs, || failed.load(Ordering::SeqCst))? else {
            return Ok(None);
        };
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
        manifest: Manifest,
        outputs: &BTreeMap<String, Digest>,
        is_called_off: impl Fn() -> bool,
    ) -> Result<Option<Record>> {
        let store = self.store();
        let workshop = (component.kind != Kind::Copy).then(|| self.workshop()).transpose()?;
        let _token = workshop.map(|workshop| workshop.jobs.acquire()).transpose()?;
        if is_called_off() {
            return Ok(None);
        }
        let started = Instant::now();
        let mut job = workshop.map(|workshop| Job::start(self, workshop, component, outputs)).transpose()?;
        let built = match &mut job {
            Some(job) => job.build()?,
            None => copy::copy(self, component, outputs)?,
        };
        if built.output.0.keys().all(|path| output::is_license(path)) {
            progress::warn(format!(
                "`{}` has no output: it installs nothing, or `[output]` keeps nothing",
                component.name
            ));
        }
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
}
