//! A toolchain and the user's choices in a form that another gfxforge process resolves to the same components.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Request, Resolved};
use crate::load::toolchain::Toolchain;
use crate::load::workspace::Workspace;

#[derive(Serialize, Deserialize)]
pub struct Brief {
    toolchain: Whole,
    request: Request,
    components: Vec<String>,
}

impl Brief {
    pub fn of(resolved: &Resolved) -> Self {
        Self {
            toolchain: Whole(resolved.toolchain.clone()),
            request: resolved.request.clone(),
            components: resolved.components.iter().map(|component| component.name.clone()).collect(),
        }
    }

    pub fn resolve(&self, workspace: &Workspace) -> Result<Resolved> {
        let mut resolved = super::resolve(workspace, self.toolchain.0.clone(), &self.request)?;
        resolved.narrow_to(&self.components)?;
        Ok(resolved)
    }
}

/// A toolchain with what it got from the places of its files, which its written form leaves out.
#[derive(Clone)]
pub struct Whole(pub Toolchain);

impl Serialize for Whole {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let folders = Vec::from_iter(self.0.source.values().map(|source| &source.folder));
        (&self.0, &self.0.name, self.0.is_feed_entry, folders).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut toolchain, name, is_feed_entry, folders) =
            <(Toolchain, _, _, Vec<PathBuf>)>::deserialize(deserializer)?;
        toolchain.source.values_mut().zip(folders).for_each(|(source, folder)| source.folder = folder);
        Ok(Self(Toolchain { name, is_feed_entry, ..toolchain }))
    }
}
