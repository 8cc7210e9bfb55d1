"""Raw binary, Intel HEX and S-record output, beside objcopy's and as bincopy reads it."""

from pathlib import Path

import bincopy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linking import Elf, ld
from script.board import MEMORY, PROGRAM, SECTIONS, arguments_for, assemble, link, refusal, section
from support import run

SCRIPT = "ENTRY(reset)" + MEMORY + SECTIONS


def converted(form):
    run("arm-none-eabi-objcopy", "-O", form, "out.elf", "converted")
    return Path("converted").read_bytes()


def parsed(text):
    file = bincopy.BinFile()
    file.add(bytes(text).decode())
    return [
        (each.minimum_address, each.data) for each in file.segments
    ], file.execution_start_address


@settings(max_examples=15)
@given(
    st.sampled_from([0x10_0000, 0x1F_FFF5, 0x800_0003, 0xFFFE_0000]),
    st.lists(
        st.tuples(st.integers(0, 70), st.integers(1, 70) | st.just(66_000)), min_size=1, max_size=3
    ),
)
def test_the_same_as_objcopy(start, pieces):
    assemble("".join(section(f".p{'x' * i}", size) for i, (_, size) in enumerate(pieces)))
    script = f"SECTIONS {{ at = {start - sum(map(sum, pieces))};"
    for i, (gap, _) in reversed(list(enumerate(pieces))):
        name = f".p{'x' * i}"
        script += f"{name} {i << 20} : AT(at + {gap}) {{ *({name}) }} at += {gap} + SIZEOF({name});"
    script += "}"
    link(script, "-e", "0x123457", "-o", "out.elf")
    assert link(script, "--oformat=binary").image == converted("binary")
    for form in ("ihex", "srec"):
        image = link(script, "-e", "0x123457", f"--oformat={form}").image
        assert parsed(image) == parsed(converted(form))


def test_the_command_writes_the_records_that_the_api_returns():
    assemble(section(".p", 66_000))
    script = "SECTIONS { .p 0x8000 : { *(.p) } }"
    ld(*arguments_for(script, ["--oformat=ihex", "-o", "out.hex"]))
    assert Path("out.hex").read_bytes() == link(script, "--oformat=ihex").image


@settings(max_examples=20)
@given(
    st.lists(
        # objcopy ignores load addresses if all of them are 0.
        st.tuples(st.integers(1, 9), st.sampled_from([4, 3_000_000]), st.booleans()),
        min_size=2,
        max_size=4,
    )
)
def test_the_last_of_overlapping_sections_shows_in_a_raw_binary(pieces):
    source = script = ""
    for i, (start, size, zeros) in enumerate(pieces, 1):
        source += f'.section .p{i}, "a"; .fill {size}, 1, {0 if zeros else i}\n'
        script += f".p{i} {i << 24} : AT({start}) {{ *(.p{i}) }}"
    assemble(source)
    args = f"SECTIONS {{ {script} }}", "-e", "0", "--no-check-sections", "--threads=4"
    link(*args, "-o", "out.elf")
    link(*args, "--oformat=binary", "-o", "out")
    assert Path("out").read_bytes() == link(*args, "--oformat=binary").image == converted("binary")


@pytest.mark.parametrize("form", ["binary", "ihex", "srec"])
def test_a_file_a_script_and_memory_agree(form):
    link(f"OUTPUT_FORMAT({form})" + SCRIPT, "-o", "out")
    assert Path("out").read_bytes() == link(SCRIPT, f"--oformat={form}").image
    run("arm-none-eabi-objcopy", "-I", form, "-O", "binary", "out", "raw")
    assert Path("raw").read_bytes() == bytes.fromhex("fee7c046" + "11" * 10 + "29000000")


@pytest.mark.parametrize(("origin", "kinds"), [(0x8000, "019"), (0x10000, "028"), (1 << 24, "037")])
def test_s_records_are_as_short_as_the_addresses_allow(origin, kinds):
    text = link(SCRIPT.replace("0x8000", str(origin)), "--oformat=srec").image.decode()
    assert sorted({line[1] for line in text.split()}) == list(kinds)
    assert parsed(text.encode())[1] == origin + 1


def test_the_option_overrides_the_script():
    image = link("OUTPUT_FORMAT(binary)" + SCRIPT, "--oformat=elf32-littlearm").image
    assert Elf(image).address("table") == 0x8004


@pytest.mark.parametrize("name", ["elf32-bigarm", "pei-i386", "verilog"])
def test_other_formats_are_refused(name):
    assert refusal(f"OUTPUT_FORMAT({name})" + SCRIPT).message == f"cannot write the format {name}"


def test_the_build_id_is_that_of_the_elf_file():
    link(SCRIPT, "--build-id=sha1", "-o", "out.elf")
    assert link(SCRIPT, "--build-id=sha1", "--oformat=binary").image == converted("binary")


def test_data_that_is_not_stored_in_flash_draws_a_warning_and_a_hole():
    [warning] = link(SCRIPT.replace("AT>FLASH", ""), "--oformat=binary", "-o", "out").warnings
    assert warning.facts["gap"] == 0x20000000 - 0x800E
    assert Path("out").stat().st_size == 0x20000004 - 0x8000
    assert Path("out").stat().st_blocks < 100


@pytest.mark.parametrize("form", ["binary", "ihex", "srec"])
def test_addresses_that_a_format_cannot_hold(form):
    run("as", "-o", "a.o", input=".text\n.long 1\n.data\n.long 2\n")
    script = "SECTIONS { .text 0 : { *(.text) } .data 0x100000000 : { *(.data) } }"
    assert refusal(script, f"--oformat={form}").code == "too-large"


@pytest.mark.parametrize("form", ["binary", "ihex", "srec"])
def test_a_bad_relocation_leaves_no_image(form):
    assemble(PROGRAM + ".text; .byte counter")
    assert "R_ARM_ABS8" in str(refusal(SCRIPT, f"--oformat={form}", "-o", "out"))
    assert not Path("out").exists()


@pytest.mark.parametrize("name", ["elf32-i386", "elf64-littleaarch64", "elf32-littlearm-fdpic"])
def test_another_processors_format_is_refused(name):
    assert refusal(f"OUTPUT_FORMAT({name})" + SCRIPT).message.startswith(f"cannot write {name};")
    assert refusal(SCRIPT, f"--oformat={name}").message.startswith(f"cannot write {name};")
