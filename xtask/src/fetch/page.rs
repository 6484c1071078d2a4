//! Small documents that change, such as listings. They have no hash, and are never kept as downloads.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, bail};
use reqwest::blocking::Response;
use reqwest::header;
use url::Url;

use super::Fetcher;
use super::download::{LONGEST_PAUSE, Setback, refusal, with_retries};
use super::mirrors::redacted;

/// The only server that is shown a GitHub token.
const TOKEN_ORIGIN: &str = "https://api.github.com";
const LARGEST_PAGE: u64 = 256 << 20;

pub struct Page {
    pub text: String,
    /// The `Link` header, which leads to the next page.
    pub link: String,
}

impl Fetcher {
    pub fn page(&self, url: &str, github_token: Option<&str>) -> Result<Page> {
        let mut setbacks = Vec::new();
        for url in self.mirrors.rewritten(url) {
            let parsed = Url::parse(&url)?;
            let token = github_token.filter(|_| parsed.origin().ascii_serialization() == TOKEN_ORIGIN);
            let get = || {
                read_page(self.downloader.send(&parsed, false, |request| {
                    token.iter().fold(request, |request, token| request.bearer_auth(token))
                })?)
            };
            match with_retries(get, || 0) {
                Ok(page) => return Ok(page),
                Err(setback) => setbacks.push(format!("{}: {setback}", redacted(&url))),
            }
        }
        bail!("{}", setbacks.join("\n"))
    }
}

fn read_page(response: Response) -> Result<Page, Setback> {
    let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    if !response.status().is_success() {
        let reset = header("x-ratelimit-reset")
            .filter(|_| header("x-ratelimit-remaining").as_deref() == Some("0"))
            .and_then(|time| time.parse().ok());
        let wait = reset.map(|time| {
            (UNIX_EPOCH + Duration::from_secs(u32::into(time))).duration_since(SystemTime::now()).unwrap_or_default()
        });
        return Err(match wait {
            Some(wait) if wait <= LONGEST_PAUSE => {
                Setback::Passing("the rate limit is used up".into(), Some(wait + Duration::from_secs(1)))
            }
            Some(wait) => Setback::Final(format!(
                "the rate limit is used up for {} more minutes; GITHUB_TOKEN raises it",
                wait.as_secs().div_ceil(60)
            )),
            None => refusal(&response),
        });
    }
    let link = header(header::LINK.as_str()).unwrap_or_default();
    let text = std::io::read_to_string(std::io::Read::take(response, LARGEST_PAGE))
        .map_err(|error| Setback::Passing(error.to_string(), None))?;
    Ok(Page { text, link })
}
