//! A summary for a pull request, short enough for a comment.

use super::{Report, full_name, printable};
use crate::testing::result::TestResult;

const MOST_CAUSES: usize = 15;
const MOST_NAMES: usize = 10;
const LONGEST_DETAILS: usize = 1500;

pub fn render(report: &Report) -> String {
    let grid = report.grid();
    let row =
        |cells: &[String]| format!("| {} |\n", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "));
    let mut text = format!("### Tests on {}\n\n**{}**\n\n", escaped(&report.toolchain), escaped(&report.headline()));
    if !grid.rows.is_empty() {
        text += &format!("{}|{}\n", row(&grid.header), " --- |".repeat(grid.header.len()));
        text.extend(grid.rows.iter().map(|cells| row(cells)));
    }
    let causes = report.causes();
    for cause in causes.iter().take(MOST_CAUSES) {
        text += &format!("\n#### {}: {}\n\n{}", cause.count(), escaped(&cause.title), list(&cause.tests));
        if let Some(diagnosis) = &cause.tests[0].diagnosis {
            // An indented block has no closing mark that the text could imitate.
            text += "\nThe first of them:\n\n";
            text.extend(
                printable(&format!("{:.LONGEST_DETAILS$}", diagnosis.to_string()))
                    .lines()
                    .map(|line| format!("    {line}\n")),
            );
        }
    }
    if causes.len() > MOST_CAUSES {
        text += &format!("\nThere are {} more causes.\n", causes.len() - MOST_CAUSES);
    }
    text.extend(report.remarks().iter().map(|(title, tests)| format!("\n#### {title}\n\n{}", list(tests))));
    text
}

fn list(tests: &[&TestResult]) -> String {
    let rest = (tests.len() > MOST_NAMES).then(|| format!("- and {} more\n", tests.len() - MOST_NAMES));
    tests.iter().take(MOST_NAMES).map(|test| format!("- {}\n", escaped(&full_name(test)))).chain(rest).collect()
}

/// One line of plain text. A zero-width space keeps a forge from reading `@name` or `#1` as a reference.
fn escaped(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' => " ".to_owned(),
        '@' | '#' => format!("\\{c}&#8203;"),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '~' | '&' | '$' | '!' => format!("\\{c}"),
        _ => c.to_string(),
    };
    printable(text).chars().take(300).map(escape).collect()
}
