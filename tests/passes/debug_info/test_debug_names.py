"""--debug-names: one index must say all that the objects' own indexes said."""

import re

import pytest
from linking import Elf, compile_, ld
from support import run

SOURCE = """
namespace geo { struct Point { int x; struct Inner { char c; } inner; }; int NAME_count; }
struct NAME_own { geo::Point point; } NAME_value;
inline int twice(int x) { return 2 * x; }
int Größe_NAME(int x) { return twice(x) + NAME_value.point.x; }
"""


def build(*flags):
    flags = "-g", "-gpubnames", *flags
    return [
        compile_(f"{n}.cc", SOURCE.replace("NAME", n), *flags, compiler="clang-22") for n in "abc"
    ]


def entries(path):
    """Each entry as its name, its units, its offset there, its tag and its parent's name."""
    found = set()
    text = run("llvm-dwarfdump-22", "--debug-names", path).stdout
    indexes = text.split("Name Index @")[1:]
    for index in indexes:
        units = re.findall(r"\bCU\[\d+\]: (\w+)", index)
        types = re.findall(r"TU\[\d+\]: (\w+)", index)
        rows = {
            at: (name, dict(re.findall(r"(\w+): (.*)", body)))
            for name, block in re.findall(r'String: \w+ "(.*)"((?:\n {6}.*)*)', index)
            for at, body in re.findall(r"Entry @ (\w+) \{([^}]*)", block)
        }
        for name, fields in rows.values():
            kind = fields.get("DW_IDX_type_unit")
            unit = units[int(fields.get("DW_IDX_compile_unit", "0"), 16)]
            if kind:
                unit = (unit if "ForeignTU" in index else None), types[int(kind, 16)]
            parent = rows.get(fields.get("DW_IDX_parent", "").removeprefix("Entry @ "), [""])[0]
            found.add((name, unit, fields["DW_IDX_die_offset"], fields["Tag"], parent))
    return len(indexes), found


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-gdwarf64",
        "-gz --target=thumbv7m-none-eabi -fno-exceptions",
        "-gsplit-dwarf",
        "-fdebug-types-section",
        "-fdebug-types-section -gsplit-dwarf",
    ],
)
def test_the_merged_index_has_the_same_entries(flags):
    objects = [*build(*flags.split()), "--defsym=__aeabi_unwind_cpp_pr0=0", "-e0"]
    ld(*objects, "-o", "apart")
    ld(*objects, "--debug-names", "-o", "out")
    count, expected = entries("apart")
    assert count == 3 and len(expected) > 20
    assert entries("out") == (1, expected)
    run("llvm-dwarfdump-22", "--verify", "--debug-names", "out")
    if "split" not in flags:
        assert "b.cc" in run("llvm-dwarfdump-22", "--find=Größe_b", "out").stdout


def test_an_index_of_several_units_is_merged_again():
    run("ld.lld-22", "-r", *build("-flto")[1:], "-o", "rest.o")
    first = build()[0]
    ld(first, "rest.o", "-e0", "-o", "plain")
    ld(first, "rest.o", "--debug-names", "--threads=4", "-e0", "-o", "out")
    ld(first, "rest.o", "--debug-names", "--threads=1", "-e0", "-o", "apart")
    assert Elf().sections[".debug_names"].data() == Elf("apart").sections[".debug_names"].data()
    assert (entries("plain")[0], entries("out")) == (2, (1, entries("plain")[1]))


def test_none_is_made_from_nothing():
    ld(compile_("a.c", "int x;", "-g"), "--debug-names", "-e0", "-o", "out")
    assert ".debug_names" not in Elf().sections
