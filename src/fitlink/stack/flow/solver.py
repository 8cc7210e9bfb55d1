"""The least sets of addresses that meet the constraints of every function that can run.

A set is the bits of an integer. Each bit is a function or a place in memory, but for two marks.
UNKNOWN is any address at all: a load through it gives UNKNOWN, a store through it may change any
variable, and a call through it may reach any function whose address is taken.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from math import gcd
from typing import NamedTuple, TypeAlias

from fitlink.stack.flow.constraints import Access, Step
from fitlink.stack.flow.regions import NOWHERE, Place, Region, Regions

Listener: TypeAlias = Callable[[int], None]

# INDEXED marks what was loaded from a place that an index chose.
UNKNOWN, INDEXED = 1, 2
MARKS = UNKNOWN | INDEXED
# After this many places in one object, a step is taken to be in a loop.
MOST_PLACES = 4


class TooMuchWorkError(Exception):
    """The sets have grown so large that they would rule out little or nothing."""


class Bytes(NamedTuple):
    """The part of a region that a load or a store touches."""

    offset: int
    stride: int
    size: int
    is_direct: bool = False

    def overlaps(self, other: Bytes) -> bool:
        if self.is_direct and other.is_direct:
            return False
        distance, period = other.offset - self.offset, gcd(self.stride, other.stride)
        if not period:
            return -other.size < distance < self.size
        return distance % period < self.size or -distance % period < other.size


@dataclass
class Contents:
    """The variables that stand for what is stored in a region, and for what is loaded from it."""

    is_constant: bool
    initial: list[tuple[int, int]]
    stores: dict[Bytes, int] = field(default_factory=dict)
    loads: dict[Bytes, int] = field(default_factory=dict)


class Solver:
    def __init__(self, regions: Regions, budget: int) -> None:
        self.regions, self.program, self.budget = regions, regions.program, budget
        self.sets: list[int] = []
        self.news: dict[int, int] = {}  # What each variable has gained and not yet passed on.
        self.queue: deque[int] = deque()
        self.copies: dict[int, set[int]] = {}
        self.listeners: dict[int, list[Listener]] = {}
        self.members: list[int | Place] = [NOWHERE, NOWHERE]  # By bit, after the marks.
        self.bits: dict[int | Place, int] = {}
        self.functions = 0  # The bits that are functions.
        self.memory: dict[Region, Contents] = {}
        self.stored_anywhere = self.allocate(1)
        self.addresses: list[int] = []  # The variables that something is accessed through.

    # Sets

    def allocate(self, count: int) -> int:
        self.sets += [0] * count
        return len(self.sets) - count

    def bit(self, member: int | Place) -> int:
        if member not in self.bits:
            self.bits[member] = 1 << len(self.members)
            self.members.append(member)
            if isinstance(member, int):
                self.functions |= self.bits[member]
        return self.bits[member]

    def each(self, bits: int) -> Iterator[int | Place]:
        bits &= ~MARKS
        self.budget -= bits.bit_count()
        while bits:
            index = bits.bit_length() - 1
            bits ^= 1 << index
            yield self.members[index]

    def places(self, bits: int) -> Iterator[Place]:
        return (one for one in self.each(bits & ~self.functions) if isinstance(one, Place))

    def starts(self, bits: int) -> Iterator[int]:
        return (one for one in self.each(bits & self.functions) if isinstance(one, int))

    def add(self, variable: int, bits: int) -> None:
        if bits := bits & ~self.sets[variable]:
            self.sets[variable] |= bits
            if variable not in self.news:
                self.queue.append(variable)
            self.news[variable] = self.news.get(variable, 0) | bits

    def copy(self, target: int, source: int) -> None:
        targets = self.copies.setdefault(source, set())
        if target not in targets:
            targets.add(target)
            self.add(target, self.sets[source])

    def listen(self, variable: int, listener: Listener) -> None:
        """The listener is told of every member, and perhaps of some twice."""
        self.listeners.setdefault(variable, []).append(listener)
        if self.sets[variable]:
            if variable not in self.news:
                self.queue.append(variable)
            self.news[variable] = self.sets[variable]

    def solve(self) -> None:
        while self.queue:
            variable = self.queue.popleft()
            news, targets = self.news.pop(variable), self.copies.get(variable, ())
            for target in targets:
                self.add(target, news)
            for listener in self.listeners.get(variable, ()):
                listener(news)
                self.spend(1)
            self.spend(1 + len(targets) // 2)

    def spend(self, steps: int) -> None:
        self.budget -= steps
        if self.budget < 0 or self.sets[self.stored_anywhere] & UNKNOWN:
            raise TooMuchWorkError

    def settle_addresses(self) -> None:
        """An address that came from no object may still be used twice, for a store and a load."""
        for variable in self.addresses:
            if not self.sets[variable] & ~INDEXED:
                self.add(variable, self.bit(NOWHERE))
        self.addresses = []

    # Arithmetic

    def add_step(self, base: int, step: Step) -> None:
        target, source = base + step.target, base + step.source
        if step.offset or step.stride:
            self.listen(source, partial(self.take_step, target, step, {}))
        else:
            self.copy(target, source)

    def take_step(self, target: int, step: Step, seen: dict[Region, set[Place]], bits: int) -> None:
        found = bits & (MARKS | self.functions)
        for place in self.places(bits):
            for moved in self.moved(place, step):
                others = seen.setdefault(moved.region, set())
                result = moved
                is_loop = place in others and step.offset
                if moved not in others and (is_loop or len(others) >= MOST_PLACES):
                    result = covering([moved, *others])
                    if len(others) > MOST_PLACES:  # The result covers them all.
                        others -= set(sorted(others)[MOST_PLACES:])
                others.add(result)
                self.budget -= 1
                found |= self.bit(result)
        self.add(target, found)

    def moved(self, place: Place, step: Step) -> Iterator[Place]:
        region, offset = place.region, place.offset + step.offset
        stride = gcd(place.stride, step.stride)
        is_back = step.offset < 0 and not place.stride and region.kind != "frame"
        before = self.regions.ending_at(place.offset) if is_back else None
        for one in (region, before) if before and before != region else (region,):
            if one.kind in ("outside", "plain"):
                yield Place(one, 0, 1)
            elif not stride and one.start <= offset <= one.end:
                yield Place(one, offset)
            else:
                period = stride or gcd(step.offset, self.program.word)
                yield Place(one, offset % period, period)

    # Memory

    def add_access(self, base: int, access: Access) -> None:
        access = access._replace(address=base + access.address, value=base + access.value)
        self.listen(access.address, partial(self.access, access))
        self.addresses.append(access.address)

    def access(self, access: Access, bits: int) -> None:
        if bits & UNKNOWN and access.is_store:
            self.copy(self.stored_anywhere, access.value)
        elif bits & MARKS and not access.is_store:
            self.add(access.value, bits & MARKS)
        for region, offset, stride in self.places(bits):
            contents, touched = (
                self.contents(region),
                Bytes(offset, stride, access.size, access.is_direct),
            )
            if region.kind == "outside":
                touched = Bytes(0, 1, 1)
            if not access.is_store:
                self.copy(access.value, self.loaded(region, contents, touched))
            elif not contents.is_constant:
                self.copy(self.stored(contents, touched), access.value)

    def contents(self, region: Region) -> Contents:
        if region not in self.memory:
            initial = self.regions.initial_words(region)
            self.memory[region] = Contents(self.regions.is_constant(region), initial)
        return self.memory[region]

    def stored(self, contents: Contents, touched: Bytes) -> int:
        if touched not in contents.stores:
            variable = contents.stores[touched] = self.allocate(1)
            self.budget -= len(contents.loads) // 4
            for other, reader in contents.loads.items():
                if touched.overlaps(other):
                    self.copy(reader, variable)
        return contents.stores[touched]

    def loaded(self, region: Region, contents: Contents, touched: Bytes) -> int:
        if touched in contents.loads:
            return contents.loads[touched]
        variable = contents.loads[touched] = self.allocate(1)
        self.budget -= (len(contents.stores) + len(contents.initial)) // 4
        for other, writer in contents.stores.items():
            if touched.overlaps(other):
                self.copy(variable, writer)
        if not contents.is_constant:
            self.copy(variable, self.stored_anywhere)
        word = self.program.word
        found = [value for at, value in contents.initial if touched.overlaps(Bytes(at, 0, word))]
        for value in found:
            self.add(variable, self.address(value))
        # A constant that is no address in the image may be one outside it.
        may_be_outside = contents.is_constant and touched.size == word and not found
        if region.kind == "outside" or (may_be_outside and not self.is_null(region, touched)):
            self.add(variable, self.bit(NOWHERE))
        self.add(variable, INDEXED if touched.stride else 0)
        return variable

    def is_null(self, region: Region, touched: Bytes) -> bool:
        is_known = region.kind == "image" and not touched.stride
        return is_known and self.program.read(touched.offset, touched.size) == 0

    def address(self, value: int) -> int:
        function = self.program.function_at(value)
        return self.bit(self.regions.place(value) if function is None else function)


def covering(places: Iterable[Place]) -> Place:
    first, *others = places
    steps = (step for one in others for step in (one.stride, one.offset - first.offset))
    stride = gcd(first.stride, *steps)
    return Place(first.region, first.offset % stride if stride else first.offset, stride)
