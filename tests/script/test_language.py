"""What the generated examples do not reach, and each deliberate difference from GNU ld."""

import os

import pytest
from linking import Elf, compile_, drive, ld, write
from script.board import (
    MEMORY,
    PROGRAM,
    SECTIONS,
    agreed,
    assemble,
    link,
    names,
    peer,
    refusal,
    section,
)
from support import run

REST = ".data : { *(.data) } .bss : { *(.bss) }"


def test_keep_holds_after_an_earlier_rule():
    assemble(PROGRAM + section(".rodata.version", 4) + section(".rodata.unused", 4))
    script = "ENTRY(reset) SECTIONS { .text : { *(.text .rodata.*) KEEP(*(.rodata.version)) } }"
    symbols = agreed(script, "--gc-sections").symbols
    assert "rodataversion" in symbols
    assert "rodataunused" not in symbols


def test_an_object_that_a_rule_names_is_linked():
    os.mkdir("board")
    assemble(section(".vectors", 8), "board/startup.o")
    script = f"SECTIONS {{ .text : {{ startup.o(.vectors) *(.text .rodata) }} {REST} }}"
    assert agreed(script, "-Lboard").address("reset") == 9
    assert link(script, "-Lboard", "a.o", "./board/startup.o").symbols["reset"].address == 9


def test_discarding_libc_as_stm32cube_does_discards_nothing():
    os.mkdir("lib")
    assemble(PROGRAM + ".data; .word helper")
    run(
        "arm-none-eabi-ar",
        "rcs",
        "lib/libc.a",
        assemble(section(".text.helper", 4, "ax").replace("texthelper", "helper"), "m.o"),
    )
    script = MEMORY + SECTIONS + "SECTIONS { /DISCARD/ : { libc.a ( * ) } }"
    assert agreed(script, "a.o", "-Llib", "-lc").address("helper") == 0x8004


def test_symbols_of_an_info_section_are_ids():
    messages = section(".defmt.b", 1) + section(".defmt.a", 1) + section(".defmt.unused", 1)
    assemble(PROGRAM + messages + ".text; .word defmta, defmtb")
    script = "ENTRY(reset) SECTIONS { .defmt 0 (INFO) : { . = 1; *(SORT(.defmt.*)) } }"
    elf = agreed(MEMORY + SECTIONS + script, "--gc-sections")
    assert elf.read(0x8004, 8) == bytes.fromhex("01000000 02000000")
    assert ".defmt" not in names(elf)


def test_overwrite_sections_as_in_lld():
    assemble(PROGRAM + section(".marks.b", 2) + section(".marks.a", 3))
    script = f"""SECTIONS {{ .text : {{ *(.text .rodata) }} .marks : {{ *(.marks.*) }} {REST} }}
      OVERWRITE_SECTIONS {{ .marks : ALIGN(16) {{ first = .; *(SORT(.marks.*)) LONG(7) }} }}"""
    assert agreed(script, linker="ld.lld-22").address("marksa") == 16


@pytest.mark.parametrize(
    "command",
    [
        "SECTIONS { %s } INSERT AFTER .rodata;",
        "SECTIONS { %s } INSERT BEFORE .data;",
        "SECTIONS { %s } INSERT AFTER .data;",
        "SECTIONS { %s }",
        "OVERWRITE_SECTIONS { %s }",
    ],
)
@pytest.mark.parametrize("flag", ["-pie", "-static"])
def test_adding_to_the_default_layout(command, flag):
    source = """
        __attribute__((section(".mine.2"), used)) static const int b = 2;
        __attribute__((section(".mine.1"), used)) static const int a = 40;
        extern const int first[], last[];
        int main(void) { return last - first == 2 && first[0] == 40 ? first[0] + first[1] : 1; }
    """
    script = write("more.ld", command % ".mine : { first = .; KEEP(*(SORT(.mine.*))) last = .; }")
    option = script if command == "SECTIONS { %s }" else f"-T{script}"
    drive(flag, compile_("main.c", source, "-fPIE"), option)
    run("./out", status=42)
    if "INSERT" in command:
        order, (side, name) = names(Elf()), command.rstrip(";").split()[-2:]
        assert (order.index(".mine") > order.index(name)) == (side == "AFTER")
        assert order.index(".rodata") < order.index(".mine") < order.index(".bss")


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"], ["-static"]])
def test_gnu_lds_own_script_links_a_program(flags):
    script = run("ld", "--verbose", *flags[:1] * (flags == ["-pie"])).stdout.split("=" * 50)[1]
    source = """#include <stdio.h>
        __thread int local = 2; static int early;
        __attribute__((constructor)) static void start(void) { early = 40; }
        int main(void) { printf("%d", early + local); }"""
    drive(*flags, compile_("main.c", source, "-fPIE"), "-T", write("gnu.ld", script))
    assert run("./out").stdout == "42"


