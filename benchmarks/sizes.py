"""Time `fitlink size` beside its peers: `python benchmarks/sizes.py WORKLOADS`.

WORKLOADS is a folder with the `cortex-m`, `debug` and `llvm` workloads. membrowse and puncover must
be on the PATH, and so must LLVM 22's and Arm's tools. Commands take turns, and each figure is the
least of three runs, with the start of the process.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FITLINK = [sys.executable, "-m", "fitlink"]
REPEATS = 3


def timed(command, folder):
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    wall = time.perf_counter() - start
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]), wall


def compare(folder, commands):
    """Print each command's times, and its wall time as a multiple of the first's."""
    runs = {name: [] for name in commands}
    for _ in range(REPEATS):
        for name, command in commands.items():
            runs[name].append(timed(command, folder))
    best = {name: list(map(min, zip(*times, strict=True))) for name, times in runs.items()}
    first = next(iter(best.values()))[1]
    print(f"\n{folder.name:<24}{'CPU ms':>9}{'wall ms':>9}{'ratio':>8}")
    for name, (cpu, wall) in best.items():
        print(f"{name:<24}{cpu * 1000:9.0f}{wall * 1000:9.0f}{wall / first:8.2f}", flush=True)


def main(workloads, scratch):
    out, other, map_ = (f"{scratch}/{name}" for name in ("out", "other", "out.map"))
    size = [*FITLINK, "size", out]
    views = {
        "llvm-nm -S -C": ["llvm-nm-22", "-S", "-C", "--size-sort", out],
        "size -A": ["size", "-A", out],
        "fitlink size": size,
        "fitlink size --json": [*size, "--json"],
        "fitlink size --html": [*size, "--html", f"{scratch}/page.html"],
        "fitlink size --map": [*size, "--map", map_],
        "fitlink size --by symbol": [*size, "--by=symbol"],
        "fitlink size --diff": [*size, "--diff", other],
    }
    link = [*FITLINK, "link", "@link.rsp", "-o"]
    report = ["--non-interactive", "--generate-report", "--report-filename", f"{scratch}/puncover"]
    by_source = {
        "fitlink size --by source": [*size, "--by=source"],
        "llvm-nm -S -l": ["llvm-nm-22", "-S", "-l", "--defined-only", out],
    }
    peers = {
        "debug": by_source,
        "cortex-m": {
            **by_source,
            "membrowse": ["membrowse", "report", out, "cortex_m.ld", "--json"],
            "puncover": ["puncover", "--elf", out, *report],
        },
        "llvm": {},
    }
    for name, commands in peers.items():
        timed([*link, out, f"-Map={map_}"], workloads / name)
        timed([*link, other, "--icf=all"], workloads / name)
        compare(workloads / name, views | commands)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), folder)
