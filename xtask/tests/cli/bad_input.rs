//! Wrong input gets status 2 before any download, with its place and a suggestion. Untidy input simply works.

use crate::lab::{COPY, Lab};

fn lab() -> Lab {
    let lab = Lab::bare();
    lab.toolchain(&["alpha"]);
    lab.component("alpha", COPY, &[("file", "content")]);
    lab.append("toolchains/t.toml", "[variant.lean]\ndescription = 'Less'");
    lab
}

#[track_caller]
fn assert_refused(lab: &Lab, options: &[&str], parts: &[&str]) {
    let run = lab.run(&[&["build", "--json"], options].concat()).fails(2, parts);
    assert_eq!(run.json()["error"]["status"], 2);
    assert!(!lab.path("cache").exists());
}

#[test]
fn mistakes_in_recipes() {
    for (line, parts) in [
        ("depend = ['x']", &["unknown key `depend`", "did you mean `depends`?"][..]),
        ("cmake.defines.A = 1", &["did you mean `define`?"]),
        ("depends = ['alpah']", &["unknown component `alpah`", "did you mean `alpha`?"]),
        ("depends = ['alpha']", &["cycle: alpha -> alpha"]),
        ("depends = 'alpha'", &["expected a sequence"]),
        ("source = 'alpah'", &["unknown source `alpah`"]),
        ("when = [{ variant = 'laen' }]", &["unknown variant `laen`", "`lean`"]),
        ("when = [{ version = '~1' }]", &["not a version range"]),
        ("when = [{ with = 'alpah' }]", &["unknown component"]),
        ("output.write.x = '${rot}'", &["unknown variable `rot`", "`root`"]),
        ("output.write.'../x' = ''", &["inside its tree"]),
        ("output.drop = ['[a']", &["bad pattern"]),
        ("output.drop = ['${root}/lib']", &["can match nothing"]),
        ("vars.a = 1.10", &["a string in quotes"]),
        ("patch = [{ file = 'missing.patch' }]", &["unknown patch `missing.patch`"]),
        ("subdir = \"open", &[]),
    ] {
        let lab = lab();
        lab.append("recipes/alpha.toml", line);
        assert_refused(&lab, &[], &[parts, &["recipes/alpha.toml:2:"]].concat());
    }
}

#[test]
fn mistakes_in_toolchains() {
    for (source, parts) in [
        ("url = 'https://example.com/a.tar.gz'", &["`beta` is not pinned", "sha256"][..]),
        ("git = 'https://example.com/a.git'\ntrack = 'main'", &["`beta` is not pinned", "commit"]),
        ("git = 'https://example.com/a.git'\ncommit = 'main'", &["does not pin a commit"]),
        ("url = 'https://example.com/a.tar.gz'\nsha256 = 'abc'", &["64 hexadecimal digits"]),
        ("url = 'https://example.com/a.tar.gz'\npath = '.'", &["exactly one way"]),
        ("path = '.'\nversion = 'rocm-7.0'", &["does not start with a number"]),
        ("path = '.'\nversion = 7.0", &["put it in quotes"]),
        ("from = 'beta'", &["cycle: beta -> beta"]),
        ("sha265 = ''", &["did you mean `sha256`?"]),
    ] {
        let lab = lab();
        lab.append("toolchains/t.toml", &format!("[source.beta]\n{source}"));
        assert_refused(&lab, &[], &[parts, &["toolchains/t.toml:"]].concat());
    }
}

#[test]
fn cycles_name_their_path() {
    let lab = lab();
    lab.append("recipes/alpha.toml", "depends = ['beta']");
    lab.component("beta", "depends = ['alpha']", &[]);
    assert_refused(&lab, &[], &["alpha -> beta -> alpha", "recipes/beta.toml:1:"]);
    lab.write("toolchains/u.toml", "extends = 'v'");
    lab.write("toolchains/v.toml", "extends = 'u'");
    assert_refused(&lab, &["--toolchain", "u"], &["u -> v -> u", "toolchains/v.toml:1:"]);
}

