"""The ranges in each function, given what its callers pass it and what the counters can hold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.tables import indexed_places
from fitlink.stack.indexes.counters import Counters, WholeProgram
from fitlink.stack.indexes.function import find_ranges
from fitlink.stack.indexes.scopes import Scopes
from fitlink.stack.indexes.state import Interval, hull
from fitlink.stack.indexes.steps import Findings, Span
from fitlink.stack.program import Extent, Extents
from fitlink.stack.signatures import declarations as dwarf

# How far up a chain of callers an argument is followed, and through how many calls of a function.
DEEPEST_CALLER, MOST_CALLS = 4, 32
LARGEST_NUMBER = 1 << 16  # An argument that may be larger is left to be a pointer.


def in_memory(spans: Iterable[Span | None] | None) -> list[Span] | None:
    """The spans, if there are any and all are of plain addresses."""
    found = list(spans or [None])
    known = [one for one in found if one and one.origin is None]
    return known if len(known) == len(found) else None


class Ranges:
    def __init__(self, pointers: WholeProgram, functions: Functions) -> None:
        self.pointers, self.functions = pointers, functions
        self.counters = Counters(pointers, functions)
        self.found: dict[int, Findings] = {}
        self.unfinished: list[int] = []

    def __getitem__(self, start: int) -> Findings:
        if start not in self.found:
            self.unfinished.append(start)
            count = len(self.functions.arguments)
            arguments = [self.argument(start, position) for position in range(count)]
            self.unfinished.pop()
            found = find_ranges(self.functions, start, arguments, self.counters.range_of)
            self.found[start] = found or Findings()
        return self.found[start]

    def argument(self, start: int, position: int) -> Interval | None:
        pointers = self.pointers
        calls = pointers.callers.get(start, [])
        is_entered = start in pointers.mentioned or start in (
            *pointers.roots,
            *pointers.program.exported,
        )
        if is_entered or not 0 < len(calls) <= MOST_CALLS or pointers.has_unread_code:
            return None
        intervals, modulus = [], 1 << 8 * pointers.program.word
        for caller, site in calls:
            is_too_far = caller not in self.found and len(self.unfinished) > DEEPEST_CALLER
            if caller in self.unfinished or is_too_far:
                return None
            spans = in_memory(self[caller].arguments.get((site.address, position)))
            for _, low, high, _ in spans or ():
                shift = modulus if 2 * low >= modulus else 0
                intervals.append((low - shift, high - shift))
            if spans is None or max(map(abs, hull(intervals))) > LARGEST_NUMBER:
                return None
        return hull(intervals)

    def has_one_use(self, address: int) -> bool:
        """A constant table that only one call or one function uses is there for that use."""
        program = self.pointers.program
        table = program.tables.at(address)
        return table is not None and program.is_constant(address) and self.users[table] < 2

    @cached_property
    def users(self) -> Counter[Extent | None]:
        """For each table, how many calls index it, and how many other functions name it."""
        counts, table_at = Counter[Extent | None](), self.pointers.program.tables.at
        for summary in (self.pointers.source[start] for start in self.pointers.live):
            calls = {
                (one.address, at) for one in summary.sites for at in indexed_places(one.target)
            }
            indexed = [table_at(places.base) for _, places in calls]
            counts.update([*indexed, *(set(map(table_at, summary.constants)) - set(indexed))])
        return counts

    def is_scalar(self, address: int) -> bool:
        """Whether DWARF declares a variable here that is one number or one pointer."""
        if (types := self.pointers.types) is None:
            return False
        entry = types.declarations.entries.get(types.declarations.static_type(address))
        return entry is not None and entry.tag in (dwarf.BASE_TYPE, *dwarf.POINTERS)

    @cached_property
    def scopes(self) -> Scopes | None:
        types = self.pointers.types
        return Scopes(self.pointers.program, types) if types else None

    @cached_property
    def objects(self) -> Extents:
        from fitlink.stack.flow.regions import Regions

        return Regions(self.pointers.program).objects

    def type_at(self, address: int) -> int:
        types, holder = self.pointers.types, self.objects.at(address)
        if types is None or holder is None:
            return dwarf.VOID
        whole = types.declarations.static_type(holder.start)
        return types.declarations.field(whole, address - holder.start, needs_array=False)

    def stays_in_one_type(self, start: int, site: int) -> bool:
        """Whether all that an indexed load may read is in one variable, and of one type."""
        spans = in_memory(self[start].addresses.get((site, False)))
        return spans is not None and all(
            self.objects.at(low) == self.objects.at(high)
            and len(set(map(self.type_at, range(low, high + 1, stride or 1)))) == 1
            for _, low, high, stride in spans
        )
