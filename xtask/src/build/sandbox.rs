//! Puts a build at the canonical path: by mounting it there with bubblewrap or, where the machine forbids user
//! namespaces, by moving it into a real folder that one build holds at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::digest::Digest;
use crate::fetch::Fetcher;
use crate::load::toolchain::Host;
use crate::process::Command;
use crate::store::cache::{self, Cache, read_json, write_json};
use crate::{layout, progress};

/// All that a build sees of the machine.
pub const GLIBC_LIBRARIES: [&str; 10] = [
    "libc.so.6",
    "libm.so.6",
    "libmvec.so.1",
    "libdl.so.2",
    "libpthread.so.0",
    "librt.so.1",
    "libutil.so.1",
    "libresolv.so.2",
    "libanl.so.1",
    "libnsl.so.1",
];
const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
const JOB_FIFO: &str = "/run/jobs";
const COMPILER_CACHE: &str = "/run/ccache";

/// Who a sandboxed build is, and where.
#[derive(Clone, Copy)]
pub struct Identity {
    id: &'static str,
    host: &'static str,
}

impl Identity {
    pub const USUAL: Self = Self { id: "1000", host: "gfxforge" };
    pub const OTHER: Self = Self { id: "4242", host: "another-host" };
}

pub enum Sandbox {
    Bubblewrap {
        host_tools: PathBuf,
        identity: Identity,
    },
    /// `base` is the canonical folder unless that belongs to someone else.
    RealFolder {
        base: PathBuf,
        reason: String,
    },
}

impl Sandbox {
    pub fn choose(cache: &Cache, host_tools: PathBuf, allowed: bool, identity: Identity) -> Result<Self> {
        let trial = bubblewrap(&host_tools, identity)?.args(["/bin/sh", "-c", ":"]);
        let reason = match allowed.then(|| trial.read()) {
            Some(Ok(_)) => return Ok(Self::Bubblewrap { host_tools, identity }),
            Some(Err(error)) => error.to_string(),
            None => "it is turned off".into(),
        };
        cache::created(cache.internal(""))?;
        let base = cache
            .real_bases()
            .into_iter()
            .find(|base| is_own_folder(base))
            .context("there is no folder to build in")?;
        if base != Path::new(layout::BASE) {
            progress::warn(format!(
                "{} is not this user's own folder, so outputs may differ from other people's",
                layout::BASE
            ));
        }
        Ok(Self::RealFolder { base, reason })
    }

    pub fn is_displaced(&self) -> bool {
        matches!(self, Self::RealFolder { base, .. } if base != Path::new(layout::BASE))
    }

    /// Where a component's tree rests between builds. It must be on the file system of the place that it is moved to.
    pub fn tree_home(&self, cache: &Cache, label: &str, component: &str) -> PathBuf {
        let base = if let Self::RealFolder { base, .. } = self { Some(base.as_path()) } else { None };
        cache.tree_folder(base).join(label).join(component)
    }

    /// Takes the tree at `home` for one build, and makes it if need be.
    pub fn occupy(&self, fetcher: &Fetcher, host: &Host, home: PathBuf) -> Result<Site<'_>> {
        let cache = &fetcher.store.cache;
        // ccache knows a compiler only by its driver, which an update of the libraries behind it may leave as it is.
        let compiler_cache = cache.compiler_cache().join(host.digest().short());
        let Self::RealFolder { base, .. } = self else {
            let lock = cache.lock(
                &format!("tree-{}", Digest::of(home.to_string_lossy().as_bytes())),
                "using the same build tree",
            )?;
            return Ok(Site { sandbox: self, folder: cache::created(home.clone())?, home, compiler_cache, lock });
        };
        let lock = cache::lock(&base.join("lock"), &format!("building in {}", base.display()))?;
        let (folder, owner_file, host_file) = (base.join("work"), base.join("work.json"), base.join("host.json"));
        if let Some(owner) = read_json::<PathBuf>(&owner_file)?.filter(|_| folder.exists()) {
            cache::with_parent(&owner, || fs_err::rename(&folder, &owner))?;
        }
        if read_json(&host_file)? != Some(host.digest()) || !base.join("host").exists() {
            let _task = progress::Task::start("host tools", &format!("installing in {}", base.display()));
            [&host_file, &base.join("host")].into_iter().try_for_each(|path| cache::remove(path))?;
            fetcher.install_host(host, &base.join("host"), &base.join("host"))?;
            write_json(&host_file, &host.digest())?;
        }
        write_json(&owner_file, &home)?;
        fs_err::rename(cache::created(home.clone())?, &folder)?;
        Ok(Site { sandbox: self, folder, home, compiler_cache, lock })
    }
}

