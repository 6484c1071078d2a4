//! Solves a host tool lock's requirements again.

use std::collections::BTreeMap;

use anyhow::Result;
use toml_edit::Item;

use super::pin_file::{Change, PinFile, one_to_a_line, replace};
use crate::fetch::{Fetcher, conda};
use crate::load::toolchain::{CondaPackage, Host};

pub fn solve_again(fetcher: &Fetcher, host: &Host, file: &mut PinFile) -> Result<()> {
    let (packages, _) = fetcher.unless_unreachable("conda-forge's index", conda::solve(fetcher, &host.specs))?;
    let (before, after) = (by_name(&host.packages), by_name(&packages));
    let names: std::collections::BTreeSet<&&str> = before.keys().chain(after.keys()).collect();
    for name in names.into_iter().filter(|name| before.get(**name) != after.get(**name)) {
        let file_of = |packages: &BTreeMap<&str, &str>| packages.get(name).map(|file| (*file).to_owned());
        file.changes.push(Change {
            name: (*name).to_owned(),
            key: "file".into(),
            before: file_of(&before),
            after: file_of(&after),
        });
    }
    if file.changes.is_empty() {
        return Ok(());
    }
    let list = one_to_a_line(
        packages.iter().map(|package| [("file", package.file.to_string()), ("sha256", package.sha256.to_string())]),
    );
    match file.top().get_mut("packages").and_then(Item::as_value_mut) {
        Some(old) => replace(old, list.into()),
        None => drop(file.top().insert("packages", toml_edit::value(list))),
    }
    Ok(())
}

/// A package's file is `SUBDIR/NAME-VERSION-BUILD.conda`.
fn by_name(packages: &[CondaPackage]) -> BTreeMap<&str, &str> {
    let files = packages.iter().filter_map(|package| package.file.rsplit('/').next());
    files.map(|file| (file.rsplitn(3, '-').last().unwrap_or(file), file)).collect()
}
