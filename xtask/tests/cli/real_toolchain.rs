//! Tests on `debian-13` with prebuilt LLVM, in the checkout's own cache. They build it if it is not there.

use std::path::Path;
use std::process::Command;

use crate::lab::{Lab, Run};
use crate::testing::lines;

const PROGRAM: &str = "#include <hip/hip_runtime.h>
__global__ void fill(float *out) { out[threadIdx.x] = sinf(out[0]); }
int main() { int count; return hipGetDeviceCount(&count) == hipSuccess ? (fill<<<1, 1>>>(nullptr), 0) : 0; }";

pub const CHOICE: [&str; 6] = ["--toolchain", "debian-13", "--arch", "gfx1102", "--prebuilt", "llvm"];

pub fn real_cache() -> std::path::PathBuf {
    std::env::var_os("GFXFORGE_CACHE").map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../cache"), Into::into)
}

pub fn real(lab: &Lab, command: &str, options: &[&str]) -> Run {
    let mut command =
        lab.command(&[&[command, "--cache", real_cache().to_str().unwrap()], &CHOICE[..], options].concat());
    command.env_remove("XDG_CONFIG_HOME");
    Run::of(command)
}

/// The targets whose code a program holds.
fn targets_of(program: &Path) -> Vec<String> {
    let (bytes, entry) = (
        std::fs::read(program).unwrap(),
        regex::bytes::Regex::new(r"hipv4-amdgcn-amd-amdhsa--(gfx[0-9a-f]+)").unwrap(),
    );
    entry.captures_iter(&bytes).map(|found| String::from_utf8_lossy(&found[1]).into_owned()).collect()
}

#[test]
#[ignore = "builds a real toolchain"]
fn a_moved_root_compiles_and_links_hip_in_an_empty_environment() {
    let lab = Lab::bare();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (first, moved) = (folder.path().join("first"), folder.path().join("moved"));
    drop(real(&lab, "build", &["--prefix", first.to_str().unwrap()]).ok());
    std::fs::rename(first, &moved).unwrap();
    std::fs::write(folder.path().join("fill.hip"), PROGRAM).unwrap();
    for (compiler, variables) in
        [("bin/hipcc", None), ("bin/hipcc", Some(("ROCM_PATH", &moved))), ("lib/llvm/bin/clang++", None)]
    {
        let in_empty_environment = |program: &Path, arguments: &[&str]| {
            let mut command = Command::new(program);
            command.args(arguments).current_dir(folder.path()).env_clear().envs(variables);
            drop(Run::of(command).ok());
        };
        in_empty_environment(&moved.join(compiler), &["--offload-arch=gfx90a", "--hip-link", "fill.hip", "-o", "fill"]);
        in_empty_environment(&folder.path().join("fill"), &[]);
        assert_eq!(targets_of(&folder.path().join("fill")), ["gfx90a"]);
    }
}

#[test]
#[ignore = "builds a real toolchain"]
fn the_chosen_target_is_the_default_and_the_users_own_replaces_it() {
    let lab = Lab::bare();
    lab.write("fill.hip", PROGRAM);
    for compiler in ["hipcc", "clang++"] {
        for (option, target) in [("-O1", "gfx1102"), ("--offload-arch=gfx1030", "gfx1030")] {
            drop(real(&lab, "run", &["--", compiler, option, "-c", "fill.hip", "-o", "fill.o"]).ok());
            assert_eq!(targets_of(&lab.path("fill.o")), [target], "{compiler}");
        }
    }
}

#[test]
#[ignore = "builds a real toolchain"]
fn probe_finds_what_llvm_17_has() {
    let facts = real(&Lab::bare(), "probe", &["--json"]).ok().json()["facts"].clone();
    let names =
        ["llvm.version", "llvm.headers", "llvm.api.insert-declare-takes-iterator", "comgr.spirv", "clang.amdgcnspirv"];
    assert_eq!(names.map(|name| facts[name].as_str().unwrap().to_owned()), ["17.0.6", "yes", "no", "no", "no"]);
    assert!(facts["comgr.targets"].as_str().unwrap().contains("gfx1102"));
}

#[test]
#[ignore = "builds a real toolchain"]
fn a_real_program_is_loaded_and_not_passed_with_no_gpu() {
    let lab = Lab::bare();
    lab.write("mine/fill.hip", PROGRAM);
    assert_eq!(lines(&real(&lab, "test", &["--json", "--suite", "mine"]).ok()), ["fill not-run loaded none"]);
}

#[test]
#[ignore = "builds a real toolchain"]
fn a_compiler_crash_leaves_a_reproducer_and_the_command_that_repeats_it() {
    let lab = Lab::bare();
    // gfx11 has no such instruction, and the intrinsic's own name gets past the front end's check.
    let program = r#"#include <hip/hip_runtime.h>
        extern "C" __device__ long long now() __asm("llvm.amdgcn.s.memtime");
        __global__ void kernel(long long *out) { *out = now(); }"#;
    lab.write("mine/crash.hip", program);
    let finding =
        real(&lab, "test", &["--json", "--suite", "mine"]).exits(1).json()["tests"][0]["diagnosis"]["findings"][0]
            .clone();
    assert_eq!(finding["kind"], "crash");
    assert_eq!(finding["reproducer"]["files"].as_array().unwrap().len(), 2);
    let mut repeat = Command::new("sh");
    repeat.args(["-c", finding["reproducer"]["command"].as_str().unwrap()]);
    crate::lab::assert_has(&Run::of(repeat).stderr, &["Cannot select"]);
}

#[test]
#[ignore = "downloads and configures LLVM"]
fn llvms_checks_have_the_same_answers_in_batches_as_one_by_one() {
    let lab = Lab::new();
    let configure = || {
        let show =
            "grep -c 'Looking for' CMakeFiles/CMakeConfigureLog.yaml; grep -v ^// CMakeCache.txt; cat build.ninja";
        let mut command = lab.command(&["shell", "llvm", "--toolchain", "debian-13", "--", "sh", "-ec", show]);
        command.env_remove("XDG_CONFIG_HOME");
        let output = Run::of(command).ok().stdout;
        let (asked, configuration) = output.split_once('\n').unwrap();
        (asked.parse::<u32>().unwrap(), configuration.to_owned())
    };
    let (asked_beside_batches, batched) = configure();
    lab.write("recipes/files/llvm/checks.cmake", "");
    let (asked_alone, one_by_one) = configure();
    assert!(asked_beside_batches * 3 < asked_alone, "{asked_beside_batches} and {asked_alone}");
    assert_eq!(batched.lines().zip(one_by_one.lines()).find(|(left, right)| left != right), None);
}
