//! Joins the lines of each failure into one finding, and counts repeats.
//!
//! At most one failure is open at a time. While none is, the collector jumps from trigger to trigger.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::crash::{self, CrashReport};
use super::report::one_short_line;
use super::rules::{self, Match, Role, regex};
use super::signature::{normalise, signature};
use super::{Diagnosis, Finding, Kind, lines, symbols};

const MAX_FINDINGS: usize = 8;
/// Extra room for crashes and exhaustion, which matter however many ordinary errors came first.
const MAX_LATE_FATAL_FINDINGS: usize = 3;
/// Parsing an error costs far more than skipping a line. After this many bytes of errors only fatal ones are looked
/// for, and after as many again none are, so that a log made of errors is read as fast as any other.
const PARSING_BUDGET: usize = 4 << 20;
/// What a line costs beyond its length, so that short lines use the budget too.
const LINE_COST: usize = 32;

#[derive(Default)]
pub struct Collector {
    diagnosis: Diagnosis,
    open: Option<Failure>,
    target: Option<String>,
    /// What to report if no cause turns up.
    fallback: Option<Finding>,
    parsed_bytes: usize,
}

impl Collector {
    pub fn read_block(&mut self, text: &[u8], mut start: usize) {
        while start < text.len() {
            let Some(triggers) = self.triggers() else { return };
            if self.open.is_none() {
                let Some(trigger) = triggers.find(&text[start..]) else { return };
                start += lines::line_start(&text[start..], trigger.start());
            }
            let end = lines::line_end(text, start);
            let is_second_half_of_crlf = start == end && text[..start].ends_with(b"\r");
            if !is_second_half_of_crlf {
                self.read_line(&lines::clean(&text[start..end]), &text[..start]);
            }
            start = end + 1;
        }
    }

    pub fn finish(mut self) -> Diagnosis {
        self.close();
        if self.diagnosis.findings.is_empty() {
            self.diagnosis.findings.extend(self.fallback);
        }
        self.diagnosis.flooded = self.parsed_bytes >= PARSING_BUDGET;
        self.diagnosis
    }

