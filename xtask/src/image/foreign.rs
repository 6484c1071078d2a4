//! Someone else's image as the base: from a registry, an OCI layout, or the archive that `docker save` or `podman save` writes.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::layer::{Layer, blob_path};
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::{Fetcher, PARALLEL_DOWNLOADS, archive};
use crate::oci::reference::Reference;
use crate::oci::registry::Registry;
use crate::oci::{self, Descriptor, Manifest, read_document};
use crate::progress::Task;
use crate::store::cache;

/// Indexes nest, but one in an index is the most that tools write.
const DEEPEST_INDEX: usize = 4;

pub struct BaseImage {
    /// `None` for a file, whose path would make the image differ between machines.
    pub name: Option<String>,
    pub digest: Digest,
    pub config: Value,
    pub layers: Vec<Layer>,
}

#[derive(Deserialize)]
struct Index {
    manifests: Vec<Descriptor>,
}

/// An entry of the `manifest.json` that Docker wrote before it took up OCI layouts.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Vec<String>,
}

impl BaseImage {
    pub fn get(fetcher: &Fetcher, written: &str) -> Result<Self> {
        let is_path = written.starts_with(['/', '.'])
            || written.ends_with(".tar")
            || Path::new(written).is_file()
            || Path::new(written).join("oci-layout").is_file();
        if is_path {
            let unreadable = |error| Failure::input(format!("cannot use {written} as the base: {error:#}"));
            return Ok(Self::from_path(fetcher, written.as_ref()).map_err(unreadable)?);
        }
        let reference = Reference::parse(written)?;
        Self::from_registry(fetcher, &Registry::new(reference.clone(), fetcher.offline))
            .with_context(|| format!("cannot use {reference} as the base"))
    }

    fn from_registry(fetcher: &Fetcher, registry: &Registry) -> Result<Self> {
        let (cache, reference) = (&fetcher.store.cache, &registry.reference);
        let kept = |digest: Digest, open: &dyn Fn() -> Result<Box<dyn Read>>| {
            let path = blob_path(cache, digest);
            if !path.exists() {
                let mut file = cache.scratch_file()?;
                ensure!(
                    Digest::of_copy(open()?, &mut file)? == digest,
                    "{} has the wrong checksum",
                    oci::name_of(digest)
                );
                cache::keep(file, &path)?;
            }
            cache::mark_used(&path);
            Ok(path)
        };
        let manifest = |name: &str| registry.manifest(name)?.context("the registry has no such image");
        let top = match reference.digest {
            Some(digest) => digest,
            None => {
                let bytes = manifest(reference.tag_or_latest())?;
                cache::write_atomically(&blob_path(cache, Digest::of(&bytes)), &bytes).map(|()| Digest::of(&bytes))?
            }
        };
        let mut image = Self::from_manifest(
            top,
            &|digest| kept(digest, &|| Ok(Box::new(std::io::Cursor::new(manifest(&oci::name_of(digest))?)))),
            &|blob| kept(blob.digest, &|| Ok(Box::new(registry.blob(blob.digest)?.take(blob.size)))),
        )?;
        image.name = Some(Reference { digest: None, ..reference.clone() }.to_string());
        Ok(image)
    }

