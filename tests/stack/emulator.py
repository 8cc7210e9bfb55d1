"""The oracle: run a program under Unicorn, and see how deep its stack gets."""

from pathlib import Path

import unicorn as uc
from elftools.elf.elffile import ELFFile
from unicorn import arm64_const, arm_const, riscv_const, x86_const

STACK_TOP = 0x2004_0000
STACK_SIZE = 0x2_0000
PAGE = 0x1000
MOST_INSTRUCTIONS = 50_000_000
PROCESSORS = {
    ("EM_ARM", 32): (uc.UC_ARCH_ARM, uc.UC_MODE_THUMB, arm_const.UC_ARM_REG_SP),
    ("EM_RISCV", 32): (uc.UC_ARCH_RISCV, uc.UC_MODE_RISCV32, riscv_const.UC_RISCV_REG_SP),
    ("EM_RISCV", 64): (uc.UC_ARCH_RISCV, uc.UC_MODE_RISCV64, riscv_const.UC_RISCV_REG_SP),
    ("EM_AARCH64", 64): (uc.UC_ARCH_ARM64, uc.UC_MODE_ARM, arm64_const.UC_ARM64_REG_SP),
    ("EM_X86_64", 64): (uc.UC_ARCH_X86, uc.UC_MODE_64, x86_const.UC_X86_REG_RSP),
}


def measured_depth(path, entry="start", watch=None):
    """The lowest stack pointer or write to the stack, on the way from `entry` to `finish`.

    `watch` is called with the machine, the address and the stack pointer at each instruction.
    """
    with Path(path).open("rb") as file:
        elf = ELFFile(file)
        architecture, mode, stack_pointer = PROCESSORS[elf["e_machine"], elf.elfclass]
        table = elf.get_section_by_name(".symtab")
        symbols = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}
        loads = [(s["p_vaddr"], s["p_memsz"], s.data()) for s in elf.iter_segments("PT_LOAD")]

    machine = uc.Uc(architecture, mode)
    ranges = [(STACK_TOP - STACK_SIZE, STACK_SIZE), *(load[:2] for load in loads)]
    for page in {p for at, size in ranges for p in range(at & -PAGE, at + size + PAGE, PAGE)}:
        machine.mem_map(page, PAGE)
    for address, _, data in loads:
        machine.mem_write(address, data)
    if architecture == uc.UC_ARCH_ARM:
        machine.reg_write(arm_const.UC_ARM_REG_FPEXC, 1 << 30)
    if architecture == uc.UC_ARCH_RISCV:
        machine.reg_write(riscv_const.UC_RISCV_REG_GP, symbols.get("__global_pointer$", 0))
    # On x86 a function is entered with its return address pushed.
    machine.reg_write(stack_pointer, STACK_TOP - 8 * (architecture == uc.UC_ARCH_X86))

    lowest, finished = STACK_TOP, False
    finish = symbols["finish"] & ~(architecture == uc.UC_ARCH_ARM)

    def on_instruction(machine, address, size, _):
        nonlocal lowest, finished
        lowest = min(lowest, pointer := machine.reg_read(stack_pointer))
        if watch:
            watch(machine, address, pointer)
        if address == finish:
            finished = True
            machine.emu_stop()

    def on_write(machine, access, address, size, value, _):
        nonlocal lowest
        lowest = min(lowest, address)

    machine.hook_add(uc.UC_HOOK_CODE, on_instruction)
    if architecture == uc.UC_ARCH_X86:  # The red zone.
        machine.hook_add(uc.UC_HOOK_MEM_WRITE, on_write, None, STACK_TOP - STACK_SIZE, STACK_TOP)
    machine.emu_start(symbols[entry], 0xFFFF_FFF0, count=MOST_INSTRUCTIONS)
    assert finished, "the program did not reach `finish`"
    return STACK_TOP - lowest


def depths_by_function(path):
    """The most that each function of a Thumb program was seen to use, with its callees."""
    with Path(path).open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        names = {s["st_value"] - 1: s.name for s in symbols if s["st_info"]["type"] == "STT_FUNC"}
    depths, calls = {}, []  # A call is its function, stack pointer, return address and lowest.

    def watch(machine, address, pointer):
        while calls and (pointer > calls[-1][1] or (pointer, address) == calls[-1][1:3]):
            name, first, _, lowest = calls.pop()
            depths[name] = max(depths.get(name, 0), first - lowest)
            if calls and lowest < calls[-1][3]:
                calls[-1] = (*calls[-1][:3], lowest)
        if address in names:
            link = machine.reg_read(arm_const.UC_ARM_REG_LR) - 1
            calls.append((names[address], pointer, link, pointer))
        elif pointer < calls[-1][3]:
            calls[-1] = (*calls[-1][:3], pointer)

    measured_depth(path, watch=watch)
    # These return to a case of their caller's switch, which looks like a call that goes on.
    return {name: depth for name, depth in depths.items() if "_thumb1_case_" not in name}
