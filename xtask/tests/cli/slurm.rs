//! `--runner` with a real Slurm of one node, on loopback.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use crate::lab::{Lab, Run, is_running, wait_until};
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
        let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [controller, node] = ports.map(|listener| listener.local_addr().unwrap().port());
        let host = rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap().to_owned();
        let configuration = format!(
            "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={controller}\nSlurmdPort={node}\nSlurmUser=root\n\
             AuthInfo=socket={folder}/munge\nStateSaveLocation={folder}\nSlurmdSpoolDir={folder}\nSlurmctldPidFile={folder}/controller.pid\n\
             SlurmdPidFile={folder}/node.pid\nProctrackType=proctrack/linuxproc\nMpiDefault=none\nSelectType=select/cons_tres\n\
             SlurmdParameters=config_overrides\nKillWait=2\nNodeName=node NodeAddr=127.0.0.1 NodeHostname={host} CPUs=2\n\
             PartitionName=all Nodes=node Default=YES\n"
        );
        std::fs::write(format!("{folder}/slurm.conf"), configuration).unwrap();
        std::fs::write(
            format!("{folder}/key"),
            std::iter::repeat_with(|| fastrand::u8(..)).take(64).collect::<Vec<_>>(),
        )
        .unwrap();
        lab.env.insert("SLURM_CONF".into(), format!("{folder}/slurm.conf"));
        let munged = format!(
            "munged --foreground --force --socket={folder}/munge --key-file={folder}/key --pid-file={folder}/munge.pid --seed-file={folder}/seed"
        );
        for words in [&*munged, "slurmctld -D", "slurmd -D -N node"] {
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
    let real = crate::real_toolchain::real(&lab, "test", &["--json", "--runner", "srun", "--filter", "^atomics$"]).ok();
    assert_eq!(
        (lines(&real), &real.json()["tests"][0]["reason"]),
        (vec!["atomics not-run loaded none".to_owned()], &"the runner has no GPU for gfx1102".into())
    );
}
