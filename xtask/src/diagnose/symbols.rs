//! Finds the library in a build tree that defines an undefined symbol.
//!
//! Only symbol tables are read, since one library of a debug build can hold gigabytes. A failed build leaves partial
//! files behind, so whatever cannot be read is skipped.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use object::elf::{FileHeader32, FileHeader64, SHT_DYNSYM, SHT_SYMTAB};
use object::read::ReadCache;
use object::read::archive::ArchiveFile;
use object::read::elf::{FileHeader, Sym};
use object::{Endianness, FileKind};
use regex::Regex;
use walkdir::WalkDir;

use super::Finding;
use super::report::one_short_line;
use super::rules::regex;
use super::signature::function_name;

const MAX_LIBRARIES: usize = 4;

pub fn name_defining_libraries(findings: &mut [Finding], build_tree: &Path) {
    let mut searches: Vec<_> = findings.iter_mut().filter_map(Search::new).collect();
    if searches.is_empty() {
        return;
    }
    let mut libraries_read = 0;
    // Links are not followed: `libx.so` would only repeat `libx.so.1`.
    for entry in WalkDir::new(build_tree).sort_by_file_name().into_iter().flatten() {
        let name = entry.file_name().to_string_lossy();
        if entry.file_type().is_file() && (name.ends_with(".a") || name.ends_with(".so") || name.contains(".so.")) {
            let library = entry.path().strip_prefix(build_tree).unwrap_or(entry.path()).to_string_lossy();
            let read = for_each_definition(entry.path(), &mut |symbol, exported| {
                searches.iter_mut().for_each(|search| search.consider(symbol, exported, &library));
            });
            libraries_read += usize::from(read.is_some());
        }
    }
    for search in searches {
        search.finding.hint = Some(if libraries_read == 0 {
            format!("found no library to search under `{}`", build_tree.display())
        } else {
            search.hint()
        });
    }
}

struct Search<'a> {
    finding: &'a mut Finding,
    wanted: String,
    function: String,
    /// An identifier that the mangled name must hold. Looking for it is far cheaper than demangling.
    identifier: Finder<'static>,
    hidden_in: Option<String>,
    /// A library, and its function of the same name but another type.
    overload: Option<(String, String)>,
}

impl Search<'_> {
    fn new(finding: &mut Finding) -> Option<Search<'_>> {
        let symbol = finding.symbol.as_deref()?;
        let function = function_name(symbol);
        let names = function.split("operator").next().unwrap_or_default();
        let mut identifiers = names.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
        // Mangling abbreviates `std` and some of its members.
        let identifier = identifiers.find(|identifier| !identifier.is_empty()).filter(|_| !names.starts_with("std::"));
        let identifier = Finder::new(identifier.unwrap_or_default()).into_owned();
        Some(Search { wanted: comparable(symbol), function, identifier, hidden_in: None, overload: None, finding })
    }

    fn consider(&mut self, mangled: &[u8], exported: bool, library: &str) {
        if self.identifier.find(mangled).is_none() {
            return;
        }
        let symbol = demangle(&String::from_utf8_lossy(mangled));
        let defined_in = &mut self.finding.defined_in;
        if comparable(&symbol) != self.wanted {
            // A vtable has no parameters, and must not pass for an overload of its class's type information.
            let has_parameters = symbol.contains('(') || self.wanted.contains('(');
            if exported && has_parameters && self.overload.is_none() && function_name(&symbol) == self.function {
                self.overload = Some((library.to_owned(), symbol));
            }
        } else if !exported {
            self.hidden_in.get_or_insert_with(|| library.to_owned());
        } else if defined_in.len() < MAX_LIBRARIES && !defined_in.iter().any(|known| known == library) {
            defined_in.push(library.to_owned());
        }
    }

    fn hint(&self) -> String {
        if !self.finding.defined_in.is_empty() {
            let target = self.finding.target.as_ref().map_or(String::new(), |target| format!(" of `{target}`"));
            format!("defined in `{}`; add that library to the link{target}", self.finding.defined_in.join("` and `"))
        } else if let Some(library) = &self.hidden_in {
            format!("defined in `{library}` but not exported; check its visibility")
        } else if let Some((library, symbol)) = &self.overload {
            format!(
                "`{library}` defines `{}`; check that both sides use the same headers and ABI",
                one_short_line(symbol)
            )
        } else {
            // Nothing makes a library that is missing from the link get built before it.
            "not defined by any library built so far; `ninja -k 0` in the build tree builds the others".to_owned()
        }
    }
}

/// Calls `visit(mangled name, exported)`.
fn for_each_definition(library: &Path, visit: &mut dyn FnMut(&[u8], bool)) -> Option<()> {
    let data = &ReadCache::new(File::open(library).ok()?);
    match FileKind::parse(data).ok()? {
        // The index covers bitcode members and thin archives too.
        FileKind::Archive => {
            let index = ArchiveFile::parse(data).ok()?.symbols().ok()??;
            index.map_while(Result::ok).for_each(|symbol| visit(symbol.name(), true));
            Some(())
        }
        FileKind::Elf32 => for_each_elf_definition::<FileHeader32<Endianness>>(data, visit).ok(),
        FileKind::Elf64 => for_each_elf_definition::<FileHeader64<Endianness>>(data, visit).ok(),
        _ => None,
    }
}

fn for_each_elf_definition<Elf: FileHeader>(
    data: &ReadCache<File>,
    visit: &mut dyn FnMut(&[u8], bool),
) -> object::Result<()> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let sections = header.sections(endian, data)?;
    for (table_type, exported) in [(SHT_DYNSYM, true), (SHT_SYMTAB, false)] {
        let table = sections.symbols(endian, data, table_type)?;
        for symbol in table.iter().filter(|symbol| !symbol.is_undefined(endian)) {
            visit(table.symbol_name(endian, symbol)?, exported);
        }
    }
    Ok(())
}

/// The name as linkers print it, without a symbol version.
pub fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    // Without this check a C function named `f` would be read as the type `float`.
    let mangled = Some(symbol).filter(|symbol| symbol.starts_with("_Z"));
    let Some(name) = mangled.and_then(|symbol| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok()) else {
        return symbol.to_owned();
    };
    for (braced, plain) in [("{vtable(", "vtable for"), ("{vtt(", "VTT for")] {
        if let Some(class) = name.strip_prefix(braced).and_then(|rest| rest.strip_suffix(")}")) {
            return format!("{plain} {class}");
        }
    }
    name
}

/// Removes the differences between demanglers: spaces, and `4ul` against `(unsigned long)4`.
pub fn comparable(symbol: &str) -> String {
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| regex(r"([<,])(?:\([A-Za-z0-9_:]+\))?(-?[0-9]+)[ul]*"));
    LITERAL.replace_all(&symbol.replace(' ', ""), "$1$2").into_owned()
}
