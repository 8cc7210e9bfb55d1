"""Telling apart the values that one slot of a frame holds at different times.

A compiler gives one slot to temporaries that are never needed together, and to the arguments of
all its calls. This finds the reaching definitions of such slots: the stores that may have been the
last to overwrite each. What is written at one moment can be read at another only if some definition
reaches both.

An address that a call is lent has the moment of that call. Once it is stored or returned it may be
used at any time, so the solver adds the same address with no moment.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Hashable, Mapping
from typing import TypeAlias

from fitlink.stack.frames import operations as op
from fitlink.stack.frames.listing import Disassembly
from fitlink.stack.frames.summary import Block, Key

# One operation: its block, its instruction's address, and its place in that instruction.
Point: TypeAlias = tuple[Key, int, int, int]
# The slot that each store is sure to overwrite, with the addresses that it may put there.
Overwrites: TypeAlias = Mapping[Point, tuple[int, Collection[Hashable]]]
# Slots, each with the definitions that reach it. An access with no moment may be made at any time.
Moment: TypeAlias = tuple[tuple[int, int], ...]

MOST_SLOTS, MOST_DEFINITIONS = 32, 32


def is_unconditional(listing: Disassembly, point: Point) -> bool:
    """Not in an `it` block, and not an exclusive store, which may fail."""
    path, *others = listing.at(point[1]).paths
    return not others and all(isinstance(one, op.Copy | op.Compute | op.Store) for one in path)


def reused_slots(listing: Disassembly, overwrites: Overwrites) -> dict[int, list[Point]]:
    """The slots that are given more than one address, each with all its definitions."""
    definitions: dict[int, list[Point]] = {}
    for point, (slot, _) in overwrites.items():
        definitions.setdefault(slot, []).append(point)
    # A variadic function is known by what it stores just below its arguments on the stack.
    definitions.pop(-listing.machine.word, None)
    found: dict[int, list[Point]] = {}
    for slot, points in sorted(definitions.items()):
        values = {value for point in points if (value := overwrites[point][1])}
        if len(values) > 1 and len(points) <= MOST_DEFINITIONS and len(found) < MOST_SLOTS:
            found[slot] = [point for point in sorted(points) if is_unconditional(listing, point)]
    return found


class Lifetimes:
    """A set of definitions is the bits of an integer. Each slot has one more, for the entry."""

    def __init__(self, blocks: Mapping[Key, Block], slots: Mapping[int, list[Point]]) -> None:
        self.masks: dict[int, int] = {}
        self.stores: dict[Key, list[tuple[Point, int, int]]] = {}  # Each with its slot and its bit.
        initial, bit = 0, 1
        for slot, points in slots.items():
            initial, first = initial | bit, bit
            for point in points:
                self.stores.setdefault(point[0], []).append((point, slot, bit := bit << 1))
            self.masks[slot] = (bit := bit << 1) - first
        for stores in self.stores.values():
            stores.sort()
        # Any call may lead to a landing pad.
        self.entering = {key: bit - 1 for key, block in blocks.items() if block.is_hidden}
        self.entering.setdefault(next(iter(blocks)), initial)
        pending = list(self.entering)
        while pending:
            for address, following in blocks[key := pending.pop()].exits:
                old = self.entering.get(following, 0)
                if more := self.reaching((key, address + 1, 0, 0)) & ~old:
                    self.entering[following] = old | more
                    pending.append(following)

    def reaching(self, point: Point) -> int:
        """The definitions that may be the latest just after an operation."""
        found, stores = self.entering[point[0]], self.stores.get(point[0], [])
        for _, slot, bit in stores[: bisect_right(stores, point, key=lambda one: one[0])]:
            found = found & ~self.masks[slot] | bit
        return found

    def moment(self, point: Point, slots: Collection[int] | None = None) -> Moment:
        found = self.reaching(point)
        wanted = (one for one in self.masks if slots is None or one in slots)
        return tuple((slot, found & self.masks[slot]) for slot in wanted)

    def versions(self, point: Point, slot: int) -> list[Hashable]:
        """A name for each of the values that a slot may hold at a point."""
        if slot not in self.masks:
            return [slot]
        found = self.reaching(point) & self.masks[slot]
        return [(slot, bit) for bit in range(found.bit_length()) if found >> bit & 1]
