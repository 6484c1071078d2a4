//! Suites and the test harness as they are written. docs/suites.md describes each key.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::document::{Settings, Text, merge_settings};
use super::recipe::{Condition, Extra, conditional_table, merge_extras, merge_fields};
use super::workspace::Workspace;
use crate::version::Range;

pub const FOLDER: &str = "recipes/suites";

conditional_table! {
    /// A suite, or one of its `[[when]]` tables.
    Suite {
        description: Option<Text>,
        kind: Option<Kind>,
        source: Option<Text>,
        files: Option<Text>,
        subdir: Option<Text>,
        paths: Vec<Text>,
        skip: Vec<Text>,
        extra: BTreeMap<Text, Extra>,
        depends: Vec<Text>,
        needs_gpu: Option<bool>,
        timeout: Option<u32>,
        exclude: Vec<Text>,
        vars: Settings,
        env: Settings,
        write: BTreeMap<Text, Text>,
        commands: Commands,
        cmake: CMake,
        lit: Lit,
        program: Vec<Program>,
        known_failure: Vec<KnownFailure>,
        when: Vec<Suite>,
    }
}

conditional_table! {
    KnownFailure {
        tests: Vec<Text>,
        cause: Text,
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    #[default]
    Ctest,
    Lit,
    Programs,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    pub before: Vec<Vec<Text>>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CMake {
    pub project: Option<Text>,
    pub define: Settings,
    pub build: Vec<Text>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Lit {
    pub run: Option<Vec<Text>>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub files: Vec<Text>,
    pub build: Vec<Vec<Text>>,
    #[serde(default)]
    pub arguments: Vec<Text>,
}

impl Suite {
    pub fn load(workspace: &Workspace, name: &Text) -> Result<Self> {
        workspace.parse_named("suite", FOLDER, name)
    }

    pub fn merge(&mut self, later: &Self) {
        merge_settings(&mut self.vars, &later.vars);
        merge_settings(&mut self.env, &later.env);
        merge_settings(&mut self.cmake.define, &later.cmake.define);
        let later = later.clone();
        merge_fields!(self, later, replace: kind, source, files, subdir, needs_gpu, timeout, cmake.project, lit.run);
        merge_fields!(self, later, extend: paths, skip, exclude, write, commands.before, cmake.build, program, known_failure);
        merge_extras(&mut self.extra, later.extra);
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Harness {
    pub env: BTreeMap<String, String>,
    /// The starts of the names of the user's variables that reach tests.
    pub inherit: Vec<String>,
    pub feature_env: BTreeMap<String, BTreeMap<String, String>>,
    pub tool: BTreeMap<Text, Tool>,
    pub load: Load,
    pub devices: Vec<Text>,
    pub runs_on: BTreeMap<String, Vec<String>>,
    pub emulator: BTreeMap<String, Emulator>,
    pub folder: FolderSuites,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    pub needs: Option<Text>,
    pub build: Vec<Vec<Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Load {
    pub native: Vec<Vec<Text>>,
    pub spirv: Vec<Vec<Text>>,
    pub finalize_for: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Emulator {
    pub needs: Vec<Text>,
    pub run: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FolderSuites {
    pub ctest: Suite,
    pub programs: Suite,
}

impl Harness {
    pub const FOLDER: &str = "recipes/harness";

    pub fn load(workspace: &Workspace) -> Result<Self> {
        workspace.parse_named("file", Self::FOLDER, &"harness".into())
    }
}
