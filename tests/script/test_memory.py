"""Regions and load addresses: what users of other linkers have reported, and its neighbours."""

import pytest
from linking import Elf, write
from script.board import MEMORY, PROGRAM, SECTIONS, agreed, assemble, link, peer, refusal, section
from support import run


def test_an_inserted_section_comes_before_the_symbols_that_follow_its_neighbour():
    assemble(section(".text", 4) + section(".bss", 40, "aw") + section(".zeros", 200, "aw"))
    board = write("board.ld", "SECTIONS { .radio : { *(.zeros) } >RAM } INSERT AFTER .bss;")
    script = f"""{MEMORY} SECTIONS {{
      .text : {{ *(.text) }} >FLASH
      .bss : {{ *(.bss) }} >RAM
      . = ALIGN(4); zero_end = .;
      .heap (NOLOAD) : {{ heap = .; . += 256; }} >RAM
    }}"""
    symbols = link(script, "-T", board).symbols
    offsets = [symbols[name].address - 0x20000000 for name in ("zeros", "zero_end", "heap")]
    assert offsets == [40, 240, 240]


@pytest.mark.parametrize(
    ("attribute", "distance"), [("ALIGN_WITH_INPUT", 128), ("", 3), ("ALIGN(16)", 12)]
)
def test_gap_between_load_images(attribute, distance):
    assemble(section(".text", 20) + section(".flags", 3, "aw") + section(".ring", 8, "aw", 128))
    elf = agreed(f"""{MEMORY} SECTIONS {{
      .text : {{ *(.text) }} >FLASH
      .flags : {{ *(.flags) }} >RAM AT>FLASH
      .ring : {attribute} {{ *(.ring) }} >RAM AT>FLASH
      distance = LOADADDR(.ring) - LOADADDR(.flags);
    }}""")
    assert elf.address("distance") == distance


@pytest.mark.parametrize("body", ["*(.dma)", "start = .; *(.dma)", ". = ALIGN(4); *(.dma)"])
def test_an_empty_section_costs_no_flash(body):
    empty = f".dma : ALIGN(256) {{ {body} }} >RAM AT>FLASH\n  .data :"
    elf = agreed(MEMORY + SECTIONS.replace(".data :", empty) + "image = LOADADDR(.data);")
    assert elf.address("image") == 0x8000 + 14


def test_empty_sections_make_no_segments():
    assemble(section(".text", 4))
    script = """SECTIONS { .text 0 : { *(.text) } .data 0x20000 : { *(.data) . = ALIGN(4); }
      .bss 0x30000 : { *(.bss) . = ALIGN(4); } }"""
    linked = link(script)
    assert [each["p_memsz"] for each in Elf(linked.image).segments_of("PT_LOAD")] == [4]
    assert linked.read(".data") == b""


@pytest.mark.parametrize(("neighbour", "overlaps"), [(".bss", False), (".data", True)])
def test_a_load_image_may_lie_only_over_zeros(neighbour, overlaps):
    assemble(PROGRAM + section(".once", 24, "ax"))
    script = f"""{MEMORY} SECTIONS {{
      .data : {{ *(.data) }} >RAM  .bss : {{ *(.bss) }} >RAM
      .text : {{ *(.text .rodata) }} >FLASH  .once : AT(ADDR({neighbour})) {{ *(.once) }} >FLASH
    }}"""
    if overlaps:
        peer(script, status=1)
        assert refusal(script).code == "overlap"
    else:
        agreed(script)


@pytest.mark.parametrize(
    "placing",
    [
        ".data : { *(.data) } >RAM AT>FLASH",
        ".data : AT(LOADADDR(.text) + SIZEOF(.text)) { *(.data) } >RAM",
        "end = .; .data : AT(end) { *(.data) } >RAM",
        ".first : AT(0x8000 + SIZEOF(.text)) { *(.data) } >RAM .second : { *(.more) } >RAM",
        "end = .; OVERLAY : AT(end) { .first { *(.data) } .second { *(.more) } } >RAM",
    ],
)
@pytest.mark.parametrize("code", [1016, 1017, 1020, 1024])
def test_a_load_image_must_end_inside_its_region(placing, code):
    assemble(section(".text", code) + section(".data", 4, "aw") + section(".more", 4, "aw"))
    script = f"{MEMORY} SECTIONS {{ .text : {{ *(.text) }} >FLASH {placing} }}"
    if code + 8 <= 1024:
        assert link(script).warnings == []
    else:
        failure = refusal(script)
        assert (failure.code, failure.facts["region"]) == ("overflow", "FLASH")
        assert failure.facts["excess"] == code + 8 - 1024


@pytest.mark.parametrize("size", [980, 981])
def test_a_stack_that_is_not_loaded_still_counts(size):
    assemble(PROGRAM + section(".stack", size, "aw"))
    script = MEMORY + SECTIONS + "SECTIONS { .stack (COPY) : { *(.stack) } >RAM }"
    if size == 980:
        agreed(script)
    else:
        peer(script, status=1)
        assert refusal(script).facts["excess"] == 1


def test_a_section_just_past_a_region_is_not_in_it():
    assemble(PROGRAM + section(".settings", 8))
    agreed(MEMORY + SECTIONS + "SECTIONS { .settings 0x8400 : { *(.settings) } }")


def test_a_section_needs_a_region():
    script = "MEMORY { ROM : ORIGIN = 0x8000, LENGTH = 1K } SECTIONS { .text : { *(.text) } }"
    assert refusal(script).code == "no-region"


