//! Reads the wanted files of a tar archive or a Debian package straight into the store.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail};
use liblzma::bufread::XzDecoder;
use tar::EntryType;

use crate::error::Failure;
use crate::patterns;
use crate::store::tree::{self, Node, Tree};
use crate::store::{self, Store};

/// Several times the largest nightly, with its tests and debug information.
pub const LARGEST_EXPANSION: u64 = 128 << 30;
/// Any archive may hold this much, and a larger one this many times its own size. LLVM's source holds 11 times its size.
const ALWAYS_ALLOWED: u64 = 512 << 20;
const LARGEST_RATIO: u64 = 200;
/// LLVM's source has 150,000.
const MOST_ENTRIES: usize = 2_000_000;
/// For long names and extended attributes, which the tar crate reads into memory.
const LARGEST_HEADERS: u64 = 4 << 20;

/// A top folder with one of these names is content, not a wrapper.
const ROOT_FOLDERS: [&str; 4] = ["bin", "include", "lib", "share"];

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// All is inside one folder, which is dropped.
    Wrapped,
    Bare,
    /// A Debian package, whose absolute links start from its own top.
    System,
}

pub fn unpack(store: &Store, file: &Path, wanted: &dyn Fn(&str) -> bool) -> Result<Tree> {
    let open = || Ok::<_, std::io::Error>(BufReader::with_capacity(1 << 18, fs_err::File::open(file)?));
    let limit = fs_err::metadata(file)?.len().saturating_mul(LARGEST_RATIO).clamp(ALWAYS_ALLOWED, LARGEST_EXPANSION);
    // Whether there is one top folder, and which files hard links need, shows only while reading.
    let (mut shape, mut linked) =
        (if open()?.fill_buf()?.starts_with(b"!<arch>\n") { Shape::System } else { Shape::Wrapped }, HashSet::new());
    loop {
        let known_links = linked.len();
        let mut read = |reader: &mut dyn BufRead| read_tar(store, reader, shape, limit, wanted, &mut linked);
        match if shape == Shape::System { with_data_of_package(open()?, read)? } else { read(&mut open()?)? } {
            None => shape = Shape::Bare,
            Some(tree) if linked.len() == known_links => {
                if let Some((link, target)) = tree.escaping_link() {
                    bail!(
                        Failure::input(format!("its link `{link}` leads outside the archive, to `{target}`"))
                            .hint("`skip` it in the recipe")
                    );
                }
                return Ok(tree);
            }
            Some(_) => {}
        }
    }
}

fn with_data_of_package<T>(reader: impl Read, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
    let mut package = ar::Archive::new(reader);
    while let Some(member) = package.next_entry().transpose()? {
        if member.header().identifier().starts_with(b"data.tar") {
            return read(&mut BufReader::new(member));
        }
    }
    bail!("it is an ar archive, but not a Debian package")
}

/// Gives no more bytes than have been allowed.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| std::io::Error::other("the headers of an entry are past the limit of 4 MiB"))?);
        Ok(count)
    }
}

/// Decodes an xz file's blocks on all cores, and goes on through concatenated streams, as liblzma's own threads do not.
struct ParallelXz<R>(Option<XzDecoder<R>>);

impl<R: BufRead> ParallelXz<R> {
    fn new(reader: R) -> std::io::Result<Self> {
        /// Above this, blocks are decoded one at a time.
        const MEMORY_FOR_THREADS: u64 = 128 << 20;
        let mut builder = liblzma::stream::MtStreamBuilder::new();
        builder
            .threads(rayon::current_num_threads() as u32)
            .memlimit_threading(MEMORY_FOR_THREADS)
            .memlimit_stop(u64::MAX);
        Ok(Self(Some(XzDecoder::new_stream(reader, builder.decoder()?))))
    }
}

