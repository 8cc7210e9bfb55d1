"""Which functions each call through a pointer may reach, over the whole program.

A small function has a copy of its variables for each direct call of it. So `memcpy`, or a function
that registers a callback, does not mix what its callers give it. A copy has only the code that can
run with the numbers that it is passed.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from operator import or_
from typing import NamedTuple

from fitlink.stack.dataflow.feasible import Numbers
from fitlink.stack.flow.arrays import Arrays
from fitlink.stack.flow.constraints import (
    ARGUMENTS,
    FIRST_FREE,
    HANDED,
    INHERITED,
    RESULTS,
    STACK_ARGUMENTS,
    THREAD,
    Access,
    Call,
    Constraints,
    Step,
)
from fitlink.stack.flow.library import (
    Known,
    add_format,
    add_known_call,
    format_of,
    is_self_contained,
)
from fitlink.stack.flow.members import UNKNOWN
from fitlink.stack.flow.neighbours import lacks_a_load, lacks_a_store
from fitlink.stack.flow.origins import LOADED, PLAINLY, Origins
from fitlink.stack.flow.overlap import Bytes
from fitlink.stack.flow.readings import NO_NUMBERS, Readings
from fitlink.stack.flow.regions import NOWHERE, PARSED, TEXT, Place, Region
from fitlink.stack.flow.solver import Neighbour, Solver
from fitlink.stack.flow.strays import Strays
from fitlink.stack.frames.functions import Functions
from fitlink.stack.indexes.ranges import Ranges
from fitlink.stack.signatures.rust import Formatting

# The most constraints that one copy may have, and that all of them together may.
LARGEST_COPIED, ALL_COPIES = 150, 8_000
DEEPEST_COPY = 3
# Without optimization, C++ passes a pointer through many layers of tiny functions. Below the depth
# above, those have room of their own.
LARGEST_TINY, ALL_TINY, DEEPEST_TINY = 80, 8_000, 16
MOST_LEFT_OUT = 3  # A function may be so many times too large, until its numbers are known.


class Copy(NamedTuple):
    """A function's variables, which begin at `base`."""

    start: int
    base: int


class Context(NamedTuple):
    """What a copy is for: the functions of the copies that lead to it, and what it is passed."""

    callers: tuple[int, ...] = ()
    numbers: Numbers = NO_NUMBERS


class Code(NamedTuple):
    functions: Functions
    taken: Collection[int]
    # The functions whose callees a library's facts give, and whether those take arguments.
    in_library: Mapping[int | str, bool]
    known: Known
    arrays: Arrays
    ranges: Ranges


