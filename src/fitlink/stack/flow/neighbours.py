"""Deciding whether an index from the start of one array is meant for another.

gcc reaches neighbouring variables from one anchor, and folds the constant of `table[i - 4]` into
the offset. The sum may be just the start of the array before `table`, and then no instruction shows
which is meant. The rest of the program does: `table` would be written and never read, or read by an
index and never written by one.
"""

from __future__ import annotations

from collections.abc import Iterator

from fitlink.stack.flow.members import INDEXED
from fitlink.stack.flow.overlap import Bytes
from fitlink.stack.flow.regions import Place
from fitlink.stack.flow.solver import Solver


def held_at(solver: Solver, place: Place) -> Iterator[tuple[Bytes, int]]:
    contents, word = solver.contents(place.region), solver.program.word
    touched = place.touched(word)
    for access, variable in contents.stores.items():
        if touched.overlaps(access):
            yield access, solver.sets[variable] & ~INDEXED
    for at, value in contents.initial:
        if touched.overlaps(access := Bytes(at, 0, word)):
            yield access, solver.address(value)


def lacks_a_store(solver: Solver, called: set[int], place: Place) -> bool:
    """`called` holds the variables that are called. An array of those needs more than nulls."""
    contents, word = solver.contents(place.region), solver.program.word
    touched = place.touched(word)

    def indexed(accesses: dict[Bytes, int]) -> list[int]:
        whole = (one for one in accesses if one.stride >= word == one.size)
        return [accesses[one] for one in whole if touched.overlaps(one)]

    stores, loads = indexed(contents.stores), indexed(contents.loads)
    if contents.is_constant or not loads or any(solver.sets[one] & ~INDEXED for one in stores):
        return False
    seen, pending = set(loads), loads
    while pending and stores:
        fresh = set(solver.copies[pending.pop()] or ()) - seen
        seen |= fresh
        pending += fresh
    return not stores or not called.isdisjoint(seen)


def lacks_a_load(solver: Solver, place: Place) -> bool:
    loads = solver.contents(place.region).loads
    # A record may well have a pointer to data, such as its name, that nothing reads.
    wanted = solver.members.functions if loads else ~INDEXED
    return any(
        bits & wanted and not any(map(access.overlaps, loads))
        for access, bits in held_at(solver, place)
    )
