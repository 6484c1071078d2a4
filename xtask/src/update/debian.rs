//! Solves the packages of an image's base again. apt does it, since it checks the archive's signature, in folders of our own.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::pin_file::PinFile;
use crate::error::Failure;
use crate::fetch::{Fetcher, unless_unreachable};
use crate::load::profile::{Base, DebianPackage};
use crate::process::{Command, find_program};
use crate::store::cache;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn solve_again(fetcher: &Fetcher, base: &Base, file: &mut PinFile) -> Result<()> {
    let packages = solve(fetcher, base)?;
    let versions = |packages: &'_ [DebianPackage]| {
        BTreeMap::from_iter(packages.iter().map(|package| (package.name().to_owned(), package.version.clone())))
    };
    let rows = packages.iter().map(|package| {
        [("file", package.file.clone()), ("version", package.version.clone()), ("sha256", package.sha256.to_string())]
    });
    if file.set_packages(Some("base"), "version", [versions(&base.packages), versions(&packages)], rows)? {
        file.top()["base"]["snapshot"] =
            toml_edit::value(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
    }
    Ok(())
}

fn solve(fetcher: &Fetcher, base: &Base) -> Result<Vec<DebianPackage>> {
    let is_word = |text: &str| {
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    if let Some(word) = base.specs.iter().chain([&base.suite]).find(|word| !is_word(word)) {
        bail!(word.error(format!("`{word}` is not the name of a package or a suite")));
    }
    let mirror = fetcher.mirrors.debian().first().filter(|_| find_program("apt-get").is_some()).ok_or_else(|| {
        Failure::surroundings("solving a base needs apt and a Debian mirror")
            .hint("run it on Debian; making an image needs neither apt nor this")
    })?;
    if fetcher.offline && !mirror.starts_with("file:") {
        bail!("Debian's index was not fetched, because of `--offline`");
    }
    let scratch = fetcher.store.cache.scratch_folder()?;
    for folder in ["lists/partial", "cache/archives/partial", "none"] {
        cache::created(scratch.path().join(folder))?;
    }
    fs_err::write(scratch.path().join("status"), "")?;
    fs_err::write(
        scratch.path().join("sources.list"),
        format!("deb [signed-by={KEYRING} target=Packages] {mirror} {} main\n", base.suite),
    )?;
    let places = [
        ("State::lists", "lists"),
        ("State::status", "status"),
        ("Cache", "cache"),
        ("Etc::sourcelist", "sources.list"),
        ("Etc::sourceparts", "none"),
        ("Etc::preferences", "status"),
        ("Etc::preferencesparts", "none"),
    ];
    let apt = Command::new([
        "apt-get",
        "-qq",
        "-oDebug::NoLocking=1",
        "-oAPT::Architecture=amd64",
        "-oAPT::Architectures=amd64",
        "-oAcquire::ForceHash=SHA256",
    ])
    .args(places.map(|(setting, name)| format!("-oDir::{setting}={}", scratch.path().join(name).display())))
    .env(std::env::vars_os());
    unless_unreachable("Debian's index", apt.clone().args(["update", "--error-on=any"]).read())?;
    let listed = apt
        .args(["install", "--print-uris", "--no-install-recommends"])
        .args(base.specs.iter().map(|name| name.as_str()))
        .read_text();
    let listed = listed.map_err(|error| Failure::input(format!("apt cannot solve the base: {error}")))?;
    let mut packages = listed
        .lines()
        .map(|line| parse(line).with_context(|| format!("apt printed `{line}`")))
        .collect::<Result<Vec<_>>>()?;
    packages.retain(|package| !base.without.iter().any(|name| name.as_str() == package.name()));
    packages.sort_by(|left, right| left.name().cmp(right.name()));
    Ok(packages)
}

/// `'URL' NAME_VERSION_ARCHITECTURE.deb SIZE SHA256:HASH`
fn parse(line: &str) -> Option<DebianPackage> {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let [url, saved_as, _, hash] = Vec::from_iter(line.split(' '))[..] else { return None };
    let mut steps = url.trim_matches('\'').rsplit('/');
    let (name, source) = (steps.next()?, steps.next()?);
    Some(DebianPackage {
        file: decoded(&format!("{source}/{name}")),
        version: decoded(saved_as.split('_').nth(1)?),
        sha256: hash.strip_prefix("SHA256:")?.parse().ok()?,
    })
}
