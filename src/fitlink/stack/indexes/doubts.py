"""The functions that nothing shows a call to reach, less those that it provably does not."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from fitlink.stack.frames.summary import Site
from fitlink.stack.frames.values import Series, TableCursor, TableEntry, Value, members
from fitlink.stack.indexes.ranges import in_memory, is_reserved
from fitlink.stack.indexes.steps import Span
from fitlink.stack.pointers import Pointers
from fitlink.stack.signatures.calls import CallTypes
from fitlink.stack.signatures.declarations import NO_ENTRY, SUBROUTINE, Signature

if TYPE_CHECKING:
    from fitlink.stack.flow.answers import Traced
    from fitlink.stack.signatures.matching import Types


class Prototype(NamedTuple):
    parameters: Signature
    has_result: bool


def prototype(types: Types, offset: int) -> Prototype | None:
    declared = types.declarations
    entry = declared.entries.get(offset, NO_ENTRY)
    parameters = declared.signature(entry) if entry.tag == SUBROUTINE else None
    has_result = declared.type_of(entry) is not NO_ENTRY
    return None if parameters is None else Prototype(parameters, has_result)


def fits(types: Types, call: set[Prototype], start: int) -> bool:
    found = types.entry_at(start)
    has_result = found and types.declarations.type_of(found[0]) is not NO_ENTRY
    alike = frozenset(one.parameters for one in call if has_result in (None, one.has_result))
    return bool(alike) and types.may_fit(alike, start, is_strict=True)


class Doubts:
    def __init__(self, pointers: Pointers) -> None:
        self.pointers, self.program = pointers, pointers.program
        self.types_in = cache(self.read_types)

    # Constant tables

    def of_table(self, start: int, site: Site, target: Value) -> tuple[set[int], bool]:
        """What `table[i - 4]` may call, whose base may be anywhere, even at another table; and
        whether an index was instead taken to stay in its table."""
        program, ranges = self.program, self.pointers.ranges
        found, is_assumed = set[int](), ranges is None or is_reserved(program, start)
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

    # Types

    def of_traced(self, start: int, site: Site, traced: Traced) -> frozenset[int]:
        """C lets a call reach only a function of its own type. That is its pointer's type, unless
        it casts the pointer back to what it was cast from."""
        types, call = self.pointers.types, self.types_in(start).get(site.address)
        if types is None or not call or not traced.functions:
            return traced.doubted
        is_alike = partial(fits, types, call)
        if not all(map(is_alike, traced.functions)):
            return traced.doubted
        return frozenset(one for one in traced.doubted if is_alike(one) or one in self.cast)

    @cached_property
    def cast(self) -> set[int]:
        """The functions that are kept in a pointer of another type, or called through one."""
        types, flow, ranges = self.pointers.types, self.pointers.flow, self.pointers.ranges
        assert types and flow and ranges
        uses: list[tuple[set[Prototype] | None, frozenset[int]]] = []
        for start in flow.copies:
            for site in self.pointers.source[start].sites:
                traced = flow.targets(start, None, site.address)
                if traced and traced.is_clean:
                    uses.append((self.types_in(start).get(site.address), traced.functions))
        for address, functions in flow.kept:
            kind = prototype(types, types.declarations.pointee(ranges.type_at(address)))
            uses.append((kind and {kind}, functions))
        return {one for kind, held in uses for one in held if kind and not fits(types, kind, one)}

    def read_types(self, start: int) -> dict[int, set[Prototype]]:
        """By the address of each call whose types are certain."""
        types, ranges = self.pointers.types, self.pointers.ranges
        if not (types and ranges and (found := types.entry_at(start))):
            return {}
        variables = types.declarations.variables(*found)
        reader = CallTypes(types.functions, start, types.declarations, variables)
        reader.objects = ranges.objects
        reader.stays_inside = partial(ranges.stays_in_one_type, start)
        reader.read()
        known = {}
        for address, offsets in reader.sure_types().items():
            if all(kinds := [prototype(types, offset) for offset in offsets]):
                known[address] = set(filter(None, kinds))
        return known
