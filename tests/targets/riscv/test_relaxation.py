"""Which form each sequence takes, on both sides of each limit."""

import random

import pytest
from linking import Elf, write
from support import run
from targets.riscv.tools import GNU_LD, Machine, assemble, instructions, link, mnemonics

import fitlink
from fitlink import LinkError

HERE = 0x4000_0000
GP = 0x2000_0800


def relaxed(text, far, *arguments, bits=32, more="", **options):
    objects = [assemble(f".globl _start\n_start: {text}\nend:", bits, **options)]
    script = f"""SECTIONS {{ .text {HERE} : {{ *(.text) }} {more} }}
        far = {far}; __global_pointer$ = {GP};"""
    return link(objects, script, *arguments)


@pytest.mark.parametrize(
    ("text", "bits", "far", "form"),
    [
        ("call far", 32, HERE + 2046, "c.jal"),
        ("call far", 32, HERE + 2048, "jal"),
        ("call far", 32, HERE - 2048, "c.jal"),
        ("call far", 32, HERE - 2050, "jal"),
        ("call far", 64, HERE + 64, "jal"),
        ("tail far", 64, HERE + 64, "c.j"),
        ("call t0, far", 32, HERE + 64, "jal"),
        ("call far", 64, HERE + 2**20 - 2, "jal"),
        ("call far", 64, HERE + 2**20, "auipc jalr"),
        ("call far", 32, HERE - 2**20, "jal"),
        ("call far", 32, HERE - 2**20 - 2, "auipc jalr"),
        ("call far", 64, 0x7FE, "jalr"),
        ("call far", 64, 0x800, "auipc jalr"),
        ("call far", 32, 2**32 - 0x800, "jalr"),
        (".option norelax\ncall far", 32, HERE + 64, "auipc jalr"),
    ],
)
def test_calls(text, bits, far, form):
    elf = relaxed(text, far, bits=bits)
    assert mnemonics(elf) == form
    machine = Machine(elf).run(HERE, far)
    assert machine["t0" if "t0" in text else "ra"] == (0 if "tail" in text else elf.address("end"))


def test_no_compressed_form_without_the_extension():
    assert mnemonics(relaxed("call far", HERE + 64, extensions="ima")) == "jal"


ABSOLUTE = "lui a0, %hi(far); addi a0, a0, %lo(far)"


@pytest.mark.parametrize(
    ("text", "far", "form"),
    [
        *(
            (text, far, "addi" if near else f"{high} addi")
            for text, high in ((ABSOLUTE, "lui"), ("lla a0, far", "auipc"))
            for far, near in ((GP - 2048, 1), (GP - 2049, 0), (GP + 2047, 1), (GP + 2048, 0))
        ),
        (ABSOLUTE, 0x7FF, "addi"),
        (ABSOLUTE, 0x800, "c.lui addi"),
        (ABSOLUTE, 0x1F7FF, "c.lui addi"),
        (ABSOLUTE, 0x1F800, "lui addi"),
        (ABSOLUTE, 2**32 - 0x800, "addi"),
        (ABSOLUTE, 2**32 - 0x20800, "c.lui addi"),
        (ABSOLUTE, 2**32 - 0x20801, "lui addi"),
        ("lui sp, %hi(far); addi a0, sp, %lo(far)", 0x1000, "lui addi"),
    ],
)
def test_addresses(text, far, form):
    elf = relaxed(text, far)
    assert mnemonics(elf) == form
    machine = Machine(elf)
    machine["gp"] = GP
    assert machine.run(HERE, elf.address("end"))["a0"] == far


def test_a_lui_stays_while_another_use_needs_it():
    """The two addresses share a high part, and gp reaches only the first."""
    text = "lui a1, %hi(far); addi a0, a1, %lo(far); addi a1, a1, %lo(far + 4)"
    elf = relaxed(text, GP + 2044)
    machine = Machine(elf)
    machine["gp"] = GP
    machine.run(HERE, elf.address("end"))
    assert (machine["a0"], machine["a1"]) == (GP + 2044, GP + 2048)


def test_the_load_of_gp_does_not_use_gp():
    assert mnemonics(relaxed("lla gp, __global_pointer$", 0)) == "auipc addi"


def test_gp_can_be_left_alone():
    assert mnemonics(relaxed(ABSOLUTE, GP, "--no-relax-gp")) == "lui addi"
    shadow_stack = relaxed(f".attribute 16, 2\n{ABSOLUTE}", GP)
    assert shadow_stack.sections[".text"].data_size == 8


def test_code_at_address_zero_can_still_find_itself():
    elf = link([assemble(".globl _start\n_start: lla a0, _start")], None, "-Ttext=0")
    assert mnemonics(elf) == "auipc addi"


@pytest.mark.parametrize(("offset", "form"), [(2047, "addi"), (2048, "lui add addi")])
def test_thread_data(offset, form):
    text = f"""lui a0, %tprel_hi(v); add a0, a0, tp, %tprel_add(v); addi a0, a0, %tprel_lo(v)
        .section .tbss,"awT",@nobits\n.skip {offset}\nv: .byte 0\n.text"""
    elf = relaxed(text, 0)
    assert mnemonics(elf) == form
    assert Machine(elf).run(HERE, elf.address("end"))["a0"] == offset


