"""An object with compact relocations links to the same bytes as one with ordinary ones."""

from pathlib import Path

import pytest
from linking import Elf, compile_, drive
from support import run

import fitlink

CREL = "-Wa,--crel,--allow-experimental-crel"
SOURCE = """
extern int far[]; int table[300] = {1}; int *ends[] = {table + 299, far - 7, table, far + 70000};
template <int N> int step(int x) { return x ? step<N>(x - 1) + table[N] + far[-N] : *ends[N % 4]; }
extern "C" int _start(int x) { return step<1>(x) + step<90>(x) + step<255>(x); }
"""
TARGETS = ["x86_64-linux-gnu", "i386-linux-gnu", "aarch64-linux-gnu", "riscv32", "riscv64"]


def build(target, *flags):
    flags = f"--target={target}", "-g", "-O1", "-fno-inline", "-fno-pic", "-fno-exceptions", *flags
    flags += ("-gno-record-gcc-switches",)
    return Path(compile_("a.cc", SOURCE, *flags, compiler="clang-22")).read_bytes()


def linked(data):
    return bytes(fitlink.link([data], args=["--defsym=far=0x30000"]).image)


@pytest.mark.parametrize("target", TARGETS)
def test_the_output_is_the_same(target):
    plain, compact = build(target), build(target, CREL)
    assert b".crel.text" in compact
    assert linked(compact) == linked(plain)
    partial = [bytes(fitlink.link([each], args=["-r"]).image) for each in (compact, plain)]
    assert linked(partial[0]) == linked(partial[1])


def test_clangs_contradictory_addends_for_arm_are_refused():
    with pytest.raises(fitlink.LinkError, match="two addends"):
        linked(build("thumbv7m-none-eabi", CREL))


def test_a_program_runs():
    source = '#include <stdio.h>\nconst char *word = "compact"; int main() { puts(word); }'
    drive(compile_("a.c", source, CREL, compiler="clang-22"))
    assert run("./out").stdout == "compact\n"


@pytest.mark.parametrize("size", [0, 1, 5])
def test_a_table_that_is_cut_short_is_refused(size):
    data = bytearray(build(TARGETS[0], CREL))
    file = Elf(data).file
    header = file["e_shoff"] + 64 * file.get_section_index(".crel.data")
    data[header + 32 : header + 40] = size.to_bytes(8, "little")
    with pytest.raises(fitlink.LinkError, match="relocation section"):
        linked(bytes(data))