def test_orphan_handling():
    assemble(PROGRAM + section(".stray", 4))
    script = MEMORY + SECTIONS
    assert "stray" not in link(script, "--orphan-handling=discard").symbols
    assert ".stray" in link(script, "--orphan-handling=warn").warnings[0].message
    assert refusal(script, "--orphan-handling=error").code == "orphan"


def test_a_note_never_goes_ahead_of_the_vectors():
    script = "SECTIONS { .text 0 : { *(.text .rodata .data) } .bss : { *(.bss) } }"
    assert link(script, "--build-id").symbols["reset"].address == 1


CALLS = section(".one", 4) + section(".two", 4) + section(".three", 4) + ".section .one; .word two"


@pytest.mark.parametrize(
    ("command", "allowed"),
    [
        ("NOCROSSREFS(.one .two)", False),
        ("NOCROSSREFS(.two .three .one)", False),
        ("NOCROSSREFS(.one .three) NOCROSSREFS(.two .three)", True),
        ("NOCROSSREFS_TO(.two .one)", False),
        ("NOCROSSREFS_TO(.one .two)", True),
        ("NOCROSSREFS_TO(.three .one .two)", True),
        ("SECTIONS { OVERLAY : NOCROSSREFS { .a { *(.one) } .b { *(.two) } } }", False),
        ("SECTIONS { OVERLAY : { .a { *(.one) } .b { *(.two) } } }", True),
    ],
)
def test_cross_references(command, allowed):
    assemble(CALLS)
    peer(command + " SECTIONS {}", status=0 if allowed else 1)
    if allowed:
        link(command + " SECTIONS {}")
    else:
        failure = refusal(command + " SECTIONS {}")
        assert (failure.code, failure.place) == ("cross-reference", "a.o:(.one+0x4)")
        assert failure.facts["symbol"] == "two"


def test_an_alias_of_a_thumb_function_is_one():
    script = f"SECTIONS {{ .text : {{ *(.text .rodata) LONG(reset) }} {REST} }}"
    elf = agreed(script + "a = reset; b = reset + 2;")
    assert (elf.address("a"), elf.address("b"), elf.read(14, 4)) == (1, 3, bytes(4))


def test_program_headers():
    script = """PHDRS { head PT_PHDR PHDRS; code PT_LOAD FILEHDR PHDRS; data PT_LOAD FLAGS(6);
      extra 0x60000000 + 1; }
    SECTIONS { . = 0x1000 + SIZEOF_HEADERS; .text : { *(.text) } :code
      .rodata : { *(.rodata) } :code :extra
      . = 0x3000; .data : { *(.data) } :data .bss : { *(.bss) } }"""
    fields = "p_type", "p_vaddr", "p_paddr", "p_filesz", "p_memsz", "p_flags"
    ours, theirs = (
        [[segment[field] for field in fields] for segment in elf.segments]
        for elf in (agreed(script, "-zmax-page-size=4096"), Elf("peer.elf"))
    )
    assert ours == theirs


def test_an_unloaded_section_is_in_no_loaded_segment():
    assemble(PROGRAM + section(".notes", 64, ""))
    script = (
        f"SECTIONS {{ .text : {{ *(.text .rodata) }} :all {REST} .notes 0 : {{ *(.notes) }} :all }}"
    )
    assert agreed("PHDRS { all PT_LOAD; }" + script).read(4, 10) == b"\x11" * 10


def test_a_segments_load_address_moves_its_sections():
    script = """PHDRS { code PT_LOAD; data PT_LOAD AT(0x20); }
      SECTIONS { .text 0 : { *(.text .rodata) } :code .data 0x9000 : { *(.data) } :data }"""
    link(script, "-o", "out")
    run("arm-none-eabi-objcopy", "-Obinary", "out", "out.bin")
    with open("out.bin", "rb") as file:
        assert link(script, "--oformat=binary").image == file.read()
    assert refusal(script.replace("0x20", "8")).code == "overlap"


@pytest.mark.parametrize(("feature", "value"), [("", 0x200), ('LD_FEATURE("SANE_EXPR")', 0x100)])
def test_sane_expressions(feature, value):
    """Outside a section, a literal is an address unless the feature makes it a number."""
    script = feature + "SECTIONS { .rodata 0x100 : { *(.rodata) } y = table * 2; }"
    assert agreed(script).address("y") == value


def test_words_of_later_gnu_versions():
    assemble(section(".a.1", 1) + section(".a.2", 1) + section(".data", 4, "aw", 32))
    linked = link(r"""SECTIONS {
      .text : { *(REVERSE(SORT(.a.*))) ASCIZ "a\n\101" LINKER_VERSION }
      next = ALIGNOF(NEXT_SECTION); .data : { *(.data) } last = SIZEOF(NEXT_SECTION);
    }""")
    values = [linked.symbols[name].address for name in ("a2", "a1", "next", "last")]
    assert (values, linked.read(".text")[2:]) == ([0, 1, 32, 0], b"a\nA\0")


