//! The assembled root: where it goes, how it is used, and its closing checks.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::lab::{COPY, Lab, Run, assert_has, project};

fn lab_with_tool() -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    let recipe = "kind = 'copy'
        [use]
        path = ['bin']
        env = { HERE = '${prefix}/x', ODD = \"it's $(text)\", TARGETS = '${arch}' }
        prepend = { SEARCH = '${prefix}/lib' }
        write = { targets = '${arch-list}' }\n";
    lab.component(
        "a",
        recipe,
        &[("bin/tool", "#!/bin/sh\necho \"$HERE|$ODD|$TARGETS|$SEARCH\"; exit ${1-0}"), ("data", "1")],
    );
    lab.append("gfxforge.toml", "arch = 'gfx1102'");
    lab
}

#[test]
fn run_env_and_the_activation_script_select_the_root() {
    let mut lab = lab_with_tool();
    lab.env.insert("SEARCH".into(), "/mine".into());
    drop(lab.run(&["env"]).fails(1, &["not built", "gfxforge build"]));
    let ran = lab.run(&["run", "--", "tool", "7"]).exits(7);
    let root = lab.build(&[]).path("");
    let expected = |root: &std::path::Path| {
        format!("{}|it's $(text)|gfx1102|{}:/mine\n", root.join("x").display(), root.join("lib").display())
    };
    assert_eq!(ran.stdout, expected(&root));

    let in_bash = |script: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-ec", script]).current_dir(lab.path("")).envs(&lab.env);
        Run::of(bash).ok().stdout
    };
    assert_eq!(in_bash(&(lab.run(&["env"]).ok().stdout + "tool")), expected(&root));
    std::fs::rename(&root, lab.path("moved")).unwrap();
    assert_eq!(in_bash(". moved/activate; tool"), expected(&lab.path("moved")));
    assert_eq!(lab.run(&["run", "--json", "--", "tool", "3"]).exits(3).json()["exit-code"], 3);
}

#[test]
fn a_foreign_root_is_used_as_it_is() {
    let lab = lab_with_tool();
    lab.write("rocm/bin/unused", "");
    lab.run(&["run", "--root", "rocm", "--", "sh", "-c", "echo $ROCM_PATH"])
        .prints(&[lab.path("rocm").to_str().unwrap()]);
    drop(lab.run(&["env", "--root", "recipes"]).fails(2, &["is not a ROCm root"]));
}

#[test]
fn each_choice_of_targets_has_a_root_of_its_own() {
    let lab = lab_with_tool();
    let (first, second) = (lab.build(&[]), lab.build(&["--arch", "gfx90a:xnack+,gfx1030"]));
    assert_eq!((first.read("targets").as_str(), second.read("targets").as_str()), ("gfx1102", "gfx1030;gfx90a:xnack+"));
    assert!(second.built().is_empty());
}

#[test]
fn a_users_edits_are_reported_and_never_overwritten() {
    let lab = lab_with_tool();
    let built = lab.build(&["--prefix", "out"]);
    assert_eq!(built.path("data").metadata().unwrap().nlink(), 1);
    lab.write("out/data", "edited");
    lab.write("out/mine", "mine");
    std::fs::remove_file(lab.path("out/bin/tool")).unwrap();
    assert_has(&lab.run(&["build", "--prefix", "out"]).ok().stderr, &["has been edited", "data"]);
    assert!(lab.path("out/bin/tool").exists());

    lab.append("recipes/a.toml", "[output.write]\ndata = '2'\nmine = 'ours'");
    drop(lab.run(&["build", "--prefix", "out"]).fails(1, &["would overwrite your changes to data, mine"]));
    assert_eq!((lab.read("out/data").as_str(), lab.read("out/mine").as_str()), ("edited", "mine"));
    assert_eq!(lab.build(&["--prefix", "fresh"]).read("data"), "2");
}

#[test]
fn a_root_is_updated_in_place_and_loses_what_is_no_longer_built() {
    let lab = lab_with_tool();
    lab.build(&["--prefix", "out"]);
    lab.append("recipes/a.toml", "[output]\nmove = { bin = 'real', data = 'data/inner' }\nlink = { bin = 'real' }");
    assert_eq!(lab.build(&["--prefix", "out"]).files(), ["bin", "data/inner", "real/tool", "targets"]);
    lab.replace(
        "recipes/a.toml",
        "[output]\nmove = { bin = 'real', data = 'data/inner' }\nlink = { bin = 'real' }",
        "",
    );
    assert_eq!(lab.build(&["--prefix", "out"]).files(), ["bin/tool", "data", "targets"]);
}

