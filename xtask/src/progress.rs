//! What the user sees while work goes on, all on stderr: bars on a terminal, and plain lines anywhere else.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{DecimalBytes, MultiProgress, ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// Often enough that no CI system takes the job for hung, and seldom enough to keep an hour's log short.
const PLAIN_INTERVAL: Duration = Duration::from_secs(30);

static BARS: LazyLock<Option<MultiProgress>> = LazyLock::new(|| {
    let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
    (std::io::stderr().is_terminal() && !is_dumb && voice() != Voice::Quiet && std::env::var_os("CI").is_none())
        .then(MultiProgress::new)
});

static BEGINNING: LazyLock<Instant> = LazyLock::new(Instant::now);
static SPANS: Mutex<Vec<Span>> = Mutex::new(Vec::new());
static VOICE: OnceLock<Voice> = OnceLock::new();

/// How much is said besides results, warnings and errors.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Voice {
    Quiet,
    Usual,
    /// Also each command, and all that builds print.
    Verbose,
}

/// A stage of a task that has ended. The times are seconds since the run began.
#[derive(Clone, serde::Serialize)]
pub struct Span {
    pub name: String,
    pub stage: String,
    pub start: f64,
    pub end: f64,
}

pub fn begin(voice: Voice) {
    LazyLock::force(&BEGINNING);
    VOICE.get_or_init(|| voice);
}

pub fn voice() -> Voice {
    VOICE.get().copied().unwrap_or(Voice::Usual)
}

pub fn elapsed() -> f64 {
    BEGINNING.elapsed().as_secs_f64()
}

pub fn spans() -> Vec<Span> {
    SPANS.lock().clone()
}

pub fn use_colour() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn note(message: impl AsRef<str>) {
    if voice() != Voice::Quiet {
        alert(message);
    }
}

/// `message` is made only if it is to be shown.
pub fn detail(message: impl FnOnce() -> String) {
    if voice() == Voice::Verbose {
        alert(message());
    }
}

/// Shown however quiet the user wants the run.
pub fn alert(message: impl AsRef<str>) {
    let print = || drop(writeln!(std::io::stderr(), "{}", message.as_ref()));
    match &*BARS {
        Some(bars) => bars.suspend(print),
        None => print(),
    }
}

pub fn warn(message: impl AsRef<str>) {
    alert(format!("warning: {}", message.as_ref()));
}

/// Takes the bars off the screen for good.
pub fn finish() {
    if let Some(bars) = &*BARS {
        bars.clear().ok();
        bars.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Steps,
    Bytes,
}

/// One piece of work, shown until it is dropped.
pub struct Task {
    name: String,
    bar: Option<ProgressBar>,
    stage: Mutex<Stage>,
}

struct Stage {
    name: String,
    started: Instant,
    printed: Instant,
    counting: bool,
}

impl Stage {
    fn new(name: &str) -> Self {
        Self { name: name.to_owned(), started: Instant::now(), printed: Instant::now(), counting: false }
    }
}

impl Task {
    pub fn start(name: &str, stage: &str) -> Self {
        let bar = BARS.as_ref().map(|bars| bars.add(ProgressBar::new_spinner().with_prefix(name.to_owned())));
        bar.iter().for_each(|bar| bar.enable_steady_tick(Duration::from_millis(250)));
        let task = Self { name: name.to_owned(), bar, stage: Mutex::new(Stage::new(stage)) };
        task.show(stage);
        task
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn stage(&self, name: &str) {
        self.end_stage(name);
        self.show(name);
    }

    fn end_stage(&self, next: &str) {
        let end = elapsed();
        let Stage { name: stage, started, .. } = std::mem::replace(&mut *self.stage.lock(), Stage::new(next));
        let span =
            Span { name: self.name.clone(), stage, start: started.duration_since(*BEGINNING).as_secs_f64(), end };
        SPANS.lock().push(span);
    }

    fn show(&self, name: &str) {
        match &self.bar {
            Some(bar) => {
                bar.set_style(style("{prefix:>14!.bold} {spinner} {wide_msg} {elapsed:>4}"));
                bar.set_message(name.to_owned());
            }
            None => note(format!("{}: {name}", self.name)),
        }
    }

    /// Does `work` on each item, some at once, and counts them off.
    pub fn map<'a, T: Sync, R: Send>(
        &self,
        items: &'a [T],
        most_at_once: usize,
        work: impl Fn(&'a T) -> R + Sync,
    ) -> Vec<R> {
        let done = AtomicU64::new(0);
        crate::parallel::map(items, most_at_once, |item| {
            let result = work(item);
            self.advance(done.fetch_add(1, Ordering::Relaxed) + 1, items.len() as u64, Unit::Steps);
            result
        })
    }

    pub fn advance(&self, done: u64, total: u64, unit: Unit) {
        let mut stage = self.stage.lock();
        let describe = |stage: &Stage| {
            let count = match unit {
                Unit::Steps => format!("{done}/{total}"),
                Unit::Bytes if total < done => bytes(done),
                Unit::Bytes => format!("{}/{}", bytes(done), bytes(total)),
            };
            // The mean of the whole stage: compile times vary too much for a recent rate to predict anything.
            let left = stage.started.elapsed().mul_f64(total.saturating_sub(done) as f64 / done.max(1) as f64);
            let can_tell = done < total && stage.started.elapsed() > Duration::from_secs(2);
            if can_tell { format!("{count}, {} left", duration(left.as_secs_f64().ceil())) } else { count }
        };
        if let Some(bar) = &self.bar {
            if !std::mem::replace(&mut stage.counting, true) {
                bar.set_style(style("{prefix:>14!.bold} [{bar:20}] {wide_msg} {elapsed:>4}"));
            }
            bar.set_length(total.max(done));
            bar.set_position(done);
            bar.set_message(describe(&stage));
        } else if stage.printed.elapsed() >= PLAIN_INTERVAL {
            stage.printed = Instant::now();
            note(format!("{}: {} {}", self.name, stage.name, describe(&stage)));
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.end_stage("");
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

/// In powers of ten, as budgets and limits on the command line are usually written.
pub fn bytes(count: u64) -> String {
    DecimalBytes(count).to_string()
}

pub fn duration(seconds: f64) -> String {
    match seconds.round() as u64 {
        _ if seconds < 10.0 && seconds.fract() != 0.0 => format!("{seconds:.1}s"),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

/// Rows with aligned columns.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  ")).collect::<String>()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// The first few of `names`, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const SHOWN: usize = 5;
    let shown = names.iter().take(SHOWN).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}
