"""The sizes that folding gives, beside other linkers.

    PYTHONPATH=src python benchmarks/folding.py flash FOLDER...     # and the C++ firmware
    PYTHONPATH=src python benchmarks/folding.py fold FOLDER PEER...

A FOLDER holds a `link.rsp`, and perhaps a `link-lld.rsp`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from linking import Elf, linker_folder
from passes.sections import firmware

import fitlink

UNKNOWN_TO_LLD = ("--no-warn-rwx-segments", "--sort-common")


def link(linker, arguments, folder, output):
    """Return whether the link succeeds."""
    command = [linker, *arguments, "-o", output]
    return not subprocess.run(command, cwd=folder, capture_output=True).returncode


def flash(*folders):
    """Each linker gets its best options that keep every program's meaning."""
    print(f"{'':12} {'GNU ld':>8} {'lld':>8} {'unfolded':>8} {'fitlink':>8}")
    Path("containers").mkdir()
    os.chdir("containers")
    Path("link.rsp").write_text("\n".join(firmware.build()))
    output, ours = Path("out").resolve(), f"{linker_folder()}/ld"
    for folder in [*map(Path, folders), Path.cwd()]:
        link(ours, ["@link.rsp"], folder, output)
        is_arm = Elf(output).file["e_machine"] == "EM_ARM"
        for_lld = min(folder.glob("link*.rsp")).read_text().splitlines()
        for_lld = [word for word in for_lld if not word.startswith(UNKNOWN_TO_LLD)]
        commands = [
            ("arm-none-eabi-ld" if is_arm else "riscv64-unknown-elf-ld", ["@link.rsp"]),
            ("ld.lld-22", [*for_lld, "--icf=safe", "-O2", *([] if is_arm else ["--relax-gp"])]),
            (ours, ["@link.rsp"]),
            (ours, ["@link.rsp", "--icf=safe", "--cluster-calls"]),
        ]
        sizes = [
            fitlink.size(output).flash.used if link(*command, folder, output) else "refused"
            for command in commands
        ]
        print(f"{folder.name:12}", *(f"{size:>8}" for size in sizes), flush=True)


def code_size(path):
    return sum(each["sh_size"] for each in Elf(path).sections.values() if each["sh_flags"] & 4)


def fold(folder, *peers):
    output = Path("out").resolve()
    for mode in ("none", "safe", "all"):
        for linker in [f"{linker_folder()}/ld", *peers]:
            is_linked = link(linker, ["@link.rsp", f"--icf={mode}"], folder, output)
            size = code_size(output) if is_linked else "refused"
            print(f"--icf={mode:4} {Path(linker).name:10} {size}", flush=True)


if __name__ == "__main__":
    job, *words = sys.argv[1:]
    paths = [os.path.abspath(word) if os.path.exists(word) else word for word in words]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {"flash": flash, "fold": fold}[job](*paths)
