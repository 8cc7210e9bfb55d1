"""Running firmware under Unicorn, with each interrupt taken at the deepest point of the last.

The machine's registers are plain memory here: this plays the interrupt controller itself.
"""

from pathlib import Path

import unicorn as uc
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm
from unicorn import riscv_const as riscv

RAM, VARIABLES = 0x2000_0000, 0x2000
VTOR = 0xE000_ED08
PRIORITIES = 0xE000_E400  # A byte for each vector. One that is left at 0 has a level of its own.
REMAP = 0x4001_0000  # Once written, the vectors are at the start of RAM.
MIE, MACHINE_MODE = 8, 3 << 11
MOST_INSTRUCTIONS = 1_000_000


class Machine:
    def __init__(self, path):
        with Path(path).open("rb") as file:
            elf = ELFFile(file)
            self.is_arm, self.entry = elf["e_machine"] == "EM_ARM", elf["e_entry"]
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.symbols = {symbol.name: symbol["st_value"] for symbol in symbols}
            loads = [(each["p_vaddr"], each.data()) for each in elf.iter_segments("PT_LOAD")]
            self.flash = elf.get_section_by_name(".boot")["sh_addr"]
        if self.is_arm:
            self.cpu, self.sp = uc.Uc(uc.UC_ARCH_ARM, uc.UC_MODE_THUMB), arm.UC_ARM_REG_SP
        else:
            self.cpu, self.sp = uc.Uc(uc.UC_ARCH_RISCV, uc.UC_MODE_RISCV32), riscv.UC_RISCV_REG_SP
        self.cpu.ctl_set_tcg_buffer_size(16 << 20)  # With 1 MiB, it faults on Windows.
        for start, size in (
            (self.flash, 1 << 16),
            (RAM, 1 << 20),
            (VTOR & -4096, 4096),
            (REMAP, 4096),
        ):
            self.cpu.mem_map(start, size)
        for address, data in loads:
            self.cpu.mem_write(address, data)
        self.cpu.mem_write(VTOR, self.flash.to_bytes(4, "little"))
        self.cpu.hook_add(uc.UC_HOOK_CODE, self.on_instruction)
        self.top = self.lowest = self.symbols["stack_top"]
        self.finish = self.symbols["finish"]
        self.is_ready = self.has_finished = False
        self.worst = None

    def word(self, address):
        return int.from_bytes(self.cpu.mem_read(address, 4), "little")

    def on_instruction(self, cpu, address, size, _):
        pointer = cpu.reg_read(self.sp)
        self.is_ready |= address == self.symbols["ready"] & ~1
        if self.is_ready:
            self.lowest = min(self.lowest, pointer)
            is_deeper = self.worst is None or pointer < self.worst[0]
            if is_deeper and (self.is_arm or cpu.reg_read(riscv.UC_RISCV_REG_MSTATUS) & MIE):
                self.worst = pointer, bytes(cpu.mem_read(RAM, VARIABLES))
        if address == self.finish & ~1:
            self.has_finished = True
            cpu.emu_stop()

    def run(self, start, pointer):
        """The stack pointer and the variables at the deepest point that can be interrupted."""
        self.worst, self.has_finished = None, False
        self.cpu.reg_write(self.sp, pointer)
        self.cpu.emu_start(start, 0xFFFF_FFF0, count=MOST_INSTRUCTIONS)
        assert self.has_finished
        return self.worst

    def take_exception(self, moment, number):
        pointer, variables = moment
        self.cpu.mem_write(RAM, variables)
        handler = self.word((RAM if self.word(REMAP) else self.word(VTOR)) + 4 * number)
        self.cpu.reg_write(arm.UC_ARM_REG_LR, self.finish)
        return self.run(handler, (pointer - 32) & ~7) if handler else moment

    def take_trap(self, moment, cause):
        pointer, variables = moment
        self.cpu.mem_write(RAM, variables)
        vector = self.cpu.reg_read(riscv.UC_RISCV_REG_MTVEC)
        self.cpu.reg_write(riscv.UC_RISCV_REG_MSTATUS, MACHINE_MODE)
        self.cpu.reg_write(riscv.UC_RISCV_REG_MEPC, self.finish)
        return self.run((vector & ~3) + 4 * cause * (vector & 1), pointer)


def depth_with_interrupts(path, vectors, trap_depth):
    """The bytes that were used, and those that the link reserved."""
    machine = Machine(path)
    moment = machine.run(machine.entry, machine.top)
    if machine.is_arm:
        levels = {}
        for number in range(2, vectors):
            priority = machine.cpu.mem_read(PRIORITIES + number, 1)[0]
            levels.setdefault(priority or -number, []).append(number)
        for numbers in levels.values():
            moment = min(machine.take_exception(moment, number) for number in numbers)
    else:
        for _ in range(trap_depth):
            moments = [machine.take_trap(moment, cause) for cause in range(2)]
            moment = min(filter(None, moments), default=moment)
    return machine.top - machine.lowest, machine.symbols["__stack_needed"]
