//! Hands work to another gfxforge process, on a cluster's node or on this machine: an order goes to its stdin, and one line
//! of its stdout is the answer. A job that gives none was cancelled or lost its node, and is started again.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Failure;
use crate::process::{self, Command};
use crate::progress;
use crate::store::cache::with_parent;

/// The hidden subcommand that takes an order.
pub const SUBCOMMAND: &str = "job";
/// Launchers may put a label in front of each line, and lines of their own around.
const ANSWER_MARK: &str = "gfxforge-answer ";
const MOST_TRIES: u32 = 3;
/// A cancellation reaches a job's processes one by one. After this long we know whether it is what ended a child.
const CANCELLATION_SPREAD: Duration = Duration::from_millis(250);

pub struct Launcher {
    /// Ends in this program and its general options.
    pub command: Command,
    /// How many jobs may run at once.
    pub slots: usize,
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: String,
    order: T,
}

impl Launcher {
    /// `words` come before the program, and `options` after it.
    pub fn new(words: Vec<String>, options: Vec<OsString>, cache: &Path, slots: usize) -> Result<Self> {
        let command = Command::new(words).args([std::env::current_exe()?]).args(options);
        // As a variable, the cache's place is one that the launcher can replace with a disk of the node.
        Ok(Self { command: command.env(std::env::vars_os()).env([("GFXFORGE_CACHE", cache)]), slots })
    }

    /// Runs a job for `what`, with its messages in `log`, until it answers.
    pub fn run<R: DeserializeOwned>(&self, kind: &str, order: &impl Serialize, what: &str, log: &Path) -> Result<R> {
        let file = with_parent(log, || fs_err::File::create(log))?.into_file();
        for tries in 1.. {
            let ending = match self.try_once(kind, order, Some(&file))? {
                Ok(answer) => {
                    return answer.map_err(|failure| {
                        failure.hint(format!("the job's messages are in {}", log.display())).into()
                    });
                }
                Err(ending) => ending,
            };
            if tries == MOST_TRIES {
                let messages = String::from_utf8_lossy(&fs_err::read(log)?).into_owned();
                bail!(
                    Failure::surroundings(format!(
                        "the job for {what} gave no answer in {MOST_TRIES} tries: {ending}\n  {}",
                        messages.lines().last().unwrap_or_default()
                    ))
                    .hint(format!("its messages are in {}", log.display()))
                    .hint(
                        "each node must see this program and the workspace at the same paths, and get the job's stdin"
                    )
                );
            }
            progress::warn(format!("the job for {what} gave no answer ({ending}); starting it again"));
        }
        unreachable!("the tries are counted")
    }

    /// The job's answer, or else how it ended. With no `log`, its messages go where ours do.
    pub fn try_once<R: DeserializeOwned>(
        &self,
        kind: &str,
        order: &impl Serialize,
        log: Option<&std::fs::File>,
    ) -> Result<Result<Result<R, Failure>, String>> {
        let envelope = Envelope { version: env!("CARGO_PKG_VERSION").into(), order };
        let output = self
            .command
            .clone()
            .args([SUBCOMMAND, kind])
            .input(serde_json::to_vec(&envelope)?)
            .output_with_errors_in(log)?;
        let text = String::from_utf8_lossy(&output.stdout);
        let answer = text.lines().find_map(|line| serde_json::from_str(line.split_once(ANSWER_MARK)?.1).ok());
        Ok(answer.ok_or_else(|| format!("`{}` {}", self.command.words[0].display(), process::describe(output.status))))
    }
}

/// The job's side: does `work` on the order, and gives the line to print.
pub fn serve<T: DeserializeOwned, R: Serialize>(work: impl FnOnce(T) -> Result<R>) -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let envelope: Envelope<serde_json::Value> =
        serde_json::from_slice(&bytes).context("the job got no order on its stdin")?;
    if envelope.version != env!("CARGO_PKG_VERSION") {
        bail!("the order is from gfxforge {}, and this is {}", envelope.version, env!("CARGO_PKG_VERSION"));
    }
    let answer = work(serde_json::from_value(envelope.order)?).map_err(|error| Failure::of(&error));
    std::thread::sleep(CANCELLATION_SPREAD);
    Ok(format!("{ANSWER_MARK}{}\n", serde_json::to_string(&answer)?))
}
