"""Linking AI Engine objects: relocations, banks, the stack, and several cores of one plan."""

import json
import random
import re
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, ld, write
from support import run, shared
from targets.aie import peano
from targets.aie.peano import CONSTANT, DATA, Piece, function

import fitlink
from fitlink import LinkError

TILE = """
[memory.tile]
preset = "aie2"
tile = [0, 2]
[buffer.a]
size = "15K"
apart_from = ["b", "stack"]
[buffer.b]
size = "16K"
"""
START_UP = [
    function("_main_init", calls=["main"]),
    function("__start", calls=["_main_init"], uses=["_sp_start_value_DM_stack"]),
]
TWO_CORES = """
[memory.low]
preset = "aie2"
tile = [0, 2]
[memory.high]
preset = "aie2"
tile = [0, 3]
[buffer.sent]
memory = "low"
size = 4096
[buffer.returned]
memory = "high"
size = 4096
apart_from = ["stack"]
"""


def link(pieces, plan=None, *args, generation="aie2", **options):
    plan = plan and tomllib.loads(plan.replace("aie2", generation))
    return fitlink.link([peano.build(pieces, generation)], plan=plan, args=args, **options)


def refusal(*arguments, **options):
    with pytest.raises(LinkError) as failure:
        link(*arguments, **options)
    return failure.value.diagnostics[0]


def stack_size(linked):
    return linked.symbols["__stack_high"].address - linked.symbols["__stack_low"].address


def relocate(generation, cases):
    """Apply each (type, value, bundle) in one link, and return the bundles."""
    rows = [(16 * n, kind, f"s{n}") for n, (kind, _, _) in enumerate(cases)]
    code = b"".join(bundle.ljust(16, b"\xa5") for _, _, bundle in cases)
    values = [f"--defsym=s{n}={value}" for n, (_, value, _) in enumerate(cases)]
    piece = Piece(".text", "__start", code, relocations=rows)
    script = b"SECTIONS { .text 0 : { *(.text) } }"
    text = link([piece], None, *values, generation=generation, script=script).read(".text")
    assert all(set(text[16 * n :][len(case[2]) : 16]) <= {0xA5} for n, case in enumerate(cases))
    return [text[16 * n :][: len(bundle)] for n, (_, _, bundle) in enumerate(cases)]


def test_bundles_match_peano():
    vectors = json.loads(shared("placement/cases/aie2_relocation_vectors.json").read_text())
    cases = [(each["type"], each["value"], bytes.fromhex(each["before"])) for each in vectors]
    assert [bundle.hex() for bundle in relocate("aie2", cases)] == [v["after"] for v in vectors]


@pytest.mark.parametrize("generation", ["aie2", "aie2p"])
def test_every_type_fills_its_fields_and_no_other_bit(generation):
    rng, cases, expected = random.Random(7), [], []
    for row in json.loads(shared("placement/aie_relocations.json").read_text())[generation]:
        for value in 0, (1 << row["value_bits"]) - 1, rng.getrandbits(row["value_bits"]):
            bundle = rng.randbytes(row["bytes"])
            bits = int.from_bytes(bundle, "little")
            for field in row["fields"]:
                mask, at = (1 << field["width"]) - 1, field["bundle_lsb"]
                bits = bits & ~(mask << at) | (value >> field["value_lsb"] & mask) << at
            cases.append((row["type"], value, bundle))
            expected.append(bits.to_bytes(row["bytes"], "little"))
    assert relocate(generation, cases) == expected


def test_limits_of_relocations():
    assert relocate("aie2", [(0, 0xFFFFF, bytes(16))]) == [(0xFFFFF << 45).to_bytes(16, "little")]
    with pytest.raises(LinkError, match="R_AIE_0"):
        relocate("aie2", [(0, 1 << 20, bytes(16))])
    with pytest.raises(LinkError, match="type 54"):
        relocate("aie2", [(54, 0, bytes(16))])
    short = Piece(".text", "__start", bytes(14), relocations=[(0, 0, "__start")])
    assert "outside" in refusal([short]).message


