"""--gdb-index: what gdb finds with it, and how it compares with lld's."""

import re
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, compile_, drive, ld, write
from support import run

import fitlink

SHARED = """
struct Point { int x, y; };
inline int area(Point p) { return p.x * p.y; }
"""
MAIN = (
    f"{SHARED} int Helper(int); int main(int n, char **) {{ return Helper(area({{n, 2}})) - 9; }}"
)
HELPER = f"""{SHARED}
namespace geo {{ struct Hidden {{ long depth; }}; Hidden origin = {{7}}; }}
static volatile int counter = 5;
int unused(int x) {{ return x + counter; }}
int Helper(int x) {{ return area({{x, 1}}) + geo::origin.depth + counter - 5; }}
"""
BUILDS = [
    "g++ -gdwarf-2",
    "g++ -gdwarf-3 -gz",
    "g++ -gdwarf-4 -gsplit-dwarf",
    "g++ -gdwarf-4 -fdebug-types-section",
    "g++ -gdwarf-5 -fdebug-types-section",
    "g++ -gdwarf-5 -gsplit-dwarf",
    "g++ -gdwarf-5 -gdwarf64",
    "clang++-22 -gdwarf-4 -gsplit-dwarf",
    "clang++-22 -gdwarf-5",
]


def build(words, *more):
    compiler, *flags = words.split()
    flags += ["-ggnu-pubnames", "-ffunction-sections", *more]
    sources = {"main.cc": MAIN, "helper.cc": HELPER}
    return [compile_(name, text, *flags, compiler=compiler) for name, text in sources.items()]


def read_index(path="out"):
    """The units, the ranges, and each name with the words that say where it is."""
    data = Elf(path).sections[".gdb_index"].data()
    units, types, ranges, slots, pool = struct.unpack_from("<5I", data, 4)
    names = {}
    for text, listed in struct.iter_unpack("<2I", data[slots:pool]):
        if text:
            [count] = struct.unpack_from("<I", data, pool + listed)
            name = data[pool + text : data.index(0, pool + text)]
            names[name] = sorted(struct.unpack_from(f"<{count}I", data, pool + listed + 4))
    covered = list(struct.iter_unpack("<2QI", data[ranges:slots]))
    return list(struct.iter_unpack("<2Q", data[units:types])), covered, names


def unit_of(symbol, path="out"):
    address = Elf(path).address(symbol)
    return [unit for start, end, unit in read_index(path)[1] if start <= address < end]


def gdb(*commands):
    words = [word for command in commands for word in ("-ex", command)]
    result = run("gdb", "-nx", "-batch", "-iex", "set complaints 100", *words, "out")
    assert "index" not in result.stderr and "warning" not in result.stderr
    return result.stdout


@pytest.mark.parametrize("words", BUILDS)
def test_gdb_finds_names_and_addresses(words):
    objects = build(words)
    assert not drive(*objects, "-Wl,--gdb-index,--gc-sections", compiler="g++").stderr
    run("./out")
    assert not [name for name in Elf().sections if "gnu_pub" in name]
    assert (unit_of("main"), unit_of("_Z6Helperi"), unit_of("_Z4area5Point")) == ([0], [1], [0])
    assert min(start for start, _, _ in read_index()[1]) >= Elf().sections[".text"]["sh_addr"]
    found = gdb("maint print objfiles", "ptype geo::Hidden", "print counter", "info line Helper")
    assert re.search(r'(?s)gdb_index: version 7.*long depth.*= 5\n.*Line \d+ of "helper.cc"', found)

    if "types" not in words and "64" not in words:  # lld gets the units of these wrong.
        run("ld.lld-22", *objects, "--gdb-index", "-emain", "-o", "theirs")
        units, _, names = read_index("theirs")
        assert read_index()[::2] == (units, names)


@pytest.mark.parametrize("target", ["thumbv7m-none-eabi", "riscv32", "aarch64-none-elf"])
@pytest.mark.parametrize("version", [4, 5])
def test_firmware_may_have_code_where_dropped_code_is_said_to_be(target, version):
    objects = build(f"clang++-22 --target={target} -gdwarf-{version} -fno-exceptions")
    write("a.ld", "SECTIONS { .text 0 : { *(.text.main) *(.text*) } /DISCARD/ : { *(.ARM.ex*) } }")
    ld(*objects, "-Ta.ld", "-emain", "--gc-sections", "--gdb-index", "-o", "out")
    assert Elf().address("main") <= 1
    assert (unit_of("main"), unit_of("_Z6Helperi")) == ([0], [1])
    functions = [each for each in Elf().symbols.values() if each["st_info"]["type"] == "STT_FUNC"]
    covered = sum(end - start for start, end, _ in read_index()[1])
    assert covered == sum(function["st_size"] for function in functions)


