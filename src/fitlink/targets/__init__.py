"""The processors that fitlink links for. Each is one module, imported when it is first needed."""

from __future__ import annotations

from fitlink.elf import constants as elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.targets.base import Target

# By e_machine and word size: the module, the class and GNU ld's names for the format and target.
TARGETS = {
    (elf.EM_X86_64, 8): ("x86_64", "X86_64", "elf64-x86-64", (b"elf_x86_64",)),
    (elf.EM_AARCH64, 8): (
        "aarch64",
        "AArch64",
        "elf64-littleaarch64",
        (b"aarch64linux", b"aarch64elf"),
    ),
    (elf.EM_ARM, 4): ("arm", "Arm", "elf32-littlearm", (b"armelf", b"armelf_linux_eabi")),
    (elf.EM_RISCV, 4): (
        "riscv",
        "Riscv32",
        "elf32-littleriscv",
        (b"elf32lriscv", b"elf32lriscv_ilp32", b"elf32lriscv_ilp32f"),
    ),
    (elf.EM_RISCV, 8): (
        "riscv",
        "Riscv64",
        "elf64-littleriscv",
        (b"elf64lriscv", b"elf64lriscv_lp64", b"elf64lriscv_lp64f"),
    ),
    (elf.EM_AMDGPU, 8): ("amdgpu", "Amdgpu", "elf64-amdgpu", (b"elf64_amdgpu",)),
    (elf.EM_AIE, 4): ("aie", "Aie", "elf32-aie", ()),
}
DEFAULT = (elf.EM_X86_64, 8)  # When no input or option names a machine.
EMULATIONS = {name: key for key, (*_, names) in TARGETS.items() for name in names}
MACHINE_NAMES = {
    elf.EM_386: "i386",
    elf.EM_AARCH64: "AArch64",
    elf.EM_AIE: "AI Engine",
    elf.EM_AMDGPU: "AMDGPU",
    elf.EM_ARM: "Arm",
    elf.EM_RISCV: "RISC-V",
    elf.EM_X86_64: "x86-64",
}


def describe(machine: int, word_size: int) -> str:
    return f"{8 * word_size}-bit {MACHINE_NAMES.get(machine, f'machine {machine}')}"


def target_class(machine: int, word_size: int) -> type[Target]:
    module, name, _, _ = TARGETS[machine, word_size]
    found: type[Target] = getattr(__import__(f"{__name__}.{module}.target", fromlist=[name]), name)
    return found