impl<R: BufRead> Read for ParallelXz<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while let Some(decoder) = &mut self.0 {
            let count = decoder.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            // Streams may be padded with zeros.
            while decoder.get_mut().fill_buf()?.first() == Some(&0) {
                decoder.get_mut().consume(1);
            }
            let has_more = !decoder.get_mut().fill_buf()?.is_empty();
            if let Some(finished) = self.0.take().filter(|_| has_more) {
                *self = Self::new(finished.into_inner())?;
            }
        }
        Ok(0)
    }
}

fn decompressed<'a>(mut reader: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match reader.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(ParallelXz::new(reader)?),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(reader)?),
        [b'P', b'K', 3, 4, ..] => {
            bail!(Failure::input("it is a zip file").hint("pin the tar archive of the same release"))
        }
        _ => Box::new(reader),
    })
}

/// Gives `None` if it is taken for wrapped and there is no single top folder. Adds to `linked` the files that were passed
/// over although a wanted hard link needs them, and keeps those that are already listed there.
fn read_tar(
    store: &Store,
    reader: impl BufRead,
    shape: Shape,
    limit: u64,
    wanted: &dyn Fn(&str) -> bool,
    linked: &mut HashSet<String>,
) -> Result<Option<Tree>> {
    let (ration, mut expanded, mut end_of_last) = (Cell::new(LARGEST_HEADERS), 0u64, 0);
    let mut archive = tar::Archive::new(Rationed(BufReader::with_capacity(1 << 18, decompressed(reader)?), &ration));
    let (mut tree, mut top) = (Tree::default(), None::<String>);
    let mut by_name = std::collections::HashMap::new();
    let inside = |name: &[u8]| {
        let name = String::from_utf8_lossy(name);
        patterns::normalize(&name).ok_or_else(|| Failure::input(format!("its entry `{name}` lies outside the archive")))
    };
    for (index, entry) in archive.entries()?.enumerate() {
        let entry = entry?;
        expanded =
            expanded.saturating_add(entry.size()).saturating_add(entry.raw_file_position().saturating_sub(end_of_last));
        end_of_last = entry.raw_file_position().saturating_add(entry.header().entry_size()?.max(entry.size()));
        if expanded > limit || index >= MOST_ENTRIES {
            let past = if expanded > limit {
                indicatif::HumanBytes(limit).to_string()
            } else {
                format!("{MOST_ENTRIES} entries")
            };
            bail!(Failure::input(format!("it expands past the limit for an archive of its size, {past}")));
        }
        ration.set(entry.size() + LARGEST_HEADERS);
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        let name = inside(&entry.path_bytes())?;
        let path = match name.split_once('/') {
            _ if shape != Shape::Wrapped => name.as_str(),
            Some((first, rest))
                if !ROOT_FOLDERS.contains(&first) && top.get_or_insert_with(|| first.to_owned()) == first =>
            {
                rest
            }
            _ => return Ok(None),
        };
        let is_wanted = wanted(path);
        if !is_wanted && !linked.contains(&name) {
            continue;
        }
        store::utf8(&entry.path()?)?;
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        let node = match kind {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let (size, executable) = (entry.size(), store::is_executable(entry.header().mode()?));
                Node::File(store.add_stream(entry, size, executable)?)
            }
            EntryType::Symlink => {
                let target = String::from_utf8(target)?;
                let from_top = target.strip_prefix('/').filter(|_| shape == Shape::System);
                Node::Link(from_top.map(|inner| tree::relative(patterns::parent(path), inner)).unwrap_or(target))
            }
            EntryType::Link => match (by_name.get(&inside(&target)?), inside(&target)?) {
                (Some(node), _) => Node::clone(node),
                (None, original) if linked.contains(&original) => bail!("its hard link `{name}` leads to no file"),
                (None, original) => {
                    linked.insert(original);
                    continue;
                }
            },
            _ => bail!(Failure::input(format!("its entry `{name}` is a device or a pipe"))),
        };
        if is_wanted {
            tree.insert(path.to_owned(), node.clone());
        }
        by_name.insert(name, node);
    }
    Ok(Some(tree))
}
