"""What --shrink saves, what it costs, and whether programs still do the same.

    PYTHONPATH=src python benchmarks/shrinking.py flash             # beside GNU ld
    PYTHONPATH=src python benchmarks/shrinking.py saved FOLDER...   # by technique, with the time
    PYTHONPATH=src python benchmarks/shrinking.py growth
    PYTHONPATH=src python benchmarks/shrinking.py generated FIRST_SEED END_SEED

`flash` builds benchmarks/firmware. A FOLDER holds a `link.rsp`.
Programs run in qemu, and generated ones in Unicorn.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from shrink import generated
from shrink.boards import NANO, NEWLIB, NEWLIB_M0, RV32, SEMIHOSTING, Firmware, newlib
from support import ROOT, run

import fitlink
from fitlink.model.options.shrinking import CODE_TECHNIQUES, TECHNIQUES

BOARDS = {
    "M0 newlib": NEWLIB_M0,
    "M3 newlib": NEWLIB,
    "M3 nano": newlib("cortex-m3", "--specs=nano.specs"),
    "RV32 picolibc": RV32,
}


def executed(firmware):
    """How many instructions the flashed image runs."""
    machine = ["qemu-system-arm", "-M", "mps2-an385", "-kernel"]
    if "riscv" in firmware.board.compiler:
        machine = ["qemu-system-riscv32", "-M", "virt", "-bios"]
    run(
        *machine,
        "out.bin",
        *SEMIHOSTING,
        "-singlestep",
        "-d",
        "exec,nochain",
        "-D",
        "trace",
        input="",
    )
    return Path("trace").read_bytes().count(b"\n")


def flash():
    print(f"{'':26} {'GNU ld':>7} {'shrunk':>7} {'ratio':>6} {'executed':>9}")
    ratios = []
    for path in sorted(ROOT.glob("benchmarks/firmware/*.c")):
        source = path.read_text()
        for name, board in BOARDS.items():
            if "nano" in name and "double" in source:
                board = NANO._replace(library=NANO.library[:-1])
            firmware = Firmware(board, source, "-fdata-sections")
            firmware.words.insert(firmware.words.index("main.o") + 1, "-lm")
            tools = board.compiler.removesuffix("gcc")
            run(f"{tools}ld", *firmware.words, "-o", "out.elf")
            run(f"{tools}objcopy", "-O", "binary", "out.elf", "out.bin")
            size, output, count = (
                Path("out.bin").stat().st_size,
                firmware.output(),
                executed(firmware),
            )
            firmware.link("--shrink")
            assert firmware.output() == output != ""
            ratios.append(firmware.size / size)
            figures = f"{size:7} {firmware.size:7} {ratios[-1]:6.3f}"
            print(
                f"{path.stem:11} {name:14} {figures} {executed(firmware) / count - 1:+9.1%}",
                flush=True,
            )
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


def timed(words, *options):
    """The least processor time of three links."""
    times = []
    for _ in range(3):
        start = time.process_time()
        fitlink.link(args=[*words, "--no-stack-check", *options])
        times.append(time.process_time() - start)
    return min(times)


def saved(*folders):
    print("|", " | ".join(["", "Before", "After", *TECHNIQUES, "Seconds"]), "|")
    for folder in folders:
        with contextlib.chdir(folder):
            links = [
                fitlink.link(args=["@link.rsp", *more])
                for more in ([], ["--shrink", "--print-shrink"])
            ]
            seconds = timed(["@link.rsp"], "--shrink") - timed(["@link.rsp"])
        sizes = [
            sum(each.file_size for each in linked.elf.segments if each.type == 1)
            for linked in links
        ]
        counts = dict(
            line.split() for line in links[1].listing.splitlines() if len(line.split()) == 2
        )
        cells = [folder.name, *sizes, *(counts[name] for name in TECHNIQUES), f"{seconds:.2f}"]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def growth():
    """Copies of twenty random programs, so that the larger link has more to share as well."""
    for target in ("v7-m", "rv32imac"):
        objects = []
        for seed in range(20):
            words = generated.build(target, 12 * seed + 8, "-g")
            for copy in range(10):
                objects.append(f"{copy}-{seed}.o")
                run("llvm-objcopy-22", "--localize-symbol=*", "-w", "program.o", objects[-1])
        Path("board.ld").write_text(generated.SCRIPT.replace("512K", "8M").replace("64K", "8M"))
        words.remove("--gc-sections")
        for chosen in (objects[::10], objects):
            size = generated.link([*chosen, *words]).sections[".text"].size
            seconds = timed([*chosen, *words], "--shrink") - timed([*chosen, *words])
            print(f"{target:9} {size:8} bytes {seconds:6.2f} s", flush=True)


def check_generated(first, end):
    """Each seed is a program for each target, linked with all techniques and with each alone."""
    for seed in range(int(first), int(end)):
        for target in generated.TARGETS:
            print(seed, target, end=" ", flush=True)
            sizes = generated.compare(generated.build(target, seed), ["", "fold", *CODE_TECHNIQUES])
            print(sizes[""], sizes["all"])


def main(kind, *arguments):
    if kind == "saved":
        saved(*[Path(each).resolve() for each in arguments])
        return
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        {"flash": flash, "growth": growth, "generated": check_generated}[kind](*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
