//! `verify` on builds that are reproducible, and on builds with one leak each.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_has, project, script_recipe};
use crate::remote::stack;

fn lab_with_library(source: &str, cmake: &str) -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["library"]);
    let body = format!(
        "{cmake}\nadd_library(shared SHARED a.c b.c)\nadd_library(static STATIC a.c b.c)\ninstall(TARGETS shared static)"
    );
    lab.component(
        "library",
        "",
        &[("CMakeLists.txt", &project("C", &body)), ("a.c", "int a(void) { return 1; }"), ("b.c", source)],
    );
    lab
}

fn differences(lab: &Lab, options: &[&str]) -> Vec<(String, Value, String)> {
    let report = lab.run(&[&["verify", "--json"], options].concat()).exits(1).json();
    let all = report["components"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|component| component["differences"].as_array().unwrap());
    all.map(|found| {
        (found["path"].as_str().unwrap().into(), found["parts"].clone(), found["cause"].as_str().unwrap().into())
    })
    .collect()
}

#[test]
fn a_clean_build_is_the_same_cold_from_ccache_incrementally_and_with_no_sandbox() {
    let lab = lab_with_library("const char *b = __FILE__ __DATE__ __TIME__;", "");
    lab.run(&["verify"]).prints(&["1 of 1 components are identical", "no compiler cache"]);
    for options in [&["--rebuild", "ccache"][..], &["--rebuild", "incremental"], &["--no-sandbox"]] {
        let report = lab.run(&[&["verify", "--json"], options].concat()).ok().json();
        assert_eq!(
            (&report["components"][0]["reproducible"], &report["components"][0]["differing"]),
            (&json!(true), &json!([]))
        );
    }
    assert!(lab.files("cache/v1/tmp").is_empty() && lab.files("cache/v1/keys").len() == 1);
}

#[test]
fn a_date_is_traced_to_its_section_and_its_member() {
    let lab = lab_with_library(
        "const char *b = \"built on \" NOW;",
        "execute_process(COMMAND date +%F OUTPUT_VARIABLE now OUTPUT_STRIP_TRAILING_WHITESPACE)\nadd_compile_definitions(NOW=\"${now}\")",
    );
    let found = differences(&lab, &[]);
    assert_eq!(found[1], ("lib/libstatic.a".into(), json!(["b.c.o"]), "the date or time".into()));
    assert_eq!((&*found[0].0, &*found[0].2), ("lib/libshared.so", "the date or time"));
    assert!(
        found[0].1.as_array().unwrap().contains(&json!(".rodata"))
            && !found[0].1.as_array().unwrap().contains(&json!(".text"))
    );
}

#[test]
fn each_leak_is_named_and_does_not_spread_to_what_depends_on_it() {
    let lab = stack();
    let leaks = "seq 100 | shuf > order; mktemp > temporary; cat /proc/sys/kernel/random/uuid > middle; touch year-$(date +%Y); ln -s year-* link";
    lab.write("recipes/middle.toml", script_recipe(leaks) + "depends = ['bottom']\n");
    let causes = Vec::from_iter(differences(&lab, &[]).into_iter().map(|(path, _, cause)| format!("{path}: {cause}")));
    assert_eq!(causes.len(), 6, "{causes:?}");
    assert_has(
        &causes.join("\n"),
        &[
            "link: where the link",
            "middle: a random number",
            "order: the order",
            "temporary: the name of a temporary",
            "only one of the builds",
        ],
    );
    lab.run(&["verify", "--skip", "middle"]).prints(&["2 of 2"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn the_user_and_the_machines_name_are_varied() {
    let lab = Lab::new();
    lab.toolchain(&["leaky"]);
    lab.write("recipes/leaky.toml", script_recipe("id -u > user; uname -n > host"));
    assert_eq!(
        Vec::from_iter(differences(&lab, &[]).into_iter().map(|found| found.2)),
        ["the machine's name", "the user"]
    );
}

/// comgr embeds a precompiled header, which holds the times of clang's own headers.
#[test]
fn the_times_of_dependencies_reach_no_output() {
    let lab = stack();
    lab.write("recipes/middle.toml", script_recipe("stat -c %Y ${root}/lib/data > middle") + "depends = ['bottom']\n");
    assert_eq!(lab.build(&[]).read("middle"), "315532800\n");
    lab.run(&["verify", "--no-sandbox"]).prints(&["3 of 3"]);
}

#[test]
fn an_object_that_ninja_does_not_rebuild_shows_in_an_incremental_rebuild() {
    let copy = "add_custom_command(OUTPUT copy COMMAND cp ${CMAKE_SOURCE_DIR}/b.c copy)\nadd_custom_target(stale ALL DEPENDS copy)\ninstall(FILES ${CMAKE_BINARY_DIR}/copy DESTINATION .)";
    let lab = lab_with_library("int b;", copy);
    assert_eq!(
        Vec::from_iter(differences(&lab, &["--rebuild", "incremental"]).into_iter().map(|found| found.0)),
        ["copy"]
    );
}

#[test]
fn recorded_digests_check_a_build_without_a_rebuild() {
    let lab = stack();
    assert_has(&lab.run(&["verify", "--expected"]).exits(1).stdout, &["no digest is on record"]);
    lab.run(&["verify", "--record"]).prints(&["toolchains/digests/t.toml"]);
    lab.run(&["verify", "--expected"]).prints(&["identical, and as on record", "3 of 3"]);
    lab.replace(
        "toolchains/digests/t.toml",
        lab.build(&[]).component("top")["digest"].as_str().unwrap(),
        &"0".repeat(64),
    );
    assert_has(
        &lab.run(&["verify", "--expected"]).exits(1).stdout,
        &["differs from the digest on record, 000000000000", "2 of 3"],
    );
}
