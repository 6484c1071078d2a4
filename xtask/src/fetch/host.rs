//! The host tools: the compilers and other programs that builds run, installed from a lock's packages.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Fetcher, conda};
use crate::load::toolchain::Host;
use crate::progress::Task;
use crate::store::cache;
use crate::{layout, patterns};

impl Fetcher {
    pub fn install_host(&self, host: &Host, folder: &Path, prefix: &Path) -> Result<()> {
        self.install_packages(&host.packages, folder, prefix)?;
        // Builds look for `sh` on PATH, and no package has one.
        let shell = folder.join("bin/sh");
        Ok(if shell.exists() { Ok(()) } else { fs_err::os::unix::fs::symlink("bash", shell) }?)
    }

    pub fn host_folder(&self, host: &Host) -> PathBuf {
        self.store.cache.internal(patterns::join("hosts", &host.digest().short()))
    }

    /// A folder with at least these packages of the host tools. The others, a compiler among them, are not fetched for it.
    pub fn some_host_tools(&self, host: &Host, names: &[&str]) -> Result<PathBuf> {
        if self.host_folder(host).exists() {
            return Ok(self.host_folder(host));
        }
        let mut wanted: BTreeSet<String> = names.iter().map(|&name| name.to_owned()).collect();
        loop {
            let (known, mut packages) = (wanted.len(), host.packages.clone());
            packages.retain(|package| wanted.contains(package.name()));
            self.download(self.missing_packages(&packages))?;
            for package in &packages {
                wanted.extend(conda::dependencies(&self.verified(package.sha256)?, package)?);
            }
            if wanted.len() == known {
                return self.host_tools(&Host { packages, ..host.clone() });
            }
        }
    }

    /// Installs the host tools, if they are not there yet, and says where they are.
    pub fn host_tools(&self, host: &Host) -> Result<PathBuf> {
        let (cache, folder) = (&self.store.cache, self.host_folder(host));
        if !folder.exists() {
            let _lock = cache.lock(&format!("host-{}", host.digest().short()), "installing the host tools")?;
            if !folder.exists() {
                self.download(self.missing_packages(&host.packages))?;
                let _task = Task::start("host tools", "installing");
                let scratch = cache.scratch_folder()?;
                let staged = scratch.path().join("host");
                self.install_host(host, &staged, Path::new(layout::HOST))?;
                cache::with_parent(&folder, || fs_err::rename(&staged, &folder))?;
            }
        }
        Ok(folder)
    }
}
