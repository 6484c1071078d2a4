//! `test`, on a root whose programs are plain C++ with an offload bundle in the place where clang would put it.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::lab::{COPY, Lab, Run, assert_has, project};

/// Stands in for hipcc: `compile TARGET SOURCE OUTPUT`. The source's `// code: TEXT` line becomes the code object.
pub const COMPILER: &str = r#"#!/bin/sh
set -e
code="amdhsa.target amdgcn-amd-amdhsa--$1 $(sed -n 's|^// code: ||p' "$2")" id=hipv4-amdgcn-amd-amdhsa--$1
if [ "$1" = amdgcnspirv ]; then code="\\003\\002\\043\\007$(sed -n 's|^// code: ||p' "$2")" id=hip-spirv64-amd-amdhsa--$1; fi
cat > "$3.s" <<END
.section .note.GNU-stack,""
.section .hip_fatbin,"a"
start: .ascii "__CLANG_OFFLOAD_BUNDLE__"
.quad 1, code - start, end - code, ${#id}
.ascii "$id"
code: .ascii "$code"
end:
END
exec g++ "$3.s" -x c++ "$2" -I"$ROCM_PATH/include" -o "$3"
"#;

const HARNESS: &str = r#"
inherit = ["HSA_"]
feature-env."xnack+" = { HSA_XNACK = "1" }
devices = ["${prefix}/bin/devices"]
runs-on.gfx11-generic = ["gfx1100", "gfx1102"]
tool.load = { needs = "bin/load", build = [["cp", "${prefix}/bin/load", "${output}"]] }
load.native = [["${tool:load}", "${object}", "${arch}"]]
load.spirv = [["${tool:load}", "${object}", "finalised for ${arch}"]]
load.finalize-for = "gfx90a"
emulator.model = { needs = ["share/${arch}_*.json"], run = ["env", "MODEL=${needs}"] }
folder.ctest.needs-gpu = true
[folder.programs]
kind = "programs"
needs-gpu = true
program = [{ files = ["*.hip"], build = [["compile", "${arch}", "${program}", "${output}"]] }]
"#;

const LOADER: &str = "#!/bin/sh\nif grep -q crash \"$1\"; then echo \"LLVM ERROR: $2\"; kill -SEGV $$; fi\n";
pub const PASSES: &str = "int main() { return 0; }";
pub const FAILS: &str = "#include <cstdio>\nint main() { std::puts(\"wrong sum\"); return 1; }";
pub const BROKEN: &str = "int main() { return nothing; }";

pub fn lab_with(programs: &[(&str, &str)]) -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["rocm"]);
    let usage = "use = { path = ['bin'], env = { ROCM_PATH = '${prefix}' } }\noutput.runtime = ['bin/devices', 'lib']";
    let devices = "#!/bin/sh\necho \"$GPUS\"";
    let files = [
        ("bin/compile", COMPILER),
        ("bin/load", LOADER),
        ("bin/devices", devices),
        ("include/value.h", "#define VALUE 0"),
        ("lib/data", ""),
        ("share/gfx90a_board.json", ""),
    ];
    lab.component("rocm", &format!("{COPY}{usage}"), &files);
    lab.write("recipes/harness/harness.toml", HARNESS);
    lab.append("gfxforge.toml", "arch = 'gfx1102'");
    programs.iter().for_each(|(name, text)| lab.write(&format!("mine/{name}.hip"), text));
    lab
}

pub fn test(lab: &Lab, options: &[&str]) -> Run {
    let suite: &[&str] =
        if options.contains(&"--suite") || options.contains(&"--from") { &[] } else { &["--suite", "mine"] };
    lab.run(&[&["test", "--json"], suite, options].concat())
}

/// Each test as "name outcome reached change".
pub fn lines(run: &Run) -> Vec<String> {
    let line =
        |test: &Value| ["name", "outcome", "reached", "change"].map(|field| test[field].as_str().unwrap()).join(" ");
    run.json()["tests"].as_array().unwrap().iter().map(line).collect()
}

