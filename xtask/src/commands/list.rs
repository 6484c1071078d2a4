//! `list`: what there is to choose from.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::feeds::Feed;
use crate::feeds::entry::Entry;
use crate::feeds::listing::Content;
use crate::load::document::Text;
use crate::load::feed;
use crate::load::profile::{self, Profile};
use crate::load::recipe::Recipe;
use crate::load::suite::{self, Suite};
use crate::load::toolchain::{Host, Maturity, Toolchain};
use crate::options::Choice;
use crate::progress;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Options {
    /// List the entries of this feed instead
    #[arg(long, value_name = "NAME|DIR")]
    feed: Option<String>,
    /// The GPU targets that the entries must serve [default: this machine's GPUs]
    #[arg(long, value_name = "A[,A…]", requires = "feed")]
    arch: Vec<String>,
}

fn entries(feed: &Feed) -> Answer {
    let size = |entry: &Entry| if let Content::Archive { size, .. } = entry.content { size } else { None };
    let names = Vec::from_iter(feed.entries.iter().map(|entry| feed.name_of(entry)));
    let named = || feed.entries.iter().zip(&names);
    let row = |(entry, name): (&Entry, &String)| {
        vec![
            entry.date.map(|date| date.to_string()).unwrap_or_default(),
            name.clone(),
            size(entry).map(progress::bytes).unwrap_or_default(),
        ]
    };
    let json = named().map(|(entry, name)| json!({"name": name, "date": entry.date, "version": entry.version, "family": entry.family, "listing": entry.listing, "size": size(entry)}));
    Answer::new(progress::table(&Vec::from_iter(named().map(row))), json!({"entries": Vec::from_iter(json)}))
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    if let Some(feed) = &options.feed {
        return Ok(entries(&session.feed(feed, &Choice { arch: options.arch.clone(), ..Choice::default() })?));
    }
    let workspace = &session.workspace;
    let (mut rows, mut toolchains, mut variants) = (Vec::new(), Vec::new(), BTreeMap::new());
    for name in Toolchain::names(workspace) {
        let toolchain = Toolchain::load(workspace, &name.as_str().into())?;
        if toolchain.description.is_none() {
            continue;
        }
        let description = toolchain.description.clone().unwrap_or_default();
        let status = toolchain.status.map_or("", |status| if status == Maturity::Built { "built" } else { "planned" });
        rows.push(vec![format!("  {name}"), status.into(), description.to_string()]);
        let optional: Vec<&Text> =
            toolchain.variant.keys().filter(|variant| !toolchain.variants.contains(variant)).collect();
        toolchains.push(json!({"name": name, "description": description, "status": toolchain.status, "aliases": toolchain.aliases, "variants": optional}));
        variants.extend(
            optional.iter().map(|&variant| (variant.to_string(), toolchain.variant[variant].description.clone())),
        );
    }
    let mut components = BTreeMap::new();
    for name in workspace.names("recipes") {
        components
            .extend(Recipe::load(workspace, &name.as_str().into())?.description.map(|description| (name, description)));
    }
    let described = |folder: &str, description: &dyn Fn(&Text) -> Result<Text>| -> Result<BTreeMap<String, Text>> {
        let names = workspace.names(folder).into_iter();
        names.map(|name| description(&name.as_str().into()).map(|description| (name, description))).collect()
    };
    let hosts = described("toolchains/hosts", &|name| Ok(Host::load(workspace, name)?.description))?;
    let suites = described(suite::FOLDER, &|name| Ok(Suite::load(workspace, name)?.description.unwrap_or_default()))?;
    let feeds = described(feed::FOLDER, &|name| Ok(feed::Feed::load(workspace, name)?.description))?;
    let profiles = described(profile::FOLDER, &|name| Ok(Profile::load(workspace, name)?.description))?;

    let mut text = format!("Toolchains (--toolchain):\n{}", progress::table(&rows));
    text += "  built: gfxforge's CI builds it.  planned: pinned and resolved, but never built by that CI.\n";
    for (title, entries) in [
        ("Variants (--variant)", &variants),
        ("Components (--only)", &components),
        ("Suites (test --suite)", &suites),
        ("Feeds (bisect --feed, --toolchain FEED@ENTRY)", &feeds),
        ("Images (image --profile)", &profiles),
        ("Host tools (--host)", &hosts),
    ] {
        let rows: Vec<_> =
            entries.iter().map(|(name, description)| vec![format!("  {name}"), description.to_string()]).collect();
        text += &format!("\n{title}:\n{}", progress::table(&rows));
    }
    let named = |entries: &BTreeMap<String, Text>| {
        Vec::from_iter(entries.iter().map(|(name, description)| json!({"name": name, "description": description})))
    };
    Ok(Answer::new(
        text,
        json!({"toolchains": toolchains, "variants": named(&variants), "components": named(&components), "suites": named(&suites), "feeds": named(&feeds), "profiles": named(&profiles), "hosts": named(&hosts)}),
    ))
}
