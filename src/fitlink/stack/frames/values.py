"""What a register or a stack slot can be known to hold, and arithmetic on that knowledge.

An `int` is itself, `None` is anything at all, and a `frozenset` is any one of its members.
"""

from __future__ import annotations

from math import gcd
from typing import TypeAlias

import cython
from cython.cimports.fitlink.stack.frames.operations import Record

from fitlink.stack.frames.operations import Number, Operator, signed

# Masks and shifts that leave more values than this say nothing useful about an index.
LONGEST_RANGE = 1 << 12
LARGEST_ALIGNMENT = 16


class Unknown:
    """Anything, but the same thing wherever this object is held, so one test bounds each copy."""

    def __init__(self, like: Biased | None = None) -> None:
        self.bias = like.bias if like else 0
        self.sum_of = like.sum_of if like else None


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

    def holds(self, number: int) -> bool:
        steps, rest = divmod(number - self.base, self.stride)
        return self.count is not None and not rest and 0 <= steps < self.count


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

IN_FRAME = InFrame()


def members(value: Value) -> frozenset[Single | None]:
    return value if isinstance(value, frozenset) else frozenset([value])


def choice(values: set[Value]) -> Value:
    known: set[Single] = set()
    for value in values:
        if value is None:
            return None
        known.update(value if isinstance(value, frozenset) else (value,))
    return frozenset(known) if len(known) > 1 else known.pop()


def are_equal(one: Value, other: Value) -> cython.bint:
    """Most values that differ are of different kinds, which `==` is slow to find out."""
    return one is other or (type(one) is type(other) and one == other)


def points_to_frame(value: Value) -> cython.bint:
    return isinstance(value, Frame | InFrame)


def is_foreign(value: Value) -> cython.bint:
    if isinstance(value, Unknown | Biased) and value.sum_of:
        value = value.sum_of[0]
    return isinstance(value, Foreign)


def compute(left: Value, operator: Operator, right: Value, bits: Number) -> Value:
    if isinstance(left, int):
        if isinstance(right, int):
            return fold(left, operator, right, bits) % (1 << bits)
        if operator == "-" and left == 0 and not points_to_frame(right):
            return Biased(-1)
        if operator in ("+", "*", "&") or (operator == "|" and isinstance(right, Status)):
            left, right = right, left
    if isinstance(right, int):
        constant = right if 0 <= right < LONGEST_RANGE else signed(right, bits)
        return with_constant(left, operator, constant, bits)
    if isinstance(left, Frame) and isinstance(right, Misalignment):
        if operator == "-" and left.offset == right.offset:
            return Frame(right.offset - right.most)  # At worst.
        if operator == "+" and left.offset == right.offset - right.most:
            return Frame(right.offset)
    if points_to_frame(left) or points_to_frame(right):
        is_distance = operator == "-" and isinstance(left, Frame) and isinstance(right, Frame)
        pointer = left if points_to_frame(left) else right
        if isinstance(pointer, Frame):
            return None if is_distance else InFrame(pointer.offset)
        return pointer
    return add_unknowns(left, right) if operator == "+" else None


def fold(left: Number, operator: Operator, right: Number, bits: Number) -> Number:
    match operator:
        case "+":
            return left + right
        case "-":
            return left - right
        case "*":
            return left * right
        case "&":
            return left & right
        case "|":
            return left | right
        case "<<":
            return left << min(right, bits)
        case ">>":
            return left >> right
        case "extend":
            return signed(left, right)
    return left % (1 << right)


