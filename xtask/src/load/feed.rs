//! A feed of ready-made toolchains as it is written. docs/feeds.md describes each key.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::document::Text;
use super::workspace::Workspace;
use crate::version::Range;

pub const FOLDER: &str = "toolchains/feeds";

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Feed {
    pub description: Text,
    /// The recipe that turns an entry's files into a root.
    pub recipe: Option<Text>,
    /// The toolchain that builds the same thing from source.
    pub toolchain: Option<Text>,
    /// Where an entry lists the commits that it was built from.
    pub manifest: Option<Text>,
    /// The source of `toolchain` that has a tag with each entry's name.
    pub tagged_source: Option<Text>,
    pub pattern: Option<Text>,
    pub exclude: Option<Text>,
    /// For each processor, the families that serve it, best first. `*` is for every processor.
    pub families: BTreeMap<String, Vec<String>>,
    pub listing: Vec<Listing>,
}

impl Feed {
    pub fn load(workspace: &Workspace, name: &Text) -> Result<Self> {
        workspace.parse_named("feed", FOLDER, name)
    }
}

/// One place that publishes entries. Where two have the same day, the later one is preferred.
#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Listing {
    pub name: Text,
    pub s3: Option<Bucket>,
    pub index: Option<Text>,
    pub github: Option<Releases>,
    pub conda: Option<Series>,
    pub folder: Option<Text>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Bucket {
    pub url: Text,
    #[serde(default)]
    pub prefix: Text,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Releases {
    pub url: Text,
    /// The names that the wanted asset has had.
    pub assets: Vec<Text>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Series {
    pub package: Text,
    pub versions: Option<Range>,
    /// What to install for each `${version}`.
    pub specs: Vec<Text>,
}
