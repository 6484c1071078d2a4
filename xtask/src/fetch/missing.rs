//! The error for what could not be fetched, with advice on mirrors.

use anyhow::Result;

use super::download;
use crate::error::Failure;
use crate::progress;

/// Passes a result on, with that advice if the remote was at fault.
pub fn unless_unreachable<T>(what: &str, result: Result<T>) -> Result<T> {
    result.map_err(|error| if error.is::<Failure>() { error } else { missing(vec![(what.to_owned(), error)]).into() })
}

pub fn report_missing(failures: Vec<(String, anyhow::Error)>) -> Result<()> {
    if failures.is_empty() { Ok(()) } else { Err(missing(failures).into()) }
}

/// One error for all that could not be had, so that the user can mend it all at once.
fn missing(mut failures: Vec<(String, anyhow::Error)>) -> Failure {
    const EXPLAINED: usize = 4;
    failures.sort_by_cached_key(|(name, error)| (!error.to_string().contains("wrong checksum"), name.clone()));
    let names: Vec<&String> = failures.iter().map(|(name, _)| name).collect();
    let explain = |(name, error): &(String, anyhow::Error)| {
        format!("\n  {name}:\n    {}", format!("{error:#}").replace('\n', "\n    "))
    };
    let mut details: String = failures.iter().take(EXPLAINED).map(explain).collect();
    if let Some(rest) = names.get(EXPLAINED..).filter(|rest| !rest.is_empty()) {
        details += &format!("\n  and likewise {}", progress::some_of(rest));
    }
    let mut failure = Failure::surroundings(format!("cannot get {}{details}", progress::some_of(&names)));
    failure.is_gone = failures
        .iter()
        .all(|(_, error)| error.downcast_ref::<download::Unavailable>().is_some_and(|unavailable| unavailable.is_gone));
    if details.contains("wrong checksum") {
        return failure.hint(
            "nothing is built from a file with the wrong checksum; change a pin only if you know why the file changed",
        );
    }
    failure
        .hint("name a mirror under `[mirrors]` in gfxforge.toml (docs/configuration.md)")
        .hint("or run `gfxforge fetch` with the same options on a connected machine, and copy its cache folder here")
        .hint("or choose a toolchain that comes from package archives: `gfxforge list` marks those as built")
}
