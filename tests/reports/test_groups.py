"""Bytes by source file, folder, library and object, against llvm-symbolizer and GNU size."""

import contextlib
import csv
import json
import posixpath
import random
import sys
from collections import Counter
from pathlib import Path

import pytest
from linking import compile_, ld, linker_folder, write
from support import ROOT, command, run

import fitlink
from fitlink.elf.image import Image
from fitlink.reports.groups.groupings import GROUPINGS
from reports.programs import ARM, compile_arm, firmware, items_of, sizes

SOURCES = {
    "include/mix.h": "static inline int mix(int x) { return x * x * 31 + (x >> 3); }",
    "net/util.c": """#include "../include/mix.h"
        char packets[PACKETS]; const short checks[100] = {1};
        void unused(volatile int *p) { for (int i = 0; i < 99; i++) p[i] = p[i + 1] * p[i + 2]; }
        __attribute__((noinline)) int send(int x) { return mix(packets[x]++) + checks[x]; }""",
    "net/deep/util.c": "int level[9] = {1}; int deeper(int x) { return level[x]++; }",
    "main.c": """int send(int), deeper(int); volatile int in;
        void reset(void) { for (;;) in = send(in) + deeper(in); }
        __attribute__((section(".vectors"), used)) void *const vectors[16] = {0, reset};""",
}
SCRIPT = """MEMORY { FLASH : o = 0, l = 64K  RAM : o = 0x20000000, l = 8K }
ENTRY(reset) SECTIONS { .text : { %s *(.text*) *(.rodata*) } >FLASH
.data : { *(.data*) } >RAM AT>FLASH  .bss : { *(.bss*) } >RAM }"""
CXX = """#include <map>
#include <string>
struct Limits { static int table[50]; };
int Limits::table[50] = {1};
int main(int n, char **v) { std::map<std::string, int> m; return m[*v] + Limits::table[n]; }"""


def build(output, *flags, packets=500, vectors="KEEP(*(.vectors))", compiler=None):
    for name, text in SOURCES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        write(name, text)
    run(
        *(compiler or ["arm-none-eabi-gcc", f"-B{linker_folder()}"]),
        *[*ARM, "-g", *flags, f"-DPACKETS={packets}", "-nostdlib", "-Wl,--gc-sections"],
        *["-T", write("a.ld", SCRIPT % vectors), *list(SOURCES)[1:], "-o", output],
    )


def groups(report, grouping, total):
    rows = report.data(f"by_{grouping}")
    return {row["name"]: row["sizes"][total] for row in rows if row["sizes"][total]}


def code_by_source(path, lowest):
    """The bytes of functions in each file: ours, and those of llvm-symbolizer for each byte."""
    items = [item for item in items_of(sizes(path, "--by=source")) if item["kind"] == "function"]
    items = [item for item in items if item["address"] >= lowest]
    ours = sum((Counter(item["sources"]) for item in items), Counter())
    addresses = [hex(item["address"] + i) for item in items for i in range(item["size"])]
    tool = ["llvm-symbolizer-22", "--no-inlines", "--functions=none", f"--obj={path}"]
    lines = run(*tool, input="\n".join(addresses)).stdout.split()
    paths = (posixpath.normpath(line.rsplit(":", 2)[0]) for line in lines if line[0] != "?")
    here = Path.cwd().as_posix().removeprefix(Path.cwd().drive)
    return ours, Counter(each.removeprefix(f"{here}/") for each in paths)


CLANG = ["clang-22", "--target=thumbv7m-none-eabi", "-fuse-ld=lld"]


