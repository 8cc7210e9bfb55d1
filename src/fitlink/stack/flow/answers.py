"""The functions that each call through a pointer may reach, from the best flow that can be had.

The thorough flow takes any byte for part of a pointer, and any difference for an address. In a
program that formats text, that soon mixes up all of its objects. If it takes too long, or makes a
cycle from mixed objects, a second flow is tried that assumes a little more, and says so.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple, TypeAlias

from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.bases import Bases
from fitlink.stack.flow.calls import DEEPEST_COPY, CallTargets, Code
from fitlink.stack.flow.constraints import (
    HANDED,
    RESULTS,
    Constraints,
)
from fitlink.stack.flow.members import INDEXED
from fitlink.stack.flow.reader import FunctionReader
from fitlink.stack.flow.regions import Regions
from fitlink.stack.flow.solver import Solver, TooMuchWorkError
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Summary

Copies: TypeAlias = frozenset[int] | None

# The decoders that show every load and store of a core register.
DECODERS = ("thumb", "riscv")
# The steps that the solver may take: some for any program, and more for each function.
BUDGET, BUDGET_FOR_EACH = 400_000, 1_000
THOROUGH_SHARE = 10  # The thorough flow gets this fraction of them.
ONE_BASE = "no array is indexed both from its own start and from just the start of another"


class Traced(NamedTuple):
    functions: frozenset[int]
    is_indexed: bool
    is_clean: bool  # Nothing but functions arrives, which shows that no fields were mixed up.
    doubted: frozenset[int] = frozenset()  # These arrive only if any byte may be part of a pointer.
    nearby: frozenset[int] = frozenset()  # And these, if an index is meant for another array.


class Flow:
    """The answers. `copies` picks some copies of a function, and None stands for all of them."""

    def __init__(self, found: CallTargets) -> None:
        self.callees, self.copies = found.copies, found.bases
        self.assumptions = list(found.assumptions())
        self.answers: dict[tuple[int, int], Traced | None] = {}
        for (_, base), call in found.indirect:
            bits = found.solver.sets[base + call.pointer]
            starts = frozenset(found.solver.starts(bits))
            traced = Traced(starts, bool(bits & INDEXED), found.solver.is_clean(bits))
            earlier = self.answers.get((base, call.site), traced)
            is_untraced = (base, call.site) in found.untraced or bits & found.solver.escapes
            self.answers[base, call.site] = None if is_untraced else either(earlier, traced)
        # The functions whose copies may differ in what they call.
        self.varied = {copy.start for copy, _ in found.indirect}
        owners = {base: start for start, bases in self.copies.items() for base in bases}
        for _ in range(DEEPEST_COPY):
            self.varied |= {owners[base] for base, _, start in self.callees if start in self.varied}

    def explains(self, other: Flow) -> bool:
        """Whether each call that leads somewhere in the other one does so here too."""
        return other.answered() <= self.answered()

    def doubting(self, other: Flow) -> Flow:
        """Keep in mind what else the other one found."""
        more: dict[int, set[int]] = {}
        for (_, site), traced in other.answers.items():
            more.setdefault(site, set()).update(traced.functions if traced else ())
        for key, traced in self.answers.items():
            if traced:
                doubted = frozenset(more.get(key[1], ())) - traced.functions
                self.answers[key] = traced._replace(doubted=doubted)
        return self

    def doubt_neighbours(self, found: CallTargets) -> None:
        """No instruction tells `before[i]` from `table[i - 4]` if `before` has four elements."""
        try:
            is_wider = found.add_all_neighbours()
        except TooMuchWorkError:
            self.assumptions.append(ONE_BASE)
            return
        self.assumptions += [ONE_BASE] if found.trusts_an_index else []
        for (_, base), call in found.indirect if is_wider else ():
            if traced := self.answers.get((base, call.site)):
                nearby = traced.nearby.union(
                    found.solver.starts(found.solver.sets[base + call.pointer])
                )
                self.answers[base, call.site] = traced._replace(nearby=nearby - traced.functions)

    def answered(self) -> set[int]:
        return {site for (_, site), one in self.answers.items() if one and one.functions}

    def bases(self, start: int, copies: Copies) -> Collection[int]:
        return self.copies.get(start, set()) if copies is None else copies

    def targets(self, start: int, copies: Copies, site: int) -> Traced | None:
        answers = [self.answers.get((base, site)) for base in self.bases(start, copies)]
        return reduce(either, answers) if answers else None

    def copies_called(self, start: int, copies: Copies, site: int, callee: int) -> Copies:
        if callee not in self.varied:
            return None
        bases = self.bases(start, copies)
        called = frozenset(self.callees.get((base, site, callee), -1) for base in bases)
        return called if called and called < self.copies[callee] else None


def has_doubtful_cycle(found: CallTargets) -> bool:
    """Whether a function may call itself through a pointer that is also taken for data's."""
    solver, callees = found.solver, dict[int, set[int]]()
    doubtful: dict[int, set[int]] = {}
    for (start, base), call in found.indirect:
        if start not in found.in_library:
            bits = solver.sets[base + call.pointer]
            callees.setdefault(start, set()).update(solver.starts(bits))
            if not solver.is_clean(bits):
                doubtful.setdefault(start, set()).update(solver.starts(bits))
    for start, targets in doubtful.items():
        seen, pending = set(targets), list(targets)
        while pending and start not in seen:
            caller = pending.pop()
            fresh = {*found.functions[caller].direct_callees(), *callees.get(caller, ())} - seen
            seen |= fresh
            pending += fresh
        if start in seen:
            return True
    return False


