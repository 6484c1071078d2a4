//! Ties the command line to the pipeline: finds the workspace and cache, and resolves the chosen toolchain.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

use crate::arch::{self, Target};
use crate::assemble::{self, Root, check};
use crate::build::jobs::Budget;
use crate::build::sharing::Sharing;
use crate::build::{Builder, Done};
use crate::digest::Digest;
use crate::error::Failure;
use crate::feeds::entry::{Entry, Handle};
use crate::feeds::{self, Feed, Lean};
use crate::fetch::Fetcher;
use crate::fetch::mirrors::Mirrors;
use crate::fetch::repository::find_revision;
use crate::launch::Launcher;
use crate::load::config::{self, Config};
use crate::load::document::Text;
use crate::load::toolchain::{self, Toolchain};
use crate::load::workspace::Workspace;
use crate::options::{Choice, Global, RootChoice};
use crate::progress::{self, Voice};
use crate::remote::Remote;
use crate::resolve::sources::{self, Commit, Origin, Override};
use crate::resolve::usage::Usage;
use crate::resolve::{self, Request, Resolved};
use crate::store::Store;
use crate::store::cache::Cache;

pub struct Session {
    pub workspace: Workspace,
    pub config: Config,
    pub fetcher: Fetcher,
    pub budget: Budget,
    pub size_budget: Option<ByteSize>,
    pub use_sandbox: bool,
    pub json: bool,
    pub remote: Option<Remote>,
    pub launcher: Option<Launcher>,
}

/// A resolved toolchain, and the names under which its files are kept.
pub struct Chosen {
    pub resolved: Resolved,
    /// Tells apart choices that should not share build trees. The GPU targets are not part of it.
    pub label: String,
    /// Tells apart the remaining choices that should not share a root.
    root_suffix: String,
    keep_trees: bool,
    /// Whether each component goes to the remote as soon as it is built.
    pub pushes: bool,
}

/// A root that is ready to use.
pub struct Ready {
    pub prefix: PathBuf,
    pub usage: Usage,
    /// `None` for a root that was named with `--root`.
    pub built: Option<(Chosen, Done, Root)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Build what is missing.
    Use,
    /// Likewise, but no GPU target need be chosen.
    Inspect,
    /// Build nothing.
    Describe,
}

impl Session {
    pub fn open(global: &Global) -> Result<Self> {
        let workspace = Workspace::find(global.workspace.as_deref())?;
        let config = Config::load(&workspace)?;
        let folder = global.cache.clone().or_else(|| Some(workspace.root.as_ref()?.join("cache")));
        let folder = folder.or_else(|| config::user_folder("XDG_CACHE_HOME", ".cache"));
        let folder = folder
            .ok_or_else(|| Failure::input("there is no home folder for the cache").hint("give one with `--cache`"))?;
        let fetcher = Fetcher::new(Store { cache: Cache::at(&folder)? }, Mirrors::new(&config)?, global.offline);
        let use_sandbox = !global.no_sandbox && config.sandbox.unwrap_or(true);
        let budget = Budget::of_this_machine(global.jobs.map(usize::from));
        let configured = config
            .budget
            .as_ref()
            .map(|size| size.parse().map_err(|error: String| size.error(error).hint("write it as in `100GB`")));
        let size_budget = global.budget.or(configured.transpose()?);
        // An empty value, as an unset secret gives in CI, turns the remote off.
        let remote =
            global.remote.as_deref().map(Text::from).or(config.remote.clone()).filter(|name| !name.trim().is_empty());
        let remote = remote.map(|name| Remote::open(&name, global.offline)).transpose()?;
        fetcher.store.cache.announce_use()?;
        let mut session = Self {
            workspace,
            config,
            fetcher,
            budget,
            size_budget,
            use_sandbox,
            json: global.json,
            remote,
            launcher: None,
        };
        if let Some(launcher) = &global.launcher {
            let words = shlex::split(launcher).filter(|words| !words.is_empty());
            let words = words.ok_or_else(|| Failure::input("`--launcher` is empty or has an open quote"))?;
            let remote = session.require_remote().context("jobs meet in the shared cache")?;
            let options = [session.general_options(), vec![format!("--remote={}", remote.name).into()]].concat();
            session.launcher = Some(Launcher::new(words, options, &session.store().cache.root, global.slots.into())?);
        }
        Ok(session)
    }

