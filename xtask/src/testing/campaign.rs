//! From the user's choices to the suites' plans for one root.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail};
use regex::Regex;

use super::bundle::{self, Contents};
use super::plan::{Named, Plan};
use super::result::TestResult;
use super::runner::{Runner, Wish};
use super::{Bench, Prepared, Subject, with_known_causes};
use crate::arch;
use crate::build::output;
use crate::build::patch::need_of;
use crate::error::Failure;
use crate::load::document::Text;
use crate::load::suite::{self, Harness, Kind};
use crate::load::toolchain::{self, Host, Toolchain};
use crate::options::{Choice, RootChoice};
use crate::progress;
use crate::resolve::conditions::Judge;
use crate::resolve::{DEFAULT_HOST, sources};
use crate::session::{Purpose, Ready, Session};
use crate::store::tree::Role;

const DEFAULT_SUITE: &str = "smoke";
/// Where a ROCm root says which release it is.
const VERSION_FILE: &str = ".info/version";

pub struct Selection<'a> {
    pub suites: &'a [String],
    pub filter: Option<&'a Regex>,
    pub timeout: Option<u32>,
    pub finalize_for: Option<&'a str>,
    /// For a root that we did not build: the toolchain whose pins give the suites' sources.
    pub sources_from: Option<&'a Toolchain>,
}

pub struct Campaign<'a> {
    bench: Bench<'a>,
    ready: &'a Ready,
    /// What the reports call the root.
    pub toolchain: String,
    pub plans: Vec<Plan>,
}

