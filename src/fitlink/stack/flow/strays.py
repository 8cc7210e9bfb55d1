"""Following each index to everything in its range, and not only to the array that it starts from.

An index from a constant address may be meant for any object that its function can name, since a
compiler folds a constant of any size into the base. One from a pointer may be meant for any part of
that pointer's object.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from fitlink.stack.flow.constraints import RESULTS, STACK_ARGUMENTS, Access, Constraints, Step
from fitlink.stack.flow.regions import ANY_OBJECT, Place, Region
from fitlink.stack.flow.solver import Neighbour, Solver
from fitlink.stack.indexes.ranges import Ranges, in_memory
from fitlink.stack.indexes.state import FIRST_ARGUMENT, FRAME
from fitlink.stack.indexes.steps import Span


def clipped(place: Place, span: Span) -> Iterator[Place]:
    """The places in step with one that are in its region, and in a span."""
    region, offset, stride = place[:3]
    low, high = span.low, span.high
    if region.kind == "image":
        low, high = max(low, region.start), min(high, region.end - 1)
    first = low + (offset - low) % stride
    if first <= high:
        length = (high - first) // stride * stride
        yield Place(region, first, stride, False, length) if length else Place(region, first)


class Strays:
    def __init__(
        self,
        solver: Solver,
        ranges: Ranges,
        constraints: Mapping[int, Constraints],
        bases: Mapping[int, Collection[int]],
        in_library: Collection[int],
    ) -> None:
        self.solver, self.ranges, self.constraints, self.bases = solver, ranges, constraints, bases
        self.in_library = in_library
        self.followed: set[Neighbour] = set()
        self.narrowed: set[Access] = set()
        self.owners: dict[int, tuple[int, int]] = {}  # By variable: its function, and its copy.
        self.spans_of, self.everywhere = cache(self.find_spans), cache(self.in_every_object)
        # By the only unit that can name them. None is any unit.
        self.objects: dict[int | None, list[Region]] = {None: []}
        for region in self.find_objects():
            unit = ranges.scopes.of_variable(*region[:2]) if ranges.scopes else None
            self.objects.setdefault(unit, []).append(region)

    def find_objects(self) -> Iterator[Region]:
        """Those that hold an address, or that can be given one."""
        regions, program = self.solver.regions, self.solver.program
        for start, _, _ in regions.objects.all:
            region = regions.at(start)
            is_data = not program.code.at(start) and not regions.is_plain(region)
            if is_data and start not in program.vectors:
                yield region

    def follow(self) -> None:
        solver = self.solver
        for start, bases in self.bases.items():
            for base in (one for one in bases if one not in self.owners):
                count = self.constraints[base].variables
                self.owners |= dict.fromkeys(range(base, base + count), (start, base))
        for one in [one for one in solver.neighbours if one not in self.followed]:
            self.followed.add(one)
            if one.odds == "remote" and one.variable in self.owners:
                self.follow_base(one.variable, one.place)
        confined = solver.confined.copy()
        solver.confined.clear()
        for access, place in confined:
            if not self.follow_range(access, place):
                solver.access_all_of(access, place)

    # From a constant address

    def follow_base(self, variable: int, place: Place) -> None:
        start, base = self.owners[variable]
        if start in self.in_library or self.ranges.pointers.is_run_time(start):
            return
        spans = self.spans_of(start, self.constraints[base], variable - base)
        if place.region is ANY_OBJECT:
            is_flag = place.stride == 1 and place.offset in self.ranges[start].flags
            if is_flag or (spans is None and self.is_own_table(start, place)):
                return
            place = place._replace(offset=place.offset % place.stride)
        is_anywhere = place.region is ANY_OBJECT
        for unit in self.units_named_by(start) if is_anywhere else [None]:
            if spans is None:
                bits = self.everywhere(place, unit) if is_anywhere else self.solver.bit(place)
            else:
                places = self.in_step(place, unit) if is_anywhere else [place]
                bits = self.bits(
                    one for each in places for span in spans for one in clipped(each, span)
                )
            self.solver.add(variable, bits)

    def units_named_by(self, start: int) -> Iterable[int | None]:
        unit = self.ranges.scopes.of_function(start) if self.ranges.scopes else None
        return self.objects if unit is None else [None, unit]

    def is_own_table(self, start: int, place: Place) -> bool:
        """A loop's base is one step before its first address."""
        table_at, ranges = self.solver.program.tables.at, self.ranges
        named = set(map(table_at, ranges.functions[start].constants))
        bases = (place.offset, place.offset + place.stride)
        return any(table_at(one) in named and ranges.has_one_use(one) for one in bases)

    def in_step(self, place: Place, unit: int | None) -> Iterator[Place]:
        for region in self.objects.get(unit, ()):
            if region.end - region.start <= place.stride and self.ranges.is_scalar(region.start):
                continue
            if region.start + (place.offset - region.start) % place.stride < region.end:
                yield place._replace(region=region)

    def in_every_object(self, place: Place, unit: int | None) -> int:
        return self.bits(self.in_step(place, unit))

    def bits(self, places: Iterable[Place]) -> int:
        return sum(map(self.solver.bit, set(places)))

    def find_spans(self, start: int, constraints: Constraints, variable: int) -> list[Span] | None:
        """The addresses that a variable holds where it is used, if all of those have limits."""
        found = self.ranges[start]
        sources = (one[1] for one in (*constraints.steps, *constraints.carries))
        operands = (one for difference in constraints.differences for one in difference[1:])
        if variable in {*sources, *operands}:
            return None
        uses = [found.results.get(RESULTS.index(variable))] if variable in RESULTS else []
        for access in constraints.accesses:
            if access.address == variable:
                uses.append(found.addresses.get((access.site, access.is_store)))
            if access.value == variable:
                uses.append(found.stored.get(access.site))
        for call in constraints.calls:
            passed = (at for at, one in call.arguments if one == variable and at != STACK_ARGUMENTS)
            uses += (found.arguments.get((call.site, position)) for position in passed)
        return in_memory(span for use in uses for span in use or [None])

    # Within an object

    def follow_range(self, access: Access, place: Place) -> bool:
        """Make an access to all of its range, if that is known."""
        solver = self.solver
        if access.address not in self.owners:
            return False
        start, base = self.owners[access.address]
        found = self.ranges[start].addresses.get((access.site, access.is_store), [None])
        spans = [one for one in found if one]
        if len(spans) < len(found) or not all(self.is_in(one, place, base) for one in spans):
            return False
        for span in spans:
            if span.origin in (None, FRAME):
                address = solver.allocate(1)
                solver.add(address, self.bits(clipped(place, span)))
                solver.add_access(0, access._replace(address=address))
            elif span.origin is not None and access not in self.narrowed:
                address, length = solver.allocate(1), span.high - span.low
                pointer = base + span.origin - FIRST_ARGUMENT
                solver.add_step(
                    0, Step(address, pointer, span.low, span.stride * bool(length), length)
                )
                solver.add_access(0, access._replace(address=address))
        self.narrowed.add(access)
        return True

    def is_in(self, span: Span, place: Place, base: int) -> bool:
        """Whether a span's numbers are offsets in the region of a place, or beyond an argument."""
        if span.origin == FRAME:
            return place.region.kind == "frame" and place.region.owner == base
        return span.origin is not None or place.region.kind == "image"
