//! Runs cases wherever they can run: on this machine's GPUs, through a command such as `srun`, or under an emulator.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;

use super::case::{Batch, Capped, Case};
use super::result::{Level, Outcome, TestResult};
use crate::arch::{self, Target};
use crate::error::Failure;
use crate::load::suite::Harness;
use crate::load::workspace::Workspace;
use crate::process::{self, Command};
use crate::progress::Task;
use crate::resolve::substitute::Scope;
use crate::{store, version};

/// Printed once the runner has really started our command. Without it, a failure is the runner's and not the test's,
/// and the time spent in a queue is not the test's either.
const STARTED: &str = "gfxforge: the runner has started the test";
const GPU_CHOICE: &str = "ROCR_VISIBLE_DEVICES";
const HIP_GPU_CHOICE: &str = "HIP_VISIBLE_DEVICES";

pub enum Runner {
    /// The usable GPUs, each with the runtime's number for it.
    Local(Vec<(usize, Target)>),
    /// `devices` is `None` if the root has no way to ask.
    Command { words: Vec<String>, devices: Option<Vec<Target>> },
    /// The words to put before a test, for each processor that it has a model of.
    Emulator { name: String, commands: BTreeMap<String, Vec<String>> },
    /// Runs nothing, for this reason.
    Nowhere(&'static str),
}

/// What `--runner` asks for.
pub enum Wish {
    Local,
    Command(Vec<String>),
    Emulator(String),
}

impl Wish {
    /// Checks that a command can be started at all, which is worth knowing before anything is built.
    pub fn parse(harness: &Harness, option: Option<&str>) -> Result<Self> {
        let Some(text) = option else { return Ok(Self::Local) };
        if harness.emulator.contains_key(text) {
            return Ok(Self::Emulator(text.to_owned()));
        }
        let words = shlex::split(text).filter(|words| !words.is_empty());
        let mut words =
            words.ok_or_else(|| Failure::input(format!("`--runner {text}` is empty or has an open quote")))?;
        let program = if words[0].contains('/') {
            std::path::absolute(&words[0]).ok().filter(|path| path.is_file())
        } else {
            process::find_program(&words[0])
        };
        let Some(program) = program else {
            bail!(Failure::surroundings(format!("the runner `{}` was not found, so no test was run", words[0])));
        };
        words[0] = program.display().to_string();
        Ok(Self::Command(words))
    }
}

/// Where one test runs.
#[derive(Clone, Copy)]
enum Seat<'a> {
    Here,
    Gpu(usize),
    Through(&'a [String]),
    Emulated(&'a [String]),
}

impl Runner {
    /// For tests of `targets` on the root at `prefix`. `devices` gives the program that lists a command's GPUs.
    pub fn start(
        wish: &Wish,
        workspace: &Workspace,
        harness: &Harness,
        prefix: &Path,
        targets: &[String],
        devices: impl FnOnce() -> Result<Option<Case>>,
    ) -> Result<Self> {
        match wish {
            Wish::Local => Ok(Self::local()),
            Wish::Command(words) => Self::through(words.clone(), if targets.is_empty() { None } else { devices()? }),
            Wish::Emulator(name) => Self::emulator(workspace, harness, name, prefix, targets),
        }
    }

    fn local() -> Self {
        let pretended =
            std::env::var("HSA_OVERRIDE_GFX_VERSION").ok().and_then(|text| match version::numbers(&text)[..] {
                [major, minor, stepping] => Some(arch::processor_name(major, minor, stepping)),
                _ => None,
            });
        let describe = |gpu: arch::Gpu| Target {
            processor: pretended.clone().unwrap_or(gpu.processor),
            features: [("sramecc".to_owned(), gpu.has_sramecc)].into(),
        };
        let mut gpus: Vec<_> =
            arch::local_gpus().into_iter().filter(|gpu| gpu.usable).map(describe).enumerate().collect();
        // A scheduler or the user may have set GPUs aside. Each variable counts among those that the one before it leaves.
        for choice in [GPU_CHOICE, HIP_GPU_CHOICE].iter().filter_map(|name| std::env::var(name).ok()) {
            if choice.contains("GPU-") {
                crate::progress::warn(format!(
                    "{GPU_CHOICE} or {HIP_GPU_CHOICE} names GPUs by UUID, and tests can be spread only over GPUs named by number"
                ));
            }
            gpus =
                choice.split(',').map_while(|index| gpus.get(index.trim().parse::<usize>().ok()?).cloned()).collect();
        }
        Self::Local(gpus)
    }

    /// Tries the runner, and asks through it which GPUs the tests would get.
    fn through(words: Vec<String>, devices: Option<Case>) -> Result<Self> {
        let _task = Task::start("runner", "asking for its GPUs");
        let trial = Case { command: vec!["true".into()], folder: "/".into(), timeout: 60.0, ..Case::default() };
        let mut result = TestResult::default();
        let output =
            execute(devices.as_ref().unwrap_or(&trial), &BTreeMap::new(), &[], Seat::Through(&words), &mut result)?;
        if result.outcome != Outcome::Pass {
            bail!(runner_failed(
                &words,
                &format!("could not run our trial program: {}", result.reason.unwrap_or_default()),
                &output
            ));
        }
        let found = output.lines().filter(|line| line.starts_with("gfx") && !line.contains(' ')).map(Target::reported);
        Ok(Self::Command { devices: devices.map(|_| found.collect()), words })
    }

    /// The preset `name`, for those of `targets` that the root at `prefix` has a model of.
    fn emulator(
        workspace: &Workspace,
        harness: &Harness,
        name: &str,
        prefix: &Path,
        targets: &[String],
    ) -> Result<Self> {
        let (preset, mut commands, mut absent) = (&harness.emulator[name], BTreeMap::new(), Vec::new());
        let (sources, vars) = Default::default();
        let mut files = store::list_files(prefix)?;
        files.sort();
        for processor in targets.iter().map(|target| Target::reported(target).processor) {
            let targets = [Target::reported(&processor)];
            let mut scope = Scope::new(workspace, &sources, &targets, &vars, "");
            let patterns = preset.needs.chunks(1).map(|pattern| scope.patterns(pattern)).collect::<Result<Vec<_>>>()?;
            let Some(model) = patterns.iter().find_map(|pattern| files.iter().find(|file| pattern.matches(file)))
            else {
                absent.extend(patterns.iter().map(ToString::to_string));
                continue;
            };
            let prefix = store::utf8(prefix)?;
            scope.fixed.extend([("prefix".into(), prefix.to_owned()), ("needs".into(), format!("{prefix}/{model}"))]);
            commands.insert(processor, scope.command(&preset.run)?);
        }
        if commands.is_empty() && !absent.is_empty() {
            bail!(Failure::surroundings(format!(
                "the runner `{name}` is missing, so no test was run: the root has no {}",
                absent.join(" or ")
            )));
        }
        Ok(Self::Emulator { name: name.to_owned(), commands })
    }

    /// One seat for each test that may run at once, or else why none can.
    fn seats(&self, harness: &Harness, target: Option<&Target>, jobs: usize) -> Result<Vec<Seat<'_>>, String> {
        let runs = |gpu: &Target| target.is_some_and(|target| runs_on(harness, target, gpu));
        let seats = match (self, target) {
            (Self::Nowhere(reason), _) => return Err((*reason).to_owned()),
            (Self::Command { words, devices }, _)
                if target.is_none() || devices.as_ref().is_none_or(|gpus| gpus.iter().any(runs)) =>
            {
                vec![Seat::Through(words); jobs]
            }
            (_, None) => vec![Seat::Here; jobs],
            (Self::Command { .. }, Some(target)) => return Err(format!("the runner has no GPU for {target}")),
            (Self::Local(gpus), Some(_)) => {
                gpus.iter().filter(|(_, gpu)| runs(gpu)).map(|(index, _)| Seat::Gpu(*index)).collect()
            }
            (Self::Emulator { name, commands }, Some(target)) => match commands.get(&target.processor) {
                Some(words) => vec![Seat::Emulated(words); jobs],
                None => return Err(format!("{name} has no model of {target}")),
            },
        };
        if seats.is_empty() {
            Err(format!("this machine has no GPU for {}", target.map(Target::to_string).unwrap_or_default()))
        } else {
            Ok(seats)
        }
    }

    pub fn run(
        &self,
        harness: &Harness,
        batch: &Batch,
        jobs: usize,
        retries: u32,
        task: &Task,
    ) -> Result<Vec<TestResult>> {
        let seats = self.seats(harness, batch.arch.as_deref().map(Target::reported).as_ref(), jobs);
        let at_once = if batch.in_order { 1 } else { seats.as_ref().map_or(1, Vec::len) };
        let free = Mutex::new(seats.clone().unwrap_or_default());
        let failed = Mutex::new(Vec::new());
        let run_one = |case: &Case| {
            let failed_fixture = case.fixtures.iter().find(|name| failed.lock().contains(*name));
            let mut result = TestResult {
                suite: batch.suite.clone(),
                name: case.name.clone(),
                arch: batch.arch.clone(),
                reached: case.reached,
                ..TestResult::default()
            };
            result.lacks_device_code = !case.has_device_code;
            match (&case.failure, &seats) {
                _ if case.criteria.disabled => result.skip("it is disabled"),
                (Some((reason, output)), _) => result.fail(reason, output.clone()),
                _ if let Some(name) = failed_fixture => {
                    result.fail(format!("its fixture {name} failed"), String::new())
                }
                (None, Err(reason)) => {
                    result.held_back = true;
                    result.skip(reason);
                }
                (None, Ok(_)) => {
                    let seat = free.lock().pop().expect("there is a seat for each thread");
                    let ran = with_retries(retries, &mut result, |result| {
                        execute(case, &batch.env, &harness.inherit, seat, result).map(drop)
                    });
                    free.lock().push(seat);
                    ran?;
                }
            }
            failed.lock().extend((result.outcome == Outcome::Fail && batch.in_order).then(|| case.name.clone()));
            Ok(result)
        };
        task.map(&batch.cases, at_once, run_one).into_iter().collect()
    }
}

fn with_retries(retries: u32, result: &mut TestResult, run: impl Fn(&mut TestResult) -> Result<()>) -> Result<()> {
    for attempt in 0..=retries {
        run(result)?;
        if result.outcome != Outcome::Fail {
            result.flaky = attempt > 0;
            break;
        }
    }
    Ok(())
}

fn runs_on(harness: &Harness, target: &Target, gpu: &Target) -> bool {
    let covers = |pattern: &String| pattern == "*" || *pattern == gpu.processor;
    let fits = target.processor == gpu.processor
        || target.is_spirv()
        || harness.runs_on.get(&target.processor).is_some_and(|all| all.iter().any(covers));
    // A feature that a variable switches is set to suit each test.
    let agrees = |(name, on): (&String, &bool)| {
        harness.feature_env.contains_key(&super::feature_word(name, *on))
            || gpu.features.get(name).is_none_or(|has| has == on)
    };
    fits && target.features.iter().all(agrees)
}

/// Runs a case once, records how it went, and gives its output.
fn execute(
    case: &Case,
    suite_env: &BTreeMap<String, String>,
    inherit: &[String],
    seat: Seat,
    result: &mut TestResult,
) -> Result<String> {
    let settings = || suite_env.iter().chain(&case.env).filter(|(name, _)| !case.unset.contains(*name));
    let inherited = std::env::vars_os().filter(|(name, _)| {
        name != HIP_GPU_CHOICE
            && !case.unset.iter().any(|unset| name == unset.as_str())
            && inherit.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    });
    let here =
        |words: &[String]| Command::new(words).args(&case.command).folder(&case.folder).env(inherited).env(settings());
    let command = match seat {
        Seat::Here => here(&[]),
        Seat::Gpu(index) => here(&[]).env([(GPU_CHOICE, index.to_string())]),
        Seat::Emulated(words) => here(words),
        // The runner needs the user's environment, and may not pass ours on, so ours travels in the arguments.
        Seat::Through(words) => Command::new(words)
            .args(["/bin/sh", "-c", &format!("cd -- \"$0\" && echo '{STARTED}' && exec env \"$@\""), &case.folder])
            .args(case.unset.iter().flat_map(|name| ["-u", name]))
            .args(["--"])
            .args(settings().map(|(name, value)| format!("{name}={value}")))
            // `env` would take a program with `=` in its path for one more variable.
            .args(["/bin/sh", "-c", "exec \"$@\"", "sh"])
            .args(&case.command)
            .env(std::env::vars_os()),
    };
    let mut output = Capped::default();
    let mut watch = match case.criteria.watch() {
        Ok(watch) => watch,
        Err(error) => {
            result.fail("one of its patterns is not understood", error.to_string());
            return Ok(String::new());
        }
    };
    let mut started = (!matches!(seat, Seat::Through(_))).then(Instant::now);
    let at_once = started.is_some();
    let on_line = |line: &[u8]| {
        if started.is_none() && line.trim_ascii_end().ends_with(STARTED.as_bytes()) {
            (started, output) = (Some(Instant::now()), Capped::default());
        } else {
            output.push(line);
            started.inspect(|_| watch.see_line(line));
        }
        started.is_some()
    };
    let ending = command.stream_within(Duration::from_secs_f64(case.timeout), on_line, at_once);
    let output = output.text();
    match (ending, started, seat) {
        (Ok(Some(status)), None, Seat::Through(words)) => {
            bail!(runner_failed(words, &process::describe(status), &output))
        }
        (Err(error), _, Seat::Through(_) | Seat::Emulated(_)) => return Err(error),
        (Err(error), ..) => result.fail(error.to_string(), String::new()),
        (Ok(status), started, _) => {
            let emulated = matches!(seat, Seat::Emulated(_));
            result.reached = if emulated { Level::Emulated } else { Level::Ran };
            result.seconds = started.map_or(0.0, |start| start.elapsed().as_secs_f64());
            match status {
                Some(status) => case.criteria.judge(status, watch, output.clone(), result),
                None => result.fail(format!("it timed out after {} s", case.timeout), output.clone()),
            }
            if result.outcome == Outcome::NotRun {
                result.reached = case.reached;
            }
            result.held_back = emulated && result.outcome == Outcome::Pass;
        }
    }
    Ok(output)
}

fn runner_failed(words: &[String], what_happened: &str, output: &str) -> Failure {
    let program = Path::new(&words[0]).file_name().unwrap_or_default().display();
    let output: String = output.lines().take(10).map(|line| format!("\n  {line}")).collect();
    Failure::surroundings(format!("the runner `{program}` {what_happened}{output}"))
        .hint("no test is at fault; the runner must run the command that follows it, and see the cache folder at the same path")
}
