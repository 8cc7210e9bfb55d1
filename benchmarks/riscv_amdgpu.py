"""Time links for RISC-V and AMDGPU beside lld and GNU ld.

    PYTHONPATH=src python benchmarks/riscv_amdgpu.py calls              # 1,000 to 1,000,000
    PYTHONPATH=src python benchmarks/riscv_amdgpu.py riscv DIR          # a folder with a link.rsp
    PYTHONPATH=src python benchmarks/riscv_amdgpu.py amdgpu DIR

Times are the least CPU time of several runs, in milliseconds, and the linkers take turns. "API" is
`fitlink.link` in this process, and "Python" is an interpreter that does nothing.
"""

import random
import shutil
import sys
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from linking import ld
from racing import race, scratch_folder
from support import run
from targets.riscv.tools import GNU_LD, assemble

import fitlink

RUNS = 7
CALLS_IN_A_FUNCTION = 50
FUNCTIONS_IN_A_FILE = 100


def compare(label, arguments, peers, runs=RUNS):
    output = ["-o", "out"]
    actions = {
        "Python": partial(run, sys.executable, "-IS", "-c", ""),
        "command": partial(ld, *arguments, *output),
        "with --no-stack-check": partial(ld, *arguments, *output, "--no-stack-check"),
        "API": partial(fitlink.link, args=[*arguments, *output]),
        **{words[0]: partial(run, *words, *output) for words in peers},
    }
    times = zip(actions, race(runs, *actions.values()), strict=True)
    print(
        f"{label}:", ", ".join(f"{name} {1000 * cpu:.1f}" for name, (_, cpu) in times), flush=True
    )


def calls():
    """Most calls are to a neighbour, so that all three forms occur and affect one another."""
    for total in (1_000, 10_000, 100_000, 1_000_000):
        chance, count = random.Random(0), total // CALLS_IN_A_FUNCTION
        functions = [
            f'.section .text.f{n},"ax"\n.globl f{n}\nf{n}:\n'
            + "".join(
                f"call f{(n + int(chance.gauss(0, chance.choice([10, 10, count])))) % count}\n"
                for _ in range(CALLS_IN_A_FUNCTION)
            )
            for n in range(count)
        ]
        objects = [
            assemble("".join(functions[first : first + FUNCTIONS_IN_A_FILE]), name=f"from{first}")
            for first in range(0, count, FUNCTIONS_IN_A_FILE)
        ]
        arguments = ["-melf32lriscv", "-ef0", *objects]
        peers = [["ld.lld-22", *arguments], [GNU_LD, *arguments]]
        compare(f"{total} calls", arguments, peers, 3)


def workload(target, folder):
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    peers = [["ld.lld-22", "@link-lld.rsp" if Path("link-lld.rsp").exists() else "@link.rsp"]]
    compare(target, ["@link.rsp"], peers + [[GNU_LD, "@link.rsp"]] * (target == "riscv"))


if __name__ == "__main__":
    job, *folders = sys.argv[1:] or sys.exit(__doc__)
    folders = [Path(folder).resolve() for folder in folders]
    with scratch_folder():
        calls() if job == "calls" else workload(job, *folders)
