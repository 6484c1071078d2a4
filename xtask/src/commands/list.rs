//! `list`: what there is to choose from.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::load::document::Text;
use crate::load::recipe::Recipe;
use crate::load::suite::{self, Suite};
use crate::load::toolchain::{Host, Maturity, Toolchain};
use crate::progress;
use crate::session::Session;

pub fn run(session: &Session) -> Result<Answer> {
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
    let hosts = workspace
        .names("toolchains/hosts")
        .into_iter()
        .map(|name| Ok((name.clone(), Host::load(workspace, &name.as_str().into())?.description)));
    let hosts: BTreeMap<String, Text> = hosts.collect::<Result<_>>()?;

    let suites = workspace
        .names(suite::FOLDER)
        .into_iter()
        .map(|name| Ok((name.clone(), Suite::load(workspace, &name.as_str().into())?.description.unwrap_or_default())));
    let suites: BTreeMap<String, Text> = suites.collect::<Result<_>>()?;

    let mut text = format!("Toolchains (--toolchain):\n{}", progress::table(&rows));
    text += "  built: gfxforge's CI builds it.  planned: pinned and resolved, but never built by that CI.\n";
    for (title, entries) in [
        ("Variants (--variant)", &variants),
        ("Components (--only)", &components),
        ("Suites (test --suite)", &suites),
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
        json!({"toolchains": toolchains, "variants": named(&variants), "components": named(&components), "suites": named(&suites), "hosts": named(&hosts)}),
    ))
}
