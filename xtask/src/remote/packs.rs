//! An output's files on the wire: its tree, and then its distinct files end to end, cut into packs that move side by side.
//! The tree has each file's size and hash, so a pack needs no headers.

use std::collections::HashSet;
use std::io::{BufReader, Read};

use anyhow::{Result, ensure};

use super::Offer;
use crate::digest::{Digest, Hashing};
use crate::fetch::PARALLEL_DOWNLOADS;
use crate::fetch::archive::LARGEST_EXPANSION;
use crate::oci::{Content, Descriptor, Repository, ZSTD_LAYER};
use crate::progress::Task;
use crate::store::tree::{Blob, Tree};
use crate::store::{Record, Store};
use crate::{parallel, patterns};

/// A pack ends with the file that takes it past this size.
const PACK_SIZE: u64 = 32 << 20;
/// The tree of LLVM with its headers has under a megabyte.
const LARGEST_TREE: u64 = 256 << 20;

fn distinct_files(tree: &Tree) -> Vec<Blob> {
    let mut seen = HashSet::new();
    tree.blobs().filter(|blob| seen.insert(*blob)).collect()
}

fn size_of(pack: &[Blob]) -> u64 {
    pack.iter().map(|blob| blob.size).sum()
}

/// A layer, and the digest of its content before compression.
pub type Layer = (Descriptor, Digest);

/// Gives the number of files in each pack, and the layers. With `replaces`, what the remote says that it has is sent too.
pub fn push(
    repository: &Repository,
    store: &Store,
    record: &Record,
    jobs: usize,
    replaces: bool,
) -> Result<(Vec<usize>, Vec<Layer>)> {
    let (tree, task) = (store.tree(record.digest)?, Task::start(&record.component, "pushing"));
    let put = |descriptor: Descriptor, content: Content| {
        if replaces || !repository.has_blob(descriptor.digest)? {
            repository.put_blob(&descriptor, content)?;
        }
        anyhow::Ok(descriptor)
    };
    let (files, mut filled) = (distinct_files(&tree), 0);
    let packs = Vec::from_iter(files.split_inclusive(|blob| {
        filled += blob.size;
        filled >= PACK_SIZE && std::mem::take(&mut filled) > 0
    }));
    let send_pack = |pack: &&[Blob]| {
        let mut writer = Hashing::new(zstd::Encoder::new(Hashing::new(store.cache.scratch_file()?), 0)?);
        pack.iter().try_for_each(|blob| store.copy_checked(blob, &mut writer))?;
        let (content, _, encoder) = writer.finish();
        let (digest, size, file) = encoder.finish()?.finish();
        Ok((put(Descriptor::new(ZSTD_LAYER, digest, size), Content::File(file.path()))?, content))
    };
    let listing = zstd::encode_all(&serde_json::to_vec(&tree)?[..], 0)?;
    let first = (put(Descriptor::of(ZSTD_LAYER, &listing), Content::Bytes(&listing))?, record.digest);
    let rest = task.map(&packs, (jobs + 1).min(PARALLEL_DOWNLOADS), send_pack);
    Ok((packs.iter().map(|pack| pack.len()).collect(), [Ok(first)].into_iter().chain(rest).collect::<Result<_>>()?))
}

/// One result for each offer.
pub fn pull(repository: &Repository, store: &Store, offers: &[Offer]) -> Vec<Result<()>> {
    let task = Task::start(
        "remote",
        &format!(
            "pulling {}",
            crate::progress::some_of(&Vec::from_iter(offers.iter().map(|offer| &offer.record.component)))
        ),
    );
    let mut trees = parallel::map(offers, PARALLEL_DOWNLOADS, |offer| pull_tree(repository, offer));
    let mut packs: Vec<(usize, Digest, Vec<Blob>)> = Vec::new();
    for (index, (offer, pulled)) in offers.iter().zip(&trees).enumerate() {
        let Ok(tree) = pulled else { continue };
        let mut files = distinct_files(tree).into_iter();
        packs.extend(
            offer
                .packs
                .iter()
                .zip(&offer.layers[1..])
                .map(|(&count, layer)| (index, layer.digest, files.by_ref().take(count).collect())),
        );
    }
    packs.retain(|(.., files)| !files.iter().all(|blob| store.has(blob)));
    packs.sort_by_key(|(.., files)| std::cmp::Reverse(size_of(files)));
    // A second try gets past a connection that was cut.
    let results = task.map(&packs, PARALLEL_DOWNLOADS, |(_, digest, files)| {
        pull_pack(repository, store, *digest, files).or_else(|_| pull_pack(repository, store, *digest, files))
    });
    for ((index, ..), result) in packs.iter().zip(results) {
        if let Err(error) = result {
            trees[*index] = Err(error);
        }
    }
    let finish = |(offer, tree): (&Offer, Result<Tree>)| {
        let tree = tree?;
        store.add_tree(&tree)?;
        store.add_record(&Record { size: tree.size(), ..offer.record.clone() })
    };
    offers.iter().zip(trees).map(finish).collect()
}

fn pull_tree(repository: &Repository, offer: &Offer) -> Result<Tree> {
    let reader = zstd::Decoder::new(repository.blob(offer.layers[0].digest)?)?.take(LARGEST_TREE);
    let tree: Tree = serde_json::from_str(&std::io::read_to_string(reader)?)?;
    ensure!(tree.digest() == offer.record.digest, "its list of files has the wrong checksum");
    let is_inside = |path: &String| !path.is_empty() && patterns::normalize(path).as_ref() == Some(path);
    ensure!(tree.0.keys().all(is_inside) && tree.non_folder_parent().is_none(), "a path of it leaves the root");
    let size = tree.blobs().try_fold(0, |sum: u64, blob| sum.checked_add(blob.size));
    ensure!(size.is_some_and(|size| size <= LARGEST_EXPANSION), "it is larger than any toolchain");
    let packed = offer.packs.iter().try_fold(0, |sum: usize, count| sum.checked_add(*count));
    ensure!(packed == Some(distinct_files(&tree).len()), "its packs do not fit its list of files");
    Ok(tree)
}

fn pull_pack(repository: &Repository, store: &Store, digest: Digest, files: &[Blob]) -> Result<()> {
    let mut reader = zstd::Decoder::with_buffer(BufReader::with_capacity(1 << 18, repository.blob(digest)?))?;
    files.iter().try_for_each(|blob| store.add_expected(&mut reader, blob))
}
