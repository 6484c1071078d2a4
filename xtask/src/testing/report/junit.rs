//! JUnit XML. A CI system fails a job on any `<failure>`, so a known failure is written as skipped.

use std::collections::BTreeMap;
use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Report, printable};
use crate::testing::result::{Change, Outcome, TestResult, word};

pub fn render(report: &Report) -> io::Result<Vec<u8>> {
    let mut suites: BTreeMap<String, Vec<&TestResult>> = BTreeMap::new();
    report.tests.iter().for_each(|test| suites.entry(printable(&test.group())).or_default().push(test));
    let mut writer = Writer::new_with_indent(Vec::new(), b' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    writer
        .create_element("testsuites")
        .with_attribute(("name", &*printable(&report.toolchain)))
        .write_inner_content(|writer| suites.iter().try_for_each(|(name, tests)| write_suite(writer, name, tests)))?;
    Ok(writer.into_inner())
}

fn is_skipped(test: &TestResult) -> bool {
    test.outcome != Outcome::Pass && !test.fails_the_run()
}

fn write_suite(writer: &mut Writer<Vec<u8>>, name: &str, tests: &[&TestResult]) -> io::Result<()> {
    let count = |wanted: fn(&TestResult) -> bool| tests.iter().filter(|test| wanted(test)).count().to_string();
    let (total, failures, skipped) = (tests.len().to_string(), count(TestResult::fails_the_run), count(is_skipped));
    let time = format!("{:.3}", tests.iter().map(|test| test.seconds).sum::<f64>());
    let attributes = [
        ("name", name),
        ("tests", &total),
        ("failures", &failures),
        ("errors", "0"),
        ("skipped", &skipped),
        ("time", &time),
    ];
    let element = writer.create_element("testsuite").with_attributes(attributes);
    element.write_inner_content(|writer| tests.iter().try_for_each(|test| write_case(writer, name, test))).map(drop)
}

fn write_case(writer: &mut Writer<Vec<u8>>, suite: &str, test: &TestResult) -> io::Result<()> {
    let (name, time) = (printable(&test.name), format!("{:.3}", test.seconds));
    let element =
        writer.create_element("testcase").with_attributes([("classname", suite), ("name", &name), ("time", &time)]);
    if test.outcome == Outcome::Pass {
        return element.write_empty().map(drop);
    }
    let message = printable(&match test.change {
        Change::KnownFailure => format!("known failure: {}", test.cause()),
        _ if is_skipped(test) => format!("reached {}: {}", word(test.reached), test.cause()),
        _ => test.cause(),
    });
    let write_verdict = |writer: &mut Writer<Vec<u8>>| {
        let verdict = writer
            .create_element(if is_skipped(test) { "skipped" } else { "failure" })
            .with_attribute(("message", &*message));
        if is_skipped(test) {
            return verdict.write_empty().map(drop);
        }
        verdict
            .with_attribute(("type", &*word(test.change)))
            .write_text_content(BytesText::new(&printable(&test.output)))
            .map(drop)
    };
    element.write_inner_content(write_verdict).map(drop)
}
