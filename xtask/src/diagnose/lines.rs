//! Streams a log in blocks of whole lines, and removes what terminals and CI systems add to a line.
//!
//! A line ends at a line feed or a carriage return, since progress meters use only the latter.

use std::io::{self, Read};
use std::sync::LazyLock;

use memchr::{memchr, memchr2, memrchr2};
use regex::bytes::Regex;

pub const BLOCK_BYTES: u64 = 256 * 1024;
/// How far back `preceding` can see.
const HISTORY_BYTES: usize = 16 * 1024;
/// A long line keeps this much of each end: a diagnostic starts its line, or ends one that a progress meter began.
const LINE_END_BYTES: usize = 16 * 1024;
const ESCAPE: u8 = 0x1b;

/// Calls `visit(text, start)`, where `text[start..]` is the next whole lines and `text[..start]` was already visited.
pub fn for_each_block(mut log: impl Read, mut visit: impl FnMut(&[u8], usize)) -> io::Result<()> {
    let mut buffer = Vec::new();
    let mut start = 0;
    while log.by_ref().take(BLOCK_BYTES).read_to_end(&mut buffer)? > 0 {
        let end = line_start(&buffer, buffer.len());
        visit(&buffer[..end], start);
        if buffer.len() - end > 2 * LINE_END_BYTES {
            buffer.drain(end + LINE_END_BYTES..buffer.len() - LINE_END_BYTES);
        }
        start = end.min(HISTORY_BYTES);
        buffer.drain(..end - start);
    }
    visit(&buffer, start);
    Ok(())
}

pub fn line_start(text: &[u8], position: usize) -> usize {
    memrchr2(b'\n', b'\r', &text[..position]).map_or(0, |end| end + 1)
}

pub fn line_end(text: &[u8], position: usize) -> usize {
    memchr2(b'\n', b'\r', &text[position..]).map_or(text.len(), |length| position + length)
}

/// The last lines of `text` that are not blank, cleaned, nearest first.
pub fn preceding(text: &[u8]) -> impl Iterator<Item = String> {
    let history = &text[text.len().saturating_sub(HISTORY_BYTES)..];
    history.rsplit(|byte| matches!(byte, b'\n' | b'\r')).map(clean).filter(|line| !line.is_empty())
}

/// The line as its program printed it, without colour.
pub fn clean(line: &[u8]) -> String {
    static PREFIXES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x-u) ^ (?: \xEF\xBB\xBF
            # GitHub Actions (after job and step in `gh run view --log`), GitLab (before a stream number), Jenkins
            | (?:[^\t]+\t[^\t]+\t(?:\xEF\xBB\xBF)?)? \[? \d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d [\d.,:+Z-]* \]?
              (?:\ [\da-f]{2}[OE](?:[\ +]|$) | \ | $)
            | \[?\d\d:\d\d:\d\d[\d.]*\]?(?:\ |$)
            | \#\#\[error\]
            | \#\d+\ \d+\.\d+(?:\ |$)                                # BuildKit
            | \d+\.\d+\t                                             # elapsed seconds
            | \[[a-z][\w-]*(?:\ (?:configure|install))?\](?:\ |$)    # a superbuild's component
            | \d+:(?:\ |$)                                           # ctest --verbose
            | \#\ \|(?:\ |$)                                         # lit
            | \ *\d+>                                                # MSBuild
            )+";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let mut plain = Vec::with_capacity(line.len().min(2 * LINE_END_BYTES));
    if line.len() > 2 * LINE_END_BYTES {
        append_without_escapes(&line[..LINE_END_BYTES], &mut plain);
        append_without_escapes(&line[line.len() - LINE_END_BYTES..], &mut plain);
    } else {
        append_without_escapes(line, &mut plain);
    }
    let start = PREFIXES.find(&plain).map_or(0, |prefixes| prefixes.end());
    String::from_utf8_lossy(plain[start..].trim_ascii_end()).into_owned()
}

fn append_without_escapes(mut text: &[u8], plain: &mut Vec<u8>) {
    while let Some(escape) = memchr(ESCAPE, text) {
        plain.extend_from_slice(&text[..escape]);
        text = match &text[escape + 1..] {
            [b'[', rest @ ..] => rest.iter().position(|byte| *byte >= b'@').map_or(&[], |last| &rest[last + 1..]),
            // GCC wraps option names in hyperlinks, which end at a bell or at the next escape.
            [b']', rest @ ..] => match memchr2(0x07, ESCAPE, rest) {
                Some(end) if rest[end] == ESCAPE => &rest[end..],
                Some(end) => &rest[end + 1..],
                None => &[],
            },
            [b'(', _, rest @ ..] | [_, rest @ ..] => rest,
            [] => &[],
        };
    }
    plain.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_removed_even_when_cut_short() {
        for line in ["\x1b[01;31m\x1b[Kab\x1b(B\x1b[m", "a\x1b]8;;url\x07b\x1b]8;;\x1b\\", "ab\x1b[0;", "ab\x1b"] {
            assert_eq!(clean(line.as_bytes()), "ab", "{line:?}");
        }
    }

    #[test]
    fn an_endless_line_does_not_grow_the_buffer() {
        let log = io::repeat(b'x').take(20 * BLOCK_BYTES).chain(&b"end\n"[..]);
        let mut longest = 0;
        for_each_block(log, |text, _| longest = longest.max(text.len())).unwrap();
        assert_eq!(longest, 2 * LINE_END_BYTES + "end\n".len());
    }
}
