"""Commands at a usual size and at ten times that, on generated workspaces. The cache only lends its host tools."""

import datetime
import io
import random
import tarfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from measure import Benchmark, Setup, peak_megabytes, remove, run

# Each case fills a workspace, and gives the commands to time in turn, with their names.
Commands = Iterator[tuple[str, list[str]]]


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def archive(file: Path, files: dict[str, str]) -> str:
    """Gives the keys of its source."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"top/{name}")
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return f"url = '{file.as_uri()}'\nsha256 = '{run('sha256sum', file).split()[0]}'\n"


def components(folder: Path, count: int) -> Commands:
    seeded, toolchain = random.Random(1), f"components = {[f'c{index}' for index in range(count)]}\n"
    for index in range(count):
        depends = [f"c{other}" for other in seeded.sample(range(index), min(index, 3))]
        write(folder / f"recipes/c{index}.toml", f"kind = 'copy'\ndepends = {depends}")
        files = {f"share/c{index}/{number}": seeded.randbytes(2000).hex() for number in range(100)}
        toolchain += f"[source.c{index}]\n" + archive(folder / f"archives/{index}.tar.gz", files)
    write(folder / "toolchains/t.toml", toolchain)
    write(folder / "toolchains/images/bare.toml", "description = 'No base'")
    yield "fetch", ["fetch"]
    yield "build", ["build", "--timings"]
    yield "build again", ["build"]
    for words in ["show", "show --key", "env", "run -- true", "probe", "doctor", "update --dry-run"]:
        yield words, words.split()
    yield "why", ["why", f"c{count - 1}"]
    yield "image", ["image", "--profile", "bare", "--output", str(folder / "image.tar")]
    yield "export", ["export", "--output", str(folder / "t.tar.zst")]
    yield "verify", ["verify"]
    yield "cache push", ["cache", "push", "--remote", str(folder / "remote")]
    yield "build from the remote", ["build", "--remote", str(folder / "remote"), "--cache", str(folder / "empty")]


def projects(folder: Path, count: int) -> Commands:
    """Components that CMake builds, each on up to three earlier ones."""
    seeded, toolchain = random.Random(2), f"components = {[f'p{index}' for index in range(count)]}\n"
    for index in range(count):
        write(folder / f"recipes/p{index}.toml", f"depends = {[f'p{other}' for other in seeded.sample(range(index), min(index, 3))]}")
        project = f"cmake_minimum_required(VERSION 3.21)\nproject(p C)\nadd_library(p{index} p.c)\ninstall(TARGETS p{index})"
        write(folder / f"p{index}/CMakeLists.txt", project)
        write(folder / f"p{index}/p.c", f"int p{index};")
        toolchain += f"source.p{index}.path = '../p{index}'\n"
    write(folder / "toolchains/t.toml", toolchain)
    yield "build", ["build"]
    yield "build again", ["build"]
    write(folder / "p0/p.c", "int edited;")
    yield "build after an edit to the first", ["build"]


def sources(folder: Path, count: int) -> Commands:
    """One pinned CMake project of many files."""
    files = {f"{index % 97}/{index}.c": f"int value = {index};\n" * 40 for index in range(count)}
    files["CMakeLists.txt"] = "cmake_minimum_required(VERSION 3.21)\nproject(c NONE)"
    write(folder / "recipes/c.toml", "")
    write(folder / "toolchains/t.toml", "components = ['c']\n[source.c]\n" + archive(folder / "c.tar.gz", files))
    yield "shell", ["shell", "c", "--", "sed", "--in-place", "1d", "../src/c/0/0.c"]
    yield "shell again", ["shell", "c", "--", "true"]
    yield "patch", ["patch", "c"]


def checkout(folder: Path, count: int) -> Commands:
    """As of LLVM, a tenth of the files are built."""
    for index in range(count):
        write(folder / f"checkout/{'test' if index % 10 else 'lib'}/{index % 997}/{index}.cpp", f"int value = {index};\n" * 40)
    run("sh", "-ec", "git init --quiet; git add --all", cwd=folder / "checkout")
    write(folder / "recipes/c.toml", "kind = 'copy'\nskip = ['test']")
    write(folder / "toolchains/t.toml", "components = ['c']\nsource.c.path = '../checkout'")
    # Files that have only just changed are hashed each time.
    time.sleep(2)
    yield "build", ["build"]
    yield "build again", ["build"]
    write(folder / "checkout/lib/0/0.cpp", "edited")
    yield "build after an edit", ["build"]


def entries(folder: Path, count: int) -> Commands:
    days = [str(datetime.date(2020, 1, 1) + datetime.timedelta(index)) for index in range(count)]
    for index, day in enumerate(days):
        archive(folder / f"feed/rocm-{day}.tar.gz", {"bin/tool": f"#!/bin/sh\n# {day}\nexit {int(index > count * 0.37)}"})
    yield "list", ["list", "--feed", str(folder / "feed")]
    yield "bisect", ["bisect", "--feed", str(folder / "feed"), "--good", days[0], "--bad", days[-1], "--", "tool"]


def tests(folder: Path, count: int) -> Commands:
    write(folder / "recipes/c.toml", "kind = 'copy'")
    write(folder / "toolchains/t.toml", "components = ['c']\n[source.c]\n" + archive(folder / "c.tar.gz", {"bin/tool": ""}))
    write(folder / "recipes/suites/many.toml", "files = 'many'")
    added = "".join(f"add_test(NAME test{index} COMMAND true)\n" for index in range(count))
    write(folder / "recipes/files/many/CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\nproject(many NONE)\nenable_testing()\n{added}")
    test = ["test", "--arch", "gfx1102", "--suite", "many"]
    yield "test", test
    yield "test again, with reports", [*test, "--junit", str(folder / "junit.xml"), "--html", str(folder / "page.html")]
    yield "test, one by --filter", [*test, "--filter", "^test7$"]


def log(folder: Path, count: int) -> Commands:
    steps = "".join(f"[{index}/{count}] Building CXX object {index}.o\n{index}.cpp:1:1: warning: unused variable\n" for index in range(count))
    write(folder / "build.log", f"{steps}FAILED: last.o\nlast.cpp:1:1: error: unknown type name 'T'\n")
    yield "explain", ["explain", str(folder / "build.log")]


def toolchains(folder: Path, count: int) -> Commands:
    write(folder / "recipes/c.toml", "kind = 'copy'")
    for index in range(count):
        files = {f"share/{number}": f"{number} {index if number % 10 == 0 else ''}" * 200 for number in range(500)}
        source = archive(folder / f"archives/{index}.tar.gz", files)
        write(folder / f"toolchains/t{index or ''}.toml", f"description = 'One of many'\ncomponents = ['c']\n[source.c]\n{source}")
        yield "", ["build", "--toolchain", f"t{index or ''}"]
    yield "build again", ["build"]
    yield "list", ["list"]
    for action in ["size", "check"]:
        yield f"cache {action}", ["cache", action]
    yield "cache gc", ["cache", "gc", "--budget", "1MB"]


def at_two_sizes(case: Callable[[Path, int], Commands], usual: int, setup: Setup) -> None:
    (gfxforge, cache, folder), rows = setup, dict[str, str]()
    for count in [usual, usual * 10]:
        remove(folder)
        write(folder / "gfxforge.toml", "toolchain = 't'")
        (folder / "cache/v1").mkdir(parents=True)
        (folder / "cache/v1/hosts").symlink_to(cache / "v1/hosts")
        for work, words in case(folder, count):
            started = time.perf_counter()
            memory = peak_megabytes(gfxforge, "--workspace", folder, "--cache", folder / "cache", "--offline", *words)
            rows[work] = rows.get(work, "") + f"  {time.perf_counter() - started:7.3f} s {memory:4} MB"
    print(f"{case.__name__}: {usual} and {usual * 10}", *(f"  {work:34}{row}" for work, row in rows.items() if work), sep="\n", flush=True)


USUAL_SIZES = [(components, 10), (projects, 10), (sources, 1500), (checkout, 15_000), (entries, 200), (tests, 1000), (log, 100_000), (toolchains, 10)]
ROWS: dict[str, Benchmark] = {case.__name__: partial(at_two_sizes, case, usual) for case, usual in USUAL_SIZES}
