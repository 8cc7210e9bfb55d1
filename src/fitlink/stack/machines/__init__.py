"""A decoder for each instruction set, loaded on first use."""

from fitlink.elf.image import Image
from fitlink.stack.frames.operations import Decoder
from fitlink.targets.cpus import cpu_of


def machine_for(image: Image) -> Decoder:
    module = __import__(f"{__name__}.{cpu_of(image).decoder}", fromlist=["describe"])
    machine: Decoder = module.describe(image)
    return machine
