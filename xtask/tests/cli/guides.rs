//! The pages in docs/guides/, followed word for word on small stand-ins that have the real names.

use std::collections::VecDeque;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::lab::{COPY, Lab, Run, archive, assert_has, project};
use crate::server::{Server, dead_url, response};
use crate::testing::{BROKEN, COMPILER, PASSES};

/// A reader of a guide, who works in the lab's folder `work/`, with checkouts beside it.
struct Reader<'a> {
    lab: &'a Lab,
    /// The fenced blocks that are still to come, each with its language.
    blocks: VecDeque<(String, String)>,
}

impl<'a> Reader<'a> {
    fn of(guide: &str, lab: &'a Lab) -> Self {
        let page = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../docs/guides/{guide}.md"));
        let page = std::fs::read_to_string(page).unwrap();
        let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        // Whatever has no stand-in fails on loopback.
        lab.append("gfxforge.toml", &format!("mirrors.'https://' = '{}/'", dead_url()));
        std::fs::create_dir_all(lab.path("work")).unwrap();
        Self { lab, blocks: blocks.map(|(language, text)| (language.to_owned(), text.to_owned())).collect() }
    }

    fn fill_in(&mut self, placeholder: &str, value: &str) {
        self.blocks.iter_mut().for_each(|(_, text)| *text = text.replace(placeholder, value));
    }

    /// Runs the next `sh` block. Any other block before it goes to the end of the file that its first line names, in `folder`.
    fn step_in(&mut self, folder: &str) -> Run {
        let (language, text) = self.blocks.pop_front().expect("the guide has no more commands");
        if language != "sh" {
            let file = text.strip_prefix("# ").unwrap().split([',', '\n']).next().unwrap();
            self.lab.append(&format!("{folder}/{file}"), &text);
            return self.step_in(folder);
        }
        let gfxforge = self.lab.command(&[]);
        let mut bash = Command::new("bash");
        for (name, value) in gfxforge.get_envs() {
            match value {
                Some(value) => bash.env(name, value),
                None => bash.env_remove(name),
            };
        }
        let programs = Path::new(gfxforge.get_program()).parent().unwrap();
        bash.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        bash.args(["-ec", &text]).current_dir(self.lab.path(folder));
        Run::of(bash)
    }

    fn step(&mut self) -> Run {
        self.step_in("work")
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.blocks.is_empty(), "no test follows {:?}", self.blocks);
    }
}

fn write_program(lab: &Lab, path: &str, text: &str) {
    lab.write(path, text);
    std::fs::set_permissions(lab.path(path), PermissionsExt::from_mode(0o755)).unwrap();
}

fn commit_on(lab: &mut Lab, day: &str, repository: &str, files: &[(&str, &str)]) -> String {
    lab.env.insert("GIT_COMMITTER_DATE".into(), format!("{day}T12:00:00Z"));
    lab.commit(repository, files)
}

/// A toolchain's table for the head of `repository`.
fn pin(lab: &Lab, source: &str, repository: &str) -> String {
    let (url, commit) = (lab.git_url(repository), lab.git(repository, &["rev-parse", "HEAD"]));
    format!("[source.{source}]\nversion = '1'\ngit = '{url}'\ncommit = '{commit}'\ntrack = 'main'\n")
}

/// `llvm-main` as the repository `llvm-project`, with the built-in variants.
fn write_llvm_main(lab: &Lab, recipe: &str) {
    let built_in = include_str!("../../toolchains/llvm-main.toml").split("[source.").next().unwrap();
    lab.write("toolchains/llvm-main.toml", format!("{built_in}{}", pin(lab, "llvm-project", "llvm-project")));
    lab.replace("toolchains/llvm-main.toml", "without = [", "without = ['layout', ");
    lab.write("recipes/llvm.toml", format!("source = 'llvm-project'\n{recipe}"));
}

