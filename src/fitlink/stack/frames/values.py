"""What a register or a stack slot can be known to hold, as a function's summary gives it.

An `int` is itself, `None` is anything at all, and a `frozenset` is any one of its members. The walk
itself holds each kind as a row: see `rows.py`.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit, sign_extend
from cython.cimports.fitlink.native.types import u64
from cython.cimports.fitlink.stack.frames.operations import Record
from cython.cimports.fitlink.stack.frames.values import (
    ADD,
    AND,
    EITHER,
    EXTEND,
    MULTIPLY,
    OR,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    SUBTRACT,
    TRUNCATE,
)

from fitlink.stack.frames.operations import Number, Operator
from fitlink.stack.hints import TypeAlias

# Masks and shifts that leave more values than this say nothing useful about an index.
LONGEST_RANGE = 1 << 12
OPERATORS: dict[Operator, int] = {
    "+": ADD,
    "-": SUBTRACT,
    "*": MULTIPLY,
    "&": AND,
    "|": OR,
    "<<": SHIFT_LEFT,
    ">>": SHIFT_RIGHT,
    "either": EITHER,
    "extend": EXTEND,
    "truncate": TRUNCATE,
}


class Unknown:
    """Anything, but the same thing wherever this object is held, so one test bounds each copy."""

    def __init__(self, bias: int = 0, sum_of: tuple[Unknown, int] | None = None) -> None:
        self.bias, self.sum_of = bias, sum_of


class Foreign(Unknown):
    """Read from memory that is not in the image, such as a ROM's table of functions."""


class Biased(Record):
    """Anything, but it began at `bias` or had that added. As an index, that hints at its table."""

    __match_args__ = ("bias", "first_at_most", "sum_of")

    def __init__(
        self, bias: int, first_at_most: int | None = None, sum_of: tuple[Unknown, int] | None = None
    ) -> None:
        # With `sum_of`, a test of `k - 9` can bound `k`.
        self.bias, self.first_at_most, self.sum_of = bias, first_at_most, sum_of

    def fields(self) -> tuple[object, ...]:
        return self.bias, self.first_at_most, self.sum_of


class UpperHalf(Record):
    """A slot held this round address of a function, and may since have been written. If a number
    is added to it, it was the compiler's own: the upper half of some address."""

    __match_args__ = ("address",)

    def __init__(self, address: int) -> None:
        self.address = address


class Frame(Record):
    """The stack pointer on entry, plus `offset`."""

    __match_args__ = ("offset",)

    def __init__(self, offset: int) -> None:
        self.offset = offset

    def fields(self) -> tuple[object, ...]:
        return (self.offset,)


class InFrame(Record):
    """Perhaps an address in the frame: some index added to the offset `base`, if that is known."""

    __match_args__ = ("base",)

    def __init__(self, base: int | None = None) -> None:
        self.base = base

    def fields(self) -> tuple[object, ...]:
        return ()  # The base is only a hint.


class Misalignment(Record):
    """The low bits of the frame's address at `offset`. Subtracting them aligns that address."""

    __match_args__ = ("offset", "most")

    def __init__(self, offset: int, most: int) -> None:
        self.offset, self.most = offset, most


class ProcessStack(Record):
    """A Cortex-M task's stack pointer as a handler read it, plus `offset`."""

    __match_args__ = ("offset",)

    def __init__(self, offset: int) -> None:
        self.offset = offset


class Status(Record):
    """The low byte of Arm's status register: the bits of `keeps` as read in `modes`, and `ones`."""

    __match_args__ = ("modes", "keeps", "ones")

    def __init__(self, modes: frozenset[int], keeps: int = 0xFF, ones: int = 0) -> None:
        self.modes, self.keeps, self.ones = modes, keeps, ones


class Argument(Record):
    """What a register held on entry, plus `offset` or some index."""

    __match_args__ = ("register", "offset")

    def __init__(self, register: str, offset: int | None = 0) -> None:
        self.register, self.offset = register, offset

    def fields(self) -> tuple[object, ...]:
        return self.register, self.offset


