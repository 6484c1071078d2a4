//! One candidate's observation as a job on a cluster.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::observe::{Setting, Subject};
use super::trial::{Test, Trial};
use super::verdict::Observation;
use crate::digest::Digest;
use crate::load::suite::Harness;
use crate::options::Choice;
use crate::resolve::brief::Brief;
use crate::session::{Chosen, Session};

/// The end of a candidate's log comes back with the answer, since the node's cache may be out of our reach.
const LONGEST_LOG: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
enum SentSubject {
    Install(PathBuf),
    Built { brief: Box<Brief>, label: String },
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    subject: SentSubject,
    /// Jobs that run at once may share a cache, so each has a root and build trees of its slot's name.
    pub slot: usize,
    label: String,
    time_limit: Duration,
    test: Test,
    pattern: Option<String>,
    repeat: u32,
    timeout: Option<u32>,
    arch: Vec<String>,
    host: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub observation: Observation,
    /// The digest of the candidate's output, if it built.
    pub output: Option<Digest>,
    pub log: String,
}

impl Order {
    pub fn new(trial: &Trial, subject: &Subject, label: &str, time_limit: Duration) -> Self {
        let subject = match subject {
            Subject::Install(prefix) => SentSubject::Install(prefix.clone()),
            Subject::Built(chosen) => {
                SentSubject::Built { brief: Box::new(Brief::of(&chosen.resolved)), label: chosen.label.clone() }
            }
        };
        Self {
            subject,
            slot: 0,
            label: label.to_owned(),
            time_limit,
            test: trial.test.clone(),
            pattern: trial.pattern.as_ref().map(ToString::to_string),
            repeat: trial.repeat,
            timeout: trial.timeout,
            arch: trial.choice.arch.clone(),
            host: trial.choice.host.clone(),
        }
    }
}

pub fn serve(session: &Session, order: Order) -> Result<Report> {
    let (cache, in_slot) = (&session.store().cache, |label: &str| format!("{label}-job{}", order.slot));
    let subject = match order.subject {
        SentSubject::Install(prefix) => Subject::Install(prefix),
        SentSubject::Built { brief, label } => {
            Subject::Built(Box::new(Chosen::of_order(brief.resolve(&session.workspace)?, in_slot(&label))))
        }
    };
    let trial = Trial {
        session,
        harness: &Harness::load(&session.workspace)?,
        choice: Choice { arch: order.arch, host: order.host, ..Choice::default() },
        test: order.test,
        pattern: order.pattern.as_deref().map(Trial::parse_pattern).transpose()?,
        repeat: order.repeat,
        timeout: order.timeout,
    };
    // Bisections take turns in a slot's root, so that none leaves one of its own behind on every node.
    let _lock = cache.lock(&in_slot("bisect"), "testing a candidate in the same slot")?;
    let setting = Setting {
        root: cache.assembled(&in_slot("bisect")),
        log: cache.log(&order.label, &in_slot("candidate")),
        time_limit: order.time_limit,
        pushes: true,
    };
    let mut output = None;
    let observed = trial.try_out(&subject, &setting, |digest| output.replace(digest).and(None));
    let observation = observed.or_else(|error| trial.observe_failure(error, &setting, true))?;
    let log = observation.log.as_ref().and_then(|log| std::fs::read(log).ok()).unwrap_or_default();
    Ok(Report {
        observation,
        output,
        log: String::from_utf8_lossy(&log[log.len().saturating_sub(LONGEST_LOG)..]).into_owned(),
    })
}
