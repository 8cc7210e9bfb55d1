"""From the name of a target, as a user would give it to a compiler, to an object's file header."""

from __future__ import annotations

import os
import re

from fitlink.diagnostics import error
from fitlink.elf import constants as elf
from fitlink.elf.object_writer import STACK_NOTE, Machine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.pack.blob import Source

ARM_EABI_5 = 0x05000000
# Linkers refuse to mix RISC-V objects whose floating-point ABIs differ.
RISCV_ABI_FLAGS = {"": 0, "f": 0x2, "d": 0x4, "e": 0x8}
NOT_ELF = r"windows|mingw|cygwin|apple|darwin|ilp32$"
NAMES = "x86_64, aarch64, arm, cortex-m4, riscv32, riscv32-ilp32f, riscv64, riscv64-lp64"
OS_ABI_AT = 7


def machine_named(target: str | None) -> Machine:
    """The machine for a triple, an architecture or a Cortex core. `None` is this computer."""
    name = (target or os.uname().machine).lower()
    if riscv := re.match(r"(?:riscv|rv)(32|64)", name):
        abi = re.search(r"-(?:ilp32|lp64)([fde]?)$", name)
        wide = riscv[1] == "64"
        flags = RISCV_ABI_FLAGS[abi[1] if abi else "d" if wide else ""]
        return Machine(elf.EM_RISCV, 8 if wide else 4, flags)
    if not re.search(NOT_ELF, name):
        if re.fullmatch(r"(x86[_-]64|amd64)(-.*)?(?<!x32)", name):
            return Machine(elf.EM_X86_64, 8)
        if re.fullmatch(r"(aarch64|arm64)(-.*)?", name):
            return Machine(elf.EM_AARCH64, 8)
        if re.fullmatch(r"(arm|thumb)(v[\w.]+(?<!eb))?(-.*)?|cortex-m[\w+]*", name):
            machine = Machine(elf.EM_ARM, 4, ARM_EABI_5)
            machine.stack_note = not target or "linux" in name
            return machine
    notes = [
        f"give a little-endian ELF triple, or a name such as {NAMES}",
        "the .c and .ll forms suit any target",
    ]
    raise error("unknown-target", f"cannot write an object for {name!r}", notes=notes)


def machine_of(source: Source) -> Machine:
    """The machine that an existing ELF file is for."""
    from fitlink.containers.paths import view_of
    from fitlink.elf.image import Image

    image = Image(*view_of(source))
    os_abi, abi_version = image.read(OS_ABI_AT, 2, "the file header")
    machine = Machine(image.machine, image.word_size, image.flags, os_abi, abi_version)
    if machine.number == elf.EM_ARM:
        in_segments = any(segment.type == elf.PT_GNU_STACK for segment in image.segments)
        machine.stack_note = in_segments or bool(image.section(STACK_NOTE))
    return machine
