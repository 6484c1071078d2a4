//! What a bisection has seen so far. It is saved after each observation, so a killed run loses none, and it is removed when
//! the run ends, so that no later run trusts it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::verdict::Observation;
use crate::digest::Digest;
use crate::error::Failure;
use crate::progress;
use crate::store::cache::{self, Cache, read_json, write_json};

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Saved {
    /// Absent from the journals that the first release wrote, which have format 1.
    #[serde(default)]
    format: u32,
    /// By the digest of a candidate's inputs, and by that of its output.
    observations: BTreeMap<Digest, Observation>,
    /// The files that the command names and has never changed itself. If they change, it is another test.
    test_files: BTreeMap<PathBuf, Digest>,
}

pub struct Journal {
    file: PathBuf,
    saved: Saved,
    _lock: File,
}

impl Journal {
    /// Of `named_files`, those that exist are taken for parts of the test.
    pub fn open(cache: &Cache, id: &str, named_files: &[PathBuf], restart: bool) -> Result<Self> {
        let (lock, file) = (
            cache.lock(&format!("bisect-{id}"), "doing the same bisection")?,
            cache.internal(format!("bisections/{id}.json")),
        );
        let format = read_json::<serde_json::Value>(&file)?.and_then(|saved| saved["format"].as_u64());
        if let Some(format) = format.filter(|format| *format > FORMAT.into()) {
            bail!(
                Failure::other_format(file.display(), format, FORMAT)
                    .hint("resume the bisection with the gfxforge that began it, or delete that file")
            );
        }
        let earlier = read_json::<Saved>(&file)?.filter(|_| !restart).filter(|saved| {
            let changed = saved.test_files.iter().find(|(path, digest)| Digest::of_file(path).ok() != Some(**digest));
            changed
                .inspect(|(path, _)| progress::note(format!("starting afresh, because {} has changed", path.display())))
                .is_none()
        });
        let saved = earlier
            .inspect(|_| progress::note("resuming an interrupted bisection; `--restart` starts afresh"))
            .unwrap_or_else(|| {
                let files = named_files
                    .iter()
                    .filter(|path| path.is_file())
                    .filter_map(|path| Some((path.clone(), Digest::of_file(path).ok()?)));
                Saved { format: FORMAT, test_files: files.collect(), ..Saved::default() }
            });
        Ok(Self { file, saved, _lock: lock })
    }

    pub fn get(&self, key: Digest) -> Option<Observation> {
        self.saved.observations.get(&key).cloned()
    }

    pub fn record(&mut self, keys: &[Digest], observation: &Observation) -> Result<()> {
        self.saved.observations.extend(keys.iter().map(|key| (*key, observation.clone())));
        self.saved.test_files.retain(|path, digest| Digest::of_file(path).ok() == Some(*digest));
        write_json(&self.file, &self.saved)
    }

    pub fn close(self) -> Result<()> {
        Ok(cache::remove(&self.file)?)
    }
}
