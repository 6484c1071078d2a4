//! Decides where each failure begins, counts repeats and keeps the first few.
//!
//! At most one failure is open at a time. While none is, the collector jumps from trigger to trigger.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::failure::Failure;
use super::report::one_short_line;
use super::rules::{self, Match, Role, regex};
use super::{Diagnosis, Finding, Kind, crash, lines};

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
                self.keep_as_fallback(line, None);
            }
            (Role::Summary, _) => self.keep_as_fallback(line, Some(text_before)),
            (Role::VerifierVerdict, _) => {
                let (complaint, value) = crash::verifier_complaint(text_before).unzip();
                let message = complaint.as_deref().unwrap_or(found.message);
                self.begin(Kind::VerifierError, Match { message, ..found }, line).finding.note = value.flatten();
            }
            (Role::VerifierHeading, _) => self.begin(Kind::VerifierError, found, line).awaits_message = true,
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
    fn keep_as_fallback(&mut self, line: &str, output: Option<&[u8]>) {
        static KILLED: LazyLock<Regex> = LazyLock::new(|| regex(r"(?:code[= ]|Error )137(?:[^0-9]|$)|\] Killed$"));
        let kind = if KILLED.is_match(line) { Kind::OutOfMemory } else { Kind::StepFailed };
        if self.fallback.as_ref().is_none_or(|kept| kept.kind == Kind::StepFailed && kind != kept.kind) {
            let found = Match { role: Role::Summary, message: line.trim(), location: None, name: None };
            self.fallback = Some(Failure::new(kind, found, line).into_finding());
        }
        if let (Some(output), Some(Finding { note: note @ None, .. })) = (output, &mut self.fallback) {
            let last_words = lines::preceding(output).next().filter(|last| crash::is_sentence(last));
            *note = last_words.filter(|last| rules::classify(last).is_none()).as_deref().map(one_short_line);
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
            // Programs that go on to succeed print bare `error:` lines too, which must not crowd out a known cause.
            let vague = findings.iter().rposition(|kept| kept.kind == Kind::Other);
            if let Some(vague) = vague.filter(|_| finding.kind != Kind::Other) {
                self.diagnosis.omitted += findings.remove(vague).count;
                findings.push(finding);
            } else {
                self.diagnosis.omitted += 1;
            }
        }
    }
}
