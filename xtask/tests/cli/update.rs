//! `update`.

use serde_json::json;

use crate::download::conda_package;
use crate::lab::{COPY, Lab, archive, assert_has, sha256};
use crate::patches::PATCH;
use crate::server::Server;

/// A lab whose toolchain is pinned to the first of three commits, one a month, and the three hashes.
fn tracking_lab() -> (Lab, [String; 3]) {
    let mut lab = Lab::bare();
    let commits = [(1, "one\ntwo\nthree\n"), (2, "one\n2\nthree\n"), (3, "rewritten\n")].map(|(month, text)| {
        lab.env.insert("GIT_COMMITTER_DATE".into(), format!("2026-0{month}-15T12:00:00Z"));
        lab.commit("upstream", &[("file", text), ("sub/x", ""), ("VERSION", &format!("major {month}\nminor 0\n"))])
    });
    lab.git("upstream", &["tag", "v2", &commits[1]]);
    let text = format!(
        "# Above.\r\ncomponents = ['a']\r\n\r\n[source.a]   # Beside the table.\r\nversion = \"1.0\"\r\ngit = '{}'\r\n\
         commit   = \"{}\"   # Beside the pin.\r\ntrack = 'main'\r\nversion-from = {{ file = 'VERSION', pattern = '(\\d+)' }}\r\n",
        lab.git_url("upstream"),
        commits[0]
    );
    lab.write("toolchains/t.toml", text);
    lab.write("recipes/a.toml", format!("{COPY}[[patch]]\nfile = 'fix.patch'"));
    lab.write("patches/fix.patch", PATCH);
    (lab, commits)
}

#[test]
fn pins_move_to_a_head_a_tag_or_a_date_and_nothing_else_changes() {
    let (lab, commits) = tracking_lab();
    let original = lab.read("toolchains/t.toml");
    let conflicts = ["fix.patch does not apply", "file:1"];
    lab.run(&["update", "--dry-run"]).prints(&[&commits[2][..12], "would change"]);
    assert_eq!(lab.read("toolchains/t.toml"), original);
    for (options, index, report) in
        [(&[][..], 2, &conflicts[..]), (&["a@v2"], 1, &["already upstream"]), (&["--date", "2026-01-15"], 0, &[])]
    {
        lab.run(&[&["update"], options].concat()).prints(report);
        let expected =
            original.replace(&commits[0], &commits[index]).replace("\"1.0\"", &format!("\"{}.0\"", index + 1));
        assert_eq!(lab.read("toolchains/t.toml"), expected);
    }
    lab.run(&["update", "--date", "2026-02-14"]).prints(&["Nothing to update"]);
}

#[test]
fn a_failed_update_leaves_the_file_as_it_was() {
    let (lab, commits) = tracking_lab();
    lab.append(
        "toolchains/t.toml",
        &format!("[source.z]\ngit = '{}'\ncommit = '{}'\ntrack = 'main'", lab.git_url("gone"), commits[0]),
    );
    let original = lab.read("toolchains/t.toml");
    for (options, code) in [
        (&[][..], 3),
        (&["a@missing"], 2),
        (&["b"], 2),
        (&["a", "--date", "2020-01-01"], 2),
        (&["--date", "01/02/2026"], 2),
    ] {
        drop(lab.run(&[&["update"], options].concat()).exits(code));
        assert_eq!(lab.read("toolchains/t.toml"), original);
    }
}

#[test]
fn an_inherited_source_is_moved_without_touching_its_base() {
    let (lab, commits) = tracking_lab();
    let base = lab.read("toolchains/t.toml");
    lab.write("toolchains/mine.toml", "extends = 't'\n");
    drop(lab.run(&["update", "--toolchain", "mine", "a@v2"]).ok());
    assert_eq!(lab.read("toolchains/t.toml"), base);
    lab.run(&["show", "--toolchain", "mine"]).prints(&[&commits[1]]);
}

