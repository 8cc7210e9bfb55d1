"""What the states of one function share, and how two values are merged where paths meet."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.native.memory import push
from cython.cimports.fitlink.native.types import Index, i64, u64
from cython.cimports.fitlink.stack.frames.context import FindingsRef, StoreRow
from cython.cimports.fitlink.stack.frames.rows import (
    ANYTHING,
    ARGUMENT,
    BIASED,
    CHOICE,
    FIELD,
    IMPORT,
    NUMBER,
    PROCESS_STACK,
    SERIES,
    TABLE_CURSOR,
    TABLE_ENTRY,
    UPPER_HALF,
    ValueRef,
    ValueRows,
    are_equal,
    bias_of,
    first_member,
    points_to_frame,
)
from cython.cimports.fitlink.stack.frames.steps import FIRST_ARGUMENT, SourceRef, Steps

from fitlink.stack.frames.operations import Decoder, Number
from fitlink.stack.program import Executable

MOST_CHOICES = cython.declare(u64, 24)
LARGEST_ELEMENT = 64
PAGE = cython.declare(i64, 1 << 12)


class Context:
    """What all the states of one function share."""

    def __init__(self, program: Executable, machine: Decoder, steps: Steps) -> None:
        self.program, self.machine, self.steps = program, machine, steps
        self.rows = ValueRows(machine.word, steps.names)  # Its arena holds all of this walk's rows.
        self.red_zone = machine.red_zone
        self.found: FindingsRef = cython.NULL  # Those of the current block.
        self.address = 0  # Of the current instruction.
        self.links: set[int] = set()  # Where subroutines inside the function return to.
        self.lowest = 0  # The lowest offset that is addressed, which may be in the red zone.
        self.lowest_escape = 0  # The lowest offset whose address escaped.
        self.process_stack = 0
        self.probes_stack = False
        self.returns_twice = False  # Whether the return address is kept outside the frame.
        self.finds_vector_table = False
        self.vector_tables: set[int | None] = set()
        self.stored_functions: set[tuple[int, int | None]] = set()
        self.private_numbers: dict[int, bool] = {}

    def is_passed(self, register: Index) -> cython.bint:
        return FIRST_ARGUMENT <= register < FIRST_ARGUMENT + self.steps.arguments

    def note_constant(self, number: u64) -> None:
        added = push(self.rows.arena, cython.address(self.found.constants), cython.sizeof(u64))
        self.found.constants.data[added] = number

    def note_store(self, source: SourceRef, place: ValueRef, value: ValueRef) -> None:
        """Keep what a store outside the frame says about handlers."""
        address = place.base if place.kind == NUMBER else None
        if address is not None and address in self.program.cpu.vector_registers:
            self.vector_tables.add(value.base if value.kind == NUMBER else None)
        elif address is None and self.finds_vector_table:
            self.vector_tables.add(None)
        if value.kind == NUMBER:
            if (function := self.program.function_at(value.base)) is None:
                return
            self.stored_functions.add((function, address))
        added = push(self.rows.arena, cython.address(self.found.stores), cython.sizeof(StoreRow))
        self.found.stores.data[added] = StoreRow(self.address, source, value, place)

    def is_private_number(self, number: Number) -> cython.bint:
        """Whether only the compiler keeps this in a frame: the upper half or a switch's table."""
        if number not in self.private_numbers:
            program = self.program
            is_upper_half = number >= PAGE and not number % PAGE and program.is_executable(number)
            self.private_numbers[number] = is_upper_half or program.is_table_of_cases(number)
        return self.private_numbers[number]

    def join(self, old: ValueRef, new: ValueRef) -> ValueRef:
        """A value that covers both. Joining again and again soon stops changing it."""
        rows = self.rows
        if are_equal(old, new):
            return old
        if points_to_frame(old) or points_to_frame(new):
            return rows.in_frame
        if old.kind == ANYTHING or (new.kind == NUMBER and covers(old, new.base)):
            return old
        if old.kind == NUMBER and covers(new, old.base):
            return new
        if old.kind == BIASED:
            began = rows.at_offset(BIASED, old.offset) if old.is_exact else rows.add(BIASED)
            began.bias = old.bias
            return began
        if old.kind == PROCESS_STACK and new.kind == PROCESS_STACK:
            lowest = rows.at_offset(PROCESS_STACK, min(old.offset, new.offset))
            return lowest if old.offset > -PAGE else rows.anything
        if old.kind == ARGUMENT and new.kind == ARGUMENT and old.register == new.register:
            return rows.argument(old.register, False)
        if cursor := self.step_through_table(old, new):
            return cursor
        if self.may_lead_to_code(new) and self.may_lead_to_code(old):
            both = rows.choose(old, new)
            if both.count <= MOST_CHOICES:
                return both
        return rows.biased(bias_of(old))

    def step_through_table(self, old: ValueRef, new: ValueRef) -> ValueRef:
        """Widen two successive addresses of a loop to its whole table, or give NULL."""
        if new.kind == TABLE_CURSOR:
            old, new = new, old
        is_address: cython.bint = new.kind in (NUMBER, SERIES)
        if is_address and old.kind in (NUMBER, SERIES):
            return self.table_of(old.base, new.base)
        if old.kind != TABLE_CURSOR:
            return cython.cast(ValueRef, cython.NULL)
        if new.kind == TABLE_CURSOR and old.base == new.base and old.count == new.count:
            return self.rows.cursor(old.base, old.base + old.count, max(old.offset, new.offset))
        is_inside = is_address and new.base - old.base + old.offset <= old.count + old.offset
        return old if is_inside else cython.NULL

    def table_of(self, first: Number, second: Number) -> ValueRef:
        before, after = self.program.tables.at(first), self.program.tables.at(second)
        if before and (after == before or (not after and second == before.end)):
            return self.rows.cursor(before.start, before.end, 0)
        if not after or abs(second - first) > LARGEST_ELEMENT:
            return cython.cast(ValueRef, cython.NULL)
        if first < second and not (before and first - before.start < second - first):
            return self.rows.cursor(after.start, after.end, after.start - first)
        if first == after.end:
            return self.rows.cursor(after.start, (before or after).end, 0)
        return cython.cast(ValueRef, cython.NULL)

    def may_be_table(self, address: Number) -> cython.bint:
        """Flash may start at 0, so on Thumb a number's being an address there says little."""
        program = self.program
        if program.tables.at(address):
            return True
        if program.mode_at(address) == b"a":  # The target of `add pc, pc, index`.
            return address in (self.address + 8, self.address + 12)
        if program.thumb_bit:
            return program.code.at(address) is not None and program.mode_at(address) == b"d"
        return program.is_constant(address)

    def may_bound_a_list(self, value: ValueRef) -> cython.bint:
        """Whether a script has put a label here, as it does at each end of a list."""
        if value.kind != NUMBER or not value.base:
            return False
        return value.base in self.program.empty_arrays or value.base in self.program.labelled

    def may_lead_to_code(self, value: ValueRef) -> cython.bint:
        program = self.program
        if value.kind == CHOICE:
            return self.may_lead_to_code(first_member(value)) and self.may_lead_to_code(value.rest)
        if value.kind == NUMBER:
            if not value.base or value.base in self.links:
                return True
            return program.function_at(value.base) is not None or bool(
                program.tables.at(value.base)
            )
        if value.kind == SERIES:
            return program.tables.at(value.base) is not None
        if value.kind == ARGUMENT:
            is_passed = self.is_passed(value.register) or value.register == self.steps.link
            return is_passed and not value.offset
        return value.kind in (TABLE_ENTRY, FIELD, IMPORT, TABLE_CURSOR)


@cython.cfunc
def covers(value: ValueRef, number: u64) -> cython.bint:
    if value.kind == UPPER_HALF:
        return value.base == number
    if value.kind != SERIES or number < value.base:
        return False
    distance = number - value.base
    return not distance % value.stride and distance // value.stride < value.count
