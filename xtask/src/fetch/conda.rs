//! conda-forge packages, through the rattler crates. Their async runtime lives only in this module.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rattler::install::{InstallOptions, PythonInfo, link_package_sync};
use rattler_conda_types::package::{CondaArchiveType, IndexJson, PackageFile};
use rattler_conda_types::prefix::Prefix;
use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, Matches, ParseStrictness, RepoDataRecord, Subdir,
};
use rattler_package_streaming::fs::{extract_conda, extract_tar_bz2};
use rattler_package_streaming::seek::read_package_file_content;
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rayon::prelude::*;

use super::Fetcher;
use crate::error::Failure;
use crate::load::document::Text;
use crate::load::toolchain::CondaPackage;
use crate::store::cache::{self, Cache};

/// Where a conda source has each package's licence texts, in a folder of the package's name.
pub const LICENSES: &str = "info/licenses";

pub fn channel_url(name: &str) -> String {
    format!("{}{name}", ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias)
}

/// The channel's records of the packages that `specs` name and, if `recursive`, of all that those may need.
fn index(fetcher: &Fetcher, specs: Vec<MatchSpec>, recursive: bool) -> Result<Vec<RepoData>> {
    let url = fetcher.mirrors.conda_channels().into_iter().next().context("no conda-forge mirror is configured")?;
    ensure!(!fetcher.offline || url.starts_with("file://"), "not tried, because of `--offline`");
    let gateway = Gateway::builder().with_cache_dir(fetcher.store.cache.internal("conda-index")).finish();
    let query = gateway.query([Channel::from_url(url::Url::parse(&url)?)], [Subdir::Linux64, Subdir::NoArch], specs);
    Ok(tokio::runtime::Runtime::new()?.block_on(query.recursive(recursive).execute())?.repodata)
}

fn parse_spec(spec: &Text) -> Result<MatchSpec, Failure> {
    MatchSpec::from_str(spec, ParseStrictness::Lenient).map_err(|error| spec.error(error.to_string()))
}

pub fn versions(fetcher: &Fetcher, package: &Text) -> Result<BTreeSet<String>> {
    let index = index(fetcher, vec![parse_spec(package)?], false)?;
    Ok(index.iter().flat_map(RepoData::iter).map(|record| record.package_record.version.to_string()).collect())
}

/// For each list of specs, whether the channel has a package for every one of them.
pub fn has_all(fetcher: &Fetcher, lists: &[Vec<Text>]) -> Result<Vec<bool>> {
    let lists: Vec<Vec<MatchSpec>> =
        lists.iter().map(|specs| specs.iter().map(parse_spec).collect()).collect::<Result<_, _>>()?;
    let index = index(fetcher, lists.concat(), false)?;
    let exists = |spec: &MatchSpec| index.iter().flat_map(RepoData::iter).any(|record| spec.matches(record));
    Ok(lists.iter().map(|specs| specs.iter().all(exists)).collect())
}

/// The packages, by name, that satisfy `specs` on the oldest system that we support, and the size of their files.
pub fn solve(fetcher: &Fetcher, specs: &[Text]) -> Result<(Vec<CondaPackage>, u64)> {
    const SYSTEM: [(&str, &str); 3] = [("__unix", "0"), ("__linux", "4.18"), ("__glibc", "2.28")];
    let specs: Vec<MatchSpec> = specs.iter().map(parse_spec).collect::<Result<_, _>>()?;
    let index = index(fetcher, specs.clone(), true)?;
    let virtual_package = |(name, version): (&str, &str)| {
        Ok(GenericVirtualPackage { name: name.parse()?, version: version.parse()?, build_string: "0".parse()? })
    };
    let task = SolverTask {
        specs,
        virtual_packages: SYSTEM.into_iter().map(virtual_package).collect::<Result<_>>()?,
        ..SolverTask::from_iter(&index)
    };
    let mut records = resolvo::Solver.solve(task).map_err(|error| Failure::input(error.to_string()))?.records;
    records.sort_by(|left, right| left.package_record.name.cmp(&right.package_record.name));
    let pin = |record: &RepoDataRecord| {
        let file = format!("{}/{}", record.package_record.subdir, record.identifier);
        let sha256 = record.package_record.sha256.with_context(|| format!("the index has no SHA-256 for {file}"))?;
        Ok(CondaPackage { file, sha256: hex::encode(sha256).parse().map_err(anyhow::Error::msg)? })
    };
    Ok((
        records.iter().map(pin).collect::<Result<_>>()?,
        records.iter().filter_map(|record| record.package_record.size).sum(),
    ))
}

/// The names of the packages that a downloaded one needs.
pub fn dependencies(file: &Path, package: &CondaPackage) -> Result<Vec<String>> {
    let kind = if package.file.ends_with(".conda") { CondaArchiveType::Conda } else { CondaArchiveType::TarBz2 };
    let text = read_package_file_content(fs_err::File::open(file)?, kind, IndexJson::package_path())?;
    let specs = IndexJson::from_str(str::from_utf8(&text)?)?.depends;
    Ok(specs.iter().filter_map(|spec| Some(spec.split([' ', '=', '<', '>', '[']).next()?.to_owned())).collect())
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
    for (package, (unpacked, index)) in packages.iter().zip(&extracted) {
        let options = InstallOptions {
            target_prefix: Some(prefix.to_owned()),
            platform: Some(Subdir::Linux64),
            python_info: python_info.clone(),
            allow_ref_links: Some(false),
            ..InstallOptions::default()
        };
        link_package_sync(unpacked, &target, Arc::clone(&claimed_paths), options)
            .with_context(|| format!("cannot install {}", package.file))?;
        let (texts, place) = (unpacked.join(LICENSES), folder.join(LICENSES).join(index.name.as_normalized()));
        if texts.is_dir() && !place.exists() {
            for name in crate::store::list_files(&texts)? {
                cache::with_parent(&place.join(&name), || fs_err::copy(texts.join(&name), place.join(&name)))?;
            }
        }
    }
    ["__clobbers__", "conda-meta", "CACHEDIR.TAG"].iter().try_for_each(|name| Ok(cache::remove(&folder.join(name))?))
}
