"""How many handlers may be on the stack at once. Only one of each level can be."""

from __future__ import annotations

from collections.abc import Hashable

from fitlink.stack.facts import Fact, Facts

THREAD = "thread"
CALLBACKS = "callbacks"
SHARED = "shared"
FIXED_PRIORITIES = {2, 3}  # NMI and HardFault interrupt all others, whatever a plan says.


class Handler:
    def __init__(self) -> None:
        self.vectors: set[int] = set()  # By number. Reset is 1.
        self.other_vectors = 0  # How many it may be in whose numbers are not known.
        # How many more it may be in that any of several handlers may fill, but only one at a time.
        self.shared_vectors = 0
        self.reason = ""  # Why it counts, if it is not known to be a handler.
        # It is no interrupt's handler, and can at most be the target of a call that was missed.
        self.is_callback = False
        self.callback_levels = 0  # On how many levels a call may reach it that a fact leaves out.


def levels_of(start: int, handler: Handler, facts: Facts, *, returns: bool) -> set[Hashable]:
    """A level is a priority in the plan, or a vector that has none."""
    beneath_facts: set[Hashable] = {(CALLBACKS, n) for n in range(handler.callback_levels)}
    shared: list[Hashable] = [(SHARED, number) for number in range(handler.shared_vectors)]
    if handler.is_callback and not shared:
        return {(CALLBACKS, 0), *beneath_facts}
    # Folding, by the compiler or the linker, leaves several handlers' names at one address.
    names = facts.names_at(start)
    by_name = facts.priorities_of(start)
    levels: set[Hashable] = {("priority", priority) for priority in by_name.values()}
    unknown: list[Hashable] = []
    for vector in sorted(handler.vectors):
        if vector in FIXED_PRIORITIES:
            levels.add(("vector", vector))
        elif fact := facts.priorities.get(f"<vector {vector}>"):
            levels.add(("priority", fact.value))
        else:
            unknown.append(("vector", vector))
    others = handler.other_vectors
    if handler.is_callback:
        beneath_facts.add((CALLBACKS, 0))
    elif not handler.vectors:
        others = max(others, len(names) if handler.reason else 1, 1)
    unknown += [("installed", start, number) for number in range(others)]
    if not by_name or not by_name.keys() >= set(names):
        levels.update(unknown[len(by_name) :], shared)
    # The loop in which unused vectors end is the end of the program too.
    return beneath_facts | (levels if returns or len(levels) == 1 else {("stops", start)})


def levels_of_reentry(start: int, depth: int) -> set[Hashable]:
    """The further levels of a handler that may interrupt itself."""
    return {("again", start, number) for number in range(1, depth)}


def nested_depth(deepest: dict[Hashable, int], most_exceptions: Fact[int] | None) -> int:
    """The sum over the levels. The thread and each exception may also run a callback that a fact
    leaves out, which has a level of its own."""
    sizes = sorted((size for level, size in deepest.items() if level != THREAD), reverse=True)
    most = 2 * most_exceptions.value + 1 if most_exceptions else len(sizes)
    return deepest.get(THREAD, 0) + sum(sizes[:most])
