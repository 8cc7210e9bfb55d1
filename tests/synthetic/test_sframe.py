"""One .sframe table from many, judged by a reader of our own and by readelf."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, drive, ld, write
from support import run

import fitlink

SORTED, FROM_FIELD = 1, 4


def table(version, names, flags=None):
    """A table in assembly. Each function has one row, whose last byte is its name's letter."""
    flags = FROM_FIELD * (version > 1) if flags is None else flags
    row_size, entry_size = (8 if version == 3 else 3), {1: 17, 2: 20}.get(version, 16)
    count = len(names)
    lines = [
        f'.section .sframe, "a"; .balign 8; .short 0xdee2; .byte {version}, {flags}, 3, 0, -8, 0',
        f".long {count}, {count}, {count * row_size}, 0, {count * entry_size}",
    ]
    for i, name in enumerate(names):
        if version == 3:
            lines.append(f".quad {name} - .; .long 1, {i * row_size}")
        else:
            lines.append(f".long {name} - ., 1, {i * row_size}, 1; .fill {entry_size - 16}")
    attributes = ".short 1; .fill 3;" * (version == 3)
    lines += [f"{attributes} .byte 0, 3, {ord(name)}" for name in names]
    for name in sorted(names):
        lines.append(f'.section .text.{name}, "ax"; .globl {name}; {name}: .byte {ord(name)}')
    return "\n".join(lines)


def functions(image):
    """The version, and each function's address with the last byte of its first row."""
    [segment] = image.segments_of(0x6474E554)
    data = segment.data()
    _, version, flags, count, row_count, _, _, rows = struct.unpack_from("<HBB4x5I", data)
    assert flags & SORTED and count == row_count
    found = []
    for i in range(count):
        at = 28 + i * {1: 17, 2: 20, 3: 16}[version]
        start, _, row = struct.unpack_from("<qII" if version == 3 else "<iII", data, at)
        address = segment["p_vaddr"] + start + (at if flags & FROM_FIELD else 0)
        found.append((address, chr(data[28 + rows + row + (7 if version == 3 else 2)])))
    return version, found


@settings(max_examples=20)
@given(
    st.permutations("uvwxyz"),
    st.lists(st.integers(1, 3), min_size=2, max_size=2),
    st.sets(st.sampled_from("uvwxyz"), min_size=1),
    st.sampled_from(["", "fitlink", "ld.lld-22"]),
)
def test_live_functions_of_any_version_make_one_sorted_table(names, versions, live, joiner):
    halves = names[:3], names[3:]
    objects = [compile_(f"{i}.s", table(versions[i], halves[i])) for i in (0, 1)]
    if joiner == "fitlink":
        objects = [fitlink.link(objects, args=["-r"]).image]
    elif joiner:
        run(joiner, "-r", *objects, "-o", "joined.o")
        objects = ["joined.o"]
    roots = [f"--undefined={name}" for name in sorted(live)]
    image = Elf(fitlink.link(objects, args=["--gc-sections", "-e0", *roots]).image)
    expected = sorted((image.address(name), name) for name in live)
    assert functions(image) == (max(versions), expected)


def entries(path):
    """What readelf says of each function, without addresses."""
    text = run("readelf", "--sframe", path).stdout
    parts = [part.splitlines() for part in text.split("func idx")[1:]]
    starts = [int(part[0].split("pc = ")[1].split(",")[0], 16) for part in parts]
    rows = [[line.split()[1:] for line in part[2:] if line.strip()] for part in parts]
    return dict(zip(starts, rows, strict=True))


@pytest.mark.parametrize("compiler", ["g++", "aarch64-linux-gnu-g++-12"])
def test_the_assemblers_tables_with_a_shared_template(compiler):
    twice = 'template <class T> T twice(T x) { return x + x; } extern "C" int other();'
    sources = {"a.cc": "int other() { return twice(1); }", "b.cc": "int main() { twice(other()); }"}
    objects = [
        compile_(name, twice + text, "-Wa,--gsframe", compiler=compiler)
        for name, text in sources.items()
    ]
    drive(*objects, compiler=compiler)
    run(compiler, *objects, "-o", "theirs")
    ours, theirs = entries("out"), entries("theirs")
    assert len(ours) == 3
    for name in ("main", "other", "_Z5twiceIiET_S0_"):
        assert ours[Elf().address(name)] == theirs[Elf("theirs").address(name)]


def test_a_script_may_discard_the_table():
    script = write("a.ld", "SECTIONS { .text : { *(.text*) } /DISCARD/ : { *(.sframe) } }")
    ld(compile_("a.s", table(2, "x")), "-T", script, "-o", "out")
    assert ".sframe" not in Elf().sections


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (table(4, "x"), "version 4"),
        (table(2, "x", flags=8), "flags 0x8"),
        (table(2, "x").replace(", 3, 0, -8", ", 4, 0, -8"), "ABI 4"),
        (table(2, "x").replace("x - .", "0"), "no relocation"),
        (table(2, "x").replace(".byte 0, 3", ".byte 0, 7"), "outside"),
        (table(2, "x").replace(".long 1, 1", ".long 9, 1"), "cut short"),
    ],
    ids=lambda each: "" if "\n" in each else each,
)
def test_a_table_that_is_not_understood_is_refused(source, words):
    with pytest.raises(fitlink.LinkError, match=f"a.o.*{words}"):
        fitlink.link([compile_("a.s", source)])
