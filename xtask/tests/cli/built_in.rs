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
