"""In how many vectors code may install one function, through loops, helpers and repeated calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import TypeVar

from fitlink.stack.frames.summary import Key, Site, Summary
from fitlink.stack.frames.values import Argument, Value, members
from fitlink.stack.pointers import Pointers

T = TypeVar("T", bound=Hashable)
Held = tuple[int, Value]  # A function, and a value as that function sees it.


def count_paths(first: T, steps: Callable[[T], Iterable[tuple[T, int]]], most: int) -> Counter[T]:
    """In how many ways each node is reached, up to `most`. A step may stand for several."""
    counts, pending = Counter[T](), [(first, 1)]
    while pending:
        node, ways = pending.pop()
        if ways := min(ways, most - counts[node]):
            counts[node] += ways
            pending += ((after, ways * times) for after, times in steps(node))
    return counts


def leads_to(summary: Summary, firsts: set[Key], block: Key) -> bool:
    seen, pending = set(firsts), list(firsts)
    while pending and block not in seen:
        fresh = {key for _, key in summary.blocks[pending.pop()].exits} - seen
        seen |= fresh
        pending += fresh
    return block in seen


class Installations:
    def __init__(self, pointers: Pointers, writers: set[int], installers: set[int], most: int):
        """`writers` may write to a table of `most` vectors. `installers` adds their callers."""
        self.pointers, self.source, self.most = pointers, pointers.source, most
        self.writers, self.installers = writers, installers
        self.turns = cache(self.find_turns)

    def count(self) -> Counter[int]:
        counts = Counter[int]()
        for start in sorted(self.installers):
            summary = self.source[start]
            values = [store.value for stores in summary.stores.values() for store in stores]
            values += (value for site in summary.sites for value in site.arguments)
            for value in {one for each in values for one in members(each)}:
                if (function := self.pointers.program.function_at(value)) is not None:
                    counts[function] += self.places_given(start, value)
        return Counter({function: min(count, self.most) for function, count in counts.items()})

    def places_given(self, start: int, value: Value) -> int:
        """A store to a known place fills one, and any other may fill one each time that it runs."""
        known, others = set[int](), 0
        first: Held = (start, value)
        for (holder, held), ways in count_paths(first, self.passed_on, self.most).items():
            if holder == start and start not in self.writers:
                continue
            for block, stores in self.source[holder].stores.items():
                for store in (one for one in stores if held in members(one.value)):
                    if isinstance(store.place, int):
                        known.add(store.place)
                    else:
                        others += ways * self.turns(holder, block, store.address)
        return len(known) + (others and others * self.runs(start))

    def passed_on(self, held: Held) -> Iterator[tuple[Held, int]]:
        start, value = held
        is_only_caller = start in self.installers and start not in self.writers
        for site in self.source[start].sites:
            if not isinstance(site.target, int):
                continue
            if is_only_caller and site.target not in self.installers:
                continue
            for register, argument in zip(self.source.arguments, site.arguments, strict=False):
                if value in members(argument):
                    yield (site.target, Argument(register)), self.calls_at(start, site)

    def runs(self, start: int) -> int:
        callers = self.pointers.callers

        def steps(callee: int) -> Iterator[tuple[int, int]]:
            return ((one, self.calls_at(one, site)) for one, site in callers.get(callee, ()))

        counts = count_paths(start, steps, self.most)
        firsts = (one for one in counts if one not in callers or one in self.pointers.roots)
        return sum(counts[one] for one in firsts) or counts[start]

    def calls_at(self, start: int, site: Site) -> int:
        return max(self.turns(start, key, site.address) for key in self.blocks_at(start, site))

    def blocks_at(self, start: int, site: Site) -> list[Key]:
        blocks = self.source[start].blocks
        around = [key for key, block in blocks.items() if key[0] <= site.address <= block.last]
        return around or list(blocks)

    def find_turns(self, start: int, block: Key, address: int) -> int:
        summary = self.source[start]
        later = {key for at, key in summary.blocks[block].exits if at >= address}
        return self.most if leads_to(summary, later, block) else 1
