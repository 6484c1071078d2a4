//! Gathers the lines that follow the first line of a failure, and turns them into a finding.

use std::sync::LazyLock;

use regex::Regex;

use super::crash::{self, CrashReport};
use super::report::{general_hint, one_short_line};
use super::rules::{self, Match, Role, regex};
use super::signature::{normalise, signature};
use super::{Finding, Kind, symbols};

/// A finding whose lines are still arriving.
#[derive(Default)]
pub struct Failure {
    pub finding: Finding,
    /// What identifies the failure in place of its message.
    name: Option<String>,
    /// What identifies the failure together with its message.
    site: String,
    pub crash: CrashReport,
    /// The message is only a signal's name, which would make all such crashes alike.
    pub needs_stack: bool,
    pub awaits_message: bool,
    indent: usize,
    lines_read: usize,
    pub lines_left: usize,
}

impl Failure {
    pub fn new(kind: Kind, found: Match, line: &str) -> Failure {
        let mut finding =
            Finding { kind, message: found.message.to_owned(), location: found.location, ..Finding::default() };
        let mut name = found.name.map(str::to_owned);
        if kind == Kind::UndefinedReference {
            let symbol = symbols::demangle(found.name.unwrap_or_default());
            name = Some(symbols::comparable(&symbol));
            finding.message = format!("`{symbol}`");
            finding.symbol = Some(symbol);
        } else if let Some((test, verdict)) = found.message.split_once("***").filter(|_| kind == Kind::TestFailure) {
            finding.message = format!("{}: {verdict}", test.trim_end_matches(['.', ' ']));
        } else if kind == Kind::CompileError {
            // A header that was included by its absolute path moves with the build tree.
            name = name.map(|header| header.rsplit(['/', '\\']).next().unwrap_or_default().to_owned());
        }
        let lines_left = match kind {
            // LLVM prints up to 256 frames before clang names the reproducer.
            _ if kind.is_fatal() => 400,
            Kind::PythonError => 4000,
            Kind::ApiMismatch | Kind::CmakeError => 16,
            _ => 1,
        };
        Failure {
            finding,
            name,
            site: if kind == Kind::Assertion { crash::assertion_site(line) } else { String::new() },
            needs_stack: found.message.starts_with("internal compiler error: Segmentation fault"),
            indent: indent(line),
            lines_left,
            ..Failure::default()
        }
    }

    /// Returns whether the line belongs to this failure, and so cannot begin another.
    pub fn read(&mut self, line: &str) -> bool {
        self.lines_read += 1;
        self.lines_left = self.lines_left.saturating_sub(1);
        match self.finding.kind {
            Kind::CmakeError => self.read_cmake_message(line),
            Kind::PythonError => self.read_traceback(line),
            Kind::ApiMismatch => self.read_rejected_overload(line),
            Kind::UndefinedReference => self.read_referrer(line),
            kind if kind.is_fatal() => self.read_crash(line),
            _ => false,
        }
    }

    /// Keeps the first paragraph, and the next if the first introduces it. The rest is general advice.
    fn read_cmake_message(&mut self, line: &str) -> bool {
        let message = &mut self.finding.message;
        let continues = if line.is_empty() { message.ends_with(':') } else { indent(line) > self.indent };
        if !continues {
            self.lines_left = 0;
        } else if let Some(kind) = exhaustion_in(line) {
            (self.finding.kind, *message) = (kind, line.to_owned());
        } else if !line.is_empty() {
            message.push(' ');
            message.push_str(line.trim());
        }
        continues
    }

    fn read_traceback(&mut self, line: &str) -> bool {
        static FRAME: LazyLock<Regex> = LazyLock::new(|| regex(r#"^ *File "(.+)", line ([0-9]+)"#));
        static EXCEPTION: LazyLock<Regex> = LazyLock::new(|| regex(r"^ *[A-Za-z_][A-Za-z0-9_.]*(?:: |$)"));
        if let Some(frame) = FRAME.captures(line) {
            self.finding.location = Some(rules::parse_location(&format!("{}:{}", &frame[1], &frame[2])));
        } else if indent(line) <= self.indent {
            // Anything else is the output of another job.
            if !EXCEPTION.is_match(line) || line.starts_with("gfxforge:") {
                return false;
            }
            let memory = line.trim().starts_with("MemoryError").then_some(Kind::OutOfMemory);
            self.finding.kind = memory.or(exhaustion_in(line)).unwrap_or(Kind::PythonError);
            self.finding.message = line.to_owned();
            self.lines_left = 0;
        }
        true
    }

    fn read_rejected_overload(&mut self, line: &str) -> bool {
        static REASON: LazyLock<Regex> = LazyLock::new(|| {
            regex("note: +(?:candidate [a-z ]+ not viable: )?((?:no known conversion|requires |candidate expects).*)")
        });
        let Some(reason) = REASON.captures(line) else { return false };
        self.finding.note = Some(reason[1].to_owned());
        self.lines_left = 0;
        true
    }

    fn read_referrer(&mut self, line: &str) -> bool {
        let Some(referrer) = line.trim_start().strip_prefix(">>> referenced by ") else { return false };
        self.finding.location = referrer.split(" (").next().map(rules::parse_location);
        true
    }

    fn read_crash(&mut self, line: &str) -> bool {
        if std::mem::take(&mut self.awaits_message) && crash::is_sentence(line) {
            self.finding.message = line.to_owned();
            return true;
        }
        if let Some(what) = line.trim_start().strip_prefix("what():").filter(|_| self.lines_read == 1) {
            self.finding.message = format!("{}: {}", self.finding.message, what.trim());
            self.finding.kind = exhaustion_in(&self.finding.message).unwrap_or(self.finding.kind);
            return true;
        }
        self.crash.read(line)
    }

    pub fn into_finding(self) -> Finding {
        let Failure { mut finding, mut name, site, crash, needs_stack, .. } = self;
        if needs_stack {
            let function = crash.function.as_ref().map(|function| format!("in `{function}`"));
            if let Some(place) = function.or_else(|| Some(format!("in the pass `{}`", crash.pass.as_ref()?))) {
                finding.message = format!("{} {place}", finding.message);
                name = Some(place);
            }
        }
        let identity = name.unwrap_or_else(|| normalise(&finding.message));
        finding.signature = signature(finding.kind, &format!("{identity}\n{site}"));
        finding.count = 1;
        finding.message = one_short_line(&finding.message);
        finding.note = finding.note.as_deref().or(crash.activity.as_deref()).map(one_short_line);
        finding.hint = general_hint(&finding).map(str::to_owned);
        finding.reproducer = crash.into_reproducer();
        finding
    }
}

fn exhaustion_in(line: &str) -> Option<Kind> {
    match rules::classify(line)?.role {
        Role::Cause(kind) if kind.is_exhaustion() => Some(kind),
        _ => None,
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_ascii_start().len()
}
