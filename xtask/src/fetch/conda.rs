//! conda-forge packages, through the rattler crates.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rattler::install::{InstallOptions, PythonInfo, link_package_sync};
use rattler_conda_types::package::{IndexJson, PackageFile};
use rattler_conda_types::prefix::Prefix;
use rattler_conda_types::{ChannelConfig, Subdir};
use rattler_package_streaming::fs::{extract_conda, extract_tar_bz2};
use rayon::prelude::*;

use crate::load::toolchain::CondaPackage;
use crate::store::cache::{self, Cache};

pub fn channel_url(name: &str) -> String {
    format!("{}{name}", ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias)
}

/// Installs downloaded packages into `folder`, rewritten to work at `prefix`. No script of theirs is run.
pub fn install(cache: &Cache, packages: &[CondaPackage], folder: &Path, prefix: &Path) -> Result<()> {
    let scratch = cache.scratch_folder()?;
    let extract = |package: &CondaPackage| -> Result<(PathBuf, IndexJson)> {
        let (file, unpacked) =
            (cache.downloads().join(package.sha256.to_string()), scratch.path().join(package.sha256.to_string()));
        let extract = if package.file.ends_with(".conda") { extract_conda } else { extract_tar_bz2 };
        extract(&file, &unpacked).with_context(|| format!("cannot unpack {}", package.file))?;
        let index = IndexJson::from_package_directory(&unpacked)?;
        Ok((unpacked, index))
    };
    let extracted: Vec<_> = packages.par_iter().with_max_len(1).map(extract).collect::<Result<_>>()?;
    let python = extracted.iter().map(|(_, index)| index).find(|index| index.name.as_normalized() == "python");
    let python_info = python
        .map(|index| {
            PythonInfo::from_version(
                index.version.version(),
                index.python_site_packages_path.as_deref(),
                Subdir::Linux64,
            )
        })
        .transpose()?;
    let (target, claimed_paths) = (Prefix::create(folder)?, Arc::default());
    // In the lock's order, so that the same package wins wherever two have the same file.
    for (package, (unpacked, _)) in packages.iter().zip(&extracted) {
        let options = InstallOptions {
            target_prefix: Some(prefix.to_owned()),
            platform: Some(Subdir::Linux64),
            python_info: python_info.clone(),
            allow_ref_links: Some(false),
            ..InstallOptions::default()
        };
        link_package_sync(unpacked, &target, Arc::clone(&claimed_paths), options)
            .with_context(|| format!("cannot install {}", package.file))?;
    }
    ["__clobbers__", "conda-meta", "CACHEDIR.TAG"].iter().try_for_each(|name| Ok(cache::remove(&folder.join(name))?))
}
