//! Reads the GPU code objects out of a program or object file, in clang's offload bundle format.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use object::{Object, ObjectSection};

use crate::arch::Target;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// Far above any real bundle, and a bound on what a damaged header can make us allocate.
const LARGEST_BUNDLE: u64 = 4 << 30;
const SPIRV_MAGIC: [u8; 4] = 0x0723_0203_u32.to_le_bytes();

pub struct CodeObject {
    /// The target ID that the bundle gives, such as `gfx90a:xnack+`.
    pub target: String,
    pub bytes: Vec<u8>,
}

impl CodeObject {
    pub fn is_spirv(&self) -> bool {
        self.bytes.starts_with(&SPIRV_MAGIC)
    }

    /// Whether the code itself, and not only its label, is for `target`.
    pub fn is_for(&self, target: &Target) -> bool {
        let name = target.to_string();
        // The metadata note is MessagePack, where the byte after a string is never part of a target ID.
        let ends_at =
            |end: usize| self.bytes.get(end).is_none_or(|&next| next != b':' && !next.is_ascii_alphanumeric());
        // Recent LLVM spells the triple's environment out, and has other names for its architecture.
        let names_target = |environment: &&str| {
            let in_metadata = format!("-amd-amdhsa-{environment}-{name}");
            memchr::memmem::find_iter(&self.bytes, &in_metadata).any(|start| ends_at(start + in_metadata.len()))
        };
        let has_kernels = memchr::memmem::find(&self.bytes, b"amdhsa.target").is_some();
        self.target == name && (self.is_spirv() || !has_kernels || ["", "unknown"].iter().any(names_target))
    }
}

/// The device code of an ELF file's fat binaries, or of a bare bundle. Any other file has none.
pub fn code_objects(file: &[u8]) -> Result<Vec<CodeObject>> {
    let mut found = Vec::new();
    if file.starts_with(BUNDLE_MAGIC) || file.starts_with(COMPRESSED_MAGIC) {
        read_bundles(file, &mut found)?;
    } else if file.starts_with(b"\x7fELF")
        && let Some(section) = object::File::parse(file)?.section_by_name(".hip_fatbin")
    {
        read_bundles(section.data()?, &mut found)?;
    }
    Ok(found)
}

/// Each translation unit adds a bundle, and the linker pads between them.
fn read_bundles(mut data: &[u8], found: &mut Vec<CodeObject>) -> Result<()> {
    while let Some(start) = data.iter().position(|&byte| byte != 0) {
        data = &data[start..];
        let length = if data.starts_with(COMPRESSED_MAGIC) {
            let (bundle, length) = decompress(data)?;
            read_bundle(&bundle, found)?;
            length
        } else {
            read_bundle(data, found)?
        };
        data = data.get(length..).unwrap_or_default();
    }
    Ok(())
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).context("an offload bundle is cut short")
    }

    fn number(&mut self, width: usize) -> Result<usize> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }
}

/// Gives the bundle's length.
fn read_bundle(data: &[u8], found: &mut Vec<CodeObject>) -> Result<usize> {
    let mut fields = Fields(data.strip_prefix(BUNDLE_MAGIC).context("it is not an offload bundle")?);
    let mut end = 0;
    for _ in 0..fields.number(8)? {
        let (offset, size, id_length) = (fields.number(8)?, fields.number(8)?, fields.number(8)?);
        let id = String::from_utf8_lossy(fields.bytes(id_length)?);
        let bytes = data.get(offset..offset.saturating_add(size)).context("a code object lies outside its bundle")?;
        end = end.max(offset + size);
        if let Some((_, target)) = id.split_once("-amdhsa-").filter(|_| size > 0) {
            let target = target.trim_start_matches("unknown").trim_start_matches('-');
            found.push(CodeObject { target: target.to_owned(), bytes: bytes.to_vec() });
        }
    }
    Ok(end.max(data.len() - fields.0.len()))
}

/// Gives the bundle, and the length of its compressed form.
fn decompress(data: &[u8]) -> Result<(Vec<u8>, usize)> {
    let mut fields = Fields(&data[COMPRESSED_MAGIC.len()..]);
    let (version, method) = (fields.number(2)?, fields.number(2)?);
    // Version 2 put the total size before the uncompressed one, and version 3 widened both. A hash follows.
    fields.bytes(match version {
        1 => 4 + 8,
        2 => 4 + 4 + 8,
        3 => 8 + 8 + 8,
        _ => bail!("compressed offload bundles of version {version} are not known"),
    })?;
    let mut bundle = Vec::new();
    match method {
        0 => flate2::bufread::ZlibDecoder::new(&mut fields.0).take(LARGEST_BUNDLE).read_to_end(&mut bundle)?,
        1 => {
            let mut decoder = zstd::Decoder::with_buffer(&mut fields.0)?.single_frame();
            decoder.window_log_max(31)?;
            decoder.take(LARGEST_BUNDLE).read_to_end(&mut bundle)?
        }
        _ => bail!("an offload bundle is compressed by the unknown method {method}"),
    };
    ensure!((bundle.len() as u64) < LARGEST_BUNDLE, "an offload bundle expands past 4 GiB");
    Ok((bundle, data.len() - fields.0.len()))
}

/// Fails unless `file` holds code for each of `targets` and for no other.
pub fn require_exactly(file: &[u8], targets: &[Target]) -> Result<()> {
    let objects = code_objects(file)?;
    let is_covered = |target: &Target| objects.iter().any(|object| object.is_for(target));
    if !targets.iter().all(is_covered)
        || !objects.iter().all(|object| targets.iter().any(|target| object.is_for(target)))
    {
        bail!("it holds code for {}, where {} was asked for", targets_of(&objects), crate::arch::joined(targets, ", "));
    }
    Ok(())
}

pub fn targets_of(objects: &[CodeObject]) -> String {
    let held: std::collections::BTreeSet<&str> = objects.iter().map(|object| object.target.as_str()).collect();
    if held.is_empty() { "no GPU".into() } else { Vec::from_iter(held).join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metadata_names_the_target_in_any_spelling_of_the_triple() {
        let is_for_gfx90a = |isa: &str| {
            CodeObject { target: "gfx90a".into(), bytes: format!("amdhsa.target {isa} ").into() }
                .is_for(&Target::reported("gfx90a"))
        };
        assert!(
            ["amdgcn-amd-amdhsa--gfx90a", "amdgcn-amd-amdhsa-unknown-gfx90a", "amdgpu9.0a-amd-amdhsa-unknown-gfx90a"]
                .into_iter()
                .all(is_for_gfx90a)
        );
        assert!(
            !["amdgcn-amd-amdhsa--gfx90a:xnack+", "amdgcn-amd-amdhsa-unknown-gfx908"].into_iter().any(is_for_gfx90a)
        );
    }
}
