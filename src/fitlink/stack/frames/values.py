"""What a register or a stack slot can be known to hold, and arithmetic on that knowledge.

An `int` is itself, `None` is anything at all, and a `frozenset` is any one of its members.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import gcd
from typing import TypeAlias

from fitlink.stack.frames.operations import Operator, signed

# Masks and shifts that leave more values than this say nothing useful about an index.
LONGEST_RANGE = 1 << 12


class Unknown:
    """Anything, but the same thing wherever this object is held, so one test bounds each copy."""

    __slots__ = ("bias", "sum_of")

    def __init__(self, like: Biased | None = None) -> None:
        self.bias = like.bias if like else 0
        self.sum_of = like.sum_of if like else None


class Foreign(Unknown):
    """Read from memory that is not in the image, such as a ROM's table of functions."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Biased:
    """Anything, but it began at `bias` or had that added. As an index, that hints at its table."""

    bias: int
    first_at_most: int | None = None
    sum_of: tuple[Unknown, int] | None = None  # So a test of `k - 9` can bound `k`.


@dataclass(frozen=True, slots=True)
class UpperHalf:
    """A slot held this round address of a function, and may since have been written. If a number
    is added to it, it was the compiler's own: the upper half of some address."""

    address: int


@dataclass(frozen=True, slots=True)
class Frame:
    """The stack pointer on entry, plus `offset`."""

    offset: int


@dataclass(frozen=True, slots=True)
class InFrame:
    """Perhaps an address in the frame: some index added to the offset `base`, if that is known."""

    base: int | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class ProcessStack:
    """A Cortex-M task's stack pointer as a handler read it, plus `offset`."""

    offset: int


@dataclass(frozen=True, slots=True)
class Argument:
    """What a register held on entry, plus `offset` or some index."""

    register: str
    offset: int | None = 0


@dataclass(frozen=True, slots=True)
class Field:
    """The word that an argument points to, at `offset` or at some index."""

    register: str
    offset: int | None


@dataclass(frozen=True, slots=True)
class Series:
    """`base + stride * n`, for `n` below `count`, or for any `n` if there is no count.

    `anchor` is the largest constant that went into the base. It is a table's own address when the
    base is biased for an index that does not start at 0, and `bias` is a hint of where it starts.
    """

    base: int
    stride: int
    count: int | None = None
    anchor: int = 0
    bias: int = 0
    starts_negative: bool = False

    def holds(self, number: int) -> bool:
        steps, rest = divmod(number - self.base, self.stride)
        return self.count is not None and not rest and 0 <= steps < self.count


@dataclass(frozen=True, slots=True)
class TableCursor:
    """An address that steps through tables. A loop may begin some bytes `early`."""

    start: int
    end: int
    early: int = 0


@dataclass(frozen=True, slots=True)
class TableEntry:
    """`scale * element + origin`, where the element was loaded from one of `places`."""

    places: Series | TableCursor
    size: int
    signed: bool = False
    scale: int = 1
    origin: int = 0


@dataclass(frozen=True, slots=True)
class Import:
    """An address that the dynamic loader supplies."""

    name: str