class CallTargets:
    def __init__(self, code: Code, solver: Solver) -> None:
        self.functions, self.taken, self.in_library, known = code[:4]
        self.behaviours, self.text, self.saves_context, self.is_librarys = known
        self.solver, self.regions, self.program = solver, solver.regions, solver.program
        self.ranges = code.ranges
        self.is_self_contained = cache(partial(is_self_contained, self.functions))
        arrays = solver.members.arrays
        self.readings = Readings(self.functions, self.regions, arrays, known, self.taken)
        self.constraints: dict[int, Constraints] = {}  # By the base of each copy.
        self.shared: dict[int, int] = {}  # The variables of each function that is not copied.
        self.bases: dict[int, set[int]] = {}  # Those of all the copies of each function.
        self.unread: deque[tuple[Copy, Context]] = deque()
        self.room = {False: ALL_COPIES, True: ALL_TINY}  # By whether the copies are deep.
        self.called: set[int] = set()
        self.pointed_to: set[int] = set()  # Those of them that a call through a pointer reaches.
        self.given_text: set[int] = set()
        self.copies: dict[tuple[int, int, int], int] = {}  # By the caller's base, site and callee.
        self.indirect: list[tuple[Copy, Call]] = []
        self.untraced: set[tuple[int, int]] = set()  # Calls, by their caller's base and their site.
        self.leaving: set[tuple[int, int]] = set()  # Those of them that may leave the image.
        self.pool: int | None = None  # The arguments and results of the untraced calls.
        self.handed, self.thread = solver.handed, solver.allocate(1)
        self.origins = Origins(solver)
        solver.keep(self.thread)
        self.switches_stacks = False
        self.started: list[int] = []  # The functions that a scheduler may start.
        self.formatting = Formatting(code.ranges.pointers)
        # By the caller, the site and the callee. It is set once the likely calls are known.
        self.may_fit: Callable[[int, int, int], bool] = lambda *_: True
        self.ruled_out: list[tuple[Copy, Context, Call, int]] = []

    def trace(self, roots: Sequence[int], tasks: Collection[int]) -> None:
        solver, vectors = self.solver, self.program.vectors
        in_vectors = {self.program.function_at(self.program.read(at, 4)) for at in vectors}
        for start in roots:
            self.variables_of(start)
        for variable in (self.shared[roots[0]], self.thread):
            solver.add(variable, solver.bit(NOWHERE))
        self.solve()
        # One more copy of a function that is called would get no arguments, and lead anywhere.
        for start in sorted(self.taken):
            if start not in self.bases:
                self.variables_of(start)
                self.solve()
        # How these are entered is not seen.
        unseen = set(self.taken) - (self.pointed_to if self.switches_stacks else self.called)
        for start in sorted({*roots[1:], *tasks, *unseen} - {roots[0]}):
            base = self.variables_of(start)
            is_named = start in roots and start not in {*in_vectors, *self.called, *self.taken}
            for argument in (*ARGUMENTS, INHERITED):
                solver.copy(base + argument, self.handed)
                solver.copy(base + argument, solver.thrown)
                solver.add(base + argument, UNKNOWN if is_named else 0)
            if start not in in_vectors and (self.switches_stacks or start in tasks):
                self.started.append(start)
                for variable in self.unseen_inputs(start):
                    solver.add(base + variable, UNKNOWN)
        self.settle()

    def unseen_inputs(self, start: int) -> Iterator[int]:
        """A switch of tasks may load the other registers and the stack pointer from anywhere."""
        yield INHERITED
        found = Constraints() if start in self.program.outside else self.constraints_of(start)
        read = {one.address for one in found.accesses if not one.is_store}
        stacked = (one for one in found.steps if one.source == STACK_ARGUMENTS and not one.stride)
        if any(one.target in read for one in stacked):
            yield STACK_ARGUMENTS

    def settle(self) -> None:
        while self.solve() or self.widen():
            pass

    def widen(self) -> bool:
        """Take the first step that adds anything. Each is a poorer guess than the one before."""
        steps = (self.solver.settle_differences, self.start_tasks, self.add_neighbours)
        for step in (*steps, self.solver.settle_addresses, self.widen_untraced):
            step()
            if self.unread or self.solver.queue:
                return True
        return False

    def start_tasks(self) -> None:
        """A Cortex-M takes a task's address and its first registers from one exception frame. Code
        that loads those registers itself hands them over."""
        solver = self.solver
        wanted = sum(solver.bit(start) for start in self.started)
        for region, contents in list(solver.memory.items()) if wanted else ():
            if contents.is_constant:
                continue
            stores = (solver.stored_anywhere, *contents.stores.values())
            held = reduce(or_, (solver.sets[one] for one in stores))
            held = reduce(or_, (solver.address(value) for _, value in contents.initial), held)
            for start in solver.starts(held & wanted):
                saved = solver.loaded(region, contents, Bytes(0, 1, 1))
                for argument in ARGUMENTS:
                    solver.copy(self.shared[start] + argument, saved)

    def add_neighbours(self) -> None:
        solver = self.solver
        called = {base + call.pointer for (_, base), call in self.indirect}
        lacks = {True: cache(partial(lacks_a_store, solver, called))}
        lacks[False] = cache(partial(lacks_a_load, solver))
        for one in list(solver.neighbours):
            is_lacking = one.odds == "possible" and any(lacks[use](one.place) for use in one.uses)
            if one.odds == "likely" or is_lacking:
                solver.add(one.variable, solver.bit(one.place))

    def solve(self) -> bool:
        has_work = bool(self.unread or self.solver.queue)
        while self.unread or self.solver.queue:
            while self.unread:
                self.constrain(*self.unread.popleft())
            self.solver.solve()
        return has_work

    def follow_numbers(self) -> None:
        """Go on with all that a pointer may be if it was computed, or loaded through a number."""
        solver, origins = self.solver, self.origins
        while True:
            origins.mark()
            anything, exposed = sum(map(solver.bit, self.taken)), origins.exposed()
            functions = exposed & solver.members.functions
            origins.widen_accesses(exposed ^ functions)
            for (start, base), call in self.indirect:
                marks = origins.of_call(base + call.pointer)
                if marks & PLAINLY or (marks and start not in self.in_library):
                    solver.add(base + call.pointer, anything if marks & LOADED else functions)
            if not solver.queue:
                return
            self.settle()

    def follow_pieces(self) -> None:
        solver = self.solver
        functions = sum(solver.bit(start) for start in self.taken)
        solver.add(solver.parsed, functions | solver.bit(Place(PARSED, 0, 1)))
        solver.follow_pieces()
        ruled_out, self.ruled_out = self.ruled_out, []
        for caller, context, call, start in ruled_out:
            self.call_each(caller, context, call, solver.bit(start))
        self.settle()

    def follow_indexes(self) -> None:
        """Go on as if each index were meant for anything in its range."""
        solver, known = self.solver, {*self.text, *self.behaviours}
        strays = Strays(solver, self.ranges, self.constraints, self.bases, known)
        while not solver.has_given_up():
            strays.follow()
            solver.follow_offsets()
            solver.settle_differences()
            if not solver.queue:
                break
            self.settle()

    # Functions

    def constraints_of(self, start: int) -> Constraints:
        return self.readings.general(start)

    def variables_of(self, start: int) -> int:
        if start not in self.shared:
            self.shared[start] = self.new_copy(start, Context())
        return self.shared[start]

    def new_copy(self, start: int, context: Context) -> int:
        if start in self.program.outside:
            return self.unseen_function()
        found = self.readings.given(start, context.numbers)
        self.constraints[base := self.solver.allocate(found.variables)] = found
        self.bases.setdefault(start, set()).add(base)
        self.unread.append((Copy(start, base), context))
        return base

    def unseen_function(self) -> int:
        """Code that is not here may return anything, and write anything through its arguments."""
        solver = self.solver
        base = solver.allocate(FIRST_FREE + 1)
        for variable in (self.handed, *(base + result for result in RESULTS)):
            solver.add(variable, UNKNOWN)
        for argument in ARGUMENTS[:-1]:
            solver.add_step(base, Step(FIRST_FREE, argument, 0, 1))
        solver.keep(base + FIRST_FREE)
        solver.add_access(base, Access(FIRST_FREE, RESULTS[0], 1, is_store=True))
        solver.add_access(base, Access(FIRST_FREE, FIRST_FREE, 1, is_store=False))
        solver.listen(base + FIRST_FREE, self.call_from_outside)
        return base

    def call_from_outside(self, bits: int) -> None:
        for start in self.solver.starts(bits):
            for argument in ARGUMENTS:
                self.solver.add(self.variables_of(start) + argument, UNKNOWN)

    def callee_of(self, caller: Copy, context: Context, call: Call, start: int) -> int:
        key = (caller.base, call.site, start)
        if key not in self.copies:
            own = self.context_for_copy(caller.start, context, call, start)
            self.copies[key] = self.new_copy(start, own) if own else self.variables_of(start)
        return self.copies[key]

    def context_for_copy(
        self, caller: int, context: Context, call: Call, start: int
    ) -> Context | None:
        """None if the callee is shared. Through a pointer, it is copied only to leave code out."""
        callers = (*context.callers, caller)
        is_deep = len(callers) > DEEPEST_COPY
        # Formatted output and its helpers would fill the sets with copies of one stream.
        if start in self.program.outside or caller in self.text or start in self.text:
            return None
        if is_deep and (len(callers) > DEEPEST_TINY or start in callers):
            return None
        if call.callee is None and self.readings.calls_a_pointer(start):
            return None
        general = self.constraints_of(start)
        most = min(LARGEST_TINY if is_deep else LARGEST_COPIED, self.room[is_deep])
        if general.calls_inherited or general.size() > MOST_LEFT_OUT * most:
            return None
        # A function whose address is taken may also be called in a way that is not seen. So some
        # copy of it must have all its code.
        numbers = NO_NUMBERS
        if call.callee not in self.taken:
            numbers = self.readings.passed(caller, context.numbers, call.site)
        found = self.readings.given(start, numbers)
        if found.size() > most or (call.callee is None and found is general):
            return None
        if call.callee is None:
            self.variables_of(start)
        self.room[is_deep] -= found.size()
        return Context(callers, numbers)

    def constrain(self, copy: Copy, context: Context) -> None:
        solver, (start, base) = self.solver, copy
        found, summary = self.constraints[base], self.functions[start]
        for own, shared in ((base + HANDED, self.handed), (base + THREAD, self.thread)):
            solver.copy(shared, own)
            solver.copy(own, shared)
        self.switches_stacks |= summary.switches_stack() or found.uses_process_stack
        frame = Region(-summary.frame, 0, "frame", base)
        solver.members.arrays.functions[base] = start
        for variable, member in found.addresses:
            if isinstance(member, Place) and member.span:
                member = solver.members.strided(*member[:3], member.span)
            solver.add(base + variable, solver.bit(member))
        uses: dict[int, set[bool]] = {}
        for access in found.accesses if found.neighbours else ():
            uses.setdefault(access.address, set()).add(access.is_store)
        for variable, place, odds in found.neighbours:
            directions = frozenset(uses.get(variable, (False, True)))
            solver.neighbours[Neighbour(base + variable, place, directions, odds)] = None
        for variable, _, offset, stride, span in found.in_frame:
            moment = found.moments.get(variable)
            seen = frame._replace(moment=moment) if moment else frame
            place = (
                solver.members.strided(seen, offset, stride, span)
                if stride
                else Place(seen, offset)
            )
            solver.add(base + variable, solver.bit(place))
        for variable in found.unknown:
            solver.add(base + variable, UNKNOWN)
        for step in found.steps:
            solver.add_step(base, step, is_sum=bool(step.stride))
        # Of a library's functions, only those that are pure arithmetic can rebuild a pointer.
        is_pure = all(one.is_direct for one in found.accesses) and self.is_self_contained(start)
        self.origins.add_function(base, found, may_rebuild=is_pure or not self.is_librarys(start))
        for target, source in found.carries:
            solver.carry(base + target, base + source)
        for difference in found.differences:
            solver.add_difference(base, difference)
        stored = {one.value for one in found.accesses if one.is_store}
        for access in found.accesses:
            if access.size >= self.program.word or access.value in stored:
                solver.add_access(base, access)
            else:
                solver.add_load_of_a_piece(base, access)
        for callee in found.known_left_out:
            self.run_on_text(callee)
        for call in found.calls:
            for result in call.results if found.moments else ():
                solver.keep(base + result)
            if call.callee is None:
                self.indirect.append((copy, call))
                solver.listen(base + call.pointer, partial(self.call_each, copy, context, call))
                continue
            self.called.add(call.callee)
            if call.callee in self.saves_context:
                solver.copy(base + call.results[0], self.handed)
            if call.callee not in self.program.outside and self.calls_inherited(call.callee):
                solver.add(self.variables_of(call.callee) + INHERITED, UNKNOWN)
            if behaviour := self.behaviours.get(call.callee):
                if start in self.text and call.size is None:
                    behaviour = behaviour._replace(copies=False)
                add_known_call(solver, base, call, behaviour)
                if behaviour.prints or behaviour.scans:
                    text = format_of(self.program, summary, call, behaviour)
                    add_format(solver, base, call, behaviour, text)
                if behaviour.result in ("number", "parsed", "inside") or behaviour.copies_text:
                    self.origins.lent += (base + variable for _, variable in call.arguments)
                self.run_on_text(call.callee)
                for argument, variable in call.arguments:
                    if argument + 1 in behaviour.passes:
                        solver.copy(self.variables_of(call.callee) + argument, base + variable)
                continue
            self.connect(base, call, self.callee_of(copy, context, call, call.callee))

    def run_on_text(self, start: int) -> None:
        """A known function's code still runs, and may call the program's hooks."""
        if start in self.given_text or self.is_self_contained(start):
            return
        self.given_text.add(start)
        self.called.add(start)
        behaviour, summary = self.behaviours.get(start), self.functions[start]
        if behaviour and not behaviour.is_read:
            for callee in summary.direct_callees():
                self.run_on_text(callee)
            return
        text = self.solver.bit(Place(TEXT, 0, 1))
        for argument in ARGUMENTS:
            self.solver.add(self.variables_of(start) + argument, text)

    def calls_inherited(self, start: int) -> bool:
        """Compilers read a caller's register only on paths that never run. Assembly may call it."""
        return start not in self.behaviours and self.constraints_of(start).calls_inherited

    # Calls

    def connect(self, base: int, call: Call, callee: int) -> None:
        for argument, variable in call.arguments:
            self.solver.copy(callee + argument, base + variable)
        for result, variable in zip(RESULTS, call.results, strict=False):
            self.solver.copy(base + variable, callee + result)

    def may_reach(self, start: int, site: int, callee: int) -> bool:
        """A function that is ruled out gets no arguments from the call."""
        return self.formatting.may_reach(start, site, callee) and self.may_fit(start, site, callee)

    def call_each(self, caller: Copy, context: Context, call: Call, bits: int) -> None:
        for start in self.solver.starts(bits):
            if not self.may_reach(caller.start, call.site, start):
                self.ruled_out.append((caller, context, call, start))
                continue
            self.called.add(start)
            self.pointed_to.add(start)
            self.connect(caller.base, call, self.callee_of(caller, context, call, start))

    def widen_untraced(self) -> None:
        """A call is traced if it leads to functions, or through a variable that is always null."""
        solver = self.solver
        for (start, base), call in self.indirect:
            bits = solver.sets[base + call.pointer]
            is_untraced = bits & UNKNOWN or (bits and not bits & solver.members.functions)
            # A stream that a library makes in its frame has the hooks of one that is followed.
            is_lent = start in self.in_library and solver.has(
                base + call.pointer, Place(TEXT, 0, 1)
            )
            if is_lent and not bits & UNKNOWN:
                continue
            if is_untraced and (base, call.site) not in self.untraced:
                self.untraced.add((base, call.site))
                if self.in_library.get(start, True):
                    self.connect(base, call, self.pool_variables())
            is_outside = bits & solver.bit(NOWHERE) and start not in self.in_library
            if is_untraced and is_outside and (base, call.site) not in self.leaving:
                self.leaving.add((base, call.site))
                self.connect(base, call, self.unseen_function())

    def pool_variables(self) -> int:
        if self.pool is None:
            self.pool = self.solver.allocate(FIRST_FREE)
            passed = tuple((argument, argument) for argument in ARGUMENTS)
            for start in sorted(self.taken):
                call = Call(0, start, 0, passed, tuple(RESULTS))
                self.connect(self.pool, call, self.variables_of(start))
        return self.pool
