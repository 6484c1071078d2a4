//! `run`: a command of the user's, with a toolchain selected.

use std::ffi::OsString;

use anyhow::Result;

use super::Answer;
use crate::options::RootChoice;
use crate::process::Command;
use crate::session::{Purpose, Session};

#[derive(clap::Args)]
pub struct Options {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    choice: RootChoice,
}

pub fn run(session: &Session, options: &Options, users_umask: rustix::fs::Mode) -> Result<Answer> {
    let root = session.ready_root(&options.choice, Purpose::Use)?;
    let environment = root.usage.environment(&root.prefix, std::env::vars_os());
    crate::progress::finish();
    rustix::process::umask(users_umask);
    Command::new(&options.command).env(environment).interact(session.json).map(Answer::of_child)
}
