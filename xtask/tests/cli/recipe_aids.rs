//! The files with which the built-in recipes speed up their projects, each on a small project of the same shape.

use crate::lab::{Lab, project};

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
    let files =
        [("CMakeLists.txt", &*project("NONE", body)), ("a-tblgen", program), ("main.td", ""), ("inner.td", "1")];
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

/// A workspace with one component, `a`, in whose project `aid` is included.
fn aided(aid: &str, languages: &str, body: &str, files: &[(&str, &str)]) -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let recipe = format!("cmake.define.CMAKE_PROJECT_INCLUDE = '{aid}'\n");
    lab.component("a", &recipe, &[&[("CMakeLists.txt", &*project(languages, body))], files].concat());
    lab
}

#[test]
fn installing_at_once_gives_the_files_of_the_distribution_in_fewer_steps() {
    let body = "function(component name)
            add_custom_target(install-${name} COMMAND ${CMAKE_COMMAND} --install ${CMAKE_BINARY_DIR} --component ${name}
                COMMENT \"A step of its own for ${name}\")
            add_dependencies(install-${name} ${ARGN})
        endfunction()
        add_subdirectory(inner)
        add_library(unwanted STATIC a.c)
        add_executable(tool EXCLUDE_FROM_ALL a.c)
        add_custom_target(headers)
        install(TARGETS unwanted COMPONENT unwanted)
        install(TARGETS tool COMPONENT tool)
        install(FILES a.c DESTINATION include COMPONENT headers)
        foreach(name unwanted tool headers library)
            component(${name} ${name})
        endforeach()
        component(llvm-libraries install-library)
        add_custom_target(install-distribution)
        add_dependencies(install-distribution install-llvm-libraries install-tool install-headers)";
    let inner = "add_library(library STATIC ../a.c)
        install(TARGETS library COMPONENT library)
        install(FILES ../a.c DESTINATION share COMPONENT library)";
    let files = [("a.c", "int main(void) {}"), ("inner/CMakeLists.txt", inner)];
    let [usual, at_once] = ["install-distribution", "install-at-once"].map(|target| {
        let lab = aided("${file:llvm/install.cmake}", "C", body, &files);
        lab.append("recipes/a.toml", &format!("cmake.install = ['{target}']"));
        let built = lab.build(&[]);
        assert_eq!(
            ["bin/tool", "include/a.c", "lib/liblibrary.a", "share/a.c"].map(|path| built.path(path).exists()),
            [true; 4]
        );
        let log = lab.files("cache/logs").into_iter().find(|path| path.ends_with("a.log")).unwrap();
        (
            built.component("a")["digest"].clone(),
            std::fs::read_to_string(log).unwrap().matches("A step of its own").count(),
        )
    });
    assert_eq!(at_once.0, usual.0);
    assert_eq!((usual.1, at_once.1), (4, 1));
}

#[test]
fn clangs_heap_asks_for_huge_pages_and_does_without_them_in_little_memory() {
    let program = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int main(void) {
            for (int i = 0; i < 100; i++) { char *volatile block = malloc(50000); memset(block, 1, 50000); }
            FILE *maps = fopen("/proc/self/smaps", "r");
            for (char line[500]; fgets(line, sizeof line, maps);)
                if (strstr(line, "VmFlags:") && strstr(line, " hg")) puts("huge");
        }"#;
    let body = "add_executable(clang a.c)\ninstall(TARGETS clang)";
    let lab = aided("${file:llvm/speed}/inject.cmake", "C", body, &[("a.c", program)]);
    let clang = lab.build(&[]).path("bin/clang");
    let within = |kilobytes: &str| lab.tool(&["sh", "-ec", "ulimit -d $1; \"$0\"", clang.to_str().unwrap(), kilobytes]);
    assert_eq!(
        within("1000000").contains("huge"),
        std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists()
    );
    assert_eq!(within("20000"), "");
}
