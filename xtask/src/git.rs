//! Starts git so that neither an enclosing repository nor the user's settings change what it gives us.

use std::ffi::OsStr;
use std::path::Path;

use crate::process::Command;

/// Variables that a hook or an outer git sets to point at its own repository.
const REPOSITORY_VARIABLES: [&str; 8] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
];

/// Git with the user's configuration, which holds credentials and proxies. Only for commands whose results it cannot alter.
pub fn with_users_settings(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    let inherited =
        std::env::vars_os().filter(|(name, _)| !REPOSITORY_VARIABLES.iter().any(|variable| name == variable));
    Command::new(["git", "--no-optional-locks", "--no-replace-objects", "-c", "core.fsmonitor=false"])
        .args(["-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "safe.bareRepository=all", "-C"])
        .args([folder])
        .args(arguments)
        .env(inherited)
        .env([("LC_ALL", "C")])
}

/// Git as a tool on plain files, with no repository and no configuration.
pub fn standalone(folder: &Path, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
    Command::new(["git"]).args(arguments).folder(folder).env(std::env::var_os("PATH").map(|path| ("PATH", path))).env([
        ("GIT_DIR", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_ATTR_NOSYSTEM", "1"),
        ("LC_ALL", "C"),
    ])
}

/// The items of output that `-z` separates.
pub fn records(output: &[u8]) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty()).map(String::from_utf8_lossy)
}
