//! Names a failure so that it is recognised in another build tree, at another commit or on another machine.
//!
//! Bisections and baselines store signatures, so a change to what is hashed makes their failures look new.

use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

use super::Kind;
use super::rules::regex;

pub fn signature(kind: Kind, identity: &str) -> String {
    // Which step meets a full disk or the memory limit is chance.
    let identity = if kind.is_exhaustion() { "" } else { identity };
    format!("{}:{}", kind.name(), hex::encode(&Sha256::digest(identity)[..6]))
}

/// Drops paths, free-standing numbers, addresses and punctuation that depends on the locale.
/// Digits inside a name stay, because `i32` is not `i64`.
pub fn normalise(message: &str) -> String {
    static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
        regex(concat!(
            r"[/\\].*[A-Za-z0-9]|[A-Za-z0-9][/\\]$",
            r"|\.(?:[ch](?:c|h|pp|xx)?|cu|cl|hip|inc|def|td|ll|bc|spv|mlir|s|o|obj|py|cmake|txt|tmp)(?:[:.][0-9:]*)?$",
            // `t12`, `%12` and `!12` number the nodes of a selection DAG, IR values and metadata.
            r"|^[-+t%!#$]?[0-9][0-9.:]*$|0x[0-9A-Fa-f]+|^[0-9a-f]{8,}:?$",
        ))
    });
    // A quoted path is the only kind whose spaces can be told from those between words.
    static QUOTED_PATH: LazyLock<Regex> = LazyLock::new(|| regex(r#"['"`‘](?:/|[A-Z]:\\)[^'"’]+['"’]"#));
    // The suggestion depends on what else happens to be declared.
    let message = message.split("; did you mean").next().unwrap_or(message);
    let message = QUOTED_PATH.replace_all(message, " ");
    let words = message.split(|letter: char| letter.is_whitespace() || "'\"`‘’()[],;".contains(letter));
    let stable = words.filter(|word| !matches!(*word, "" | "." | ":") && !VOLATILE.is_match(word));
    stable.collect::<Vec<_>>().join(" ")
}

/// The qualified name in a C++ declaration, without return type, template arguments or parameters.
pub fn function_name(declaration: &str) -> String {
    let declaration = declaration.replace("(anonymous namespace)::", "").replace("{anonymous}::", "");
    let mut name = String::new();
    let mut depth = 0_usize;
    for letter in declaration.chars() {
        match letter {
            '<' | '[' => depth += 1,
            '>' | ']' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            '(' => break,
            _ => name.push(letter),
        }
    }
    // A C function has no parameter list, so its position or offset follows at once.
    let is_name = |word: &&str| !word.contains(['/', '.', '+']) && !word.starts_with(|it: char| it.is_ascii_digit());
    name.split([' ', '*', '&']).take_while(is_name).filter(|word| !word.is_empty()).last().unwrap_or("").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn function_names_lose_their_decoration() {
        for (declaration, name) in [
            ("llvm::Value *llvm::User::getOperand(unsigned int) const", "llvm::User::getOperand"),
            ("(anonymous namespace)::Pass::run(llvm::Function&) (.cold) Pass.cpp:0:0", "Pass::run"),
            ("void llvm::function_ref<void ()>::callback_fn<X>(long)", "llvm::function_ref::callback_fn"),
            ("raise ./signal/raise.c:27:6", "raise"),
            ("abort + 211", "abort"),
            ("(/lib/libc.so.6+0x3c050)", ""),
        ] {
            assert_eq!(function_name(declaration), name);
        }
    }
}
