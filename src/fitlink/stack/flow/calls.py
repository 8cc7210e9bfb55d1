"""Which functions each call through a pointer may reach, over the whole program.

A small function has a copy of its variables for each direct call of it. So `memcpy`, or a function
that registers a callback, does not mix what its callers give it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from fitlink.stack.flow.constraints import (
    ARGUMENTS,
    FIRST_FREE,
    HANDED,
    RESULTS,
    STACK_ARGUMENTS,
    Access,
    Call,
    Constraints,
    Step,
)
from fitlink.stack.flow.reader import FunctionReader
from fitlink.stack.flow.regions import NOWHERE, Place, Region, Regions
from fitlink.stack.flow.solver import INDEXED, UNKNOWN, Solver, TooMuchWorkError
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import Summary

Copies: TypeAlias = frozenset[int] | None

# The decoders that show every load and store of a core register.
DECODERS = ("thumb", "riscv")
# The most constraints that one copy may have, and that all of them together may.
LARGEST_COPIED, ALL_COPIES = 150, 8_000
DEEPEST_COPY = 3
# The steps that the solver may take: some for any program, and more for each function.
BUDGET, BUDGET_FOR_EACH = 400_000, 500


class Copy(NamedTuple):
    """A function's variables, which begin at `base`."""

    start: int
    base: int


class CallTargets:
    def __init__(self, functions: Functions, taken: Collection[int], budget: int) -> None:
        self.functions, self.program, self.taken = functions, functions.listing.program, taken
        # The functions whose callees a library's facts give, and whether those take arguments.
        self.in_library: Mapping[int | str, bool] = {}
        self.regions = Regions(self.program)
        self.solver = solver = Solver(self.regions, budget)
        self.constraints: dict[int, Constraints] = {}
        self.shared: dict[int, int] = {}  # The variables of each function that is not copied.
        self.bases: dict[int, set[int]] = {}  # Those of all the copies of each function.
        self.unread: deque[tuple[Copy, int]] = deque()
        self.room_for_copies = ALL_COPIES
        self.called: set[int] = set()
        self.copies: dict[tuple[int, int, int], int] = {}  # By the caller's base, site and callee.
        self.indirect: list[tuple[Copy, Call]] = []
        self.untraced: set[tuple[int, int]] = set()  # Calls, by their caller's base and their site.
        self.pool: int | None = None  # The arguments and results of the untraced calls.
        # What a trap, or the restoring of a context, passes to code that no call leads to.
        self.handed = solver.allocate(1)
        solver.add(self.handed, solver.bit(NOWHERE))

    def trace(self, roots: Sequence[int], tasks: Collection[int]) -> None:
        solver, vectors = self.solver, self.program.vectors
        in_vectors = {self.program.function_at(self.program.read(at, 4)) for at in vectors}
        for start in (*roots, *sorted(self.taken)):
            self.variables_of(start)
        solver.add(self.shared[roots[0]], solver.bit(NOWHERE))
        self.solve()
        # How these are entered is not seen.
        for start in sorted({*roots[1:], *tasks, *(set(self.taken) - self.called)} - {roots[0]}):
            base = self.variables_of(start)
            is_named = start in roots and start not in in_vectors and start not in self.called
            for argument in ARGUMENTS:
                solver.copy(base + argument, self.handed)
                if is_named or start in tasks or (argument == STACK_ARGUMENTS and start in roots):
                    solver.add(base + argument, UNKNOWN)
        while self.solve() or self.widen_untraced() or solver.addresses:
            solver.settle_addresses()

    def solve(self) -> bool:
        has_work = bool(self.unread or self.solver.queue)
        while self.unread or self.solver.queue:
            while self.unread:
                self.constrain(*self.unread.popleft())
            self.solver.solve()
        return has_work

    # Functions

    def constraints_of(self, start: int) -> Constraints:
        if start not in self.constraints:
            self.constraints[start] = FunctionReader(self.functions, self.regions, start).read()
        return self.constraints[start]

    def variables_of(self, start: int) -> int:
        if start not in self.shared:
            self.shared[start] = self.new_copy(start, 0)
        return self.shared[start]

    def new_copy(self, start: int, depth: int) -> int:
        if start in self.program.outside:
            return self.unseen_function()
        base = self.solver.allocate(self.constraints_of(start).variables)
        self.bases.setdefault(start, set()).add(base)
        self.unread.append((Copy(start, base), depth))
        return base

    def unseen_function(self) -> int:
        """Code that is not here may return anything, and write anything through its arguments."""
        solver = self.solver
        base = solver.allocate(FIRST_FREE + 1)
        for variable in (self.handed, *(base + result for result in RESULTS)):
            solver.add(variable, UNKNOWN)
        for argument in ARGUMENTS[:-1]:
            solver.add_step(base, Step(FIRST_FREE, argument, 0, 1))
        solver.add_access(base, Access(FIRST_FREE, RESULTS[0], 1, is_store=True))
        solver.add_access(base, Access(FIRST_FREE, FIRST_FREE, 1, is_store=False))
        solver.listen(base + FIRST_FREE, self.call_from_outside)
        return base

    def call_from_outside(self, bits: int) -> None:
        for start in self.solver.starts(bits):
            for argument in ARGUMENTS:
                self.solver.add(self.variables_of(start) + argument, UNKNOWN)

    def is_copied(self, start: int, depth: int) -> bool:
        if start in self.program.outside or depth >= DEEPEST_COPY:
            return False
        found = self.constraints_of(start)
        size = len(found.steps) + len(found.accesses) + len(found.addresses) + 8 * len(found.calls)
        if size > LARGEST_COPIED or size > self.room_for_copies:
            return False
        self.room_for_copies -= size
        return True

    def constrain(self, copy: Copy, depth: int) -> None:
        solver, (start, base) = self.solver, copy
        found, summary = self.constraints_of(start), self.functions[start]
        solver.copy(self.handed, base + HANDED)
        solver.copy(base + HANDED, self.handed)
        if summary.switches_stack() and not summary.resumes and not self.is_first(start):
            solver.add(self.handed, UNKNOWN)
        frame = Region(-summary.frame, 0, "frame", base)
        for variable, member in found.addresses:
            solver.add(base + variable, solver.bit(member))
        for variable, _, offset, stride in found.in_frame:
            place = Place(frame, offset % stride if stride else offset, stride)
            solver.add(base + variable, solver.bit(place))
        for variable in found.unknown:
            solver.add(base + variable, UNKNOWN)
        for step in found.steps:
            solver.add_step(base, step)
        for access in found.accesses:
            solver.add_access(base, access)
        for call in found.calls:
            if call.callee is None:
                self.indirect.append((copy, call))
                solver.listen(base + call.pointer, partial(self.call_each, base, call))
                continue
            key = (base, call.site, call.callee)
            if key not in self.copies:
                if self.is_copied(call.callee, depth):
                    self.copies[key] = self.new_copy(call.callee, depth + 1)
                else:
                    self.copies[key] = self.variables_of(call.callee)
            self.called.add(call.callee)
            self.connect(base, call, self.copies[key])

    def is_first(self, start: int) -> bool:
        return start == next(iter(self.shared))

    # Calls

    def connect(self, base: int, call: Call, callee: int) -> None:
        for argument, variable in call.arguments:
            self.solver.copy(callee + argument, base + variable)
        for result, variable in zip(RESULTS, call.results, strict=False):
            self.solver.copy(base + variable, callee + result)

    def call_each(self, base: int, call: Call, bits: int) -> None:
        for start in self.solver.starts(bits):
            self.called.add(start)
            self.connect(base, call, self.variables_of(start))

    def widen_untraced(self) -> bool:
        """A call is traced if it leads to functions, or through a variable that is always null."""
        solver, before = self.solver, len(self.untraced)
        for (start, base), call in self.indirect:
            bits = solver.sets[base + call.pointer]
            is_untraced = bits & UNKNOWN or (bits and not bits & solver.functions)
            if is_untraced and (base, call.site) not in self.untraced:
                self.untraced.add((base, call.site))
                if self.in_library.get(start, True):
                    self.connect(base, call, self.pool_variables())
                if bits & solver.bit(NOWHERE) and start not in self.in_library:
                    self.connect(base, call, self.unseen_function())
        return len(self.untraced) > before

    def pool_variables(self) -> int:
        if self.pool is None:
            self.pool = self.solver.allocate(FIRST_FREE)
            passed = tuple((argument, argument) for argument in ARGUMENTS)
            for start in sorted(self.taken):
                call = Call(0, start, 0, passed, tuple(RESULTS))
                self.connect(self.pool, call, self.variables_of(start))
        return self.pool


