//! Tests of whole logs: the forms that each tool prints, and properties that hold for every log.

use std::io::Read;

use super::Kind::*;
use super::*;

fn of(log: impl AsRef<[u8]>) -> Diagnosis {
    diagnose(log.as_ref(), None).unwrap()
}

/// Each log holds one failure: its kind, and part of its message. `@DIR`, `@N` and `@HEX` must not reach a signature.
#[rustfmt::skip]
const FAILURES: &[(&str, Kind, &str)] = &[
    ("@DIR/a.cpp:@N:@N: error: expected ';' after expression", CompileError, "expected ';'"),
    ("@DIR/my src/a.cpp:@N:@N: error: unused variable 'x' [-Werror,-Wunused-variable]", CompileError, "unused"),
    ("@DIR/a.cpp:@N:@N: error: unknown type name 'i32'", CompileError, "i32"),
    ("@DIR/a.cpp:@N:@N: error: unknown type name 'i64'", CompileError, "i64"),
    ("@DIR/a.cpp:@N:@N: error: invalid use of '(lambda at @DIR/a.cpp:@N:@N)'", CompileError, "lambda"),
    ("@DIR/a.cpp:@N:@N: error: static assertion failed: warning: too wide", CompileError, "too wide"),
    ("@DIR/a.cpp:@N:@N: fatal error: 'hip/hip_runtime.h' file not found", CompileError, "hip_runtime.h"),
    ("@DIR/a.cpp:@N:@N: fatal error: hsa/hsa.h: No such file or directory", CompileError, "hsa.h"),
    ("<built-in>:@N:@N: error: macro name missing", CompileError, "macro name"),
    ("C:\\src\\a.cpp(@N,@N): error C2039: 'create': is not a member of 'mlir::Op'", ApiMismatch, "create"),
    ("@DIR/a.cpp:@N:@N: error: no member named 'startswith' in 'llvm::StringRef'", ApiMismatch, "startswith"),
    ("a.cpp:(.text._Z1fv+@HEX): undefined reference to `vtable for A'\ncollect2: error: ld returned 1 exit status", UndefinedReference, "`vtable for A`"),
    ("/usr/bin/ld: @DIR/a.cpp:@N: undefined reference to `a::b()'", UndefinedReference, "`a::b()`"),
    ("/usr/bin/ld: liba.a(a.o):a.cpp:(.text+@HEX): undefined reference to `c()'", UndefinedReference, "`c()`"),
    ("/usr/bin/ld: a.o: undefined reference to symbol '_ZN1a1dEv@@V_1'\n/usr/bin/ld: @DIR/liba.so: error adding symbols: DSO missing from command line", UndefinedReference, "`a::d()`"),
    ("a.o:a.cpp:function main: error: undefined reference to 'e(int)'", UndefinedReference, "`e(int)`"),
    ("lld: error: undefined hidden symbol: f\nclang++: error: amdgcn-link command failed with exit code 1", UndefinedReference, "`f`"),
    ("@DIR/tool: symbol lookup error: @DIR/liba.so: undefined symbol: _Z1gv, version V_1", UndefinedReference, "`g()`"),
    ("/usr/bin/ld: cannot find -lnuma: No such file or directory", LinkError, "-lnuma"),
    ("a.cpp:(.text+@HEX): relocation truncated to fit: R_X86_64_PC32 against `.bss'", LinkError, "R_X86_64_PC32"),
    ("ld.lld: error: duplicate symbol: h()", LinkError, "duplicate"),
    ("/usr/bin/ld: b.o:(.bss+@HEX): multiple definition of `x'; a.o:(.bss+@HEX): first defined here", LinkError, "`x'"),
    ("@DIR/tool: error while loading shared libraries: libz.so.1: cannot open shared object file", LinkError, "libz"),
    ("clang: @DIR/Casting.h:@N: decltype(auto) llvm::cast(From*) [with To = A; From = V]: Assertion `isa<To>(Val)' failed.\nStack dump:\nclang: error: unable to execute command: Aborted (core dumped)\nclang: error: clang frontend command failed due to signal", Assertion, "isa<To>"),
    ("clang: @DIR/Casting.h:@N: decltype(auto) llvm::cast(From*) [with To = B; From = V]: Assertion `isa<To>(Val)' failed.", Assertion, "isa<To>"),
    ("Assertion failed: (N > 0), function f, file @DIR/a.cpp, line @N.", Assertion, "(N > 0)"),
    ("Unknown address space\nUNREACHABLE executed at @DIR/a.cpp:@N!", Assertion, "Unknown address space"),
    ("LLVM ERROR: Cannot select: t@N: i32 = fshl @HEX, t@N", Crash, "fshl"),
    ("Stack dump:\n #0 @HEX llvm::sys::PrintStackTrace(int)\n #1 @HEX llvm::A::run() @DIR/a.cpp:@N:@N\nSegmentation fault (core dumped)", Crash, "`llvm::A::run`"),
    ("Stack dump:\n0  libc.so.6 @HEX abort + @N\n1  clang @HEX llvm::B::run() + @N", Crash, "`llvm::B::run`"),
    ("Stack dump:\n1.\tRunning pass \"sroa\" on function \"k\"\n #0 @HEX (@DIR/clang+@HEX)", Crash, "`sroa`"),
    ("@DIR/a.cpp:@N:@N: internal compiler error: in tsubst, at cp/pt.cc:@N", Crash, "tsubst"),
    ("@DIR/a.cpp:@N:@N: internal compiler error: Segmentation fault\n@HEX crash_signal\n\t@DIR/toplev.cc:@N\n@HEX fold(tree_node*)", Crash, "`fold`"),
    ("@DIR/run.sh: line @N: @N Segmentation fault      (core dumped) ./saxpy --size 4", Crash, "Segmentation"),
    ("terminate called after throwing an instance of 'std::runtime_error'\n  what():  no device\nAborted", Crash, "no device"),
    ("Memory access fault by GPU node-1 (Agent handle: @HEX) on address @HEX. Reason: Page not present.", Crash, "GPU"),
    ("==@N==ERROR: AddressSanitizer: heap-use-after-free on address @HEX at pc @HEX", Crash, "use-after-free"),
    ("Intrinsic has incorrect return type!\nptr @llvm.amdgcn.implicitarg.ptr\nin function k\nLLVM ERROR: Broken function found, compilation aborted!\nStack dump:", VerifierError, "return type"),
    ("llvm-as: assembly parsed, but does not verify as correct!\nInvalid bitcast\n  %@N = bitcast", VerifierError, "Invalid bitcast"),
    ("clang -c a.c\nfatal error: error in backend: Broken module found, compilation aborted!", VerifierError, "Broken module"),
    ("*** Bad machine code: Using an undefined physical register ***\nLLVM ERROR: Found @N machine code errors.", VerifierError, "physical register"),
    ("c++: fatal error: Killed signal terminated program cc1plus", OutOfMemory, "Killed"),
    ("clang++: error: unable to execute command: Killed\nclang++: error: linker command failed due to signal", OutOfMemory, "Killed"),
    ("collect2: fatal error: ld terminated with signal 9 [Killed]", OutOfMemory, "signal 9"),
    ("LLVM ERROR: out of memory\nAllocation failed\nStack dump:", OutOfMemory, "out of memory"),
    ("virtual memory exhausted: Cannot allocate memory", OutOfMemory, "exhausted"),
    ("terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc", OutOfMemory, "bad_alloc"),
    ("FAILED: [code=137] bin/clang\nninja: build stopped: subcommand failed.", OutOfMemory, "bin/clang"),
    ("make[2]: *** [Makefile:@N: a.o] Killed\nmake: *** [Makefile:@N: all] Error 2", OutOfMemory, "a.o"),
    ("/usr/bin/ld: final link failed: No space left on device", DiskFull, "No space"),
    ("Traceback (most recent call last):\n  File \"@DIR/a.py\", line @N, in f\nOSError: [Errno 28] No space left on device: 'a'", DiskFull, "Errno 28"),
    ("  Traceback (most recent call last):\n    File \"@DIR/a.py\", line @N, in f\n      fail(\"error: x\")\n  KeyError: 'gfx90a'", PythonError, "gfx90a"),
    ("CMake Error: The source directory \"@DIR/a b\" does not exist.", CmakeError, "does not exist"),
    ("CMake Error at @DIR/a.cmake:@N (message):\n  Could NOT find\n  ZLIB:\n\n    too old\n\n  Advice.\nCall Stack (most recent call first):", CmakeError, "find ZLIB: too old"),
    ("FAIL: LLVM :: CodeGen/AMDGPU/add.ll (@N of @N)", TestFailure, "add.ll"),
    ("FAIL: LLVM :: CodeGen/AMDGPU/sub.ll (@N of @N)", TestFailure, "sub.ll"),
    ("@DIR/a.ll:@N:@N: error: GCN-NEXT: expected string not found in input", TestFailure, "GCN-NEXT"),
    ("[  FAILED  ] Scan.Large (@N ms)\n[  FAILED  ] 1 test, listed below:\n[  FAILED  ] Scan.Large", TestFailure, "Scan.Large"),
    (" @N/@N Test  #@N: slow ....***Timeout  @N.01 sec", TestFailure, "slow: Timeout"),
    ("clang: error: unknown argument: '-fnew'", Other, "-fnew"),
    ("ninja: error: '@DIR/a.td', needed by 'a.inc', missing and no known rule to make it", Other, "no known rule"),
    ("make[2]: *** No rule to make target '@DIR/libz.so', needed by 'tool'.  Stop.", Other, "libz.so"),
    ("bash: line @N: hipcc: command not found", Other, "hipcc"),
    ("/bin/sh: @N: xxd: not found", Other, "xxd"),
];

