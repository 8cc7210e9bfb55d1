"""Time links for AArch64 and Cortex-M beside lld and GNU ld.

    PYTHONPATH=src python benchmarks/arm_targets.py thunks         # 1,000 to 100,000 of them
    PYTHONPATH=src python benchmarks/arm_targets.py index          # as many entries of .ARM.exidx
    PYTHONPATH=src python benchmarks/arm_targets.py link CORE DIR  # a folder with a link.rsp

Times are the least CPU time of several runs, in milliseconds, and the linkers take turns. "API" is
`fitlink.link` in this process. "ratio" is the command's time over the faster peer's.
"""

import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from linking import ld
from racing import cpu_time
from support import run
from targets.arm.machines import AARCH64, assemble, prefix

import fitlink

RUNS = 5
COUNTS = (1_000, 10_000, 100_000)


def compare(label, core, arguments, *, with_gnu=True):
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*arguments, "-o", f"{folder}/out"]
        actions = {
            "API": lambda: fitlink.link(args=[*arguments, "--no-stack-check"]),
            "command": lambda: ld(*arguments, "--no-stack-check"),
            "lld": lambda: run("ld.lld-22", *arguments),
        }
        if with_gnu:
            actions["GNU ld"] = lambda: run(f"{prefix(core)}ld", *arguments)
        runs = [[1000 * cpu_time(action) for action in actions.values()] for _ in range(RUNS)]
    best = [min(column) for column in zip(*runs, strict=True)]
    figures = "  ".join(f"{name} {time:7.1f}" for name, time in zip(actions, best, strict=True))
    print(f"{label:18} ratio {best[1] / min(best[2:]):5.2f}  {figures}", flush=True)


def thunks():
    """GNU ld is left out of the largest, which for AArch64 takes it too long."""
    for core in ("cortex-m4", AARCH64):
        for count in COUNTS:
            calls = [f'.section .text.{n // 10}, "ax"; bl far{n}' for n in range(count)]
            far = [f"function far{n}; nop" for n in range(count)]
            source = assemble(core, "\n".join([*calls, '.section .far, "ax"', *far]))
            arguments = [source, "-e0", "--section-start=.far=20000000"]
            compare(f"{core} {count}", core, arguments, with_gnu=count < max(COUNTS))


def index():
    """Half the functions are placed before the others, so the entries must be sorted."""
    for count in COUNTS:
        source = ["function __aeabi_unwind_cpp_pr0; nop"]
        for n in range(count):
            name = f".text.{'hot' if n // 10 % 2 else 'cold'}.{n // 10}"
            saved = "r4, lr" if n % 3 else "lr"
            source += [f'.section {name}, "ax"; .fnstart; .save {{{saved}}}; nop; .fnend']
        arguments = [assemble("cortex-m4", "\n".join(source)), "-e0"]
        compare(f"entries {count}", "cortex-m4", arguments)


def link(core, folder):
    os.chdir(folder)
    compare(Path.cwd().name, core, ["@link.rsp"])


if __name__ == "__main__":
    command, *words = sys.argv[1:] or sys.exit(__doc__)
    if command == "link":
        link(*words)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            {"thunks": thunks, "index": index}[command]()