fn script(lab: &Lab, name: &str, text: &str) -> String {
    lab.write(name, format!("#!/bin/sh\n{text}"));
    std::fs::set_permissions(lab.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    format!("./{name}")
}

#[test]
fn with_no_gpu_each_test_climbs_as_far_as_it_can_and_none_passes() {
    let lab = lab_with(&[
        ("broken", BROKEN),
        ("crashes-comgr", "// code: crash\nint main() {}"),
        ("fine", PASSES),
        ("would-fail", FAILS),
    ]);
    let run = test(&lab, &[]).exits(1);
    let expected = [
        "broken fail none new-failure",
        "crashes-comgr fail built new-failure",
        "fine not-run loaded none",
        "would-fail not-run loaded none",
    ];
    assert_eq!(lines(&run), expected);
    assert_has(
        &run.json()["tests"][0]["diagnosis"].to_string(),
        &["was not declared", lab.path("mine/broken.hip").to_str().unwrap()],
    );

    let selection = ["test", "--suite", "mine", "--filter", "^fine$", "--arch", "gfx90a,gfx1102"];
    lab.run(&selection).prints(&[
        "suite  gfx1102               gfx90a\nmine   1 not run (1 loaded)  1 not run (1 loaded)",
        "no test ran",
    ]);
    assert_eq!(lines(&test(&lab, &["--filter", "fine", "--require", "loaded"]).ok()), ["fine not-run loaded none"]);
    assert_eq!(
        lines(&test(&lab, &["--filter", "fine", "--require", "ran"]).exits(1)),
        ["fine fail loaded new-failure"]
    );
}

#[test]
fn spirv_is_finalised_for_a_real_target_and_a_crash_there_is_one_failed_test() {
    let lab = lab_with(&[("bad", "// code: crash\nint main() {}"), ("good", PASSES)]);
    let run = test(&lab, &["--arch", "amdgcnspirv", "--finalize-for", "gfx942"]).exits(1);
    assert_eq!(lines(&run), ["bad fail built new-failure", "good not-run loaded none"]);
    assert_has(&run.json()["tests"][0].to_string(), &["finalised for gfx942", "signal 11"]);
}

#[test]
fn code_for_another_target_does_not_count_as_built() {
    let lab = lab_with(&[("a", PASSES)]);
    lab.replace("recipes/harness/harness.toml", "\"compile\", \"${arch}\"", "\"compile\", \"gfx906\"");
    let run = test(&lab, &[]).exits(1);
    assert_eq!(
        (lines(&run), &run.json()["tests"][0]["reason"]),
        (vec!["a fail none new-failure".to_owned()], &"it holds code for gfx906, and none for gfx1102".into())
    );
}

#[test]
fn tests_are_spread_over_the_gpus_that_can_run_their_target() {
    let lab = lab_with(&[]);
    let seats = lab.path("seats").display().to_string();
    let program = format!(
        "#include <cstdlib>\nint main() {{ return std::system(\"echo $ROCR_VISIBLE_DEVICES$HSA_XNACK >> '{seats}'; sleep 0.3\"); }}"
    );
    ["a", "b", "c"].iter().for_each(|name| lab.write(&format!("mine/{name}.hip"), &program));
    lab.gpus(&[110002, 90010, 110002]);
    let seats_used = |lab: &Lab, target: &str| {
        lab.write("seats", "");
        let run = test(lab, &["--arch", target]).ok();
        (
            lines(&run)[0].clone(),
            Vec::from_iter(std::collections::BTreeSet::from_iter(lab.read("seats").lines().map(str::to_owned)))
                .join(" "),
        )
    };
    assert_eq!(seats_used(&lab, "gfx1102"), ("a pass ran none".into(), "0 2".into()));
    assert_eq!(seats_used(&lab, "gfx90a:xnack+").1, "11");
    assert_eq!(seats_used(&lab, "gfx90a:sramecc+").0, "a not-run loaded none");
    assert_eq!(seats_used(&lab, "gfx1030").0, "a not-run loaded none");
    let mut lab = lab;
    lab.env.insert("ROCR_VISIBLE_DEVICES".into(), "1,2".into());
    assert_eq!(seats_used(&lab, "gfx11-generic").1, "2");
}

#[test]
fn a_repeat_builds_nothing_and_an_edit_rebuilds_only_what_it_touches() {
    let lab = lab_with(&[("a", PASSES), ("b", "#include \"shared.h\"\nint main() { return SHARED; }"), ("c", BROKEN)]);
    lab.write("mine/shared.h", "#define SHARED 0");
    let counted = format!(
        "[\"sh\", \"-c\", \"basename \\\"$0\\\" >> '{}'\", \"${{program}}\"], [\"compile\"",
        lab.path("compiled").display()
    );
    lab.replace("recipes/harness/harness.toml", "[\"compile\"", &counted);
    lab.gpus(&[110002]);
    let compiled = || {
        lab.write("compiled", "");
        let outcome = lines(&test(&lab, &["-j1"]))[1].clone();
        (lab.read("compiled").replace('\n', " "), outcome)
    };
    assert_eq!(compiled().0, "a.hip b.hip c.hip ");
    assert_eq!(compiled(), (String::new(), "b pass ran none".into()));
    lab.append("mine/a.hip", "// Edited.");
    assert_eq!(compiled().0, "a.hip ");
    lab.write("mine/shared.h", "#define SHARED 1");
    assert_eq!(compiled().1, "b fail ran new-failure");
}

#[test]
fn a_hung_test_is_killed_with_its_children_and_output_is_capped() {
    let hangs =
        "#include <cstdlib>\nint main() { return std::system(\"setsid sleep 986 & trap '' TERM; sleep 986\"); }";
    let floods =
        "#include <cstdio>\nint main() { for (int i = 0; i < 500000; ++i) std::printf(\"line %d\\n\", i); return 1; }";
    let lab = lab_with(&[("floods", floods), ("hangs", hangs), ("skips", "int main() { return 77; }")]);
    lab.gpus(&[110002]);
    let run = test(&lab, &["--timeout", "1", "--filter", "hangs"]).exits(1);
    assert_eq!(run.json()["tests"][0]["reason"], "it timed out after 1 s");
    crate::lab::wait_until(|| !crate::lab::is_running("sleep 986"));

    let run = test(&lab, &["--filter", "floods|skips", "--require", "ran"]).exits(1);
    assert_eq!(lines(&run), ["floods fail ran new-failure", "skips not-run loaded none"]);
    assert!(run.stdout.len() < 50_000);
    assert_has(&run.stdout, &["line 0", "bytes left out", "line 499999"]);
}

#[test]
fn a_retry_marks_a_flaky_test() {
    let lab = lab_with(&[
        ("flaky", "#include <cstdlib>\nint main() { return std::system(\"rm seen || { touch seen; false; }\") != 0; }"),
        ("steady", FAILS),
    ]);
    lab.gpus(&[110002]);
    let run = test(&lab, &["--retries", "2"]).exits(1);
    assert_eq!(lines(&run), ["flaky pass ran none", "steady fail ran new-failure"]);
    assert_eq!(
        [&run.json()["tests"][0]["flaky"], &run.json()["tests"][1]["flaky"]],
        [&Value::Bool(true), &Value::Null]
    );
}

#[test]
fn a_baseline_sorts_results_and_only_new_failures_and_missing_tests_fail() {
    let lab = lab_with(&[("fixed", FAILS), ("known", FAILS), ("missing", PASSES), ("new", PASSES), ("worse", FAILS)]);
    lab.gpus(&[110002]);
    lab.write("baseline.json", format!("\u{feff}{}", test(&lab, &[]).exits(1).stdout.replace('\n', "\r\n")));
    drop(test(&lab, &["--baseline", "baseline.json"]).ok());

    [("fixed", PASSES), ("new", FAILS), ("worse", BROKEN)]
        .iter()
        .for_each(|(name, text)| lab.write(&format!("mine/{name}.hip"), text));
    std::fs::remove_file(lab.path("mine/missing.hip")).unwrap();
    let expected = [
        "fixed pass ran fixed",
        "known fail ran known-failure",
        "new fail ran new-failure",
        "worse fail none new-failure",
        "missing not-run none missing",
    ];
    assert_eq!(lines(&test(&lab, &["--baseline", "baseline.json"]).exits(1)), expected);
    drop(test(&lab, &["--baseline", "baseline.json", "--filter", "fixed|known"]).ok());
    drop(test(&lab, &["--baseline", "baseline.json", "--filter", "fixed|missing"]).exits(1));

    for (text, complaint) in [
        ("{\"format\": 2}", "has format 2, and this gfxforge reads format 1"),
        ("{\"error\": {}}", "missing field `tests`"),
        ("3 passed", "is not a baseline"),
    ] {
        lab.write("baseline.json", text);
        drop(test(&lab, &["--baseline", "baseline.json"]).fails(2, &[complaint]));
    }
}

#[test]
fn compare_tests_before_and_after_an_override() {
    let lab = lab_with(&[("already-failing", FAILS), ("affected", "#include <value.h>\nint main() { return VALUE; }")]);
    lab.gpus(&[110002]);
    lab.write("recipes/headers.toml", COPY);
    lab.append("recipes/rocm.toml", "\ndepends = ['headers']\nskip = ['include']");
    lab.archive_source("headers", &[("include/value.h", "#define VALUE 0")]);
    lab.write("checkout/include/value.h", "#define VALUE 1");
    let run = test(&lab, &["--compare", "--source", "headers=checkout"]).exits(1);
    assert_eq!(lines(&run), ["affected fail ran new-failure", "already-failing fail ran known-failure"]);
    drop(test(&lab, &["--compare"]).fails(2, &["nothing to compare"]));
}

#[test]
fn a_runner_is_asked_for_its_gpus_and_its_own_failures_are_not_blamed_on_tests() {
    let lab = lab_with(&[("a", PASSES), ("b", FAILS)]);
    let queue = script(&lab, "queue", "gpus=$1; shift; sleep 1.2; cd /; exec env -i GPUS=\"$gpus\" \"$@\"");
    let run = test(&lab, &["--runner", &format!("{queue} 'gfx1102'"), "--timeout", "1"]).exits(1);
    assert_eq!(lines(&run), ["a pass ran none", "b fail ran new-failure"], "time in a queue is not the test's");
    assert_eq!(
        lines(&test(&lab, &["--runner", &format!("{queue} gfx90a:xnack-")]).ok()),
        ["a not-run loaded none", "b not-run loaded none"]
    );

    let dies = script(
        &lab,
        "dies",
        "if [ -e tried ]; then echo 'error: allocation revoked'; exit 1; fi; touch tried; GPUS=gfx1102 \"$@\"",
    );
    for (runner, complaint) in [
        ("no-such-srun --gres=gpu:1", "the runner `no-such-srun` was not found"),
        ("true", "the runner `true` exited"),
        (&dies, "allocation revoked"),
    ] {
        assert_eq!(test(&lab, &["--runner", runner]).fails(3, &[complaint]).json()["tests"], Value::Null);
    }
}

#[test]
fn an_emulator_preset_runs_the_targets_that_it_has_a_model_of() {
    let lab =
        lab_with(&[("a", "#include <cstdlib>\nint main() { return std::system(\"test -f \\\"$MODEL\\\"\") != 0; }")]);
    assert_eq!(
        lines(&test(&lab, &["--runner", "model", "--arch", "gfx90a,gfx1102"]).ok()),
        ["a not-run loaded none", "a pass emulated none"]
    );
    assert_eq!(
        lines(&test(&lab, &["--runner", "model", "--arch", "gfx90a", "--require", "ran"]).exits(1)),
        ["a fail emulated new-failure"]
    );
    drop(test(&lab, &["--runner", "model"]).fails(3, &["the runner `model` is missing"]));
}

#[test]
fn a_bundle_runs_on_a_machine_with_no_compiler_and_no_toolchain() {
    let builder = lab_with(&[
        ("a", "#include <cstdlib>\nint main() { return std::system(\"test -f \\\"$ROCM_PATH/lib/data\\\"\") != 0; }"),
        ("b", BROKEN),
    ]);
    builder.gpus(&[110002]);
    let mut gpu_machine = Lab::bare();
    let bundle = gpu_machine.path("tests.bundle").display().to_string();
    assert_eq!(
        lines(&test(&builder, &["--pack", &bundle]).exits(1)),
        ["a not-run loaded none", "b fail none new-failure"]
    );
    drop(builder);

    gpu_machine.env.insert("PATH".into(), "/nowhere".into());
    assert_eq!(lines(&test(&gpu_machine, &["--from", &bundle, "--filter", "a"]).ok()), ["a not-run loaded none"]);
    gpu_machine.gpus(&[110002]);
    assert_eq!(
        lines(&test(&gpu_machine, &["--from", &bundle]).exits(1)),
        ["a pass ran none", "b fail none new-failure"]
    );
    gpu_machine.write("tests.bundle", "not a bundle");
    drop(test(&gpu_machine, &["--from", &bundle]).fails(2, &["is not a bundle"]));
}

#[test]
fn a_foreign_root_is_tested_and_a_change_to_it_is_noticed() {
    let lab = lab_with(&[("a", "#include <value.h>\nint main() { return VALUE; }")]);
    lab.gpus(&[110002]);
    lab.build(&["--prefix", "installed"]);
    std::fs::remove_file(lab.path("installed/bin/load")).unwrap();
    assert_eq!(lines(&test(&lab, &["--root", "installed", "--arch", "gfx90a"]).ok()), ["a not-run built none"]);
    assert_eq!(lines(&test(&lab, &["--root", "installed"]).ok()), ["a pass ran none"]);
    lab.write("installed/include/value.h", "#define VALUE 1");
    assert_eq!(lines(&test(&lab, &["--root", "installed"]).exits(1)), ["a fail ran new-failure"]);
    drop(test(&lab, &["--root", "installed", "--suite", "comgr"]).fails(2, &["--sources-from"]));
}

#[test]
fn a_run_that_selects_or_checks_nothing_fails() {
    let lab = lab_with(&[("a", PASSES)]);
    assert_has(&test(&lab, &["--filter", "z"]).exits(1).stdout, &["no test was selected"]);
    lab.write("idle/CMakeLists.txt", project("NONE", "enable_testing()\nadd_test(NAME a COMMAND true)"));
    assert_has(&test(&lab, &["--suite", "idle"]).exits(1).stdout, &["nothing was checked"]);
    drop(test(&lab, &["--suite", "smoek"]).fails(2, &["did you mean `smoke`?"]));
}

#[test]
fn a_lit_suite_reports_each_test() {
    let lab = lab_with(&[]);
    let config = "import lit.formats\nconfig.name = 'Mine'\nconfig.test_format = lit.formats.ShTest()\nconfig.suffixes = ['.test']\nconfig.test_exec_root = lit_config.params['out']";
    let files = [
        ("lit.cfg", config),
        ("a/pass.test", "RUN: true"),
        ("a/fail+.test", "RUN: false"),
        ("b/expected.test", "RUN: false\nXFAIL: *"),
        ("b/absent.test", "RUN: false\nREQUIRES: gpu"),
    ];
    lab.archive_source("lit-tests", &files);
    let suite = "kind = 'lit'\nsource = 'lit-tests'\nlit.run = ['${host}/bin/python3', '-c', 'import lit.main; lit.main.main()', '-Dout=${build}', '${source}']";
    lab.write("recipes/suites/lit.toml", suite);
    let expected = [
        "a/fail+.test fail ran new-failure",
        "a/pass.test pass ran none",
        "b/absent.test not-run none none",
        "b/expected.test pass ran none",
    ];
    assert_eq!(lines(&test(&lab, &["--suite", "lit"]).exits(1)), expected);
    assert_eq!(lines(&test(&lab, &["--suite", "lit", "--filter", "^b/"]).ok()), expected[2..]);
}

#[test]
fn names_and_output_stay_text_in_every_report() {
    const NAME: &str = "<img src=x>|@all *a* & `b`";
    let noisy = "#include <cstdio>\nint main() { std::puts(\"\\x1b[31m</pre><script>]]>\\x01\\xff\"); return 1; }";
    let lab = lab_with(&[(NAME, noisy), ("broken-1", BROKEN), ("broken-2", BROKEN), ("fine", PASSES)]);
    lab.gpus(&[110002]);
    let run = lab
        .run(&[
            "test",
            "--suite",
            "mine",
            "--junit",
            "out/junit.xml",
            "--html",
            "out/page.html",
            "--markdown",
            "out/summary.md",
        ])
        .exits(1);
    assert_has(&run.stdout, &["2 new failures", NAME, "1 pass, 3 fail"]);
    assert!(!run.stdout.contains(['\x1b', '\x01']));

    let page = lab.read("out/page.html");
    assert!(!page.contains("<script") && !page.contains("<img") && !page.contains("http://"));
    assert_has(&page, &["&lt;/pre&gt;&lt;script&gt;", "2 new failures"]);
    assert_has(
        &lab.read("out/summary.md"),
        &[r"\<img src=x\>\|\@&#8203;all \*a\* \& \`b\`", "| mine | 1 pass, 3 fail |"],
    );

    let junit = lab.read("out/junit.xml");
    let (mut reader, mut names) = (quick_xml::Reader::from_str(&junit), Vec::new());
    loop {
        use quick_xml::events::Event;
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) if tag.name().as_ref() == "testcase" => {
                names.push(
                    quick_xml::escape::unescape(&tag.try_get_attribute("name").unwrap().unwrap().value)
                        .unwrap()
                        .into_owned(),
                );
            }
            Event::Eof => break,
            _ => {}
        }
    }
    assert_eq!(names, [NAME, "broken-1", "broken-2", "fine"]);
    assert!(junit.contains(r#"tests="4" failures="3""#) && !junit.contains(['\x1b', '\x01']));
}

#[test]
fn nothing_counts_as_passed_or_known_that_did_not_run() {
    let lab = lab_with(&[("n=4", FAILS)]);
    lab.write("baseline.json", test(&lab, &["--require", "ran"]).exits(1).stdout);
    let through_runner = test(&lab, &["--runner", "env GPUS=gfx1102", "--baseline", "baseline.json"]).exits(1);
    assert_eq!(lines(&through_runner), ["n=4 fail ran new-failure"]);

    lab.write("mine/n=4.hip", "int main() { return 77; }");
    lab.gpus(&[110002]);
    drop(test(&lab, &["--require", "ran"]).exits(1));
}

#[test]
fn fetch_gets_the_sources_of_suites_too() {
    let lab = lab_with(&[]);
    lab.archive_source("examples", &[("a.hip", PASSES)]);
    lab.write("recipes/suites/examples.toml", "kind = 'programs'\nsource = 'examples'\nprogram = [{ files = ['*'], build = [['compile', 'gfx90a', '${program}', '${output}']] }]");
    drop(lab.run(&["fetch", "--suite", "examples"]).ok());
    std::fs::remove_dir_all(lab.path("archives")).unwrap();
    assert_eq!(lines(&test(&lab, &["--suite", "examples", "--offline"]).ok()), ["a pass ran none"]);
}

#[test]
fn an_error_in_a_suites_own_files_names_the_file_that_the_user_edits() {
    let lab = lab_with(&[]);
    let rule = "[[program]]\nfiles = ['*.hip']\nbuild = [['compile', 'gfx1102', '${program}', '${output}']]";
    lab.write("recipes/suites/own.toml", format!("kind = 'programs'\nfiles = 'own'\n{rule}"));
    lab.write("recipes/files/own/a.hip", BROKEN);
    let place = format!("{}:1:", lab.path("recipes/files/own/a.hip").display());
    assert_has(&lab.run(&["test", "--arch", "gfx1102", "--suite", "own"]).exits(1).stdout, &[&place]);
}

#[test]
fn a_test_that_begins_to_skip_itself_is_named_and_a_bad_report_path_is_found_first() {
    let lab = lab_with(&[("a", PASSES)]);
    lab.gpus(&[110002]);
    drop(test(&lab, &["--junit", "gfxforge.toml/x"]).fails(2, &["gfxforge.toml is a file"]));
    assert!(!lab.path("cache/roots").exists());
    lab.write("before.json", test(&lab, &[]).ok().stdout);
    lab.write("mine/a.hip", "int main() { return 77; }");
    let run = test(&lab, &["--baseline", "before.json", "--markdown", "report.md"]).ok();
    assert_eq!(run.json()["tests"][0]["no-longer-run"], true);
    assert_has(&lab.read("report.md"), &["#### No longer run\n\n- mine (gfx1102): a"]);
}
