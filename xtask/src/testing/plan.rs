//! A suite made concrete for one root and one target: conditions decided, names substituted, folders chosen.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use regex::RegexSet;
use serde::Serialize;

use super::Bench;
use super::case::{Batch, Case};
use crate::arch::Target;
use crate::build::patch::need_of;
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::document::Text;
use crate::load::recipe::Condition;
use crate::load::suite::{self, Harness, Kind, Suite};
use crate::load::workspace::{self, Workspace};
use crate::patterns::{self, Patterns};
use crate::process::Command;
use crate::resolve::component::Input;
use crate::resolve::conditions::{Judge, Verdict};
use crate::resolve::sources::{self, Origin, Source};
use crate::resolve::substitute::{Files, SUPPORT_FOLDER, Scope};
use crate::store::cache::write_atomically;
use crate::store::checkout::{Checkout, Method};
use crate::store::tree::Tree;
use crate::store::{list_files, utf8};

const DEFAULT_TIMEOUT: u32 = 120;
/// These stand for what differs between the programs of a suite. No path or setting contains a NUL.
pub const PROGRAM: &str = "\0program\0";
pub const OUTPUT: &str = "\0output\0";

/// A suite as `--suite` names it.
pub struct Named {
    pub name: String,
    pub suite: Suite,
    /// The user's folder of tests, if that is what was named.
    pub folder: Option<PathBuf>,
}

impl Named {
    pub fn find(workspace: &Workspace, harness: &Harness, reference: &Text) -> Result<Self> {
        let path = Path::new(reference.as_str());
        let is_built_in = workspace.names(suite::FOLDER).iter().any(|name| name == reference.as_str());
        if is_built_in || !(path.exists() || reference.contains('/')) {
            return Ok(Self { name: reference.to_string(), suite: Suite::load(workspace, reference)?, folder: None });
        }
        let path = fs_err::canonicalize(path).map_err(|error| reference.error(error.to_string()))?;
        if !path.is_dir() {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            return Ok(Self { name, suite: workspace::parse_file(&path)?, folder: None });
        }
        let suite = if path.join("CMakeLists.txt").exists() { &harness.folder.ctest } else { &harness.folder.programs };
        Ok(Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            suite: suite.clone(),
            folder: Some(path),
        })
    }

    /// The user's files that make up the suite, apart from a suite file that is named by its path.
    pub fn users_files(&self, workspace: &Workspace) -> Result<Vec<PathBuf>> {
        let written = [format!("{}/{}.toml", suite::FOLDER, self.name), format!("{}/harness.toml", Harness::FOLDER)];
        let support = workspace.files(SUPPORT_FOLDER).into_iter().map(|file| format!("{SUPPORT_FOLDER}/{file}"));
        let mut files = Vec::from_iter(written.into_iter().chain(support).filter_map(|path| workspace.own_file(&path)));
        if let Some(folder) = &self.folder {
            files.extend(list_files(folder)?.iter().map(|file| folder.join(file)));
        }
        Ok(files)
    }

    /// The main source, and the parts of all sources that `suite`, which is this one decided, uses.
    pub fn inputs(
        &self,
        workspace: &Workspace,
        suite: &Suite,
        all: &sources::Sources,
    ) -> Result<(Option<Source>, Vec<Input>)> {
        let main = match (&self.folder, &suite.source) {
            (Some(folder), _) => Some(Source::whole("tests", Origin::Folder(folder.clone()))),
            (None, Some(name)) if suite.files.is_none() => Some(sources::find(all, name)?.clone()),
            _ => None,
        };
        let mut scope = Scope {
            main_source: main.as_ref().map(|source| &*source.name),
            ..Scope::new(workspace, all, &[], &suite.vars, "")
        };
        let inputs = Input::all(&mut scope, main.as_ref(), &suite.paths, &suite.skip, &suite.extra)?;
        Ok((main, inputs))
    }

    /// The suite with the tables and known failures whose conditions hold.
    pub fn decided(&self, judge: &Judge) -> Result<Suite> {
        let holds = |conditions: Vec<Condition>| -> Result<bool> {
            let verdict = judge.judge(conditions, self.suite.source.as_deref(), Verdict::default())?;
            if !verdict.open.is_empty() {
                bail!(Failure::input(format!(
                    "the suite `{}` has a probe or a commit range, which only recipes can have",
                    self.name
                )));
            }
            Ok(verdict.unmet.is_empty())
        };
        let mut suite = Suite::default();
        suite.merge(&self.suite);
        for table in &self.suite.when {
            if holds(table.conditions())? {
                suite.merge(table);
            }
        }
        for known in std::mem::take(&mut suite.known_failure) {
            if holds(known.conditions())? {
                suite.known_failure.push(known);
            }
        }
        Ok(suite)
    }
}

