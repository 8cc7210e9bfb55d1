"""Each relocation's bits against another linker's, and each range from both sides."""

import pytest
from linking import Elf
from targets.arm.machines import AARCH64, assemble, link, oracle, refusal, veneers

M4 = "cortex-m4"
PLACE = 0x4000_0000
WIDE_PLACE = 1 << 50


def around(bits, step=1):
    return -(1 << bits - 1), (1 << bits - 1) - step, step


def raw(kind, word):
    """An instruction with a relocation that assemblers have no syntax for."""
    return f".reloc ., {kind}, target; .inst{word}"


# The type, an instruction, and the least, greatest and step of `target` less the instruction.
# Thumb counts from 4 bytes on.
THUMB = [
    ("THM_CALL", "bl target", -(1 << 24) + 4, (1 << 24) + 2, 2),
    ("THM_JUMP24", "b.w target", -(1 << 24) + 4, (1 << 24) + 2, 2),
    ("THM_JUMP19", "beq.w target", -(1 << 20) + 4, (1 << 20) + 2, 2),
    ("THM_JUMP11", "b.n target", -2044, 2050, 2),
    ("THM_JUMP8", "beq.n target", -252, 258, 2),
    ("THM_JUMP6", raw("R_ARM_THM_JUMP6", ".n 0xb3f0"), 4, 130, 2),
    ("THM_PC8", raw("R_ARM_THM_PC8", ".n 0x48ff"), 4, 1024, 4),
    ("THM_PC12", raw("R_ARM_THM_PC12", ".w 0xf85f0004"), -4091, 4099, 1),
    ("THM_ALU_PREL_11_0", raw("R_ARM_THM_ALU_PREL_11_0", ".w 0xf2af0004"), -4091, 4099, 1),
    ("PREL31", ".reloc ., R_ARM_PREL31, target; .word 0", *around(31)),
]
A64 = [
    ("CALL26", "bl target", *around(28, 4)),
    ("JUMP26", "b target", *around(28, 4)),
    ("CONDBR19", "b.eq target", *around(21, 4)),
    ("TSTBR14", "tbz x0, 33, target", *around(16, 4)),
    ("LD_PREL_LO19", "ldr x0, target", *around(21, 4)),
    ("ADR_PREL_LO21", "adr x0, target", *around(21)),
    ("ADR_PREL_PG_HI21", "adrp x0, target", *around(33, 4096)),
    ("PREL16", ".hword target - .", *around(16)),
    ("PREL32", ".word target - .", *around(32)),
    ("PLT32", ".reloc ., R_AARCH64_PLT32, target; .word 0", *around(32)),
    ("MOVW_PREL_G0", "movz x0, :prel_g0:target", *around(17)),
    ("MOVW_PREL_G1", "movz x0, :prel_g1:target", *around(33)),
    ("MOVW_PREL_G2", "movz x0, :prel_g2:target", *around(49)),
]
# The same, for `target` itself.
ABSOLUTE = [
    (M4, "ABS8", ".byte target", -128, 255),
    (M4, "ABS16", ".hword target", -32768, 65535),
    (AARCH64, "ABS16", ".hword target", -32768, 65535),
    (AARCH64, "ABS32", ".word target", -(1 << 31), (1 << 32) - 1),
    *(
        (AARCH64, f"MOVW_UABS_G{n}", f"movz x0, :abs_g{n}:target", 0, (1 << 16 * n + 16) - 1)
        for n in range(3)
    ),
    *(
        (AARCH64, f"MOVW_SABS_G{n}", f"movz x0, :abs_g{n}_s:target", *around(16 * n + 17)[:2])
        for n in range(3)
    ),
]
# The type, an instruction that reaches for a slot of the GOT, and the bits of its range.
SLOTS = [
    ("GOT_LD_PREL19", "ldr x0, :got:plain", 21),
    ("ADR_GOT_PAGE", "adrp x0, :got:plain", 33),
    ("GOTPCREL32", ".reloc ., R_AARCH64_GOTPCREL32, plain; .word 0", 32),
    ("TLSGD_ADR_PREL21", "adr x0, :tlsgd:local", 21),
    ("TLSGD_ADR_PAGE21", "adrp x0, :tlsgd:local", 33),
    ("TLSLD_ADR_PREL21", "adr x0, :tlsldm:local", 21),
    ("TLSLD_ADR_PAGE21", "adrp x0, :tlsldm:local", 33),
    ("TLSLD_LD_PREL19", ".reloc ., R_AARCH64_TLSLD_LD_PREL19, local; .inst 0x58000000", 21),
    ("TLSIE_ADR_GOTTPREL_PAGE21", "adrp x0, :gottprel:local", 33),
    ("TLSIE_LD_GOTTPREL_PREL19", "ldr x0, :gottprel:local", 21),
    ("TLSDESC_LD_PREL19", "ldr x1, :tlsdesc:local", 21),
    ("TLSDESC_ADR_PREL21", "adr x0, :tlsdesc:local", 21),
    ("TLSDESC_ADR_PAGE21", "adrp x0, :tlsdesc:local", 33),
]
# lld lacks the first, and gives the second a thunk well inside its range.
BY_ASSEMBLER = {"THM_JUMP6": "cbz r0, . + {}", "PLT32": ".word {}"}
HAVE_VENEERS = ("THM_CALL", "THM_JUMP24", "THM_JUMP19", "CALL26", "JUMP26")


