//! One component: its recipe with the conditions decided and the names substituted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::Resolver;
use super::conditions::{Judge, Mode, Open, Verdict};
use super::patches::Patch;
use super::sources::{Origin, Source, find, inner_path};
use super::steps::Steps;
use super::substitute::{Files, Scope};
use crate::error::Failure;
use crate::layout;
use crate::load::document::{Text, merge_settings};
use crate::load::recipe::{self, Extra, Kind, Recipe};
use crate::patterns::Part;

/// The steps are worked out for every combination of answers, so their number doubles with each probe.
const MOST_PROBES_IN_TABLES: usize = 6;

pub struct Component {
    pub name: String,
    pub kind: Kind,
    pub prebuilt: bool,
    pub debug: bool,
    pub depends: Vec<Text>,
    /// Everything that the build sees: the dependencies, and theirs.
    pub all_depends: BTreeSet<String>,
    /// The main source, if there is one, comes first.
    pub inputs: Vec<Input>,
    pub patches: Vec<Patch>,
    pub probes: Files,
    pub probe_command: String,
    /// The command that compiles and links C, if the host tools have one.
    pub c_command: Option<String>,
    /// The steps for each set of probes that may compile. Most recipes have just the empty set.
    pub alternatives: BTreeMap<BTreeSet<String>, Steps>,
    /// The merged recipe, for the parts that do not concern the build.
    pub recipe: Recipe,
    pub main_source: Option<String>,
}

pub struct Input {
    pub source: Source,
    pub part: Part,
    /// Its folder under `work/src`.
    pub place: String,
}

impl Input {
    /// The main source, if there is one, and then the extra ones.
    pub fn all(
        scope: &mut Scope,
        main: Option<&Source>,
        paths: &[Text],
        skip: &[Text],
        extras: &BTreeMap<Text, Extra>,
    ) -> Result<Vec<Self>> {
        let sources = scope.sources;
        let mut input = |source: &Source, paths, skip, place| -> Result<Self> {
            let part =
                Part { subdir: source.subdir.clone(), paths: scope.patterns(paths)?, skip: scope.patterns(skip)? };
            Ok(Self { source: source.clone(), part, place })
        };
        let mut inputs =
            Vec::from_iter(main.map(|source| input(source, paths, skip, source.name.clone())).transpose()?);
        for (name, extra) in extras {
            let place = match (&extra.into, main) {
                (Some(into), Some(main)) => crate::patterns::join(&main.name, &inner_path(into)?),
                (Some(into), None) => bail!(into.error("there is no main source to put this one into")),
                (None, _) => name.to_string(),
            };
            inputs.push(input(find(sources, name)?, &extra.paths, &extra.skip, place)?);
        }
        Ok(inputs)
    }
}

impl Component {
    /// The probes whose answers choose among the alternatives.
    pub fn deciding_probes(&self) -> BTreeSet<&String> {
        self.alternatives.keys().flatten().collect()
    }

    /// The steps when no probe compiles, which is all that can be said before the dependencies exist.
    pub fn plain_steps(&self) -> &Steps {
        &self.alternatives[&BTreeSet::new()]
    }
}

/// A recipe's tables in order, each with the verdict on its conditions.
type Tables<'a> = Vec<(&'a Recipe, Verdict)>;

