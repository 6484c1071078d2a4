"""What the benchmarks share: running and timing commands, and printing a row."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

DEBIAN = ["--toolchain", "debian-13", "--arch", "gfx1102"]


class Setup(NamedTuple):
    gfxforge: Path
    cache: Path
    folder: Path

    def new_cache(self, *shared: str) -> Path:
        """A cache with the downloads, the host tools and `shared` of the usual one."""
        cache = self.folder / "cache"
        remove(cache)
        (cache / "v1").mkdir(parents=True)
        for name in ["downloads", "v1/hosts", *shared]:
            (cache / name).symlink_to(self.cache / name)
        return cache


Benchmark = Callable[[Setup], None]


def run(*words: str | Path, cwd: Path | None = None, env: dict[str, str] | None = None) -> str:
    """Gives the output of a command that must succeed. Its errors are shown only if it fails."""
    result = subprocess.run(words, cwd=cwd, env={**os.environ, **(env or {})}, text=True, capture_output=True)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{result.stdout[-3000:]}{result.stderr[-3000:]}")
    return result.stdout


def answer(gfxforge: Path, *words: str | Path) -> Any:
    return json.loads(run(gfxforge, "--json", *words))


def remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def seconds(work: Callable[[], object], prepare: Callable[[], object] = lambda: None, runs: int = 3) -> float:
    """The median wall time. Dirty pages are written out first, so that no run pays for the one before."""
    times = []
    for _ in range(runs):
        prepare()
        os.sync()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def peak_megabytes(*words: str | Path) -> int:
    with tempfile.NamedTemporaryFile("r") as report:
        run("/usr/bin/time", "--format=%M", f"--output={report.name}", *words)
        return round(int(report.read()) * 1024 / 1e6)


@dataclass
class Row:
    work: str
    ours: float
    peer: float | None = None

    def show(self) -> None:
        beside = f"  peer {self.peer:8.3f} s  {self.peer / self.ours:6.2f}x" if self.peer else ""
        print(f"{self.work:58} {self.ours:8.3f} s{beside}", flush=True)
