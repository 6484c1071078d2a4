"""`build` beside the usual scripts: for each component in turn, the machine's CMake, Ninja, g++ and linker.

Both sides get the same patched sources. The rows `backend`, `warm` and `compiler` need the peer's own LLVM, which takes
over an hour the first time and is then kept; in the others it is given ours.
"""

import itertools
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cold_llvm import PEER, llvm_archive
from measure import DEBIAN, Benchmark, Row, Setup, answer, remove, run, seconds

TOP = Path(__file__).resolve().parent.parent
READER = "lib/SPIRV/SPIRVReader.cpp"
BACK_END = "llvm/lib/Target/AMDGPU/SIPreEmitPeephole.cpp"
# The project's folder, and what it needs to be told. {src} and {root} are filled in.
STACK = {
    "rocm-cmake": ("rocm-cmake", ""),
    "translator": (
        "translator",
        "BASE_LLVM_VERSION=17.0.0 LLVM_SPIRV_BUILD_EXTERNAL=ON LLVM_SPIRV_INCLUDE_TESTS=OFF CCACHE_ALLOWED=OFF "
        "LLVM_EXTERNAL_SPIRV_HEADERS_SOURCE_DIR={src}/spirv-headers",
    ),
    "device-libs": ("device-libs", ""),
    "comgr": ("comgr/lib/comgr", "BUILD_TESTING=OFF FILE_REORG_BACKWARD_COMPATIBILITY=OFF"),
    "thunk": ("thunk", ""),
    "rocr": ("rocr/src", "BUILD_SHARED_LIBS=ON"),
    "clr": (
        "clr",
        "CLR_BUILD_HIP=ON HIP_PLATFORM=amd HIP_COMMON_DIR={src}/hip HIPCC_BIN_DIR={src}/hipcc ROCM_PATH={root} USE_PROF_API=OFF "
        "__HIP_ENABLE_PCH=OFF FILE_REORG_BACKWARD_COMPATIBILITY=OFF",
    ),
    "rocminfo": ("rocminfo", "ROCRTST_BLD_TYPE=Release"),
}
GPUS = "gfx803 gfx900 gfx906 gfx908 gfx90a gfx942 gfx1010 gfx1030 gfx1100 gfx1102".split()
EDITS = itertools.count()


def edit(file: Path) -> None:
    """Adds a line that changes the object, and that no compiler cache has seen."""
    with file.open("a") as text:
        print(f'extern const char edit_{next(EDITS)}_{file.stat().st_size}[] = "{file.stat().st_mtime_ns}";', file=text)


