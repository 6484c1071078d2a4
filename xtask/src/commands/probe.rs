//! `probe`: what a toolchain really has, or how two differ.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::Answer;
use crate::error::Failure;
use crate::options::{Choice, RootChoice};
use crate::probe::{self, Facts};
use crate::progress::{self, Task};
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Options {
    /// Show only what differs from this toolchain, root folder, or saved output of `probe --json`
    #[arg(long, value_name = "NAME|DIR|FILE")]
    compare: Option<String>,
    #[command(flatten)]
    choice: RootChoice,
}

#[derive(Deserialize)]
struct Report {
    prefix: String,
    facts: Facts,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let other =
        options.compare.as_deref().map(|other| report_of_other(session, other, &options.choice.choice)).transpose()?;
    let Report { prefix, facts } = report(session, &options.choice)?;
    let shown = |facts: &Facts, name: &str| facts.get(name).cloned().flatten().unwrap_or("unknown".into());
    let Some(other) = other else {
        let rows: Vec<_> = facts.keys().map(|name| vec![name.clone(), shown(&facts, name)]).collect();
        return Ok(Answer::new(progress::table(&rows), json!({"prefix": prefix, "facts": facts})));
    };
    let names: BTreeSet<&String> = facts.keys().chain(other.facts.keys()).collect();
    let differing: Vec<&String> =
        names.iter().copied().filter(|name| shown(&facts, name) != shown(&other.facts, name)).collect();
    let mut text = format!("- {prefix}\n+ {}\n", other.prefix);
    for name in &differing {
        let (ours, theirs) = (shown(&facts, name), shown(&other.facts, name));
        text += &format!("\n{name}\n  - {}\n  + {}\n", only_in(&ours, &theirs), only_in(&theirs, &ours));
    }
    text += &format!("\n{} of {} facts differ.\n", differing.len(), names.len());
    Ok(Answer::new(
        text,
        json!({"prefix": prefix, "facts": facts, "other": {"prefix": other.prefix, "facts": other.facts}, "differing": differing}),
    ))
}

/// An answer, without the words that the other has too if it is a long list.
fn only_in(answer: &str, other: &str) -> String {
    const LONG_LIST: usize = 8;
    if [answer, other].iter().any(|list| list.split(' ').count() < LONG_LIST) {
        return answer.to_owned();
    }
    let own: Vec<&str> = answer.split(' ').filter(|word| !other.split(' ').any(|theirs| theirs == *word)).collect();
    if own.is_empty() { "nothing more".into() } else { format!("also {}", own.join(" ")) }
}

fn report(session: &Session, choice: &RootChoice) -> Result<Report> {
    let root = session.ready_root(choice, Purpose::Inspect)?;
    let _task = Task::start("probe", "asking the toolchain");
    let facts =
        probe::facts(&session.workspace, session.store(), &root.prefix, &root.usage, session.budget.jobs, |_| true)?;
    Ok(Report { prefix: root.prefix.display().to_string(), facts })
}

fn report_of_other(session: &Session, other: &str, first: &Choice) -> Result<Report> {
    let (path, choice) = (Path::new(other), Choice { arch: first.arch.clone(), ..Choice::default() });
    if path.is_dir() {
        return report(session, &RootChoice { root: Some(path.to_owned()), choice });
    }
    if path.is_file() && !other.ends_with(".toml") {
        let saved = serde_json::from_slice(&crate::load::workspace::as_saved_on_linux(fs_err::read(path)?));
        return saved
            .map_err(|error| Failure::input(format!("{other} is not the output of `probe --json`: {error}")).into());
    }
    report(session, &RootChoice { root: None, choice: Choice { toolchain: Some(other.to_owned()), ..choice } })
}
