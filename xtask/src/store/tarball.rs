//! A tree as a tar stream that depends on nothing but the tree, and its compression on all cores.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use anyhow::Result;
use rayon::prelude::*;
use tar::{EntryType, Header};

use super::Store;
use super::tree::{Node, Tree};
use crate::patterns;

/// The start of 1980, which builds are told too. Some tools take a time of zero for a missing file.
pub const TIME: u64 = 315_532_800;
const BLOCK: u64 = 512;
/// Past this, more cores add only memory.
const MOST_PIECES_AT_ONCE: usize = 32;

pub fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_mtime(TIME);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Adds a file whose `size` bytes `write` puts straight into the stream.
pub fn append<W: Write>(
    archive: &mut tar::Builder<W>,
    path: &str,
    mode: u32,
    size: u64,
    write: impl FnOnce(&mut W) -> io::Result<()>,
) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, mode, size), path, io::empty())?;
    write(archive.get_mut())?;
    archive.get_mut().write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize])
}

/// Writes `tree` under `top`. `folders` adds empty ones, or gives one another mode.
pub fn write<W: Write>(store: &Store, tree: &Tree, top: &str, folders: &BTreeMap<String, u32>, writer: W) -> Result<W> {
    let mut archive = tar::Builder::new(writer);
    let paths = Vec::from_iter(tree.0.keys().map(|path| patterns::join(top, path)));
    let parents =
        paths.iter().chain(folders.keys()).flat_map(|path| path.match_indices('/').map(|(end, _)| &path[..end]));
    for folder in BTreeSet::from_iter(parents.chain(folders.keys().map(String::as_str))) {
        let mode = folders.get(folder).copied().unwrap_or(0o755);
        archive.append_data(&mut header(EntryType::Directory, mode, 0), format!("{folder}/"), io::empty())?;
    }
    for (path, entry) in paths.iter().zip(tree.0.values()) {
        match &entry.node {
            Node::Link(target) => archive.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
            Node::File(blob) => {
                append(&mut archive, path, if blob.executable { 0o755 } else { 0o644 }, blob.size, |out| {
                    store.copy_checked(blob, out)
                })?;
            }
        }
    }
    Ok(archive.into_inner()?)
}

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    fn piece_size(self) -> usize {
        if matches!(self, Self::Zstd) { 2 << 20 } else { 1 << 20 }
    }

    /// libdeflate, unlike the zlibs, gives the same bytes whichever instructions the processor has.
    fn compress(self, piece: &[u8]) -> io::Result<Vec<u8>> {
        const GZIP_LEVEL: i32 = 2;
        match self {
            Self::None => Ok(piece.to_vec()),
            Self::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(0)?;
                compressor.include_checksum(true)?;
                compressor.compress(piece)
            }
            Self::Gzip => {
                let mut compressor =
                    libdeflater::Compressor::new(libdeflater::CompressionLvl::new(GZIP_LEVEL).expect("it is in range"));
                let mut packed = vec![0; compressor.gzip_compress_bound(piece.len())];
                let size = compressor.gzip_compress(piece, &mut packed).map_err(io::Error::other)?;
                packed.truncate(size);
                Ok(packed)
            }
        }
    }
}

/// Compresses pieces of a fixed size, each as a gzip member or zstd frame, so the bytes do not depend on the number of cores.
pub struct Compressor<W> {
    compression: Compression,
    pending: Vec<u8>,
    batch_size: usize,
    writer: W,
}

impl<W: Write> Compressor<W> {
    pub fn new(compression: Compression, writer: W) -> Self {
        let batch_size = compression.piece_size() * (rayon::current_num_threads() * 4).min(MOST_PIECES_AT_ONCE);
        Self { compression, pending: Vec::new(), batch_size, writer }
    }

    fn drain(&mut self) -> io::Result<()> {
        let compression = self.compression;
        let packed: Vec<_> =
            self.pending.par_chunks(compression.piece_size()).map(|piece| compression.compress(piece)).collect();
        self.pending.clear();
        packed.into_iter().try_for_each(|piece| self.writer.write_all(&piece?))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.drain().map(|()| self.writer)
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(self.batch_size - self.pending.len());
        self.pending.extend_from_slice(&bytes[..count]);
        if self.pending.len() == self.batch_size {
            self.drain()?;
        }
        Ok(count)
    }

    /// A piece that ended early would change the bytes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn compressed_bytes_depend_on_neither_the_batch_nor_the_writes() {
        let mut random = fastrand::Rng::with_seed(11);
        let data = Vec::from_iter(std::iter::repeat_with(|| random.u8(..4)).take(2_500_000));
        let results = [1, 2, 5].map(|pieces| {
            let mut compressor =
                Compressor { batch_size: pieces << 20, ..Compressor::new(Compression::Gzip, Vec::new()) };
            data.chunks(random.usize(1000..2_000_000)).for_each(|chunk| compressor.write_all(chunk).unwrap());
            compressor.finish().unwrap()
        });
        let mut unpacked = Vec::new();
        flate2::read::MultiGzDecoder::new(&results[0][..]).read_to_end(&mut unpacked).unwrap();
        assert!(unpacked == data && results.iter().all(|result| *result == results[0]));
    }
}
