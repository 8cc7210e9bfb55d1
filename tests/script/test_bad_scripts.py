"""Errors, limits, files as people save them, and inputs that claim to be huge."""

import struct
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, ld, write
from script.board import MEMORY, PROGRAM, SECTIONS, assemble, link, refusal
from support import run

import fitlink

SCRIPT = f'/* µ */\nENTRY(reset)\n{MEMORY}{SECTIONS}ASSERT(SIZEOF(.text) < 99, "too big")\n'


@pytest.mark.parametrize(
    ("old", "new", "place", "message", "word"),
    [
        (".bss :", ".bss", "10:8", "expected an expression but found '{'", "{"),
        ("SIZEOF", "SIZOF", "12:8", "there is no function SIZOF", "SIZOF"),
        ("0x8000", "0x80g0", "4:25", "0x80g0 is not a number", "0x80g0"),
        ("0x8000", "0x1" + "0" * 16, "4:25", "this number does not fit in 64 bits", "0x1"),
        ("SECTIONS", "sections", "7:1", "expected a command or an assignment", "sections"),
        ("µ */", "µ", "1:1", "this comment is never closed", "/*"),
        ("AT>FLASH", "\n  AT>FLSH", "10:6", "there is no memory region FLSH", "FLSH"),
        ("(.text) <", "(.txt) <", "12:15", "there is no output section .txt", ".txt"),
        ("< 99", "< /* top */ top", "12:34", "undefined symbol top in an expression", "top"),
        ("< 99", "/ 0", "12:22", "division by zero", "/"),
        ("*(.rodata*)", "\n . = 2;", "9:2", "cannot move the location counter backwards", ". ="),
        ("ENTRY(reset)", "INCLUDE gone.ld", "2:1", "cannot find gone.ld", "INCLUDE"),
    ],
)
def test_an_error_shows_file_line_column_and_text(old, new, place, message, word):
    failure = refusal(SCRIPT.replace(old, new))
    assert (failure.place, failure.message[: len(message)]) == (f"app.ld:{place}", message)
    text, caret = failure.notes[:2]
    assert text[caret.index("^") :].startswith(word)


def test_an_assertion_gives_its_own_words():
    assert str(refusal(SCRIPT.replace("99", "9"))) == "error: app.ld:12: too big"


def test_an_error_in_an_included_file_names_that_file():
    write("memory.ld", "\n" + MEMORY.replace("1K", "size", 1))
    assert refusal("INCLUDE memory.ld\n" + SECTIONS).place == "memory.ld:3:42"


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: text.encode("latin-1"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "no-break spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "end-of-file mark": lambda text: text.encode() + b"\x1a",
    "comments everywhere": lambda text: (
        text.replace(" }", "/* c */}").replace(";", "/**/;").encode()
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_scripts_as_people_save_them(way):
    assert link(SAVED[way](SCRIPT)).image == link(SCRIPT).image
    assert refusal(SAVED[way](SCRIPT.replace("SIZEOF", "SIZOF"))).place == "app.ld:12:8"


@pytest.mark.parametrize("way", SAVED)
def test_version_scripts_as_people_save_them(way):
    compile_("a.c", "int shown, hidden;")
    write("map", SAVED[way]("# µ\nV1 {\n global: shown; /* µ */\n local: *;\n};\n"))
    image = fitlink.link(["a.o"], shared=True, args=["--version-script=map"]).image
    assert {"shown", "hidden"} & set(Elf(image).dynamic_symbols) == {"shown"}


def test_utf_16_is_named():
    assert "UTF-16" in refusal(SCRIPT.encode("utf-16")).message


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("INCLUDE app.ld", "includes itself"),
        ("INCLUDE ./app.ld", "includes itself"),
        ("x = " + "(" * 100_000, "nested more than"),
        ("x = " + "-" * 100_000 + "y;", "nested more than"),
        ("x = " + "y + " * 100_000 + "y;", "nested more than"),
        ("x = " + "y ? 1 : " * 100_000 + "y;", "nested more than"),
        ("x = " + "MAX(1, " * 100_000, "nested more than"),
        ("SECTIONS { .a : { *(" + "SORT(" * 100_000, "expected"),
        ("SECTIONS {" + ".a : ONLY_IF_RW { }" * 101, "limited to 100"),
        ("SECTIONS { } INSERT AFTER .text;" * 1001, "limited to 1000"),
        ("SECTIONS { .a : { *(.text) . += SIZEOF(.a) + 1; } }", "does not settle"),
        ("SECTIONS { .a : { *(.text) . += 0x7fffffff; } =0xff }", "is filled with over"),
    ],
    ids=range(12),
)
def test_limits(script, words):
    assert words in refusal(script).message


