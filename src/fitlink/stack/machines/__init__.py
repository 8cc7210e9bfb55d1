"""A decoder for each instruction set, loaded on first use."""

from importlib import import_module

from fitlink.elf.image import Image
from fitlink.stack.frames.operations import Decoder
from fitlink.targets.cpus import cpu_of


def machine_for(image: Image) -> Decoder:
    machine: Decoder = import_module(f"{__name__}.{cpu_of(image).decoder}").describe(image)
    return machine
