//! `--arch`.

use serde_json::json;

use crate::lab::{COPY, Lab};

fn lab() -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["plain", "kernels"]);
    lab.component("plain", COPY, &[("plain", "")]);
    lab.component("kernels", &format!("{COPY}output.write.kernels = '${{arch}}'"), &[("unused", "")]);
    lab
}

#[test]
fn targets_are_read_as_users_type_them() {
    let lab = lab();
    for (typed, meant) in [
        (&["GFX1102"][..], json!(["gfx1102"])),
        (&["gfx90a, gfx1102;gfx90a,"], json!(["gfx1102", "gfx90a"])),
        (&["gfx90a:xnack+:sramecc-"], json!(["gfx90a:sramecc-:xnack+"])),
        (&["gfx11-generic", "--arch", "amdgcnspirv"], json!(["amdgcnspirv", "gfx11-generic"])),
    ] {
        assert_eq!(lab.run(&[&["show", "--json", "--arch"], typed].concat()).ok().json()["arch"], meant);
    }
}

#[test]
fn wrong_targets_are_refused() {
    let lab = lab();
    for (typed, complaint) in [
        ("gfx11O2", "did you mean `gfx1102`?"),
        ("gfx1102:xnack+", "unknown gfx1102 feature `xnack`"),
        ("gfx90a:xnack", "write `xnack+` or `xnack-`"),
        ("gfx90a:xnack+:xnack-", "twice"),
        ("gfx90a,gfx90a:xnack+", "cannot bundle"),
        ("native", "found no AMD GPU"),
    ] {
        drop(lab.run(&["build", "--arch", typed]).fails(2, &[complaint]));
    }
    drop(lab.run(&["build"]).fails(2, &["no GPU target was chosen", "--arch"]));
    assert!(!lab.path("cache").exists());
}

#[test]
fn the_machines_gpus_are_the_default() {
    let lab = lab();
    lab.gpus(&[110002, 90010, 110002]);
    assert_eq!(lab.build(&[]).read("kernels"), "gfx1102,gfx90a");
    assert_eq!(lab.build(&["--arch", "native,gfx1030"]).read("kernels"), "gfx1030,gfx1102,gfx90a");
    assert_eq!(lab.build(&["--arch", "gfx942"]).built(), ["kernels"]);
}
