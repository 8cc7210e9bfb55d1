"""Plans and CSV files through `place`, the command, and the linkers that take its scripts."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support import command, run

from fitlink import LinkError
from fitlink.plan import PlacedSection, place

BOARD = """
[memory.flash]
size = "16K"
holds = ["code"]
[memory.ram]
origin = 0x20000000
size = "4K"
banks = 4
[buffer.ping]
size = 1024
align = 32
apart_from = ["bad", "stack"]
[buffer.bad]
size = 600
[stack]
"""
TILES = """
[memory.here]
preset = "aie2p"
tile = [1, 3]
[memory.below]
preset = "aie2p"
tile = [1, 2]
[memory.far]
preset = "aie2p"
tile = [2, 3]
[buffer.shared]
memory = "below"
size = 100
[buffer.own]
memory = "here"
size = "20K"
[buffer.unseen]
memory = "far"
size = 8
[buffer.table]
memory = "here"
size = 512
section = ".aie.bank3"
[buffer.other_stack]
memory = "below"
size = 2048
stack = true
[stack]
memory = "here"
size = 1024
banks = [0]
"""
CSV = "id,lower,upper,size\na,0,3,4\nb,3,9,4\nc,0,9,6\n"


def board(more="", **options):
    return place(tomllib.loads(BOARD + more), **options)


def symbols_of(path):
    with open(path, "rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        return {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}


def test_a_link_gives_its_stack_need_and_sections():
    sections = [
        PlacedSection(name=".text", size=5000, align=4, content="code"),
        PlacedSection(name=".aie.bank2", size=100, content="data"),
    ]
    placed = board("margin = 10", stack_needed=100, stack_align=8, sections=sections)
    symbols = placed.symbols()
    assert symbols["__stack_high"] - symbols["__stack_low"] == 112
    assert (placed.regions[".text"], placed.conflicts) == ("flash", 0)
    assert 0x20000800 <= placed.addresses[".aie.bank2"] <= 0x20000C00 - 100


@pytest.mark.parametrize("key", ["size", "max"])
def test_stack_limits(key):
    board(f"{key} = 128", stack_needed=128)
    with pytest.raises(LinkError, match=f"stack.{key} is 128: 16 bytes are missing"):
        board(f"{key} = 128", stack_needed=129)


def test_stack_takes_the_largest_free_block():
    plan = {
        "memory": {"ram": {"size": 4096}},
        "buffer": {"pin": {"size": 1000, "address": 1000}},
        "stack": {"fill": True},
    }
    symbols = place(plan, stack_needed=64).symbols()
    assert (symbols["__stack_low"], symbols["__stack_high"]) == (2000, 4096)
    with pytest.raises(LinkError, match="16 bytes are missing"):
        place(plan, stack_needed=2097)
    assert board("fill = true").conflicts == 0


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("", "stack: size is missing"),
        ("size=8\nmemory='rma'", "stack.memory: unknown memory 'rma'\n  did you mean ram?"),
        ("size=8\napart_from=['pong']", "unknown buffer 'pong'\n  did you mean ping?"),
        ("size=8\nbanks=[4]", "stack.banks: expected banks from 0 to 3"),
        ("size=8\n[memory.more]\nsize=8", "stack: memory is missing: it could be ram or more"),
        ("size=8\naddress=0", "no address meets all its rules (ram starts at 0x20000000"),
        ("size=8\n[buffer.x]\nsize=1\nlive=[2,2]", "buffer.x.live: the end is excluded"),
        ("size=8\n[memory.x]\nsize=9\nbanks=2\nholds='code'", "do not divide into 2 equal banks"),
        ("size=8\n[buffer.x]\nsize=0x7000000000000000", "more than the limit"),
    ],
)
def test_mistakes(more, message):
    with pytest.raises(LinkError, match=re.escape(message)):
        board(more)


def test_each_core_has_its_own_view():
    placed = place(tomllib.loads(TILES))
    here, below = placed.symbols(), placed.symbols("below")
    assert below["shared"] == placed.addresses["shared"] == here["shared"] + 0x30000
    assert below["own"] == here["own"] - 0x10000
    assert placed.symbols("far")["own"] == here["own"] - 0x20000
    assert "unseen" not in here
    assert here["shared"] % 64 == 0
    assert below["_sp_start_value_DM_stack"] == placed.addresses["other_stack"]


@pytest.mark.parametrize(
    ("row", "own", "column", "seen"), [(1, 0x38000, 0, 0x28000), (2, 0x28000, 2, 0x38000)]
)
def test_first_generation_rows_alternate(row, own, column, seen):
    memories = {
        "a": {"preset": "aie1", "tile": [1, row]},
        "b": {"preset": "aie1", "tile": [column, row]},
    }
    buffers = {"x": {"memory": "a", "size": 4}, "y": {"memory": "b", "size": 4}}
    assert place({"memory": memories, "buffer": buffers}).symbols("a") == {"x": own, "y": seen}


def test_lld_takes_the_script_for_a_core():
    Path("tiles.toml").write_text(TILES)
    command("place", "tiles.toml", "--script", "core.ld")
    sources = {
        "core": """.section .text.core,"ax"\n.globl core_1_3\ncore_1_3:
            .word shared, own, lookup, counter, _sp_start_value_DM_stack
            .section .aie.bank3,"aw"\nlookup: .zero 512\n.bss\ncounter: .zero 20000\n""",
        "crt0": ".globl __start\n__start: .word main\n",
    }
    for name, source in sources.items():
        run(
            "clang-22",
            "--target=riscv32",
            "-c",
            "-xassembler",
            "-",
            "-o",
            f"{name}.o",
            input=source,
        )
    run("ld.lld-22", "--gc-sections", "-T", "core.ld", "core.o", "crt0.o")
    linked, placed = symbols_of("a.out"), place("tiles.toml")
    assert placed.symbols().items() <= linked.items()
    assert (linked["__start"], linked["main"]) == (0, linked["core_1_3"])
    assert linked["lookup"] == placed.addresses["table"] >= 0x7C000
    for item in placed.residents("here"):
        start = placed.addresses[item.name]
        assert start + item.size <= linked["counter"] or linked["counter"] + 20000 <= start


@pytest.mark.parametrize("linker", ["ld.bfd", "ld.lld-22"])
def test_awkward_names_survive_a_script(linker):
    names = ["ALIGN", "bad", "0", "a b", "x/*y", "a;b"]
    plan = tomllib.loads(BOARD + "size = 64")
    plan["buffer"] |= {name: {"size": 4} for name in names}
    placed = place(plan)
    Path("plan.ld").write_text(placed.to_script())
    run("as", "-o", "empty.o", input="nop\n")
    run(linker, "-e0", "empty.o", "plan.ld")
    assert placed.symbols().items() <= symbols_of("a.out").items()


def test_bcf_reserves_all_but_the_free_bytes():
    placed = place(tomllib.loads(TILES))
    lines = [line.split() for line in placed.to_bcf().splitlines()]
    assert ["_symbol", "shared", hex(placed.symbols()["shared"]), "0x64"] in lines
    assert ["_stack", "DM_stack", hex(placed.addresses["stack"]), "0x400"] in lines
    reserved = [(int(line[2], 16), int(line[3], 16)) for line in lines if line[0] == "_reserved"]
    assert sum(size for _, size in reserved) == (1 << 20) - 65536 + 20 * 1024
    assert any(0 <= placed.addresses["own"] - start < size for start, size in reserved)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n").replace("id,lower", "ID,Lower"),
        "My model\n\n" + CSV.replace(",", ";").replace("\nb", "\n;;;\nb"),
        CSV.replace(",", "\t").replace("\t4", "\t4.0"),
        'size, note, "buffer_id", start, end\n4,,a,0,2\n4,"x, y",b,3,8\n0x6,,c,0,8',
    ],
)
def test_csv_as_people_save_it(text):
    Path("clean.csv").write_text(CSV)
    Path("saved.CSV").write_bytes(text.encode())
    assert place("saved.CSV").to_json() == place("clean.csv").to_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "in.csv: expected a header row"),
        (CSV.replace("size", "sise"), "in.csv:1: unknown column 'sise'\n  did you mean size?"),
        (CSV + "a,1,2,3", "in.csv:5: id: 'a' is given twice"),
        (CSV + "d,1,2,1.000", "in.csv:5: size: expected a whole number in plain digits"),
        (CSV + "d,1,2,1,024", "in.csv:5: there are 5 cells under 4 headings"),
        (CSV + "Total,3,21,14", "in.csv:5: 'Total' is the sum of the rows above"),
        (CSV + "d,2,2,1", "in.csv:5: upper: 2 is excluded"),
        (CSV + '"d,1,2,1', "in.csv:5: unexpected end of data"),
    ],
)
def test_csv_mistakes(text, message):
    Path("in.csv").write_text(text)
    with pytest.raises(LinkError, match=re.escape(message)):
        place("in.csv")


def test_command():
    Path("in.csv").write_text(CSV.replace("c,", "<script>,"))
    report = json.loads(
        command("place", "in.csv", "--json", "--html=p.html", "--csv=out.csv").stdout
    )
    assert (report["peak"], report["conflicts"], report["optimal"]) == (10, 0, True)
    assert place("out.csv").addresses == report["addresses"]
    assert r'["\u003cscript>","0x0",6,' in Path("p.html").read_text()
    assert "peak 10 of 1024 bytes" in command("place", "in.csv", "--capacity=1K").stdout
    assert "1 bytes are missing" in command("place", "in.csv", "--capacity=9", status=1).stderr
    assert "replace an input" in command("place", "in.csv", "--csv=in.csv", status=1).stderr
    command("place", "in.csv", "--capacity=lots", status=2)
