//! `${name}` substitution. It also collects the support files that the substituted text refers to.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::sources::Sources;
use crate::arch::{self, Target};
use crate::error::Failure;
use crate::load::document::{Setting, Settings, Text};
use crate::load::workspace::Workspace;
use crate::patterns::{self, Patterns};
use crate::version;

pub const SUPPORT_FOLDER: &str = "recipes/files";
const VERSION_NAMES: [&str; 4] = ["major", "minor", "patch", "version"];

/// Small files by path: copies of support files, probes and generated text.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Scope<'a> {
    pub workspace: &'a Workspace,
    pub sources: &'a Sources,
    pub main_source: Option<&'a str>,
    pub targets: &'a [Target],
    /// Values that are final, such as paths.
    pub fixed: BTreeMap<String, String>,
    /// Values that may hold further names.
    pub vars: &'a Settings,
    /// Where `files` will be when the text is used.
    pub files_folder: String,
    pub files: Files,
    pub trail: Vec<String>,
}

impl<'a> Scope<'a> {
    pub fn new(
        workspace: &'a Workspace,
        sources: &'a Sources,
        targets: &'a [Target],
        vars: &'a Settings,
        files_folder: &str,
    ) -> Self {
        let (fixed, files, trail) = Default::default();
        Self {
            workspace,
            sources,
            main_source: None,
            targets,
            fixed,
            vars,
            files_folder: files_folder.to_owned(),
            files,
            trail,
        }
    }

    pub fn text(&mut self, text: &Text) -> Result<String> {
        self.substitute(text).map_err(|error| Failure::of(&error).at(text.place.clone()).into())
    }

    pub fn texts(&mut self, texts: &[Text]) -> Result<Vec<String>> {
        texts.iter().map(|text| self.text(text)).collect()
    }

    pub fn settings(&mut self, settings: &Settings, separator: &str) -> Result<BTreeMap<String, String>> {
        settings.iter().map(|(name, setting)| Ok((name.to_string(), self.setting(setting, separator)?))).collect()
    }

    pub fn setting(&mut self, setting: &Setting, separator: &str) -> Result<String> {
        Ok(self.texts(&setting.items)?.join(separator))
    }

    pub fn commands(&mut self, commands: &[Vec<Text>]) -> Result<Vec<Vec<String>>> {
        commands.iter().map(|command| self.command(command)).collect()
    }

    pub fn command(&mut self, written: &[Text]) -> Result<Vec<String>> {
        let mut arguments = Vec::new();
        for argument in written {
            if argument.as_str() == "${offload-flags}" {
                arguments
                    .extend(arch::require_some(self.targets)?.iter().map(|target| format!("--offload-arch={target}")));
            } else {
                arguments.push(self.text(argument)?);
            }
        }
        if arguments.is_empty() {
            bail!(Failure::input("a command has no words"));
        }
        Ok(arguments)
    }

    pub fn patterns(&mut self, written: &[Text]) -> Result<Patterns> {
        let mut patterns = Patterns::default();
        for pattern in written {
            patterns.push(&self.text(pattern)?).map_err(|failure| failure.at(pattern.place.clone()))?;
        }
        Ok(patterns)
    }

    /// A path that stays inside the tree that it is relative to.
    pub fn path(&mut self, text: &Text) -> Result<String> {
        let path = self.text(text)?;
        patterns::normalize(&path)
            .ok_or_else(|| text.error(format!("`{path}` must be a relative path inside its tree")).into())
    }

    /// A table from paths to text.
    pub fn by_path(&mut self, table: &BTreeMap<Text, Text>) -> Result<BTreeMap<String, String>> {
        table.iter().map(|(path, text)| Ok((self.path(path)?, self.text(text)?))).collect()
    }

    /// Takes a support file or folder along, and says where it will be.
    pub fn support_file(&mut self, path: &str) -> Result<String> {
        let full_path = format!("{SUPPORT_FOLDER}/{path}");
        let inside = self.workspace.files(&full_path);
        if inside.is_empty() {
            self.files.insert(path.to_owned(), self.read_support_file(path)?);
        }
        for inner in inside {
            let inner = patterns::join(path, &inner);
            self.files.insert(inner.clone(), self.read_support_file(&inner)?);
        }
        Ok(format!("{}/{path}", self.files_folder))
    }

    fn read_support_file(&self, path: &str) -> Result<Vec<u8>> {
        self.workspace.read_named("support file", SUPPORT_FOLDER, &path.into())
    }

    fn substitute(&mut self, mut rest: &str) -> Result<String> {
        let mut result = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            if before.ends_with('$') {
                result.push('{');
                rest = after;
                continue;
            }
            let Some((name, after)) = after.split_once('}') else {
                bail!(Failure::input("`${` is never closed").hint("write `$${` for a literal `${`"));
            };
            if self.trail.iter().any(|open| open == name) {
                bail!(
                    Failure::input(format!(
                        "`${{{name}}}` is defined by itself: {} -> {name}",
                        self.trail.join(" -> ")
                    ))
                    .hint("to add to a variable, give it a list")
                );
            }
            self.trail.push(name.to_owned());
            let value = self.value(name);
            self.trail.pop();
            result.push_str(&value?);
            rest = after;
        }
        Ok(result + rest)
    }

    fn value(&mut self, name: &str) -> Result<String> {
        if let Some(value) = self.fixed.get(name) {
            return Ok(value.clone());
        }
        let vars = self.vars;
        match name.split_once(':').map_or((name, None), |(kind, argument)| (kind, Some(argument))) {
            ("file", Some(path)) => self.support_file(&super::sources::inner_path(&path.into())?),
            ("text", Some(path)) => {
                let text = String::from_utf8_lossy(&self.read_support_file(path)?).into_owned();
                self.substitute(&text).map_err(|error| error.context(format!("in {SUPPORT_FOLDER}/{path}")))
            }
            ("arch", None) => Ok(arch::joined(arch::require_some(self.targets)?, ",")),
            ("arch-list", None) => Ok(arch::joined(arch::require_some(self.targets)?, ";")),
            (part, source) if VERSION_NAMES.contains(&part) => self.version(part, source.or(self.main_source)),
            _ => match vars.get(name) {
                Some(setting) => self.setting(setting, " "),
                None => {
                    let defined = self.fixed.keys().map(String::as_str).chain(vars.keys().map(Text::as_str));
                    bail!(
                        Failure::unknown("variable", name, defined.chain(VERSION_NAMES).chain(["arch", "arch-list"]))
                            .hint("write `$${` for a literal `${`")
                    )
                }
            },
        }
    }

    fn version(&self, part: &str, source: Option<&str>) -> Result<String> {
        let name =
            source.ok_or_else(|| Failure::input(format!("`${{{part}}}` needs a source, and this recipe has none")))?;
        let source = self.sources.get(name).ok_or_else(|| Failure::unknown("source", name, self.sources.keys()))?;
        let version =
            source.version.as_ref().ok_or_else(|| Failure::input(format!("the source `{name}` has no `version`")))?;
        Ok(match VERSION_NAMES[..3].iter().position(|name| *name == part) {
            Some(index) => version::numbers(version).get(index).unwrap_or(&0).to_string(),
            None => version.clone(),
        })
    }
}