#[test]
fn a_prefix_with_other_files_is_refused_before_any_work() {
    let lab = lab_with_tool();
    lab.write("taken/thesis.tex", "years of work");
    drop(lab.run(&["build", "--prefix", "taken"]).fails(2, &["is not empty"]));
    lab.run(&["why", "a"]).prints(&["has not been built"]);
}

#[test]
fn checks_close_a_build_and_run_again_only_when_their_components_change() {
    let lab = lab_with_tool();
    lab.write("recipes/files/consumer/CMakeLists.txt", project("CXX", "add_executable(app app.cpp)"));
    lab.write("recipes/files/consumer/app.cpp", "int main() { return 0; }");
    let counter = lab.path("count");
    let checks = format!(
        "[[check]]\nname = 'counts'\nrun = [['sh', '-c', 'tool >> \"$0\"', '{}']]
         [[check]]\nname = 'consumer'\ncmake-project = '${{file:consumer}}'\nrun = [['./build/app']]",
        counter.display()
    );
    lab.append("recipes/a.toml", &checks);
    lab.build(&[]);
    lab.component("unrelated", COPY, &[("unrelated", "")]);
    lab.replace("toolchains/t.toml", "[\"a\"]", "['a', 'unrelated']");
    lab.build(&[]);
    assert_eq!(lab.read("count").lines().count(), 1);

    lab.write("recipes/files/consumer/app.cpp", "int main() { return nothing; }");
    drop(
        lab.run(&["build"])
            .fails(1, &["fails the check \"consumer\"", "'nothing' was not declared", "check-consumer.log"]),
    );
}

#[test]
fn a_check_fails_unless_the_code_is_for_exactly_the_requested_targets() {
    let bundle = |targets: &[&str]| {
        let (mut header, mut code) = (b"__CLANG_OFFLOAD_BUNDLE__".to_vec(), Vec::new());
        header.extend((targets.len() as u64).to_le_bytes());
        for target in targets {
            let (id, object) =
                (format!("hipv4-amdgcn-amd-amdhsa--{target}"), format!("amdhsa.target amdgcn-amd-amdhsa--{target} "));
            [4096 + code.len(), object.len(), id.len()]
                .iter()
                .for_each(|&field| header.extend((field as u64).to_le_bytes()));
            header.extend(id.bytes());
            code.extend(object.bytes());
        }
        header.resize(4096, 0);
        [header, code].concat()
    };
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.component(
        "a",
        &format!("{COPY}[[check]]\nname = 'targets'\nrun = [['cp', '${{file:bundle}}', 'out']]\ncode-objects = 'out'"),
        &[("a", "")],
    );
    lab.write("recipes/files/bundle", bundle(&["gfx90a:xnack+", "gfx1102"]));
    lab.build(&["--arch", "gfx1102,gfx90a:xnack+"]);
    for wrong in ["gfx1102", "gfx1102,gfx90a", "gfx1030,gfx1102,gfx90a:xnack+"] {
        drop(lab.run(&["build", "--arch", wrong]).fails(1, &["holds code for gfx1102, gfx90a:xnack+"]));
    }
}

#[test]
fn a_check_that_an_edited_root_passes_says_nothing_about_a_fresh_one() {
    let lab = lab_with_tool();
    lab.append("recipes/a.toml", "[[check]]\nname = 'data'\nrun = [['grep', 'mended', '${prefix}/data']]");
    drop(lab.run(&["build", "--prefix", "out"]).exits(1));
    lab.write("out/data", "mended");
    lab.build(&["--prefix", "out"]);
    drop(lab.run(&["build", "--prefix", "fresh"]).exits(1));
}

#[test]
fn toolchains_of_one_name_from_different_places_have_roots_of_their_own_in_one_cache() {
    let (shared, labs) = (Lab::bare(), ["one", "other"].map(|text| (text, Lab::bare())));
    let cache = shared.path("cache").display().to_string();
    for (text, lab) in &labs {
        lab.toolchain(&["a"]);
        lab.component("a", crate::lab::COPY, &[("file", text)]);
    }
    let by_name = labs.each_ref().map(|(_, lab)| lab.build(&["--cache", &cache]));
    assert_eq!(by_name.map(|built| built.read("file")), ["one", "other"]);
    shared.write("recipes/a.toml", crate::lab::COPY);
    let by_file =
        labs.each_ref().map(|(_, lab)| shared.build(&["--toolchain", lab.path("toolchains/t.toml").to_str().unwrap()]));
    assert_eq!(by_file.map(|built| built.read("file")), ["one", "other"]);
}
