//! Outputs that would not work everywhere, and surroundings that must not reach one.

use crate::lab::{COPY, Lab, project, script_recipe};

#[test]
fn each_fault_of_an_output_is_named_and_nothing_is_stored() {
    let lab = Lab::new();
    lab.toolchain(&["faulty"]);
    lab.component("below", COPY, &[("taken", "")]);
    let compile = "${cc} ${host-flags} ${host-link-flags} -shared -fPIC ${build}/a.c";
    let script = format!(
        "echo \"int a;\" > ${{build}}/a.c; {compile} -o absolute.so -Wl,-rpath,/opt/rocm/lib; {compile} -o needy.so ${{host}}/lib/libz.so
        {compile} -o fine.so -Wl,-soname,fine.so; mkdir far; {compile} -o far/lost.so fine.so; {compile} -o far/found.so fine.so -Wl,-rpath,\\$ORIGIN/..
        ln -s nowhere dangling; ln -s /etc/passwd escaping; ln -s ${{build}}/a.c temporary; ln -s taken fine; touch taken
        echo \"#!${{host}}/bin/python\" > script; echo ${{build}}/a > a.cmake; echo ${{host}}/lib > a.pc; echo \"{}/ccache\" > cached",
        lab.path("cache").display()
    );
    lab.write("recipes/faulty.toml", script_recipe(&script) + "depends = ['below']\n");
    let faults = [
        "`absolute.so` has `/opt/rocm/lib` in its RUNPATH",
        "`needy.so` needs libz.so.1, which is neither glibc's nor on its RUNPATH",
        "`far/lost.so` needs fine.so",
        "`dangling` is a link that leads nowhere",
        "`escaping` is a link that leads outside the root",
        "`temporary` is a link that leads outside the root",
        "`taken` is also installed by a dependency",
        "`script` holds the path of the build",
        "`a.cmake` holds the path of the build",
        "`a.pc` holds the path of the build",
        "`cached` holds the path of the cache",
    ];
    let run = lab.run(&["build"]).fails(1, &faults);
    assert_eq!((run.stderr.matches("\n  `").count(), lab.files("cache/v1/keys").len()), (faults.len(), 1));

    let allowed = "audit.libraries = ['libz.so.1']\naudit.exempt = ['absolute.so', 'far', 'dangling', 'escaping', 'temporary', 'script', 'a.*']";
    lab.append("recipes/faulty.toml", &format!("{allowed}\noutput.drop = ['taken', 'cached']"));
    assert_eq!(lab.build(&[]).built(), ["faulty"]);
}

#[test]
fn a_program_that_needs_a_newer_glibc_is_refused() {
    let lab = Lab::new();
    lab.toolchain(&["new"]);
    let compile = "${cc} ${host-flags} ${host-link-flags} -shared -fPIC -nostdlib";
    let script = format!(
        "cd ${{build}}; echo \"void f(void) {{}}\" > c.c; echo \"GLIBC_2.34 {{ f; }};\" > map; echo \"void f(void), *g = f;\" > a.c
        {compile} c.c -o libc.so.6 -Wl,-soname,libc.so.6,--version-script=map; {compile} a.c libc.so.6 -o ${{dest}}${{root}}/a.so"
    );
    lab.write("recipes/new.toml", script_recipe(&script));
    drop(lab.run(&["build"]).fails(1, &["`a.so` needs glibc 2.34"]));
}

