//! The one place where every build happens. Outputs record these paths, so changing them changes every digest.

/// Under a folder that any user may write to, since it is a real folder where there is no sandbox.
pub const BASE: &str = "/var/tmp/gfxforge";
pub const HOST: &str = "/var/tmp/gfxforge/host";
pub const WORK: &str = "/var/tmp/gfxforge/work";
pub const ROOT: &str = "/var/tmp/gfxforge/work/root";
pub const BUILD: &str = "/var/tmp/gfxforge/work/build";
pub const DEST: &str = "/var/tmp/gfxforge/work/dest";
pub const FILES: &str = "/var/tmp/gfxforge/work/files";

pub fn source(name: &str) -> String {
    format!("{WORK}/src/{name}")
}
