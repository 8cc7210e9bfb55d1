"""What is known of each processor without linking for it.

The tools that read a finished image, and the passes that run before there is a `Target`, ask these
records and never test which processor they have. Every link imports them, so they hold only facts.
"""

from __future__ import annotations

from fitlink.elf import constants as elf

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.elf.image import Image
    from fitlink.elf.object_writer import Machine

# The start of a pattern for target triples. These systems have other formats or word sizes.
_ELF_TRIPLE = r"(?!.*(windows|mingw|cygwin|apple|darwin|ilp32$))"


class Cpu:
    """The defaults, which also describe a processor that fitlink does not know."""

    machine = 0  # e_machine
    word_size = 0
    name = ""
    target = ("", "")  # Its folder in `targets`, and the class in that folder's `target` module.
    format = ""  # GNU ld's name, as in OUTPUT_FORMAT.
    emulations: tuple[bytes, ...] = ()  # For -m.
    host = ""  # What `uname -m` prints on such a computer.
    loads_in_process = False  # Whether `fitlink.jit` works there.
    init_frame = ("", "")  # For it, the prologue and epilogue of .init and .fini, in hexadecimal.
    triples = ""  # A pattern for the names that compilers have for it.

    implicit_addends = False  # Whether tables of relocations, dynamic ones too, are REL or RELA.
    pointer_type = 0  # The relocation that stores an address in a word.
    relative_type = -1  # The dynamic relocation that adds the load address.
    code_bit = 0  # What a function's address has added to it.
    stack_alignment = 16
    stack_note_is_optional = False  # Whether its bare-metal compilers omit .note.GNU-stack.

    # What its inputs may have, beyond the tables of `elf.known` and `elf.dynamic_tags`.
    section_types: tuple[int, ...] = ()
    large_flag = 0  # On data that code does not expect nearby. An output has it if any input does.
    execute_only_flag = 0  # An output section has it if all its inputs do.
    removed_flags = 0
    large_common = elf.SHN_COMMON  # The section index of large common symbols, if they have one.
    symbol_marks = 0  # The bits of st_other, beside the visibility.
    properties: tuple[tuple[int, int, str], ...] = ()
    loader_tags: tuple[int, ...] = ()
    sframe_abi = 0
    # gcc's option and LLVM's attribute for functions that only another image calls.
    entry_option = entry_attribute = b""
    # The symbol that a register holds, and the relocations that data near it does not need.
    global_pointer = b""
    high_parts: tuple[int, ...] = ()

    # For the analysis of stacks.
    decoder = ""  # Its module in `stack.machines`, and in `shrink.code` if it has one.
    frames_are_recorded = False  # Whether the compiler's records stand in for a decoder.
    runtime_library = "runtime"  # The plan in stack/libraries for its compiler's helpers.
    dwarf_stack_pointer: int | None = None
    runs_firmware = False  # Whether a link checks the room for the stack by default.
    boots_from_vectors = False  # Whether a table gives the first stack pointer and instruction.
    vector_registers: tuple[int, ...] = ()  # The addresses of the registers that move that table.
    trap_returns: tuple[bytes, ...] = ()  # The instructions that end a handler.
    trap_register = ""  # The one that holds the handlers' address.
    code_alignment = 4

    def variant(self, image: Image) -> Cpu:
        """The record for the member of this family that an image is built for."""
        return self

    def flags_for(self, triple: str) -> int:
        """The e_flags of an object that can be linked with a compiler's output for `triple`."""
        return 0

    def merge_other(self, ours: int, theirs: int, *, defines: bool) -> int:
        """A symbol's marks, given those that it has so far and those of one more file.

        `defines` says that the file has the definition that the link uses.
        """
        return ours | theirs

    def object_machine(self, flags: int = 0, os_abi: int = 0, abi_version: int = 0) -> Machine:
        """What `elf.object_writer` must know to write an object for this processor."""
        from fitlink.elf.object_writer import Machine

        machine = Machine(self.machine, self.word_size, flags, os_abi, abi_version)
        machine.implicit_addends, machine.large_flag = self.implicit_addends, self.large_flag
        return machine