/// All that decides what a suite's build folder holds, apart from the tests' own text.
#[derive(Serialize)]
pub struct Steps {
    pub kind: Kind,
    pub env: BTreeMap<String, String>,
    write: BTreeMap<String, String>,
    before: Vec<Vec<String>>,
    pub project: String,
    pub define: BTreeMap<String, String>,
    pub build: Vec<String>,
    pub lit: Vec<String>,
    files: Files,
    /// Each program is keyed by its own commands.
    #[serde(skip)]
    pub programs: Vec<ProgramRule>,
}

pub struct ProgramRule {
    pub files: Patterns,
    pub build: Vec<Vec<String>>,
    pub arguments: Vec<String>,
}

pub struct Plan {
    pub name: String,
    pub target: Option<Target>,
    pub timeout: f64,
    pub steps: Steps,
    pub inputs: Vec<Input>,
    /// The tests that a support folder holds.
    pub own_files: Files,
    exclude: RegexSet,
    known_failures: Vec<(String, String)>,
    /// Holds each source under its name.
    pub sources: PathBuf,
    /// Where the tests are, from `sources`.
    pub tests: String,
    pub build: PathBuf,
}

/// A plan's folders, filled and locked.
pub struct LaidOut {
    pub tree: Tree,
    _locks: [File; 2],
}

impl Plan {
    /// `suite` is `named` with its conditions decided.
    pub fn new(
        bench: &Bench,
        named: &Named,
        suite: &Suite,
        all_sources: &sources::Sources,
        target: Option<&Target>,
    ) -> Result<Self> {
        let (main, inputs) = named.inputs(bench.workspace, suite, all_sources)?;
        let main = main.as_ref();
        let targets = target.map_or(&[][..], std::slice::from_ref);
        let new_scope = |files: &str| Scope {
            main_source: main.map(|source| &*source.name),
            ..Scope::new(bench.workspace, all_sources, targets, &suite.vars, files)
        };
        let mut scope = new_scope("");
        let subdir = scope.path(suite.subdir.as_ref().unwrap_or(&Text::default()))?;
        let top = match &suite.files {
            Some(folder) => scope
                .support_file(&sources::inner_path(folder)?)
                .map_err(|error| Failure::of(&error).at(folder.place.clone()))?[1..]
                .to_owned(),
            None => main.map(|source| source.name.clone()).unwrap_or_default(),
        };
        let identity = Digest::of_json(&(
            inputs.iter().map(|input| (need_of(input).id(), &input.place)).collect::<Vec<_>>(),
            &top,
        ));
        let sources = bench.folder.join("sources").join(identity.short());
        let tests = patterns::join(&top, &subdir);

        let steps_in = |build: &str| {
            let mut scope = new_scope(&format!("{build}/files"));
            let source = |place: &str| anyhow::Ok(patterns::join(utf8(&sources)?, place));
            scope.fixed = bench.names()?;
            scope.fixed.extend([("build".into(), build.to_owned()), ("source".into(), source(&top)?)]);
            for input in &inputs {
                scope.fixed.insert(format!("source:{}", input.source.name), source(&input.place)?);
            }
            Steps::new(bench, suite, scope, &source(&tests)?)
        };
        let key = Digest::of_json(&(bench.subject.id, &named.name, target.map(Target::to_string), steps_in("")?));
        let build = bench.folder.join("builds").join(key.short());
        let mut known_failures = Vec::new();
        for known in &suite.known_failure {
            known_failures
                .extend(whole_names(&known.tests)?.into_iter().map(|pattern| (pattern, known.cause.to_string())));
        }
        Ok(Self {
            name: named.name.clone(),
            target: target.cloned(),
            timeout: suite.timeout.unwrap_or(DEFAULT_TIMEOUT).into(),
            steps: steps_in(utf8(&build)?)?,
            own_files: scope.files,
            exclude: RegexSet::new(whole_names(&suite.exclude)?)?,
            inputs,
            known_failures,
            sources,
            tests,
            build,
        })
    }

    pub fn label(&self) -> String {
        self.target.as_ref().map_or(self.name.clone(), |target| format!("{} ({target})", self.name))
    }

    /// Whether any of the suite's own commands names something in `folder`.
    pub fn uses(&self, folder: &Path) -> bool {
        let commands = self.steps.programs.iter().flat_map(|rule| &rule.build).chain(&self.steps.before);
        commands.flatten().any(|word| word.contains(&*folder.to_string_lossy()))
    }

    /// `text` with the paths of our copies of the user's files turned into those of the files that the user edits.
    pub fn with_users_paths(&self, workspace: &Workspace, text: &str) -> String {
        let folders = self.inputs.iter().rev().filter_map(|input| match &input.source.origin {
            Origin::Folder(folder) => {
                Some([self.sources.join(&input.place), folder.join(&input.source.subdir)].map(|folder| folder.join("")))
            }
            _ => None,
        });
        let files = self.own_files.keys().filter_map(|path| {
            Some([self.sources.join(path), workspace.own_file(&format!("{SUPPORT_FOLDER}/{path}"))?])
        });
        folders.chain(files).fold(text.to_owned(), |text, paths| {
            let [copy, original] = paths.map(|path| path.display().to_string());
            // A command line must still be one that works.
            let translate =
                |line: &str| if line.contains(" -o ") { line.to_owned() } else { line.replace(&copy, &original) };
            text.split_inclusive('\n').map(translate).collect()
        })
    }

