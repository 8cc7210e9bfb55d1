"""Values as a walk holds them: rows in an arena, which become objects only for a summary.

A value is a pointer to its row, so two registers that hold one pointer are known to be equal even
if nothing else is known of them.
"""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.bits import bit, sign_extend
from cython.cimports.fitlink.native.bytes import compare_bytes
from cython.cimports.fitlink.native.memory import Arena
from cython.cimports.fitlink.native.types import Index, i64, u32, u64
from cython.cimports.fitlink.stack.frames.rows import (
    ANYTHING,
    ARGUMENT,
    BIASED,
    CHOICE,
    FIELD,
    FOREIGN,
    FRAME,
    IMPORT,
    IN_FRAME,
    LONGEST_RANGE,
    MISALIGNMENT,
    NUMBER,
    PROCESS_STACK,
    SERIES,
    STATUS,
    TABLE_CURSOR,
    TABLE_ENTRY,
    UNKNOWN,
    UPPER_HALF,
    ValueRef,
    ValueRow,
    first_member,
    low_word,
    magnitude,
)
from cython.cimports.fitlink.stack.frames.values import (
    Argument,
    Biased,
    Field,
    Foreign,
    Frame,
    Import,
    InFrame,
    Misalignment,
    ProcessStack,
    Series,
    Status,
    TableCursor,
    TableEntry,
    Unknown,
    UpperHalf,
)

from fitlink.stack.frames.operations import SAME_MODE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class ValueRows:
    def __init__(self, word: int, registers: list[str]) -> None:
        self.arena = Arena()
        self.word, self.bits, self.ones = word, 8 * word, (1 << 8 * word) - 1
        self.registers = registers  # Their names, by number.
        self.imports: list[str] = []
        self.unknowns: dict[int, Unknown] = {}  # The one object for each such row, by its address.
        self.anything, self.in_frame = self.add(ANYTHING), self.add(IN_FRAME)

    def add(self, kind: cython.int) -> ValueRef:
        value = cython.cast(ValueRef, self.arena.allocate(cython.sizeof(ValueRow)))
        value.kind = kind
        return value

    def like(self, value: ValueRef) -> ValueRef:
        """A copy, for the caller to change."""
        other = self.add(ANYTHING)
        other[0] = value[0]
        return other

    def number(self, number: u64) -> ValueRef:
        value = self.add(NUMBER)
        value.base = number & self.ones
        return value

    def at_offset(self, kind: cython.int, offset: i64) -> ValueRef:
        value = self.add(kind)
        value.offset, value.is_exact = offset, True
        return value

    def argument(self, register: Index, is_exact: cython.bint) -> ValueRef:
        value = self.add(ARGUMENT)
        value.register, value.is_exact = register, is_exact
        return value

    def biased(self, bias: i64) -> ValueRef:
        if not 0 < magnitude(bias) < LONGEST_RANGE:
            return self.anything
        value = self.add(BIASED)
        value.bias = bias
        return value

    def series(self, base: u64, stride: u64, count: u64, anchor: u64 = 0) -> ValueRef:
        value = self.add(SERIES)
        value.base, value.stride, value.count, value.anchor = base, stride, count, anchor
        return value

    def cursor(self, start: u64, end: u64, early: i64) -> ValueRef:
        value = self.add(TABLE_CURSOR)
        value.base, value.count, value.offset = start, end - start, early
        return value

    def entry(self, places: ValueRef, size: u32, is_signed: cython.bint) -> ValueRef:
        value = self.add(TABLE_ENTRY)
        value.other, value.size, value.is_signed, value.stride = places, size, is_signed, 1
        return value

    def contents(self, held: object) -> ValueRef:
        """The row for what `Executable.read` gave."""
        if isinstance(held, int):
            return self.number(low_word(held))
        if not isinstance(held, Import):
            return self.anything
        if held.name not in self.imports:
            self.imports.append(held.name)
        value = self.add(IMPORT)
        value.register = self.imports.index(held.name)
        return value

    def choose(self, chosen: ValueRef, value: ValueRef) -> ValueRef:
        """Any member of either. A choice is built up from NULL."""
        if not chosen or value.kind == ANYTHING:
            return value
        while value and chosen.kind != ANYTHING:
            if not has_member(chosen, first_member(value)):
                wider = self.add(CHOICE)
                wider.other, wider.rest = first_member(value), chosen
                wider.count = chosen.count + 1 if chosen.kind == CHOICE else 2
                chosen = wider
            value = value.rest
        return chosen

    def as_object(self, value: ValueRef) -> Any:
        kind = value.kind
        if kind == ANYTHING:
            return None
        if kind == NUMBER:
            return value.base
        if kind in (UNKNOWN, FOREIGN):
            key: Any = cython.cast(u64, value)
            if key not in self.unknowns:
                made = Unknown(value.bias, self.as_sum(value)) if kind == UNKNOWN else Foreign()
                self.unknowns[key] = made
            return self.unknowns[key]
        offset: Any = value.offset if value.is_exact else None
        if kind == ARGUMENT:
            return Argument(self.registers[value.register], offset)
        if kind == FIELD:
            return Field(self.registers[value.register], offset)
        if kind == BIASED:
            return Biased(value.bias, offset, self.as_sum(value))
        if kind == FRAME:
            return Frame(offset)
        if kind == IN_FRAME:
            return InFrame(offset)
        if kind == SERIES:
            count = value.count if value.count else None
            is_negative = value.starts_negative != 0
            return Series(value.base, value.stride, count, value.anchor, value.bias, is_negative)
        if kind == TABLE_ENTRY:
            places = self.as_object(value.other)
            return TableEntry(places, value.size, value.is_signed != 0, value.stride, value.offset)
        if kind == TABLE_CURSOR:
            return TableCursor(value.base, value.base + value.count, value.offset)
        if kind == IMPORT:
            return Import(self.imports[value.register])
        if kind == UPPER_HALF:
            return UpperHalf(value.base)
        if kind == MISALIGNMENT:
            return Misalignment(offset, value.count)
        if kind == PROCESS_STACK:
            return ProcessStack(offset)
        if kind == STATUS:
            return Status(mode_set(value.modes), value.keeps, value.ones)
        members = []
        while value and first_member(value):
            members.append(self.as_object(first_member(value)))
            value = value.rest
        return frozenset(members)

    def as_sum(self, value: ValueRef) -> Any:
        """A long run of additions makes a chain of sums, so this begins at the chain's far end."""
        if not value.other:
            return None
        chain, term = [], value.other
        while term and cython.cast(u64, term) not in self.unknowns:
            chain.append(cython.cast(u64, term))
            term = term.other
        for address in reversed(chain):
            self.as_object(cython.cast(ValueRef, cython.cast(u64, address)))
        return self.as_object(value.other), value.offset


