//! The cache that a team shares. Each key is a tag, whose manifest leads to the record, the tree and the files. Nothing enters
//! the store before it has been checked against the key, and a remote that fails is only ever a reason to build locally.

mod packs;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::error::Failure;
use crate::load::document::Text;
use crate::oci::reference::Reference;
use crate::oci::registry::Registry;
use crate::oci::{self, Content, Descriptor, Manifest, Repository};
use crate::progress;
use crate::store::{Record, Store, cache};

const FORMAT: u32 = 1;
/// The manifest's annotation with the format. Media types of our own would say it better, but GitLab's registry refuses them.
const FORMAT_NOTE: &str = "gfxforge.format";

pub struct Remote {
    /// As another run would be given it.
    pub name: String,
    repository: Repository,
    /// Why it is no longer asked in this run.
    trouble: OnceLock<String>,
    /// The keys whose entries proved damaged, which a push replaces.
    damaged: Mutex<BTreeSet<Digest>>,
}

/// The configuration of an entry's manifest.
#[derive(Serialize, Deserialize)]
struct Listing {
    record: Record,
    /// How many of the tree's distinct files each pack holds.
    packs: Vec<usize>,
}

/// What the remote says that it has for a key.
pub struct Offer {
    pub record: Record,
    packs: Vec<usize>,
    layers: Vec<Descriptor>,
}

fn check_format(manifest: &Manifest) -> Result<()> {
    match manifest.annotations.get(FORMAT_NOTE).and_then(|format| format.parse::<u32>().ok()) {
        Some(FORMAT) => Ok(()),
        Some(format) => bail!(Failure::other_format("its entry", format, FORMAT)),
        None => bail!("it has something else under the tag of a key"),
    }
}

impl Remote {
    /// Contacts nothing.
    pub fn open(written: &Text, offline: bool) -> Result<Self> {
        let folder = match url::Url::parse(written).ok().filter(|url| url.scheme() == "file") {
            Some(url) => Some(url.to_file_path().map_err(|()| written.error("this `file:` URL has no absolute path"))?),
            None if Reference::names_a_host(written) => None,
            None if written.contains(':') && !written.contains('/') => {
                bail!(
                    written
                        .error("this registry needs a repository")
                        .hint("write it as in `registry.example:5000/team/cache`")
                )
            }
            None => Some(std::path::absolute(written.path_from_its_file())?),
        };
        let (name, repository) = match folder {
            Some(folder) => (folder.display().to_string(), Repository::Folder(folder.join(format!("v{FORMAT}")))),
            None => {
                let reference = Reference::parse(written).map_err(|failure| failure.at(written.place.clone()))?;
                if reference.tag.is_some() || reference.digest.is_some() {
                    bail!(written.error("a remote is a repository with no tag, since its tags are keys"));
                }
                (written.trim().to_owned(), Repository::Registry(Box::new(Registry::new(reference, offline))))
            }
        };
        Ok(Self { name, repository, trouble: OnceLock::new(), damaged: Mutex::default() })
    }

    fn folder(&self) -> Option<PathBuf> {
        if let Repository::Folder(inner) = &self.repository { inner.parent().map(Into::into) } else { None }
    }

    fn check_folder(&self) -> Result<()> {
        self.folder().map_or(Ok(()), |folder| cache::refuse_newer(&folder, FORMAT))
    }

    /// The manifest under `tag`. If the remote itself is at fault, it is given up, with one warning.
    fn look_up(&self, tag: &str) -> Result<Option<Manifest>> {
        if self.trouble.get().is_some() {
            return Ok(None);
        }
        match self.check_folder().and_then(|()| self.repository.manifest(tag)) {
            Err(error) if !error.is::<serde_json::Error>() => {
                self.give_up(format!("{error:#}"));
                Ok(None)
            }
            found => found,
        }
    }

    fn give_up(&self, reason: String) {
        if self.trouble.set(reason.clone()).is_ok() {
            progress::warn(format!("going on without the remote {}: {reason}", self.name));
        }
    }

    /// For a run that will not make the folder by pushing: a mistyped or unmounted one must not pass for an empty one.
    pub fn expect_to_exist(&self) {
        if self.folder().is_some_and(|folder| !folder.is_dir()) {
            self.give_up("there is no such folder".into());
        }
    }

    /// Why the remote was given up, if it was.
    pub fn trouble(&self) -> Option<&String> {
        self.trouble.get()
    }

    pub fn has_damage(&self) -> bool {
        !self.damaged.lock().is_empty()
    }

    /// For a key that a job has pushed since.
    pub fn trust_again(&self, key: Digest) {
        self.damaged.lock().remove(&key);
    }

