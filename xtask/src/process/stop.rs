//! Stops processes with all their descendants: when their time is up, when they are dropped, and on an interrupt.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal};

/// How long a group has to tidy up between being asked to stop and being killed.
pub const GRACE: Duration = Duration::from_secs(1);

static GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static CHILD_HAS_TERMINAL: AtomicBool = AtomicBool::new(false);

pub struct Running {
    pub handle: duct::Handle,
    pub group: Pid,
}

impl Running {
    /// No interrupt comes between `start` and the group's being known.
    pub fn start(start: impl FnOnce() -> Result<duct::Handle>) -> Result<Self> {
        let mut groups = GROUPS.lock();
        let handle = start()?;
        let group = handle.pids().first().and_then(|&pid| Pid::from_raw(pid as i32)).context("a process has no ID")?;
        groups.push(group);
        Ok(Self { handle, group })
    }

    pub fn stop(&self) {
        // Until it is waited for, the dead leader would keep its group alive.
        stop(&[self.group], || drop(self.handle.try_wait()));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.handle.try_wait(), Ok(None)) {
            self.stop();
        }
        GROUPS.lock().retain(|group| *group != self.group);
    }
}

/// Asks first, so that Ninja can delete half-written files and `srun` can cancel its job.
fn stop(groups: &[Pid], mut reap: impl FnMut()) {
    let mut groups = groups.to_vec();
    groups.extend(descendants(&groups).into_iter().filter_map(|process| rustix::process::getpgid(Some(process)).ok()));
    groups.retain(|&group| group != rustix::process::getpgrp());
    let send = |signal| {
        groups.iter().for_each(|&group| rustix::process::kill_process_group(group, signal).unwrap_or_default())
    };
    send(Signal::TERM);
    let deadline = Instant::now() + GRACE;
    while Instant::now() < deadline
        && groups.iter().any(|&group| rustix::process::test_kill_process_group(group).is_ok())
    {
        std::thread::sleep(Duration::from_millis(10));
        reap();
    }
    send(Signal::KILL);
}

/// Some of them may have left the group, as each of Ninja's compilers does.
fn descendants(ancestors: &[Pid]) -> Vec<Pid> {
    let children = |process: &Pid| {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", process.as_raw_nonzero())).into_iter().flatten().flatten();
        let lists: String =
            threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)).collect::<Vec<_>>()
    };
    let mut found: Vec<Pid> = ancestors.iter().flat_map(children).collect();
    if !found.is_empty() {
        found.extend(descendants(&found));
    }
    found
}

/// On Ctrl-C, a hang-up or a request to terminate, stops every child and then calls `finish`, which must not return.
pub fn handle_interrupts(finish: impl FnOnce() + Send + 'static) -> Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    let ignored = std::fs::read_to_string("/proc/self/status").ok().and_then(|status| {
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
    });
    let under_nohup = ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0);
    let mut signals =
        signal_hook::iterator::Signals::new([SIGINT, SIGTERM].into_iter().chain((!under_nohup).then_some(SIGHUP)))?;
    std::thread::spawn(move || {
        signals.forever().find(|&signal| signal != SIGINT || !CHILD_HAS_TERMINAL.load(Ordering::SeqCst));
        INTERRUPTED.store(true, Ordering::SeqCst);
        // Holding the lock to the end keeps other threads from starting more, or from reporting the kills as failures.
        let groups = GROUPS.lock();
        stop(&groups, || {});
        finish();
    });
    Ok(())
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}

/// Runs `child`, which has the terminal, and so is the one to handle Ctrl-C.
pub fn leaving_interrupts_to<T>(child: impl FnOnce() -> T) -> T {
    CHILD_HAS_TERMINAL.store(true, Ordering::SeqCst);
    let result = child();
    CHILD_HAS_TERMINAL.store(false, Ordering::SeqCst);
    result
}
