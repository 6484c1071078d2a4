//! Tests that drive the real binary over small real CMake projects, git repositories and servers on loopback.

mod arch;
mod assembly;
mod bad_input;
mod bisect_commits;
mod build;
mod built_in;
mod download;
mod explain;
mod feeds;
mod git_sources;
mod lab;
mod local_work;
mod outputs;
mod patches;
mod probe;
mod real_toolchain;
mod sandbox;
mod server;
mod slurm;
mod testing;
mod update;
