//! Toolchains and host tool locks as they are written. docs/toolchains.md describes each key.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::document::{Setting, Settings, Text, merge_settings};
use super::recipe::Patch;
use super::workspace::{self, Workspace};
use crate::arch::Catalogue;
use crate::digest::Digest;
use crate::error::Failure;

/// The one file in toolchains/ that is not a toolchain.
const CATALOGUE: &str = "targets";

#[derive(Clone, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Toolchain {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub is_feed_entry: bool,
    pub description: Option<Text>,
    pub status: Option<Maturity>,
    pub aliases: Vec<Text>,
    pub extends: Option<Text>,
    pub components: Vec<Text>,
    pub without: Vec<Text>,
    pub host: Option<Text>,
    pub variants: Vec<Text>,
    pub suites: Vec<Text>,
    pub variant: BTreeMap<Text, Variant>,
    pub prebuilt: BTreeMap<Text, Prebuilt>,
    pub recipe: BTreeMap<Text, Text>,
    pub vars: Settings,
    pub source: BTreeMap<Text, Source>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Maturity {
    Built,
    Planned,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Variant {
    pub description: Text,
    pub components: Vec<Text>,
    pub without: Vec<Text>,
    pub offer_for: Vec<Text>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Prebuilt {
    pub recipe: Option<Text>,
    pub always: bool,
    pub refuse: Option<Text>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Source {
    pub version: Option<Text>,
    pub url: Option<Setting>,
    pub sha256: Option<Digest>,
    pub debian: Option<DebianFile>,
    pub conda: Option<Vec<CondaPackage>>,
    pub git: Option<Text>,
    pub commit: Option<Text>,
    pub track: Option<Text>,
    pub submodules: bool,
    /// Where `--source NAME@REV` finds the commits of an archive.
    pub repository: Option<Text>,
    pub path: Option<Text>,
    pub from: Option<Text>,
    pub subdir: Option<Text>,
    /// Sources that may have to move with this one in order to build.
    pub in_step_with: Vec<Text>,
    pub version_from: Option<VersionFrom>,
    /// Patches that belong to this pin, not to a recipe.
    pub patch: Vec<Patch>,
    /// For an entry of a feed: the file that holds its hash. Its download goes once it is unpacked, as the store has it all.
    #[serde(skip)]
    pub first_use_pin: Option<PathBuf>,
    /// What `path` is relative to.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// Where `update` reads the version of a new commit.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct VersionFrom {
    pub file: Text,
    pub pattern: Text,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DebianFile {
    pub package: Text,
    pub file: Text,
    pub sha1: Option<Text>,
    /// A moment at which the archive had the file, as `YYYYMMDDThhmmssZ`.
    pub snapshot: Option<Text>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CondaPackage {
    pub file: String,
    pub sha256: Digest,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Host {
    #[serde(skip)]
    pub name: String,
    pub description: Text,
    pub specs: Vec<Text>,
    pub packages: Vec<CondaPackage>,
    pub vars: Settings,
}

impl CondaPackage {
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// The file is `SUBDIR/NAME-VERSION-BUILD.conda`.
    pub fn name(&self) -> &str {
        self.file_name().rsplitn(3, '-').last().unwrap_or_default()
    }
}

impl Host {
    pub fn load(workspace: &Workspace, name: &Text) -> Result<Self> {
        Ok(Self { name: name.to_string(), ..workspace.parse_named("host", "toolchains/hosts", name)? })
    }

    pub fn digest(&self) -> Digest {
        Digest::of_json(&self.packages.iter().map(|package| package.sha256).collect::<Vec<_>>())
    }
}

pub fn catalogue(workspace: &Workspace) -> Result<Catalogue> {
    workspace.parse_named("file", "toolchains", &CATALOGUE.into())
}

/// Where a toolchain's file is.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// In toolchains/, be it the workspace's or the built-in one.
    Named(String),
    File(PathBuf),
}

impl Location {
    pub fn is_path(reference: &str) -> bool {
        reference.ends_with(".toml") || reference.contains('/')
    }

    /// What a name, an alias or a path relative to `folder` refers to.
    pub fn find(workspace: &Workspace, reference: &Text, folder: &Path) -> Result<Self> {
        if Self::is_path(reference) {
            let file = fs_err::canonicalize(folder.join(reference.as_str()));
            return Ok(Self::File(file.map_err(|error| reference.error(error.to_string()))?));
        }
        let names = Toolchain::names(workspace);
        let exact = names.iter().find(|name| *name == reference.as_str());
        if let Some(name) = exact.or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(reference))) {
            return Ok(Self::Named(name.clone()));
        }
        let mut offered = Vec::new();
        for name in names {
            let location = Self::Named(name.clone());
            let Ok(toolchain) = location.read(workspace) else { continue };
            if toolchain.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(reference)) {
                return Ok(location);
            }
            offered.extend(toolchain.description.map(|_| name));
        }
        bail!(reference.unknown("toolchain", offered))
    }

    /// The folder that the file's relative paths start from.
    pub fn folder(&self, workspace: &Workspace) -> PathBuf {
        match self {
            Self::Named(_) => workspace.root.clone().unwrap_or_default().join("toolchains"),
            Self::File(file) => file.parent().unwrap_or(file).to_owned(),
        }
    }

    /// This file alone, without its base.
    pub fn read(&self, workspace: &Workspace) -> Result<Toolchain> {
        let parsed = match self {
            Self::Named(name) => workspace.parse_named("toolchain", "toolchains", &name.as_str().into())?,
            Self::File(file) => workspace::parse_file(file)?,
        };
        Ok(self.complete(workspace, parsed))
    }

    /// Adds what a toolchain gets from the place of its file.
    pub fn complete(&self, workspace: &Workspace, mut toolchain: Toolchain) -> Toolchain {
        toolchain.name = match self {
            Self::Named(name) => name.clone(),
            Self::File(file) => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        };
        toolchain.source.values_mut().for_each(|source| source.folder = self.folder(workspace));
        toolchain
    }

    /// What `extends` would say for it.
    pub fn reference(&self) -> String {
        if let Self::Named(name) = self { name.clone() } else { self.path() }
    }

    /// Absolute, or from the top of a workspace.
    pub fn path(&self) -> String {
        match self {
            Self::Named(name) => format!("toolchains/{name}.toml"),
            Self::File(file) => file.display().to_string(),
        }
    }

    /// The file exactly as it is saved.
    pub fn text(&self, workspace: &Workspace) -> Result<String> {
        match self {
            Self::Named(_) => workspace.text(&self.path()),
            Self::File(file) => Ok(fs_err::read_to_string(file)?),
        }
    }
}

impl Toolchain {
    pub fn names(workspace: &Workspace) -> Vec<String> {
        workspace.names("toolchains").into_iter().filter(|name| name != CATALOGUE).collect()
    }

    /// The toolchain with all that it extends folded in.
    pub fn load(workspace: &Workspace, reference: &Text) -> Result<Self> {
        Ok(Self::folded(Self::chain(workspace, reference)?.into_iter().map(|(_, toolchain)| toolchain)))
    }

    /// Each of `chain` on top of the next.
    pub fn folded(chain: impl DoubleEndedIterator<Item = Self>) -> Self {
        chain.rev().fold(Self::default(), |base, toolchain| toolchain.on_top_of(base))
    }

    /// The toolchain's own file, then each that it extends.
    pub fn chain(workspace: &Workspace, reference: &Text) -> Result<Vec<(Location, Self)>> {
        let mut chain: Vec<(Location, Self)> = Vec::new();
        let mut next = Some((reference.clone(), PathBuf::new()));
        while let Some((reference, folder)) = next {
            let location = Location::find(workspace, &reference, &folder)?;
            if let Some(start) = chain.iter().position(|(seen, _)| *seen == location) {
                let names: Vec<&str> = chain[start..].iter().map(|(_, toolchain)| &*toolchain.name).collect();
                bail!(cycle("toolchains extend", &names, &reference));
            }
            let toolchain = location.read(workspace)?;
            next = toolchain.extends.clone().map(|base| (base, location.folder(workspace)));
            chain.push((location, toolchain));
        }
        Ok(chain)
    }

    /// The source that `name` is a part of, or itself. The toolchain must have been resolved, which rules out cycles.
    pub fn whole_of<'a>(&'a self, name: &'a str) -> (&'a str, &'a Source) {
        let table = &self.source[name];
        table.from.as_ref().map_or((name, table), |whole| self.whole_of(whole))
    }

    /// All that matters to a build apart from the sources, in a form that can be compared.
    pub fn settings(&self) -> Digest {
        let vars = Vec::from_iter(self.vars.iter().map(|(name, setting)| (name, &setting.items)));
        let always_prebuilt = Vec::from_iter(
            self.prebuilt
                .iter()
                .filter(|(_, prebuilt)| prebuilt.always)
                .map(|(name, prebuilt)| (name, &prebuilt.recipe)),
        );
        Digest::of_json(&(&self.components, &self.variants, &self.host, &self.recipe, vars, always_prebuilt))
    }

    /// Of the source `name` and its parts, those that give `version`.
    pub fn with_version_of(&self, name: &str, version: Option<&str>) -> Vec<Text> {
        let follows = |(other, source): &(&Text, &Source)| {
            (other.as_str() == name || source.from.as_deref() == Some(name)) && source.version.as_deref() == version
        };
        self.source.iter().filter(follows).map(|(name, _)| name.clone()).collect()
    }

    pub fn recipe_of<'a>(&'a self, component: &'a Text) -> &'a Text {
        self.recipe.get(component).unwrap_or(component)
    }

    fn on_top_of(self, mut base: Self) -> Self {
        base.components.extend(self.components);
        base.components.retain(|component| !self.without.contains(component));
        base.without.extend(self.without);
        base.without.retain(|name| !base.components.contains(name));
        base.variants.extend(self.variants);
        base.suites.extend(self.suites);
        base.variant.extend(self.variant);
        base.prebuilt.extend(self.prebuilt);
        base.recipe.extend(self.recipe);
        // The key is replaced too, so that errors point at the file that won.
        base.source.retain(|name, _| !self.source.contains_key(name));
        base.source.extend(self.source);
        merge_settings(&mut base.vars, &self.vars);
        let host = self.host.or(base.host);
        Self {
            name: self.name,
            description: self.description,
            status: self.status,
            aliases: self.aliases,
            host,
            ..base
        }
    }
}

/// The error for `closing`, a reference back to the first of `names`.
pub fn cycle(what: &str, names: &[&str], closing: &Text) -> Failure {
    closing
        .error(format!("{what} each other in a cycle: {} -> {closing}", names.join(" -> ")))
        .hint("remove one of these links")
}
