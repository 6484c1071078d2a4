//! The report on stdout.

use super::{Report, full_name, printable};
use crate::progress;
use crate::testing::result::{Change, TestResult};

const MOST_CAUSES: usize = 20;
const MOST_REASONS: usize = 5;
const OUTPUT_LINES: usize = 6;

pub fn render(report: &Report) -> String {
    let (causes, mut text) = (report.causes(), String::new());
    for cause in causes.iter().take(MOST_CAUSES) {
        text += &format!("{}: {}\n  {}\n", cause.count(), cause.title, names(&cause.tests));
        let first = cause.tests[0];
        if cause.change == Change::NewFailure {
            // A diagnosis does not tell whether building, loading or running failed.
            let reason = first.reason.iter().filter(|reason| **reason != cause.title);
            text.extend(reason.map(|reason| format!("    {reason:.300}\n")));
            let details = first.diagnosis.as_ref().map_or(first.output.clone(), ToString::to_string);
            let lines: Vec<&str> = details.lines().filter(|line| !line.starts_with("gfxforge: ")).collect();
            let shown =
                if first.diagnosis.is_some() { &lines[..] } else { &lines[lines.len().saturating_sub(OUTPUT_LINES)..] };
            text.extend(shown.iter().map(|line| format!("    {line:.300}\n")));
        }
        text.push('\n');
    }
    if causes.len() > MOST_CAUSES {
        text += &format!("{} more causes are in the reports of --html and --json.\n\n", causes.len() - MOST_CAUSES);
    }
    for (title, tests) in report.remarks() {
        text += &format!("{} {}\n  {}\n\n", tests.len(), title.to_lowercase(), names(&tests));
    }
    if !report.tests.is_empty() {
        let grid = report.grid();
        text += &format!("{}\n", progress::table(&[vec![grid.header], grid.rows].concat()));
    }
    let mut reasons: Vec<_> = report.reasons_not_run().into_iter().collect();
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    text.extend(reasons.iter().take(MOST_REASONS).map(|(reason, count)| format!("{count} not run: {reason}\n")));
    printable(&format!("{text}{}\n", report.headline()))
}

/// The first few tests, with their suite and target given once for each run of them.
fn names(tests: &[&TestResult]) -> String {
    let groups = tests.chunk_by(|one, next| one.group() == next.group());
    let names = groups
        .flat_map(|group| [full_name(group[0])].into_iter().chain(group[1..].iter().map(|test| test.name.clone())));
    progress::some_of(&Vec::from_iter(names))
}
