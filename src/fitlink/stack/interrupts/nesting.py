"""How many handlers may be on the stack at once. Only one of each level can be."""

from __future__ import annotations

from collections.abc import Hashable

from fitlink.stack.facts import Facts
from fitlink.stack.interrupts.handlers import Handler

THREAD = "thread"
CALLBACKS = "callbacks"
FIXED_PRIORITIES = {2, 3}  # NMI and HardFault interrupt all others, whatever a plan says.


def levels_of(start: int, handler: Handler, facts: Facts, *, returns: bool) -> set[Hashable]:
    """A level is a priority in the plan, or a vector that has none."""
    if handler.is_callback:
        return {CALLBACKS}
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
    if not handler.vectors:
        others = max(others, len(names) if handler.reason else 1, 1)
    unknown += [("installed", start, number) for number in range(others)]
    if by_name:
        is_complete = by_name.keys() >= set(names)
        unknown = [] if is_complete else unknown[len(by_name) :]
    levels.update(unknown)
    # The loop in which unused vectors end is the end of the program too.
    return levels if returns or len(levels) == 1 else {("stops", start)}
