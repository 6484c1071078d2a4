//! The closing checks. They run on the machine itself, outside any sandbox, because that is where users will be.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Root, offload};
use crate::build::log::Log;
use crate::build::{Builder, Done};
use crate::digest::Digest;
use crate::error::Failure;
use crate::parallel;
use crate::process::{self, Command};
use crate::progress::Task;
use crate::remote::Remote;
use crate::resolve::usage::{Check, Usage, locate};
use crate::store::cache::{self, write_atomically};
use crate::store::checkout::write_tree;

/// The hidden subcommand that runs [`build_like_a_build_script`].
pub const CMAKE_SUBCOMMAND: &str = "cmake-project";

/// The folders of the machine's own compiler and basic tools, and no others of the user's: they may hold another ROCm.
pub fn system_path() -> Result<OsString> {
    let Some(compiler) = process::find_program("g++") else {
        bail!(
            Failure::surroundings("g++ is not on PATH")
                .hint("install it: HIP programs use its C++ headers and libraries")
        );
    };
    Ok(std::env::join_paths(compiler.parent().into_iter().chain(["/usr/bin", "/bin"].map(Path::new)))?)
}

/// The content of a pass's file if the remote vouched for it.
const PASSED_ELSEWHERE: &[u8] = b"remote";

/// For each check, all that decides whether it passes.
fn identities(builder: &Builder, done: &Done, usage: &Usage) -> Vec<Digest> {
    let targets = crate::arch::joined(&builder.resolved.targets, ",");
    let identify = |check: &Check| {
        let outputs = Vec::from_iter(check.components.iter().map(|name| done[name].digest));
        Digest::of_json(&(outputs, &usage.write, &usage.env, &usage.prepend, &targets, check))
    };
    usage.checks.iter().map(identify).collect()
}

fn pass_file(builder: &Builder, identity: &Digest) -> PathBuf {
    builder.store().cache.internal(format!("checks/{identity}"))
}

/// Runs the checks that have not passed yet. Says whether any passed only on the machine that pushed the components.
pub fn run_all(builder: &Builder, done: &Done, usage: &Usage, root: &Root) -> Result<bool> {
    let identities = identities(builder, done, usage);
    let files = Vec::from_iter(identities.iter().map(|identity| pass_file(builder, identity)));
    // What an edited root does says nothing about the one that was assembled.
    let pending = Vec::from_iter(usage.checks.iter().zip(&files).filter(|(_, file)| root.edited || !file.exists()));
    if !root.edited
        && !pending.is_empty()
        && builder.sharing.remote.is_some_and(|remote| remote.has_passed(&identities))
    {
        pending.iter().try_for_each(|(_, file)| write_atomically(file, PASSED_ELSEWHERE))?;
    } else {
        let run_one = |(check, file): &(&Check, &PathBuf)| {
            run(builder, usage, root, check)
                .and_then(|()| if root.edited { Ok(()) } else { write_atomically(file, b"") })
        };
        parallel::map(&pending, builder.budget.jobs, run_one).into_iter().collect::<Result<()>>()?;
    }
    Ok(!root.edited && files.iter().any(|file| std::fs::read(file).is_ok_and(|how| how == PASSED_ELSEWHERE)))
}

/// Tells the remote that the checks have passed, if they all have.
pub fn push_passes(builder: &Builder, remote: &Remote, done: &Done, usage: &Usage) -> Result<()> {
    let identities = identities(builder, done, usage);
    let have_passed = !identities.is_empty() && identities.iter().all(|identity| pass_file(builder, identity).exists());
    if have_passed { remote.push_passed(&identities) } else { Ok(()) }
}

fn run(builder: &Builder, usage: &Usage, root: &Root, check: &Check) -> Result<()> {
    let (store, task) = (builder.store(), Task::start("check", &check.name));
    let slug: String = check.name.chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
    let mut log = Log::create(store.cache.log(builder.label, &format!("check-{slug}")))?;
    let scratch = store.cache.scratch_folder()?;
    write_tree(store, &store.add_texts(&check.files)?, &scratch.path().join("files"))?;
    let folder = cache::created(scratch.path().join("check"))?;
    let environment = usage.environment(&root.prefix, [("PATH".into(), system_path()?)]);
    let command =
        |words: Command| words.folder(&folder).env([("HOME", &folder), ("TMPDIR", &folder)]).env(&environment);
    let mut commands: Vec<Command> = check
        .run
        .iter()
        .map(|words| command(Command::new(words.iter().map(|word| locate(word, &root.prefix)))))
        .collect();
    if let Some(project) = &check.cmake_project {
        let tools = builder.fetcher.some_host_tools(&builder.resolved.host, &["cmake", "ninja"])?.join("bin");
        let child = Command::new([
            Path::new("/proc/self/exe"),
            CMAKE_SUBCOMMAND.as_ref(),
            &folder.join(project),
            &folder,
            &tools.join("ninja"),
        ]);
        commands.insert(0, command(child).env([("CMAKE", tools.join("cmake"))]));
    }
    let log_hint = format!("the log is {}", log.path.display());
    let failure = |reason: String| {
        Failure::failed(format!("the toolchain fails the check \"{}\": {reason}", check.name)).hint(&log_hint)
    };
    for command in commands {
        let status = log.run(&command, &command.to_string(), &task).map_err(|error| failure(format!("{error:#}")))?;
        if !status.success() {
            bail!(failure(format!(
                "`{}` {}{}",
                command.words[0].display(),
                process::describe(status),
                log.diagnosis(None)?
            )));
        }
    }
    if let Some(file) = &check.code_objects {
        let holds = fs_err::read(folder.join(file))
            .map_err(anyhow::Error::from)
            .and_then(|bytes| offload::require_exactly(&bytes, &builder.resolved.targets));
        holds.with_context(|| format!("`{file}`")).map_err(|error| failure(format!("{error:#}")))?;
    }
    Ok(())
}

/// Builds a CMake project with the `cmake` crate, as a Rust user's build script would. The crate reads this process's
/// environment, writes to its stdout and panics on failure, so this runs in a child of its own.
pub fn build_like_a_build_script(project: &Path, out_dir: &Path, ninja: &Path) -> ! {
    const TRIPLE: &str = "x86_64-unknown-linux-gnu";
    // CMake has already said what went wrong, and the crate's own words are about Cargo.
    std::panic::set_hook(Box::new(|_| std::process::exit(1)));
    cmake::Config::new(project)
        .target(TRIPLE)
        .host(TRIPLE)
        .out_dir(out_dir)
        .profile("Release")
        .generator("Ninja")
        .define("CMAKE_MAKE_PROGRAM", ninja)
        .no_build_target(true)
        .build();
    std::process::exit(0)
}
