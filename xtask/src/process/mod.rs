//! The one place that starts processes: from argument lists, with a known environment, each in a group of its own so
//! that an interrupt reaches all its descendants.

mod stop;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustix::process::Signal;

use self::stop::{GRACE, Running, leaving_interrupts_to};
pub use self::stop::{handle_interrupts, interrupted};
use self::watchdog::Watch;
use crate::error::Failure;

/// Longer lines reach the reader in pieces, which bounds its memory.
const LONGEST_LINE: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Command {
    pub words: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    folder: Option<PathBuf>,
    input: Option<Vec<u8>>,
    may_prompt: bool,
    inherited: Option<RawFd>,
    /// Whether the watchdog, and not the kernel, stops it if we are killed.
    is_watched: bool,
}

impl Command {
    /// A command with an empty environment.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self {
            words: Vec::new(),
            env: BTreeMap::new(),
            folder: None,
            input: None,
            may_prompt: false,
            inherited: None,
            is_watched: false,
        }
        .args(words)
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
        self
    }

    pub fn env(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.env
            .extend(variables.into_iter().map(|(name, value)| (name.as_ref().to_owned(), value.as_ref().to_owned())));
        self
    }

    /// Another command in the same folder and environment.
    pub fn with_words(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        Self { words: Vec::new(), ..self.clone() }.args(words)
    }

    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(bytes.into()), ..self }
    }

    /// Leaves the command in our own group, the only one that may ask for a password on the terminal.
    pub fn may_prompt(self) -> Self {
        Self { may_prompt: true, ..self }
    }

    /// Leaves `file` open in the command. It must stay open here until the command has started.
    pub fn inheriting(self, file: &impl AsRawFd) -> Self {
        Self { inherited: Some(file.as_raw_fd()), ..self }
    }

    /// Runs it, handing each line of its output and errors to `on_line`.
    pub fn stream(&self, on_line: impl FnMut(&[u8]) -> Result<()>) -> Result<ExitStatus> {
        let (reader, writer) = std::io::pipe()?;
        let running = self.start(self.detached().stderr_to_stdout().stdout_file(std::os::fd::OwnedFd::from(writer)))?;
        for_each_line(reader, on_line)?;
        Ok(running.handle.wait()?.status)
    }

    /// Runs it, and lets `read` consume its output as it comes.
    pub fn pipe<T>(&self, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
        let (reader, writer) = std::io::pipe()?;
        let running = self.start(self.detached().stderr_capture().stdout_file(std::os::fd::OwnedFd::from(writer)))?;
        let value = read(&mut BufReader::new(reader))?;
        self.require_success(running.handle.wait()?).map(|()| value)
    }

    /// Runs it for at most `limit`, which counts from when `on_line` first returns true. Whatever it started is stopped
    /// when it ends. Gives `None` if the time ran out.
    pub fn stream_within(
        &self,
        limit: Duration,
        mut on_line: impl FnMut(&[u8]) -> bool + Send,
        starts_at_once: bool,
    ) -> Result<Option<ExitStatus>> {
        let (reader, writer) = std::io::pipe()?;
        let start =
            |command: &Self| command.start(command.detached().stderr_to_stdout().stdout_file(writer.try_clone()?));
        // A script with no `#!` line starts only after a fork.
        let running = self.unforked().and_then(|command| start(&command).ok()).map_or_else(|| start(self), Ok)?;
        let _watch = Watch::new(running.group);
        drop(writer);
        let (started, ended) = (OnceLock::new(), OnceLock::new());
        if starts_at_once {
            started.get_or_init(Instant::now);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for_each_line(UntilEnded(reader, &ended), |line| {
                    if on_line(line) {
                        started.get_or_init(Instant::now);
                    }
                    Ok(())
                })
            });
            let status = loop {
                match running.handle.wait_timeout(POLL) {
                    Ok(None) if started.get().is_none_or(|start| start.elapsed() < limit) => {}
                    other => break other.map(|output| output.map(|output| output.status)),
                }
            };
            running.stop();
            ended.get_or_init(Instant::now);
            Ok(status?)
        })
    }

    /// The same command in a form that the standard library starts without a fork, for which it needs a program's path.
    fn unforked(&self) -> Option<Self> {
        let mut command = Self { is_watched: self.inherited.is_none() && watchdog::is_running(), ..self.clone() };
        if !self.words[0].as_encoded_bytes().contains(&b'/') {
            let folders = std::env::split_paths(self.env.get(OsStr::new("PATH"))?);
            command.words[0] = find_in(folders.take_while(|folder| folder.is_absolute()), &self.words[0])?.into();
        }
        Some(command)
    }

    pub fn output(&self) -> Result<Output> {
        let running = self.start(self.detached().stdout_capture().stderr_capture())?;
        Ok(running.handle.wait()?.clone())
    }

    /// With no `log`, its errors go where ours do.
    pub fn output_with_errors_in(&self, log: Option<&std::fs::File>) -> Result<Output> {
        let expression = self.detached().stdout_capture();
        let expression = if let Some(log) = log { expression.stderr_file(log.try_clone()?) } else { expression };
        Ok(self.start(expression)?.handle.wait()?.clone())
    }

    /// The output of a command that must succeed.
    pub fn read(&self) -> Result<Vec<u8>> {
        let output = self.output()?;
        self.require_success(&output).map(|()| output.stdout)
    }

    pub fn read_text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read()?).trim().to_owned())
    }

    /// Runs it on the user's terminal, where Ctrl-C is the command's to handle. Gives its exit code as a shell would.
    /// With `spare_stdout` its output goes to stderr.
    pub fn interact(&self, spare_stdout: bool) -> Result<u8> {
        let expression = if spare_stdout { self.expression().stdout_to_stderr() } else { self.expression() };
        let output = leaving_interrupts_to(|| expression.run()).map_err(|error| self.cannot_start(&error));
        Ok(exit_code(output?.status))
    }

    fn require_success(&self, output: &Output) -> Result<()> {
        let errors = String::from_utf8_lossy(&output.stderr);
        match (output.status.success(), errors.trim()) {
            (true, _) => Ok(()),
            (false, "") => Err(anyhow!("`{self}` {}", describe(output.status))),
            (false, errors) => Err(anyhow!("{errors}")),
        }
    }

    fn expression(&self) -> duct::Expression {
        // duct would look for `./program` in our own folder, not in the command's.
        let is_path = self.words[0].as_encoded_bytes().contains(&b'/');
        let program = self
            .folder
            .as_ref()
            .filter(|_| is_path)
            .map_or(self.words[0].clone(), |folder| folder.join(&self.words[0]).into());
        let expression = duct::cmd(program, &self.words[1..]).full_env(&self.env).unchecked();
        let expression = self.folder.iter().fold(expression, |expression, folder| expression.dir(folder));
        if self.is_watched {
            return expression;
        }
        let inherited = self.inherited;
        expression.before_spawn(move |command| {
            let prepare = move || {
                if let Some(descriptor) = inherited {
                    // SAFETY: `inheriting` asks that it is open.
                    rustix::io::fcntl_setfd(
                        unsafe { BorrowedFd::borrow_raw(descriptor) },
                        rustix::io::FdFlags::empty(),
                    )?;
                }
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?)
            };
            // SAFETY: the hook only makes system calls, and neither allocates nor locks.
            unsafe { command.pre_exec(prepare) };
            Ok(())
        })
    }

    fn detached(&self) -> duct::Expression {
        let may_prompt = self.may_prompt;
        let expression = self.expression().before_spawn(move |command| {
            if !may_prompt {
                command.process_group(0);
            }
            Ok(())
        });
        self.input.clone().map_or_else(|| expression.stdin_null(), |bytes| expression.stdin_bytes(bytes))
    }

    /// Takes the expression by value: it holds the write end of the pipe, which must close for the reader to finish.
    fn start(&self, expression: duct::Expression) -> Result<Running> {
        Running::start(|| Ok(expression.start().map_err(|error| self.cannot_start(&error))?))
    }

    fn cannot_start(&self, error: &std::io::Error) -> Failure {
        let lacking = self.folder.as_ref().filter(|folder| !folder.is_dir());
        let reason =
            lacking.map_or(error.to_string(), |folder| format!("there is no folder {} to run it in", folder.display()));
        Failure::surroundings(format!("cannot start `{}`: {reason}", self.words[0].display()))
    }
}

