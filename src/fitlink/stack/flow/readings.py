"""The constraints of each function: for any caller, and for one that passes known numbers."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from copy import copy
from functools import cache, cached_property, partial

from fitlink.stack.dataflow.feasible import Numbers, feasible_blocks, has_plain_control
from fitlink.stack.dataflow.lifetimes import Lifetimes, reused_slots
from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.bases import Bases
from fitlink.stack.flow.builder import ConstraintBuilder
from fitlink.stack.flow.constraints import Constraints
from fitlink.stack.flow.library import Known
from fitlink.stack.flow.member_pointers import are_zero, find_adjustments
from fitlink.stack.flow.reader import FunctionReader
from fitlink.stack.flow.regions import Regions
from fitlink.stack.flow.terms import Term, is_exact
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Site, Summary

NO_NUMBERS: Numbers = frozenset()
FEW_BLOCKS = 8


class Readings:
    def __init__(
        self,
        functions: Functions,
        regions: Regions,
        arrays: Arrays,
        known: Known,
        taken: Collection[int],
    ) -> None:
        self.functions, self.regions, self.arrays, self.known = functions, regions, arrays, known
        # A call through a pointer may be one of `setjmp`.
        self.may_return_twice = any(functions[start].returns_twice for start in taken)
        self.is_plain = cache(self.has_plain_control)
        self.feasible = cache(partial(feasible_blocks, functions))
        self.general = cache(lambda start: self.read(start, functions[start]))
        self.given = cache(self.read_given)
        self.calls_a_pointer = cache(lambda one: self.known_beneath(functions[one].sites) is None)
        self.parts: dict[tuple[object, ...], Constraints] = {}

    @cached_property
    def are_adjustments_zero(self) -> bool:
        return are_zero(self.arrays.types)

    def has_plain_control(self, start: int) -> bool:
        summary = self.functions[start]
        if self.may_return_twice and len(summary.direct_callees()) < len(summary.sites):
            return False
        return start not in self.known.text and has_plain_control(self.functions, start)

    def read(self, start: int, summary: Summary) -> Constraints:
        """What one walk shows may make a second more precise. That takes as long again, so a large
        function has it only if a slot that it reuses holds a function."""
        bases = Bases(self.regions, self.arrays)
        new_reader = partial(FunctionReader, self.functions, bases, summary)
        reader = new_reader(is_text=start in self.known.text).walk()
        adjustments = find_adjustments(reader)
        adjustments = adjustments if adjustments and self.are_adjustments_zero else {}
        slots = reused_slots(self.functions.listing, reader.overwrites)
        loaded = slots.keys() & reader.readers.keys()
        given = (term for slot in loaded for term in reader.slots[slot])
        is_walked_again = bool(loaded) and (
            len(summary.blocks) <= FEW_BLOCKS or any(map(self.is_function, given))
        )
        if not is_walked_again and not reader.frame_escapes:
            slots = {slot: points for slot, points in slots.items() if slot not in loaded}
        lifetimes = Lifetimes(summary.blocks, slots) if slots and self.is_plain(start) else None
        if adjustments or (lifetimes and is_walked_again):
            reader = new_reader(adjustments=adjustments, lifetimes=lifetimes).walk()
        return ConstraintBuilder(reader, lifetimes).build()

    def is_function(self, term: Term) -> bool:
        return is_exact(term) and self.regions.program.function_at(term.offset) is not None

    def passed(self, start: int, numbers: Numbers, site: int) -> Numbers:
        """The numbers that a function passes at a call, if it was given these."""
        if not self.is_plain(start):
            return NO_NUMBERS
        return self.feasible(start, numbers).arguments.get(site, NO_NUMBERS)

    def read_given(self, start: int, numbers: Numbers) -> Constraints:
        """Only the code that can run. The call graph still has all of it, so none is left out that
        leads to a call through a pointer, or that may explain a function's address."""
        whole, general = self.functions[start], self.general(start)
        if not numbers or len(whole.blocks) == 1 or not self.is_plain(start):
            return general
        blocks, live = self.feasible(start, numbers)
        if blocks == whole.blocks:
            return general
        key = start, *((key, block.last, *block.exits) for key, block in blocks.items())
        if key not in self.parts:
            self.parts[key] = general
            known = self.known_beneath([one for one in whole.sites if one.address not in live])
            if known is not None:
                summary = copy(whole)
                summary.blocks = blocks
                part = self.read(start, summary)
                part.known_left_out = known
                if self.functions_named(part) >= self.functions_named(general):
                    self.parts[key] = part
        return self.parts[key]

    def known_beneath(self, sites: Iterable[Site]) -> list[int] | None:
        """The library's functions that calls lead to. None if they also lead to a pointer."""
        seen, pending = set[int](), list(sites)
        while pending:
            if not isinstance(target := pending.pop().target, int):
                return None
            if target not in seen and target not in self.known.behaviours:
                pending += self.functions[target].sites
            seen.add(target)
        return sorted(seen & self.known.behaviours.keys())

    def functions_named(self, constraints: Constraints) -> set[int | None]:
        """Those whose addresses the code forms, and those in the objects that it names."""
        found = set[int | None]([None])
        for _, member in constraints.addresses:
            if isinstance(member, int):
                found.add(member)
            else:
                words = self.regions.initial_words(member.region)
                found.update(self.regions.program.function_at(value) for _, value in words)
        return found
