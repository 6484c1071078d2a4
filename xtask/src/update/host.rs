//! Solves a host tool lock's requirements again.

use std::collections::BTreeMap;

use anyhow::Result;

use super::pin_file::PinFile;
use crate::fetch::{Fetcher, conda, unless_unreachable};
use crate::load::toolchain::{CondaPackage, Host};

pub fn solve_again(fetcher: &Fetcher, host: &Host, file: &mut PinFile) -> Result<()> {
    let (packages, _) = unless_unreachable("conda-forge's index", conda::solve(fetcher, &host.specs))?;
    let files = |packages: &[CondaPackage]| {
        BTreeMap::from_iter(packages.iter().map(|package| (package.name().to_owned(), package.file_name().to_owned())))
    };
    let rows =
        packages.iter().map(|package| [("file", package.file.to_string()), ("sha256", package.sha256.to_string())]);
    file.set_packages(None, "file", [files(&host.packages), files(&packages)], rows).map(drop)
}
