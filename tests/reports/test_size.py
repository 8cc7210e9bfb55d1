"""`fitlink size`, on the output of three linkers, against objcopy and GNU ld's own figures."""

import json
import random
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import ld, write
from support import ROOT, command, run

import fitlink
from fitlink.reports.formats import to_json
from fitlink.reports.model import short_paths
from fitlink.reports.page import to_html
from reports.programs import GNU_LD, check_sums, compile_arm, firmware, items_of, link_with, sizes


def to_data(report):
    return json.loads(to_json(report))


def image_length(path, objcopy="arm-none-eabi-objcopy"):
    run(objcopy, "-O", "binary", path, "image.bin")
    return Path("image.bin").stat().st_size


@pytest.mark.parametrize("linker", ["fitlink", GNU_LD, "ld.lld-22"])
def test_every_byte_has_its_line(linker):
    link_with(linker, *firmware(), "-o", "out", "-Map=out.map")
    alone, report = sizes("out"), sizes("out", "--map", "out.map", "--script", "app.ld")
    flash, ram = report["regions"]
    for each in (alone, report):
        check_sums(each)
        assert each["flash"] == image_length("out") == flash["used"]
        assert each["ram"] == ram["used"]  # Although .init_array, in flash, is marked writable.
        assert each["totals"][0]["kinds"]["veneer"] >= 8
    assert (alone["version"], alone["regions"]) == (1, [])
    assert (flash["origin"], flash["length"]) == (0x8000000, 16384)
    lines = [(line["kind"], line["section"]) for line in flash["lines"]]
    assert lines[:3] == [("section", ".vectors"), ("padding", None), ("section", ".text")]
    assert lines[-1] == ("load image", ".data")
    assert (flash["kinds"]["script data"], ram["kinds"]["reserved"]) == (8, 512)
    glyphs = next(item for item in items_of(report) if item["name"] == "font::glyphs")
    assert (glyphs["size"], glyphs["archive"], glyphs["object"]) == (3000, "libgfx.a", "font.o")


NESTED = """
.text
.type whole, %function; .type twin, %function; .type _Z5innerv, %function
.globl whole; .weak twin
whole: twin: .skip 8
_Z5innerv: .skip 4
.size whole, 12; .size twin, 12; .size _Z5innerv, 4
.type _Z4nextv, %function
_Z4nextv: .skip 4
"""


def test_symbols_that_share_bytes_are_aliases():
    ld(compile_arm("a.s", NESTED), "-e0", "-Ttext=0x100", "-o", "out", "--report=r.json")
    for report in (json.loads(Path("r.json").read_text()), sizes("out")):
        whole, following = items_of(report)
        assert (whole["name"], following["name"]) == ("whole", "next()")
        assert (following["symbol"], following["aliases"]) == ("_Z4nextv", [])
        assert whole["aliases"] == [
            {"name": "twin", "symbol": "twin", "address": 0x100, "size": 12},
            {"name": "inner()", "symbol": "_Z5innerv", "address": 0x108, "size": 4},
        ]


def test_a_plan_s_buffers_have_their_names():
    plan = "[memory.ram]\norigin = 0x1000\nsize = 4096\n[buffer]\na.size = 100\nb.size = 60"
    start = compile_arm("a.c", "void _start(void) {}")
    ld(start, f"--plan={write('plan.toml', plan)}", "-o", "out", "--report=r.json")
    for report in (json.loads(Path("r.json").read_text()), sizes("out")):
        check_sums(report)
        assert {("a", 100), ("b", 60)} <= {(one["name"], one["size"]) for one in items_of(report)}


@given(st.sets(st.text("ab/", max_size=6)))
def test_short_paths_differ(paths):
    short = short_paths(paths)
    assert len(set(short.values())) == len(paths)
    assert all(path.endswith(short[path]) for path in paths)


@pytest.mark.parametrize(
    ("name", "prefix"), [("cortex-m", "arm-none-eabi-"), ("riscv", "riscv64-unknown-elf-")]
)
def test_flash_of_the_workloads_is_the_image(name, prefix, monkeypatch):
    run(sys.executable, ROOT / "benchmarks/workloads/make.py", ".", name)
    monkeypatch.chdir(name)
    for linker in ("fitlink", prefix + "ld"):
        link_with(linker, "@link.rsp", "-o", "out", "-Map=m")
        for report in (fitlink.size("out"), fitlink.size("out", map="m")):
            check_sums(to_data(report))
            assert report.flash.used == image_length("out", prefix + "objcopy")