impl Campaign<'_> {
    /// Checks the selection, builds the toolchain if need be, fetches the suites, and hands over to `work`.
    pub fn with<T>(
        session: &Session,
        harness: &Harness,
        choice: &RootChoice,
        selection: &Selection,
        work: impl FnOnce(&Campaign) -> Result<T>,
    ) -> Result<T> {
        let workspace = &session.workspace;
        let foreign_root = session.foreign_root(choice)?;
        let pins = match &foreign_root {
            None => session.toolchain(&choice.choice)?,
            Some(root) => selection.sources_from.cloned().unwrap_or_else(|| pins_for_release_of(session, root)),
        };
        let suites = select(session, harness, &pins, selection.suites, foreign_root.is_some())?;
        let targets = session.targets(&choice.choice)?;
        let finalize_for = [selection.finalize_for.unwrap_or(&harness.load.finalize_for).to_owned()];
        let finalize_for = match &arch::choose(&finalize_for, &toolchain::catalogue(workspace)?)?[..] {
            [target] if !target.is_spirv() => target.clone(),
            _ => bail!(Failure::input("`--finalize-for` takes one real GPU target")),
        };
        let needs_gpu = suites.iter().any(|named| named.suite.needs_gpu == Some(true));
        if needs_gpu {
            arch::require_some(&targets)?;
        }
        let also = components_for(&suites, &pins);
        let choice = RootChoice { root: choice.root.clone(), choice: Choice { also, ..choice.choice.clone() } };
        let is_default = selection.suites.is_empty() && pins.suites.is_empty() && foreign_root.is_none();
        let unlisted = choice.choice.also.iter().find(|name| is_default && !pins.components.contains(name));
        let purpose = if needs_gpu { Purpose::Use } else { Purpose::Inspect };
        let ready = session.ready_root(&choice, purpose).map_err(|error| match unlisted {
            Some(name) => Failure::of(&error)
                .hint(format!("the default suite `{DEFAULT_SUITE}` needs {name}; choose another with `--suite`, or `suites` in the toolchain"))
                .into(),
            None => error,
        })?;

        let (foreign_sources, foreign_variants, default_host);
        let (judge, host) = match &ready.built {
            Some((chosen, ..)) => (chosen.resolved.judge(workspace), &chosen.resolved.host),
            None => {
                foreign_sources = sources::resolve(&pins.source, &Default::default())?;
                foreign_variants = pins.variants.iter().map(Text::to_string).collect();
                default_host = Host::load(workspace, &choice.choice.host.as_deref().unwrap_or(DEFAULT_HOST).into())?;
                (
                    Judge {
                        workspace,
                        toolchain: &pins,
                        sources: &foreign_sources,
                        variants: &foreign_variants,
                        listed: &pins.components,
                        mode: Default::default(),
                    },
                    &default_host,
                )
            }
        };
        let content = ready.built.as_ref().filter(|(.., root)| !root.edited).map(|(.., root)| root.digest);
        let bench = Bench {
            workspace,
            fetcher: &session.fetcher,
            host,
            harness,
            subject: Subject::new(ready.prefix.clone(), &ready.usage, content)?,
            folder: session.store().cache.internal("tests"),
            filter: selection.filter.cloned(),
            finalize_for,
            jobs: session.budget.jobs,
        };
        let mut plans = Vec::new();
        for named in &suites {
            let mut suite = named.decided(&judge)?;
            suite.timeout = selection.timeout.or(suite.timeout);
            let suite_targets: Vec<_> = if suite.needs_gpu == Some(true) {
                arch::require_some(&targets)?.iter().map(Some).collect()
            } else {
                vec![None]
            };
            for target in suite_targets {
                plans.push(Plan::new(&bench, named, &suite, judge.sources, target)?);
            }
        }
        session.fetcher.prepare(&Vec::from_iter(plans.iter().flat_map(|plan| &plan.inputs).map(need_of)))?;
        let toolchain =
            ready.built.as_ref().map_or(ready.prefix.display().to_string(), |(chosen, ..)| chosen.name.clone());
        work(&Campaign { bench, ready: &ready, toolchain, plans })
    }

    pub fn runner(&self, wish: &Wish) -> Result<Runner> {
        let targets = Vec::from_iter(self.plans.iter().filter_map(|plan| Some(plan.target.as_ref()?.to_string())));
        let bench = &self.bench;
        Runner::start(wish, bench.workspace, bench.harness, &self.ready.prefix, &targets, || bench.devices_program())
    }

    pub fn run(&self, runner: &Runner, retries: u32) -> Result<Vec<TestResult>> {
        Ok(self.plans.iter().map(|plan| self.bench.test(plan, runner, retries)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn warn_of_host_tools(&self, prepared: &Prepared) {
        let tools = self.bench.fetcher.host_folder(self.bench.host);
        let tools = std::fs::canonicalize(&tools).unwrap_or(tools);
        let cases = prepared.batches.iter().flat_map(|batch| &batch.cases);
        let needing_tools = cases.filter(|case| case.command.iter().any(|word| Path::new(word).starts_with(&tools)));
        let needing_tools = Vec::from_iter(needing_tools.map(|case| &case.name));
        if !needing_tools.is_empty() {
            progress::warn(format!(
                "the bundle lacks the host tools, so these run only where {} exists: {}",
                tools.display(),
                progress::some_of(&needing_tools)
            ));
        }
    }

    /// Writes the bundle, and gives the results as far as building and loading.
    pub fn pack(&self, file: &Path) -> Result<Vec<TestResult>> {
        if let Some(plan) = self.plans.iter().find(|plan| plan.steps.kind == Kind::Lit || plan.target.is_none()) {
            bail!(Failure::input(format!(
                "the suite `{}` cannot be packed: it needs no GPU or is run by lit, so run it here",
                plan.name
            )));
        }
        let (bench, mut results) = (&self.bench, Vec::new());
        let mut prepared =
            Prepared { toolchain: self.toolchain.clone(), batches: Vec::new(), devices: bench.devices_program()? };
        for plan in &self.plans {
            prepared.batches.push(bench.build(plan, |batch, task| {
                results.extend(with_known_causes(
                    Runner::Nowhere("it is packed, to run elsewhere").run(bench.harness, &batch, 1, 0, task)?,
                    &batch,
                )?);
                Ok(batch)
            })?);
        }
        self.warn_of_host_tools(&prepared);
        let runtime = self.ready.built.as_ref().map(|(_, done, _)| {
            let mut tree = output::merge(bench.store(), done.iter().map(|(name, finished)| (name, &finished.digest)))?;
            tree.0.retain(|_, entry| entry.role == Role::Runtime);
            anyhow::Ok(tree)
        });
        let mut folders: BTreeSet<_> =
            self.plans.iter().flat_map(|plan| [plan.sources.clone(), plan.build.clone()]).collect();
        if let Some(devices) = &prepared.devices {
            let tools = devices
                .command
                .iter()
                .map(Path::new)
                .filter(|word| word.starts_with(&bench.folder))
                .filter_map(Path::parent);
            folders.extend(tools.chain([Path::new(&devices.folder)]).map(Path::to_owned));
        }
        let _task = progress::Task::start("bundle", "writing");
        let contents = Contents {
            prepared: &prepared,
            prefix: &self.ready.prefix,
            runtime: runtime.transpose()?,
            tests: &bench.folder,
            folders: folders.into_iter().collect(),
        };
        bundle::pack(bench.store(), contents, &std::path::absolute(file)?)?;
        Ok(results)
    }
}

/// The toolchain for the root's release, or else one with no sources.
fn pins_for_release_of(session: &Session, root: &Path) -> Toolchain {
    let version = crate::version::numbers(&std::fs::read_to_string(root.join(VERSION_FILE)).unwrap_or_default());
    let release =
        |parts: usize| format!("rocm-{}", version.iter().take(parts).map(u64::to_string).collect::<Vec<_>>().join("."));
    let found =
        [3, 2].into_iter().find_map(|parts| Toolchain::load(&session.workspace, &release(parts).as_str().into()).ok());
    found
        .inspect(|toolchain| progress::note(format!("suites come from the sources of {}", toolchain.name)))
        .unwrap_or_default()
}

/// What the suites need of a toolchain. An entry of a feed is all one component, and has what it has.
pub fn components_for(suites: &[Named], toolchain: &Toolchain) -> Vec<Text> {
    let wanted = suites.iter().flat_map(|named| named.suite.depends.clone()).filter(|_| !toolchain.is_feed_entry);
    BTreeSet::from_iter(wanted).into_iter().collect()
}

pub fn select(
    session: &Session,
    harness: &Harness,
    pins: &Toolchain,
    written: &[String],
    is_foreign: bool,
) -> Result<Vec<Named>> {
    let find = |reference: &Text| Named::find(&session.workspace, harness, reference);
    let lacking = |named: &Named| {
        named
            .suite
            .source
            .iter()
            .chain(named.suite.extra.keys())
            .find(|source| !pins.source.contains_key(*source))
            .cloned()
    };
    let mut references: Vec<Text> =
        written.iter().filter(|name| *name != "all").map(|name| name.as_str().into()).collect();
    if written.is_empty() {
        references = if pins.suites.is_empty() { vec![DEFAULT_SUITE.into()] } else { pins.suites.clone() };
    }
    let mut suites = references.iter().map(find).collect::<Result<Vec<_>>>()?;
    // A base's default suite does not concern a toolchain that goes without what it tests.
    suites.retain(|named| !written.is_empty() || !named.suite.depends.iter().any(|name| pins.without.contains(name)));
    if let Some((named, source)) = suites.iter().find_map(|named| Some((named, lacking(named)?))) {
        let hint = if is_foreign {
            "name a toolchain that pins it with `--sources-from`"
        } else {
            "choose a toolchain that pins it, or another suite"
        };
        bail!(
            Failure::input(format!("the suite `{}` needs the source `{source}`, which is not pinned here", named.name))
                .hint(hint)
        );
    }
    for name in session.workspace.names(suite::FOLDER).iter().filter(|_| written.iter().any(|name| name == "all")) {
        let named = find(&name.as_str().into())?;
        match lacking(&named) {
            Some(source) => {
                progress::note(format!("leaving out the suite {name}: the source {source} is not pinned here"))
            }
            None => suites.push(named),
        }
    }
    let mut seen = BTreeSet::new();
    suites.retain(|named| seen.insert((named.name.clone(), named.folder.clone())));
    if let Some(twin) = suites.iter().find(|named| suites.iter().filter(|other| other.name == named.name).count() > 1) {
        bail!(Failure::input(format!(
            "two suites are called `{}`, and their results could not be told apart",
            twin.name
        )));
    }
    Ok(suites)
}
