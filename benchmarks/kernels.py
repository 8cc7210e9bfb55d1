"""Compare every kernel's figures with the vendor's tool's, and the time that each takes.

    python benchmarks/kernels.py LIBRARY...

It needs `cuobjdump` for CUDA, and `llvm-readelf-22` for HIP.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections import Counter

from fitlink import containers
from fitlink.containers.kernels import read_kernels

USAGE = re.compile(
    r"^arch = (\S+)|Function (\S+):\n +REG:(\d+) STACK:(\w+) SHARED:(\d+) LOCAL:(\d+)"
    r"(?:.*CONSTANT\[0\]:(\d+))?",
    re.MULTILINE,
)
NOTE_KEYS = [
    "vgpr_count",
    "sgpr_count",
    "agpr_count",
    "group_segment_fixed_size",
    "private_segment_fixed_size",
]


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True, check=False).stdout


def cuda_rows(library):
    """Device functions are listed too, but have no bank of parameters."""
    architecture = ""
    for named, symbol, *figures in USAGE.findall(output_of("cuobjdump", "-res-usage", library)):
        architecture = named or architecture
        if symbol and figures[-1]:
            yield architecture.rstrip("af"), symbol, *figures


def our_cuda_row(kernel):
    stack = kernel.stack if kernel.stack_is_bounded or not kernel.stack else "UNKNOWN"
    figures = kernel.registers, stack, kernel.shared, kernel.local, kernel.constant
    return kernel.architecture.rstrip("af"), kernel.symbol.decode(), *map(str, figures)


def hip_rows(library):
    for entry in containers.read(library):
        with tempfile.NamedTemporaryFile() as file:
            file.write(entry.read())
            file.flush()
            notes = output_of("llvm-readelf-22", "--notes", file.name)
        for text in re.split(r"^  - ", notes, flags=re.MULTILINE)[1:]:
            fields = dict(re.findall(r"^(?:    )?\.(\w+): +(\S+)", text, re.MULTILINE))
            if "symbol" in fields:
                spills = sum(int(fields.get(f"{kind}gpr_spill_count", 0)) for kind in "sv")
                figures = (int(fields.get(key, 0)) for key in NOTE_KEYS)
                yield entry.architecture, fields["symbol"].strip("'")[:-3], *figures, spills


def our_hip_row(kernel):
    registers = kernel.registers, kernel.scalar_registers, kernel.accumulator_registers
    name = kernel.symbol.decode()
    return kernel.architecture, name, *registers, kernel.shared, kernel.stack, kernel.spills


def compare(library):
    start = time.monotonic()
    kernels = read_kernels(containers.read(library)).found
    middle = time.monotonic()
    if kernels[0].architecture.startswith("gfx"):
        ours, theirs = Counter(map(our_hip_row, kernels)), Counter(hip_rows(library))
    else:
        # cuobjdump does not look in a library's ordinary data.
        marked = [each for each in kernels if "fatbin" in each.origin.section]
        ours, theirs = Counter(map(our_cuda_row, marked)), Counter(cuda_rows(library))
    print(
        f"{library}: {len(kernels)} kernels in {middle - start:.1f} s; "
        f"{(ours & theirs).total()} equal the tool's {theirs.total()}, "
        f"read in {time.monotonic() - middle:.1f} s"
    )
    for side, rows in (("fitlink", ours - theirs), ("the tool", theirs - ours)):
        for row in list(rows)[:5]:
            print(f"  only {side}:", *row)
    return ours == theirs


if __name__ == "__main__":
    results = [compare(library) for library in sys.argv[1:]]
    sys.exit(not all(results))