pieces = st.tuples(
    st.sampled_from([">F", ">F", ">R AT>F", "zeros"]),
    st.integers(1, 300),
    st.sampled_from([1, 4, 64, 1024]),
    st.sampled_from(["", ". = ALIGN(16);", ". += 5;", "SHORT(1)"]),
)


@settings(max_examples=25)
@given(st.lists(pieces, min_size=1, max_size=8))
def test_random_layouts_agree_with_objcopy_and_gnu_ld(chosen):
    source, statements = [], []
    for i, (place, size, alignment, more) in enumerate([(">F", 4, 4, ""), *chosen]):
        kind = {">F": '"a"', ">R AT>F": '"aw"', "zeros": '"aw",%nobits'}[place]
        source.append(f".section .s{i},{kind}\n.balign {alignment}\nv{i}: .skip {size}\n")
        source.append(f".size v{i}, {size}\n")
        where = "" if place != "zeros" else "(NOLOAD)"
        statements.append(f".o{i} {where} : {{ *(.s{i}) {more} }} {place.replace('zeros', '>R')}")
    regions = "MEMORY { F : o = 0x1000, l = 1M  R : o = 0x20000000, l = 1M }"
    write("a.ld", regions + "\nSECTIONS {\n" + "\n".join(statements) + "\n}")
    arguments = ["-T", "a.ld", compile_arm("a.s", "".join(source)), "--print-memory-usage"]
    listing = fitlink.link(args=[*arguments, "--report=r.json"], output="ours").listing
    report = json.loads(Path("r.json").read_text())
    check_sums(report)
    assert report["flash"] == image_length("ours") == fitlink.size("ours").flash.used
    named = {item["name"]: item["size"] for item in items_of(report)}
    assert all(named[f"v{i}"] == piece[1] for i, piece in enumerate(chosen, 1))

    usage = run(GNU_LD, *arguments, "-o", "gnu", "-Map=m").stdout
    assert listing.splitlines()[2].split()[:2] == usage.splitlines()[2].split()[:2]
    theirs = fitlink.size("gnu", map="m")
    check_sums(to_data(theirs))
    assert theirs.flash.used == image_length("gnu")


def test_overlays_count_once_in_ram_and_far_memories_are_not_joined():
    source = "".join(
        f'.section .{name},"aw"\n.skip {n}\n' for name, n in zip("abc", (40, 24, 4), strict=True)
    )
    script = """SECTIONS {
        OVERLAY 0x20000000 : AT(0x100) { .a { *(.a) } .b { *(.b) } }
        .c 0x1ff00000 : AT(0x1ff00000) { *(.c) } }"""
    ld("-T", write("a.ld", script), compile_arm("a.s", source), "-o", "out")
    report = sizes("out")
    check_sums(report)
    assert (report["flash"], report["ram"]) == (68, 44)
    assert report["totals"][1]["kinds"]["overlap"] == -24


def test_ram_goes_by_where_sections_are_and_not_only_by_their_flags():
    source = (
        '.section .vectors,"awx"\n.skip 8\n.bss\n.skip %d\n.section .heap,"a",%%nobits\n.skip %d'
    )
    script = """SECTIONS { .text 0x8000000 : { *(.vectors) }
        .bss 0x20000000 : { *(.bss) . = ALIGN(4); } .heap : { *(.heap) } }"""
    for bss, heap in [(16, 100), (0, 0)]:
        inputs = [compile_arm("a.s", source % (bss, heap))]
        report = fitlink.size(fitlink.link(inputs, script=script.encode()).image)
        assert (report.flash.used, report.ram.used) == (8, bss + heap)


def test_the_terminal_view():
    ld(*firmware(), "-o", "out", "-Map=out.map")
    text = command("size", "out", "--map", "out.map", "--top", "2").stdout
    report = sizes("out")
    assert text.startswith(f"out: flash {report['flash']} bytes, ram {report['ram']} bytes\n")
    rows = [line.split() for line in text.splitlines()]
    bar, share = "█" * 6 + "░" * 24, f"{report['flash'] / 16384:.1%}"
    assert [
        "FLASH",
        str(report["flash"]),
        "16384",
        str(16384 - report["flash"]),
        bar,
        share,
    ] in rows
    assert ["3000", "font::glyphs", ".rodata", "libgfx.a(font.o)"] in rows
    assert ["512", "(reserved", "for", "stack_size)", ".stack"] in rows
    assert "counter" not in text


