"""The DWARF reader, against pyelftools and llvm-dwarfdump, and on damaged sections."""

import contextlib
import functools
import re
from pathlib import Path

import pytest
from elftools.dwarf.enums import ENUM_DW_AT, ENUM_DW_TAG
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, ld, write
from support import run

from fitlink import LinkError
from fitlink.dwarf.images import sections_of
from fitlink.dwarf.line_program import line_rows
from fitlink.dwarf.lines import source_lines
from fitlink.dwarf.sections import Sections
from fitlink.dwarf.tree import read_entries, unit_offsets
from fitlink.elf.image import Image

SOURCE = """
enum sign { MINUS = -5, PLUS = 300 };
struct pair { enum sign first; unsigned second : 3; } global;
void stop(int) __attribute__((cold, noreturn));
static inline int scale(int x) { if (x > 99) stop(x); return x * global.second; }
int NAME(int count) { int sum = 0; for (int i = 0; i < count; i++) sum += scale(i); return sum; }
int other_NAME(int x) { return NAME(x) + scale(x); }
"""
BUILDS = [
    "gcc -gdwarf-2 -gstrict-dwarf",
    "gcc -gdwarf-3",
    "gcc -gdwarf-4 -gdwarf64",
    "gcc -gdwarf-5 -m32",
    "clang-22 -gdwarf-4",
    "clang-22 -gdwarf-5",
    "clang-22 -gdwarf-5 -gdwarf64",
    "clang-22 -gdwarf-5 --target=thumbv7m-none-eabi",
]


def build(words, *link_flags):
    compiler, *flags = words.split()
    flags += ["-O2", "-ffunction-sections", "-fcommon", "-fno-pic"]
    objects = [
        compile_(f"{n}.c", SOURCE.replace("NAME", n), *flags, compiler=compiler) for n in "ab"
    ]
    defined = "--defsym=stop=a", "--defsym=__aeabi_unwind_cpp_pr0=0"
    ld(*objects, *defined, "-ea", "-o", "out", *link_flags)
    return sections_of(Image(Path("out").read_bytes()))


def all_entries(sections):
    return [each for offset in unit_offsets(sections) for each in read_entries(sections, offset)]


def expected_value(entry, attribute):
    if attribute.form in ("DW_FORM_ref1", "DW_FORM_ref2", "DW_FORM_ref4", "DW_FORM_ref8"):
        return entry.cu.cu_offset + attribute.value
    if attribute.form in ("DW_FORM_rnglistx", "DW_FORM_loclistx"):
        return attribute.raw_value
    return bytes(attribute.value) if isinstance(attribute.value, list) else attribute.value


def dumped_ranges():
    """By an entry's offset, from its list or from its two ends."""
    ranges = {}
    for text in run("llvm-dwarfdump-22", "--debug-info", "out").stdout.split("\n\n"):
        pairs = re.findall(r"\[(0x\w+), (0x\w+)\)\)?$", text, re.M)
        pairs += re.findall(r"DW_AT_low_pc\t\((\w+)\)\s+DW_AT_high_pc\t\((\w+)\)", text)
        if found := [(int(start, 16), int(end, 16)) for start, end in pairs if start != end]:
            ranges[int(text.split(":")[0], 16)] = found
    return ranges


@pytest.mark.parametrize("words", BUILDS)
def test_entries_ranges_and_lines_agree_with_other_readers(words):
    sections = build(words)
    ours, dwarf = all_entries(sections), Elf().file.get_dwarf_info()
    theirs = [each for unit in dwarf.iter_CUs() for each in unit.iter_DIEs() if each.tag]
    assert len(ours) == len(theirs) > 30
    depths = {None: -1}
    for entry, expected in zip(ours, theirs, strict=True):
        depths[expected] = depths[expected.get_parent()] + 1
        assert entry[:3] == (expected.offset, depths[expected], ENUM_DW_TAG[expected.tag])
        assert entry.attributes == {
            ENUM_DW_AT.get(name, name): expected_value(expected, attribute)
            for name, attribute in expected.attributes.items()
        }
    assert {entry.offset: entry.ranges for entry in ours if entry.ranges} == dumped_ranges()

    rows = line_rows(sections)
    addresses = [hex(address) for start, end, *_ in rows for address in (start, end - 1)]
    found = run("llvm-addr2line-22", "-s", "-e", "out", *addresses).stdout.splitlines()
    assert rows and [line.split()[0].replace("?", "0") for line in found] == [
        f"{file.decode()}:{line}" for _, _, file, line in rows for _ in range(2)
    ]


def test_dropped_code_gives_no_line_to_firmware_at_address_zero():
    kept = "volatile int x;\nvoid reset(void) { x = x * x + x / 3; }\n"
    dropped = "void dropped(void) {\n" + "x++;\n" * 40 + "}"
    flags = "-g", "-O2", "-mcpu=cortex-m3", "-ffunction-sections"
    code = compile_("a.c", kept + dropped, *flags, compiler="arm-none-eabi-gcc")
    script = write("a.ld", "SECTIONS { .text 0 : { LONG(0) LONG(reset) *(.text*) } }")
    ld(code, "-T", script, "-ereset", "--gc-sections", "-o", "out")
    lines = source_lines(sections_of(Image(Path("out").read_bytes())))
    assert {lines.at(address) for address in range(8)} == {None}
    assert {lines.at(address) for address in range(8, 30)} == {"a.c:2"}


def test_compressed_sections_are_read():
    plain = all_entries(build("gcc -g"))
    assert all_entries(build("gcc -g", "--compress-debug-sections=zstd")) == plain


@functools.cache
def sample(words):
    build(words)
    return {name.encode(): each.data() for name, each in Elf().sections.items() if "debug" in name}


@settings(max_examples=400)
@given(st.sampled_from([BUILDS[1], BUILDS[5]]), st.randoms(use_true_random=False))
def test_damage_is_reported_or_harmless(words, random):
    contents = dict(sample(words))
    name = random.choice(sorted(contents))
    data = bytearray(contents[name])
    for _ in range(random.randint(1, 4)):
        data[random.randrange(len(data))] = random.choice([0, 0x7F, 0xFF, random.randrange(256)])
    contents[name] = bytes(data[: random.choice([None, random.randrange(len(data))])])
    for read in (all_entries, line_rows):
        with contextlib.suppress(LinkError):
            assert isinstance(read(Sections(contents, "out")), list)


def test_an_error_names_the_unit():
    contents = sample(BUILDS[5])
    second = unit_offsets(Sections(contents, "out"))[1]
    cut = Sections(contents | {b".debug_info": contents[b".debug_info"][:-1]}, "out")
    with pytest.raises(LinkError, match=rf"out:\(.debug_info\+{second:#x}\).* past the end"):
        all_entries(cut)