    fn unless_damaged<T>(&self, component: &str, key: Digest, result: Result<T>) -> Option<T> {
        result
            .inspect_err(|error| {
                self.damaged.lock().insert(key);
                progress::warn(format!("cannot take {component} from {}: {error:#}", self.name));
            })
            .ok()
    }

    pub fn offer(&self, component: &str, key: Digest) -> Option<Offer> {
        let find = || {
            let Some(manifest) = self.look_up(&key.to_string())? else { return Ok(None) };
            check_format(&manifest)?;
            let Listing { record, packs } = manifest.config.parse(self.repository.blob(manifest.config.digest)?)?;
            ensure!(record.manifest.key() == key, "its record is that of another key");
            ensure!(record.provenance.flaw().is_none(), "it was not a clean build");
            ensure!(manifest.layers.len() == packs.len() + 1, "its manifest does not fit its record");
            Ok(Some(Offer { record, packs, layers: manifest.layers }))
        };
        if self.damaged.lock().contains(&key) { None } else { self.unless_damaged(component, key, find())? }
    }

    /// Brings the offers into the store, and gives the keys of those that came whole.
    pub fn pull(&self, store: &Store, offers: &[Offer]) -> BTreeSet<Digest> {
        let results = packs::pull(&self.repository, store, offers);
        let pulled = offers.iter().zip(results).filter_map(|(offer, result)| {
            let key = offer.record.manifest.key();
            self.unless_damaged(&offer.record.component, key, result).map(|()| key)
        });
        pulled.collect()
    }

    /// Whether it had to be sent.
    pub fn push(&self, store: &Store, record: &Record, jobs: usize) -> Result<bool> {
        let key = record.manifest.key();
        let send = || {
            self.check_folder()?;
            let replaces = match self.repository.manifest(&key.to_string()) {
                Ok(Some(manifest)) => {
                    check_format(&manifest)?;
                    if !self.damaged.lock().contains(&key) {
                        return Ok(false);
                    }
                    true
                }
                Ok(None) => false,
                Err(error) if error.is::<serde_json::Error>() => true,
                Err(error) => return Err(error),
            };
            let (packs, layers) = packs::push(&self.repository, store, record, jobs, replaces)?;
            self.publish(&key.to_string(), &Listing { record: record.clone(), packs }, layers)?;
            self.trust_again(key);
            Ok(true)
        };
        send().map_err(|error| self.failed_push(&record.component, &error))
    }

    fn failed_push(&self, what: &str, error: &anyhow::Error) -> anyhow::Error {
        Failure::surroundings(format!("cannot push {what} to {}: {error:#}", self.name))
            .hint("what was built is in the local cache; `gfxforge cache push` with the same options tries again")
            .into()
    }

    /// Some registries check that a configuration is an image's, and that there is a layer.
    fn publish(&self, tag: &str, content: &impl Serialize, mut layers: Vec<packs::Layer>) -> Result<()> {
        if layers.is_empty() {
            const EMPTY_TAR: [u8; 1024] = [0; 1024];
            let layer = Descriptor::of(oci::TAR_LAYER, &EMPTY_TAR);
            self.repository.put_blob(&layer, Content::Bytes(&EMPTY_TAR))?;
            layers.push((layer, Digest::of(EMPTY_TAR)));
        }
        let (layers, contents): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
        let bytes = serde_json::to_vec(&oci::image_config(contents, serde_json::to_value(content)?))?;
        let config = Descriptor::of(oci::CONFIG, &bytes);
        self.repository.put_blob(&config, Content::Bytes(&bytes))?;
        let annotations = [(FORMAT_NOTE.into(), FORMAT.to_string())].into();
        self.repository
            .put_manifest(tag, &serde_json::to_vec(&Manifest { annotations, ..Manifest::new(config, layers) })?)
    }

    /// Whether a root has passed these closing checks on a machine that pushed it.
    pub fn has_passed(&self, checks: &[Digest]) -> bool {
        self.look_up(&checks_tag(checks)).ok().flatten().is_some_and(|manifest| check_format(&manifest).is_ok())
    }

    pub fn push_passed(&self, checks: &[Digest]) -> Result<()> {
        let send = || match self.repository.manifest(&checks_tag(checks)).context("cannot look for them")? {
            Some(_) => Ok(()),
            None => self.publish(&checks_tag(checks), &serde_json::json!({"passed": checks}), Vec::new()),
        };
        send().map_err(|error| self.failed_push("the passed checks", &error))
    }
}

fn checks_tag(checks: &[Digest]) -> String {
    format!("passed-{}", Digest::of_json(&checks))
}