impl Resolver<'_> {
    pub(super) fn component(&self, name: &Text) -> Result<Component> {
        let stand_in = self.prebuilt.get(name.as_str());
        let recipe_name = stand_in.unwrap_or(self.toolchain.recipe_of(name));
        if recipe_name.as_str() == recipe::BASE {
            bail!(recipe_name.error("`base` is what every recipe starts from, so it cannot be a component"));
        }
        let written = Recipe::load(self.workspace, recipe_name)?;
        let main = self.main_source(&written, recipe_name)?;
        let main_name = main.map(|source| source.name.as_str());
        let judge = self.judge(name);
        let tables = self.tables(&judge, &written, main_name)?;
        let mut recipe = self.merged(&tables, &BTreeSet::new());
        let inputs = Input::all(
            &mut self.build_scope(&recipe.vars, main_name, &[]),
            main,
            &recipe.paths,
            &recipe.skip,
            &recipe.extra,
        )?;
        let scope = |vars| self.build_scope(vars, main_name, &inputs);

        let mut patches = Vec::new();
        for input in &inputs {
            for (patch, top) in &input.source.patches {
                let patch = self.patch(&judge, patch, Verdict::default(), &inputs, Some(&input.source.name))?;
                patches.push(Patch { top: Some(top.clone()), ..patch });
            }
        }
        for (table, verdict) in &tables {
            for patch in &table.patch {
                patches.push(self.patch(&judge, patch, verdict.clone(), &inputs, main_name)?);
            }
        }
        let deciding = probes_of(tables.iter().map(|(_, verdict)| verdict));
        if let Some(excess) = deciding.iter().nth(MOST_PROBES_IN_TABLES) {
            bail!(excess.error(format!("`[[when]]` tables may use at most {MOST_PROBES_IN_TABLES} probes")));
        }
        let no_defines = BTreeMap::new();
        let defines = self.request.defines.get(name.as_str()).unwrap_or(&no_defines);
        let mut alternatives = BTreeMap::new();
        let mut probe_names = probes_of(patches.iter().map(|patch| &patch.verdict));
        for answers in 0..1u32 << deciding.len() {
            let compiling = deciding.iter().enumerate().filter(|(index, _)| answers >> index & 1 == 1);
            let compiling: BTreeSet<String> = compiling.map(|(_, probe)| probe.to_string()).collect();
            let mut chosen = self.merged(&tables, &compiling);
            if judge.mode.quick || main.is_some_and(Source::is_local) {
                // An edit should recompile one file, not its whole group.
                chosen.unity.clear();
            }
            alternatives
                .insert(compiling, Steps::new(&chosen, self.build_scope(&chosen.vars, main_name, &inputs), defines)?);
            probe_names.extend(chosen.expect.compiles);
        }
        probe_names.extend(deciding);
        let read_probe =
            |probe: &Text| Ok((inner_path(probe)?, self.workspace.read_named("probe", "patches/probes", probe)?));
        let probes: Files = probe_names.iter().map(read_probe).collect::<Result<_>>()?;
        let probe_command =
            if probes.is_empty() { String::new() } else { scope(&recipe.vars).text(&"${probe}".into())? };

        let c_command = scope(&recipe.vars).text(&"${cc} ${host-flags} ${host-link-flags}".into()).ok();

        let kind = recipe.kind.unwrap_or_default();
        if kind == Kind::Copy && !probes.is_empty() {
            bail!(name.error(format!("`{name}` only copies files, so it cannot compile a probe")));
        }
        if kind != Kind::Cmake && !defines.is_empty() {
            bail!(Failure::input(format!("`-D` has no effect on `{name}`, which CMake does not build here")));
        }
        if kind == Kind::Copy && judge.mode != Mode::default() {
            bail!(Failure::input(format!(
                "`--debug` or `--quick` has no effect on `{name}`, which is not compiled here"
            )));
        }
        if stand_in.is_some() {
            self.check_variants_reach(name, &written)?;
            self.add_what_users_see(name, main_name, &mut recipe)?;
        }
        self.check_targets(name, &recipe, main)?;
        Ok(Component {
            name: name.to_string(),
            kind,
            prebuilt: stand_in.is_some(),
            debug: judge.mode.debug,
            depends: recipe.depends.clone(),
            all_depends: BTreeSet::new(),
            main_source: main_name.map(str::to_owned),
            inputs,
            patches,
            probes,
            probe_command,
            c_command,
            alternatives,
            recipe,
        })
    }

    fn main_source(&self, written: &Recipe, recipe_name: &Text) -> Result<Option<&Source>> {
        let name = written.source.as_ref().unwrap_or(recipe_name);
        if name.is_empty() { Ok(None) } else { find(&self.sources, name).map(Some) }
    }

    fn tables<'a>(&'a self, judge: &Judge, written: &'a Recipe, main: Option<&str>) -> Result<Tables<'a>> {
        let with_conditional = |recipe: &'a Recipe| std::iter::once(recipe).chain(&recipe.when);
        let tables = with_conditional(&self.base).chain(with_conditional(written));
        tables.map(|table| Ok((table, judge.judge(table.conditions(), main, Verdict::default())?))).collect()
    }

    fn merged(&self, tables: &Tables, compiling: &BTreeSet<String>) -> Recipe {
        let mut recipe = Recipe::default();
        merge_settings(&mut recipe.vars, &self.host.vars);
        merge_settings(&mut recipe.vars, &self.toolchain.vars);
        let holds = |open: &Open| matches!(open, Open::Compiles { probe, wanted } if compiling.contains(probe.as_str()) == *wanted);
        for (table, _) in
            tables.iter().filter(|(_, verdict)| verdict.unmet.is_empty() && verdict.open.iter().all(holds))
        {
            recipe.merge(table);
        }
        recipe
    }

    fn build_scope<'a>(
        &'a self,
        vars: &'a crate::load::document::Settings,
        main: Option<&'a str>,
        inputs: &[Input],
    ) -> Scope<'a> {
        let folders = [
            ("root", layout::ROOT),
            ("dest", layout::DEST),
            ("build", layout::BUILD),
            ("host", layout::HOST),
            ("canonical", layout::BASE),
        ];
        let mut fixed: BTreeMap<String, String> =
            folders.into_iter().map(|(name, path)| (name.into(), path.into())).collect();
        for input in inputs {
            fixed.insert(format!("source:{}", input.source.name), layout::source(&input.place));
        }
        if let Some(input) = inputs.first().filter(|_| main.is_some()) {
            fixed.insert("source".into(), layout::source(&input.place));
            let checkout = match &input.source.origin {
                Origin::Folder(folder) => crate::patterns::join(&folder.display().to_string(), &input.source.subdir),
                _ => layout::source(&input.place),
            };
            fixed.insert("checkout".into(), crate::process::quote(&checkout));
        }
        Scope {
            main_source: main,
            fixed,
            ..Scope::new(self.workspace, &self.sources, &self.request.targets, vars, layout::FILES)
        }
    }

    /// A variant that would change the component cannot be had from a prebuilt one that knows nothing of it.
    fn check_variants_reach(&self, name: &Text, stand_in: &Recipe) -> Result<()> {
        let known = stand_in.variants();
        let replaced = Recipe::load(self.workspace, self.toolchain.recipe_of(name))?.variants();
        match replaced.iter().find(|variant| self.variants.contains(variant.as_str()) && !known.contains(variant)) {
            Some(variant) => bail!(
                Failure::input(format!("the prebuilt {name} cannot be had with the variant `{variant}`"))
                    .hint(format!("build {name} from source"))
            ),
            None => Ok(()),
        }
    }

    /// A prebuilt component supports the targets of the one that it replaces, and is used and checked like it.
    fn add_what_users_see(&self, name: &Text, stand_in_source: Option<&str>, recipe: &mut Recipe) -> Result<()> {
        let recipe_name = self.toolchain.recipe_of(name);
        let written = Recipe::load(self.workspace, recipe_name)?;
        let judge = self.judge(name);
        let source = written.source.as_deref().or(Some(recipe_name)).filter(|name| self.sources.contains_key(*name));
        let replaced = self.merged(&self.tables(&judge, &written, source.or(stand_in_source))?, &BTreeSet::new());
        let mut shared = Recipe::default();
        (shared.targets, shared.usage, shared.check) = (replaced.targets, replaced.usage, replaced.check);
        recipe.merge(&shared);
        Ok(())
    }

    fn check_targets(&self, name: &str, recipe: &Recipe, source: Option<&Source>) -> Result<()> {
        let Some(supported) = &recipe.targets else { return Ok(()) };
        let is_supported = |processor: &str| supported.iter().any(|known| known.as_str() == processor);
        if let Some(target) = self.request.targets.iter().find(|target| !is_supported(&target.processor)) {
            let version = source
                .and_then(|source| source.version.as_deref())
                .map_or(String::new(), |version| format!(" {version}"));
            let supported: Vec<&str> = supported.iter().map(Text::as_str).collect();
            bail!(
                Failure::input(format!(
                    "{name}{version} of `{}` does not support {}",
                    self.toolchain.name, target.processor
                ))
                .hint(format!("it supports {}", supported.join(", ")))
                .hint("`gfxforge list` shows other toolchains")
            );
        }
        Ok(())
    }
}

/// The probes that verdicts still wait for.
fn probes_of<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> BTreeSet<Text> {
    let open = verdicts.filter(|verdict| verdict.unmet.is_empty()).flat_map(|verdict| &verdict.open);
    open.filter_map(|open| if let Open::Compiles { probe, .. } = open { Some(probe.clone()) } else { None }).collect()
}
