"""What distributions do to a linked file: strip it, and keep its debug information apart."""

import pytest
from linking import Elf, compile_, drive
from support import run

SOURCE = """thread_local int two = 2, zero;
int main() { try { throw 5; } catch (int five) { return five + two + zero; } }"""
NOTE = '.section .note.own, "a", @note\n.balign 4\n.long 4, 0, 1\n.asciz "own"'


@pytest.mark.parametrize("kind", ["-pie", "-no-pie", "-static-pie", "-Wl,-znoseparate-code"])
def test_debug_information_can_be_split_off(kind):
    code = compile_("a.cc", SOURCE, "-g", "-fPIC")
    drive(kind, code, compile_("note.s", NOTE), "-Wl,--package-metadata={}", compiler="g++")
    assert [each["p_align"] for each in Elf().segments_of("PT_NOTE")] == [8, 4]
    first = Elf().file.get_section(1)
    assert first["sh_offset"] == 64 + 56 * len(Elf().segments)
    assert not run("objcopy", "--only-keep-debug", "out", "out.debug").stderr
    for stripper in ("strip", "eu-strip", "llvm-strip-22"):
        assert not run(stripper, "out", "-o", "bare").stderr
        run("./bare", status=7)
    run("objcopy", "--add-gnu-debuglink=out.debug", "bare")
    assert 'of "a.cc"' in run("gdb", "-batch", "-nx", "-ex", "info line main", "bare").stdout
