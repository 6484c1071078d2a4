//! `explain`: the diagnosis of any log.

use std::path::PathBuf;

use anyhow::Result;

use super::Answer;
use crate::diagnose::diagnose;
use crate::error::Failure;

#[derive(clap::Args)]
pub struct Options {
    /// The log, or `-` for standard input
    log: PathBuf,
    /// Search this folder for the libraries that define undefined symbols
    #[arg(long, value_name = "DIR")]
    build_tree: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<Answer> {
    let tree = options.build_tree.as_deref();
    if let Some(folder) = tree.filter(|folder| !folder.is_dir()) {
        anyhow::bail!(Failure::input(format!("the build tree `{}` is not a folder", folder.display())));
    }
    let diagnosis = match options.log.to_str() {
        Some("-") => diagnose(std::io::stdin().lock(), tree),
        _ => fs_err::File::open(&options.log).and_then(|file| diagnose(file, tree)),
    };
    let mut diagnosis = diagnosis.map_err(|error| Failure::input(error.to_string()))?;
    for undefined in diagnosis.findings.iter_mut().filter(|finding| finding.symbol.is_some()) {
        undefined.hint.get_or_insert_with(|| "`--build-tree DIR` looks for the library with the definition".into());
    }
    Ok(Answer::new(format!("{}\n", diagnosis.to_string().trim_end()), serde_json::to_value(diagnosis)?))
}
