//! The toolchains and recipes that the program carries.

use serde_json::Value;

use crate::lab::Lab;
use crate::server::dead_url;

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.get("name").unwrap_or(item).as_str().unwrap()).collect()
}

#[test]
fn every_toolchain_resolves_with_every_variant_and_host() {
    let lab = Lab::bare();
    let list = lab.run(&["list", "--json"]).ok().json();
    let built: Vec<_> = list["toolchains"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|toolchain| toolchain["status"] == "built")
        .map(|toolchain| &toolchain["name"])
        .collect();
    assert_eq!(built, ["debian-13", "mixed-7.0"]);
    for toolchain in list["toolchains"].as_array().unwrap() {
        let rehearse = |options: &[&str]| {
            let choice = [
                "build",
                "--dry-run",
                "--offline",
                "--arch",
                "gfx1102",
                "--toolchain",
                toolchain["name"].as_str().unwrap(),
            ];
            lab.run(&[&choice, options].concat()).prints(&["would"]);
        };
        names(&list["hosts"]).into_iter().for_each(|host| rehearse(&["--host", host]));
        // mixed-7.0 has a prebuilt LLVM, and no pins for the libraries.
        let variants = names(&toolchain["variants"]).into_iter().filter(|_| toolchain["name"] != "mixed-7.0");
        let applies = |variant: &&str| {
            *variant != "libraries" || !["llvm-main", "dpcpp"].contains(&toolchain["name"].as_str().unwrap())
        };
        variants.filter(applies).for_each(|variant| rehearse(&["--variant", variant]));
    }
}

#[test]
fn a_release_is_chosen_by_its_short_or_full_number() {
    let lab = Lab::bare();
    for (release, toolchain) in
        [("7.0", "rocm-7.0"), ("7.0.2", "rocm-7.0"), ("7.0.0", "rocm-7.0.0"), ("rocm-6.4.3", "rocm-6.4")]
    {
        assert_eq!(lab.run(&["show", "--json", "--rocm", release]).ok().json()["toolchain"], toolchain);
    }
}

#[test]
fn what_a_toolchain_cannot_do_is_refused_before_any_download() {
    let lab = Lab::bare();
    for (options, complaint) in [
        (&["--toolchain", "debian-13", "--arch", "gfx1201"][..], "llvm 17.0.6 of `debian-13` does not support gfx1201"),
        (&["--toolchain", "debian-13", "--arch", "gfx1201", "--prebuilt", "llvm"], "does not support gfx1201"),
        (&["--toolchain", "debian-13", "--arch", "gfx1151"], "of `debian-13` does not support gfx1151"),
        (&["--toolchain", "mixed-7.0", "--arch", "amdgcnspirv"], "does not support amdgcnspirv"),
        (&["--rocm", "7.0", "--arch", "amdgcnspirv", "--variant", "no-translator"], "does not support amdgcnspirv"),
        (&["--rocm", "7.0", "--arch", "gfx1102", "--prebuilt", "llvm"], "cannot use a prebuilt llvm"),
        (
            &["--toolchain", "debian-13", "--prebuilt", "llvm", "--variant", "assertions"],
            "cannot be had with the variant `assertions`",
        ),
        (&["--toolchain", "debian-13", "--prebuilt", "llvm", "--debug", "llvm"], "has no effect"),
    ] {
        drop(lab.run(&[&["build", "--offline"], options].concat()).fails(2, &[complaint]));
    }
    assert!(!lab.path("cache").exists());
}

#[test]
fn with_upstream_out_of_reach_a_release_says_what_is_missing_and_what_to_do() {
    let lab = Lab::bare();
    lab.append("gfxforge.toml", &format!("[mirrors]\n'https://' = '{0}/'\nconda-forge = '{0}'", dead_url()));
    let parts = ["cannot get", "llvm", "cannot connect", "[mirrors]", "gfxforge fetch", "gfxforge list"];
    drop(lab.run(&["build", "--rocm", "7.0", "--arch", "gfx1102"]).fails(3, &parts));
}

#[test]
fn outside_a_workspace_the_cache_is_the_users() {
    let lab = Lab::bare();
    let mut command = lab.command(&["show", "--json", "--toolchain", "debian-13"]);
    command.current_dir("/").env("XDG_CACHE_HOME", lab.path("caches"));
    let prefix = crate::lab::Run::of(command).ok().json()["prefix"].clone();
    assert_eq!(prefix, lab.path("caches/gfxforge/roots/debian-13").to_str().unwrap());
}

