"""A decoder for each instruction set, loaded on first use."""

from importlib import import_module

from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.stack.frames.operations import Machine

MODULES = {
    elf.EM_ARM: "thumb",
    elf.EM_RISCV: "riscv",
    elf.EM_AARCH64: "aarch64",
    elf.EM_X86_64: "x86",
}


def machine_for(image: Image) -> Machine:
    machine: Machine = import_module(f"{__name__}.{MODULES[image.machine]}").describe(image)
    return machine
