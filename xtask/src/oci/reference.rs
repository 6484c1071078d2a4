//! The name of an image or of a registry's repository, as Docker spells it.

use std::sync::LazyLock;

use regex::Regex;

use crate::digest::Digest;
use crate::error::Failure;

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// Only a name that starts with `http://` goes without TLS.
    pub is_plain: bool,
    pub host: String,
    pub repository: String,
    pub tag: Option<String>,
    pub digest: Option<Digest>,
}

/// The distribution specification's grammar for a repository, a tag and a digest.
static AFTER_HOST: LazyLock<Regex> = LazyLock::new(|| {
    let word = "[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    Regex::new(&format!("^({word}(?:/{word})*)(?::([A-Za-z0-9_][A-Za-z0-9._-]*))?(?:@sha256:([0-9a-f]+))?$"))
        .expect("it is fixed")
});

impl Reference {
    /// Whether `text` starts with a registry's address, and so is neither a folder nor a name on Docker Hub.
    pub fn names_a_host(text: &str) -> bool {
        text.split_once('/').is_some_and(|(first, _)| {
            !first.starts_with(['.', '~']) && (first.contains(['.', ':']) || first == "localhost")
        })
    }

    pub fn parse(text: &str) -> Result<Self, Failure> {
        let text = text.trim().trim_end_matches('/');
        let (scheme, address) = text.split_once("://").unwrap_or(("docker", text));
        if address.rsplit_once('@').is_some_and(|(_, rest)| !rest.starts_with("sha256:"))
            || address.matches('@').count() > 1
        {
            return Err(Failure::input("a registry's name may have `@` only before `sha256:`")
                .hint("credentials come from Docker's configuration: use `docker login`"));
        }
        let wrong = || {
            Failure::input(format!("`{text}` is not the name of an image or a repository"))
                .hint("write it as in `registry.example/team/rocm:7.0`, with the part before the tag in lower case")
        };
        let (host, rest) = match address.split_once('/') {
            Some(parts) if scheme.starts_with("http") || Self::names_a_host(address) => parts,
            None if scheme.starts_with("http") => return Err(wrong()),
            _ => (DOCKER_HUB, address),
        };
        let host = if host == "index.docker.io" { DOCKER_HUB } else { host };
        let is_host = host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
            && url::Url::parse(&format!("https://{host}/")).is_ok();
        let is_known = ["http", "https", "docker", "oci"].contains(&scheme);
        let parts = AFTER_HOST.captures(rest).filter(|_| is_host && is_known).ok_or_else(wrong)?;
        let tag = parts.get(2).map(|tag| tag.as_str().to_owned());
        if parts[1].len() > 255 || tag.as_ref().is_some_and(|tag| tag.len() > 128) {
            return Err(wrong());
        }
        let library = if host == DOCKER_HUB && !parts[1].contains('/') { "library/" } else { "" };
        Ok(Self {
            is_plain: scheme == "http",
            host: host.to_owned(),
            repository: format!("{library}{}", &parts[1]),
            tag,
            digest: parts.get(3).map(|digest| digest.as_str().parse().map_err(|_| wrong())).transpose()?,
        })
    }

    pub fn tag_or_latest(&self) -> &str {
        self.tag.as_deref().unwrap_or("latest")
    }

    /// The address under which the repository's manifests and blobs lie.
    pub fn url(&self) -> String {
        let host = if self.host == DOCKER_HUB { "registry-1.docker.io" } else { &self.host };
        format!("{}://{host}/v2/{}/", if self.is_plain { "http" } else { "https" }, self.repository)
    }
}

impl std::fmt::Display for Reference {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.host, self.repository)?;
        self.tag.iter().try_for_each(|tag| write!(formatter, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(formatter, "@sha256:{digest}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_mean_what_they_mean_to_docker() {
        for (text, url, shown) in [
            ("debian", "https://registry-1.docker.io/v2/library/debian/", "docker.io/library/debian"),
            ("index.docker.io/a", "https://registry-1.docker.io/v2/library/a/", "docker.io/library/a"),
            ("rocm/dev:7.0", "https://registry-1.docker.io/v2/rocm/dev/", "docker.io/rocm/dev:7.0"),
            ("localhost:5000/a/b:V1", "https://localhost:5000/v2/a/b/", "localhost:5000/a/b:V1"),
            ("http://[::1]:5000/a/", "http://[::1]:5000/v2/a/", "[::1]:5000/a"),
            ("docker://registry.example/a__b", "https://registry.example/v2/a__b/", "registry.example/a__b"),
        ] {
            let reference = Reference::parse(text).unwrap();
            assert_eq!((reference.url().as_str(), reference.to_string().as_str()), (url, shown));
        }
        for text in ["", "a.b/C", "a.b/../c", "a.b/c?d", "a.b/c:-d", "http://a", "ftp://a.b/c", "a.b/c@sha256:12"] {
            assert!(Reference::parse(text).is_err(), "{text}");
        }
    }
}
