"""Time large scripts and the raw formats beside GNU ld and lld.

    PYTHONPATH=src python benchmarks/scripts.py

Each script places as many input sections as it has rules. Times are the least CPU time of several
runs, in milliseconds, and the linkers take turns.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path

from racing import race, scratch_folder

import fitlink

RUNS = 5
COUNTS = (100, 1_000, 10_000)
# What comes before, the line for each input section, and what comes after.
SCRIPTS = {
    "rules": ("SECTIONS { .text : {", "*(.text.f{i})", "} }"),
    "symbols and KEEP": ("SECTIONS { .text : {", "s{i} = .; KEEP(*(.text.f{i}))", "} }"),
    "output sections": ("SECTIONS {", ".o{i} : {{ *(.text.f{i}) }}", "}"),
    "orphans": ("SECTIONS { .text : { *(.text) }", "", "}"),
}


def run(*command, **options):
    subprocess.run(command, check=True, stderr=subprocess.DEVNULL, **options)


def compare(label, arguments, peers):
    arguments = [*arguments, "-o", "out"]
    actions = {
        "API": lambda: fitlink.link(args=arguments),
        "command": partial(run, "bin/ld", *arguments),
        **{peer: partial(run, peer, *arguments) for peer in peers},
    }
    times = zip(actions, race(RUNS, *actions.values()), strict=True)
    print(f"{label:28}", *(f"{name} {1000 * cpu:7.1f}" for name, (_, cpu) in times), sep="   ")


def main():
    run(sys.executable, "-m", "fitlink", "ld-dir", "bin", stdout=subprocess.DEVNULL)
    for count in COUNTS:
        source = "".join(f'.section .text.f{i},"ax"\n.long {i}\n' for i in range(count))
        run("as", "-o", "a.o", input=source.encode())
        for name, (head, line, tail) in SCRIPTS.items():
            lines = (line.format(i=i) for i in range(count))
            Path("a.ld").write_text("\n".join([head, *lines, tail]))
            compare(f"{count} {name}", ["-Ta.ld", "a.o"], ["ld.bfd", "ld.lld-22"])
    Path("a.ld").write_text("SECTIONS { .text 0x8000000 : { *(.text) } }")
    for size in (64 << 10, 2 << 20):
        run("as", "-o", "a.o", input=b".fill %d, 1, 7\n" % size)
        for form in ("binary", "ihex", "srec"):
            compare(f"{size >> 10} KiB {form}", ["-Ta.ld", "a.o", f"--oformat={form}"], ["ld.bfd"])


if __name__ == "__main__":
    with scratch_folder():
        main()
