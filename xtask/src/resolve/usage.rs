//! How an assembled root is used and checked: the `[use]` and `[[check]]` tables of all its components.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;

use super::Resolved;
use super::sources::Sources;
use super::substitute::{Files, Scope};
use crate::arch::Target;
use crate::load::recipe::Recipe;
use crate::load::workspace::Workspace;

/// Stands for the root in values, which must hold wherever the root is moved. No path or setting contains a NUL.
pub const PREFIX: &str = "\0prefix\0";

/// The recipe whose `[use]` describes a root that we did not build.
const FOREIGN_ROOT: &str = "foreign-root";

#[derive(Default)]
pub struct Usage {
    /// What goes in front of each search path, PATH among them.
    pub prepend: BTreeMap<String, Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub write: BTreeMap<String, String>,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    /// The component that declares it, and those that it depends on.
    pub components: BTreeSet<String>,
    pub name: String,
    pub run: Vec<Vec<String>>,
    pub cmake_project: Option<String>,
    pub code_objects: Option<String>,
    /// Support files, which the other fields expect in the folder `files` beside the check's own.
    pub files: Files,
}

impl Usage {
    pub fn of(resolved: &Resolved, workspace: &Workspace) -> Result<Self> {
        // A ready-made root has its targets built in, so none need be chosen.
        if resolved.toolchain.is_feed_entry {
            return Self::with_or_without_targets(resolved, workspace);
        }
        Self::of_recipes(resolved, workspace, Recipe::clone)
    }

    /// For commands that can do without GPU targets: if none is chosen, whatever names them is left out.
    pub fn with_or_without_targets(resolved: &Resolved, workspace: &Workspace) -> Result<Self> {
        Self::of_recipes(resolved, workspace, |recipe| usable_with(recipe.clone(), &resolved.targets))
    }

    fn of_recipes(resolved: &Resolved, workspace: &Workspace, adapt: impl Fn(&Recipe) -> Recipe) -> Result<Self> {
        let mut usage = Self::default();
        for component in &resolved.components {
            let first_check = usage.checks.len();
            usage.add(
                &adapt(&component.recipe),
                workspace,
                &resolved.sources,
                component.main_source.as_deref(),
                &resolved.targets,
            )?;
            for check in &mut usage.checks[first_check..] {
                check.components.extend(component.all_depends.iter().chain([&component.name]).cloned());
            }
        }
        Ok(usage)
    }

    pub fn of_foreign_root(workspace: &Workspace, targets: &[Target]) -> Result<Self> {
        let recipe = usable_with(Recipe::load(workspace, &FOREIGN_ROOT.into())?, targets);
        let mut usage = Self::default();
        usage.add(&recipe, workspace, &Sources::new(), None, targets)?;
        Ok(usage)
    }

    fn add(
        &mut self,
        recipe: &Recipe,
        workspace: &Workspace,
        sources: &Sources,
        main_source: Option<&str>,
        targets: &[Target],
    ) -> Result<()> {
        let mut scope = Scope { main_source, ..Scope::new(workspace, sources, targets, &recipe.vars, "../files") };
        if recipe.check.iter().any(|check| check.code_objects.is_some()) {
            crate::arch::require_some(targets)?;
        }
        self.write.extend(scope.by_path(&recipe.usage.write)?);
        scope.fixed.insert("prefix".into(), PREFIX.into());
        for folder in &recipe.usage.path {
            self.prepend_once("PATH", format!("{PREFIX}/{}", scope.path(folder)?));
        }
        for (name, setting) in &recipe.usage.prepend {
            scope.texts(&setting.items)?.into_iter().for_each(|folder| self.prepend_once(name, folder));
        }
        let is_variable = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if let Some(name) = recipe.usage.env.keys().chain(recipe.usage.prepend.keys()).find(|name| !is_variable(name)) {
            bail!(name.error(format!("`{name}` cannot be the name of a shell variable")));
        }
        self.env.extend(scope.settings(&recipe.usage.env, " ")?);
        for check in &recipe.check {
            self.checks.push(Check {
                components: BTreeSet::new(),
                name: check.name.to_string(),
                run: scope.commands(&check.run)?,
                cmake_project: check.cmake_project.as_ref().map(|project| scope.text(project)).transpose()?,
                code_objects: check.code_objects.as_ref().map(|file| scope.path(file)).transpose()?,
                files: std::mem::take(&mut scope.files),
            });
        }
        Ok(())
    }

    fn prepend_once(&mut self, variable: &str, folder: String) {
        let folders = self.prepend.entry(variable.to_owned()).or_default();
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }

    /// The folders that go in front of `variable` for the root at `prefix`.
    pub fn folders(&self, variable: &str, prefix: &Path) -> Vec<String> {
        self.prepend.get(variable).into_iter().flatten().map(|folder| locate(folder, prefix)).collect()
    }

    /// The environment `base`, changed to use the root at `prefix`.
    pub fn environment(
        &self,
        prefix: &Path,
        base: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> BTreeMap<OsString, OsString> {
        let mut variables: BTreeMap<OsString, OsString> = base.into_iter().collect();
        variables.extend(self.env.iter().map(|(name, value)| (name.into(), locate(value, prefix).into())));
        for name in self.prepend.keys() {
            let ours = OsString::from(self.folders(name, prefix).join(":"));
            let rest = variables.remove(OsStr::new(name)).filter(|rest| !rest.is_empty());
            variables.insert(name.into(), Vec::from_iter([ours].into_iter().chain(rest)).join(OsStr::new(":")));
        }
        variables
    }
}

fn usable_with(mut recipe: Recipe, targets: &[Target]) -> Recipe {
    if targets.is_empty() {
        recipe.usage.env.retain(|_, setting| !setting.items.iter().any(|item| item.contains("${arch")));
        recipe.usage.write.clear();
        recipe.check.clear();
    }
    recipe
}

pub fn locate(value: &str, prefix: &Path) -> String {
    value.replace(PREFIX, &prefix.to_string_lossy())
}
