"""Choosing techniques, leaving code out, and the record of what was saved."""

import json
from pathlib import Path

import pytest
from linking import Elf, compile_, ld, write
from shrink.boards import NEWLIB_M0, RV32, Firmware

import fitlink

TWINS = """
volatile int sink;
#define TWIN(name) __attribute__((noipa)) void name(void) { sink = sink * 5 + 3; }
TWIN(left) TWIN(right)
void _start(void) { left(); right(); for (;;); }
"""


@pytest.fixture
def twins():
    flags = ["-mcpu=cortex-m4", "-Os", "-ffunction-sections"]
    return compile_("twins.c", TWINS, *flags, compiler="arm-none-eabi-gcc")


def are_folded(*options):
    ld("twins.o", "-o", "out", *options)
    return Elf().address("left") == Elf().address("right")


def test_a_list_chooses_techniques(twins):
    assert are_folded("--shrink")
    assert are_folded("--shrink=fold")
    assert not are_folded("--shrink=no-fold")
    assert not are_folded("--shrink", "--no-shrink")
    assert "'fould' is not one of" in ld(twins, "--shrink=fould", status=1).stderr


@pytest.mark.parametrize("pattern", ["[lr]*t", ".text.*", "twins.o"])
def test_a_pattern_leaves_sections_out(twins, pattern):
    assert not are_folded("--shrink", f"--shrink-exclude={pattern}")


def test_a_pattern_that_matches_nothing_is_reported(twins):
    assert "matches lift" in ld(twins, "--shrink", "--shrink-exclude=lift").stderr


def test_the_report_says_what_was_saved(twins):
    result = ld(twins, "-o", "out", "--shrink=fold", "--print-shrink", "--report=out.json")
    size = Elf().symbols["left"]["st_size"]
    assert result.stdout.split() == ["Technique", "Saved", "fold", str(size), "total", str(size)]
    assert f'"fold": {{"saved": {size}' in json.dumps(json.loads(Path("out.json").read_text()))


def test_the_api_takes_a_flag_or_a_list(twins):
    for shrink, count in [(True, 1), (["fold"], 1), (["no-fold"], 2), (False, 2), ([], 2)]:
        symbols = fitlink.link([twins], shrink=shrink).symbols
        assert len({symbols["left"].address, symbols["right"].address}) == count


@pytest.mark.parametrize("board", [NEWLIB_M0, RV32], ids=["thumb", "riscv"])
def test_a_given_order_is_kept_and_short_branches_still_reach(board):
    firmware = Firmware(board, 'int main(void) { return printf("%s %f\\n", "x", 2.5) < 0; }')
    names = ["strlen", "exit", "printf"]
    order = write("order.txt", "\n".join(names))
    saved, _ = firmware.compare("--shrink", f"--symbol-ordering-file={order}")
    assert saved > 0
    assert names == sorted(names, key=lambda name: firmware.symbols[name]["st_value"])


def test_other_kinds_of_link_are_refused(twins):
    assert "-r cannot be combined with --shrink" in ld("-r", twins, "--shrink", status=1).stderr
    host = compile_("host.c", "void _start(void) {}")
    assert "this link is for x86-64" in ld(host, "--shrink", status=1).stderr
