//! `fetch`: gets all that a build could need, whatever the store already holds.

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::build::patch;
use crate::cli::Choice;
use crate::load::recipe::Kind;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Options {
    /// Fetch only for this component and what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let chosen = session.choose(&options.choice, &options.only)?;
    let (fetcher, resolved) = (&session.fetcher, &chosen.resolved);
    let components: Vec<_> = resolved.components.iter().collect();
    let needs = components.iter().map(|component| patch::needs(component)).collect::<Result<Vec<_>>>()?.concat();
    fetcher.download(needs.iter().flat_map(|need| fetcher.missing_files(need.source)).collect())?;
    // Trying the patches is what fetches borrowed commits, and the history that commit ranges need.
    session.builder(&chosen).prepare_sources(&components)?;
    if components.iter().any(|component| component.kind != Kind::Copy) {
        fetcher.download(fetcher.missing_packages(&resolved.host.packages))?;
    }
    let sources: std::collections::BTreeSet<&String> = needs.iter().map(|need| &need.source.name).collect();
    let cache = &session.store().cache.root;
    let text = format!(
        "{} holds all that {} needs. The same options now work with --offline.\n",
        cache.display(),
        resolved.toolchain.name
    );
    Ok(Answer::new(text, json!({"cache": cache, "sources": sources})))
}
