//! Decides the conditions of `[[when]]` tables and patches, as far as that is possible before anything is fetched.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::Serialize;

use super::sources::{Sources, commit_hash};
use crate::load::document::Text;
use crate::load::recipe::Condition;
use crate::load::toolchain::{Location, Toolchain};
use crate::load::workspace::Workspace;

/// A condition that only the sources or the built dependencies can answer.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Open {
    Compiles { probe: Text, wanted: bool },
    HasCommit { commit: String, wanted: bool },
}

impl std::fmt::Display for Open {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Compiles { probe, wanted: true } => write!(formatter, "{probe} compiles"),
            Self::Compiles { probe, wanted: false } => write!(formatter, "{probe} does not compile"),
            Self::HasCommit { commit, wanted: true } => write!(formatter, "the source has commit {commit:.12}"),
            Self::HasCommit { commit, wanted: false } => write!(formatter, "the source lacks commit {commit:.12}"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Verdict {
    /// The facts that make conditions hold, in words.
    pub met: Vec<String>,
    /// The facts that make conditions fail.
    pub unmet: Vec<String>,
    pub open: Vec<Open>,
}

/// All that conditions may ask about.
pub struct Judge<'a> {
    pub workspace: &'a Workspace,
    pub toolchain: &'a Toolchain,
    pub sources: &'a Sources,
    pub variants: &'a BTreeSet<String>,
    /// The components that the toolchain and its variants name.
    pub listed: &'a [Text],
    pub mode: Mode,
}

/// How the command line wants one component built.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mode {
    pub debug: bool,
    pub quick: bool,
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

impl Judge<'_> {
    /// Adds what `conditions` say to `verdict`. `own_source` is the one that a plain `version` is about.
    pub fn judge(&self, conditions: Vec<Condition>, own_source: Option<&str>, mut verdict: Verdict) -> Result<Verdict> {
        for condition in conditions {
            let (holds, fact) = match condition {
                Condition::Version(source, range) => {
                    let name = source.as_deref().or(own_source).unwrap_or("the source");
                    match self.sources.get(name).and_then(|source| source.version.as_ref()) {
                        Some(version) if range.contains(version) => (true, format!("{name} {version} is {range}")),
                        Some(version) => (false, format!("{name} {version} is not {range}")),
                        None if self.sources.contains_key(name) => {
                            let (key, _) =
                                self.toolchain.source.get_key_value(name).expect("it was resolved from there");
                            bail!(
                                key.error(format!("a recipe tests the version of `{name}`, which has none"))
                                    .hint("add its `version`")
                            )
                        }
                        None => (false, format!("{name} is not in the toolchain")),
                    }
                }
                Condition::Variant(name, wanted) => {
                    self.check_variant_exists(&name)?;
                    let on = self.variants.contains(name.as_str());
                    (on == wanted, format!("the variant {name} is {}", on_or_off(on)))
                }
                Condition::Component(name, wanted) => {
                    let listed = self.listed.contains(&name);
                    if !listed
                        && self.workspace.read(&format!("recipes/{}.toml", self.toolchain.recipe_of(&name)))?.is_none()
                    {
                        bail!(name.unknown("component", self.workspace.names("recipes")));
                    }
                    (listed == wanted, format!("the toolchain {} {name}", if listed { "has" } else { "lacks" }))
                }
                Condition::Debug(wanted) => {
                    (self.mode.debug == wanted, format!("--debug is {}", on_or_off(self.mode.debug)))
                }
                Condition::Quick(wanted) => {
                    (self.mode.quick == wanted, format!("--quick is {}", on_or_off(self.mode.quick)))
                }
                Condition::Compiles(probe, wanted) => {
                    verdict.open.push(Open::Compiles { probe, wanted });
                    continue;
                }
                Condition::HasCommit(commit, wanted) => {
                    verdict.open.push(Open::HasCommit { commit: commit_hash(&commit)?, wanted });
                    continue;
                }
            };
            if holds { &mut verdict.met } else { &mut verdict.unmet }.push(fact);
        }
        Ok(verdict)
    }

    /// Recipes serve many toolchains, so a variant is a typing mistake only if no toolchain declares it.
    fn check_variant_exists(&self, name: &Text) -> Result<()> {
        if self.toolchain.variant.contains_key(name) {
            return Ok(());
        }
        let mut declared: BTreeSet<Text> = self.toolchain.variant.keys().cloned().collect();
        for other in Toolchain::names(self.workspace) {
            declared.extend(
                Location::Named(other).read(self.workspace).into_iter().flat_map(|other| other.variant.into_keys()),
            );
            if declared.contains(name) {
                return Ok(());
            }
        }
        bail!(name.unknown("variant", declared))
    }
}
