//! The formats in which publishers list their builds.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::mirrors::redacted;
use crate::fetch::{Fetcher, conda};
use crate::load::document::{Settings, Text};
use crate::load::feed::{Bucket, Listing, Releases, Series};
use crate::load::workspace::Workspace;
use crate::resolve::sources::{Origin, Source, Sources};
use crate::resolve::substitute::Scope;

/// Far more than any real listing has, and the end of one that goes round in a circle.
const MOST_PAGES: usize = 1000;
const ARCHIVE_ENDINGS: [&str; 6] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar.zst"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Content {
    Archive { url: String, size: Option<u64>, sha256: Option<Digest> },
    Install(std::path::PathBuf),
    CondaVersion,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub content: Content,
}

fn archive(name: &str, url: Url, size: Option<u64>, sha256: Option<Digest>) -> Listed {
    Listed { name: name.to_owned(), content: Content::Archive { url: url.into(), size, sha256 } }
}

/// `base` is the folder that a local listing is relative to.
pub fn list(workspace: &Workspace, fetcher: &Fetcher, listing: &Listing, base: &Path) -> Result<Vec<Listed>> {
    match listing {
        Listing { folder: Some(folder), .. } => folder_entries(&base.join(folder.as_str())),
        Listing { github: Some(releases), .. } => github_releases(fetcher, releases),
        Listing { conda: Some(series), .. } => {
            let versions = conda::versions(fetcher, &series.package)?.into_iter();
            let wanted = Vec::from_iter(
                versions.filter(|version| series.versions.as_ref().is_none_or(|range| range.contains(version))),
            );
            // The packages of one version are published hours apart, and sometimes not all.
            let complete = conda::has_all(
                fetcher,
                &wanted.iter().map(|version| specs_for(workspace, series, version)).collect::<Result<Vec<_>>>()?,
            )?;
            let names = wanted.into_iter().zip(complete).filter_map(|(name, is_complete)| is_complete.then_some(name));
            Ok(names.map(|name| Listed { name, content: Content::CondaVersion }).collect())
        }
        // A bucket gives sizes, and the page that shows the same files does not.
        Listing { s3: Some(bucket), index, .. } => s3_objects(fetcher, bucket)
            .or_else(|error| index.as_ref().map_or(Err(error), |url| index_page(fetcher, url))),
        Listing { index: Some(url), .. } => index_page(fetcher, url),
        _ => bail!(listing.name.error("a listing needs one of `s3`, `index`, `github`, `conda` and `folder`")),
    }
}

/// What to install for one version of a conda series.
pub fn specs_for(workspace: &Workspace, series: &Series, version: &str) -> Result<Vec<Text>> {
    let source =
        Source { version: Some(version.to_owned()), ..Source::whole(&series.package, Origin::Conda(Vec::new())) };
    let (sources, vars) = (Sources::from([(source.name.clone(), source)]), Settings::new());
    let mut scope = Scope { main_source: Some(&series.package), ..Scope::new(workspace, &sources, &[], &vars, "") };
    Ok(scope.texts(&series.specs)?.iter().map(|spec| spec.as_str().into()).collect())
}

/// The URL of the file `path` in the folder at `base`. S3 would read a plain `+` as a space.
fn file_url(base: &str, path: &str) -> Result<Url> {
    let mut url = Url::parse(base)?;
    url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().extend(path.split('/'));
    url.set_path(&url.path().replace('+', "%2B"));
    Ok(url)
}

fn index_page(fetcher: &Fetcher, url: &str) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct File {
        name: String,
    }
    let page = fetcher.page(url, None)?.text;
    let not_an_index = || format!("{} is not an index page: it assigns no array to `const files`", redacted(url));
    let array = page.split_once("const files").and_then(|(_, rest)| rest.split_once('=')).with_context(not_an_index)?.1;
    let files = serde_json::Deserializer::from_str(array)
        .into_iter::<Vec<File>>()
        .next()
        .with_context(not_an_index)?
        .with_context(not_an_index)?;
    files
        .iter()
        .map(|file| Ok(archive(&file.name, file_url(url.trim_end_matches("index.html"), &file.name)?, None, None)))
        .collect()
}

