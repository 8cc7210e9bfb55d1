"""Which arrays an index from a constant address may be meant for.

A compiler folds the constant of `table[i - 4]` into the base, so a base may be meant for any array
at all. Those that the code points to are certain. `neighbours` decides which others are likely, and
`strays` counts the rest unless the index's range rules them out.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.constraints import Odds
from fitlink.stack.flow.overlap import UNLIMITED
from fitlink.stack.flow.regions import ANY_OBJECT, Place, Regions
from fitlink.stack.flow.terms import Term
from fitlink.stack.frames.tables import LARGEST_BIAS
from fitlink.stack.program import Extent

FARTHEST_BIAS = 1 << 16
# A memory begins at a round address, and a field's offset may have been added to that.
MEMORY_ALIGNMENT, LARGEST_MEMORY, LARGEST_FIELD = 1 << 16, 1 << 24, 256


class Candidates(NamedTuple):
    certain: list[Place]  # The first is the likeliest.
    likely: list[Place]
    doubtful: list[Place]
    remote: Sequence[Place] = ()

    def others(self) -> Iterator[tuple[Place, Odds]]:
        groups: dict[Odds, Sequence[Place]] = {
            "likely": self.likely,
            "possible": self.doubtful,
            "remote": self.remote,
        }
        for odds, places in groups.items():
            in_image = (one for one in places if one.region.kind in ("image", "any"))
            yield from ((one, odds) for one in in_image if one not in self.certain)


class Bases:
    def __init__(self, regions: Regions, arrays: Arrays) -> None:
        self.regions, self.arrays, self.program = regions, arrays, regions.program

    def columns(self, objects: list[Extent], base: int, stride: int) -> Iterator[Place]:
        """The places that are in step with a base, in each array that these objects may hold."""
        for start, end, _ in objects:
            place, size = self.regions.within(start, base, stride), end - start
            if self.arrays.of(place.region) is not None:
                for array in self.arrays.fitting(place.region, stride):
                    is_whole = (array.low, array.high) == (start, end)
                    yield place if is_whole else array.column(place)
            elif size >= 2 * stride and not size % stride and not self.program.code.at(start):
                yield place

    def far_after(self, base: int, stride: int) -> list[Extent]:
        """The variables that an index such as `id - 0x1000` may lead to."""
        if stride < self.program.word or self.program.is_constant(base):
            return []
        found = self.regions.objects.between(
            base + LARGEST_BIAS * stride, base + FARTHEST_BIAS * stride
        )
        return [one for one in found if not self.program.is_constant(one.start)]

    def is_named(self, address: int, stride: int, formed: set[int]) -> bool:
        """Whether an address is plainly meant for the object that it is in."""
        if not self.regions.objects.at(address):
            return False
        region = self.regions.at(address)
        positions = (one.position(address) for one in self.arrays.fitting(region, stride))
        if any(one is not None and one < stride for one in positions):
            return True
        is_first = address - region.start < stride
        return address < region.end - stride and (is_first or region.start in formed)

    def of_term(self, term: Term, formed: set[int]) -> Candidates:
        regions, offset, stride, span = self.regions, term.offset, term.stride, term.span
        if not stride:
            return Candidates([regions.place(offset)], [], [])
        if 0 < span < UNLIMITED:
            return Candidates(sorted(regions.spanned(offset, stride, span)), [], [])
        anywhere = Place(ANY_OBJECT, offset, stride)
        if first := term.first:
            places = [regions.place(offset, stride), regions.within(first, offset, stride)]
            return Candidates(places, [], [], [anywhere])
        found = self.indexed(offset, offset - term.bias, stride, formed)
        return found._replace(remote=[anywhere, *self.by_handle(offset, stride, formed)])

    def by_handle(self, base: int, stride: int, formed: set[int]) -> list[Place]:
        """The variables that an offset from the start of RAM may lead to."""
        regions, program, origin = self.regions, self.program, base - base % MEMORY_ALIGNMENT
        if base - origin >= LARGEST_FIELD or not origin or program.is_constant(base):
            return []
        if program.section_at(origin - 1) or self.arrays.fitting(regions.at(base), stride):
            return []
        if stride > program.word and self.is_named(base, stride, formed):
            return []
        objects = regions.objects.between(origin, origin + LARGEST_MEMORY)
        variables = (one.start for one in objects if not program.is_constant(one.start))
        return [regions.within(start, base, stride) for start in variables]

    def indexed(self, base: int, origin: int, stride: int, formed: set[int]) -> Candidates:
        """Where an index from `base` may lead, in a function that forms these addresses. `origin`
        is the base without the constant that was seen to be part of the index."""
        regions, own = self.regions, self.regions.place(base, stride)
        found = [own, regions.within(origin, base, stride)] if origin > base else [own]
        nearby = regions.objects.between(base + 1, base + LARGEST_BIAS * stride)
        before = list(self.columns(regions.last_before(base), base, stride))
        after = list(self.columns(nearby, base, stride))
        region = regions.at(base)
        is_array = bool(self.arrays.fitting(region, stride))
        if origin > base and region != regions.at(origin) and self.is_named(origin, stride, formed):
            if self.arrays.of(region) is not None and not is_array:
                return Candidates(found[1:], [], [own, *before, *after])
            if self.is_named(base, stride, formed):
                return Candidates(found[::-1], [], [*before, *after])
            return Candidates(found[1:], [own], [*before, *after])
        if any(self.is_named(one, stride, formed) for one in (base, origin)):
            return Candidates(found, [], [*before, *after])
        far = list(self.columns(self.far_after(base, stride), base, stride))
        # As in `table[i - 1]`.
        if is_array and after and base >= region.end - stride and len(found) == 1:
            return Candidates(after[:1], found, [*before, *after[1:], *far])
        if is_array:
            return Candidates([*found, *after[:1]], [], [*before, *after[1:], *far])
        return Candidates([*found, *before, *after], [], far)
