//! What a build does, with every name substituted. All of it but the audit enters the component's key.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::substitute::{Files, Scope};
use crate::digest::Digest;
use crate::layout;
use crate::load::document::Text;
use crate::load::recipe::{self, Kind, Recipe};
use crate::patterns::Patterns;

const DEFAULT_UNITY_BATCH: u16 = 8;

#[derive(Default, Serialize)]
pub struct Steps {
    #[serde(flatten)]
    pub configuration: Configuration,
    pub build: Vec<String>,
    pub install: Vec<String>,
    pub after: Vec<Vec<String>>,
    pub output: OutputRules,
    pub expect: Expectations,
    /// It decides only whether an output is accepted, never its bytes.
    #[serde(skip)]
    pub audit: AuditRules,
    #[serde(rename = "file", serialize_with = "by_digest")]
    pub files: Files,
}

/// The settings that a build tree cannot outlive.
#[derive(Default, Serialize)]
pub struct Configuration {
    pub project: String,
    pub env: BTreeMap<String, String>,
    pub before: Vec<Vec<String>>,
    pub define: BTreeMap<String, String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct OutputRules {
    pub keep: Patterns,
    pub drop: Patterns,
    #[serde(rename = "move")]
    pub moves: BTreeMap<String, String>,
    pub replace: Vec<Replacement>,
    pub write: BTreeMap<String, String>,
    pub link: BTreeMap<String, String>,
    pub runtime: Patterns,
    pub build_only: Patterns,
    pub licenses: Patterns,
}

#[derive(Serialize)]
pub struct Replacement {
    pub files: Patterns,
    pub from: String,
    pub to: String,
}

#[derive(Default, Serialize)]
pub struct Expectations {
    pub files: Vec<Patterns>,
    pub cache: BTreeMap<String, String>,
    pub symbols: BTreeMap<String, Vec<String>>,
    pub compiles: Vec<String>,
}

#[derive(Default)]
pub struct AuditRules {
    pub exempt: Patterns,
    pub libraries: Vec<String>,
}

fn by_digest<S: Serializer>(files: &Files, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(files.iter().map(|(path, bytes)| (path, Digest::of(bytes))))
}

impl Steps {
    pub fn new(recipe: &Recipe, mut scope: Scope, defines: &BTreeMap<String, String>) -> Result<Self> {
        let kind = recipe.kind.unwrap_or_default();
        let mut steps = Self {
            output: OutputRules::new(&recipe.output, &mut scope)?,
            expect: Expectations::new(&recipe.expect, &mut scope)?,
            audit: AuditRules {
                exempt: scope.patterns(&recipe.audit.exempt)?,
                libraries: scope.texts(&recipe.audit.libraries)?,
            },
            ..Self::default()
        };
        if kind != Kind::Copy {
            steps.configuration.env = scope.settings(&recipe.env, " ")?;
            steps.configuration.before = scope.commands(&recipe.commands.before)?;
            steps.after = scope.commands(&recipe.commands.after)?;
        }
        if kind == Kind::Cmake {
            let subdir = scope.path(recipe.subdir.as_ref().unwrap_or(&Text::default()))?;
            steps.configuration.project = crate::patterns::join(&scope.text(&"${source}".into())?, &subdir);
            let define = &mut steps.configuration.define;
            *define = scope.settings(&recipe.cmake.define, ";")?;
            if let Some(script) = tuning_script(recipe, &mut scope)? {
                let includes = define.entry("CMAKE_PROJECT_TOP_LEVEL_INCLUDES".into()).or_default();
                *includes = if includes.is_empty() { script } else { format!("{includes};{script}") };
            }
            define.extend(defines.clone());
            let or_default =
                |targets: Vec<String>, default: &str| if targets.is_empty() { vec![default.into()] } else { targets };
            steps.build = or_default(scope.texts(&recipe.cmake.build)?, "all");
            steps.install = or_default(scope.texts(&recipe.cmake.install)?, "install");
        }
        Ok(Self { files: scope.files, ..steps })
    }
}

/// Writes `[[precompile]]` and `[[unity]]` as calls of the functions in recipes/files/precompile.
fn tuning_script(recipe: &Recipe, scope: &mut Scope) -> Result<Option<String>> {
    if recipe.precompile.is_empty() && recipe.unity.is_empty() {
        return Ok(None);
    }
    let list = |keyword: &str, items: &[Text]| match items {
        [] => String::new(),
        _ => items.iter().fold(format!("\n  {keyword}"), |text, item| format!("{text} [==[{item}]==]")),
    };
    let mut script = format!("include({}/inject.cmake)\n", scope.support_file("precompile")?);
    for recipe::Precompile { targets, headers, exclude } in &recipe.precompile {
        let arguments = [list("TARGETS", targets), list("HEADERS", headers), list("EXCLUDE", exclude)];
        script += &format!("gfxforge_precompile({})\n", arguments.concat());
    }
    for recipe::Unity { targets, batch, exclude } in &recipe.unity {
        let batch = batch.unwrap_or(DEFAULT_UNITY_BATCH);
        script +=
            &format!("gfxforge_unity({}\n  BATCH {batch}{})\n", list("TARGETS", targets), list("EXCLUDE", exclude));
    }
    scope.files.insert("tuning.cmake".into(), script.into_bytes());
    Ok(Some(format!("{}/tuning.cmake", layout::FILES)))
}

impl OutputRules {
    fn new(written: &recipe::Output, scope: &mut Scope) -> Result<Self> {
        let replace = written.replace.iter().map(|replace| {
            let from = scope.text(&replace.from)?;
            regex_syntax::ParserBuilder::new()
                .utf8(false)
                .build()
                .parse(&from)
                .map_err(|error| replace.from.error(error.to_string()))?;
            Ok(Replacement {
                files: scope.patterns(std::slice::from_ref(&replace.files))?,
                from,
                to: scope.text(&replace.to)?,
            })
        });
        Ok(Self {
            replace: replace.collect::<Result<_>>()?,
            keep: scope.patterns(&written.keep)?,
            drop: scope.patterns(&written.drop)?,
            moves: written
                .moves
                .iter()
                .map(|(from, to)| Ok((scope.path(from)?, scope.path(to)?)))
                .collect::<Result<_>>()?,
            write: scope.by_path(&written.write)?,
            link: scope.by_path(&written.link)?,
            runtime: scope.patterns(&written.runtime)?,
            build_only: scope.patterns(&written.build_only)?,
            licenses: scope.patterns(&written.licenses)?,
        })
    }
}

impl Expectations {
    fn new(written: &recipe::Expect, scope: &mut Scope) -> Result<Self> {
        let symbols = written.symbols.iter().map(|(file, names)| Ok((scope.path(file)?, scope.texts(names)?)));
        Ok(Self {
            symbols: symbols.collect::<Result<_>>()?,
            files: written.files.chunks(1).map(|pattern| scope.patterns(pattern)).collect::<Result<_>>()?,
            cache: scope.settings(&written.cache, ";")?,
            compiles: written.compiles.iter().map(Text::to_string).collect(),
        })
    }
}
