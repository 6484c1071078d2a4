//! A log of commands and their output, which also drives the progress display.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::LazyLock;

use anyhow::Result;
use memchr::memmem::Finder;
use regex::bytes::Regex;

use crate::diagnose::diagnose;
use crate::process::Command;
use crate::progress::{self, Task, Unit};
use crate::store::cache::with_parent;

static NINJA_STATUS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)^\[(\d{1,9})/(\d{1,9})\] ").expect("it is fixed"));

pub struct Log {
    pub path: PathBuf,
    file: fs_err::File,
    /// Paths that only the build could see, and where the user finds the same files.
    translations: Vec<(Finder<'static>, String)>,
    /// Where the output of the latest command starts.
    latest: u64,
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        Ok(Self {
            file: with_parent(&path, || fs_err::File::create(&path))?,
            path,
            translations: Vec::new(),
            latest: 0,
        })
    }

    /// Earlier translations win over later ones that start at the same place.
    pub fn translate(&mut self, inside: &str, outside: &str) {
        self.translations.push((Finder::new(inside).into_owned(), outside.to_owned()));
    }

    pub fn translated(&self, text: &[u8]) -> Vec<u8> {
        let mut found = Vec::new();
        for (inside, outside) in &self.translations {
            let places = inside.find_iter(text).map(|start| start..start + inside.needle().len());
            // `src/hip` is not the start of `src/hipcc`.
            let is_whole =
                |end: usize| text.get(end).is_none_or(|next| !next.is_ascii_alphanumeric() && !b"-_.+".contains(next));
            found.extend(places.filter(|place| is_whole(place.end)).map(|place| (place, outside)));
        }
        found.sort_by_key(|(place, _)| place.start);
        let (mut result, mut copied) = (Vec::new(), 0);
        for (place, outside) in found {
            if place.start >= copied {
                result.extend([&text[copied..place.start], outside.as_bytes()].concat());
                copied = place.end;
            }
        }
        result.extend_from_slice(&text[copied..]);
        result
    }

    pub fn remark(&mut self, text: &str) -> Result<()> {
        Ok(writeln!(self.file, "gfxforge: {text}")?)
    }

    /// `shown` is the command as the log gives it, without what wraps it.
    pub fn run(&mut self, command: &Command, shown: &str, task: &Task) -> Result<ExitStatus> {
        self.remark(&format!("running {shown}"))?;
        progress::detail(|| format!("{}: running {shown}", task.name()));
        self.latest = self.file.metadata()?.len();
        let mut own_total = 0;
        command.stream(|line| {
            if let Some(counts) = NINJA_STATUS.captures(line) {
                let count = |group: usize| String::from_utf8_lossy(&counts[group]).parse().unwrap_or(0);
                // A nested build prints counts of its own, while Ninja's shrink only a little as steps prove needless.
                if count(2) * 2 > own_total {
                    own_total = count(2);
                    task.advance(count(1), own_total, Unit::Steps);
                }
            }
            let line = self.translated(line);
            progress::detail(|| format!("{}: {}", task.name(), String::from_utf8_lossy(&line).trim_end()));
            Ok(self.file.write_all(&line)?)
        })
    }

    /// The first real errors of the latest command or, failing that, its last lines.
    pub fn diagnosis(&self, build_tree: Option<&std::path::Path>) -> Result<String> {
        use std::io::{Read, Seek, SeekFrom};
        const TAIL_BYTES: u64 = 1500;
        let mut file = fs_err::File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.latest))?;
        let diagnosis = diagnose(&mut file, build_tree)?;
        let text = if diagnosis.findings.is_empty() {
            let mut tail = Vec::new();
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES).max(self.latest)))?;
            file.read_to_end(&mut tail)?;
            String::from_utf8_lossy(&tail).into_owned()
        } else {
            diagnosis.to_string()
        };
        Ok(text.lines().map(|line| format!("\n  {line}")).collect())
    }
}
