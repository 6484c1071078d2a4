//! Building: what is rebuilt and why, failures, interruptions and the job budget.

use std::process::{Command, Stdio};

use crate::lab::{COPY, Lab, Run, assert_has, echo_project, is_running, project, script_recipe, wait_until};

/// `top` depends on `middle`, which depends on `bottom`; `aside` stands alone.
fn chain() -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["top", "aside"]);
    for (name, depends) in [("bottom", ""), ("middle", "'bottom'"), ("top", "'middle'"), ("aside", "")] {
        let recipe = format!("depends = [{depends}]\n[cmake.define]\nTEXT = '{name} 1'\n");
        lab.component(name, &recipe, &[("CMakeLists.txt", &echo_project(name))]);
    }
    lab
}

#[test]
fn an_empty_recipe_builds_a_library_that_works_after_the_root_is_moved_and_the_cache_is_gone() {
    let lab = Lab::new();
    lab.toolchain(&["app"]);
    let library = project("CXX", "add_library(greet SHARED greet.cpp)\ninstall(TARGETS greet)");
    lab.component(
        "greet",
        "",
        &[("CMakeLists.txt", &library), ("greet.cpp", "#include <cstdio>\nvoid greet() { std::puts(\"hello\"); }")],
    );
    let app = project(
        "CXX",
        "find_library(GREET greet REQUIRED)\nadd_executable(app app.cpp)\ntarget_link_libraries(app ${GREET})\ninstall(TARGETS app)",
    );
    lab.component(
        "app",
        "depends = ['greet']",
        &[("CMakeLists.txt", &app), ("app.cpp", "void greet(); int main() { greet(); }")],
    );

    let built = lab.build(&["--offline"]);
    assert_eq!(built.files(), ["bin/app", "lib/libgreet.so"]);
    std::fs::rename(built.path(""), lab.path("moved")).unwrap();
    std::fs::remove_dir_all(lab.path("cache")).unwrap();
    let mut app = Command::new(lab.path("moved/bin/app"));
    app.env_clear();
    assert_eq!(Run::of(app).ok().stdout, "hello\n");
}

#[test]
fn only_a_changed_component_and_what_depends_on_its_output_are_rebuilt() {
    let lab = chain();
    assert_eq!(lab.build(&[]).built(), ["bottom", "middle", "top", "aside"]);
    assert!(lab.build(&[]).built().is_empty());
    assert!(lab.build(&["--arch", "gfx90a", "-j7"]).built().is_empty());

    lab.append("recipes/middle.toml", "# Only a comment.");
    lab.replace("toolchains/t.toml", "url = 'file://", "url = 'file://localhost");
    assert!(lab.build(&[]).built().is_empty());

    lab.append("recipes/middle.toml", "UNUSED = true");
    assert_eq!(lab.build(&[]).built(), ["middle"], "an unchanged output stops the rebuild");

    lab.replace("recipes/middle.toml", "middle 1", "middle 2");
    lab.run(&["why", "middle"]).prints(&["recipe.define.TEXT changed", "was middle 1", "now middle 2"]);
    lab.run(&["why", "top"]).prints(&["top is unchanged itself", "must be built first: middle"]);
    lab.run(&["why", "bottom"]).prints(&["up to date"]);
    lab.run(&["build", "--dry-run"]).prints(&["middle  would build\n", "top     would build, unless"]);
    let built = lab.build(&[]);
    assert_eq!((built.built(), built.read("middle").as_str()), (vec!["middle", "top"], "middle 2"));
}

#[test]
fn keys_and_digests_do_not_depend_on_the_cache_or_the_workspace() {
    let (first, second) = (chain(), chain());
    assert_eq!(first.run(&["show", "--key"]).ok().stdout, second.run(&["show", "--key"]).ok().stdout);
    let (first, second) = (first.build(&["--only", "middle"]), second.build(&["--only", "middle", "-j1"]));
    assert_eq!(first.files(), ["bottom", "middle"]);
    for field in ["key", "digest"] {
        assert_eq!(first.component("middle")[field], second.component("middle")[field]);
    }
}

#[test]
fn a_define_reaches_one_component_as_plain_text() {
    let lab = chain();
    let built = lab.build(&["--only", "aside", "-D", "aside:TEXT=a=b $(c) `d` ${e}"]);
    assert_eq!(built.read("aside"), "a=b $(c) `d` ${e}");
    assert_eq!(lab.build(&["--only", "aside"]).read("aside"), "aside 1");
}

