//! Where an image goes: into one file for `docker load` and `podman load`, or to a registry.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::Image;
use crate::digest::Digest;
use crate::fetch::PARALLEL_DOWNLOADS;
use crate::oci::reference::Reference;
use crate::oci::registry::Registry;
use crate::oci::{self, Content, Descriptor};
use crate::progress::Task;
use crate::store::cache::{self, Cache, read_json, write_json};
use crate::store::checkout::Stamp;
use crate::store::tarball;

impl Image {
    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    /// The configuration and each distinct layer.
    fn blobs(&self) -> Vec<(Descriptor, Content<'_>)> {
        let mut seen = BTreeSet::new();
        let layers = self.layers.iter().filter(|layer| seen.insert(layer.descriptor.digest));
        let layers = layers.map(|layer| (layer.descriptor.clone(), Content::File(&layer.file)));
        layers.chain([(Descriptor::of(oci::CONFIG, &self.config), Content::Bytes(&self.config))]).collect()
    }

    /// An OCI layout in a tar file, with the `manifest.json` that Docker's older image store reads instead.
    pub fn save(&self, cache: &Cache, name: &Reference, file: &Path) -> Result<()> {
        let memo = cache.internal(format!(
            "layers/saved/{}.json",
            Digest::of(std::path::absolute(file)?.as_os_str().as_encoded_bytes())
        ));
        let state = || {
            std::fs::canonicalize(file)
                .ok()
                .filter(|file| file.is_file())
                .map(|file| (self.digest(), name.to_string(), Stamp::of(&file)))
        };
        if state().is_some_and(|state| read_json(&memo).ok().flatten() == Some(state)) {
            return Ok(());
        }
        let path = |digest: Digest| format!("blobs/sha256/{digest}");
        let mut manifest = Descriptor::of(oci::MANIFEST, &self.manifest);
        let mut blobs = self.blobs();
        blobs.push((manifest.clone(), Content::Bytes(&self.manifest)));
        manifest.annotations.insert("io.containerd.image.name".into(), name.to_string());
        manifest.annotations.insert("org.opencontainers.image.ref.name".into(), name.tag_or_latest().into());
        let layers = Vec::from_iter(self.layers.iter().map(|layer| path(layer.descriptor.digest)));
        let documents = [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "mediaType": oci::INDEX, "manifests": [manifest]})),
            (
                "manifest.json",
                json!([{"Config": path(Digest::of(&self.config)), "RepoTags": [name.to_string()], "Layers": layers}]),
            ),
        ];
        cache::replace_file(file, |file| {
            let mut archive = tar::Builder::new(file);
            for (name, document) in documents {
                let text = document.to_string();
                tarball::append(&mut archive, name, 0o644, text.len() as u64, |out| out.write_all(text.as_bytes()))?;
            }
            for folder in ["blobs/", "blobs/sha256/"] {
                archive.append_data(
                    &mut tarball::header(tar::EntryType::Directory, 0o755, 0),
                    folder,
                    std::io::empty(),
                )?;
            }
            for (blob, content) in blobs {
                tarball::append(&mut archive, &path(blob.digest), 0o644, blob.size, |out| match content {
                    Content::Bytes(bytes) => out.write_all(bytes),
                    Content::File(layer) => std::io::copy(fs_err::File::open(layer)?.file_mut(), out).map(drop),
                })?;
            }
            Ok(archive.finish()?)
        })?;
        write_json(&memo, &state())
    }

    /// Gives the digests of the blobs that the registry lacked. The tag comes last.
    pub fn push(&self, registry: &Registry) -> Result<BTreeSet<Digest>> {
        let send = |(blob, content): &(Descriptor, Content)| {
            if registry.has_blob(blob.digest)? {
                Ok(None)
            } else {
                registry.put_blob(blob, *content).map(|()| Some(blob.digest))
            }
        };
        let sent = Task::start("image", "pushing")
            .map(&self.blobs(), PARALLEL_DOWNLOADS, send)
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        registry.put_manifest(registry.reference.tag_or_latest(), &self.manifest)?;
        Ok(sent.into_iter().flatten().collect())
    }
}