#[test]
fn a_new_release_gets_new_urls_and_hashes() {
    let release = |name: &str, version: &str| archive("top/", &[(&format!("{name}/{name}"), version)]);
    let files = [("a", "7.0.3"), ("b", "7.0.3"), ("c", "17.0.2"), ("a", "7.0.4")];
    let server = Server::of_files(
        files.map(|(name, version)| (format!("/{name}/rocm-{version}.tar.gz"), release(name, version))).into(),
    );
    let lab = Lab::bare();
    lab.write(
        "toolchains/t.toml",
        "description = 'ROCm 7.0.2.'\naliases = ['t-7.0.2']\ncomponents = ['a', 'b', 'c']\n",
    );
    for (name, version) in [("a", "7.0.2"), ("b", "7.0.2"), ("c", "17.0.2")] {
        lab.write(&format!("recipes/{name}.toml"), COPY);
        lab.append(
            "toolchains/t.toml",
            &format!("[source.{name}]\nversion = '{version}'\nurl = ['{}/{name}/rocm-{version}.tar.gz']", server.url),
        );
        if name != "c" {
            lab.append("toolchains/t.toml", &format!("sha256 = '{}'", sha256(&release(name, version))));
        }
    }
    lab.run(&["update"]).prints(&["c  sha256  (none)"]);
    let original = lab.read("toolchains/t.toml");
    drop(lab.run(&["update", "--release", "7.0.4"]).fails(3, &["cannot get b", "404"]));
    drop(lab.run(&["update", "--release", "7.0.3", "--output", "toolchains/next.toml"]).ok());
    assert_eq!(lab.read("toolchains/t.toml"), original);
    assert_has(&lab.read("toolchains/next.toml"), &["ROCm 7.0.3."]);
    let built = lab.build(&["--toolchain", "t-7.0.3"]);
    assert_eq!(["a/a", "b/b", "c/c"].map(|file| built.read(file)), ["7.0.3", "7.0.3", "17.0.2"]);
    drop(lab.run(&["update", "--toolchain", "next", "a@rocm-7.0.4"]).ok());
    assert_eq!(lab.build(&["--toolchain", "next"]).read("a/a"), "7.0.4");
}

#[test]
fn a_nightlys_manifest_becomes_a_toolchain_with_its_patches() {
    let (lab, commits) = tracking_lab();
    lab.append("toolchains/t.toml", "[source.part]\nfrom = 'a'\nsubdir = 'sub'");
    lab.replace("toolchains/t.toml", "['a']", "['a', 'part']");
    lab.write("recipes/part.toml", COPY);
    let patch = "--- /dev/null\n+++ b/sub/added\n@@ -0,0 +1 @@\n+by TheRock\n";
    let therock = lab.commit("TheRock.git", &[("patches/amd-mainline/a/0001.patch", patch)]);
    lab.append("gfxforge.toml", &format!("mirrors.'https://github.com/ROCm/' = '{}'", lab.git_url("")));
    let manifest = json!({
        "the_rock_commit": therock, "rocm_package_version": "7.10.0a20251021", "flags": {},
        "submodules": [
            {"submodule_name": "a", "submodule_path": "x/a", "submodule_url": lab.git_url("upstream.git"), "pin_sha": commits[1],
             "patches": ["patches/amd-mainline/a/0001.patch"]},
            {"submodule_name": "other", "submodule_path": "y", "submodule_url": "https://example.com/other", "pin_sha": null, "patches": []},
        ],
    });
    lab.write("manifest.json", manifest.to_string());
    drop(lab.run(&["update", "--offline", "--manifest", "manifest.json", "--output", "toolchains/nightly.toml"]).ok());
    let built = lab.build(&["--offline", "--toolchain", "nightly"]);
    assert_eq!(
        ["VERSION", "sub/added", "added"].map(|file| built.read(file)),
        ["major 2\nminor 0\n", "by TheRock\n", "by TheRock\n"]
    );
    lab.run(&["update", "--toolchain", "nightly"]).prints(&["Nothing to update"]);
}

#[test]
fn a_host_lock_is_solved_again() {
    let record = |name: &str, version: &str, depends: &[&str]| {
        let hash = sha256(&conda_package(name, version));
        (
            format!("{name}-{version}-0.tar.bz2"),
            json!({"name": name, "version": version, "build": "0", "build_number": 0, "subdir": "linux-64", "depends": depends, "sha256": hash}),
        )
    };
    let packages: serde_json::Map<_, _> = [
        record("tool", "1", &[]),
        record("tool", "2", &["library"]),
        record("tool", "3", &["__glibc >=2.34"]),
        record("library", "1", &[]),
    ]
    .into_iter()
    .collect();
    let lab = Lab::bare();
    lab.conda_channel(json!(packages));
    lab.write(
        "toolchains/hosts/mine.toml",
        "# Mine.\nspecs = ['tool']\npackages = []  # Solved.\n\n[vars]\ncc = 'cc'\n",
    );
    lab.run(&["update", "--host", "mine", "--offline"]).prints(&["tool-2-0", "library-1-0"]);
    let line = |name, version| {
        format!(
            "    {{ file = \"linux-64/{name}-{version}-0.tar.bz2\", sha256 = \"{}\" }},\n",
            sha256(&conda_package(name, version))
        )
    };
    let expected = format!(
        "# Mine.\nspecs = ['tool']\npackages = [\n{}{}]  # Solved.\n\n[vars]\ncc = 'cc'\n",
        line("library", "1"),
        line("tool", "2")
    );
    assert_eq!(lab.read("toolchains/hosts/mine.toml"), expected);
    lab.replace("toolchains/hosts/mine.toml", "['tool']", "['tool 3.*']");
    drop(lab.run(&["update", "--host", "mine", "--offline"]).fails(2, &["__glibc"]));
}
