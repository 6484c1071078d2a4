//! What the documents say of the repository holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;

const TOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn files(folder: &str, ending: &str) -> Vec<(PathBuf, String)> {
    let entries = walkdir::WalkDir::new(Path::new(TOP).join(folder)).into_iter().flatten();
    let paths =
        entries.map(|entry| entry.into_path()).filter(|path| path.extension().is_some_and(|found| found == ending));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn the_architecture_page_lists_every_module_and_each_uses_only_those_below_it() {
    let (page, word) = (files("docs/architecture.md", "md").remove(0).1, Regex::new(r"\w+").unwrap());
    let rows = page.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').nth(1).unwrap());
    let ranks = BTreeMap::from_iter(
        rows.enumerate().flat_map(|(rank, row)| word.find_iter(row).map(move |name| (name.as_str(), rank))),
    );
    let (uses, mut modules) = (Regex::new(r"crate::(\w+|\{[^}]*\})").unwrap(), BTreeSet::new());
    for (path, text) in files("xtask/src", "rs") {
        let inner = path.strip_prefix(Path::new(TOP).join("xtask/src")).unwrap().display().to_string();
        let module = word.find(&inner).unwrap().as_str().to_owned();
        for used in uses.find_iter(&text).flat_map(|found| word.find_iter(found.as_str())) {
            assert!(
                ranks.get(used.as_str()).is_none_or(|rank| Some(rank) >= ranks.get(&*module)),
                "{inner} uses {}",
                used.as_str()
            );
        }
        modules.insert(module);
    }
    assert_eq!(Vec::from_iter(modules), Vec::from_iter(ranks.into_keys()));
}

#[test]
fn every_link_in_the_documents_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let anchor = |line: &str| {
        line.trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, text) in
        ["docs", "README.md", "CHANGELOG.md", "CONTRIBUTING.md"].iter().flat_map(|place| files(place, "md"))
    {
        for found in link.captures_iter(&text) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |heading: regex::Match| {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading.as_str())
            };
            assert!(target.exists() && found.get(2).is_none_or(has), "{}: {}", path.display(), &found[0]);
        }
    }
}
