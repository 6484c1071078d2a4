//! gfxforge builds reproducible ROCm toolchains from pinned recipes. docs/architecture.md maps the code.

mod arch;
mod assemble;
mod bisect;
mod build;
mod cli;
mod commands;
mod diagnose;
mod digest;
mod elf;
mod error;
mod feeds;
mod fetch;
#[cfg(test)]
mod fuzz;
mod git;
mod image;
mod launch;
mod layout;
mod load;
mod oci;
mod options;
mod parallel;
mod patterns;
mod plan;
mod probe;
mod process;
mod progress;
mod remote;
mod resolve;
mod session;
mod store;
mod testing;
mod update;
mod verify;
mod version;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::Cli;
use crate::error::{Failure, Status};

/// Runs the command line. It is all that this crate exports, so that another repository can have it as its own `xtask`.
pub fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error)
            if error.use_stderr()
                && std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") =>
        {
            return fail(&Failure::input(error.to_string().trim_start_matches("error: ").trim_end()), true).into();
        }
        Err(error) => error.exit(),
    };
    let json = cli.global.json;
    progress::begin(cli.global.voice());
    // Outputs record the permissions that a build gives its files.
    let users_umask = rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let interrupted = Failure::new(Status::Interrupted, "interrupted").hint("the same command carries on from here");
    let result = process::handle_interrupts(move || std::process::exit(fail(&interrupted, json).into()))
        .and_then(|()| commands::run(cli, users_umask));
    store::cache::finish_deleting();
    while process::interrupted() {
        std::thread::park();
    }
    match result {
        Ok(answer) => {
            progress::finish();
            print(&if json { format!("{:#}\n", answer.json) } else { answer.text });
            answer.exit_code.into()
        }
        Err(error) => fail(&Failure::of(&error), json).into(),
    }
}

fn fail(failure: &Failure, json: bool) -> u8 {
    progress::finish();
    progress::alert(failure.render(progress::use_colour()));
    if json {
        print(&format!("{:#}\n", failure.to_json()));
    }
    failure.status as u8
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}