def test_sections_are_chosen_by_attributes_when_there_is_only_memory():
    elf = agreed(MEMORY)
    assert (elf.address("table"), elf.address("counter")) == (0x8004, 0x20000000)


@pytest.mark.parametrize(("start", "code"), [(0x100E, None), (0x100D, "overlap")])
def test_sections_may_touch_but_not_overlap(start, code):
    script = f"SECTIONS {{ .text 0x1000 : {{ *(.text .rodata) }} .bss {start} : {{ *(.bss) }}"
    script += " .data 0x2000 : { *(.data) } }"
    if code:
        assert refusal(script).code == code
        link(script, "--no-check-sections")
    else:
        agreed(script)


def test_an_overlay_does_not_hide_other_overlaps():
    script = """SECTIONS { OVERLAY 0x100 : AT(0x800) { .one { *(.text) } .two { *(.rodata) } }
      .data 0x2000 : AT(0x900) { *(.data) } .bss 0x2002 : { *(.bss) } }"""
    peer(script)
    assert [each.code for each in link(script).warnings] == ["overlap"]


def test_the_address_space_ends():
    script = "SECTIONS { .text %s : %s { *(.text .rodata) } .data 0 : AT(0) { *(.data) } }"
    link(script % (2**32 - 16, ""))
    assert refusal(script % (2**32 - 12, "")).code == "too-large"
    assert refusal(script % (0x100, f"AT({2**32 - 12})")).code == "too-large"


def test_regions_are_checked_after_relaxation():
    source = ".globl reset\nreset:\n.rept 50\ncall tick\n.endr\n.section .text.b\ntick: ret\n"
    run("riscv64-unknown-elf-as", "-march=rv32imac", "-mabi=ilp32", "-o", "a.o", input=source)
    script = "MEMORY { ROM : o = 0, l = %d } SECTIONS { .text : { *(.text*) } >ROM }"
    assert link(script % 102).sections[".text"].size == 102
    assert refusal(script % 101).facts["excess"] == 1
    assert refusal(script % 102, "--no-relax").facts["excess"] == 300


def test_the_headers_are_not_loaded_in_front_of_firmware():
    script = (MEMORY + SECTIONS).replace("0x8000", "0x8400")
    assert Elf(link(script).image).segments_of("PT_LOAD")[0]["p_paddr"] == 0x8400


def test_regions_have_segments_of_their_own():
    script = """MEMORY { A : o = 0, l = 64  B : o = 128, l = 64 }
      SECTIONS { .text : { *(.text) } >A .rest : { *(.rodata .data .bss) } >B }"""
    assert [each["p_paddr"] for each in agreed(script).segments_of("PT_LOAD")] == [0, 128]


SPILLING = """MEMORY { A : o = 0x1000, l = %d  B : o = 0x2000, l = 64  C : o = 0x3000, l = 64 }
SECTIONS { .a : { *(.part*) } >A  .b : { *(.part*) } >B  .c : { *(.part*) } >C %s }"""
SPILL = "--enable-non-contiguous-regions"


@pytest.mark.parametrize("room", [0, 31, 32, 64, 100, 128])
@pytest.mark.parametrize("linker", ["arm-none-eabi-ld", "ld.lld-22"])
def test_what_does_not_fit_spills(room, linker):
    assemble("".join(section(f".part{i}", 32) for i in range(4)))
    ours = Elf(link(SPILLING % (room, ""), SPILL).image)
    theirs = peer(SPILLING % (room, ""), SPILL, linker=linker)
    for i in range(4):
        assert ours.address(f"part{i}") == theirs.address(f"part{i}")
        assert ours.read(ours.address(f"part{i}"), 32) == bytes([6] * 32)


def test_spilling_makes_room_for_what_cannot_move():
    assemble(section(".part0", 32) + section(".part1", 32) + section(".data", 8, "aw"))
    script = SPILLING % (64, ".data : { *(.data) } >C AT>A")
    assert refusal(script).facts["excess"] == 8
    symbols = link(script, SPILL).symbols
    assert (symbols["part0"].address, symbols["part1"].address) == (0x1000, 0x2000)


def test_what_fits_nowhere_overflows_and_is_never_dropped():
    assemble(section(".part0", 65))
    script = SPILLING % (64, ".d (NOLOAD) : { *(.part*) } /DISCARD/ : { *(.part*) }")
    assert refusal(script, SPILL).facts["region"] == "C"


def test_a_call_reaches_code_that_spilled_far_away():
    from unicorn import UC_ARCH_ARM, UC_MODE_MCLASS, UC_MODE_THUMB, Uc
    from unicorn.arm_const import UC_ARM_REG_R0

    assemble("""
        .syntax unified
        .text; .globl reset; .thumb_func; reset: bl far; .globl done; done: nop
        .section .text.far,"ax"; .thumb_func; far: movs r0, #42; bx lr; .skip 60
    """)
    script = """MEMORY { A : o = 0, l = 64  B : o = 0x20000000, l = 64 }
      SECTIONS { .a : { *(.text*) } >A .b : { *(.text*) } >B }"""
    elf, machine = Elf(link(script, SPILL).image), Uc(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS)
    for segment in elf.segments_of("PT_LOAD"):
        machine.mem_map(segment["p_paddr"], 4096)
        machine.mem_write(segment["p_paddr"], segment.data())
    machine.emu_start(elf.address("reset"), elf.address("done"), count=20)
    assert (elf.address("far"), machine.reg_read(UC_ARM_REG_R0)) == (0x20000001, 42)