def with_constant(value: Value, operator: Operator, constant: Number, bits: Number) -> Value:
    if operator == "-":
        operator, constant = "+", -constant
    elif operator == "<<" and 0 <= constant < bits:
        operator, constant = "*", 1 << constant
    if (constant == 0 and operator in ("+", "|")) or (constant == 1 and operator == "*"):
        return value
    if isinstance(value, frozenset):
        return choice({compute(one, operator, constant % (1 << bits), bits) for one in value})
    if operator == "+":
        return displace(value, constant, bits)
    if isinstance(value, Status) and operator == "&":
        return Status(value.modes, value.keeps & constant, value.ones & constant)
    if isinstance(value, Status) and operator == "|":
        return Status(value.modes, value.keeps & ~constant, value.ones | constant & 0xFF)
    if operator in ("extend", "truncate"):
        return narrow(value, constant, operator == "extend")
    if isinstance(value, Frame) and operator == "&" and constant < 0:
        return Frame(value.offset + min(0, constant + bits // 8))  # Aligned down, at worst.
    is_aligned = isinstance(value, Frame) and not value.offset % (bits // 8)
    if isinstance(value, Frame) and is_aligned and operator == "&" and constant < LARGEST_ALIGNMENT:
        return Misalignment(value.offset, constant & -(bits // 8))
    if points_to_frame(value):
        return IN_FRAME
    if operator == "*" and constant > 0:
        return multiply(value, constant)
    if isinstance(value, Series) and 0 <= value.base < 256 and is_below(value, 1 << 16):
        # The size of a variable array is rounded in these ways. No table has so low an address.
        most = value.base + value.stride * ((value.count or 1) - 1)
        if operator == "&" and (constant < 0 or (constant > most and not constant & 1)):
            return Series(0, constant & -constant, most // (constant & -constant) + 1)
        if operator == ">>" and 0 < constant < bits:
            return Series(0, 1, (most >> constant) + 1)
    if operator == "&":
        return mask(value, constant)
    if operator == ">>" and 0 < constant < bits and 1 << bits - constant <= LONGEST_RANGE:
        return Series(0, 1, 1 << bits - constant)
    # Setting the lowest bit marks Thumb code, and moves nothing.
    return value if (operator, constant) == ("|", 1) and isinstance(value, TableEntry) else None


def displace(value: Value, distance: Number, bits: Number) -> Value:
    if isinstance(value, Frame):
        frame: Frame = value
        return Frame(frame.offset + distance)
    if value is None:
        return biased(distance)
    if isinstance(value, Unknown) and abs(distance) < LONGEST_RANGE:
        unknown: Unknown = value
        return Biased(unknown.bias + distance, None, (unknown, distance))
    if isinstance(value, Argument):
        return value if value.offset is None else Argument(value.register, value.offset + distance)
    if isinstance(value, Biased) and value.first_at_most is not None:
        return Biased(value.bias + distance, value.first_at_most + distance)
    if isinstance(value, InFrame):
        return value if value.base is None else InFrame(value.base + distance)
    if isinstance(value, UpperHalf):
        return value.address + distance
    if isinstance(value, Series):
        is_larger = abs(distance) > abs(signed(value.anchor, bits))
        anchor = distance % (1 << bits) if is_larger else value.anchor
        return value.moved((value.base + distance) % (1 << bits), anchor)
    if isinstance(value, TableEntry):
        origin = value.origin + distance
        return TableEntry(value.places, value.size, value.signed, value.scale, origin)
    if isinstance(value, ProcessStack):
        return ProcessStack(value.offset + distance)
    if isinstance(value, TableCursor):
        if abs(distance) > value.end - value.start + value.early:
            return None
        return TableCursor(value.start, value.end, max(0, value.early - max(0, distance)))
    return biased(bias_of(value) + distance)


def bias_of(value: Value) -> Number:
    if isinstance(value, Argument):
        return value.offset or 0
    if isinstance(value, int):
        return signed(value, 32)
    return value.bias if isinstance(value, Unknown | Biased) else 0


def biased(bias: Number) -> Value:
    return Biased(bias) if 0 < abs(bias) < LONGEST_RANGE else None


def multiply(value: Value, factor: int) -> Value:
    if isinstance(value, Series):
        return Series(
            value.base * factor, value.stride * factor, value.count, 0, value.bias * factor
        )
    if isinstance(value, TableEntry):
        scale, origin = value.scale * factor, value.origin * factor
        return TableEntry(value.places, value.size, value.signed, scale, origin)
    is_negative = isinstance(value, Biased) and (value.first_at_most or 0) < 0
    return Series(0, factor, bias=bias_of(value) * factor, starts_negative=is_negative)


def mask(value: Value, bits: int) -> Value:
    if not 0 < bits < LONGEST_RANGE:
        return None
    if bits & bits + 1 == 0 and is_below(value, bits + 1):
        return value
    step = bits & -bits
    return Series(0, step, bits // step + 1)


def is_below(value: Value, limit: Number) -> cython.bint:
    if isinstance(value, Series) and value.count is not None:
        return value.base + value.stride * (value.count - 1) < limit
    return False


def narrow(value: Value, bits: int, sign: bool) -> Value:
    """Keep the low bits. A 32-bit index is taken to be the whole of it, as compilers take it."""
    if is_below(value, 1 << bits - sign):
        return value
    if isinstance(value, TableEntry) and (value.scale, value.origin) == (1, 0):
        if 8 * value.size == bits:
            return TableEntry(value.places, value.size, sign)
        return value if 8 * value.size < bits else None
    if bits >= 32:
        unbounded = isinstance(value, Series) and value.count is None
        is_index = unbounded or isinstance(value, Unknown | Biased | Argument | TableCursor)
        return value if is_index else None
    return None if sign else mask(value, (1 << bits) - 1)


def add_unknowns(left: Value, right: Value) -> Value:
    if isinstance(left, Series) and isinstance(right, Series):
        stride = gcd(left.stride, right.stride)
        anchor, bias = max(left.anchor, right.anchor), left.bias + right.bias
        return Series(left.base + right.base, stride, None, anchor, bias)
    for pointer, index in ((left, right), (right, left)):
        if isinstance(index, Series) and index.stride > 1:
            if isinstance(pointer, Argument):
                return Argument(pointer.register, None)
            if isinstance(pointer, frozenset):
                bases = {one for one in pointer if isinstance(one, int)}
                if len(bases) == len(pointer):
                    return choice({index.moved(index.base + base, index.anchor) for base in bases})
    return None
