//! Reads what a dying compiler prints: the stack dump, the reproducer it wrote and the IR verifier's complaint.

use std::sync::LazyLock;

use regex::Regex;

use super::rules::regex;
use super::{Reproducer, lines, signature};

const MAX_REPRODUCER_FILES: usize = 16;

#[derive(Default)]
pub struct CrashReport {
    pub has_stack_dump: bool,
    /// The innermost function that is not part of handling the crash.
    pub function: Option<String>,
    /// The innermost pass that was running.
    pub pass: Option<String>,
    /// The innermost entry of the stack dump, such as the pass and the function it was given.
    pub activity: Option<String>,
    arguments: Option<String>,
    files: Vec<String>,
}

impl CrashReport {
    /// Returns whether the line belongs to the report.
    pub fn read(&mut self, line: &str) -> bool {
        // With and without llvm-symbolizer, and GCC's own form.
        static FRAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:#[0-9]+ |[0-9]+ +[^ ]+ +)?0x[0-9a-f]+ (?:in )?"));
        static ENTRY: LazyLock<Regex> = LazyLock::new(|| regex(r"^[0-9]+\.(?:\t| {2,})"));
        static FILE: LazyLock<Regex> = LazyLock::new(|| {
            regex(r"note: diagnostic msg: ((?:[/.]|[A-Z]:\\).+|[^ ]+\.[a-z]+)$|source stored into (.+) file")
        });

        let line = line.trim_ascii_start();
        if let Some(frame) = FRAME.find(line) {
            if self.function.is_none() {
                self.function = culprit(&line[frame.end()..]);
            }
        } else if let Some(entry) = ENTRY.find(line).filter(|_| self.has_stack_dump) {
            self.read_entry(&line[entry.end()..]);
        } else if let Some(captures) = FILE.captures(line) {
            let file = captures.get(1).or(captures.get(2)).filter(|_| self.files.len() < MAX_REPRODUCER_FILES);
            self.files.extend(file.map(|file| file.as_str().replace(char::is_control, "")));
        } else {
            return false;
        }
        true
    }

    fn read_entry(&mut self, entry: &str) {
        if let Some(arguments) = entry.strip_prefix("Program arguments: ") {
            self.arguments = Some(arguments.to_owned());
            return;
        }
        if let Some(pass) = entry.strip_prefix("Running pass ") {
            self.pass = pass.split(['\'', '"']).nth(1).map(str::to_owned);
        }
        self.activity = Some(entry.to_owned());
    }

    pub fn into_reproducer(self) -> Option<Reproducer> {
        let command = self.files.iter().find(|file| file.ends_with(".sh")).and_then(|script| run_script(script));
        let command = command.or(self.arguments);
        (command.is_some() || !self.files.is_empty()).then_some(Reproducer { files: self.files, command })
    }
}

/// Clang's script names the preprocessed source without its folder.
fn run_script(script: &str) -> Option<String> {
    let (folder, name) = script.rsplit_once('/').unwrap_or((".", script));
    let folder = if folder.is_empty() { "/" } else { folder };
    Some(format!("cd {} && sh {}", shlex::try_quote(folder).ok()?, shlex::try_quote(name).ok()?))
}

fn culprit(frame: &str) -> Option<String> {
    static CRASH_HANDLING: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"^(?:_|llvm::sys::|llvm::CrashRecovery|llvm::report_|llvm::llvm_unreachable|LLVMErrorHandler|/)",
            r"|SignalHandler|^(?:g?raise|abort|pthread_kill|killpg|crash_signal|internal_error|fancy_abort|main)$",
        ))
    });
    let name = signature::function_name(frame);
    (!name.is_empty() && !CRASH_HANDLING.is_match(&name)).then_some(name)
}

/// Tells apart assertions with the same condition. `line` is glibc's whole message.
pub fn assertion_site(line: &str) -> String {
    static FUNCTION: LazyLock<Regex> = LazyLock::new(|| regex(r":[0-9]+: (?:decltype ?\(auto\) )?(.*): Assertion "));
    // Every bad `llvm::cast` fails the same assertion, and only the type says which one it was.
    static CAST_TYPE: LazyLock<Regex> = LazyLock::new(|| regex(r"\[(?:with )?(?:To|X) = ([^,;\]]+)"));
    let group = |pattern: &Regex| pattern.captures(line).and_then(|found| found.get(1)).map_or("", |it| it.as_str());
    format!("{} {}", signature::function_name(group(&FUNCTION)), group(&CAST_TYPE))
}

/// The verifier prints a sentence with no prefix, then the offending values, and only then says that it failed.
/// This gives the sentence and the first value.
pub fn verifier_complaint(text_before: &[u8]) -> Option<(String, Option<String>)> {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"^(?:[ \t!@%;}<]|[^ ]+:(?:  |$)",
            r"|(?:ptr|label|void|half|float|double|define|declare|in function|i[0-9]+)[ *])",
        ))
    });
    let mut value = None;
    for line in lines::preceding(text_before).take(100) {
        if !VALUE.is_match(&line) {
            return is_sentence(&line).then_some((line, value));
        }
        value = Some(line);
    }
    None
}

/// Whether an unmarked line can be a message, and not a command or a line of progress.
pub fn is_sentence(line: &str) -> bool {
    line.starts_with(|first: char| first.is_ascii_alphabetic())
        && line.contains(' ')
        && !line.contains(" -")
        && !["FAILED: ", "gfxforge:", "cd "].iter().any(|prefix| line.starts_with(prefix))
}