/// Makes `folder` if need be, and says whether only we can change it. We run programs from it.
fn is_own_folder(folder: &Path) -> bool {
    std::fs::DirBuilder::new().mode(0o700).create(folder).ok();
    let is_ours = |found: std::fs::Metadata| {
        found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0
    };
    std::fs::symlink_metadata(folder).is_ok_and(is_ours)
}

/// The start of every sandboxed command: no network, and no files but glibc's and the host tools.
fn bubblewrap(host_tools: &Path, identity: Identity) -> Result<Command> {
    let mut command = Command::new([host_tools.join("bin/bwrap")])
        .args([
            "--unshare-all",
            "--unshare-user",
            "--die-with-parent",
            "--hostname",
            identity.host,
            "--uid",
            identity.id,
            "--gid",
            identity.id,
        ])
        .args(["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--ro-bind", LOADER, LOADER, "--ro-bind"])
        .args([host_tools, Path::new(layout::HOST)]);
    let loader = fs_err::canonicalize(LOADER)?;
    let glibc = loader.parent().context("the loader has no folder")?;
    for library in GLIBC_LIBRARIES.map(|name| glibc.join(name)) {
        command = command.args(["--ro-bind-try"]).args([&library, &library]);
    }
    for (program, link) in [("bash", "/bin/sh"), ("bash", "/bin/bash"), ("env", "/usr/bin/env")] {
        command = command.args(["--symlink", &format!("{}/bin/{program}", layout::HOST), link]);
    }
    Ok(command)
}

/// A build tree that is in place, and ours until this is dropped.
pub struct Site<'a> {
    sandbox: &'a Sandbox,
    /// Where the tree's files are now.
    pub folder: PathBuf,
    /// Where they are when no build runs.
    pub home: PathBuf,
    compiler_cache: PathBuf,
    /// With no sandbox, commands inherit it, so that if we are killed, the next build waits until they too have stopped writing.
    /// A sandbox dies with us, and must not have it: one that is killed while it starts can leave a process that waits for ever.
    lock: File,
}

impl Site<'_> {
    pub fn is_sandboxed(&self) -> bool {
        matches!(self.sandbox, Sandbox::Bubblewrap { .. })
    }

    /// `text` with the canonical path replaced by the one that the build really sees.
    pub fn localize(&self, text: &str) -> String {
        match self.sandbox {
            Sandbox::RealFolder { base, .. } if self.sandbox.is_displaced() => {
                text.replace(layout::BASE, &base.to_string_lossy())
            }
            _ => text.to_owned(),
        }
    }

    /// A command that runs in the build folder, with `env` and nothing of the user's.
    pub fn command(
        &self,
        words: &[impl AsRef<str>],
        env: &BTreeMap<String, String>,
        job_fifo: &Path,
    ) -> Result<Command> {
        let compiler_cache = cache::created(self.compiler_cache.clone())?;
        let (start, fifo, compiler_cache) = match self.sandbox {
            Sandbox::Bubblewrap { host_tools, identity } => {
                let mut command = bubblewrap(host_tools, *identity)?;
                for (option, outside, inside) in [
                    ("--bind", self.folder.clone(), layout::WORK),
                    ("--ro-bind", self.folder.join("root"), layout::ROOT),
                    ("--bind", compiler_cache, COMPILER_CACHE),
                    ("--bind", job_fifo.to_owned(), JOB_FIFO),
                ] {
                    command = command.args([option]).args([outside]).args([inside]);
                }
                (command.args(["--chdir", layout::BUILD, "--"]), Path::new(JOB_FIFO), COMPILER_CACHE.into())
            }
            Sandbox::RealFolder { .. } => (
                Command::new([""; 0]).folder(self.folder.join("build")).inheriting(&self.lock),
                job_fifo,
                compiler_cache,
            ),
        };
        let fixed = [
            ("HOME", format!("{}/home", layout::WORK)),
            ("TMPDIR", format!("{}/tmp", layout::WORK)),
            ("DESTDIR", layout::DEST.into()),
        ];
        Ok(start
            .args(words.iter().map(|word| self.localize(word.as_ref())))
            .env(fixed.map(|(name, value)| (name, self.localize(&value))))
            .env([("CCACHE_DIR", compiler_cache)])
            .env([("MAKEFLAGS", format!("--jobserver-auth=fifo:{}", fifo.display()))])
            .env(env.iter().map(|(name, value)| (name, self.localize(value)))))
    }
}

impl Drop for Site<'_> {
    fn drop(&mut self) {
        if self.folder != self.home {
            // If this fails, the next build to take the lock moves the tree home.
            std::fs::rename(&self.folder, &self.home).ok();
        }
        // A daemon that a build left behind must not hold it.
        self.lock.unlock().ok();
    }
}
