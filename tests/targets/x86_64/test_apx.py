"""The relocations of APX's longer prefixes. No emulator here runs them, so they are read back."""

import re

import pytest
from linking import Elf, compile_, ld
from support import run

DATA = """
.data; .globl plain; plain: .quad 0
.section .tbss, "awT", @nobits; .globl own; own: .zero 16
"""
REGISTERS = ["r16", "r23", "r24", "r31"]


def assemble(code, name="a.s", data=DATA):
    return compile_(name, f".globl _start; _start:\n{code}\n{data}", compiler="clang-22")


def instructions():
    text = run("llvm-objdump-22", "-d", "-j.text", "--no-show-raw-insn", "out").stdout
    return [" ".join(line.split()) for line in re.findall(r"^ +\w+: +\t(.*)", text, re.M)]


def slot_of(instruction):
    return int(re.search(r"# (0x\w+)", instruction)[1], 16)


def dynamic_relocations():
    table = Elf().sections[".rela.dyn"]
    return {row["r_offset"]: row["r_info_type"] for row in table.iter_relocations()}


@pytest.mark.parametrize("register", REGISTERS)
def test_a_program_needs_no_slots(register):
    code = f"""
    movq plain@GOTPCREL(%rip), %{register}
    movq own@gottpoff(%rip), %{register}
    addq own@gottpoff(%rip), %{register}
    leaq own@tlsdesc(%rip), %{register}
    """
    ld(assemble(code), "-o", "out")
    load, *others = instructions()
    assert load.startswith("leaq") and slot_of(load) == Elf().address("plain")
    assert others == [f"{name} $-0x10, %{register}" for name in ("movq", "addq", "movq")]


def test_a_descriptor_stays_in_a_library_and_becomes_a_load_in_its_user():
    code = "leaq own@tlsdesc(%rip), %r25"
    ld(assemble(code), "-shared", "-o", "out")
    assert dynamic_relocations() == {slot_of(instructions()[0]): 36}  # R_X86_64_TLSDESC
    ld("a.o", "-shared", "-o", "lib.so")
    ld(assemble(code, "b.s", ""), "lib.so", "-o", "out")
    [load] = instructions()
    assert load.startswith("movq") and "%r25" in load
    assert dynamic_relocations() == {slot_of(load): 18}  # R_X86_64_TPOFF64


@pytest.mark.parametrize(
    ("kind", "symbol"), [(46, "plain"), (47, "own"), (49, "plain"), (50, "own")]
)
def test_longer_prefixes_go_through_the_got(kind, symbol):
    """The assembler names only one of these types, so the others are patched in."""
    name = assemble(
        f"addq {symbol}@{'gottpoff' if symbol == 'own' else 'GOTPCREL'}(%rip), %r8, %r17"
    )
    with open(name, "r+b") as file:
        file.seek(Elf(name).sections[".rela.text"]["sh_offset"] + 8)
        file.write(bytes([kind]))
    ld(name, "-o", "out")
    output = Elf()
    value = int.from_bytes(output.read(slot_of(instructions()[0]), 8), "little", signed=True)
    assert value == (-16 if symbol == "own" else output.address(symbol))
