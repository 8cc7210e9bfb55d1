"""What an index into a constant table may call, beside the functions in that table."""

from __future__ import annotations

from collections.abc import Iterator

from fitlink.stack.frames.summary import Site
from fitlink.stack.frames.values import Series, TableCursor, TableEntry, Value, members
from fitlink.stack.indexes.ranges import in_memory
from fitlink.stack.indexes.steps import Span
from fitlink.stack.pointers import Pointers


class Doubts:
    def __init__(self, pointers: Pointers) -> None:
        self.pointers, self.program = pointers, pointers.program

    def of_table(self, start: int, site: Site, target: Value) -> tuple[set[int], bool]:
        """What `table[i - 4]` may call, whose base may be anywhere, even at another table; and
        whether an index was instead taken to stay in its table."""
        program, ranges = self.program, self.pointers.ranges
        found, is_assumed = set[int](), ranges is None or self.pointers.is_run_time(start)
        entries = (one for one in members(target) if isinstance(one, TableEntry))
        for places in () if is_assumed else (one.places for one in entries):
            assert ranges
            if isinstance(places, Series) and places.count is not None:
                last = places.base + places.stride * (places.count - 1)
                spans: list[Span] | None = [Span(None, places.base, last, places.stride)]
            else:
                spans = in_memory(ranges[start].called.get(site.address))
            if not spans and (isinstance(places, TableCursor) or ranges.has_one_use(places.base)):
                is_assumed = True
                continue
            found.update(self.in_step(places, spans))
            if not spans or not all(program.is_constant(at) for one in spans for at in one[1:3]):
                found.update(self.in_variables(start, site))
        return found, is_assumed

    def in_step(self, places: Series | TableCursor, spans: list[Span] | None) -> Iterator[int]:
        program = self.program
        base, stride = (places.base, places.stride or 1) if isinstance(places, Series) else (0, 1)
        for at, function in program.pointers.items():
            is_in_range = spans is None or any(one.low <= at <= one.high for one in spans)
            is_in_table = at not in program.vectors and not program.code.at(at)
            if is_in_range and is_in_table and not (at - base) % stride:
                yield function

    def in_variables(self, start: int, site: Site) -> frozenset[int]:
        """If no other call reads a variable, then what it holds is not explained, and so counts."""
        if not self.pointers.has_indirect_calls:
            return frozenset()
        flow = self.pointers.flow
        traced = flow and flow.targets(start, None, site.address)
        return traced.functions | traced.doubted if traced else frozenset(self.pointers.stored)
