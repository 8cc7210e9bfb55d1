"""Whether two accesses to one region may touch the same byte."""

from __future__ import annotations

from math import gcd
from typing import Any

import cython

from fitlink.stack.frames.operations import Number

# The span of an index whose limit is not known.
UNLIMITED = 1 << 62
# The span of a pointer that a loop only moves down.
BACKWARDS = -1


@cython.final
@cython.cclass
class Bytes:
    """`size` bytes at `offset + stride * n`, and only between the `limits` if there are any."""

    offset: Any = cython.declare(object, visibility="readonly")
    stride: Any = cython.declare(object, visibility="readonly")
    size: Any = cython.declare(object, visibility="readonly")
    low: Any = cython.declare(object, visibility="readonly")
    high: Number
    is_direct: cython.bint  # It is a function's own use of a slot in its frame.
    fields: tuple[int, ...]

    def __init__(
        self,
        offset: Number,
        stride: Number,
        size: Number,
        limits: tuple[int, int] | None = None,
        *,
        is_direct: bool = False,
    ) -> None:
        self.offset, self.stride, self.size, self.is_direct = offset, stride, size, is_direct
        self.low, self.high = limits or (0, 0) if stride else (offset, offset + size)
        self.fields = offset, stride, size, self.low, self.high, is_direct

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bytes):
            return False
        same: Bytes = other
        return self.fields == same.fields

    def __hash__(self) -> int:
        return hash(self.fields)

    def overlaps(self, other: Bytes) -> bool:
        if self.is_direct and other.is_direct:
            return False
        have_limits = self.low != self.high and other.low != other.high
        if have_limits and (self.high <= other.low or other.high <= self.low):
            return False
        if not self.stride and not other.stride:
            return True
        distance, period = other.offset - self.offset, gcd(self.stride, other.stride)
        return bool(distance % period < self.size or -distance % period < other.size)
