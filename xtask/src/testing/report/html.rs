//! One page with no scripts and nothing to fetch, with the failures grouped by cause.

use std::collections::BTreeMap;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Cause, Report, full_name, printable};
use crate::testing::result::{Change, TestResult, word};

pub fn render(report: &Report) -> String {
    let (grid, causes) = (report.grid(), report.causes());
    let mut groups: BTreeMap<String, Vec<&TestResult>> = BTreeMap::new();
    report.tests.iter().for_each(|test| groups.entry(test.group()).or_default().push(test));
    let title = format!("Tests on {}", report.toolchain);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                p .headline .fail[report.complaint().is_some()] { (report.headline()) }
                div .scroll { table {
                    thead { tr { @for cell in &grid.header { th scope="col" { (cell) } } } }
                    tbody { @for row in &grid.rows { tr { @for cell in row { td { (cell) } } } } }
                } }
                @for (reason, count) in report.reasons_not_run() { p .quiet { (count) " not run: " (reason) } }
                @if !causes.is_empty() { h2 { "Failures by cause" } }
                @for cause in &causes { (cause_section(cause)) }
                @for (title, tests) in report.remarks() {
                    h2 { (title) }
                    ul { @for test in tests { li { (full_name(test)) } } }
                }
                h2 { "All tests" }
                @for (group, tests) in &groups {
                    details { summary { (group) ": " (tests.len()) } (test_table(tests)) }
                }
            }
        }
    };
    page.into_string()
}

fn cause_section(cause: &Cause) -> Markup {
    html! {
        section .cause .known[cause.change == Change::KnownFailure] {
            h3 { span .count { (cause.count()) } " " (printable(&cause.title)) }
            @if let Some(diagnosis) = &cause.tests[0].diagnosis { pre { (printable(&diagnosis.to_string())) } }
            @for test in &cause.tests {
                details {
                    summary { (printable(&full_name(test))) " " span .quiet { (test.reason.as_deref().unwrap_or_default()) } }
                    pre { @if test.output.is_empty() { "(no output)" } @else { (printable(&test.output)) } }
                }
            }
        }
    }
}

fn test_table(tests: &[&TestResult]) -> Markup {
    html! {
        div .scroll { table {
            thead { tr { @for column in ["test", "outcome", "reached", "change", "seconds"] { th scope="col" { (column) } } } }
            tbody { @for test in tests { tr {
                td { (printable(&test.name)) }
                td class=(word(test.outcome)) { (word(test.outcome)) @if test.flaky { ", flaky" } }
                td { (word(test.reached)) }
                td { @if test.change != Change::None { (word(test.change)) } }
                td { (format!("{:.2}", test.seconds)) }
            } } }
        } }
    }
}
