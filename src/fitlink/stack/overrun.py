"""The slow half of the default check: finding a chain of known calls that does not fit."""

from __future__ import annotations

from functools import cache

from fitlink.diagnostics import Diagnostic, show, warning
from fitlink.elf import constants as elf
from fitlink.elf.image import Image
from fitlink.stack.collector import without_collection
from fitlink.stack.depth import Best, deepest_known, reach
from fitlink.stack.entries import SMALLEST_EXCEPTION_FRAME, find_handlers, find_starts
from fitlink.stack.facts import Facts
from fitlink.stack.frames.functions import Functions
from fitlink.stack.graph import START_UP, CallGraph, Node
from fitlink.stack.pointers import Pointers
from fitlink.stack.program import Executable
from fitlink.stack.tasks.kernel import find_kernel
from fitlink.stack.tasks.overrun import find_task_overruns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fitlink.plan import Plan


@without_collection()
def find_overruns(
    image: Image, plan: Plan | None, main: tuple[int, int, bytes] | None
) -> list[Diagnostic]:
    """Check the tasks, and the `main` stack if it is given, from one walk of the code."""
    if not any(section.type == elf.SHT_SYMTAB for section in image.sections):
        return []
    program, kernel = Executable(image), find_kernel(image)
    # A kernel may move the main stack. Arm's other profiles have no vectors that give its top.
    if kernel.main_stack or program.has_modes:
        main = None
    if not (main or kernel.name):
        return []
    facts, functions = Facts(program), Functions(program)
    facts.add(plan)
    starts = find_starts(program)
    handlers = find_handlers(program, functions, starts)
    graph = CallGraph(Pointers(facts, functions, [*starts, *handlers]), guess=False)
    warnings = find_main_overrun(graph, starts, *main) if main else []
    if kernel.name and starts:
        warnings += find_task_overruns(graph, kernel, handlers)
    return warnings


def find_main_overrun(
    graph: CallGraph, starts: list[int], top: int, room: int, data_below: bytes
) -> list[Diagnostic]:
    program, functions, roots = graph.program, graph.source, graph.pointers.roots

    def moves_stack(start: int) -> bool:
        """Start-up code may set the stack pointer to the base first, and then add the size."""
        lowest = top - room if start in starts and not program.vectors else top
        return any(not lowest <= stack <= top for stack in functions[start].new_stacks)

    def stays_on_stack(node: Node) -> bool:
        if node.start is None:
            return True
        # newlib's start-up code chooses between `__stack` and a default.
        tops = (one.address for one in program.image.symbols if one.name == b"__stack")
        if node.name in START_UP and top in tops:
            return True
        return not functions[node.start].switches_stack() and not moves_stack(node.start)

    @cache
    def is_followed(callee: Node) -> bool:
        """Leave out what the program does not survive, and what runs on another stack."""
        return (
            callee.start not in starts and callee.name != "__assert_func" and stays_on_stack(callee)
        )

    nodes = [graph.root(start) for start in roots]
    # If code moves the stack to another place, there is no saying what runs where.
    thread = [node.start for root in nodes[:1] for node in (root, *reach(root))]
    if any(moves_stack(start) for start in thread if start is not None):
        return []
    best: dict[Node, Best] = {}
    chains = []
    for root in filter(stays_on_stack, nodes):
        steps = deepest_known(root, best, is_followed)
        chains.append([(node.name, size) for node, size in steps if node.name])
        if program.vectors and root.start not in starts:
            chains[-1].insert(0, ("(exception frame)", SMALLEST_EXCEPTION_FRAME))
    chain = max(chains, key=total, default=[])
    if total(chain) <= room:
        return []
    from fitlink.stack.report import ChainStep, show_chain, show_name

    largest, _ = max(chain, key=lambda step: step[1])
    return [
        warning(
            "stack-overflow",
            f"the stack needs at least {total(chain)} bytes and has {room}, so it would overwrite "
            f"{show(data_below)}; the largest frame is {show_name(largest)}",
            notes=[
                *show_chain([ChainStep(*step) for step in chain]),
                "enlarge the stack, or reserve it with `. += __stack_needed;`",
            ],
            needed=total(chain),
            room=room,
            chain=[name for name, _ in chain],
        )
    ]


def total(chain: list[tuple[str, int]]) -> int:
    return sum(size for _, size in chain)
