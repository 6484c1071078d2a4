//! What ELF files say of themselves. Only headers and small tables are read, however large the file.

use std::fs::File;
use std::ops::Range;

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, SectionHeader};
use object::{LittleEndian, ReadCache};

/// What a program or shared library asks of the loader.
#[derive(Default)]
pub struct Linking {
    pub needed: Vec<String>,
    /// The entries of RUNPATH or RPATH.
    pub search_path: Vec<String>,
    /// Such as `GLIBC_2.17`.
    pub symbol_versions: Vec<String>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `None` unless the file is dynamically linked, for x86-64.
pub fn linking(file: File) -> Option<Linking> {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let header = FileHeader64::parse(data).ok().filter(|header| header.e_machine(endian) == elf::EM_X86_64)?;
    let sections = header.sections(endian, data).ok()?;
    let (entries, names) = sections.dynamic(endian, data).ok()??;
    let (names, mut linking) = (sections.strings(endian, data, names).ok()?, Linking::default());
    for entry in entries {
        let value = || entry.string(endian, names).ok().map(text);
        match entry.d_tag(endian) {
            elf::DT_NEEDED => linking.needed.push(value()?),
            elf::DT_RUNPATH | elf::DT_RPATH => linking.search_path.extend(value()?.split(':').map(str::to_owned)),
            _ => {}
        }
    }
    if let Some((mut libraries, _)) = sections.gnu_verneed(endian, data).ok()? {
        while let Some((_, mut versions)) = libraries.next().ok()? {
            while let Some(version) = versions.next().ok()? {
                linking.symbol_versions.push(text(version.name(endian, names).ok()?));
            }
        }
    }
    Some(linking)
}

/// The name of each section, and where its bytes lie.
pub fn sections(file: File) -> Option<Vec<(String, Range<u64>)>> {
    let (data, endian) = (&ReadCache::new(file), LittleEndian);
    let table = FileHeader64::parse(data).ok()?.sections(endian, data).ok()?;
    let describe = |section| {
        let (start, size) = SectionHeader::file_range(section, endian)?;
        Some((text(table.section_name(endian, section).ok()?), start..start.checked_add(size)?))
    };
    Some(table.iter().filter_map(describe).collect())
}
