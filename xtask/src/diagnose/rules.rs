//! Says what one cleaned line means, with no knowledge of its neighbours.
//!
//! A rule is tried only on a line that holds a trigger, so every rule needs one in `FATAL_TRIGGERS` or
//! `OTHER_TRIGGERS`. Searching whole blocks for those few strings is what makes a long log fast.

use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::{Regex, RegexSet};

use super::{Kind, Location};

#[rustfmt::skip]
const FATAL_TRIGGERS: &[&str] = &[
    "space left", "quota exceeded", "ut of memory", "annot allocate memory", "memory exhausted", "bad_alloc",
    "memory allocation of", "OOMKilled", "Killed", "Assertion", "UNREACHABLE", "LLVM ERROR", "error in backend",
    "internal compiler error", "Stack dump:", "Segmentation fault", "Aborted", "Illegal instruction", "Bus error",
    "Floating point exception", "Bad machine code", "terminate called", "terminating due", "Sanitizer: ",
    "Memory access fault",
];
// "Error" without its first letter matches either spelling. A colour code may come between the word and its colon.
#[rustfmt::skip]
const OTHER_TRIGGERS: &[&str] = &[
    "rror:", "rror\x1b", "error C", "error LNK", "error[", "error while", "ERROR:", "CMake Error", "FAIL",
    "fatal: ", "multiple definition", "ld: ", "ld.bfd: ", "Traceback (", ": not found", "TIMEOUT: ",
    "UNRESOLVED: ", "XPASS: ", "to verify", "not verify", "build stopped", "exit code", "Permission denied",
    "relocation truncated", "undefined ref", "undefined sym", ": *** ", "***F", "***E", "***T", "***N",
    "command not found",
];

pub static ANY_TRIGGER: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(&[FATAL_TRIGGERS, OTHER_TRIGGERS].concat()));
pub static FATAL_TRIGGER: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(FATAL_TRIGGERS));

fn searcher(triggers: &[&str]) -> AhoCorasick {
    // Only leftmost matching uses the vectorised search.
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(triggers).expect("the triggers are few")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Looks like an error but is a warning, quoted source or a command.
    Noise,
    Cause(Kind),
    /// A process died. This is a failure of its own only if no cause came just before.
    Death,
    StackDump,
    /// Ninja's line before the output of a failed command.
    FailedTarget,
    /// A driver or a build tool passes on the failure of its child.
    Summary,
    /// The IR verifier gave up; its complaint is in the lines before.
    VerifierVerdict,
    /// The IR verifier's complaint is on the next line.
    VerifierHeading,
}

pub struct Match<'line> {
    pub role: Role,
    pub message: &'line str,
    pub location: Option<Location>,
    /// The part that identifies the failure, where that is a name which normalising would damage.
    pub name: Option<&'line str>,
}