Single: TypeAlias = (
    int
    | Unknown
    | Biased
    | UpperHalf
    | Frame
    | InFrame
    | ProcessStack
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
    flat = {member for value in values for member in members(value)}
    known = frozenset(member for member in flat if member is not None)
    if len(known) < len(flat):
        return None
    return known if len(known) > 1 else next(iter(known))


def points_to_frame(value: Value) -> bool:
    return isinstance(value, Frame | InFrame)


def is_foreign(value: Value) -> bool:
    if isinstance(value, Unknown | Biased) and value.sum_of:
        value = value.sum_of[0]
    return isinstance(value, Foreign)


def compute(left: Value, operator: Operator, right: Value, bits: int) -> Value:
    if isinstance(left, int):
        if isinstance(right, int):
            return fold(left, operator, right, bits) % (1 << bits)
        if (left, operator) == (0, "-") and not points_to_frame(right):
            return Biased(-1)
        if operator in ("+", "*", "&"):
            left, right = right, left
    if isinstance(right, int):
        return with_constant(left, operator, signed(right, bits), bits)
    if points_to_frame(left) or points_to_frame(right):
        is_distance = operator == "-" and isinstance(left, Frame) and isinstance(right, Frame)
        pointer = left if points_to_frame(left) else right
        if isinstance(pointer, Frame):
            return None if is_distance else InFrame(pointer.offset)
        return pointer
    return add_unknowns(left, right) if operator == "+" else None


def fold(left: int, operator: Operator, right: int, bits: int) -> int:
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


def with_constant(value: Value, operator: Operator, constant: int, bits: int) -> Value:
    if operator == "-":
        operator, constant = "+", -constant
    elif operator == "<<" and 0 <= constant < bits:
        operator, constant = "*", 1 << constant
    if (operator, constant) in (("+", 0), ("*", 1), ("|", 0)):
        return value
    if isinstance(value, frozenset):
        return choice({compute(one, operator, constant % (1 << bits), bits) for one in value})
    if operator == "+":
        return displace(value, constant, bits)
    if operator in ("extend", "truncate"):
        return narrow(value, constant, operator == "extend")
    if isinstance(value, Frame) and operator == "&" and constant < 0:
        return Frame(value.offset + min(0, constant + bits // 8))  # Aligned down, at worst.
    if points_to_frame(value):
        return IN_FRAME
    if operator == "*" and constant > 0:
        return multiply(value, constant)
    if operator == "&":
        return mask(value, constant)
    if operator == ">>" and 0 < constant < bits and 1 << bits - constant <= LONGEST_RANGE:
        return Series(0, 1, 1 << bits - constant)
    # Setting the lowest bit marks Thumb code, and moves nothing.
    return value if (operator, constant) == ("|", 1) and isinstance(value, TableEntry) else None


def displace(value: Value, distance: int, bits: int) -> Value:
    match value:
        case UpperHalf(address):
            return address + distance
        case Frame(offset):
            return Frame(offset + distance)
        case Series(base=base, anchor=anchor):
            anchor = distance % (1 << bits) if abs(distance) > abs(signed(anchor, bits)) else anchor
            return replace(value, base=(base + distance) % (1 << bits), anchor=anchor)
        case TableEntry():
            return replace(value, origin=value.origin + distance)
        case ProcessStack(offset):
            return ProcessStack(offset + distance)
        case Argument(register, int(offset)):
            return Argument(register, offset + distance)
        case TableCursor(start, end, early):
            is_near = abs(distance) <= end - start + early
            return TableCursor(start, end, max(0, early - max(0, distance))) if is_near else None
        case Biased(bias, int(most)):
            return Biased(bias + distance, most + distance)
        case Unknown() if abs(distance) < LONGEST_RANGE:
            return Biased(value.bias + distance, sum_of=(value, distance))
        case InFrame(int(base)):
            return InFrame(base + distance)
        case InFrame() | Argument():
            return value
    return biased(bias_of(value) + distance)


def bias_of(value: Value) -> int:
    if isinstance(value, Argument):
        return value.offset or 0
    if isinstance(value, int):
        return signed(value, 32)
    return value.bias if isinstance(value, Unknown | Biased) else 0


def biased(bias: int) -> Value:
    return Biased(bias) if 0 < abs(bias) < LONGEST_RANGE else None


def multiply(value: Value, factor: int) -> Value:
    match value:
        case Series(base, stride, count, _, bias):
            return Series(base * factor, stride * factor, count, 0, bias * factor)
        case TableEntry():
            return replace(value, scale=value.scale * factor, origin=value.origin * factor)
    is_negative = isinstance(value, Biased) and (value.first_at_most or 0) < 0
    return Series(0, factor, bias=bias_of(value) * factor, starts_negative=is_negative)


def mask(value: Value, bits: int) -> Value:
    if not 0 < bits < LONGEST_RANGE:
        return None
    if bits & bits + 1 == 0 and is_below(value, bits + 1):
        return value
    step = bits & -bits
    return Series(0, step, bits // step + 1)


def is_below(value: Value, limit: int) -> bool:
    if isinstance(value, Series) and value.count is not None:
        return value.base + value.stride * (value.count - 1) < limit
    return False


def narrow(value: Value, bits: int, sign: bool) -> Value:
    """Keep the low bits. A 32-bit index is taken to be the whole of it, as compilers take it."""
    if is_below(value, 1 << bits - sign):
        return value
    if isinstance(value, TableEntry) and (value.scale, value.origin) == (1, 0):
        if 8 * value.size == bits:
            return replace(value, signed=sign)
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
                    return choice({replace(index, base=index.base + base) for base in bases})
    return None
