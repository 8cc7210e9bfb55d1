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

from fitlink.stack.flow.constraints import Access, Difference, Step
from fitlink.stack.flow.regions import NOWHERE, SAVED_REGISTERS, TEXT, Place, Region, Regions

Listener: TypeAlias = Callable[[int], None]

# INDEXED marks what was loaded from a place that an index chose.
UNKNOWN, INDEXED = 1, 2
MARKS = UNKNOWN | INDEXED
# After this many places in one object, a step is taken to be in a loop.
MOST_PLACES = 4
MOST_IN_REGION = 96
# A list's head is taken for a link in a record, which would begin a little outside its object.
SLACK = 256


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
    def __init__(self, regions: Regions, budget: int, *, is_thorough: bool) -> None:
        self.is_thorough = is_thorough
        # What a number stands for if it is used as an address. Nothing is kept in text.
        self.no_object = NOWHERE if is_thorough else Place(TEXT, 0, 1)
        self.differences: list[Difference] = []  # Those that wait for their operands to settle.
        self.regions, self.program, self.budget = regions, regions.program, budget
        self.sets: list[int] = []
        self.news: dict[int, int] = {}  # What each variable has gained and not yet passed on.
        self.queue: deque[int] = deque()
        self.copies: dict[int, set[int]] = {}
        self.listeners: dict[int, list[Listener]] = {}
        self.members: list[int | Place] = [NOWHERE, NOWHERE]  # By bit, after the marks.
        self.bits: dict[int | Place, int] = {}
        self.functions = 0  # The bits that are functions.
        self.in_region: dict[Region, int] = {}
        # The places that are any byte or any word of a region, and those that each kind covers.
        self.wholes = self.narrow = self.aligned = 0
        self.memory: dict[Region, Contents] = {}
        self.stored_anywhere = self.allocate(1)
        # What a trap, or the restoring of a context, passes to code that no call leads to.
        self.handed = self.allocate(1)
        self.add(self.handed, self.bit(NOWHERE) | self.bit(Place(SAVED_REGISTERS, 0, 1)))
        self.thrown = self.allocate(1)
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
            else:
                self.classify(member, self.bits[member])
        return self.bits[member]

    def classify(self, place: Place, bit: int) -> None:
        (region, offset, stride, may_be_end), word = place, self.program.word
        self.in_region[region] = self.in_region.get(region, 0) | bit
        if stride == 1 or (offset, stride) == (0, word):
            self.wholes |= bit if region.end != region.start else 0
        elif not may_be_end and not gcd(offset, stride) % word:
            self.aligned |= bit
        if stride != 1 and not may_be_end:
            self.narrow |= bit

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

    def is_clean(self, bits: int) -> bool:
        return not bits & ~(self.functions | INDEXED | self.bit(self.no_object))

    def has(self, variable: int, member: Place) -> bool:
        return bool(self.sets[variable] & self.bits.get(member, 0))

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
            news, targets = self.uncovered(variable), self.copies.get(variable, ())
            for target in targets:
                self.add(target, news)
            for listener in self.listeners.get(variable, ()):
                listener(news)
                self.spend(1)
            self.spend(1 + len(targets) // 2)

    def uncovered(self, variable: int) -> int:
        """Take a variable's news, less the places that it also has as part of a whole region."""
        news = self.news.pop(variable)
        if news & self.narrow:
            for region, _, stride, _ in self.places(self.sets[variable] & self.wholes):
                news &= ~(self.in_region[region] & (self.narrow if stride == 1 else self.aligned))
        return news

    def spend(self, steps: int) -> None:
        self.budget -= steps
        if self.budget < 0 or self.sets[self.stored_anywhere] & UNKNOWN:
            raise TooMuchWorkError

    def settle_addresses(self) -> None:
        """An address that came from no object may still be used twice, for a store and a load."""
        for variable in self.addresses:
            if not self.sets[variable] & ~INDEXED:
                self.add(variable, self.bit(self.no_object))
        self.addresses = []

    # Arithmetic

    def add_step(self, base: int, step: Step) -> None:
        target, source = base + step.target, base + step.source
        if step.offset or step.stride:
            self.listen(source, partial(self.take_step, target, step, {}))
        else:
            self.copy(target, source)

    def add_difference(self, base: int, difference: Difference) -> None:
        """Unless this is thorough, two pointers into one object are a number apart."""
        target, source, other = (base + variable for variable in difference)
        kept = self.allocate(1)
        # The pointer may be just past its object, so one step back is as likely as none.
        for offset in (0, -1):
            self.add_step(0, Step(target, kept, offset, 1))
        if self.is_thorough:
            self.copy(kept, source)
        else:
            self.differences.append(Difference(kept, source, other))

    def settle_differences(self) -> None:
        for target, source, other in self.differences:
            if bits := self.sets[source] & ~self.sets[target]:
                shared = {place.region for place in self.places(self.sets[other])}
                dropped = (self.bits[one] for one in self.places(bits) if one.region in shared)
                self.add(target, bits - sum(dropped))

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
                found |= self.bit(self.coarsened(result))
        self.add(target, found)

    def moved(self, place: Place, step: Step) -> Iterator[Place]:
        region, offset = place.region, place.offset + step.offset
        stride = gcd(place.stride, step.stride)
        is_back = step.offset < 0 and place.may_be_end
        before = self.regions.ending_at(place.offset) if is_back else None
        for one in (region, before) if before and before.start <= offset else (region,):
            if one.kind not in ("image", "frame", "heap"):
                yield Place(one, 0, 1)
            elif stride or one.start - SLACK <= offset <= one.end + SLACK:
                yield Place(one, offset % stride if stride else offset, stride)
            else:
                period = gcd(step.offset, self.program.word)
                yield Place(one, offset % period, period)

    def coarsened(self, place: Place) -> Place:
        """A region that has many places gets no new ones, but for its words and the whole of it."""
        if place in self.bits or self.in_region.get(place.region, 0).bit_count() < MOST_IN_REGION:
            return place
        word = self.program.word
        return Place(place.region, 0, 1 if gcd(place.offset, place.stride) % word else word)

    # Memory

    def add_access(self, base: int, access: Access) -> None:
        access = access._replace(address=base + access.address, value=base + access.value)
        self.listen(access.address, partial(self.access, access))
        self.addresses.append(access.address)

    def add_access_to_functions(self, base: int, access: Access) -> None:
        """An access that moves no address of data."""
        inner, outer = self.allocate(1), base + access.value
        source, target = (outer, inner) if access.is_store else (inner, outer)
        self.listen(source, lambda bits: self.add(target, bits & self.functions))
        self.add_access(0, access._replace(address=base + access.address, value=inner))

    def access(self, access: Access, bits: int) -> None:
        if bits & UNKNOWN and access.is_store:
            self.copy(self.stored_anywhere, access.value)
        elif bits & MARKS and not access.is_store:
            self.add(access.value, bits & MARKS)
        for region, offset, stride, _ in self.places(bits):
            contents, touched = (
                self.contents(region),
                Bytes(offset, stride, access.size, access.is_direct),
            )
            if region.kind == "outside":
                touched = Bytes(0, 1, 1)
            if region is SAVED_REGISTERS:
                ends = (self.handed, access.value)
                self.copy(*(ends if access.is_store else ends[::-1]))
            elif region is TEXT:
                self.add(access.value, 0 if access.is_store else self.bit(Place(TEXT, 0, 1)))
            elif not access.is_store:
                self.copy(access.value, self.loaded(region, contents, touched))
            elif not contents.is_constant:
                self.copy(self.stored(contents, touched), access.value)

    def contents(self, region: Region) -> Contents:
        if region not in self.memory:
            initial = self.regions.initial_words(region)
            self.memory[region] = Contents(self.regions.is_constant(region), initial)
        return self.memory[region]

    def holds_pointers(self, region: Region) -> bool:
        contents = self.contents(region)
        stored = (self.sets[variable] for variable in contents.stores.values())
        return bool(contents.initial) or any(bits & ~INDEXED for bits in stored)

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
            self.add(variable, self.bit(self.no_object))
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
