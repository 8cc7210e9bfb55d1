"""Windows's paths in scripts and debug information, which every host reads alike."""

import sys
from pathlib import Path

import pytest
from linking import compile_, ld, write

from fitlink.dwarf.sources import join_path


@pytest.mark.parametrize(
    ("parts", "whole"),
    [
        ((rb"C:\app\Debug", rb"..\Core", b"main.c"), b"C:/app/Core/main.c"),
        ((rb"C:\app", b"d:/sdk/include", b"hal.h"), b"d:/sdk/include/hal.h"),
        ((b"/build", b"lib", rb"\\server\share\a.c"), b"//server/share/a.c"),
        ((b"/build", rb"odd\name", b"a.c"), rb"/build/odd\name/a.c"),
    ],
)
def test_the_path_of_a_source(parts, whole):
    assert join_path(*parts) == whole


@pytest.mark.skipif(sys.platform == "win32", reason="no folder can be called C: there")
@pytest.mark.parametrize("pattern", ["C:/b.o", "C:/*.o"])
def test_a_drive_in_a_rule_is_no_archive(pattern):
    Path("C:").mkdir()
    first, second = (compile_(f"{name}.s", f'.data\n.ascii "{name}"') for name in "ab")
    second = Path(second).rename("C:/b.o")
    script = write("a.ld", f"SECTIONS {{ .data : {{ {pattern}(.data) *(.data) }} }}")
    ld("-T", script, first, second, "-e0", "--oformat=binary", "-o", "out")
    assert Path("out").read_bytes() == b"ba"
