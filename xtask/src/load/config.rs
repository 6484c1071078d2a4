//! `gfxforge.toml`: settings that belong to a machine or a team, and never enter a key.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::Deserialize;

use super::document::{Setting, Text};
use super::workspace::{self, CONFIG_FILE, Workspace};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub toolchain: Option<Text>,
    pub arch: Option<Setting>,
    pub budget: Option<Text>,
    pub sandbox: Option<bool>,
    pub remote: Option<Text>,
    /// Replacements for `debian`, `conda-forge` or the start of a URL, and `downloads`, which serve files by hash.
    pub mirrors: BTreeMap<Text, Setting>,
}

impl Config {
    /// The user's own file, and the workspace's on top of it.
    pub fn load(workspace: &Workspace) -> Result<Self> {
        let users = user_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join(CONFIG_FILE));
        let mut config = Self::default();
        for file in users.filter(|file| file.is_file()).into_iter().chain(workspace.own_file(CONFIG_FILE)) {
            let later: Self = workspace::parse_file(&file)?;
            let located = |name: Text| {
                if name.ends_with(".toml") { Text::from(&*name.path_from_its_file().to_string_lossy()) } else { name }
            };
            config.toolchain = later.toolchain.map(located).or(config.toolchain);
            config.remote = later.remote.or(config.remote);
            config.budget = later.budget.or(config.budget);
            config.arch = later.arch.or(config.arch);
            config.sandbox = later.sandbox.or(config.sandbox);
            config.mirrors.extend(later.mirrors);
        }
        Ok(config)
    }
}

/// This program's folder under one of the XDG base folders.
pub fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let base = std::env::var_os(variable).map(PathBuf::from).filter(|base| base.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("gfxforge"))
}