    fn from_path(fetcher: &Fetcher, path: &Path) -> Result<Self> {
        let store = &fetcher.store;
        let tree = (!path.is_dir()).then(|| archive::unpack(store, path, &|_| true)).transpose()?;
        let find = |name: &str| {
            let file = match &tree {
                Some(tree) => tree.file(name).map(|blob| store.blob_path(&blob)),
                None => crate::patterns::normalize(name).map(|name| path.join(name)).filter(|file| file.is_file()),
            };
            file.with_context(|| format!("it has no {name}"))
        };
        if let Ok(index) = find("index.json") {
            let checked = |digest: Digest| {
                let file = find(&format!("blobs/sha256/{digest}"))?;
                ensure!(Digest::of_file(&file)? == digest, "{} has the wrong checksum", oci::name_of(digest));
                Ok(file)
            };
            return Self::from_manifest(for_this_platform(read(&index)?)?, &checked, &|blob| checked(blob.digest));
        }
        let saved: Vec<Saved> =
            read(&find("manifest.json").context("it is neither an OCI layout nor an archive of Docker's")?)?;
        let [saved] = &saved[..] else { bail!("it holds {} images, not one", saved.len()) };
        let layer = |name: &String| {
            let file = find(name)?;
            let mut start = Vec::new();
            fs_err::File::open(&file)?.take(2).read_to_end(&mut start)?;
            let media_type = match start[..] {
                [0x1f, 0x8b] => oci::GZIP_LAYER,
                [0x28, 0xb5] => oci::ZSTD_LAYER,
                _ => oci::TAR_LAYER,
            };
            Ok((Descriptor::new(media_type, Digest::of_file(&file)?, fs_err::metadata(&file)?.len()), file))
        };
        let config = find(&saved.config)?;
        Self::new(Digest::of_file(&config)?, read(&config)?, saved.layers.iter().map(layer).collect::<Result<_>>()?)
    }

    /// `manifest` and `blob` give files that have been checked against their digests.
    fn from_manifest(
        top: Digest,
        manifest: &dyn Fn(Digest) -> Result<PathBuf>,
        blob: &(dyn Fn(&Descriptor) -> Result<PathBuf> + Sync),
    ) -> Result<Self> {
        let mut document: Value = read(&manifest(top)?)?;
        for _ in 0..DEEPEST_INDEX {
            if document.get("manifests").is_some() {
                document = read(&manifest(for_this_platform(serde_json::from_value(document)?)?)?)?;
            }
        }
        let Manifest { config, layers, .. } =
            serde_json::from_value(document).context("its manifest is not that of an image")?;
        let config = read(&blob(&config)?)?;
        let files = Task::start("base", "reading").map(&layers, PARALLEL_DOWNLOADS, blob);
        let with_oci_type = |(layer, file): (&Descriptor, Result<PathBuf>)| {
            let compression = ["gzip", "zstd"].into_iter().find(|name| layer.media_type.ends_with(name));
            let media_type =
                format!("{}{}", oci::TAR_LAYER, compression.map_or(String::new(), |name| format!("+{name}")));
            Ok((Descriptor::new(&media_type, layer.digest, layer.size), file?))
        };
        Self::new(top, config, layers.iter().zip(files).map(with_oci_type).collect::<Result<_>>()?)
    }

    fn new(digest: Digest, mut config: Value, layers: Vec<(Descriptor, PathBuf)>) -> Result<Self> {
        ensure!(config["os"] == "linux" && config["architecture"] == "amd64", "it is not for linux/amd64");
        let contents: Vec<Digest> = serde_json::from_value(config["rootfs"]["diff_ids"].clone())?;
        ensure!(
            contents.len() == layers.len() && !layers.is_empty(),
            "it has no layers, or other ones than its configuration lists"
        );
        if !config["config"].is_object() {
            config["config"] = Value::Object(Default::default());
        }
        if !config["config"]["Labels"].is_object() {
            config["config"]["Labels"] = Value::Null;
        }
        let layer = |((descriptor, file), content)| Layer { name: "base".into(), descriptor, content, file };
        Ok(Self { name: None, digest, config, layers: layers.into_iter().zip(contents).map(layer).collect() })
    }
}

fn read<T: serde::de::DeserializeOwned>(file: &Path) -> Result<T> {
    Ok(serde_json::from_slice(&read_document(fs_err::File::open(file)?)?)?)
}

fn for_this_platform(index: Index) -> Result<Digest> {
    let fits = |entry: &&Descriptor| {
        entry.platform.as_ref().is_none_or(|platform| {
            platform["os"] == "linux"
                && platform["architecture"] == "amd64"
                && [None, Some("v1")].contains(&platform["variant"].as_str())
        })
    };
    let fitting = std::collections::BTreeSet::from_iter(index.manifests.iter().filter(fits).map(|entry| entry.digest));
    ensure!(fitting.len() == 1, "it holds {} images for linux/amd64, not one", fitting.len());
    fitting.into_iter().next().context("there is one")
}
