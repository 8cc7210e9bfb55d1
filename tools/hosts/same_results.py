"""Jobs that must give the same bytes on every host. x86-64 Linux gives the reference."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from workspace import SOURCE, WORK, run

WORKLOADS = WORK / "workloads"
REFERENCE = WORK / "reference.json"
LINKS = ["cortex-m", "riscv", "amdgpu", "llvm"]
# These follow the links, in one folder with their outputs. What each prints is compared too.
COMMANDS = [
    "size cortex-m.elf --json",
    "size riscv.elf --by source --csv",
    "size amdgpu.elf --json",
    "stack cortex-m.elf --json",
    "stack riscv.elf --json",
    "place tensors.csv --json --csv placed.csv",
    "pack cortex-m.elf --symbol image --target aarch64-linux-gnu -o packed.o",
    "pack cortex-m.elf --symbol image --target x86_64-linux-gnu -o packed.so",
    "pack amdgpu.elf --symbol kernel -o packed.c",
    "fatbin create gfx942=amdgpu.elf --compress -o kernel.hipfb",
    "fatbin list kernel.hipfb --json",
    "fatbin prune kernel.hipfb --keep gfx942 -o pruned.hipfb",
]
TENSORS = "id,lower,upper,size\n" + "".join(
    f"t{n},{n},{n + 1 + n * n % 7},{64 + n * 7919 % 4096}\n" for n in range(40)
)

Command = Sequence[object]


def record(linker: Command, fitlink: Command, folder: Path) -> None:
    """Make the reference, and check that its programs run."""
    REFERENCE.unlink(missing_ok=True)
    run(sys.executable, SOURCE / "benchmarks/workloads/make.py", WORKLOADS, *LINKS)
    digests = _results(linker, fitlink, folder)
    for name in LINKS:
        run(WORKLOADS / name / "check", folder / f"{name}.elf")
    REFERENCE.write_text(json.dumps(digests, indent=1))


def compare(linker: Command, fitlink: Command, folder: Path) -> None:
    """Each command is given as the words that start it on the host."""
    expected, found = json.loads(REFERENCE.read_text()), _results(linker, fitlink, folder)
    different = sorted({name for name, _ in expected.items() ^ found.items()})
    assert not different, f"in {folder}, these differ from x86-64 Linux: {', '.join(different)}"
    print(f"{len(found)} results are the same as on x86-64 Linux", flush=True)
    shutil.rmtree(folder)


def _results(linker: Command, fitlink: Command, folder: Path) -> dict[str, str]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name in LINKS:
        output = os.path.relpath(folder / f"{name}.elf", WORKLOADS / name)
        run(*linker, "@link.rsp", "-o", output, cwd=WORKLOADS / name)
    (folder / "tensors.csv").write_text(TENSORS)
    for number, command in enumerate(COMMANDS):
        words = [*map(str, fitlink), *command.split()]
        printed = subprocess.check_output(words, cwd=folder, text=True)  # Any ending of a line.
        (folder / f"{command.split()[0]}-{number}.txt").write_text(printed)
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.iterdir()}
