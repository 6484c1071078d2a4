//! `env`: the variables that select a toolchain, and how other commands find the root that they use.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;

use super::Answer;
use crate::assemble::shell::{self, Dialect};
use crate::cli::RootChoice;
use crate::error::Failure;
use crate::progress;
use crate::resolve::usage::{Usage, locate};
use crate::session::{Chosen, Session};

#[derive(clap::Args)]
pub struct Options {
    /// The shell whose syntax to print
    #[arg(long, value_enum, default_value = "posix")]
    shell: Dialect,
    #[command(flatten)]
    choice: RootChoice,
}

/// A root that is ready to use.
pub struct Ready {
    pub prefix: PathBuf,
    pub usage: Usage,
    /// `None` for a root that was named with `--root`.
    pub chosen: Option<Chosen>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Build what is missing.
    Use,
    /// Likewise, but no GPU target need be chosen.
    Inspect,
    /// Build nothing.
    Describe,
}

pub fn ready_root(session: &Session, choice: &RootChoice, purpose: Purpose) -> Result<Ready> {
    if let Some(root) = &choice.root {
        let prefix = fs_err::canonicalize(root).map_err(|error| Failure::input(format!("`--root`: {error}")))?;
        let usage = Usage::of_foreign_root(&session.workspace, &session.targets(&choice.choice)?)?;
        let folders = usage.folders("PATH", &prefix);
        if !folders.iter().any(|folder| Path::new(folder).is_dir()) {
            bail!(Failure::input(format!(
                "{} is not a ROCm root: it has none of {}",
                prefix.display(),
                folders.join(", ")
            )));
        }
        progress::note(format!("toolchain at {}", prefix.display()));
        return Ok(Ready { prefix, usage, chosen: None });
    }
    let chosen = session.choose(&choice.choice, &[])?;
    let usage_of = if purpose == Purpose::Inspect { Usage::with_or_without_targets } else { Usage::of };
    let usage = usage_of(&chosen.resolved, &session.workspace)?;
    if purpose == Purpose::Describe {
        let done = session.builder(&chosen).survey()?.done;
        let missing: Vec<&String> = chosen
            .resolved
            .components
            .iter()
            .map(|component| &component.name)
            .filter(|name| !done.contains_key(*name))
            .collect();
        if !missing.is_empty() {
            bail!(
                Failure::failed(format!("this toolchain is not built: it lacks {}", progress::some_of(&missing)))
                    .hint("run `gfxforge build` with the same options")
            );
        }
    }
    let (_, root) = session.realize(&chosen, &usage, session.default_prefix(&chosen))?;
    Ok(Ready { prefix: root.prefix, usage, chosen: Some(chosen) })
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    // An hour's build would be a poor surprise inside `eval "$(…)"`.
    let Ready { prefix, usage, .. } = ready_root(session, &options.choice, Purpose::Describe)?;
    let variables: serde_json::Map<_, _> =
        usage.env.iter().map(|(name, value)| (name.clone(), json!(locate(value, &prefix)))).collect();
    let prepend: serde_json::Map<_, _> =
        usage.prepend.keys().map(|name| (name.clone(), json!(usage.folders(name, &prefix)))).collect();
    Ok(Answer::new(
        shell::exports(&usage, &prefix, options.shell),
        json!({"prefix": prefix, "env": variables, "prepend": prepend}),
    ))
}
