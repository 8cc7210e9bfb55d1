"""A partial link must leave RISC-V code to be aligned as if there had been none."""

import random

import pytest
from linking import Elf
from support import run
from targets.riscv.tools import GNU_LD, assemble, link

from fitlink import LinkError

CALLS = ".globl f\nf: call f\ncall f\ncall f"


def join(objects, commands, head=""):
    link(objects, f"SECTIONS {{ .text : {head} {{ {commands} }} }}", "-r", "-ojoined.o")


def finished(linker):
    if linker == "fitlink":
        return link(["joined.o"], None, "-Ttext=0x10000", "-e0")
    run(linker, "-melf32lriscv", "joined.o", "-Ttext=0x10000", "-e0", "-o", "out")
    return Elf()


@pytest.mark.parametrize("seed", range(6))
def test_every_symbol_is_where_a_direct_link_puts_it(seed):
    chance = random.Random(seed)
    extensions, objects, commands = chance.choice(["i", "ic", "ic"]), [], ""
    for n in range(5):
        lines = [chance.choice(["", ".option norelax"]), f".balign {2 ** chance.randrange(2, 8)}"]
        lines += [
            f".globl s{n}\ns{n}:",
            *chance.choices(["nop", f"call s{n}"], k=chance.randrange(5)),
        ]
        lines += [f'.section .rodata, "a"\n.balign {2**n}\n.globl d{n}\nd{n}: .zero 4']
        assembler = chance.choice(["gnu", "llvm"])
        objects.append(
            assemble("\n".join(lines), name=f"o{n}", extensions=extensions, assembler=assembler)
        )
        commands += chance.choice(["", ". = ALIGN(32);", ". += 8;"]) + f" m{n} = .; o{n}.o(.text) "
    commands += "*(.rodata)"
    head = "SUBALIGN(128)" * (seed == 5)
    direct = link(objects, f"SECTIONS {{ .text 0x10000 : {head} {{ {commands} }} }}", "-e0")
    join(objects, commands, head)
    names = [f"{kind}{n}" for kind in "sd" for n in range(5)]
    for linker in ("fitlink", GNU_LD, "ld.lld-22"):
        elf = finished(linker)
        assert [*map(elf.address, names)] == [*map(direct.address, names)], linker


def test_code_that_cannot_shrink_gets_no_padding():
    objects = [
        assemble(".option norelax\n" + CALLS),
        assemble(".option norelax\n.balign 64\ng: ret", name="b"),
    ]
    join(objects, "a.o(.text) . = 0x20; b.o(.text)")
    assert Elf("joined.o").address("g") == 64


@pytest.mark.parametrize("move", ["0x100", "ALIGN(24)", "ALIGN(SIZEOF(.data) + 4)"])
def test_a_position_that_relaxation_would_undo_is_refused(move):
    with pytest.raises(LinkError, match=r"may shorten the code in \.text"):
        join([assemble(CALLS)], f"*(.text) . = {move}; end = .;")


@pytest.mark.parametrize("linker", ["fitlink", GNU_LD, "ld.lld-22"])
def test_a_reference_to_a_section_follows_its_code(linker):
    source = ".option norelax\ng: ret\n.data\npointer: .reloc ., R_RISCV_32, .text\n.word 0"
    link([assemble(CALLS), assemble(source, name="b")], None, "-r", "-ojoined.o")
    elf = finished(linker)
    assert elf.read(elf.address("pointer"), 4) == elf.address("g").to_bytes(4, "little")
