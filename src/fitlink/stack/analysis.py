"""Bounding the stack of a finished image, entry by entry and then as a whole."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from fitlink.diagnostics import Diagnostic, LinkError, error
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.stack import firmware
from fitlink.stack.collector import without_collection
from fitlink.stack.depth import ChainSearch, limit_assumed, reach, search_chains, steps_between
from fitlink.stack.entries import exception_frame, find_handlers, find_starts
from fitlink.stack.facts import PLAN, Facts
from fitlink.stack.frames.functions import Functions
from fitlink.stack.frames.summary import FrameProblem, SummarySource
from fitlink.stack.graph import CALLS, COMPUTED, COMPUTED_CALL, CallGraph, Node
from fitlink.stack.interrupts.handlers import HandlerSearch
from fitlink.stack.interrupts.modes import MODE_NAMES, ModeStacks
from fitlink.stack.interrupts.nesting import (
    THREAD,
    Handler,
    levels_of,
    levels_of_reentry,
    nested_depth,
)
from fitlink.stack.interrupts.reentry import enables_interrupts
from fitlink.stack.interrupts.security import runs_non_secure_code
from fitlink.stack.limits.arrays import add_array_facts
from fitlink.stack.limits.drivers import Drivers, limit_driver_calls
from fitlink.stack.limits.sdks import add_sdk_facts
from fitlink.stack.pointers import Pointers
from fitlink.stack.program import Executable
from fitlink.stack.records import CrossChecked, RecordedFunctions
from fitlink.stack.report import (
    ChainStep,
    EntryBound,
    Obstacle,
    StackReport,
    plan_lines,
    show_name,
    show_names,
)
from fitlink.stack.requests import CALLEES, DEPTH, CycleRequests
from fitlink.stack.signatures.cycles import narrow_by_types
from fitlink.stack.tasks import roots as task_roots
from fitlink.stack.tasks.creation import find_tasks
from fitlink.stack.tasks.kernel import find_kernel
from fitlink.targets.cpus import cpu_of

if TYPE_CHECKING:
    from fitlink.plan import Plan
    from fitlink.stack.reuse import TrialReader

Kind = Literal["start", "handler", "task"]
FRAME = "BYTES  # the most that it uses, callees apart"
WHOLE = "BYTES  # the most that it uses, callees included"
HIDDEN = '["NAME", ...]  # the functions whose addresses are kept only with something added'
ALWAYS_ASSUMED = (
    "the code keeps the calling convention, and writes only inside its objects",
    "no code or pointer to code comes from outside this file, or is patched into it",
)
ASSUMED_OF_POINTERS = (
    "what was built from a C library's archive or sources is that library, and keeps to its own "
    "arrays",
    "an index that starts outside the vector table, or a variable of one word, is not meant for it",
    "a function that is cast to another type and back shows that somewhere, if a stray index or a "
    "rebuilt pointer reaches it",
    "an offset that the link worked out for an object counts from an address of 64 KiB or more, "
    "which is a constant, is outside the image, or starts a memory",
    "one that it worked out for a function is undone by the caller, or reaches the call through "
    "plain variables whose addresses are followed",
    "a pointer to data that is rebuilt from bits or digits is not then copied as bytes, or used to "
    "store another rebuilt pointer",
)


@without_collection()
def measure_stack(
    image: Image, *, entries: Iterable[str] = (), plan: Plan | None = None
) -> StackReport:
    """Bound the stack from each entry. `entries` names further ones, such as an RTOS's tasks."""
    return Analysis(Executable(image), plan, list(entries)).report()


class Reservation(NamedTuple):
    size: int
    report: StackReport


@without_collection()
def stack_needed(image: Image, plan: Plan | None, reader: TrialReader) -> Reservation:
    """The bytes to reserve: the bound and the plan's margin, rounded up to the ABI's alignment.

    Raises `LinkError` if there is no bound, or if it is over the plan's `size` or `max`.
    """
    program, functions = reader.read(image)
    report = Analysis(program, plan, [], functions).report()
    needed = check_limits(report, plan)
    return Reservation(needed + -needed % cpu_of(image).stack_alignment, report)


