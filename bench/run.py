#!/usr/bin/env python3
"""Times gfxforge beside its peers. docs/performance.md has the methods and the results."""

import argparse
from pathlib import Path

import bisection
import building
import cold_llvm
import scale
import sharing
from measure import Setup

# Each group has a scratch folder of its own, which its rows share.
GROUPS = {
    "llvm": cold_llvm.ROWS,
    "building": building.ROWS,
    "sharing": sharing.ROWS,
    "scale": scale.ROWS,
    "bisection": bisection.ROWS,
}


def absolute(path: str) -> Path:
    return Path(path).resolve()


def main() -> None:
    listing = "\n".join(f"  {group}: {' '.join(rows)}" for group, rows in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"groups and their rows:\n{listing}", formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gfxforge", type=absolute, help="a release build")
    parser.add_argument("cache", type=absolute, help="holds debian-13 with LLVM from source, or gets it first")
    parser.add_argument("scratch", type=absolute, help="keeps the peers' builds from one run to the next")
    parser.add_argument("names", nargs="*", metavar="GROUP|ROW", help="by default all, which takes hours")
    options = parser.parse_args()
    if unknown := set(options.names).difference(GROUPS, *GROUPS.values()):
        parser.error(f"`{unknown.pop()}` is no group or row")
    for group, rows in GROUPS.items():
        for name, benchmark in rows.items():
            if not options.names or {group, name} & set(options.names):
                (options.scratch / group).mkdir(parents=True, exist_ok=True)
                benchmark(Setup(options.gfxforge, options.cache, options.scratch / group))


if __name__ == "__main__":
    main()
