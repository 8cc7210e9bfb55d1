"""Timing rivals in turn, so that a busy machine slows them alike."""

import compileall
import os
import resource
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import fitlink


@contextmanager
def scratch_folder():
    """Work in an empty folder, with this fitlink importable and its bytecode cached."""
    package = Path(fitlink.__file__).resolve().parent
    compileall.compile_dir(package, quiet=1)
    os.environ["PYTHONPATH"] = str(package.parent)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        yield


def clocks():
    usages = map(resource.getrusage, [resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN])
    return time.perf_counter(), sum(usage.ru_utime + usage.ru_stime for usage in usages)


def cpu_time(action):
    """In seconds, with that of child processes."""
    start = clocks()[1]
    action()
    return clocks()[1] - start


def race(repeats, *actions):
    """The least wall and CPU time of each action. The files that one makes are removed after it."""
    inputs, times = set(Path().iterdir()), [[] for _ in actions]
    for _ in range(repeats):
        for action, tries in zip(actions, times, strict=True):
            before = clocks()
            action()
            tries.append([end - start for start, end in zip(before, clocks(), strict=True)])
            for output in set(Path().iterdir()) - inputs:
                output.unlink()
    return [[min(column) for column in zip(*tries, strict=True)] for tries in times]


def report(title, ours, theirs):
    cells = [
        f"{clock} {mine:.4f} / {other:.4f} s = {mine / other:.3f}"
        for clock, mine, other in zip(["wall", "CPU"], ours, theirs, strict=True)
    ]
    print(f"{title:48}", *cells, sep="   ", flush=True)