def test_generations_do_not_mix():
    objects = [peano.build([function(name)], name) for name in ("aie2", "aie2p")]
    with pytest.raises(LinkError, match="<input 1>: built for aie2p, but <input 0> is for aie2"):
        fitlink.link(objects)
    assert "not for aie1" in refusal([function("f")], generation="aie1").message
    with pytest.raises(LinkError, match=r"memory\.tile\.preset: the objects are built for aie2p"):
        fitlink.link(objects[1:], plan=tomllib.loads(TILE))


@pytest.mark.parametrize(("generation", "needed"), [("aie2", 32 + 64 + 992), ("aie2p", 1152)])
def test_stack_is_the_deepest_chain(generation, needed):
    pieces = [
        function("core_0_2", 64, calls=["wide", "deep"], uses=["a", "b"]),
        function("wide", 960),
        function("deep", 128, calls=["deeper"]),
        function("deeper", 800, calls=["leaf"]),
        function("leaf", 64),
        function("unused", 8192),
        *START_UP,
    ]
    linked = link(pieces, TILE, generation=generation, gc_sections=True)
    address = {name: symbol.address for name, symbol in linked.symbols.items()}
    assert (stack_size(linked), linked.placement.conflicts, linked.warnings) == (needed, 0, [])
    assert (address["__start"], address["main"]) == (0, address["core_0_2"])
    text = linked.read(".text")
    assert peano.loaded_address(text[16:]) == address["__stack_low"]
    assert peano.loaded_address(text[address["main"] + 32 :]) == address["a"]
    assert Elf(linked.image).file["e_flags"] == peano.FLAGS[generation]
    assert not any(name.startswith(".rela") for name in linked.sections)


def test_a_partial_link_keeps_calls_and_frames():
    call = Piece(".text.main", "main", bytes(16), relocations=[(0, 0, "leaf")], frame=64)
    objects = [peano.build(pieces) for pieces in ([call], [function("leaf", 128)], START_UP)]
    joined = fitlink.link(objects, args=["-r"]).image
    assert stack_size(fitlink.link([joined], plan=tomllib.loads(TILE))) == 32 + 64 + 128


def test_a_callee_with_no_record_is_never_zero():
    pieces = [function("main", 64, calls=["__mulsf3", "__udivsi3"]), *START_UP]
    pieces += [function("__mulsf3"), function("__udivsi3")]
    found = refusal(pieces, TILE)
    assert found.code == "stack-unbounded"
    assert "__udivsi3 has no record" in str(found)
    assert stack_size(link(pieces, TILE + "[stack.frames]\n__udivsi3 = 0")) == 32 + 64 + 64
    stated = link(pieces, TILE + "[stack]\nsize = 1024")
    assert (stack_size(stated), stated.warnings[0].code) == (1024, "stack-unbounded")
    assert not link(pieces, TILE + "[stack]\nsize = 1024", "--no-stack-check").warnings
    small = TILE + "[stack]\nsize = 128\n[stack.frames]\n__udivsi3 = 0"
    assert "needs 160 bytes, and stack.size is 128" in refusal(pieces, small).message


TABLES = [
    function("main", 0, uses=["left", "right", "constant", "counter"]),
    Piece(".aie.bank1", "left", b"L" * 512, CONSTANT),
    Piece(".aie.bank3", "right", b"R" * 512, DATA),
    Piece(".rodata", "constant", b"C" * 100, CONSTANT),
    Piece(".bss", "counter", 100, DATA),
    *START_UP,
]


@pytest.mark.parametrize("plan", [TILE, None, "[memory.d]\norigin=0x70000\nsize='64K'\nbanks=4"])
def test_data_lies_in_the_tile_and_in_its_bank(plan):
    linked = link(TABLES, plan)
    elf = Elf(linked.image)
    assert [(elf.address(name) - 0x70000) >> 14 for name in ("left", "right")] == [1, 3]
    for name, byte in ("left", b"L"), ("right", b"R"), ("constant", b"C"), ("counter", b"\0"):
        assert 0x70000 <= elf.address(name) < 0x80000
        assert elf.read(elf.address(name), 100) == byte * 100
    # The host writes whole segments, so none may reach over a buffer or the stack.
    placed = [(symbol.address, symbol.size) for n, symbol in linked.symbols.items() if n in "ab"]
    for segment in elf.segments_of("PT_LOAD"):
        start, size = segment["p_paddr"], segment["p_filesz"]
        assert (start, size) == (segment["p_vaddr"], segment["p_memsz"])
        for address, length in [*placed, (elf.address("__stack_low"), stack_size(linked))]:
            assert address + length <= start or start + size <= address


