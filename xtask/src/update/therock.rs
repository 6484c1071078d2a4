//! Takes a toolchain's commits from the manifest that TheRock puts in each nightly.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Deserialize;
use toml_edit::{Table, Value};

use super::Update;
use super::pin_file::one_to_a_line;
use crate::error::Failure;
use crate::fetch::Fetcher;
use crate::load::document::Text;
use crate::load::toolchain::{Location, Toolchain};
use crate::load::workspace::{Workspace, as_saved_on_linux};
use crate::progress;
use crate::resolve::sources::commit_hash;

/// The source that holds the patches which a nightly was built with.
const PATCH_SOURCE: &str = "therock";
const REPOSITORY: &str = "https://github.com/ROCm/TheRock.git";

/// `share/therock/therock_manifest.json`
#[derive(Deserialize)]
pub struct Manifest {
    the_rock_commit: Option<String>,
    rocm_package_version: Option<String>,
    submodules: Vec<Submodule>,
}

#[derive(PartialEq, Deserialize)]
struct Submodule {
    submodule_name: String,
    submodule_url: String,
    pin_sha: Option<String>,
    #[serde(default)]
    patches: Vec<String>,
}

impl Manifest {
    pub fn read(file: &Path) -> Result<Self> {
        Self::parse(&file.display().to_string(), fs_err::read(file).map_err(|error| Failure::input(error.to_string()))?)
    }

    pub fn parse(name: &str, bytes: Vec<u8>) -> Result<Self> {
        let parsed = serde_json::from_slice(&as_saved_on_linux(bytes));
        parsed.map_err(|error| Failure::input(format!("{name} is not a TheRock manifest: {error}")).into())
    }

    /// The names of the submodules whose commits or patches differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let differing = other.submodules.iter().filter(|submodule| !self.submodules.contains(submodule));
        differing.map(|submodule| submodule.submodule_name.clone()).collect()
    }

    /// A new toolchain on top of `base`, with the manifest's commits and patches.
    pub fn update_of<'a>(&self, workspace: &'a Workspace, fetcher: &'a Fetcher, base: &Text) -> Result<Update<'a>> {
        let mut chain = Toolchain::chain(workspace, base)?;
        let (text, location) =
            (self.first_lines(&chain[0].0.reference()), Location::Named(format!("{}-nightly", chain[0].1.name)));
        chain.insert(0, (location.clone(), location.complete(workspace, Toolchain::default())));
        let mut update = Update::new(workspace, fetcher, chain, text)?;
        self.apply(&mut update).map(|()| update)
    }

    fn first_lines(&self, base: &str) -> String {
        let nightly = self
            .rocm_package_version
            .as_ref()
            .or(self.the_rock_commit.as_ref())
            .map_or(String::new(), |name| format!(" {name}"));
        format!(
            "description = {}\nextends = {}\n",
            Value::from(format!("The sources of TheRock's nightly{nightly}")),
            Value::from(base)
        )
    }

    fn apply(&self, update: &mut Update) -> Result<()> {
        let same_repository = |url: &str| url.trim_end_matches('/').trim_end_matches(".git").to_lowercase();
        let (mut pinned, mut left, mut has_patches) = (0, Vec::new(), false);
        for (name, source) in update.before.source.clone() {
            let Some(url) = &source.git else { continue };
            let submodule = self
                .submodules
                .iter()
                .find(|submodule| same_repository(&submodule.submodule_url) == same_repository(url));
            let Some((submodule, hash)) =
                submodule.and_then(|submodule| Some((submodule, submodule.pin_sha.as_deref()?)))
            else {
                left.push(name);
                continue;
            };
            pinned += 1;
            // A nightly's pins must outlast both later updates and changes to the base.
            update.own(&name)?.source(&name)?.remove("track");
            update.set_commit(&name, &commit_hash(&hash.into())?)?;
            if !submodule.patches.is_empty() {
                has_patches = true;
                let line = |file: &String| [("archive", PATCH_SOURCE.to_owned()), ("file", file.clone())];
                update
                    .file
                    .source(&name)?
                    .insert("patch", toml_edit::value(one_to_a_line(submodule.patches.iter().map(line))));
            }
        }
        if pinned == 0 {
            bail!(
                Failure::input("the manifest pins none of the toolchain's git sources")
                    .hint("start from one that has them, such as `amd-staging`")
            );
        }
        if has_patches {
            let commit = self
                .the_rock_commit
                .as_deref()
                .ok_or_else(|| Failure::input("the manifest lists patches, but not the commit that holds them"))?;
            let table = Table::from_iter([("git", REPOSITORY), ("commit", &commit_hash(&commit.into())?)]);
            update.file.top()["source"][PATCH_SOURCE] = table.into();
        }
        if !left.is_empty() {
            progress::warn(format!("the manifest does not pin {}; the base's pins stay", progress::some_of(&left)));
        }
        Ok(())
    }
}