def test_names_cannot_drive_the_terminal():
    source = '.data\n"\x1b[2Jx": .skip 8\n.size "\x1b[2Jx", 8'
    ld(compile_arm("a.s", source), "-e0", "-o", "out")
    assert r"\x1b[2Jx" in command("size", "out").stdout


def test_diff_and_budgets():
    ld(*firmware(), "-o", "old")
    write("old.json", command("size", "old", "--json", "-T", "app.ld").stdout)
    ld(*firmware(pool=1512), "-o", "new")
    for old in ("old", "old.json"):
        diff = sizes("new", "--diff", old, "-T", "app.ld")["diff"]
        assert [each["change"] for each in diff["totals"] + diff["regions"]] == [0, 512, 0, 512]
        assert diff["sections"] == [{"name": ".bss", "old": 1000, "new": 1512, "change": 512}]
        assert [(each["name"], each["change"]) for each in diff["symbols"]] == [("pool", 512)]
    shrank = command("size", "old", "--diff", "new").stdout
    assert shrank.splitlines()[-1].split() == ["-512", "1512", "1000", ".bss", "pool"]

    flash = sizes("new")["flash"]
    for kept, broken in [
        (f"flash={flash}", f"flash={flash - 1}"),
        ("RAM=+512", "RAM=+511"),
        (".bss=+52%", ".bss=+51%"),
        ("FLASH=20%", "FLASH=19%"),
        ("flash=20%", "flash=19%"),
        (".rodata=3K", ".rodata=2K"),
    ]:
        arguments = ["size", "new", "-T", "app.ld", "--diff", "old.json", "--budget"]
        command(*arguments, kept)
        assert "over its budget" in command(*arguments, broken, status=1).stderr


POOL = ".bss\n.type pool, %%object\npool: .skip %d\n.size pool, . - pool"


@pytest.mark.parametrize("region", ["ram", "RAM"])
@pytest.mark.parametrize(
    "rest", [".stack 0x3000 : { . += 512; }", ".heap : { . = ABSOLUTE(0x5000); }"]
)
def test_growth_is_not_hidden_by_what_gives_way(region, rest):
    script = f"MEMORY {{ {region} : o = 0x1000, l = 16K }}"
    script += f"SECTIONS {{ .bss : {{ *(.bss) }} >{region} {rest} >{region} }}"
    for output, size in [("old", 100), ("new", 8100)]:
        ld("-T", write("a.ld", script), compile_arm("a.s", POOL % size), "-e0", "-o", output)
    for name in (region, "ram", "total:ram"):
        for limit, count in [(8000, 0), (7999, 1)]:
            report = fitlink.size("new", script="a.ld", diff="old", budget=f"{name}=+{limit}")
            assert len(report.problems) == count


def test_a_section_is_in_the_overlapping_region_that_holds_it():
    regions = "whole : o = 0x1000, l = 4K  low : o = 0x1000, l = 2K  high : o = 0x1800, l = 2K"
    for size, chosen, used in [(3000, "whole", [3008, 0, 0]), (1000, "low", [0, 1008, 0])]:
        sections = f".bss : {{ *(.bss) }} >{chosen} .stack : {{ . += 8; }} >{chosen}"
        write("a.ld", f"MEMORY {{ {regions} }} SECTIONS {{ {sections} }}")
        ld("-T", "a.ld", compile_arm("a.s", POOL % size), "-e0", "-o", "out")
        assert [each["used"] for each in sizes("out", "-T", "a.ld")["regions"]] == used


def test_the_order_of_aliases_makes_no_difference():
    for output, names in [("old", "abc"), ("new", "cba")]:
        source = "".join(f".globl {name}\n{name}:\n.size {name}, 8\n" for name in names)
        ld(compile_arm("a.s", source + ".skip 8"), "-e0", "-o", output)
    assert sizes("new", "--diff", "old")["diff"]["symbols"] == []