def are_equal(one: ValueRef, other: ValueRef) -> cython.bint:
    if one == other:
        return True
    if one.kind != other.kind or one.kind in (UNKNOWN, FOREIGN):
        return False
    if one.kind == IN_FRAME:  # Its offset is only a hint.
        return True
    if one.kind == TABLE_ENTRY:
        is_alike = one.size == other.size and one.is_signed == other.is_signed
        is_scaled_alike = one.stride == other.stride and one.offset == other.offset
        return is_alike and is_scaled_alike and are_equal(one.other, other.other)
    if one.kind != CHOICE:
        return compare_bytes(one, other, cython.sizeof(ValueRow)) == 0
    if one.count != other.count:
        return False
    while one and has_member(other, first_member(one)):
        one = one.rest
    return not one


@cython.cfunc
@cython.exceptval(check=False)
def has_member(choice: ValueRef, value: ValueRef) -> cython.bint:
    while choice:
        if are_equal(first_member(choice), value):
            return True
        choice = choice.rest
    return False


def is_below(value: ValueRef, limit: u64) -> cython.bint:
    """Whether this is a series that ends below a limit. Its last number may not fit in a word."""
    if value.kind != SERIES or not value.count or value.base >= limit:
        return False
    return value.count == 1 or value.stride <= (limit - 1 - value.base) // (value.count - 1)


def is_foreign(value: ValueRef) -> cython.bint:
    is_sum = value.kind in (UNKNOWN, BIASED) and value.other != cython.NULL
    return (value.other if is_sum else value).kind == FOREIGN


def bias_of(value: ValueRef) -> i64:
    if value.kind == ARGUMENT:
        return value.offset
    if value.kind == NUMBER:
        return sign_extend(value.base, 32)
    return value.bias if value.kind in (UNKNOWN, BIASED) else 0


def mode_set(modes: u32) -> frozenset[int]:
    """A row or a state has a bit for each mode that Arm's processor may be in."""
    if modes == 1:
        return SAME_MODE
    return frozenset([mode for mode in range(32) if modes >> mode & 1])


def mode_bits(modes: Iterable[int]) -> u32:
    bits: u32 = 0
    for mode in modes:
        bits |= bit(mode)
    return bits
