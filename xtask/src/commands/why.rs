//! `why`: compares a component's manifest with that of its last build.

use anyhow::Result;
use serde_json::json;

use super::Answer;
use crate::options::Choice;
use crate::plan::Change;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Options {
    /// The component
    component: String,
    #[command(flatten)]
    choice: Choice,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let name = &options.component;
    let chosen = session.choose(&options.choice, std::slice::from_ref(name))?;
    let (component, builder) = (chosen.resolved.component(name)?, session.builder(&chosen));
    let survey = builder.survey()?;
    let waits_for: Vec<&String> =
        component.all_depends.iter().filter(|name| !survey.done.contains_key(*name)).collect();
    let last = session
        .store()
        .latest_keys(&chosen.resolved.toolchain.name)?
        .get(name)
        .map(|key| session.store().record(*key))
        .transpose()?
        .flatten();
    let known_outputs =
        component.all_depends.iter().filter_map(|name| Some((name.clone(), survey.done.get(name)?.digest))).collect();
    let manifest = builder.manifest(component, &known_outputs)?;
    let mut changes = last.as_ref().map_or_else(Vec::new, |last| manifest.changes_since(&last.manifest));
    changes.retain(|change| !waits_for.iter().any(|name| change.input == format!("dependency.{name}")));

    let up_to_date = survey.done.contains_key(name);
    let mut text = match () {
        () if up_to_date => {
            changes.clear();
            format!("{name} is up to date: the store has its key, {}\n", manifest.key())
        }
        () if last.is_none() => {
            format!("{name} has not been built for {} in this cache\n", chosen.resolved.toolchain.name)
        }
        () if changes.is_empty() => format!("{name} is unchanged itself\n"),
        () => format!(
            "{name} rebuilds, because since its last build:\n{}",
            changes.iter().map(describe).collect::<String>()
        ),
    };
    if !waits_for.is_empty() {
        text += &format!(
            "It also rebuilds if the output changes of what must be built first: {}\n",
            crate::progress::some_of(&waits_for)
        );
    }
    Ok(Answer::new(
        text,
        json!({"component": name, "up-to-date": up_to_date, "changes": changes, "waits-for": waits_for}),
    ))
}

fn describe(Change { input, before, after }: &Change) -> String {
    match (before, after) {
        (Some(before), Some(after)) => format!("  {input} changed\n    was {before}\n    now {after}\n"),
        (None, Some(after)) => format!("  {input} was added: {after}\n"),
        _ => format!("  {input} was removed\n"),
    }
}
