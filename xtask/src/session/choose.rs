//! From the options that choose a toolchain to the resolved toolchain and the names of its folders.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::Session;
use crate::digest::Digest;
use crate::error::Failure;
use crate::fetch::repository::find_revision;
use crate::fetch::unless_unreachable;
use crate::load::document::Text;
use crate::load::toolchain::{Location, Toolchain};
use crate::options::Choice;
use crate::resolve::sources::{self, Commit, Origin, Override};
use crate::resolve::{self, Request, Resolved};
use crate::{arch, progress};

/// A resolved toolchain, and the names under which its files are kept.
pub struct Chosen {
    pub resolved: Resolved,
    /// The toolchain and the options that change it, which is the same on any machine.
    pub name: String,
    /// Tells apart choices that should not share build trees. The GPU targets are not part of it.
    pub label: String,
    /// Tells apart the remaining choices that should not share a root.
    pub(super) root_suffix: String,
    pub(super) keep_trees: bool,
    /// Whether each component goes to the remote as soon as it is built.
    pub pushes: bool,
}

impl Session {
    /// Resolves the choice, narrowed to the components `only` if any are named, and says what it came to.
    pub fn choose(&self, choice: &Choice, only: &[String]) -> Result<Chosen> {
        self.choose_from(self.toolchain(choice)?, choice, only)
    }

    pub fn choose_from(&self, toolchain: Toolchain, choice: &Choice, only: &[String]) -> Result<Chosen> {
        if choice.source.iter().any(|text| !names_a_folder(text)) {
            // Looking up a revision uses the network, which comes after every check of the input.
            self.resolve(toolchain.clone(), choice, only)?;
        }
        let choice = Choice { overrides: self.overrides(choice, &toolchain)?, ..choice.clone() };
        let chosen = self.resolve(toolchain, &choice, only)?;
        resolve::check_overrides_have_effect(&chosen.resolved, &choice.overrides)?;
        progress::note(chosen.describe());
        Ok(chosen)
    }

    pub fn overrides(&self, choice: &Choice, toolchain: &Toolchain) -> Result<BTreeMap<String, Override>> {
        choice.source.iter().map(|text| self.parse_override(text, toolchain)).collect()
    }

    /// Takes the sources from `choice.overrides`, and says nothing.
    pub fn resolve(&self, mut toolchain: Toolchain, choice: &Choice, only: &[String]) -> Result<Chosen> {
        let variants = toolchain
            .variant
            .iter()
            .filter(|(name, _)| toolchain.variants.contains(name) || choice.variant.contains(&name.to_string()));
        let listed = Vec::from_iter(variants.flat_map(|(_, variant)| &variant.components).chain(&toolchain.components));
        let added: Vec<Text> = choice.also.iter().filter(|name| !listed.contains(name)).cloned().collect();
        toolchain.components.extend(added.iter().cloned());
        self.read_versions(&mut toolchain, &choice.overrides)?;
        let request = Request {
            targets: self.targets(choice)?,
            variants: choice.variant.clone(),
            prebuilt: choice.prebuilt.clone(),
            host: choice.host.clone(),
            defines: parse_defines(&choice.define)?,
            debug: choice.debug.clone(),
            quick: choice.quick.clone(),
            overrides: choice.overrides.clone(),
        };
        let mut resolved = resolve::resolve(&self.workspace, toolchain, &request)?;
        if !only.is_empty() {
            resolved.narrow_to(only)?;
        }
        let sorted = |names: &[String]| names.iter().cloned().collect::<std::collections::BTreeSet<_>>();
        let mut words = vec![resolved.toolchain.name.clone()];
        words.extend(sorted(&choice.variant));
        words.extend(sorted(&choice.prebuilt).iter().map(|name| format!("prebuilt-{name}")));
        words.extend(choice.host.clone());
        words.extend(sorted(&choice.debug).iter().map(|name| format!("debug-{name}")));
        words.extend(sorted(&choice.quick).iter().map(|name| format!("quick-{name}")));
        let overridden: Vec<_> =
            request.overrides.iter().map(|(name, replacement)| (name, replacement.folder())).collect();
        if !overridden.is_empty() || !request.defines.is_empty() {
            words.push(Digest::of_json(&(overridden, &request.defines)).short()[..6].to_owned());
        }
        let targets = resolved.targets.iter().map(|target| format!("-{}", target.to_string().replace(':', "_")));
        let mut root_suffix: String = targets.chain(sorted(only).iter().map(|name| format!("-only-{name}"))).collect();
        root_suffix.extend(added.iter().map(|name| format!("-with-{name}")));
        if root_suffix.len() > 60 {
            root_suffix = format!("-{}", Digest::of(&root_suffix).short());
        }
        let name = words.join("-");
        words.extend(self.owner(choice).map(|owner| owner.short()[..6].to_owned()));
        Ok(Chosen { resolved, name, label: words.join("-"), root_suffix, keep_trees: choice.keep_trees, pushes: false })
    }

