//! Stops process groups if we are killed. A child can ask the kernel for that only after a fork, whose cost grows with
//! our memory; so a suite would take a time that grows as the square of its size.

use std::io::{PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::Pid;

/// Each line replaces the one before, and the input ends when we do.
const SCRIPT: &str = "while read -r line; do groups=$line; done; kill -s TERM -- $groups";

static WATCHDOG: LazyLock<Option<Mutex<Watchdog>>> = LazyLock::new(|| start().ok().map(Mutex::new));

struct Watchdog {
    input: PipeWriter,
    /// Those that it was last told of.
    groups: Vec<Pid>,
}

/// While this lives, the group is stopped if we die.
pub struct Watch(Pid);

impl Watch {
    pub fn new(group: Pid) -> Self {
        tell(|groups| groups.push(group));
        Self(group)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        tell(|groups| groups.retain(|group| *group != self.0));
    }
}

/// Starts it, the first time.
pub fn is_running() -> bool {
    WATCHDOG.is_some()
}

fn start() -> std::io::Result<Watchdog> {
    let (reader, input) = std::io::pipe()?;
    let shell = duct::cmd!("/bin/sh", "-c", SCRIPT).full_env([("", ""); 0]).dir("/");
    let in_own_group = |command: &mut std::process::Command| {
        command.process_group(0);
        Ok(())
    };
    shell.stdin_file(reader).stdout_null().stderr_null().before_spawn(in_own_group).start()?;
    Ok(Watchdog { input, groups: Vec::new() })
}

fn tell(change: impl FnOnce(&mut Vec<Pid>)) {
    let Some(watchdog) = &*WATCHDOG else { return };
    let Watchdog { input, groups } = &mut *watchdog.lock();
    change(groups);
    let words = Vec::from_iter(groups.iter().map(|group| format!("-{}", group.as_raw_nonzero())));
    // Whoever has killed the shell still wants their tests run.
    input.write_all(format!("{}\n", words.join(" ")).as_bytes()).ok();
}