#[test]
fn mistakes_on_the_command_line() {
    let lab = lab();
    for (options, complaint) in [
        (&["--rocm", "7.9"][..], "unknown toolchain `rocm-7.9`"),
        (&["--toolchain", "debian13"], "did you mean `debian-13`?"),
        (&["--toolchain", "missing.toml"], "missing.toml"),
        (&["--variant", "laen"], "did you mean `lean`?"),
        (&["--only", "alpah"], "did you mean `alpha`?"),
        (&["--host", "clong"], "did you mean `clang`?"),
        (&["--prebuilt", "alpha"], "unknown prebuilt component"),
        (&["-D", "KEY=1"], "COMPONENT:KEY=VALUE"),
        (&["-D", "alpah:KEY=1"], "did you mean `alpha`?"),
        (&["-D", "alpha:KEY=1"], "has no effect"),
        (&["--source", "alpha"], "NAME=DIR"),
        (&["--source", "alpha=missing"], "missing"),
        (&["--target", "gfx1102"], "goes with `--arch`"),
        (&["--jobs", "0"], "--jobs"),
        (&["--archs", "gfx1102"], "--arch"),
    ] {
        assert_refused(&lab, options, &[complaint]);
    }
}

#[test]
fn files_saved_on_windows_give_the_same_keys() {
    let lab = lab();
    lab.append("recipes/alpha.toml", "output.write.a = '''\ntwo\nlines'''\noutput.write.b = '${text:b}'");
    lab.write("recipes/files/b", "two\nlines\n");
    let key = lab.run(&["show", "--key"]).ok().stdout;
    let hash = lab.read("toolchains/t.toml").split("sha256 = '").nth(1).unwrap()[..64].to_owned();
    lab.replace("toolchains/t.toml", &hash, &hash.to_uppercase());
    for file in ["toolchains/t.toml", "recipes/alpha.toml", "recipes/files/b", "gfxforge.toml"] {
        lab.write(file, format!("\u{feff}{}", lab.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(lab.run(&["show", "--key"]).ok().stdout, key);
    assert_eq!(lab.build(&[]).read("a"), "two\nlines");
}

#[test]
fn a_newcomers_mistakes_in_a_recipe_are_named() {
    let lab = Lab::new();
    lab.toolchain(&["a"]);
    lab.archive_source("a", &[("bin/tool", "")]);
    drop(lab.run(&["build"]).fails(2, &["a new one needs recipes/a.toml"]));
    let dest = format!("{}/dest/var/tmp/gfxforge/work/root", lab.path("cache/work/t/a").display());
    for (recipe, status, complaint) in [
        ("kind = 'commands'\ncommands.after = [[]]", 2, "recipes/a.toml: a command has no words"),
        ("kind = 'commands'\ncommands.after = [['touch', '${dest}${root}/file']]", 1, &*dest),
        ("kind = 'commands'", 0, "`a` has no output"),
        ("kind = 'copy'\noutput.keep = ['bni']", 0, "`a` has no output"),
        ("kind = 'copy'\nsubdir = 'bin'", 0, "have no effect"),
    ] {
        lab.write("recipes/a.toml", recipe);
        drop(lab.run(&["build"]).fails(status, &[complaint]));
    }
    drop(lab.run(&["verify", "--skip", "a"]).fails(2, &["no component to verify"]));
    drop(lab.run(&["test", "--arch", "gfx1102"]).fails(2, &["the default suite `smoke` needs clr", "`--suite`"]));
    drop(
        lab.run(&["show", "--file", "recipes/suites/smok.toml"])
            .fails(2, &["did you mean `recipes/suites/smoke.toml`"]),
    );
    lab.append("toolchains/t.toml", "[source.b]\nurl = '../b.tar.gz'");
    drop(lab.run(&["update"]).fails(2, &["is not an http, https or file URL", "url = '../b.tar.gz'"]));
}
