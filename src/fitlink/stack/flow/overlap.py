"""Whether two accesses to one region may touch the same byte."""

from __future__ import annotations

from math import gcd
from typing import Any

import cython

from fitlink.stack.dataflow.lifetimes import Moment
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
    fields: tuple[object, ...]
    definitions: dict[int, int] | None  # Those that reach each slot, if it is made at one moment.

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
        self.definitions = None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bytes):
            return False
        same: Bytes = other
        return self.fields == same.fields

    def __hash__(self) -> int:
        return hash(self.fields)

    def at_moment(self, moment: Moment, word: Number) -> Bytes:
        """The same bytes. If they are not indexed, only a slot that has all of them matters."""
        if not self.stride:
            low, high = self.low, self.high
            moment = tuple([one for one in moment if one[0] <= low and high <= one[0] + word])
        limits, is_direct = (self.low, self.high), bool(self.is_direct)
        timed: Bytes = Bytes(self.offset, self.stride, self.size, limits, is_direct=is_direct)
        if moment:
            timed.definitions, timed.fields = dict(moment), (*self.fields, moment)
        return timed

    @cython.cfunc
    def is_at_another_time(self, other: Bytes) -> cython.bint:
        if self.stride or self.definitions is None or other.definitions is None:
            return False
        [(slot, reaching)] = self.definitions.items()
        return not reaching & other.definitions.get(slot, reaching)

    def overlaps(self, other: Bytes) -> bool:
        if self.is_at_another_time(other) or other.is_at_another_time(self):
            return False
        if self.is_direct and other.is_direct:
            return False
        have_limits = self.low != self.high and other.low != other.high
        if have_limits and (self.high <= other.low or other.high <= self.low):
            return False
        if not self.stride and not other.stride:
            return True
        distance, period = other.offset - self.offset, gcd(self.stride, other.stride)
        return bool(distance % period < self.size or -distance % period < other.size)
