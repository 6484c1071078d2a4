//! `fetch`: gets all that a build could need, whatever the store already holds.

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::build::patch;
use crate::image::base;
use crate::load::profile::Profile;
use crate::load::recipe::Kind;
use crate::load::suite::Harness;
use crate::options::Choice;
use crate::session::Session;
use crate::testing::campaign;

#[derive(clap::Args)]
pub struct Options {
    /// Fetch only for this component and what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    /// Fetch for this suite too, or for `all` [default: the toolchain's]
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',', conflicts_with = "only")]
    suite: Vec<String>,
    /// Fetch the base of this image profile too
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let (workspace, toolchain) = (&session.workspace, session.toolchain(&options.choice)?);
    let profiles = options.profile.iter().map(|name| Profile::load(workspace, name)).collect::<Result<Vec<_>>>()?;
    let wants_suites = options.only.is_empty() && !(options.suite.is_empty() && toolchain.suites.is_empty());
    let suites = if wants_suites {
        campaign::select(session, &Harness::load(workspace)?, &toolchain, &options.suite, false)?
    } else {
        Vec::new()
    };
    let choice = Choice { also: campaign::components_for(&suites, &toolchain), ..options.choice.clone() };
    let chosen = session.choose_from(toolchain, &choice, &options.only)?;
    let (fetcher, resolved) = (&session.fetcher, &chosen.resolved);
    let components: Vec<_> = resolved.components.iter().collect();
    let needs = components.iter().map(|component| patch::needs(component)).collect::<Result<Vec<_>>>()?.concat();
    fetcher.download(needs.iter().flat_map(|need| fetcher.missing_files(need.source)).collect())?;
    // Trying the patches is what fetches borrowed commits, and the history that commit ranges need.
    session.builder(&chosen).prepare_sources(&components)?;
    for named in &suites {
        let (_, inputs) = named.inputs(workspace, &named.decided(&resolved.judge(workspace))?, &resolved.sources)?;
        fetcher.prepare(&Vec::from_iter(inputs.iter().map(patch::need_of)))?;
    }
    if !suites.is_empty() || components.iter().any(|component| component.kind != Kind::Copy) {
        fetcher.download(fetcher.missing_packages(&resolved.host.packages))?;
    }
    profiles.iter().try_for_each(|profile| base::download(fetcher, &profile.base))?;
    let sources: std::collections::BTreeSet<&String> = needs.iter().map(|need| &need.source.name).collect();
    let cache = &session.store().cache.root;
    let text = format!(
        "{} holds all that {} needs. The same options now work with --offline.\n",
        cache.display(),
        resolved.toolchain.name
    );
    Ok(Answer::new(text, json!({"cache": cache, "sources": sources})))
}