def first(row):
    return row[0] if isinstance(row, tuple) else None


def text(elf):
    return elf.sections[".text"].data()


def at(core, place, address):
    mask = (1 << (64 if core == AARCH64 else 32)) - 1
    return ["a.o", f"-Ttext={place:x}", f"--defsym=target={address & mask:#x}", "-e0"]


def assert_out_of_range(problem, core, kind, symbol="target"):
    name = f"R_{'AARCH64' if core == AARCH64 else 'ARM'}_{kind}"
    least, greatest = problem.facts["limits"]
    assert (problem.code, problem.facts["type"]) == ("out-of-range", name)
    assert not least <= problem.facts["value"] <= greatest
    for part in (name, "a.o", symbol, problem.facts["value"], least, greatest):
        assert str(part) in str(problem)


@pytest.mark.parametrize("row", THUMB + A64, ids=first)
def test_pc_relative_limits(row):
    kind, instruction, least, greatest, step = row
    core, place = (M4, PLACE) if row in THUMB else (AARCH64, WIDE_PLACE)
    assemble(core, instruction, llvm="reloc" in instruction)
    for distance in (least, greatest, least + greatest // 3 // step * step):
        arguments = at(core, place, place + distance)
        if kind in BY_ASSEMBLER:
            expected = Elf(assemble(core, BY_ASSEMBLER[kind].format(distance), "b"))
        else:
            expected = oracle("lld", *arguments)
        assert text(link(*arguments)) == text(expected)
    for distance in (least - step, greatest + step):
        arguments = at(core, place, place + distance)
        if kind in HAVE_VENEERS:
            assert len(veneers(link(*arguments))) == 1
        else:
            assert_out_of_range(refusal(*arguments), core, kind)


@pytest.mark.parametrize(("core", "kind", "instruction", "least", "greatest"), ABSOLUTE)
def test_absolute_limits(core, kind, instruction, least, greatest):
    assemble(core, instruction)
    for value in (least, greatest):
        arguments = at(core, PLACE, value)
        if core == M4:  # lld lacks these.
            expected = Elf(assemble(core, instruction.replace("target", str(value)), "b"))
        else:
            expected = oracle("lld", *arguments)
        assert text(link(*arguments)) == text(expected)
    for value in (least - 1, greatest + 1):
        assert_out_of_range(refusal(*at(core, PLACE, value)), core, kind)


@pytest.mark.parametrize("row", SLOTS, ids=first)
def test_limits_of_slots(row):
    kind, instruction, bits = row
    data = '.data; plain: .quad 0; .section .tdata, "awT"; local: .quad 0'
    assemble(AARCH64, f".globl plain, local; {instruction}; {data}", llvm="reloc" in instruction)
    got, step = (1 << 40) - 8, {21: 4, 32: 4, 33: 4096}[bits]  # The first slot follows one word.

    def arguments(distance):
        starts = f"-Ttext={got + 8 - distance:x}", f"--section-start=.got={got:x}"
        return "a.o", "-shared", "-znorelro", "--section-start=.tdata=10000", *starts

    least, greatest, _ = around(bits, step)
    for distance in (least, greatest):
        word = int.from_bytes(text(link(*arguments(distance))), "little")
        page_or_byte = (word >> 5 & 0x7FFFF) << 2 | (word >> 29 & 3 if "ADR" in kind else 0)
        field = word if bits == 32 else page_or_byte << bits - 21
        assert field == distance % (1 << bits)
    for distance in (least - step, greatest + step):
        symbol = "local" if "TLS" in kind else "plain"
        assert_out_of_range(refusal(*arguments(distance)), AARCH64, kind, symbol)


@pytest.mark.parametrize(
    ("core", "instruction", "address"),
    [
        (AARCH64, "bl target", PLACE + 2),
        (AARCH64, "ldr x0, [x0, :lo12:target]", 4),
        (AARCH64, "ldr q0, [x0, :lo12:target]", 8),
        (M4, raw("R_ARM_THM_PC8", ".n 0x48ff"), PLACE + 6),
    ],
)
def test_misaligned(core, instruction, address):
    assemble(core, instruction, llvm=True)
    assert refusal(*at(core, PLACE, address)).code == "misaligned"


def test_aarch64_types_that_only_gnu_ld_follows_the_abi_for():
    lines = ["movz x0, :prel_g3:target", "add x0, x0, :tprel_lo12:local"]
    lines += [f"movz x0, :dtprel_g{n}:local + {5 << 16 * n}" for n in range(3)]
    lines += [f"add x0, x0, :dtprel_{part}:local" for part in ("hi12", "lo12", "lo12_nc")]
    lines += [
        f"ldr {size}0, [x0, :{base}_lo12:local]" for size in "bhsd" for base in ("tprel", "dtprel")
    ]
    lines += ['.section .tdata, "awT"; .balign 64; .quad 0, 0; local: .quad 0']
    assemble(AARCH64, "\n".join(lines))
    arguments = at(AARCH64, PLACE, 0xFEDC_BA98_7654_3210)
    assert text(link(*arguments)) == text(oracle(AARCH64, *arguments))


def test_aarch64_unchecked_parts():
    lines = [f"movk x0, :abs_g{n}_nc:target+7" for n in range(3)]
    lines += [f"movk x0, :prel_g{n}_nc:target-9" for n in range(3)]
    lines += [f"ldr {size}0, [x0, :lo12:target+16]" for size in "bhsdq"]
    lines += ["movz x0, :abs_g3:target", "add x0, x0, :lo12:target+3"]
    lines += ["adrp x0, :pg_hi21_nc:target", ".quad target + 1, target - ."]
    for n, part in ((2, "g2"), (1, "g1"), (1, "g1_nc"), (0, "g0"), (0, "g0_nc")):
        lines += [f"mov{'k' if 'nc' in part else 'z'} x0, :tprel_{part}:local + {5 << 16 * n}"]
    lines += ["add x0, x0, :tprel_hi12:local + 0x345000"]
    lines += [f"ldr {size}0, [x0, :tprel_lo12_nc:local + 0x1230]" for size in "bhsdq"]
    lines += ['.section .tdata, "awT"; .balign 64; .quad 0, 0; local: .quad 0']
    assemble(AARCH64, "\n".join(lines), llvm=True)
    for address in (0x1234_5678_9AB0, 0xFEDC_BA98_7654_3210):
        arguments = at(AARCH64, PLACE, address)
        assert text(link(*arguments)) == text(oracle("lld", *arguments))


@pytest.mark.parametrize("addend", [0, 1, 2, -4, 0x7FFF, -0x8000])
def test_thumb_addends_and_bit_zero(addend):
    """`handler + 1` is the handler, as GNU ld has it."""
    lines = []
    for name in ("handler", "table"):
        value = f"{name} + {addend}"
        lines += [f"movw r0, :lower16:{value}; movt r0, :upper16:{value}"]
        lines += [f"movw r0, :lower16:{value} - .; movt r0, :upper16:{value} - ."]
        lines += [f".word {value}, {value} - ., {name}(target1), {name}(target2)"]
        lines += [f".reloc ., R_ARM_PREL31, {name}; .word 0"]
    assemble(M4, "\n".join(lines))
    assemble(M4, '.section .far, "ax"; function handler; nop; .globl table; table: nop', "b")
    for more in ([], ["--target1-rel", "--target2=abs"]):
        arguments = ["a.o", "b.o", "-Ttext=8000", "--section-start=.far=2000fff0", "-e0", *more]
        assert text(link(*arguments)) == text(oracle(M4, *arguments))


def test_thumb_bytes_and_static_base():
    parts = ["upper8_15", "upper0_7", "lower8_15", "lower0_7"]
    lines = [f"adds r0, :{part}:{name} + 200" for part in parts for name in ("own", "table")]
    lines += [".word table(sbrel)", "function own; nop"]
    for kind, word in (("MOVW_BREL_NC", 0xF2400004), ("MOVT_BREL", 0xF2C00004)):
        lines += [f".reloc ., R_ARM_THM_{kind}, table; .inst.w {word}"]
    assemble(M4, "\n".join([*lines, ".data; .space 0x12378; .globl table; table:"]), llvm=True)
    arguments = ["a.o", "-Ttext=12345678", "-Tdata=20000000", "-e0"]
    assert text(link(*arguments)) == text(oracle("lld", *arguments))


def test_a_slot_takes_no_addend():
    assemble(AARCH64, "adrp x0, :got:table + 8; .data; .globl table; table: .quad 0, 0")
    assert refusal("a.o").code == "unexpected-code"


def test_initial_exec_across_registers_is_relaxed_only_for_a_small_offset():
    code = "adrp x1, :gottprel:local; ldr x0, [x1, :gottprel_lo12:local]"
    assemble(AARCH64, f'{code}; .section .tdata, "awT"; local: .quad 0')
    relaxed = link("a.o").sections[".text"].data()
    assert relaxed[:8] == bytes.fromhex(
        "0100a0d2 20400091"
    )  # movz x1, #0, lsl #16; add x0, x1, #16
    assemble(AARCH64, f'{code}; .section .tdata, "awT"; .space 4080; local: .quad 0')
    assert refusal("a.o").code == "out-of-range"
    assert link("a.o", "--no-relax").sections[".got"].data()[8:] == (4096).to_bytes(8, "little")