@pytest.mark.parametrize(
    ("flags", "compiler"),
    [
        ("", None),
        ("-gdwarf-3", None),
        ("-flto", None),
        ("-flto -gdwarf-4", ["arm-none-eabi-gcc"]),
        ("-flto", CLANG),
    ],
)
def test_code_and_variables_have_their_files(flags, compiler):
    build("out", *flags.split(), compiler=compiler)
    report = fitlink.size("out", by=["source", "folder"])
    ram = groups(report, "source", "ram")
    assert (ram["net/util.c"], ram["net/deep/util.c"], ram["main.c"]) == (500, 36, 4)
    assert groups(report, "folder", "ram")["net/deep"] == 36
    items = {item["name"]: item for item in items_of(sizes("out", "--by=source"))}
    assert items["vectors"]["sources"] == {"main.c": 64}  # At 0, where dropped things seem to be.
    assert items["send"]["sources"].keys() == {"net/util.c", "include/mix.h"}
    assert items["reset"]["sources"]["main.c"] > 0
    assert sum(items["send"]["sources"].values()) == items["send"]["size"]


def test_code_at_address_0_is_told_from_dropped_code():
    build("out", vectors="*(.text.deeper)")
    first = items_of(sizes("out", "--by=source"))[0]
    assert (first["name"], first["sources"]) == ("deeper", {"net/deep/util.c": first["size"]})


@pytest.mark.parametrize("program", ["lto", "cortex-m", "c++"])
def test_code_agrees_with_llvm_symbolizer(program, monkeypatch):
    if program == "lto":
        build("out", "-flto")
    elif program == "c++":
        run("g++", f"-B{linker_folder()}", "-g", "-O1", write("a.cc", CXX), "-o", "out")
        variables = fitlink.size("out", by="source", filter="kind:variable")
        assert groups(variables, "source", "file")["a.cc"] == 200
    else:
        run(sys.executable, ROOT / "benchmarks/workloads/make.py", ".", program)
        monkeypatch.chdir(program)
        ld("@link.rsp", "-o", "out")
    # This firmware starts at 0, where llvm-symbolizer finds the lines of code that was dropped.
    ours, theirs = code_by_source("out", 0x1000 if program == "cortex-m" else 0)
    assert len(ours) > 2 and ours == theirs


def test_every_grouping_adds_up_and_json_gives_the_same_groups():
    build("out", "-Wl,-Map=m")
    report = fitlink.size("out", map="m", by=GROUPINGS)
    for grouping in GROUPINGS:
        for total, size in report.totals().items():
            assert sum(groups(report, grouping, total).values()) == size
    write("base.json", fitlink.format_size(report, "json"))
    again = fitlink.size("out", map="m", by=GROUPINGS, diff="base.json")
    assert not any(again.data(f"by_{grouping}") for grouping in GROUPINGS)


def test_filters():
    build("out")
    for patterns, expected in [
        (["source:net"], {"packets", "level"}),
        (["source:deep/*.c"], {"level"}),
        (["p*", "in"], {"packets", "in"}),
        (["source:net", "p*"], {"packets"}),
        (["source::net"], set()),
    ]:
        assert groups(fitlink.size("out", filter=patterns), "symbol", "ram").keys() == expected


def test_diffs_and_budgets_of_folders():
    build("old")
    build("new", packets=628)
    write("old.json", command("size", "old", "--json", "--by=source").stdout)
    for old in ("old", "old.json"):
        [row] = fitlink.size("new", by="folder", diff=old).data("by_folder")
        assert (row["name"], row["old"]["ram"], row["sizes"]["ram"]) == ("net", 500, 628)
        for name, kept, broken in [
            ("ram:folder:net", "664", "663"),
            ("ram:folder:net", "+128", "+127"),
            ("source:net/util.c", "+128", "+127"),
            ("RAM:symbol:pack*", "8%", "7%"),
        ]:
            options = {"diff": old, "script": "a.ld"}
            assert not fitlink.size("new", budget=f"{name}={kept}", **options).problems
            [problem] = fitlink.size("new", budget=f"{name}={broken}", **options).problems
            assert problem.code == "over-budget"
    write("plain.json", command("size", "old", "--json").stdout)
    for words, message in [
        ("--budget folder:nett=1K", "did you mean net"),
        ("--budget rom:folder:net=1K", "no total or region rom"),
        ("--by library", "give --map"),
        ("--by sorce", "did you mean source"),
        ("--by source --diff plain.json", "made with --by source"),
        ("--budget folder:net=+1 --diff plain.json", "made with --by source"),
    ]:
        assert message in command("size", "new", *words.split(), status=1).stderr


