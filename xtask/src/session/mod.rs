//! Ties the command line to the pipeline: finds the workspace and cache, and resolves the chosen toolchain.

mod choose;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;

pub use self::choose::Chosen;
use crate::arch::{self, Target};
use crate::assemble::{self, Root, check};
use crate::build::jobs::Budget;
use crate::build::sharing::Sharing;
use crate::build::{Builder, Done};
use crate::error::Failure;
use crate::feeds::entry::{Entry, Handle};
use crate::feeds::{self, Feed, Lean};
use crate::fetch::Fetcher;
use crate::fetch::mirrors::Mirrors;
use crate::launch::Launcher;
use crate::load::config::{self, Config};
use crate::load::document::Text;
use crate::load::toolchain::{self, Toolchain};
use crate::load::workspace::Workspace;
use crate::options::{Choice, Global, RootChoice};
use crate::progress::{self, Voice};
use crate::remote::Remote;
use crate::resolve::usage::Usage;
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

    /// Makes the root, and keeps the cache within its budget.
    pub fn realize(&self, chosen: &Chosen, usage: &Usage, prefix: PathBuf) -> Result<(Done, Root)> {
        let began = SystemTime::now();
        let (done, root) = self.make_root(chosen, usage, prefix)?;
        if done.values().any(|finished| finished.is_new) {
            self.hold_to_budget(began)?;
        }
        Ok((done, root))
    }

    /// Builds what is missing, assembles the root and runs its checks.
    pub fn make_root(&self, chosen: &Chosen, usage: &Usage, prefix: PathBuf) -> Result<(Done, Root)> {
        assemble::check_prefix(&prefix)?;
        if !usage.checks.is_empty() {
            check::system_path()?;
        }
        let builder = self.builder(chosen);
        let done = builder.build(|_| true)?;
        let mut root = assemble::assemble(self.store(), &done, usage, &prefix)?;
        root.was_checked_elsewhere = check::run_all(&builder, &done, usage, &root)?;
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
        let eviction =
            self.store().cache.alone(false, || self.store().evict(budget, spared_since, false))?.transpose()?;
        if let Some(eviction) = eviction.filter(|eviction| eviction.after < eviction.before) {
            self.fetcher.forget();
            progress::note(format!(
                "freed {} to keep the cache within its budget",
                progress::bytes(eviction.before - eviction.after)
            ));
        }
        Ok(())
    }
}