#[test]
fn init_starts_a_workspace_that_resolves_and_overwrites_nothing() {
    let lab = Lab::bare();
    lab.run(&["init", "new", "--rocm", "7.0", "--arch", "gfx1102,gfx90a", "--name", "ours"])
        .prints(&["extends rocm-7.0"]);
    let shown = lab.run(&["show", "--json", "--workspace", "new"]).ok().json();
    assert_eq!(
        (&shown["toolchain"], &shown["key"]),
        (&"ours".into(), &lab.run(&["show", "--json", "--rocm", "7.0", "--arch", "gfx1102"]).ok().json()["key"])
    );
    assert_eq!(names(&shown["arch"]).len(), 2);
    assert_eq!(lab.run(&["schema", "toolchain"]).ok().stdout, lab.read("new/schemas/toolchain.json"));
    lab.write("new/recipes/comgr.toml", lab.run(&["show", "--file", "recipes/comgr.toml"]).ok().stdout);
    assert_eq!(lab.run(&["show", "--json", "--workspace", "new"]).ok().json()["key"], shown["key"]);

    drop(lab.run(&["init", "--toolchain", "debian-13"]).fails(2, &["gfxforge.toml already exists"]));
    drop(lab.run(&["init", "other", "--toolchain", "debian-13", "--name", "debian-13"]).fails(2, &["cannot name"]));
    assert!(!lab.path("toolchains").exists() && !lab.path("other").exists());
}

#[test]
fn shells_and_man_are_told_of_every_command() {
    let lab = Lab::bare();
    lab.write("completions", lab.run(&["completions", "bash"]).ok().stdout);
    let complete = ". ./completions; COMP_WORDS=(gfxforge image --prof); COMP_CWORD=2; _gfxforge gfxforge --prof image; echo $COMPREPLY";
    assert_eq!(lab.tool(&["bash", "-c", complete]), "--profile\n");
    lab.run(&["man"]).prints(&[".TH gfxforge 1", "GFXFORGE CACHE GC", "\\-\\-remote"]);
}

#[test]
fn tablegen_runs_again_only_when_its_program_arguments_or_includes_change() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.append("toolchains/t.toml", "source.a.path = '../a'");
    lab.write("recipes/a.toml", "cmake.define.CMAKE_PROJECT_INCLUDE = '${file:llvm/tablegen}/inject.cmake'");
    // Its arguments are `FLAG MAIN -o OUTPUT -d DEPFILE`. The second file tells one run from another.
    let program = "#!/bin/sh -e\ninner=$(dirname $2)/inner.td\ngrep -v bad $inner > $4\necho $4: $inner > $6\ndate +%N > $4.beside";
    let body = "add_custom_command(OUTPUT out.inc DEPFILE out.d DEPENDS main.td a-tblgen
            COMMAND ${CMAKE_SOURCE_DIR}/a-tblgen -gen${FLAG} ${CMAKE_SOURCE_DIR}/main.td -o out.inc -d out.d)
        add_custom_target(generate ALL DEPENDS out.inc)
        install(FILES ${CMAKE_BINARY_DIR}/out.inc ${CMAKE_BINARY_DIR}/out.inc.beside DESTINATION .)";
    let files = [
        ("CMakeLists.txt", &*crate::lab::project("NONE", body)),
        ("a-tblgen", program),
        ("main.td", ""),
        ("inner.td", "1"),
    ];
    files.iter().for_each(|(name, text)| lab.write(&format!("a/{name}"), text));
    lab.tool(&["chmod", "+x", "a/a-tblgen"]);
    let in_new_tree = |options: &[&str]| {
        ["cache/work", "cache/v1/keys"].iter().for_each(|folder| lab.remove(folder));
        let built = lab.build(options);
        (built.read("out.inc"), built.read("out.inc.beside"))
    };
    let first = in_new_tree(&[]);
    assert_eq!(in_new_tree(&[]), first);
    assert_ne!(in_new_tree(&["-Da:FLAG=-other"]), first);
    lab.write("a/inner.td", "2");
    assert_eq!(in_new_tree(&[]).0, "2\n");
    lab.write("a/inner.td", "1");
    assert_eq!(lab.build(&[]).read("out.inc.beside"), first.1, "a kept tree follows the includes too");
    lab.append("a/a-tblgen", "\n# Another program.");
    assert_ne!(in_new_tree(&[]), first);
    lab.write("a/inner.td", "bad");
    drop(lab.run(&["build"]).fails(1, &["out.inc"]));
}
