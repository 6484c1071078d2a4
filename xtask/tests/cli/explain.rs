//! `explain` on logs that real tools wrote. Their paths are made neutral and their stack dumps shortened.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};

fn log(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/logs/{name}.log"))
}

fn explain(log: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gfxforge"));
    command.arg("explain").arg(log.as_ref());
    command
}

fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

fn findings(command: &mut Command) -> Value {
    serde_json::from_str::<Value>(&stdout(command.arg("--json"))).unwrap()["findings"].take()
}

/// The signatures are spelled out because stored baselines depend on them.
const REPORTS: &[(&str, &str)] = &[
    (
        "assertion",
        r#"assertion: /src/as.cpp:2: Assertion `n == 2 && "Invalid operand count"' failed
signature: assertion:a79cc0106d2d"#,
    ),
    (
        "clang-crash",
        r"crash: the compiler crashed in `PragmaDebugHandler::HandlePragma`
  note: /src/crash.cpp:1:2: current parser token 'pragma'
  reproducer: /build/crashes/crash-67ae5e.cpp /build/crashes/crash-67ae5e.sh
  repeat with: cd /build/crashes && sh crash-67ae5e.sh
signature: crash:22bdea00b0a6",
    ),
    (
        "clang-fatal-error",
        r"crash: #pragma clang __debug llvm_fatal_error
  note: /src/llvm_fatal_error.cpp:1:2: current parser token 'pragma'
  reproducer: /build/crashes/llvm_fatal_error-585235.cpp /build/crashes/llvm_fatal_error-585235.sh
  repeat with: cd /build/crashes && sh llvm_fatal_error-585235.sh
signature: crash:85b31df729cd",
    ),
    (
        "clang-overload",
        r"API mismatch: /src/api.cpp:4:11: no matching member function for call to 'insertDeclare' (2 times)
  note: no known conversion from 'ir::Position' to 'Block *' for 2nd argument
  hint: the code expects another version of these headers; choose by a compile probe, not by version number
signature: api-mismatch:1b9777c34b82",
    ),
    (
        "cmake-package",
        r#"CMake error: CMakeLists.txt:4: Could not find a package configuration file provided by "AMDDeviceLibs" with any of the following names: AMDDeviceLibsConfig.cmake amddevicelibs-config.cmake
signature: cmake-error:d1324012f485"#,
    ),
    (
        "ctest",
        r"test failure: saxpy: Failed
test failure: streams: Exception: SegFault
signature: test-failure:2bfe64cf5485",
    ),
    (
        "gcc-disk-full",
        r"disk full: /src/tool.cpp:3:76: fatal error: error closing /dev/full: No space left on device
  hint: free space or inodes for the build tree and the temporary folder
signature: disk-full:e3b0c44298fc",
    ),
    (
        "gcc-overload",
        r"API mismatch: /src/api.cpp:4:24: no matching function for call to ‘ir::Builder::insertDeclare(int, ir::Position)’ (2 times)
  note: no known conversion for argument 2 from ‘ir::Position’ to ‘ir::Block*’
  hint: the code expects another version of these headers; choose by a compile probe, not by version number
signature: api-mismatch:d8e15e6a4b63",
    ),
    (
        "gnu-ld-undefined",
        r"undefined reference: tool.cpp: `ir::verify(char const*, unsigned long)` (2 times)
undefined reference: tool.cpp: `ir_version`
  hint for these 2: `--build-tree DIR` looks for the library with the definition
signature: undefined-reference:2d9987ccfa74",
    ),
    (
        "llc-cannot-select",
        r"crash: Cannot select: intrinsic %llvm.amdgcn.workitem.id.x
  note: Running pass 'X86 DAG->DAG Instruction Selection' on function '@k'
signature: crash:b704bc1acc02",
    ),
    (
        "lld-undefined",
        r"undefined reference: tool.cpp: `ir::verify(char const*, unsigned long)`
undefined reference: tool.cpp: `ir_version`
  hint for these 2: `--build-tree DIR` looks for the library with the definition
signature: undefined-reference:2d9987ccfa74",
    ),
    (
        "opt-verifier",
        r"verifier error: Instruction does not dominate all uses!
  note: %y = add i32 %a, 1
signature: verifier-error:5f4a5f551a98",
    ),
    (
        "python-module",
        r"Python error: /src/gen.py:2: ModuleNotFoundError: No module named 'CppHeaderParser'
  hint: install the module for the Python that the build runs
signature: python-error:788e778536ed",
    ),
];