    fn triggers(&self) -> Option<&'static AhoCorasick> {
        match self.parsed_bytes / PARSING_BUDGET {
            0 => Some(&rules::ANY_TRIGGER),
            1 => Some(&rules::FATAL_TRIGGER),
            _ => None,
        }
    }

    fn read_line(&mut self, line: &str, text_before: &[u8]) {
        let was_open = self.open.is_some();
        if let Some(failure) = &mut self.open {
            self.parsed_bytes += line.len() + LINE_COST;
            let belongs = failure.read(line);
            if failure.lines_left == 0 {
                self.close();
            }
            if belongs || !self.triggers().is_some_and(|triggers| triggers.is_match(line)) {
                return;
            }
        }
        if let Some(found) = rules::classify(line) {
            if !was_open {
                self.parsed_bytes += line.len() + LINE_COST;
            }
            self.act_on(found, line, text_before);
        }
    }

    fn act_on(&mut self, found: Match, line: &str, text_before: &[u8]) {
        let dying = self.open.as_mut().filter(|failure| failure.finding.kind.is_fatal());
        match (found.role, dying) {
            (Role::Noise, _) | (Role::Death, Some(_)) => {}
            (Role::StackDump, Some(failure)) if !failure.crash.has_stack_dump => failure.crash.has_stack_dump = true,
            (Role::StackDump, _) => {
                let failure = self.begin(Kind::Crash, Match { message: "the compiler crashed", ..found }, line);
                failure.crash.has_stack_dump = true;
                failure.needs_stack = true;
            }
            (Role::Death, None) => self.begin(Kind::Crash, found, line).needs_stack = true,
            (Role::FailedTarget, _) => {
                self.close();
                self.target = found.name.map(one_short_line);
                self.keep_as_fallback(line);
            }
            (Role::Summary, _) => self.keep_as_fallback(line),
            (Role::VerifierVerdict, _) => {
                let complaint = crash::verifier_complaint(text_before);
                let message = complaint.as_deref().unwrap_or(found.message);
                self.begin(Kind::VerifierError, Match { message, ..found }, line);
            }
            (Role::VerifierHeading, _) => self.begin(Kind::VerifierError, found, line).awaits_message = true,
            // LLVM reports a failed allocation in two lines, and the C++ runtime an exception.
            (Role::Cause(kind), Some(failure)) if kind.is_exhaustion() && failure.lines_read == 1 => {
                if !failure.finding.kind.is_exhaustion() || failure.finding.message != found.message {
                    return failure.finding.kind = kind;
                }
                self.begin(kind, found, line);
            }
            (Role::Cause(Kind::Assertion), _) if found.message == "UNREACHABLE executed" => {
                // `llvm_unreachable` prints its reason on a line of its own.
                let reason = lines::preceding(text_before).next().filter(|reason| crash::is_sentence(reason));
                let message = reason.map(|reason| format!("{}: {reason}", found.message));
                self.begin(
                    Kind::Assertion,
                    Match { message: message.as_deref().unwrap_or(found.message), ..found },
                    line,
                );
            }
            (Role::Cause(kind), _) => {
                self.begin(kind, found, line);
            }
        }
    }

    fn begin(&mut self, kind: Kind, found: Match, line: &str) -> &mut Failure {
        self.close();
        let mut failure = Failure::new(kind, found, line);
        failure.finding.target = self.target.clone();
        self.open.insert(failure)
    }

    /// The first summary names the step that failed, but a later one may be the only trace of a kill.
    fn keep_as_fallback(&mut self, line: &str) {
        static KILLED: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:code[= ]|Error )137(?:[^0-9]|$)|\] Killed$"));
        let kind = if KILLED.is_match(line) { Kind::OutOfMemory } else { Kind::StepFailed };
        if self.fallback.as_ref().is_none_or(|kept| kept.kind == Kind::StepFailed && kind != kept.kind) {
            let found = Match { role: Role::Summary, message: line.trim(), location: None, name: None };
            self.fallback = Some(Failure::new(kind, found, line).into_finding());
        }
    }

    fn close(&mut self) {
        let Some(failure) = self.open.take() else { return };
        let finding = failure.into_finding();
        let findings = &mut self.diagnosis.findings;
        if let Some(first) = findings.iter_mut().find(|first| first.signature == finding.signature) {
            first.count += 1;
            first.reproducer = first.reproducer.take().or(finding.reproducer);
        } else if findings.len() < MAX_FINDINGS
            || finding.kind.is_exhaustion()
            || finding.kind.is_fatal() && findings.len() < MAX_FINDINGS + MAX_LATE_FATAL_FINDINGS
        {
            findings.push(finding);
        } else {
            self.diagnosis.omitted += 1;
        }
    }
}

/// A finding whose lines are still arriving.
#[derive(Default)]
struct Failure {
    finding: Finding,
    /// What identifies the failure in place of its message.
    name: Option<String>,
    /// What identifies the failure together with its message.
    site: String,
    crash: CrashReport,
    /// The message is only a signal's name, which would make all such crashes alike.
    needs_stack: bool,
    awaits_message: bool,
    indent: usize,
    lines_read: usize,
    lines_left: usize,
}

impl Failure {
    fn new(kind: Kind, found: Match, line: &str) -> Failure {
        let mut finding =
            Finding { kind, message: found.message.to_owned(), location: found.location, ..Finding::default() };
        let mut name = found.name.map(str::to_owned);
        if kind == Kind::UndefinedReference {
            let symbol = symbols::demangle(found.name.unwrap_or_default());
            name = Some(symbols::comparable(&symbol));
            finding.message = format!("`{symbol}`");
            finding.symbol = Some(symbol);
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
    fn read(&mut self, line: &str) -> bool {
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

    fn into_finding(self) -> Finding {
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
        finding.hint = super::report::general_hint(&finding).map(str::to_owned);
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
