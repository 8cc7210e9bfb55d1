"""What a link reports: the map, memory usage, the overflow error, and why things were kept."""

import json
import re
import sys
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, linker_folder, write
from support import run

import fitlink
from reports.programs import GNU_LD, check_sums, compile_arm, firmware, items_of, sizes

FPVGCC = "from fpvgcc.cli import main; main()"


def both_maps(*more):
    """Leave out what the two lay out differently: a veneer, and a string that is merged away."""
    arguments = [*firmware(), *more]
    source = Path("main.c").read_text().replace(".ram_code", ".text.fast")
    compile_arm("main.c", source.replace("in both files", "only here!!"))
    ours = ld(*arguments, "-o", "out", "-Map=ours.map")
    return ours, run(GNU_LD, *arguments, "-o", "out", "-Map=gnu.map")


def parse_map(path):
    import mapfile_parser  # It does not load under Wine.

    return mapfile_parser.MapFile.newFromMapFile(Path(path))


def test_mapfile_parser_reads_the_same_from_both_maps():
    def read(path):
        return {
            (
                whole.name,
                whole.vram,
                whole.size,
                str(part.filepath),
                part.sectionType,
                part.size,
                each.name,
                each.vram,
            )
            for whole in parse_map(path)
            for part in whole
            for each in part
            if whole.vram and whole.name != ".rodata"  # Merged strings are gathered at its start.
        }

    both_maps()
    assert {"reset", "lookup", "pool", "counter"} <= {row[-2] for row in read("gnu.map")}
    assert read("ours.map") == read("gnu.map")


@pytest.mark.parametrize("query", [["--sar"], ["--sobj", "all"], ["--uregions"], ["--usections"]])
def test_fpvgcc_reads_the_same_from_both_maps(query):
    both_maps()
    ours, theirs = (
        set(run(sys.executable, "-c", FPVGCC, name, *query).stdout.splitlines())
        for name in ("ours.map", "gnu.map")
    )
    assert len(ours) > 1
    assert ours == theirs


def test_usage_members_and_cross_references_are_gnu_lds():
    ours, theirs = both_maps("--print-memory-usage", "--cref", "-y", "lookup")
    assert ours.stdout == theirs.stdout
    assert ours.stderr.replace("fitlink", GNU_LD) == theirs.stderr
    maps = [Path(name).read_text() for name in ("ours.map", "gnu.map")]
    for part in (r"^Archive.*?\n\nDiscarded", r"Memory Conf.*?memory map", r"Cross Ref.*"):
        mine, gnu = (re.search(part, text, re.DOTALL)[0] for text in maps)
        assert mine == gnu
    for line in (" .text.never_called\n", "[!provide]", " LONG 0x20002000\n", " font::glyphs\n"):
        assert all(line in text for text in maps)


def test_where_the_map_goes():
    arguments = [*firmware(), "-o", "app.elf"]
    Path("maps").mkdir()
    printed = ld(*arguments, "-M").stdout
    for option, path in [("maps", "maps/app.elf.map"), ("%", "app.elf.map"), ("%.x", "app.elf.x")]:
        ld(*arguments, f"-Map={option}")
        assert Path(path).read_text() == printed
    assert "_ZN4font6glyphsE\n" in ld(*arguments, "-M", "--no-demangle").stdout
    assert "cannot write" in ld(*arguments, "-Map=absent/x", status=1).stderr
    assert "would replace an input" in ld(*arguments, "-Map=./app.ld", status=1).stderr
    assert "would replace another" in ld(*arguments, "-Map=./app.elf", status=1).stderr
    assert "MEMORY" in Path("app.ld").read_text()


def test_the_links_report_is_that_of_its_file_and_map():
    ld(*firmware(), "-o", "out", "-Map=out.map", "--report=out.json")
    direct, read_back = json.loads(Path("out.json").read_text()), sizes("out", "--map", "out.map")
    check_sums(direct)
    for key in ("flash", "ram", "totals", "regions"):
        assert direct[key] == read_back[key]
    assert items_of(direct) == items_of(read_back)
    texts = {item["object"]: item["size"] for item in items_of(direct) if "str1" in item["name"]}
    assert list(texts) == ["main.o"]  # Its copy of the shared string is the one that was kept.