#[test]
fn real_logs_become_a_few_lines() {
    for (name, expected) in REPORTS {
        assert_eq!(stdout(&mut explain(log(name))).trim_end(), *expected, "{name}");
    }
}

#[test]
fn a_dash_reads_standard_input() {
    let piped = stdout(explain("-").stdin(File::open(log("ctest")).unwrap()));
    assert_eq!(piped, stdout(&mut explain(log("ctest"))));
}

#[test]
fn json_holds_what_the_text_leaves_out() {
    for (name, pointer, expected) in [
        ("gcc-overload", "/0/kind", json!("api-mismatch")),
        ("gcc-overload", "/0/target", json!("CMakeFiles/api.dir/api.cpp.o")),
        ("gcc-overload", "/0/location", json!({ "file": "/src/api.cpp", "line": 4, "column": 24 })),
        ("clang-crash", "/0/reproducer/files/1", json!("/build/crashes/crash-67ae5e.sh")),
        ("llc-cannot-select", "/0/reproducer/command", json!("llc -mtriple=x86_64 /src/sel.ll -o /dev/null")),
    ] {
        assert_eq!(findings(&mut explain(log(name))).pointer(pointer), Some(&expected), "{name}");
    }
}

#[test]
fn an_unreadable_log_is_named() {
    let output = explain(log("missing")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing.log"));
}

#[test]
fn the_build_tree_says_where_a_symbol_is() {
    const VERIFY: &str = "namespace ir { int verify(const char *, unsigned long) { return 0; } }";
    const OVERLOAD: &str = "namespace ir { int verify(int) { return 0; } }";
    const CALLER: &str =
        "namespace ir { int verify(const char *, unsigned long); } int f() { return ir::verify(0, 0); }";
    for (source, build, hint) in [
        (VERIFY, "c++ -c ir.cpp && ar rcs libir.a ir.o", "defined in `libir.a`;"),
        (VERIFY, "c++ -c ir.cpp && ar rcsT libir.a ir.o", "defined in `libir.a`;"),
        (VERIFY, "c++ -shared -fPIC -s ir.cpp -o libir.so.1 && ln -s libir.so.1 libir.so", "defined in `libir.so.1`;"),
        (VERIFY, "c++ -shared -fPIC -fvisibility=hidden ir.cpp -o libir.so", "`libir.so` but not exported"),
        (OVERLOAD, "c++ -shared -fPIC ir.cpp -o libir.so", "`libir.so` defines `ir::verify(int)`"),
        (CALLER, "c++ -shared -fPIC ir.cpp -o libir.so", "not defined by any library built so far; `ninja -k 0`"),
        (VERIFY, "true", "found no library"),
    ] {
        let tree = tempfile::tempdir().unwrap();
        fs::write(tree.path().join("ir.cpp"), source).unwrap();
        fs::write(tree.path().join("libcut.so"), b"\x7fELF\x02\x01\x01 cut short by a kill").unwrap();
        stdout(Command::new("sh").args(["-c", build]).current_dir(&tree));
        for name in ["gnu-ld-undefined", "lld-undefined"] {
            let findings = findings(explain(log(name)).arg("--build-tree").arg(tree.path()));
            assert!(findings[0]["hint"].as_str().unwrap().contains(hint), "{build}: {findings}");
        }
    }
}