fn s3_objects(fetcher: &Fetcher, bucket: &Bucket) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Page {
        is_truncated: bool,
        next_continuation_token: Option<String>,
        #[serde(default)]
        contents: Vec<Object>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Object {
        key: String,
        size: u64,
    }
    let (mut found, mut token) = (Vec::new(), None::<String>);
    for _ in 0..MOST_PAGES {
        let mut url = Url::parse(&bucket.url)?;
        url.query_pairs_mut()
            .extend_pairs([("list-type", "2"), ("prefix", &bucket.prefix)])
            .extend_pairs(token.map(|token| ("continuation-token", token)));
        let page: Page = quick_xml::de::from_str(&fetcher.page(url.as_str(), None)?.text)
            .with_context(|| format!("{} is not an S3 listing", redacted(&bucket.url)))?;
        for Object { key, size } in &page.contents {
            found.push(archive(key.rsplit('/').next().unwrap_or(key), file_url(&bucket.url, key)?, Some(*size), None));
        }
        if !page.is_truncated {
            return Ok(found);
        }
        token =
            Some(page.next_continuation_token.context("the S3 listing is cut short, and has no token to go on with")?);
    }
    bail!("the listing has more than {MOST_PAGES} pages")
}

fn github_releases(fetcher: &Fetcher, releases: &Releases) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct Release {
        tag_name: String,
        assets: Vec<Asset>,
    }
    #[derive(Deserialize)]
    struct Asset {
        name: String,
        size: u64,
        browser_download_url: String,
        digest: Option<String>,
    }
    let token =
        ["GITHUB_TOKEN", "GH_TOKEN"].iter().find_map(|name| std::env::var(name).ok().filter(|token| !token.is_empty()));
    let (mut found, mut url) = (Vec::new(), Url::parse_with_params(&releases.url, [("per_page", "100")])?.to_string());
    for _ in 0..MOST_PAGES {
        let page = match fetcher.page(&url, token.as_deref()) {
            Err(error)
                if !found.is_empty()
                    && error.to_string().ends_with(&reqwest::StatusCode::UNPROCESSABLE_ENTITY.to_string()) =>
            {
                crate::progress::warn("GitHub lists only the latest 1,000 releases, so older entries are missing");
                return Ok(found);
            }
            page => page?,
        };
        for release in serde_json::from_str::<Vec<Release>>(&page.text)
            .with_context(|| format!("{} is not a list of releases", redacted(&url)))?
        {
            let Some(asset) =
                release.assets.iter().find(|asset| releases.assets.iter().any(|name| name.as_str() == asset.name))
            else {
                continue;
            };
            let sha256 = asset.digest.as_ref().and_then(|digest| digest.parse().ok());
            found.push(archive(&release.tag_name, Url::parse(&asset.browser_download_url)?, Some(asset.size), sha256));
        }
        let next = page
            .link
            .split(',')
            .find(|link| link.contains("rel=\"next\""))
            .and_then(|link| Some(link.split_once('<')?.1.split_once('>')?.0));
        let Some(next) = next else { return Ok(found) };
        url = next.to_owned();
    }
    bail!("the listing has more than {MOST_PAGES} pages")
}

fn folder_entries(folder: &Path) -> Result<Vec<Listed>> {
    let mut found = Vec::new();
    for entry in fs_err::read_dir(folder).map_err(|error| Failure::input(error.to_string()))? {
        let path = std::path::absolute(entry?.path())?;
        let Some(name) = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.')) else {
            continue;
        };
        if path.is_dir() {
            found.push(Listed { name: name.to_owned(), content: Content::Install(path.clone()) });
        } else if ARCHIVE_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
            let url = Url::from_file_path(&path).ok().context("the path is not absolute")?;
            found.push(archive(name, url, std::fs::metadata(&path).ok().map(|metadata| metadata.len()), None));
        }
    }
    Ok(found)
}
