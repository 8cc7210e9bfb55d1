"""Bounds against the emulator. benchmarks/stack.py runs the same on many more programs."""

import pytest

from fitlink import measure_stack
from stack.emulator import depths_by_function, measured_depth
from stack.firmware import LIBRARIES, PRINTING, VARIED, build_firmware
from stack.programs import TARGETS, build_random

# gcc folds two tables into one, so neither call's index is sure to be meant for it.
SHARED_TABLES = [("a32", 4)]


@pytest.mark.parametrize("seed", range(10))  # Each compiler at each level.
@pytest.mark.parametrize("target", TARGETS)
def test_random_program(target, seed):
    program, takes_deepest_chain = build_random(target, seed)
    bound, measured = measure_stack(program)["start"].bytes, measured_depth(program)
    if (target, seed) in SHARED_TABLES:
        assert bound is None
        return
    assert bound >= measured
    assert not takes_deepest_chain or bound <= 1.05 * measured


def test_table_of_dead_code_is_not_charged_to_its_neighbour():
    test_random_program("x86-64", 182)


def test_frame_too_large_for_one_offset():
    """Unoptimized, clang reaches its variables through a base that it keeps in the frame."""
    test_random_program("riscv32", 161)


@pytest.mark.parametrize(
    ("library", "cpu", "ratio"),
    [
        ("newlib", "cortex-m3", 3.5),
        ("nano", "cortex-m3", 1.6),
        ("nano", "cortex-m0", 1.6),
        ("picolibc", "cortex-m3", 1.6),
    ],
)
def test_printf_needs_no_plan(library, cpu, ratio):
    program = build_firmware(PRINTING, *LIBRARIES[library], cpu=cpu)
    measured = measured_depth(program)
    assert measured <= measure_stack(program)["start"].bytes <= ratio * measured


def test_unbuffered_printf():
    program = build_firmware(PRINTING, *LIBRARIES["newlib"], "-DUNBUFFERED", cpu="cortex-m0")
    assert 2000 < measured_depth(program) <= measure_stack(program)["start"].bytes


@pytest.mark.parametrize("library", ["nano", "picolibc"])
def test_qsort_states_its_depth(library):
    program = build_firmware(PRINTING, *LIBRARIES[library], "-DSORT")
    entry = measure_stack(program)["start"]
    assert entry.bytes >= measured_depth(program)
    assert [link.name for link in entry.chain].count("qsort") == 20
    assert "the recursion of qsort has a depth of at most 20 (the C library)" in entry.assumptions


@pytest.mark.parametrize(
    ("library", "cpu"), [("newlib", "cortex-m3"), ("nano", "cortex-m0"), ("picolibc", "cortex-m0")]
)
def test_each_function_of_the_library(library, cpu):
    """A fault in a small function would be hidden by the slack in the whole program's bound."""
    program = build_firmware(VARIED, *LIBRARIES[library], "-lm", cpu=cpu)
    depths = depths_by_function(program)
    report = measure_stack(program, entries=depths)
    assert report.total is not None
    bounds = {entry.name: entry.bytes for entry in report.entries if entry.bytes is not None}
    assert len(bounds) > 0.8 * len(depths) > 50
    assert not {name: bound for name, bound in bounds.items() if bound < depths.get(name, 0)}