const HARMLESS: &str = r#"gfxforge: error: this is the launcher
[3/9] Building CXX object lib/Support/Error.cpp.o
[ 40%] Building C object Assertion/FAILED.c.o
/usr/bin/c++ -Werror -Wl,--no-undefined -DTEXT="a.c:1: error: x" -c error.cpp
-- Performing Test HAVE_WERROR - Failed
-- Looking for error: not found
fatal: not a git repository (or any of the parent directories): .git
/src/error.cpp:3:1: warning: ignoring error: No space left on device
/src/error.cpp:3:1: note: in std::runtime_error::what
   12 |   puts("clang: error: out of memory");
      |        ^ error: here
  puts("error: No space left on device");
/usr/bin/ld: warning: libz.so.1, needed by liba.so, not found
/usr/bin/ld: a.o: warning: relocation in read-only section
ld.lld: warning: undefined symbol: f
make: [Makefile:3: clean] Error 1 (ignored)
XFAIL: LLVM :: error.ll (1 of 2)
; CHECK: error: bad operand
+ echo 'error: no'
3/4 Test #3: error ....***Skipped   0.00 sec
0 errors generated.
"#;

fn instantiate(template: &str, random: &mut fastrand::Rng) -> String {
    let mut log = template.to_owned();
    while log.contains("@DIR") || log.contains("@N") || log.contains("@HEX") {
        let folder: String =
            (0..random.usize(1..5)).map(|_| format!("/{}-{}", random.alphabetic(), random.u16(..))).collect();
        log = log.replacen("@DIR", &folder, 1).replacen("@N", &random.u16(1..).to_string(), 1);
        log = log.replacen("@HEX", &format!("{:#x}", random.u64(..)), 1);
    }
    log
}