#[test]
fn api_mismatch() {
    let mut lab = Lab::new();
    for (root, version, position) in
        [("rocm", "20.0.0git", "BasicBlock *"), ("releases/20.1.8", "20.1.8", "BasicBlock::iterator")]
    {
        let header = format!(
            "namespace llvm {{ struct Value; struct DILocalVariable; struct DIExpression; struct DILocation;
             struct BasicBlock {{ struct iterator {{}}; }};
             struct DIBuilder {{ void insertDeclare(Value *, DILocalVariable *, DIExpression *, const DILocation *, {position}); }}; }}"
        );
        lab.write(&format!("{root}/include/llvm/IR/DIBuilder.h"), header);
        for empty in ["Config/llvm-config.h", "IR/BasicBlock.h", "IR/Module.h", "TargetParser/Triple.h"] {
            lab.write(&format!("{root}/include/llvm/{empty}"), "");
        }
        write_program(
            &lab,
            &format!("{root}/bin/llvm-config"),
            &format!("#!/bin/sh\n[ $1 = --version ] && echo {version}"),
        );
    }
    lab.env.insert("ROCM_PATH".into(), lab.path("rocm").display().to_string());
    lab.write("toolchains/feeds/conda-llvm.toml", "[[listing]]\nname = 'releases'\nfolder = '../../releases'");
    lab.write("work/build.log", include_str!("../logs/clang-overload.log"));

    let code = |position: &str| {
        format!(
            "#include <llvm/IR/DIBuilder.h>\nvoid f(llvm::DIBuilder b) {{ b.insertDeclare(0, 0, 0, 0, {position}); }}\n"
        )
    };
    let cmake = project(
        "CXX",
        "add_library(a a.cpp)\ninclude_directories(${CMAKE_INSTALL_PREFIX}/include)\ninstall(TARGETS a)",
    );
    let (broken, mended) = (code("llvm::BasicBlock::iterator()"), code("nullptr"));
    let files = [("CMakeLists.txt", &*cmake), ("a.cpp", &broken)];
    lab.commit("my-jit", &files);
    lab.commit("tvm", &files);
    let toolchain = "components = ['llvm']\nsource.llvm.path = '../rocm'\nvariant.tvm = { description = 'TVM', components = ['tvm'] }";
    lab.write("toolchains/rocm-7.0.toml", format!("{toolchain}\n{}", pin(&lab, "tvm", "tvm")));
    let fix = lab.commit("tvm", &[("a.cpp", &mended)]);
    lab.write("patches/my-jit/insert-declare.patch", lab.git("tvm", &["show"]));
    lab.write("recipes/llvm.toml", COPY);
    lab.write(
        "recipes/tvm.toml",
        format!("depends = ['llvm']\n[[patch]]\ncommit = '{fix}'\nunless-compiles = 'insert-declare-iterator.cpp'"),
    );

    let mut reader = Reader::of("api-mismatch", &lab);
    reader.step().prints(&["API mismatch", "insertDeclare"]);
    reader.step().prints(&["llvm.api.insert-declare-takes-iterator\n  - no\n  + yes"]);
    reader.step().prints(&["applied", "insert-declare-iterator.cpp"]);
    drop(reader.step_in(".").ok());
    let outcome = |options: &[&str]| {
        lab.build(&[&["--toolchain", "my-jit", "--arch", "gfx1102"], options].concat())
            .patch_outcomes("my-jit")
            .concat()
    };
    assert_eq!([outcome(&[]), outcome(&["--source", "llvm=releases/20.1.8"])], ["applied", "not-needed"]);
}

#[test]
fn nightly_regression() {
    const ASSERTS: &str = r#"echo "clang: Instructions.h:$$: void llvm::check(): Assertion \`Ty && \"Invalid GEP\"' failed." >&2; exit 134"#;
    const REJECTS: &str = "echo 'crash.ii:1:1: error: unknown type name' >&2; exit 1";
    let mut lab = Lab::bare();
    let history = [
        ("2023-07-01", ""),
        ("2023-07-10", REJECTS),
        ("2023-07-15", REJECTS),
        ("2023-07-20", ""),
        ("2023-07-21", ASSERTS),
        ("2023-08-05", ASSERTS),
        ("2023-11-01", ASSERTS),
        ("2023-11-02", ASSERTS),
        ("2023-11-03", ""),
        ("2023-11-04", ""),
        ("2024-01-01", ""),
    ];
    let (mut commits, mut nightlies) = (Vec::new(), Vec::new());
    for (day, behaviour) in history {
        let (compiler, config) = (format!("#!/bin/sh\n# {day}\n{behaviour}"), "#!/bin/sh\necho ON");
        write_program(&lab, "llvm/bin/clang++", &compiler);
        write_program(&lab, "llvm/bin/llvm-config", config);
        commits.push(commit_on(&mut lab, day, "llvm", &[]));
        if !["2023-11-02", "2023-11-03"].contains(&day) {
            lab.git("llvm", &["tag", &format!("nightly-{day}")]);
            let files = [("bin/clang++", &*compiler), ("bin/llvm-config", config)];
            nightlies.push((format!("nightly-{day}"), archive("./", &files)));
        }
    }
    let github = Server::start(move |request| {
        let release = |(tag, bytes): &(String, Vec<u8>)| {
            let url = format!("https://github.com/{tag}/sycl_linux.tar.gz");
            json!({"tag_name": tag, "assets": [{"name": "sycl_linux.tar.gz", "size": bytes.len(), "browser_download_url": url}]})
        };
        let releases = json!(Vec::from_iter(nightlies.iter().rev().map(release))).to_string().into_bytes();
        let nightly = nightlies.iter().find(|(tag, _)| request.path.contains(tag));
        response("200 OK", "", nightly.map_or(&releases, |(_, bytes)| bytes))
    });
    for host in ["github.com", "api.github.com"] {
        lab.append("gfxforge.toml", &format!("mirrors.'https://{host}/' = '{}/'", github.url));
    }
    lab.write("toolchains/dpcpp.toml", format!("components = ['dpcpp']\n{}", pin(&lab, "dpcpp", "llvm")));
    lab.write("recipes/dpcpp.toml", COPY);
    lab.write("work/crash.ii", "");

    let mut reader = Reader::of("nightly-regression", &lab);
    reader.step().prints(&["Invalid GEP", "signature: assertion:"]);
    reader.step().prints(&["nightly-2024-01-01", "steps"]);
    reader.step().prints(&["Broken", "`nightly-2023-07-21`", "untestable"]);
    reader.step().prints(&[&format!("Fixed in `dpcpp` by `{}`", commits[8])]);
    let facts = reader.step().ok().stdout;
    assert!(facts.lines().any(|line| line.split_whitespace().eq(["llvm.assertions", "ON"])), "{facts}");
}

