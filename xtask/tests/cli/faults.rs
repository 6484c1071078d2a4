//! Kills, interrupts, full disks, damage and crowds. Whatever happens, the next run gives the right toolchain.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{
    Built, COPY, Lab, Run, archive, flip_a_byte, is_running, noise, project, script_recipe, sha256, wait_until,
};
use crate::remote::stack;
use crate::server::{Server, response};

/// A download of many files, a CMake project whose commands must not run twice in one tree, and a script above them.
fn busy_lab() -> Lab {
    let lab = Lab::new();
    lab.toolchain(&["last"]);
    let files = Vec::from_iter((0..150).map(|index| (format!("share/{}/{index}", index % 7), noise(index, 4000))));
    let bytes = archive("top/", &Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), text.as_str()))));
    let (hash, server) = (sha256(&bytes), Server::of_files(vec![("/many.tar.gz".into(), bytes)]));
    lab.append("toolchains/t.toml", &format!("[source.many]\nurl = '{}/many.tar.gz'\nsha256 = '{hash}'", server.url));
    lab.write("recipes/many.toml", COPY);
    let body = "add_custom_command(OUTPUT slow COMMAND sh -c \"echo 1 > slow; sleep 0.05; echo 2 >> slow\" VERBATIM)
        add_custom_target(made ALL DEPENDS slow)\nadd_library(a SHARED a.c)\ninstall(TARGETS a)
        install(FILES ${CMAKE_BINARY_DIR}/slow ${CMAKE_BINARY_DIR}/before DESTINATION .)";
    let commands = "depends = ['many']\ncommands.before = [['sh', '-c', 'echo once >> before']]
        commands.after = [['sh', '-c', 'echo once >> after; sleep 0.03; cp after ${dest}${root}']]";
    lab.component("library", commands, &[("CMakeLists.txt", &project("C", body)), ("a.c", "int a;")]);
    lab.write(
        "recipes/last.toml",
        script_recipe("cat ${root}/slow >> ${build}/last; sleep 0.03; cp ${build}/last .") + "depends = ['library']",
    );
    lab
}