/// The first rule that matches wins. The groups `what`, `at` and `name` fill a `Match`, and `what` defaults to the
/// line. `{AT}` stands for a source position, `{TOOL}` for a program's name and `{LINKER}` for a linker's.
#[rustfmt::skip]
const RULES: &[(Role, &str)] = {
    use {Kind::*, Role::*};
    &[
        (Noise, r"^(?:gfxforge:|-- |\+ |\$ |//|; |# [a-zR]|[0-9]* *\||\[ *[0-9]+(?:/[0-9]+|%)[^\]]*\] |[A-Z-]*(?:RUN|CHECK)[A-Z-]*:)"),
        (Noise, r"^(?:(?:{AT}|{TOOL}): )*(?:[Ww]arning|WARNING|note|remark)[: ]"),
        (Noise, r"^(?:PASS|XFAIL|UNSUPPORTED|SUMMARY): |^(?:check|label|next|same|not|dag):[0-9]|\(ignored\)$"),
        // A command line.
        (Noise, r"^(?:[^ :]+ +--?[A-Za-z]|: && |cd [^ ]+ && )"),
        // Version scripts ask git in a source tree that has no history, and carry on.
        (Noise, r"^fatal: (?:[Nn]ot a git repository|No names found|No tags can describe)"),

        (FailedTarget, r"^FAILED: (?:\[code=[0-9]+\] )?(?<name>[^ ]+)"),
        (Cause(Other), r"^g?make(?:\[[0-9]+\])?: \*\*\* (?<what>No rule to make target '(?:[^']*/)?(?<name>[^']*)'.*|No targets .*)"),
        (Summary, r"^g?make(?:\[[0-9]+\])?: \*\*\* \[|^ninja: build stopped: sub|^(?:ERROR: Job failed|(?:Error: )?Process completed with exit code)"),
        (Summary, r"^{TOOL}: error: (?:ld returned|[^ ]*(?:linker|link) command failed with)|too many errors emitted|^# error: command failed"),

        (Cause(DiskFull), r#"(?:^|: |\] |\()(?:[Nn]o space left on device|Disk quota exceeded)(?:$|[^"])"#),
        (Cause(OutOfMemory), r#"(?:^|: |\] )(?:[Oo]ut of memory|[Cc]annot allocate memory|(?:virtual )?memory exhausted|std::bad_alloc)(?:$|[^"])"#),
        (Cause(OutOfMemory), r"^memory allocation of [0-9]+ bytes failed|^terminate called .*'std::bad_alloc'|: OOMKilled|cgroup out of memory"),
        (Cause(OutOfMemory), r"^Killed$|: Killed(?:$| signal| \(program)|signal 9 \[Killed\]|: (?:line )?[0-9]+: +[0-9]+ Killed"),

        (Cause(Assertion), r"^(?:[^ ]+: )?(?<at>{AT}): (?:.*: )?(?<what>Assertion [`'].*' failed)"),
        (Cause(Assertion), r"^(?<what>Assertion failed: .*?)(?:, function [^,]*)?(?:, file .*)?$"),
        (Cause(Assertion), r"^(?<what>UNREACHABLE executed)(?: at (?<at>{AT}))?!"),

        (Cause(VerifierError), r"^\*\*\* (?<what>Bad machine code: .*) \*\*\*"),
        (Cause(VerifierError), r"^Fails to verify module: (?<what>.+)"),
        (VerifierVerdict, r"(?:error|ERROR).*: (?<what>input module (?:is broken|cannot be verified).*|Broken (?:module|function) found.*)"),
        (VerifierHeading, r"^{TOOL}: (?<what>assembly parsed, but does not verify as correct!)"),

        (Death, r"(?:LLVM ERROR|error in backend): (?<what>Found [0-9]+ machine code errors)"),
        (Cause(Crash), r"^(?:(?:{TOOL}: )?LLVM ERROR|(?:fatal )?error: error in backend): (?<what>.+)"),
        (Cause(Crash), r"^(?:(?<at>{AT})|{TOOL}): (?<what>internal compiler error: .+)"),
        (Cause(Crash), r"^terminate called |^libc\+\+abi: terminating due|^Memory access fault by GPU"),
        (Cause(Crash), r"^==[0-9]+== ?ERROR: (?<what>[A-Za-z]+Sanitizer: .+?)(?: on (?:unknown )?address.*)?$"),
        (StackDump, r"^Stack dump:$"),
        (Death, r"^{TOOL}: (?:fatal )?error: (?:unable to execute command: )?(?<what>{SIGNAL}|.* command failed (?:due to signal|with exit code (?:70|13[2-9]))|ld terminated with signal.*)"),
        (Death, r"^(?:.*: (?:line )?[0-9]+: +[0-9]+ )?(?<what>{SIGNAL})(?: +\(core dumped\).*|  .*|$)"),

        (Cause(UndefinedReference), r"^(?:{LINKER}: )?(?:(?<at>[^ :]+(?::[0-9]+)?)(?::[^ ]*|[^ ]*:function .*)?: )?(?:error: )?undefined reference to (?:symbol )?[`'‘](?<name>.+)['’]"),
        (Cause(UndefinedReference), r"error: (?:.*: )?undefined (?:(?:hidden |protected )?symbol|reference(?: due to [^ ]+)?): (?<name>.+?)(?:, version .*)?$"),
        (Cause(UndefinedReference), r#"error LNK20(?:01|19): unresolved external symbol "?(?<name>[^"]+?)(?:".*| referenced in .*)?$"#),
        (Summary, r"^{LINKER}: .*(?:[Ii]n function .*:$|more undefined references|error adding symbols: DSO|final link failed)|error LNK1120"),
        (Noise, r"^{LINKER}: (?:.*: )?(?:warning: |NOTE: |skipping incompatible|DWARF error)"),
        (Cause(LinkError), r"^(?:{LINKER}: )?[^ ]+: (?<what>multiple definition of [`'‘].+?['’]|relocation truncated to fit: [^ ]+)"),
        (Cause(LinkError), r"^{LINKER}: (?:(?:fatal )?error: )?(?<what>.+)"),
        (Cause(LinkError), r"error while loading shared libraries: (?<what>(?<name>[^:]+): .*)"),

        (Cause(CmakeError), r"^CMake Error(?: \(dev\))?(?: (?:at|in) (?<at>.+?)(?: \([A-Za-z_0-9]+\))?)?:(?<what> .*|)$"),
        (Cause(PythonError), r"^Traceback \(most recent call last\):$"),

        (Cause(TestFailure), r"^(?<what>(?:FAIL|XPASS|TIMEOUT|UNRESOLVED): (?<name>.+?))(?: \([0-9]+ of [0-9]+\))?$"),
        (Cause(TestFailure), r"^[0-9]+/[0-9]+ Test +#[0-9]+: (?<what>(?<name>.+?) \.*\*\*\*(?:Failed|Exception|Timeout|Not Run \(Bad|Not Run  ).*?) *[0-9.]+ sec$"),
        (Cause(TestFailure), r"^(?<what>\[  FAILED  \] (?<name>[^ ,]+)).* \([0-9]+ ms\)$"),

        (Cause(CompileError), r"^(?<at>{AT}) ?: (?:fatal )?error: (?<what>'?(?<name>[^ ':]+)(?:' file not found|: No such file or directory).*)"),
        (Cause(CompileError), r"^(?<at>{AT}) ?: (?:fatal )?[Ee]rror(?: C[0-9]+)?: (?<what>.+)"),
        (Cause(CompileError), r"^error: (?<at>{AT}): (?<what>.+)"),
        (Cause(Other), r"^(?:[^ ]*/)?(?:ba|da)?sh: (?:line )?(?:[0-9]+: )?(?<what>(?:[^ ]*/)?(?<name>[^ ]+): (?:(?:command )?not found|Permission denied))$"),
        (Cause(Other), r"^(?:{TOOL}: )*(?:(?:fatal )?error(?:\[E[0-9]+\])?|(?:Syntax|Indentation)?Error|ERROR|fatal): .|^ninja: build stopped: "),
    ]
};

const FRAGMENTS: &[(&str, &str)] = &[
    // A path may hold spaces only if it is absolute. Otherwise prose and commands would pass for one.
    ("{AT}", r#"(?:(?:[A-Za-z]:[\\/]|/)[^:"]*|[^ :"]+)(?::[0-9]+(?::[0-9]+)?|\([0-9]+(?:,[0-9]+)?\))"#),
    ("{TOOL}", r#"(?:[A-Za-z]:)?[^ :"(]+"#),
    ("{LINKER}", r"(?:[^ ]*[/\\-])?(?:ld(?:\.bfd|\.gold|\.lld)?|lld(?:-link)?|mold)(?:-[0-9]+|\.exe)?"),
    ("{SIGNAL}", r"(?:Segmentation fault|Aborted|Illegal instruction|Bus error|Floating point exception)"),
];

/// The leading rules that only find noise. They are tried apart, because a log may hold little but warnings.
const NOISE_RULES: usize = 5;

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn expand(pattern: &str) -> String {
    FRAGMENTS.iter().fold(pattern.to_owned(), |pattern, (name, fragment)| pattern.replace(name, fragment))
}

/// What the line reports, if anything. Never `Role::Noise`.
pub fn classify(line: &str) -> Option<Match<'_>> {
    static NOISE: LazyLock<RegexSet> = LazyLock::new(|| set_of(&RULES[..NOISE_RULES]));
    static ALL: LazyLock<RegexSet> = LazyLock::new(|| set_of(RULES));
    // Most logs need two or three of these, and compiling them all would take longer than reading the log.
    static EACH: [OnceLock<Regex>; RULES.len()] = [const { OnceLock::new() }; RULES.len()];

    let line = line.trim_ascii_start();
    if NOISE.is_match(line) {
        return None;
    }
    let index = ALL.matches(line).iter().next()?;
    let (role, pattern) = RULES[index];
    if role == Role::Noise {
        return None;
    }
    let captures = EACH[index].get_or_init(|| regex(&expand(pattern))).captures(line)?;
    let group = |name| captures.name(name).map(|group| group.as_str());
    let message = group("what").unwrap_or(line).trim();
    let role = if role == Role::Cause(Kind::CompileError) { Role::Cause(kind_of_diagnostic(message)) } else { role };
    Some(Match { role, message, location: group("at").map(parse_location), name: group("name") })
}

fn set_of(rules: &[(Role, &str)]) -> RegexSet {
    RegexSet::new(rules.iter().map(|(_, pattern)| expand(pattern))).expect("the patterns are valid")
}

fn kind_of_diagnostic(message: &str) -> Kind {
    static API_MISMATCH: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            "no matching (?:member function|function|constructor)|no (?:member|type|template) named .* in ",
            "|has no member named|is not a member of|in namespace .* does not name a|too (?:few|many) arguments to ",
            "|marked .override., but does not override|marked 'override' hides|only virtual member functions can be ",
            "|does not match any declaration|no declaration matches|cannot initialize a parameter of type",
            "|no viable conversion|cannot convert |no overloaded function|function does not take",
        ))
    });
    static FILE_CHECK: LazyLock<Regex> =
        LazyLock::new(|| regex("^[A-Z][A-Za-z0-9_-]*: (?:(?:expected|excluded) string|is not on the line)"));
    if FILE_CHECK.is_match(message) {
        Kind::TestFailure
    } else if API_MISMATCH.is_match(message) {
        Kind::ApiMismatch
    } else {
        Kind::CompileError
    }
}

/// Reads `file`, `file:line`, `file:line:column` or MSVC's `file(line,column)`.
pub fn parse_location(text: &str) -> Location {
    static POSITION: LazyLock<Regex> = LazyLock::new(|| regex(r"[:(]([0-9]+)(?:[:,]([0-9]+))?\)?$"));
    let position = POSITION.captures(text);
    let number = |group| position.as_ref()?.get(group)?.as_str().parse().ok();
    let file = &text[..position.as_ref().and_then(|position| position.get(0)).map_or(text.len(), |all| all.start())];
    Location { file: super::report::one_short_line(file), line: number(1), column: number(2) }
}
