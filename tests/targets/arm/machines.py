"""Assembling for the two Arm targets, linking with the oracles, and running on a bare core."""

import unicorn
from linking import Elf, write
from support import run
from unicorn import arm64_const, arm_const

import fitlink

AARCH64 = "aarch64"
CORES = {
    "cortex-m0": arm_const.UC_CPU_ARM_CORTEX_M0,
    "cortex-m3": arm_const.UC_CPU_ARM_CORTEX_M3,
    "cortex-m4": arm_const.UC_CPU_ARM_CORTEX_M4,
    "cortex-m7": arm_const.UC_CPU_ARM_CORTEX_M7,
    "cortex-m23": arm_const.UC_CPU_ARM_CORTEX_M33,  # Unicorn has no model of the smaller core.
    "cortex-m33": arm_const.UC_CPU_ARM_CORTEX_M33,
}
A32_CORES = {
    "arm7tdmi": arm_const.UC_CPU_ARM_TI925T,  # Both are Armv4T.
    "arm926ej-s": arm_const.UC_CPU_ARM_926,
    "arm1176jzf-s": arm_const.UC_CPU_ARM_1176,
    "cortex-r5": arm_const.UC_CPU_ARM_CORTEX_R5,
    "cortex-a9": arm_const.UC_CPU_ARM_CORTEX_A9,
    "cortex-a53": arm_const.UC_CPU_ARM_MAX,
}
PAGE = 0x1000
STACK, RETURN = 0x3F00_0000, 0x3F00_0100


def prefix(core):
    return "aarch64-linux-gnu-" if core == AARCH64 else "arm-none-eabi-"


def assemble(core, source, name="a", *, llvm=False):
    """Return the name of the object. In the source, `function NAME` starts a global function."""
    head = ".macro function name; .globl \\name; .type \\name, %function; \\name:; .endm\n"
    head += "" if core == AARCH64 else f".cpu {core}; .syntax unified; .thumb\n"
    write(f"{name}.s", head.replace("; ", "\n") + source + "\n")
    triple = "aarch64-linux-gnu" if core == AARCH64 else f"thumbv7{'m' * (core in CORES)}-none-eabi"
    tool = ["llvm-mc-22", f"-triple={triple}", "-filetype=obj"] if llvm else [prefix(core) + "as"]
    run(*tool, f"{name}.s", "-o", f"{name}.o")
    return f"{name}.o"


def link(*arguments):
    linked = fitlink.link(args=arguments)
    assert [each.code for each in linked.warnings if each.code != "no-entry"] == []
    return Elf(linked.image)


def oracle(linker, *arguments):
    """Link with lld, or with the GNU ld for a core."""
    run("ld.lld-22" if linker == "lld" else prefix(linker) + "ld", *arguments, "-o", "oracle")
    return Elf("oracle")


def refusal(*arguments):
    """The first error of a link that must fail."""
    try:
        fitlink.link(args=arguments)
    except fitlink.LinkError as failure:
        return next(each for each in failure.diagnostics if each.severity == "error")
    raise AssertionError("the link succeeded")


def veneers(elf):
    symbols = elf.sections[".symtab"].iter_symbols()
    return [symbol for symbol in symbols if symbol.name.endswith("_veneer")]


def loaded(elf):
    return [section for section in elf.sections.values() if section["sh_flags"] & 2]


def boot(board, program, *options, status):
    """Run a program on one of qemu's MPS2 boards until it exits through semihosting."""
    machine = ["-M", f"mps2-{board}", "-nographic", "-semihosting"]
    run("qemu-system-arm", *machine, "-kernel", program, *options, status=status, input="")


def call(core, elf, function="_start", *, shift=0):
    """Run a function on the core, with the image moved by `shift`, and return its result."""
    if core == AARCH64:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        names = ("SP", "LR", "PC", "X0")
        sp, lr, pc, result = (getattr(arm64_const, f"UC_ARM64_REG_{name}") for name in names)
    else:
        cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, (CORES | A32_CORES)[core])
        names = ("SP", "LR", "PC", "R0")
        sp, lr, pc, result = (getattr(arm_const, f"UC_ARM_REG_{name}") for name in names)
    sections = [(each["sh_addr"] + shift, each) for each in loaded(elf)]
    mapped = 0
    for start, end in sorted((at, at + each["sh_size"]) for at, each in sections):
        start, end = max(start - start % PAGE, mapped), end + -end % PAGE
        if start < end:
            cpu.mem_map(start, end - start)
            mapped = end
    for at, section in sections:
        cpu.mem_write(at, section.data())
    cpu.mem_map(STACK - PAGE, 2 * PAGE)
    cpu.reg_write(sp, STACK)
    cpu.reg_write(lr, RETURN | (core != AARCH64))
    cpu.emu_start(elf.address(function) + shift, RETURN, count=1_000_000)
    assert (cpu.reg_read(pc), cpu.reg_read(sp)) == (RETURN, STACK)
    return cpu.reg_read(result)
