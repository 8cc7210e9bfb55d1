"""Callbacks in RAM. Every call that the emulator makes must be one that the analysis allows."""

import pytest

from stack.callbacks import WAYS, build_callbacks, check_calls

TARGETS = ["thumb1", "thumb2", "riscv32"]
# The code of these does not always show which of two neighbouring objects is meant.
AMBIGUOUS = ("biased array", "backwards", "array in a record", "ring")


@pytest.mark.parametrize(("seed", "way"), list(enumerate(WAYS)))
def test_each_way_of_keeping_a_callback(seed, way):
    """The callbacks of the upper layer call the lower one, which a guess takes for recursion."""
    program, _ = build_callbacks(TARGETS[seed % 3], seed, ["variable", way])
    measured, bound, missed = check_calls(program)
    assert not missed
    if bound is not None or way not in AMBIGUOUS:
        assert measured <= bound <= 1.1 * measured


@pytest.mark.parametrize("seed", range(1000, 1009))
def test_random_program(seed):
    program, description = build_callbacks(TARGETS[seed % 3], seed)
    measured, bound, missed = check_calls(program)
    assert not missed, description
    assert bound is None or measured <= bound, description
