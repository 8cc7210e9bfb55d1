"""Time GPU containers beside the vendors' tools: `python benchmarks/containers.py [LIBRARY...]`.

With no argument it makes bundles, and needs clang-offload-bundler-22, llvm-objdump-22 and gcc. A
CUDA library is timed beside cuobjdump. Each time is the best of three, start-up included.
"""

import random
import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, report, scratch_folder

from fitlink import containers

GPUS = ["gfx908", "gfx90a", "gfx942", "gfx1100"]
FITLINK = [sys.executable, "-m", "fitlink"]
EXTRACT = ["fatbin", "extract", "input", "-o."]
REPEATS = 3


def code(size, seed):
    """Bytes that compress about four to one, as GPU code does."""
    chance = random.Random(seed)
    words = [chance.randbytes(8) for _ in range(4096)]
    return b"".join(chance.choices(words, k=size // 8))


def compare(title, ours, theirs):
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    report(title, *race(REPEATS, partial(run, [*FITLINK, *ours]), partial(run, theirs)))


def bundles():
    entries = {gpu: code(64 << 20, gpu) for gpu in GPUS}
    bundler = ["clang-offload-bundler-22", "-type=o", "-input=input"]
    targets = ",".join(f"hipv4-amdgcn-amd-amdhsa--{gpu}" for gpu in GPUS)
    unbundle = ["-unbundle", f"-targets={targets}", *(f"-output={gpu}" for gpu in GPUS)]
    for kind in ("plain", "compressed"):
        containers.create(entries, "input", compress=kind == "compressed")
        compare(f"list, 256 MiB {kind}", ["fatbin", "list", "input"], [*bundler, "-list"])
        compare(f"extract, 256 MiB {kind}", EXTRACT, [*bundler, *unbundle])


def library():
    bundle = containers.create({gpu: code(256 << 10, gpu) for gpu in GPUS})
    Path("bundle").write_bytes(bundle)
    Path("all.s").write_text('.section .hip_fatbin,"a"\n' + '.p2align 12\n.incbin "bundle"\n' * 256)
    subprocess.run(["gcc", "-shared", "-znoexecstack", "all.s", "-o", "input"], check=True)
    objdump = ["llvm-objdump-22", "--offloading", "input"]
    compare("extract, library of 256 bundles", EXTRACT, objdump)


def cuda_library(path):
    Path("input").symlink_to(path)
    for title, ours, theirs in [
        ("list", ["fatbin", "list", "input"], ["-lelf", "-lptx"]),
        ("extract", EXTRACT, ["-xelf", "all", "-xptx", "all"]),
        ("kernels", ["size", "input"], ["-res-usage"]),
    ]:
        compare(f"{title}, {path.name}", ours, ["cuobjdump", *theirs, "input"])
    Path("input").unlink()


if __name__ == "__main__":
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    with scratch_folder():
        for each in paths:
            cuda_library(each)
        if not paths:
            bundles()
            library()
