//! Suites that are CMake projects: how they are built, and that their tests are judged as CTest would.

use crate::lab::{assert_has, is_running, project, wait_until};
use crate::testing::{BROKEN, PASSES, lab_with, lines, test};

#[test]
fn a_ctest_suite_is_judged_as_ctest_would_and_one_broken_test_hides_no_other() {
    let lab = lab_with(&[]);
    let body = r#"enable_testing()
        add_subdirectory(inner)
        add_executable(broken broken.c)
        add_test(NAME broken COMMAND broken)
        function(shell name script)
          add_test(NAME ${name} COMMAND sh -c "${script}")
          set_tests_properties(${name} PROPERTIES ${ARGN})
        endfunction()
        shell(uses "test -e made" FIXTURES_REQUIRED f)
        shell(cleans "rm made" FIXTURES_CLEANUP f)
        shell(makes "touch made" FIXTURES_SETUP f)
        shell(inverted "exit 1" WILL_FAIL TRUE)
        shell(pattern "echo $A && exit 1" PASS_REGULAR_EXPRESSION "^set.$" ENVIRONMENT A=set)
        shell(buried "seq 99999 && echo BAD && seq 99999" FAIL_REGULAR_EXPRESSION BAD)
        shell(skipped "exit 5" SKIP_RETURN_CODE 5)
        shell(disabled "exit 1" DISABLED TRUE)
        shell(excluded "exit 1" LABELS none)"#;
    let inner = "add_executable(good ../good.c)\nadd_custom_target(data ALL COMMAND touch data)\nadd_test(NAME good COMMAND good \"\" \"a;b\")";
    let good =
        "#include <stdio.h>\nint main(int count, char **words) { return count != 3 || !fopen(\"data\", \"r\"); }";
    lab.archive_source(
        "examples",
        &[
            ("CMakeLists.txt", &project("C", body)),
            ("inner/CMakeLists.txt", inner),
            ("good.c", good),
            ("broken.c", BROKEN),
        ],
    );
    lab.write("recipes/suites/examples.toml", "source = 'examples'\nexclude = ['exc.*']\n[[known-failure]]\nversion = '<2'\ntests = ['buried']\ncause = 'Old.'");

    assert_eq!(
        lines(&test(&lab, &["--suite", "examples", "--filter", "good|uses"]).ok()),
        ["makes pass ran none", "uses pass ran none", "cleans pass ran none", "good pass ran none"]
    );
    let run = test(&lab, &["--suite", "examples"]).exits(1);
    let expected = [
        "broken fail none new-failure",
        "makes pass ran none",
        "uses pass ran none",
        "cleans pass ran none",
        "inverted pass ran none",
        "pattern pass ran none",
        "buried fail ran known-failure",
        "skipped not-run none none",
        "disabled not-run none none",
        "good pass ran none",
    ];
    assert_eq!(lines(&run), expected);
    assert_has(run.json()["tests"][0]["output"].as_str().unwrap(), &["broken.c", "nothing"]);

    lab.write("unconfigurable/CMakeLists.txt", project("NONE", "find_package(Absent REQUIRED)"));
    assert_eq!(lines(&test(&lab, &["--suite", "unconfigurable"]).exits(1)), ["(configure) fail none new-failure"]);
}

#[test]
fn a_ctest_suite_never_passes_on_what_an_earlier_build_left() {
    let lab = lab_with(&[]);
    lab.gpus(&[110002]);
    let body = r#"enable_testing()
        option(WANTED "" ON)
        add_executable(program program.c)
        add_test(NAME indirect COMMAND sh -c ./program)
        add_test(NAME after COMMAND true)
        add_test(NAME option COMMAND sh -c "echo ${WANTED}{$A")
        set_tests_properties(indirect PROPERTIES FIXTURES_SETUP f)
        set_tests_properties(after PROPERTIES FIXTURES_REQUIRED f)
        set_tests_properties(option PROPERTIES PASS_REGULAR_EXPRESSION "ON{x:y" ENVIRONMENT A=y ENVIRONMENT_MODIFICATION A=path_list_prepend:x)"#;
    lab.write("mine/CMakeLists.txt", project("C", body));
    lab.write("mine/program.c", PASSES);
    drop(test(&lab, &[]).ok());
    lab.write("mine/program.c", BROKEN);
    lab.replace("mine/CMakeLists.txt", "\"\" ON", "\"\" OFF");
    let expected = [
        "indirect fail ran new-failure",
        "after fail none new-failure",
        "option fail ran new-failure",
        "(build) fail none new-failure",
    ];
    assert_eq!(lines(&test(&lab, &[]).exits(1)), expected);
}

