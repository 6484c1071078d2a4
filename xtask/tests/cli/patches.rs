//! Patches, and the conditions that choose them.

use crate::lab::{COPY, Lab, assert_has, project, script_recipe};

const ORIGINAL: &str = "one\ntwo\nthree\n";
const FIXED: &str = "one\n2\nthree\n";
pub const PATCH: &str = "Why this is needed.\n\n--- a/file\n+++ b/file\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n";

fn lab_with(content: &str, conditions: &str) -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.component("a", &format!("{COPY}[[patch]]\nfile = 'a/fix.patch'\n{conditions}"), &[("file", content)]);
    lab.append("toolchains/t.toml", "[variant.odd]\ndescription = 'Odd'");
    lab.write("patches/a/fix.patch", PATCH);
    lab
}

#[test]
fn applied_and_already_upstream_are_told_apart() {
    for (content, outcome) in [(ORIGINAL, "applied"), (FIXED, "already-upstream")] {
        let lab = lab_with(content, "");
        let built = lab.build(&[]);
        assert_eq!((built.patch_outcomes("a"), built.read("file").as_str()), (vec![outcome], FIXED));
    }
}

#[test]
fn a_conflict_names_the_patch_the_hunk_and_the_pin_before_anything_is_built() {
    let lab = lab_with("one\ntwo\nthree, changed\n", "");
    lab.write("recipes/first.toml", script_recipe("touch first"));
    lab.replace("toolchains/t.toml", "[\"a\"]", "['first', 'a']");
    let pin = lab.read("toolchains/t.toml").split("sha256 = '").nth(1).unwrap()[..64].to_owned();
    drop(
        lab.run(&["build", "--offline"])
            .fails(1, &["a/fix.patch does not apply to a 1.2.3", &pin, "the hunk that fails is at file:1"]),
    );
    assert!(!lab.path("cache/v1/keys").exists());
    lab.write("recipes/a.toml", COPY);
    assert_eq!(lab.build(&["--only", "a"]).read("file"), "one\ntwo\nthree, changed\n");
}

#[test]
fn patches_work_as_users_save_them() {
    let mailed = format!(
        "From 0123 Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix\n\n---\n file | 2 +-\n\ndiff --git a/file b/file\n{}-- \n2.39.0\n",
        &PATCH[21..]
    );
    for text in [format!("\u{feff}{}", PATCH.replace('\n', "\r\n")), PATCH.trim_end().to_owned(), mailed] {
        let lab = lab_with(ORIGINAL, "");
        lab.write("patches/a/fix.patch", text);
        assert_eq!(lab.build(&[]).read("file"), FIXED);
    }
    let lab = lab_with(ORIGINAL, "");
    lab.write("patches/a/fix.patch", "<html>Not found</html>");
    drop(lab.run(&["build"]).fails(2, &["a/fix.patch is not a patch"]));
}

#[test]
fn versions_and_variants_choose_patches_and_show_says_why() {
    let lab = lab_with(ORIGINAL, "version = '<2'\nvariant = 'odd'");
    assert_eq!(lab.build(&[]).read("file"), ORIGINAL);
    lab.run(&["show"]).prints(&["a/fix.patch  does not apply  the variant odd is off"]);
    lab.run(&["show", "--variant", "odd"]).prints(&["a/fix.patch  applies  a 1.2.3 is <2; the variant odd is on"]);
    assert_eq!(lab.build(&["--variant", "odd"]).read("file"), FIXED);
}

#[test]
fn a_patch_comes_out_of_a_pinned_archive_and_may_add_and_rename_files() {
    let lab = lab_with(ORIGINAL, "[[patch]]\narchive = 'packaging'\nfile = 'patches/move.patch'");
    let patch = "diff --git a/file b/moved\nsimilarity index 100%\nrename from file\nrename to moved\n\
        diff --git a/new b/new\nnew file mode 100644\n--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n";
    lab.archive_source("packaging", &[("patches/move.patch", patch)]);
    let built = lab.build(&[]);
    assert_eq!((built.files(), built.read("moved").as_str()), (vec!["moved".to_owned(), "new".to_owned()], FIXED));
}

