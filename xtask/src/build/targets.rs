//! Single Ninja targets, which are left in their build trees and never stored.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::component::Job;
use super::{Builder, Done, outputs_for};
use crate::error::Failure;
use crate::load::recipe::Kind;

/// By component.
pub type Targets = BTreeMap<String, Vec<String>>;

pub fn parse(options: &[String]) -> Result<Targets> {
    let mut targets = Targets::new();
    for option in options {
        let Some((component, target)) = option.split_once(':').filter(|(_, target)| !target.is_empty()) else {
            bail!(
                Failure::input(format!("`--target {option}` is not `COMPONENT:NINJA_TARGET`"))
                    .hint("a GPU target goes with `--arch`")
            );
        };
        targets.entry(component.to_owned()).or_default().push(target.to_owned());
    }
    Ok(targets)
}

/// Gives the dependencies, and the build folder of each component.
pub fn build(builder: &Builder, targets: &Targets) -> Result<(Done, BTreeMap<String, PathBuf>)> {
    let components = targets.keys().map(|name| builder.resolved.component(name)).collect::<Result<Vec<_>>>()?;
    if let Some(component) = components.iter().find(|component| component.kind != Kind::Cmake) {
        bail!(Failure::input(format!(
            "`{}` has no Ninja targets, because CMake does not build it here",
            component.name
        )));
    }
    builder.prepare(&components)?;
    let done = builder.build(|other| components.iter().any(|component| component.all_depends.contains(&other.name)))?;
    let mut folders = BTreeMap::new();
    for component in components {
        let outputs = outputs_for(component, &done).context("the dependencies were just built")?;
        let workshop = builder.workshop()?;
        let _token = workshop.jobs.acquire()?;
        let folder = Job::start(builder, workshop, component, &outputs)?.build_targets(&targets[&component.name])?;
        folders.insert(component.name.clone(), folder);
    }
    Ok((done, folders))
}
