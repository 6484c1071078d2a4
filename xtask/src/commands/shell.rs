//! `shell`: a shell or a command in a component's configured build tree, with the build's own environment.

use anyhow::{Context, Result, bail};

use super::Answer;
use crate::build::component::Job;
use crate::build::{outputs_for, patch};
use crate::error::Failure;
use crate::load::recipe::Kind;
use crate::options::Choice;
use crate::session::Session;
use crate::{layout, progress};

#[derive(clap::Args)]
pub struct Options {
    /// The component
    component: String,
    /// A command to run in the place of an interactive shell
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let name = &options.component;
    let chosen = session.choose(&options.choice, std::slice::from_ref(name))?;
    let (component, builder) = (chosen.resolved.component(name)?, session.builder(&chosen));
    if component.kind == Kind::Copy {
        bail!(Failure::input(format!("`{name}` only copies files here, so it has no build environment")));
    }
    session.fetcher.prepare(&patch::needs(component)?)?;
    let done = builder.build(|other| other.name != *name)?;
    let workshop = builder.workshop()?;
    let _token = workshop.jobs.acquire()?;
    let job = Job::enter(
        &builder,
        workshop,
        component,
        &outputs_for(component, &done).context("the dependencies were just built")?,
    )?;
    progress::finish();
    let command = if options.command.is_empty() {
        progress::note(format!(
            "The sources are in {}, and outside this shell in {}.",
            layout::source(""),
            job.site.home.join("src").display()
        ));
        progress::note(format!("`ninja` builds. Afterwards, `gfxforge patch {name}` turns your edits into a patch."));
        job.command(&["bash", "--norc", "--noprofile"])?.env([("PS1", format!("({name}) \\W \\$ "))])
    } else {
        job.command(&options.command)?
    };
    command
        .env(std::env::var_os("TERM").map(|terminal| ("TERM", terminal)))
        .interact(session.json)
        .map(Answer::of_child)
}
