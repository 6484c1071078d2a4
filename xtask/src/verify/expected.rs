//! The digests that a toolchain's components are known to have, in `toolchains/digests/NAME.toml`. They are listed by key,
//! so an entry that a change has outdated is never mistaken for a build that differs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use crate::build::Finished;
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::workspace::Workspace;
use crate::store::cache::write_atomically;

/// For each choice of options, by its label, the components by name.
#[derive(Default, Deserialize)]
pub struct Expected(BTreeMap<String, BTreeMap<String, Known>>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    key: Digest,
    digest: Digest,
}

fn path_of(toolchain: &str) -> String {
    format!("toolchains/digests/{toolchain}.toml")
}

impl Expected {
    pub fn load(workspace: &Workspace, toolchain: &str) -> Result<Self> {
        Ok(workspace.parse(&path_of(toolchain))?.unwrap_or_default())
    }

    pub fn digest_of(&self, key: Digest) -> Option<Digest> {
        self.0.values().flat_map(BTreeMap::values).find(|known| known.key == key).map(|known| known.digest)
    }

    pub fn destination(workspace: &Workspace, toolchain: &str) -> Result<PathBuf> {
        let missing =
            || Failure::input("there is no workspace to record the digests in").hint("give `--workspace DIR`");
        Ok(workspace.root.as_ref().ok_or_else(missing)?.join(path_of(toolchain)))
    }

    pub fn record(mut self, file: &std::path::Path, label: &str, components: &[&Finished]) -> Result<()> {
        let known = components
            .iter()
            .map(|finished| (finished.name.clone(), Known { key: finished.key, digest: finished.digest }));
        self.0.entry(label.to_owned()).or_default().extend(known);
        let mut text = String::from(
            "# `gfxforge verify --record` writes this file, and `verify --expected` holds a build to it.\n",
        );
        for (label, components) in &self.0 {
            text += &format!("\n[{}]\n", toml_edit::Key::new(label));
            for (name, Known { key, digest }) in components {
                text += &format!("{} = {{ key = \"{key}\", digest = \"{digest}\" }}\n", toml_edit::Key::new(name));
            }
        }
        write_atomically(file, text.as_bytes())
    }
}
