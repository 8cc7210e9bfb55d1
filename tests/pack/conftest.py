import pytest
import unicorn
from unicorn import arm_const as arm
from unicorn import riscv_const as riscv

from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.targets.cpus import ArmCpu

RETURN = 0x1000
STACK = 0x8000


def call(data, argument=0):
    """Load a firmware image into Unicorn, call its entry point, and return the result."""
    image = Image(data)
    if image.machine == ArmCpu.machine:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        value, stack, link = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR
    else:
        mode = unicorn.UC_MODE_RISCV64 if image.word_size == 8 else unicorn.UC_MODE_RISCV32
        cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, mode)
        value, stack, link = riscv.UC_RISCV_REG_A0, riscv.UC_RISCV_REG_SP, riscv.UC_RISCV_REG_RA
    for base in (0, 0x20000000, 0x80000000):
        cpu.mem_map(base, 1 << 20)
    for segment in image.segments:
        if segment.type == elf.PT_LOAD:
            cpu.mem_write(segment.address, bytes(image.read(segment.offset, segment.file_size, "")))
    cpu.reg_write(value, argument)
    cpu.reg_write(stack, STACK)
    cpu.reg_write(link, RETURN | image.entry & 1)
    cpu.emu_start(image.entry, RETURN, count=100_000)
    return cpu.reg_read(value)


@pytest.fixture
def call_firmware():
    return call
