//! Working on a component: local checkouts, debugging, and edits in a kept tree.

use std::process::Command;

use crate::lab::{COPY, Lab, Run, assert_has, echo_project, project};

fn lab_with_checkout() -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["app"]);
    let cmake = project("CXX", "add_executable(app main.cpp value.cpp)\ninstall(TARGETS app)");
    let files = [
        ("CMakeLists.txt", &*cmake),
        ("main.cpp", "int value();\nint main() { return value(); }\n"),
        ("value.cpp", "int value() { return 1; }\n"),
        (".gitignore", "ignored\n"),
    ];
    lab.component("bottom", "", &[("CMakeLists.txt", &echo_project("bottom"))]);
    lab.component("app", "depends = ['bottom']\n[[unity]]\ntargets = ['app']\n", &files);
    lab.commit("checkout", &files);
    lab
}

fn value_of(lab: &Lab, options: &[&str]) -> Option<i32> {
    Run::of(Command::new(lab.build(options).path("bin/app"))).code
}

const LOCAL: &[&str] = &["--source", "app=checkout"];

#[test]
fn an_edit_recompiles_one_file_and_the_checkout_is_never_written_to() {
    let lab = lab_with_checkout();
    let times = || {
        Vec::from_iter(
            walkdir::WalkDir::new(lab.path("checkout"))
                .sort_by_file_name()
                .into_iter()
                .map(|entry| entry.unwrap().metadata().unwrap().modified().unwrap()),
        )
    };
    assert_eq!(value_of(&lab, LOCAL), Some(1));

    lab.replace("checkout/value.cpp", "1", "2");
    let before = times();
    let built = lab.build(LOCAL);
    assert_eq!(times(), before);
    assert_eq!(built.built(), ["app"]);
    assert_eq!(built.component("app")["provenance"]["incremental"], true);
    let log = walkdir::WalkDir::new(lab.path("cache/logs"))
        .into_iter()
        .flatten()
        .find(|entry| entry.file_name() == "app.log")
        .unwrap();
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("value.cpp.o") && !log.contains("main.cpp.o") && !log.contains("running cmake"), "{log}");
    assert_eq!(value_of(&lab, LOCAL), Some(2));

    lab.write("checkout/ignored", "build litter");
    assert!(lab.build(LOCAL).built().is_empty());
    lab.replace("checkout/value.cpp", "2", "1");
    assert!(lab.build(LOCAL).built().is_empty(), "the first state is still in the store");
    lab.append("checkout/main.cpp", "// Now only this file is new, yet value.cpp differs from the tree's.");
    assert_eq!(value_of(&lab, LOCAL), Some(1));
}

#[test]
fn diagnostics_the_compilation_database_and_debug_information_lead_to_the_checkout() {
    let lab = lab_with_checkout();
    let (options, source) =
        ([LOCAL, &["--debug", "app"]].concat(), lab.path("checkout/value.cpp").display().to_string());
    let built = lab.build(&options);
    let database: serde_json::Value =
        serde_json::from_str(&lab.read(built.0["compile-commands"]["app"].as_str().unwrap())).unwrap();
    assert_eq!(database[1]["file"], source);
    assert!(std::path::Path::new(database[1]["arguments"][0].as_str().unwrap()).exists());
    let program = std::fs::read(built.path("bin/app")).unwrap();
    assert!(memchr::memmem::find(&program, source.as_bytes()).is_some());

    lab.replace("checkout/value.cpp", "1", "nothing");
    drop(lab.run(&[&["build"], &options[..]].concat()).fails(1, &[&format!("{source}:1")]));
}

#[test]
fn a_folder_is_keyed_by_its_content_even_inside_a_repository_that_ignores_it() {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", COPY);
    lab.append("toolchains/t.toml", "[source.a]\npath = '../scratch'");
    lab.write("scratch/file", "1");
    assert_eq!(lab.build(&[]).read("file"), "1");
    lab.write("scratch/file", "2");
    assert_eq!(lab.build(&[]).read("file"), "2");
    let key = lab.run(&["show", "--key"]).ok().stdout;
    std::fs::rename(lab.path("scratch"), lab.path("elsewhere")).unwrap();
    assert_eq!(lab.run(&["show", "--key", "--source", "a=elsewhere"]).ok().stdout, key);
    drop(lab.run(&["build"]).fails(2, &["scratch` does not exist"]));
}

