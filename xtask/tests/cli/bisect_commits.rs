//! `bisect --in`, and between two toolchains.

use std::process::Stdio;

use serde_json::json;

use crate::lab::{COPY, Lab, Run, assert_has, project, wait_until};

/// Judges by the root's file `state`, which is a shell script, and notes each state that it is asked about.
const JUDGE: [&str; 4] = ["--", "sh", "-c", "cat \"$ROCM_PATH/state\" >> asked; . \"$ROCM_PATH/state\""];
const BUG: &str = "echo 'a.c:1:1: error: the planted fault'; exit 1";
const OTHER_BUG: &str = "echo 'a.c:1:1: error: something else'; exit 1";

/// Component `a` copies the repository `a`, and "builds" only if that has the file `builds`.
fn lab() -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", format!("{COPY}skip = ['docs']\nexpect.files = ['builds']\n"));
    let first = lab.commit("a", &[("state", ""), ("builds", "")]);
    lab.append(
        "toolchains/t.toml",
        &format!("[source.a]\ngit = '{}'\ncommit = '{first}'\ntrack = 'main'", lab.git_url("a")),
    );
    lab
}

/// One commit for each state; `None` does not build.
fn history(lab: &Lab, states: impl IntoIterator<Item = Option<&'static str>>) -> Vec<String> {
    let commit = |(index, state): (usize, Option<&str>)| {
        std::fs::remove_file(lab.path("a/builds")).ok();
        state.inspect(|_| lab.write("a/builds", ""));
        lab.commit("a", &[("state", &format!("# {index}\n{}\n", state.unwrap_or_default()))])
    };
    states.into_iter().enumerate().map(commit).collect()
}

fn bisect(lab: &Lab, good: &str, bad: &str, options: &[&str]) -> Run {
    let verdict: &[&str] =
        if options.iter().any(|word| ["--", "--build-fails", "--suite"].contains(word)) { &[] } else { &JUDGE };
    lab.run(&[&["bisect", "--json", "--in", "a", "--good", good, "--bad", bad], options, verdict].concat())
}

#[track_caller]
pub fn assert_found(run: Run, before: &str, after: &str) -> serde_json::Value {
    let json = run.ok().json();
    assert_eq!(
        (&json["before"], &json["after"], &json["untested"]),
        (&json!(before), &json!(after), &json!([])),
        "{}",
        json["report"].as_str().unwrap()
    );
    json
}

#[test]
fn it_names_the_commit_past_a_broken_stretch_and_a_different_failure() {
    let lab = lab();
    let commits = history(
        &lab,
        (0..40).map(|index| match index {
            8..13 => Some(OTHER_BUG),
            17..24 => None,
            ..8 | 13..17 | 24..27 => Some("exit 0"),
            _ => Some(BUG),
        }),
    );
    let json = assert_found(bisect(&lab, &commits[0], "main", &[]), &commits[26], &commits[27]);
    assert_has(
        json["report"].as_str().unwrap(),
        &[
            &format!("Broken in `a` by `{}`", commits[27]),
            "the planted fault",
            "it does not build",
            "gfxforge bisect --in a",
        ],
    );

    let early = assert_found(bisect(&lab, &commits[7], &commits[12], &[]), &commits[7], &commits[8]);
    assert_has(&early["failure"].to_string(), &["something else"]);
    assert_eq!(
        assert_found(bisect(&lab, &commits[16], &commits[9][..10], &[]), &commits[12], &commits[13])["change"],
        "fixed"
    );
    assert!(
        !lab.path("cache/v1/bisections").read_dir().unwrap().any(|_| true)
            && !lab.path("cache/roots").read_dir().unwrap().any(|_| true)
    );
}

#[test]
fn where_untestable_commits_hide_the_answer_it_gives_the_range() {
    let lab = lab();
    let commits = history(
        &lab,
        [Some(""), Some(""), None, Some(OTHER_BUG), Some("exit 125"), Some("sleep 984"), Some(BUG), Some(BUG)],
    );
    let json = bisect(&lab, &commits[0], &commits[7], &["--timeout", "2"]).exits(4).json();
    assert_eq!(
        (&json["before"], &json["after"], &json["untested"]),
        (&json!(commits[1]), &json!(commits[6]), &json!(commits[2..6]))
    );

    let commits = history(&lab, [Some(""), Some(OTHER_BUG), Some(BUG)]);
    assert_found(bisect(&lab, &commits[0], &commits[2], &["--match", "^a.c.* error:"]), &commits[0], &commits[1]);
    assert_found(bisect(&lab, &commits[0], &commits[2], &["--any-failure"]), &commits[0], &commits[1]);
    drop(bisect(&lab, &commits[0], &commits[2], &["--match", "planted"]).exits(4));
}

