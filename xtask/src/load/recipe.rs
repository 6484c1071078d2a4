//! A recipe as it is written. docs/recipes.md describes each key.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::document::{Settings, Text, merge_settings};
use super::workspace::Workspace;
use crate::version::Range;

/// The recipe that every other one starts from.
pub const BASE: &str = "base";

/// Declares a table that also takes the condition keys. `#[serde(flatten)]` would lose both spans and unknown keys.
macro_rules! conditional_table {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        conditional_table!(@with $(#[$doc])* $name { $($(#[$attribute])* $field: $type,)* }
            version: Option<Range>, versions: BTreeMap<Text, Range>, variant: Option<Text>,
            unless_variant: Option<Text>, with: Option<Text>, without: Option<Text>, compiles: Option<Text>,
            unless_compiles: Option<Text>, since: Option<Text>, until: Option<Text>, debug: Option<bool>, quick: Option<bool>,);
    };
    (@with $(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }
        $($key:ident: $key_type:ty,)*) => {
        $(#[$doc])*
        #[derive(Clone, Default, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
            $($key: $key_type,)*
        }

        impl $name {
            pub fn conditions(&self) -> Vec<Condition> {
                let mut all = Vec::new();
                all.extend(self.version.clone().map(|range| Condition::Version(None, range)));
                all.extend(self.versions.clone().into_iter().map(|(name, range)| Condition::Version(Some(name), range)));
                all.extend(self.debug.map(Condition::Debug));
                all.extend(self.quick.map(Condition::Quick));
                let pairs: [(_, _, fn(Text, bool) -> Condition); 4] = [
                    (&self.variant, &self.unless_variant, Condition::Variant),
                    (&self.with, &self.without, Condition::Component),
                    (&self.compiles, &self.unless_compiles, Condition::Compiles),
                    (&self.since, &self.until, Condition::HasCommit),
                ];
                for (positive, negative, condition) in pairs {
                    all.extend(positive.clone().map(|text| condition(text, true)));
                    all.extend(negative.clone().map(|text| condition(text, false)));
                }
                all
            }
        }
    };
}

/// Lays fields of a later table over those of an earlier one.
macro_rules! merge_fields {
    ($earlier:ident, $later:ident, replace: $($($field:ident).+),*) => {
        $($earlier.$($field).+ = $later.$($field).+.or($earlier.$($field).+.take());)*
    };
    ($earlier:ident, $later:ident, extend: $($($field:ident).+),*) => {
        $($earlier.$($field).+.extend($later.$($field).+);)*
    };
}

pub(super) use {conditional_table, merge_fields};

/// A question, and the answer that lets a table or patch apply.
pub enum Condition {
    /// Of the named source, or of the recipe's own.
    Version(Option<Text>, Range),
    Variant(Text, bool),
    Component(Text, bool),
    Debug(bool),
    Quick(bool),
    Compiles(Text, bool),
    HasCommit(Text, bool),
}

conditional_table! {
    /// A recipe, or one of its `[[when]]` tables.
    Recipe {
        description: Option<Text>,
        license: Option<Text>,
        kind: Option<Kind>,
        bisect_quickly: Option<bool>,
        source: Option<Text>,
        subdir: Option<Text>,
        paths: Vec<Text>,
        skip: Vec<Text>,
        extra: BTreeMap<Text, Extra>,
        depends: Vec<Text>,
        targets: Option<Vec<Text>>,
        vars: Settings,
        env: Settings,
        cmake: CMake,
        commands: Commands,
        precompile: Vec<Precompile>,
        unity: Vec<Unity>,
        patch: Vec<Patch>,
        output: Output,
        expect: Expect,
        audit: Audit,
        #[serde(rename = "use")]
        usage: Usage,
        check: Vec<Check>,
        when: Vec<Recipe>,
    }
}

