"""The default check of tasks: a warning for each whose known calls overrun its stack."""

from __future__ import annotations

from fitlink.diagnostics import Diagnostic, warning
from fitlink.stack.depth import Best, deepest_known
from fitlink.stack.entries import SMALLEST_EXCEPTION_FRAME
from fitlink.stack.graph import CallGraph, Node
from fitlink.stack.tasks.creation import find_tasks
from fitlink.stack.tasks.kernel import Kernel
from fitlink.stack.tasks.roots import saved_context, task_root


def find_task_overruns(graph: CallGraph, kernel: Kernel, handlers: list[int]) -> list[Diagnostic]:
    """Only what is certain is counted: no guess, no recursion, and the smallest context."""
    program, facts, functions, pointers = graph.program, graph.facts, graph.source, graph.pointers
    fatal = {start for name in ("__assert_func", *kernel.fatal) for start in facts.find(name)}

    def is_followed(callee: Node) -> bool:
        moves = callee.start is not None and bool(functions[callee.start].new_stacks)
        return callee.start not in fatal and not moves

    switch = [("(exception frame)", SMALLEST_EXCEPTION_FRAME)] if program.vectors else []
    if size := saved_context(functions, handlers, least=True):
        switch.append(("(saved context)", size))
    best: dict[Node, Best] = {}
    warnings = []
    for start, room in find_tasks(kernel, facts, functions, pointers.callers).items():
        if room is None:
            continue
        steps = deepest_known(task_root(kernel, graph, start), best, is_followed)
        chain = [*((node.name, size) for node, size in steps if node.name), *switch]
        if sum(size for _, size in chain) > room:
            warnings.append(too_small(program.name_at(start), chain, room))
    return warnings


def too_small(name: str, steps: list[tuple[str, int]], room: int) -> Diagnostic:
    from fitlink.stack.report import ChainStep, show_chain, show_name

    chain = [ChainStep(*step) for step in steps]
    needed = sum(step.bytes for step in chain)
    return warning(
        "task-overflow",
        f"the task {show_name(name)} needs at least {needed} bytes of stack and has {room}",
        notes=[*show_chain(chain), "enlarge its stack; `fitlink stack` gives the bound"],
        entry=name,
        needed=needed,
        room=room,
        chain=[step.name for step in chain],
    )
