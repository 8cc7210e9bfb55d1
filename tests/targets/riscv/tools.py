"""Assembling for RISC-V, and running a linked image under Unicorn."""

import unicorn
from linking import Elf, write
from support import run
from unicorn import riscv_const

import fitlink

GCC = "riscv64-unknown-elf-gcc"
GNU_LD = "riscv64-unknown-elf-ld"
PAGE = 0x1000
REGISTERS = {"zero": 0, "ra": 1, "gp": 3, "tp": 4, "t0": 5, "s1": 9, "a0": 10, "a1": 11}


def assemble(source, bits=32, *flags, name="a", extensions="imac", assembler="gnu"):
    architecture = f"rv{bits}{extensions}"
    if assembler == "gnu":
        abi = "ilp32" if bits == 32 else "lp64"
        words = ["riscv64-unknown-elf-as", f"-march={architecture}", f"-mabi={abi}"]
    else:
        features = ",".join(f"+{letter}" for letter in [*extensions[1:], "relax"])
        words = ["llvm-mc-22", f"-triple=riscv{bits}", f"-mattr={features}", "-filetype=obj"]
    run(*words, *flags, write(f"{name}.s", source + "\n"), "-o", f"{name}.o")
    return f"{name}.o"


def link(objects, script=None, *arguments):
    script = script and script.encode()
    linked = fitlink.link(objects, script=script, args=["--no-stack-check", *arguments])
    return Elf(linked.image)


class Machine:
    """An image in memory. Whatever else is touched reads as zeros."""

    def __init__(self, elf):
        self.bits = elf.file.elfclass
        mode = unicorn.UC_MODE_RISCV32 if self.bits == 32 else unicorn.UC_MODE_RISCV64
        self.core = unicorn.Uc(unicorn.UC_ARCH_RISCV, mode)
        self.pages = set()
        for segment in elf.segments_of("PT_LOAD"):
            self.map(segment["p_vaddr"], segment["p_memsz"])
            self.core.mem_write(segment["p_vaddr"], segment.data())

    def map(self, address, size=4):
        for page in set(range(address & -PAGE, address + size, PAGE)) - self.pages:
            self.core.mem_map(page, PAGE)
            self.pages.add(page)

    def __getitem__(self, name):
        number = riscv_const.UC_RISCV_REG_X0 + REGISTERS[name]
        return self.core.reg_read(number)

    def __setitem__(self, name, value):
        self.core.reg_write(riscv_const.UC_RISCV_REG_X0 + REGISTERS[name], value)

    def run(self, start, end):
        """Run from one address, and require that the other is reached."""
        self.map(end)
        self.core.emu_start(start, end, count=100_000)
        assert self.core.reg_read(riscv_const.UC_RISCV_REG_PC) == end
        return self

    def words(self, address, count):
        size = self.bits // 8
        data = self.core.mem_read(address, count * size)
        return [int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size)]


def instructions(elf, section=".text"):
    """The section as LLVM's disassembler reads it, with no aliases."""
    write("listed", elf.file.stream.getvalue())
    flags = ["-d", "-M", "no-aliases", "--no-show-raw-insn", "--no-leading-addr", "-j", section]
    lines = run("llvm-objdump-22", *flags, "listed").stdout.splitlines()
    return [" ".join(line.split()) for line in lines if line[:1].isspace() and line.strip()]


def mnemonics(elf, section=".text"):
    return " ".join(line.split()[0] for line in instructions(elf, section))