@settings(max_examples=25)
@given(st.lists(st.integers(1, 9000), min_size=8, max_size=8), st.sampled_from(["aie2", "aie2p"]))
def test_nothing_in_a_tile_overlaps(sizes, generation):
    frame, table, zeros, constants, *buffers = sizes
    pieces = [
        function("main", frame),
        Piece(f".aie.bank{frame % 4}", "table", bytes(table), DATA),
        Piece(".bss", "zeros", zeros, DATA),
        Piece("mine", "constants", bytes(constants), CONSTANT),
    ]
    plan = "[memory.tile]\npreset = 'aie2'\n" + "".join(
        f"[buffer.b{n}]\nsize = {size // 2}\napart_from = 'stack'\n"
        for n, size in enumerate(buffers)
    )
    elf = Elf(link(pieces + START_UP, plan, generation=generation).image)
    ranges = [(elf.address("__stack_low"), frame + 32)]
    for name in "table", "zeros", "constants", "b0", "b1", "b2", "b3":
        ranges.append((elf.address(name), elf.symbols[name]["st_size"]))
    end = 0x70000
    for start, size in sorted(ranges):
        assert (start >= end or not size) and start % 32 == 0
        end = max(end, start + size)
    assert end <= 0x80000
    assert elf.address("table") >> 14 & 3 == frame % 4


def test_a_script_must_respect_the_banks():
    script = b"""ENTRY(__start) SECTIONS {
        .text 0 : { *(.text.__start) *(.text.*) }
        .data 0x70400 : { *(.rodata .bss) }
    }"""
    found = refusal(TABLES, None, "--defsym=_sp_start_value_DM_stack=0x70000", script=script)
    assert (found.code, found.place) == ("wrong-bank", "<input 0>")
    linked = link(TABLES, TILE, script=script)
    assert [(linked.symbols[name].address - 0x70000) >> 14 for name in ("left", "right")] == [1, 3]


def test_the_script_of_fitlink_place_links_here_too():
    rooms = "".join(f"[buffer.t{n}]\nsize = 512\nsection = '.aie.bank{n}'\n" for n in (1, 3))
    placed = fitlink.place(tomllib.loads(TILE + rooms + "[stack]\nsize = 1024"))
    files = write("kernel.o", peano.build(TABLES[:-1])), write("crt0.o", peano.build(TABLES[-1:]))
    script = placed.to_script().replace("PROVIDE(main = core_0_2);", "")
    ld(*files, "-T", write("core.ld", script), "-o", "out", "--gc-sections")
    assert Elf().address("__start") == 0
    assert Elf().address("a") == placed.addresses["a"]


def load(elf):
    """What aie-rt's loader writes, by address. It goes by p_memsz, and clears only pure zeros."""
    memory, file = {}, elf.file.stream.getvalue()
    for segment in elf.segments_of("PT_LOAD"):
        is_stored = segment["p_filesz"] or segment["p_paddr"] < 0x4000
        data = file[segment["p_offset"] :] if is_stored else bytes(segment["p_memsz"])
        memory |= {segment["p_paddr"] + i: data[i] for i in range(segment["p_memsz"])}
    return memory


DRIVER = ["--nmagic", "-z", "dead-reloc-in-nonalloc=.debug_info=0xfffff", "--orphan-handling=error"]
CORE = """ENTRY(__start) %s SECTIONS {
    .text 0 : { *(.text*) } %s
    .data 0x70400 : { *(.data .rodata) } %s
    .bss : { *(.bss) } .more : { *(.more) }
    .comment : { *(.comment*) } .symtab : { *(.symtab) } .shstrtab : { *(.shstrtab) }
    .strtab : { *(.strtab) }
}"""


