//! `update`: moves pins, and says what that does to the patches.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::Answer;
use crate::build::patch::{self, Probes};
use crate::error::Failure;
use crate::load::profile::{self, Profile};
use crate::load::toolchain::{Host, Toolchain};
use crate::options::Choice;
use crate::progress;
use crate::resolve::conditions::Open;
use crate::session::Session;
use crate::store::cache::write_atomically;
use crate::store::{PatchOutcome, PatchRecord};
use crate::update::pin_file::PinFile;
use crate::update::therock::Manifest;
use crate::update::{Update, debian, host};

#[derive(clap::Args)]
pub struct Options {
    /// The sources to move, each along its branch or to a tag, branch, commit or version [default: all that track a branch or lack a pin]
    #[arg(value_name = "SOURCE[@REV]")]
    sources: Vec<String>,
    /// Take branches as they stood at the end of this day, in UTC
    #[arg(long, value_name = "YYYY-MM-DD", value_parser = parse_date)]
    date: Option<String>,
    /// Move every archive of the toolchain's release to this one
    #[arg(long, value_name = "X.Y.Z", conflicts_with_all = ["sources", "date"])]
    release: Option<String>,
    /// Write a new toolchain, on top of the chosen one, with the commits of a TheRock nightly's manifest
    #[arg(long, value_name = "FILE", requires = "output", conflicts_with_all = ["sources", "date", "release"])]
    manifest: Option<PathBuf>,
    /// Pin the packages of this image profile's base again
    #[arg(long, value_name = "NAME", conflicts_with_all = ["sources", "date", "release", "manifest", "toolchain", "rocm", "host"])]
    profile: Option<String>,
    /// Write this new file, and leave the chosen one as it is
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Say what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    choice: Choice,
}

fn parse_date(text: &str) -> Result<String, &'static str> {
    let parsed =
        text.parse::<toml_edit::Datetime>().ok().filter(|parsed| parsed.date.is_some() && parsed.time.is_none());
    parsed.map(|date| date.to_string()).ok_or("write a day as YYYY-MM-DD")
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let (workspace, choice) = (&session.workspace, &options.choice);
    if let Some(file) = options.output.as_ref().filter(|file| file.exists()) {
        bail!(Failure::input(format!("{} already exists", file.display())));
    }
    if let Some(name) = &options.profile {
        let (written, path) = (Profile::load(workspace, name)?, format!("{}/{name}.toml", profile::FOLDER));
        let (destination, mut file) = (destination(session, options, &path)?, PinFile::parse(workspace.text(&path)?)?);
        debian::solve_again(&session.fetcher, &written.base, &mut file)?;
        return conclude(options, destination, &file, Vec::new());
    }
    if let (Some(name), None, None) = (&choice.host, &choice.toolchain, &choice.rocm) {
        let lock = Host::load(workspace, &name.as_str().into())?;
        let path = format!("toolchains/hosts/{name}.toml");
        let (destination, mut file) = (destination(session, options, &path)?, PinFile::parse(workspace.text(&path)?)?);
        host::solve_again(&session.fetcher, &lock, &mut file)?;
        return conclude(options, destination, &file, Vec::new());
    }

    let reference = session.reference(choice)?;
    let chain = Toolchain::chain(workspace, &reference)?;
    let (text, destination) = (chain[0].0.text(workspace)?, destination(session, options, &chain[0].0.path())?);
    let mut update = Update::new(workspace, &session.fetcher, chain, text)?;
    match (&options.manifest, &options.release) {
        (Some(file), _) => update = Manifest::read(file)?.update_of(workspace, &session.fetcher, &reference)?,
        (None, Some(release)) => update.move_to_release(release.trim_start_matches("rocm-"))?,
        (None, None) if options.sources.is_empty() => update.all(options.date.as_deref())?,
        (None, None) => {
            for wanted in &options.sources {
                let (name, revision) =
                    wanted.split_once('@').map_or((wanted.as_str(), None), |(name, revision)| (name, Some(revision)));
                update.source(name, revision, options.date.as_deref())?;
            }
        }
    }
    let toolchain = update.finish()?;
    let patches = if update.file.changes.is_empty() { Vec::new() } else { review_patches(session, choice, toolchain)? };
    if options.output.is_some() {
        update.anchor_relative_paths(&destination)?;
    }
    conclude(options, destination, &update.file, patches)
}

