"""`gfxforge bisect` beside `git bisect run`, over a seeded history of the real SPIR-V translator.

Both start with LLVM ready and an empty compiler cache, and both build unoptimised, as gfxforge does by default. The history
has one planted fault, a stretch that does not compile, and a stretch with a different failure.
"""

import json
import os
import random
import shutil
import time
from pathlib import Path
from typing import Any

from measure import DEBIAN, Benchmark, Setup, remove, run

SEED = 1
COMMITS = 240
CHOICE = [*DEBIAN, "--prebuilt", "llvm"]
MATCH = "planted fault"
# Where each seeded change goes in: the start of the reader's and of the writer's translation.
READER = ("lib/SPIRV/SPIRVReader.cpp", "bool SPIRVToLLVM::translate() {\n")
WRITER = ("lib/SPIRV/SPIRVWriter.cpp", "bool LLVMToSPIRVBase::translate() {\n")

ROUND_TRIP = """set -e
echo 'target triple = "spir64"
define spir_kernel void @k() { ret void }' | llvm-as -o "$0.bc"
llvm-spirv "$0.bc" -o "$0.spv"
llvm-spirv -r "$0.spv" -o "$0.bc"
"""

PEER = f"""cmake -G Ninja -S history -B build -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O0 -DNDEBUG" \\
    -DCMAKE_CXX_COMPILER=g++ -DCMAKE_C_COMPILER=gcc -DBUILD_SHARED_LIBS=ON -DCMAKE_SHARED_LINKER_FLAGS="-L$LLVM/lib" \\
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCCACHE_ALLOWED=OFF -DLLVM_DIR="$LLVM/lib/cmake/llvm" -DLLVM_SPIRV_BUILD_EXTERNAL=ON \\
    -DLLVM_SPIRV_INCLUDE_TESTS=OFF -DLLVM_EXTERNAL_SPIRV_HEADERS_SOURCE_DIR="$PWD/headers" \\
    -DCMAKE_SHARED_LINKER_FLAGS_RELEASE=-Wl,-z,undefs -DCMAKE_EXE_LINKER_FLAGS="-L$LLVM/lib -Wl,--allow-shlib-undefined" || exit 125
ninja -C build -j "$(nproc)" llvm-spirv || exit 125
export PATH="$PWD/build/tools/llvm-spirv:$LLVM/bin:$PATH" LD_LIBRARY_PATH="$PWD/build/lib/SPIRV:$LLVM/lib"
sh round-trip.sh > output 2>&1 && exit 0
grep -q '{MATCH}' output && exit 1
exit 125
"""


def edit(repository: Path, place: tuple[str, str], statement: str, present: bool) -> None:
    file, line = repository / place[0], place[1]
    text = file.read_text()
    assert line in text
    file.write_text(text.replace(line, line + statement) if present else text.replace(statement, ""))


def make_history(repository: Path, seed: int) -> tuple[list[str], int]:
    """Gives the commits, and the index of the one with the fault."""
    chance = random.Random(seed)
    identity = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    compiled = sorted(path for folder in ("lib", "tools") for path in (repository / folder).rglob("*.cpp"))
    unseen = sorted((repository / "test").glob("*.ll")) + sorted((repository / "docs").glob("*.rst"))
    # Each lies in a third of the history of its own, so that the answer is one commit.
    fault, broken, different = (third * COMMITS // 3 + chance.randrange(10, 50) for third in chance.sample(range(3), 3))
    seeded = [
        (READER, f'  llvm::report_fatal_error("{MATCH}", false);\n', fault, COMMITS + 1),
        (WRITER, "  this does not compile;\n", broken, broken + 20),
        (WRITER, '  llvm::report_fatal_error("another failure", false);\n', different, different + 15),
    ]
    untouched = set(chance.sample(range(1, COMMITS + 1), COMMITS // 5))
    run("git", "init", "--quiet", "--initial-branch=main", cwd=repository)
    commits = []
    for index in range(COMMITS + 1):
        if index in untouched:
            file, addition = chance.choice(unseen), f"; Change {index}\n"
        else:
            file, addition = chance.choice(compiled), f"int change{index}(int X) {{ return X + {index}; }}\n"
        file.write_text(file.read_text() + addition)
        for place, statement, start, end in seeded:
            if index in (start, end):
                edit(repository, place, statement, index == start)
        run("git", "add", "--all", "--force", cwd=repository)
        run("git", *identity, "commit", "--quiet", "--message", f"Change {index}", cwd=repository)
        commits.append(run("git", "rev-parse", "HEAD", cwd=repository).strip())
    return commits, fault


def translator_history(setup: Setup) -> None:
    scratch = setup.folder
    remove(scratch)
    scratch.mkdir()
    cache = scratch / "cache"

    def gfxforge(command: str, *words: str) -> Any:
        return json.loads(run(setup.gfxforge, command, "--json", "--cache", cache, *CHOICE, *words, cwd=scratch))

    llvm = Path(gfxforge("build", "--only", "llvm")["prefix"]) / "lib/llvm"
    gfxforge("fetch", "--only", "translator")
    gfxforge("build", "--only", "rocm-cmake")
    pins = {source["name"]: source["pin"].split()[1] for source in gfxforge("show")["sources"]}
    for source, folder in (("translator", "history"), ("spirv-headers", "headers")):
        (scratch / folder).mkdir()
        run("tar", "--extract", "--strip-components=1", "--file", cache / "downloads" / pins[source], cwd=scratch / folder)
    commits, fault = make_history(scratch / "history", SEED)
    (scratch / "round-trip.sh").write_text(ROUND_TRIP)
    (scratch / "peer.sh").write_text(PEER)
    shutil.rmtree(cache / "ccache")

    started = time.monotonic()
    ends = ["--good", commits[0], "--bad", commits[-1], "--match", MATCH]
    search = ["--in", "translator", "--source", "translator=history", "--only", "translator", *ends]
    found = gfxforge("bisect", *search, "--", "sh", "round-trip.sh")
    ours = time.monotonic() - started
    assert found["after"] == commits[fault], found["report"]
    print(f"gfxforge bisect: {ours:.0f} s, {found['steps']} steps, the two ends included", flush=True)

    # The pinned CMake, Ninja and ccache, with the machine's compiler and linker.
    tools = scratch / "tools"
    tools.mkdir()
    for name in ("cmake", "ninja", "ccache"):
        (tools / name).symlink_to(next(cache.glob("v1/hosts/*/bin")) / name)
    env = {"PATH": f"{tools}:{os.environ['PATH']}", "LLVM": str(llvm), "CCACHE_DIR": str(scratch / "ccache")}
    started = time.monotonic()
    run("git", "bisect", "start", commits[-1], commits[0], cwd=scratch / "history")
    log = run("git", "bisect", "run", "sh", "-c", "cd .. && sh peer.sh > peer.log 2>&1", cwd=scratch / "history", env=env)
    peer = time.monotonic() - started
    assert f"{commits[fault]} is the first bad commit" in log, log
    print(f"git bisect run: {peer:.0f} s, {log.count('running ')} steps, with the ends taken on trust")
    print(f"ratio: {peer / ours:.2f}")


ROWS: dict[str, Benchmark] = {"history": translator_history}
