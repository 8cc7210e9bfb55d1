"""The arrays that DWARF declares inside variables. An index into one most likely stays in it.

That keeps a driver's buffer apart from the callbacks beside it in the same structure. No
instruction shows that it does, so the flow also follows the index out of its array, as a doubt.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from math import gcd
from typing import TYPE_CHECKING, NamedTuple

from fitlink.stack.flow.overlap import BACKWARDS, Bytes
from fitlink.stack.flow.regions import Place, Region
from fitlink.stack.signatures import declarations as dwarf

if TYPE_CHECKING:
    from fitlink.dwarf.tree import Entry
    from fitlink.stack.signatures.matching import Types

# Attributes of an array's dimension (DWARF 5, section 5.13).
UPPER_BOUND, COUNT = 0x2F, 0x37
# A variable that has more arrays or members is as good as not described.
MOST_ARRAYS, MOST_MEMBERS = 64, 4096


class Array(NamedTuple):
    """One inside the elements of another repeats every `period` bytes from `low` to `high`."""

    start: int
    end: int
    element: int
    low: int
    high: int
    period: int
    # What looks like an index into it may be for another member of a union, or may walk the whole
    # record that it begins as numbers.
    may_overrun: bool

    def position(self, offset: int) -> int | None:
        """How far into the array an offset is."""
        distance = (offset - self.start) % self.period if self.period else offset - self.start
        is_inside = self.low <= offset < self.high and 0 <= distance < self.end - self.start
        return distance if is_inside else None

    def touched(self, offset: int, stride: int, size: int) -> Bytes:
        if self.period and stride % self.period and stride <= size:
            return Bytes(self.start, self.period, self.end - self.start, (self.low, self.high))
        return Bytes(offset % stride, stride, size, (self.low, self.high))

    def column(self, place: Place) -> Place:
        """The places in this array that are in step with another."""
        first = self.low + (place.offset - self.low) % place.stride
        steps = max((self.high - 1 - first) // place.stride, 1)
        return place._replace(offset=first, span=steps * place.stride)


class Arrays:
    def __init__(self, read_types: Callable[[], Types | None], word: int) -> None:
        self.read_types, self.word = read_types, word
        self.visits = 0
        self.functions: dict[int, int] = {}  # Whose each frame is, by the frame's owner.
        self.found: dict[tuple[str, int], list[Array] | None] = {}

    @cached_property
    def types(self) -> Types | None:
        return self.read_types()

    def of(self, region: Region) -> list[Array] | None:
        """Outer arrays come before those inside them. None if the region is not described."""
        if self.types is None or region.kind not in ("image", "frame"):
            return None
        key = region.kind, self.functions[region.owner] if region.kind == "frame" else region.start
        if key not in self.found:
            is_frame = region.kind == "frame"
            self.found[key] = self.in_frame(self.types, key[1]) if is_frame else self.static(region)
        return self.found[key]

    def fitting(self, region: Region, stride: int) -> list[Array]:
        return [one for one in self.of(region) or () if not stride % one.element]

    def divide(self, region: Region) -> bool:
        """Whether some array is only a part of the region."""
        return any(one[:2] != region[:2] for one in self.of(region) or ())

    def indexed(
        self, place: Place, size: int, *, is_copy: bool
    ) -> tuple[Bytes, list[Place] | None]:
        """What an index from a place most likely touches. If that is one array, then also each
        other that it would be meant for if a constant was folded into the place."""
        region, origin, stride = place[:3]
        fitting = self.fitting(region, stride)
        own = next((one for one in fitting if one.position(origin) is not None), None)
        # A compiler copies a record with a loop that moves several words in each turn.
        if own is None or own.may_overrun or (is_copy and (own.element > 1 or stride > size)):
            return place.touched(size), None
        if place.span != BACKWARDS and (own.position(origin) or 0) >= stride:  # `next[i - 1]`?
            return place.touched(size), None
        if place.span == BACKWARDS:
            return own.touched(origin, stride, size), []
        others = [one for one in fitting if one.position(origin) is None and one.element == stride]
        columns = [one.column(place) for one in others if stride >= self.word]
        return own.touched(origin, stride, size), columns

    # DWARF

    def static(self, region: Region) -> list[Array] | None:
        assert self.types
        declared = self.types.declarations
        entry = declared.entries.get(declared.static_type(region.start), dwarf.NO_ENTRY)
        if self.size(entry) != region.end - region.start:
            return None
        return self.listed(self.within(entry, region.start, None, is_first=False))

    def in_frame(self, types: Types, start: int) -> list[Array] | None:
        """Those of the variables that share their bytes with no other."""
        if not (found := types.entry_at(start)):
            return None
        declared = types.declarations
        variables = {
            (one.location.number, one.type)
            for one in declared.variables(*found)
            if one.location.kind == "frame"
        }
        entries = [(at, declared.entries.get(kind, dwarf.NO_ENTRY)) for at, kind in variables]
        extents = [(at, at + self.size(entry)) for at, entry in entries]
        arrays: list[Array] = []
        for (first, end), (_, entry) in zip(extents, entries, strict=True):
            if sum(low < end and first < high for low, high in extents) == 1:
                arrays += self.listed(self.within(entry, first, None, is_first=False)) or ()
        return arrays

    def listed(self, arrays: Iterator[Array]) -> list[Array] | None:
        self.visits = 0
        found = list(arrays)
        return found if len(found) <= MOST_ARRAYS and self.visits <= MOST_MEMBERS else None

    def within(
        self, entry: Entry, start: int, outer: Array | None, *, is_first: bool, depth: int = 0
    ) -> Iterator[Array]:
        """An array of one element may stand for a longer one."""
        assert self.types
        declared = self.types.declarations
        self.visits += 1 if depth < dwarf.DEEPEST else MOST_MEMBERS
        if self.visits > MOST_MEMBERS:
            return
        if entry.tag in dwarf.RECORDS:
            for offset, member in declared.parts(entry):
                inner, at = declared.type_of(member), start + offset
                yield from self.within(inner, at, outer, is_first=not offset, depth=depth + 1)
        elif entry.tag == dwarf.UNION:
            for _, member in declared.parts(entry):
                inner = declared.type_of(member)
                arrays = self.within(inner, start, outer, is_first=True, depth=depth + 1)
                yield from (one._replace(may_overrun=True) for one in arrays)
        elif entry.tag == dwarf.ARRAY:
            inner = declared.type_of(entry)
            while inner.tag == dwarf.ARRAY and (depth := depth + 1) < dwarf.DEEPEST:
                inner = declared.type_of(inner)
            element, end = self.size(inner), start + self.size(entry)
            if not 0 < element < end - start:
                return
            low, high = (outer.low, outer.high) if outer else (start, end)
            period = gcd(outer.period, outer.element) if outer else 0
            is_number = inner.tag not in (*dwarf.POINTERS, *dwarf.RECORDS)
            array = Array(start, end, element, low, high, period, is_first and is_number)
            yield array
            yield from self.within(inner, start, array, is_first=True, depth=depth + 1)

    def size(self, entry: Entry) -> int:
        """0 if it is not known."""
        assert self.types
        declared, count = self.types.declarations, 1
        for _ in range(dwarf.DEEPEST):
            if entry.tag != dwarf.ARRAY:
                break
            for dimension in declared.children.get(entry.offset, [dwarf.NO_ENTRY]):
                last, length = (dimension.attributes.get(one) for one in (UPPER_BOUND, COUNT))
                length = last + 1 if isinstance(last, int) else length
                count *= length if isinstance(length, int) and length > 0 else 0
            entry = declared.type_of(entry)
        size = entry.attributes.get(dwarf.SIZE, self.word if entry.tag in dwarf.POINTERS else 0)
        return count * size if isinstance(size, int) else 0
