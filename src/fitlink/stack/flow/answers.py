"""The functions that each call through a pointer may reach.

To take any byte for part of a pointer, or any index for one that leaves its array, soon mixes up
all the objects of a program. So the flow first follows what is likely, and then goes on with the
rest. What only that adds is a doubt: it counts too, unless the call's type rules it out.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial, reduce
from typing import NamedTuple, TypeAlias

from fitlink.stack.dataflow.global_registers import sets_global_register
from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.bases import Bases
from fitlink.stack.flow.builder import ConstraintBuilder
from fitlink.stack.flow.calls import CallTargets, Code
from fitlink.stack.flow.constraints import HANDED, NUMERIC, RESULTS, Constraints
from fitlink.stack.flow.reader import FunctionReader
from fitlink.stack.flow.regions import Regions
from fitlink.stack.flow.solver import Solver, TooMuchWorkError
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Summary
from fitlink.stack.signatures.fitting import Fitting

Copies: TypeAlias = frozenset[int] | None

# The decoders that show every load and store of a core register.
DECODERS = ("thumb", "riscv")
# The steps that the solver may take: some for any program, and more for each function.
BUDGET, BUDGET_FOR_EACH = 400_000, 1_000


class Traced(NamedTuple):
    functions: frozenset[int]
    is_clean: bool  # Nothing but functions arrives, which shows that no fields were mixed up.
    # These arrive only if a byte is part of a pointer, or an index is meant for another array.
    doubted: frozenset[int] = frozenset()
    unlike: frozenset[int | None] = frozenset()  # A test before the call keeps these from it.


class Flow:
    """The answers. `copies` picks some copies of a function, and None stands for all of them."""

    def __init__(self, found: CallTargets) -> None:
        self.callees = found.copies
        self.copies = {start: bases.copy() for start, bases in found.bases.items()}
        self.answers: dict[tuple[int, int], Traced | None] = {}
        for (start, base), call in found.indirect:
            bits = found.solver.sets[base + call.pointer]
            may_reach = partial(found.may_reach, start, call.site)
            starts = frozenset(filter(may_reach, found.solver.starts(bits)))
            traced = Traced(starts, found.solver.is_clean(bits))
            traced = traced._replace(unlike=frozenset([call.unlike]))
            earlier = self.answers.get((base, call.site), traced)
            is_untraced = (base, call.site) in found.untraced or bits & found.solver.escapes
            # Where the types are certain, `widened` adds every function that has one of them.
            is_untraced = is_untraced and not found.formatting.test_at(start, call.site)
            self.answers[base, call.site] = None if is_untraced else either(earlier, traced)
        found.origins.mark()
        self.marks: dict[int, int] = {}  # By each call's address, how its pointer was made.
        for (_, base), call in found.indirect:
            marks = found.origins.of_call(base + call.pointer)
            self.marks[call.site] = self.marks.get(call.site, 0) | marks
        self.kept = list(kept_functions(found.solver))
        # The functions whose copies may differ in what they call.
        self.varied = {copy.start for copy, _ in found.indirect}
        self.owners = {base: start for start, bases in self.copies.items() for base in bases}
        calls = {(self.owners[base], start) for base, _, start in self.callees}
        while callers := {caller for caller, start in calls if start in self.varied} - self.varied:
            self.varied |= callers

    def add_doubts(self, found: CallTargets) -> None:
        fitting = Fitting(found.ranges)
        found.may_fit = self.by_types(fitting)
        for key, traced, more, _ in self.widened(found, found.follow_numbers):
            self.answers[key] = traced._replace(doubted=traced.doubted | more)
        while self.add_pieces(found):  # What those add may show a cast.
            found.may_fit = self.by_types(fitting)
        for key, traced, more, _ in self.widened(found, found.follow_indexes):
            self.answers[key] = traced._replace(doubted=traced.doubted | more)
        for (base, site), answer in self.answers.items():
            if answer:
                may_reach = partial(found.may_reach, self.owners[base], site)
                doubted = frozenset(filter(may_reach, answer.doubted))
                self.answers[base, site] = answer._replace(doubted=doubted)

    def by_types(self, fitting: Fitting) -> Callable[[int, int, int], bool]:
        """Whether a function's call at an address may reach another function."""

        @cache
        def reached(start: int, site: int) -> frozenset[int]:
            traced = self.targets(start, None, site)
            return traced.functions if traced else frozenset()

        @cache
        def test_of(start: int, site: int) -> Callable[[int], bool] | None:
            return fitting.test_of(start, site, reached(start, site))

        @cache
        def cast() -> set[int]:
            sites = {(self.owners[base], site) for base, site in self.answers}
            calls = ((start, site, self.targets(start, None, site)) for start, site in sites)
            clean = ((start, at, one.functions) for start, at, one in calls if one and one.is_clean)
            return fitting.cast(clean, self.kept)

        def may_fit(start: int, site: int, callee: int) -> bool:
            test = None if callee in reached(start, site) else test_of(start, site)
            return test is None or test(callee) or callee in cast()

        return may_fit

    def add_pieces(self, found: CallTargets) -> bool:
        """Whether any of them is more than a doubt."""
        has_grown = False
        for key, traced, more, is_clean in self.widened(found, found.follow_pieces):
            if (more := more - traced.doubted) and (
                is_clean or (is_clean is False and not traced.functions)
            ):
                functions, has_grown = traced.functions | more, True
                self.answers[key] = traced._replace(functions=functions, is_clean=is_clean)
            else:
                self.answers[key] = traced._replace(doubted=traced.doubted | more)
        return has_grown

    def widened(
        self, found: CallTargets, follow: Callable[[], None]
    ) -> Iterator[tuple[tuple[int, int], Traced, frozenset[int], bool | None]]:
        """What else arrives at each call when more is followed, and whether only functions do. If
        that is not known, it is None, and any function may arrive."""
        solver = found.solver
        with suppress(TooMuchWorkError):
            follow()
        for (start, base), call in found.indirect:
            bits, earlier = solver.sets[base + call.pointer], self.copies.get(start, set())
            is_lost = (base, call.site) in found.untraced or bits & solver.escapes
            is_clean = None if is_lost or solver.has_given_up() else solver.is_clean(bits)
            may_reach = partial(found.formatting.may_reach, start, call.site)
            arriving = found.taken if is_clean is None else solver.starts(bits)
            starts = frozenset(filter(may_reach, arriving))
            # What only a new copy of the function gets is counted for all the earlier ones.
            for one in [base] if base in earlier else earlier:
                if traced := self.answers.get((one, call.site)):
                    is_sure = is_clean if one == base else None
                    yield (one, call.site), traced, starts - traced.functions, is_sure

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