#[test]
fn a_crash_or_a_hang_is_bad_and_a_flaky_test_is_repeated() {
    let lab = lab();
    let flaky = "if rm armed; then exit 1; else touch armed; fi";
    for (fault, options) in
        [("kill -SEGV $$", &[][..]), ("sleep 983", &["--timeout", "2"]), (flaky, &["--repeat", "2"])]
    {
        let commits = history(&lab, [Some(""), Some(""), Some(fault), Some(fault)]);
        assert_found(bisect(&lab, &commits[0], &commits[3], options), &commits[1], &commits[2]);
    }
}

#[test]
fn the_same_files_are_never_built_or_tested_twice() {
    let lab = lab();
    lab.append("recipes/a.toml", "output.drop = ['comments']");
    let commits: Vec<String> = (0..32)
        .map(|index| {
            lab.commit(
                "a",
                &[
                    ("docs/page", &index.to_string()),
                    ("comments", &(index / 16).to_string()),
                    ("state", if index < 21 { "exit 0\n" } else { "exit 1\n" }),
                ],
            )
        })
        .collect();
    let json = assert_found(bisect(&lab, &commits[0], &commits[31], &[]), &commits[20], &commits[21]);
    assert_eq!((lab.read("asked").as_str(), &json["steps"]), ("exit 1\nexit 0\n", &json!(2)));
    assert_eq!(lab.path("cache/v1/keys").read_dir().unwrap().count(), 3);
}

#[test]
fn it_goes_inside_a_merge() {
    let lab = lab();
    let start = lab.git("a", &["rev-parse", "HEAD"]);
    lab.git("a", &["checkout", "-b", "upstream"]);
    let upstream = history(&lab, [Some(""), Some(""), Some(BUG), Some(BUG), Some(BUG)]);
    lab.git("a", &["checkout", "main"]);
    lab.commit("a", &[("own", "1")]);
    lab.git("a", &["merge", "upstream"]);
    let merge = lab.git("a", &["rev-parse", "HEAD"]);
    lab.commit("a", &[("own", "2")]);
    assert_eq!(assert_found(bisect(&lab, &start, "main", &[]), &upstream[1], &upstream[2])["merges"], json!([merge]));
}

/// As upstream LLVM, which lacks the folders of AMD's fork.
#[test]
fn a_merged_branch_that_does_not_build_alone_is_tried_merged() {
    let lab = lab();
    std::fs::remove_file(lab.path("a/builds")).unwrap();
    let state = |fork: &str, upstream: &str| format!("# {fork}\n\n\n\n\n{upstream}\n");
    lab.commit("a", &[("state", &state("", ""))]);
    lab.git("a", &["checkout", "-b", "upstream"]);
    lab.commit("a", &[("earlier", "")]);
    lab.git("a", &["checkout", "-b", "topic"]);
    let upstream = ["# 1", "# 2", "exit 1", "exit 1 # 4"]
        .map(|line| lab.commit("a", &[("state", &state("", line)), ("docs/page", line)]));
    lab.git("a", &["checkout", "upstream"]);
    lab.git("a", &["merge", "--no-ff", "topic"]);
    lab.commit("a", &[("later", "")]);
    lab.git("a", &["checkout", "main"]);
    let good = lab.commit("a", &[("builds", ""), ("state", &state("the fork's", "")), ("docs/page", "conflicts")]);
    lab.git("a", &["merge", "--strategy-option=ours", "upstream"]);
    assert_has(
        &assert_found(bisect(&lab, &good, "main", &[]), &upstream[1], &upstream[2])["notes"].to_string(),
        &["tested merged into"],
    );
}

