"""The loop that packing and pruning copy with."""

import random
from pathlib import Path

import pytest

from fitlink.native.blocks import BLOCK, write_blocks

DATA = random.Random(1).randbytes(6 * BLOCK)


@pytest.mark.parametrize("span", [range(0), range(5, 9), range(BLOCK), range(77, 5 * BLOCK + 3)])
def test_exactly_the_span_is_written(span):
    def fill(block, offset):
        block[:] = DATA[offset : offset + len(block)]

    with open("out", "wb") as file:
        write_blocks(file.fileno(), span, fill)
    assert Path("out").read_bytes() == bytes(span.start) + DATA[span.start : span.stop]


@pytest.mark.parametrize("failing", range(6))
def test_a_failure_in_either_thread_is_raised(failing):
    def fill(block, offset):
        if offset == failing * BLOCK:
            raise OSError("unreadable")

    with open("out", "wb") as file, pytest.raises(OSError, match="unreadable"):
        write_blocks(file.fileno(), range(6 * BLOCK), fill)