@without_collection()
def task_stacks_needed(
    image: Image, names: list[str], plan: Plan | None, reader: TrialReader
) -> list[int]:
    """The same for each of some tasks. Of several functions of one name, the largest counts."""
    program, functions = reader.read(image)
    tasks = [name for name in names if not program.has_modes or name not in MODE_NAMES.values()]
    analysis = Analysis(program, plan, tasks, functions)
    report, margin = analysis.report(), margin_of(plan)
    sizes = []
    for name in names:
        # A function that has several names is reported under one of them.
        shown = {analysis.tasks[at] for at in analysis.named([name])} if name in tasks else {name}
        entries = [entry for entry in report.entries if entry.name in shown]
        if name not in tasks and not entries:  # Nothing runs in this mode.
            sizes.append(0)
            continue
        if not entries or any(entry.kind not in ("task", "mode") for entry in entries):
            message = f"{show_name(name)} is not a task, and runs on the main stack"
            raise error("not-a-task", message, notes=["__stack_needed covers it"], entry=name)
        if unbounded := [entry for entry in entries if entry.bytes is None]:
            raise no_bound(unbounded)
        needed = max(entry.bytes or 0 for entry in entries) + margin
        sizes.append(needed + -needed % cpu_of(image).stack_alignment)
    return sizes


def margin_of(plan: Plan | None) -> int:
    return plan.stack.margin if plan and plan.stack else 0


def no_bound(unbounded: list[EntryBound]) -> LinkError:
    notes = [*unbounded[0].lines(), "to settle this, fill in these lines of a plan:"]
    message = f"the stack has no bound from {show_name(unbounded[0].name)}"
    notes += plan_lines(unbounded)
    return error("stack-unbounded", message, notes=notes, entry=unbounded[0].name)


def check_limits(report: StackReport, plan: Plan | None) -> int:
    """The bound and the margin, which must be within the plan's `size` and `max`."""
    stack, margin = plan and plan.stack, margin_of(plan)
    main = [entry for entry in report.entries if entry.kind != "task"]
    if report.total is None:
        raise no_bound([entry for entry in main if entry.bytes is None])
    needed = report.total + margin
    for key, limit in (("size", stack.size), ("max", stack.max)) if stack else ():
        if limit is not None and needed > limit:
            raise LinkError(too_small(main, needed, margin, key, limit, plan))
    return needed


def too_small(
    entries: list[EntryBound], needed: int, margin: int, key: str, limit: int, plan: Plan | None
) -> Diagnostic:
    deepest = max(entries, key=lambda entry: entry.bytes or 0)
    notes = list(deepest.lines())
    if others := needed - margin - (deepest.bytes or 0):
        notes.append(f"{others:>7}  (other entries, which it may be nested with)")
    if margin:
        notes.append(f"{margin:>7}  (margin)")
    message = f"the stack needs {needed} bytes, and stack.{key} is {limit}"
    place = plan.path if plan else ""
    return Diagnostic(
        "stack-overflow", message, place=place, notes=notes, needed=needed, limit=limit
    )


def read_functions(facts: Facts, functions: Functions | None) -> SummarySource:
    image, cpu = facts.program.image, facts.program.cpu
    if cpu.frames_are_recorded:
        return RecordedFunctions(facts)
    if not cpu.decoder:
        message = f"cannot measure the stack of code for ELF machine {image.machine}"
        notes = ["fitlink knows 32-bit Arm, RISC-V, AArch64, x86-64 and the AI Engine"]
        raise error("no-decoder", message, place=image.name, notes=notes)
    return CrossChecked(functions or Functions(facts.program))


def limit_cycles(graph: CallGraph, roots: list[Node], all_drivers: list[Drivers]) -> ChainSearch:
    """Try each thing that may limit a cycle, and search again whenever one changes the graph."""
    search = search_chains(roots, graph.facts.recursion.get(CALLS))
    if narrow_by_types(graph, search):
        search = ChainSearch(roots)
    for drivers in all_drivers:
        if search.recursive and limit_driver_calls(graph, drivers):
            search = ChainSearch(roots)
    if search.recursive:
        from fitlink.stack.limits.guards import limit_guarded_calls

        if limit_guarded_calls(graph, search):
            search = ChainSearch(roots)
    return search