class Field(Record):
    """The word that an argument points to, at `offset` or at some index."""

    __match_args__ = ("register", "offset")

    def __init__(self, register: str, offset: int | None) -> None:
        self.register, self.offset = register, offset


class Series(Record):
    """`base + stride * n`, for `n` below `count`, or for any `n` if there is no count.

    `anchor` is the largest constant that went into the base. It is a table's own address when the
    base is biased for an index that does not start at 0, and `bias` is a hint of where it starts.
    """

    __match_args__ = ("base", "stride", "count", "anchor", "bias", "starts_negative")

    def __init__(
        self,
        base: int,
        stride: int,
        count: int | None = None,
        anchor: int = 0,
        bias: int = 0,
        starts_negative: bool = False,
    ) -> None:
        self.base, self.stride, self.count = base, stride, count
        self.anchor, self.bias, self.starts_negative = anchor, bias, starts_negative

    def fields(self) -> tuple[object, ...]:
        return self.base, self.stride, self.count, self.anchor, self.bias, self.starts_negative

    def moved(self, base: int, anchor: int) -> Series:
        return Series(base, self.stride, self.count, anchor, self.bias, self.starts_negative)


class TableCursor(Record):
    """An address that steps through tables. A loop may begin some bytes `early`."""

    __match_args__ = ("start", "end", "early")

    def __init__(self, start: int, end: int, early: int = 0) -> None:
        self.start, self.end, self.early = start, end, early


class TableEntry(Record):
    """`scale * element + origin`, where the element was loaded from one of `places`."""

    __match_args__ = ("places", "size", "signed", "scale", "origin")

    def __init__(
        self,
        places: Series | TableCursor,
        size: int,
        signed: bool = False,
        scale: int = 1,
        origin: int = 0,
    ) -> None:
        self.places, self.size, self.signed = places, size, signed
        self.scale, self.origin = scale, origin


class Import(Record):
    """An address that the dynamic loader supplies."""

    __match_args__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


Single: TypeAlias = (
    int
    | Unknown
    | Biased
    | UpperHalf
    | Frame
    | InFrame
    | Misalignment
    | ProcessStack
    | Status
    | Argument
    | Field
    | Series
    | TableCursor
    | TableEntry
    | Import
)
Value: TypeAlias = Single | frozenset[Single] | None


def members(value: Value) -> frozenset[Single | None]:
    return value if isinstance(value, frozenset) else frozenset([value])


def choice(values: set[Value]) -> Value:
    known: set[Single] = set()
    for value in values:
        if value is None:
            return None
        known.update(value if isinstance(value, frozenset) else (value,))
    return frozenset(known) if len(known) > 1 else known.pop()


def is_foreign(value: Value) -> cython.bint:
    if isinstance(value, Unknown | Biased) and value.sum_of:
        value = value.sum_of[0]
    return isinstance(value, Foreign)


def fold(left: Number, operator: Operator, right: Number, bits: Number) -> Number:
    """Arithmetic on two numbers, in a word of so many bits."""
    ones = (1 << bits) - 1
    return fold_words(left & ones, OPERATORS[operator], right & ones) & ones


def fold_words(left: u64, operator: cython.int, right: u64) -> u64:
    if operator == ADD:
        return left + right
    if operator == SUBTRACT:
        return left - right
    if operator == MULTIPLY:
        return left * right
    if operator == AND:
        return left & right
    if operator == OR:
        return left | right
    if right >= 64:  # C does not define so long a shift.
        return 0 if operator in (SHIFT_LEFT, SHIFT_RIGHT) else left
    if operator == SHIFT_LEFT:
        return left << right
    if operator == SHIFT_RIGHT:
        return left >> right
    return sign_extend(left, right) if operator == EXTEND and right else left & bit(right) - 1
