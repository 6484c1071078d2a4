//! Words a diagnosis as a few plain lines.

use std::fmt;

use super::{Diagnosis, Finding, Kind, Location};

const MAX_LINE_LETTERS: usize = 300;

impl fmt::Display for Diagnosis {
    /// Ends without a line break.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.findings.is_empty() {
            return write!(out, "no error found in the log");
        }
        let mut lines = Vec::new();
        for (index, finding) in self.findings.iter().enumerate() {
            lines.push(finding.to_string());
            lines.extend(finding.note.iter().map(|note| format!("  note: {note}")));
            // Without files the command is the compiler's own, which runs to kilobytes.
            if let Some(reproducer) = finding.reproducer.as_ref().filter(|reproducer| !reproducer.files.is_empty()) {
                lines.push(format!("  reproducer: {}", one_short_line(&reproducer.files.join(" "))));
                let script = reproducer.command.iter().filter(|command| command.starts_with("cd "));
                lines.extend(script.map(|command| format!("  repeat with: {command}")));
            }
            // Neighbours with the same hint share it.
            if self.findings.get(index + 1).is_none_or(|next| next.hint != finding.hint) {
                let sharing = self.findings[..=index].iter().rev().take_while(|it| it.hint == finding.hint).count();
                let label = if sharing == 1 { "hint".to_owned() } else { format!("hint for these {sharing}") };
                lines.extend(finding.hint.iter().map(|hint| format!("  {label}: {hint}")));
            }
        }
        match (self.omitted, self.flooded) {
            (_, true) => lines.push("the log has too many errors to count them all".to_owned()),
            (0, _) => {}
            (1, _) => lines.push("and 1 more error".to_owned()),
            (omitted, _) => lines.push(format!("and {omitted} more errors")),
        }
        lines.extend(self.signature().map(|signature| format!("signature: {signature}")));
        write!(out, "{}", lines.join("\n"))
    }
}

impl fmt::Display for Finding {
    /// One line: the kind, the place and the message.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.kind {
            Kind::ApiMismatch => write!(out, "API mismatch: "),
            Kind::CmakeError => write!(out, "CMake error: "),
            Kind::PythonError => write!(out, "Python error: "),
            // The message is a whole line, with the tool's own label.
            Kind::Other if self.message.to_lowercase().contains("error") => Ok(()),
            Kind::Other => write!(out, "error: "),
            kind => write!(out, "{}: ", kind.name().replace('-', " ")),
        }?;
        if let Some(location) = &self.location {
            write!(out, "{location}: ")?;
        }
        write!(out, "{}", self.message)?;
        if self.count > 1 {
            write!(out, " ({} times)", self.count)?;
        }
        Ok(())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.file)?;
        self.line.iter().chain(&self.column).try_for_each(|number| write!(out, ":{number}"))
    }
}

/// The advice that needs no build tree.
pub fn general_hint(finding: &Finding) -> Option<&'static str> {
    Some(match finding.kind {
        Kind::ApiMismatch => {
            "the code expects another version of these headers; choose by a compile probe, not by version number"
        }
        Kind::OutOfMemory if finding.message.contains("Killed") || finding.message.contains("137") => {
            "a kill usually comes from the memory limit; run fewer jobs, above all fewer links, or raise the limit"
        }
        Kind::OutOfMemory => "run fewer jobs, above all fewer links, or raise the memory limit",
        Kind::DiskFull => "free space or inodes for the build tree and the temporary folder",
        Kind::PythonError if finding.message.starts_with("ModuleNotFoundError") => {
            "install the module for the Python that the build runs"
        }
        _ => return None,
    })
}

/// Makes text from a log fit to print: no control characters, single spaces, and no middle if it is long.
pub fn one_short_line(text: &str) -> String {
    let words =
        text.split(|letter: char| letter.is_whitespace() || letter.is_control()).filter(|word| !word.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    let length = line.chars().count();
    if length <= MAX_LINE_LETTERS {
        return line;
    }
    let head: String = line.chars().take(MAX_LINE_LETTERS * 2 / 3).collect();
    let tail: String = line.chars().skip(length - MAX_LINE_LETTERS / 3).collect();
    format!("{head} ... {tail}")
}
