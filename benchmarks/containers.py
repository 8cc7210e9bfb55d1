"""Time `fitlink fatbin list` and `extract` beside LLVM's tools: `python benchmarks/containers.py`.

Needs clang-offload-bundler-22, llvm-objdump-22 and gcc. Each time is the best of five, and holds
the start of the process.
"""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, report, scratch_folder

from fitlink import containers

GPUS = ["gfx908", "gfx90a", "gfx942", "gfx1100"]
FATBIN = [sys.executable, "-m", "fitlink", "fatbin"]
REPEATS = 5


def code(size, seed):
    """Bytes that compress about four to one, as GPU code does."""
    chance = random.Random(seed)
    words = [chance.randbytes(8) for _ in range(4096)]
    return b"".join(chance.choices(words, k=size // 8))


def compare(title, ours, theirs):
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    report(title, *race(REPEATS, partial(run, [*FATBIN, *ours]), partial(run, theirs)))


def bundles():
    entries = {gpu: code(64 << 20, gpu) for gpu in GPUS}
    bundler = ["clang-offload-bundler-22", "-type=o", "-input=input"]
    targets = ",".join(f"hipv4-amdgcn-amd-amdhsa--{gpu}" for gpu in GPUS)
    unbundle = ["-unbundle", f"-targets={targets}", *(f"-output={gpu}" for gpu in GPUS)]
    for kind in ("plain", "compressed"):
        containers.create(entries, "input", compress=kind == "compressed")
        compare(f"list, 256 MiB {kind}", ["list", "input"], [*bundler, "-list"])
        compare(f"extract, 256 MiB {kind}", ["extract", "input", "-o."], [*bundler, *unbundle])


def library():
    bundle = containers.create({gpu: code(256 << 10, gpu) for gpu in GPUS})
    Path("bundle").write_bytes(bundle)
    Path("all.s").write_text('.section .hip_fatbin,"a"\n' + '.p2align 12\n.incbin "bundle"\n' * 256)
    subprocess.run(["gcc", "-shared", "-znoexecstack", "all.s", "-o", "input"], check=True)
    objdump = ["llvm-objdump-22", "--offloading", "input"]
    compare("extract, library of 256 bundles", ["extract", "input", "-o."], objdump)


if __name__ == "__main__":
    with scratch_folder():
        bundles()
        library()
