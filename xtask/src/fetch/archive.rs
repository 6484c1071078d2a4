//! Reads the wanted files of a tar archive or a Debian package straight into the store.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail};
use tar::EntryType;

use crate::error::Failure;
use crate::patterns;
use crate::store::tree::{self, Node, Tree};
use crate::store::{self, Store};

/// A top folder with one of these names is content, not a wrapper.
const ROOT_FOLDERS: [&str; 4] = ["bin", "include", "lib", "share"];

pub fn unpack(store: &Store, file: &Path, wanted: &dyn Fn(&str) -> bool) -> Result<Tree> {
    let mut reader = BufReader::with_capacity(1 << 18, fs_err::File::open(file)?);
    if reader.fill_buf()?.starts_with(b"!<arch>\n") {
        let mut package = ar::Archive::new(reader);
        while let Some(member) = package.next_entry().transpose()? {
            if member.header().identifier().starts_with(b"data.tar") {
                return Ok(read_tar(store, BufReader::new(member), false, wanted, &mut Vec::new())?.unwrap_or_default());
            }
        }
        bail!("it is an ar archive, but not a Debian package");
    }
    // Whether there is one top folder, and which files hard links need, shows only while reading.
    let (mut drop_top, mut linked) = (true, Vec::new());
    loop {
        let known_links = linked.len();
        let reader = BufReader::with_capacity(1 << 18, fs_err::File::open(file)?);
        match read_tar(store, reader, drop_top, wanted, &mut linked)? {
            None => drop_top = false,
            Some(tree) if linked.len() == known_links => return Ok(tree),
            Some(_) => {}
        }
    }
}

fn decompressed<'a>(mut reader: impl BufRead + 'a) -> Result<Box<dyn Read + 'a>> {
    Ok(match reader.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(reader)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(reader)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(reader)?),
        [b'P', b'K', 3, 4, ..] => {
            bail!(Failure::input("it is a zip file").hint("pin the tar archive of the same release"))
        }
        _ => Box::new(reader),
    })
}

/// Gives `None` if `drop_top` is set and there is no single top folder. Adds to `linked` the files that were passed
/// over although a wanted hard link needs them, and keeps those that are already listed there.
fn read_tar(
    store: &Store,
    reader: impl BufRead,
    drop_top: bool,
    wanted: &dyn Fn(&str) -> bool,
    linked: &mut Vec<String>,
) -> Result<Option<Tree>> {
    let mut archive = tar::Archive::new(BufReader::with_capacity(1 << 18, decompressed(reader)?));
    let (mut tree, mut top) = (Tree::default(), None::<String>);
    let mut by_name = std::collections::HashMap::new();
    let inside = |name: &[u8]| {
        let name = String::from_utf8_lossy(name);
        patterns::normalize(&name).ok_or_else(|| Failure::input(format!("its entry `{name}` lies outside the archive")))
    };
    for entry in archive.entries()? {
        let entry = entry?;
        let kind = entry.header().entry_type();
        if kind.is_dir() || kind.is_pax_global_extensions() {
            continue;
        }
        let name = inside(&entry.path_bytes())?;
        let path = match name.split_once('/') {
            _ if !drop_top => name.as_str(),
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
                if tree::link_destination(path, &target).is_none() {
                    bail!(
                        Failure::input(format!("its link `{name}` leads outside the archive, to `{target}`"))
                            .hint("`skip` it in the recipe")
                    );
                }
                Node::Link(target)
            }
            EntryType::Link => match (by_name.get(&inside(&target)?), inside(&target)?) {
                (Some(node), _) => Node::clone(node),
                (None, original) if linked.contains(&original) => bail!("its hard link `{name}` leads to no file"),
                (None, original) => {
                    linked.push(original);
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
