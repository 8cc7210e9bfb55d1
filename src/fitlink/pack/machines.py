"""From the name of a target, as a user would give it to a compiler, to an object's file header."""

from __future__ import annotations

import re

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.layouts import MAGIC
from fitlink.elf.object_writer import STACK_NOTE, Machine
from fitlink.parameters import Source
from fitlink.targets.cpus import CPUS, cpu_of

NAMES = "x86_64, aarch64, arm, cortex-m4, riscv32, riscv32-ilp32f, riscv64, riscv64-lp64"
OS_ABI_AT = 7


def machine_named(target: str | None) -> Machine:
    """The machine for a triple, an architecture or a Cortex core. `None` is this computer."""
    name = (target or _own_machine()).lower()
    for cpu in CPUS.values():
        if re.fullmatch(cpu.triples, name):
            machine = cpu.object_machine(cpu.flags_for(name))
            machine.stack_note = not (cpu.stack_note_is_optional and target) or "linux" in name
            return machine
    notes = [
        f"give a little-endian ELF triple, or a name such as {NAMES}",
        "the .c and .ll forms suit any target",
    ]
    raise error("unknown-target", f"cannot write an object for {name!r}", notes=notes)


def _own_machine() -> str:
    import platform

    return platform.machine()


def is_elf(source: Source) -> bool:
    from fitlink.containers.paths import view_of

    return view_of(source)[0][: len(MAGIC)] == MAGIC


def machine_of(source: Source) -> Machine:
    """The machine that an existing ELF file is for."""
    from fitlink.containers.paths import view_of
    from fitlink.elf.image import Image

    image = Image(*view_of(source))
    os_abi, abi_version = image.read(OS_ABI_AT, 2, "the file header")
    cpu = cpu_of(image)
    machine = cpu.object_machine(image.flags, os_abi, abi_version)
    if cpu.stack_note_is_optional:
        in_segments = any(segment.type == elf.PT_GNU_STACK for segment in image.segments)
        machine.stack_note = in_segments or bool(image.section(STACK_NOTE))
    return machine