def test_an_object_may_hold_several_units_and_threads_change_nothing():
    objects = build("g++ -g")
    ld("-r", *objects, "-o", "both.o")
    ld(*objects, "-emain", "--gdb-index", "--threads=1", "-o", "apart")
    compression = "--compress-debug-sections=zlib"
    ld("both.o", "-emain", "--gdb-index", "--threads=5", compression, "-Map=map", "-o", "out")
    assert Elf().sections[".gdb_index"].data() == Elf("apart").sections[".gdb_index"].data()
    assert re.search(
        rf"\.gdb_index +0x0+ +{Elf().sections['.gdb_index']['sh_size']:#x}", Path("map").read_text()
    )


@pytest.mark.parametrize("flag", ["-S", "-q", "--orphan-handling=discard", "--no-gdb-index"])
def test_other_options_decide_whether_there_is_one(flag):
    ld(*build("g++ -g"), "-emain", "--gdb-index", flag, "-o", "out")
    assert (".gdb_index" in Elf().sections) == (flag == "-q")
    assert not run("readelf", "-a", "out").stderr


@pytest.mark.parametrize("compiler", ["g++", "clang++-22"])
def test_a_unit_with_no_table_is_searched_for_the_names_that_gdb_would_list(compiler):
    source = f"""{HELPER}
    namespace geo {{
    namespace {{ int secret(int x) {{ return x; }} }}
    struct Shape {{ enum Kind {{ ROUND }} kind; static int made; int sides(); int never(); }};
    int Shape::made;
    int Shape::sides() {{ struct Local {{ int x; }} l = {{3}}; return secret(l.x); }}
    enum class Colour {{ RED }} colour; typedef struct {{ int unnamed; }} Alias; Alias alias;
    struct Opaque *opaque; extern int elsewhere;
    }}
    """
    main = build("g++ -g")[0]
    helper = compile_("helper.cc", source, "-g", compiler=compiler)
    assert not drive(main, helper, "-Wl,--gdb-index", compiler="g++").stderr
    found = gdb("maint print objfiles", "ptype geo::Shape", "print geo::Colour::RED")
    assert re.search(r"(?s)gdb_index: version 7.*int sides.*= geo::Colour::RED", found)
    drive(compile_("main.cc", MAIN, "-g"), helper, compiler="g++", output="theirs")
    run("gdb-add-index", "theirs")
    # gdb respells a base type, and lists clang's static member in its namespace too.
    quirks = {b"long", b"long int", b"geo::made"}
    assert read_index()[2].keys() - quirks == read_index("theirs")[2].keys() - quirks


def test_an_index_without_names_is_warned_of():
    source = compile_("a.c", "int main() {}", "-g")
    assert "-ggnu-pubnames" in drive(source, "-Wl,--gdb-index").stderr
    assert unit_of("main") == [0]


def test_type_units_of_two_versions_cannot_be_indexed():
    Path(build("g++ -gdwarf-4 -fdebug-types-section")[0]).rename("old.o")
    helper = build("g++ -gdwarf-5 -fdebug-types-section")[1]
    assert "no .gdb_index" in ld("old.o", helper, "-emain", "--gdb-index", "-o", "out").stderr
    assert ".gdb_index" not in Elf().sections


def test_damage_is_reported_or_harmless():
    objects = [
        build("clang++-22 -g")[1],
        compile_("main.cc", MAIN, "-g", "-gpubnames", compiler="clang-22"),
    ]
    samples = [Path(name).read_bytes() for name in objects]
    places = [
        (number, range(section["sh_offset"], section["sh_offset"] + section["sh_size"]))
        for number, data in enumerate(samples)
        for name, section in Elf(data).sections.items()
        if ".debug_" in name
    ]
    problems = set()

    @settings(max_examples=400)
    @given(st.randoms(use_true_random=True))
    def link_damaged(random):
        inputs = [bytearray(data) for data in samples]
        number, offsets = random.choice(places)
        for _ in range(random.randint(1, 3)):
            inputs[number][random.choice(offsets)] = random.choice([0, 0xFF, random.randrange(256)])
        try:
            fitlink.link(list(map(bytes, inputs)), args=["--gdb-index", "--debug-names"])
        except fitlink.LinkError as error:
            problems.update(re.findall(r"\(\.debug_\w+\+0x\w+\): cannot read (.*)", str(error)))

    link_damaged()
    assert len(problems) >= 5
