//! `probe`, on roots that are small enough to write out.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::lab::Lab;

/// A root whose LLVM calls itself 20, and has or lacks one member.
fn write_root(lab: &Lab, name: &str, member: &str) {
    let config = format!("{name}/lib/llvm/bin/llvm-config");
    lab.write(
        &config,
        "#!/bin/sh\ncase $1 in --version) echo 20.0.0git;; --assertion-mode) echo OFF;; *) exit 1;; esac",
    );
    std::fs::set_permissions(lab.path(&config), PermissionsExt::from_mode(0o755)).unwrap();
    for header in ["Config/llvm-config.h", "IR/DIBuilder.h", "TargetParser/Triple.h"] {
        lab.write(&format!("{name}/lib/llvm/include/llvm/{header}"), "");
    }
    lab.write(
        &format!("{name}/lib/llvm/include/llvm/IR/Module.h"),
        format!("namespace llvm {{ struct Triple {{}}; struct Module {{ {member} }}; }}"),
    );
}

#[test]
fn two_roots_of_one_version_are_told_apart_by_their_api() {
    const FACT: &str = "llvm.api.module-takes-triple";
    let lab = Lab::bare();
    write_root(&lab, "old", "void setTargetTriple(const char *);");
    write_root(&lab, "new", "void setTargetTriple(Triple);");
    let report = lab.run(&["probe", "--root", "old", "--json"]).ok();
    let facts = &report.json()["facts"];
    assert_eq!([&facts["llvm.version"], &facts["llvm.assertions"], &facts[FACT]], ["20.0.0git", "OFF", "no"]);
    assert_eq!([&facts["clang.version"], &facts["comgr.spirv"]], [&Value::Null; 2], "what the root lacks is unknown");

    lab.write("saved.json", &report.stdout);
    for other in ["old", "saved.json"] {
        assert_eq!(
            lab.run(&["probe", "--root", "new", "--compare", other, "--json"]).ok().json()["differing"],
            json!([FACT])
        );
    }
    std::fs::remove_dir_all(lab.path("old/lib/llvm/include")).unwrap();
    assert_eq!(lab.run(&["probe", "--root", "old", "--json"]).ok().json()["facts"][FACT], Value::Null);
}

#[test]
fn a_workspace_adds_questions_to_the_built_in_ones() {
    let lab = Lab::bare();
    write_root(&lab, "root", "int mine;");
    lab.write("patches/probes/mine.cpp", "#include <llvm/IR/Module.h>\nint probe = llvm::Module().mine;");
    lab.write(
        "patches/probes/mine.toml",
        "[fact.mine]\nneeds = 'llvm.headers'\nrun = [['sh', '${file:probe/compile.sh}', '${prefix}', '${probes}/mine.cpp']]",
    );
    let facts = &lab.run(&["probe", "--root", "root", "--json"]).ok().json()["facts"];
    assert_eq!([&facts["mine"], &facts["llvm.version"]], ["yes", "20.0.0git"]);
}
