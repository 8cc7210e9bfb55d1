"""i386's relocations and tables, compared with GNU ld's and lld's."""

import re
from pathlib import Path

import pytest
from elftools.elf.enums import ENUM_D_TAG_COMMON, ENUM_RELOC_TYPE_i386
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, write
from support import run
from targets.i386.tools import GNU_LD, assemble, word_at

import fitlink

TYPES = {number: name.removeprefix("R_386_") for name, number in ENUM_RELOC_TYPE_i386.items()}


def link(*words):
    return Elf(fitlink.link(args=list(words)).image)


def gnu(*words, linker=GNU_LD):
    run(linker, *words, "-o", "peer")
    return Elf("peer")


@pytest.mark.parametrize(
    ("source", "least", "greatest"),
    [
        (".word far", -0x10000, 0xFFFF),
        (".word far - .", -0x10000, 0xFFFF),
        (".word far - . - 2", -0xFFFE, 0xFFFF),
        (".byte far", -0x100, 0xFF),
        (".byte far - .", -0x80, 0x7F),
    ],
)
def test_narrow_fields_reach_as_far_as_gnu_lds(source, least, greatest):
    words = [assemble(source), "-e0", "-Ttext=0"]
    for value in (least, greatest):
        given = [*words, f"--defsym=far={value % 2**32}"]
        assert link(*given).sections[".text"].data() == gnu(*given).sections[".text"].data()
    for value in (least - 1, greatest + 1):
        given = [*words, f"--defsym=far={value % 2**32}"]
        run(GNU_LD, *given, status=1)
        with pytest.raises(fitlink.LinkError, match="out of range"):
            link(*given)


BOOT = """
    .code16; .globl _start
    _start: ljmp $0, $1f; 1: mov $message + 1, %si; call print; jmp .
    .section .text.print, "ax"; print: lodsb; mov %al, last; lgdt table; ret
    .section .rodata.str, "aMS", 1; .string "skipped"; message: .string " boot"
    .data; table: .word 7; .long table + 8, print; last: .byte 0
"""
BOOT_SCRIPT = """OUTPUT_FORMAT("elf32-i386") OUTPUT_ARCH(i386)
    SECTIONS { . = 0x7c00; .text : { *(.text*) } .rodata : { *(.rodata*) } .data : { *(.data) }
    .signature 0x7dfe : { SHORT(0xaa55) } /DISCARD/ : { *(.note*) } }"""


def test_a_boot_sector_is_gnu_lds():
    words = ["-m", "elf_i386", assemble(BOOT), "-T", write("a.ld", BOOT_SCRIPT)]
    run(GNU_LD, *words, "--oformat=binary", "-o", "peer")
    image = bytes(fitlink.link(args=[*words, "--oformat=binary"]).image)
    assert image == Path("peer").read_bytes()
    assert len(image) == 512

    def kept(elf):
        tables = (elf.sections[name] for name in (".rel.text", ".rel.data"))
        return [
            (row["r_offset"], row["r_info_type"]) for t in tables for row in t.iter_relocations()
        ]

    assert kept(link(*words, "--emit-relocs")) == kept(gnu(*words, "--emit-relocs"))


FIELDS = [".long {}", ".long {} - .", ".long {}@gotoff", ".word {}", ".word {} - ."]
REFERENCE = st.tuples(
    st.sampled_from(FIELDS), st.sampled_from(["own", "other", "code"]), st.integers(-900, 900)
)


@settings(max_examples=10)
@given(st.lists(REFERENCE, min_size=1, max_size=20))
def test_addends_survive_a_partial_link(references):
    lines = [f"{field.format(name)} + {addend}" for field, name, addend in references]
    first = assemble(".globl other; nop; .data; .skip 5; other: .long 0")
    second = assemble("code: ret; .data; own:\n" + "\n".join(lines), "b")
    script = "SECTIONS { .text 0x1000 : { *(.text) } .data 0x2000 : { *(.data) }"
    words = ["-e0", "-T", write("a.ld", script + " .got.plt 0x3000 : { *(.got.plt) } }")]
    both = write("both.o", bytes(fitlink.link([first, second], args=["-r"]).image))
    expected = gnu(first, second, *words).sections[".data"].data()
    assert link(first, second, *words).sections[".data"].data() == expected
    assert link(both, *words).sections[".data"].data() == expected


def instructions(elf):
    write("shown", elf.file.stream.getvalue())
    text = run("llvm-objdump-22", "-dj.text", "--no-show-raw-insn", "shown").stdout
    return [" ".join(line.split()) for line in re.findall(r"^ +\w+: +\t(.*)", text, re.M)]


