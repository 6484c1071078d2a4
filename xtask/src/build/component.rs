//! Builds one component: lays out its tree, probes, patches, configures, compiles, installs and shapes the output.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail};

use super::audit::audit;
use super::log::Log;
use super::patch::Probes;
use super::sandbox::Site;
use super::worktree::{Lineage, WorkTree};
use super::{Builder, Rebuild, Workshop, output, patch};
use crate::digest::Digest;
use crate::error::Failure;
use crate::load::recipe::Kind;
use crate::process::{self, Command};
use crate::progress::{self, Task};
use crate::resolve::component::Component;
use crate::resolve::sources::Origin;
use crate::resolve::steps::Steps;
use crate::store::cache::{self, write_atomically};
use crate::store::checkout::Method;
use crate::store::tree::Tree;
use crate::store::{self, PatchRecord, Provenance};
use crate::{layout, patterns};

const LEAST_FREE_SPACE: u64 = 4 << 20;

pub struct Built {
    pub output: Tree,
    pub patches: Vec<PatchRecord>,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Build,
    ByHand,
}

/// A component's tree, in place and ready to be configured.
pub struct Job<'a> {
    builder: &'a Builder<'a>,
    workshop: &'a Workshop,
    component: &'a Component,
    pub site: Site<'a>,
    log: Log,
    task: Task,
    steps: &'a Steps,
    patches: Vec<PatchRecord>,
    dependencies: Tree,
    licenses: Tree,
    /// What a rebuild adds to the recipe's environment.
    varied_env: Vec<(&'static str, String)>,
}

impl<'a> Job<'a> {
    /// `outputs` has the digest of each dependency.
    pub fn start(
        builder: &'a Builder,
        workshop: &'a Workshop,
        component: &'a Component,
        outputs: &BTreeMap<String, Digest>,
    ) -> Result<Self> {
        let mut job = Self::new(builder, workshop, component, &component.name)?;
        job.lay_out(outputs, Purpose::Build).map_err(|error| job.explain(error))?;
        Ok(job)
    }

    /// Readies the tree for work by hand. The user's earlier edits stay, and so does the log of a failed build.
    pub fn enter(
        builder: &'a Builder,
        workshop: &'a Workshop,
        component: &'a Component,
        outputs: &BTreeMap<String, Digest>,
    ) -> Result<Self> {
        let mut job = Self::new(builder, workshop, component, &format!("{}-shell", component.name))?;
        job.lay_out(outputs, Purpose::ByHand).map_err(|error| job.explain(error))?;
        if let Err(error) = job.configure() {
            progress::warn(format!("{error:#}"));
        }
        job.tree().set_entered()?;
        job.hand_over()?;
        Ok(job)
    }

    fn new(builder: &'a Builder, workshop: &'a Workshop, component: &'a Component, log_name: &str) -> Result<Self> {
        let cache = &builder.store().cache;
        let site = workshop.sandbox.occupy(
            builder.fetcher,
            &builder.resolved.host,
            workshop.sandbox.tree_home(cache, builder.label, &component.name),
        )?;
        let mut log = Log::create(cache.log(builder.label, log_name))?;
        for input in component.inputs.iter().rev() {
            if let Origin::Folder(folder) = &input.source.origin {
                log.translate(
                    &site.localize(&layout::source(&input.place)),
                    &patterns::join(store::utf8(folder)?, &input.source.subdir),
                );
            }
        }
        let root = site.localize(layout::ROOT);
        log.translate(
            &format!("{}{root}", site.localize(layout::DEST)),
            &format!("{}/dest{root}", site.home.display()),
        );
        log.translate(&site.localize(layout::WORK), store::utf8(&site.home)?);
        log.translate(&site.localize(layout::HOST), store::utf8(&builder.fetcher.host_folder(&builder.resolved.host))?);
        let task = Task::start(&component.name, "preparing");
        Ok(Self {
            builder,
            workshop,
            component,
            site,
            log,
            task,
            steps: component.plain_steps(),
            patches: Vec::new(),
            dependencies: Tree::default(),
            licenses: Tree::default(),
            varied_env: Vec::new(),
        })
    }