class Analysis:
    """Finds the entries and builds the call graph. `report` then gives their bounds."""

    def __init__(
        self,
        program: Executable,
        plan: Plan | None,
        names: list[str],
        functions: Functions | None = None,
    ) -> None:
        self.program, image = program, program.image
        if image.type not in (elf.ET_EXEC, elf.ET_DYN):
            raise error("not-linked", "not a linked program", place=image.name)
        self.facts = facts = Facts(program)
        facts.add_libraries()
        facts.add(plan)
        stack, path = (plan.stack, plan.path) if plan else (None, "")
        self.kernel = kernel = find_kernel(image)
        task_roots.add_kernel_facts(kernel, facts)
        self.source = read_functions(facts, functions)

        self.is_secure = runs_non_secure_code(program)
        self.starts = find_starts(program)
        handlers = find_handlers(program, self.source, self.starts)
        listed = (key for key in facts.priorities if isinstance(key, int))
        handlers += [start for start in listed if start not in handlers]
        self.handlers = {start: Handler() for start in handlers}
        planned = self.named(stack.entries if stack else (), "stack.entries: ", path)
        self.tasks = self.named(names) | planned
        if not (kernel.name or self.saved_context()):
            self.starts += [start for start in planned if start not in self.starts]
        if facts.imports and "main" in program.addresses:
            self.tasks |= self.named(["main"])
        if not (self.starts or self.tasks):
            notes = ["name a function with --entry"]
            raise error("no-entry", "the file has no entry point", place=image.name, notes=notes)
        self.starts = self.starts or list(self.tasks)

        roots = list(dict.fromkeys([*self.starts, *self.handlers, *self.tasks]))
        self.pointers = Pointers(facts, self.source, roots)
        self.rooms = find_tasks(kernel, facts, self.source, self.pointers.callers)
        self.tasks = {start: program.name_at(start) for start in self.rooms} | self.tasks
        entered = task_roots.kernel_entries(kernel, facts)
        self.pointers.tasks = [*self.rooms, *entered]
        add_array_facts(kernel, self.pointers)
        all_drivers = add_sdk_facts(self.pointers)
        self.graph = graph = CallGraph(self.pointers, guess=True)
        self.roots = {start: graph.root(start) for start in [*roots, *self.tasks]}
        wrapped = [start for start in self.tasks if kernel.name and start not in self.starts]
        self.task_roots = {start: task_roots.task_root(kernel, graph, start) for start in wrapped}
        self.preempting = task_roots.find_part(facts, kernel.preemption)
        self.roots |= {start: graph.root(start) for start in self.preempting}
        self.handlers = HandlerSearch(graph, handlers, [*self.starts, *self.tasks, *entered]).run()
        self.roots |= {start: graph.root(start) for start in self.handlers}
        self.modes = ModeStacks(graph, self.starts, self.handlers) if program.has_modes else None
        parts = self.modes.nodes() if self.modes else []
        searched = [*self.roots.values(), *self.task_roots.values(), *parts]
        self.search = limit_cycles(graph, searched, all_drivers)
        self.enables_interrupts = cache(partial(enables_interrupts, program, self.source))
        self.check_frames(path)

    def named(self, names: Iterable[str], prefix: str = "", place: str = "") -> dict[int, str]:
        found: dict[int, str] = {}
        for name in names:
            starts = self.program.addresses.get(name) or self.facts.require(name, prefix, place)
            found |= {
                start: self.program.name_at(start) if "*" in name else name for start in starts
            }
        return found

    def report(self) -> StackReport:
        pushed = []
        if self.program.vectors:
            pushed.append(ChainStep("(exception frame)", self.exception_frame()))
        bounds = {start: self.bound(start, "handler", pushed) for start in self.handlers}
        bounds = self.task_bounds(pushed, bounds) | bounds
        # A non-secure handler is in another image, and still leaves its frame on this stack.
        foreign = pushed if self.is_secure else []
        bounds |= {start: self.bound(start, "start", foreign) for start in self.starts}
        order = dict.fromkeys([*self.tasks, *self.starts, *self.handlers])
        top = firmware.initial_stack_pointer(self.program.image)
        levels = {start: self.levels(start, top) for start in (*self.starts, *self.handlers)}
        for start, handler in self.handlers.items():
            times = len(levels[start])
            bounds[start] = bounds[start]._replace(times=times, suspected=handler.reason)
        entries = tuple(bounds[start] for start in order)
        assumptions = tuple(self.general_assumptions())
        if self.modes and self.modes.are_several():
            main, *others = self.mode_bounds(self.modes, levels)
            total = None if any(one.bytes is None for one in others) else main.bytes
            return StackReport((*entries, main, *others), total, assumptions, main.room)
        return StackReport(entries, self.total(bounds, levels), assumptions, self.room(top))

    def room(self, top: int | None) -> int | None:
        if self.kernel.main_stack:
            arrays = self.program.objects_named(self.kernel.main_stack)
            return min((array.end - array.start for array in arrays), default=None)
        searches = () if top is None else (firmware.find_room, firmware.buffer_below)
        rooms = (search(self.program.image, top or 0) for search in searches)
        return min((room[0] for room in rooms if room), default=None)

    def mode_bounds(self, modes: ModeStacks, levels: dict[int, set[Hashable]]) -> list[EntryBound]:
        """The first is the main stack: that of the mode in which the start goes deepest."""
        deepest: dict[int, dict[Hashable, EntryBound]] = {}
        for start, parts in modes.parts.items():
            for mode, part in parts.items():
                bound = self.bound(start, "start" if start in self.starts else "handler", [], part)
                found = deepest.setdefault(mode, {})
                for level in sorted(levels[start], key=repr):
                    found[level] = max(found.get(level, bound), bound, key=EntryBound.rank)
        rooms, ranked = modes.rooms(), []
        for mode, found in sorted(deepest.items()):
            empty = EntryBound(MODE_NAMES.get(mode, f"mode {mode:#x}"), "mode", 0, (), ())
            whole = empty.beneath(found.values())._replace(room=rooms.get(mode))
            ranked.append(((THREAD in found, found.get(THREAD, empty).rank(), whole.rank()), whole))
        main = max(ranked, key=lambda pair: pair[0])[1]
        return [main, *(whole for _, whole in ranked if whole is not main)]

    # Interrupts

    def exception_frame(self) -> int:
        summaries = (self.source[start] for start in self.pointers.live)
        has_fpu = any(summary.uses_floating_point for summary in summaries)
        return exception_frame(has_fpu=has_fpu, is_secure=self.is_secure)

    def saved_context(self) -> int:
        known = (start for start, handler in self.handlers.items() if not handler.is_callback)
        return task_roots.saved_context(self.source, known)

    def levels(self, start: int, top: int | None) -> set[Hashable]:
        summary = self.source[start]
        # A fault handler that reloads the stack pointer abandons what was there.
        reloads = top in summary.new_stacks and not summary.returns
        if start in self.starts or (reloads and not self.program.vectors):
            return {THREAD}
        returns = summary.returns or not self.program.vectors
        levels = levels_of(start, self.handlers[start], self.facts, returns=returns)
        if (limit := self.facts.recursion.get(start)) and self.reentry(start):
            levels |= levels_of_reentry(start, limit.value)
        return levels

    def reentry(self, start: int) -> str:
        """How a trap's handler lets itself be interrupted, if it does."""
        may_nest = self.modes.is_interrupt(start) if self.modes else self.program.cpu.trap_register
        if not may_nest or self.handlers[start].reason:
            return ""
        for node in (self.roots[start], *reach(self.roots[start])):
            if node.start is not None and (address := self.enables_interrupts(node.start)):
                return f"{show_name(node.name)} enables interrupts at {address:#x}"
        return ""

    def total(self, bounds: dict[int, EntryBound], levels: dict[int, set[Hashable]]) -> int | None:
        deepest: dict[Hashable, int] = {}
        for start, its_levels in levels.items():
            if (size := bounds[start].bytes) is None:
                return None
            for level in its_levels:
                deepest[level] = max(deepest.get(level, 0), size)
        return nested_depth(deepest, self.facts.most_exceptions)

    def general_assumptions(self) -> Iterator[str]:
        yield from ALWAYS_ASSUMED
        if self.pointers.has_indirect_calls:
            yield from ASSUMED_OF_POINTERS
        if self.pointers.tasks:
            yield "a task that never returns is not also called through a pointer"
        if not self.handlers:
            yield "no interrupt or signal is handled on this stack"
            return
        if any(handler.other_vectors for handler in self.handlers.values()):
            yield "a vector that is copied from the first table is put in one place"
        if any(handler.is_callback for handler in self.handlers.values()):
            yield "of the callbacks that no call is traced to, one runs at a time"
        shared = (start for start, handler in self.handlers.items() if len(handler.vectors) > 1)
        if stopping := [start for start in shared if not self.source[start].returns]:
            names = " or ".join(show_name(self.program.name_at(start)) for start in stopping)
            yield f"the program ends when it first enters {names}"
        if self.modes:
            yield "the start is entered in supervisor mode, and a restored status keeps the mode"
        if self.program.cpu.trap_register or self.modes:
            yield "no handler faults in itself, or enables interrupts by restoring a saved status"
        if self.facts.priorities:
            yield "handlers of one priority do not interrupt each other (the plan)"
        if most := self.facts.most_exceptions:
            yield f"at most {most.value} exceptions are active at once ({most.source})"
        elif sum(start not in self.facts.priorities for start in self.handlers) > 1:
            yield "handlers with no priority in the plan may all be nested at once"

    def check_frames(self, path: str) -> None:
        """A frame that is stated too small shows that the plan is about other code."""
        for start, fact in self.facts.frames.items():
            if isinstance(start, str) or fact.source != PLAN or start not in self.pointers.live:
                continue
            name, summary = self.program.name_at(start), self.source[start]
            # Past a switch of stacks, the decoded frame adds up both.
            is_exact = not summary.switches_stack() and not summary.new_stacks
            if is_exact and name in self.facts.frames and fact.value < self.least_frame(start):
                message = (
                    f"stack.frames: {show_name(name)} is said to use {fact.value} bytes, and its "
                    f"code uses at least {self.least_frame(start)}"
                )
                raise error("fact-contradicted", message, place=path, name=name)

    def least_frame(self, start: int) -> int:
        """A loop that pushes is followed for more turns than it may make."""
        summary = self.source[start]
        fixed = summary.frame - sum(summary.arrays.values())
        return 0 if any("loop" in problem.text for problem in summary.problems) else fixed

    # Tasks

    def task_bounds(
        self, pushed: list[ChainStep], handlers: dict[int, EntryBound]
    ) -> dict[int, EntryBound]:
        size, kept = self.saved_context(), self.facts.frames.get(task_roots.TASK)
        is_elsewhere = self.kernel.saves_context_elsewhere and self.program.vectors
        if self.kernel.name and not (size or self.preempting or is_elsewhere):
            size = task_roots.largest_context(self.pointers)
        schedulers = self.schedulers() if self.saved_context() else []
        if schedulers:
            size = 0
        switched = list(pushed) if size or self.kernel.name else []
        switched += [ChainStep("(saved context)", size)] if size else []
        switched += [ChainStep("(kept by the scheduler)", kept.value)] if kept else []
        # These run on top of whichever task is interrupted.
        guests = [self.bound(start, "task", pushed) for start in self.preempting]
        guests += schedulers
        if self.kernel.name and not self.program.vectors:
            for start, handler in self.handlers.items():
                summary = self.source[start]
                # One that only restores a context as it ends has stayed on the task's stack.
                stays = summary.resumes and not (summary.new_stacks or schedulers)
                if not handler.reason and (stays or not summary.switches_stack()):
                    limit = self.facts.recursion.get(start) if self.reentry(start) else None
                    guests += [handlers[start]] * (max(limit.value, 1) if limit else 1)
        missed = [handlers[one] for one, handler in self.handlers.items() if handler.is_callback]
        deepest = sorted(missed, key=lambda one: (one.bytes is None, one.bytes))[-1:]
        bounds = {}
        for start, root in self.task_roots.items():
            # A callback that no call was traced to may be what an untraced call reaches.
            may_miss = any(node.has_open_call for node in reach(root))
            bound = self.bound(start, "task", switched, root)
            bounds[start] = bound.beneath([*guests, *(deepest if may_miss else ())])
        plain = (start for start in self.tasks if start not in bounds)
        bounds |= {one: self.bound(one, "task", switched).beneath(schedulers) for one in plain}
        return {start: one._replace(room=self.rooms.get(start)) for start, one in bounds.items()}

    def schedulers(self) -> list[EntryBound]:
        """On Arm's A and R profiles, the deepest that a switch of tasks goes on a task's stack."""
        bounds = [
            self.bound(start, "task", [], part)
            for start in self.handlers
            for part in (self.modes.on_task_stacks(start) if self.modes else ())
        ]
        return sorted(bounds, key=EntryBound.rank)[-1:]

    # One entry

    def bound(
        self, start: int, kind: Kind, extra: list[ChainStep], root: Node | None = None
    ) -> EntryBound:
        root = root or self.roots[start]
        callers = reach(root)
        nodes = list(dict.fromkeys([root, *callers]))
        assumptions = dict.fromkeys(text for node in nodes for text in self.assumptions_of(node))
        blocked = dict(self.obstacles(nodes))
        again = []
        needs_depth = kind == "handler" and start not in self.facts.recursion
        if needs_depth and (cause := self.reentry(start)):
            reason = f"{cause}, so {show_name(root.name)} may interrupt itself"
            again.append(Obstacle(root.name, reason, "recursion", DEPTH))
        if blocked:
            first = next(iter(blocked))
            steps = [] if first is root else steps_between(root, first, callers)
            steps += self.search.cycle_through(first) if not first.problems else []
            steps.append((first, first.frame))
        else:
            steps = self.search.deepest(root)
        links = [ChainStep(node.name, size) for node, size in steps if node.name]
        chain = (*extra, *links) if kind == "handler" else (*links, *extra)
        return EntryBound(
            self.tasks.get(start, root.name),
            kind,
            None if blocked or again else sum(link.bytes for link in chain),
            chain,
            tuple(map(show_names, assumptions)),
            tuple(dict.fromkeys(one for found in (*blocked.values(), again) for one in found)),
        )

    def assumptions_of(self, node: Node) -> Iterator[str]:
        yield from node.assumptions
        if node.limit and self.search.is_on_cycle(node) and (text := limit_assumed(node)):
            yield text

    def obstacles(self, nodes: list[Node]) -> Iterator[tuple[Node, list[Obstacle]]]:
        explained: set[Node] = set()
        for node in nodes:
            first_of_each = {problem.text: problem for problem in reversed(node.problems)}
            found = [self.explain(node, problem) for problem in reversed(first_of_each.values())]
            if node.name and node in self.search.recursive and node not in explained:
                explained.update(self.search.unlimited_cycles[node])
                found += self.requests.of_cycle(node)
            if found:
                yield node, found

    def explain(self, node: Node, problem: FrameProblem) -> Obstacle:
        name = show_name(node.name)
        if problem.kind == "import":
            return Obstacle(node.name, f"{name} is {problem.text}", "frames", WHOLE)
        if problem.kind == "hidden call":
            reason = f"calls through registers cannot be seen, and may reach {problem.text}"
            return Obstacle("CALLER", reason, "calls", CALLEES)
        reason = f"{name} has {problem.text} at {problem.address:#x}{self.line(problem.address)}"
        if problem.text == COMPUTED_CALL and self.has_several_computed_calls:
            return Obstacle(COMPUTED, reason, "calls", HIDDEN)
        if problem.kind == "call":
            return Obstacle(node.name, reason, "calls", CALLEES)
        return Obstacle(node.name, reason, "frames", WHOLE if problem.kind == "code" else FRAME)

    @cached_property
    def has_several_computed_calls(self) -> bool:
        nodes = (node for copies in self.graph.nodes.values() for node in copies.values())
        found = {node.start for node in nodes for one in node.problems if one.text == COMPUTED_CALL}
        return len(found) > 1

    @cached_property
    def requests(self) -> CycleRequests:
        return CycleRequests(self.search, self.line)

    def line(self, address: int) -> str:
        found = self.pointers.lines.at(address)
        return f" ({found})" if found else ""