#[test]
fn each_form_is_one_finding() {
    let mut wrong = Vec::new();
    for (template, kind, message) in FAILURES {
        let diagnosis = of(instantiate(template, &mut fastrand::Rng::with_seed(0)));
        if !matches!(&diagnosis.findings[..], [only] if only.kind == *kind && only.count == 1 && only.message.contains(message))
        {
            wrong.push(format!("{template}\n=> {diagnosis}"));
        }
        assert_eq!(serde_json::to_value(kind).unwrap(), kind.name());
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn harmless_lines_are_not_errors() {
    assert_eq!(of(HARMLESS), Diagnosis::default());
}

#[test]
fn different_failures_have_different_signatures() {
    let mut seen = std::collections::HashMap::new();
    for (template, ..) in FAILURES.iter().filter(|(_, kind, _)| !kind.is_exhaustion()) {
        let diagnosis = of(instantiate(template, &mut fastrand::Rng::with_seed(0)));
        assert_eq!(seen.insert(diagnosis.signature().unwrap().to_owned(), template), None, "{template}");
    }
}

#[test]
fn signatures_ignore_paths_numbers_addresses_and_what_ci_adds() {
    const PREFIXES: &[&str] = &[
        "",
        "2025-03-04T05:06:07.1234567Z ",
        "linux\tBuild all\t2025-03-04T05:06:07.1234567Z ##[error]",
        "2025-03-04T05:06:07.123456Z 01E ",
        "[2025-03-04T05:06:07.123Z] [amd-llvm configure] ",
        "#12 34.56 7: ",
        "\x1b[0K# | ",
    ];
    for (template, ..) in FAILURES {
        let expected = of(instantiate(template, &mut fastrand::Rng::with_seed(0)));
        for seed in 1..=20 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let prefix = random.choice(PREFIXES).unwrap();
            let ending = random.choice(["\n", "\r\n", "\r\r\n", "\x1b[0m\n"]).unwrap();
            let log = format!("{HARMLESS}{}", instantiate(template, random)).replace("error:", "\x1b[31merror\x1b[m:");
            let log: String = log.lines().map(|line| format!("{prefix}{line}{ending}")).collect();
            assert_eq!(of(&log).signature(), expected.signature(), "seed {seed}: {template}");
        }
    }
}

#[test]
fn a_failure_may_straddle_two_blocks() {
    let log = "Invalid bitcast\r\n  %1 = bitcast\r\nopt: a.ll: error: input module is broken!\r\n\
               CMake Error at a.txt:1 (message):\r\n  one\r\n  two\r\n";
    for offset in 0..log.len() as u64 {
        let padding = std::io::repeat(b'.').take(lines::BLOCK_BYTES - 1 - offset).chain(&b"\r"[..]);
        assert_eq!(diagnose(padding.chain(log.as_bytes()), None).unwrap(), of(log), "offset {offset}");
    }
}

#[test]
fn damaged_logs_give_short_printable_text() {
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut log = Vec::new();
        for _ in 0..12 {
            log.extend(instantiate(random.choice(FAILURES).unwrap().0, random).bytes().chain([b'\n']));
            let position = random.usize(..log.len());
            let damage =
                random.choice([&b"\xff"[..], b"\x1b", b"\x1b[", b"\0", b"\r", "‘".as_bytes(), b"9", b"("]).unwrap();
            log.splice(position..position, damage.repeat(random.choice([1, 1, 2, 400]).unwrap()));
        }
        let text = of(log).to_string();
        assert!(text.lines().all(|line| line.chars().count() < 700 && !line.contains(char::is_control)), "seed {seed}");
    }
}