/// Two libraries with one version number and different APIs, as AMD's LLVM 20 and upstream's.
#[test]
fn a_probe_chooses_by_what_the_dependency_really_has() {
    let lab = Lab::new();
    lab.toolchain(&["user"]);
    lab.component("library", COPY, &[("include/api.h", "void insert(int);")]);
    lab.write("fork/include/api.h", "void insert(int, int);");
    lab.write("patches/probes/one-argument.cpp", "#include <api.h>\nvoid probe() { insert(1); }");
    lab.write("patches/user/fix.patch", PATCH);
    let recipe = "depends = ['library']
        [[patch]]\nfile = 'user/fix.patch'\nunless-compiles = 'one-argument.cpp'
        [[when]]\ncompiles = 'one-argument.cpp'\ncmake.define.NAME = 'with-one'
        [[when]]\nunless-compiles = 'one-argument.cpp'\ncmake.define.NAME = 'with-two'";
    lab.component(
        "user",
        recipe,
        &[("CMakeLists.txt", &project("NONE", "install(FILES file DESTINATION . RENAME ${NAME})")), ("file", ORIGINAL)],
    );

    lab.run(&["show"]).prints(&["undecided  applies if one-argument.cpp does not compile"]);
    let upstream = lab.build(&[]);
    assert_eq!((upstream.patch_outcomes("user"), upstream.read("with-one").as_str()), (vec!["not-needed"], ORIGINAL));
    let fork = lab.build(&["--source", "library=fork"]);
    assert_eq!((fork.patch_outcomes("user"), fork.read("with-two").as_str()), (vec!["applied"], FIXED));
    assert_has(&lab.run(&["show", "--source", "library=fork"]).ok().stdout, &["user/fix.patch  applied"]);

    lab.replace("recipes/user.toml", "depends =", "vars.probe = '${cxx} --no-such-option'\ndepends =");
    drop(lab.run(&["build"]).fails(1, &["--no-such-option"]));
}

#[test]
fn an_upstream_commit_is_borrowed_for_just_the_range_that_needs_it() {
    let lab = Lab::bare();
    let before = lab.commit("upstream", &[("project/file", "not broken yet\n")]);
    let broken = lab.commit("upstream", &[("project/file", ORIGINAL), ("project/test/t", "1\n")]);
    let inside = lab.commit("upstream", &[("project/other", ""), ("elsewhere", "1\n")]);
    let fix = lab.commit("upstream", &[("project/file", FIXED), ("project/test/t", "2\n"), ("elsewhere", "2\n")]);
    let after = lab.commit("upstream", &[("project/file", "rewritten\n")]);
    lab.toolchain(&["a"]);
    lab.append(
        "toolchains/t.toml",
        &format!("[source.a]\ngit = '{}'\ncommit = '{before}'\nsubdir = 'project'", lab.git_url("upstream")),
    );
    lab.write(
        "recipes/a.toml",
        format!("{COPY}skip = ['test']\n[[patch]]\ncommit = '{fix}'\nsince = '{broken}'\nuntil = '{fix}'"),
    );
    for (commit, outcome, content) in [
        (&before, "not-needed", "not broken yet\n"),
        (&broken, "applied", FIXED),
        (&inside, "applied", FIXED),
        (&fix, "not-needed", FIXED),
        (&after, "not-needed", "rewritten\n"),
    ] {
        lab.git("upstream", &["checkout", commit]);
        for source in [format!("a@{commit}"), "a=upstream/project".to_owned()] {
            let built = lab.build(&["--source", &source]);
            assert_eq!((built.patch_outcomes("a"), built.read("file").as_str()), (vec![outcome], content), "{source}");
        }
    }
}

#[test]
fn a_patch_is_never_applied_in_the_wrong_place() {
    let twice = format!("{FIXED}{ORIGINAL}");
    let lab = lab_with(&twice, "");
    let built = lab.build(&[]);
    assert_eq!((built.patch_outcomes("a"), built.read("file")), (vec!["already-upstream"], twice));
    lab.write("patches/a/fix.patch", "--- a/file\n+++ b/file\n@@ -2,0 +3 @@\n+blind\n");
    drop(lab.run(&["build"]).fails(2, &["no context"]));
}

#[test]
fn a_series_that_is_all_upstream_and_a_crlf_source_are_no_conflicts() {
    let lab = lab_with("one\nII\nthree\n", "[[patch]]\nfile = 'a/again.patch'");
    lab.write("patches/a/again.patch", PATCH.replace("-two\n+2", "-2\n+II"));
    assert_eq!(lab.build(&[]).patch_outcomes("a"), ["already-upstream"; 2]);
    let lab = lab_with(&ORIGINAL.replace('\n', "\r\n"), "");
    lab.write("patches/a/fix.patch", PATCH.replace('\n', "\r\n"));
    assert_eq!(lab.build(&[]).read("file"), FIXED.replace('\n', "\r\n"));
}

#[test]
fn a_file_that_a_patch_adds_is_kept_wherever_it_lies() {
    let lab = lab_with(ORIGINAL, "");
    lab.replace("recipes/a.toml", "[[patch]]", "paths = ['file']\n[[patch]]");
    lab.append("patches/a/fix.patch", "--- /dev/null\n+++ b/include/new.h\n@@ -0,0 +1 @@\n+new");
    assert_eq!(lab.build(&[]).files(), ["file", "include/new.h"]);
}

#[test]
fn a_repository_around_a_folder_does_not_answer_for_its_history() {
    let lab = lab_with(ORIGINAL, &format!("since = '{}'", "1".repeat(40)));
    lab.commit("outer", &[("README", "")]);
    lab.write("outer/unpacked/file", ORIGINAL);
    assert_eq!(lab.build(&["--source", "a=outer/unpacked"]).read("file"), FIXED);
}