#[test]
fn one_configuration() {
    let mut lab = Lab::new();
    let cmake = project(
        "C",
        "add_link_options(-Wl,-z,defs)\nadd_library(CUFAttrs attrs.c)\nadd_library(FIRTransforms transforms.c)
         add_dependencies(FIRTransforms CUFAttrs)\ninstall(TARGETS CUFAttrs FIRTransforms)",
    );
    let calls = "void cuf_attribute(void);\nvoid transform(void) { cuf_attribute(); }";
    let first = [("CMakeLists.txt", &*cmake), ("attrs.c", "void cuf_attribute(void) {}"), ("transforms.c", "int a;")];
    commit_on(&mut lab, "2024-08-01", "llvm-project", &first);
    commit_on(&mut lab, "2024-08-05", "llvm-project", &[("transforms.c", "itn a;")]);
    commit_on(&mut lab, "2024-08-06", "llvm-project", &[("transforms.c", "int a;")]);
    let culprit = commit_on(&mut lab, "2024-08-09", "llvm-project", &[("transforms.c", calls)]);
    write_llvm_main(&lab, "[[when]]\nvariant = 'shared-libs'\ncmake.define.BUILD_SHARED_LIBS = true");
    let link_line = format!(": && c++ -shared -o lib/libFIRTransforms.so {}&& :", "lib/libMLIRIR.so ".repeat(400));
    let complaint = "/usr/bin/ld: transforms.c:(.text+0x5): undefined reference to `cuf_attribute'\n".repeat(9);
    lab.write("work/bot.log", format!("FAILED: lib/libFIRTransforms.so\n{link_line}\n{complaint}"));

    let mut reader = Reader::of("one-configuration", &lab);
    let diagnosis = reader.step().ok().stdout;
    assert!(diagnosis.len() < 400 && diagnosis.matches("cuf_attribute").count() == 1, "{diagnosis}");
    drop(reader.step().fails(
        1,
        &["libCUFAttrs.so`; add that library to the link of `libFIRTransforms.so`", diagnosis.lines().last().unwrap()],
    ));
    reader.step().prints(&[&format!("Broken in `llvm-project` by `{culprit}`")]);
    lab.append("llvm-project/CMakeLists.txt", "target_link_libraries(FIRTransforms CUFAttrs)");
    drop(reader.step().ok());
}

#[test]
fn borrowed_fix() {
    let mut lab = Lab::new();
    let cmake = project("C", "add_library(rocdl AMDGPUToROCDL.c)\ninstall(TARGETS rocdl)");
    let mut commit = |day, code| {
        commit_on(&mut lab, day, "llvm-project", &[("CMakeLists.txt", &cmake), ("AMDGPUToROCDL.c", code), ("day", day)])
    };
    let [_, broke, _, fix] = [
        ("2025-07-20", "int a;\n"),
        ("2025-07-23", "int a = b;\n"),
        ("2025-07-25", "int a = b;\n"),
        ("2025-07-26", "int a = 0;\n"),
    ]
    .map(|(day, code)| commit(day, code));
    write_llvm_main(&lab, "");
    lab.write(
        "work/bot.log",
        "FAILED: AMDGPUToROCDL.cpp.obj\r\nC:\\bot\\mlir\\AMDGPUToROCDL.cpp(502,16): error: call to 'create' is ambiguous\r\n",
    );

    let mut reader = Reader::of("borrowed-fix", &lab);
    reader.step().prints(&["AMDGPUToROCDL.cpp:502:16: call to 'create' is ambiguous"]);
    reader
        .step()
        .prints(&[&format!("Broken in `llvm-project` by `{broke}`"), &format!("Fixed in `llvm-project` by `{fix}`")]);
    drop(reader.step().ok());
    reader.fill_in("BREAK", &broke);
    reader.fill_in("FIX", &fix);
    reader.step().prints(&["(applied)"]);
    reader.step().prints(&["(not needed)"]);
}