class X86_64Cpu(Cpu):
    machine, word_size, name = 62, 8, "x86-64"
    target = "x86_64", "X86_64"
    format, emulations = "elf64-x86-64", (b"elf_x86_64",)
    host, triples = "x86_64", _ELF_TRIPLE + r"(x86[_-]64|amd64)(-.*)?(?<!x32)"
    loads_in_process = True
    init_frame = "4883ec08", "4883c408 c3"  # sub $8, %rsp; and then add $8, %rsp; ret
    pointer_type, relative_type = 1, 8
    section_types = (0x7000_0001,)  # SHT_X86_64_UNWIND
    large_flag = 0x1000_0000  # SHF_X86_64_LARGE
    large_common = 0xFF02  # SHN_X86_64_LCOMMON
    properties = (
        (0xC000_0000, 0xC000_0000, "or-and"),  # ISA_1_USED and ISA_1_NEEDED of binutils 2.31
        (0xC000_0001, 0xC000_0001, "or"),
        (0xC000_0002, 0xC000_7FFF, "and"),
        (0xC000_8000, 0xC000_FFFF, "or"),
        (0xC001_0000, 0xC001_7FFF, "or-and"),
    )
    loader_tags = (0x70000000, 0x70000001, 0x70000003)  # Where the PLT is.
    sframe_abi = 3
    decoder, dwarf_stack_pointer = "x86", 7


class I386Cpu(Cpu):
    machine, word_size, name = 3, 4, "i386"
    target = "i386", "I386"
    format, emulations = "elf32-i386", (b"elf_i386",)
    host, triples = "i686", _ELF_TRIPLE + r"i[3-6]86(?!.*iamcu)(-.*)?"
    implicit_addends = True
    pointer_type, relative_type = 1, 8
    properties = X86_64Cpu.properties


class AArch64Cpu(Cpu):
    machine, word_size, name = 183, 8, "AArch64"
    target = "aarch64", "AArch64"
    format, emulations = "elf64-littleaarch64", (b"aarch64linux", b"aarch64elf")
    host, triples = "aarch64", _ELF_TRIPLE + r"(aarch64|arm64)(-.*)?"
    loads_in_process = True
    # stp x29, x30, [sp, -16]!; mov x29, sp; and then ldp x29, x30, [sp], 16; ret
    init_frame = "fd7bbfa9 fd030091", "fd7bc1a8 c0035fd6"
    pointer_type, relative_type = 257, 1027
    execute_only_flag = 0x2000_0000  # SHF_AARCH64_PURECODE
    symbol_marks = 0x80  # STO_AARCH64_VARIANT_PCS
    properties = ((0xC000_0000, 0xC000_0000, "and"),)
    loader_tags = (
        *(0x70000001, 0x70000003, 0x70000005),  # BTI_PLT, PAC_PLT and VARIANT_PCS.
        *(0x70000009, 0x7000000B, 0x7000000C, 0x7000000D, 0x7000000F),  # Memory tagging.
        *(0x70000011, 0x70000012, 0x70000013),  # Signed relative relocations.
    )
    sframe_abi = 2
    decoder, dwarf_stack_pointer = "aarch64", 31
    trap_register, trap_returns = "vbar", (bytes.fromhex("e0039fd6"),)  # eret


class ArmCpu(Cpu):
    machine, word_size, name = 40, 4, "Arm"
    target = "arm", "Arm"
    format, emulations = "elf32-littlearm", (b"armelf", b"armelf_linux_eabi")
    triples = _ELF_TRIPLE + r"((arm|thumb)(v[\w.]+(?<!eb))?(-.*)?|cortex-m[\w+]*)"
    implicit_addends = True
    pointer_type, relative_type = 2, 23
    code_bit = 1
    stack_alignment = 8
    stack_note_is_optional = True
    section_types = (0x7000_0001,)  # SHT_ARM_EXIDX
    execute_only_flag = 0x2000_0000  # SHF_ARM_PURECODE
    removed_flags = 0x1000_0000  # SHF_ENTRYSECT, a hint from Arm's own assembler.
    entry_option, entry_attribute = b"-mcmse", b"cmse_nonsecure_entry"
    decoder, dwarf_stack_pointer = "thumb", 13
    runs_firmware = boots_from_vectors = True
    vector_registers = (0xE000_ED08, 0xE002_ED08)  # VTOR, and the non-secure state's.
    code_alignment = 2

    def flags_for(self, triple: str) -> int:
        return 0x0500_0000  # Version 5 of the EABI.