#[test]
fn a_build_failure_is_the_verdict_and_a_known_break_is_patched_over() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let cmake = |default: &str| {
        project(
            "C",
            &format!(
                "option(SHARED \"\" {default})\nif(SHARED)\nadd_link_options(-Wl,-z,defs)\nendif()\nadd_library(a SHARED a.c b.c)\ninstall(TARGETS a)"
            ),
        )
    };
    let first = lab.commit(
        "a",
        &[
            ("CMakeLists.txt", &cmake("OFF")),
            ("a.c", "void absent(void);\nvoid f(void) { absent(); }\n"),
            ("b.c", "int b;\n"),
        ],
    );
    let typo = lab.commit("a", &[("b.c", "itn b;\n")]);
    let strict = lab.commit("a", &[("CMakeLists.txt", &cmake("ON"))]);
    let mended = lab.commit("a", &[("b.c", "int b;\n")]);
    lab.append("toolchains/t.toml", &format!("[source.a]\ngit = '{}'\ncommit = '{first}'", lab.git_url("a")));
    lab.write("recipes/a.toml", "");
    assert_eq!(bisect(&lab, &first, &mended, &["--build-fails"]).exits(4).json()["untested"], json!([typo, strict]));

    lab.write("recipes/a.toml", format!("[[patch]]\ncommit = '{mended}'\nsince = '{typo}'\nuntil = '{mended}'"));
    assert_has(
        &assert_found(bisect(&lab, &first, &mended, &["--build-fails"]), &typo, &strict)["failure"].to_string(),
        &["absent"],
    );
}

#[test]
fn commits_come_from_a_checkout_and_a_suite_gives_the_verdict() {
    let lab = crate::testing::lab_with(&[
        ("always", crate::testing::BROKEN),
        ("uses", "#include <new.h>\nint main() { return value; }"),
    ]);
    lab.write("recipes/a.toml", COPY);
    lab.append("recipes/rocm.toml", "\ndepends = ['a']");
    lab.archive_source("a", &[("unused", "")]);
    let commits = ["int value;", "int value; // Fine.", "int renamed;", "int renamed; // Still."]
        .map(|text| lab.commit("checkout", &[("a/include/new.h", text)]));
    let json = assert_found(
        bisect(&lab, "HEAD~3", "HEAD", &["--source", "a=checkout/a", "--suite", "mine"]),
        &commits[1],
        &commits[2],
    );
    assert_has(json["report"].as_str().unwrap(), &["mine (gfx1102): uses"]);
}

#[test]
fn it_resumes_after_a_kill_with_no_verdict_lost_unless_the_test_has_changed() {
    let lab = lab();
    let commits = history(&lab, (0..16).map(|index| Some(if index < 5 { "exit 0" } else { "exit 1" })));
    lab.write("judge.sh", "head -n 1 \"$ROCM_PATH/state\" >> asked; if [ $(wc -l < asked) = 4 ]; then touch stuck; sleep 60; fi; . \"$ROCM_PATH/state\"");
    let kill_at_the_fourth_step = || {
        ["asked", "stuck"].iter().for_each(|file| std::fs::remove_file(lab.path(file)).unwrap_or_default());
        let mut command = lab.command(&[
            "bisect",
            "--in",
            "a",
            "--good",
            &commits[0],
            "--bad",
            "main",
            "--",
            "sh",
            "-c",
            ". ./judge.sh",
        ]);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until(|| lab.path("stuck").exists());
        child.kill().unwrap();
        child.wait().unwrap();
    };
    kill_at_the_fourth_step();
    assert_found(bisect(&lab, &commits[0], "main", &["--", "sh", "-c", ". ./judge.sh"]), &commits[4], &commits[5]);
    assert_eq!(lab.read("asked").replace("# ", "").replace('\n', " "), "15 0 7 3 3 5 4 ");

    kill_at_the_fourth_step();
    lab.append("judge.sh", "\n# Edited.");
    assert_has(
        &bisect(&lab, &commits[0], "main", &["--", "sh", "-c", ". ./judge.sh"]).ok().stderr,
        &["starting afresh"],
    );
    assert_eq!(lab.read("asked").matches("# 15").count(), 2);
}