#[test]
fn variants_conditions_and_extends_shape_the_build() {
    let lab = Lab::new();
    lab.toolchain(&["a", "b"]);
    let recipe = "
        vars.words = ['base']
        cmake.define.TEXT = '${words} ${major}.${minor} $${kept}'
        [[when]]
        version = '>=1.2, <2'
        vars.words = ['new']
        [[when]]
        version = '<1'
        vars.words = ['old']
        [[when]]
        variant = 'lean'
        without = 'b'
        vars.words = 'replaced'";
    lab.component("a", recipe, &[("CMakeLists.txt", &echo_project("a"))]);
    lab.component("b", COPY, &[("b", "")]);
    lab.append("toolchains/t.toml", "[variant.lean]\ndescription = 'No b'\nwithout = ['b']");
    lab.write("mine.toml", "extends = 't'\nvariants = ['lean']");

    assert_eq!(lab.build(&[]).read("a"), "base new 1.2 ${kept}");
    let lean = lab.build(&["--variant", "lean"]);
    assert_eq!((lean.read("a").as_str(), lean.files()), ("replaced 1.2 ${kept}", vec!["a".to_owned()]));
    assert!(lab.build(&["--toolchain", "mine.toml"]).built().is_empty());
}

#[test]
fn a_prebuilt_component_is_used_only_when_asked_for_and_is_reported() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.component("a", "cmake.define.TEXT = 'from source'", &[("CMakeLists.txt", &echo_project("a"))]);
    lab.component("ready", COPY, &[("a", "ready-made")]);
    lab.append("toolchains/t.toml", "[prebuilt.a]\nrecipe = 'ready'");
    let prebuilt = lab.build(&["--prebuilt", "a"]);
    assert_eq!((prebuilt.read("a").as_str(), &prebuilt.component("a")["outcome"]), ("ready-made", &"prebuilt".into()));
    assert_eq!(lab.build(&[]).read("a"), "from source");
}

#[test]
fn a_failed_build_shows_its_first_error_keeps_its_tree_and_loses_nothing() {
    let lab = Lab::new();
    lab.toolchain(&["broken"]);
    lab.component("fine", "", &[("CMakeLists.txt", &echo_project("fine"))]);
    let files = [
        ("CMakeLists.txt", &*project("C", "add_library(x x.c)")),
        ("x.c", "#warning harmless\nint f(void) { return missing; }"),
    ];
    lab.component("broken", "depends = ['fine']", &files);
    lab.append(
        "toolchains/t.toml",
        "[variant.lean]\ndescription = 'Leave it out'\nwithout = ['broken']\noffer-for = ['broken']",
    );

    let source = lab.path("cache/work/t/broken/src/broken/x.c");
    let parts = ["broken failed", "undeclared identifier 'missing'", "logs/t/broken.log", "--variant lean"];
    let run = lab.run(&["build", "--json"]).fails(1, &parts);
    assert!(!run.stderr.contains("harmless") && !run.stderr.contains("--sysroot"), "{}", run.stderr);
    assert_eq!(run.json()["components"][0]["name"], "fine");
    assert_eq!(run.json()["error"]["status"], 1);
    if run.json()["components"][0]["provenance"]["sandboxed"] == true {
        assert!(source.exists());
        assert_has(&lab.read("cache/logs/t/broken.log"), &[&format!("{}:2:", source.display())]);
    }
    lab.run(&["shell", "broken", "--", "cat", "../src/broken/x.c"]).prints(&["return missing"]);
    lab.run(&["why", "fine"]).prints(&["up to date"]);
}

#[test]
fn one_ninja_target_is_built_and_nothing_is_stored() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let body = "add_custom_target(wanted COMMAND touch wanted.txt)\nadd_custom_target(other ALL COMMAND false)";
    lab.component("a", "", &[("CMakeLists.txt", &project("NONE", body))]);
    let folder = lab.build(&["--target", "a:wanted"]).0["build-folders"]["a"].as_str().unwrap().to_owned();
    assert!(std::path::Path::new(&folder).join("wanted.txt").exists());
    lab.run(&["why", "a"]).prints(&["has not been built"]);
    drop(lab.run(&["build", "--target", "a:wantd"]).fails(1, &["unknown target 'wantd'"]));
}

