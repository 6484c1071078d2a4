//! A component whose output is its source, which needs no build tree and no tools.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::audit::audit;
use super::component::Built;
use super::patch::{self, Probes};
use super::{Builder, output};
use crate::digest::Digest;
use crate::load::recipe::Recipe;
use crate::resolve::component::Component;
use crate::store::Provenance;
use crate::store::tree::Tree;
use crate::{layout, patterns, progress};

pub fn copy(builder: &Builder, component: &Component, outputs: &BTreeMap<String, Digest>) -> Result<Built> {
    let (store, steps) = (builder.store(), component.plain_steps());
    let Recipe { subdir, commands, .. } = &component.recipe;
    if subdir.is_some() || !commands.before.is_empty() || !commands.after.is_empty() {
        progress::warn(format!(
            "`{}` only copies files, so its `subdir` and `[commands]` have no effect",
            component.name
        ));
    }
    let mut patched = patch::apply_all(builder.fetcher, component, Probes::Answered(&BTreeSet::new()))?;
    let licenses = output::licenses(&component.name, &patched.sources, &steps.output);
    let mut files = Tree::default();
    for input in &component.inputs {
        let inside_main = component.main_source.as_deref().and_then(|main| patterns::below(&input.place, main));
        let source = patched.sources.remove(&input.source.name).unwrap_or_default();
        files.0.extend(
            source.0.into_iter().map(|(path, entry)| (patterns::join(inside_main.unwrap_or(""), &path), entry)),
        );
    }
    let mut output = output::shape(store, files, &steps.output, layout::ROOT)?;
    let mut checked = output::check_files(store, &output, &steps.expect);
    // An entry of a feed is someone else's root, and is tested as they made it.
    if checked.is_ok() && !builder.resolved.toolchain.is_feed_entry {
        output.0.extend(licenses.0);
        checked = audit(store, &output, &output::merge(store, outputs)?, &steps.audit, layout::BASE);
    }
    checked.map_err(|error| error.context(format!("{} failed", component.name)))?;
    Ok(Built { output, patches: patched.records, provenance: Provenance::default() })
}
