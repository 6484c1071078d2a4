//! `test`: builds what is missing, runs the suites, and reports.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail};
use regex::Regex;
use serde_json::json;

use super::Answer;
use crate::error::{Failure, Status};
use crate::load::suite::Harness;
use crate::load::toolchain::Toolchain;
use crate::options::{Choice, RootChoice};
use crate::progress::{self, Task};
use crate::session::Session;
use crate::store::cache::write_atomically;
use crate::testing::campaign::{Campaign, Selection};
use crate::testing::report::{self, Report};
use crate::testing::result::{Level, TestResult};
use crate::testing::runner::{Runner, Wish};
use crate::testing::{baseline, bundle, with_known_causes};

#[derive(clap::Args)]
pub struct Options {
    /// A suite from `list`, `all`, a suite file, or a folder of programs or with a CMake project [default: the toolchain's]
    #[arg(long, value_name = "NAME|FILE|DIR", value_delimiter = ',')]
    suite: Vec<String>,
    /// Take only the tests whose names match
    #[arg(long, value_name = "REGEX")]
    filter: Option<Regex>,
    /// Put this command before each test, as in `srun --gres=gpu:1`, or name an emulator preset such as `rocjitsu`
    #[arg(long, value_name = "CMD")]
    runner: Option<String>,
    /// Fail only on what is worse than in this saved output of `test --json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Test without the --source and -D options first, and take that as the baseline
    #[arg(long, conflicts_with_all = ["baseline", "root"])]
    compare: bool,
    /// Fail a GPU test that this machine cannot take this far
    #[arg(long, value_name = "LEVEL")]
    require: Option<Level>,
    /// Run a failed test again up to this many times; one that then passes is marked flaky
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Seconds that a test may take, unless it sets its own limit [default: the suite's]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// The real target for which amdgcnspirv code is finalised
    #[arg(long, value_name = "A")]
    finalize_for: Option<String>,
    /// With --root: the toolchain whose pins give the suites' sources [default: the release that the root says it is]
    #[arg(long, value_name = "NAME", requires = "root")]
    sources_from: Option<String>,
    /// Build the tests into this bundle, and run none
    #[arg(long, value_name = "FILE", conflicts_with_all = ["compare", "runner", "require"])]
    pack: Option<PathBuf>,
    /// Run the tests of this bundle, and build none
    #[arg(long, value_name = "FILE", conflicts_with_all = ["pack", "compare", "rocm", "toolchain", "source", "define", "timeout", "finalize_for"])]
    from: Option<PathBuf>,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write a self-contained HTML report
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a Markdown summary for a pull request
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    #[command(flatten)]
    choice: RootChoice,
}

/// The results of one run, and what it set out to test.
struct Tested {
    toolchain: String,
    results: Vec<TestResult>,
    /// Each suite with each of its targets.
    groups: BTreeSet<(String, Option<String>)>,
}

pub fn run(session: &Session, options: &Options) -> Result<Answer> {
    let harness = Harness::load(&session.workspace)?;
    let outputs = [&options.junit, &options.html, &options.markdown, &options.pack];
    outputs.into_iter().flatten().try_for_each(|file| super::check_destination(file))?;
    let mut earlier = options.baseline.as_deref().map(baseline::read).transpose()?;
    let wish = Wish::parse(&harness, options.runner.as_deref())?;
    if options.compare {
        let choice = &options.choice.choice;
        if choice.source.is_empty() && choice.define.is_empty() {
            bail!(Failure::input("`--compare` has nothing to compare").hint("give the change with `--source` or `-D`"));
        }
        // The overrides are checked now, not after the first run.
        session.choose(choice, &[])?;
        let pinned =
            RootChoice { root: None, choice: Choice { source: Vec::new(), define: Vec::new(), ..choice.clone() } };
        earlier = Some(build_and_run(session, &harness, options, &pinned, &wish)?.results);
    }
    let Tested { toolchain, mut results, groups } = match &options.from {
        Some(file) => run_bundle(session, &harness, options, file, &wish)?,
        None => build_and_run(session, &harness, options, &options.choice, &wish)?,
    };
    let selected = |test: &TestResult| {
        groups.contains(&(test.suite.clone(), test.arch.clone()))
            && options.filter.as_ref().is_none_or(|filter| filter.is_match(&test.name))
    };
    if earlier.as_ref().is_some_and(|earlier| !earlier.iter().any(selected)) {
        progress::warn("the baseline has none of the selected suites and targets");
    }
    baseline::compare(&mut results, earlier.as_deref().unwrap_or_default(), selected);
    options.require.into_iter().for_each(|level| baseline::require(&mut results, level));
    conclude(options, &Report { format: baseline::FORMAT, toolchain, tests: results })
}

fn build_and_run(
    session: &Session,
    harness: &Harness,
    options: &Options,
    choice: &RootChoice,
    wish: &Wish,
) -> Result<Tested> {
    let sources_from =
        options.sources_from.as_deref().map(|name| Toolchain::load(&session.workspace, &name.into())).transpose()?;
    let selection = Selection {
        suites: &options.suite,
        filter: options.filter.as_ref(),
        timeout: options.timeout,
        finalize_for: options.finalize_for.as_deref(),
        sources_from: sources_from.as_ref(),
    };
    Campaign::with(session, harness, choice, &selection, |campaign| {
        let groups = campaign
            .plans
            .iter()
            .map(|plan| (plan.name.clone(), plan.target.as_ref().map(ToString::to_string)))
            .collect();
        let results = match &options.pack {
            Some(file) => campaign.pack(file)?,
            None => campaign.run(&campaign.runner(wish)?, options.retries)?,
        };
        Ok(Tested { toolchain: campaign.toolchain.clone(), results, groups })
    })
}

fn run_bundle(
    session: &Session,
    harness: &Harness,
    options: &Options,
    file: &std::path::Path,
    wish: &Wish,
) -> Result<Tested> {
    let root = options
        .choice
        .root
        .as_ref()
        .map(fs_err::canonicalize)
        .transpose()
        .map_err(|error| Failure::input(error.to_string()))?;
    let (mut prepared, prefix) = bundle::unpack(session.store(), file, root.as_deref())?;
    progress::note(format!("tests built with {}, using the libraries in {}", prepared.toolchain, prefix.display()));
    if let Some(unknown) =
        options.suite.iter().find(|name| *name != "all" && !prepared.batches.iter().any(|batch| batch.suite == **name))
    {
        bail!(Failure::unknown(
            "suite of this bundle",
            unknown,
            BTreeSet::from_iter(prepared.batches.iter().map(|batch| &batch.suite))
        ));
    }
    let targets: Vec<String> = if options.choice.choice.arch.is_empty() {
        Vec::new()
    } else {
        session.targets(&options.choice.choice)?.iter().map(ToString::to_string).collect()
    };
    prepared.batches.retain(|batch| {
        let has_suite =
            options.suite.is_empty() || options.suite.iter().any(|name| name == "all" || *name == batch.suite);
        has_suite && (targets.is_empty() || batch.arch.as_ref().is_none_or(|target| targets.contains(target)))
    });
    let targets = Vec::from_iter(prepared.batches.iter().filter_map(|batch| batch.arch.clone()));
    let runner = Runner::start(wish, &session.workspace, harness, &prefix, &targets, || Ok(prepared.devices))?;
    let (mut results, mut groups) = (Vec::new(), BTreeSet::new());
    for mut batch in prepared.batches {
        batch.cases.retain(|case| options.filter.as_ref().is_none_or(|filter| filter.is_match(&case.name)));
        let task = Task::start(&batch.suite, "running");
        results.extend(with_known_causes(
            runner.run(harness, &batch, session.budget.jobs, options.retries, &task)?,
            &batch,
        )?);
        groups.insert((batch.suite, batch.arch));
    }
    Ok(Tested { toolchain: prepared.toolchain, results, groups })
}

fn conclude(options: &Options, report: &Report) -> Result<Answer> {
    let write = |file: &Option<PathBuf>, render: &dyn Fn() -> Result<Vec<u8>>| {
        file.iter().try_for_each(|file| write_atomically(&std::path::absolute(file)?, &render()?))
    };
    write(&options.junit, &|| Ok(report::junit::render(report)?))?;
    write(&options.html, &|| Ok(report::html::render(report).into_bytes()))?;
    write(&options.markdown, &|| Ok(report::markdown::render(report).into_bytes()))?;
    let mut answer = Answer::new(report::terminal::render(report), json!(report));
    answer.json["summary"] = json!(report.headline());
    if let Some(file) = &options.pack {
        answer.text += &format!("Wrote {}; `gfxforge test --from` runs it.\n", file.display());
    }
    if report.complaint().is_some() {
        answer.exit_code = Status::Failed as u8;
    }
    Ok(answer)
}