    fn tree(&self) -> WorkTree<'_> {
        WorkTree::at(self.builder.store(), &self.site.folder)
    }

    fn lay_out(&mut self, outputs: &BTreeMap<String, Digest>, purpose: Purpose) -> Result<()> {
        let (store, component) = (self.builder.store(), self.component);
        let root_method = if self.site.is_sandboxed() { Method::HardLink } else { Method::TimelessCopy };
        self.dependencies = output::merge(store, outputs)?;
        self.tree().fill("root", &self.dependencies, root_method)?;
        self.tree().clear("tmp")?;
        cache::created(self.site.folder.join("build"))?;

        let compiling = self.run_probes()?;
        let deciding = component.deciding_probes();
        self.steps =
            &component.alternatives[&compiling.iter().filter(|probe| deciding.contains(probe)).cloned().collect()];
        let failing = self.steps.expect.compiles.iter().filter(|probe| !compiling.contains(*probe));
        output::report(&failing.map(|probe| format!("the probe {probe} does not compile")).collect::<Vec<_>>())?;

        let apply = if purpose == Purpose::ByHand { patch::try_all } else { patch::apply_all };
        let mut patched = apply(self.builder.fetcher, component, Probes::Answered(&compiling))?;
        patched
            .conflicts
            .iter()
            .for_each(|(_, conflict)| progress::warn(format!("{conflict}\nThe tree goes without that patch.")));
        self.licenses = output::licenses(&component.name, &patched.sources, &self.steps.output);
        let mut sources = Tree::default();
        for input in &component.inputs {
            sources.graft(&input.place, patched.sources.remove(&input.source.name).unwrap_or_default());
        }
        let localize = |bytes: &Vec<u8>| {
            str::from_utf8(bytes).map_or_else(|_| bytes.clone(), |text| self.site.localize(text).into_bytes())
        };
        let files =
            store.add_texts(&self.steps.files.iter().map(|(path, bytes)| (path.clone(), localize(bytes))).collect())?;
        let settled_inputs: Vec<String> = component
            .inputs
            .iter()
            .filter(|input| !input.source.is_being_worked_on())
            .map(|input| input.source.origin.pin())
            .collect();
        let configuration =
            (&self.steps.configuration, &files, self.builder.resolved.host.digest(), outputs, settled_inputs);
        let lineage = Lineage::new(Digest::of_json(&configuration), &sources);
        if purpose == Purpose::Build || !self.tree().serves(&lineage)? {
            self.rescue_edits()?;
            self.tree().adopt(lineage, purpose == Purpose::ByHand || self.builder.reuses_tree(component))?;
            self.tree().fill("src", &sources, Method::CheckedCopy)?;
        }
        self.tree().fill("files", &files, Method::Copy)?;
        self.patches = patched.records;
        self.builder.rebuild.map_or(Ok(()), |mode| self.vary(mode))
    }

    /// Gives the commands of a rebuild another date and, if it is to be cold, no compiler cache.
    fn vary(&mut self, mode: Rebuild) -> Result<()> {
        if mode == Rebuild::Cold {
            self.varied_env.push(("CCACHE_DISABLE", "1".into()));
        }
        let Some(compiler) = self.component.c_command.as_deref().and_then(shlex::split) else { return Ok(()) };
        let files = [("clock.c".into(), include_bytes!("clock.c").into())].into();
        self.tree().fill("clock", &self.builder.store().add_texts(&files)?, Method::Copy)?;
        let [source, library] = ["c", "so"].map(|ending| format!("{}/clock/clock.{ending}", layout::WORK));
        self.run(&[compiler, vec!["-shared".into(), "-fPIC".into(), source, "-o".into(), library.clone()]].concat())?;
        self.varied_env.push(("LD_PRELOAD", self.site.localize(&library)));
        Ok(())
    }

    /// The sources are about to be put back to the pin, so what a user changed in them is saved first.
    fn rescue_edits(&self) -> Result<()> {
        for (place, text) in self.tree().edits(&self.component.inputs)? {
            let file = self.builder.store().cache.root.join(format!(
                "edits/{}-{}.patch",
                place.replace('/', "-"),
                Digest::of(&text).short()
            ));
            write_atomically(&file, &text)?;
            progress::warn(format!(
                "edits in the build tree of {} are not part of this build; they are saved in {}",
                self.component.name,
                file.display()
            ));
        }
        Ok(())
    }

    /// The probes that compile.
    fn run_probes(&mut self) -> Result<BTreeSet<String>> {
        let component = self.component;
        let mut compiling = BTreeSet::new();
        if component.probes.is_empty() {
            return Ok(compiling);
        }
        // If even this fails, the command is at fault, and "does not compile" would be a false answer.
        const CONTROL: &str = "empty-control.cpp";
        let mut probes = component.probes.clone();
        probes.insert(CONTROL.into(), Vec::new());
        self.tree().fill("probes", &self.builder.store().add_texts(&probes)?, Method::Copy)?;
        let Some(compiler) = shlex::split(&component.probe_command) else {
            bail!(Failure::input("the variable `probe` has an open quote"))
        };
        let words = |probe: &str| [compiler.clone(), vec![format!("{}/probes/{probe}", layout::WORK)]].concat();
        self.run(&words(CONTROL))?;
        // A probe's errors are answers, and in the build's own log they would pass for its first failure.
        let mut log = Log::create(self.log.path.with_extension("probes.log"))?;
        for probe in component.probes.keys() {
            let status = log.run(&self.command(&words(probe))?, probe, &self.task)?;
            match process::exit_code(status) {
                0 => drop(compiling.insert(probe.clone())),
                1 => {}
                _ => bail!(Failure::failed(format!("the compiler {} on the probe {probe}", process::describe(status)))),
            }
            self.log.remark(&format!(
                "the probe {probe} {}",
                if status.success() { "compiles" } else { "does not compile" }
            ))?;
        }
        Ok(compiling)
    }

    pub fn command(&self, words: &[impl AsRef<str>]) -> Result<Command> {
        Ok(self
            .site
            .command(words, &self.steps.configuration.env, &self.workshop.jobs.fifo)?
            .env(self.varied_env.clone()))
    }

    fn run(&mut self, words: &[String]) -> Result<()> {
        let status = self.log.run(&self.command(words)?, &Command::new(words).to_string(), &self.task)?;
        // CMake, for one, takes a full disk for a failed check and carries on, so even a success means nothing then.
        let disk = rustix::fs::statvfs(&self.site.folder)?;
        if disk.f_blocks > 0 && disk.f_bavail * disk.f_frsize < LEAST_FREE_SPACE {
            self.tree().distrust()?;
            bail!(
                Failure::surroundings(format!("No space left on device, under {}", self.site.home.display()))
                    .hint("`gfxforge cache gc --budget SIZE` frees some")
            );
        }
        if !status.success() {
            let diagnosis = self.log.diagnosis(Some(&self.site.folder))?;
            let disk_is_full = diagnosis.contains("No space left on device");
            let message = format!("`{}` {}{diagnosis}", words[0], process::describe(status));
            bail!(if disk_is_full { Failure::surroundings(message) } else { Failure::failed(message) });
        }
        Ok(())
    }

    fn ninja(&mut self, stage: &str, targets: &[String]) -> Result<()> {
        self.task.stage(stage);
        self.run(&[&["ninja".to_owned(), "--".to_owned()], targets].concat())
    }

    fn configure(&mut self) -> Result<()> {
        let steps = self.steps;
        if self.tree().is_incremental()? || !self.tree().is_configured()? {
            steps.configuration.before.iter().try_for_each(|words| self.run(words))?;
        }
        if self.component.kind != Kind::Cmake {
            return Ok(());
        }
        if !self.tree().is_configured()? {
            self.task.stage("configuring");
            // Its answers and defaults would outlive their causes. The objects stay.
            cache::remove(&self.site.folder.join("build/CMakeCache.txt"))?;
            let mut words: Vec<String> =
                ["cmake", "-G", "Ninja", "-S", &steps.configuration.project, "-B", layout::BUILD]
                    .map(String::from)
                    .into();
            words.push(format!("-DCMAKE_JOB_POOLS=gfxforge_links={}", self.builder.budget.links));
            words.extend(["-DCMAKE_JOB_POOL_LINK=gfxforge_links".into(), "--no-warn-unused-cli".into()]);
            words.extend(steps.configuration.define.iter().map(|(name, value)| format!("-D{name}={value}")));
            self.run(&words)?;
            self.tree().set_configured()?;
        }
        let cmake_cache = fs_err::read(self.site.folder.join("build/CMakeCache.txt"))?;
        output::check_cache(&String::from_utf8_lossy(&cmake_cache), &steps.expect.cache)
    }

    /// Builds some Ninja targets and leaves them in the tree, whose build folder it gives.
    pub fn build_targets(mut self, targets: &[String]) -> Result<PathBuf> {
        let built = self.configure().and_then(|()| self.ninja("building", targets));
        self.hand_over()?;
        built.map_err(|error| self.explain(error))?;
        Ok(self.site.home.join("build"))
    }

    pub fn build(&mut self) -> Result<Built> {
        let output = self.install().map_err(|error| self.explain(error));
        let handed_over =
            if output.is_err() || self.builder.reuses_tree(self.component) { self.hand_over() } else { Ok(()) };
        let output = output?;
        handed_over?;
        let provenance = Provenance {
            sandboxed: self.site.is_sandboxed(),
            incremental: self.tree().is_incremental()?,
            displaced: self.workshop.sandbox.is_displaced(),
            ..Provenance::default()
        };
        Ok(Built { output, patches: self.patches.clone(), provenance })
    }

    fn install(&mut self) -> Result<Tree> {
        let (store, steps) = (self.builder.store(), self.steps);
        self.tree().clear("dest")?;
        self.configure()?;
        if self.component.kind == Kind::Cmake {
            if self.builder.rebuild == Some(Rebuild::Incremental) {
                // The tree's history may as well hold a build that failed.
                let sources = self.tree().edit_some_sources()?;
                self.ninja("building an edit", &steps.build).ok();
                self.tree().fill("src", &sources, Method::Copy)?;
            }
            self.ninja("building", &steps.build)?;
            self.ninja("installing", &steps.install)?;
        }
        if !steps.after.is_empty() {
            self.tree().set_past_ninja()?;
        }
        steps.after.iter().try_for_each(|words| self.run(words))?;
        let (dest, root) = (self.site.folder.join("dest"), self.site.localize(layout::ROOT));
        let mut strays = store::list_files(&dest)?;
        strays.retain(|path| patterns::below(path, &root[1..]).is_none());
        if !strays.is_empty() {
            bail!(Failure::failed(format!("it installed outside its prefix: /{}", progress::some_of(&strays))));
        }
        let installed = store.absorb(&dest.join(&root[1..]), |path| steps.output.keeps(path))?;
        let mut output = output::shape(store, installed, &steps.output, &root)?;
        output::check_files(store, &output, &steps.expect)?;
        output.0.extend(self.licenses.0.clone());
        audit(store, &output, &self.dependencies, &steps.audit, &self.site.localize(layout::BASE))?;
        Ok(output)
    }

    /// Leaves the tree to the user, with a compilation database whose paths hold outside the build.
    fn hand_over(&self) -> Result<()> {
        if let Ok(database) = std::fs::read(self.site.folder.join("build/compile_commands.json")) {
            let translated = super::compile_commands::translate(&database, |text| {
                String::from_utf8_lossy(&self.log.translated(text.as_bytes())).into_owned()
            })?;
            write_atomically(&self.site.folder.join("compile_commands.json"), &translated)?;
        }
        Ok(())
    }

    /// Deletes the tree, unless it is meant to be used again.
    pub fn finish(self) -> Result<()> {
        if !self.builder.reuses_tree(self.component) {
            self.tree().clear("state")?;
            self.builder.store().cache.discard(&self.site.folder)?;
            cache::remove(&self.site.home)?;
        }
        Ok(())
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let name = &self.component.name;
        let mut failure = Failure::of(&error.context(format!("{name} failed")))
            .hint(format!("the log is {}", self.log.path.display()))
            .hint(format!(
                "the tree is kept in {}; `gfxforge shell {name}` with the same options enters it",
                self.site.home.display()
            ));
        failure.log = Some(self.log.path.as_path().into());
        let resolved = self.builder.resolved;
        let offers = resolved.toolchain.variant.iter().filter(|(variant, declared)| {
            !resolved.variants.contains(variant.as_str())
                && declared.offer_for.iter().any(|component| component.as_str() == name)
        });
        offers
            .fold(failure, |failure, (variant, declared)| {
                failure.hint(format!("`--variant {variant}` may get past this: {}", declared.description))
            })
            .into()
    }
}