@pytest.mark.parametrize("first", [(".rodata", CONSTANT), (".data", DATA)])
@pytest.mark.parametrize("options", [DRIVER, []])
@pytest.mark.parametrize("parts", [("", "", ""), ("PHDRS { a PT_LOAD; b PT_LOAD; }", ":a", ":b")])
def test_the_loader_gives_zeros_their_value(first, options, parts):
    pieces = [function("__start"), Piece(first[0], "first", b"F" * 32, first[1])]
    pieces += [Piece(".bss", "zeros", 64, DATA), Piece(".more", "more", 64, DATA)]
    memory = load(Elf(link(pieces, None, *options, script=(CORE % parts).encode()).image))
    assert bytes(memory[0x70400 + i] for i in range(160)) == b"F" * 32 + bytes(128)


def test_the_drivers_options_need_no_script():
    linked = link(TABLES, None, *DRIVER[:-1])
    assert load(Elf(linked.image)) == load(Elf(link(TABLES).image))


@pytest.mark.parametrize("data", ["const int first = 7;", "int first = 7;", ""])
def test_the_script_of_fitlink_place_suits_lld_and_the_loader(data):
    """Stock lld and RISC-V stand in for Peano's lld and its objects."""
    source = write("a.c", f"{data} char zeros[64]; void __start(void) {{}}")
    flags = ["--target=riscv32", "-g", "-gdwarf-4", "-msmall-data-limit=0", "-fstack-size-section"]
    run("clang-22", *flags, "-c", source)
    run("llvm-objcopy-22", "-R.riscv.attributes", "a.o")
    script = fitlink.place(tomllib.loads(TILE + "[stack]\nsize = 1024")).to_script()
    run("ld.lld-22", *DRIVER, "--fatal-warnings", "-T", write("a.ld", script), "a.o", "-o", "out")
    elf = Elf()
    memory = load(elf)
    assert [memory[elf.address("zeros") + i] for i in range(64)] == [0] * 64


def test_only_plain_data_may_name_no_generation():
    def unmarked(piece):
        data = peano.build([piece])
        return [peano.build([function("__start", 0)]), data[:36] + bytes(4) + data[40:]]

    assert "table" in fitlink.link(unmarked(Piece(".data", "table", b"data", DATA))).symbols
    pointer = Piece(".data", "pointer", bytes(4), DATA, [(0, 50, "__start")])
    for piece in function("old", 0), pointer:
        with pytest.raises(LinkError, match="<input 1>: built for aie1 or for no generation"):
            fitlink.link(unmarked(piece))


def test_code_must_fit_the_program_memory():
    found = refusal([Piece(".text", "__start", bytes(16 * 1024 + 16))])
    assert (found.code, found.facts["region"], found.facts["excess"]) == ("overflow", "program", 16)


def test_cores_linked_apart_agree_on_what_they_share():
    def core(name, frame, zeros, plan=TWO_CORES + "[stack]"):
        main = function("main", frame, uses=["sent", "returned", "own"])
        linked = link([main, Piece(".bss", "own", zeros, DATA), *START_UP], plan, f"--core={name}")
        return stack_size(linked), [linked.symbols[each].address for each in ("sent", "returned")]

    (low_stack, low), (high_stack, high) = core("low", 64, 30000), core("high", 9600, 8)
    assert (low_stack, high_stack) == (96, 9632)
    assert (low[0] - 0x70000, low[1] - 0x60000) == (high[0] - 0x40000, high[1] - 0x70000)

    stated = TWO_CORES.replace('"stack"', '"s"') + "[buffer.s]\nmemory='high'\nsize=512\nstack=true"
    assert core("high", 64, 8, stated)[0] == 512
    with pytest.raises(LinkError, match="needs 544 bytes"):
        core("high", 512, 8, stated)
    message = "--core must name one of the cores: low, high"
    with pytest.raises(LinkError, match=re.escape(message)):
        link([function("main", 0), *START_UP], TWO_CORES)
