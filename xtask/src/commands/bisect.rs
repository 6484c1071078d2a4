//! `bisect`: from "it worked last month" to the change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;

use super::Answer;
use crate::bisect::components::{self, Difference};
use crate::bisect::ends::{from_source, toolchain_end};
use crate::bisect::journal::Journal;
use crate::bisect::nightlies::Series;
use crate::bisect::report::{Estimate, Finding, Offer, Report};
use crate::bisect::trial::{Test, Trial};
use crate::bisect::{Candidate, Hunt, State, commits};
use crate::digest::Digest;
use crate::error::{Failure, Status};
use crate::feeds::entry::Handle;
use crate::load::suite::Harness;
use crate::load::toolchain::Toolchain;
use crate::load::workspace::Workspace;
use crate::options::Choice;
use crate::process::{Command, find_program, quote};
use crate::progress;
use crate::resolve::brief::Whole;
use crate::session::Session;
use crate::testing::campaign;
use crate::testing::plan::Named;
use crate::update::therock::Manifest;

/// The steps within one source, where its history has not been fetched: enough for a thousand commits.
const ASSUMED_COMMIT_STEPS: u32 = 10;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("verdict").required(true).args(["command", "suite", "build_fails"])))]
pub struct Options {
    /// An entry or day of the feed; a revision or day of the source; or a toolchain, FEED@ENTRY or manifest. If it is the later end, the fix is found
    #[arg(long, value_name = "X")]
    good: String,
    /// Likewise
    #[arg(long, value_name = "Y")]
    bad: String,
    /// Search this feed's entries: a name from `list`, a feed file, or a folder of dated archives or installs
    #[arg(long, value_name = "NAME|DIR", conflicts_with = "in_source")]
    feed: Option<String>,
    /// Search this source's commits. `--source SOURCE=DIR` takes them from your checkout
    #[arg(long = "in", value_name = "SOURCE")]
    in_source: Option<String>,
    /// After a feed, go on into the commits between the two entries
    #[arg(long, requires = "feed")]
    into_commits: bool,
    /// Build only this component and what it depends on
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    only: Vec<String>,
    /// Judge by this suite: by its tests that fail at the bad end only
    #[arg(long, value_name = "NAME|FILE|DIR", value_delimiter = ',')]
    suite: Vec<String>,
    /// Take only the suite's tests whose names match
    #[arg(long, value_name = "REGEX", requires = "suite")]
    filter: Option<regex::Regex>,
    /// Run the suite's tests through this command or emulator
    #[arg(long, value_name = "CMD", requires = "suite")]
    runner: Option<String>,
    /// Judge by whether the candidate builds
    #[arg(long, conflicts_with = "feed")]
    build_fails: bool,
    /// Build just this Ninja target of each candidate
    #[arg(long, value_name = "COMPONENT:TARGET", requires = "build_fails", conflicts_with_all = ["suite", "command"])]
    target: Vec<String>,
    /// Count a failure as bad only if its output matches [default: if it has the bad end's signature]
    #[arg(long = "match", value_name = "REGEX")]
    pattern: Option<String>,
    /// Count every failure as bad
    #[arg(long, conflicts_with = "pattern")]
    any_failure: bool,
    /// Call a candidate good only after this many passes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Seconds that a test may take [default: 1800 at the ends, then ten times the slower end's time, and at least 60]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Never build the searched component with --quick; use this if your test measures its speed
    #[arg(long)]
    optimized: bool,
    /// Forget the verdicts of an interrupted run
    #[arg(long)]
    restart: bool,
    /// Say how many steps and gigabytes it would take
    #[arg(long)]
    dry_run: bool,
    /// The test, run with the candidate's ROCM_PATH and PATH: 0 is good, 125 untestable, and anything else bad
    #[arg(last = true)]
    command: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

enum Range<'a> {
    Entries(Series<'a>),
    Commits(Box<commits::Request<'a>>),
    Toolchains([State; 2]),
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let (workspace, harness) = (&session.workspace, Harness::load(&session.workspace)?);
    let pattern = options.pattern.as_deref().map(Trial::parse_pattern).transpose()?;
    let suites = options
        .suite
        .iter()
        .map(|name| Named::find(workspace, &harness, &name.as_str().into()))
        .collect::<Result<Vec<_>>>()?;
    let also = campaign::components_for(&suites, &Toolchain::default());
    let choice = Choice { source: Vec::new(), also, ..options.choice.clone() };
    let feed = options.feed.as_deref().map(|name| session.feed(name, &choice)).transpose()?;
    let state_of = |toolchain: Toolchain| {
        anyhow::Ok(State { overrides: session.overrides(&options.choice, &toolchain)?, toolchain: Arc::new(toolchain) })
    };
    let (range, pins) = match (&feed, &options.in_source) {
        (Some(feed), _) => {
            let pins = feed.written.toolchain.as_ref().map(|name| Toolchain::load(workspace, name)).transpose()?;
            (Range::Entries(Series::new(session, feed, &options.good, &options.bad)?), pins.unwrap_or_default())
        }
        (None, Some(source)) => {
            let state = state_of(session.toolchain(&choice)?)?;
            progress::note(state.resolve(session, &choice, &options.only)?.describe());
            let pins = Toolchain::clone(&state.toolchain);
            (
                Range::Commits(Box::new(commits::Request::new(
                    &session.fetcher,
                    state,
                    source,
                    &options.good,
                    &options.bad,
                )?)),
                pins,
            )
        }
        (None, None) => {
            let [good, bad] =
                [toolchain_end(session, &choice, &options.good)?, toolchain_end(session, &choice, &options.bad)?];
            (Range::Toolchains([state_of(good)?, state_of(bad.clone())?]), bad)
        }
    };
    if options.build_fails && options.repeat > 1 {
        progress::warn("`--repeat` has no effect with `--build-fails`, since each candidate is built once");
    }
    if options.dry_run {
        let estimate = match &range {
            Range::Entries(series) => series.estimate()?,
            Range::Commits(request) => with_build_time(session, &pins, request.estimate()?)?,
            Range::Toolchains([good, bad]) => with_build_time(
                session,
                &pins,
                Difference::new(session, &choice, &options.only, good, bad)?.estimate(session)?,
            )?,
        };
        return Ok(Answer::new(estimate.render(), json!(estimate)));
    }

    let test = match () {
        () if options.build_fails => Test::BuildFails(crate::build::targets::parse(&options.target)?),
        () if options.command.is_empty() => Test::Suites {
            names: options.suite.clone(),
            filter: options.filter.as_ref().map(ToString::to_string),
            runner: options.runner.clone(),
            sources: Box::new(Whole(pins)),
        },
        () => Test::Command(options.command.clone()),
    };
    if let Some(program) =
        options.command.first().filter(|program| program.contains('/') && !Path::new(program).is_file())
    {
        bail!(Failure::input(format!("cannot start `{program}`: there is no such file")));
    }
    let id = Digest::of_json(&(
        std::env::current_dir()?,
        [&options.good, &options.bad],
        [&options.feed, &options.in_source],
        question(options),
    ))
    .short();
    let files = named_files(workspace, options, &suites)?;
    let journal = Journal::open(&session.store().cache, &id, &files, options.restart)?;
    let trial = Trial {
        session,
        harness: &harness,
        choice: choice.clone(),
        test,
        pattern,
        repeat: options.repeat,
        timeout: options.timeout,
    };
    let mut hunt = Hunt::new(trial, &options.only, options.any_failure, format!("bisect-{id}"), journal);
    let found = match search(&mut hunt, range, options) {
        // The journal stays only where the same command can carry on from it.
        Err(error) if Failure::of(&error).status == Status::Surroundings => {
            bail!(Failure::of(&error).hint("the same command resumes the bisection"))
        }
        found => found,
    };
    let (steps, quarry) = hunt.close()?;
    let Found { findings, nightlies, offer } = found?;
    let command = Command::new(
        ["gfxforge".into()].into_iter().chain(std::env::args_os().skip(1).filter(|word| word != "--json")),
    )
    .to_string();
    let report = Report { findings, nightlies, offer, steps, quarry: quarry.expect("the ends were checked"), command };
    let exit_code = if report.is_exact() { 0 } else { Status::Range as u8 };
    Ok(Answer { exit_code, ..Answer::new(report.render(), report.json()) })
}

/// Whatever files the test may consist of: those that its words name, also inside a script for `sh -c`.
fn named_files(workspace: &Workspace, options: &Options, suites: &[Named]) -> Result<Vec<PathBuf>> {
    let words = || options.command.iter().chain(&options.runner).chain(&options.suite).map(String::as_str);
    let pieces =
        words().chain(words().flat_map(|word| word.split(|c: char| c.is_whitespace() || ";&|<>()'\"=".contains(c))));
    let mut files = Vec::from_iter(pieces.filter_map(|piece| std::path::absolute(piece).ok()));
    files.extend(options.command.first().and_then(|program| find_program(program)));
    for suite in suites {
        files.extend(suite.users_files(workspace)?);
    }
    Ok(files)
}

/// All that decides what an observation of a root would be.
fn question(options: &Options) -> Vec<String> {
    let flag = |name: &str, value: Option<String>| {
        value.into_iter().flat_map(|value| [name.to_owned(), value]).collect::<Vec<_>>()
    };
    let joined = |values: &[String]| (!values.is_empty()).then(|| values.join(","));
    let switch = |name: &str, on: bool| Vec::from_iter(on.then(|| name.to_owned()));
    [
        flag("--arch", joined(&options.choice.arch)),
        flag("--only", joined(&options.only)),
        options.target.iter().flat_map(|target| flag("--target", Some(target.clone()))).collect(),
        flag("--suite", joined(&options.suite)),
        flag("--filter", options.filter.as_ref().map(ToString::to_string)),
        flag("--runner", options.runner.clone()),
        flag("--match", options.pattern.clone()),
        flag("--repeat", (options.repeat > 1).then(|| options.repeat.to_string())),
        flag("--timeout", options.timeout.map(|seconds| seconds.to_string())),
        switch("--any-failure", options.any_failure),
        switch("--build-fails", options.build_fails),
        switch("--", !options.command.is_empty()),
        options.command.clone(),
    ]
    .concat()
}

#[derive(Default)]
struct Found {
    findings: Vec<Finding>,
    nightlies: Option<Finding>,
    offer: Option<Offer>,
}

fn search(hunt: &mut Hunt, range: Range, options: &Options) -> Result<Found> {
    let findings = match range {
        Range::Commits(request) => request.run(hunt, options.optimized)?,
        Range::Toolchains([good, bad]) => {
            hunt.check_ends((&options.good, Candidate::Built(&good)), (&options.bad, Candidate::Built(&bad)))?;
            components::search(hunt, &good, &bad)?
        }
        Range::Entries(series) => {
            let (finding, neighbours) = series.run(hunt)?;
            let offer = offer(hunt.session(), neighbours, options).ok().flatten();
            if !options.into_commits {
                return Ok(Found { findings: vec![finding], offer, ..Found::default() });
            }
            return match into_commits(hunt, neighbours, options.optimized) {
                Ok(findings) => Ok(Found { findings, nightlies: Some(finding), offer: None }),
                Err(error) if Failure::of(&error).status == Status::Surroundings => {
                    Err(error.context(format!("the change is between {} and {}, but", finding.before, finding.after)))
                }
                Err(error) => Ok(Found {
                    findings: vec![Finding {
                        notes: [finding.notes.clone(), vec![format!("It could not go on into commits: {error:#}")]]
                            .concat(),
                        ..finding
                    }],
                    ..Found::default()
                }),
            };
        }
    };
    Ok(Found { findings, ..Found::default() })
}

fn into_commits(hunt: &mut Hunt, neighbours: [Handle; 2], optimized: bool) -> Result<Vec<Finding>> {
    let (session, [good, bad]) = (hunt.session(), neighbours);
    if let (Some(source), Some(name)) = (&good.feed.written.tagged_source, &good.feed.written.toolchain) {
        let context = State::of(Toolchain::load(&session.workspace, name)?);
        return commits::Request::new(&session.fetcher, context, source, &good.entry.name, &bad.entry.name)?
            .run(hunt, optimized);
    }
    let [at_good, at_bad] = [
        State::of(from_source(session, &hunt.trial.choice, good)?),
        State::of(from_source(session, &hunt.trial.choice, bad)?),
    ];
    let name = |handle: Handle| format!("{} built from source", handle.entry.name);
    hunt.check_ends((&name(good), Candidate::Built(&at_good)), (&name(bad), Candidate::Built(&at_bad)))?;
    components::search(hunt, &at_good, &at_bad)
}

/// The command that goes on from two entries into commits, if the feed allows it. Nothing is fetched for this.
fn offer(session: &Session, [good, bad]: [Handle; 2], options: &Options) -> Result<Option<Offer>> {
    let (feed, mut estimate) = (good.feed, Estimate::default());
    let Some(toolchain) = &feed.written.toolchain else { return Ok(None) };
    let ends = match &feed.written.tagged_source {
        Some(source) => format!(
            "--toolchain {} --in {} --good {} --bad {}",
            quote(toolchain),
            quote(source),
            quote(&good.entry.name),
            quote(&bad.entry.name)
        ),
        None => {
            estimate.sources = Manifest::parse(&good.entry.name, good.manifest()?)?
                .differences(&Manifest::parse(&bad.entry.name, bad.manifest()?)?);
            let end = |handle: Handle| quote(&format!("{}@{}", feed.reference, feed.name_of(handle.entry)));
            format!("--good {} --bad {}", end(good), end(bad))
        }
    };
    estimate.steps = 2 + components::steps_to_find_source(estimate.sources.len()) + ASSUMED_COMMIT_STEPS;
    let estimate = with_build_time(session, &Toolchain::load(&session.workspace, toolchain)?, estimate)?;
    Ok(Some(Offer { command: format!("gfxforge bisect {ends} {}", Command::new(question(options))), estimate }))
}

fn with_build_time(session: &Session, toolchain: &Toolchain, estimate: Estimate) -> Result<Estimate> {
    let records = session
        .store()
        .latest_keys(&toolchain.name)?
        .into_values()
        .map(|key| session.store().record(key))
        .collect::<Result<Vec<_>>>()?;
    let seconds: f64 = records.into_iter().flatten().map(|record| record.provenance.seconds).sum();
    Ok(Estimate { first_build_seconds: (seconds > 0.0).then_some(seconds), ..estimate })
}