conditional_table! {
    #[derive(Serialize)]
    Patch {
        file: Option<Text>,
        archive: Option<Text>,
        git: Option<Text>,
        commit: Option<Text>,
        source: Option<Text>,
        strip: Option<u8>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Cmake,
    Copy,
    Commands,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Extra {
    pub paths: Vec<Text>,
    pub skip: Vec<Text>,
    pub into: Option<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CMake {
    pub define: Settings,
    pub build: Vec<Text>,
    pub install: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    pub before: Vec<Vec<Text>>,
    pub after: Vec<Vec<Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Precompile {
    pub targets: Vec<Text>,
    pub headers: Vec<Text>,
    pub exclude: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Unity {
    pub targets: Vec<Text>,
    pub batch: Option<u16>,
    pub exclude: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Output {
    pub keep: Vec<Text>,
    pub drop: Vec<Text>,
    #[serde(rename = "move")]
    pub moves: BTreeMap<Text, Text>,
    pub replace: Vec<Replace>,
    pub write: BTreeMap<Text, Text>,
    pub link: BTreeMap<Text, Text>,
    pub runtime: Vec<Text>,
    pub build_only: Vec<Text>,
    pub licenses: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    pub exempt: Vec<Text>,
    pub libraries: Vec<Text>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Replace {
    pub files: Text,
    pub from: Text,
    pub to: Text,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    pub files: Vec<Text>,
    pub cache: Settings,
    pub symbols: BTreeMap<Text, Vec<Text>>,
    pub compiles: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub path: Vec<Text>,
    pub env: Settings,
    pub prepend: Settings,
    pub write: BTreeMap<Text, Text>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Check {
    pub name: Text,
    #[serde(default)]
    pub run: Vec<Vec<Text>>,
    pub cmake_project: Option<Text>,
    pub code_objects: Option<Text>,
}

impl Recipe {
    pub fn load(workspace: &Workspace, name: &Text) -> Result<Self> {
        let Some(recipe) = workspace.parse_if_named::<Self>("recipes", name)? else {
            let known = workspace.names("recipes").into_iter().filter(|known| known != BASE);
            bail!(
                name.unknown("component", known)
                    .hint(format!("a new one needs recipes/{name}.toml; an empty file builds a CMake project"))
            );
        };
        let misplaced = |message: &str| name.error(format!("recipes/{name}.toml: {message}"));
        if !recipe.conditions().is_empty() {
            bail!(
                misplaced("a condition stands outside `[[when]]` and `[[patch]]`")
                    .hint("a source's version belongs in the toolchain, under `[source.NAME]`")
            );
        }
        let has_empty_command = |table: &Self| {
            let checks = table.check.iter().flat_map(|check| &check.run);
            table.commands.before.iter().chain(&table.commands.after).chain(checks).any(Vec::is_empty)
        };
        if has_empty_command(&recipe) || recipe.when.iter().any(has_empty_command) {
            bail!(misplaced("a command has no words"));
        }
        for table in &recipe.when {
            if let Some(source) = &table.source {
                bail!(source.error("`source` cannot depend on a condition").hint("use `from` in the toolchain"));
            }
            if !table.when.is_empty() {
                bail!(misplaced("`[[when]]` tables do not nest").hint("give one table both conditions"));
            }
            if let Some(commit) = table.since.as_ref().or(table.until.as_ref()) {
                bail!(commit.error("only a `[[patch]]` can depend on a commit range"));
            }
            if let Some(probe) = table.compiles.as_ref().or(table.unless_compiles.as_ref())
                && table.shapes_the_plan()
            {
                bail!(probe.error("a table with a probe may set only `vars`, `env`, `cmake`, `commands` and `patch`"));
            }
        }
        Ok(recipe)
    }

    /// The variants that change what it builds.
    pub fn variants(&self) -> Vec<Text> {
        let conditions =
            self.when.iter().flat_map(Self::conditions).chain(self.patch.iter().flat_map(Patch::conditions));
        conditions
            .filter_map(|condition| if let Condition::Variant(name, _) = condition { Some(name) } else { None })
            .collect()
    }

    /// Whether the table sets anything that is needed before the dependencies are built.
    fn shapes_the_plan(&self) -> bool {
        let Usage { path, env, prepend, write } = &self.usage;
        let lists_are_empty = [&self.paths, &self.skip, &self.depends, path].iter().all(|list| list.is_empty());
        let tables_are_empty =
            self.extra.is_empty() && self.check.is_empty() && env.is_empty() && prepend.is_empty() && write.is_empty();
        !lists_are_empty || !tables_are_empty || self.targets.is_some() || self.kind.is_some()
    }

    /// Lays `later` on top. Patches are left out, because each keeps the conditions of its table.
    pub fn merge(&mut self, later: &Self) {
        merge_settings(&mut self.vars, &later.vars);
        merge_settings(&mut self.env, &later.env);
        merge_settings(&mut self.cmake.define, &later.cmake.define);
        merge_settings(&mut self.expect.cache, &later.expect.cache);
        merge_settings(&mut self.usage.env, &later.usage.env);
        merge_settings(&mut self.usage.prepend, &later.usage.prepend);
        let later = later.clone();
        merge_fields!(self, later, replace: description, license, kind, bisect_quickly, subdir);
        merge_fields!(self, later, extend: paths, skip, depends, precompile, unity, check, cmake.build, cmake.install);
        merge_fields!(self, later, extend: commands.before, commands.after, expect.files, expect.compiles, usage.path);
        merge_fields!(self, later, extend: usage.write, output.keep, output.drop, output.moves, output.replace);
        merge_fields!(self, later, extend: output.write, output.link, output.runtime, output.build_only);
        merge_fields!(self, later, extend: output.licenses, audit.exempt, audit.libraries);
        if let Some(targets) = later.targets {
            self.targets.get_or_insert_default().extend(targets);
        }
        for (file, symbols) in later.expect.symbols {
            self.expect.symbols.entry(file).or_default().extend(symbols);
        }
        merge_extras(&mut self.extra, later.extra);
    }
}

pub fn merge_extras(extras: &mut BTreeMap<Text, Extra>, later: BTreeMap<Text, Extra>) {
    for (name, extra) in later {
        let merged = extras.entry(name).or_default();
        merged.paths.extend(extra.paths);
        merged.skip.extend(extra.skip);
        merged.into = extra.into.or(merged.into.take());
    }
}
