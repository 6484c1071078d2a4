//! Sources that are git commits.

use crate::lab::{COPY, Lab};

fn lab_pinned_to(pin: impl FnOnce(&Lab) -> String, keys: &str) -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", COPY);
    let commit = pin(&lab);
    lab.append(
        "toolchains/t.toml",
        &format!("[source.a]\ngit = '{}'\ncommit = '{commit}'\n{keys}", lab.git_url("upstream")),
    );
    lab
}

#[test]
fn a_commit_is_fetched_shallow_and_sparse_whatever_the_users_git_settings() {
    let history = |lab: &Lab| {
        lab.commit("upstream", &[("lib/a.txt", "old\n")]);
        let pinned = lab.commit("upstream", &[("lib/a.txt", "pinned\n"), ("docs/big", "not needed")]);
        lab.commit("upstream", &[("lib/a.txt", "new\n")]);
        pinned.to_uppercase()
    };
    let mut lab = lab_pinned_to(history, "");
    lab.append("recipes/a.toml", "paths = ['lib']");
    let needless = ["HEAD~2", "HEAD~1:docs/big"].map(|name| lab.git("upstream", &["rev-parse", name]));
    lab.write("gitconfig", "[core]\nautocrlf = true\neol = crlf\n");
    lab.env.insert("GIT_CONFIG_GLOBAL".into(), lab.path("gitconfig").display().to_string());
    lab.env.insert("GIT_DIR".into(), lab.path("upstream/.git").display().to_string());
    drop(lab.run(&["fetch"]).ok());
    lab.env.clear();

    std::fs::remove_dir_all(lab.path("upstream")).unwrap();
    let built = lab.build(&["--offline"]);
    assert_eq!((built.files(), built.read("lib/a.txt").as_str()), (vec!["lib/a.txt".to_owned()], "pinned\n"));
    let copy = std::fs::read_dir(lab.path("cache/v1/git")).unwrap().next().unwrap().unwrap().path();
    let objects = lab.git(copy.to_str().unwrap(), &["cat-file", "--batch-all-objects", "--batch-check"]);
    assert!(needless.iter().all(|object| !objects.contains(object)), "{objects}");
}

#[test]
fn submodules_come_at_their_recorded_commits() {
    let history = |lab: &Lab| {
        lab.commit("inner", &[("inner.h", "1")]);
        for (repository, module) in [("middle", "inner"), ("upstream", "middle")] {
            lab.commit(repository, &[("own", repository)]);
            lab.git(repository, &["submodule", "add", &format!("../{module}"), &format!("third/{module}")]);
            lab.commit(repository, &[]);
        }
        lab.commit("inner", &[("inner.h", "2")]);
        lab.git("upstream", &["rev-parse", "HEAD"])
    };
    let lab = lab_pinned_to(history, "submodules = true");
    assert_eq!(lab.build(&[]).read("third/middle/third/inner/inner.h"), "1");

    std::fs::remove_dir_all(lab.path("cache")).unwrap();
    std::fs::remove_dir_all(lab.path("inner")).unwrap();
    drop(lab.run(&["build"]).fails(3, &["submodule third/inner"]));
    lab.append("recipes/a.toml", "skip = ['third/middle/third']");
    assert_eq!(lab.build(&[]).read("third/middle/own"), "middle");
}

#[test]
fn an_override_takes_a_hash_a_branch_a_tag_or_a_pull_request() {
    let lab = lab_pinned_to(|lab| lab.commit("upstream", &[("file", "pinned")]), "");
    let second = lab.commit("upstream", &[("file", "second")]);
    lab.git("upstream", &["tag", "--annotate", "--message", "A tag", "v2"]);
    let proposed = lab.commit("upstream", &[("file", "proposed")]);
    lab.git("upstream", &["update-ref", "refs/pull/12/head", &proposed]);
    lab.git("upstream", &["reset", "--hard", &second]);
    lab.commit("upstream", &[("file", "head")]);
    for (revision, content) in [
        (&*second, "second"),
        (&second[..9], "second"),
        ("v2", "second"),
        ("main", "head"),
        ("pr/12", "proposed"),
        ("refs/pull/12/head", "proposed"),
    ] {
        assert_eq!(lab.build(&["--source", &format!("a@{revision}")]).read("file"), content, "{revision}");
    }
    drop(lab.run(&["build", "--source", "a@mian"]).fails(2, &["no branch, tag or ref `mian`"]));
    drop(lab.run(&["build", "--source", "a@--upload-pack=touch"]).fails(2, &["is not a commit"]));
    drop(lab.run(&["build", "--source", &format!("a@{}", "1".repeat(40))]).fails(3, &["cannot get a"]));
}

#[test]
fn another_commit_or_a_checkout_is_built_as_the_version_that_its_files_give() {
    let lab = Lab::bare();
    let commits = ["1", "2"].map(|version| lab.commit("upstream", &[("VERSION", version)]));
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", "kind = 'copy'\noutput.write.built-as = '${major}'");
    let table = format!("version = '2'\ngit = '{}'\ncommit = '{}'", lab.git_url("upstream"), commits[1]);
    lab.append(
        "toolchains/t.toml",
        &format!("[source.a]\n{table}\nversion-from = {{ file = 'VERSION', pattern = '(\\d+)' }}"),
    );
    assert_eq!(lab.build(&["--source", &format!("a@{}", commits[0])]).read("built-as"), "1");
    lab.write("upstream/VERSION", "3");
    assert_eq!(lab.build(&["--source", "a=upstream"]).read("built-as"), "3");
    lab.write("upstream/VERSION", "none");
    assert_eq!(lab.build(&["--source", "a=upstream"]).read("built-as"), "2");
}
