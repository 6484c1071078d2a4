//! Gets files by hash. A file appears in the downloads folder only after its hash has been checked.

use std::collections::BTreeMap;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::blocking::Client;
use reqwest::{StatusCode, header};
use url::Url;

use super::mirrors::redacted;
use crate::digest::Digest;
use crate::progress::{Task, Unit};
use crate::store::cache::{self, Cache};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// GitHub makes an archive when it is asked for, and can be silent this long over one of LLVM.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Tries in a row that bring no new bytes.
const MOST_TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Downloader {
    cache: Cache,
    offline: bool,
    client: OnceLock<Result<Client, String>>,
    /// Why each server could not be reached, so that a dozen files do not each wait to learn it.
    unreachable: Mutex<BTreeMap<String, String>>,
}

/// The bytes of all the downloads that run together.
pub struct Meter {
    task: Task,
    done: AtomicU64,
    total: AtomicU64,
}

impl Meter {
    pub fn start(what: &str) -> Self {
        Self { task: Task::start("download", what), done: AtomicU64::new(0), total: AtomicU64::new(0) }
    }

    fn add(&self, bytes: u64) {
        let done = self.done.fetch_add(bytes, Ordering::Relaxed) + bytes;
        self.task.advance(done, self.total.load(Ordering::Relaxed), Unit::Bytes);
    }
}

enum Setback {
    /// Worth another try, perhaps after the pause that the server asked for.
    Passing(String, Option<Duration>),
    Final(String),
    /// Our own disk failed, and no other mirror would help.
    Local(std::io::Error),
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

    /// Tries `urls` in turn. The error says what happened at each.
    pub fn get(&self, sha256: Digest, urls: &[String], meter: &Meter) -> Result<PathBuf> {
        let path = self.path(sha256);
        let _lock = self.cache.lock(&sha256.to_string(), "downloading the same file")?;
        if path.exists() {
            return Ok(path);
        }
        let partial = cache::created(self.cache.downloads())?.join(format!("{sha256}.part"));
        let mut setbacks = Vec::new();
        for url in urls {
            match self.get_checked(url, &partial, sha256, meter) {
                Ok(()) => return Ok(fs_err::rename(&partial, &path).map(|()| path)?),
                Err(Setback::Local(error)) => return Err(error.into()),
                Err(Setback::Passing(reason, _) | Setback::Final(reason)) => {
                    setbacks.push(format!("{}: {reason}", redacted(url)))
                }
            }
        }
        if std::fs::metadata(&partial).is_ok_and(|metadata| metadata.len() == 0) {
            cache::remove(&partial)?;
        }
        bail!("{}", if setbacks.is_empty() { "no mirror is known for it".into() } else { setbacks.join("\n") })
    }

    /// Downloads a file that has no pin yet, and gives its hash.
    pub fn get_unpinned(&self, urls: &[String], meter: &Meter) -> Result<Digest> {
        let mut setbacks = Vec::new();
        for url in urls {
            let partial = self.cache.scratch_file()?.into_temp_path();
            match self.transfer_with_retries(url, &partial, meter) {
                Ok(()) => {
                    let sha256 = Digest::of_file(&partial)?;
                    cache::created(self.cache.downloads())?;
                    fs_err::copy(&partial, self.path(sha256).with_extension("part"))?;
                    fs_err::rename(self.path(sha256).with_extension("part"), self.path(sha256))?;
                    return Ok(sha256);
                }
                Err(Setback::Local(error)) => return Err(error.into()),
                Err(Setback::Passing(reason, _) | Setback::Final(reason)) => {
                    setbacks.push(format!("{}: {reason}", redacted(url)))
                }
            }
        }
        bail!("{}", setbacks.join("\n"))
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
        if self.offline {
            return Err(Setback::Final("not tried, because of `--offline`".into()));
        }
        let (mut tries, mut furthest) = (0, 0);
        loop {
            let (reason, pause) = match self.transfer(&url, &mut file, meter) {
                Err(Setback::Passing(reason, pause)) => (reason, pause),
                finished => return finished,
            };
            let reached = file.metadata()?.len();
            tries = if reached > furthest { 1 } else { tries + 1 };
            furthest = furthest.max(reached);
            if tries == MOST_TRIES {
                return Err(Setback::Final(format!("{reason} ({MOST_TRIES} tries)")));
            }
            std::thread::sleep(pause.unwrap_or(FIRST_PAUSE * (1 << (tries - 1))).min(LONGEST_PAUSE));
        }
    }

    fn transfer(&self, url: &Url, file: &mut fs_err::File, meter: &Meter) -> Result<(), Setback> {
        let have = file.seek(std::io::SeekFrom::End(0))?;
        let mut response = self.request(url, have)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let continues = header(header::CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {have}-")));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => {}
            StatusCode::OK => file.set_len(0).and_then(|()| file.rewind())?,
            status @ (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE) => {
                file.set_len(0)?;
                return Err(Setback::Passing(status.to_string(), Some(Duration::ZERO)));
            }
            status
                if status.is_server_error()
                    || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status) =>
            {
                let pause =
                    header(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
                return Err(Setback::Passing(status.to_string(), pause));
            }
            status => return Err(Setback::Final(status.to_string())),
        }
        meter.total.fetch_add(response.content_length().unwrap_or(0), Ordering::Relaxed);
        let mut buffer = vec![0; 1 << 18];
        loop {
            match response.read(&mut buffer).map_err(|error| Setback::Passing(root_cause(error), None))? {
                0 => return Ok(()),
                count => file.write_all(&buffer[..count]).map(|()| meter.add(count as u64))?,
            }
        }
    }

    fn request(&self, url: &Url, from_byte: u64) -> Result<reqwest::blocking::Response, Setback> {
        let server = url.origin().ascii_serialization();
        let unreachable = || self.unreachable.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(reason) = unreachable().get(&server) {
            return Err(Setback::Final(reason.clone()));
        }
        let client = self.client.get_or_init(|| {
            let builder = Client::builder().user_agent(concat!("gfxforge/", env!("CARGO_PKG_VERSION")));
            // The pin is of the bytes as they are stored, even if a server labels a .tar.gz as gzip-encoded.
            let builder = builder.no_gzip().no_zstd().no_brotli().no_deflate();
            builder.connect_timeout(CONNECT_TIMEOUT).timeout(STALL_TIMEOUT).build().map_err(root_cause)
        });
        let mut request = client.as_ref().map_err(|reason| Setback::Final(reason.clone()))?.get(url.clone());
        if from_byte > 0 {
            request = request.header(header::RANGE, format!("bytes={from_byte}-"));
        }
        request.send().map_err(|error| {
            if !error.is_connect() {
                return Setback::Passing(root_cause(error.without_url()), None);
            }
            let reason = format!("cannot connect: {}", root_cause(error.without_url()));
            // A server that has sent part of the file is there, and may only be restarting.
            if from_byte > 0 {
                return Setback::Passing(reason, None);
            }
            unreachable().insert(server, reason.clone());
            Setback::Final(reason)
        })
    }
}

fn root_cause(error: impl std::error::Error + Send + Sync + 'static) -> String {
    anyhow!(error).root_cause().to_string()
}
