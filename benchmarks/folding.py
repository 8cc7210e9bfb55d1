"""Folding, -r and compressed debug sections beside other linkers.

    PYTHONPATH=src python benchmarks/folding.py flash FOLDER...     # and the C++ firmware
    PYTHONPATH=src python benchmarks/folding.py fold FOLDER PEER...
    PYTHONPATH=src python benchmarks/folding.py join FOLDER PEER...
    PYTHONPATH=src python benchmarks/folding.py compress FOLDER PEER...

A FOLDER holds a `link.rsp`, and perhaps a `link-lld.rsp`. Linkers that are compared take turns, and
each time is the least of several runs. The ratios are to the fastest peer.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from linking import Elf, linker_folder
from passes.sections import firmware

import fitlink

RUNS = int(os.environ.get("RUNS", "7"))
UNKNOWN_TO_LLD = ("--no-warn-rwx-segments", "--sort-common")
DYNAMIC = ("-lrt", "-ldl", "-lz", "-lzstd", "-lxml2", "-lstdc++", "-lm", "-lgcc_s", "-lc")


def link(linker, arguments, folder, output):
    """Return the wall and CPU time, or None if the link fails."""
    output.unlink(missing_ok=True)
    own = ["--no-fork"] if "mold" in linker else []
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    result = subprocess.run(
        [linker, *arguments, *own, "-o", output], cwd=folder, capture_output=True
    )
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return None if result.returncode else (wall, sum(after[:2]) - sum(before[:2]))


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


def race(title, arguments, folder, peers, measure):
    linkers, output = [f"{linker_folder()}/ld", *peers], Path("out").resolve()
    times, sizes = {linker: [] for linker in linkers}, {}
    for _ in range(RUNS):
        for linker in linkers:
            times[linker].append(link(linker, arguments, folder, output))
            sizes[linker] = sizes.get(linker) or measure(output)
    best = {name: [*map(min, zip(*runs, strict=True))] for name, runs in times.items()}
    fastest = [min(best[peer][clock] for peer in peers) for clock in (0, 1)]
    for name, (wall, cpu) in best.items():
        clocks = (
            f"wall {wall:.3f} s ({wall / fastest[0]:.2f})  CPU {cpu:.3f} s ({cpu / fastest[1]:.2f})"
        )
        print(f"{title:12} {Path(name).name:10} {clocks}  {sizes[name]} bytes", flush=True)


def code_size(path):
    return sum(each["sh_size"] for each in Elf(path).sections.values() if each["sh_flags"] & 4)


def fold(folder, *peers):
    for mode in ("none", "safe", "all"):
        race(f"--icf={mode}", ["@link.rsp", f"--icf={mode}"], folder, peers, code_size)


def join(folder, *peers):
    words = Path(folder, "link.rsp").read_text().split()
    inputs = [
        word for word in words if word.startswith(("-l", "-L")) or word.endswith((".o", ".a"))
    ]
    inputs = [word for word in inputs if word not in DYNAMIC]
    race("-r", ["-r", "-static", *inputs], folder, peers, os.path.getsize)


def compress(folder, *peers):
    for method in ("zlib", "zstd"):
        arguments = ["@link.rsp", f"--compress-debug-sections={method}"]
        race(method, arguments, folder, peers, os.path.getsize)


if __name__ == "__main__":
    job, *words = sys.argv[1:]
    paths = [os.path.abspath(word) if os.path.exists(word) else word for word in words]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {"flash": flash, "fold": fold, "join": join, "compress": compress}[job](*paths)