def test_an_overflow_names_what_is_largest_and_still_reports():
    arguments = firmware(flash="2K")
    errors = ld(*arguments, "-o", "out", "-Map=m", "--report=r.json", "--report=r.html", status=1)
    report = json.loads(Path("r.json").read_text())
    check_sums(report)
    used = report["regions"][0]["used"]
    assert f"overflows FLASH by {used - 2048} bytes ({used} of 2048)" in errors.stderr
    assert "largest: font::glyphs, 3000 bytes, from libgfx.a(font.o)" in errors.stderr
    assert re.search(r"by file: libgfx.a 30\d\d, main.o \d+", errors.stderr)
    assert all("font::glyphs" in Path(name).read_text() for name in ("m", "r.html"))
    assert not Path("out").exists()

    with pytest.raises(fitlink.LinkError) as failure:
        fitlink.link(args=arguments)
    assert failure.value.diagnostics[0].facts["largest"][0][:2] == ("font::glyphs", 3000)
    write("app.ld", Path("app.ld").read_text().replace("2K", str(used)))
    ld(*arguments, "-o", "out")


def test_an_overflow_still_prints_the_usage_table():
    arguments = [*firmware(flash="2K"), "-o", "out", "--print-memory-usage", "--report=r.json"]
    table = ld(*arguments, status=1).stdout
    used = json.loads(Path("r.json").read_text())["regions"][0]["used"]
    assert re.search(rf"FLASH: +{used} B +2 KB", table)


def test_a_link_that_fails_early_leaves_no_old_report():
    arguments = [*firmware(), "-o", "out", "--report=r.json", "-Map=m"]
    ld(*arguments)
    ld(*arguments, "--require-defined=absent", status=1)
    assert not Path("r.json").exists()
    assert "libgfx.a(font.o)" in Path("m").read_text()
    assert "memory map" not in Path("m").read_text()


def test_why_live_and_why_extract():
    questions = ["font::*", "early", "never_called", "absent"]
    arguments = [*firmware(), "-o", "out"]
    assert ld(*arguments, *(f"--why-live={each}" for each in questions)).stdout.splitlines() == [
        "font::glyphs in libgfx.a(font.o) is live",
        "  font::glyphs is used by lookup in libgfx.a(font.o)",
        "  lookup is used by draw in libgfx.a(draw.o)",
        "  draw is used by reset in main.o",
        "  reset is the entry point",
        "early in main.o is live",
        "  early is used by .init_array in main.o",
        "  .init_array lists constructors or destructors",
        "never_called in main.o is not live: nothing uses it",
        "no input section defines absent",
    ]
    traced = Path("out").read_bytes()
    ours = ld(*arguments, "--why-extract=-").stdout
    assert Path("out").read_bytes() == traced
    assert ours == run("ld.lld-22", *arguments, "--why-extract=-").stdout
    assert "'.text.never_called' in file 'main.o'" in ld(*arguments, "--print-gc-sections").stderr


def test_the_map_of_a_hosted_program_has_its_symbols_addresses():
    source = '#include <cstdio>\nthread_local int t = 1; int main() { return puts("") < t; }'
    run("g++", f"-B{linker_folder()}", compile_("a.cc", source), "-o", "out", "-Wl,-Map=m,--cref")
    parsed = parse_map("m")
    assert parsed.findSymbolByName("main").symbol.vram == Elf().address("main")
    assert re.search(r"^puts +\S*libc.so.6\n +a.o$", Path("m").read_text(), re.MULTILINE)
    report = sizes("out", "--map", "m")
    check_sums(report)
    found = {item["name"]: item for item in items_of(report)}
    assert (found["t"]["size"], found["t"]["object"]) == (4, "a.o")
    assert found["(.dynsym)"]["kind"] == "table"


def test_listings_longer_than_their_buffer_are_whole():
    names = [f"s{n:05}" for n in range(5000)] + ["t" * 100_000]
    compile_("a.s", "".join(f".globl {name}; {name}: ret\n" for name in names))
    ld("a.o", "-e0", "-o", "out", "-Map=m", "--cref")
    text = Path("m").read_text()
    symbols, table = text.split("Cross Reference Table")
    assert re.findall(r"^ +0x\w+ +([st]\w+)$", symbols, re.MULTILINE) == names
    assert table.split() == ["Symbol", "File", *(word for name in names for word in (name, "a.o"))]
    assert ld("a.o", "-e0", "-o", "out", "-M", "--cref").stdout == text
