//! Gets files by hash. A file appears in the downloads folder only after its hash has been checked.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::{StatusCode, header};
use url::Url;

use super::mirrors::redacted;
use crate::digest::Digest;
use crate::progress::{Task, Unit};
use crate::store::cache::{self, Cache};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// GitHub makes an archive when it is asked for, and can be silent this long over one of LLVM.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Tries in a row that bring no new bytes.
const MOST_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Downloader {
    cache: Cache,
    offline: bool,
    client: OnceLock<Result<Client, String>>,
    /// Why each server could not be reached, so that a dozen files do not each wait to learn it.
    unreachable: Mutex<BTreeMap<String, String>>,
}

/// The bytes of all the downloads that run together.
#[derive(Default)]
pub struct Meter {
    task: Option<Task>,
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Meter {
    pub fn start(what: &str) -> Self {
        Self { task: Some(Task::start("download", what)), ..Self::default() }
    }

    /// For a download that nobody waits for yet.
    pub fn unseen() -> Self {
        Self::default()
    }

    /// Stops the downloads. What has arrived is kept, to be resumed.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    fn add(&self, bytes: u64) -> Result<(), Setback> {
        let done = self.done.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.task.iter().for_each(|task| task.advance(done, self.total.load(Ordering::Relaxed), Unit::Bytes));
        if self.cancelled.load(Ordering::Relaxed) {
            Err(Setback::Local(std::io::Error::other("cancelled")))
        } else {
            Ok(())
        }
    }
}

/// What happened at each URL of a file that none of them gave.
#[derive(Debug)]
pub struct Unavailable {
    account: String,
    /// Whether each server answered, and said that it has no such file.
    pub is_gone: bool,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.account.is_empty() { "no mirror is known for it" } else { &self.account })
    }
}

impl std::error::Error for Unavailable {}

pub enum Setback {
    /// Worth another try, perhaps after the pause that the server asked for.
    Passing(String, Option<Duration>),
    Gone(StatusCode),
    Final(String),
    /// The fault is on our side, so no other mirror would help.
    Local(std::io::Error),
}

impl fmt::Display for Setback {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Passing(reason, _) | Self::Final(reason) => formatter.write_str(reason),
            Self::Gone(status) => status.fmt(formatter),
            Self::Local(error) => error.fmt(formatter),
        }
    }
}

impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Self::Local(error)
    }
}

impl Downloader {
    pub fn new(cache: Cache, offline: bool) -> Self {
        Self { cache, offline, client: OnceLock::new(), unreachable: Mutex::default() }
    }

    pub fn path(&self, sha256: Digest) -> PathBuf {
        self.cache.downloads().join(sha256.to_string())
    }

    /// Tries `urls` in turn.
    pub fn get(&self, sha256: Digest, urls: &[String], meter: &Meter) -> Result<PathBuf> {
        let path = self.path(sha256);
        let _lock = self.cache.lock(&sha256.to_string(), "downloading the same file")?;
        if !path.exists() {
            let partial = self.partial(sha256)?;
            first_that_serves(urls, &partial, |url| self.get_checked(url, &partial, sha256, meter))?;
            fs_err::rename(&partial, &path)?;
        }
        Ok(path)
    }

    /// Downloads an archive that has no pin yet, and gives its hash.
    pub fn get_unpinned(&self, urls: &[String], meter: &Meter) -> Result<Digest> {
        let name = Digest::of(urls.join(" "));
        let _lock = self.cache.lock(&name.to_string(), "downloading the same file")?;
        let partial = self.partial(name)?;
        first_that_serves(urls, &partial, |url| {
            // With no hash to tell, parts from different mirrors must not be joined.
            if urls.len() > 1 {
                cache::remove(&partial)?;
            }
            self.transfer_with_retries(url, &partial, meter)?;
            let mut start = Vec::new();
            fs_err::File::open(&partial)?.take(256).read_to_end(&mut start)?;
            if start.trim_ascii().first().is_none_or(|&first| first == b'<') {
                cache::remove(&partial)?;
                return Err(Setback::Final("it sent a web page, not an archive".into()));
            }
            Ok(())
        })?;
        let sha256 = Digest::of_file(&partial)?;
        fs_err::rename(&partial, self.path(sha256))?;
        Ok(sha256)
    }

    fn partial(&self, name: Digest) -> Result<PathBuf> {
        Ok(cache::created(self.cache.downloads())?.join(format!("{name}.part")))
    }

    /// The length of a file, if its server tells.
    pub fn size(&self, url: &str) -> Option<u64> {
        let response =
            self.send(&Url::parse(url).ok()?, false, |request| request.header(header::RANGE, "bytes=0-0")).ok()?;
        let whole = response
            .headers()
            .get(header::CONTENT_RANGE)
            .and_then(|range| range.to_str().ok()?.rsplit('/').next()?.parse().ok());
        whole.or(response.content_length().filter(|_| response.status() == StatusCode::OK))
    }

    fn get_checked(&self, url: &str, partial: &Path, sha256: Digest, meter: &Meter) -> Result<(), Setback> {
        loop {
            let resumed = std::fs::metadata(partial).is_ok_and(|metadata| metadata.len() > 0);
            self.transfer_with_retries(url, partial, meter)?;
            let actual = Digest::of_file(partial)?;
            if actual == sha256 {
                return Ok(());
            }
            cache::remove(partial)?;
            // The start may have come from another mirror, so this one gets a try on its own.
            if !resumed {
                return Err(Setback::Final(format!("wrong checksum\n  expected {sha256}\n  received {actual}")));
            }
        }
    }