@pytest.mark.parametrize(
    ("statements", "ours", "gnu"),
    [
        (".a 0x100 : { *(.text) } .b : AT(.) { *(.data) } x = LOADADDR(.b);", 0x110, 0x114),
        ("at = 64; .a 0 : AT(at) { *(.text) } at = 128; x = LOADADDR(.a);", 64, 128),
        (".a 0 : { *(.text) } .b 0x900 : { *(.none) } x = .; .c : { *(.bss) }", 0x900, 0x14),
        (".a : { *(.none) } x = ALIGNOF(.a);", 1, 0),
        (".a 0x100 : { *(.text .rodata .data .bss) } .debug_x : { x = .; }", 0, 0x13A),
    ],
)
def test_deliberate_differences(statements, ours, gnu):
    script = f"SECTIONS {{ {statements} }}"
    words = ["--no-check-sections"]
    assert (link(script, *words).symbols["x"].address, peer(script, *words).address("x")) == (
        ours,
        gnu,
    )


def test_defsym_counts_wherever_it_stands():
    script = write("first.ld", "size = DEFINED(size) ? size : 1; SECTIONS { }")
    assert link("", "-T", script, "--defsym=size=2").symbols["size"].address == 2


def test_keep_holds_in_a_section_whose_constraint_fails():
    assemble(PROGRAM + section(".marks", 4, "aw"))
    script = f"""ENTRY(reset) SECTIONS {{ .text : {{ *(.text) }}
      .ro : ONLY_IF_RO {{ KEEP(*a.o(.marks)) }} .rw : ONLY_IF_RW {{ *(.marks) }} {REST} }}"""
    assert "marks" in agreed(script, "--gc-sections").symbols


def test_each_pattern_of_a_rule_has_its_own_order():
    inputs = [".b.2", ".b.1", ".init_array.10", ".init_array.9"]
    assemble("".join(section(name, 4) for name in inputs))
    script = "SECTIONS { .all : { *(SORT(.b.*) SORT_BY_INIT_PRIORITY(.init_array.*)) } }"
    symbols = link(script).symbols
    addresses = [symbols[name].address for name in ("b1", "b2", "init_array9", "init_array10")]
    assert addresses == [0, 4, 8, 12]


def test_a_load_image_must_fit_a_region_that_shares_its_origin():
    script = """MEMORY { RAM : ORIGIN = 0x1000, LENGTH = 1K  FLASH : ORIGIN = 0x1000, LENGTH = %d }
      SECTIONS { .all : { *(.text .rodata .data .bss) } >RAM AT>FLASH }"""
    assert agreed(script % 58).sections[".all"]["sh_size"] == 58
    assert refusal(script % 57).facts["region"] == "FLASH"


def test_a_section_of_an_overlay_has_no_region_of_its_own():
    script = MEMORY + "SECTIONS { OVERLAY : { .a { *(.text) } >RAM } >FLASH }"
    assert "after the whole OVERLAY" in refusal(script).message
    peer(script, status=1)


DESCRIPTIONS = """
.section .code,"a"; code: .long 1
.section .about,"ao",@progbits,code; about: .long 2
.section .more,"ao",@progbits,about; .long 3
.text; .globl _start; _start: ret
"""


def test_discarding_a_section_discards_a_chain_of_descriptions():
    script = write("a.ld", "SECTIONS { .text : { *(.text) } /DISCARD/ : { *(.code) } }")
    ld(compile_("a.s", DESCRIPTIONS), "-T", script, "-o", "out")
    assert names(Elf()) == [".text"]


def test_a_description_that_is_used_keeps_what_it_describes():
    ld(compile_("a.s", DESCRIPTIONS + ".long about"), "--gc-sections", "-o", "out")
    elf = Elf()
    assert elf.file.get_section(elf.sections[".about"]["sh_link"]).name == ".code"


def test_an_object_cannot_define_the_got():
    assemble(PROGRAM + ".globl _GLOBAL_OFFSET_TABLE_; _GLOBAL_OFFSET_TABLE_:")
    assert refusal("SECTIONS { }").code == "duplicate-symbol"


@pytest.mark.parametrize(
    ("rest", "address"),
    [
        (". = ALIGN(4); .bss : { *(.bss) }", 0x2000),
        (". += 16; .bss : { *(.bss) }", 0x2010),
        (".bss ALIGN(4) : { *(.bss) }", 0x2000),
        (".bss : { *(.bss) }", 0x14),
        ("x = .; .bss 0x3000 : { *(.bss) }", 0x3000),
    ],
)
def test_the_address_of_an_empty_section_moves_what_follows(rest, address):
    first = ".text 0 : { *(.text .rodata .data) } .none 0x2000 : { *(.none) }"
    assert agreed(f"SECTIONS {{ {first} {rest} }}").address("zeroed") == address


def test_a_rule_can_ask_for_execute_only_code():
    assemble(PROGRAM + '.section .text.pure, "0x20000006", %progbits; .long 1')
    rules = ".pure : { INPUT_SECTION_FLAGS(SHF_ARM_PURECODE) *(.text*) } .text : { *(.text*) }"
    agreed(f"SECTIONS {{ {rules} {REST} }}")