impl std::fmt::Display for Command {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.words.iter().map(|word| quote(&word.to_string_lossy())).collect::<Vec<_>>().join(" "))
    }
}

/// `word` as a POSIX shell must be given it.
pub fn quote(word: &str) -> String {
    shlex::Quoter::new().allow_nul(true).quote(word).expect("NUL is the only thing refused").into_owned()
}

fn for_each_line(reader: impl Read, mut on_line: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut reader, mut line) = (BufReader::new(reader), Vec::new());
    while reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        on_line(&line)?;
        line.clear();
    }
    Ok(())
}

/// A pipe that counts as closed soon after its process has ended, even if a daemon that it left still holds it.
struct UntilEnded<'a>(std::io::PipeReader, &'a OnceLock<Instant>);

impl Read for UntilEnded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        use rustix::event::{PollFd, PollFlags, poll};
        while self.1.get().is_none_or(|ended| ended.elapsed() < GRACE) {
            if poll(&mut [PollFd::new(&self.0, PollFlags::IN)], POLL.try_into().ok().as_ref())? > 0 {
                return self.0.read(buffer);
            }
        }
        Ok(0)
    }
}

pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}

pub fn describe(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by signal {signal}"),
        None => format!("exited with status {}", exit_code(status)),
    }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    find_in(std::env::split_paths(&std::env::var_os("PATH")?), name.as_ref())
}

fn find_in(folders: impl Iterator<Item = PathBuf>, name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
    folders.map(|folder| folder.join(name)).find(|path| is_program(path))
}
