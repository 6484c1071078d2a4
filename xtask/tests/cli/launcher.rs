//! `--launcher`, with a script in the place of a cluster. slurm.rs has the real one.

use serde_json::json;

use crate::lab::{COPY, Lab, assert_has};
use crate::remote::stack;

/// Each job starts with a cache of its own, and leaves a line in `jobs`.
fn lab_with_launcher(lab: Lab, first: &str) -> Lab {
    lab.add_cache("node");
    let script = "echo job >> jobs; cp -a node node$$; GFXFORGE_CACHE=$PWD/node$$ \"$@\" | sed 's/^/0: /'";
    lab.write("launch", format!("{first}\n{script}"));
    lab
}

const LAUNCH: [&str; 4] = ["--launcher", "sh launch", "--remote", "team"];

#[test]
fn jobs_build_what_this_machine_would_and_one_that_is_lost_starts_again() {
    let lab = lab_with_launcher(stack(), "[ -e lost ] || { touch lost; exit 143; }");
    let run =
        lab.run(&[&["build", "--json", "--cache", "empty"], &LAUNCH[..]].concat()).fails(0, &["starting it again"]);
    assert_eq!((&run.json()["digest"], lab.read("jobs").lines().count()), (&lab.build(&[]).0["digest"], 2));
    assert!(!lab.path("empty/v1/hosts").exists());
}

#[test]
fn a_job_that_fails_is_a_failed_build_and_a_launcher_that_fails_is_not() {
    let lab = lab_with_launcher(stack(), "");
    lab.replace("recipes/top.toml", "echo 1", "echo \"top.c:1:2: error: no way\"; false; echo 1");
    drop(lab.run(&[&["build"], &LAUNCH[..]].concat()).fails(1, &["top failed", "no way", "top.job.log"]));
    assert_eq!(lab.read("jobs").lines().count(), 2);
    lab.write("launch", "echo 'no such partition' >&2; exit 1");
    drop(lab.run(&[&["build"], &LAUNCH[..]].concat()).fails(3, &["no answer in 3 tries", "no such partition"]));
}

#[test]
fn a_local_folder_and_what_depends_on_it_are_built_here() {
    let lab = lab_with_launcher(stack(), "");
    lab.write("checkout/bin/tool", "");
    lab.write("checkout/lib/data", "work");
    assert_eq!(
        lab.build(&[&["--source", "bottom=checkout"], &LAUNCH[..]].concat()).built(),
        ["bottom", "middle", "top"]
    );
    assert!(!lab.path("jobs").exists() && lab.files("team").is_empty());
}

/// Sixteen commits, of which the sixth does not build and the twelfth brings the fault.
pub fn history(lab: &Lab) -> Vec<String> {
    let commit = |index: usize| {
        let tool = format!("#!/bin/sh\n# {index}\nexit {}\n", u8::from(index >= 11));
        lab.write("repository/bin/tool", tool);
        lab.tool(&[
            "sh",
            "-c",
            &format!("chmod +x repository/bin/tool; cd repository; rm -f needed; [ {index} = 5 ] || touch needed"),
        ]);
        lab.commit("repository", &[])
    };
    let commits = Vec::from_iter((0..16).map(commit));
    lab.toolchain(&["tool"]);
    lab.write("recipes/tool.toml", format!("{COPY}expect.files = ['needed']"));
    lab.append(
        "toolchains/t.toml",
        &format!("[source.tool]\ngit = '{}'\ncommit = '{}'", lab.git_url("repository"), commits[0]),
    );
    commits
}

#[test]
fn a_bisection_tests_several_candidates_at_once() {
    let lab = lab_with_launcher(Lab::new(), "");
    let commits = history(&lab);
    let ends = ["bisect", "--json", "--in", "tool", "--good", &commits[0], "--bad", &commits[15], "--slots", "2"];
    let run = lab.run(&[&ends[..], &LAUNCH, &["--", "tool"]].concat()).ok();
    assert_eq!((&run.json()["before"], &run.json()["after"]), (&json!(commits[10]), &json!(commits[11])));
    let together = format!("in jobs: tool@{:.12}, tool@{:.12}", commits[5], commits[10]);
    assert_has(&run.stderr, &[&together, &format!("tool@{:.12}: untestable (it does not build", commits[5])]);
    assert!(!run.stderr.contains("as an earlier candidate"));
    assert_eq!(json!(lab.read("jobs").lines().count()), run.json()["steps"]);
}

#[test]
fn what_is_above_an_output_that_the_remote_has_differently_is_built_here() {
    let lab = lab_with_launcher(stack(), "");
    lab.replace("recipes/middle.toml", "cksum <", "cat /proc/sys/kernel/random/uuid");
    lab.add_cache("other");
    drop(lab.build(&["--only", "middle", "--cache", "other", "--remote", "team", "--push"]));
    drop(lab.build(&["--only", "middle"]));
    drop(
        lab.run(&[&["build"], &LAUNCH[..]].concat())
            .fails(0, &["the remote's middle differs from ours, so top is built here"]),
    );
}
