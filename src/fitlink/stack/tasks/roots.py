"""What runs on a task's stack beside its function, as nodes of the call graph."""

from __future__ import annotations

from collections.abc import Iterable

from fitlink.elf import constants as elf
from fitlink.stack.facts import Fact, Facts
from fitlink.stack.frames.summary import SummarySource
from fitlink.stack.graph import CallGraph, Edge, Node
from fitlink.stack.pointers import Pointers
from fitlink.stack.program import Executable
from fitlink.stack.tasks.kernel import Kernel

TASK = "<task>"  # In `[stack.frames]`, what is added to each task.
FPU_CONTEXT = 64  # A Cortex-M leaves s16 to s31 for the scheduler to save.
# Every register, and a few words of status. A Cortex-M's exception frame holds the others.
CORTEX_M_WORDS = 12
OTHER_WORDS = 36 + 2 * 33  # A floating-point register may take two.


def add_kernel_facts(kernel: Kernel, facts: Facts) -> None:
    """A plan's own facts come first."""
    for name, callees in kernel.calls.items():
        for start in facts.find(name):
            names = [one for callee in callees for one in expand(facts.program, callee)]
            facts.calls.setdefault(start, Fact(names, kernel.name))
    for name in kernel.starters:
        for start in facts.find(name):
            wrappers = dict.fromkeys(facts.find(kernel.wrapper), kernel.name)
            facts.barred.setdefault(start, {}).update(wrappers)
    for name in kernel.switches:
        for start in facts.find(name):
            facts.frames.setdefault(start, Fact(0, kernel.name))
    kept = (kernel.kept_on_cortex_m if facts.program.vectors else 0) or kernel.kept
    if kernel.keeps_thread_locals:
        blocks = (one for one in facts.program.image.segments if one.type == elf.PT_TLS)
        kept += sum(block.size + block.alignment for block in blocks)
    if kept:
        facts.frames.setdefault(TASK, Fact(kept, kernel.name))


def expand(program: Executable, callee: str) -> list[str]:
    """`<in NAME>` stands for the functions that such variables start out pointing to."""
    if not callee.startswith("<in "):
        return [callee]
    holders = program.objects_named(callee.removeprefix("<in ").removesuffix(">"))
    places = (at for one in holders for at in program.pointers_between(one.start, one.end))
    return sorted({program.name_at(program.pointers[at]) for at in places})


def kernel_entries(kernel: Kernel, facts: Facts) -> list[int]:
    """The kernel's functions that a task enters with no call, by way of a context made for it."""
    names = (kernel.wrapper, kernel.on_return, kernel.preemption)
    return [start for name in names for start in find_part(facts, name)]


def find_part(facts: Facts, name: str) -> list[int]:
    """A kernel has no name for a part that it lacks."""
    return facts.find(name) if name else []


def task_root(kernel: Kernel, graph: CallGraph, start: int) -> Node:
    """A wrapper has a node for each task, so that one task is not charged to another."""
    others = kernel.calls.get(kernel.wrapper)
    hooks = [graph.group(tuple(others))] if others and graph.guess else []
    task, root = graph.root(start), Node("")
    for wrapper in find_part(graph.facts, kernel.wrapper):
        summary, node = graph.source[wrapper], Node(graph.program.name_at(wrapper), wrapper)
        node.frame, node.problems = summary.frame, list(summary.problems)
        for site in summary.sites:
            callees = [graph.root(site.target)] if isinstance(site.target, int) else [task, *hooks]
            node.edges += [Edge(site.depth, callee) for callee in callees]
        root.edges.append(Edge(0, node))
    root.edges.append(Edge(0, task))
    if graph.source[start].returns:
        root.edges += [Edge(0, graph.root(one)) for one in find_part(graph.facts, kernel.on_return)]
    root.assumptions += kernel.assumptions
    return root


def saved_context(source: SummarySource, handlers: Iterable[int], *, least: bool = False) -> int:
    """What a scheduler's handler pushes on a task's stack before it leaves for another.

    The `least` is what it pushes for a task that has not used the FPU.
    """
    sizes = [0]
    for summary in (source[start] for start in handlers):
        size = summary.frame if summary.switches_stack() else summary.process_stack
        sizes.append(size - FPU_CONTEXT if least and summary.uses_floating_point else size)
    return max(sizes)


def largest_context(pointers: Pointers) -> int:
    """What a scheduler may save, when no handler is seen to do so itself."""
    program = pointers.program
    if not program.vectors:
        return OTHER_WORDS * program.word
    has_fpu = any(pointers.source[start].uses_floating_point for start in pointers.live)
    return CORTEX_M_WORDS * program.word + FPU_CONTEXT * has_fpu
