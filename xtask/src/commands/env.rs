//! `env`: the variables that select a toolchain.

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::assemble::shell::{self, Dialect};
use crate::options::RootChoice;
use crate::resolve::usage::locate;
use crate::session::{Purpose, Ready, Session};

#[derive(clap::Args)]
pub struct Options {
    /// The shell whose syntax to print
    #[arg(long, value_enum, default_value = "posix")]
    shell: Dialect,
    #[command(flatten)]
    choice: RootChoice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    // An hour's build would be a poor surprise inside `eval "$(…)"`.
    let Ready { prefix, usage, .. } = session.ready_root(&options.choice, Purpose::Describe)?;
    let variables: serde_json::Map<_, _> =
        usage.env.iter().map(|(name, value)| (name.clone(), json!(locate(value, &prefix)))).collect();
    let prepend: serde_json::Map<_, _> =
        usage.prepend.keys().map(|name| (name.clone(), json!(usage.folders(name, &prefix)))).collect();
    Ok(Answer::new(
        shell::exports(&usage, &prefix, options.shell),
        json!({"prefix": prefix, "env": variables, "prepend": prepend}),
    ))
}