class Bench:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.gfxforge, self.cache, self.folder = gfxforge, cache, folder = setup
        self.archive = llvm_archive(setup)
        self.sources, self.root, self.trees = folder / "src", folder / "peer/root", folder / "peer/trees"
        self.env = {"CCACHE_DIR": str(folder / "peer/ccache"), "ROCM_PATH": str(self.root)}
        # As in our recipes. Without the second, ccache would store nothing that includes clang's texts about __TIME__.
        self.env |= {"CCACHE_DEPEND": "1", "CCACHE_SLOPPINESS": "time_macros,include_file_mtime,include_file_ctime"}
        self.ours_root = Path(self.ours("build")["prefix"])
        for name in STACK:
            if not (self.sources / name).exists():
                run(gfxforge, "shell", name, *DEBIAN, "--cache", cache, "--", "true")
                shutil.copytree(cache / f"work/debian-13/{name}/src", self.sources, symlinks=True, dirs_exist_ok=True)
                remove(cache / f"work/debian-13/{name}")
        shutil.copytree(self.ours_root / "bin", self.sources / "hipcc", dirs_exist_ok=True)
        for name in ["hipcc.bat", "hipconfig.bat"]:
            (self.sources / "hipcc" / name).touch()

    def ours(self, *words: str | Path, cache: Path | None = None) -> dict[str, str]:
        return dict(answer(self.gfxforge, *words, *DEBIAN, "--cache", cache or self.cache))

    def peer_builds(self, name: str, project: Path, options: list[str]) -> None:
        tree = self.trees / name
        if not (tree / "build.ninja").exists():
            common = [f"-DCMAKE_INSTALL_PREFIX={self.root}", f"-DCMAKE_PREFIX_PATH={self.root};{self.root}/llvm", "-DCMAKE_INSTALL_LIBDIR=lib"]
            common += ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_COMPILER_LAUNCHER=ccache", "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"]
            run("cmake", "-G", "Ninja", "-S", project, "-B", tree, *common, *options, env=self.env)
        run("ninja", "-C", tree, "install", env=self.env)

    def peer_stack(self) -> None:
        for name, (project, options) in STACK.items():
            defines = [f"-D{option.format(src=self.sources, root=self.root)}" for option in options.split()]
            # Our LLVM needs the libstdc++ beside it.
            libraries = self.root / "llvm/lib"
            defines += [f"-DCMAKE_{kind}_LINKER_FLAGS=-Wl,-rpath,{libraries} {libraries}/libstdc++.so.6" for kind in ["EXE", "SHARED"] if self.peer_borrows_llvm()]
            self.peer_builds(name, self.sources / project, defines)
            if name == "device-libs" and not (self.root / "amdgcn").exists():
                (self.root / "amdgcn").symlink_to(next(self.root.glob("**/clang/*/amdgcn")))

    def peer_llvm(self) -> None:
        source = self.folder / "llvm-project"
        if not source.exists():
            source.mkdir()
            run("tar", "--strip-components=1", "-xf", self.archive, cwd=source)
        self.peer_builds("llvm", source / "llvm", [*PEER, f"-DCMAKE_INSTALL_PREFIX={self.root}/llvm"])

    def peer_all(self) -> None:
        self.peer_llvm()
        self.peer_stack()

    def peer_borrows_llvm(self) -> bool:
        """Only our LLVM bundles the C++ library."""
        return (self.root / "llvm/lib/libstdc++.so.6").exists()

    def ready_peer(self) -> None:
        """Builds all of the peer's toolchain, on its own LLVM."""
        if self.peer_borrows_llvm():
            self.reset_peer()
        self.peer_all()

    def reset_peer(self) -> None:
        remove(self.root, *(self.trees / name for name in STACK))

    def stack(self) -> None:
        cache = self.setup.new_cache()
        remove(self.folder / "remote")
        run(self.gfxforge, "cache", "push", *DEBIAN, "--only", "llvm", "--remote", self.folder / "remote", "--cache", self.cache)
        self.ours("cache", "pull", "--remote", self.folder / "remote", cache=cache)
        self.reset_peer()
        llvm = self.ours("build", "--only", "llvm")["prefix"]
        shutil.copytree(Path(llvm) / "lib/llvm", self.root / "llvm", symlinks=True)
        self.env["CCACHE_RECACHE"] = "1"
        Row("cold stack above LLVM", seconds(lambda: self.ours("build", cache=cache), runs=1), seconds(self.peer_stack, runs=1)).show()
        del self.env["CCACHE_RECACHE"]

    def nothing(self) -> None:
        if not (self.trees / "rocminfo").exists():
            self.stack()
        ours = seconds(lambda: run(self.gfxforge, "build", *DEBIAN, "--cache", self.cache), runs=21)
        has_llvm = not self.peer_borrows_llvm()
        peer = seconds(self.peer_all if has_llvm else self.peer_stack, runs=5)
        Row("nothing changed" + ("" if has_llvm else " (the peer has no LLVM to look at)"), ours, peer).show()

    def translator(self) -> None:
        checkout = self.folder / "translator"
        shutil.copytree(self.sources / "translator", checkout, dirs_exist_ok=True)
        choice = ["--source", f"translator={checkout}"]
        self.ours("build", *choice)
        ours = seconds(lambda: self.ours("build", *choice), lambda: edit(checkout / READER), runs=5)
        # Ninja's own time in the same tree, from inside a shell that is already there.
        script = f'TIMEFORMAT=%R; ninja >&2; for i in 1 2 3 4 5; do echo "int edit$i = $$$RANDOM;" >> ../src/translator/{READER}; {{ time ninja >/dev/null; }} 2>&1; done'
        bare = sorted(map(float, run(self.gfxforge, "shell", "translator", *DEBIAN, *choice, "--cache", self.cache, "--", "bash", "-c", script).split()))
        Row("one line in the translator (the peer is bare Ninja)", ours, bare[2]).show()

    def configure(self) -> None:
        source = self.folder / "unpacked"
        caches: list[Path] = []

        def peer() -> None:
            source.mkdir()
            run("tar", "--strip-components=1", "-xf", self.archive, cwd=source)
            run("cmake", "-G", "Ninja", "-S", source / "llvm", "-B", source / "build", *PEER)

        ours = seconds(lambda: run(self.gfxforge, "shell", "llvm", *DEBIAN, "--cache", caches[-1], "--", "true"), lambda: caches.append(self.setup.new_cache()))
        Row("LLVM's archive to a configured tree", ours, seconds(peer, lambda: remove(source))).show()
        remove(source)

    def backend(self) -> None:
        """The peer keeps all its trees. Ninja then misses some device code, so this errs in the peer's favour."""
        self.ready_peer()
        choice = ["--source", f"llvm-project={self.folder / 'llvm-project'}"]
        self.ours("build", *choice)
        change = partial(edit, self.folder / "llvm-project" / BACK_END)
        Row("one line in the AMDGPU back end", seconds(lambda: self.ours("build", *choice), change), seconds(self.peer_all, change)).show()

    def warm(self) -> None:
        self.ready_peer()
        cache = self.setup.new_cache("ccache")
        remove(self.root, self.trees, self.folder / "llvm-project")
        peer = seconds(self.peer_all, runs=1)
        Row("a new cache folder with a warm compiler cache", seconds(lambda: self.ours("build", cache=cache), runs=1), peer).show()

    def compiler(self) -> None:
        """Both compilers get our headers and device libraries."""
        self.ready_peer()
        common = ["-O3", f"--rocm-path={self.ours_root}", f"--rocm-device-lib-path={self.ours_root}/amdgcn/bitcode", "-S", "-o", "/dev/null"]
        programs, kernels = (TOP / "recipes/files/suites/smoke").glob("*.hip"), self.sources / "rocr/src/image/blit_src/imageblit_kernels.cl"
        # The first is mostly parsing, and the second mostly optimising and generating code.
        work = {
            "the smoke suite's device code": [["--offload-arch=gfx1102", "--offload-device-only", str(file)] for file in programs],
            "ROCr's kernels for ten GPUs": [["--target=amdgcn-amd-amdhsa", "-cl-std=CL2.0", f"-mcpu={gpu}", str(kernels)] for gpu in GPUS],
        }
        for name, commands in work.items():
            ours, peer = (
                seconds(lambda: [run(llvm / "bin/clang", *common, *words) for words in commands], runs=5)
                for llvm in [self.ours_root / "lib/llvm", self.root / "llvm"]
            )
            Row(f"the built clang, on {name}", ours, peer).show()


def clone(setup: Setup) -> None:
    """Only Cargo's downloads are at hand."""
    folder = setup.folder / "clone"
    remove(folder)

    def work() -> None:
        run("git", "clone", TOP, folder)
        run("cargo", "xtask", "build", *DEBIAN, "--prebuilt", "llvm", "--cache", "cache", cwd=folder)

    Row("a fresh clone to a toolchain with prebuilt LLVM", seconds(work, runs=1)).show()
    remove(folder)


def on_bench(row: Callable[[Bench], None]) -> Benchmark:
    return lambda setup: row(Bench(setup))


ON_BENCH = [Bench.stack, Bench.nothing, Bench.translator, Bench.configure, Bench.backend, Bench.warm, Bench.compiler]
ROWS: dict[str, Benchmark] = {**{row.__name__: on_bench(row) for row in ON_BENCH}, "clone": clone}
