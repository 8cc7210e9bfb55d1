"""What the states of one function share, and how two values are merged where paths meet."""

from __future__ import annotations

import cython
from cython.cimports.fitlink.stack.frames.values import (
    Argument,
    Biased,
    Field,
    Import,
    ProcessStack,
    Series,
    TableCursor,
    TableEntry,
    UpperHalf,
    are_equal,
    bias_of,
    biased,
    choice,
    members,
    points_to_frame,
)

from fitlink.stack.frames.operations import SP, Decoder, Number
from fitlink.stack.frames.summary import Store
from fitlink.stack.frames.values import IN_FRAME, Value
from fitlink.stack.program import Executable

MOST_CHOICES = 24
LARGEST_ELEMENT = 64
PAGE = 1 << 12


class Context:
    """What all the states of one function share."""

    def __init__(self, program: Executable, machine: Decoder) -> None:
        self.program = program
        self.machine = machine
        self.word, self.bits = machine.word, 8 * machine.word
        self.ones = (1 << self.bits) - 1
        self.arguments, self.red_zone = machine.arguments, machine.red_zone
        self.passed = frozenset(machine.arguments)
        # Where a state keeps each register. The stack pointer is first, and others join when set.
        names = (SP, *machine.arguments, *machine.preserved, *machine.temporaries, machine.link)
        self.names = list(dict.fromkeys(names))
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.entry_values: list[Value] = [Argument(name) for name in self.names]
        self.has_odd_slots = False  # Whether any has been other than an aligned word.
        self.constants: set[int] = set()  # What the current block formed that may be an address.
        self.links: set[int] = set()  # Where subroutines inside the function return to.
        self.lowest = 0  # The lowest offset that is addressed, which may be in the red zone.
        self.lowest_escape: float = 0  # The lowest offset whose address escaped.
        self.process_stack = 0
        self.probes_stack = False
        self.returns_twice = False  # Whether the return address is kept outside the frame.
        self.finds_vector_table = False
        self.vector_tables: set[int | None] = set()
        self.stored_functions: set[tuple[int, int | None]] = set()
        self.stores: list[Store] = []  # Those of the current block.
        self.private_numbers: dict[int, bool] = {}
        self.address = 0  # Of the current instruction.

    def number_of(self, register: str) -> cython.Py_ssize_t:
        if (number := self.numbers.get(register)) is None:
            number = self.numbers[register] = len(self.names)
            self.names.append(register)
        return number

    def note_store(self, register: str, place: Value, value: Value) -> None:
        """Keep what a store outside the frame says about handlers."""
        address = place if isinstance(place, int) else None
        if address is not None and address in self.program.cpu.vector_registers:
            self.vector_tables.add(value if isinstance(value, int) else None)
        elif address is None and self.finds_vector_table:
            self.vector_tables.add(None)
        function = self.program.function_at(value) if isinstance(value, int) else None
        if function is not None:
            self.stored_functions.add((function, address))
        if function is not None or not isinstance(value, int):
            self.stores.append(Store(self.address, register, value, place))

    def is_private_number(self, number: Number) -> cython.bint:
        """Whether only the compiler keeps this in a frame: the upper half or a switch's table."""
        if number not in self.private_numbers:
            program = self.program
            is_upper_half = number >= PAGE and not number % PAGE and program.is_executable(number)
            self.private_numbers[number] = is_upper_half or program.is_table_of_cases(number)
        return self.private_numbers[number]

    def join(self, old: Value, new: Value) -> Value:
        """A value that covers both. Joining again and again soon stops changing it."""
        if are_equal(old, new):
            return old
        if points_to_frame(old) or points_to_frame(new):
            return IN_FRAME
        if isinstance(old, UpperHalf) and old.address == new:
            return old
        if isinstance(new, UpperHalf) and new.address == old:
            return new
        if old is None:
            return None
        if isinstance(old, Biased):
            began: Biased = old
            return Biased(began.bias, began.first_at_most)
        if isinstance(old, ProcessStack) and isinstance(new, ProcessStack):
            return ProcessStack(min(old.offset, new.offset)) if old.offset > -PAGE else None
        if isinstance(old, Argument) and isinstance(new, Argument) and old.register == new.register:
            return Argument(old.register, None)
        if isinstance(old, Series) and isinstance(new, int) and old.holds(new):
            return old
        if isinstance(new, Series) and isinstance(old, int) and new.holds(old):
            return new
        if cursor := self.step_through_table(old, new):
            return cursor
        if self.may_lead_to_code(new) and self.may_lead_to_code(old):
            both = choice({old, new})
            if len(members(both)) <= MOST_CHOICES:
                return both
        return biased(bias_of(old))

    def step_through_table(self, old: Value, new: Value) -> Value:
        """Widen two successive addresses of a loop to its whole table."""
        first = old.base if isinstance(old, Series) else old
        second = new.base if isinstance(new, Series) else new
        if isinstance(second, TableCursor):
            first, second = second, first
        if isinstance(first, TableCursor):
            if (
                isinstance(second, TableCursor)
                and first.start == second.start
                and first.end == second.end
            ):
                return TableCursor(first.start, first.end, max(first.early, second.early))
            is_inside = isinstance(second, int) and first.start - first.early <= second <= first.end
            return first if is_inside else None
        if not isinstance(first, int) or not isinstance(second, int):
            return None
        before, after = self.program.tables.at(first), self.program.tables.at(second)
        if before and (after == before or (not after and second == before.end)):
            return TableCursor(before.start, before.end)
        if not after or abs(second - first) > LARGEST_ELEMENT:
            return None
        if first < second:
            is_whole = before is not None and first - before.start < second - first
            return None if is_whole else TableCursor(after.start, after.end, after.start - first)
        return TableCursor(after.start, (before or after).end) if first == after.end else None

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

    def may_bound_a_list(self, value: Value) -> cython.bint:
        """Whether a script has put a label here, as it does at each end of a list."""
        if not isinstance(value, int) or not value:
            return False
        return value in self.program.empty_arrays or value in self.program.labelled

    def may_lead_to_code(self, value: Value) -> cython.bint:
        program = self.program
        if isinstance(value, frozenset):
            for one in value:
                if not self.may_lead_to_code(one):
                    return False
            return True
        if isinstance(value, int):
            is_code = value in self.links or program.function_at(value) is not None
            return is_code or value == 0 or program.tables.at(value) is not None
        if isinstance(value, Series):
            return program.tables.at(value.base) is not None
        if isinstance(value, Argument):
            is_passed = value.register in self.passed or value.register == self.machine.link
            return is_passed and not value.offset
        return isinstance(value, TableEntry | Field | Import | TableCursor)