    /// The options with which another gfxforge process reads the same files and keeps to the same limits.
    pub fn general_options(&self) -> Vec<OsString> {
        let workspace = self.workspace.root.iter().flat_map(|root| ["--workspace".into(), root.into()]);
        let switches = [
            ("--offline", self.fetcher.offline),
            ("--no-sandbox", !self.use_sandbox),
            ("--quiet", progress::voice() == Voice::Quiet),
            ("--verbose", progress::voice() == Voice::Verbose),
        ];
        workspace.chain(switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into())).collect()
    }

    pub fn require_remote(&self) -> Result<&Remote> {
        let missing =
            || Failure::input("no remote was chosen").hint("give `--remote REF`, or set `remote` in gfxforge.toml");
        Ok(self.remote.as_ref().ok_or_else(missing)?)
    }

    pub fn store(&self) -> &Store {
        &self.fetcher.store
    }

    pub fn targets(&self, choice: &Choice) -> Result<Vec<Target>> {
        let configured = self.config.arch.iter().flat_map(|setting| &setting.items).map(Text::to_string);
        let written = if choice.arch.is_empty() { configured.collect() } else { choice.arch.clone() };
        arch::choose(&written, &toolchain::catalogue(&self.workspace)?)
    }

    /// The name or file of the chosen toolchain.
    pub fn reference(&self, choice: &Choice) -> Result<Text> {
        let release = choice.rocm.as_ref().map(|release| {
            format!("rocm-{}", release.to_lowercase().trim_start_matches("rocm-").trim_start_matches('v'))
        });
        let reference = release
            .or(choice.toolchain.clone())
            .map(|name| Text::from(name.as_str()))
            .or(self.config.toolchain.clone());
        reference.ok_or_else(|| {
            Failure::input("no toolchain was chosen")
                .hint("give `--rocm X.Y` or `--toolchain NAME`; `gfxforge list` shows them")
                .into()
        })
    }

    pub fn feed(&self, reference: &str, choice: &Choice) -> Result<Feed> {
        Feed::open(&self.workspace, &self.fetcher, reference, &self.targets(choice)?)
    }

    pub fn feed_entry<'a>(&'a self, feed: &'a Feed, entry: &'a Entry) -> Handle<'a> {
        Handle { workspace: &self.workspace, fetcher: &self.fetcher, feed, entry }
    }

    /// Hands the chosen entry of a feed to `work`, if that is what was chosen.
    fn with_feed_entry<T>(&self, choice: &Choice, work: impl FnOnce(Handle) -> Result<T>) -> Result<Option<T>> {
        let reference = self.reference(choice)?;
        let Some((feed, entry)) = feeds::split_reference(&reference) else { return Ok(None) };
        let feed = self.feed(feed, choice)?;
        work(self.feed_entry(&feed, &feed.entries[feed.select(entry, Lean::Earlier)?])).map(Some)
    }

    pub fn toolchain(&self, choice: &Choice) -> Result<Toolchain> {
        let entry = self.with_feed_entry(choice, |entry| entry.toolchain(!choice.only_looking))?;
        entry.map_or_else(|| Toolchain::load(&self.workspace, &self.reference(choice)?), Ok)
    }

    /// The chosen root, if it is installed already and is used where it is.
    pub fn foreign_root(&self, choice: &RootChoice) -> Result<Option<PathBuf>> {
        match &choice.root {
            Some(root) => Ok(Some(root.clone())),
            None => Ok(self.with_feed_entry(&choice.choice, |handle| Ok(handle.entry.install().cloned()))?.flatten()),
        }
    }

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
        Ok(Chosen { resolved, label: words.join("-"), root_suffix, keep_trees: choice.keep_trees, pushes: false })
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
        let hash = self.fetcher.unless_unreachable(text, find_revision(&self.fetcher, &url, value))?;
        let submodules = matches!(&source.origin, Origin::Git(commit) if commit.submodules);
        Ok((name.to_owned(), Override::Pin(Origin::Git(Commit { url, hash, submodules }))))
    }

    pub fn builder<'a>(&'a self, chosen: &'a Chosen) -> Builder<'a> {
        Builder {
            fetcher: &self.fetcher,
            resolved: &chosen.resolved,
            label: &chosen.label,
            budget: self.budget,
            use_sandbox: self.use_sandbox,
            keep_trees: chosen.keep_trees,
            starts_clean: false,
            rebuild: None,
            sharing: Sharing { remote: self.remote.as_ref(), pushes: chosen.pushes, launcher: self.launcher.as_ref() },
            workshop: std::sync::OnceLock::new(),
        }
    }

    pub fn default_prefix(&self, chosen: &Chosen) -> PathBuf {
        self.store().cache.assembled(&format!("{}{}", chosen.label, chosen.root_suffix))
    }

    pub fn ready_root(&self, choice: &RootChoice, purpose: Purpose) -> Result<Ready> {
        if let Some(root) = self.foreign_root(choice)? {
            let prefix = fs_err::canonicalize(root).map_err(|error| Failure::input(format!("`--root`: {error}")))?;
            let usage = Usage::of_foreign_root(&self.workspace, &self.targets(&choice.choice)?)?;
            let folders = usage.folders("PATH", &prefix);
            if !folders.iter().any(|folder| Path::new(folder).is_dir()) {
                bail!(Failure::input(format!(
                    "{} is not a ROCm root: it has none of {}",
                    prefix.display(),
                    folders.join(", ")
                )));
            }
            progress::note(format!("toolchain at {}", prefix.display()));
            return Ok(Ready { prefix, usage, built: None });
        }
        let chosen = self.choose(&choice.choice, &[])?;
        let usage_of = if purpose == Purpose::Inspect { Usage::with_or_without_targets } else { Usage::of };
        let usage = usage_of(&chosen.resolved, &self.workspace)?;
        if purpose == Purpose::Describe {
            let builder = self.builder(&chosen);
            let missing = builder.missing(&builder.survey()?.done);
            if !missing.is_empty() {
                bail!(
                    Failure::failed(format!("this toolchain is not built: it lacks {}", progress::some_of(&missing)))
                        .hint("run `gfxforge build` with the same options")
                );
            }
        }
        let (done, root) = self.realize(&chosen, &usage, self.default_prefix(&chosen))?;
        Ok(Ready { prefix: root.prefix.clone(), usage, built: Some((chosen, done, root)) })
    }

    /// Builds what is missing, assembles the root and runs its checks.
    pub fn realize(&self, chosen: &Chosen, usage: &Usage, prefix: PathBuf) -> Result<(Done, Root)> {
        assemble::check_prefix(&prefix)?;
        if !usage.checks.is_empty() {
            check::system_path()?;
        }
        let (builder, began) = (self.builder(chosen), SystemTime::now());
        let done = builder.build(|_| true)?;
        let mut root = assemble::assemble(self.store(), &done, usage, &prefix)?;
        root.was_checked_elsewhere = check::run_all(&builder, &done, usage, &root)?;
        if done.values().any(|finished| finished.is_new) {
            self.hold_to_budget(began)?;
        }
        Ok((done, root))
    }

    /// Evicts down to the user's budget, if there is one and no other run uses the cache.
    pub fn hold_to_budget(&self, spared_since: SystemTime) -> Result<()> {
        let Some(ByteSize(budget)) = self.size_budget else { return Ok(()) };
        // Files are stamped by a coarser clock than ours.
        let spared_since = spared_since - std::time::Duration::from_millis(20);
        if self.store().budgeted_size() <= budget {
            return Ok(());
        }
        let eviction = self.store().cache.alone(false, || self.store().evict(budget, spared_since, false))?;
        if let Some(eviction) = eviction.filter(|eviction| eviction.after < eviction.before) {
            self.fetcher.forget();
            progress::note(format!(
                "freed {} to keep the cache within its budget",
                indicatif::HumanBytes(eviction.before - eviction.after)
            ));
        }
        Ok(())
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
        Self { resolved, label, root_suffix: String::new(), keep_trees: false, pushes: false }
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