def test_a_report_of_the_first_release_has_its_libraries():
    ld(*firmware(), "-o", "old", "-Map=old.map")
    data = sizes("old", "--map", "old.map")
    del data["file_size"], data["hosted"]
    for item in items_of(data):
        del item["symbol"], item["aliases"]
    write("old.json", json.dumps(data))
    ld(*firmware(pool=1100), "-o", "new", "-Map=new.map")
    budgets = ["library:libgfx.a=+0", "object:font.o=+0", "object:main.o=+99"]
    report = fitlink.size("new", map="new.map", diff="old.json", by="library", budget=budgets)
    assert groups(report, "library", "ram")["main.o"] > 1100
    assert "libgfx.a" not in groups(report, "library", "flash")
    assert [each.message.split()[0] for each in report.problems] == ["object:main.o"]


@pytest.mark.parametrize("thin", ["", "T"])
def test_objects_and_archives_agree_with_gnu_size(thin):
    firmware()
    common = compile_arm("common.c", "int shared[25], more;", "-fcommon")
    members = ["main.o", "draw.o", "font.o", str(common)]
    run("arm-none-eabi-ar", "rcs" + thin, "all.a", *members)
    report = fitlink.size("all.a", by=["object", "symbol"])
    flash, ram = (groups(report, "object", total) for total in ("flash", "ram"))
    for member in members:
        text, data, bss = map(int, run("size", "--common", member).stdout.split()[6:9])
        name = f"all.a({member})"
        assert (flash.get(name, 0), ram.get(name, 0)) == (text + data, data + bss)
        assert fitlink.size(member).totals() == {"flash": text + data, "ram": data + bss}
    assert groups(report, "symbol", "flash")["font::glyphs"] == 3000
    assert groups(report, "symbol", "ram")["shared"] == 100
    rows = [line.split() for line in command("size", *members).stdout.splitlines()]
    assert rows[-1] == [str(report.flash.used), str(report.ram.used), "(all)"]


@pytest.mark.parametrize("compiler", ["gcc", "clang-22"])
def test_bytecode_has_no_size(compiler):
    bytecode = compile_("a.c", "int f(void) { return 1; }", "-flto", compiler=compiler)
    assert "LTO bytecode" in command("size", bytecode, status=1).stderr


@pytest.mark.parametrize("kind", ["-pie", "-static", "-shared", "-c"])
def test_a_host_has_file_and_memory_sizes(kind):
    run("gcc", "-g", kind, write("a.c", "char pool[100000]; int main() {}"), "-o", "out")
    report = fitlink.size("out", by="kind", budget="file=1")
    memory = int(run("size", "out").stdout.split()[9])
    assert report.totals() == {"file": Path("out").stat().st_size, "memory": memory}
    kinds = groups(report, "kind", "file")
    assert sum(kinds.values()) == report.file_size and kinds["debug"] > 0 and report.problems
    text = command("size", "out").stdout + command("size", "out", "--diff", "out").stdout
    assert ".debug_info" in text and "flash" not in text


def test_markdown_and_csv():
    for output, size in [("old", 8), ("new", 24)]:
        source = f'.data\n"a|`b,@c": .skip {size}\n.size "a|`b,@c", {size}'
        ld(compile_arm("a.s", source), "-e0", "-Tdata=0x1000", "-o", output)
    words = ["size", "new", "--diff=old", "--by=symbol"]
    table = list(csv.reader(command(*words, "--csv").stdout.splitlines()))
    assert table[0] == ["file", "grouping", "name", "total", "bytes", "change"]
    assert ["new", "symbol", "a|`b,@c", "ram", "24", "16"] in table
    text = command(*words, "--markdown", "--budget=ram=+8", status=1).stdout
    assert "| +16 | +16 | 24 | 24 | `` a\\|`b,@c `` |\n" in text
    assert "**Error:** `ram is over its budget by 8 bytes (24 of 16)`" in text
    report = fitlink.size("new", diff="old", by="symbol", budget="ram=+8")
    assert fitlink.format_size(report, "markdown") == text