/// `path` is absolute, or inside the workspace.
fn destination(session: &Session, options: &Options, path: &str) -> Result<PathBuf> {
    match (&options.output, &session.workspace.root) {
        (Some(file), _) => Ok(std::path::absolute(file)?),
        (None, Some(workspace)) => {
            Ok(std::fs::canonicalize(workspace.join(path)).unwrap_or_else(|_| workspace.join(path)))
        }
        (None, None) if path.starts_with('/') || options.dry_run => Ok(path.into()),
        (None, None) => bail!(
            Failure::input(format!("{path} is built in, and there is no workspace to save it in"))
                .hint("give `--output FILE` or `--workspace DIR`")
        ),
    }
}

/// A line of text and a JSON object for each patch that no longer applies to the new pins.
fn review_patches(session: &Session, choice: &Choice, toolchain: Toolchain) -> Result<Vec<(String, Value)>> {
    let chosen = session.choose_from(toolchain, choice, &[])?;
    let mut findings = Vec::new();
    for component in
        chosen.resolved.components.iter().filter(|component| component.patches.iter().any(|patch| patch.body.is_some()))
    {
        session.fetcher.prepare(&patch::needs(component)?)?;
        let patched = patch::try_all(&session.fetcher, component, Probes::Ignored)?;
        let has_range = |name: &str| {
            component.patches.iter().any(|patch| {
                patch.name == name && patch.verdict.open.iter().any(|open| matches!(open, Open::HasCommit { .. }))
            })
        };
        let upstream = patched.records.into_iter().filter_map(|PatchRecord { name, outcome }| match outcome {
            PatchOutcome::AlreadyUpstream => {
                Some(("already-upstream", format!("the patch {name} is already upstream"), name))
            }
            PatchOutcome::NotNeeded if has_range(&name) => {
                Some(("not-needed", format!("the patch {name} is not needed at this pin"), name))
            }
            _ => None,
        });
        let conflicts = patched.conflicts.into_iter().map(|(name, account)| ("conflicts", account, name));
        for (outcome, account, name) in upstream.chain(conflicts) {
            let json = json!({"component": component.name, "name": name, "outcome": outcome, "detail": account});
            findings.push((format!("{}: {account}\n", component.name), json));
        }
    }
    Ok(findings)
}

fn conclude(options: &Options, destination: PathBuf, file: &PinFile, patches: Vec<(String, Value)>) -> Result<Answer> {
    let writes = !options.dry_run && (!file.changes.is_empty() || options.output.is_some());
    if writes {
        write_atomically(&destination, file.text().as_bytes())?;
    }
    let shown = |value: &Option<String>| match value {
        Some(hash) if hash.len() >= 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => hash[..12].to_owned(),
        other => other.clone().unwrap_or("(none)".into()),
    };
    let rows = file.changes.iter().map(|change| {
        vec![change.name.clone(), change.key.clone(), shown(&change.before), "->".into(), shown(&change.after)]
    });
    let (accounts, patches): (String, Vec<Value>) = patches.into_iter().unzip();
    let ending = match () {
        () if writes => format!("Wrote {}", destination.display()),
        () if file.changes.is_empty() => "Nothing to update.".into(),
        () => format!("{} would change.", destination.display()),
    };
    let text = format!("{}{accounts}{ending}\n", progress::table(&rows.collect::<Vec<_>>()));
    Ok(Answer::new(text, json!({"file": destination, "written": writes, "changes": file.changes, "patches": patches})))
}