def test_refusals():
    arguments = firmware()
    ld(*arguments, "-o", "other", "-Map=other.map", "--no-gc-sections")
    ld(*arguments, "-o", "out")
    write("small.ld", "MEMORY { ROM : o = 0x8000000, l = 32 }")
    write("cut.map", Path("other.map").read_text().partition("Memory Configuration")[2])
    write("next.json", '{"format": "fitlink-size", "version": 2}')
    for words, status, message in [
        ("absent", 1, "absent: cannot read"),
        ("app.ld", 1, "not an ELF file"),
        ("main.o --map other.map", 1, "not a linked file"),
        ("out other --diff out", 2, "is for one file"),
        ("out --map cut.map", 1, "lacks its start or its end"),
        ("out --map app.ld", 1, "app.ld: not a map"),
        ("out --map other.map", 1, "other.map: this map is of another link"),
        ("out -T small.ld", 1, f"ROM overflows by {image_length('out') - 32} bytes"),
        ("out --diff app.ld", 1, "neither a linked ELF file nor"),
        ("out --diff next.json", 1, "version 2"),
        ("out --html ./out", 1, "would replace an input"),
        ("out --budget flsh=1", 1, "did you mean flash"),
        ("out --budget flash=9%", 1, "no length"),
        ("out --budget flash=+1", 2, "needs --diff"),
        ("out --budget flash=nan%", 2, "expected NAME=LIMIT"),
    ]:
        assert message in command("size", *words.split(), status=status).stderr


def test_maps_as_people_save_them_and_stripped_files():
    ld(*firmware(), "-o", "out", "-Map=m")
    expected, text = to_data(fitlink.size("out", map="m")), Path("m").read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        write("saved", text.replace("\n", " \t\r\n").encode(encoding))
        assert to_data(fitlink.size("out", map="saved")) == expected
    write("a.ld", "size = 4K; INCLUDE b.ld")
    write("b.ld", "MEMORY { ROM : o = 0x8000000, l = size * 2 }")
    for option in ("--strip-all", "--strip-sections"):
        run("llvm-objcopy-22", option, "out", "bare")
        report = fitlink.size("bare", script="a.ld")
        assert (report.flash.used, report.regions[0].length) == (expected["flash"], 8192)


def test_data_after_a_rule_that_matched_nothing_is_no_object():
    write("a.ld", "SECTIONS { .text : { *(.text) *(.none) LONG(5) } }")
    run(GNU_LD, compile_arm("a.s", NESTED), "-Ta.ld", "-o", "out", "-Map=m")
    last = items_of(sizes("out", "--map", "m"))[-1]
    assert (last["kind"], last["size"], last["object"]) == ("script data", 4, None)


def test_damaged_maps_are_reported_on_or_refused():
    chance, refused = random.Random(2), 0
    for linker in (GNU_LD, "ld.lld-22"):
        run(linker, *firmware(), "-o", "out", "-Map=m")
        for _ in range(100):
            text = bytearray(Path("m").read_bytes())
            for _ in range(6):
                at = chance.randrange(len(text))
                text[at : at + chance.randrange(9)] = chance.choice([b"", b" ", b"\n", b"0x", b"f"])
            try:
                check_sums(to_data(fitlink.size("out", map=text[: chance.choice([None, at])])))
            except fitlink.LinkError:
                refused += 1
    assert 0 < refused < 200


def test_damaged_files_are_reported_on_or_refused():
    image = bytes(fitlink.link(args=[*firmware(), "-n"]).image)
    chance, refused = random.Random(1), 0
    for _ in range(600):
        damaged = bytearray(image)
        for _ in range(4):
            near = chance.choice([chance.randrange(200), -chance.randrange(1, 1400)])
            damaged[near] = chance.choice([0, 1, 0x80, 0xFF, chance.randrange(256)])
        try:
            report = fitlink.size(damaged)
        except fitlink.LinkError:
            refused += 1
        else:
            check_sums(to_data(report))
            to_html(report)
    assert 0 < refused < 500


def test_a_visa_object():
    path = ROOT / "tests/visa/samples/kernel.isa"
    listing = sizes(path)
    [kernel] = listing["kernels"]
    assert listing["size"] == path.stat().st_size > kernel["size"] > 0
    rows = [line.split() for line in command("size", path).stdout.splitlines()]
    assert [str(kernel["size"]), "kernel", kernel["name"]] in rows
    assert "vISA" in command("size", path, "--html", "x", status=2).stderr