#[test]
fn a_question_with_no_answer_gets_an_error_and_no_culprit() {
    let lab = lab();
    let commits = history(&lab, [Some(""), Some("# Fine."), Some(BUG), Some(OTHER_BUG), None]);
    let absent = "1".repeat(40);
    for (good, bad, options, complaint) in [
        (&*commits[0], &*commits[1], &[][..], "both ends pass"),
        (&commits[2], &commits[3], &[], "both ends fail"),
        (&commits[2], &commits[0], &[], "swap them"),
        (&commits[0], &commits[4], &[], "cannot be tested: it does not build"),
        (&commits[0], &commits[0], &[], "the same commit"),
        (&commits[0], "mian", &[], "no revision `mian`"),
        (&commits[0], &absent, &[], "has no"),
        ("2026-13-01", "main", &[], "is not a day"),
        (&commits[0], &commits[2], &["--match", "absent"], "lacks the text"),
        (&commits[0], &commits[2], &["--", "no-such-program"], "cannot start `no-such-program`"),
    ] {
        assert_eq!(bisect(&lab, good, bad, options).fails(2, &[complaint]).json()["after"], json!(null));
    }
    assert_eq!(bisect(&lab, &commits[0], "main", &["--dry-run"]).ok().json()["steps"], 4);
}

/// Sources `a`, `b` and `c`, each with four commits that write their number to a file of the source's name. The commits
/// are a day apart, in turn. The toolchains `old` and `new` pin the first and the last of each.
fn three_sources() -> (Lab, [Vec<String>; 3]) {
    let (mut lab, mut commits) = (Lab::bare(), [const { Vec::new() }; 3]);
    for day in 0..12 {
        let name = ["a", "b", "c"][day % 3];
        lab.env.insert("GIT_COMMITTER_DATE".into(), format!("2026-01-{:02}T12:00:00Z", day + 1));
        commits[day % 3].push(lab.commit(name, &[(name, &(day / 3).to_string())]));
        lab.write(&format!("recipes/{name}.toml"), COPY);
    }
    for (toolchain, index) in [("old", 0), ("new", 3)] {
        lab.write(&format!("toolchains/{toolchain}.toml"), "components = ['a', 'b', 'c']\n");
        for (name, commits) in ["a", "b", "c"].iter().zip(&commits) {
            lab.append(
                &format!("toolchains/{toolchain}.toml"),
                &format!("[source.{name}]\ngit = '{}'\ncommit = '{}'", lab.git_url(name), commits[index]),
            );
        }
    }
    (lab, commits)
}

/// The command fails where `condition`, in the shell's arithmetic over `a`, `b` and `c`, holds.
fn between(lab: &Lab, ends: &[&str], condition: &str) -> Run {
    let script = format!("cd \"$ROCM_PATH\"; a=$(cat a) b=$(cat b) c=$(cat c); exit $(({condition}))");
    lab.run(&[&["bisect", "--json"], ends, &["--", "sh", "-c", &script]].concat())
}

const OLD_TO_NEW: [&str; 4] = ["--good", "old", "--bad", "new"];

#[test]
fn between_toolchains_it_finds_the_source_and_then_the_commit() {
    let (lab, [a, b, c]) = three_sources();
    assert_eq!(assert_found(between(&lab, &OLD_TO_NEW, "b >= 2"), &b[1], &b[2])["source"], "b");
    assert_eq!(
        assert_found(between(&lab, &["--good", "new", "--bad", "old"], "c < 3"), &c[2], &c[3])["change"],
        "fixed"
    );

    let both = between(&lab, &OLD_TO_NEW, "a >= 1 && c >= 3").ok().json();
    let found = |index: usize| ["after", "together-with"].map(|field| both["findings"][index][field].clone());
    assert_eq!([found(0), found(1)], [[json!(a[1]), json!(["c"])], [json!(c[3]), json!(["a"])]]);
    assert_has(both["report"].as_str().unwrap(), &["needs these changes together"]);
}

#[test]
fn a_source_with_no_history_is_named_but_is_no_exact_answer() {
    let (lab, [_, b, _]) = three_sources();
    lab.write("elsewhere/b", "9");
    lab.replace(
        "toolchains/new.toml",
        &format!("git = '{}'\ncommit = '{}'", lab.git_url("b"), b[3]),
        "path = '../elsewhere'",
    );
    assert_eq!(between(&lab, &OLD_TO_NEW, "b > 5").exits(4).json()["source"], "b");
}

