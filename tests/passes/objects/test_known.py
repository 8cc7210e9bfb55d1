"""Each table of what an object may have: a value outside it, and what toolchains put inside."""

import struct
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, ld, write
from support import run

import fitlink

START = ".text; .globl _start; _start: nop"
EXTRA = '.section .extra, "a", %progbits; .long 1'
TYPE, FLAGS, LINK = ("<I", 4), ("<Q", 8), ("<I", 40)
OUTPUTS = ["-static", "-shared", "-r"]


def assemble(name, source, triple="x86_64-linux"):
    run("llvm-mc-22", f"-triple={triple}", "-filetype=obj", "-o", name, input=source + "\n")
    return name


def patch(path, form, offset, value):
    data = bytearray(Path(path).read_bytes())
    struct.pack_into(form, data, offset, value)
    return write(path, bytes(data))


def with_header(*changes):
    path = assemble("a.o", f"{START}; {EXTRA}")
    file = Elf(path).file
    start = file["e_shoff"] + 64 * file.get_section_index(".extra")
    for (form, offset), value in changes:
        patch(path, form, start + offset, value)
    return path


def refusal(*inputs):
    """The same for a program, a library and a partial link."""
    messages = set()
    for kind in OUTPUTS:
        with pytest.raises(fitlink.LinkError) as caught:
            fitlink.link(inputs, args=[kind])
        messages.add(str(caught.value))
    [message] = messages
    assert "a.o" in message
    return message


@pytest.mark.parametrize(
    "kind",
    [6, 10, 11, 19, 0x1234, 0x6FFF_FFF5, 0x6FFF_FFFF, 0x7000_0002, 0x8000_0000],
    ids=hex,
)
def test_an_unknown_section_type_is_refused(kind):
    message = refusal(with_header((TYPE, kind)))
    assert ".extra" in message and hex(kind) in message


@pytest.mark.parametrize(("kind", "flags"), [(0x6000_1234, 2), (0x8000_0001, 0)])
def test_a_vendors_section_is_passed_on(kind, flags):
    path = with_header((TYPE, kind), (FLAGS, flags))
    for output in OUTPUTS:
        section = Elf(fitlink.link([path], args=[output]).image).sections[".extra"]
        assert (section["sh_type"], section.data()) == (kind, b"\1\0\0\0")


def test_a_vendors_section_that_needs_its_link_is_refused():
    assert "sh_link" in refusal(with_header((TYPE, 0x6000_0002), (LINK, 1)))


def test_relocations_for_no_section_are_refused():
    assert "no section" in refusal(with_header((TYPE, 4)))


@pytest.mark.parametrize("flag", [0x8, 0x40, 0x100, 0x1000, 1 << 24, 1 << 29, 1 << 40], ids=hex)
def test_an_unknown_section_flag_is_refused(flag):
    assert f".extra has the flag {flag:#x}" in refusal(with_header((FLAGS, 2 | flag)))


def test_a_loaded_section_cannot_be_compressed():
    assert "compressed" in refusal(with_header((FLAGS, 0x802)))


def test_an_operating_systems_flag_is_removed():
    image = fitlink.link([with_header((FLAGS, 0x40_0002))], args=["-r"]).image
    assert Elf(image).sections[".extra"]["sh_flags"] == 2


@pytest.mark.parametrize(
    ("name", "offset", "value", "words"),
    [
        ("_start", 4, 0x17, "type 7"),
        ("_start", 4, 0x1D, "type 13"),
        ("_start", 4, 0x13, "type 3"),
        ("_start", 4, 0x32, "binding 3"),
        ("_start", 4, 0xD2, "binding 13"),
        ("_start", 5, 0x80, "st_other"),
        ("inner", 4, 0x08, "type 8"),
        ("inner", 4, 0x10, "among the local"),
    ],
)
def test_an_unknown_symbol_is_refused(name, offset, value, words):
    table = Elf(assemble("a.o", f"{START}; inner: nop")).sections[".symtab"]
    position = [symbol.name for symbol in table.iter_symbols()].index(name)
    assert words in refusal(patch("a.o", "B", table["sh_offset"] + 24 * position + offset, value))


