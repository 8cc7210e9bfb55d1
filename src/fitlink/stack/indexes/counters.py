"""The range of a static variable that only its own name changes, such as a count of callbacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Protocol

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.functions import Functions
from fitlink.stack.indexes.function import find_ranges
from fitlink.stack.indexes.state import Cell, Interval, hull, of_width
from fitlink.stack.indexes.steps import Findings
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.dwarf.lines import Ranges
    from fitlink.stack.facts import Facts
    from fitlink.stack.frames.summary import Site, SummarySource
    from fitlink.stack.program import Executable
    from fitlink.stack.signatures.matching import Types

VOLATILE, ATOMIC, ENUMERATION = 0x35, 0x47, 0x04  # Tags (DWARF 5, section 7.5.3).
# A compiler reaches a variable from an address that is at most so far from it.
FARTHEST_ANCHOR = 1 << 12
WIDEST = 16  # Of a store.
LARGEST_COUNT, MOST_FUNCTIONS = 1 << 16, 48


class WholeProgram(Protocol):
    """What `Pointers` knows before it follows any address."""

    facts: Facts
    program: Executable
    source: SummarySource
    roots: Sequence[int]

    @property
    def live(self) -> set[int]: ...
    @property
    def mentioned(self) -> set[int]: ...
    @property
    def stored(self) -> set[int]: ...
    @property
    def callers(self) -> dict[int, list[tuple[int, Site]]]: ...
    @property
    def types(self) -> Types | None: ...
    @property
    def lines(self) -> Ranges[str]: ...
    @property
    def has_unread_code(self) -> bool: ...
    def is_in_data(self, start: int, size: int) -> bool: ...
    def is_run_time(self, start: int) -> bool: ...


class Counters:
    def __init__(self, pointers: WholeProgram, functions: Functions) -> None:
        self.pointers, self.functions, self.program = pointers, functions, pointers.program
        self.range_of: Callable[[Cell], Interval | None] = cache(self.find_range)
        self.read, self.named = cache(self.find_stores), cache(self.find_named)

    def find_range(self, cell: Cell) -> Interval | None:
        """If no store leaves a range that the loads are taken to be in, then the stores give it."""
        program = self.program
        if not self.is_counter(cell) or self.pointers.is_in_data(cell.offset, cell.size):
            return None
        users = [start for start in sorted(self.pointers.live) if self.is_near(start, cell)]
        if len(users) > MOST_FUNCTIONS or self.is_lost(cell, users):
            return None
        first = int.from_bytes(program.bytes_at(cell.offset, cell.size), "little")
        guess = 0, min(LARGEST_COUNT, of_width(cell.size, is_signed=True)[1])
        values = [(0, 0), (first, first)]
        for start in users:
            found = self.read(start)
            if found and cell in found.assigned:
                found = find_ranges(self.functions, start, self.any_arguments(), {cell: guess}.get)
            values += found.assigned.get(cell, []) if found else [(-1, -1)]
        return hull(values) if hull([*values, guess]) == guess else None

    def is_counter(self, cell: Cell) -> bool:
        """What is volatile, or is not given its first value, may hold what no code shows."""
        section = self.program.section_at(cell.offset)
        if section is None or not (b"data" in section.name or b"bss" in section.name):
            return False
        types = self.pointers.types
        entries = types.declarations.statics.get(cell.offset, []) if types else []
        if types is None or len(entries) != 1 or self.pointers.has_unread_code:
            return False
        *qualifiers, last = types.declarations.chain(entries[0])
        is_number = last.tag in (dwarf.BASE_TYPE, ENUMERATION)
        is_shared = any(one.tag in (VOLATILE, ATOMIC) for one in qualifiers)
        return is_number and not is_shared and last.attributes.get(dwarf.SIZE) == cell.size

    def is_near(self, start: int, cell: Cell) -> bool:
        return any(abs(one - cell.offset) <= reach for one, reach in self.named(start))

    def find_named(self, start: int) -> set[tuple[int, int]]:
        """The addresses that a function may start from, each with how far it may go from there.
        A summary leaves out those that are only loaded from or stored to."""
        summary, fixed = self.functions[start], self.program.fixed_registers
        anchors, exact = set(summary.constants), set[int]()
        for (address, _, _), block in summary.blocks.items():
            while address <= block.last:
                instruction = self.functions.listing.at(address)
                for operation in (one for path in instruction.paths for one in path):
                    match operation:
                        case op.Store(_, str(base), int(offset)) if base in fixed:
                            exact.add(fixed[base] + offset)
                        case op.Store(_, int(base), int(offset)):
                            exact.add(base + offset)
                        case op.Compute(_, str(base), _, int(offset)) if base in fixed:
                            anchors.add(fixed[base] + offset)
                        case op.Copy(_, int(number)):
                            anchors.add(number % (1 << 8 * self.program.word))
                address = instruction.end
        return {(one, FARTHEST_ANCHOR) for one in anchors} | {(one, WIDEST) for one in exact}

    def any_arguments(self) -> list[Interval | None]:
        return [None] * len(self.functions.arguments)

    def find_stores(self, start: int, *given: tuple[int, int]) -> Findings | None:
        """Each that is `given` is an argument's position and its value."""
        arguments = self.any_arguments()
        for position, address in given:
            arguments[position] = address, address
        return find_ranges(self.functions, start, arguments, lambda _: None)

    def is_lost(self, cell: Cell, users: list[int]) -> bool:
        """Whether it may be written through a pointer, or in another width."""
        pending: list[tuple[int, tuple[tuple[int, int], ...]]] = [(one, ()) for one in users]
        seen = set(pending)
        while pending:
            start, given = pending.pop()
            found = self.read(start, *given)
            if found is None or len(seen) > 2 * MOST_FUNCTIONS:
                return True
            written = (one for one in found.assigned if one != cell or given)
            touched = [(one.offset, one.offset + one.size - 1) for one in written]
            bases = {cell.offset + n - at for at in found.offsets for n in range(cell.size)}
            if any(overlaps(cell, one) for one in (*touched, *found.indexed)) or bases & found.lost:
                return True
            for callee, position, address in self.passed(start, found, cell):
                if callee is None:
                    return True
                pending += {(callee, ((position, address),))} - seen
                seen.add((callee, ((position, address),)))
        return False

    def passed(
        self, start: int, found: Findings, cell: Cell
    ) -> Iterator[tuple[int | None, int, int]]:
        """The calls that have its address in a register, where it may only be left over."""
        for site in self.functions[start].sites:
            for position in range(len(self.functions.arguments)):
                for span in found.arguments.get((site.address, position), ()):
                    if span and span.origin is None and overlaps(cell, (span.low, span.low)):
                        is_followed = isinstance(site.target, int) and span.low == span.high
                        callee = site.target if isinstance(site.target, int) else None
                        yield callee if is_followed else None, position, span.low


def overlaps(cell: Cell, interval: Interval) -> bool:
    return interval[0] < cell.offset + cell.size and cell.offset <= interval[1]