#[test]
fn between_components() {
    // The header's text becomes the device code of the examples that use it.
    const HIPCC: &str = "#!/bin/sh\nsed \"s/GRID_SIZE/$(cat \"$ROCM_PATH/include/grid.h\")/\" \"$2\" > \"$3.hip\"\nexec compile \"$1\" \"$3.hip\" \"$3\"";
    const OPT: &str = "#!/bin/sh\ngrep -aq 'ptr @llvm' || exit 0
        printf 'Intrinsic has incorrect return type!\\nptr @llvm.amdgcn.implicitarg.ptr\\nopt: -: error: input module is broken!\\n' >&2; exit 1";
    const TRANSLATOR: &str = "SPIRV-LLVM-Translator/bin/amd-llvm-spirv";
    let mut lab = Lab::new();
    for (path, text) in [("llvm/bin/compile", COMPILER), ("llvm/bin/hipcc", HIPCC), ("llvm/bin/opt", OPT)] {
        write_program(&lab, path, text);
    }
    write_program(&lab, TRANSLATOR, "#!/bin/sh\nLC_ALL=C sed 's/ addrspace(4)//' \"$3\"\n");
    commit_on(&mut lab, "2026-04-01", "llvm", &[]);
    commit_on(&mut lab, "2026-04-01", "SPIRV-LLVM-Translator", &[]);
    commit_on(&mut lab, "2026-04-01", "clr", &[("include/grid.h", "@__ockl_get_num_groups")]);
    commit_on(&mut lab, "2026-05-10", "SPIRV-LLVM-Translator", &[("notes", "")]);
    let header = "ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr";
    let trigger = commit_on(&mut lab, "2026-05-20", "clr", &[("include/grid.h", header)]);
    commit_on(&mut lab, "2026-05-30", "clr", &[("include/other.h", "")]);
    lab.write("toolchains/amd-staging.toml", "components = ['llvm', 'translator', 'clr']\n");
    for (component, repository) in [("llvm", "llvm"), ("translator", "SPIRV-LLVM-Translator"), ("clr", "clr")] {
        lab.append("toolchains/amd-staging.toml", &pin(&lab, component, repository));
        lab.write(&format!("recipes/{component}.toml"), COPY);
    }
    let uses_grid = format!("// code: GRID_SIZE\n{PASSES}");
    for (name, text) in [("saxpy", &*uses_grid), ("streams", &uses_grid), ("query", PASSES), ("hipify", BROKEN)] {
        lab.write(&format!("recipes/files/examples/{name}.hip"), text);
    }
    lab.write(
        "recipes/suites/hip-basic.toml",
        "kind = 'programs'\nfiles = 'examples'\nneeds-gpu = true
         program = [{ files = ['*.hip'], build = [['hipcc', '${arch}', '${program}', '${output}']] }]",
    );
    // The built-in harness, with nothing to do after the verifier.
    lab.write("recipes/harness/harness.toml", include_str!("../../recipes/harness/harness.toml"));
    lab.replace("recipes/harness/harness.toml", r#"["${tool:loader}", "spirv", "${arch}", "${object}"],"#, "");

    let mut reader = Reader::of("between-components", &lab);
    assert_has(
        &reader.step().exits(1).stdout,
        &[
            "2 new failures: verifier error",
            "saxpy, streams\n    its code does not load",
            "note: ptr @llvm.amdgcn.implicitarg.ptr",
        ],
    );
    reader.step().prints(&[&format!("Broken in `clr` by `{trigger}`")]);
    lab.replace(TRANSLATOR, "s/ addrspace(4)//", "");
    drop(reader.step().ok());
    assert_has(&lab.read("work/result.md"), &["Fixed\n\n- hip-basic (amdgcnspirv): saxpy", "1 known failure"]);
    reader.step().prints(&["1 known to fail, 3 not run (3 loaded)", "Wrote tests.bundle"]);
    let compare = "test --toolchain amd-staging --arch amdgcnspirv --suite hip-basic --compare --source translator=SPIRV-LLVM-Translator";
    lab.run(&Vec::from_iter(compare.split(' '))).prints(&["2 fixed\n  hip-basic (amdgcnspirv): saxpy, streams"]);
}
