//! One module for each command. A command prints nothing on stdout itself: it gives its answer both as text and as JSON.

pub mod bisect;
pub mod build;
pub mod cache;
mod doctor;
pub mod env;
pub mod explain;
pub mod export;
pub mod fetch;
pub mod image;
pub mod init;
pub mod job;
pub mod list;
mod manual;
pub mod patch;
pub mod probe;
pub mod run;
pub mod shell;
pub mod show;
pub mod test;
pub mod update;
pub mod verify;
pub mod why;

use std::path::Path;

use anyhow::Result;
use rustix::fs::Access;
use serde_json::Value;

use crate::cli::{Cli, Verb};
use crate::error::Failure;
use crate::session::Session;

pub struct Answer {
    pub text: String,
    pub json: Value,
    pub exit_code: u8,
}

impl Answer {
    fn new(text: impl Into<String>, json: Value) -> Self {
        Self { text: text.into(), json, exit_code: 0 }
    }

    /// For a command whose own child has done the talking.
    fn of_child(exit_code: u8) -> Self {
        Self { text: String::new(), json: serde_json::json!({"exit-code": exit_code}), exit_code }
    }
}

/// Hours of work may come before `file` is written.
fn check_destination(file: &Path) -> Result<()> {
    let refuse = |reason: &str| Err(Failure::input(format!("cannot write {}: {reason}", file.display())).into());
    if file.is_dir() || file.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return refuse("it is a folder, where a file is wanted");
    }
    let absolute = std::fs::canonicalize(file).or_else(|_| std::path::absolute(file))?;
    // A file is replaced by way of its folder, and a device such as /dev/stdout is written to.
    match absolute.ancestors().find(|path| path.exists() && !(*path == absolute && path.is_file())) {
        Some(outer) if outer.is_file() => refuse(&format!("{} is a file", outer.display())),
        Some(outer) if rustix::fs::access(outer, Access::WRITE_OK).is_err() => {
            refuse(&format!("{} is not writable", outer.display()))
        }
        _ => Ok(()),
    }
}

pub fn run(cli: Cli, users_umask: rustix::fs::Mode) -> Result<Answer> {
    let session = || Session::open(&cli.global);
    match &cli.verb {
        Verb::Build(options) => build::run(&session()?, options),
        Verb::Test(options) => test::run(&session()?, options),
        Verb::Fetch(options) => fetch::run(&session()?, options),
        Verb::Update(options) => update::run(&session()?, options),
        Verb::Probe(options) => probe::run(&session()?, options),
        Verb::List(options) => list::run(&session()?, options),
        Verb::Bisect(options) => bisect::run(&session()?, options),
        Verb::Cache(action) => cache::run(&session()?, action),
        Verb::Show(options) => show::run(&session()?, options),
        Verb::Why(options) => why::run(&session()?, options),
        Verb::Env(options) => env::run(&session()?, options),
        Verb::Run(options) => run::run(&session()?, options, users_umask),
        Verb::Shell(options) => shell::run(&session()?, options),
        Verb::Patch(options) => patch::run(&session()?, options),
        Verb::Explain(options) => explain::run(options),
        Verb::Image(options) => image::run(&session()?, options),
        Verb::Export(options) => export::run(&session()?, options),
        Verb::Verify(options) => verify::run(&session()?, options),
        Verb::Job { kind } => job::run(&session()?, *kind),
        Verb::Init(options) => init::run(&session()?, options),
        Verb::Completions { shell } => manual::completions(*shell),
        Verb::Man => manual::man(),
        Verb::Schema { kind } => manual::schema(kind),
        Verb::Doctor => doctor::run(&session()?),
        Verb::CmakeProject { project, out_dir, ninja } => {
            crate::assemble::check::build_like_a_build_script(project, out_dir, ninja)
        }
    }
}
