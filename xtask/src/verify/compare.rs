//! Where two outputs differ, and the likely cause. Files are read piece by piece, so memory does not grow with them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use regex::bytes::Regex;
use serde::Serialize;

use crate::elf;
use crate::store::Store;
use crate::store::tree::{Entry, Node, Tree};

/// How much around the first differing byte is looked at.
const WINDOW: u64 = 100;
const UNKNOWN: &str = "unknown";
/// These follow from a difference anywhere else.
const DERIVED_SECTIONS: [&str; 1] = [".note.gnu.build-id"];
const MOST_EXAMINED: usize = 32;

#[derive(Serialize)]
pub struct Difference {
    pub path: String,
    /// ELF sections or archive members.
    pub parts: Vec<String>,
    pub cause: &'static str,
    /// Both versions in the store, for a tool such as diffoscope.
    pub files: Vec<PathBuf>,
}

/// The first pattern that covers a differing byte, in either file, names the cause.
static CAUSES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let month = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec";
    let date = format!(
        r"((Mon|Tue|Wed|Thu|Fri|Sat|Sun),? +)?(\d+ +)?({month}) +\d+( +\d{{4}})?|\d\d:\d\d(:\d\d)?|20\d\d[-/.]?[01]\d[-/.]?[0-3]\d|\b[12]\d{{9}}(\d{{9}})?\b"
    );
    [
        (r"\b(4242|another-user)\b", "the user"),
        ("another-host", "the machine's name"),
        (r"(/[\w.+-]+)*/tmp[./]\w{6,}|\.tmp\w{6}", "the name of a temporary file"),
        (&date, "the date or time"),
        (r"(/[\w.+ -]+){2,}", "a path"),
        (r"\b[0-9a-fA-F-]{16,}\b", "a random number, or a hash of something that differs"),
    ]
    .map(|(pattern, cause)| (Regex::new(&format!("(?-u){pattern}")).expect("it is fixed"), cause))
    .into()
});

pub fn differences(store: &Store, first: &Tree, second: &Tree) -> Result<Vec<Difference>> {
    let mut found = Vec::new();
    for path in BTreeSet::from_iter(first.0.keys().chain(second.0.keys())) {
        let entries = [first, second].map(|tree| tree.0.get(path));
        let files =
            Vec::from_iter(entries.into_iter().flatten().filter_map(Entry::blob).map(|blob| store.blob_path(&blob)));
        let (parts, cause) = match entries.map(|entry| Some(&entry?.node)) {
            [one, other] if one == other => continue,
            [None, _] | [_, None] => (Vec::new(), "only one of the builds has it"),
            [Some(Node::File(one)), Some(Node::File(other))] if one.sha256 == other.sha256 => {
                (Vec::new(), "its permissions")
            }
            [Some(Node::File(_)), Some(Node::File(_))] => compare_files([&files[0], &files[1]])?,
            _ => (Vec::new(), "where the link leads"),
        };
        found.push(Difference { path: path.clone(), parts, cause, files });
    }
    Ok(found)
}

type Parts = Vec<(String, Range<u64>)>;

fn members(file: File) -> Option<Parts> {
    let data = &object::ReadCache::new(file);
    let archive = object::read::archive::ArchiveFile::parse(data).ok()?;
    let describe = |member: object::read::archive::ArchiveMember| {
        let (start, size) = member.file_range();
        (String::from_utf8_lossy(member.name()).into_owned(), start..start.saturating_add(size))
    };
    archive.members().map(|member| member.ok().map(describe)).collect()
}

/// By name, and by rank among those of the same name.
fn parts_of(path: &Path) -> Result<BTreeMap<(String, usize), Range<u64>>> {
    let (sections, mut counts) = (elf::sections(File::open(path)?), BTreeMap::<String, usize>::new());
    let (mut parts, size) =
        (sections.or(members(File::open(path)?)).unwrap_or_default(), fs_err::metadata(path)?.len());
    parts.retain(|(_, range)| range.end <= size);
    let rank = |(name, range): (String, Range<u64>)| {
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        ((name, *count), range)
    };
    Ok(parts.into_iter().map(rank).collect())
}