    fn transfer_with_retries(&self, url: &str, partial: &Path, meter: &Meter) -> Result<(), Setback> {
        let url = Url::parse(url).map_err(|error| Setback::Final(error.to_string()))?;
        let mut file = fs_err::OpenOptions::new().create(true).truncate(false).write(true).open(partial)?;
        if url.scheme() == "file" {
            let source = url.to_file_path().map_err(|()| Setback::Final("not an absolute path".into()))?;
            let mut source = std::fs::File::open(source).map_err(|error| Setback::Final(error.to_string()))?;
            file.set_len(0)?;
            return Ok(std::io::copy(&mut source, &mut file).map(drop)?);
        }
        with_retries(
            || self.transfer(&url, &mut file, meter),
            || std::fs::metadata(partial).map_or(0, |metadata| metadata.len()),
        )
    }

    fn transfer(&self, url: &Url, file: &mut fs_err::File, meter: &Meter) -> Result<(), Setback> {
        let have = file.seek(std::io::SeekFrom::End(0))?;
        let mut response = self.send(url, have > 0, |request| {
            if have > 0 { request.header(header::RANGE, format!("bytes={have}-")) } else { request }
        })?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let continues = header(header::CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {have}-")));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => {}
            StatusCode::OK => file.set_len(0).and_then(|()| file.rewind())?,
            status @ (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) => {
                file.set_len(0)?;
                return Err(Setback::Passing(status.to_string(), Some(Duration::ZERO)));
            }
            _ => return Err(refusal(&response)),
        }
        meter.total.fetch_add(response.content_length().unwrap_or(0), Ordering::Relaxed);
        let mut buffer = vec![0; 1 << 18];
        loop {
            match response.read(&mut buffer).map_err(|error| Setback::Passing(root_cause(error), None))? {
                0 => return Ok(()),
                count => file.write_all(&buffer[..count]).map(|()| meter.add(count as u64))??,
            }
        }
    }

    /// `was_reached` says that the server has sent part of the file, so it is there and may only be restarting.
    pub(super) fn send(
        &self,
        url: &Url,
        was_reached: bool,
        adapt: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Setback> {
        if self.offline {
            return Err(Setback::Final("not tried, because of `--offline`".into()));
        }
        let server = url.origin().ascii_serialization();
        if let Some(reason) = self.unreachable.lock().get(&server) {
            return Err(Setback::Final(reason.clone()));
        }
        let client = self.client.get_or_init(|| client_builder().build().map_err(root_cause));
        let request = client.as_ref().map_err(|reason| Setback::Final(reason.clone()))?.get(url.clone());
        adapt(request).send().map_err(|error| {
            if !error.is_connect() {
                return Setback::Passing(root_cause(error.without_url()), None);
            }
            let reason = format!("cannot connect: {}", root_cause(error.without_url()));
            if was_reached {
                return Setback::Passing(reason, None);
            }
            self.unreachable.lock().insert(server, reason.clone());
            Setback::Final(reason)
        })
    }
}

pub fn client_builder() -> ClientBuilder {
    let builder = Client::builder().user_agent(concat!("gfxforge/", env!("CARGO_PKG_VERSION")));
    // A pin is of the bytes as they are stored, even if a server labels a .tar.gz as gzip-encoded.
    builder.no_gzip().no_zstd().no_brotli().no_deflate().connect_timeout(CONNECT_TIMEOUT).timeout(STALL_TIMEOUT)
}

fn first_that_serves(urls: &[String], partial: &Path, get: impl Fn(&str) -> Result<(), Setback>) -> Result<()> {
    let (mut account, mut is_gone) = (Vec::new(), !urls.is_empty());
    for url in urls {
        match get(url) {
            Ok(()) => return Ok(()),
            Err(Setback::Local(error)) => return Err(error.into()),
            Err(setback) => {
                is_gone &= matches!(setback, Setback::Gone(_));
                account.push(format!("{}: {setback}", redacted(url)));
            }
        }
    }
    if std::fs::metadata(partial).is_ok_and(|metadata| metadata.len() == 0) {
        cache::remove(partial)?;
    }
    Err(Unavailable { account: account.join("\n"), is_gone }.into())
}

/// Tries again after passing setbacks, for as long as `progress` keeps growing and a few times more.
pub fn with_retries<T>(
    mut attempt: impl FnMut() -> Result<T, Setback>,
    progress: impl Fn() -> u64,
) -> Result<T, Setback> {
    let (mut tries, mut furthest) = (0, 0);
    loop {
        let (reason, pause) = match attempt() {
            Err(Setback::Passing(reason, pause)) => (reason, pause),
            finished => return finished,
        };
        tries = if progress() > furthest { 1 } else { tries + 1 };
        furthest = furthest.max(progress());
        if tries == MOST_TRIES {
            return Err(Setback::Final(format!("{reason} ({MOST_TRIES} tries)")));
        }
        std::thread::sleep(pause.unwrap_or(FIRST_PAUSE * (1 << (tries - 1))).min(LONGEST_PAUSE));
    }
}

/// What a status other than success means.
pub fn refusal(response: &Response) -> Setback {
    let status = response.status();
    let pause = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    match status {
        StatusCode::NOT_FOUND | StatusCode::GONE => Setback::Gone(status),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Setback::Passing(status.to_string(), pause),
        _ if status.is_server_error() || pause.is_some() => Setback::Passing(status.to_string(), pause),
        _ => Setback::Final(status.to_string()),
    }
}

pub fn root_cause(error: impl std::error::Error + Send + Sync + 'static) -> String {
    anyhow!(error).root_cause().to_string()
}