def test_the_deepest_expressions_are_evaluated():
    script = "y = 1; a = %s; b = %s y %s; c = %s y %s;"
    script %= (" + ".join("y" * 99), "(" * 99, ")" * 99, "MAX(0, " * 99, ")" * 99)
    assert [link(script).symbols[name].address for name in "abc"] == [99, 1, 1]


def test_includes_that_multiply_are_refused():
    for level in range(30):
        write(f"{level}.ld", f"INCLUDE {level + 1}.ld\n" * 2)
    write("30.ld", "")
    assert "limited" in refusal("INCLUDE 0.ld").message


WORDS = """SECTIONS MEMORY PHDRS OVERLAY INSERT AFTER KEEP SORT AT ALIGN SUBALIGN FILL LONG ADDR
    SIZEOF PROVIDE NOLOAD INFO FILEHDR PT_LOAD /DISCARD/ .text .data RAM reset
    . * ( ) { } : ; , = > - ? " 0 1 -1 0xffffffff 0x8000000000000000 (0) (-1) (.)"""
RICH = """PHDRS { a PT_LOAD FLAGS ( 5 ) ; b PT_LOAD AT ( 4096 ) ; }
    MEMORY { RAM ( rwx ) : o = 0 , l = 64K }
    SECTIONS { . = 0 ; .text 16 : AT ( 16 ) ALIGN ( 4 ) SUBALIGN ( 2 ) {
        KEEP ( * ( SORT ( .text ) ) ) LONG ( 1 ) . += 4 ; } > RAM : a = 0xff
      OVERLAY 256 : { .x { * ( .rodata ) } .y { * ( .data ) } } : b
      .bss ( NOLOAD ) : { PROVIDE ( x = ALIGN ( 8 ) ) ; * ( .bss ) } > RAM AT > RAM }"""


def test_damaged_scripts_link_or_are_refused():
    program = Path(assemble()).read_bytes()
    link(RICH)

    @settings(max_examples=400)
    @given(
        st.lists(
            st.tuples(
                st.integers(0, 120), st.integers(0, 1), st.sampled_from(["", *WORDS.split()])
            ),
            max_size=3,
        )
    )
    def check(edits):
        words = RICH.split()
        for position, length, word in edits:
            words[position : position + length] = [word]
        with suppress(fitlink.LinkError):
            fitlink.link([program], script=" ".join(words).encode(), output="out")
            assert int(run("stat", "--format=%b", "out").stdout) < 1 << 20
            Elf("out")

    check()


@pytest.mark.parametrize("script", ["", "SECTIONS { .all : { *(.text) *(.bss) *(.data) } }"])
@pytest.mark.parametrize("form", ["elf64-x86-64", "binary", "ihex"])
@pytest.mark.parametrize(
    ("field", "claim"),
    [("size", 1 << 31), ("size", 2**64 - 9), ("alignment", 1 << 31), ("alignment", 1 << 63)],
)
def test_a_tiny_object_that_claims_to_be_huge(script, form, field, claim):
    """The link is refused, or leaves a hole. Either way it fits in a little memory and disk."""
    run("as", "-o", "a.o", input=".globl _start\n_start: ret\n.data\n.long 1\n.bss\n.skip 8\n")
    elf, image = Elf("a.o").file, bytearray(Path("a.o").read_bytes())
    header = elf["e_shoff"] + 64 * elf.get_section_index(".bss")
    struct.pack_into("<Q", image, header + {"size": 32, "alignment": 48}[field], claim)
    write("a.o", bytes(image))
    before = resident()
    with suppress(fitlink.LinkError):
        link(script, f"--oformat={form}", "-o", "out")
        assert Path("out").stat().st_blocks < 2000
    assert resident() - before < 50_000


def resident():
    import resource  # Windows has none.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def test_the_command_prints_an_error_and_leaves_no_output():
    write("out", "old")
    assemble(PROGRAM)
    result = ld("a.o", "-T", write("app.ld", SCRIPT.replace(">RAM", ">RAN")), "-o", "out", status=1)
    assert "app.ld:9:26: there is no memory region RAN" in result.stderr
    assert "did you mean RAM?" in result.stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("attribute", ["ALIGN(256)", "ALIGN_WITH_INPUT", "ONLY_IF_RW"])
def test_an_overlay_refuses_the_attributes_of_a_section(attribute):
    failure = refusal(f"SECTIONS {{ OVERLAY : {attribute} {{ .text {{ *(.text) }} }} }}")
    assert failure.message == "an OVERLAY takes only AT and SUBALIGN here"
