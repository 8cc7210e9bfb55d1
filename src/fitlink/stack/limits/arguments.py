"""The constants that a program passes as one argument of some functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fitlink.stack.frames.values import Argument, members

if TYPE_CHECKING:
    from fitlink.stack.pointers import Pointers


def constant_arguments(
    pointers: Pointers, starts: set[int], index: int
) -> tuple[set[int], set[int]]:
    """The constants, and the functions that hand them on. Both are empty unless each call passes
    a constant, or an argument of its own."""
    positions = {Argument(name): n for n, name in enumerate(pointers.source.arguments)}
    seen = {(start, index) for start in starts}
    pending, constants = list(seen), set[int]()
    while pending:
        start, index = pending.pop()
        if start in pointers.mentioned or start in pointers.roots:
            return set(), set()
        for caller, site in pointers.callers.get(start, ()):
            for value in members(site.arguments[index]):
                if isinstance(value, Argument) and value in positions:
                    pending += {(caller, positions[value])} - seen
                    seen.add((caller, positions[value]))
                elif isinstance(value, int):
                    constants.add(value)
                else:
                    return set(), set()
    return constants, {start for start, _ in seen}