/// A project that takes whatever it can find, from a repository and with a patch.
fn greedy_lab() -> Lab {
    let lab = Lab::new();
    let body = "find_package(hip QUIET PATHS /opt/rocm)\nfind_program(HIPCC hipcc)\nfind_package(Git)
        execute_process(COMMAND git describe --always OUTPUT_VARIABLE described ERROR_QUIET)
        file(WRITE ${CMAKE_BINARY_DIR}/found \"${hip_FOUND} ${HIPCC} ${described} $ENV{ROCM_PATH} ${CMAKE_C_FLAGS}\")
        add_library(a SHARED a.c)\ninstall(TARGETS a)\ninstall(FILES ${CMAKE_BINARY_DIR}/found a.c DESTINATION .)";
    let commit = lab.commit("repository", &[("CMakeLists.txt", &project("C", body)), ("a.c", "int a = 1;\n")]);
    lab.toolchain(&["greedy"]);
    lab.append(
        "toolchains/t.toml",
        &format!("[source.greedy]\ngit = '{}'\ncommit = '{commit}'", lab.git_url("repository")),
    );
    lab.write("patches/two.patch", "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-int a = 1;\n+int a = 2; \n");
    lab.write("recipes/greedy.toml", "[[patch]]\nfile = 'two.patch'");
    lab.write("decoy/lib/cmake/hip/hip-config.cmake", "");
    lab.write("decoy/bin/hipcc", "#!/bin/sh");
    lab.tool(&["chmod", "+x", "decoy/bin/hipcc"]);
    lab
}

#[test]
fn a_decoy_rocm_hostile_flags_git_settings_and_an_enclosing_repository_change_nothing() {
    let mut lab = greedy_lab();
    let clean = lab.build(&[]);
    lab.write(
        "gitconfig",
        "[core]\nautocrlf = true\neol = crlf\nsymlinks = false\n[apply]\nwhitespace = error\n[diff]\nnoprefix = true\n",
    );
    lab.write(".gitattributes", "* text eol=crlf ident");
    lab.git("", &["init"]);
    lab.git("", &["commit", "--allow-empty", "--message", "Outer"]);
    let decoy = lab.path("decoy").display().to_string();
    let path = format!("{decoy}/bin:{}", std::env::var("PATH").unwrap());
    let names = ["ROCM_PATH", "HIP_PATH", "CMAKE_PREFIX_PATH", "CPATH", "LIBRARY_PATH", "LD_RUN_PATH", "CC", "DESTDIR"];
    let flags =
        ["CFLAGS", "CXXFLAGS", "LDFLAGS", "CCC_OVERRIDE_OPTIONS"].map(|name| (name, "--no-such-flag".to_owned()));
    let git = [("GIT_CONFIG_GLOBAL", "gitconfig"), ("GIT_DIR", ".git")]
        .map(|(name, file)| (name, lab.path(file).display().to_string()));
    let hostile = names.map(|name| (name, decoy.clone())).into_iter().chain(flags).chain(git).chain([("PATH", path)]);
    lab.env.extend(hostile.map(|(name, value)| (name.to_owned(), value)));
    for options in [&[][..], &["--no-sandbox"]] {
        lab.add_cache("other");
        assert_eq!(lab.build(&[&["--cache", "other"], options].concat()).contents(), clean.contents());
    }
}

#[test]
#[ignore = "needs root, to mount a decoy on /opt"]
fn a_rocm_in_the_default_place_is_never_used() {
    let lab = greedy_lab();
    let clean = lab.build(&[]);
    for option in ["--offline", "--no-sandbox"] {
        lab.add_cache("other");
        let script = "mount -t tmpfs none /opt; cp -r decoy /opt/rocm; exec \"$@\"";
        let words = [
            "unshare",
            "--mount",
            "sh",
            "-ec",
            script,
            "sh",
            env!("CARGO_BIN_EXE_gfxforge"),
            "build",
            "--json",
            "--cache",
            "other",
            option,
        ];
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&lab.tool(&words)).unwrap()["digest"],
            clean.0["digest"],
            "{option}"
        );
    }
}

/// ccache once answered with the precompiled header of B after the checkout had gone back to A.
#[test]
fn going_from_a_to_b_and_back_gives_a_again() {
    let lab = Lab::new();
    lab.toolchain(&["library"]);
    lab.write("recipes/library.toml", "[[precompile]]\ntargets = ['a']\nheaders = ['value.h']");
    lab.append("toolchains/t.toml", "[source.library]\npath = '../checkout'");
    lab.write(
        "checkout/CMakeLists.txt",
        project("CXX", "include_directories(.)\nadd_library(a SHARED a.cpp b.cpp c.cpp)\ninstall(TARGETS a)"),
    );
    let digest_with = |value: u8, comment: u8| {
        lab.write("checkout/value.h", format!("#pragma once\nconstexpr int value = {value};"));
        lab.write("checkout/README", [comment]);
        ["a", "b", "c"].iter().for_each(|name| {
            lab.write(&format!("checkout/{name}.cpp"), format!("#include <value.h>\nint {name}() {{ return value; }}"))
        });
        lab.build(&[]).0["digest"].clone()
    };
    let [first, second, third] = [digest_with(1, 1), digest_with(2, 2), digest_with(1, 3)];
    assert!(first == third && first != second);
    assert!(lab.files("cache/work").iter().any(|file| file.extension().is_some_and(|ending| ending == "pch")));
}
