//! Output rules, and what recipes expect of a build.

use crate::lab::{COPY, Lab, project, script_recipe};

#[test]
fn outputs_are_dropped_moved_rewritten_and_tagged() {
    let lab = Lab::new();
    lab.toolchain(&["user"]);
    let rules = r##"
        [output]
        drop = ["share/doc"]
        move = { "." = "lib/a", "bin/tool" = "bin/renamed" }
        write = { "bin/script" = "#!/bin/sh\necho ${version}" }
        link = { a = "lib/a" }
        build-only = ["**/*.a"]
        [[output.replace]]
        files = "**/*.h"
        from = 'old\d+'
        to = "$1 new""##;
    let files = [("bin/tool", "#!"), ("share/doc/x", ""), ("x.h", "old12"), ("x.a", "for builds")];
    lab.component("a", &format!("{COPY}{rules}"), &files);
    lab.write(
        "recipes/user.toml",
        script_recipe("cat ${root}/a/x.a > seen; ${root}/bin/script >> seen") + "depends = ['a']",
    );
    let built = lab.build(&[]);
    assert_eq!(built.files(), ["a", "bin/renamed", "bin/script", "lib/a/x.h", "seen"]);
    assert_eq!((built.read("a/x.h").as_str(), built.read("seen").as_str()), ("$1 new", "for builds1.2.3\n"));
}

#[test]
fn links_and_package_files_that_name_the_prefix_become_relative() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let script = "mkdir -p lib/cmake; echo ${root}/include | tee lib/cmake/a.cmake > lib/a.pc; ln -s ${root}/lib/a.pc lib/cmake/link";
    lab.write("recipes/a.toml", script_recipe(script));
    let built = lab.build(&[]);
    assert_eq!(built.read("lib/cmake/a.cmake"), "${CMAKE_CURRENT_LIST_DIR}/../../include\n");
    assert_eq!(built.read("lib/cmake/link"), "${pcfiledir}/../include\n");
}

#[test]
fn installing_outside_the_prefix_fails() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.component("a", "", &[("CMakeLists.txt", &project("NONE", "install(FILES CMakeLists.txt DESTINATION /etc/a)"))]);
    drop(lab.run(&["build"]).fails(1, &["outside its prefix: /etc/a/CMakeLists.txt"]));
}

#[test]
fn two_components_may_not_claim_one_file() {
    let lab = Lab::new();
    lab.toolchain(&["a", "b"]);
    lab.component("a", COPY, &[("bin/tool", "the same")]);
    lab.component("b", COPY, &[("bin/tool", "the same")]);
    drop(lab.run(&["build"]).fails(1, &["`a` and `b` both install `bin/tool`"]));
}

/// comgr once found no translator, turned SPIR-V off, and built.
#[test]
fn a_feature_that_is_quietly_lost_fails_the_build() {
    let lab = Lab::new();
    lab.toolchain(&["comgr"]);
    let body = "find_path(HEADER translator.h)\nadd_library(comgr SHARED comgr.c)\ninstall(TARGETS comgr)
        if(HEADER)\nset(SPIRV TRUE CACHE BOOL \"\")\ntarget_compile_definitions(comgr PRIVATE SPIRV)\ninstall(FILES comgr.c DESTINATION spirv)
        else()\nset(SPIRV FALSE CACHE BOOL \"\")\nendif()";
    lab.component(
        "comgr",
        "",
        &[("CMakeLists.txt", &project("C", body)), ("comgr.c", "#ifdef SPIRV\nvoid translate(void) {}\n#endif\n")],
    );
    lab.component("translator", COPY, &[("include/translator.h", "")]);
    lab.write("patches/probes/translator.cpp", "#include <translator.h>");
    let expectations = [
        ("cache = { SPIRV = true }", "CMake's SPIRV is `FALSE`, not `ON`"),
        ("symbols = { 'lib/libcomgr.so' = ['translate'] }", "does not define `translate`"),
        ("files = ['spirv/*.c']", "no file matches `spirv/*.c`"),
        ("compiles = ['translator.cpp']", "the probe translator.cpp does not compile"),
    ];
    for (expectation, complaint) in expectations {
        lab.write("recipes/comgr.toml", format!("[expect]\n{expectation}"));
        drop(lab.run(&["build"]).fails(1, &["comgr failed", complaint]));
    }
    lab.write(
        "recipes/comgr.toml",
        format!("depends = ['translator']\n[expect]\n{}", expectations.map(|(line, _)| line).join("\n")),
    );
    assert_eq!(lab.build(&[]).built(), ["translator", "comgr"]);
}

#[test]
fn a_dangling_link_is_not_an_expected_file() {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.component(
        "a",
        &format!("{COPY}output.link.'libx.so' = 'libx.so.1'\nexpect.files = ['libx.so']"),
        &[("other", "")],
    );
    drop(lab.run(&["build"]).fails(1, &["no file matches `libx.so`"]));
}
