//! The program away from its checkout.

use std::path::Path;
use std::process::Command;

use crate::lab::{Lab, Run, assert_has};

/// Sharing our target folder spares these builds their dependencies.
const TARGET: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/..");
const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn with_no_workspace_the_cache_is_the_users() {
    let (lab, empty) = (Lab::bare(), tempfile::tempdir().unwrap());
    let mut command =
        lab.command(&["build", "--dry-run", "--offline", "--toolchain", "debian-13", "--arch", "gfx1102"]);
    command.current_dir(empty.path()).env("HOME", lab.path("home")).env_remove("XDG_CACHE_HOME");
    Run::of(command).prints(&[&format!("{}/.cache/gfxforge/roots/debian-13-gfx1102", lab.path("home").display())]);
}

#[test]
#[ignore = "compiles gfxforge again"]
fn another_repository_has_it_as_its_xtask_by_following_the_documents() {
    let (lab, repository) = (Lab::bare(), tempfile::tempdir().unwrap());
    let page = std::fs::read_to_string(Path::new(TOP).join("docs/install.md")).unwrap();
    let mut files = Vec::from_iter(
        regex::Regex::new(r"(?s)```(?:toml|rust)\n(?:#|//) ([\w./]+)(.*?)```").unwrap().captures_iter(&page).map(
            |found| {
                let dependency = format!("path = '{}'", env!("CARGO_MANIFEST_DIR"));
                (found[1].to_owned(), found[2].split_once('\n').unwrap().1.replace("git = \"URL\"", &dependency))
            },
        ),
    );
    let ours = |file: &str| std::fs::read_to_string(Path::new(TOP).join(file)).unwrap();
    files.extend(["Cargo.toml", "Cargo.lock"].map(|file| (file.to_owned(), ours(file))));
    for (path, text) in files {
        let path = repository.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let xtask = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO"));
        command.arg("xtask").args(arguments).current_dir(repository.path()).env_remove("GFXFORGE_CACHE");
        command
            .env("CARGO_TARGET_DIR", TARGET)
            .env("CARGO_NET_OFFLINE", "true")
            .env("XDG_CONFIG_HOME", lab.path("config"));
        Run::of(command).ok().stdout
    };
    xtask(&["init", "--rocm", "7.0"]);
    assert_has(&xtask(&["show", "--arch", "gfx1102"]), &["custom: rocm-7.0, with our changes", "comgr"]);
}