def kept_functions(solver: Solver) -> Iterator[tuple[int, frozenset[int]]]:
    """The first address of each whole word or column of a variable, with what is stored there."""
    for region, contents in solver.memory.items():
        for touched, variable in contents.stores.items() if region.kind == "image" else ():
            first = touched.low + (touched.offset - touched.low) % (touched.stride or 1)
            if touched.size == solver.program.word:
                yield first, frozenset(solver.starts(solver.sets[variable]))


def either(first: Traced | None, second: Traced | None) -> Traced | None:
    if first is None or second is None:
        return None
    is_clean = first.is_clean and second.is_clean
    functions = first.functions | second.functions
    doubted = (first.doubted | second.doubted) - functions
    return Traced(functions, is_clean, doubted, first.unlike & second.unlike)


def is_followed(summary: Summary, start: int) -> bool:
    """Whether all of a function's paths are known. A computed `goto` may lead to any of its code,
    which the walk records as an untraced call at its start."""
    has_hidden = any(block.is_hidden for block in summary.blocks.values())
    if has_hidden and any(site.address == start and site.target is None for site in summary.sites):
        return False
    return all(one.kind != "code" or "return" in one.text for one in summary.problems)


def read_alone(functions: Functions, start: int) -> Constraints:
    program = functions.listing.program
    bases = Bases(Regions(program), Arrays(lambda: None, program.word))
    return ConstraintBuilder(FunctionReader(functions, bases, functions[start]).walk()).build()


def computed_in(functions: Functions, start: int, *, with_tags: bool) -> set[int]:
    """The calls of an address that the function itself computes."""
    found = read_alone(functions, start)
    results = {one.target for one in found.sums if with_tags or not one.is_tag}
    if functions.listing.program.cpu.decoder in DECODERS:  # Others take some loads for arithmetic.
        results.add(NUMERIC)
    copies = [*found.origins, *(one[:2] for one in found.steps if not one.stride)]
    for one in found.sums:
        sources = (source for each in one.operands for source in (*each.variables, *each.origins))
        copies += ((one.target, source) for source in sources)
    while fresh := {target for target, source in copies if source in results} - results:
        results |= fresh
    return {one.site for one in found.calls if one.callee is None and one.pointer in results}


def only_lends(functions: Functions, start: int, function: int, borrowers: Collection[int]) -> bool:
    program = functions.listing.program
    if program.cpu.decoder not in DECODERS or not is_followed(functions[start], start):
        return False
    found = read_alone(functions, start)
    holders = {variable for variable, member in found.addresses if member == function}
    steps = [step[:2] for step in (*found.steps, *found.differences, *found.carries)]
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
    if any(sets_global_register(functions, start) for start in live if start not in roots):
        return None
    budget = BUDGET + BUDGET_FOR_EACH * len(live)
    found = CallTargets(code, Solver(Regions(program), code.arrays, budget))
    try:
        found.trace(roots, tasks)
    except TooMuchWorkError:
        return None
    flow = Flow(found)
    flow.add_doubts(found)
    return flow