#[test]
fn sources_that_move_in_step_are_paired_by_date() {
    let (mut lab, [a, b, _]) = three_sources();
    let tools = Lab::new();
    std::fs::rename(tools.path("cache"), lab.path("cache")).unwrap();
    lab.env.clear();
    // From its second commit on, `a` needs the `b` of the same day.
    let compiles = "test $(($(cat ${root}/a) >= 1)) = $(($(cat ${source}/b) >= 1)); mkdir -p ${dest}${root}; cp ${source}/b ${dest}${root}";
    lab.write(
        "recipes/b.toml",
        format!("kind = 'commands'\ndepends = ['a']\ncommands.after = [['sh', '-ec', '{compiles}']]"),
    );
    assert_found(between(&lab, &OLD_TO_NEW, "a >= 3"), &a[2], &a[3]);
    let inseparable = between(&lab, &OLD_TO_NEW, "a >= 1").exits(4).json();
    assert_eq!([&inseparable["findings"][0]["after"], &inseparable["findings"][1]["after"]], [&a[1], &b[1]]);

    lab.replace("toolchains/old.toml", "[source.a]", "[source.a]\nin-step-with = ['b']");
    let in_a = ["--toolchain", "old", "--in", "a", "--good", &a[0], "--bad", &a[3]];
    assert_found(between(&lab, &in_a, "a >= 2"), &a[1], &a[2]);
    assert_found(between(&lab, &in_a, "b >= 2"), &b[1], &b[2]);
}

#[test]
fn a_quick_build_serves_only_if_the_ends_differ_with_it() {
    for (fault, is_quick) in [("return 1;", true), ("\n#ifdef __OPTIMIZE__\nreturn 1;\n#endif\n", false)] {
        let lab = Lab::new();
        lab.toolchain(&["a"]);
        lab.write("recipes/a.toml", "bisect-quickly = true\nuse.path = ['bin']");
        let cmake = project("C", "add_executable(tool tool.c)\ninstall(TARGETS tool)");
        let commits = ["", fault].map(|body| {
            lab.commit("a", &[("CMakeLists.txt", &cmake), ("tool.c", &format!("int main(void) {{ {body} }}"))])
        });
        lab.append(
            "toolchains/t.toml",
            &format!("[source.a]\ngit = '{}'\ncommit = '{}'", lab.git_url("a"), commits[0]),
        );
        let json = assert_found(bisect(&lab, &commits[0], &commits[1], &["--", "tool"]), &commits[0], &commits[1]);
        assert_eq!(json["notes"].to_string().contains("--quick a"), is_quick);
    }
}

#[test]
fn a_suite_finds_what_stops_it_configuring_and_an_edit_to_it_ends_a_resumption() {
    let lab = Lab::new();
    lab.toolchain(&["rocm"]);
    lab.write("recipes/rocm.toml", crate::lab::COPY);
    let commits = Vec::from_iter(
        (0..8).map(|number| lab.commit("history", &[("number", &number.to_string()), ("bin/tool", "")])),
    );
    lab.append("toolchains/t.toml", &format!("[source.rocm]\ngit = '../history'\ncommit = '{}'", commits[0]));
    lab.write("recipes/suites/s.toml", "files = 's'");
    // Its test kills gfxforge the first time that it runs on a candidate between the ends.
    let write = |limit: u32| {
        let body = format!(
            r#"file(READ $ENV{{ROCM_PATH}}/number number)
            if(number GREATER_EQUAL {limit})
              message(FATAL_ERROR "too new")
            endif()
            enable_testing()
            add_test(NAME t COMMAND sh -c "test ${{number}} = 0 || ! rm \"$0\" || kill -9 $PPID" "{}")"#,
            lab.path("armed").display()
        );
        lab.write("recipes/files/s/CMakeLists.txt", crate::lab::project("NONE", &body));
    };
    let bisect =
        || lab.run(&["bisect", "--json", "--in", "rocm", "--good", &commits[0], "--bad", &commits[7], "--suite", "s"]);
    write(2);
    lab.write("armed", "");
    let killed = bisect();
    assert_eq!(killed.code, None, "{}", killed.stderr);
    write(6);
    assert_eq!(bisect().fails(0, &["starting afresh"]).json()["after"], commits[6]);
}