class Traced(NamedTuple):
    functions: frozenset[int]
    is_indexed: bool


class Flow:
    """The answers. `copies` picks some copies of a function, and None stands for all of them."""

    def __init__(self, found: CallTargets) -> None:
        self.callees, self.copies = found.copies, found.bases
        self.answers: dict[tuple[int, int], Traced | None] = {}
        for (_, base), call in found.indirect:
            bits = found.solver.sets[base + call.pointer]
            traced = Traced(frozenset(found.solver.starts(bits)), bool(bits & INDEXED))
            earlier = self.answers.get((base, call.site), traced)
            is_untraced = (base, call.site) in found.untraced
            self.answers[base, call.site] = None if is_untraced else either(earlier, traced)
        # The functions whose copies may differ in what they call.
        self.varied = {copy.start for copy, _ in found.indirect}
        owners = {base: start for start, bases in self.copies.items() for base in bases}
        for _ in range(DEEPEST_COPY):
            self.varied |= {owners[base] for base, _, start in self.callees if start in self.varied}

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


def either(first: Traced | None, second: Traced | None) -> Traced | None:
    if first is None or second is None:
        return None
    return Traced(first.functions | second.functions, first.is_indexed or second.is_indexed)


def is_followed(summary: Summary, start: int) -> bool:
    """Whether all of a function's paths are known. A computed `goto` may lead to any of its code,
    which the walk records as an untraced call at its start."""
    has_hidden = any(block.is_hidden for block in summary.blocks.values())
    if has_hidden and any(site.address == start and site.target is None for site in summary.sites):
        return False
    return all(problem.kind != "code" for problem in summary.problems)


def trace_calls(
    functions: Functions,
    roots: Sequence[int],
    tasks: Collection[int],
    live: Collection[int],
    taken: Collection[int],
    in_library: Mapping[int | str, bool],
) -> Flow | None:
    """None if some code cannot be followed, since that code may store any pointer."""
    program = functions.listing.program
    is_whole = program.has_start and not program.undefined and not program.relocated
    if program.cpu.decoder not in DECODERS or not is_whole:
        return None
    if 0 in program.functions and not program.thumb_bit and roots[0]:
        return None  # A pointer to the function at 0 looks like no pointer.
    if not all(
        is_followed(functions[start], start) for start in live if start not in program.outside
    ):
        return None
    found = CallTargets(functions, taken, BUDGET + BUDGET_FOR_EACH * len(live))
    found.in_library = in_library
    try:
        found.trace(roots, tasks)
    except TooMuchWorkError:
        return None
    return Flow(found)
