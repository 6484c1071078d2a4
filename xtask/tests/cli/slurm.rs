//! `--runner` and `--launcher` with a real Slurm of two nodes, on loopback.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::lab::{Lab, Run, assert_has, is_running, script_recipe, wait_until};
use crate::real_toolchain::{CHOICE, real, real_cache};
use crate::testing::{FAILS, PASSES, lab_with, lines, test};

/// The daemons, which stop when this is dropped.
struct Slurm {
    daemons: Vec<Child>,
    folder: tempfile::TempDir,
}

impl Slurm {
    fn start(lab: &mut Lab) -> Self {
        let mut slurm = Self { daemons: Vec::new(), folder: tempfile::tempdir().unwrap() };
        let folder = slurm.folder.path().display().to_string();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let ports = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, first, second] = ports.map(|listener| listener.local_addr().unwrap().port());
        let host = rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap().to_owned();
        let configuration = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}\nSlurmUser=root\n\
             AuthInfo=socket={folder}/munge\nStateSaveLocation={folder}\nSlurmdSpoolDir={folder}/%n\nSlurmctldPidFile={folder}/controller.pid\n\
             SlurmdPidFile={folder}/%n.pid\nProctrackType=proctrack/linuxproc\nMpiDefault=none\nSelectType=select/cons_tres\n\
             SlurmdParameters=config_overrides\nKillWait=2\nNodeName=first NodeAddr=127.0.0.1 NodeHostname={host} Port={first} CPUs=2\n\
             NodeName=second NodeAddr=127.0.0.1 NodeHostname={host} Port={second} CPUs=2\n\
             PartitionName=all Nodes=first,second Default=YES\n"
        );
        std::fs::write(format!("{folder}/slurm.conf"), configuration).unwrap();
        std::fs::write(
            format!("{folder}/key"),
            std::iter::repeat_with(|| fastrand::u8(..)).take(64).collect::<Vec<_>>(),
        )
        .unwrap();
        ["first", "second"].iter().for_each(|node| std::fs::create_dir(slurm.folder.path().join(node)).unwrap());
        lab.env.insert("SLURM_CONF".into(), format!("{folder}/slurm.conf"));
        let munged = format!(
            "munged --foreground --force --socket={folder}/munge --key-file={folder}/key --pid-file={folder}/munge.pid --seed-file={folder}/seed"
        );
        for words in [&*munged, "slurmctld -D", "slurmd -D -N first", "slurmd -D -N second"] {
            let (program, arguments) = words.split_once(' ').unwrap();
            let mut daemon = Command::new(format!("/usr/sbin/{program}"));
            daemon.args(arguments.split(' ')).envs(&lab.env).stdout(Stdio::null()).stderr(Stdio::null());
            slurm.daemons.push(daemon.spawn().unwrap_or_else(|error| panic!("{program}: {error}")));
            wait_until(|| slurm.folder.path().join("munge").exists());
        }
        wait_until(|| ask(lab, "sinfo", "%t") == "idle");
        slurm
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        for daemon in self.daemons.iter_mut().rev() {
            rustix::process::kill_process(rustix::process::Pid::from_child(daemon), rustix::process::Signal::TERM).ok();
            daemon.wait().ok();
        }
    }
}

fn ask(lab: &Lab, program: &str, format: &str) -> String {
    let mut command = Command::new(program);
    command.args(["--noheader", "--format", format]).envs(&lab.env);
    Run::of(command).stdout.trim().to_owned()
}