fn spawn(lab: &Lab, arguments: &[&str]) -> Child {
    lab.command(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Kills `count` runs in all, each at a random moment of its phase. A run that ends first does not count.
fn survive_kills(count: usize, seed: u64, build_options: &[&[&str]]) {
    let (lab, mut random) = (busy_lab(), fastrand::Rng::with_seed(seed));
    // Half of its files replace those of `t`, and half are new.
    (0..300).for_each(|index| lab.write(&format!("other/share/{}/{index}", index % 7), "other"));
    lab.write("toolchains/other.toml", "components = ['many']\nsource.many.path = '../other'");
    let expected = lab.build(&["--remote", "team", "--push"]);
    let (digest, contents) = (expected.0["digest"].clone(), expected.contents());
    let phases: [(&[&str], &dyn Fn()); 7] = [
        (&["build"], &|| lab.add_cache("cache")),
        (&["build", "--only", "many"], &|| lab.add_cache("cache")),
        (&["build"], &|| {
            ["cache/v1/keys", "cache/v1/files", "cache/v1/sources", "cache/v1/trees"]
                .iter()
                .for_each(|folder| lab.remove(folder))
        }),
        (&["build"], &|| lab.remove("cache/roots")),
        (&["build", "--remote", "team"], &|| lab.add_cache("cache")),
        (&["cache", "gc", "--budget", "0"], &|| ()),
        (&["build", "--toolchain", "other", "--prefix", "cache/roots/t"], &|| {
            drop(lab.build(&["--toolchain", "other"]))
        }),
    ];
    let mut lengths = [Duration::from_secs(1); 7];
    let mut killed = 0;
    while killed < count {
        let (phase, options) = (killed % phases.len(), build_options[killed / phases.len() % build_options.len()]);
        let (arguments, prepare) = phases[phase];
        prepare();
        let (started, delay) = (Instant::now(), lengths[phase].mul_f64(random.f64()));
        let mut child = spawn(&lab, &[arguments, options].concat());
        while started.elapsed() < delay && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        child.kill().ok();
        let was_killed = child.wait().unwrap().code().is_none();
        // So that the moments spread over the whole phase, however fast the machine is.
        lengths[phase] = if was_killed { lengths[phase].mul_f64(1.1) } else { started.elapsed() };
        let next = lab.build(&[if phase == 4 { &arguments[1..] } else { &[] }, options].concat());
        assert_eq!(
            (&next.0["digest"], next.contents()),
            (&digest, contents.clone()),
            "{arguments:?} {options:?} after {delay:?}"
        );
        lab.run(&["cache", "check"]).prints(&[" 0 damaged"]);
        assert_eq!(lab.files("cache/v1/tmp"), Vec::<std::path::PathBuf>::new());
        killed += usize::from(was_killed);
    }
}

#[test]
fn a_kill_in_each_phase_loses_nothing() {
    survive_kills(7, 1, &[&[]]);
}

#[test]
#[ignore = "takes minutes"]
fn two_hundred_kills_lose_nothing() {
    survive_kills(200, 2, &[&[], &["--no-sandbox"]]);
}

#[test]
fn an_interrupt_stops_every_descendant_even_one_that_resists() {
    for (option, seconds) in [("--offline", 971), ("--no-sandbox", 973)] {
        let lab = Lab::new();
        lab.toolchain(&["stubborn"]);
        let script = format!(
            "trap \"\" TERM INT; python -c \"import os; os.setsid(); os.execlp(\\\"sleep\\\", \\\"sleep\\\", \\\"{seconds}\\\")\" & sleep {}",
            seconds + 1
        );
        lab.write("recipes/stubborn.toml", script_recipe(&script));
        let (child, sleeps) =
            (spawn(&lab, &["build", option]), [seconds, seconds + 1].map(|seconds| format!("sleep {seconds}")));
        wait_until(|| sleeps.iter().all(|command| is_running(command)));
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        drop(Run::from(child.wait_with_output().unwrap()).fails(130, &["interrupted"]));
        wait_until(|| !sleeps.iter().any(|command| is_running(command)));
    }
}

#[test]
fn a_compiler_that_is_killed_for_memory_is_explained_and_the_build_carries_on() {
    let lab = Lab::new();
    lab.toolchain(&["hungry"]);
    let launcher = "#!/bin/sh\ncase \"$*\" in *big.c*) [ -e killed ] || { touch killed; echo half > CMakeFiles/a.dir/big.c.o; kill -9 $$; } esac\nexec \"$@\"";
    let files = [
        ("CMakeLists.txt", &*project("C", "add_library(a SHARED big.c)\ninstall(TARGETS a)")),
        ("big.c", "int big;"),
        ("launch", launcher),
    ];
    lab.component(
        "hungry",
        "cmake.define.CMAKE_C_COMPILER_LAUNCHER = '${source}/launch'\nexpect.symbols.'lib/liba.so' = ['big']",
        &files,
    );
    drop(lab.run(&["build"]).fails(1, &["memory"]));
    assert_eq!(lab.build(&[]).built(), ["hungry"]);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_disk_that_fills_at_any_point_exits_3_and_loses_nothing() {
    struct Mount<'a>(&'a Lab);
    impl Drop for Mount<'_> {
        fn drop(&mut self) {
            Command::new("umount").arg("--lazy").arg(self.0.path("small")).status().ok();
        }
    }
    let (lab, mut random) = (busy_lab(), fastrand::Rng::with_seed(3));
    let expected = lab.build(&[]).contents();
    lab.tool(&["sh", "-ec", "mkdir small; mount -t tmpfs -o size=64m none small"]);
    let (_mount, mut failures) = (Mount(&lab), 0);
    for step in 0..24 {
        let size = format!("remount,size={}k", 4 + step * step * 14 + random.u32(..50));
        lab.tool(&[
            "sh",
            "-ec",
            "rm -rf small/*; mkdir small/v1; ln -s \"$PWD/cache/v1/hosts\" small/v1; mount -o \"$0\" small",
            &size,
        ]);
        let run = lab.run(&["build", "--cache", "small"]);
        if run.code != Some(0) {
            drop(run.fails(3, &["No space left on device"]));
            failures += 1;
        }
        lab.tool(&["mount", "-o", "remount,size=64m", "small"]);
        assert_eq!(lab.build(&["--cache", "small"]).contents(), expected, "{size}");
        lab.run(&["cache", "check", "--cache", "small"]).prints(&[" 0 damaged"]);
    }
    assert!(failures > 12, "{failures}");
}

fn lab_served_by(respond: impl Fn(usize, &[u8]) -> Vec<u8> + Send + Sync + 'static) -> Lab {
    let (lab, bytes) = (Lab::bare(), archive("top/", &[("file", &noise(5, 100_000))]));
    let (hash, server) = (sha256(&bytes), Server::start(move |request| respond(request.number, &bytes)));
    lab.toolchain(&["a"]);
    lab.write("recipes/a.toml", COPY);
    lab.append("toolchains/t.toml", &format!("[source.a]\nurl = '{}/a.tar.gz'\nsha256 = '{hash}'", server.url));
    lab
}

#[test]
fn a_server_that_ignores_ranges_or_sends_a_page_does_no_harm() {
    let lab = lab_served_by(|number, bytes| match number {
        0 => response("200 OK", "", b"<html>Please sign in</html>"),
        1 | 2 => response("200 OK", "", bytes)[..20_000 * number].to_vec(),
        _ => response("200 OK", "", bytes),
    });
    drop(lab.run(&["build"]).fails(3, &["wrong checksum"]));
    assert_eq!(lab.build(&[]).read("file"), noise(5, 100_000));
}

#[test]
#[ignore = "waits a minute for a silent server"]
fn a_stalled_download_is_asked_for_again() {
    let lab = lab_served_by(|number, bytes| {
        std::thread::sleep(Duration::from_secs(if number == 0 { 3600 } else { 0 }));
        response("200 OK", "", bytes)
    });
    assert_eq!(lab.build(&[]).read("file"), noise(5, 100_000));
}

#[test]
fn eight_runs_with_gc_among_them_build_each_component_once() {
    let lab = busy_lab();
    let builds = Vec::from_iter((0..6).map(|_| spawn(&lab, &["build", "--json"])));
    let collectors = Vec::from_iter((0..2).map(|_| spawn(&lab, &["cache", "gc", "--budget", "10GB"])));
    let results =
        Vec::from_iter(builds.into_iter().map(|child| Built(Run::from(child.wait_with_output().unwrap()).ok().json())));
    collectors.into_iter().for_each(|child| drop(Run::from(child.wait_with_output().unwrap()).ok()));
    let mut built = Vec::from_iter(results.iter().flat_map(Built::built));
    built.sort_unstable();
    assert_eq!(built, ["last", "library", "many"]);
    assert!(results.iter().all(|result| result.0["digest"] == results[0].0["digest"]));

    // With no room at all, it still waits for a run that uses the root.
    let user = spawn(
        &lab,
        &["run", "--", "sh", "-c", "touch started; while [ ! -e go ]; do sleep 0.05; done; cat \"$ROCM_PATH/last\""],
    );
    wait_until(|| lab.path("started").exists());
    let mut collector = spawn(&lab, &["cache", "gc", "--budget", "0"]);
    let mut line = String::new();
    std::io::BufRead::read_line(&mut std::io::BufReader::new(collector.stderr.as_mut().unwrap()), &mut line).unwrap();
    assert!(line.contains("waiting for the other runs"), "{line}");
    lab.write("go", "");
    Run::from(user.wait_with_output().unwrap()).prints(&["1\n2\n"]);
    assert!(collector.wait().unwrap().success() && lab.files("cache/v1/files").is_empty());
}

#[test]
fn a_flipped_byte_anywhere_in_the_store_is_found_and_mended() {
    let lab = stack();
    let expected = lab.build(&[]).contents();
    let folders = ["files", "trees", "keys", "sources"];
    for file in folders
        .iter()
        .flat_map(|folder| lab.files(&format!("cache/v1/{folder}")))
        .filter(|file| file.metadata().unwrap().len() > 0)
    {
        flip_a_byte(&file);
        let damaged = std::fs::read(&file).unwrap();
        assert_eq!(
            lab.run(&["cache", "check", "--dry-run", "--json"]).exits(1).json()["damaged"],
            serde_json::json!([file])
        );
        assert_eq!(std::fs::read(&file).unwrap(), damaged);
        drop(lab.run(&["cache", "check"]).exits(1));
        lab.remove("cache/roots");
        assert_eq!(lab.build(&[]).contents(), expected, "{}", file.display());
        if !file.exists() {
            lab.remove("cache/v1/keys");
            drop(lab.build(&[]));
        }
    }
}

#[test]
fn a_damaged_file_is_never_shipped_and_its_copy_in_a_root_is_mended() {
    let lab = stack();
    let expected = lab.build(&[]).contents();
    let hash = &expected["lib/data"];
    flip_a_byte(&lab.path(&format!("cache/v1/files/{}/{hash}", &hash[..2])));
    drop(lab.run(&["export", "--output", "t.tar"]).fails(3, &["is damaged", "cache check"]));
    drop(lab.run(&["cache", "push", "--remote", "team"]).fails(3, &["is damaged"]));
    assert!(!lab.path("t.tar").exists() && lab.files("team/v1/tags").is_empty());
    drop(lab.run(&["build", "--prefix", "mine"]).fails(3, &["is damaged", "cache check"]));
    flip_a_byte_unseen(&lab.path("cache/roots/t/lib/data"));
    crate::lab::assert_has(
        &lab.run(&["cache", "check"]).exits(1).stdout,
        &["2 damaged", "To be built again: bottom, middle, top"],
    );
    assert_eq!([lab.build(&[]).contents(), lab.build(&["--prefix", "mine"]).contents()], [expected.clone(), expected]);
}

/// As a disk does it, with no change to the file's time.
fn flip_a_byte_unseen(file: &std::path::Path) {
    let time = file.metadata().unwrap().modified().unwrap();
    flip_a_byte(file);
    std::fs::File::open(file).unwrap().set_modified(time).unwrap();
}

#[test]
fn gc_removes_nothing_that_it_did_not_make() {
    let lab = stack();
    let root = lab.build(&[]).path("");
    let foreign = [
        "notes",
        "downloads/mine.tar.gz",
        "roots/mine/file",
        "v1/files/ab/mine",
        "v1/keys/mine.json",
        "v1/tmp/mine",
        "v1/trees/mine",
    ];
    foreign.iter().for_each(|path| lab.write(&format!("cache/{path}"), "mine"));
    std::fs::write(root.join("added"), "mine").unwrap();
    let before = lab.files("cache");
    lab.run(&["cache", "gc", "--budget", "0", "--dry-run"]).prints(&["Would remove"]);
    assert_eq!(lab.files("cache"), before);
    lab.run(&["cache", "gc"]).prints(&["Removed 0 items"]);
    assert_eq!(lab.build(&[]).outcomes(), ["cached"; 3]);
    drop(lab.run(&["cache", "gc", "--budget", "0"]).ok());
    assert!(foreign.iter().all(|path| lab.read(&format!("cache/{path}")) == "mine") && root.join("added").exists());
    assert_eq!(lab.files("cache/v1/keys").len(), 1);
}

#[test]
fn a_stored_file_that_was_cut_short_is_replaced_when_it_arrives_again() {
    let lab = stack();
    let expected = lab.build(&["--remote", "team", "--push"]).contents();
    for options in [&["--remote", "team"][..], &[]] {
        lab.write(&format!("cache/v1/files/{}/{}", &expected["lib/data"][..2], expected["lib/data"]), "");
        ["cache/v1/keys", "cache/v1/sources", "cache/roots"].iter().for_each(|folder| lab.remove(folder));
        assert_eq!(lab.build(options).contents(), expected);
    }
}

#[test]
fn a_root_that_was_killed_at_its_first_folder_is_taken_up_again() {
    let lab = stack();
    std::fs::create_dir_all(lab.path("cache/roots/t/.gfxforge")).unwrap();
    assert_eq!(lab.build(&[]).read("empty"), "");
    lab.write("newer/.gfxforge/v2/files.json", "");
    drop(lab.run(&["build", "--prefix", "newer"]).fails(2, &["this version of gfxforge"]));
}
