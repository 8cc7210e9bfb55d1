"""32-bit DWARF goes first where its offsets would not fit otherwise."""

import os

import pytest
from elftools.elf.elffile import ELFFile
from linking import compile_, ld

SIZE = 64 << 20
WIDE = f"""
.section .debug_info, "", @progbits
.long 0xffffffff; .quad {SIZE - 12}; .short 5; .byte 1, 8; .quad 0
.skip {SIZE - 24}
"""


@pytest.mark.parametrize(("count", "offset"), [(1, SIZE), (64, 0)])
def test_only_a_section_past_4_gib_is_reordered(count, offset):
    wide = compile_("wide.s", WIDE)
    names = [f"wide{number}.o" for number in range(count)]
    for name in names:
        os.link(wide, name)
    ld(*names, compile_("a.c", "void _start(void) {}", "-g"), "-o", "out")
    with open("out", "rb") as file:
        output = ELFFile(file)
        ranges = output.get_section_by_name(".debug_aranges").data()
        assert int.from_bytes(ranges[6:10], "little") == offset
        file.seek(output.get_section_by_name(".debug_info")["sh_offset"] + offset)
        assert 0 < int.from_bytes(file.read(4), "little") < 1000
    os.remove("out")