@pytest.mark.parametrize(
    ("source", "words", "expected"),
    [
        ("mov f@got(%ecx), %edx", "-pie", "leal -0x2000(%ecx), %edx"),
        ("mov f@got, %edx", "", "movl $0x1000, %edx"),
        ("call *f@got(%ecx)", "-pie", "calll 0x1000"),
        ("jmp *f@got", "", "jmp 0x1000"),
        ("mov f@got(%ecx), %edx", "-pie --no-relax", "movl -0x800(%ecx), %edx"),
        ("mov f@got(%ecx), %edx", "-shared", "movl -0x800(%ecx), %edx"),
        ("mov fixed@got(%ecx), %edx", "-pie", "movl -0x800(%ecx), %edx"),
        ("mov f@got+4(%ecx), %edx", "-pie", "movl -0x7fc(%ecx), %edx"),
        ("mov f@got(%ebp,%eax), %edx", "", "movl -0x800(%ebp,%eax), %edx"),
        ("mov f@got(,%ebx), %edx", "", "movl -0x800(,%ebx), %edx"),
        ("lea f@got, %edx", "", "leal -0x800, %edx"),
        ("push f@got", "", "pushl 0x2800"),
        ("cmp f@got, %edx", "", "cmpl 0x2800, %edx"),
    ],
)
def test_loads_from_the_got(source, words, expected):
    script = """fixed = 5; SECTIONS { .text 0x1000 : { *(.text) } .got 0x2800 : { *(.got) }
        .got.plt 0x3000 : { *(.got.plt) } }"""
    given = [assemble(".globl f; f: " + source), "-ef", "-T", write("a.ld", script), *words.split()]
    assert expected in instructions(link(*given))[-1]


@pytest.mark.parametrize(
    ("source", "words", "message"),
    [
        ("lea x@tlsgd(%ebx), %eax", "", "R_386_TLS_GD against x is not in instructions"),
        ("lea x@tlsgd(%ebx), %eax; call ___tls_get_addr@plt; ret", "", "not in instructions"),
        ("lea x@tlsgd(,%ebx), %eax; call other@plt", "", "not in instructions"),
        ("lea x@tlsldm(%ebx), %ecx; call ___tls_get_addr@plt", "", "not in instructions"),
        ("lea x@tlsldm(%ebx), %eax; nop; call ___tls_get_addr@plt", "", "not in instructions"),
        (".reloc ., R_386_TLS_GOTDESC, x; .long 0", "", "not in instructions"),
        (".reloc ., R_386_TLS_DESC_CALL, x; nop", "", "not in instructions"),
        ("mov x@gottpoff(%ebx), %eax", "-shared", "R_386_TLS_IE_32 is not supported here"),
        ("mov %gs:x@ntpoff, %eax", "-shared", "cannot be used in a shared library"),
        ("lea other@gotoff(%ebx), %eax", "-shared", "cannot be used in a shared library"),
        (".word other", "-pie", "R_386_16 against other cannot be used"),
        ("call chosen", "-pie", "R_386_PC32 against chosen cannot be used"),
        (".data; .long chosen + 4", "-pie", "R_386_32 against chosen cannot be used"),
        ("call other", "-shared -ztext", "makes the loader write to a read-only section"),
        ("push other@got", "-pie", "R_386_GOT32 against other cannot be used"),
        (".reloc ., R_386_COPY, other; .long 0", "", "type 5 is not supported"),
    ],
)
def test_refusals(source, words, message):
    definitions = """
        .text; .globl other, ___tls_get_addr; .type chosen, @gnu_indirect_function
        other: ___tls_get_addr: chosen: ret; .section .tdata, "awT"; x: .long 0"""
    with pytest.raises(fitlink.LinkError, match=re.escape(message)):
        link(assemble(source + definitions), "-e0", *words.split())


PROGRAM = """
    .globl _start, exported
    _start: call imported@plt; mov imported_data@got(%ebx), %eax
    add thread@gotntpoff(%ebx), %eax; lea described@tlsdesc(%ebx), %eax
    .data; exported: .long _start + 3, exported + 16, imported + 5, imported_data - 8
    .section .tdata, "awT"; .long 1; thread: .long 2; described: .long 3
"""
LIBRARY = """
    .globl imported, imported_data; .type imported, @function; imported: ret
    .data; .type imported_data, @object; .size imported_data, 4; imported_data: .long 0
"""