#[test]
fn edits_in_a_kept_tree_become_a_patch_and_are_never_lost() {
    let lab = lab_with_checkout();
    drop(lab.run(&["patch", "app"]).fails(2, &["no kept build tree"]));
    drop(
        lab.run(&["shell", "app", "--", "sh", "-c", "sed -i s/1/5/ ../src/app/value.cpp; echo new > ../src/app/added"])
            .ok(),
    );
    drop(lab.run(&["shell", "app", "--", "sh", "-c", "ninja && ./app"]).exits(5));
    lab.run(&["patch", "app", "--name", "five"]).prints(&["file = \"app/five.patch\""]);
    assert_has(&lab.read("patches/app/five.patch"), &["+int value() { return 5; }", "+++ b/added"]);

    assert_has(&lab.run(&["build"]).ok().stderr, &["edits in the build tree of app", "saved in"]);
    let saved = std::fs::read_dir(lab.path("cache/edits")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(std::fs::read_to_string(saved).unwrap(), lab.read("patches/app/five.patch"));
    assert_eq!(value_of(&lab, &[]), Some(1));
    lab.append("recipes/app.toml", "[[patch]]\nfile = 'app/five.patch'");
    assert_eq!(value_of(&lab, &[]), Some(5));
}

#[test]
fn a_reused_tree_follows_new_defaults_and_new_files_and_never_serves_a_clean_build() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let cmake = |default: &str| {
        project(
            "NONE",
            &format!(
                "set(NAME {default} CACHE STRING \"\")\nfile(GLOB data *.dat)\ninstall(FILES ${{data}} DESTINATION ${{NAME}})"
            ),
        )
    };
    lab.component("a", "", &[("CMakeLists.txt", &cmake("pinned")), ("1.dat", "")]);
    lab.commit("checkout", &[("CMakeLists.txt", &cmake("old")), ("1.dat", "")]);
    let local = || lab.build(&["--source", "a=checkout"]).files();
    assert_eq!(local(), ["old/1.dat"]);
    lab.write("checkout/CMakeLists.txt", cmake("new"));
    assert_eq!(local(), ["new/1.dat"]);
    lab.write("checkout/2.dat", "");
    assert_eq!(local(), ["new/1.dat", "new/2.dat"]);
    lab.build(&["--source", "a=checkout", "--prefix", "checkout/install"]);
    assert!(lab.build(&["--source", "a=checkout"]).built().is_empty(), "a root inside the checkout is not source");

    drop(lab.run(&["shell", "a", "--", "cmake", "-DNAME=by-hand", "."]).ok());
    assert_eq!(lab.build(&["--keep-trees"]).files(), ["pinned/1.dat"]);
    assert_eq!(lab.build(&[]).built(), ["a"]);
}

#[test]
fn a_patch_for_a_built_in_recipe_comes_with_a_warning_against_replacing_it() {
    let lab = Lab::new();
    lab.toolchain(&["rocm-cmake"]);
    lab.archive_source("rocm-cmake", &[("CMakeLists.txt", &project("NONE", ""))]);
    drop(lab.run(&["shell", "rocm-cmake", "--", "sh", "-c", "echo new > ../src/rocm-cmake/added"]).ok());
    lab.run(&["patch", "rocm-cmake", "--name", "new"]).prints(&["recipes/rocm-cmake.toml in the workspace replaces"]);
}

#[test]
fn a_cached_component_says_that_it_lacks_the_edits_in_its_tree() {
    let lab = lab_with_checkout();
    drop(lab.build(&[]));
    drop(lab.run(&["shell", "app", "--", "true"]).ok());
    assert!(!lab.run(&["build"]).ok().stderr.contains("warning"));
    drop(lab.run(&["shell", "app", "--", "sed", "-i", "s/1/5/", "../src/app/value.cpp"]).ok());
    drop(lab.run(&["build"]).fails(0, &["edits in the build tree of app are not part of this build"]));
}

#[test]
fn a_patch_that_conflicts_can_be_written_again_in_the_shell() {
    let lab = lab_with_checkout();
    lab.write("patches/app/old.patch", "--- a/value.cpp\n+++ b/value.cpp\n@@ -1 +1 @@\n-gone\n+new\n");
    lab.append("recipes/app.toml", "[[patch]]\nfile = 'app/old.patch'");
    drop(lab.run(&["build"]).fails(1, &["`gfxforge shell app`"]));
    drop(
        lab.run(&["shell", "app", "--", "sed", "-i", "s/1/5/", "../src/app/value.cpp"])
            .fails(0, &["goes without that patch"]),
    );
    lab.write("patches/app/old.patch", lab.run(&["patch", "app"]).ok().stdout);
    assert_eq!(value_of(&lab, &[]), Some(5));
}
