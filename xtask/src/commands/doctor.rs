//! `doctor`: what this machine can do, and what to change where it cannot.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;

use super::Answer;
use crate::build::sandbox::Sandbox;
use crate::error::Status;
use crate::load::toolchain::Host;
use crate::process::Command;
use crate::resolve::DEFAULT_HOST;
use crate::session::Session;
use crate::store::cache;
use crate::{arch, progress, version};

/// A build from source, with its tree, the store, the compiler cache and one root.
const ROOM_FOR_A_BUILD: u64 = 12_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Verdict {
    Ok,
    /// Builds work, with a limit.
    Note,
    Problem,
}

type Finding = (Verdict, String);

pub fn run(session: &Session) -> Result<Answer> {
    let budget = session.budget;
    let jobs = format!(
        "{} at once, {} of them links, on {} cores with {}",
        budget.jobs,
        budget.links,
        budget.cores,
        indicatif::HumanBytes(budget.memory)
    );
    let checks = [
        ("glibc", at_least(&["getconf", "GNU_LIBC_VERSION"], "2.28")),
        ("git", at_least(&["git", "--version"], "2.36")),
        ("g++", compiler(session)),
        ("cache", cache_folder(session)),
        ("jobs", Ok((Verdict::Ok, jobs))),
        ("sandbox", sandbox(session)),
        ("GPU", Ok(gpus())),
    ];
    let checks =
        checks.map(|(name, found)| (name, found.unwrap_or_else(|error| (Verdict::Problem, format!("{error:#}")))));
    let rows = checks.each_ref().map(|(name, (verdict, detail))| {
        vec![json!(verdict).as_str().unwrap_or_default().into(), (*name).into(), detail.clone()]
    });
    let json =
        checks.each_ref().map(|(name, (verdict, detail))| json!({"name": name, "verdict": verdict, "detail": detail}));
    let has_problem = checks.iter().any(|(_, (verdict, _))| *verdict == Verdict::Problem);
    Ok(Answer {
        exit_code: if has_problem { Status::Surroundings as u8 } else { 0 },
        ..Answer::new(progress::table(&rows), json!({"checks": json}))
    })
}

fn users_command(words: &[&str]) -> Command {
    Command::new(words).env(std::env::vars_os())
}

fn at_least(command: &[&str], minimum: &str) -> Result<Finding> {
    let banner = users_command(command).read_text().with_context(|| format!("version {minimum} or later is needed"))?;
    let found = banner.split(' ').map(version::numbers).find(|numbers| !numbers.is_empty()).unwrap_or_default();
    ensure!(found >= version::numbers(minimum), "{banner}; version {minimum} or later is needed");
    Ok((Verdict::Ok, banner))
}

fn compiler(session: &Session) -> Result<Finding> {
    let scratch = session.store().cache.scratch_folder()?;
    let program = "#include <cmath>\n#include <string>\nint main() { return std::string().size(); }\n";
    let trial = users_command(&["g++", "-x", "c++", "-", "-o", "trial"]).folder(scratch.path()).input(program);
    trial.read().context("install g++: HIP programs use its C++ headers and libraries")?;
    Ok((
        Verdict::Ok,
        format!("version {} compiles and links", users_command(&["g++", "-dumpfullversion"]).read_text()?),
    ))
}

fn cache_folder(session: &Session) -> Result<Finding> {
    let root = cache::created(session.store().cache.root.clone())?;
    session.store().cache.scratch_file()?;
    let disk = rustix::fs::statvfs(&root)?;
    ensure!(
        !disk.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC),
        "{} is mounted noexec; choose another with --cache",
        root.display()
    );
    let free = disk.f_bavail * disk.f_frsize;
    let detail = format!("{}, with {} free", root.display(), progress::bytes(free));
    Ok(match free {
        ROOM_FOR_A_BUILD.. => (Verdict::Ok, detail),
        _ => (Verdict::Note, format!("{detail}; a build from source wants {}", progress::bytes(ROOM_FOR_A_BUILD))),
    })
}

fn sandbox(session: &Session) -> Result<Finding> {
    let host = Host::load(&session.workspace, &DEFAULT_HOST.into())?;
    let tools = session.fetcher.host_folder(&host);
    if !tools.exists() {
        return Ok((
            Verdict::Note,
            "not tried: bubblewrap comes with the host tools, which the first build installs".into(),
        ));
    }
    Ok(
        match Sandbox::choose(
            &session.store().cache,
            tools,
            session.use_sandbox,
            crate::build::sandbox::Identity::USUAL,
        )? {
            Sandbox::Bubblewrap { .. } => (Verdict::Ok, "bubblewrap works".into()),
            Sandbox::RealFolder { base, reason } => {
                (Verdict::Note, format!("none ({reason}); components build one at a time in {}", base.display()))
            }
        },
    )
}

fn gpus() -> Finding {
    let gpus = arch::local_gpus();
    let found = gpus.iter().map(|gpu| gpu.processor.as_str()).collect::<Vec<_>>().join(", ");
    match gpus.iter().any(|gpu| gpu.usable) {
        true => (Verdict::Ok, found),
        false if gpus.is_empty() => {
            (Verdict::Note, "none found; building needs none, but name a target with --arch".into())
        }
        false => (
            Verdict::Note,
            format!("{found}, but /dev/kfd or /dev/dri is closed to you; join the `render` group to run programs"),
        ),
    }
}
