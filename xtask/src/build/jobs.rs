//! One job budget for all the builds of a run, shared with each Ninja through a GNU make job server.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{CWD, Mode};
use tempfile::TempDir;

/// The largest files of LLVM and clang take about this much to compile.
const MEMORY_PER_COMPILE: u64 = 1536 << 20;
/// Linking libLLVM with debug information takes about this much.
const MEMORY_PER_LINK: u64 = 6 << 30;

#[derive(Clone, Copy)]
pub struct Budget {
    pub jobs: usize,
    pub links: usize,
    pub cores: usize,
    pub memory: u64,
}

impl Budget {
    pub fn of_this_machine(requested: Option<usize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self::fitting(cores, memory_limit(), requested)
    }

    fn fitting(cores: usize, memory: u64, requested: Option<usize>) -> Self {
        let jobs = requested.unwrap_or(cores.min((memory / MEMORY_PER_COMPILE) as usize)).max(1);
        Self { jobs, links: ((memory / MEMORY_PER_LINK) as usize).clamp(1, jobs), cores, memory }
    }
}

/// The machine's memory, or the tightest limit of a cgroup that holds this process.
fn memory_limit() -> u64 {
    let system = rustix::system::sysinfo();
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limits(&groups, Path::new("/sys/fs/cgroup"))
        .into_iter()
        .fold(system.totalram * u64::from(system.mem_unit), u64::min)
}

fn cgroup_limits(groups: &str, mount: &Path) -> Vec<u64> {
    let mut limits = Vec::new();
    for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')) {
        let (top, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => continue,
        };
        let read = |group: &Path| std::fs::read_to_string(top.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
        limits.extend(Path::new(group.trim_start_matches('/')).ancestors().filter_map(read));
    }
    limits
}

const FOLDER_PREFIX: &str = "gfxforge-jobs-";

/// Whether it is the folder of a run that was killed, so that its FIFO has no reader.
fn is_abandoned(folder: &Path) -> bool {
    use rustix::fs::OFlags;
    folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FOLDER_PREFIX.as_bytes()))
        && !folder.is_symlink()
        && rustix::fs::open(folder.join("fifo"), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
            .err()
            == Some(rustix::io::Errno::NXIO)
}

pub struct JobServer {
    pub fifo: PathBuf,
    tokens: File,
    _folder: TempDir,
}

/// The right to run one job. A Ninja runs its first job on this, and takes further tokens by itself.
pub struct Token<'a>(&'a JobServer);

impl JobServer {
    pub fn start(jobs: usize) -> Result<Self> {
        // Not in the cache: its path may hold spaces, which MAKEFLAGS cannot, or be on a file system without pipes.
        crate::store::cache::children(Path::new("/tmp")).into_iter().filter(|folder| is_abandoned(folder)).for_each(
            |folder| {
                std::fs::remove_file(folder.join("fifo")).and_then(|()| std::fs::remove_dir(folder)).ok();
            },
        );
        let folder = tempfile::Builder::new().prefix(FOLDER_PREFIX).tempdir_in("/tmp")?;
        let (unopened, fifo) = (folder.path().join("new"), folder.path().join("fifo"));
        rustix::fs::mkfifoat(CWD, &unopened, Mode::RUSR | Mode::WUSR)?;
        let mut tokens = File::options().read(true).write(true).open(&unopened)?;
        fs_err::rename(unopened, &fifo)?;
        tokens.write_all(&vec![b'+'; jobs])?;
        Ok(Self { fifo, tokens, _folder: folder })
    }

    pub fn acquire(&self) -> Result<Token<'_>> {
        (&self.tokens).read_exact(&mut [0])?;
        Ok(Token(self))
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        (&self.0.tokens).write_all(b"+").ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_and_links_fit_both_cores_and_memory() {
        let fit = |cores, gibibytes: u64, requested| {
            let budget = Budget::fitting(cores, gibibytes << 30, requested);
            (budget.jobs, budget.links)
        };
        assert_eq!(fit(2, 24, None), (2, 2));
        assert_eq!(fit(384, 256, None), (170, 42));
        assert_eq!(fit(16, 1, None), (1, 1));
        assert_eq!(fit(2, 8, Some(12)), (12, 1));
    }

    #[test]
    fn limits_of_enclosing_cgroups_count_in_both_versions() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("job/memory.max", "4096\n"),
            ("job/step/memory.max", "max\n"),
            ("memory/old/memory.limit_in_bytes", "77\n"),
        ] {
            let file = mount.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        assert_eq!(cgroup_limits("0::/job/step\n", mount.path()), [4096]);
        assert_eq!(cgroup_limits("5:cpu,memory:/old\n4:pids:/job\n", mount.path()), [77]);
    }
}