fn compare_files(paths: [&Path; 2]) -> Result<(Vec<String>, &'static str)> {
    let (files, [first, second]) =
        ([File::open(paths[0])?, File::open(paths[1])?], [parts_of(paths[0])?, parts_of(paths[1])?]);
    if first.is_empty() || second.is_empty() {
        let whole = [0..files[0].metadata()?.len(), 0..files[1].metadata()?.len()];
        return Ok((
            Vec::new(),
            first_difference(&files, &whole)?.map_or(Ok(UNKNOWN), |offset| cause_at(&files, &whole, offset))?,
        ));
    }
    let (mut names, mut cause) = (Vec::new(), UNKNOWN);
    for part in BTreeSet::from_iter(first.keys().chain(second.keys())) {
        let ranges = [&first, &second].map(|parts| parts.get(part).cloned().unwrap_or(0..0));
        let Some(offset) = first_difference(&files, &ranges)? else { continue };
        if cause == UNKNOWN && names.len() < MOST_EXAMINED && !DERIVED_SECTIONS.contains(&part.0.as_str()) {
            cause = cause_at(&files, &ranges, offset)?;
        }
        names.push(part.0.clone());
    }
    names.dedup();
    let order = |parts: &BTreeMap<(String, usize), Range<u64>>| {
        Vec::from_iter(BTreeMap::from_iter(parts.iter().map(|(name, range)| (range.start, name.clone()))).into_values())
    };
    let cause = match () {
        () if names.is_empty() && order(&first) != order(&second) => "the order of its parts",
        () if names.is_empty() => "its headers, such as the times or owners of an archive's members",
        () if names.iter().all(|name| DERIVED_SECTIONS.contains(&name.as_str())) => {
            "a build ID that is random, or covers what was stripped"
        }
        () => cause,
    };
    Ok((names, cause))
}

fn reader<'a>(mut file: &'a File, range: &Range<u64>) -> Result<impl BufRead + 'a> {
    file.seek(SeekFrom::Start(range.start))?;
    Ok(BufReader::with_capacity(1 << 16, file.take(range.end - range.start)))
}

/// Counted from the starts of the ranges.
fn first_difference(files: &[File; 2], ranges: &[Range<u64>; 2]) -> Result<Option<u64>> {
    let (mut first, mut second, mut offset) = (reader(&files[0], &ranges[0])?, reader(&files[1], &ranges[1])?, 0);
    loop {
        let (one, other) = (first.fill_buf()?, second.fill_buf()?);
        let length = one.len().min(other.len());
        if length == 0 {
            return Ok((one.len() != other.len()).then_some(offset));
        }
        if one[..length] != other[..length] {
            return Ok(Some(offset + one.iter().zip(other).take_while(|(left, right)| left == right).count() as u64));
        }
        first.consume(length);
        second.consume(length);
        offset += length as u64;
    }
}

fn cause_at(files: &[File; 2], ranges: &[Range<u64>; 2], offset: u64) -> Result<&'static str> {
    const LONG_ENOUGH_TO_TELL: u64 = 24;
    if ranges[0].end - ranges[0].start >= LONG_ENOUGH_TO_TELL
        && byte_counts(&files[0], &ranges[0])? == byte_counts(&files[1], &ranges[1])?
    {
        return Ok("the order of things, as from parallel jobs, a hash table or a folder's listing");
    }
    let (lead, mut windows) = (offset.min(WINDOW), Vec::new());
    for (file, range) in files.iter().zip(ranges) {
        let start = range.start + offset - lead;
        let mut window = vec![0; (lead + WINDOW).min(range.end.saturating_sub(start)) as usize];
        let count = file.read_at(&mut window, start)?;
        windows.push(window[..count].to_vec());
    }
    let covers = |pattern: &Regex| {
        windows.iter().any(|window| pattern.find_iter(window).any(|found| found.range().contains(&(lead as usize))))
    };
    Ok(CAUSES.iter().find(|(pattern, _)| covers(pattern)).map_or(UNKNOWN, |(_, cause)| cause))
}

fn byte_counts(file: &File, range: &Range<u64>) -> Result<[u64; 256]> {
    let mut counts = [0; 256];
    for byte in reader(file, range)?.bytes() {
        counts[usize::from(byte?)] += 1;
    }
    Ok(counts)
}
