"""Deciding a condition from the two numbers that were compared.

The decoders keep only the relations that bound an index, so Thumb's are read from the instruction.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from fitlink.stack.frames.operations import signed

Test = Callable[[int, int], bool]


def _with_signs(test: Test) -> Test:
    return lambda left, right: test(signed(left, 32), signed(right, 32))


RELATIONS: dict[str, Test] = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge,
}  # fmt: skip
THUMB_CONDITIONS: dict[int, Test] = {
    0: operator.eq,
    1: operator.ne,
    2: operator.ge,
    3: operator.lt,
    8: operator.gt,
    9: operator.le,
    10: _with_signs(operator.ge),
    11: _with_signs(operator.lt),
    12: _with_signs(operator.gt),
    13: _with_signs(operator.le),
}


def thumb_test(first: int) -> Test | None:
    """The condition of an `it` block or a branch that begins with this halfword."""
    if first >> 8 == 0xBF:
        return THUMB_CONDITIONS.get(first >> 4 & 15)
    if first >> 12 == 0xD:
        return THUMB_CONDITIONS.get(first >> 8 & 15)
    if first >> 11 == 0x1E:
        return THUMB_CONDITIONS.get(first >> 6 & 15)
    return None
