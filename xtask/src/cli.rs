//! The command line.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::commands;
use crate::load::document::Text;
use crate::progress::Voice;
use crate::resolve::sources::Override;

/// The end of a command's help.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  ", $line),+) };
}
pub(crate) use examples;

/// Builds reproducible ROCm toolchains from pinned recipes.
#[derive(Parser)]
#[command(name = "gfxforge", bin_name = "gfxforge", version, after_help = EXAMPLES, args_override_self = true)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub verb: Verb,
}

const EXAMPLES: &str = examples!(
    "gfxforge build --rocm 7.0 --arch gfx1102",
    "gfxforge build --toolchain debian-13 --arch gfx1102 --prebuilt llvm",
    "gfxforge run --rocm 7.0 --arch gfx1102 -- hipcc saxpy.hip -o saxpy"
);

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

#[derive(Subcommand)]
pub enum Verb {
    /// Build a toolchain, and assemble it into one ROCm root
    #[command(after_help = examples!("gfxforge build --rocm 7.0 --arch gfx1102", "gfxforge build --toolchain debian-13 --arch gfx1102 --prebuilt llvm", "gfxforge build --rocm 7.0 --arch gfx1102 --remote registry.example/team/cache --push"))]
    Build(commands::build::Options),
    /// Run test suites against a toolchain, as far as this machine allows
    #[command(after_help = examples!("gfxforge test --rocm 7.0 --arch gfx1102", "gfxforge test --rocm 7.0 --arch gfx1102 --suite translator --source translator=. --compare", "gfxforge test --root /opt/rocm --suite ./my-tests"))]
    Test(Box<commands::test::Options>),
    /// Find the nightly, source or commit that broke or fixed something
    #[command(after_help = examples!("gfxforge bisect --feed therock --arch gfx1102 --good 2026-11-01 --bad latest -- hipcc -c crash.hip", "gfxforge bisect --toolchain amd-staging --in translator --good 2026-11-01 --bad HEAD --suite translator"))]
    Bisect(Box<commands::bisect::Options>),
    /// Make a container image of a toolchain, with no daemon and no root
    #[command(after_help = examples!("gfxforge image --rocm 7.0 --arch gfx1102 --output rocm.tar", "gfxforge image --rocm 7.0 --arch gfx1102 --profile runtime --push registry.example/team/rocm:7.0"))]
    Image(commands::image::Options),
    /// Write a toolchain as a reproducible tarball
    #[command(after_help = examples!("gfxforge export --rocm 7.0 --arch gfx1102 --output rocm.tar.zst"))]
    Export(commands::export::Options),
    /// Build again in other surroundings, and compare the bytes
    #[command(after_help = examples!("gfxforge verify --rocm 7.0 --arch gfx1102 --skip llvm", "gfxforge verify --toolchain debian-13 --prebuilt llvm --expected"))]
    Verify(commands::verify::Options),
    /// Download all that a build needs, so that it can run with --offline
    #[command(after_help = examples!("gfxforge fetch --rocm 7.0 --arch gfx1102 --suite all"))]
    Fetch(commands::fetch::Options),
    /// Move a toolchain's pins, or solve a host tool lock or an image's base again
    #[command(after_help = examples!("gfxforge update --toolchain amd-staging", "gfxforge update --toolchain amd-staging translator@pr/123 --dry-run"))]
    Update(commands::update::Options),
    /// List the toolchains, variants, components, suites, feeds, image profiles and host tool locks
    #[command(after_help = examples!("gfxforge list", "gfxforge list --feed therock --arch gfx1102"))]
    List(commands::list::Options),
    /// Show what a choice of toolchain resolves to
    #[command(after_help = examples!("gfxforge show --rocm 7.0 --arch gfx1102", "gfxforge show --rocm 7.0 --arch gfx1102 --key"))]
    Show(commands::show::Options),
    /// Say why a component would be rebuilt
    #[command(after_help = examples!("gfxforge why comgr --rocm 7.0 --arch gfx1102"))]
    Why(commands::why::Options),
    /// Report what a toolchain really has, or how two differ
    #[command(after_help = examples!("gfxforge probe --root /opt/rocm"))]
    Probe(commands::probe::Options),
    /// Print the shell commands that select a built toolchain
    #[command(after_help = examples!("eval \"$(gfxforge env --rocm 7.0 --arch gfx1102)\""))]
    Env(commands::env::Options),
    /// Run a command with a toolchain, building what is missing
    #[command(after_help = examples!("gfxforge run --rocm 7.0 --arch gfx1102 -- hipcc saxpy.hip -o saxpy"))]
    Run(commands::run::Options),
    /// Enter a component's build environment
    #[command(after_help = examples!("gfxforge shell comgr --rocm 7.0 --arch gfx1102", "gfxforge shell comgr --rocm 7.0 --arch gfx1102 -- ninja"))]
    Shell(commands::shell::Options),
    /// Turn the edits in a component's kept build tree into a patch
    #[command(after_help = examples!("gfxforge patch comgr --rocm 7.0 --arch gfx1102"))]
    Patch(commands::patch::Options),
    /// Give the first real errors of a build or CI log
    #[command(after_help = examples!("gfxforge explain build.log"))]
    Explain(commands::explain::Options),
    /// Share the cache, measure it, shrink it or check it
    #[command(subcommand)]
    Cache(commands::cache::Action),
    /// Check that this machine can build and use toolchains
    #[command(after_help = examples!("gfxforge doctor"))]
    Doctor,
    /// Start a workspace whose toolchain extends a built-in one
    #[command(after_help = examples!("gfxforge init my-rocm --rocm 7.0 --arch gfx1102"))]
    Init(commands::init::Options),
    /// Print the script that completes commands in a shell
    #[command(after_help = examples!("gfxforge completions bash > ~/.local/share/bash-completion/completions/gfxforge"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page
    #[command(after_help = examples!("gfxforge man | man -l -"))]
    Man,
    /// Print the JSON Schema of a kind of file, for editors
    #[command(after_help = examples!("gfxforge schema recipe > recipe.json"))]
    Schema {
        /// config, feed, host, profile, recipe, suite or toolchain
        kind: String,
    },
    #[command(name = crate::launch::SUBCOMMAND, hide = true)]
    Job { kind: commands::job::Kind },
    #[command(name = crate::assemble::check::CMAKE_SUBCOMMAND, hide = true)]
    CmakeProject { project: PathBuf, out_dir: PathBuf, ninja: PathBuf },
}