    /// Whose toolchain it is, where others who use this cache may have another one of the same name.
    fn owner(&self, choice: &Choice) -> Option<Digest> {
        let shares_the_cache =
            |root: &&PathBuf| !self.store().cache.root.starts_with(root) && self.workspace.has_own_files();
        let workspace = self.workspace.root.as_ref().filter(shares_the_cache);
        let reference = self.reference(choice).ok().filter(|reference| Location::is_path(reference));
        let file = reference.and_then(|reference| std::fs::canonicalize(reference.as_str()).ok());
        (workspace.is_some() || file.is_some()).then(|| Digest::of(format!("{workspace:?} {file:?}")))
    }

    /// Another commit or a checkout may be of another release than the pin, and recipes go by the version.
    fn read_versions(&self, toolchain: &mut Toolchain, overrides: &BTreeMap<String, Override>) -> Result<()> {
        for (name, replacement) in overrides {
            let Some(table) = toolchain.source.get(name.as_str()) else { continue };
            let Some(from) = &table.version_from else { continue };
            let origin = match replacement.clone() {
                Override::Pin(origin) => origin,
                Override::Folder(folder) => Origin::Folder(folder),
            };
            let Some(version) = self.fetcher.version_of(&sources::Source::whole(name, origin), from)? else { continue };
            for follower in toolchain.with_version_of(name, table.version.as_deref()) {
                toolchain.source.entry(follower).and_modify(|table| table.version = Some(version.as_str().into()));
            }
        }
        Ok(())
    }

    fn parse_override(&self, text: &str, toolchain: &Toolchain) -> Result<(String, Override)> {
        let Some((name, value)) = text.split_once(['=', '@']).filter(|(_, value)| !value.is_empty()) else {
            bail!(Failure::input(format!("`--source {text}` is neither `NAME=DIR` nor `NAME@REV`")));
        };
        let pinned = sources::resolve(&toolchain.source, &BTreeMap::new())?;
        let source = pinned.get(name).ok_or_else(|| Failure::unknown("source", name, pinned.keys()))?;
        if names_a_folder(text) {
            // No shell expands a tilde after `NAME=` in an argument that it does not take for an assignment.
            let folder = Text::from(value).path_from_its_file();
            let folder =
                fs_err::canonicalize(folder).map_err(|error| Failure::input(format!("`--source {text}`: {error}")))?;
            return Ok((name.to_owned(), Override::Folder(folder)));
        }
        let Some(url) = source.repository.clone() else {
            bail!(
                Failure::input(format!("the repository of `{name}` is not known"))
                    .hint(format!("add `repository = \"URL\"` to `[source.{name}]`"))
            );
        };
        let hash = unless_unreachable(text, find_revision(&self.fetcher, &url, value))?;
        let submodules = matches!(&source.origin, Origin::Git(commit) if commit.submodules);
        Ok((name.to_owned(), Override::Pin(Origin::Git(Commit { url, hash, submodules }))))
    }
}

fn names_a_folder(source_option: &str) -> bool {
    source_option.chars().find(|c| "=@".contains(*c)) == Some('=')
}

fn parse_defines(options: &[String]) -> Result<BTreeMap<String, BTreeMap<String, String>>> {
    let mut defines: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
    for option in options {
        let parts = option.split_once('=').and_then(|(name, value)| Some((name.split_once(':')?, value)));
        let Some(((component, key), value)) = parts.filter(|((_, key), _)| !key.is_empty()) else {
            bail!(
                Failure::input(format!("`-D {option}` is not `COMPONENT:KEY=VALUE`"))
                    .hint("for example, `-D llvm:LLVM_ENABLE_ASSERTIONS=ON`")
            );
        };
        defines.entry(component.to_owned()).or_default().insert(key.to_owned(), value.to_owned());
    }
    Ok(defines)
}

impl Chosen {
    /// For a job, which is given its toolchain resolved and assembles no root of the toolchain's name.
    pub fn of_order(resolved: Resolved, label: String) -> Self {
        Self { resolved, name: label.clone(), label, root_suffix: String::new(), keep_trees: false, pushes: false }
    }

    pub fn root_name(&self) -> String {
        format!("{}{}", self.name, self.root_suffix)
    }

    pub fn describe(&self) -> String {
        let resolved = &self.resolved;
        let mut line = format!("toolchain {}", resolved.toolchain.name);
        if !resolved.targets.is_empty() {
            line += &format!(" for {}", arch::joined(&resolved.targets, ", "));
        }
        let variants = resolved.variants.iter().map(|name| format!(", variant {name}"));
        let prebuilt = resolved
            .components
            .iter()
            .filter(|component| component.prebuilt)
            .map(|component| format!(", prebuilt {}", component.name));
        let overridden = resolved
            .sources
            .values()
            .filter(|source| source.overridden)
            .map(|source| format!(", {} from {}", source.name, source.origin.pin()));
        line.extend(variants.chain(prebuilt).chain(overridden));
        line + &format!(", host tools {}", resolved.host.name)
    }
}