@pytest.mark.parametrize(
    ("offset", "value", "words"), [(4, 0xD2, "binding 13"), (5, 0x40, "0x40 in st_other")]
)
def test_a_librarys_unknown_symbol_is_refused_if_it_is_used(offset, value, words):
    ld("-shared", assemble("odd.o", ".globl odd; odd: ret"), "-o", "odd.so")
    patch("odd.so", "B", Elf("odd.so").sections[".dynsym"]["sh_offset"] + 24 + offset, value)
    ld(assemble("a.o", START), "odd.so", "-o", "out")
    said = ld(assemble("a.o", f"{START}; call odd"), "odd.so", "-o", "out", status=1).stderr
    assert "odd.so" in said and words in said
    ld("odd.so", assemble("a.o", f"{START}; .globl odd; odd: call odd"), "-o", "out")
    assert Elf().dynamic_symbols["odd"]["st_other"]["local"] == 0


@pytest.mark.parametrize(
    ("triple", "mark", "call", "tag"),
    [
        ("aarch64", ".variant_pcs", "bl", "VARIANT_PCS"),
        ("riscv64", ".variant_cc", "call", "VARIANT_CC"),
    ],
)
def test_an_import_has_its_librarys_calling_convention(triple, mark, call, tag):
    ld("-shared", assemble("odd.o", f".globl odd; {mark} odd; odd: ret", triple), "-o", "odd.so")
    ld(assemble("a.o", f"{START}; {call} odd", triple), "odd.so", "-o", "out")
    assert tag in run("readelf", "-d", "out").stdout


def note(*rows, unique=0):
    body = "".join(f".long {number}, {size}; {value}; .balign 8;" for number, size, value in rows)
    return f""".section .note.gnu.property, "a", %note, unique, {unique}; .balign 8
        .long 4, 2f - 1f, 5; .asciz "GNU"; 1: {body} 2:\n"""


@pytest.mark.parametrize(
    ("triple", "number", "size"),
    [
        ("x86_64", 9, 4),
        ("x86_64", 0xB001_0000, 4),
        ("x86_64", 0xC001_8000, 4),
        ("x86_64", 0xE000_0000, 4),
        ("x86_64", 0xC000_0002, 8),
        ("aarch64", 0xC000_8002, 4),
        ("riscv64", 0xC000_0002, 4),
    ],
)
def test_an_unknown_property_is_refused(triple, number, size):
    source = note((number, size, f".fill {size}, 1, 1")) + START
    assert f"property {number:#x}" in refusal(assemble("a.o", source, triple))


@pytest.mark.parametrize("kind", OUTPUTS)
def test_properties_are_merged_as_by_gnu_ld(kind):
    def word(number, bits):
        return number, 4, f".long {bits}"

    shared = [0xB000_0001, 0xB000_8001, 0xC000_0002, 0xC000_8002, 0xC001_0002]
    alone = [0xB000_0002, 0xC000_8001, 0xC001_0001]
    first = note((1, 8, ".quad 4096"), (2, 0, ""), *[word(each, 3) for each in shared])
    first += note(*[word(each, 1) for each in alone], unique=1)
    second = note((1, 8, ".quad 8192"), *[word(each, 6) for each in shared])
    objects = assemble("a.o", first + START), assemble("b.o", second)
    run("ld.bfd", kind, *objects, "-o", "theirs")
    ld(kind, *objects, "-o", "out")
    ours, theirs = (Elf(each).sections[".note.gnu.property"].data() for each in ("out", "theirs"))
    assert theirs.startswith(ours)  # GNU ld then copies an object's second note as it is.


def test_a_vendors_note_is_passed_on():
    source = '.section .note.acme, "a", %note; .long 4, 4, 77; .asciz "ACM"; .long 5'
    image = Elf(fitlink.link([assemble("a.o", f"{START}; {source}")], gc_sections=True).image)
    [found] = image.segments_of("PT_NOTE")[0].iter_notes()
    assert (found["n_name"], found["n_type"]) == ("ACM", 77)


def test_what_clang_emits_is_linked():
    source = """#pragma comment(lib, "m")
        volatile int v; __attribute__((retain, noinline)) int f(int x) {
          switch (x) { case 0: v++; case 1: v--; case 2: v ^= 3; case 3: v *= 5; case 4: v = 0; }
          return v; }
        int main(int n, char **a) { return f(n); }"""
    flags = """-O1 -g -gz -gsplit-dwarf=single -faddrsig -fbasic-block-address-map
        -fstack-size-section -fpatchable-function-entry=2 -fcf-protection -ffunction-sections
        -fsymbol-partition=part -fexperimental-call-graph-section -fembed-offload-object=a.c
        -mllvm -emit-jump-table-sizes-section"""
    path = compile_("a.c", source, *flags.split(), compiler="clang-22")
    ld("-r", path, "-o", "joined.o")
    for each in (path, "joined.o"):
        drive(each, "-Wl,--gc-sections")
        run("./out")
