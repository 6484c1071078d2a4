//! The OCI formats, and the two kinds of place that hold them: a registry's repository and a folder.

mod auth;
pub mod reference;
pub mod registry;

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use self::registry::Registry;
use crate::digest::Digest;
use crate::store::cache;

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const TAR_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const GZIP_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";
pub const ZSTD_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+zstd";
/// Registries must take manifests of 4 MB. Ours, and their configurations, have a few kilobytes.
pub const LARGEST_DOCUMENT: u64 = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    #[serde(serialize_with = "with_algorithm")]
    pub digest: Digest,
    pub size: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub platform: Option<Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub schema_version: u32,
    #[serde(default)]
    pub media_type: String,
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

fn with_algorithm<S: Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name_of(*digest))
}

pub fn name_of(digest: Digest) -> String {
    format!("sha256:{digest}")
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        Self { media_type: media_type.to_owned(), digest, size, annotations: BTreeMap::new(), platform: None }
    }

    pub fn of(media_type: &str, bytes: &[u8]) -> Self {
        Self::new(media_type, Digest::of(bytes), bytes.len() as u64)
    }

    /// Reads the small JSON document that this describes.
    pub fn parse<T: DeserializeOwned>(&self, reader: impl Read) -> Result<T> {
        let bytes = read_document(reader)?;
        ensure!(Digest::of(&bytes) == self.digest, "{} has the wrong checksum", name_of(self.digest));
        Ok(serde_json::from_slice(&bytes)?)
    }
}

impl Manifest {
    pub fn new(config: Descriptor, layers: Vec<Descriptor>) -> Self {
        Self { schema_version: 2, media_type: MANIFEST.into(), config, layers, annotations: BTreeMap::new() }
    }
}

/// `config` with the fields that every image's configuration must have. `contents` are the layers before compression.
pub fn image_config(contents: impl IntoIterator<Item = Digest>, mut config: Value) -> Value {
    config["architecture"] = "amd64".into();
    config["os"] = "linux".into();
    config["rootfs"] = json!({"type": "layers", "diff_ids": Vec::from_iter(contents.into_iter().map(name_of))});
    config
}

pub fn read_document(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(LARGEST_DOCUMENT + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_DOCUMENT, "a document is larger than 16 MiB");
    Ok(bytes)
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

impl Content<'_> {
    pub fn open(&self) -> std::io::Result<Box<dyn Read + Send>> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(std::io::Cursor::new(bytes.to_vec())),
            Self::File(path) => Box::new(fs_err::File::open(path)?),
        })
    }
}

pub enum Repository {
    Registry(Box<Registry>),
    /// `blobs/` by digest and `tags/` by name. An OCI layout has one index for all tags, which writers would fight over.
    Folder(PathBuf),
}

impl Repository {
    pub fn manifest(&self, tag: &str) -> Result<Option<Manifest>> {
        let bytes = match self {
            Self::Registry(registry) => registry.manifest(tag)?,
            Self::Folder(top) => match fs_err::File::open(top.join("tags").join(tag)) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
                file => Some(read_document(file?)?),
            },
        };
        bytes.map(|bytes| serde_json::from_slice(&bytes).context("its manifest is damaged")).transpose()
    }

    pub fn blob(&self, digest: Digest) -> Result<Box<dyn Read + Send>> {
        match self {
            Self::Registry(registry) => Ok(Box::new(registry.blob(digest)?)),
            Self::Folder(top) => Ok(Content::File(&top.join(format!("blobs/{digest}"))).open()?),
        }
    }

    pub fn has_blob(&self, digest: Digest) -> Result<bool> {
        match self {
            Self::Registry(registry) => registry.has_blob(digest),
            Self::Folder(top) => Ok(top.join(format!("blobs/{digest}")).is_file()),
        }
    }

    pub fn put_blob(&self, descriptor: &Descriptor, content: Content) -> Result<()> {
        match self {
            Self::Registry(registry) => registry.put_blob(descriptor, content),
            Self::Folder(top) => put_file(top, "blobs", &descriptor.digest.to_string(), content),
        }
    }

    /// This comes after all the blobs that the manifest names, so that no tag leads to a part of something.
    pub fn put_manifest(&self, tag: &str, manifest: &[u8]) -> Result<()> {
        match self {
            Self::Registry(registry) => registry.put_manifest(tag, manifest),
            Self::Folder(top) => put_file(top, "tags", tag, Content::Bytes(manifest)),
        }
    }
}

/// New folders get the permissions of the one around `top`, so that a group that shares it can all write.
fn put_file(top: &Path, kind: &str, name: &str, content: Content) -> Result<()> {
    let shared = cache::created(top.parent().context("the folder has no parent")?.to_owned())?;
    let mode = fs_err::metadata(shared)?.permissions().mode();
    for folder in [top, &top.join(kind)] {
        if std::fs::create_dir(folder).is_ok() {
            std::fs::set_permissions(folder, PermissionsExt::from_mode(mode)).ok();
        }
    }
    cache::replace_file(&top.join(kind).join(name), |file| Ok(std::io::copy(&mut content.open()?, file).map(drop)?))
}
