"""Segments and file offsets, as boot loaders and objcopy need them."""

import itertools
import os
import random
from pathlib import Path

import pytest
from linking import Elf, compile_, drive, write
from script.board import assemble, link, peer, section
from support import run

import fitlink

SEEDS = int(os.environ.get("FITLINK_SEGMENT_EXAMPLES", "30"))
MEMORY = """MEMORY { ROM : ORIGIN = 0x10000000, LENGTH = 1M  RAM : ORIGIN = 0x20000000, LENGTH = 1M
  CCM : ORIGIN = 0x20100000, LENGTH = 1M }
"""
# The name and flags of an input section, the type of its output section, and where that goes.
KINDS = [
    (".code", "ax", "", ">ROM"),
    (".table", "a", "", ">ROM"),
    (".data", "aw", "", ">RAM AT>ROM"),
    (".data", "aw", "", ">CCM AT>ROM"),
    (".keep", "aw", "(NOLOAD)", ">RAM"),
    (".keep", "aw", "(NOLOAD)", ">CCM"),
    (".zeros", "aw", "", ">RAM"),
    (".zeros", "aw", "", ">RAM AT>RAM"),
    (".zeros", "aw", "(NOLOAD)", ">ROM"),
]


def firmware(seed):
    """Assemble a.o, and return its script and options."""
    chance = random.Random(seed)
    source, statements = "", ""
    for number, kind in enumerate([KINDS[0], *chance.choices(KINDS, k=chance.randint(2, 7))]):
        name = f"{kind[0]}{number}"
        size, alignment = chance.choice([4, 20, 192, 5000]), chance.choice([1, 4, 4, 256])
        source += section(name, size, kind[1], alignment)
        statements += f"{name} {kind[2]} : {{ *({name}) }} {kind[3]}\n"
    assemble(source)
    options = chance.choice(["", "", "-n", "-zmax-page-size=4", "-zmax-page-size=65536"])
    return f"{MEMORY}SECTIONS {{\n{statements}}}", options.split()


def flash_image(name):
    run("arm-none-eabi-objcopy", "-Obinary", name, "flash.bin")
    return Path("flash.bin").read_bytes()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_firmware_survives_objcopy(seed):
    script, options = firmware(seed)
    link(script, *options, "-o", "out")
    peer(script, *options)
    assert run("arm-none-eabi-objcopy", "out", "copy").stderr == ""
    assert flash_image("out") == flash_image("copy") == flash_image("peer.elf")
    loads = sorted(Elf().segments_of("PT_LOAD"), key=lambda each: each["p_vaddr"])
    for lower, upper in itertools.pairwise(loads):
        assert lower["p_vaddr"] + lower["p_memsz"] <= upper["p_vaddr"]
    for each in loads:
        assert each["p_offset"] + each["p_filesz"] <= os.path.getsize("out")
        assert (each["p_offset"] - each["p_vaddr"]) % each["p_align"] == 0


KERNEL = """.section .header,"a"; .ascii "BOOTHERE"
.text; .globl _start; _start: .fill 20000, 1, 0x90
.section .low,"aw",@nobits; .skip 65544
.data; .quad _start"""


@pytest.mark.parametrize("start", [". = 1M;", ""])
@pytest.mark.parametrize("options", ["-n", "-N", "-n -zmax-page-size=0x200000"])
def test_a_boot_header_comes_first_in_the_file(start, options):
    script = f"""SECTIONS {{ .low 0x10000 (NOLOAD) : {{ *(.low) }} {start}
      .header : {{ *(.header) }} .text : ALIGN(4K) {{ *(.text) }} .data : {{ *(.data) }} }}"""
    words = [*options.split(), compile_("a.s", KERNEL), "-T", write("a.ld", script)]
    assert b"BOOTHERE" in bytes(fitlink.link(args=[*words, "--no-stack-check"]).image)[:8192]


def test_a_library_may_have_a_segment_of_only_zeros():
    """The dynamic linker maps the page at its offset, in order to clear the rest of it."""
    source = '__asm__(".section .zeros,\\"aw\\",@nobits; .globl far; far: .skip 8");'
    script = write("a.ld", "SECTIONS { .zeros 0x100f00 : { *(.zeros) } } INSERT AFTER .bss;")
    drive("-shared", "-s", "-nostdlib", compile_("a.c", source), "-T", script, output="liba.so")
    source = "extern char far[]; int main(void) { return far[0] + 42; }"
    drive(compile_("main.c", source, "-fPIC"), "./liba.so")
    run("./out", status=42)


@pytest.mark.parametrize("flag", ["-no-pie", "-static"])
@pytest.mark.parametrize("room", [0, 0x1000])
def test_a_hosted_program_needs_its_headers_inside_its_region(flag, room):
    script = f"""MEMORY {{ ALL : ORIGIN = 0x400000, LENGTH = 16M }}
      SECTIONS {{ .text 0x400000 + {room} : {{ *(.text*) }} >ALL .rodata : {{ *(.rodata*) }} >ALL
        .data : {{ *(.data*) }} >ALL .bss : {{ *(.bss*) }} >ALL
        PROVIDE(_end = .); }}"""
    source = """extern const char __ehdr_start[];
      void _start(void) { __asm__("syscall" :: "a"(60), "D"(__ehdr_start[1])); }"""
    words = [flag, "-nostdlib", compile_("a.c", source), "-T", write("a.ld", script)]
    words += ["-Wl,--no-as-needed", "-lc"]
    if room:
        drive(*words)
        run("./out", status=ord("E"))
    else:
        assert "needs the ELF headers" in drive(*words, status=1).stderr


def test_one_segment_for_flash_and_ram_is_as_long_as_its_load_image():
    script = f"""{MEMORY} PHDRS {{ all PT_LOAD; }}
      SECTIONS {{ .text : {{ *(.text .rodata) }} >ROM :all
        .data : {{ *(.data) }} >RAM AT>ROM .bss : {{ *(.bss) }} >RAM }}"""
    ours, theirs = Elf(link(script).image), peer(script)
    assert ours.segments[0]["p_memsz"] == theirs.segments[0]["p_memsz"] == 58
