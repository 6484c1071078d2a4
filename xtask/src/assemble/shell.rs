//! A root's environment as shell commands.

use std::path::Path;

use crate::process::quote;
use crate::resolve::usage::{self, PREFIX, Usage};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Dialect {
    /// sh, bash and zsh
    Posix,
    Fish,
}

pub fn exports(usage: &Usage, prefix: &Path, dialect: Dialect) -> String {
    assignments(usage, dialect, |value| quote(&usage::locate(value, prefix)))
}

/// A script for bash and zsh that finds the root from its own place, so that it works wherever the root is moved.
pub fn activation_script(usage: &Usage) -> String {
    const FIND_ROOT: &str = r#"# Source this file from bash or zsh to use this toolchain.
if [ -z "${BASH_VERSION-}${ZSH_VERSION-}" ]; then echo 'activate needs bash or zsh' >&2; return 1; fi
gfxforge_root=$(CDPATH= cd -- "$(dirname -- "${BASH_SOURCE:-$0}")" >/dev/null && pwd)
"#;
    let word = |value: &str| {
        let literals =
            value.split(PREFIX).map(|literal| if literal.is_empty() { String::new() } else { quote(literal) });
        literals.collect::<Vec<_>>().join("\"$gfxforge_root\"")
    };
    format!("{FIND_ROOT}{}unset gfxforge_root\n", assignments(usage, Dialect::Posix, word))
}

/// `word` turns a value into one word of the shell's.
fn assignments(usage: &Usage, dialect: Dialect, word: impl Fn(&str) -> String) -> String {
    let set = usage.env.iter().map(|(name, value)| match dialect {
        Dialect::Posix => format!("export {name}={}\n", word(value)),
        Dialect::Fish => format!("set -gx {name} {}\n", word(value)),
    });
    let prepended = usage.prepend.iter().map(|(name, folders)| match dialect {
        Dialect::Posix => format!("export {name}={}\"${{{name}:+:${name}}}\"\n", word(&folders.join(":"))),
        Dialect::Fish => format!("set -gx --path {name} {} ${name}\n", word(&folders.join(":"))),
    });
    set.chain(prepended).collect()
}