class RiscvCpu(Cpu):
    machine, name = 243, "RISC-V"
    relative_type = 3
    symbol_marks = 0x80  # STO_RISCV_VARIANT_CC
    properties = ((0xC000_0000, 0xC000_0000, "and"),)
    loader_tags = (0x70000001,)  # DT_RISCV_VARIANT_CC
    global_pointer, high_parts = b"__global_pointer$", (23, 26)  # R_RISCV_PCREL_HI20 and HI20
    decoder, dwarf_stack_pointer = "riscv", 2
    runs_firmware = True
    trap_register = "mtvec"
    trap_returns = (bytes.fromhex("73002030"), bytes.fromhex("73002010"))  # mret, sret
    code_alignment = 2

    def flags_for(self, triple: str) -> int:
        """Linkers refuse to mix objects whose floating-point ABIs differ."""
        letters = {"": 0, "f": 0x2, "d": 0x4, "e": 0x8}
        abis = {base + each: letters[each] for base in ("ilp32", "lp64") for each in letters}
        return abis.get(triple.rpartition("-")[2], letters["d" if self.word_size == 8 else ""])


class Riscv32Cpu(RiscvCpu):
    word_size, pointer_type = 4, 1
    target = "riscv", "Riscv32"
    format = "elf32-littleriscv"
    emulations = (b"elf32lriscv", b"elf32lriscv_ilp32", b"elf32lriscv_ilp32f")
    triples = r"(riscv|rv)32.*"


class Riscv64Cpu(RiscvCpu):
    word_size, pointer_type = 8, 2
    target = "riscv", "Riscv64"
    format = "elf64-littleriscv"
    emulations = (b"elf64lriscv", b"elf64lriscv_lp64", b"elf64lriscv_lp64f")
    host, triples = "riscv64", r"(riscv|rv)64.*"


class AmdgpuCpu(Cpu):
    machine, word_size, name = 224, 8, "AMDGPU"
    target = "amdgpu", "Amdgpu"
    format, emulations = "elf64-amdgpu", (b"elf64_amdgpu",)


class AieCpu(Cpu):
    machine, word_size, name = 264, 4, "AI Engine"
    target = "aie", "Aie"
    format = "elf32-aie"
    frames_are_recorded = True

    def variant(self, image: Image) -> Cpu:
        generations = {2: ("aie2", 32), 3: ("aie2p", 64)}  # By the low bits of e_flags.
        cpu = AieCpu()
        cpu.runtime_library, cpu.stack_alignment = generations.get(image.flags & 7, ("", 16))
        return cpu


_LINKED = (X86_64Cpu, I386Cpu, AArch64Cpu, ArmCpu, Riscv32Cpu, Riscv64Cpu, AmdgpuCpu, AieCpu)
CPUS: dict[tuple[int, int], Cpu] = {(kind.machine, kind.word_size): kind() for kind in _LINKED}
EMULATIONS = {name: key for key, cpu in CPUS.items() for name in cpu.emulations}
DEFAULT = EMULATIONS[b"elf_x86_64"]  # When no input or option names a machine.


def cpu_for(machine: int, word_size: int) -> Cpu:
    """The record for a file header. An ABI such as x32 has the facts of the other word size."""
    cpu = CPUS.get((machine, word_size))
    if cpu is None:
        cpu = next((kind for kind in _LINKED if kind.machine == machine), Cpu)()
        cpu.machine, cpu.word_size = machine, word_size
    return cpu


def cpu_of(image: Image) -> Cpu:
    return cpu_for(image.machine, image.word_size).variant(image)


def describe(machine: int, word_size: int) -> str:
    name = cpu_for(machine, word_size).name or f"machine {machine}"
    return f"{8 * word_size}-bit {name}"
