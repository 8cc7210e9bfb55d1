"""Garbage collection of single strings and constants."""

import pytest
from linking import Elf, compile_

import fitlink

SOURCE = """
.section .rodata.str, "aMS", %progbits, 1
.Lfirst: .string "dropped"; .Lused: .string "used"; .Ltail: .string "sed"; .string "inside"
.globl named; named: .string "named"; .Ldead: .string "only dead code uses this"
.section .rodata.cst4, "aM", %progbits, 4; .balign 4; .long 1; .Lconstant: .long 2; .long 3
.section .text.dead, "ax"; .long .Ldead
.section .rodata.table, "a"; .balign 4; .globl table
table: .long .Lused, .Ltail, .rodata.str + 19, named, .Lconstant
.section .debug_info; .long .Lfirst
"""


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "riscv64-unknown-elf-gcc", "gcc"])
def test_only_used_pieces_are_kept(compiler):
    flags = ["-mcpu=cortex-m3"] * compiler.startswith("arm")
    arguments = [compile_("a.s", SOURCE, *flags, compiler=compiler), "-e", "table", "-O2"]
    script = b"SECTIONS { .rodata 0x1000 : { *(.rodata.*) } }"
    whole = fitlink.link(args=arguments, script=script)
    assert b"dropped" in whole.read(".rodata")

    arguments.append("--gc-sections")
    elf = Elf(fitlink.link(args=[*arguments, "-Map=out.map"], script=script).image)
    assert elf.sections[".rodata"].data()[:-20] == b"used\0inside\0named\0\0\0\2\0\0\0"
    pointers = memoryview(elf.read(elf.address("table"), 20)).cast("I")
    found = [elf.read(pointer, 4) for pointer in pointers]
    assert found == [b"used", b"sed\0", b"side", b"name", b"\2\0\0\0"]