    pub fn selects(&self, bench: &Bench, test: &str) -> bool {
        !self.exclude.is_match(test) && bench.filter.as_ref().is_none_or(|filter| filter.is_match(test))
    }

    pub fn command(&self, words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
        Command::new(words).folder(&self.build).env(&self.steps.env)
    }

    pub fn batch(&self, cases: Vec<Case>, in_order: bool) -> Batch {
        let (env, known_failures) = (self.steps.env.clone(), self.known_failures.clone());
        Batch {
            suite: self.name.clone(),
            arch: self.target.as_ref().map(Target::to_string),
            env,
            in_order,
            known_failures,
            cases,
        }
    }

    /// Puts the sources and support files in place.
    pub fn lay_out(&self, bench: &Bench) -> Result<LaidOut> {
        let store = bench.store();
        let lock = |folder: &Path| {
            store
                .cache
                .lock(&format!("tests-{}", folder.file_name().unwrap_or_default().display()), "running the same suite")
        };
        let locks = [lock(&self.sources)?, lock(&self.build)?];
        let mut tree = store.add_texts(&self.own_files)?;
        for input in &self.inputs {
            tree.graft(&input.place, Tree::clone(&*bench.fetcher.tree(&need_of(input))?));
        }
        Checkout::open(self.sources.clone(), self.sources.with_extension("json"))?.restore(
            store,
            &tree,
            Method::Copy,
        )?;
        let mut support = store.add_texts(
            &self.steps.write.iter().map(|(path, text)| (path.clone(), text.clone().into_bytes())).collect(),
        )?;
        support.graft("files", store.add_texts(&self.steps.files)?);
        Checkout::open(self.build.clone(), self.build.with_extension("json"))?.restore(
            store,
            &support,
            Method::Copy,
        )?;
        fs_err::create_dir_all(self.build.join("tmp"))?;
        Ok(LaidOut { tree, _locks: locks })
    }

    /// Runs `commands.before`, once for each state of the sources. On a failure it gives the reason and the output.
    pub fn prepare(&self, tree: &Tree) -> Result<Option<(String, String)>> {
        let (marker, state) = (self.build.join("prepared"), tree.digest().to_string());
        if self.steps.before.is_empty() || std::fs::read_to_string(&marker).is_ok_and(|prepared| prepared == state) {
            return Ok(None);
        }
        let failure = super::case::first_failure(
            self.steps.before.iter().map(|words| self.command(words)),
            super::BUILD_TIME_LIMIT,
        )?;
        if failure.is_none() {
            write_atomically(&marker, state.as_bytes())?;
        }
        Ok(failure)
    }
}

impl Steps {
    fn new(bench: &Bench, suite: &Suite, mut scope: Scope, tests: &str) -> Result<Self> {
        let kind = suite.kind.unwrap_or_default();
        if kind == Kind::Lit && suite.lit.run.is_none() {
            bail!(Failure::input("a lit suite needs `lit.run`"));
        }
        let mut env = bench.environment(Path::new(&scope.fixed["build"]), scope.targets.first());
        env.extend(scope.settings(&suite.env, " ")?);
        let mut steps = Self {
            kind,
            env,
            write: scope.by_path(&suite.write)?,
            before: scope.commands(&suite.commands.before)?,
            project: suite.cmake.project.as_ref().map_or(Ok(tests.to_owned()), |project| scope.text(project))?,
            define: scope.settings(&suite.cmake.define, ";")?,
            build: scope.texts(&suite.cmake.build)?,
            lit: suite.lit.run.as_ref().map_or(Ok(Vec::new()), |words| scope.command(words))?,
            files: Files::new(),
            programs: Vec::new(),
        };
        if kind == Kind::Ctest {
            scope.support_file(super::ctest::LIST_SCRIPT)?;
        }
        scope.fixed.extend([("program".into(), PROGRAM.into()), ("output".into(), OUTPUT.into())]);
        for rule in &suite.program {
            steps.programs.push(ProgramRule {
                files: scope.patterns(&rule.files)?,
                build: scope.commands(&rule.build)?,
                arguments: scope.texts(&rule.arguments)?,
            });
        }
        Ok(Self { files: scope.files, ..steps })
    }
}

/// Regular expressions that match only whole names.
fn whole_names(patterns: &[Text]) -> Result<Vec<String>> {
    let anchor = |pattern: &Text| match regex_syntax::parse(pattern) {
        Ok(_) => Ok(format!("^(?:{pattern})$")),
        Err(error) => Err(pattern.error(error.to_string()).into()),
    };
    patterns.iter().map(anchor).collect()
}
