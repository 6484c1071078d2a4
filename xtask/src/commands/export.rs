//! `export`: the toolchain as a tarball that is the same wherever it is made.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use super::{Answer, check_destination};
use crate::assemble::{self, ACTIVATION_SCRIPT};
use crate::digest::Hashing;
use crate::error::Failure;
use crate::options::Choice;
use crate::progress::{self, Task};
use crate::resolve::usage::Usage;
use crate::session::Session;
use crate::store::cache::replace_file;
use crate::store::tarball::{self, Compression, Compressor};

const TOP: &str = "rocm";

#[derive(clap::Args)]
pub struct Options {
    /// The file to write, ending in .tar.gz, .tar.zst or .tar [default: the root's name, with .tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let chosen = session.choose(&options.choice, &[])?;
    let (usage, prefix) = (Usage::of(&chosen.resolved, &session.workspace)?, session.default_prefix(&chosen));
    let file = options.output.clone().unwrap_or_else(|| format!("{}.tar.gz", chosen.root_name()).into());
    let compression = match file.extension().and_then(|ending| ending.to_str()) {
        Some("gz" | "tgz") => Compression::Gzip,
        Some("zst" | "tzst") => Compression::Zstd,
        Some("tar") => Compression::None,
        _ => bail!(
            Failure::input(format!("the name {} does not say how to compress", file.display()))
                .hint("end it in .tar.gz, .tar.zst or .tar")
        ),
    };
    check_destination(&file)?;
    let (done, _) = session.realize(&chosen, &usage, prefix)?;
    let (store, _task) = (session.store(), Task::start("export", "packing"));
    let tree = assemble::tree(store, &done, &usage)?;
    let (sha256, size) = replace_file(&file, |file| {
        let compressor =
            tarball::write(store, &tree, TOP, &Default::default(), Compressor::new(compression, Hashing::new(file)))?;
        let (sha256, size, _) = compressor.finish()?.finish();
        Ok((sha256, size))
    })?;
    let text = format!(
        "Wrote {} ({})\nSHA-256 {sha256}\nUnpack it anywhere, and then:  . {TOP}/{ACTIVATION_SCRIPT}\n",
        file.display(),
        progress::bytes(size)
    );
    Ok(Answer::new(text, json!({"file": file, "sha256": sha256, "size": size})))
}
