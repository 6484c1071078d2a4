//! An image's profile as it is written: which of the toolchain's files it has, and the packages of its base.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::document::Text;
use super::workspace::Workspace;
use crate::digest::Digest;

pub const FOLDER: &str = "toolchains/images";

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Profile {
    #[serde(skip)]
    pub name: String,
    pub description: Text,
    pub files: Files,
    pub with_gfxforge: bool,
    pub env: BTreeMap<Text, Text>,
    pub base: Base,
}

#[derive(Default, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Base {
    pub suite: Text,
    pub specs: Vec<Text>,
    pub without: Vec<Text>,
    pub skip: Vec<Text>,
    /// Empty folders, with their modes.
    pub folders: BTreeMap<Text, u32>,
    pub link: BTreeMap<Text, Text>,
    pub write: BTreeMap<Text, Text>,
    /// Files made of all those that match a pattern.
    pub concatenate: BTreeMap<Text, Text>,
    /// A moment at which Debian's archive had all of `packages`.
    pub snapshot: Option<Text>,
    pub packages: Vec<DebianPackage>,
}

#[derive(Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DebianPackage {
    /// `SOURCE/NAME_VERSION_ARCHITECTURE.deb`, as in the pool.
    pub file: String,
    /// With the epoch, which the file's name lacks.
    pub version: String,
    pub sha256: Digest,
}

/// Which of the toolchain's files an image has.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Files {
    Runtime,
    #[default]
    Devel,
}

impl Profile {
    pub fn load(workspace: &Workspace, name: &str) -> Result<Self> {
        Ok(Self { name: name.to_owned(), ..workspace.parse_named("profile", FOLDER, &name.into())? })
    }
}

impl DebianPackage {
    /// The source package, and the file's name.
    pub fn place(&self) -> (&str, &str) {
        self.file.split_once('/').unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.place().1.split('_').next().unwrap_or_default()
    }

    pub fn architecture(&self) -> &str {
        self.file.trim_end_matches(".deb").rsplit('_').next().unwrap_or_default()
    }
}
