//! Where a pinned file may be had, best place first.

use std::sync::{LazyLock, OnceLock};

use regex::Regex;

use crate::digest::Digest;
use crate::load::config::Config;
use crate::load::toolchain::{CondaPackage, DebianFile};
use crate::process::Command;
use crate::resolve::sources::Archive;

const DEBIAN: &str = "debian";
const DEBIAN_SNAPSHOT: &str = "debian-snapshot";
const CONDA_FORGE: &str = "conda-forge";
const DOWNLOADS: &str = "downloads";
/// Keeps every file that Debian ever published, by its SHA-1.
const DEFAULT_SNAPSHOT: &str = "https://snapshot.debian.org";

pub struct Mirrors {
    configured: Vec<(String, Vec<String>)>,
    apt: OnceLock<Vec<String>>,
}

impl Mirrors {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        const NAMES: [&str; 4] = [DEBIAN, DEBIAN_SNAPSHOT, CONDA_FORGE, DOWNLOADS];
        let mut configured = Vec::new();
        for (name, mirrors) in &config.mirrors {
            if !NAMES.contains(&name.as_str()) && !name.contains(':') {
                anyhow::bail!(name.unknown("mirror", NAMES).hint("or give the start of the URLs to replace"));
            }
            let urls = mirrors.items.iter().map(|url| {
                if url.contains(':') {
                    url.to_string()
                } else {
                    format!("file://{}", url.path_from_its_file().display())
                }
            });
            configured.push((name.to_string(), urls.collect()));
        }
        Ok(Self { configured, apt: OnceLock::new() })
    }

    pub fn of_archive(&self, archive: &Archive) -> Vec<String> {
        let mut urls = self.by_hash(archive.sha256);
        let in_pool = |pool: &str, DebianFile { package, file, .. }: &DebianFile| {
            let initial: String = package.chars().take(if package.starts_with("lib") { 4 } else { 1 }).collect();
            format!("{pool}/{initial}/{package}/{file}")
        };
        if let Some(debian) = &archive.debian {
            let pool = |mirror: &str| if mirror.contains("security") { "pool/updates/main" } else { "pool/main" };
            urls.extend(self.debian().iter().map(|mirror| under(mirror, &in_pool(pool(mirror), debian))));
        }
        urls.extend(archive.urls.iter().flat_map(|url| self.rewritten(url)));
        let snapshot = archive.debian.as_ref().and_then(|debian| {
            let by_time =
                debian.snapshot.as_ref().map(|time| in_pool(&format!("archive/debian/{time}/pool/main"), debian));
            debian.sha1.as_ref().map(|sha1| format!("file/{}", sha1.to_lowercase())).or(by_time)
        });
        if let Some(path) = snapshot {
            let default = [DEFAULT_SNAPSHOT.to_owned()];
            urls.extend(self.named(DEBIAN_SNAPSHOT).unwrap_or(&default).iter().map(|mirror| under(mirror, &path)));
        }
        urls
    }

    pub fn debian(&self) -> &[String] {
        self.named(DEBIAN).unwrap_or_else(|| self.apt.get_or_init(apt_mirrors))
    }

    pub fn of_conda_package(&self, package: &CondaPackage) -> Vec<String> {
        let channels = self.conda_channels();
        self.by_hash(package.sha256)
            .into_iter()
            .chain(channels.iter().map(|channel| under(channel, &package.file)))
            .collect()
    }

    pub fn conda_channels(&self) -> Vec<String> {
        self.named(CONDA_FORGE).map_or_else(|| vec![super::conda::channel_url(CONDA_FORGE)], <[String]>::to_vec)
    }

    /// The replacements for the longest configured start of `url`, or else `url` itself.
    pub fn rewritten(&self, url: &str) -> Vec<String> {
        let matching = self.configured.iter().filter(|(start, _)| start.contains(':') && url.starts_with(start));
        match matching.max_by_key(|(start, _)| start.len()) {
            Some((start, mirrors)) if start.ends_with('/') || url[start.len()..].starts_with('/') => {
                mirrors.iter().map(|mirror| under(mirror, url[start.len()..].trim_start_matches('/'))).collect()
            }
            Some((start, mirrors)) => mirrors.iter().map(|mirror| format!("{mirror}{}", &url[start.len()..])).collect(),
            None => vec![url.to_owned()],
        }
    }

    fn by_hash(&self, sha256: Digest) -> Vec<String> {
        self.named(DOWNLOADS).unwrap_or_default().iter().map(|mirror| under(mirror, &sha256.to_string())).collect()
    }

    fn named(&self, name: &str) -> Option<&[String]> {
        self.configured.iter().find(|(key, _)| key == name).map(|(_, mirrors)| mirrors.as_slice())
    }
}

fn under(base: &str, path: &str) -> String {
    format!("{}/{path}", base.trim_end_matches('/'))
}

/// The Debian mirrors that this machine's apt uses, the security archive last. Other systems have none.
fn apt_mirrors() -> Vec<String> {
    let command = Command::new(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]);
    let listed = command.env(std::env::vars_os()).read_text().unwrap_or_default();
    let is_debian =
        |uri: &&str| uri.starts_with("http") && ["/debian/", "/debian-security/"].iter().any(|end| uri.ends_with(end));
    let mut mirrors: Vec<String> = listed.lines().filter(is_debian).map(str::to_owned).collect();
    // Vendors publish under /debian too, so hosts that are plainly Debian's go first.
    mirrors.sort_by_key(|uri| (uri.contains("security"), !uri.contains(".debian."), uri.clone()));
    mirrors.dedup();
    mirrors
}

/// `text` with the password or token of each web address in it left out, for messages. It is not parsed, since the
/// addresses that fail to parse are the ones that get shown.
pub fn redacted(text: &str) -> String {
    static SECRETS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(https?://)(?:[^\s/@]*:[^\s@]*@|[^\s/]*@)?([^\s?'"]*)(?:\?[^\s'"]*)?"#).expect("it is fixed")
    });
    SECRETS.replace_all(text, "$1$2").into_owned()
}
