//! The options that many commands share.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;

use crate::load::document::Text;
use crate::progress::Voice;
use crate::resolve::sources::Override;

#[derive(Args)]
#[command(next_help_heading = "General options")]
pub struct Global {
    /// The folder with your own recipes/, toolchains/ and patches/ [default: the one around the current folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Where downloads, builds and roots go [default: the workspace's cache/, or else your cache folder]
    #[arg(long, global = true, value_name = "DIR", env = "GFXFORGE_CACHE")]
    pub cache: Option<PathBuf>,
    /// How many jobs run at once, over all components [default: what the cores and memory allow]
    #[arg(short, long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub jobs: Option<u16>,
    /// Keep the cache under this size, such as 100GB, by forgetting what was used longest ago
    #[arg(long, global = true, value_name = "SIZE")]
    pub budget: Option<bytesize::ByteSize>,
    /// Use no network
    #[arg(long, global = true)]
    pub offline: bool,
    /// Print one JSON document on stdout, on failure too
    #[arg(long, global = true)]
    pub json: bool,
    /// Show no progress: only results, warnings and errors
    #[arg(short, long, global = true, overrides_with = "verbose")]
    quiet: bool,
    /// Show each command of a build, and all that it prints
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Build in a real folder, as on machines that forbid user namespaces
    #[arg(long, global = true)]
    pub no_sandbox: bool,
    /// The shared cache: a registry's repository, or a folder. What it has is pulled, not built
    #[arg(long, global = true, value_name = "REF", env = "GFXFORGE_REMOTE", hide_env_values = true)]
    pub remote: Option<String>,
    /// Build components, and test a bisection's candidates, as jobs of this command, such as 'srun -n1 -c32'. They push to --remote
    #[arg(long, global = true, value_name = "CMD")]
    pub launcher: Option<String>,
    /// How many of the launcher's jobs run at once
    #[arg(long, global = true, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub slots: u16,
}

impl Global {
    pub fn voice(&self) -> Voice {
        match () {
            () if self.verbose => Voice::Verbose,
            () if self.quiet => Voice::Quiet,
            () => Voice::Usual,
        }
    }
}

/// The options that choose a toolchain.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Choosing a toolchain")]
pub struct Choice {
    /// A ROCm release; short for `--toolchain rocm-X.Y[.Z]`
    #[arg(long, value_name = "X.Y[.Z]", conflicts_with = "toolchain")]
    pub rocm: Option<String>,
    /// A toolchain from `list`, a toolchain file, or an entry of a feed
    #[arg(long, value_name = "NAME|FILE|FEED@ENTRY")]
    pub toolchain: Option<String>,
    /// GPU targets, such as gfx1102, gfx90a:xnack+, gfx11-generic, amdgcnspirv or native [default: this machine's GPUs]
    #[arg(long, value_name = "A[,A…]")]
    pub arch: Vec<String>,
    /// Turn a variant on
    #[arg(long, value_name = "V", value_delimiter = ',')]
    pub variant: Vec<String>,
    /// Take a component ready-made
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    pub prebuilt: Vec<String>,
    /// Build with another host tool lock
    #[arg(long, value_name = "NAME")]
    pub host: Option<String>,
    /// Replace a source with a folder, or with a commit, branch, tag or pull request (pr/N)
    #[arg(long, value_name = "NAME=DIR|NAME@REV")]
    pub source: Vec<String>,
    /// Set a CMake cache entry of one component
    #[arg(short = 'D', value_name = "COMPONENT:KEY=VALUE")]
    pub define: Vec<String>,
    /// Build a component unoptimised and with debug information
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    pub debug: Vec<String>,
    /// Build a component unoptimised and with no debug information, which compiles fastest
    #[arg(long, value_name = "COMPONENT", value_delimiter = ',')]
    pub quick: Vec<String>,
    /// Keep every build tree, and rebuild in it incrementally
    #[arg(long)]
    pub keep_trees: bool,
    /// Components that the command itself needs, beyond the toolchain's.
    #[arg(skip)]
    pub also: Vec<Text>,
    /// Replacements of sources that have been looked up already.
    #[arg(skip)]
    pub overrides: BTreeMap<String, Override>,
    /// Whether the command only looks, so that a feed's entry is not downloaded to learn its hash.
    #[arg(skip)]
    pub only_looking: bool,
}

/// A toolchain that we build, or one that is already installed.
#[derive(Args, Clone, Default)]
pub struct RootChoice {
    #[command(flatten)]
    pub choice: Choice,
    /// A ROCm root that gfxforge need not have built, such as /opt/rocm
    #[arg(long, value_name = "DIR", conflicts_with_all = ["rocm", "toolchain", "variant", "prebuilt", "source", "define", "debug", "quick"])]
    pub root: Option<PathBuf>,
}
