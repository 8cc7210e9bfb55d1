"""Numbering the functions and places that sets can hold. A set is the bits of an integer."""

from __future__ import annotations

from collections.abc import Iterable
from math import gcd
from typing import Any, TypeAlias

import cython

from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.overlap import BACKWARDS, UNLIMITED
from fitlink.stack.flow.regions import Place, Region, Regions
from fitlink.stack.frames.operations import Number

Stride: TypeAlias = tuple[int, int, int]  # The offset, stride and span of a step.

# The first two bits are marks. INDEXED is on what was loaded from a place that an index chose.
UNKNOWN, INDEXED = 1, 2
MARKS = UNKNOWN | INDEXED
FIRST_BIT = 1  # Shifting a literal would be done in C, and overflow.
MOST_IN_REGION = 96
# A list's head is taken for a link in a record, which would begin a little outside its object.
SLACK = 256


class Home:
    """A region, and the bits of the places in it."""

    def __init__(self, region: Region) -> None:
        self.region, self.bits, self.has_escaped = region, 0, False
        self.has_offsets = region.kind in ("image", "frame", "heap")


class Member:
    """A place, with what is already known of the steps from it and of the accesses to it."""

    def __init__(self, place: Place, bit: Number, home: Home) -> None:
        self.place, self.bit, self.home = place, bit, home
        self.moves: dict[Stride, list[Member]] = {}
        self.uses: dict[int, Any] = {}


class Members:
    def __init__(self, regions: Regions, arrays: Arrays) -> None:
        self.regions, self.arrays, self.word = regions, arrays, regions.program.word
        self.by_bit: list[Any] = [None, None]  # Each is a function's start or a `Member`.
        self.numbered: dict[int | Place, Any] = {}
        self.homes: dict[Region, Home] = {}
        self.functions = self.escaped = self.ends = 0
        self.lent = 0  # The places in a frame that are used at one moment.
        # The places that are any byte or any word of a region, and those that each kind covers.
        self.wholes = self.narrow = self.aligned = 0

    def bit(self, value: Number | Place) -> Number:
        if not isinstance(value, int):
            return self.member(value).bit
        if value not in self.numbered:
            self.numbered[value] = FIRST_BIT << len(self.by_bit)
            self.by_bit.append(value)
            self.functions |= self.numbered[value]
        found: Number = self.numbered[value]
        return found

    def member(self, place: Place) -> Member:
        known: Member | None = self.numbered.get(place)
        if known is not None:
            return known
        region, offset, stride, may_be_end, span = place
        if region not in self.homes:
            self.homes[region] = Home(region)
        home: Home = self.homes[region]
        bit = FIRST_BIT << len(self.by_bit)
        self.numbered[place] = member = Member(place, bit, home)
        self.by_bit.append(member)
        home.bits |= bit
        if region.moment:
            self.lent |= bit
        if may_be_end:
            self.ends |= bit
            return member
        self.escaped |= bit if home.has_escaped else 0
        if not span and (stride == 1 or (offset, stride) == (0, self.word)):
            self.wholes |= bit if region.end != region.start else 0
        elif not gcd(offset, stride) % self.word:
            self.aligned |= bit
        if stride != 1 or span:
            self.narrow |= bit
        return member

    def each(self, bits: Number) -> list[Any]:
        """The functions and places in a set."""
        data: bytes = bits.to_bytes(bits.bit_length() // 8 + 1, "little")
        found = []
        index: cython.Py_ssize_t
        byte: cython.int
        for index in range(len(data)):
            byte = data[index] & (0xFF if index else 0xFC)
            position: cython.Py_ssize_t = 8 * index
            while byte:
                if byte & 1:
                    found.append(self.by_bit[position])
                byte >>= 1
                position += 1
        return found

    def mark_escaped(self, bits: Number) -> None:
        self.escaped |= bits

    def moved(self, member: Member, step: Stride) -> list[Member]:
        """Where an offset, a stride and a span lead from a place."""
        found: list[Member] | None = member.moves.get(step)
        if found is not None:
            return found
        region, start, old_stride, may_be_end, old_span = member.place
        distance, new_stride, new_span = step
        offset, stride = start + distance, gcd(old_stride, new_stride)
        is_counted = (old_span or not old_stride) and (new_span or not new_stride)
        span = min(old_span + new_span, UNLIMITED) if is_counted else 0
        if BACKWARDS in (old_span, new_span):
            is_down = all(
                one == BACKWARDS
                for one, by in ((old_span, old_stride), (new_span, new_stride))
                if by
            )
            span = BACKWARDS if is_down else 0
        before = self.regions.ending_at(start) if may_be_end and min(distance, span) < 0 else None
        found = member.moves[step] = []
        for one in (region, before) if before and before.start <= offset else (region,):
            if one is region and not member.home.has_offsets:
                place = Place(one, 0, 1)
            elif stride:
                place = self.strided(one, offset, stride, span)
            elif one.start - SLACK <= offset <= one.end + SLACK:
                place = Place(one, offset)
            else:
                period = gcd(distance, self.word)
                place = Place(one, offset % period, period)
            found.append(self.coarsened(place))
        return found

    def strided(self, region: Region, offset: int, stride: int, span: int) -> Place:
        """A place keeps its span only where that tells some bytes of the region from others."""
        if span == BACKWARDS:
            is_kept = region.start - SLACK <= offset < region.end and region.kind != "heap"
        elif span == UNLIMITED:
            is_kept = region.start <= offset < region.end and self.arrays.divide(region)
        else:
            is_kept = span > 0 and region.start - SLACK <= offset <= region.end + SLACK
            is_kept &= offset - stride >= region.start or offset + span + stride < region.end
        if is_kept:
            return Place(region, offset, stride, False, span)
        return Place(region, offset % stride, stride)

    def coarsened(self, place: Place) -> Member:
        """A region that has many places gets no new ones, but for its words and the whole of it."""
        home: Home | None = self.homes.get(place.region)
        if home is None or place in self.numbered or home.bits.bit_count() < MOST_IN_REGION:
            return self.member(place)
        is_aligned = not gcd(place.offset, place.stride) % self.word
        return self.member(Place(place.region, 0, self.word if is_aligned else 1))

    def covering(self, first: Member, others: Iterable[Member]) -> Member:
        region, offset, stride = first.place[:3]
        other: Member
        for other in others:
            stride = gcd(stride, other.place[2], other.place[1] - offset)
        return self.coarsened(Place(region, offset % stride if stride else offset, stride))