def loader_work(elf):
    """Each row's type and symbol, with the addend that the loader finds in place."""
    found = []
    for row in elf.sections[".rel.dyn"].iter_relocations():
        kind, place = TYPES[row["r_info_type"]], row["r_offset"]
        addend = word_at(elf, place + 4 * (kind == "TLS_DESC"))
        if kind == "RELATIVE":
            addend -= max(
                each for each in map(elf.address, ("_start", "exported")) if each < addend
            )
        found.append((kind, elf.sections[".dynsym"].get_symbol(row["r_info_sym"]).name, addend))
    return sorted(found)


@pytest.mark.parametrize("kind", ["-shared", "-pie", "-no-pie"])
def test_rel_tables_ask_the_loader_for_what_llds_do(kind):
    run(GNU_LD, "-shared", assemble(LIBRARY, "library"), "-o", "library.so")
    words = [assemble(PROGRAM), "library.so", kind]
    elf = link(*words)
    assert loader_work(elf) == loader_work(gnu(*words, linker="ld.lld-22"))
    assert ("32", "imported", 5) in loader_work(elf)

    tags = {tag["d_tag"]: tag["d_val"] for tag in elf.sections[".dynamic"].iter_tags()}
    rows, plt = elf.sections[".rel.dyn"], elf.sections[".rel.plt"]
    assert not [name for name in (*tags, *elf.sections) if name.startswith(("DT_RELA", ".rela"))]
    assert (tags["DT_REL"], tags["DT_RELSZ"]) == (rows["sh_addr"], rows["sh_size"])
    assert (tags["DT_JMPREL"], tags["DT_PLTRELSZ"]) == (plt["sh_addr"], plt["sh_size"])
    assert (tags["DT_RELENT"], tags["DT_PLTREL"]) == (8, ENUM_D_TAG_COMMON["DT_REL"])
    assert tags["DT_RELCOUNT"] == 2 * (kind == "-pie")
    assert {elf.file.get_section(each["sh_link"]).name for each in (rows, plt)} == {".dynsym"}


def test_static_start_up_code_finds_its_rel_table():
    source = """.weak __rel_iplt_start, __rel_iplt_end; .type chosen, @gnu_indirect_function
        call chosen; chosen: ret; .data; bounds: .long __rel_iplt_start, __rel_iplt_end"""
    elf = link(assemble(source), "-e0")
    [row] = elf.sections[".rel.plt"].iter_relocations()
    start, bounds = elf.sections[".rel.plt"]["sh_addr"], elf.address("bounds")
    assert (word_at(elf, bounds), word_at(elf, bounds + 4)) == (start, start + 8)
    assert word_at(elf, row["r_offset"]) == elf.address("chosen")


def test_only_a_use_of_its_address_gives_an_import_one():
    run(GNU_LD, "-shared", assemble(LIBRARY, "library"), "-o", "library.so")
    for source, has_address in (("call imported", False), ("push $imported", True)):
        elf = link(assemble(source), "library.so", "-e0")
        assert bool(elf.dynamic_symbols["imported"]["st_value"]) == has_address


MARKED = """call f@plt; call g@plt
    .section .note.gnu.property, "a"; .balign 4; .long 4, 12, 5; .string "GNU"; .long 0xc0000002, 4,
"""


@pytest.mark.parametrize("marks", [1, 2, 3])
def test_branch_tracking_follows_the_inputs_marks(marks):
    inputs = [assemble(MARKED.strip() + str(each), f"a{i}") for i, each in enumerate((3, marks))]
    elf, note = link("-shared", *inputs), ".note.gnu.property"
    assert elf.sections[note].data() == gnu("-shared", *inputs).sections[note].data()
    plt = elf.sections[".plt"]
    entries = [plt["sh_addr"] + number * plt["sh_entsize"] for number in (1, 2)]
    unbound = [word_at(elf, row["r_offset"]) for row in elf.sections[".rel.plt"].iter_relocations()]
    lands = {elf.read(each, 4) == bytes.fromhex("f30f1efb") for each in entries + unbound}
    assert lands == {bool(marks & 1)}


@pytest.mark.parametrize("order", [1, -1])
def test_an_old_c_librarys_thunk_is_the_same_as_gccs(order):
    name = "__x86.get_pc_thunk.bx"
    sections = f'.gnu.linkonce.t.{name}, "ax"', f'.text.{name}, "axG", @progbits, {name}, comdat'
    thunk = f".globl {name}; {name}: mov (%esp), %ebx; ret"
    inputs = [assemble(f".section {each}; {thunk}", f"a{i}") for i, each in enumerate(sections)]
    assert link(*inputs[::order], "-e0").sections[".text"].data_size == 4