@pytest.mark.parametrize("name", ["=SUM(1)", "+a", "-a", "@a", " =a", "'a"])
def test_csv_has_no_formulas(name):
    made = compile_arm("a.s", f'.data\n"{name}": .skip 8\n.size "{name}", 8')
    Path(made).rename("=a.o")
    text = fitlink.format_size(fitlink.size("=a.o", by="symbol"), "csv")
    assert ["'=a.o", "symbol", f"'{name}", "ram", "8", ""] in csv.reader(text.splitlines())


def test_markdown_has_names_only_as_code():
    old = "@team #1 www.a.example"
    Path(old).write_bytes(Path(made := compile_arm("a.c", "int a = 1;")).read_bytes())
    text = fitlink.format_size(fitlink.size(made, diff=old), "markdown")
    assert "**Changes since `@team` `#1` `www.a.example`**" in text
    both = [fitlink.size(made), fitlink.size(compile_("b.c", "int b = 1;"))]
    assert "| 4 | 4 |  |  | `a.o` |" in fitlink.format_size(both, "markdown")


def test_a_report_that_does_not_name_buffers_shows_no_change_in_them():
    def link(size):
        memory = {"ram": fitlink.Memory(origin=0x1000, size=8192)}
        plan = fitlink.Plan(memory=memory, buffer={"input": fitlink.Buffer(size=size)})
        return fitlink.link([compile_arm("a.c", "void f() {}")], plan=plan, entry="f").image

    old = json.loads(fitlink.format_size(fitlink.size(link(64)), "json"))
    [section] = [each for each in old["sections"] if each["name"] == ".plan.buffers"]
    run_of_bytes = {"name": "(no symbol)", "kind": "unnamed", "archive": None, "object": None}
    section["items"] = [run_of_bytes | {"address": section["address"], "size": 64}]
    saved = json.dumps(old).encode()
    same = fitlink.size(link(64), diff=saved, by=["symbol", "kind"], budget="symbol:input=+0")
    assert same.data("diff")["symbols"] == same.data("by_symbol") == same.data("by_kind") == []
    assert not same.problems
    assert fitlink.size(link(128), diff=saved, budget="ram=+0").problems


def test_kinds_are_compared_only_if_both_sides_or_neither_have_a_map():
    ld(compile_arm("a.c", "int a = 1;"), "-e0", "-Map=a.map", "-o", "out")
    assert fitlink.size("out", diff="out", by="kind").data("by_kind") == []
    with pytest.raises(fitlink.LinkError, match="only one of the two reports has a map"):
        fitlink.size("out", map="a.map", diff="out", by="kind")


def test_damaged_debug_information_and_objects_are_read_or_refused():
    build("out", "-flto")
    image = Image.open("out")
    debug = [each for each in image.sections if each.name.startswith(b".debug")]
    member, chance = Path(compile_arm("b.c", SOURCES["main.c"])).read_bytes(), random.Random(1)
    for _ in range(300):
        linked, loose = bytearray(image.data), bytearray(member)
        for section in chance.choices(debug, k=3):
            linked[section.offset + chance.randrange(section.size)] = chance.randrange(256)
            loose[chance.randrange(len(loose))] = chance.choice([0, 0xFF, chance.randrange(256)])
        for data, grouping in [(linked, "source"), (loose, "symbol")]:
            with contextlib.suppress(fitlink.LinkError):
                report = fitlink.size(data, by=grouping)
                for total, size in report.totals().items():
                    assert sum(groups(report, grouping, total).values()) == size
