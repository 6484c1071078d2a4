//! Makes the reproducer of a compiler crash where clang could not, as it often cannot for GPU code.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Result;

use crate::diagnose::{Finding, Kind, diagnose};
use crate::digest::Digest;
use crate::process::Command;

/// Options whose value concerns only the preprocessor or the files that a build wanted.
const DROPPED_WITH_VALUE: [&str; 5] = ["-o", "-include", "-dependency-file", "-MT", "-dumpdir"];

/// The lines to add to `output`, which `failed` printed. They name the files as clang itself would.
pub fn make(failed: &Command, output: &str) -> Result<Option<String>> {
    let is_crash = |finding: &Finding| matches!(finding.kind, Kind::Crash | Kind::Assertion);
    let crash = diagnose(output.as_bytes(), None)?
        .findings
        .into_iter()
        .find(is_crash)
        .map(|finding| finding.reproducer.unwrap_or_default());
    let (Some(crash), Some(folder)) =
        (crash.filter(|crash| crash.files.is_empty()), failed.env.get(OsStr::new("TMPDIR")))
    else {
        return Ok(None);
    };
    let words =
        crash.command.map_or_else(|| first_failing_job(failed), |command| shlex::split(&command)).unwrap_or_default();
    let [options @ .., x, language, _input] = &words[..] else { return Ok(None) };
    if x != "-x" || options.get(1).is_none_or(|mode| mode != "-cc1") {
        return Ok(None);
    }
    let name = format!("crash-{}", Digest::of(words.join(" ")).short());
    let [source, script] = ["i", "sh"].map(|extension| Path::new(folder).join(format!("{name}.{extension}")));
    let preprocess = failed
        .with_words(words.iter().filter(|word| !word.starts_with("-emit-") && *word != "-S"))
        .args(["-E", "-o"])
        .args([&source]);
    if !preprocess.output()?.status.success() {
        return Ok(None);
    }
    let is_dropped = |index: usize| {
        options[index.saturating_sub(1)..=index].iter().any(|word| DROPPED_WITH_VALUE.contains(&word.as_str()))
    };
    let kept = (0..options.len()).filter(|&index| !is_dropped(index)).map(|index| &options[index]);
    let language = if language == "c" { "cpp-output".into() } else { format!("{language}-cpp-output") };
    fs_err::write(
        &script,
        format!("{}\n", Command::new(kept).args(["-o", "/dev/null", "-x", &language, &format!("{name}.i")])),
    )?;
    Ok(Some([source, script].map(|file| format!("clang: note: diagnostic msg: {}\n", file.display())).concat()))
}

/// An error in the back end comes with no command line, so the driver is asked for its jobs, and they are tried in turn.
fn first_failing_job(driver: &Command) -> Option<Vec<String>> {
    let listing = driver.clone().args(["-###"]).output().ok()?.stderr;
    let listing = String::from_utf8_lossy(&listing);
    let mut jobs =
        listing.lines().filter_map(shlex::split).filter(|words| words.get(1).is_some_and(|mode| mode == "-cc1"));
    jobs.find(|words| driver.with_words(words).output().is_ok_and(|output| !output.status.success()))
}