#[test]
fn errors_are_bounded_but_a_late_full_disk_is_kept() {
    let errors =
        |count| (0..count).map(|n| format!("a.c:1:1: error: no x{n}{}\n", " y".repeat(20))).collect::<String>();
    let few = of(errors(20));
    assert_eq!((few.findings.len(), few.omitted, few.flooded), (8, 12, false));
    let flood = of(errors(50_000) + "cp: error writing 'a': No space left on device");
    assert_eq!((flood.findings.len(), flood.findings[8].kind, flood.flooded), (9, DiskFull, true));
}

#[test]
fn the_signature_is_that_of_the_first_known_cause() {
    let cause = "a.c:1:1: error: no\n";
    let vague: String = (0..20).map(|n| format!("error: probe{n} failed\n")).collect();
    assert_eq!(of(format!("FAIL: a\n{vague}{cause}LLVM ERROR: later")).signature(), of(cause).signature());
}

#[test]
fn a_step_that_gives_no_known_cause_has_no_signature() {
    let diagnosis = of("FAILED: a.inc\ngen -o a.inc\nthe table is empty\nninja: build stopped: subcommand failed.\n");
    assert_eq!(diagnosis.to_string(), "step failed: FAILED: a.inc\n  note: the table is empty");
    assert_eq!(diagnosis.signature(), None);
}

#[test]
fn neighbours_share_a_hint() {
    let text = of("a.c:1:1: error: no member named 'a' in 'B'\na.c:2:1: error: no member named 'c' in 'B'").to_string();
    assert!(text.contains("hint for these 2: ") && text.matches("hint").count() == 1, "{text}");
}

#[test]
fn demanglers_agree_once_names_are_made_comparable() {
    for (mangled, printed) in [
        ("_ZTVN2ir4PassE", "vtable for ir::Pass"),
        ("_ZTIN2ir4PassE", "typeinfo for ir::Pass"),
        ("_ZN2ir4NameB5cxx11Ev", "ir::Name[abi:cxx11]()"),
        ("_Z1fR3VecIS_IiLj2EELj4EE", "f(Vec<Vec<int, 2u>, 4u>&)"),
        ("_Z1fIiEvT_", "void f<int>(int)"),
        ("_Z1fRSo", "f(std::ostream&)"),
        ("_ZNK1AplERKS_", "A::operator+(A const&) const"),
        ("f", "f"),
    ] {
        assert_eq!(symbols::comparable(&symbols::demangle(mangled)), symbols::comparable(printed));
    }
}
