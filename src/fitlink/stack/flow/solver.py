"""The least sets of addresses that meet the constraints of every function that can run.

UNKNOWN is any address at all: a load through it gives UNKNOWN, a store through it may change any
variable, and a call through it may reach any function whose address is taken.

A set that grows too large gives up by itself: its objects escape, and it holds ESCAPED in their
place. Those objects share their contents, and all others are still told apart.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cython
from cython.cimports.fitlink.stack.flow.members import Home, Member, Members

from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.constraints import Access, Difference, Odds, Step
from fitlink.stack.flow.members import INDEXED, MARKS, UNKNOWN
from fitlink.stack.flow.overlap import BACKWARDS, UNLIMITED, Bytes
from fitlink.stack.flow.regions import (
    ESCAPED,
    NOWHERE,
    PARSED,
    SAVED_REGISTERS,
    TEXT,
    Place,
    Region,
    Regions,
    timeless,
)
from fitlink.stack.frames.operations import Number

# After this many places in one object, a step is taken to be in a loop.
MOST_PLACES = 4
# Once this fraction of the budget is spent, a set that has more than so many places gives up.
PRECISE_SHARE, MOST_IN_SET = 3, 16
WHOLE = Bytes(0, 1, 1)


class TooMuchWorkError(Exception):
    """The sets have grown so large that they would rule out little or nothing."""


class Neighbour(NamedTuple):
    """An address that indexes one array, and may be meant for another."""

    variable: int
    place: Place
    uses: frozenset[bool]  # Whether it is stored through, or loaded through.
    odds: Odds = "possible"


class Contents(NamedTuple):
    """The variables that stand for what is stored in a region, and for what is loaded from it."""

    is_constant: bool
    initial: list[tuple[int, int]]
    stores: dict[Bytes, int]
    loads: dict[Bytes, int]


@cython.final
@cython.cclass
class Move:
    """A step, and the places that it has led to in each region."""

    target: cython.Py_ssize_t
    step: tuple[int, int, int]
    seen: dict[Home, list[Member]]


@cython.final
@cython.cclass
class Solver:
    regions: Any = cython.declare(object, visibility="readonly")
    program: Any = cython.declare(object, visibility="readonly")
    members = cython.declare(Members, visibility="readonly")
    budget = cython.declare(cython.Py_ssize_t, visibility="readonly")
    reserve: cython.Py_ssize_t
    no_object: Any
    numbers: list[int]  # The variables that were given it.
    follows_pieces: cython.bint
    escapes: Any = cython.declare(object, visibility="readonly")
    text: Any = cython.declare(object, visibility="readonly")
    # By variable: its set, the part of that which it has passed on, and who gets it.
    sets: list[Any] = cython.declare(list, visibility="readonly")
    passed: list[int]
    copies = cython.declare(list[Any], visibility="readonly")
    listeners: list[Any]
    # By variable, those that are a step from it and are no sum with another.
    steps: dict[int, list[int]] = cython.declare(dict, visibility="readonly")
    queue: Any = cython.declare(object, visibility="readonly")
    is_queued: bytearray
    memory = cython.declare(dict[Region, Contents], visibility="readonly")
    accesses = cython.declare(list[Access], visibility="readonly")
    settled: cython.Py_ssize_t  # How many of those are known to have an address.
    differences: list[Difference]  # Those that wait for their operands to settle.
    neighbours = cython.declare(dict[Neighbour, None], visibility="readonly")
    # The accesses that were taken to stay in an array, and may reach the rest of its object.
    confined: list[tuple[Access, Place]] = cython.declare(list, visibility="readonly")
    stored_anywhere = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # What a trap, or the restoring of a context, passes to code that no call leads to.
    handed = cython.declare(cython.Py_ssize_t, visibility="readonly")
    thrown = cython.declare(cython.Py_ssize_t, visibility="readonly")
    # What the objects that have escaped are given, and what they give.
    pool_in: cython.Py_ssize_t
    pool_out: cython.Py_ssize_t
    let_go: Number  # The places that `escape` has seen. Not all of them are covered by ESCAPED.
    # The variables that are loaded as pieces, each with the whole that it is a piece of.
    pieces: list[tuple[int, int]] = cython.declare(list, visibility="readonly")
    # What a number that was read from text may be, once pieces are followed.
    parsed = cython.declare(cython.Py_ssize_t, visibility="readonly")
    carries: list[tuple[int, int]]  # Those whose addresses of data are not yet followed.
    lasting: set[int]  # The variables that keep an address after the call that it was lent to.

    def __init__(self, regions: Regions, arrays: Arrays, budget: int) -> None:
        self.regions, self.program = regions, regions.program
        self.members = Members(regions, arrays)
        self.budget, self.reserve = budget, budget - budget // PRECISE_SHARE
        self.escapes, self.text = self.bit(ESCAPED), self.bit(Place(TEXT, 0, 1))
        # What a number stands for if it is used as an address. Nothing is kept in text.
        self.no_object = self.text
        self.numbers, self.follows_pieces, self.let_go = [], False, 0
        self.sets, self.passed, self.copies, self.listeners = [], [], [], []
        self.queue, self.is_queued = deque(), bytearray()
        self.memory, self.neighbours, self.steps = {}, {}, {}
        self.accesses, self.differences, self.pieces, self.confined = [], [], [], []
        self.stored_anywhere, self.handed, self.thrown, self.pool_in, self.pool_out = [
            self.allocate(1) for _ in range(5)
        ]
        self.parsed, self.carries = self.allocate(1), []
        self.lasting = {self.stored_anywhere, self.handed, self.thrown, self.pool_in}
        self.add(self.handed, self.bit(NOWHERE) | self.bit(Place(SAVED_REGISTERS, 0, 1)))

    # Sets

    @cython.ccall
    def allocate(self, count: cython.Py_ssize_t) -> cython.Py_ssize_t:
        zeros, nothing = [0] * count, [None] * count
        self.sets += zeros
        self.passed += zeros
        self.copies += nothing
        self.listeners += nothing
        self.is_queued += bytes(count)
        return len(self.sets) - count

    def bit(self, value: Number | Place) -> Number:
        return self.members.bit(value)

    def starts(self, bits: Number) -> list[int]:
        return self.members.each(bits & self.members.functions)

    @cython.cfunc
    def places(self, bits: Number) -> list[Member]:
        found = self.members.each(bits ^ (bits & self.members.functions))
        self.budget -= len(found)
        return found

    def is_clean(self, bits: Number) -> bool:
        return not bits & ~(self.members.functions | INDEXED | self.text | self.no_object)

    def has(self, variable: int, place: Place) -> bool:
        return bool(self.sets[variable] & self.bit(place))

    def is_used(self, variable: int) -> bool:
        return bool(self.copies[variable] or self.listeners[variable])

    @cython.ccall
    def add(self, variable: cython.Py_ssize_t, bits: Number) -> None:
        held = self.sets[variable]
        merged = held | bits if held else bits
        if merged != held:
            self.sets[variable] = merged
            if not self.is_queued[variable]:
                self.is_queued[variable] = True
                self.queue.append(variable)

    @cython.ccall
    def copy(self, target: Number, source: cython.Py_ssize_t) -> None:
        targets: set[int] | None = self.copies[source]
        if targets is None:
            self.copies[source] = targets = set()
        if target not in targets:
            targets.add(target)
            if passed := self.passed[source]:
                self.add(target, self.uncovered(passed, passed))

    def listen(self, variable: int, listener: Callable[[int], None] | Move | Access) -> None:
        """The listener is told of every member, and perhaps of some twice."""
        if self.listeners[variable] is None:
            self.listeners[variable] = []
        self.listeners[variable].append(listener)
        if passed := self.passed[variable]:
            self.tell(listener, self.uncovered(passed, passed))

    @cython.cfunc
    def tell(self, listener: Any, bits: Number) -> None:
        if type(listener) is Move:
            self.take_step(listener, bits)
        elif type(listener) is Access:
            self.access(listener, bits)
        else:
            listener(bits)
        self.budget -= 1

    def solve(self) -> None:
        variable: cython.Py_ssize_t
        while self.queue:
            variable = self.queue.popleft()
            if self.members.lent and variable in self.lasting:
                self.outlast(variable, self.sets[variable] ^ self.passed[variable])
            if variable == self.pool_in:
                self.escape(self.sets[variable] ^ self.passed[variable])
                self.add(self.pool_out, self.sets[variable] | self.escapes)
            elif self.budget < self.reserve:
                self.limit(variable)
            self.is_queued[variable] = False
            held = self.sets[variable]
            news = self.uncovered(held ^ self.passed[variable], held)
            self.passed[variable] = held
            targets: set[int] | None = self.copies[variable]
            if news and targets is not None:
                for target in targets:
                    self.add(target, news)
                self.budget -= len(targets) // 2
            if news and self.listeners[variable] is not None:
                for listener in self.listeners[variable]:
                    self.tell(listener, news)
            self.budget -= 1
            if self.has_given_up():
                raise TooMuchWorkError

    def keep(self, variable: int) -> None:
        """Its addresses may be used at any time."""
        if variable not in self.lasting:
            self.lasting.add(variable)
            self.outlast(variable, self.sets[variable])

    @cython.cfunc
    def outlast(self, variable: cython.Py_ssize_t, bits: Number) -> None:
        member: Member
        for member in self.places(bits & self.members.lent):
            self.add(variable, self.bit(timeless(member.place)))

    @cython.ccall
    def has_given_up(self) -> cython.bint:
        return self.budget < 0 or bool(self.sets[self.stored_anywhere] & UNKNOWN)

    @cython.cfunc
    def uncovered(self, news: Number, held: Number) -> Number:
        """Leave out the places that a set also has as part of a whole region, or as escaped."""
        members = self.members
        if members.escaped and held & self.escapes:
            news ^= news & members.escaped
            held ^= held & members.escaped
        if news & members.narrow and (wholes := held & members.wholes):
            whole: Member
            for whole in self.places(wholes):
                covered = members.narrow if whole.place[2] == 1 else members.aligned
                news ^= news & whole.home.bits & covered
        return news

    @cython.cfunc
    def limit(self, variable: cython.Py_ssize_t) -> None:
        held = self.sets[variable]
        if (held ^ (held & self.members.functions)).bit_count() > MOST_IN_SET:
            self.escape(held)
            self.sets[variable] |= self.escapes

    @cython.cfunc
    def escape(self, bits: Number) -> None:
        members = self.members
        member: Member
        fresh = bits ^ (bits & (members.escaped | self.let_go))
        self.let_go |= fresh
        for member in self.places(fresh):
            region, offset, _, may_be_end, _ = member.place
            if before := may_be_end and self.regions.ending_at(offset):
                self.escape_region(before, members.member(Place(before, 0, 1)).home)
            if member.home.has_offsets:
                self.escape_region(region, member.home)
                members.mark_escaped(member.bit)

    @cython.cfunc
    def escape_region(self, region: Region, home: Home) -> None:
        if not home.has_escaped:
            home.has_escaped = True
            self.members.mark_escaped(home.bits & ~self.members.ends)
            contents = self.contents(region)
            self.copy(self.pool_in, self.loaded(region, contents, WHOLE))
            if not contents.is_constant:
                self.copy(self.stored(contents, WHOLE), self.pool_out)

    def settle_addresses(self) -> None:
        """An address that came from no object may still be used twice, for a store and a load."""
        for access in self.accesses[self.settled :]:
            if not self.sets[access.address] & ~INDEXED:
                self.add_number(access.address)
        self.settled = len(self.accesses)

    def add_number(self, variable: int) -> None:
        self.numbers.append(variable)
        self.add(variable, self.no_object)

    # Arithmetic

    def add_step(self, base: int, step: Step, *, is_sum: bool = False) -> None:
        target, source, offset, stride, span = step
        if offset or stride:
            if not is_sum:
                self.steps.setdefault(base + source, []).append(base + target)
            move = Move()
            move.target, move.step, move.seen = base + target, (offset, stride, span), {}
            self.listen(base + source, move)
        else:
            self.copy(base + target, base + source)

    def copy_functions(self, target: int, source: int) -> None:
        self.listen(source, lambda bits: self.add(target, bits & self.members.functions))

    def carry(self, target: int, source: int) -> None:
        self.copy_functions(target, source)
        self.carries.append((target, source))

    def follow_offsets(self) -> None:
        """Take each number that was made from an object's address for a way back to the object,
        as a handle is that counts from the start of RAM."""
        for target, source in self.carries:
            objects = self.allocate(1)
            self.listen(source, partial(self.add_objects, objects))
            self.differences.append(Difference(target, objects, target))
        self.carries.clear()

    def add_objects(self, variable: int, bits: Number) -> None:
        member: Member
        for member in self.places(bits):
            if member.home.has_offsets:
                self.add(variable, self.bit(Place(member.place[0], 0, 1)))
            elif member.bit == self.escapes or member.place[0] is PARSED:
                self.add(variable, member.bit)

    def add_difference(self, base: int, difference: Difference) -> None:
        """Two pointers into one object are a number apart."""
        target, source, other = [base + variable for variable in difference]
        kept = self.allocate(1)
        # The pointer may be just past its object, so one step back is as likely as none.
        for offset in (0, -1):
            self.add_step(0, Step(target, kept, offset, 1))
        self.differences.append(Difference(kept, source, other))

    def settle_differences(self) -> None:
        member: Member
        for target, source, other in self.differences:
            bits = self.uncovered(self.sets[source] & ~self.sets[target], self.sets[source])
            for member in (
                self.places(self.uncovered(self.sets[other], self.sets[other])) if bits else ()
            ):
                bits &= ~member.home.bits | self.escapes
            self.add(target, bits)

    @cython.cfunc
    def take_step(self, move: Move, bits: Number) -> None:
        found = bits & MARKS | bits & self.members.functions
        member: Member
        moved: Member
        for member in self.places(bits):
            for moved in self.members.moved(member, move.step):
                others: list[Member] | None = move.seen.get(moved.home)
                if others is None:
                    move.seen[moved.home] = [moved]
                elif moved not in others:
                    if len(others) >= MOST_PLACES or (move.step[0] and member in others):
                        moved = self.members.covering(moved, others)
                        del others[MOST_PLACES:]  # The result covers them all.
                    others.append(moved)
                found |= moved.bit
        self.add(move.target, found)

    # Memory

    def add_access(self, base: int, access: Access) -> None:
        access = Access(base + access.address, base + access.value, *access[2:])
        self.accesses.append(access)
        self.listen(access.address, access)

    def add_load_of_a_piece(self, base: int, access: Access) -> None:
        """A load of less than a word, which finds no address of data where it may read text."""
        whole, piece = self.allocate(1), base + access.value
        self.copy_functions(piece, whole)
        self.add_access(0, Access(base + access.address, whole, *access[2:])._replace(piece=piece))
        self.copy_as_piece(piece, whole)

    def copy_as_piece(self, piece: int, whole: int) -> None:
        """A copy that is made only once pieces are followed."""
        self.pieces.append((piece, whole))
        if self.follows_pieces:
            self.copy(piece, whole)

    def follow_pieces(self) -> None:
        """From here on any byte may be part of a pointer, and any number an address."""
        self.no_object, self.follows_pieces = self.bit(NOWHERE), True
        for variable in self.numbers:
            self.add(variable, self.no_object)
        for piece, whole in self.pieces:
            self.copy(piece, whole)

    @cython.cfunc
    def access(self, access: Access, bits: Number) -> None:
        address, value, size, is_store, is_direct, _, is_copy, piece = access
        if bits & UNKNOWN and is_store:
            self.copy(self.stored_anywhere, value)
        elif bits & MARKS and not is_store:
            self.add(value, bits & MARKS)
        shape = 8 * size + 4 * is_store + 2 * is_direct + is_copy
        member: Member
        for member in self.places(bits):
            if shape not in member.uses:
                member.uses[shape] = self.uses(access, member.place)
            variables, neighbours, is_described = member.uses[shape]
            for variable in variables:
                if is_store:
                    self.copy(variable, value)
                else:
                    self.copy(piece if piece and is_described else value, variable)
            if neighbours is not None:
                self.confined.append((access, member.place))
                for place in neighbours:
                    self.neighbours[Neighbour(address, place, frozenset([is_store]))] = None

    def access_all_of(self, access: Access, place: Place) -> None:
        region, offset, stride = place[:3]
        self.access(access, self.bit(Place(region, offset % stride, stride)))

    def uses(self, access: Access, place: Place) -> tuple[list[int], list[Place] | None, bool]:
        """The variables that an access to a place reads or writes, the other arrays that it may be
        meant for if it is kept to one, and whether it is known which bytes of what it touches."""
        region, is_store = place.region, access.is_store
        if region.kind == "escaped":
            return [self.pool_in if is_store else self.pool_out], None, False
        if region is SAVED_REGISTERS:
            return [self.handed], None, False
        if region is PARSED:
            return [self.stored_anywhere if is_store else self.parsed], None, False
        if region is TEXT:
            self.add(text := self.allocate(1), self.text)
            return [] if is_store else [text], None, False
        contents, (touched, neighbours) = self.contents(region), self.touched(access, place)
        if region.moment:
            touched = touched.at_moment(region.moment, self.program.word)
        is_described = not place.stride or self.members.arrays.of(region) is not None
        if not is_store:
            return [self.loaded(region, contents, touched)], neighbours, is_described
        variables = [] if contents.is_constant else [self.stored(contents, touched)]
        return variables, neighbours, is_described

    def touched(self, access: Access, place: Place) -> tuple[Bytes, list[Place] | None]:
        if place.region.kind == "outside":
            return WHOLE, None
        if place.span in (UNLIMITED, BACKWARDS):
            return self.members.arrays.indexed(place, access.size, is_copy=access.is_copy)
        return place.touched(access.size, is_direct=access.is_direct), None

    def contents(self, region: Region) -> Contents:
        region = region._replace(moment=()) if region.moment else region
        if region not in self.memory:
            initial = self.regions.initial_words(region)
            self.memory[region] = Contents(self.regions.is_constant(region), initial, {}, {})
        return self.memory[region]

    def stored(self, contents: Contents, touched: Bytes) -> int:
        if touched not in contents.stores:
            variable = contents.stores[touched] = self.allocate(1)
            self.lasting.add(variable)
            self.budget -= len(contents.loads)
            for other, reader in contents.loads.items():
                if touched.overlaps(other):
                    self.copy(reader, variable)
        return contents.stores[touched]

    def loaded(self, region: Region, contents: Contents, touched: Bytes) -> int:
        if touched in contents.loads:
            return contents.loads[touched]
        variable = contents.loads[touched] = self.allocate(1)
        self.budget -= len(contents.stores) + len(contents.initial)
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
            self.add_number(variable)
        self.add(variable, INDEXED if touched.stride else 0)
        return variable

    def is_null(self, region: Region, touched: Bytes) -> bool:
        is_known = region.kind == "image" and not touched.stride
        return is_known and self.program.read(touched.offset, touched.size) == 0

    def address(self, value: int) -> int:
        function = self.program.function_at(value)
        return self.bit(self.regions.place(value) if function is None else function)