def test_calls_that_fit_only_together():
    text = "call b\na: .fill 1020, 2, 1\nnop\ncall _start\nb:"
    elf = relaxed(text, 0)
    assert elf.address("b") - HERE == 2046
    assert mnemonics(elf).count("c.jal") == 2


def test_a_long_chain_of_growth_settles():
    """Each call is pushed out of reach by the next one's growth, and the last never reaches."""
    count = 150
    links = [
        f"call t{n}\nt{n - 1}:\n.fill {1021 + (n == count - 1) * 4}, 2, 1" for n in range(1, count)
    ]
    elf = relaxed("\n".join([*links, f"nop\nt{count - 1}:"]), 0)
    calls = [line for line in instructions(elf) if "jal" in line]
    assert [line.split("<")[1] for line in calls] == [f"t{n}>" for n in range(1, count)]


@pytest.mark.parametrize("arguments", [[], ["--no-relax"]])
def test_alignment_is_exact(arguments):
    elf = relaxed("call far\nc.nop\n.p2align 4\naligned: nop", HERE + 64, *arguments)
    assert elf.address("aligned") == HERE + 16


def test_alignment_may_need_more_than_the_assembler_left():
    text = "call far\n.option norvc\n.p2align 3\naligned: nop"
    elf = relaxed(text, HERE + 64)
    assert elf.address("aligned") == HERE + 8
    Machine(elf).run(HERE + 2, HERE + 8)


def test_alignment_holds_under_subalign():
    count = 150
    parts = [
        f'.section .text.{n},"ax"\ncall f0\n.p2align 3\nf{n}: .fill {n % 3 + 1}, 2, 1'
        for n in range(count)
    ]
    script = "SECTIONS { .text 0x1000 : SUBALIGN(2) { *(.text.*) } }"
    elf = link([assemble("\n".join(parts), assembler="llvm")], script)
    assert {elf.address(f"f{n}") % 8 for n in range(count)} == {0}


@pytest.mark.parametrize(("length", "fits"), [(104, True), (103, False)])
def test_a_region_is_judged_by_the_final_size(length, fits):
    source = '.rept 50\ncall tick\n.endr\nj .\n.section .text.tick,"ax"\ntick: ret'
    script = f"""MEMORY {{ ROM : ORIGIN = 0x8000, LENGTH = {length} }}
        SECTIONS {{ .text : {{ *(.text .text.*) }} >ROM }}"""
    if fits:
        assert mnemonics(link([assemble(source)], script)).count("c.jal") == 50
    else:
        with pytest.raises(LinkError, match="overflows ROM by 1 byte"):
            link([assemble(source)], script)


def test_a_load_image_follows_the_relaxed_code():
    source = "call f\nf: lla a0, image\nend:\n.data\n.4byte 0x12345678"
    script = """MEMORY { ROM : ORIGIN = 0x8000, LENGTH = 16  RAM : ORIGIN = 0x20000, LENGTH = 4 }
        SECTIONS { .text : { *(.text) } >ROM  .data : { *(.data) } >RAM AT>ROM
        image = LOADADDR(.data); }"""
    objects = [assemble(source)]
    elf = link(objects, script)
    assert Machine(elf).run(0x8000, elf.address("end"))["a0"] == elf.address("image")
    run(GNU_LD, "-melf32lriscv", "-T", write("a.ld", script), *objects, "-o", "peer")
    assert elf.address("image") <= Elf("peer").address("image")


def test_an_error_names_the_place_in_the_input():
    source = """.type first, @function\nfirst: .rept 20\ncall first\n.endr\n.size first, . - first
        .type second, @function\nsecond: jal far\n.size second, 4"""
    with pytest.raises(LinkError, match=r"a\.o, in second.*R_RISCV_JAL against far"):
        relaxed(source, 0x1000)


@pytest.mark.parametrize(
    "text",
    [
        "addi a0, a0, 0\n.reloc _start, R_RISCV_PCREL_LO12_I, end",
        "nop\n.reloc _start, R_RISCV_ALIGN, 4096",
        "nop\n.reloc _start, R_RISCV_ALIGN, -2",
        ".byte 0\n.reloc _start, R_RISCV_SET_ULEB128, end",
        ".byte 0\n.reloc _start, R_RISCV_SUB_ULEB128, end",
        """.fill 16, 1, 0x80\n.byte 0
        .reloc _start, R_RISCV_SET_ULEB128, end\n.reloc _start, R_RISCV_SUB_ULEB128, _start""",
    ],
)
def test_relocations_that_make_no_sense_are_refused(text):
    with pytest.raises(LinkError, match=r"a\.o.*R_RISCV_\w+ against .* is not in instructions"):
        relaxed(f".option norvc\n{text}", 0, assembler="llvm")


def test_threads_choose_the_same_forms():
    chance, count = random.Random(0), 1500
    source = ".globl _start\n_start:"
    for n in range(count):
        callees = [(n + int(chance.gauss(0, 200))) % count for _ in range(4)]
        source += f'.section .text.f{n},"ax"\nf{n}:' + "".join(f"call f{m}\n" for m in callees)
        source += ".p2align 3\nret\n" * (n % 7 == 0)
    objects = [assemble(source, 32)]
    one, four = (fitlink.link(objects, args=[f"--threads={n}"]).image for n in (1, 4))
    assert bytes(one) == bytes(four)
    assert 2.5 < Elf(one).sections[".text"]["sh_size"] / (4 * count) < 4  # Both short forms occur.
