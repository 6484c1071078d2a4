//! The default base: pinned Debian packages, unpacked. None of their scripts is run; the profile has what those would make.

use anyhow::{Result, bail};

use super::layer::{Contents, Plan};
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::{Fetcher, Need};
use crate::load::document::Text;
use crate::load::profile::{Base, DebianPackage};
use crate::load::toolchain::DebianFile;
use crate::patterns::{Part, Patterns};
use crate::resolve::sources::{Archive, Origin, Source, inner_path};
use crate::store::tree::{Node, Tree};

pub fn plan<'a>(fetcher: &'a Fetcher, base: &'a Base) -> Plan<'a> {
    Plan {
        name: "base".into(),
        identity: Digest::of_json(base),
        top: "",
        contents: Box::new(|| contents(fetcher, base)),
    }
}

fn patterns(written: &[Text]) -> Result<Patterns> {
    let mut patterns = Patterns::default();
    written
        .iter()
        .try_for_each(|pattern| patterns.push(pattern).map_err(|failure| failure.at(pattern.place.clone())))?;
    Ok(patterns)
}

fn source_of(package: &DebianPackage, base: &Base) -> Source {
    let (source, file) = package.place();
    let debian = DebianFile { package: source.into(), file: file.into(), sha1: None, snapshot: base.snapshot.clone() };
    Source::whole(
        package.name(),
        Origin::Archive(Archive {
            sha256: package.sha256,
            urls: Vec::new(),
            debian: Some(debian.into()),
            first_use_pin: None,
        }),
    )
}

/// Downloads the packages, and unpacks none.
pub fn download(fetcher: &Fetcher, base: &Base) -> Result<()> {
    fetcher
        .download(base.packages.iter().flat_map(|package| fetcher.missing_files(&source_of(package, base))).collect())
}

fn contents(fetcher: &Fetcher, base: &Base) -> Result<Contents> {
    if let Some(name) =
        base.specs.iter().find(|name| base.packages.iter().all(|package| package.name() != name.as_str()))
    {
        bail!(
            name.error(format!("`{name}` is not pinned"))
                .hint("`gfxforge update --profile NAME` pins the packages of a profile")
        );
    }
    let (store, sources) =
        (&fetcher.store, Vec::from_iter(base.packages.iter().map(|package| source_of(package, base))));
    let part = Part { skip: patterns(&base.skip)?, ..Part::default() };
    let needs = Vec::from_iter(sources.iter().map(|source| Need { source, part: part.clone() }));
    fetcher.prepare(&needs)?;
    let mut tree = Tree::default();
    for need in &needs {
        tree.0.extend(fetcher.tree(need)?.0.clone());
    }
    for (path, pattern) in &base.concatenate {
        let pattern = patterns(std::slice::from_ref(pattern))?;
        let pieces = tree.0.keys().filter(|path| pattern.matches(path)).filter_map(|path| tree.file(path));
        let bytes = pieces.map(|blob| store.read(&blob)).collect::<Result<Vec<_>>>()?.concat();
        tree.insert(inner_path(path)?, store.add_text(&bytes)?);
    }
    tree.insert(
        "var/lib/dpkg/status".into(),
        store.add_text(base.packages.iter().map(status).collect::<String>().as_bytes())?,
    );
    for (path, text) in &base.write {
        tree.insert(inner_path(path)?, store.add_text(text.as_bytes())?);
    }
    for (path, target) in &base.link {
        tree.insert(inner_path(path)?, Node::Link(target.to_string()));
    }
    if let Some((outer, inner)) = tree.non_folder_parent() {
        bail!(Failure::input(format!("in the base, `{inner}` needs `{outer}` to be a folder")));
    }
    let folders = base.folders.iter().map(|(path, mode)| Ok((inner_path(path)?, *mode)));
    Ok((tree, folders.collect::<Result<_>>()?))
}

/// Scanners of images read this to learn what is installed.
fn status(package: &DebianPackage) -> String {
    format!(
        "Package: {}\nStatus: install ok installed\nArchitecture: {}\nSource: {}\nVersion: {}\n\n",
        package.name(),
        package.architecture(),
        package.place().0,
        package.version
    )
}
