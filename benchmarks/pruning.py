"""Time pruning beside `cp` or `nvprune`: `python benchmarks/pruning.py GPU FILE...`.

It also checks that each kept entry is the same bytes. Each time is the best of five, and holds the
start of the process.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, report, scratch_folder

from fitlink import containers

REPEATS = 5


def check(file, gpu):
    result = containers.prune(file, [gpu], "out")
    whole = iter(containers.read(file))
    for kept in containers.read("out"):
        if not any(old.target == kept.target and old.read() == kept.read() for old in whole):
            sys.exit(f"{kept.origin}: {kept.target} is not in {file}")
    Path("out").unlink()
    print(
        f"{file.name}: {result.size} to {result.new_size}, {sum(result.dropped.values())} dropped"
    )


def compare(file, gpu):
    run = partial(subprocess.run, check=True, capture_output=True)
    ours = [sys.executable, "-m", "fitlink", "fatbin", "prune", file, "--keep", gpu, "-o", "out"]
    is_archive = file.suffix == ".a"
    theirs = ["nvprune", "-arch", gpu, file, "-o", "out"] if is_archive else ["cp", file, "out"]
    report(f"beside {theirs[0]}", *race(REPEATS, partial(run, ours), partial(run, theirs)))


if __name__ == "__main__":
    files = [Path(name).resolve() for name in sys.argv[2:]]
    with scratch_folder():
        for path in files:
            check(path, sys.argv[1])
            compare(path, sys.argv[1])