#[test]
fn a_fixtures_own_fixture_runs_and_variables_are_unset_and_reset_as_ctest_does() {
    let lab = lab_with(&[]);
    let body = r#"enable_testing()
        add_test(NAME outer COMMAND touch first)
        add_test(NAME inner COMMAND cp first second)
        add_test(NAME wanted COMMAND sh -c "test -e second && test $B = own && ! printenv ROCM_PATH")
        set_tests_properties(outer PROPERTIES FIXTURES_SETUP a)
        set_tests_properties(inner PROPERTIES FIXTURES_SETUP b FIXTURES_REQUIRED a)
        set_tests_properties(wanted PROPERTIES FIXTURES_REQUIRED b ENVIRONMENT B=own ENVIRONMENT_MODIFICATION "ROCM_PATH=unset:;B=set:other;B=reset:")"#;
    lab.write("recipes/suites/nested.toml", "kind = 'ctest'\nfiles = 'nested'");
    lab.write("recipes/files/nested/CMakeLists.txt", project("NONE", body));
    let run = lab.run(&["test", "--json", "--arch", "gfx1102", "--suite", "nested", "--filter", "wanted"]).ok();
    assert_eq!(lines(&run).iter().filter(|line| line.contains(" pass ")).count(), 3, "{}", run.stdout);
}

#[test]
fn a_failed_step_shows_beside_a_program_that_does_not_build() {
    let lab = lab_with(&[]);
    let write = |generator: &str| {
        let body = format!(
            "enable_testing()
            add_executable(broken broken.c)
            add_test(NAME broken COMMAND broken)
            add_custom_command(OUTPUT data COMMAND {generator} data)
            add_custom_target(generate ALL DEPENDS data)"
        );
        lab.write("mine/CMakeLists.txt", project("C", &body));
    };
    lab.write("mine/broken.c", BROKEN);
    write("touch");
    let run = test(&lab, &[]).exits(1);
    assert_eq!(lines(&run), ["broken fail none new-failure"]);
    lab.write("before.json", run.stdout);
    write("false");
    let run = test(&lab, &["--baseline", "before.json"]).exits(1);
    assert_eq!(lines(&run), ["broken fail none known-failure", "(build) fail none new-failure"]);
    lab.write("before.json", run.stdout);
    write("touch");
    assert_eq!(lines(&test(&lab, &["--baseline", "before.json"]).ok()), ["broken fail none known-failure"]);
}

#[test]
fn scripts_find_their_programs_data_and_folders_under_a_filter_and_in_a_bundle() {
    let lab = lab_with(&[]);
    lab.gpus(&[110002]);
    let body = r#"enable_testing()
        add_executable(helper helper.c)
        file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/empty)
        add_test(NAME helper COMMAND helper)
        add_test(NAME script COMMAND sh -c "../helper && cat \"$0\"" ${CMAKE_SOURCE_DIR}/tmp/data WORKING_DIRECTORY empty)
        add_test(NAME tool COMMAND ${CMAKE_COMMAND} -E true)"#;
    lab.write("mine/CMakeLists.txt", project("C", body));
    lab.write("mine/helper.c", PASSES);
    lab.write("mine/tmp/data", "");
    assert_eq!(lines(&test(&lab, &["--filter", "script"]).ok()), ["script pass ran none"]);
    drop(test(&lab, &["--pack", "t.bundle"]).fails(0, &["lacks the host tools", "exists: tool"]));
    lab.remove("cache/v1/tests");
    let run = lab.run(&["test", "--json", "--from", "t.bundle", "--filter", "script"]).ok();
    assert_eq!(lines(&run), ["script pass ran none"]);
}

#[test]
fn a_test_and_its_children_stop_when_we_are_killed_be_it_a_script_with_no_first_line() {
    let lab = lab_with(&[]);
    let body = "enable_testing()
        file(CONFIGURE OUTPUT script CONTENT \"sleep 973 & sleep 974\")
        file(CHMOD ${CMAKE_BINARY_DIR}/script PERMISSIONS OWNER_READ OWNER_EXECUTE)
        add_test(NAME script COMMAND ${CMAKE_BINARY_DIR}/script)
        add_test(NAME program COMMAND sh -c \"sleep 973 & sleep 974\")";
    lab.archive_source("hanging", &[("CMakeLists.txt", &project("NONE", body))]);
    lab.write("recipes/suites/hanging.toml", "source = 'hanging'");
    let sleeping = || ["sleep 973", "sleep 974"].map(is_running);
    for name in ["program", "script"] {
        let mut command = lab.command(&["test", "-q", "--suite", "hanging", "--filter", name]);
        let mut ours = command.spawn().unwrap();
        wait_until(|| sleeping() == [true; 2]);
        ours.kill().and_then(|()| ours.wait()).unwrap();
        wait_until(|| sleeping() == [false; 2]);
    }
}