#[test]
#[ignore = "needs root, Slurm and a real toolchain"]
fn tests_run_as_slurm_jobs() {
    let in_a_job = "#include <cstdlib>\nint main() { return !std::getenv(\"SLURM_JOB_ID\"); }";
    let hangs = "#include <cstdlib>\nint main() { return std::system(\"sleep 985\"); }";
    let mut lab = lab_with(&[("fails", FAILS), ("hangs", hangs), ("in-a-job", in_a_job), ("passes", PASSES)]);
    let _slurm = Slurm::start(&mut lab);

    let run = test(&lab, &["--runner", "srun --export=ALL,GPUS=gfx1102", "--timeout", "5"]).exits(1);
    assert_eq!(
        lines(&run),
        ["fails fail ran new-failure", "hangs fail ran new-failure", "in-a-job pass ran none", "passes pass ran none"]
    );
    wait_until(|| !is_running("sleep 985") && ask(&lab, "squeue", "%i").is_empty());

    drop(
        test(&lab, &["--runner", "srun --gres=gpu:1"]).fails(3, &["the runner `srun`", "gres", "no test is at fault"]),
    );

    std::fs::remove_file(lab.path("recipes/harness/harness.toml")).unwrap();
    // The real HIP runtime finds no GPU in the job, so nothing may count as run.
    let real = real(&lab, "test", &["--json", "--runner", "srun", "--filter", "^atomics$"]).ok();
    assert_eq!(
        (lines(&real), &real.json()["tests"][0]["reason"]),
        (vec!["atomics not-run loaded none".to_owned()], &"the runner has no GPU for gfx1102".into())
    );
}

/// Each job takes a whole node, and uses that node's own cache.
const LAUNCH: [&str; 4] = [
    "--remote",
    "team",
    "--launcher",
    "srun --exclusive -n1 sh -c 'GFXFORGE_CACHE=$PWD/$SLURMD_NODENAME exec \"$@\"' sh",
];

#[test]
#[ignore = "needs root and Slurm"]
fn components_and_candidates_spread_over_nodes_and_a_cancelled_job_starts_again() {
    let mut lab = crate::remote::stack();
    ["first", "second"].iter().for_each(|node| lab.add_cache(node));
    lab.write("recipes/slow.toml", script_recipe("echo started > slow; sleep 6.97; echo ended >> slow"));
    lab.replace("toolchains/t.toml", "\"top\"", "'top', 'slow'");
    let _slurm = Slurm::start(&mut lab);

    let mut build = lab.command(&[&["build", "--json", "--cache", "head"], &LAUNCH[..]].concat());
    let build = build.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| is_running("sleep 6.97"));
    lab.tool(&["scancel", "--user=root"]);
    let run = Run::from(build.wait_with_output().unwrap())
        .fails(0, &["the job for slow gave no answer", "starting it again"]);
    assert_eq!(run.json()["digest"], lab.build(&[]).0["digest"]);
    assert!(
        ["first", "second"].iter().all(|node| lab.path(&format!("{node}/logs")).exists())
            && !lab.path("head/v1/hosts").exists()
    );

    let commits = crate::launcher::history(&lab);
    let ends = ["bisect", "--json", "--in", "tool", "--good", &commits[0], "--bad", &commits[15], "--slots", "2"];
    let run = lab
        .run(&[&ends[..], &LAUNCH, &["--", "sh", "-c", "echo $SLURMD_NODENAME >> nodes; sleep 1; tool"]].concat())
        .ok();
    assert_eq!(run.json()["after"], commits[11]);
    assert_has(&lab.read("nodes"), &["first", "second"]);
}

#[test]
#[ignore = "needs root, Slurm and a real toolchain"]
fn the_real_toolchain_comes_out_of_a_cluster_as_it_does_here() {
    let mut lab = Lab::bare();
    let here = real(&lab, "build", &["--json"]).ok().json();
    for cache in ["head", "first", "second"] {
        std::fs::create_dir_all(lab.path(&format!("{cache}/v1"))).unwrap();
        for shared in ["downloads", "ccache", "v1/hosts"] {
            std::os::unix::fs::symlink(real_cache().join(shared), lab.path(&format!("{cache}/{shared}"))).unwrap();
        }
    }
    let _slurm = Slurm::start(&mut lab);
    let mut build = lab.command(&[&["build", "--json", "--cache", "head"], &CHOICE[..], &LAUNCH].concat());
    let mut build = build.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let log = lab.path("head/logs/debian-13-prebuilt-llvm/device-libs.job.log");
    wait_until(|| std::fs::read_to_string(&log).is_ok_and(|text| text.contains("device-libs: building")));
    assert!(build.try_wait().unwrap().is_none());
    lab.tool(&["scancel", "--user=root", "--state=RUNNING"]);
    let run = Run::from(build.wait_with_output().unwrap()).fails(0, &["the job for device-libs gave no answer"]);
    assert_eq!(run.json()["digest"], here["digest"]);
}
