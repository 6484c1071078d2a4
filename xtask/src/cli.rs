//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands;
use crate::options::Global;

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
    #[command(after_help = examples!("gfxforge show --rocm 7.0 --arch gfx1102", "gfxforge show --rocm 7.0 --arch gfx1102 --key", "gfxforge show --file recipes/comgr.toml"))]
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
