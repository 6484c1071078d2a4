"""The CPU time of a cold LLVM, clang and lld. The slow ways are estimated from a seeded sample of their compile commands.

`peer` is the machine's CMake, Ninja, g++ and linker on the default target. `untuned` is our compiler and targets with no
precompiled headers and no unity groups. Of those two only compiling is counted, so the estimates err in their favour, and an
interrupted run carries on. `ours` is a whole `build`, which also fills an empty compiler cache.
"""

import math
import os
import random
import re
import resource
import statistics
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import DEBIAN, Benchmark, Setup, answer, run

PEER_SHARE, UNTUNED_SHARE = 0.05, 0.1
SEED = 1
# The peer also builds this in full, to check its estimate.
CHECKED = "llc"
OBJECT = re.compile(r" -o (\S+\.o) -c ")
# Generated headers that themselves wait for most libraries. The samples of this seed include neither.
AFTER_LIBRARIES = ("NodeIntrospection.inc", "lld/Common/VCSVersion.inc")
TIMERS = [f"CMAKE_{language}_COMPILER_LAUNCHER=/usr/bin/time;--append;--output=cpu.log;--format=%x %U %S %C" for language in ["C", "CXX"]]
PEER = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLVM_ENABLE_PROJECTS=clang;lld",
    "-DLLVM_TARGETS_TO_BUILD=AMDGPU;X86",
    "-DCMAKE_C_COMPILER=gcc",
    "-DCMAKE_CXX_COMPILER=g++",
]


def llvm_archive(setup: Setup) -> Path:
    gfxforge, cache, _ = setup
    run(gfxforge, "fetch", "--only", "llvm", *DEBIAN, "--cache", cache)
    pins = {source["name"]: source["pin"] for source in answer(gfxforge, "show", *DEBIAN, "--cache", cache)["sources"]}
    return cache / "downloads" / str(pins["llvm-project"]).split()[1]


def compile_commands(build: Path, target: str) -> dict[str, str]:
    lines = run("ninja", "-t", "commands", target, cwd=build).splitlines()
    return {found[1]: line for line in lines if (found := OBJECT.search(line))}


def cpu_seconds(build: Path) -> dict[str, float]:
    """Of each object that has been compiled. The few assembly files are not timed, and count as nothing."""
    lines = [line for line in (build / "cpu.log").read_text().splitlines() if line.startswith("0 ")]
    return defaultdict(float, {found[1]: sum(map(float, line.split()[1:3])) for line in lines if (found := OBJECT.search(line))})


def estimate(sample: list[float], population: int) -> str:
    error = statistics.stdev(sample) / math.sqrt(len(sample)) * math.sqrt(1 - len(sample) / population)
    total = statistics.mean(sample) * population
    return f"{total:.0f} ± {1.96 * error * population:.0f} s (95%), from {len(sample)} of {population} commands"


def sample_tree(build: Path, target: str, share: float, check: str | None) -> None:
    commands = compile_commands(build, target)
    sample = random.Random(SEED).sample(sorted(commands), math.ceil(len(commands) * share))
    # Asked for the objects themselves, Ninja would first build every library that their targets follow.
    generated = re.findall(r"(?m)^(\w\S*\.(?:inc|h)): CUSTOM_COMMAND", run("ninja", "-t", "targets", "all", cwd=build))
    run("ninja", f"-j{os.cpu_count()}", *(name for name in generated if not name.endswith(AFTER_LIBRARIES)), cwd=build)
    done = cpu_seconds(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda name: run("sh", "-c", commands[name], cwd=build), [name for name in sample if name not in done]))
    seconds = cpu_seconds(build)
    print(f"{target}: estimated {estimate([seconds[name] for name in sample], len(commands))}", flush=True)
    if check:
        needed = compile_commands(build, check)
        print(f"{check}: estimated {estimate([seconds[name] for name in sample if name in needed], len(needed))}", flush=True)
        run("ninja", f"-j{os.cpu_count()}", check, cwd=build)
        seconds = cpu_seconds(build)
        print(f"{check}: measured {sum(seconds[name] for name in needed):.0f} s", flush=True)


def peer(setup: Setup) -> None:
    source, build = setup.folder / "llvm-project", setup.folder / "peer"
    if not (build / "build.ninja").exists():
        source.mkdir(parents=True, exist_ok=True)
        run("tar", "--strip-components=1", "-xf", llvm_archive(setup), cwd=source)
        run("cmake", "-G", "Ninja", "-S", source / "llvm", "-B", build, *PEER, *(f"-D{timer}" for timer in TIMERS))
    sample_tree(build, "all", PEER_SHARE, CHECKED)


def untuned(setup: Setup) -> None:
    gfxforge, cache, folder = setup
    recipe = folder / "untuned/recipes/llvm.toml"
    recipe.parent.mkdir(parents=True, exist_ok=True)
    recipe.write_text(re.sub(r"(?s)\[\[(precompile|unity)\]\].*?\n\n", "", run(gfxforge, "show", "--file", "recipes/llvm.toml")))
    options = ["--workspace", str(folder / "untuned"), "--cache", str(cache), "--no-sandbox", *(f"-Dllvm:{timer}" for timer in TIMERS)]
    inside = f"import sys; sys.path[0] = {str(Path(__file__).resolve().parent)!r}; from cold_llvm import *; sample_tree(Path(), 'distribution', UNTUNED_SHARE, None)"
    print(run(gfxforge, "shell", "llvm", *DEBIAN, *options, "--", "python3", "-c", inside), end="")


def ours(setup: Setup) -> None:
    """The sandbox would hide the compilers' CPU time from us."""
    # This downloads and installs the host tools, which the new cache borrows.
    run(setup.gfxforge, "shell", "llvm", *DEBIAN, "--cache", setup.cache, "--", "true")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(setup.gfxforge, "build", "--only", "llvm", *DEBIAN, "--cache", setup.new_cache(), "--no-sandbox")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"ours: measured {after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime:.0f} s")


ROWS: dict[str, Benchmark] = {"cold-peer": peer, "cold-untuned": untuned, "cold-ours": ours}
