//! Rewrites a compilation database, so that editors find the user's own files.

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Written {
    directory: String,
    file: String,
    command: String,
}

/// With `arguments` in the place of `command`, since the new paths may hold spaces.
#[derive(Serialize)]
struct Translated {
    directory: String,
    file: String,
    arguments: Vec<String>,
}

pub fn translate(database: &[u8], path: impl Fn(&str) -> String) -> Result<Vec<u8>> {
    let entries: Vec<Written> = serde_json::from_slice(database)?;
    let translate = |entry: Written| Translated {
        directory: path(&entry.directory),
        file: path(&entry.file),
        arguments: shlex::Shlex::new(&entry.command).map(|word| path(&word)).collect(),
    };
    Ok(serde_json::to_vec(&entries.into_iter().map(translate).collect::<Vec<_>>())?)
}