#[test]
#[ignore = "needs user namespaces"]
fn an_interrupted_build_stops_its_children_and_carries_on_where_it_stopped() {
    let lab = Lab::new();
    lab.toolchain(&["slow"]);
    let body = r#"add_custom_command(OUTPUT first COMMAND sh -c "echo ran >> count; touch first" VERBATIM)
        add_custom_command(OUTPUT second DEPENDS first COMMAND sh -c "test -e waiting || { touch waiting; sleep 987; }; touch second" VERBATIM)
        add_custom_target(both ALL DEPENDS second)
        install(FILES ${CMAKE_BINARY_DIR}/count DESTINATION .)"#;
    lab.component("slow", "", &[("CMakeLists.txt", &project("NONE", body))]);
    let child = lab.command(&["build", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| is_running("sleep 987"));
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), rustix::process::Signal::INT).unwrap();
    let run = Run::from(child.wait_with_output().unwrap()).fails(130, &["interrupted"]);
    assert_eq!(run.json()["error"]["status"], 130);
    wait_until(|| !is_running("sleep 987"));
    assert_eq!(lab.build(&[]).read("count"), "ran\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn components_build_at_once_within_one_job_budget() {
    let lab = Lab::new();
    lab.toolchain(&["a", "b"]);
    // The compiler cache is the one folder that builds share. Each job waits until one of the other component has started.
    for (name, other) in [("a", "b"), ("b", "a")] {
        let job = format!(
            "cd $CCACHE_DIR; echo + >> jobs; touch {name}; for i in $(seq 600); do test -e {other} && break; sleep 0.1; done; sleep 0.2; echo - >> jobs; test -e {other}"
        );
        let body = "foreach(n RANGE 5)\nadd_custom_target(job${n} ALL COMMAND sh -e ${CMAKE_SOURCE_DIR}/job.sh)\nendforeach()\ninstall(CODE \"\")";
        // Ninja takes every free token, so neither may start it before both are under way.
        let meet = format!(
            "commands.before = [['sh', '-c', 'cd $CCACHE_DIR; touch {name}0; for i in $(seq 600); do test -e {other}0 && break; sleep 0.1; done']]"
        );
        lab.component(name, &meet, &[("CMakeLists.txt", &project("NONE", body)), ("job.sh", &job)]);
    }
    lab.build(&["-j3"]);
    let jobs =
        std::fs::read_to_string(lab.files("cache/ccache").iter().find(|file| file.ends_with("jobs")).unwrap()).unwrap();
    let running = jobs.lines().scan(0, |running, line| {
        *running += if line == "+" { 1 } else { -1 };
        Some(*running)
    });
    assert!((2..=3).contains(&running.max().unwrap()), "{jobs}");
}

#[test]
fn runs_at_the_same_time_build_each_component_once() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", script_recipe("echo ran >> $CCACHE_DIR/count; sleep 0.3; touch a"));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| assert_eq!(lab.build(&[]).files(), ["a"])))));
    assert_eq!(std::fs::read_to_string(&lab.files("cache/ccache")[0]).unwrap(), "ran\n");
}

#[test]
fn a_dry_run_downloads_and_writes_nothing() {
    let lab = Lab::bare();
    lab.toolchain(&["a"]);
    lab.component("a", "", &[("CMakeLists.txt", &echo_project("a"))]);
    lab.run(&["build", "--dry-run"]).prints(&["a  would build", "Would download: a, host tools"]);
    assert!(!lab.path("cache").exists());
}

#[test]
fn precompiled_headers_and_unity_groups_fall_back_where_they_cannot_work() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let recipe = "[[precompile]]\ntargets = ['app']\nheaders = ['shared.h', 'not-in-this-release.h']\n[[unity]]\ntargets = ['app']";
    let cmake = project(
        "CXX",
        "add_executable(app main.cpp one.cpp two.cpp clash.cpp)\ntarget_include_directories(app PRIVATE .)\ninstall(TARGETS app)",
    );
    let files = [
        ("CMakeLists.txt", &*cmake),
        ("shared.h", "#pragma once\ninline int shared() { return 10; }\n"),
        ("one.cpp", "#include \"shared.h\"\nstatic int own() { return 1; }\nint one() { return own() + shared(); }\n"),
        ("two.cpp", "static int own() { return 2; }\nint two() { return own(); }\n"),
        ("clash.cpp", "static long shared = 20;\nint clash() { return shared; }\n"),
        ("main.cpp", "int one(), two(), clash();\nint main() { return one() + two() + clash(); }\n"),
    ];
    lab.component("a", recipe, &files);
    drop(Run::of(Command::new(lab.build(&[]).path("bin/app"))).exits(33));
    assert_has(&lab.read("cache/logs/t/a.log"), &["cmake_pch.hxx.pch", "clash.cpp without the precompiled header"]);
}

#[test]
fn timings_give_the_chain_that_the_build_waited_for() {
    let lab = crate::remote::stack();
    lab.write("recipes/aside.toml", script_recipe("touch aside") + "depends = ['middle']");
    lab.replace("recipes/top.toml", "['middle']", "['middle', 'aside']");
    let report = lab.build(&["--timings"]).0;
    assert_eq!(report["timings"]["critical-path"], serde_json::json!(["middle", "aside", "top"]));
    assert_has(&lab.read(report["timings-file"].as_str().unwrap()), &["middle → aside → top", "assembling"]);
    assert_eq!(lab.build(&["--timings"]).0["timings"]["critical-path"], serde_json::json!([]));
}

#[test]
fn quiet_leaves_only_errors_and_verbose_shows_what_a_build_prints() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", script_recipe("echo $((6 * 7))"));
    drop(lab.run(&["build", "-v"]).fails(0, &["a: running sh", "a: 42\n"]));
    lab.write("recipes/a.toml", script_recipe("echo more | tee file"));
    assert_eq!(lab.run(&["build", "-q"]).ok().stderr, "");
    assert!(lab.run(&["build", "-q", "--only", "b"]).exits(2).stderr.starts_with("error: unknown component"));
}
