//! Makes one candidate and puts it to the test, on whichever machine this is.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Candidate;
use super::trial::{Test, Trial};
use super::verdict::{Observation, Seen};
use crate::assemble;
use crate::build::targets;
use crate::digest::Digest;
use crate::error::{Failure, Status};
use crate::options::Choice;
use crate::resolve::usage::Usage;
use crate::session::Chosen;
use crate::store::cache;

pub enum Subject {
    Install(PathBuf),
    Built(Box<Chosen>),
}

pub struct Setting {
    /// Candidates take turns in it, so that a step writes only the files that differ.
    pub root: PathBuf,
    pub log: PathBuf,
    pub time_limit: Duration,
    /// Whether clean builds go to the remote, for the other jobs.
    pub pushes: bool,
}

impl Trial<'_> {
    /// The candidate resolved, and the digest of its inputs. `only` narrows it to some components.
    pub fn subject(&self, candidate: Candidate, only: &[String]) -> Result<(Subject, Digest)> {
        let (session, choice) = (self.session, &self.choice);
        let chosen = match candidate {
            Candidate::Entry(handle) => match handle.entry.install() {
                Some(prefix) => return Ok((Subject::Install(prefix.clone()), Digest::of_json(prefix))),
                None => session.resolve(
                    handle.toolchain(true)?,
                    &Choice { arch: choice.arch.clone(), ..Choice::default() },
                    &[],
                )?,
            },
            Candidate::Built(state) => state.resolve(session, choice, only)?,
        };
        let inputs = session.builder(&chosen).input_key()?;
        Ok((Subject::Built(Box::new(chosen)), inputs))
    }

    /// `known` is asked about the digest of the output, and may spare the test.
    pub fn try_out(
        &self,
        subject: &Subject,
        setting: &Setting,
        known: impl FnOnce(Digest) -> Option<Observation>,
    ) -> Result<Observation> {
        let session = self.session;
        let chosen = match subject {
            Subject::Install(prefix) => {
                let usage = Usage::of_foreign_root(&session.workspace, &session.targets(&self.choice)?)?;
                return self.observe(prefix, &usage, setting.log.clone(), setting.time_limit);
            }
            Subject::Built(chosen) => chosen,
        };
        let mut builder = session.builder(chosen);
        // A nightly is on a server already.
        builder.sharing.pushes = setting.pushes && !chosen.resolved.toolchain.is_feed_entry;
        let done = match &self.test {
            Test::BuildFails(wanted) if !wanted.is_empty() => targets::build(&builder, wanted)?.0,
            _ => builder.build(|_| true)?,
        };
        if matches!(self.test, Test::BuildFails(_)) {
            return Ok(Observation::of(Seen::one(None)));
        }
        if let Some(observation) =
            known(Digest::of_json(&Vec::from_iter(done.values().map(|finished| finished.digest))))
        {
            return Ok(observation);
        }
        let usage = Usage::with_or_without_targets(&chosen.resolved, &session.workspace)?;
        let root = assemble::assemble_scratch(session.store(), &done, &usage, &setting.root)?;
        self.observe(&root.prefix, &usage, setting.log.clone(), setting.time_limit)
    }

    /// What it means that a candidate could not be made. If the machine is at fault, the bisection stops, to be resumed.
    /// `is_its_own` says that bad input is the candidate's, and not the user's.
    pub fn observe_failure(&self, error: anyhow::Error, setting: &Setting, is_its_own: bool) -> Result<Observation> {
        let failure = Failure::of(&error);
        let message = failure.to_string();
        match failure.status {
            Status::Failed => {
                let output = failure.log.as_ref().and_then(|log| std::fs::read(log).ok()).unwrap_or_default();
                let output = [&output, message.as_bytes()].concat();
                if crate::diagnose::diagnose(&output[..], None)?.shows_exhaustion() {
                    return Err(Failure::surroundings(message).into());
                }
                cache::write_atomically(&setting.log, &output)?;
                let symptom = self.symptom(message.lines().next().unwrap_or_default(), &output, &setting.root)?;
                let is_the_test = matches!(self.test, Test::BuildFails(_)) && failure.log.is_some();
                Ok(Observation {
                    log: Some(setting.log.clone()),
                    ..Observation::of(if is_the_test {
                        Seen::one(Some(symptom))
                    } else {
                        Seen::DoesNotBuild(symptom.summary)
                    })
                })
            }
            Status::BadInput if is_its_own => Ok(Observation::of(Seen::DoesNotBuild(message))),
            Status::Surroundings if failure.is_gone => {
                Ok(Observation::of(Seen::Untestable(Vec::from_iter(message.split_whitespace()).join(" "))))
            }
            _ => Err(error),
        }
    }
}