def either(first: Traced | None, second: Traced | None) -> Traced | None:
    if first is None or second is None:
        return None
    is_indexed, is_clean = first.is_indexed or second.is_indexed, first.is_clean and second.is_clean
    functions = first.functions | second.functions
    doubted, nearby = first.doubted | second.doubted, first.nearby | second.nearby
    return Traced(functions, is_indexed, is_clean, doubted - functions, nearby - functions)


def is_followed(summary: Summary, start: int) -> bool:
    """Whether all of a function's paths are known. A computed `goto` may lead to any of its code,
    which the walk records as an untraced call at its start."""
    has_hidden = any(block.is_hidden for block in summary.blocks.values())
    if has_hidden and any(site.address == start and site.target is None for site in summary.sites):
        return False
    return all(one.kind != "code" or "return" in one.text for one in summary.problems)


def only_lends(functions: Functions, start: int, function: int, borrowers: Collection[int]) -> bool:
    program = functions.listing.program
    if program.cpu.decoder not in DECODERS or not is_followed(functions[start], start):
        return False
    found = FunctionReader(
        functions, Bases(Regions(program), Arrays(lambda: None, program.word)), start
    ).read()
    holders = {variable for variable, member in found.addresses if member == function}
    steps = [step[:2] for step in (*found.steps, *found.differences)]
    while fresh := {target for target, source in steps if source in holders} - holders:
        holders |= fresh
    kept = {*RESULTS[:2], HANDED, *(one.value for one in found.accesses if one.is_store)}
    for call in found.calls:
        if call.callee not in borrowers:
            kept.update(variable for _, variable in call.arguments)
    return holders.isdisjoint(kept)


def trace_calls(
    code: Code, roots: Sequence[int], tasks: Collection[int], live: Collection[int]
) -> Flow | None:
    """None if some code cannot be followed, since that code may store any pointer."""
    functions, program = code.functions, code.functions.listing.program
    is_whole = program.has_start and not program.undefined and not program.relocated
    if program.cpu.decoder not in DECODERS or not is_whole:
        return None
    if 0 in program.functions and not program.thumb_bit and roots[0]:
        return None  # A pointer to the function at 0 looks like no pointer.
    if not all(
        is_followed(functions[start], start) for start in live if start not in program.outside
    ):
        return None
    regions, constraints = Regions(program), dict[int, Constraints]()
    budget = BUDGET + BUDGET_FOR_EACH * len(live)
    flows: list[Flow] = []
    for is_thorough in (True, False):
        steps = budget // THOROUGH_SHARE if is_thorough else budget
        found = CallTargets(
            code, Solver(regions, code.arrays, steps, is_thorough=is_thorough), constraints
        )
        with suppress(TooMuchWorkError):
            found.trace(roots, tasks)
            flows.append(Flow(found))
            is_settled = not has_doubtful_cycle(found)
            flows[-1].doubt_neighbours(found)
            if is_settled:
                break
    if len(flows) > 1 and flows[1].explains(flows[0]):
        return flows[1].doubting(flows[0])
    return next(iter(flows), None)
