#!/usr/bin/env python3
"""The CPU time of a cold LLVM, clang and lld, as the usual scripts build them, estimated from a seeded sample.

    bench/cold_llvm.py ARCHIVE SCRATCH_FOLDER [--check TARGET]

ARCHIVE is the pinned source of LLVM. The peer is the machine's CMake, Ninja, g++ and linker on the default target.
Only its compile commands are counted, so the estimate errs in the peer's favour. Each command's CPU time is kept, and an
interrupted run carries on. docs/performance.md has the results.
"""

import argparse
import json
import math
import random
import re
import statistics
import subprocess
from pathlib import Path

SHARE = 0.05
OBJECT = re.compile(r" -o (\S+\.o) -c ")
PEER = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DLLVM_ENABLE_PROJECTS=clang;lld",
    "-DLLVM_TARGETS_TO_BUILD=AMDGPU;X86",
    "-DCMAKE_C_COMPILER=gcc",
    "-DCMAKE_CXX_COMPILER=g++",
]


def run(*words: str | Path, cwd: Path) -> str:
    return subprocess.run(words, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


def objects(build: Path, target: str) -> list[str]:
    return sorted(set(OBJECT.findall(run("ninja", "-t", "commands", target, cwd=build))))


def cpu_seconds(build: Path) -> dict[str, float]:
    """Of each object that has been compiled."""
    lines = (build / "cpu.log").read_text().splitlines()
    timed = [(OBJECT.search(line), line.split()) for line in lines if line.startswith("0 ")]
    return {found[1]: float(words[1]) + float(words[2]) for found, words in timed if found}


def estimate(sample: list[float], population: int) -> dict[str, float]:
    """The total, and half the width of its 95% interval."""
    error = statistics.stdev(sample) / math.sqrt(len(sample)) * math.sqrt(1 - len(sample) / population)
    total = statistics.mean(sample) * population
    return {"commands": population, "sampled": len(sample), "seconds": round(total), "error": round(1.96 * error * population)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--check", metavar="TARGET", help="also build this in full, and compare it with its estimate")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    source, build = options.folder.resolve() / "llvm-project", options.folder.resolve() / "peer"
    if not (build / "build.ninja").exists():
        source.mkdir(parents=True, exist_ok=True)
        run("tar", "--strip-components=1", "-xf", options.archive.resolve(), cwd=source)
        timer = f"/usr/bin/time;--append;--output={build}/cpu.log;--format=%x %U %S %C"
        timers = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={timer}" for language in ["C", "CXX"]]
        run("cmake", "-G", "Ninja", "-S", source / "llvm", "-B", build, *PEER, *timers, cwd=source)

    everything = objects(build, "all")
    sample = random.Random(options.seed).sample(everything, math.ceil(len(everything) * SHARE))
    run("ninja", "-j2", *sample, cwd=build)
    seconds = cpu_seconds(build)
    print(json.dumps({"all": estimate([seconds.get(name, 0) for name in sample], len(everything))}), flush=True)
    if options.check:
        run("ninja", "-j2", options.check, cwd=build)
        seconds, needed = cpu_seconds(build), objects(build, options.check)
        guess = estimate([seconds.get(name, 0) for name in sample if name in needed], len(needed))
        print(json.dumps({options.check: guess, "measured": round(sum(seconds.get(name, 0) for name in needed))}))


if __name__ == "__main__":
    main()
